//! Opens a connection: the guard, any proxy, then TLS.

use super::guard::NotPublic;
use super::{EgressError, Guard, Sender};
use crate::base::tls::{Roots, TlsError};
use http_body_util::Full;
use hyper::{Method, Request, header};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long one of several addresses may take before the next is tried.
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
enum DialError {
    #[error("connecting timed out")]
    TimedOut,
    #[error("cannot resolve {0}: {1}")]
    Resolve(String, io::Error),
    #[error("the name has no address")]
    NoAddress,
    #[error(transparent)]
    NotPublic(#[from] NotPublic),
    #[error("cannot connect to {0}: {1}")]
    Connect(SocketAddr, io::Error),
    #[error("only an http:// proxy is supported")]
    ProxyScheme,
    #[error("the proxy answered {0}")]
    ProxyRefused(hyper::StatusCode),
    #[error(transparent)]
    Name(#[from] rustls::pki_types::InvalidDnsNameError),
    #[error("TLS failed: {0}")]
    Tls(io::Error),
    #[error(transparent)]
    Target(#[from] hyper::http::Error),
    #[error(transparent)]
    Http(#[from] hyper::Error),
}

pub struct Egress {
    proxies: Matcher,
    extra_roots: Roots,
    /// Built on first use, since reading the system's roots is slow and many gateways need none.
    tls: OnceLock<TlsConnector>,
}

impl Egress {
    pub fn new<'a>(ca_files: impl IntoIterator<Item = &'a Path>) -> Result<Arc<Self>, TlsError> {
        let extra_roots = Roots::read(ca_files)?;
        Ok(Arc::new(Self { proxies: Matcher::from_env(), extra_roots, tls: OnceLock::new() }))
    }

    /// A proxy would reach its own loopback, not ours.
    pub(super) fn proxy_for(&self, url: &Url) -> Option<Intercept> {
        let origin = url.origin().ascii_serialization();
        self.proxies.intercept(&origin.parse().ok().filter(|_| !crate::base::config::is_loopback(url))?)
    }

    pub(super) async fn connect(&self, url: &Url, guard: &Guard) -> Result<Sender, EgressError> {
        let connecting = tokio::time::timeout(CONNECT_TIMEOUT, self.dial(url, guard)).await;
        connecting.unwrap_or(Err(DialError::TimedOut)).map_err(EgressError::unsent)
    }

    async fn dial(&self, url: &Url, guard: &Guard) -> Result<Sender, DialError> {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let port = url.port_or_known_default().unwrap_or(80);
        let Some(proxy) = self.proxy_for(url) else {
            return self.secure(url, host, tcp(&resolve(host, port, guard).await?).await?).await;
        };
        // Behind a proxy the checked address is the one asked for, so the name cannot be resolved anew.
        let target = match guard {
            Guard::Trusted => format!("{}:{port}", url.host_str().unwrap_or_default()),
            Guard::PublicOr(_) => {
                resolve(host, port, guard).await?.first().map(SocketAddr::to_string).unwrap_or_default()
            }
        };
        let sender = to_proxy(&proxy).await?;
        if url.scheme() == "http" && *guard == Guard::Trusted {
            return Ok(sender);
        }
        self.secure(url, host, TokioIo::new(tunnel(sender, &proxy, &target).await?)).await
    }

    /// Whether a name that does not resolve here may yet be reached.
    pub fn has_proxy_for(&self, name: &str) -> bool {
        [80, 443].into_iter().any(|port| self.proxy_for_stream(name, port).is_some())
    }

    /// A connection for any protocol, and what has been read from it already. The caller has judged the addresses.
    pub async fn stream_to(
        &self,
        host: &url::Host,
        port: u16,
        addresses: &[IpAddr],
    ) -> io::Result<(TcpStream, Vec<u8>)> {
        let is_near = addresses.iter().any(IpAddr::is_loopback);
        let dialling = async {
            let Some(proxy) = self.proxy_for_stream(&host.to_string(), port).filter(|_| !is_near) else {
                let addresses: Vec<_> = addresses.iter().map(|ip| SocketAddr::new(*ip, port)).collect();
                return Ok((tcp(&addresses).await?, Vec::new()));
            };
            let tunnel = tunnel(to_proxy(&proxy).await?, &proxy, &format!("{host}:{port}")).await?;
            let parts = tunnel.downcast::<TokioIo<TcpStream>>().map_err(|_| DialError::ProxyScheme)?;
            Ok((parts.io.into_inner(), parts.read_buf.into()))
        };
        let dialled =
            tokio::time::timeout(CONNECT_TIMEOUT, dialling).await.unwrap_or(Err(DialError::TimedOut));
        dialled.map_err(|error| {
            if let DialError::Connect(_, cause) = error { cause } else { io::Error::other(error) }
        })
    }

    fn proxy_for_stream(&self, host: &str, port: u16) -> Option<Intercept> {
        self.proxy_for(
            &format!("{}://{host}:{port}", if port == 80 { "http" } else { "https" }).parse().ok()?,
        )
    }

    async fn secure(
        &self,
        url: &Url,
        host: &str,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> Result<Sender, DialError> {
        if url.scheme() == "http" {
            return handshake(stream).await;
        }
        let tls = self.tls.get_or_init(|| Arc::new(self.extra_roots.client()).into());
        let name = ServerName::try_from(host.to_owned())?;
        handshake(tls.connect(name, stream).await.map_err(DialError::Tls)?).await
    }
}

async fn to_proxy(proxy: &Intercept) -> Result<Sender, DialError> {
    if proxy.uri().scheme_str() != Some("http") {
        return Err(DialError::ProxyScheme);
    }
    let host = proxy.uri().host().unwrap_or_default().trim_matches(['[', ']']);
    handshake(tcp(&resolve(host, proxy.uri().port_u16().unwrap_or(80), &Guard::Trusted).await?).await?).await
}

async fn tunnel(
    mut sender: Sender,
    proxy: &Intercept,
    target: &str,
) -> Result<hyper::upgrade::Upgraded, DialError> {
    let mut request = Request::builder().method(Method::CONNECT).uri(target).header(header::HOST, target);
    if let Some(credentials) = proxy.basic_auth() {
        request = request.header(header::PROXY_AUTHORIZATION, credentials);
    }
    let response = sender.send_request(request.body(Full::default())?).await?;
    if !response.status().is_success() {
        return Err(DialError::ProxyRefused(response.status()));
    }
    Ok(hyper::upgrade::on(response).await?)
}

async fn resolve(host: &str, port: u16, guard: &Guard) -> Result<Vec<SocketAddr>, DialError> {
    let found = tokio::net::lookup_host((host, port))
        .await
        .map_err(|error| DialError::Resolve(host.to_owned(), error))?;
    Ok(found.map(|address| guard.check(address.ip()).map(|()| address)).collect::<Result<_, _>>()?)
}

async fn tcp(addresses: &[SocketAddr]) -> Result<TcpStream, DialError> {
    let mut failure = DialError::NoAddress;
    for address in addresses {
        let patience = if Some(address) == addresses.last() { CONNECT_TIMEOUT } else { ADDRESS_TIMEOUT };
        match tokio::time::timeout(patience, TcpStream::connect(address))
            .await
            .unwrap_or_else(|elapsed| Err(elapsed.into()))
            .and_then(|stream| stream.set_nodelay(true).map(|()| stream))
        {
            Ok(stream) => return Ok(stream),
            Err(error) => failure = DialError::Connect(*address, error),
        }
    }
    Err(failure)
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> Result<Sender, DialError> {
    let (sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}
