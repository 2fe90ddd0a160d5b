//! A judged request from start to end: its permit, its dispatch, what the server asks on the way,
//! and its result. Every answer that a client gives a server passes the pipeline too.

mod admission;
mod questions;

use super::Gateway;
use super::client::{Client, denial, unavailable};
use super::methods::unable;
use super::rounds::Round;
use super::stream::SentCall;
use crate::base::traces::{Span, Summary};
use crate::engine::pipeline::{
    Admitted, Call, Continuation, Operation, Permit, Purpose, Receipt, Refusal, Released, ServerText, Target,
};
use crate::proxy::downstream::{connections, methods};
use crate::proxy::era::from_client;
use crate::proxy::era::from_server::{Crossing, Notice, QuestionId};
use crate::proxy::era::to_client::Reply;
use crate::proxy::upstream::{Connection, Delivery, Exchange, Outage};
use crate::state::store::Outcome;
use callgate_core::json::{Object, Value};
use callgate_core::mcp::{self, Request, RpcError, meta};
use callgate_core::text::plain;
use callgate_core::verdict::Verdict;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use questions::{MOST_QUESTIONS, QUESTION, answer};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A call that provably never ran is tried on this many new connections.
const MOST_RESENDS: usize = 2;

/// A call that has been sent. Dropped before its end, it counts as cancelled.
pub struct Flight {
    connection: Arc<Connection>,
    exchange: Exchange,
    receipt: Receipt,
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.receipt.finish(Outcome::Cancelled);
    }
}

struct Relay<'a> {
    gateway: &'a Gateway,
    client: &'a Client,
    request: &'a Request,
    operation: Operation,
    call: Call,
    continuation: Continuation,
    /// Progress that the gateway reported while the call was held.
    heartbeats: AtomicU32,
    /// Only while there is a collector.
    span: Option<Box<Span>>,
    verdict: Verdict,
    /// What came of connecting while the call was being admitted.
    connected: Mutex<Option<Result<Arc<Connection>, Outage>>>,
    sent: Option<SentCall>,
}

/// How a call ends without the server's own answer.
enum Stop {
    Refused(Refusal),
    Failed(RpcError),
}

/// Takes a call from its admission to its answer.
pub async fn relay(
    gateway: &Gateway,
    client: &Client,
    request: &Request,
    call: Call,
    operation: Operation,
) -> Result<Reply, RpcError> {
    let params = request.params.value();
    let (ticket, round) = match params.present("requestState").filter(|_| client.era.asks_by_round_trip()) {
        Some(state) => {
            Box::pin(gateway.rounds.open(&gateway.pipeline, &call, &state.as_str().unwrap_or_default()))
                .await?
        }
        None => Default::default(),
    };
    let Round { upstream_state, continuation, parked } = round;
    let is_traced = gateway.registry.get().config.otlp.is_some();
    let span =
        is_traced.then(|| Box::new(Span::begin(from_client::traceparent(params).or(client.traceparent))));
    let started = std::time::Instant::now();
    let mut relay = Relay {
        gateway,
        client,
        request,
        operation,
        call,
        continuation,
        heartbeats: AtomicU32::new(0),
        span,
        verdict: Verdict::Deny,
        connected: Mutex::default(),
        sent: None,
    };
    let ended = relay.run(ticket, upstream_state, parked).await;
    gateway.pipeline.usage.durations.observe(started.elapsed().as_secs_f64());
    relay.end_span(ended.as_ref().err());
    Ok(ended.unwrap_or_else(|stop| relay.stopped(stop)))
}

impl Relay<'_> {
    async fn run(
        &mut self,
        ticket: String,
        mut state: Option<String>,
        parked: Option<(Box<Flight>, QuestionId)>,
    ) -> Result<Reply, Stop> {
        let admitted = match self.admit().await {
            Err(Stop::Refused(held @ Refusal::Held { .. })) if !ticket.is_empty() => {
                self.gateway.rounds.keep(
                    &self.call,
                    ticket,
                    Round { upstream_state: None, continuation: self.continuation.clone(), parked },
                );
                return Err(Stop::Refused(held));
            }
            admitted => admitted?,
        };
        let mut flight = match parked {
            Some((mut flight, question)) => {
                Box::pin(answer(&mut flight.exchange, question, admitted)).await;
                *flight
            }
            None => self.dispatch(admitted, state.as_deref()).await?,
        };
        let client = self.client;
        let mut questions = FuturesUnordered::new();
        let mut asked = 0;
        let mut resends = 0;
        loop {
            let crossing = tokio::select! {
                biased;
                crossing = flight.exchange.next_crossing() => crossing,
                Some((question, given)) = questions.next(), if !questions.is_empty() => {
                    Box::pin(self.pass_on_answer(&mut flight.exchange, question, given)).await;
                    continue;
                }
            };
            match crossing {
                Ok(Crossing::Notice(notice)) => Box::pin(self.forward(&flight.receipt, notice)).await,
                Ok(Crossing::Question { id, feature, params }) => {
                    let params = Box::pin(self.released(&mut flight.receipt, params)).await;
                    if params.is_err() {
                        Box::pin(flight.exchange.decline(id, &denial("the question was withheld"))).await;
                    }
                    let params = params?;
                    asked += 1;
                    if asked > MOST_QUESTIONS || !self.may_ask(feature) || !client.can(feature) {
                        Box::pin(flight.exchange.decline(id, &unable(feature))).await;
                    } else if client.era.asks_by_round_trip() {
                        let asking = Object::new().object(QUESTION, |asking| {
                            asking.string("method", feature.method()).raw("params", params.json().raw())
                        });
                        let members = |result: Object| result.raw("inputRequests", &asking.finish());
                        return Ok(self.input_required(members, None, Some((Box::new(flight), id))));
                    } else {
                        questions.push(Box::pin(async move {
                            (id, methods::ask(client, feature, params.json().clone()).await)
                        }));
                    }
                }
                Ok(Crossing::NeedsInput { features, result }) => {
                    let result = Box::pin(self.released(&mut flight.receipt, result)).await?;
                    let result = result.json().value();
                    asked += 1;
                    let is_able = asked <= MOST_QUESTIONS
                        && self.is_trusted()
                        && features
                            .iter()
                            .all(|feature| feature.is_some_and(|feature| self.may_ask(feature)));
                    flight.receipt.finish(if is_able { Outcome::Ok } else { Outcome::Withheld });
                    if !is_able {
                        return Err(Stop::Failed(denial(
                            "the server may not ask this client for more input",
                        )));
                    }
                    state = result.present("requestState").map(|state| state.raw().to_owned());
                    if client.era.asks_by_round_trip() {
                        let members = |object: Object| {
                            object.copy_if(result, |key| key == "inputRequests" || key == "_meta")
                        };
                        return Ok(self.input_required(members, state, None));
                    }
                    self.call.inputs = Box::pin(self.gather_inputs(result)).await?;
                    let admitted = Box::pin(self.admit()).await?;
                    flight = Box::pin(self.dispatch(admitted, state.as_deref())).await?;
                }
                Ok(Crossing::Result(result)) => return self.conclude(&mut flight, result).await,
                Ok(Crossing::Error(error)) => {
                    let error = Box::pin(self.released(&mut flight.receipt, error)).await?;
                    flight.receipt.finish(Outcome::Error);
                    return Ok(client.era.relay_error(&self.request.id, &error));
                }
                Err(outage) => {
                    resends += 1;
                    match flight
                        .exchange
                        .take_unspent()
                        .filter(|_| resends <= MOST_RESENDS && flight.connection.is_renewable())
                    {
                        Some(permit) => {
                            (flight.connection, flight.exchange) =
                                Box::pin(self.send(permit, state.as_deref(), &mut flight.receipt)).await?
                        }
                        None => return Err(self.outage(&outage, &mut flight.receipt)),
                    }
                }
            }
        }
    }

    async fn dispatch(&mut self, admitted: Admitted, state: Option<&str>) -> Result<Flight, Stop> {
        let Admitted { permit, mut receipt, .. } = admitted;
        let (connection, exchange) = self.send(permit, state, &mut receipt).await?;
        Ok(Flight { connection, exchange, receipt })
    }

    async fn send(
        &mut self,
        permit: Permit,
        state: Option<&str>,
        receipt: &mut Receipt,
    ) -> Result<(Arc<Connection>, Exchange), Stop> {
        let connected = self
            .connected
            .get_mut()
            .take()
            .filter(|made| !made.as_ref().is_ok_and(|made| made.is_renewable()));
        let connection = match connected {
            Some(connected) => connected,
            None => connections::connection(self.gateway, self.client, self.server()).await,
        };
        if let Some(reason) = permit.lapse(&self.gateway.registry.get(), &self.client.principal) {
            receipt.finish(Outcome::NotSent);
            return Err(Stop::Refused(Box::pin(self.gateway.pipeline.deny(&self.call, reason)).await));
        }
        let connection = connection.map_err(|outage| self.outage(&outage, receipt))?;
        if self.client.outbox.is_orphaned() {
            receipt.finish(Outcome::NotSent);
            return Err(Stop::Failed(denial("the client has gone")));
        }
        self.note_sent();
        let mut on_behalf = self.client.on_behalf(self.request.params.value());
        on_behalf.envelope.traceparent =
            self.span.as_ref().map(|span| span.own).or(on_behalf.envelope.traceparent);
        let exchange = connection.call(permit, state, &on_behalf).await;
        exchange.map(|exchange| (connection, exchange)).map_err(|outage| self.outage(&outage, receipt))
    }

    fn note_sent(&mut self) {
        self.sent = (!self.client.era.cancels_by_closing()).then(|| self.client.outbox.outlive_client());
    }

    async fn conclude(&self, flight: &mut Flight, result: ServerText) -> Result<Reply, Stop> {
        let result = self.released(&mut flight.receipt, result).await?;
        let has_failed = result.json().value().get("isError").is_some_and(Value::is_true);
        flight.receipt.finish(if has_failed { Outcome::Error } else { Outcome::Ok });
        let is_cacheable = self.operation == Operation::ReadResource && self.call.purpose == Purpose::Perform;
        Ok(self.client.era.relay_result(&self.request.id, &result, flight.connection.era(), is_cacheable))
    }

    async fn released(&self, receipt: &mut Receipt, text: ServerText) -> Result<Released, Stop> {
        self.gateway.pipeline.release(receipt, text).await.map_err(|reason| {
            receipt.finish(Outcome::Withheld);
            Stop::Refused(Refusal::Denied(format!("the call did run, but its result is withheld: {reason}")))
        })
    }

    /// A notification that a policy withholds is left out, and the call goes on.
    async fn forward(&self, receipt: &Receipt, notice: Notice) {
        let Client { era, log_level, outbox, .. } = self.client;
        let token = from_client::progress_token(self.request.params.value());
        let (method, text, token) = match notice {
            _ if !self.is_trusted() => return,
            Notice::Progress(text) if token.is_some() => ("notifications/progress", text, token),
            Notice::Log(level, text) if era.wants_log(*log_level, level) => {
                ("notifications/message", text, None)
            }
            Notice::ElicitationComplete(text) if era.has_sessions() => {
                ("notifications/elicitation/complete", text, None)
            }
            _ => return,
        };
        let Ok(released) = self.gateway.pipeline.release(receipt, text).await else { return };
        let params = released.json().value();
        // Progress must rise, and the gateway has reported some of its own while the call was held.
        let offset = f64::from(self.heartbeats.load(Relaxed));
        let shifted = |key| {
            let written = params.get(key)?.raw();
            let number = written.parse::<f64>().ok().filter(|_| offset > 0.0);
            Some(number.map_or(written.to_owned(), |number| (number + offset).to_string()))
        };
        let message = mcp::notification(method, |object| {
            object
                .copy(params, &["progress", "total"])
                .maybe(meta::PROGRESS, token.map(Value::raw))
                .maybe("progress", shifted("progress").as_deref())
                .maybe("total", shifted("total").as_deref())
        });
        outbox.send(message).await;
    }

    fn server(&self) -> &str {
        if let Target::Server { server, .. } = &self.call.target { server } else { "" }
    }

    fn outage(&self, outage: &Outage, receipt: &mut Receipt) -> Stop {
        tracing::warn!(server = self.server(), "a call failed: {outage}");
        receipt.finish(match outage.delivery {
            Delivery::NotSent => Outcome::NotSent,
            Delivery::Unknown => Outcome::Unknown,
            Delivery::Ran => Outcome::Withheld,
        });
        Stop::Failed(unavailable(self.server(), outage))
    }

    fn end_span(&mut self, stop: Option<&Stop>) {
        let Some(span) = self.span.take() else { return };
        let tool = match (&self.call.target, self.operation) {
            (Target::Server { server, name, .. }, Operation::CallTool) => {
                plain(format!("{server}.{name}"), 200)
            }
            _ => self.server().to_owned(),
        };
        let verdict = match stop {
            Some(Stop::Refused(Refusal::Held { .. })) => Verdict::PendingApproval,
            Some(Stop::Refused(_)) => Verdict::Deny,
            Some(Stop::Failed(_)) | None => self.verdict,
        };
        let method = self.operation.method();
        let principal = self.client.principal.name.clone();
        let failed = matches!(stop, Some(Stop::Failed(_)));
        self.gateway.tracer.end(*span, Summary { method, tool, principal, verdict: verdict.name(), failed });
    }

    /// A tool call ends in a result that the model can read and adapt to; the others have only errors.
    fn stopped(&self, stop: Stop) -> Reply {
        let error = match stop {
            Stop::Refused(Refusal::Unknown(reason)) => {
                return self
                    .client
                    .era
                    .error(&self.request.id, &RpcError::invalid_params(denial(reason).message));
            }
            Stop::Refused(Refusal::Denied(reason)) => denial(reason),
            Stop::Refused(Refusal::Held { id, reason }) => {
                RpcError::new(RpcError::REFUSED, super::held_message(&id, &reason))
            }
            Stop::Failed(error) => error,
        };
        match self.operation {
            Operation::CallTool => self.client.era.result(&self.request.id, error.message.len(), |result| {
                mcp::tool_error(result, &error.message)
            }),
            Operation::GetPrompt | Operation::ReadResource => self.client.era.error(&self.request.id, &error),
        }
    }
}
