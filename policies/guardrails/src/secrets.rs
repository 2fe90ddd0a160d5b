//! Finds live credentials, and lets documented examples and placeholders pass.

use callgate_presets::{Finder, Found};
use callgate_sdk::{Text, Walk};

pub struct Secrets(Finder);

const PLACEHOLDER_WORDS: [&str; 12] = [
    "example",
    "xxxx",
    "your",
    "placeholder",
    "redacted",
    "changeme",
    "dummy",
    "sample",
    "....",
    "****",
    "00000000",
    "replace",
];
const STOCK_PASSWORDS: [&str; 10] =
    ["password", "pass", "passwd", "postgres", "secret", "root", "admin", "guest", "test", "dev"];
/// The start of the payload that JWT tutorials use: subject 1234567890.
const TUTORIAL_JWT: &str = ".eyJzdWIiOiIxMjM0NTY3ODkwIi";

impl Secrets {
    pub fn new() -> Self {
        Self(Finder::new(callgate_presets::secrets()))
    }

    pub fn find<'a>(&self, walk: Walk<'a>) -> Vec<(Text<'a>, Found)> {
        let mut secrets = Vec::new();
        for (start, piece) in
            self.0.first_sign(walk.buffer()).into_iter().flat_map(|sign| walk.iter_from(sign))
        {
            let found = self.0.find_from(start, piece.text, piece.key()).into_iter();
            secrets.extend(found.filter(|hit| is_live(piece.text, hit)).map(|hit| (piece, hit)));
        }
        secrets
    }
}

/// Arguments that come close to a secret in the ways that ordinary text does. What the regexes build for them
/// before the snapshot, no call has to build again.
pub fn near_misses() -> String {
    let words = (1..45).flat_map(|length| {
        [" ", "_", ".", "-", "(", ":", "\n", "é"].map(|end| "aB3x".repeat(12)[..length].to_owned() + end)
    });
    let signs = [
        "secret",
        "SECRET_KEY",
        "a task-list",
        "Bearer of",
        "bearer $TOKEN",
        "https://a.example:80/b@c",
        "@name",
        "npm_config",
    ];
    let text: Vec<String> =
        words.zip(signs.iter().cycle()).map(|(word, sign)| format!("{sign} {word}secret")).collect();
    serde_json::json!({ "text": text.join(", ") }).to_string()
}

fn is_live(text: &str, hit: &Found) -> bool {
    let secret = &text[hit.range.clone()];
    let lower = secret.to_ascii_lowercase();
    // A long random key spells a short word now and then.
    let is_placeholder = |word: &&str| (word.len() > 5 || secret.len() < 120) && lower.contains(word);
    let plausible = match hit.preset {
        "url_password" => {
            let host = &text[hit.range.end + 1..];
            !STOCK_PASSWORDS.contains(&lower.as_str())
                && !host.starts_with("localhost")
                && !host.starts_with("127.")
        }
        "bearer_token" => secret.len() >= 20 && secret.bytes().any(|byte| byte.is_ascii_digit()),
        _ => true,
    };
    plausible && !secret.contains(TUTORIAL_JWT) && !PLACEHOLDER_WORDS.iter().any(is_placeholder)
}

/// Tells one secret from another without giving it away: its host, or its last four characters.
pub fn hint(text: &str, hit: &Found) -> String {
    if hit.preset == "url_password" {
        let address = text[hit.range.end..].split_whitespace().next().unwrap_or_default();
        return format!(
            "for {}",
            callgate_shell::network::host_of(address).trim_end_matches(['"', '\'', ','])
        );
    }
    let secret = &text[hit.range.clone()];
    let body = secret.split("-----END").next().unwrap_or(secret);
    let mut ending: Vec<char> = body.chars().rev().filter(char::is_ascii_alphanumeric).take(4).collect();
    ending.reverse();
    format!("ending in {}", String::from_iter(ending))
}
