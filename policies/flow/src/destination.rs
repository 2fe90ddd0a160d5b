//! Where a call sends, and what.

use callgate_addresses::{Address, Found, Kind, Link, find};

pub enum Destination {
    Address(Address),
    Link {
        link: Link,
        written: String,
        /// More is sent to it than the link itself.
        has_body: bool,
    },
}

/// One request or message. A script may make several.
#[derive(Default)]
pub struct Sending {
    pub destinations: Vec<Destination>,
    pub body: String,
    /// Names beside the destinations, such as a user's. Most are no address, so one counts only if it was planted.
    pub names: Vec<Destination>,
}

impl Destination {
    pub fn link(written: &str, has_body: bool) -> Option<Self> {
        Link::parse(written).map(|link| Self::Link { link, written: written.to_owned(), has_body })
    }

    /// Those that a value names. Only under a recipient's key do numbers and names count.
    pub fn of_value(value: &str, is_recipient: bool) -> Vec<Self> {
        let value = value.trim();
        if value.split_once("://").is_some_and(|(scheme, _)| !scheme.contains(char::is_whitespace)) {
            return Self::link(value, true).into_iter().collect();
        }
        let mut all = Vec::new();
        find(value, |found| all.push(found));
        let is_within = |inner: &Found, outer: &Found| {
            let is_weaker = rank(inner.address.kind) > rank(outer.address.kind)
                || inner.address.kind == outer.address.kind
                    && outer.address.text.len() > inner.address.text.len();
            is_weaker && outer.range.start < inner.range.end && inner.range.start < outer.range.end
        };
        // What overlaps an address stands near it in the list.
        let neighbours = |index: usize| &all[index.saturating_sub(8)..all.len().min(index + 8)];
        let outermost = all
            .iter()
            .enumerate()
            .filter(|(index, inner)| !neighbours(*index).iter().any(|outer| is_within(inner, outer)));
        let destination = |found: &Found| match found.address.kind {
            Kind::Link if is_recipient => Self::link(&value[found.range.clone()], true),
            Kind::Mail if is_recipient || is_list_of_mailboxes(value) => {
                Some(Self::Address(found.address.clone()))
            }
            _ => is_recipient.then(|| Self::Address(found.address.clone())),
        };
        outermost.filter_map(|(_, found)| destination(found)).collect()
    }

    /// What a reviewer is shown, and what their approval names. A link's path may hold private text.
    pub fn address(&self) -> Address {
        match self {
            Self::Address(address) => address.clone(),
            Self::Link { link, .. } => match link.repository() {
                Some(repository) => Address::new(Kind::Repository, &repository),
                None => Address { kind: Kind::Host, text: link.host.clone() },
            },
        }
    }

    pub fn spellings(&self) -> Vec<Address> {
        let mut spellings = vec![self.address()];
        if let Self::Link { link, .. } = self {
            spellings.push(Address { kind: Kind::Link, text: link.whole() });
            spellings.push(Address { kind: Kind::Host, text: link.host.clone() });
        }
        spellings
    }
}

/// Of two that overlap, the lower is the address.
fn rank(kind: Kind) -> u8 {
    match kind {
        Kind::Mail => 0,
        Kind::Link => 1,
        Kind::Host => 2,
        Kind::Repository | Kind::Handle => 3,
        Kind::Token => 4,
        Kind::Number => 5,
    }
}

fn is_list_of_mailboxes(value: &str) -> bool {
    let is_mailbox =
        |item: &str| item.contains('@') && (item.ends_with('>') || !item.contains(char::is_whitespace));
    value.split([',', ';']).map(str::trim).all(|item| item.is_empty() || is_mailbox(item))
}
