//! A judged request from start to end: its permit, its dispatch, what the server asks on the way,
//! and its result. Every answer that a client gives a server passes the pipeline too.

mod admission;
mod questions;

use super::Gateway;
use super::client::{Client, Reply, denial, unavailable};
use super::methods::unable;
use super::rounds::Round;
use super::stream::SentCall;
use crate::base::config::Isolation;
use crate::base::traces::{Span, Summary, TRACEPARENT, TraceParent};
use crate::engine::pipeline::{
    Admitted, Call, Continuation, Inspected, Operation, Permit, Receipt, Refusal, Target,
};
use crate::proxy::upstream::{Connection, Delivery, Exchange, Incoming, Outage};
use crate::state::store::Outcome;
use callgate_core::json::{Kind, Object, Shared, Value};
use callgate_core::mcp::{self, ClientFeature, LogLevel, Request, RpcError, meta, names};
use callgate_core::text::plain;
use callgate_core::verdict::Verdict;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use questions::{MOST_QUESTIONS, QUESTION, answer, needs_input};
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

impl Gateway {
    pub(super) async fn judged(
        &self,
        client: &Client,
        request: &Request,
        operation: Operation,
    ) -> Result<Reply, RpcError> {
        let params = request.params.value();
        let key = mcp::headers::named_by(operation.method()).unwrap_or_default();
        let name = params
            .string(key)
            .ok_or_else(|| RpcError::invalid_params(format!("params need a string `{key}`")))?;
        let object = |key: &str| match params.get(key) {
            Some(value) if value.is_object() => Ok(Some(request.params.share(value))),
            Some(value) if value.kind() != Kind::Null || key != "arguments" => {
                Err(RpcError::invalid_params(format!("`{key}` must be an object")))
            }
            _ => Ok(None),
        };
        let (written, inputs) =
            (object("arguments")?, object("inputResponses")?.filter(|_| client.revision.is_modern()));
        if operation == Operation::CallTool && name == names::STATUS_TOOL {
            return Ok(self.status_tool(client, request));
        }
        let registry = self.registry.get();
        let found = match operation.listing() {
            Some(listing) => client
                .resolve(&registry, listing, &name)
                .map(|(server, own)| (Arc::clone(&server.name), own.to_owned())),
            None => Some((Box::pin(self.resource_owner(client, request, &name)).await?, name.to_string())),
        };
        let built = |object: Object| {
            Shared::parse(object.finish()).map_err(|error| RpcError::invalid_params(error.to_string()))
        };
        let own_name = found.as_ref().map_or("", |(_, own)| own);
        let arguments = match operation {
            Operation::CallTool => written.unwrap_or_else(Shared::empty_object),
            Operation::GetPrompt => built(
                Object::new().string("name", own_name).maybe("arguments", written.as_ref().map(Shared::raw)),
            )?,
            Operation::ReadResource => built(Object::new().string("uri", own_name))?,
        };
        let server = found.as_ref().and_then(|(server, _)| registry.servers.get(server));
        let is_per_project = server.is_some_and(|server| server.config.isolation == Isolation::Project);
        let target = found.map_or_else(
            || Target::Missing(name.to_string()),
            |(server, name)| Target::Server { server, operation, name },
        );
        let call = Call {
            session: client.session_name.clone(),
            project: client.project.clone().filter(|_| is_per_project),
            inputs,
            ..Call::new(Arc::clone(&client.principal), target, arguments)
        };
        let (ticket, round) = match params.present("requestState").filter(|_| client.revision.is_modern()) {
            Some(state) => {
                Box::pin(self.rounds.open(&self.pipeline, &call, &state.as_str().unwrap_or_default())).await?
            }
            None => Default::default(),
        };
        let Round { upstream_state, continuation, parked } = round;
        let span = registry.config.otlp.as_ref().map(|_| {
            let written = params.get("_meta").and_then(|written| written.string(TRACEPARENT));
            Box::new(Span::begin(written.and_then(|text| TraceParent::parse(&text)).or(client.traceparent)))
        });
        drop(registry);
        let (started, heartbeats, verdict) = (std::time::Instant::now(), AtomicU32::new(0), Verdict::Deny);
        let mut relay = Relay {
            gateway: self,
            client,
            request,
            operation,
            call,
            continuation,
            heartbeats,
            span,
            verdict,
            connected: Mutex::default(),
            sent: None,
        };
        let ended = relay.run(ticket, upstream_state, parked).await;
        self.pipeline.usage.took(started.elapsed());
        relay.end_span(ended.as_ref().err());
        Ok(ended.unwrap_or_else(|stop| relay.stopped(stop)))
    }
}

impl Relay<'_> {
    async fn run(
        &mut self,
        ticket: String,
        mut state: Option<String>,
        parked: Option<(Box<Flight>, Shared)>,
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
            Some((flight, question)) => {
                Box::pin(answer(&flight.connection, &question, admitted)).await;
                *flight
            }
            None => self.dispatch(admitted, state.as_deref()).await?,
        };
        let (client, mut questions, mut asked, mut resends) = (self.client, FuturesUnordered::new(), 0, 0);
        loop {
            let incoming = tokio::select! {
                biased;
                incoming = flight.exchange.next() => incoming,
                Some((question, given)) = questions.next(), if !questions.is_empty() => {
                    Box::pin(self.pass_on_answer(&flight.connection, question, given)).await;
                    continue;
                }
            };
            match incoming {
                Ok(Incoming::Notification { method, params }) => {
                    Box::pin(self.forward(&method, params.value())).await
                }
                Ok(Incoming::Request(mut question)) => {
                    question.params = Box::pin(self.inspected(&mut flight.receipt, question.params)).await?;
                    asked += 1;
                    let is_able = asked <= MOST_QUESTIONS
                        && self.may_ask()
                        && ClientFeature::of_method(&question.method)
                            .is_some_and(|feature| client.can(feature));
                    if !is_able {
                        Box::pin(flight.connection.decline(&question.id, &unable(&question.method))).await;
                    } else if client.revision.is_modern() {
                        let asking = Object::new().object(QUESTION, |asking| {
                            asking.string("method", &question.method).raw("params", question.params.raw())
                        });
                        let members = |result: Object| result.raw("inputRequests", &asking.finish());
                        return Ok(self.input_required(members, None, Some((Box::new(flight), question.id))));
                    } else {
                        questions.push(Box::pin(async move {
                            (question.id, client.ask(&question.method, question.params).await)
                        }));
                    }
                }
                Ok(Incoming::Response(Ok(result)))
                    if flight.connection.revision().is_modern() && needs_input(result.value()) =>
                {
                    let result = Box::pin(self.inspected(&mut flight.receipt, result)).await?;
                    asked += 1;
                    let is_able = asked <= MOST_QUESTIONS && self.may_ask();
                    flight.receipt.finish(if is_able { Outcome::Ok } else { Outcome::Withheld });
                    if !is_able {
                        return Err(Stop::Failed(denial(
                            "the server may not ask this client for more input",
                        )));
                    }
                    state = result.value().present("requestState").map(|state| state.raw().to_owned());
                    if client.revision.is_modern() {
                        return Ok(self.input_required(
                            |object| object.copy(result.value(), &["requestState", "resultType"]),
                            state,
                            None,
                        ));
                    }
                    self.call.inputs = Box::pin(self.gather_inputs(result.value())).await?;
                    let admitted = Box::pin(self.admit()).await?;
                    flight = Box::pin(self.dispatch(admitted, state.as_deref())).await?;
                }
                Ok(Incoming::Response(outcome)) => return self.conclude(&mut flight, outcome).await,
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
            None => self.gateway.connection(self.client, self.server()).await,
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
        on_behalf.traceparent = self.span.as_ref().map(|span| span.own).or(on_behalf.traceparent);
        let exchange = connection.call(permit, state, &on_behalf).await;
        exchange.map(|exchange| (connection, exchange)).map_err(|outage| self.outage(&outage, receipt))
    }

    fn note_sent(&mut self) {
        self.sent = (!self.client.revision.is_modern()).then(|| self.client.outbox.outlive_client());
    }

    async fn conclude(&self, flight: &mut Flight, outcome: Result<Shared, Shared>) -> Result<Reply, Stop> {
        let from = flight.connection.revision();
        let (is_error, mut body) = outcome.map_or_else(|error| (true, error), |result| (false, result));
        let kind = body.value().get("resultType").filter(|_| from.is_modern() && !is_error);
        if !body.value().is_object() || kind.is_some_and(|kind| !kind.is_str("complete")) {
            return Err(self.outage(
                &Outage::unknown("it sent a kind of result that was not agreed"),
                &mut flight.receipt,
            ));
        }
        if flight.receipt.has_inspectors() {
            body = Box::pin(self.inspected(&mut flight.receipt, body)).await?;
        }
        let has_failed = is_error || body.value().get("isError").is_some_and(Value::is_true);
        flight.receipt.finish(if has_failed { Outcome::Error } else { Outcome::Ok });
        Ok(match is_error {
            true => self.client.relay_error(&self.request.id, body.value()),
            false => self.client.relay_result(
                &self.request.id,
                body.value(),
                from,
                self.operation == Operation::ReadResource,
            ),
        })
    }

    async fn inspected(&self, receipt: &mut Receipt, body: Shared) -> Result<Shared, Stop> {
        if !receipt.has_inspectors() {
            return Ok(body);
        }
        match self.gateway.pipeline.inspect(receipt, body.raw()).await {
            Inspected::Untouched => Ok(body),
            Inspected::Redacted(redacted) => Ok(redacted),
            Inspected::Withheld(reason) => {
                receipt.finish(Outcome::Withheld);
                Err(Stop::Refused(Refusal::Denied(format!(
                    "the call did run, but its result is withheld: {reason}"
                ))))
            }
        }
    }

    async fn forward(&self, method: &str, params: Value<'_>) {
        let offset = f64::from(self.heartbeats.load(Relaxed));
        let shifted = |key| {
            params.get(key).map(|value| {
                value
                    .raw()
                    .parse::<f64>()
                    .ok()
                    .filter(|_| offset > 0.0)
                    .map_or(value.raw().to_owned(), |number| (number + offset).to_string())
            })
        };
        let message = match (method, progress_token(self.request)) {
            _ if !self.may_ask() => return,
            ("notifications/progress", Some(token)) => mcp::notification(method, |object| {
                let object = object
                    .copy(params, &[meta::PROGRESS, "progress", "total"])
                    .raw(meta::PROGRESS, token.raw());
                object
                    .maybe("progress", shifted("progress").as_deref())
                    .maybe("total", shifted("total").as_deref())
            }),
            ("notifications/message", _) if self.client.wants_log(params) => {
                mcp::notification(method, |object| object.inside_of(params.raw()))
            }
            ("notifications/elicitation/complete", _) if !self.client.revision.is_modern() => {
                mcp::notification(method, |object| object.inside_of(params.raw()))
            }
            _ => return,
        };
        self.client.outbox.send(message).await;
    }

    fn server(&self) -> &str {
        if let Target::Server { server, .. } = &self.call.target { server } else { "" }
    }

    fn outage(&self, outage: &Outage, receipt: &mut Receipt) -> Stop {
        tracing::warn!(server = self.server(), "a call failed: {outage}");
        receipt.finish(if outage.delivery == Delivery::NotSent {
            Outcome::NotSent
        } else {
            Outcome::Unknown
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
        let (method, principal) = (self.operation.method(), self.client.principal.name.clone());
        let failed = matches!(stop, Some(Stop::Failed(_)));
        self.gateway.tracer.end(*span, Summary { method, tool, principal, verdict: verdict.name(), failed });
    }

    /// A tool call ends in a result that the model can read and adapt to; the others have only errors.
    fn stopped(&self, stop: Stop) -> Reply {
        let error = match stop {
            Stop::Refused(Refusal::Unknown(reason)) => {
                return self
                    .client
                    .error(&self.request.id, &RpcError::invalid_params(denial(reason).message));
            }
            Stop::Refused(Refusal::Denied(reason)) => denial(reason),
            Stop::Refused(Refusal::Held { id, reason }) => {
                RpcError::new(RpcError::REFUSED, super::held_message(&id, &reason))
            }
            Stop::Failed(error) => error,
        };
        match self.operation {
            Operation::CallTool => self.client.result(&self.request.id, error.message.len(), |result| {
                mcp::tool_error(result, &error.message)
            }),
            Operation::GetPrompt | Operation::ReadResource => self.client.error(&self.request.id, &error),
        }
    }
}

impl Client {
    /// A legacy client that set no level takes whatever the server sends; a modern one takes nothing.
    pub fn wants_log(&self, params: Value) -> bool {
        let level = params.string("level").and_then(|level| LogLevel::parse(&level));
        let least = self.log_level.or((!self.revision.is_modern()).then_some(LogLevel::DEBUG));
        level.zip(least).is_some_and(|(level, least)| level >= least)
    }
}

fn progress_token(request: &Request) -> Option<Value<'_>> {
    request
        .params
        .value()
        .get("_meta")?
        .get(meta::PROGRESS)
        .filter(|token| matches!(token.kind(), Kind::String | Kind::Number))
}
