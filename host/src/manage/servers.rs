//! Registering, editing, disabling and removing servers.

pub mod code;
pub mod drift;
pub mod launch;
pub mod logins;
pub mod observation;
pub mod reach;

use crate::api::error::require;
use crate::api::error::{ApiError, ApiResult, invalid, not_found};
use crate::api::paging::{Page, Paging};
use crate::api::precondition::Precondition;
use crate::api::servers::{
    Health, ProbeRequest, QuarantineView, ServerEdit, ServerView, declared_auth, shown_endpoint,
};
use crate::base::clock::{now, timestamp};
use crate::base::config::{OauthConfig, ServerConfig};
use crate::base::egress::Guard;
use crate::engine::registry::Server;
use crate::manage::Context;
use crate::manage::access::secrets;
use crate::manage::servers::drift::QUARANTINED;
use crate::manage::skills::scanning::sync_server_skill;
use crate::state::auth::Principal;
use crate::state::store::Role;
use crate::state::store::{AuditAction, AuthMode, Registration, ServerRecord, SkillRecord, Transaction};
use callgate_core::mcp::names;
use callgate_core::skill::SkillId;
use serde_json::json;
use std::sync::Arc;

const MOST_REGISTERED: usize = 2000;

/// A refusal also says why the server is quarantined, whatever was done to it since.
pub(crate) fn check_version(based_on: &Precondition, name: &str, record: &ServerRecord) -> ApiResult<()> {
    based_on.check(format_args!("server {name}"), Some(&record.stamp)).map_err(|error| {
        match QuarantineView::of(record) {
            Some(quarantine) if record.stamp.action == QUARANTINED => ApiError::Stale(format!(
                "nothing was done, because server {name} has changed since it was read: {quarantine}"
            )),
            Some(quarantine) => ApiError::Stale(format!("{error}. Before that, {quarantine}")),
            None => error,
        }
    })
}

pub fn servers(context: &Context, paging: &Paging) -> ApiResult<Page<ServerView>> {
    paging.of(&*context.registry.get().servers, |_, server| ServerView::of(server))
}

pub fn server(context: &Context, name: &str) -> ApiResult<ServerView> {
    Ok(ServerView::of(&*find_server(context, name)?))
}

pub async fn add_server(
    context: &Context,
    actor: &Principal,
    edit: ServerEdit,
    based_on: &Precondition,
) -> ApiResult<ServerView> {
    let name = edit.name.clone().or(edit.id.clone()).ok_or_else(|| invalid("a server needs a `name`"))?;
    names::check_server(&name).map_err(invalid)?;
    if context.config().servers.contains_key(&name) {
        return Err(context.declared_in_file("server", &name));
    }
    save_server(context, actor, &name, &edit, true, based_on).await
}

pub async fn edit_server(
    context: &Context,
    actor: &Principal,
    edit: ServerEdit,
    based_on: &Precondition,
) -> ApiResult<ServerView> {
    let name =
        edit.id.clone().or(edit.name.clone()).ok_or_else(|| invalid("the body needs the server's `id`"))?;
    find_server(context, &name)?;
    if edit.name.as_ref().is_some_and(|new| *new != name) {
        return Err(invalid("a server cannot be renamed, since its name carries its baseline"));
    }
    save_server(context, actor, &name, &edit, false, based_on).await
}

pub async fn delete_server(
    context: &Context,
    actor: &Principal,
    name: &str,
    based_on: &Precondition,
) -> ApiResult<()> {
    if find_server(context, name)?.declared {
        return Err(context.declared_in_file("server", name));
    }
    context
        .change(|change| {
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
            change.audit(&actor.name, AuditAction::ServerDelete, name, json!({}));
            Ok(())
        })
        .await
}

/// A failed probe is no error here: the record says what it found.
pub async fn probe_server(
    context: &Context,
    actor: &Principal,
    name: &str,
    request: ProbeRequest,
) -> ApiResult<ServerView> {
    let server = find_server(context, name)?;
    let detail = json!({ "credentials": request.credentials || server.is_enabled() });
    context
        .store
        .transact(|change| {
            change.audit(&actor.name, AuditAction::ServerProbe, name, detail.clone());
            ApiResult::Ok(())
        })
        .await?;
    let probed = observation::probe_now(context, &server, request.credentials).await;
    let view = ServerView::of(&*find_server(context, name)?);
    match probed {
        Ok(_) => Ok(ServerView { status: Health::Ok, last_probe_at: Some(timestamp(now())), ..view }),
        Err(ApiError::Unreachable(cause)) => {
            Ok(ServerView { last_error: view.last_error.clone().or(Some(cause)), ..view })
        }
        Err(error) => Err(error),
    }
}

pub(crate) fn find_server(context: &Context, name: &str) -> ApiResult<Arc<Server>> {
    context.registry.get().servers.get(name).cloned().ok_or_else(|| not_found("server", name))
}

/// The server's record once a newly started one has had its first probe.
pub(crate) async fn settled_server(context: &Context, name: &str) -> ApiResult<ServerView> {
    context.upstreams.freshen(&[find_server(context, name)?], true).await;
    Ok(ServerView::of(&*find_server(context, name)?))
}

async fn save_server(
    context: &Context,
    actor: &Principal,
    name: &str,
    edit: &ServerEdit,
    is_new: bool,
    based_on: &Precondition,
) -> ApiResult<ServerView> {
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
    let config = context.config();
    let guard = Guard::of_strangers(&config);
    context
        .change(|change| {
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
                return Err(ApiError::Conflict(format!("there is a server {name} already")));
            }
            if is_new && change.servers.len() >= MOST_REGISTERED && !change.servers.contains_key(name) {
                return Err(ApiError::Conflict(format!(
                    "a workspace holds at most {MOST_REGISTERED} server names"
                )));
            }
            match config.servers.get(name) {
                Some(declared) if edit.keeps_to(declared) => {}
                Some(_) => return Err(context.declared_in_file("server", name)),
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
                (true, _) => (AuditAction::ServerAdd, "added it"),
                (false, Some(false)) => (AuditAction::ServerDisable, "disabled it"),
                (false, Some(true)) => (AuditAction::ServerEnable, "enabled it"),
                (false, None) => (AuditAction::ServerEdit, "edited it"),
            };
            record.stamp = change.stamp(&actor.name, done);
            change.put(name, record);
            own.iter().for_each(|own| sync_server_skill(change, name, own));
            change.audit(&actor.name, action, name, detail);
            Ok(())
        })
        .await?;
    settled_server(context, name).await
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
) -> ApiResult<Registration> {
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
) -> ApiResult<Registration> {
    let mut next = earlier.unwrap_or(Registration {
        config: ServerConfig::default(),
        auth_mode: AuthMode::None,
        auth: None,
        query: None,
    });
    let origin_before = next.origin();
    let mode_before = next.auth_mode;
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
