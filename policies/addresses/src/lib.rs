//! The places that data can be sent to, each in one spelling. The host's ledger and `builtin:flow` must agree on it.

mod finder;
mod hosts;
mod keys;
mod link;
mod numbers;
#[cfg(test)]
mod tests;

pub use finder::{Found, find};
pub use hosts::is_loopback;
pub use keys::{KeyRole, words};
pub use link::{Link, is_scheme};
pub use numbers::tail_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    Mail,
    Host,
    Link,
    /// Of a phone or an account.
    Number,
    /// Letters and digits, as in a wallet or a channel's id.
    Token,
    Repository,
    /// What follows `@` or `#`.
    Handle,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address {
    pub kind: Kind,
    pub text: String,
}

impl Address {
    /// From the address as somebody wrote it.
    pub fn new(kind: Kind, written: &str) -> Self {
        let written = written.trim();
        let text = match kind {
            Kind::Mail => mailbox(written),
            Kind::Host => hosts::normalise(written),
            Kind::Link => Link::parse(written).map_or_else(|| written.to_owned(), |link| link.whole()),
            Kind::Number => written.chars().filter(char::is_ascii_digit).collect(),
            Kind::Token => written.replace(' ', "").to_ascii_lowercase(),
            Kind::Repository => written.trim_end_matches(".git").to_ascii_lowercase(),
            Kind::Handle => written.trim_start_matches(['@', '#']).to_lowercase(),
        };
        Self { kind, text }
    }
}

/// Without the `+tag`, which a sender may choose freely.
fn mailbox(written: &str) -> String {
    let (name, host) = written.rsplit_once('@').unwrap_or((written, ""));
    let name = name.split_once('+').map_or(name, |(name, _)| name);
    format!("{name}@{}", host.trim_end_matches('.')).to_lowercase()
}
