//! The one table of the API. The router and the OpenAPI document both read it.

use crate::base::config::WebhookConfig;
use crate::base::listener::{self, Response};
use crate::manage::insights::OverviewRequest;
use crate::manage::keys::NewKey;
use crate::manage::logins::{LoginFinish, LoginStart, Whose};
use crate::manage::packs::PackEdit;
use crate::manage::secrets::SecretValue;
use crate::manage::trial::Trial;
use crate::manage::trust::NewRevocation;
use crate::manage::upkeep::NewWorkspaceKey;
use crate::manage::*;
use crate::state::auth::Principal;
use crate::state::store::{PublisherKey, Role};
use callgate_core::json::Document;
use futures_util::future::BoxFuture;
use hyper::{Method, StatusCode};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

type Handler = dyn Fn(Asked, Vec<u8>) -> BoxFuture<'static, Done<Response>> + Send + Sync;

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
    pub control: Arc<Control>,
    pub actor: Arc<Principal>,
    pub id: String,
    pub based_on: Precondition,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Nothing {}

macro_rules! routes {
    ($control:ident, $actor:ident, $id:ident, $based_on:ident; $($method:ident $path:literal $role:ident $summary:literal ($input:pat_param, $type:ty) $run:expr;)*) => {
        vec![$(Route::new(Method::$method, $path, Role::$role, $summary, |asked: Asked, $input: $type| async move {
            #[allow(unused_variables)]
            let ($control, $actor, $id) = (&asked.control, &*asked.actor, asked.id.as_str());
            #[allow(unused_variables)]
            let $based_on = &asked.based_on;
            $run
        })),*]
    };
}

pub fn all() -> Vec<Route> {
    let mut routes = routes! { control, actor, id, based_on;
        GET "status" Member "The state of the whole gateway" (_, Nothing) control.status(actor).await;
        GET "settings" Member "The settings in force" (_, Nothing) control.settings(actor);
        POST "console_links" Member "Make a link that signs the caller in to the console, once" (_, Nothing) control.console_link(actor).await;
        POST "reload" Developer "Read the config file again" (_, Nothing) control.reload_now(actor).await;

        GET "mcp_servers" Member "List servers" (paging, Paging) control.servers(actor, &paging);
        POST "mcp_servers" Developer "Register a server" (edit, ServerEdit) control.add_server(actor, edit, based_on).await;
        PUT "mcp_servers" Developer "Edit, enable or disable a server" (edit, ServerEdit) control.edit_server(actor, edit, based_on).await;
        GET "mcp_servers/{id}" Member "Read a server" (_, Nothing) control.server(actor, id);
        DELETE "mcp_servers/{id}" Developer "Remove a server" (_, Nothing) control.delete_server(actor, id, based_on).await;
        GET "mcp_servers/{id}/diff" Member "What differs from the baseline" (_, Nothing) control.diff_server(actor, id);
        POST "mcp_servers/{id}/probe" Developer "Probe a server now" (probe, ProbeRequest) control.probe_server(actor, id, probe).await;
        POST "mcp_servers/{id}/definitions" Developer "Probe, and return the live definitions" (_, Nothing) control.live_definitions(actor, id).await;
        POST "mcp_servers/{id}/approve_schema" Developer "Approve a digest as the baseline" (approval, SchemaApproval) control.approve_schema(actor, id, approval, based_on).await;
        POST "mcp_servers/{id}/quarantine" Developer "Quarantine a server" (why, Reason) control.quarantine_server(actor, id, why, based_on).await;
        POST "mcp_servers/{id}/login" Member "Start an OAuth login" (start, LoginStart) control.start_login(actor, id, start).await;
        PUT "mcp_servers/{id}/login" Member "Finish an OAuth login, or enrol a token" (finish, LoginFinish) control.finish_login(actor, id, finish).await;
        DELETE "mcp_servers/{id}/login" Member "Forget a login" (whose, Whose) control.log_out(actor, id, whose).await;
        GET "logins" Member "List logins to servers" (paging, Paging) control.logins(actor, &paging);

        GET "skills" Member "List skills" (paging, Paging) control.skills(actor, &paging);
        POST "skills" Developer "Register a skill" (edit, SkillEdit) control.save_skill(actor, None, edit, based_on).await;
        GET "skills/{id}" Member "Read a skill" (_, Nothing) control.skill(actor, id);
        PUT "skills/{id}" Developer "Update a skill, or tighten its mode" (edit, SkillEdit) control.save_skill(actor, Some(id), edit, based_on).await;
        DELETE "skills/{id}" Developer "Remove a skill" (_, Nothing) control.delete_skill(actor, id, based_on).await;
        GET "skills/{id}/text" Developer "The text that was scanned" (_, Nothing) control.skill_text(actor, id).await;
        POST "skills/{id}/rescan" Developer "Scan a skill again" (_, Nothing) control.rescan_skill(actor, id, based_on).await;
        POST "skills/{id}/approve" Developer "Lift a quarantine for one digest" (approval, SkillApproval) control.approve_skill(actor, id, approval, based_on).await;
        POST "skills/{id}/waive" Admin "Waive one finding for one digest" (waiver, WaiverRequest) control.waive_finding(actor, id, waiver, based_on).await;

        GET "policies" Member "List policies" (paging, Paging) control.policies(actor, &paging);
        GET "policies/{id}" Member "Read a policy" (_, Nothing) control.policy(actor, id);
        PUT "policies/{id}" Developer "Load a revision and serve it" (edit, PolicyEdit) control.put_policy(actor, id, edit, false, based_on).await;
        DELETE "policies/{id}" Developer "Remove a policy" (_, Nothing) control.delete_policy(actor, id, based_on).await;
        POST "policies/{id}/rollback" Developer "Serve an earlier revision" (to, Rollback) control.rollback_policy(actor, id, to, based_on).await;
        PUT "policies/{id}/candidate" Developer "Run a revision in shadow beside the live one" (edit, PolicyEdit) control.put_policy(actor, id, edit, true, based_on).await;
        DELETE "policies/{id}/candidate" Developer "Stop running the candidate" (_, Nothing) control.drop_candidate(actor, id, based_on).await.map(drop);
        POST "policies/{id}/promote" Developer "Enforce the candidate, or a shadow policy" (reviewed, Promotion) control.promote_policy(actor, id, reviewed, based_on).await;
        GET "policies/{id}/shadow" Developer "Where the shadow differed on live traffic" (filter, EventFilter) control.shadow_report(actor, id, filter).await;
        POST "test" Developer "Judge a call with no effect" (trial, Trial) control.test(actor, trial).await;
        POST "replay" Developer "Judge recorded calls again" (request, ReplayRequest) control.replay(actor, request).await;
        GET "discovered-tools" Member "List tools, and whether a rule covers each" (paging, Paging) control.discovered_tools(actor, &paging);

        PUT "packs/{id}" Developer "Install or update a pack as this policy" (edit, PackEdit) control.put_pack(actor, id, edit, based_on).await;
        POST "packs/{id}/preview" Developer "Verify and test a pack, and say what it would change" (edit, PackEdit) control.preview_pack(actor, id, edit).await;
        GET "trust" Member "List publishers' keys" (paging, Paging) control.trusted_keys(actor, &paging);
        POST "trust" Admin "Trust a publisher's key" (key, PublisherKey) control.trust_key(actor, key).await;
        DELETE "trust/{id}" Admin "Install nothing more from a key" (_, Nothing) control.untrust_key(actor, id).await;
        GET "revocations" Member "List revoked keys and packs" (paging, Paging) control.revocations(actor, &paging);
        POST "revocations" Admin "Revoke a key or a pack" (new, NewRevocation) control.revoke(actor, new).await;
        DELETE "revocations/{id}" Admin "Take a revocation back" (_, Nothing) control.reinstate(actor, id).await;

        GET "approvals" Developer "List held calls" (filter, HoldFilter) control.holds(actor, filter).await;
        GET "approvals/{id}" Developer "Read a held call" (_, Nothing) control.hold(actor, id).await;
        POST "approvals/{id}/approve" Developer "Approve a held call" (decision, Decision) control.decide_hold(actor, id, true, decision).await;
        POST "approvals/{id}/deny" Developer "Deny a held call" (decision, Decision) control.decide_hold(actor, id, false, decision).await;
        GET "grants" Developer "List timed grants" (paging, Paging) control.grants(actor, &paging);
        DELETE "grants/{id}" Developer "Revoke a timed grant" (_, Nothing) control.revoke_grant(actor, id).await;

        GET "events" Developer "List events" (filter, EventFilter) control.events(actor, &filter).await;
        GET "events/{id}" Developer "Read an event" (_, Nothing) control.event(actor, id).await;
        GET "overview" Developer "Verdicts over time, and the most denied tools" (request, OverviewRequest) control.overview(actor, request).await;
        GET "anomalies" Member "List anomalies" (paging, Paging) control.anomalies(actor, &paging).await;
        GET "audit" Developer "List audit entries" (paging, Paging) control.audit(actor, &paging).await;
        GET "audit/verify" Developer "Check the audit chain" (_, Nothing) control.verify_audit(actor).await;

        GET "keys" Admin "List keys" (paging, Paging) control.keys(actor, &paging);
        POST "keys" Admin "Create a key" (key, NewKey) control.create_key(actor, key).await;
        DELETE "keys/{id}" Admin "Revoke a key" (_, Nothing) control.revoke_key(actor, id).await;
        GET "secrets" Admin "List the names of secrets" (paging, Paging) control.secrets(actor, &paging);
        PUT "secrets/{id}" Admin "Set a secret" (secret, SecretValue) control.set_secret(actor, id, Some(&secret.value)).await;
        DELETE "secrets/{id}" Admin "Delete a secret" (_, Nothing) control.set_secret(actor, id, None).await;
        GET "webhooks" Admin "List webhooks" (paging, Paging) control.webhooks(actor, &paging);
        PUT "webhooks/{id}" Admin "Add or replace a webhook" (webhook, WebhookConfig) control.put_webhook(actor, id, webhook).await;
        DELETE "webhooks/{id}" Admin "Remove a webhook" (_, Nothing) control.delete_webhook(actor, id).await;
        POST "workspace_key" Admin "Rotate the workspace key" (new, NewWorkspaceKey) control.rotate_workspace_key(actor, new).await;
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
        F: Future<Output = Done<O>> + Send + 'static,
    {
        let status = match (size_of::<O>(), &method, path) {
            (0, ..) => StatusCode::NO_CONTENT,
            (_, &Method::POST, "mcp_servers" | "skills" | "keys") => StatusCode::CREATED,
            _ => StatusCode::OK,
        };
        let takes_body = takes_body(&method);
        let run = move |asked, input: Vec<u8>| -> BoxFuture<'static, Done<Response>> {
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
        let run = |asked: Asked, _| -> BoxFuture<'static, Done<Response>> {
            Box::pin(async move { Ok(listener::file(asked.control.backup(&asked.actor).await?)) })
        };
        let (method, role, summary) = (Method::GET, Role::Admin, "Download the whole workspace");
        let (status, input) = (StatusCode::OK, Nothing::json_schema);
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

fn read<I: DeserializeOwned>(input: Vec<u8>, is_body: bool) -> Done<I> {
    let invalid = |what: &str, cause: String| {
        Error::Invalid(format!("the {what} is not valid: {}", callgate_core::text::plain(cause, 500)))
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
