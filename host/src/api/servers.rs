//! Servers, and reviews of their definitions.

pub mod confinement;

use crate::base::clock::{now, timestamp};
use crate::base::config::{Credentials, OnDrift, ServerConfig, TransportKind};
use crate::engine::registry::{Closure, Listing, LoginState, Server};
use crate::state::store::{AuthMode, ServerRecord};
use callgate_core::baseline::diff::Change;
use callgate_core::baseline::{Ignore, SchemaStatus, ToolFilter};
use callgate_core::digest::Digest;
use callgate_core::mcp::Revision;
use callgate_core::skill::scan::Finding;
use callgate_core::skill::{Manifest, Mode};
use confinement::{CodeView, SandboxView};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Serialize, Deserialize, JsonSchema)]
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
    /// For a stdio server.
    pub sandbox: Option<SandboxView>,
    /// For one whose code is pinned.
    pub code: Option<CodeView>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct QuarantineView {
    pub by: String,
    pub reason: Option<String>,
    pub at: String,
}

impl QuarantineView {
    pub(crate) fn of(record: &ServerRecord) -> Option<Self> {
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

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Ok,
    /// The latest probe failed, but a recent one succeeded.
    Degraded,
    Down,
}

impl ServerView {
    pub(crate) fn of(server: &Server) -> Self {
        let now = now();
        let pin = &server.record.pin;
        let outage = server.vitals.outage();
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
            sandbox: SandboxView::of(&server.config),
            code: CodeView::of(&server.record.code).filter(|_| server.declared),
        }
    }
}

pub(crate) fn declared_auth(config: &ServerConfig) -> AuthMode {
    match (&config.oauth, config.headers.is_empty()) {
        (Some(_), _) => AuthMode::Oauth,
        (None, true) => AuthMode::None,
        (None, false) => AuthMode::Headers,
    }
}

pub(crate) fn shown_endpoint(config: &ServerConfig) -> String {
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

/// What is left out stays as it is. A record's read-only fields may be sent back, and are ignored.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct ServerEdit {
    pub id: Option<String>,
    pub name: Option<String>,
    pub endpoint: Option<String>,
    pub auth_mode: Option<AuthMode>,
    /// Write-only: `{"token"}`, `{"username", "password"}`, a table of headers, or an OAuth client.
    pub auth_json: Option<serde_json::Value>,
    pub credentials: Option<Credentials>,
    pub baseline_user: Option<String>,
    pub enabled: Option<bool>,
    pub transport: Option<TransportKind>,
    pub tools: Option<ToolFilter>,
    pub ignore: Option<Ignore>,
    pub on_drift: Option<OnDrift>,
    pub manifest: Option<Manifest>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub other: serde_json::Map<String, serde_json::Value>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProbeRequest {
    /// Whether a disabled server is probed with its credentials.
    pub credentials: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DiffView {
    pub id: String,
    /// The server's, which `If-Match` takes.
    pub version: String,
    pub schema_status: SchemaStatus,
    /// An approval lifts it.
    pub quarantine: Option<QuarantineView>,
    pub baseline_digest: Option<Digest>,
    /// What `approve_schema` takes.
    pub live_digest: Option<Digest>,
    /// The server has gone back to its baseline. The changes are those that closed it.
    pub reverted: bool,
    /// The project whose process listed the changes, for a per-project server.
    pub project: Option<String>,
    pub added: Vec<String>,
    pub removed: Vec<String>,
    pub changed: Vec<String>,
    pub changes: Vec<Change>,
    /// What the scanner finds in the changed parts, and anything serious in the rest.
    pub findings: Vec<Finding>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SchemaApproval {
    /// The digest that the reviewer saw. Left out, it means the set that closed the server.
    pub digest: Option<Digest>,
    /// Also lift the quarantine of its new tools, and approve the findings in the diff.
    pub release: bool,
    /// Tools to leave out of the baseline from now on.
    pub exclude: BTreeSet<String>,
}

/// The server after an approval, and what the approval did.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ApprovedServer {
    #[serde(flatten)]
    pub server: ServerView,
    #[serde(flatten)]
    pub effect: ApprovalEffect,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ApprovalEffect {
    /// These definitions were the baseline before.
    pub already_approved: bool,
    /// The skills whose quarantine it lifted.
    pub released: Vec<String>,
    /// The tools that it left out.
    pub excluded: Vec<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Reason {
    pub reason: Option<String>,
}
