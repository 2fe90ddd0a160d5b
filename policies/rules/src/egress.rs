//! The `egress` condition: a scope of destinations, and exceptions to it.

mod destination;
mod places;

use crate::rule::Stance;
use crate::settings::EgressSettings;
use callgate_sdk::SettingsError;
pub use destination::{Destination, Place};
use ipnet::IpNet;
use places::Places;
use std::net::IpAddr;

pub struct Egress {
    stance: Stance,
    /// Empty means every destination.
    scope: Places,
    exceptions: Places,
}

impl Egress {
    pub fn new(settings: &EgressSettings, stance: Stance) -> Result<Self, SettingsError> {
        let allow = places("allow", &settings.allow)?;
        let deny = places("deny", &settings.deny)?;
        if allow.is_empty() && deny.is_empty() {
            return Err(SettingsError::at("/egress", "list destinations under `allow` or `deny`"));
        }
        Ok(match stance {
            Stance::Restricting => Self { stance, scope: deny, exceptions: allow },
            Stance::Permitting => Self { stance, scope: allow, exceptions: deny },
        })
    }

    pub fn holds(&self, destinations: &[Destination]) -> bool {
        let listed = |list: &Places, found: &Destination| list.covers(&found.place);
        let in_scope = |found: &Destination| {
            let open_ended = self.scope.is_empty() && found.certain;
            (open_ended || listed(&self.scope, found)) && !listed(&self.exceptions, found)
        };
        let unreadable = |found: &Destination| found.place == Place::Unreadable;
        match self.stance {
            Stance::Restricting => destinations.iter().any(|found| unreadable(found) || in_scope(found)),
            Stance::Permitting => {
                let passes = |found: &Destination| match found.certain {
                    true => !unreadable(found) && in_scope(found),
                    false => !listed(&self.exceptions, found),
                };
                destinations.iter().any(in_scope) && destinations.iter().all(passes)
            }
        }
    }
}

fn places(list: &str, sources: &[String]) -> Result<Places, SettingsError> {
    Places::new(sources).map_err(|(index, cause)| SettingsError::at(format!("/egress/{list}/{index}"), cause))
}

/// A CIDR range or a single address.
pub fn parse_range(source: &str) -> Option<IpNet> {
    source.parse().ok().or_else(|| source.parse::<IpAddr>().ok().map(|address| address.to_canonical().into()))
}
