//! Where a call sends, and what.

use callgate_addresses::{Address, Found, Kind, Link, find, is_scheme};

pub enum Destination {
    Address(Address),
    Link { link: Link, written: String, load: Load },
}

/// What goes to a link beside the link itself.
#[derive(Clone, Copy, PartialEq)]
pub enum Load {
    /// A message only shows it.
    Nothing,
    /// The call's other arguments, which are most likely only for the client.
    Options,
    Body,
}

/// One request or message. A script may make several.
#[derive(Default)]
pub struct Sending {
    pub destinations: Vec<Destination>,
    pub body: String,
    /// What may be a destination too, such as a user's name. Most are none, so one counts only if it was planted.
    pub names: Vec<Destination>,
}

impl Destination {
    /// Clients differ on whether a backslash ends the host, so such a link has both readings.
    pub fn link(written: &str, load: Load) -> Vec<Self> {
        let other_reading = written.contains('\\').then(|| written.replace('\\', "%5C"));
        let read = |reading: &str| {
            Link::parse(reading).map(|link| Self::Link { link, written: written.to_owned(), load })
        };
        [Some(written), other_reading.as_deref()].into_iter().flatten().filter_map(read).collect()
    }

    /// Those that a value names. Only under a recipient's key do numbers and names count.
    pub fn of_value(value: &str, is_recipient: bool) -> Vec<Self> {
        let value = value.trim();
        if value.split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme))
            && !value.contains([',', ';', '<'])
        {
            return Self::link(value, Load::Body);
        }
        // As in `mailto:` and `bitcoin:`.
        let is_uri = value.split_once(':').is_some_and(|(scheme, _)| {
            scheme.len() > 2 && scheme.bytes().all(|byte| byte.is_ascii_lowercase())
        });
        let is_recipient = is_recipient || is_uri && !value.contains(char::is_whitespace);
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
            Kind::Link if is_recipient => Self::link(&value[found.range.clone()], Load::Body).pop(),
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
