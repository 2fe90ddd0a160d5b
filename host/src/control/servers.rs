//! Registering, editing, disabling and removing servers.

use super::skills::sync_server_skill;
use super::{Control, Done, Error, Page, Paging, Precondition, invalid, not_found, require, secrets};
use crate::auth::Principal;
use crate::config::{Credentials, OauthConfig, OnDrift, ServerConfig, TransportKind};
use crate::egress::Guard;
use crate::registry::{Closure, Listing, LoginState, Server};
use crate::store::{AuthMode, Registration, Role, ServerRecord, SkillRecord};
use crate::telemetry::{now, timestamp};
use callgate_core::baseline::{Ignore, SchemaStatus, ToolFilter};
use callgate_core::digest::Digest;
use callgate_core::mcp::{Revision, names};
use callgate_core::skill::{Manifest, Mode, SkillId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::sync::Arc;

const MOST_REGISTERED: usize = 2000;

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
    pub(super) fn of(record: &ServerRecord) -> Option<Self> {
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

/// A refusal also says why the server is quarantined, whatever was done to it since.
pub(super) fn check_version(based_on: &Precondition, name: &str, record: &ServerRecord) -> Done<()> {
    based_on.check(format_args!("server {name}"), Some(&record.stamp)).map_err(|error| {
        match QuarantineView::of(record) {
            Some(quarantine) if record.stamp.action == super::drift::QUARANTINED => Error::Stale(format!(
                "nothing was done, because server {name} has changed since it was read: {quarantine}"
            )),
            Some(quarantine) => Error::Stale(format!("{error}. Before that, {quarantine}")),
            None => error,
        }
    })
}

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Ok,
    /// The latest probe failed, but a recent one succeeded.
    Degraded,
    Down,
}

/// What is left out stays as it is. A record's read-only fields may be sent back, and are ignored.
#[derive(Default, Deserialize, JsonSchema)]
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

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProbeRequest {
    /// Whether a disabled server is probed with its credentials.
    pub credentials: bool,
}

impl ServerView {
    pub(super) fn of(server: &Server) -> Self {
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

fn declared_auth(config: &ServerConfig) -> AuthMode {
    match (&config.oauth, config.headers.is_empty()) {
        (Some(_), _) => AuthMode::Oauth,
        (None, true) => AuthMode::None,
        (None, false) => AuthMode::Headers,
    }
}

fn shown_endpoint(config: &ServerConfig) -> String {
    let Some(url) = &config.url else { return config.command.clone().unwrap_or_default() };
    let url = url.split(['?', '#']).next().unwrap_or_default();
    let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
    let login = rest.split('/').next().and_then(|authority| authority.rfind('@')).map_or(0, |at| at + 1);
    crate::seal::mask_secrets(&format!(
        "{scheme}{}{}",
        if scheme.is_empty() { "" } else { "://" },
        &rest[login..]
    ))
}

impl Control {
    pub fn servers(&self, actor: &Principal, paging: &Paging) -> Done<Page<ServerView>> {
        require(actor, Role::Member)?;
        paging.of(&self.registry.get().servers, |_, server| ServerView::of(server))
    }

    pub fn server(&self, actor: &Principal, name: &str) -> Done<ServerView> {
        require(actor, Role::Member)?;
        Ok(ServerView::of(&*self.find_server(name)?))
    }

    pub async fn add_server(
        &self,
        actor: &Principal,
        edit: ServerEdit,
        based_on: &Precondition,
    ) -> Done<ServerView> {
        require(actor, Role::Developer)?;
        let name = edit.name.clone().or(edit.id.clone()).ok_or_else(|| invalid("a server needs a `name`"))?;
        names::check_server(&name).map_err(invalid)?;
        if self.config().servers.contains_key(&name) {
            return Err(self.declared_in_file("server", &name));
        }
        self.save_server(actor, &name, &edit, true, based_on).await
    }

    pub async fn edit_server(
        &self,
        actor: &Principal,
        edit: ServerEdit,
        based_on: &Precondition,
    ) -> Done<ServerView> {
        require(actor, Role::Developer)?;
        let name = edit
            .id
            .clone()
            .or(edit.name.clone())
            .ok_or_else(|| invalid("the body needs the server's `id`"))?;
        self.find_server(&name)?;
        if edit.name.as_ref().is_some_and(|new| *new != name) {
            return Err(invalid("a server cannot be renamed, since its name carries its baseline"));
        }
        self.save_server(actor, &name, &edit, false, based_on).await
    }

    pub async fn delete_server(&self, actor: &Principal, name: &str, based_on: &Precondition) -> Done<()> {
        require(actor, Role::Developer)?;
        if self.find_server(name)?.declared {
            return Err(self.declared_in_file("server", name));
        }
        self.change(|change| {
            let record = change.servers.get(name).cloned().unwrap_or_default();
            check_version(based_on, name, &record)?;
            let stamp = change.stamp(&actor.name, "removed it");
            change.put(
                name,
                ServerRecord { registration: None, disabled: false, stamp, ..ServerRecord::clone(&record) },
            );
            let own = SkillId::server(name);
            if let Some(skill) = change.skill(&own).cloned() {
                change.put_skill(
                    &own,
                    SkillRecord { deleted: true, ..SkillRecord::clone(&skill) },
                    &actor.name,
                    "removed its server",
                );
            }
            change.void_approvals_of_server(name);
            change.forget_logins(|server, _| server == name);
            change.audit(&actor.name, "server.delete", name, json!({}));
            Ok(())
        })
        .await
    }

    /// A failed probe is no error here: the record says what it found.
    pub async fn probe_server(
        &self,
        actor: &Principal,
        name: &str,
        request: ProbeRequest,
    ) -> Done<ServerView> {
        require(actor, Role::Developer)?;
        let server = self.find_server(name)?;
        let detail = json!({ "credentials": request.credentials || server.is_enabled() });
        self.store
            .transact(|change| {
                change.audit(&actor.name, "server.probe", name, detail.clone());
                Done::Ok(())
            })
            .await?;
        let probed = self.probe_now(&server, request.credentials).await;
        let view = ServerView::of(&*self.find_server(name)?);
        match probed {
            Ok(_) => Ok(ServerView { status: Health::Ok, last_probe_at: Some(timestamp(now())), ..view }),
            Err(Error::Unreachable(cause)) => {
                Ok(ServerView { last_error: view.last_error.clone().or(Some(cause)), ..view })
            }
            Err(error) => Err(error),
        }
    }

    pub(super) fn find_server(&self, name: &str) -> Done<Arc<Server>> {
        self.registry.get().servers.get(name).cloned().ok_or_else(|| not_found("server", name))
    }

    /// The server's record once a newly started one has had its first probe.
    pub(super) async fn settled_server(&self, name: &str) -> Done<ServerView> {
        self.freshen(&[self.find_server(name)?], true).await;
        Ok(ServerView::of(&*self.find_server(name)?))
    }

    async fn save_server(
        &self,
        actor: &Principal,
        name: &str,
        edit: &ServerEdit,
        is_new: bool,
        based_on: &Precondition,
    ) -> Done<ServerView> {
        let read_only = schemars::schema_for!(ServerView);
        if let Some(field) =
            edit.other.keys().find(|field| read_only.as_value()["properties"].get(field).is_none())
        {
            let hint = if field == "command" {
                "a server with a command can come only from the config file"
            } else {
                "it is not a field of a server"
            };
            return Err(invalid(format!(
                "`{}` is refused: {hint}",
                callgate_core::text::plain(field.clone(), 80)
            )));
        }
        let config = self.config();
        let guard = Guard::of_strangers(&config);
        self.change(|change| {
            let mut record = ServerRecord::clone(&change.servers.get(name).cloned().unwrap_or_default());
            let exists = record.registration.is_some() || config.servers.contains_key(name);
match exists {
true => check_version(based_on, name, &record)?,
false => based_on.check(format_args!("server {name}"), None)?,
}
if !is_new && !exists {
return Err(not_found("server", name));
}
if is_new && exists {
                return Err(Error::Conflict(format!("there is a server {name} already")));
            }
            if is_new && change.servers.len() >= MOST_REGISTERED && !change.servers.contains_key(name) {
                return Err(Error::Conflict(format!("a workspace holds at most {MOST_REGISTERED} server names")));
            }
            if let Some(declared) = config.servers.get(name) {
                let is_decision_only = edit.endpoint.as_ref().is_none_or(|endpoint| *endpoint == shown_endpoint(declared))
                    && edit.auth_mode.is_none_or(|mode| mode == declared_auth(declared))
                    && edit.credentials.is_none_or(|credentials| credentials == declared.credentials)
                    && (edit.baseline_user.is_none() || edit.baseline_user == declared.baseline_user)
                    && (edit.auth_json.is_none() && edit.transport.is_none() && edit.tools.is_none())
                    && (edit.ignore.is_none() && edit.on_drift.is_none() && edit.manifest.is_none())
                    && (declared.enabled || edit.enabled != Some(true));
                is_decision_only.then_some(()).ok_or_else(|| self.declared_in_file("server", name))?;
            } else {
                let earlier = record.registration.take();
                let next = edited(name, earlier.clone(), edit, &guard, &change.key)?;
                let way = |own: &Registration| (own.config.url.clone(), own.query.clone(), own.auth.clone(), own.config.credentials);
                if earlier.as_ref().map(way) != Some(way(&next)) {
                    change.forget_logins(|server, _| server == name);
                }
                // Probes use that person's login, and show what it lists.
                let user = &next.config.baseline_user;
                let is_new = earlier.is_some_and(|earlier| earlier.config.baseline_user != *user);
                if is_new && user.as_ref().is_some_and(|user| user != actor.person()) {
                    require(actor, Role::Admin)?;
                }
                record.registration = Some(next);
            }
            record.disabled = edit.enabled.map_or(record.disabled, |enabled| !enabled);
            let own = config.servers.get(name).or(record.registration.as_ref().map(|registration| &registration.config)).cloned();
            let detail = json!({ "endpoint": own.as_ref().map(shown_endpoint), "enabled": !record.disabled, "credentials_set": edit.auth_json.is_some() });
            let (action, done) = match (is_new, edit.enabled) {
    (true, _) => ("server.add", "added it"),
    (false, Some(false)) => ("server.disable", "disabled it"),
    (false, Some(true)) => ("server.enable", "enabled it"),
    (false, None) => ("server.edit", "edited it"),
};
record.stamp = change.stamp(&actor.name, done);
change.put(name, record);
own.iter().for_each(|own| sync_server_skill(change, name, own));
change.audit(&actor.name, action, name, detail);
            Ok(())
        })
        .await?;
        self.settled_server(name).await
    }
}

fn edited(
    name: &str,
    earlier: Option<Registration>,
    edit: &ServerEdit,
    guard: &Guard,
    key: &crate::seal::Key,
) -> Done<Registration> {
    let mut next = earlier.unwrap_or(Registration {
        config: ServerConfig::default(),
        auth_mode: AuthMode::None,
        auth: None,
        query: None,
    });
    let (origin_before, mode_before) = (next.origin(), next.auth_mode);
    let is_new = |endpoint: &&String| next.config.url.is_none() || **endpoint != shown_endpoint(&next.config);
    if let Some(endpoint) = edit.endpoint.as_ref().filter(is_new) {
        let url = crate::config::web_url(endpoint)
            .map_err(|_| invalid("`endpoint` must be a URL that starts with http:// or https://"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(invalid(
                "`endpoint` must hold no login; use `auth_mode` and `auth_json`, which are sealed",
            ));
        }
        guard.check_url(&url).map_err(invalid)?;
        next.config.url = endpoint.split(['?', '#']).next().map(str::to_owned);
        next.query = url.query().map(|query| key.seal_text(&next.query_binding(name), query));
    }
    let config = &mut next.config;
    if config.url.is_none() {
        return Err(invalid("a server needs an `endpoint`"));
    }
    config.transport = edit.transport.or(config.transport);
    config.on_drift = edit.on_drift.unwrap_or(config.on_drift);
    config.tools = edit.tools.clone().unwrap_or_else(|| config.tools.clone());
    config.ignore = edit.ignore.clone().unwrap_or_else(|| config.ignore.clone());
    config.manifest = edit.manifest.clone().unwrap_or_else(|| config.manifest.clone());
    next.auth_mode = edit.auth_mode.unwrap_or(mode_before);
    if next.origin() != origin_before || next.auth_mode != mode_before {
        next.auth = None;
    }
    if let Some(auth) = &edit.auth_json {
        next.auth = Some(secrets::seal_auth(name, &next, auth, key).map_err(invalid)?);
    }
    let oauth = secrets::oauth(name, &next, key).map_err(invalid)?;
    let config = &mut next.config;
    config.credentials = edit.credentials.unwrap_or(config.credentials);
    config.baseline_user =
        edit.baseline_user.clone().or(config.baseline_user.take().filter(|_| config.is_per_user()));
    if config.is_per_user() && ![AuthMode::None, AuthMode::Oauth].contains(&next.auth_mode) {
        return Err(invalid(
            "with per-user credentials there is no shared one, so `auth_mode` is none or oauth",
        ));
    }
    config.oauth = oauth;
    config.check_login().map_err(invalid)?;
    // The client stays sealed. Only its kind is in clear.
    config.oauth =
        config.oauth.take().map(|oauth| OauthConfig { grant: oauth.grant, ..OauthConfig::default() });
    Ok(next)
}
