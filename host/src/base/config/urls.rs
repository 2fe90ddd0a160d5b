//! What can be told from a URL alone.

use std::net::SocketAddr;
use url::{Host, Url};

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Whether nobody on the network can read or change what is sent there.
pub fn is_safe_for_secrets(url: &Url) -> bool {
    url.scheme() == "https" || url.scheme() == "http" && is_loopback(url)
}

pub fn web_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or("expected a URL that starts with http:// or https://")
}

/// Where a client on this machine reaches a listener.
pub fn local_url(address: SocketAddr, is_tls: bool) -> String {
    match address.ip() {
        ip if is_tls && (ip.is_loopback() || ip.is_unspecified()) => {
            format!("https://localhost:{}", address.port())
        }
        ip if ip.is_unspecified() => format!("http://127.0.0.1:{}", address.port()),
        _ => format!("http{}://{address}", if is_tls { "s" } else { "" }),
    }
}
