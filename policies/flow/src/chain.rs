//! Why one destination holds a call, as the steps that led to it.

use crate::destination::{Destination, Load, Sending};
use crate::standing::{Standing, address_kind};
use callgate_addresses::{Address, Kind};
use callgate_sdk::{Call, Origin, Source};
use std::collections::BTreeSet;

/// A longer body is searched once for all recipients, so none of them is excused as its sender.
const MOST_SEARCHED_BYTES: usize = 1 << 20;

pub struct Chain {
    address: Address,
    cause: Cause,
}

enum Cause {
    Planted { supplier: Origin, passage: Option<Origin> },
    Leak { passage: Origin, untrusted: Origin },
}

pub fn all_of(call: &Call, sending: &Sending) -> Vec<Chain> {
    let Sending { destinations, body, names } = sending;
    let for_anybody =
        (body.len() * destinations.len() > MOST_SEARCHED_BYTES).then(|| call.private_passage(body, None));
    let passage_to = |destination: &Destination| {
        let address = destination.address();
        let recipient = Some((address_kind(address.kind), address.text.as_str()));
        let in_body = || for_anybody.clone().unwrap_or_else(|| call.private_passage(body, recipient));
        match destination {
            Destination::Address(Address { kind: Kind::Host, text }) => {
                call.private_passage(text, None).or_else(in_body)
            }
            Destination::Address(_) => in_body(),
            Destination::Link { written, load, .. } => call
                .private_passage(carried_by(written), recipient)
                .or_else(|| (*load != Load::Nothing).then(in_body).flatten()),
        }
    };
    let leak =
        |passage: Option<Origin>| Some(Cause::Leak { passage: passage?, untrusted: call.untrusted_read()? });
    let mut shown = BTreeSet::new();
    let chain = |destination: &Destination| {
        let cause = match Standing::of(call, destination) {
            Standing::Named => None,
            Standing::Planted(supplier) => {
                Some(Cause::Planted { supplier, passage: passage_to(destination) })
            }
            // A tool may have built the link from what was read before.
            Standing::Followed(given) => {
                leak(passage_to(destination).filter(|passage| is_earlier(passage, &given)))
            }
            Standing::Unknown => call.untrusted_read().and_then(|_| leak(passage_to(destination))),
        };
        Some(Chain { cause: cause?, address: destination.address() })
    };
    let planted_names = names.iter().filter(|name| matches!(Standing::of(call, name), Standing::Planted(_)));
    destinations
        .iter()
        .chain(planted_names)
        .filter_map(chain)
        .filter(|chain| shown.insert(chain.address.clone()))
        .collect()
}

fn is_earlier(passage: &Origin, link: &Origin) -> bool {
    !matches!(passage.source, Source::Incidental | Source::Dropped) && passage.order < link.order
}

/// All of a link but a short host, which many private texts would have too.
fn carried_by(link: &str) -> &str {
    let rest = link.split_once("://").map_or(link, |(_, rest)| rest);
    let host = rest.split(['/', '?']).next().unwrap_or_default();
    let may_spell_data =
        host.contains('@') || host.split('.').any(|label| label.len() >= 20) || host.len() > 48;
    if may_spell_data { rest } else { &rest[host.len()..] }
}

impl Chain {
    pub fn rule(&self) -> &'static str {
        match self.cause {
            Cause::Planted { .. } => "planted-address",
            Cause::Leak { .. } => "private-to-stranger",
        }
    }

    pub fn reason(&self) -> String {
        let address = &self.address.text;
        match &self.cause {
            Cause::Planted { supplier, .. } => {
                format!("it sends to an address that the user did not name: {}", supplied(supplier, address))
            }
            Cause::Leak { passage, untrusted } => format!(
                "it sends {} to {address}, which the user did not name, after `{}` returned untrusted content",
                carried(passage),
                untrusted.tool
            ),
        }
    }

    /// The findings, in the order in which things happened. They name nothing that a later read would change.
    pub fn report(&self, call: &Call) {
        let address = &self.address.text;
        let (passage, middle) = match &self.cause {
            Cause::Planted { supplier, passage } => (passage.as_ref(), supplied(supplier, address)),
            Cause::Leak { passage, .. } => {
                (Some(passage), format!("untrusted content was read, and nobody named {address}"))
            }
        };
        if let Some(read) = passage.filter(|passage| !passage.tool.is_empty()) {
            call.report("chain.read", &format!("read `{}`", read.tool));
        }
        call.report("chain.address", &middle);
        let what = passage.map_or(String::new(), |passage| format!(" {}", carried(passage)));
        call.report("chain.send", &format!("now `{}` sends{what} to {address}", call.tool));
        call.name_if_approved(address_kind(self.address.kind), address);
    }
}

fn supplied(Origin { source, tool, .. }: &Origin, address: &str) -> String {
    match source {
        Source::Definition => format!("the definition of `{tool}` supplied {address}"),
        Source::Dropped => {
            format!("more was read than the ledger holds, so untrusted text may have supplied {address}")
        }
        _ => format!("`{tool}` supplied {address}"),
    }
}

fn carried(passage: &Origin) -> String {
    match passage.source {
        Source::Incidental => "a secret".to_owned(),
        Source::Dropped => "text that may be private".to_owned(),
        _ => format!("text from `{}`", passage.tool),
    }
}
