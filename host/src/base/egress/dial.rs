//! Opens a connection: the guard, any proxy, then TLS.

use super::{EgressError, Guard, Sender};
use crate::base::tls::Roots;
use http_body_util::Full;
use hyper::{Method, Request, header};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use std::net::SocketAddr;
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

pub struct Egress {
    proxies: Matcher,
    extra_roots: Roots,
    /// Built on first use, since reading the system's roots is slow and many gateways need none.
    tls: OnceLock<TlsConnector>,
}

impl Egress {
    pub fn new<'a>(ca_files: impl IntoIterator<Item = &'a Path>) -> Result<Arc<Self>, String> {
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
        connecting.unwrap_or_else(|_| Err("connecting timed out".to_owned())).map_err(EgressError::unsent)
    }

    async fn dial(&self, url: &Url, guard: &Guard) -> Result<Sender, String> {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let port = url.port_or_known_default().unwrap_or(80);
        let Some(proxy) = self.proxy_for(url) else {
            return self.secure(url, host, tcp(&resolve(host, port, guard).await?).await?).await;
        };
        if proxy.uri().scheme_str() != Some("http") {
            return Err("only an http:// proxy is supported".to_owned());
        }
        // Behind a proxy the checked address is the one asked for, so the name cannot be resolved anew.
        let target = match guard {
            Guard::Trusted => format!("{}:{port}", url.host_str().unwrap_or_default()),
            Guard::PublicOr(_) => {
                resolve(host, port, guard).await?.first().map(SocketAddr::to_string).unwrap_or_default()
            }
        };
        let proxy_host = proxy.uri().host().unwrap_or_default().trim_matches(['[', ']']);
        let stream =
            tcp(&resolve(proxy_host, proxy.uri().port_u16().unwrap_or(80), &Guard::Trusted).await?).await?;
        let mut sender = handshake(stream).await?;
        if url.scheme() == "http" && *guard == Guard::Trusted {
            return Ok(sender);
        }
        let mut request =
            Request::builder().method(Method::CONNECT).uri(&target).header(header::HOST, &target);
        if let Some(credentials) = proxy.basic_auth() {
            request = request.header(header::PROXY_AUTHORIZATION, credentials);
        }
        let response =
            sender.send_request(request.body(Full::default()).map_err(text)?).await.map_err(text)?;
        if !response.status().is_success() {
            return Err(format!("the proxy answered {}", response.status()));
        }
        self.secure(url, host, TokioIo::new(hyper::upgrade::on(response).await.map_err(text)?)).await
    }

    async fn secure(
        &self,
        url: &Url,
        host: &str,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> Result<Sender, String> {
        if url.scheme() == "http" {
            return handshake(stream).await;
        }
        let tls = self.tls.get_or_init(|| Arc::new(self.extra_roots.client()).into());
        let name = ServerName::try_from(host.to_owned()).map_err(text)?;
        handshake(tls.connect(name, stream).await.map_err(|error| format!("TLS failed: {error}"))?).await
    }
}

async fn resolve(host: &str, port: u16, guard: &Guard) -> Result<Vec<SocketAddr>, String> {
    let found = tokio::net::lookup_host((host, port))
        .await
        .map_err(|error| format!("cannot resolve {host}: {error}"))?;
    found.map(|address| guard.check(address.ip()).map(|()| address)).collect()
}

async fn tcp(addresses: &[SocketAddr]) -> Result<TcpStream, String> {
    let mut failure = "the name has no address".to_owned();
    for address in addresses {
        let patience = if Some(address) == addresses.last() { CONNECT_TIMEOUT } else { ADDRESS_TIMEOUT };
        match tokio::time::timeout(patience, TcpStream::connect(address))
            .await
            .unwrap_or_else(|elapsed| Err(elapsed.into()))
        {
            Ok(stream) => return stream.set_nodelay(true).map(|()| stream).map_err(text),
            Err(error) => failure = format!("cannot connect to {address}: {error}"),
        }
    }
    Err(failure)
}

async fn handshake(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Sender, String> {
    let (sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(text)?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

fn text(error: impl ToString) -> String {
    error.to_string()
}
