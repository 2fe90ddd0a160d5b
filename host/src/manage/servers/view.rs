//! A server as the admin API shows it.

use crate::base::clock::{now, timestamp};
use crate::base::config::{Credentials, ServerConfig};
use crate::engine::registry::{Closure, Listing, LoginState, Server};
use crate::state::store::{AuthMode, ServerRecord};
use callgate_core::baseline::SchemaStatus;
use callgate_core::digest::Digest;
use callgate_core::mcp::Revision;
use callgate_core::skill::Mode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, JsonSchema)]
pub struct ServerView {
    pub id: String,
    pub name: String,
    /// What `If-Match` takes.
    pub version: String,
    /// The URL without its login and query, or the command.
    pub endpoint: String,
    pub auth_mode: AuthMode,
    pub credentials: Credentials,
    pub baseline_user: Option<String>,
    /// Of the shared login, or of the one that takes the baseline.
    pub login: Option<LoginState>,
    pub enabled: bool,
    /// The config file declares it.
    pub declared: bool,
    pub status: Health,
    pub schema_status: SchemaStatus,
    pub baseline_digest: Option<Digest>,
    pub live_digest: Option<Digest>,
    pub protocol: Option<Revision>,
    pub tool_count: usize,
    pub mode: Mode,
    pub served: bool,
    /// Why it is not served in full, and the command that mends it.
    pub attention: Option<String>,
    pub last_error: Option<String>,
    pub last_probe_at: Option<String>,
    pub changed_at: Option<String>,
    pub quarantine: Option<QuarantineView>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct QuarantineView {
    pub by: String,
    pub reason: Option<String>,
    pub at: String,
}

impl QuarantineView {
    pub(in crate::manage) fn of(record: &ServerRecord) -> Option<Self> {
        let quarantine = record.quarantine.as_ref()?;
        Some(Self {
            by: quarantine.by.clone(),
            reason: quarantine.reason.clone(),
            at: timestamp(quarantine.at),
        })
    }
}

impl std::fmt::Display for QuarantineView {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let reason = self.reason.as_deref().unwrap_or("no reason was given");
        write!(formatter, "{} quarantined it at {}: {reason}", self.by, self.at)
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Ok,
    /// The latest probe failed, but a recent one succeeded.
    Degraded,
    Down,
}

impl ServerView {
    pub(in crate::manage) fn of(server: &Server) -> Self {
        let (now, pin, outage) = (now(), &server.record.pin, server.vitals.outage());
        let closure = server.closure(now);
        let registration = server.record.registration.as_ref().filter(|_| !server.declared);
        Self {
            id: server.name.to_string(),
            name: server.name.to_string(),
            version: server.record.stamp.version(),
            endpoint: shown_endpoint(&server.config),
            auth_mode: registration
                .map_or(declared_auth(&server.config), |registration| registration.auth_mode),
            credentials: server.config.credentials,
            baseline_user: server.config.baseline_user.clone(),
            login: server.login,
            enabled: server.is_enabled(),
            declared: server.declared,
            status: match (server.vitals.is_answering(now, server.probe_interval), &outage) {
                (true, None) => Health::Ok,
                (true, Some(_)) => Health::Degraded,
                (false, _) => Health::Down,
            },
            schema_status: pin.status(),
            baseline_digest: server.catalog.digest,
            live_digest: server.live_digest,
            protocol: pin.live().map(|live| live.revision),
            tool_count: server.catalog.items(Listing::Tools).len(),
            mode: server.skill.mode,
            served: closure.is_none(),
            attention: server
                .attention(now)
                .or_else(|| (closure == Some(Closure::Disabled)).then(|| server.explain(Closure::Disabled))),
            last_error: outage,
            last_probe_at: server.vitals.last_attempt().map(timestamp),
            changed_at: pin.changed_at().map(timestamp),
            quarantine: QuarantineView::of(&server.record),
        }
    }
}

pub(super) fn declared_auth(config: &ServerConfig) -> AuthMode {
    match (&config.oauth, config.headers.is_empty()) {
        (Some(_), _) => AuthMode::Oauth,
        (None, true) => AuthMode::None,
        (None, false) => AuthMode::Headers,
    }
}

pub(super) fn shown_endpoint(config: &ServerConfig) -> String {
    let Some(url) = &config.url else { return config.command.clone().unwrap_or_default() };
    let url = url.split(['?', '#']).next().unwrap_or_default();
    let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
    let login = rest.split('/').next().and_then(|authority| authority.rfind('@')).map_or(0, |at| at + 1);
    crate::base::seal::mask_secrets(&format!(
        "{scheme}{}{}",
        if scheme.is_empty() { "" } else { "://" },
        &rest[login..]
    ))
}
