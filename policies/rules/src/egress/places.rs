//! A list of hosts, domains and address ranges. A lookup is a binary search, however long the list.

use super::{Place, parse_range};
use crate::glob::Glob;
use ipnet::IpNet;
use std::net::{IpAddr, Ipv4Addr};

#[derive(Default)]
pub struct Places {
    /// Sorted, and none overlaps another.
    ranges: Vec<IpNet>,
    /// Sorted. `*.example.org` is here as `.example.org`, among the domains.
    hosts: Vec<Box<str>>,
    domains: Vec<Box<str>>,
    other_globs: Vec<Glob>,
}

impl Places {
    /// A fault comes with the index of its entry.
    pub fn new(sources: &[String]) -> Result<Self, (usize, String)> {
        let mut places = Self::default();
        for (index, source) in sources.iter().enumerate() {
            places.add(source).map_err(|cause| (index, cause))?;
        }
        places.ranges = IpNet::aggregate(&places.ranges);
        places.ranges.sort_unstable_by_key(IpNet::network);
        places.hosts.sort_unstable();
        places.domains.sort_unstable();
        Ok(places)
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
            && self.hosts.is_empty()
            && self.domains.is_empty()
            && self.other_globs.is_empty()
    }

    pub fn covers(&self, place: &Place) -> bool {
        match place {
            Place::Address(address) => {
                self.has_address(*address) || self.other_globs.iter().any(|glob| glob.source() == "*")
            }
            Place::Name(name) => {
                let is_local = name == "localhost" || name.ends_with(".localhost");
                is_local && self.has_address(Ipv4Addr::LOCALHOST.into())
                    || has(&self.hosts, name)
                    || name.match_indices('.').any(|(dot, _)| has(&self.domains, &name[dot..]))
                    || self.other_globs.iter().any(|glob| glob.matches(name))
            }
            Place::Unreadable => false,
        }
    }

    fn has_address(&self, address: IpAddr) -> bool {
        let not_after = &self.ranges[..self.ranges.partition_point(|range| range.network() <= address)];
        not_after.last().is_some_and(|range| range.contains(&address))
    }

    fn add(&mut self, source: &str) -> Result<(), String> {
        if let Some(range) = parse_range(source) {
            self.ranges.push(range);
            return Ok(());
        }
        let (wildcard, name) = source.strip_prefix("*.").map_or(("", source), |name| ("*.", name));
        let Ok(url::Host::Domain(name)) = url::Host::parse(name) else {
            return Err(format!(
                "`{source}` is no host name, `*.domain` or address range; leave out scheme, port and path"
            ));
        };
        let name = name.trim_end_matches('.');
        match (Glob::new(name).is_ok_and(|glob| glob.exact().is_some()), wildcard) {
            (true, "") => self.hosts.push(name.into()),
            (true, _) => self.domains.push(format!(".{name}").into()),
            (false, _) => self.other_globs.push(Glob::new(&format!("{wildcard}{name}"))?),
        }
        Ok(())
    }
}

fn has(sorted: &[Box<str>], name: &str) -> bool {
    sorted.binary_search_by(|known| (**known).cmp(name)).is_ok()
}
