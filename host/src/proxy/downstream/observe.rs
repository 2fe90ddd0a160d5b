//! The observe route, by which a hook or a program tells of the user's prompts and of its own tools' results.

use super::Gateway;
use super::evaluate::{BadRequest, arguments_in, invalid, name_in, read_request};
use crate::base::listener::{self, Response, problem};
use crate::engine::pipeline::{NOTICE, ServerText, learn_prompt};
use crate::state::auth::Principal;
use callgate_core::json::{Document, Object, Shared};
use callgate_core::mcp::given::{self, Form};
use hyper::StatusCode;
use hyper::body::Incoming;
use std::sync::Arc;

/// Down to the text of a content block.
const RESULT_LEVELS: usize = 3;

pub(super) async fn observe(
    gateway: &Gateway,
    request: hyper::Request<Incoming>,
    principal: Arc<Principal>,
) -> Response {
    let (body, _leases) = match read_request(gateway, &principal, request).await {
        Ok(read) => read,
        Err(refusal) => return refusal,
    };
    let observed = match body.value().get("prompt") {
        Some(_) => of_prompt(gateway, &body, &principal).await,
        None => of_result(gateway, &body, &principal).await,
    };
    observed.unwrap_or_else(|cause| invalid(&cause))
}

async fn of_prompt(gateway: &Gateway, body: &Shared, principal: &Principal) -> Result<Response, BadRequest> {
    check_fields(body, &["prompt", "session"])?;
    name_in(body.value(), "session")?;
    let prompt = body.value().string("prompt").ok_or(BadRequest::Observation)?;
    Ok(match learn_prompt(&gateway.pipeline, principal, &prompt).await {
        Ok(()) => answer(Object::new().string("action", "pass")),
        Err(error) => {
            tracing::error!("a prompt is not noted: {error}");
            problem(StatusCode::SERVICE_UNAVAILABLE, "the gateway cannot use its store")
        }
    })
}

async fn of_result(
    gateway: &Gateway,
    body: &Shared,
    principal: &Arc<Principal>,
) -> Result<Response, BadRequest> {
    check_fields(body, &["tool", "arguments", "result", "session"])?;
    let fields = body.value();
    let tool = name_in(fields, "tool")?.ok_or(BadRequest::Observation)?;
    let given = fields.get("result").ok_or(BadRequest::Observation)?;
    let result =
        Document::outline(given::as_result(given), RESULT_LEVELS).map_err(|_| BadRequest::Observation)?;
    let session = name_in(fields, "session")?;
    let released = gateway.pipeline.release_observed(
        principal,
        session,
        &tool,
        arguments_in(body)?,
        ServerText::new(result.into()),
    );
    let released = match released.await {
        Ok(released) => released,
        Err(withheld) => {
            return Ok(answer(
                Object::new().string("action", "withhold").string("reason", &withheld.to_string()),
            ));
        }
    };
    let changes = released.changes();
    let rewritten =
        changes.is_rewritten.then(|| Document::outline(released.json().raw().to_owned(), RESULT_LEVELS).ok());
    let object = match rewritten
        .as_ref()
        .map(|rewritten| Form::of(given).taken_from(rewritten.as_ref()?.root()))
    {
        None => Object::new().string("action", "pass"),
        Some(Some(result)) => Object::new().string("action", "redact").raw("result", result),
        Some(None) => Object::new().string("action", "withhold").string("reason", "it cannot be redacted"),
    };
    Ok(answer(if changes.is_flagged { object.string("notice", NOTICE) } else { object }))
}

fn check_fields(body: &Shared, known: &[&str]) -> Result<(), BadRequest> {
    let has_only_those =
        body.value().is_object() && body.value().members().all(|(key, _)| known.contains(&&*key));
    has_only_those.then_some(()).ok_or(BadRequest::Observation)
}

fn answer(object: Object) -> Response {
    listener::json(StatusCode::OK, object.finish())
}
