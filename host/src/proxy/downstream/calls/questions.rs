//! What a server asks of the client during a call, across the two eras.

use super::{Flight, Relay, Stop};
use crate::base::clock::now;
use crate::engine::pipeline::Admitted;
use crate::proxy::downstream::client::{denial, unavailable};
use crate::proxy::downstream::methods;
use crate::proxy::downstream::rounds::Round;
use crate::proxy::era::from_server::QuestionId;
use crate::proxy::era::to_client::{Reply, with_elicitation_id};
use crate::proxy::upstream::{Exchange, Outage};
use crate::state::store::Outcome;
use callgate_core::json::{Document, Object, Shared, Value};
use callgate_core::mcp::{self, ClientFeature, RpcError};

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
        let mut inputs = Object::new();
        let questions = requests.value().members().collect::<Vec<_>>();
        for (key, question) in questions.into_iter().take(MOST_QUESTIONS) {
            let params = question
                .get("params")
                .filter(|params| params.is_object())
                .map_or_else(Shared::empty_object, |params| requests.share(params));
            let feature = question
                .string("method")
                .and_then(|method| ClientFeature::of_method(&method))
                .ok_or_else(malformed)?;
            let params = with_elicitation_id(params).ok_or_else(malformed)?;
            let given = methods::ask(self.client, feature, params)
                .await
                .map_err(|error| Stop::Failed(RpcError::new(RpcError::INTERNAL, error.message)))?;
            inputs = inputs.raw(&key, given.raw());
        }
        Shared::parse(inputs.finish()).map(Some).map_err(|_| malformed())
    }

    /// Judges a legacy client's answer to a legacy server's question, as an input of this call.
    pub(super) async fn pass_on_answer(
        &mut self,
        exchange: &mut Exchange,
        question: QuestionId,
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
                    return answer(exchange, question, admitted).await;
                }
                Err(_) => denial("the client's answer was not let through"),
            },
        };
        exchange.decline(question, &error).await;
    }

    pub(super) fn input_required(
        &self,
        members: impl FnOnce(Object) -> Object,
        upstream_state: Option<String>,
        parked: Option<(Box<Flight>, QuestionId)>,
    ) -> Reply {
        let round = Round { upstream_state, continuation: self.continuation.clone(), parked };
        let state = self.gateway.rounds.seal(&self.gateway.pipeline, &self.call, round);
        Reply::ok(mcp::response(self.request.id.raw(), 512, |result| {
            members(result).string("resultType", "input_required").string("requestState", &state)
        }))
    }

    /// Whether the server may send the client anything but the call's own result.
    pub(super) fn is_trusted(&self) -> bool {
        self.gateway.registry.get().servers.get(self.server()).is_some_and(|server| server.is_trusted(now()))
    }

    pub(super) fn may_ask(&self, feature: ClientFeature) -> bool {
        let upstream = self.gateway.upstreams.get(self.server());
        self.is_trusted()
            && upstream.is_some_and(|upstream| upstream.launch.client_features.contains(&feature))
    }
}

pub(super) async fn answer(exchange: &mut Exchange, question: QuestionId, mut admitted: Admitted) {
    match admitted.permit.inputs().and_then(|inputs| inputs.get(QUESTION)) {
        Some(_) => exchange.answer(question, admitted.permit, QUESTION).await,
        None => {
            exchange.decline(question, &RpcError::new(RpcError::INTERNAL, "the client gave no answer")).await
        }
    }
    admitted.receipt.finish(Outcome::Ok);
}
