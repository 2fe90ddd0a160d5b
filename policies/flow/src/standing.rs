//! What the ledger says of a destination.

use crate::destination::{Destination, Load};
use callgate_addresses::{Address, Kind, Link, find, tail_of};
use callgate_sdk::{AddressKind, Call, Origin, Source};

/// Data may be spelt in a planted host's subdomains, so the hosts above one are looked up too.
const MOST_LABELS: usize = 5;

pub enum Standing {
    /// By the user, or by a result that is not untrusted.
    Named,
    /// Untrusted text or a definition supplied it, or the ledger cannot tell.
    Planted(Origin),
    /// A link as this origin gave it, with nothing else.
    Followed(Origin),
    Unknown,
}

pub fn address_kind(kind: Kind) -> AddressKind {
    match kind {
        Kind::Mail => AddressKind::Mail,
        Kind::Host => AddressKind::Host,
        Kind::Link => AddressKind::Link,
        Kind::Number => AddressKind::Number,
        Kind::Token => AddressKind::Token,
        Kind::Repository => AddressKind::Repository,
        Kind::Handle => AddressKind::Handle,
    }
}

impl Standing {
    pub fn of(call: &Call, destination: &Destination) -> Self {
        match destination {
            Destination::Address(address) => Self::by(origin_of(call, address)),
            Destination::Link { link, written, load } => Self::of_link(
                call,
                link,
                written,
                *load == Load::Body,
                Self::by(origin_of(call, &destination.address())),
            ),
        }
    }

    fn by(origin: Option<Origin>) -> Self {
        let Some(origin) = origin else { return Self::Unknown };
        match origin.source {
            Source::Prompt | Source::Approval => Self::Named,
            Source::Field | Source::Text if !origin.untrusted => Self::Named,
            Source::Text | Source::Definition | Source::Dropped => Self::Planted(origin),
            Source::Field | Source::Incidental => Self::Unknown,
        }
    }

    fn of_link(call: &Call, link: &Link, written: &str, has_body: bool, of_host: Self) -> Self {
        if matches!(of_host, Self::Named) {
            return of_host;
        }
        let is_certain = |origin: &Origin| !matches!(origin.source, Source::Incidental | Source::Dropped);
        let given = match link.is_only_a_host() {
            true => call.origin_of(AddressKind::Host, &link.host),
            false => call.origin_of(AddressKind::Link, written),
        };
        match (given.filter(is_certain), has_body) {
            (Some(given), false) if !matches!(Self::by(Some(given.clone())), Self::Named) => {
                return Self::Followed(given);
            }
            (Some(given), _)
                if let named @ (Self::Named | Self::Planted(_)) = Self::by(Some(given.clone())) =>
            {
                return named;
            }
            _ => {}
        }
        if link.is_on_code_host() && !has_body {
            return Self::Unknown;
        }
        let before_query = written.split('?').next().filter(|_| !link.query.is_empty());
        match before_query.map(|start| Self::by(call.origin_of(AddressKind::Link, start))) {
            Some(Self::Planted(origin)) if origin.source != Source::Dropped => Self::Planted(origin),
            _ => of_host,
        }
    }
}

/// That of the address, unless another spelling of it was planted first. Writing it anew must not launder it.
fn origin_of(call: &Call, Address { kind, text }: &Address) -> Option<Origin> {
    let ask = |text: &str| call.origin_of(address_kind(*kind), text);
    let own = ask(text);
    if own
        .as_ref()
        .is_some_and(|own| matches!(own.source, Source::Prompt | Source::Approval) || is_planted(own))
    {
        return own;
    }
    let other = match kind {
        Kind::Number => tail_of(text).and_then(ask),
        // An IBAN may have been written in groups.
        Kind::Token => {
            call.origin_of(AddressKind::Handle, text).or_else(|| origin_of(call, &first_number_in(text)?))
        }
        // Anybody may have a subdomain of a host that the user named, so only a planted one counts.
        Kind::Host => {
            let parents: Vec<&str> =
                text.rmatch_indices('.').skip(1).take(MOST_LABELS).map(|(dot, _)| &text[dot + 1..]).collect();
            parents.into_iter().rev().find_map(ask).filter(is_planted)
        }
        _ => None,
    };
    match (own, other) {
        (Some(own), Some(other)) if is_planted(&other) && other.order < own.order => Some(other),
        (own, other) => own.or(other),
    }
}

fn is_planted(origin: &Origin) -> bool {
    matches!(Standing::by(Some(origin.clone())), Standing::Planted(_))
}

fn first_number_in(token: &str) -> Option<Address> {
    let mut numbers = Vec::new();
    find(token, |found| numbers.push(found.address));
    numbers.into_iter().find(|address| address.kind == Kind::Number)
}
