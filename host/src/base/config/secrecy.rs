//! Which of the config's files are known to hold no secret, so that an agent may read them.

use super::{Config, PolicyConfig, Source};
use std::path::PathBuf;

/// A value under a name with one of these may be a credential, whatever it looks like.
const SECRET_WORDS: [&str; 9] =
    ["key", "token", "secret", "pass", "auth", "credential", "cookie", "dsn", "/headers/"];

/// `looks_secret` finds credentials by their shape.
pub fn files_without_secrets(config: &Config, looks_secret: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let of_policies =
        config.policies.values().flat_map(PolicyConfig::files).map(|path| config.source.resolve(path));
    let mut files: Vec<PathBuf> =
        of_policies.filter(|path| !Source::read(path).is_ok_and(|file| looks_secret(&file.text))).collect();
    files.extend(config.lock.clone());
    if !spells_out_a_credential(config) && !looks_secret(&without_references(&config.source.text)) {
        files.push(config.source.path.clone());
    }
    files
}

fn spells_out_a_credential(config: &Config) -> bool {
    let is_spelt_out = |value: &str| !value.is_empty() && !value.contains("${");
    let is_secret_name = |name: &str| SECRET_WORDS.iter().any(|word| name.to_lowercase().contains(word));
    let in_server = config.servers.values().any(|server| {
        let in_field = |(field, value): (String, &str)| is_secret_name(&field) && is_spelt_out(value);
        let is_secret_option = |word: &String| word.starts_with('-') && is_secret_name(word);
        let after_option =
            server.args.windows(2).any(|pair| is_secret_option(&pair[0]) && is_spelt_out(&pair[1]));
        let in_option =
            server.args.iter().any(|word| is_secret_option(word) && word.contains('=') && is_spelt_out(word));
        let in_url = server.url.as_deref().is_some_and(|url| url.contains(['?', '@']) && is_spelt_out(url));
        server.templates().any(in_field) || after_option || in_option || in_url
    });
    // A webhook's URL is often all that it takes to post there.
    let of_webhooks =
        config.webhooks.values().flat_map(|webhook| webhook.secret.iter().chain([&webhook.url]));
    let mut others = of_webhooks
        .chain(&config.callback_secret)
        .chain(config.oidc.iter().flat_map(|oidc| &oidc.client_secret))
        .chain(config.otlp.iter().flat_map(|otlp| otlp.headers.values()))
        .chain(
            config
                .store
                .iter()
                .filter(|url| url.contains("password") || url.matches(':').count() > 1 && url.contains('@')),
        );
    in_server || others.any(|value| is_spelt_out(value))
}

/// `${secret:NAME}` only names a secret.
fn without_references(text: &str) -> String {
    let mut pieces = text.split("${");
    let first = pieces.next().unwrap_or_default();
    std::iter::once(first)
        .chain(pieces.map(|piece| piece.split_once('}').map_or(piece, |(_, after)| after)))
        .collect()
}
