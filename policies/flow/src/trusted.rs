//! The addresses that the operator has named.

use crate::destination::Destination;
use callgate_addresses::{Address, Kind, Link, is_loopback};
use callgate_sdk::SettingsError;

pub struct Trusted(Vec<Entry>);

enum Entry {
    /// With its subdomains, and the mailboxes of all of them.
    Domain(String),
    Mailboxes(String),
    /// A link or an owner of repositories, and all below it.
    Below(Kind, String),
    Exactly(Address),
}

impl Trusted {
    pub fn new(written: &[String]) -> Result<Self, SettingsError> {
        let entry = |(index, written): (usize, &String)| {
            Entry::parse(written.trim()).ok_or_else(|| {
                let forms =
                    "a domain, a mail address, `*@domain`, a URL, a number, `owner/name` or `owner/*`";
                SettingsError::at(format!("/trusted/{index}"), format!("expected {forms}"))
            })
        };
        written.iter().enumerate().map(entry).collect::<Result<_, _>>().map(Self)
    }

    pub fn covers(&self, destination: &Destination) -> bool {
        let is_on_this_machine = match destination {
            Destination::Link { link, .. } => is_loopback(&link.host),
            Destination::Address(address) => address.kind == Kind::Host && is_loopback(&address.text),
        };
        is_on_this_machine
            || destination.spellings().iter().any(|address| self.0.iter().any(|entry| entry.covers(address)))
    }
}

impl Entry {
    fn parse(written: &str) -> Option<Self> {
        let domain = |name: &str| Some(Address::new(Kind::Host, name).text).filter(|name| is_domain(name));
        if let Some(name) =
            written.strip_prefix("*@").or(written.strip_prefix('@').filter(|name| is_domain(name)))
        {
            return domain(name).map(Self::Mailboxes);
        }
        if let Some(name) = domain(written.trim_start_matches("*.")) {
            return Some(Self::Domain(name));
        }
        if let Some(owner) = written.strip_suffix("/*").filter(|owner| !owner.contains(['.', '/', '*'])) {
            return Some(Self::Below(Kind::Repository, owner.to_ascii_lowercase()));
        }
        let written = written.strip_suffix("/*").unwrap_or(written);
        if written.is_empty() || written.contains('*') {
            return None;
        }
        Some(match Destination::of_value(written, true).into_iter().next() {
            Some(Destination::Link { link, .. }) => Self::Below(Kind::Link, Link::without_query(&link)),
            Some(Destination::Address(address)) => Self::Exactly(address),
            None => Self::Exactly(Address::new(Kind::Handle, written)),
        })
    }

    fn covers(&self, address: &Address) -> bool {
        let mail_host = address.text.rsplit('@').next().filter(|_| address.kind == Kind::Mail);
        match self {
            Self::Domain(domain) => {
                let host = mail_host.or((address.kind == Kind::Host).then_some(&address.text));
                let above = host.and_then(|host| host.strip_suffix(domain));
                above.is_some_and(|above| above.is_empty() || above.ends_with('.'))
            }
            Self::Mailboxes(domain) => mail_host == Some(domain),
            Self::Below(kind, start) => {
                let rest = address.text.strip_prefix(start).filter(|rest| !rest.contains("/.."));
                address.kind == *kind
                    && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?']))
            }
            Self::Exactly(own) => own == address,
        }
    }
}

fn is_domain(name: &str) -> bool {
    name.contains('.')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte))
        && name.bytes().any(|byte| byte.is_ascii_alphabetic())
}
