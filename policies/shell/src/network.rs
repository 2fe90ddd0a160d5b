//! The hosts that a command names.

use crate::{Command, is_among};

pub const HTTP_CLIENTS: &str =
    "curl wget http https xh httpie aria2c fetch iwr irm invoke-webrequest invoke-restmethod lwp-download";
pub const SOCKET_CLIENTS: &str = "nc ncat netcat socat telnet";

/// The host of a URL, or of `user@host:path`.
pub fn host_of(address: &str) -> &str {
    let rest = address.split_once("://").map_or(address, |(_, rest)| rest);
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let host = authority.rsplit('@').next().unwrap_or_default();
    host.find(']').map_or_else(|| host.split(':').next().unwrap_or_default(), |end| &host[..=end])
}

pub fn is_loopback(host: &str) -> bool {
    let is_address =
        host.starts_with("127.") && host.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    is_address || is_among(host, "localhost [::1] 0.0.0.0") || host.ends_with(".localhost")
}

/// A URL without its login and query. Any other word stays as it is.
pub fn without_login(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
    let rest = rest.split(['?', '#']).next().unwrap_or_default();
    let login = rest.rfind('@').map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[login..])
}

/// The addresses that an HTTP client is given.
pub fn urls(command: &Command) -> Vec<&str> {
    const VALUED: &str = "-o -O -d -F -T -H -u -X -A -e -w -m -b -c --output --data --data-binary --data-raw --data-urlencode --json \
        --form --upload-file --header --user --request --max-time --retry --proto --connect-timeout --post-file --post-data";
    let valued = if command.program == "curl" { VALUED.replace(" -O ", " ") } else { VALUED.to_owned() };
    let operands = command.operands_without(&valued);
    let is_url = |word: &&str| {
        word.split_once("://")
            .is_some_and(|(scheme, _)| scheme.bytes().all(|byte| byte.is_ascii_alphabetic()))
    };
    let whole: Vec<&str> = operands.iter().copied().filter(is_url).collect();
    let is_bare = |word: &&str| {
        !word.contains([' ', '='])
            && !word.starts_with('@')
            && !word.bytes().all(|byte| byte.is_ascii_uppercase())
    };
    if whole.is_empty() { operands.into_iter().filter(is_bare).collect() } else { whole }
}

/// The host of the socket that a redirection to `/dev/tcp` opens.
pub fn socket_of(command: &Command) -> Option<&str> {
    let mut paths = command.reads.iter().chain(command.writes.iter().map(|written| &written.path));
    paths
        .find_map(|path| path.strip_prefix("/dev/tcp/").or(path.strip_prefix("/dev/udp/"))?.split('/').next())
}
