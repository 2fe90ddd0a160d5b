//! One request to a server, and all that comes back for it. Dropping it early cancels the request.

use super::connection::Wire;
use super::http::{Answering, HttpWire};
use super::inbox::Inbox;
use super::{Connection, Delivery, Outage};
use crate::base::egress::Outbound;
use crate::engine::pipeline::{Permit, ServerText};
use crate::proxy::era::Era;
use crate::proxy::era::from_server::{self, Crossing, Incoming, QuestionId};
use crate::proxy::era::to_server::RequestText;
use crate::proxy::upstream::OnBehalf;
use callgate_core::json::Shared;
use callgate_core::mcp::{self, ClientFeature, Message, Request, RpcError};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::Instant;

/// Each message restarts the timeout, but not for ever.
const MOST_TIMEOUTS_PER_CALL: u32 = 12;

/// What the inbox sorts to a request. A reply for which its caller has no room comes as an error.
pub type Sorted = Result<Incoming, Outage>;

pub struct Exchange {
    /// Keeps the connection open for as long as the request is.
    connection: Option<Arc<Connection>>,
    inbox: Arc<Inbox>,
    id: u64,
    route: Route,
    /// What the inbox has sorted to this request.
    sorted: Option<mpsc::Receiver<Sorted>>,
    permit: Option<Permit>,
    started: Instant,
    era: Era,
    is_open: bool,
    /// The ids of the server's questions, as JSON text.
    questions: Vec<String>,
}

enum Route {
    Child { lines: mpsc::Sender<String>, unsent: Option<String> },
    Http { wire: Arc<HttpWire>, answering: Answering },
}

impl Exchange {
    /// Nothing is sent until the first [`next`](Self::next).
    pub(super) fn start(
        connection: &Arc<Connection>,
        id: u64,
        client: Option<&OnBehalf>,
        era: Era,
        text: RequestText,
        headers: impl FnOnce(Outbound) -> Outbound,
    ) -> Self {
        let route = match &connection.wire {
            Wire::Child(lines) => Route::Child { lines: lines.clone(), unsent: Some(text.joined()) },
            Wire::Http(wire) => Route::Http {
                wire: Arc::clone(wire),
                answering: wire
                    .begin(headers(wire.outbound(text)), client.map(|client| Arc::clone(&client.room))),
            },
        };
        let has_own_stream =
            era.cancels_by_closing() && matches!(&route, Route::Http { wire, .. } if !wire.is_sse());
        Self {
            sorted: (!has_own_stream).then(|| connection.inbox.wait_for(id, client)),
            connection: Some(Arc::clone(connection)),
            inbox: Arc::clone(&connection.inbox),
            id,
            route,
            permit: None,
            started: Instant::now(),
            era,
            questions: Vec::new(),
            is_open: true,
        }
    }

    pub(super) fn holding(mut self, permit: Permit) -> Self {
        self.permit = Some(permit);
        self
    }

    /// For a request that lasts: it has no timeout, and does not keep its connection open.
    pub(super) fn detached(mut self) -> Self {
        self.connection = None;
        self
    }

    pub(super) fn lasted(&self) -> Duration {
        self.started.elapsed()
    }

    /// The HTTP status that the response came with, if any.
    pub(super) fn status(&self) -> Option<hyper::StatusCode> {
        if let Route::Http { answering, .. } = &self.route { answering.status } else { None }
    }

    /// Gives the permit back, but only after a failure that proves the call never ran.
    pub fn take_unspent(&mut self) -> Option<Permit> {
        self.permit.take().filter(|_| !self.is_open)
    }

    /// The next message that may cross to a client. Nothing is lost if this future is dropped.
    pub async fn next_crossing(&mut self) -> Result<Crossing, Outage> {
        loop {
            match self.next().await? {
                Incoming::Response(Ok(result)) => {
                    return from_server::result(self.era, result).ok_or_else(not_agreed);
                }
                Incoming::Response(Err(error)) if !error.value().is_object() => return Err(not_agreed()),
                Incoming::Response(Err(error)) => return Ok(Crossing::Error(ServerText::new(error))),
                Incoming::Notification { method, params } => {
                    if let Some(notice) = from_server::notice(&method, params.value()) {
                        return Ok(Crossing::Notice(notice));
                    }
                }
                Incoming::Request(Request { id, method, params }) => {
                    match ClientFeature::of_method(&method) {
                        Some(feature) => {
                            self.questions.push(id.raw().to_owned());
                            let id = QuestionId(self.questions.len() - 1);
                            return Ok(Crossing::Question { id, feature, params: ServerText::new(params) });
                        }
                        None => self.route.post(RpcError::method_not_found().to_response(id.raw())),
                    }
                }
            }
        }
    }

    /// Answers a question with a client's answer, which the permit holds among its inputs.
    pub async fn answer(&mut self, question: QuestionId, permit: Permit, key: &str) {
        let result =
            permit.inputs().and_then(|inputs| inputs.value().get(key)).map_or("{}", |answer| answer.raw());
        self.reply(question, |id| format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#)).await;
    }

    pub async fn decline(&mut self, question: QuestionId, error: &RpcError) {
        self.reply(question, |id| error.to_response(id)).await;
    }

    async fn reply(&mut self, QuestionId(index): QuestionId, message: impl FnOnce(&str) -> String) {
        let id = self.questions.get_mut(index).map(std::mem::take);
        if let Some((connection, id)) = self.connection.clone().zip(id) {
            connection.post(message(&id)).await;
        }
    }

    /// Nothing is lost if this future is dropped.
    pub(super) async fn next(&mut self) -> Result<Incoming, Outage> {
        let timeout = self.inbox.upstream.launch.timeout;
        let longest = timeout.saturating_mul(MOST_TIMEOUTS_PER_CALL);
        let now = Instant::now();
        let left = longest.saturating_sub(now - self.started);
        if left.is_zero() && self.connection.is_some() {
            self.permit = None;
            return Err(Outage::unknown(format!(
                "it took more than {}",
                humantime::format_duration(longest)
            )));
        }
        let deadline = self.connection.as_ref().map(|_| now + timeout);
        let next = match deadline {
            Some(deadline) => tokio::time::timeout_at(deadline, self.receive()).await,
            None => Ok(self.receive().await),
        };
        let next = next.unwrap_or_else(|_| {
            Err(Outage::unknown(format!("it sent nothing for {}", humantime::format_duration(timeout))))
        });
        match &next {
            Err(outage) if outage.delivery == Delivery::NotSent => self.is_open = false,
            Ok(Incoming::Response(_)) | Err(Outage { delivery: Delivery::Ran, .. }) => {
                (self.is_open, self.permit) = (false, None)
            }
            Ok(_) | Err(_) => self.permit = None,
        }
        next
    }

    /// The result, for a request whose notifications and questions nobody is there to hear.
    pub(super) async fn result(mut self) -> Result<Result<Shared, RpcError>, Outage> {
        self.outcome().await
    }

    pub(super) async fn outcome(&mut self) -> Result<Result<Shared, RpcError>, Outage> {
        loop {
            match self.next().await? {
                Incoming::Response(outcome) => {
                    return Ok(outcome.map_err(|error| RpcError::read(error.value())));
                }
                Incoming::Request(request) => {
                    self.route.post(RpcError::method_not_found().to_response(request.id.raw()))
                }
                Incoming::Notification { .. } => {}
            }
        }
    }

    async fn receive(&mut self) -> Result<Incoming, Outage> {
        let Self { inbox, route, sorted, id, .. } = self;
        let answering = match route {
            Route::Http { answering, .. } => answering,
            Route::Child { lines, unsent } => {
                if unsent.is_some() {
                    let room = lines.reserve().await.ok().filter(|_| !inbox.is_closed());
                    room.ok_or_else(|| Outage { delivery: Delivery::NotSent, ..inbox.cause() })?
                        .send(unsent.take().unwrap_or_default());
                }
                return from_inbox(sorted)
                    .await
                    .unwrap_or_else(|| Err(Outage { delivery: Delivery::Unknown, ..inbox.cause() }));
            }
        };
        loop {
            let message = tokio::select! {
                biased;
                message = answering.next() => message?,
                Some(incoming) = from_inbox(sorted) => return incoming,
            };
            match message {
                None => {
                    return from_inbox(sorted)
                        .await
                        .unwrap_or_else(|| Err(Outage { delivery: Delivery::Unknown, ..inbox.cause() }));
                }
                // A server that could not read the request has no id to answer to.
                Some(Message::Response { id: answered, outcome }) => {
                    let is_ours =
                        answered.is_some_and(|answered| answered.raw().trim_matches('"').parse() == Ok(*id));
                    match is_ours || outcome.is_err() {
                        true => return Ok(Incoming::Response(outcome)),
                        false => inbox.count()?,
                    }
                }
                Some(Message::Request(request)) => {
                    match inbox.count().map(|()| inbox.own_answer(&request))? {
                        Some(answer) => answering.post(answer),
                        None => return Ok(Incoming::Request(request)),
                    }
                }
                Some(Message::Notification { method, params }) => {
                    inbox.count()?;
                    let is_acknowledgement = method == "notifications/subscriptions/acknowledged";
                    let kept = if is_acknowledgement {
                        Some((method, params))
                    } else {
                        inbox.take_announcement(method, params)
                    };
                    if let Some((method, params)) = kept {
                        return Ok(Incoming::Notification { method, params });
                    }
                }
            }
        }
    }
}

fn not_agreed() -> Outage {
    Outage::unknown("it sent a kind of result that was not agreed")
}

async fn from_inbox(sorted: &mut Option<mpsc::Receiver<Sorted>>) -> Option<Sorted> {
    sorted.as_mut()?.recv().await
}

impl Route {
    /// Sends a message that gets no answer, without waiting.
    fn post(&self, text: String) {
        match self {
            Self::Child { lines, .. } => _ = lines.try_send(text),
            Self::Http { answering, .. } => answering.post(text),
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if self.sorted.is_some() {
            self.inbox.forget(self.id);
        }
        // In modern HTTP, closing the stream is the cancellation.
        let needs_telling = match &self.route {
            Route::Child { unsent, .. } => unsent.is_none(),
            Route::Http { wire, .. } => !self.era.cancels_by_closing() || wire.is_sse(),
        };
        if self.is_open && needs_telling && !self.inbox.is_closed() {
            self.route.post(mcp::notification("notifications/cancelled", |params| {
                params.raw("requestId", &self.id.to_string())
            }));
        }
    }
}
