//! The only outbound HTTP client. It says of every failure whether the request may have arrived,
//! and never sends one twice that may have.

mod dial;
mod events;
mod fetch;
mod guard;
mod payload;

use crate::base::budget::{OverBudget, ReplyRoom};
use bytes::Bytes;
pub use dial::Egress;
pub use events::{Decoder, EventStream, ServerEvent};
pub use fetch::Fetched;
pub use guard::{Guard, carried};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::SendRequest;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, StatusCode, Uri};
use parking_lot::Mutex;
pub use payload::Payload;
use std::sync::Arc;
use std::time::{Duration, Instant};
use url::{Position, Url};

const MOST_IDLE: usize = 256;
const LONGEST_IDLE: Duration = Duration::from_secs(50);
const MOST_REDIRECTS: usize = 5;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct EgressError {
    pub cause: String,
    /// The other side may have received the request.
    pub sent: bool,
    /// The message is too large, or has no room, so reading it again would not help.
    pub is_past_limit: bool,
    pub over_budget: Option<OverBudget>,
}

impl EgressError {
    pub fn unsent(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), sent: false, is_past_limit: false, over_budget: None }
    }

    pub fn sent(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), sent: true, is_past_limit: false, over_budget: None }
    }
}

type Sender = SendRequest<Full<Payload>>;

/// Connections to one origin.
pub struct Channel {
    egress: Arc<Egress>,
    pub url: Url,
    guard: Guard,
    /// Headers of every request, `Host` among them.
    headers: HeaderMap,
    /// The origin, where a plain proxy needs it in each request line.
    prefix: String,
    path: Uri,
    idle: Mutex<Vec<(Sender, Instant)>>,
}

#[derive(Clone)]
pub struct Outbound {
    pub method: Method,
    /// Another URL of the channel's origin, in place of its own.
    pub url: Option<Url>,
    /// Each replaces any earlier one of its name, and the channel's own.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub body: Payload,
}

impl Outbound {
    pub fn new(method: Method, body: impl Into<Bytes>) -> Self {
        Self { method, url: None, headers: Vec::new(), body: Payload::from(body.into()) }
    }

    /// Adds a header. A value that no header can hold is left out.
    pub fn with(mut self, name: &'static str, value: &str) -> Self {
        self.headers.extend(
            HeaderValue::from_str(value).ok().map(|value| (header::HeaderName::from_static(name), value)),
        );
        self
    }

    pub fn maybe(self, name: &'static str, value: Option<&str>) -> Self {
        match value {
            Some(value) => self.with(name, value),
            None => self,
        }
    }
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    body: Incoming,
    /// Where its bytes count, if they are for a caller.
    pub room: Option<Arc<ReplyRoom>>,
    /// Goes back to the pool once the body has been read.
    connection: Option<(Sender, Arc<Channel>)>,
}

impl Channel {
    pub fn new(egress: &Arc<Egress>, url: Url, guard: Guard) -> Result<Arc<Self>, EgressError> {
        if !["http", "https"].contains(&url.scheme()) {
            return Err(EgressError::unsent("the URL must start with http:// or https://"));
        }
        let mut headers = HeaderMap::new();
        headers.insert(
            header::HOST,
            url[Position::BeforeHost..Position::AfterPort].parse().map_err(EgressError::unsent)?,
        );
        headers.insert(
            header::USER_AGENT,
            HeaderValue::from_static(concat!("callgate/", env!("CARGO_PKG_VERSION"))),
        );
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let proxy = egress.proxy_for(&url).filter(|_| url.scheme() == "http" && guard == Guard::Trusted);
        headers.extend(
            proxy.as_ref().and_then(|proxy| Some((header::PROXY_AUTHORIZATION, proxy.basic_auth()?.clone()))),
        );
        let prefix = proxy.map_or(String::new(), |_| url.origin().ascii_serialization());
        let path = request_target(&prefix, &url)?;
        Ok(Arc::new(Self {
            egress: Arc::clone(egress),
            url,
            guard,
            headers,
            prefix,
            path,
            idle: Mutex::default(),
        }))
    }

    /// Sends a request, and follows a 307 or 308 within the origin.
    pub async fn send(self: &Arc<Self>, mut outbound: Outbound) -> Result<Reply, EgressError> {
        for _ in 0..=MOST_REDIRECTS {
            let reply = self.send_once(&outbound).await?;
            let is_redirect = [307, 308].contains(&reply.status.as_u16());
            let Some(location) = is_redirect.then(|| reply.header("location")).flatten() else {
                return Ok(reply);
            };
            match outbound.url.as_ref().unwrap_or(&self.url).join(location) {
                Ok(next) if next.origin() == self.url.origin() => outbound.url = Some(next),
                _ => return Ok(reply),
            }
        }
        Err(EgressError::sent("it redirects in a circle"))
    }

    async fn send_once(self: &Arc<Self>, outbound: &Outbound) -> Result<Reply, EgressError> {
        let mut request = Request::new(Full::new(outbound.body.clone()));
        *request.method_mut() = outbound.method.clone();
        let headers = request.headers_mut();
        headers.reserve(self.headers.len() + outbound.headers.len());
        for (name, value) in
            self.headers.iter().chain(outbound.headers.iter().map(|(name, value)| (name, value)))
        {
            headers.insert(name.clone(), value.clone());
        }
        *request.uri_mut() = match &outbound.url {
            Some(url) if url.origin() != self.url.origin() => {
                return Err(EgressError::unsent("it points to another origin"));
            }
            Some(url) => request_target(&self.prefix, url)?,
            None => self.path.clone(),
        };
        loop {
            let pooled = self.idle.lock().pop();
            let is_fresh = pooled.is_none();
            let mut sender = match pooled {
                Some((_, since)) if since.elapsed() > LONGEST_IDLE => continue,
                Some((sender, _)) => sender,
                None => Box::pin(self.egress.connect(&self.url, &self.guard)).await?,
            };
            if sender.ready().await.is_err() && !is_fresh {
                continue;
            }
            match sender.try_send_request(request).await {
                Ok(response) => {
                    let (head, body) = response.into_parts();
                    return Ok(Reply {
                        room: None,
                        status: head.status,
                        headers: head.headers,
                        body,
                        connection: Some((sender, Arc::clone(self))),
                    });
                }
                Err(mut error) => match error.take_message() {
                    Some(unsent) if !is_fresh => request = unsent,
                    Some(_) => return Err(EgressError::unsent(error.into_error())),
                    None => return Err(EgressError::sent(error.into_error())),
                },
            }
        }
    }
}

fn request_target(prefix: &str, url: &Url) -> Result<Uri, EgressError> {
    format!("{prefix}{}", &url[Position::BeforePath..Position::AfterQuery])
        .parse()
        .map_err(EgressError::unsent)
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        crate::base::listener::header_text(&self.headers, name)
    }

    pub fn is_event_stream(&self) -> bool {
        self.header("content-type")
            .and_then(|kind| kind.get(..17))
            .is_some_and(|kind| kind.eq_ignore_ascii_case("text/event-stream"))
    }

    pub async fn chunk(&mut self) -> Result<Option<Bytes>, EgressError> {
        while let Some(frame) = self.body.frame().await {
            if let Ok(data) = frame.map_err(EgressError::sent)?.into_data() {
                return Ok(Some(data));
            }
        }
        if let Some((sender, channel)) = self.connection.take() {
            let mut idle = channel.idle.lock();
            if idle.len() < MOST_IDLE {
                idle.push((sender, Instant::now()));
            }
        }
        Ok(None)
    }

    pub async fn bytes(&mut self, limit: usize) -> Result<Vec<u8>, EgressError> {
        let announced = self.body.size_hint().lower() as usize;
        let most = self.body.size_hint().exact().map_or(limit, |exact| exact as usize);
        let mut bytes = Vec::new();
        while announced.max(bytes.len()) <= limit {
            self.make_room(announced.max(bytes.len()), most).await?;
            bytes.reserve(announced.saturating_sub(bytes.len()));
            let Some(chunk) = self.chunk().await? else {
                self.room.iter().for_each(|room| room.settle(bytes.len()));
                return Ok(bytes);
            };
            bytes.extend_from_slice(&chunk);
        }
        Err(too_large(limit))
    }

    /// Nothing more is read until there is room, which holds back the sender.
    async fn make_room(&mut self, least: usize, most: usize) -> Result<(), EgressError> {
        let Some(room) = &self.room else { return Ok(()) };
        Ok(room.reserve(least, most).await?)
    }

    pub async fn text(&mut self, limit: usize) -> Result<String, EgressError> {
        into_text(self.bytes(limit).await?)
    }
}

fn into_text(bytes: Vec<u8>) -> Result<String, EgressError> {
    callgate_core::text::from_utf8(bytes).ok_or_else(|| EgressError::sent("its reply is not UTF-8 text"))
}

pub fn too_large(limit: usize) -> EgressError {
    let cause = format!("it sent a message larger than the limit of {}", crate::base::config::Bytes(limit));
    EgressError { is_past_limit: true, ..EgressError::sent(cause) }
}

impl From<OverBudget> for EgressError {
    fn from(refusal: OverBudget) -> Self {
        Self { is_past_limit: true, over_budget: Some(refusal.clone()), ..Self::sent(refusal) }
    }
}
