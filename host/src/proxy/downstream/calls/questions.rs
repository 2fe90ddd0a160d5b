//! What a server asks of the client during a call, across the two eras.

use super::{Flight, Relay, Stop};
use crate::engine::pipeline::Admitted;
use crate::proxy::downstream::client::{Reply, denial, unavailable};
use crate::proxy::downstream::rounds::Round;
use crate::proxy::upstream::{Connection, Outage};
use crate::state::store::Outcome;
use callgate_core::json::{Document, Object, Shared, Value};
use callgate_core::mcp::{self, RpcError};

/// The key under which a legacy server's question and its answer travel as inputs.
pub(super) const QUESTION: &str = "question";

pub(super) const MOST_QUESTIONS: usize = 100;

impl Relay<'_> {
    /// Asks a legacy client each question of a modern server's result.
    pub(super) async fn gather_inputs(&self, result: Value<'_>) -> Result<Option<Shared>, Stop> {
        let malformed = || {
            Stop::Failed(unavailable(self.server(), &Outage::unknown("its request for input is malformed")))
        };
        let Some(requests) = result.present("inputRequests") else { return Ok(None) };
        let requests =
            Shared::from(Document::outline(requests.raw().to_owned(), 2).map_err(|_| malformed())?);
        let (mut inputs, questions) = (Object::new(), requests.value().members().collect::<Vec<_>>());
        for (key, question) in questions.into_iter().take(MOST_QUESTIONS) {
            let params = question
                .get("params")
                .filter(|params| params.is_object())
                .map_or_else(Shared::empty_object, |params| requests.share(params));
            let method = question.string("method").ok_or_else(malformed)?;
            let params = with_elicitation_id(params).ok_or_else(malformed)?;
            let given = self
                .client
                .ask(&method, params)
                .await
                .map_err(|error| Stop::Failed(RpcError::new(RpcError::INTERNAL, error.message)))?;
            inputs = inputs.raw(&key, given.raw());
        }
        Shared::parse(inputs.finish()).map(Some).map_err(|_| malformed())
    }

    /// Judges a legacy client's answer to a legacy server's question, as an input of this call.
    pub(super) async fn pass_on_answer(
        &mut self,
        connection: &Connection,
        question: Shared,
        given: Result<Shared, RpcError>,
    ) {
        let inputs = given.and_then(|given| {
            Shared::parse(Object::new().raw(QUESTION, given.raw()).finish()).map_err(denial)
        });
        let error = match inputs.map(|inputs| self.call.inputs = Some(inputs)) {
            Err(error) => error,
            Ok(()) => match self.admit().await {
                Ok(admitted) => {
                    self.note_sent();
                    return answer(connection, &question, admitted).await;
                }
                Err(_) => denial("the client's answer was not let through"),
            },
        };
        connection.decline(&question, &error).await;
    }

    pub(super) fn input_required(
        &self,
        members: impl FnOnce(Object) -> Object,
        upstream_state: Option<String>,
        parked: Option<(Box<Flight>, Shared)>,
    ) -> Reply {
        let round = Round { upstream_state, continuation: self.continuation.clone(), parked };
        let state = self.gateway.rounds.seal(&self.gateway.pipeline, &self.call, round);
        Reply::ok(mcp::response(self.request.id.raw(), 512, |result| {
            members(result).string("resultType", "input_required").string("requestState", &state)
        }))
    }

    /// Whether the server may send the client anything but the call's own result.
    pub(super) fn may_ask(&self) -> bool {
        self.gateway
            .registry
            .get()
            .servers
            .get(self.server())
            .is_some_and(|server| server.is_trusted(crate::base::clock::now()))
    }
}

pub(super) async fn answer(connection: &Connection, question: &Shared, mut admitted: Admitted) {
    match admitted.permit.inputs().and_then(|inputs| inputs.get(QUESTION)) {
        Some(_) => connection.answer(question, admitted.permit, QUESTION).await,
        None => {
            connection
                .decline(question, &RpcError::new(RpcError::INTERNAL, "the client gave no answer"))
                .await
        }
    }
    admitted.receipt.finish(Outcome::Ok);
}

pub(super) fn needs_input(result: Value) -> bool {
    result.get("resultType").is_some_and(|kind| kind.is_str("input_required"))
}

/// The legacy era requires an id of each URL elicitation, and the modern one has none.
pub(super) fn with_elicitation_id(params: Shared) -> Option<Shared> {
    const ID: &str = "elicitationId";
    if !params.value().get("mode").is_some_and(|mode| mode.is_str("url")) {
        return Some(params);
    }
    Shared::parse(
        Object::new().copy(params.value(), &[ID]).string(ID, &crate::base::seal::random_id("ask")).finish(),
    )
    .ok()
}
