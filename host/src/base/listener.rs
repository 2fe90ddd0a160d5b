//! What both listeners share: accepting, TLS, the checks on `Host` and `Origin`, and bodies.

use crate::base::config::{Bytes as Size, Config, TlsConfig};
use crate::base::offload;
use crate::base::tls::TlsError;
use arc_swap::ArcSwapOption;
use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body as _, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

const MOST_CONNECTIONS: usize = 20_000;
/// How long a connection may be idle, or take over its headers.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a client may leave its answer unread.
#[cfg(target_os = "linux")]
const WRITE_TIMEOUT: Duration = Duration::from_secs(120);
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub type Body = Either<Full<Bytes>, UnsyncBoxBody<Bytes, Infallible>>;
pub type Response = hyper::Response<Body>;

pub trait Handler: Send + Sync + 'static {
    fn handle(
        self: Arc<Self>,
        request: Request<Incoming>,
        peer: SocketAddr,
    ) -> impl Future<Output = Response> + Send;
}

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error("cannot listen on {0}: {1}")]
    Bind(SocketAddr, std::io::Error),
    #[error(transparent)]
    Tls(#[from] TlsError),
}

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
    tls: ArcSwapOption<rustls::ServerConfig>,
}

impl Listener {
    pub async fn bind(address: SocketAddr, tls: Option<&TlsConfig>) -> Result<Arc<Self>, ListenError> {
        let socket = TcpListener::bind(address).await.map_err(|error| ListenError::Bind(address, error))?;
        let listener =
            Self { address: socket.local_addr().unwrap_or(address), socket, tls: ArcSwapOption::empty() };
        listener.load_certificate(tls)?;
        Ok(Arc::new(listener))
    }

    /// New connections get the new certificate.
    pub fn load_certificate(&self, tls: Option<&TlsConfig>) -> Result<(), TlsError> {
        let Some(TlsConfig { cert, key }) = tls else { return Ok(()) };
        let chain = crate::base::tls::certificates(cert)?;
        let private = crate::base::tls::private_key(key)?;
        let builder = rustls::ServerConfig::builder_with_provider(crate::base::tls::provider());
        let config = builder
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private));
        self.tls.store(Some(Arc::new(config.map_err(|error| TlsError::Unusable(cert.clone(), error))?)));
        Ok(())
    }

    /// Where a client on this machine reaches it.
    pub fn url(&self) -> String {
        crate::base::config::local_url(self.address, self.tls.load().is_some())
    }

    /// Serves until `stop`, and then until the requests under way have been answered.
    pub async fn serve(self: Arc<Self>, handler: Arc<impl Handler>, stop: CancellationToken) {
        let graceful = GracefulShutdown::new();
        let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        let accept = async || (Arc::clone(&room).acquire_owned().await, self.socket.accept().await);
        while let Some((place, accepted)) = stop.run_until_cancelled(accept()).await {
            let Ok((stream, peer)) =
                accepted.inspect_err(|error| tracing::warn!("cannot accept a connection: {error}"))
            else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let _ = stream.set_nodelay(true);
            #[cfg(target_os = "linux")]
            let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(WRITE_TIMEOUT));
            let handler = Arc::clone(&handler);
            let watcher = graceful.watcher();
            let tls = self.tls.load_full();
            tokio::spawn(async move {
                let _place = place;
                let Some(tls) = tls else { return converse(stream, peer, handler, watcher).await };
                if let Ok(Ok(stream)) = tokio::time::timeout(
                    HANDSHAKE_TIMEOUT,
                    tokio_rustls::TlsAcceptor::from(tls).accept(stream),
                )
                .await
                {
                    Box::pin(converse(stream, peer, handler, watcher)).await;
                }
            });
        }
        drop(self);
        graceful.shutdown().await;
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: SocketAddr,
    handler: Arc<impl Handler>,
    watcher: Watcher,
) {
    let service = hyper::service::service_fn(move |request| {
        let answering = Arc::clone(&handler).handle(request, peer);
        async move { Ok::<_, Infallible>(answering.await) }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).auto_date_header(false);
    let _ = watcher.watch(builder.serve_connection(TokioIo::new(stream), service)).await;
}

/// Keeps out web pages, which reach a loopback listener by rebinding a name of their own to it.
pub fn check_site(headers: &HeaderMap, config: &Config, listening: SocketAddr) -> Result<(), &'static str> {
    let is_listed = |list: &[String], name: &str| {
        list.iter().any(|listed| listed.trim_end_matches('/').eq_ignore_ascii_case(name))
    };
    let authority = header_text(headers, "host").unwrap_or_default();
    let host = without_port(authority);
    let takes_any_host = !listening.ip().is_loopback() && config.allowed_hosts.is_empty();
    let is_named = || is_listed(&config.allowed_hosts, host) || is_listed(&config.public_hosts, host);
    if !(takes_any_host || is_loopback(host) || is_named()) {
        return Err("this Host is not allowed; list it in `allowed_hosts`");
    }
    let Some(origin) = headers.get(header::ORIGIN).map(|origin| origin.to_str().unwrap_or_default()) else {
        return Ok(());
    };
    let own = origin
        .split_once("://")
        .is_some_and(|(_, site)| is_loopback(without_port(site)) || site == authority);
    (own || is_listed(&config.allowed_origins, origin))
        .then_some(())
        .ok_or("this Origin is not allowed; list it in `allowed_origins`")
}

fn without_port(authority: &str) -> &str {
    authority
        .rsplit_once(':')
        .filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()))
        .map_or(authority, |(host, _)| host)
}

fn is_loopback(host: &str) -> bool {
    host == "127.0.0.1"
        || host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// `name` is in lower case. A request has few headers, so going over them beats parsing and hashing it.
pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a HeaderValue> {
    headers.iter().find_map(|(key, value)| (key.as_str() == name).then_some(value))
}

pub fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    header(headers, name)?.to_str().ok()
}

/// Reads a request's body, refusing one past the limit as soon as that is known.
pub async fn read_body(mut body: Incoming, limit: Size) -> Result<Vec<u8>, Problem> {
    let announced = body.size_hint().lower() as usize;
    let mut bytes = Vec::with_capacity(announced.min(256 << 10));
    let reading = async {
        while announced.max(bytes.len()) <= limit.0 {
            match body.frame().await {
                Some(Ok(frame)) => {
                    frame.data_ref().into_iter().for_each(|data| bytes.extend_from_slice(data))
                }
                Some(Err(_)) => {
                    return Err(Problem::new(StatusCode::BAD_REQUEST, "the request was cut short"));
                }
                None => return Ok(()),
            }
        }
        discard(body);
        Err(Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the request is larger than the limit of {limit}"),
        ))
    };
    let read = tokio::time::timeout(BODY_TIMEOUT, reading).await;
    read.unwrap_or_else(|_| {
        Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "the request took too long to arrive"))
    })
    .map(|()| bytes)
}

/// A client that is cut off while it still writes never reads why.
pub fn discard(mut body: Incoming) {
    let discarding = async move { while let Some(Ok(_)) = body.frame().await {} };
    tokio::spawn(tokio::time::timeout(DISCARD_TIMEOUT, discarding));
}

pub fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Either::Left(Full::new(body.into())));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn json(status: StatusCode, text: impl Into<Bytes>) -> Response {
    respond(status, "application/json", text)
}

/// JSON that goes out as its pieces are, with no copy to join them.
pub fn json_in_pieces(status: StatusCode, pieces: [Bytes; 3]) -> Response {
    let length: usize = pieces.iter().map(Bytes::len).sum();
    let frames = futures_util::stream::iter(pieces.map(|piece| Ok(hyper::body::Frame::data(piece))));
    let body = Either::Right(http_body_util::StreamBody::new(frames).boxed_unsync());
    with_header(json(status, "").map(|_| body), "content-length", &length.to_string())
}

/// Streams a file. Its length goes first, so that a download which is cut short is seen to be.
pub fn file(file: std::fs::File) -> Response {
    use std::io::Read;
    let length = file.metadata().map_or(0, |file| file.len());
    let chunks = futures_util::stream::iter(std::iter::from_fn(move || {
        let mut chunk = Vec::new();
        offload::blocking(|| (&file).take(256 << 10).read_to_end(&mut chunk))
            .ok()
            .filter(|read| *read > 0)?;
        Some(Ok(hyper::body::Frame::data(Bytes::from(chunk))))
    }));
    let body = Either::Right(http_body_util::StreamBody::new(chunks).boxed_unsync());
    let response = respond(StatusCode::OK, "application/octet-stream", "").map(|_| body);
    with_header(response, "content-length", &length.to_string())
}

pub fn empty(status: StatusCode) -> Response {
    let mut response = Response::new(Either::Left(Full::default()));
    *response.status_mut() = status;
    response
}

/// An RFC 9457 problem.
pub fn problem(status: StatusCode, detail: impl ToString) -> Response {
    let body = serde_json::json!({ "type": "about:blank", "title": status.canonical_reason(), "status": status.as_u16(), "detail": detail.to_string() });
    let response = respond(status, "application/problem+json", body.to_string());
    if status == StatusCode::UNAUTHORIZED {
        with_header(response, "www-authenticate", "Bearer")
    } else {
        response
    }
}

pub fn with_header(mut response: Response, name: &'static str, value: &str) -> Response {
    if let Ok(value) = HeaderValue::from_str(value) {
        response.headers_mut().insert(name, value);
    }
    response
}

/// A refusal, with the status that it is answered with.
#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    pub status: StatusCode,
    pub detail: String,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl ToString) -> Self {
        Self { status, detail: detail.to_string() }
    }

    pub fn to_response(&self) -> Response {
        problem(self.status, &self.detail)
    }
}
