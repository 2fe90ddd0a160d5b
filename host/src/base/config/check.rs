//! What makes a config that parses invalid, or a risk.

use super::{
    Config, ConfigError, Expansion, OidcConfig, Period, is_loopback, is_safe_for_secrets, signing_key,
    web_url,
};

impl Config {
    /// Checks what only a process that starts the servers needs: their variables and files.
    pub fn check_variables(&self) -> Result<(), ConfigError> {
        for (name, server) in self.servers.iter().filter(|(_, server)| server.enabled) {
            for (field, template) in server.templates() {
                let expanded = Expansion::new(&self.source, &|_| Ok(String::new())).text(template);
                expanded.map_err(|cause| self.source.fault(&format!("/servers/{name}{field}"), cause))?;
            }
        }
        let webhooks = self.webhooks.iter().flat_map(|(name, webhook)| {
            [("url", Some(&webhook.url)), ("secret", webhook.secret.as_ref())]
                .map(|(field, template)| (format!("/webhooks/{name}/{field}"), template))
        });
        let headers = self.otlp.iter().flat_map(|otlp| &otlp.headers);
        let client_secret = self.oidc.as_ref().and_then(|oidc| oidc.client_secret.as_ref());
        let others =
            [("/callback_secret", self.callback_secret.as_ref()), ("/oidc/client_secret", client_secret)];
        for (pointer, template) in webhooks
            .chain(headers.map(|(name, template)| (format!("/otlp/headers/{name}"), Some(template))))
            .chain(others.map(|(pointer, template)| (pointer.to_owned(), template)))
        {
            let expanded =
                template.map(|text| Expansion::new(&self.source, &|_| Ok(String::new())).text(text));
            let expanded = expanded.transpose().map_err(|cause| self.source.fault(&pointer, cause))?;
            let signs = pointer == "/callback_secret"
                || pointer.starts_with("/webhooks/") && pointer.ends_with("/secret");
            if let Some(secret) =
                expanded.filter(|_| signs && template.is_some_and(|text| !text.contains("${secret:")))
            {
                signing_key(&secret).map_err(|cause| self.source.fault(&pointer, cause))?;
            }
        }
        Ok(())
    }

    /// Choices that are allowed, since a network may make them safe, and that are a risk otherwise.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for (key, address, url) in [
            ("listen", self.listen, self.agents_url()),
            ("admin_listen", self.admin_listen, self.console_url()),
        ] {
            if !address.ip().is_loopback() && !url.starts_with("https:") {
                warnings.push(format!("`{key}` takes keys from the network in clear; set up TLS, or the https:// URL of the proxy that does"));
            }
        }
        if self.allow_anonymous && !self.allowed_hosts.is_empty() {
            warnings.push("anyone who reaches a name in `allowed_hosts` can call tools, with no key".into());
        }
        if self.oidc.as_ref().is_some_and(|oidc| oidc.roles.agent.is_none()) {
            warnings.push(
                "every user of the identity provider can call tools; `oidc.roles.agent` narrows that".into(),
            );
        }
        for (name, server) in &self.servers {
            let is_exposed = server
                .url
                .as_deref()
                .and_then(|url| web_url(url).ok())
                .is_some_and(|url| !is_safe_for_secrets(&url));
            if is_exposed && (!server.headers.is_empty() || server.logs_in()) {
                warnings.push(format!("server {name} gets its credentials in clear; use https://"));
            }
        }
        warnings
    }

    pub(super) fn check(&self) -> Result<(), ConfigError> {
        let fault = |pointer: &str, message: &str| Err(self.source.fault(pointer, message));
        if self.allow_anonymous && !self.listen.ip().is_loopback() {
            return fault(
                "/allow_anonymous",
                "anyone on the network could call tools; use a loopback `listen`, or agent keys",
            );
        }
        let is_public = |url: &String| web_url(url).is_ok_and(|url| !is_loopback(&url));
        if self.allow_anonymous && self.public_url.as_ref().is_some_and(is_public) {
            return fault(
                "/allow_anonymous",
                "anyone who reaches `public_url` could call tools; use agent keys",
            );
        }
        self.limits.check().or_else(|(key, cause)| fault(key, &cause))?;
        if self.probe_interval < Period(std::time::Duration::from_millis(50)) {
            return fault("/probe_interval", "must be at least 50ms");
        }
        let at = |table: &str, name: &str, field: &str| {
            format!("/{table}/{}{field}", callgate_core::json::escape_token(name))
        };
        for (name, server) in &self.servers {
            callgate_core::mcp::names::check_server(name)
                .or_else(|cause| fault(&at("servers", name, ""), &cause.to_string()))?;
            server.check().or_else(|(field, cause)| fault(&at("servers", name, &field), &cause))?;
        }
        for (name, policy) in &self.policies {
            check_name(name).or_else(|cause| fault(&at("policies", name, ""), cause))?;
            let checked = policy.check(name, self.require_signed);
            checked.or_else(|(field, cause)| fault(&at("policies", name, field), &cause))?;
        }
        let urls = [("/public_url", &self.public_url), ("/admin_public_url", &self.admin_public_url)];
        let urls = urls.into_iter().filter_map(|(pointer, url)| Some((pointer.to_owned(), url.as_ref()?)));
        let webhooks =
            self.webhooks.iter().map(|(name, webhook)| (at("webhooks", name, "/url"), &webhook.url));
        for (pointer, url) in urls
            .chain(webhooks.filter(|(_, url)| !url.contains("${")))
            .chain(self.otlp.iter().map(|otlp| ("/otlp/endpoint".to_owned(), &otlp.endpoint)))
        {
            web_url(url).map(drop).or_else(|cause| fault(&pointer, cause))?;
        }
        if let Some(Err((field, cause))) = self.oidc.as_ref().map(OidcConfig::check) {
            return fault(&format!("/oidc{field}"), cause);
        }
        if self.max_staleness < Period::seconds(1) {
            return fault("/max_staleness", "must be at least 1s");
        }
        for (publisher, trust) in &self.trust {
            if let Some(index) =
                trust.keys.iter().position(|key| minisign::PublicKey::from_base64(key).is_err())
            {
                let cause = "expected the line of a minisign public key that starts with RW";
                return fault(&at("trust", publisher, &format!("/keys/{index}")), cause);
            }
        }
        Ok(())
    }
}

/// The rule for the names of policies, keys and secrets.
pub fn check_name(name: &str) -> Result<(), &'static str> {
    let valid = name.len() <= 96
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@".contains(c));
    valid
        .then_some(())
        .ok_or("a name is up to 96 letters, digits and `-_.@`, and starts with a letter or digit")
}
