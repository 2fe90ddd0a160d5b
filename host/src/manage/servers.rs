//! Registering, editing, disabling and removing servers.

mod view;

use super::skills::sync_server_skill;
use super::{Control, Done, Error, Page, Paging, Precondition, invalid, not_found, require, secrets};
use crate::base::clock::{now, timestamp};
use crate::base::config::{Credentials, OauthConfig, OnDrift, ServerConfig, TransportKind};
use crate::base::egress::Guard;
use crate::engine::registry::Server;
use crate::state::auth::Principal;
use crate::state::store::{AuthMode, Registration, Role, ServerRecord, SkillRecord, Transaction};
use callgate_core::baseline::{Ignore, ToolFilter};
use callgate_core::mcp::names;
use callgate_core::skill::{Manifest, SkillId};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use std::sync::Arc;
use view::{Health, declared_auth, shown_endpoint};
pub use view::{QuarantineView, ServerView};

const MOST_REGISTERED: usize = 2000;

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
                return Err(Error::Conflict(format!(
                    "a workspace holds at most {MOST_REGISTERED} server names"
                )));
            }
            match config.servers.get(name) {
                Some(declared) if edit.keeps_to(declared) => {}
                Some(_) => return Err(self.declared_in_file("server", name)),
                None => {
                    let earlier = record.registration.take();
                    record.registration = Some(register(change, actor, name, earlier, edit, &guard)?);
                }
            }
            record.disabled = edit.enabled.map_or(record.disabled, |enabled| !enabled);
            let registered = record.registration.as_ref().map(|registration| &registration.config);
            let own = config.servers.get(name).or(registered).cloned();
            let detail = json!({
                "endpoint": own.as_ref().map(shown_endpoint),
                "enabled": !record.disabled,
                "credentials_set": edit.auth_json.is_some(),
            });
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

impl ServerEdit {
    /// Whether it changes nothing that the config file declares.
    fn keeps_to(&self, declared: &ServerConfig) -> bool {
        self.endpoint.as_ref().is_none_or(|endpoint| *endpoint == shown_endpoint(declared))
            && self.auth_mode.is_none_or(|mode| mode == declared_auth(declared))
            && self.credentials.is_none_or(|credentials| credentials == declared.credentials)
            && (self.baseline_user.is_none() || self.baseline_user == declared.baseline_user)
            && (self.auth_json.is_none() && self.transport.is_none() && self.tools.is_none())
            && (self.ignore.is_none() && self.on_drift.is_none() && self.manifest.is_none())
            && (declared.enabled || self.enabled != Some(true))
    }
}

fn register(
    change: &mut Transaction,
    actor: &Principal,
    name: &str,
    earlier: Option<Registration>,
    edit: &ServerEdit,
    guard: &Guard,
) -> Done<Registration> {
    let next = edited(name, earlier.clone(), edit, guard, &change.key)?;
    let way = |own: &Registration| {
        (own.config.url.clone(), own.query.clone(), own.auth.clone(), own.config.credentials)
    };
    if earlier.as_ref().map(way) != Some(way(&next)) {
        change.forget_logins(|server, _| server == name);
    }
    // Probes use that person's login, and show what it lists.
    let user = &next.config.baseline_user;
    let is_new_user = earlier.is_some_and(|earlier| earlier.config.baseline_user != *user);
    if is_new_user && user.as_ref().is_some_and(|user| user != actor.person()) {
        require(actor, Role::Admin)?;
    }
    Ok(next)
}

fn edited(
    name: &str,
    earlier: Option<Registration>,
    edit: &ServerEdit,
    guard: &Guard,
    key: &crate::base::seal::Key,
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
        let url = crate::base::config::web_url(endpoint)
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
