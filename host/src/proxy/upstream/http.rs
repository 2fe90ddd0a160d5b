//! Streamable HTTP, and the older HTTP+SSE transport.

use super::inbox::Inbox;
use super::{Delivery, IsolationKey, Outage};
use crate::base::budget::ReplyRoom;
use crate::base::egress::{Channel, EventStream, Guard, Outbound, Reply};
use crate::proxy::era::to_server::RequestText;
use callgate_core::mcp::{Message, Revision, headers};
use futures_util::future::BoxFuture;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, StatusCode};
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use url::Url;

const ERROR_BYTES: usize = 1 << 20;
/// Room for those of the protocol.
const ADDED_HEADERS: usize = 5;
const SHORT_WAIT: Duration = Duration::from_secs(10);
const RESUME_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub struct HttpWire {
    inbox: Arc<Inbox>,
    channel: Arc<Channel>,
    headers: HeaderMap,
    session: OnceLock<HeaderValue>,
    legacy: OnceLock<Revision>,
    /// Where the older transport takes messages. Its answers come on its one stream.
    endpoint: OnceLock<Url>,
}

/// The answer to one POST.
pub struct Answering {
    pub status: Option<StatusCode>,
    wire: Arc<HttpWire>,
    stage: Stage,
    unread: std::vec::IntoIter<Message>,
    room: Room,
}

/// Where a reply's bytes count. None for the gateway's own requests.
type Room = Option<Arc<ReplyRoom>>;

enum Stage {
    Sending(BoxFuture<'static, Result<(StatusCode, Opened), Outage>>),
    Streaming(Box<EventStream>),
    Over,
}

enum Opened {
    Whole(Message),
    Stream(Box<EventStream>),
    /// The answer will come through the inbox.
    Accepted,
    Refused(Outage),
}

impl HttpWire {
    pub fn new(
        inbox: &Arc<Inbox>,
        url: &Url,
        configured: &BTreeMap<String, String>,
        guard: &Guard,
    ) -> Result<Arc<Self>, Outage> {
        let mut headers = HeaderMap::new();
        for (name, value) in configured {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.trim()).ok());
            let (name, mut value) =
                header.ok_or_else(|| Outage::not_sent(format!("its header {name} is not valid")))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        let channel = Channel::new(&inbox.upstream.services.egress, url.clone(), guard.clone())?;
        Ok(Arc::new(Self {
            inbox: Arc::clone(inbox),
            channel,
            headers,
            session: OnceLock::new(),
            legacy: OnceLock::new(),
            endpoint: OnceLock::new(),
        }))
    }

    pub fn is_sse(&self) -> bool {
        self.endpoint.get().is_some()
    }

    pub fn outbound(&self, body: impl Into<RequestText>) -> Outbound {
        let mut headers = Vec::with_capacity(self.headers.len() + ADDED_HEADERS);
        headers.extend(self.headers.iter().map(|(name, value)| (name.clone(), value.clone())));
        headers.extend(self.session.get().map(|id| (HeaderName::from_static(headers::SESSION), id.clone())));
        headers.extend(self.legacy.get().map(|revision| {
            (HeaderName::from_static(headers::VERSION), HeaderValue::from_static(revision.name()))
        }));
        Outbound {
            method: Method::POST,
            url: self.endpoint.get().cloned(),
            headers,
            body: body.into().into(),
        }
    }

    pub fn begin(self: &Arc<Self>, outbound: Outbound, room: Room) -> Answering {
        Answering {
            status: None,
            unread: Default::default(),
            wire: Arc::clone(self),
            stage: Stage::Sending(Box::pin(Arc::clone(self).open(outbound, room.clone()))),
            room,
        }
    }

    pub async fn post(&self, text: String) {
        let posting =
            async { Ok::<_, Outage>(self.send(self.outbound(text)).await?.bytes(ERROR_BYTES).await?) };
        let _ = tokio::time::timeout(SHORT_WAIT, posting).await;
    }

    /// Starts the stream of a legacy session, and ends the session when the connection closes.
    pub fn start_session(self: &Arc<Self>, revision: Revision) {
        let _ = self.legacy.set(revision);
        let wire = Arc::clone(self);
        self.inbox.upstream.services.tasks.spawn(async move {
            if !wire.is_sse() {
                wire.inbox.closed.run_until_cancelled(wire.keep_listening()).await;
            }
            wire.inbox.closed.cancelled().await;
            if wire.session.get().is_some() {
                let goodbye = Outbound { method: Method::DELETE, ..wire.outbound(String::new()) };
                let _ = tokio::time::timeout(Duration::from_secs(1), wire.send(goodbye)).await;
            }
        });
    }

    /// Opens the older transport's stream and waits for it to name its endpoint.
    pub async fn start_sse(self: &Arc<Self>) -> Result<(), Outage> {
        let mut stream = self
            .stream(None, None)
            .await?
            .ok_or_else(|| Outage::not_sent("it is no MCP endpoint: it refuses both POST and GET"))?;
        let first = stream.next().await?.filter(|event| event.kind == "endpoint");
        let endpoint = first.and_then(|event| self.channel.url.join(event.data.trim()).ok());
        let endpoint = endpoint.filter(|endpoint| endpoint.origin() == self.channel.url.origin());
        let _ = self
            .endpoint
            .set(endpoint.ok_or_else(|| Outage::not_sent("its stream names no endpoint of its own origin"))?);
        let wire = Arc::clone(self);
        tokio::spawn(async move {
            let ended = wire.inbox.closed.run_until_cancelled(wire.pump(&mut stream)).await;
            wire.inbox
                .fail(ended.and_then(Result::err).unwrap_or_else(|| Outage::unknown("its stream ended")));
        });
        Ok(())
    }

    async fn send(&self, outbound: Outbound) -> Result<Reply, Outage> {
        match self.inbox.upstream.launch.login.is_some() {
            true => Box::pin(self.send_with_login(outbound)).await,
            false => Ok(self.channel.send(outbound).await?),
        }
    }

    /// A request that gets 401 did not run, so it is sent once more with a renewed token.
    async fn send_with_login(&self, outbound: Outbound) -> Result<Reply, Outage> {
        let upstream = &self.inbox.upstream;
        let mut refused = None;
        let logins = upstream.services.logins.as_ref().ok_or_else(|| Outage::not_sent("it has no login"))?;
        let person = if let IsolationKey::User(person) = &self.inbox.key { Some(&**person) } else { None };
        loop {
            let token = logins.token(upstream, person, refused.as_deref()).await?;
            self.inbox.note_token(&token);
            let reply =
                self.channel.send(outbound.clone().with("authorization", &format!("Bearer {token}"))).await?;
            if reply.status != StatusCode::UNAUTHORIZED || refused.replace(token).is_some() {
                return Ok(reply);
            }
        }
    }

    async fn keep_listening(&self) {
        let mut pause = RESUME_PAUSE / 2;
        let mut last_id = None;
        loop {
            let opened = std::time::Instant::now();
            match self.stream(last_id.as_deref(), None).await {
                Ok(None) => return,
                Ok(Some(mut stream)) => {
                    let _ = self.pump(&mut stream).await;
                    last_id = stream.decoder.last_id.take().or(last_id);
                    // The server may have restarted, or announced something that was lost.
                    if pause < LONGEST_PAUSE {
                        self.inbox.announce_change();
                    }
                }
                Err(_) => last_id = None,
            }
            pause =
                if opened.elapsed() > LONGEST_PAUSE { RESUME_PAUSE } else { (pause * 2).min(LONGEST_PAUSE) };
            tokio::time::sleep(pause).await;
        }
    }

    /// `None` if the server offers no stream.
    async fn stream(&self, last_id: Option<&str>, room: Room) -> Result<Option<Box<EventStream>>, Outage> {
        let mut outbound = Outbound { method: Method::GET, url: None, ..self.outbound(String::new()) };
        outbound.headers.retain(|(name, _)| name != header::CONTENT_TYPE);
        outbound.headers.push((header::ACCEPT, HeaderValue::from_static("text/event-stream")));
        let mut reply = self.send(outbound.maybe("last-event-id", last_id)).await?;
        reply.room = room;
        if reply.status.is_server_error() && reply.status != 501
            || [409, 429].contains(&reply.status.as_u16())
        {
            return Err(Outage::not_sent(format!("it answered HTTP {}", reply.status)));
        }
        Ok((reply.status.is_success() && reply.is_event_stream()).then(|| self.events(reply)))
    }

    async fn pump(&self, stream: &mut EventStream) -> Result<(), Outage> {
        while let Some(event) = stream.next().await? {
            if !event.kind.is_empty() {
                self.inbox.count()?;
                continue;
            }
            for message in self.inbox.read_all(event.data)? {
                if let Some(answer) = self.inbox.deliver(message) {
                    self.post(answer).await;
                }
            }
        }
        Ok(())
    }

    async fn open(self: Arc<Self>, outbound: Outbound, room: Room) -> Result<(StatusCode, Opened), Outage> {
        if self.inbox.is_closed() {
            return Err(Outage { delivery: Delivery::NotSent, ..self.inbox.cause() });
        }
        // After a lost connection, nothing says that the same server answers the next one.
        let mut reply = self.send(outbound).await.inspect_err(|_| self.inbox.announce_change())?;
        let status = reply.status;
        reply.room = room;
        if let Some(id) = self
            .legacy
            .get()
            .is_none()
            .then(|| crate::base::listener::header(&reply.headers, headers::SESSION))
            .flatten()
            .filter(|_| status.is_success())
        {
            let _ = self.session.set(id.clone());
        }
        let opened = match status.is_success() {
            true if reply.is_event_stream() && !self.is_sse() => Opened::Stream(self.events(reply)),
            true if self.is_sse() || status == StatusCode::ACCEPTED => {
                reply.bytes(ERROR_BYTES).await.map(|_| Opened::Accepted)?
            }
            true => {
                Opened::Whole(self.inbox.read(reply.text(self.inbox.upstream.launch.reply_limit).await?)?)
            }
            false => Box::pin(self.refusal(status, reply.text(ERROR_BYTES).await.unwrap_or_default())).await,
        };
        Ok((status, opened))
    }

    async fn refusal(&self, status: StatusCode, body: String) -> Opened {
        let has_session = self.legacy.get().is_some() && (self.session.get().is_some() || self.is_sse());
        let message = self
            .inbox
            .read(body.clone())
            .ok()
            .filter(|message| matches!(message, Message::Response { outcome: Err(_), .. }));
        // Some servers answer an unknown session with 400, where the specification says 404.
        let may_be_lost = status == StatusCode::BAD_REQUEST && body.to_lowercase().contains("session");
        if has_session && (status == StatusCode::NOT_FOUND || may_be_lost && self.refuses_ping().await) {
            self.inbox.fail(Outage::not_sent("its session expired"));
            return Opened::Refused(Outage::not_sent("its session expired"));
        }
        let is_about_access = [401, 403, 407, 429].contains(&status.as_u16());
        match message.filter(|_| !is_about_access) {
            Some(message) => Opened::Whole(message),
            None if is_about_access => {
                Opened::Refused(Outage::not_sent(format!("it refused the gateway with HTTP {status}")))
            }
            None => Opened::Refused(
                Outage::unknown(format!("it answered HTTP {status}")).quoting(&self.inbox.mask(body)),
            ),
        }
    }

    /// Tells a lost session from a call that ran and failed.
    async fn refuses_ping(&self) -> bool {
        let ping = self.outbound(r#"{"jsonrpc":"2.0","id":"session","method":"ping"}"#.to_owned());
        let reply = tokio::time::timeout(SHORT_WAIT, self.send(ping)).await;
        matches!(reply, Ok(Ok(reply)) if [400, 404].contains(&reply.status.as_u16()))
    }

    fn events(&self, reply: Reply) -> Box<EventStream> {
        Box::new(EventStream::new(reply, self.inbox.upstream.launch.reply_limit))
    }

    /// Picks up a legacy stream that the server closed early. This repeats no request.
    async fn resume(
        self: Arc<Self>,
        last_id: String,
        pause: Duration,
        room: Room,
    ) -> Result<(StatusCode, Opened), Outage> {
        tokio::time::sleep(pause.min(LONGEST_PAUSE)).await;
        let mut stream = self.stream(Some(&last_id), room).await.ok().flatten().ok_or_else(ended_early)?;
        stream.decoder.last_id = Some(last_id);
        Ok((StatusCode::OK, Opened::Stream(stream)))
    }
}

impl Answering {
    /// `None` if the rest comes through the inbox. Nothing is lost if this future is dropped.
    pub async fn next(&mut self) -> Result<Option<Message>, Outage> {
        loop {
            if let Some(message) = self.unread.next() {
                if matches!(message, Message::Response { .. }) {
                    self.drain();
                }
                return Ok(Some(message));
            }
            match &mut self.stage {
                Stage::Sending(sending) => {
                    let sent = sending.await;
                    self.stage = Stage::Over;
                    let (status, opened) = sent?;
                    self.status = Some(status);
                    match opened {
                        Opened::Whole(message) => return Ok(Some(message)),
                        Opened::Stream(stream) => self.stage = Stage::Streaming(stream),
                        Opened::Accepted => return Ok(None),
                        Opened::Refused(outage) => return Err(outage),
                    }
                }
                Stage::Streaming(stream) => match stream.next().await {
                    Ok(Some(event)) if event.kind.is_empty() => {
                        self.unread = self.wire.inbox.read_all(event.data)?.into_iter();
                    }
                    Ok(Some(_)) => self.wire.inbox.count()?,
                    Err(error) if stream.decoder.last_id.is_none() || error.is_past_limit => {
                        return Err(error.into());
                    }
                    Ok(None) | Err(_) => {
                        let last_id = stream
                            .decoder
                            .last_id
                            .take()
                            .filter(|_| self.wire.legacy.get().is_some())
                            .ok_or_else(ended_early)?;
                        let pause = stream.decoder.retry.unwrap_or(RESUME_PAUSE);
                        self.stage = Stage::Sending(Box::pin(Arc::clone(&self.wire).resume(
                            last_id,
                            pause,
                            self.room.clone(),
                        )));
                    }
                },
                Stage::Over if self.wire.is_sse() || self.status == Some(StatusCode::ACCEPTED) => {
                    return Ok(None);
                }
                Stage::Over => return Err(ended_early()),
            }
        }
    }

    /// Sends a message that gets no answer, without waiting.
    pub fn post(&self, text: String) {
        let wire = Arc::clone(&self.wire);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { wire.post(text).await });
        }
    }

    /// Reads a stream's end, which lets its connection be used again.
    fn drain(&mut self) {
        use futures_util::FutureExt;
        if let Stage::Streaming(mut stream) = std::mem::replace(&mut self.stage, Stage::Over)
            && stream.next().now_or_never().is_none()
        {
            tokio::spawn(
                async move { tokio::time::timeout(Duration::from_secs(1), stream.next()).await.is_ok() },
            );
        }
    }
}

fn ended_early() -> Outage {
    Outage::unknown("its reply ended without an answer")
}
