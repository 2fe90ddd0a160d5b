//! The evaluate route, for callers that dispatch a call themselves, and the state of their holds.

use super::body::{self, BodyError};
use super::{Gateway, PROJECT_HEADER};
use crate::base::clock::{now, timestamp};
use crate::base::listener::{self, Response, problem};
use crate::engine::pipeline::{Call, Continuation, Refusal, SelfDispatching, Target};
use crate::proxy::downstream::listener::Problem;
use crate::state::auth::Principal;
use callgate_core::json::{Object, Shared, Value};
use callgate_core::skill::{BadSkillName, check_skill_name};
use callgate_core::text::is_invisible;
use callgate_core::verdict::Verdict;
use hyper::StatusCode;
use hyper::body::Incoming;
use serde_json::json;
use std::path::Path;
use std::sync::Arc;

const FIELDS: [&str; 6] = ["tool", "arguments", "skill", "skill_folders", "session", "wait"];
const MOST_NAME_BYTES: usize = 200;
const MOST_FOLDERS: usize = 1000;

pub(super) async fn evaluate(
    gateway: &Gateway,
    request: hyper::Request<Incoming>,
    principal: Arc<Principal>,
    is_local: bool,
) -> Response {
    // It only narrows the caller's own approvals, so any caller may name it.
    let project = request.headers().get(PROJECT_HEADER).map(|encoded| {
        let folder = percent_encoding::percent_decode(encoded.as_bytes()).decode_utf8_lossy();
        Arc::from(Path::new(&*folder))
    });
    let (body, _leases) = match read_request(gateway, &principal, request).await {
        Ok(read) => read,
        Err(refusal) => return refusal,
    };
    let mut call = match call_in(gateway, &body, principal, is_local) {
        Ok(call) => call,
        Err(cause) => return invalid(&cause),
    };
    call.project = project;
    let answer = |verdict: Verdict, reason: &str| {
        Object::new().string("verdict", verdict.name()).string("reason", reason)
    };
    let caller = SelfDispatching { waits: body.value().get("wait").is_some_and(Value::is_true) };
    let admitted = match note_skills(gateway, &mut call, body.value()).await {
        Ok(()) => gateway.pipeline.admit(&call, Continuation::default(), &caller).await,
        Err(error) => Err(gateway.pipeline.deny(&call, error.to_string()).await),
    };
    let answer = match admitted {
        Ok(admitted) => {
            let answer = answer(admitted.permit.verdict(), &admitted.receipt.judgement.answer.reason);
            let answer = answer.maybe(
                "arguments",
                admitted.receipt.judgement.is_redacted.then(|| admitted.permit.arguments().raw()),
            );
            admitted.continuation.approval.iter().fold(answer, |answer, id| answer.string("approval_id", id))
        }
        Err(Refusal::Held { id, reason }) => {
            answer(Verdict::PendingApproval, &reason).string("approval_id", &id)
        }
        Err(Refusal::Denied(reason) | Refusal::Unknown(reason)) => answer(Verdict::Deny, &reason),
    };
    listener::json(StatusCode::OK, answer.finish())
}

pub(super) fn invalid(cause: &dyn std::fmt::Display) -> Response {
    problem(StatusCode::BAD_REQUEST, format!("the request is not valid: {cause}"))
}

/// The body, and its share of the caller's memory.
/// The body, and its leases on the caller's memory and calls in flight.
pub(super) async fn read_request(
    gateway: &Gateway,
    principal: &Principal,
    request: hyper::Request<Incoming>,
) -> Result<(Shared, impl Sized + use<>), Response> {
    let read = body::read_json(gateway, &principal.name, false, request.into_body()).await;
    let (body, memory) = read.map_err(|error| match error {
        BodyError::Refused(refusal) => refusal.to_response(),
        BodyError::NotUtf8 => invalid(&"it is not UTF-8"),
        BodyError::NotJson(error, _) => invalid(&error),
    })?;
    let in_flight = gateway.pipeline.budgets.lease_call(&principal.name).await;
    let in_flight = in_flight.map_err(|refusal| problem(StatusCode::TOO_MANY_REQUESTS, refusal))?;
    Ok((body, (in_flight, memory)))
}

pub(super) fn name_in(fields: Value, key: &'static str) -> Result<Option<Arc<str>>, BadRequest> {
    let is_name = |text: &str| {
        (1..=MOST_NAME_BYTES).contains(&text.len())
            && !text.contains(|c: char| c.is_control() || is_invisible(c))
    };
    let read = |value: Value| value.as_str().filter(|text| is_name(text)).map(Arc::<str>::from);
    fields.present(key).map(|value| read(value).ok_or(BadRequest::Name(key))).transpose()
}

pub(super) fn arguments_in(body: &Shared) -> Result<Shared, BadRequest> {
    let arguments = body
        .value()
        .present("arguments")
        .map_or_else(Shared::empty_object, |arguments| body.share(arguments));
    Some(arguments).filter(|arguments| arguments.value().is_object()).ok_or(BadRequest::Arguments)
}

pub(super) fn own_hold(gateway: &Gateway, principal: &Principal, id: &str) -> Response {
    let state = gateway.pipeline.store.state();
    let Some(hold) = state.holds.get(id).filter(|hold| hold.binding.principal == principal.name) else {
        return problem(StatusCode::NOT_FOUND, "this caller has no such hold");
    };
    let note = hold.review.as_ref().and_then(|review| review.note.as_ref());
    let view = json!({ "id": id, "state": hold.state(now()), "tool": hold.binding.tool, "note": note, "expires_at": timestamp(hold.expires_at) });
    listener::json(StatusCode::OK, view.to_string())
}

#[derive(Debug, thiserror::Error)]
pub enum BadRequest {
    #[error("it is an object with only the fields {}", FIELDS.join(", "))]
    Fields,
    #[error(
        "it has either a `prompt` that is text, or a `tool` and its `result` with any `arguments`, and may name a `session`"
    )]
    Observation,
    #[error("it needs a `tool`")]
    NoTool,
    #[error("`{0}` is 1 to {MOST_NAME_BYTES} bytes of visible text")]
    Name(&'static str),
    #[error("`arguments` must be an object")]
    Arguments,
    #[error(transparent)]
    Skill(#[from] BadSkillName),
    #[error("only `callgate hook` on this machine may name skill folders, and at most {MOST_FOLDERS}")]
    SkillFolders,
}

fn call_in(
    gateway: &Gateway,
    body: &Shared,
    principal: Arc<Principal>,
    is_local: bool,
) -> Result<Call, BadRequest> {
    let fields = body.value();
    if !fields.is_object() || fields.members().any(|(key, _)| !FIELDS.contains(&&*key)) {
        return Err(BadRequest::Fields);
    }
    let name = |key| name_in(fields, key);
    let arguments = arguments_in(body)?;
    let folders = fields.present("skill_folders").map_or(0, |folders| folders.items().count());
    if folders > if is_local { MOST_FOLDERS } else { 0 } {
        return Err(BadRequest::SkillFolders);
    }
    let skills: Vec<_> = name("skill")?.into_iter().collect();
    skills.iter().try_for_each(|skill| check_skill_name(skill))?;
    let target = Target::any_tool(&gateway.registry.get(), &name("tool")?.ok_or(BadRequest::NoTool)?);
    Ok(Call { session: name("session")?, skills, delegated: true, ..Call::new(principal, target, arguments) })
}

/// Brings the records of the call's skills up to date, so that a change is held from its first moment.
async fn note_skills(gateway: &Gateway, call: &mut Call, fields: Value<'_>) -> Result<(), Problem> {
    for skill in &call.skills {
        let is_own = matches!(&call.target, Target::Server { server, name, .. } if skill == server || **skill == format!("{server}.{name}"));
        gateway.management.note_named_skill(skill, &call.principal.name, is_own).await?;
    }
    let folders: Vec<_> =
        fields.get("skill_folders").into_iter().flat_map(Value::items).filter_map(Value::as_str).collect();
    for folder in folders {
        call.skills.push(
            gateway.management.note_skill_folder(Path::new(&*folder), &call.principal.name).await?.into(),
        );
    }
    Ok(())
}
