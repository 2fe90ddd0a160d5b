//! The destination guard, which judges the address that is about to be dialled.

use ipnet::IpNet;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, LazyLock};

static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let ranges = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.168.0.0/16 \
                  198.18.0.0/15 224.0.0.0/3 ::/96 64:ff9b:1::/48 2001::/32 fc00::/7 fe80::/9 ff00::/8";
    ranges.split_whitespace().filter_map(|range| range.parse().ok()).collect()
});

#[derive(Clone, Debug, PartialEq)]
pub enum Guard {
    /// The config file or the command line named the destination.
    Trusted,
    /// Somebody else did, so it must be public or in one of these ranges.
    PublicOr(Arc<[IpNet]>),
}

#[derive(Debug, thiserror::Error)]
#[error("{0} is a loopback, private or link-local address; allow its range with `private_destinations`")]
pub struct NotPublic(IpAddr);

impl Guard {
    /// For a destination that the config file does not name.
    pub fn of_strangers(config: &crate::base::config::Config) -> Self {
        Self::PublicOr(config.private_destinations.as_slice().into())
    }

    pub fn check(&self, address: IpAddr) -> Result<(), NotPublic> {
        let Self::PublicOr(allowed) = self else { return Ok(()) };
        let address = carried(address);
        let within = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&address));
        match within(&NOT_PUBLIC) && !within(allowed) {
            true => Err(NotPublic(address)),
            false => Ok(()),
        }
    }

    /// Refuses at once a URL that plainly names a forbidden address.
    pub fn check_url(&self, url: &url::Url) -> Result<(), NotPublic> {
        match url.host() {
            Some(url::Host::Ipv4(address)) => self.check(address.into()),
            Some(url::Host::Ipv6(address)) => self.check(address.into()),
            Some(url::Host::Domain(name))
                if name.trim_end_matches('.').rsplit('.').next() == Some("localhost") =>
            {
                self.check(Ipv4Addr::LOCALHOST.into())
            }
            _ => Ok(()),
        }
    }
}

/// The IPv4 address that an IPv6 one stands for: mapped, NAT64 or 6to4.
pub fn carried(address: IpAddr) -> IpAddr {
    let IpAddr::V6(six) = address else { return address };
    let four = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into();
    match six.segments() {
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => four(high, low),
        _ => address.to_canonical(),
    }
}

#[test]
fn only_public_and_allowed_addresses_pass() {
    let guard = Guard::PublicOr(["10.1.0.0/16".parse().unwrap()].into());
    let passes = |host: &str| guard.check_url(&format!("http://{host}/").parse().unwrap()).is_ok();
    for host in [
        "127.0.0.1",
        "2130706433",
        "0",
        "LOCALHOST.",
        "10.2.0.1",
        "169.254.0.1",
        "[::1]",
        "[::]",
        "[::ffff:192.168.0.1]",
        "[fd00::1]",
        "[64:ff9b::a00:1]",
        "[2002:7f00:1::]",
    ] {
        assert!(!passes(host), "{host}");
    }
    for host in ["10.1.2.3", "[::ffff:10.1.0.1]", "203.0.113.5", "[2001:db8::1]", "example.com"] {
        assert!(passes(host), "{host}");
    }
}
