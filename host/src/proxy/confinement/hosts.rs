//! Which hosts a sandbox may contact.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use url::Host;

const WEB_PORTS: [u16; 2] = [80, 443];
/// Where two clouds serve their instances' credentials, beside the link-local address of the others.
const METADATA: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NetworkRules {
    pub others: Others,
    pub granted: Vec<HostPattern>,
}

/// What becomes of a host that no grant names.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Others {
    #[default]
    Refused,
    Held,
    Open,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HostPattern {
    host: Host,
    /// It stands for the names beneath `host`.
    is_wildcard: bool,
    /// None for any.
    ports: Option<Vec<u16>>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "`{0}` is not a host; write a name or an address, with a port if it is not 80 or 443, as in db.example:5432"
)]
pub struct BadHost(String);

/// What a server asked for.
#[derive(Clone, Debug, PartialEq)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

impl Destination {
    pub fn of_address(address: SocketAddr) -> Self {
        let host = match address.ip().to_canonical() {
            IpAddr::V4(four) => Host::Ipv4(four),
            IpAddr::V6(six) => Host::Ipv6(six),
        };
        Self { host, port: address.port() }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

impl NetworkRules {
    pub fn grants(&self, destination: &Destination) -> bool {
        let has_port = |pattern: &HostPattern| {
            pattern.ports.as_ref().is_none_or(|ports| ports.contains(&destination.port))
        };
        self.granted.iter().any(|pattern| pattern.names(&destination.host) && has_port(pattern))
    }

    /// Looking a name up sends it out, so only one that may be contacted is.
    pub fn may_look_up(&self, name: &str) -> bool {
        let host = Host::Domain(name.to_owned());
        self.others == Others::Open || self.granted.iter().any(|pattern| pattern.names(&host))
    }

    /// The first grant that only a sandbox with its own resolver can enforce.
    pub fn first_name(&self) -> Option<&Host> {
        let mut hosts = self.granted.iter().map(|pattern| &pattern.host);
        hosts.find(|host| matches!(host, Host::Domain(_)) && !is_localhost(host))
    }
}

impl HostPattern {
    pub fn parse(text: &str) -> Result<Self, BadHost> {
        let bad = || BadHost(text.to_owned());
        let with_port = text.rsplit_once(':').filter(|(host, _)| !host.contains(':') || host.ends_with(']'));
        let (host, ports) = match with_port {
            None => (text, Some(WEB_PORTS.to_vec())),
            Some((host, "*")) => (host, None),
            Some((host, port)) => {
                (host, Some(vec![port.parse().ok().filter(|port| *port > 0).ok_or_else(bad)?]))
            }
        };
        let name = host.strip_prefix("*.").unwrap_or(host);
        let parsed = name.parse().map(Host::Ipv6).or_else(|_| Host::parse(name.trim_end_matches('.')));
        let parsed = parsed.ok().filter(|parsed| match parsed {
            Host::Domain(name) => is_host_name(name),
            _ => name == host,
        });
        Ok(Self { host: parsed.ok_or_else(bad)?, is_wildcard: name != host, ports })
    }

    fn names(&self, host: &Host) -> bool {
        match (&self.host, host) {
            (Host::Domain(own), Host::Domain(name)) if self.is_wildcard => {
                name.strip_suffix(own).is_some_and(|start| start.ends_with('.'))
            }
            _ => self.host == *host || is_localhost(&self.host) && is_localhost(host),
        }
    }
}

pub fn is_host_name(name: &str) -> bool {
    let is_label = |label: &str| {
        (1..64).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    name.len() < 254 && name.split('.').all(is_label)
}

/// Programs take these three for one another.
fn is_localhost(host: &Host) -> bool {
    match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => *address == Ipv4Addr::LOCALHOST,
        Host::Ipv6(address) => address.is_loopback(),
    }
}

/// Only a grant of the address itself opens one of these.
pub fn is_link_local(address: IpAddr) -> bool {
    let address = crate::base::egress::carried(address);
    METADATA.contains(&address)
        || match address {
            IpAddr::V4(four) => four.is_link_local(),
            IpAddr::V6(six) => six.is_unicast_link_local(),
        }
}
