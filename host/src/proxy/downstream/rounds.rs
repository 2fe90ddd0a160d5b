//! The `requestState` that a modern client carries between the round trips of one call. It is
//! sealed to that caller and call, and anything of value behind it can be claimed only once.

use super::calls::Flight;
use crate::base::clock::now;
use crate::engine::pipeline::{Call, Continuation, Pipeline};
use crate::proxy::era::from_server::QuestionId;
use callgate_core::Millis;
use callgate_core::json::canonical;
use callgate_core::mcp::RpcError;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

const LIFETIME: Millis = 30 * 60 * 1000;
const MOST_PER_PRINCIPAL: usize = 1000;

/// Where a call stands between round trips.
#[derive(Default)]
pub struct Round {
    /// The server's own state, as JSON text.
    pub upstream_state: Option<String>,
    pub continuation: Continuation,
    /// A legacy server's call, and the id of the question that it waits on.
    pub parked: Option<(Box<Flight>, QuestionId)>,
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    ticket: String,
    upstream_state: Option<String>,
    is_parked: bool,
    /// With replicas it travels, since the next round trip may reach any of them.
    continuation: Option<Continuation>,
    expires_at: Millis,
}

/// By principal and ticket.
#[derive(Default)]
pub struct Rounds(Mutex<HashMap<String, ByTicket>>);

type ByTicket = HashMap<String, (Millis, Round)>;

impl Rounds {
    pub fn seal(&self, pipeline: &Pipeline, call: &Call, mut round: Round) -> String {
        let ticket = crate::base::seal::random_id("round");
        let expires_at = now() + LIFETIME;
        let is_parked = round.parked.is_some();
        let travels = pipeline.store.shared().is_some() && !is_parked && round.continuation.has_value();
        let continuation = travels.then(|| std::mem::take(&mut round.continuation));
        let envelope = Envelope {
            ticket,
            upstream_state: round.upstream_state.take(),
            is_parked,
            continuation,
            expires_at,
        };
        self.keep(call, envelope.ticket.clone(), round);
        pipeline.store.key.seal_text(&binding(call), &serde_json::json!(envelope).to_string())
    }

    /// The round, and its ticket for putting it back. A ticket that is spent leaves only a fresh call.
    pub async fn open(
        &self,
        pipeline: &Pipeline,
        call: &Call,
        state: &str,
    ) -> Result<(String, Round), RpcError> {
        let opened = pipeline.store.key.open_text(&binding(call), state).ok();
        let envelope = opened.and_then(|json| serde_json::from_str::<Envelope>(&json).ok());
        let refusal =
            |cause| RpcError::invalid_params(format!("the requestState {cause}; start the call again"));
        let envelope = envelope.filter(|envelope| now() < envelope.expires_at);
        let Envelope { ticket, upstream_state, is_parked, continuation, .. } =
            envelope.ok_or_else(|| refusal("has expired or is not for this call"))?;
        let kept = self.0.lock().get_mut(&call.principal.name).and_then(|own| own.remove(&ticket));
        let round = match (kept, continuation) {
            (Some((_, round)), _) => round,
            (None, _) if is_parked => return Err(refusal("is spent, or its call waits on another replica")),
            (None, Some(continuation))
                if crate::engine::pipeline::spend_once(pipeline, &ticket, &call.principal.name, LIFETIME)
                    .await =>
            {
                Round { continuation, ..Round::default() }
            }
            (None, _) => Round::default(),
        };
        Ok((ticket, Round { upstream_state, ..round }))
    }

    pub fn keep(&self, call: &Call, ticket: String, round: Round) {
        if round.parked.is_some() || round.continuation.has_value() {
            let mut all = self.0.lock();
            let own = all.entry(call.principal.name.clone()).or_default();
            let oldest = own
                .iter()
                .filter(|_| own.len() >= MOST_PER_PRINCIPAL)
                .min_by_key(|(_, (expires_at, _))| *expires_at);
            if let Some(oldest) = oldest.map(|(ticket, _)| ticket.clone()) {
                own.remove(&oldest);
            }
            own.insert(ticket, (now() + LIFETIME, round));
        }
    }

    pub fn forget_expired(&self) {
        self.0.lock().retain(|_, own| {
            own.retain(|_, (expires_at, _)| now() < *expires_at);
            !own.is_empty()
        });
    }
}

fn binding(call: &Call) -> String {
    serde_json::json!([
        "round",
        call.principal.name,
        call.principal.key,
        call.target.identity(),
        canonical::digest(call.arguments.value())
    ])
    .to_string()
}
