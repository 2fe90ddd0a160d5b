//! The one table of the API. The router and the OpenAPI document both read it.

use crate::api::access::{NewKey, SecretValue};
use crate::api::activity::{EventFilter, OverviewRequest};
use crate::api::approvals::{Decision, HoldFilter};
use crate::api::error::{ApiError, ApiResult};
use crate::api::logins::{LoginFinish, LoginStart, Whose};
use crate::api::packs::{NewRevocation, PackEdit};
use crate::api::paging::Paging;
use crate::api::policies::{PolicyEdit, Promotion, Rollback};
use crate::api::precondition::Precondition;
use crate::api::servers::confinement::{UpgradeApproval, UpgradeTrial};
use crate::api::servers::{ProbeRequest, Reason, SchemaApproval, ServerEdit};
use crate::api::skills::{SkillApproval, SkillEdit, WaiverRequest};
use crate::api::trials::{ReplayRequest, Trial};
use crate::api::workspace::NewWorkspaceKey;
use crate::base::config::WebhookConfig;
use crate::base::listener::{self, Response};
use crate::manage::access::{keys, secrets, sessions};
use crate::manage::activity::{events, insights};
use crate::manage::packs::trust;
use crate::manage::policies::{replay, trial, views};
use crate::manage::servers::{code, drift, logins, reach};
use crate::manage::{approvals, packs, policies, servers, skills, webhooks, workspace};
use crate::runtime::{Runtime, reload, status};
use crate::state::auth::Principal;
use crate::state::store::{PublisherKey, Role};
use callgate_core::json::Document;
use futures_util::future::BoxFuture;
use hyper::{Method, StatusCode};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

type Handler = dyn Fn(Asked, Vec<u8>) -> BoxFuture<'static, ApiResult<Response>> + Send + Sync;

pub struct Route {
    pub method: Method,
    /// With at most one `{id}`.
    pub path: &'static str,
    pub role: Role,
    pub summary: &'static str,
    pub status: StatusCode,
    pub(super) input: fn(&mut SchemaGenerator) -> Schema,
    /// None for a file.
    pub(super) output: Option<fn(&mut SchemaGenerator) -> Schema>,
    pub(super) run: Box<Handler>,
}

pub(super) struct Asked {
    pub runtime: Arc<Runtime>,
    pub actor: Arc<Principal>,
    pub id: String,
    pub based_on: Precondition,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Nothing {}

macro_rules! routes {
    ($runtime:ident, $context:ident, $actor:ident, $id:ident, $based_on:ident; $($method:ident $path:literal $role:ident $summary:literal ($input:pat_param, $type:ty) $run:expr;)*) => {
        vec![$(Route::new(Method::$method, $path, Role::$role, $summary, |asked: Asked, $input: $type| async move {
            #[allow(unused_variables)]
            let Asked { runtime: $runtime, actor: $actor, id: $id, based_on: $based_on } = &asked;
            #[allow(unused_variables)]
            let $context = &$runtime.context;
            $run
        })),*]
    };
}

pub fn all() -> Vec<Route> {
    let mut routes = routes! { runtime, context, actor, id, based_on;
        GET "status" Member "The state of the whole gateway" (_, Nothing) status::status(runtime).await;
        GET "settings" Member "The settings in force" (_, Nothing) status::settings(runtime, actor);
        POST "console_links" Member "Make a link that signs the caller in to the console, once" (_, Nothing) sessions::console_link(context, actor).await;
        POST "reload" Developer "Read the config file again" (_, Nothing) reload::reload_now(runtime).await;

        GET "mcp_servers" Member "List servers" (paging, Paging) servers::servers(context, &paging);
        POST "mcp_servers" Developer "Register a server" (edit, ServerEdit) servers::add_server(context, actor, edit, based_on).await;
        PUT "mcp_servers" Developer "Edit, enable or disable a server" (edit, ServerEdit) servers::edit_server(context, actor, edit, based_on).await;
        GET "mcp_servers/{id}" Member "Read a server" (_, Nothing) servers::server(context, id);
        DELETE "mcp_servers/{id}" Developer "Remove a server" (_, Nothing) servers::delete_server(context, actor, id, based_on).await;
        GET "mcp_servers/{id}/diff" Member "What differs from the baseline" (_, Nothing) drift::diff_server(context, id);
        POST "mcp_servers/{id}/probe" Developer "Probe a server now" (probe, ProbeRequest) servers::probe_server(context, actor, id, probe).await;
        POST "mcp_servers/{id}/definitions" Developer "Probe, and return the live definitions" (_, Nothing) drift::live_definitions(context, id).await;
        POST "mcp_servers/{id}/approve_schema" Developer "Approve a digest as the baseline" (approval, SchemaApproval) drift::approve_schema(context, actor, id, approval, based_on).await;
        POST "mcp_servers/{id}/quarantine" Developer "Quarantine a server" (why, Reason) drift::quarantine_server(context, actor, id, why, based_on).await;
        GET "mcp_servers/{id}/reach" Developer "What a stdio server has reached and been refused" (_, Nothing) reach::reach(context, id).await;
        POST "mcp_servers/{id}/upgrade" Developer "Fetch a server's newest version, and try it" (how, UpgradeTrial) code::try_upgrade(context, id, how).await;
        POST "mcp_servers/{id}/approve_upgrade" Developer "Pin the version that was tried" (seen, UpgradeApproval) code::approve_upgrade(context, actor, id, seen, based_on).await;
        GET "mcp_servers/{id}/rollback" Developer "What a rollback would change" (_, Nothing) code::previous_release(context, id);
        POST "mcp_servers/{id}/rollback" Developer "Go back to a server's previous version" (_, Nothing) code::roll_back(context, actor, id, based_on).await;
        POST "mcp_servers/{id}/login" Member "Start an OAuth login" (start, LoginStart) logins::start_login(context, actor, id, start).await;
        PUT "mcp_servers/{id}/login" Member "Finish an OAuth login, or enrol a token" (finish, LoginFinish) logins::finish_login(context, actor, id, finish).await;
        DELETE "mcp_servers/{id}/login" Member "Forget a login" (whose, Whose) logins::log_out(context, actor, id, whose).await;
        GET "logins" Member "List logins to servers" (paging, Paging) logins::logins(context, actor, &paging);

        GET "skills" Member "List skills" (paging, Paging) skills::skills(context, &paging);
        POST "skills" Developer "Register a skill" (edit, SkillEdit) skills::save_skill(context, actor, None, edit, based_on).await;
        GET "skills/{id}" Member "Read a skill" (_, Nothing) skills::skill(context, id);
        PUT "skills/{id}" Developer "Update a skill, or tighten its mode" (edit, SkillEdit) skills::save_skill(context, actor, Some(id), edit, based_on).await;
        DELETE "skills/{id}" Developer "Remove a skill" (_, Nothing) skills::delete_skill(context, actor, id, based_on).await;
        GET "skills/{id}/text" Developer "The text that was scanned" (_, Nothing) skills::skill_text(context, id).await;
        POST "skills/{id}/rescan" Developer "Scan a skill again" (_, Nothing) skills::rescan_skill(context, actor, id, based_on).await;
        POST "skills/{id}/approve" Developer "Lift a quarantine for one digest" (approval, SkillApproval) skills::approve_skill(context, actor, id, approval, based_on).await;
        POST "skills/{id}/waive" Admin "Waive one finding for one digest" (waiver, WaiverRequest) skills::waive_finding(context, actor, id, waiver, based_on).await;

        GET "policies" Member "List policies" (paging, Paging) views::policies(context, &paging);
        GET "policies/{id}" Member "Read a policy" (_, Nothing) views::policy(context, id);
        PUT "policies/{id}" Developer "Load a revision and serve it" (edit, PolicyEdit) policies::put_policy(context, actor, id, edit, false, based_on).await;
        DELETE "policies/{id}" Developer "Remove a policy" (_, Nothing) policies::delete_policy(context, actor, id, based_on).await;
        POST "policies/{id}/rollback" Developer "Serve an earlier revision" (to, Rollback) policies::rollback_policy(context, actor, id, to, based_on).await;
        PUT "policies/{id}/candidate" Developer "Run a revision in shadow beside the live one" (edit, PolicyEdit) policies::put_policy(context, actor, id, edit, true, based_on).await;
        DELETE "policies/{id}/candidate" Developer "Stop running the candidate" (_, Nothing) policies::drop_candidate(context, actor, id, based_on).await.map(drop);
        POST "policies/{id}/promote" Developer "Enforce the candidate, or a shadow policy" (reviewed, Promotion) policies::promote_policy(context, actor, id, reviewed, based_on).await;
        GET "policies/{id}/shadow" Developer "Where the shadow differed on live traffic" (filter, EventFilter) replay::shadow_report(context, id, filter).await;
        POST "test" Developer "Judge a call with no effect" (trial, Trial) trial::test(context, actor, trial).await;
        POST "replay" Developer "Judge recorded calls again" (request, ReplayRequest) replay::replay(context, actor, request).await;
        GET "discovered-tools" Member "List tools, and whether a rule covers each" (paging, Paging) status::discovered_tools(runtime, &paging);

        PUT "packs/{id}" Developer "Install or update a pack as this policy" (edit, PackEdit) packs::put_pack(context, actor, id, edit, based_on).await;
        POST "packs/{id}/preview" Developer "Verify and test a pack, and say what it would change" (edit, PackEdit) packs::preview_pack(context, id, edit).await;
        GET "trust" Member "List publishers' keys" (paging, Paging) trust::trusted_keys(context, &paging);
        POST "trust" Admin "Trust a publisher's key" (key, PublisherKey) trust::trust_key(context, actor, key).await;
        DELETE "trust/{id}" Admin "Install nothing more from a key" (_, Nothing) trust::untrust_key(context, actor, id).await;
        GET "revocations" Member "List revoked keys and packs" (paging, Paging) trust::revocations(context, &paging);
        POST "revocations" Admin "Revoke a key or a pack" (new, NewRevocation) trust::revoke(context, actor, new).await;
        DELETE "revocations/{id}" Admin "Take a revocation back" (_, Nothing) trust::reinstate(context, actor, id).await;

        GET "approvals" Developer "List held calls" (filter, HoldFilter) approvals::holds(context, filter).await;
        GET "approvals/{id}" Developer "Read a held call" (_, Nothing) approvals::hold(context, id).await;
        POST "approvals/{id}/approve" Developer "Approve a held call" (decision, Decision) approvals::decide_hold(context, actor, id, true, decision).await;
        POST "approvals/{id}/deny" Developer "Deny a held call" (decision, Decision) approvals::decide_hold(context, actor, id, false, decision).await;
        GET "grants" Developer "List timed grants" (paging, Paging) approvals::grants(context, &paging);
        DELETE "grants/{id}" Developer "Revoke a timed grant" (_, Nothing) approvals::revoke_grant(context, actor, id).await;

        GET "events" Developer "List events" (filter, EventFilter) events::events(context, &filter).await;
        GET "events/{id}" Developer "Read an event" (_, Nothing) events::event(context, id).await;
        GET "overview" Developer "Verdicts over time, and the most denied tools" (request, OverviewRequest) insights::overview(context, request).await;
        GET "anomalies" Member "List anomalies" (paging, Paging) insights::anomalies(context, &paging).await;
        GET "audit" Developer "List audit entries" (paging, Paging) events::audit(context, &paging).await;
        GET "audit/verify" Developer "Check the audit chain" (_, Nothing) events::verify_audit(context).await;

        GET "keys" Admin "List keys" (paging, Paging) keys::keys(context, &paging);
        POST "keys" Admin "Create a key" (key, NewKey) keys::create_key(context, actor, key).await;
        DELETE "keys/{id}" Admin "Revoke a key" (_, Nothing) keys::revoke_key(context, actor, id).await;
        GET "secrets" Admin "List the names of secrets" (paging, Paging) secrets::secrets(context, &paging);
        PUT "secrets/{id}" Admin "Set a secret" (secret, SecretValue) secrets::set_secret(context, actor, id, Some(&secret.value)).await;
        DELETE "secrets/{id}" Admin "Delete a secret" (_, Nothing) secrets::set_secret(context, actor, id, None).await;
        GET "webhooks" Admin "List webhooks" (paging, Paging) webhooks::webhooks(context, &paging);
        PUT "webhooks/{id}" Admin "Add or replace a webhook" (webhook, WebhookConfig) webhooks::put_webhook(context, actor, id, webhook).await;
        DELETE "webhooks/{id}" Admin "Remove a webhook" (_, Nothing) webhooks::delete_webhook(context, actor, id).await;
        POST "workspace_key" Admin "Rotate the workspace key" (new, NewWorkspaceKey) workspace::rotate_workspace_key(context, actor, new).await;
    };
    routes.push(Route::backup());
    routes
}

impl Route {
    fn new<I, O, F>(
        method: Method,
        path: &'static str,
        role: Role,
        summary: &'static str,
        run: fn(Asked, I) -> F,
    ) -> Self
    where
        I: DeserializeOwned + JsonSchema + 'static,
        O: Serialize + JsonSchema + 'static,
        F: Future<Output = ApiResult<O>> + Send + 'static,
    {
        let status = match (size_of::<O>(), &method, path) {
            (0, ..) => StatusCode::NO_CONTENT,
            (_, &Method::POST, "mcp_servers" | "skills" | "keys") => StatusCode::CREATED,
            _ => StatusCode::OK,
        };
        let takes_body = takes_body(&method);
        let run = move |asked, input: Vec<u8>| -> BoxFuture<'static, ApiResult<Response>> {
            let answering = read(input, takes_body).map(|input| run(asked, input));
            Box::pin(async move {
                let json = serde_json::to_string(&answering?.await?).expect("views have string keys");
                Ok(match status {
                    StatusCode::NO_CONTENT => listener::empty(status),
                    _ if is_versioned(path) => with_entity_tag(status, json),
                    _ => listener::json(status, json),
                })
            })
        };
        Self {
            method,
            path,
            role,
            summary,
            status,
            input: I::json_schema,
            output: Some(SchemaGenerator::subschema_for::<O>),
            run: Box::new(run),
        }
    }

    fn backup() -> Self {
        let run = |asked: Asked, _| -> BoxFuture<'static, ApiResult<Response>> {
            Box::pin(async move {
                Ok(listener::file(workspace::backup(&asked.runtime.context, &asked.actor).await?))
            })
        };
        let method = Method::GET;
        let role = Role::Admin;
        let summary = "Download the whole workspace";
        let status = StatusCode::OK;
        let input = Nothing::json_schema;
        Self { method, path: "backup", role, summary, status, input, output: None, run: Box::new(run) }
    }

    pub fn takes_body(&self) -> bool {
        takes_body(&self.method)
    }

    /// Whether it takes `If-Match`.
    pub fn is_conditional(&self) -> bool {
        let only_looks =
            ["/probe", "/definitions", "/login", "/preview"].iter().any(|action| self.path.ends_with(action));
        self.method != Method::GET && is_versioned(self.path) && !only_looks
    }

    /// If this route is at the path: its `{id}` there, or nothing.
    pub(super) fn id_in<'a>(&self, path: &'a str) -> Option<&'a str> {
        match self.path.split_once("{id}") {
            Some((before, after)) => path
                .strip_prefix(before)?
                .strip_suffix(after)
                .filter(|id| !id.is_empty() && !id.contains('/')),
            None => (path == self.path).then_some(""),
        }
    }
}

fn is_versioned(path: &str) -> bool {
    ["mcp_servers", "skills", "policies", "packs"].iter().any(|collection| path.starts_with(collection))
}

/// A view's `version` is its `ETag` too.
fn with_entity_tag(status: StatusCode, json: String) -> Response {
    #[derive(Deserialize)]
    struct Versioned {
        version: String,
    }
    let versioned = serde_json::from_str::<Versioned>(&json);
    let response = listener::json(status, json);
    match versioned {
        Ok(Versioned { version }) => listener::with_header(response, "etag", &format!("\"{version}\"")),
        Err(_) => response,
    }
}

fn takes_body(method: &Method) -> bool {
    matches!(*method, Method::POST | Method::PUT)
}

fn read<I: DeserializeOwned>(input: Vec<u8>, is_body: bool) -> ApiResult<I> {
    let invalid = |what: &str, cause: String| {
        ApiError::Invalid(format!("the {what} is not valid: {}", callgate_core::text::plain(cause, 500)))
    };
    if !is_body {
        return serde_urlencoded::from_bytes(&input).map_err(|error| invalid("query", error.to_string()));
    }
    let text = String::from_utf8(input).map_err(|_| invalid("body", "it is not UTF-8".into()))?;
    let text = if text.trim().is_empty() { "{}" } else { callgate_core::text::without_bom(&text) };
    if !Document::parse(text).map_err(|error| invalid("body", error.to_string()))?.root().is_object() {
        return Err(invalid("body", "it must be a JSON object".into()));
    }
    // serde quotes a value of the wrong type, which may be a credential in the wrong field.
    let unquoted =
        |error: serde_json::Error| error.to_string().split('"').step_by(2).collect::<Vec<_>>().join("…");
    serde_json::from_str(text).map_err(|error| invalid("body", unquoted(error)))
}
