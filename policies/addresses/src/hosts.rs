//! Host names.

use std::net::Ipv4Addr;

/// Without `www.`. Only a machine that is named by number keeps its port, since its services are unrelated.
pub fn normalise(authority: &str) -> String {
    let lower = authority.to_lowercase();
    let name = without_port(&lower);
    match name.starts_with('[') || name.parse::<Ipv4Addr>().is_ok() {
        true => lower,
        false => name.trim_end_matches('.').trim_start_matches("www.").to_owned(),
    }
}

pub fn without_port(authority: &str) -> &str {
    authority.rsplit_once(':').filter(|(_, port)| !port.contains(']')).map_or(authority, |(name, _)| name)
}

pub fn is_loopback(host: &str) -> bool {
    let name = without_port(host);
    name.parse::<Ipv4Addr>().is_ok_and(|address| address.is_loopback() || address.is_unspecified())
        || matches!(name, "localhost" | "[::1]")
        || name.ends_with(".localhost")
}

/// Whether a dotted word with no scheme is a host, and not a file or a member in source code.
pub fn has_known_ending(name: &str) -> bool {
    let ending = &name.as_bytes()[name.rfind('.').map_or(0, |dot| dot + 1)..];
    let mut buffer = [0; 8];
    let Some(lower) = buffer.get_mut(..ending.len()) else { return false };
    lower.copy_from_slice(ending);
    lower.make_ascii_lowercase();
    match &*lower {
        b"rs" | b"py" | b"js" | b"ts" | b"md" | b"sh" | b"go" | b"rb" | b"cs" | b"id" | b"ok" | b"gz"
        | b"so" | b"db" | b"to" | b"is" | b"as" | b"on" | b"fn" | b"eq" | b"or" | b"of" => false,
        [first, second] => first.is_ascii_alphabetic() && second.is_ascii_alphabetic(),
        b"com" | b"org" | b"net" | b"edu" | b"gov" | b"mil" | b"info" | b"biz" | b"dev" | b"app" | b"xyz"
        | b"top" | b"site" | b"online" | b"cloud" | b"tech" | b"shop" | b"store" | b"pro" | b"club"
        | b"live" | b"fun" | b"icu" | b"vip" | b"eth" | b"onion" | b"example" | b"test" | b"invalid"
        | b"internal" => true,
        _ => false,
    }
}

/// These serve everybody's repositories, and show nobody who asked for what.
pub fn is_code_host(host: &str) -> bool {
    matches!(
        host,
        "github.com"
            | "api.github.com"
            | "raw.githubusercontent.com"
            | "gitlab.com"
            | "bitbucket.org"
            | "codeberg.org"
    )
}
