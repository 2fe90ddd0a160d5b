//! Reads and indexes a request's body, within its caller's budget.

use super::Gateway;
use crate::base::budget::{Lease, OverBudget};
use crate::base::listener::{self, Problem};
use crate::base::offload;
use callgate_core::json::{Document, ParseError, Shared};
use hyper::StatusCode;
use hyper::body::{Body, Incoming};

pub enum BodyError {
    Refused(Problem),
    NotUtf8,
    /// With the text.
    NotJson(ParseError, String),
}

/// The lease must last as long as the JSON does.
///
/// An answer to a server's question has a share of its own, since the calls that wait for it may hold all of
/// their caller's.
pub async fn read_json(
    gateway: &Gateway,
    caller: &str,
    is_answer_due: bool,
    body: Incoming,
) -> Result<(Shared, Option<Lease>), BodyError> {
    let budgets = &gateway.pipeline.budgets;
    let limits = gateway.registry.get().config.limits.clone();
    let expected = body.size_hint().exact().map_or(limits.request.0, |size| size as usize);
    // One that says it is too large is refused unread.
    let to_read = if expected > limits.request.0 { 0 } else { expected };
    let answers = is_answer_due.then(|| format!("{caller}\nanswers"));
    let _arrival = match budgets.lease_arrival(answers.as_deref().unwrap_or(caller), to_read).await {
        Ok(lease) => lease,
        Err(refusal) => {
            listener::discard(body);
            return Err(refusal.into());
        }
    };
    let bytes = listener::read_body(body, limits.request).await.map_err(BodyError::Refused)?;
    let answers = answers.filter(|_| memchr::memmem::find(&bytes, br#""method""#).is_none());
    let lease = budgets.lease_request(answers.as_deref().unwrap_or(caller), &bytes, &limits).await?;
    let parsed = offload::if_large(bytes.len(), || {
        let text = callgate_core::text::from_utf8(bytes).ok_or(BodyError::NotUtf8)?;
        Document::parse_at_most(text, limits.most_values())
            .map_err(|(error, text)| BodyError::NotJson(error, text))
    });
    let message = Shared::from(parsed?);
    let is_answer = || message.value().is_object() && message.value().get("method").is_none();
    if answers.is_some() && !is_answer() {
        let own = budgets.lease_request(caller, message.raw().as_bytes(), &limits).await?;
        return Ok((message, own));
    }
    Ok((message, lease))
}

impl From<OverBudget> for BodyError {
    fn from(refusal: OverBudget) -> Self {
        Self::Refused(Problem::new(StatusCode::TOO_MANY_REQUESTS, refusal))
    }
}
