//! How much of a workspace's live tools a pack's rules reach, and which bindings would reach more.

use crate::api::packs::{Fit, ServerFit};
use crate::base::config::Config;
use crate::engine::packs::Manifest;
use crate::manage::policies::revisions::Loaded;
use crate::manage::servers::launch::server_configs;
use crate::state::store::State;
use callgate_core::globs::Globs;
use std::collections::BTreeMap;

impl Fit {
    pub(crate) fn of(manifest: &Manifest, loaded: &Loaded, config: &Config, state: &State) -> Self {
        let interest = &loaded.guest.described.interest;
        let mut globs: Vec<String> = interest.rules.iter().map(|cover| cover.tools.clone()).collect();
        if globs.is_empty() {
            globs.clone_from(&interest.tools);
        }
        let compiled = |keeps: &dyn Fn(&String) -> bool| {
            Globs::try_from(globs.iter().filter(|glob| keeps(glob)).cloned().collect::<Vec<_>>())
                .unwrap_or_default()
        };
        let all = compiled(&|_| true);
        let bind = loaded.draft.spec.pack.as_ref().map(|pack| &pack.bind);
        let live: BTreeMap<_, _> = server_configs(config, state)
            .map(|(name, _)| (name, state.servers.get(name).and_then(|record| record.pin.baseline())))
            .collect();
        let tools =
            |server: &str| live.get(server).copied().flatten().into_iter().flat_map(|pinned| &pinned.tools);
        let count = |server: &str, seen_as: &str, globs: &Globs| {
            tools(server).filter(|tool| globs.matches(&format!("{seen_as}.{}", tool.name))).count()
        };
        let seen_as = |server: &'_ str| {
            let binding =
                bind.into_iter().flatten().find(|(_, bound)| bound.iter().any(|bound| bound == server));
            binding.map_or(server.to_owned(), |(expected, _)| expected.clone())
        };

        let mut servers = BTreeMap::new();
        for expected in manifest.servers.keys() {
            let bound: Vec<_> = live
                .keys()
                .filter(|server| seen_as(server) == *expected)
                .map(|server| server.to_string())
                .collect();
            let covered_tools = bound.iter().map(|server| count(server, expected, &all)).sum();
            servers.insert(expected.clone(), ServerFit { bound, covered_tools, suggested: Vec::new() });
        }
        // A rule for every tool of a server, or for every server, says nothing about which one is meant.
        let telling = |name: &str| {
            compiled(&|glob| {
                let matches =
                    |tool: &str| Globs::try_from(vec![glob.clone()]).is_ok_and(|glob| glob.matches(tool));
                !glob.starts_with('*') && !matches(&format!("{name}.\u{1}"))
            })
        };
        let telling: Vec<_> = manifest.servers.keys().map(|name| (name, telling(name))).collect();
        for server in live.keys().filter(|server| !manifest.servers.contains_key(&seen_as(server))) {
            let likeness = |(name, globs): &(&String, Globs)| {
                count(server, name, globs) + 2 * usize::from(server.to_lowercase().contains(name.as_str()))
            };
            let best = telling
                .iter()
                .filter(|expected| likeness(expected) > 0)
                .max_by_key(|expected| likeness(expected));
            if let Some(fit) = best.and_then(|(name, _)| servers.get_mut(*name)) {
                fit.suggested.push(server.to_string());
            }
        }

        let covered_tools = live.keys().map(|server| count(server, &seen_as(server), &all)).sum();
        let is_unprobed = |server: &str| live.get(server).is_some_and(Option::is_none);
        let may_match = match servers.is_empty() {
            true => {
                covered_tools > 0
                    || live.keys().any(|server| is_unprobed(server))
                    || all.matches("agent.")
                    || globs.iter().any(|glob| glob.starts_with("agent."))
            }
            false => servers
                .values()
                .any(|fit| fit.covered_tools > 0 || fit.bound.iter().any(|name| is_unprobed(name))),
        };
        let stray = bind.into_iter().flatten().find_map(|(expected, bound)| {
            let missing = bound.iter().find(|server| !live.contains_key(server.as_str()));
            (!manifest.servers.contains_key(expected))
                .then(|| format!("it expects no server {expected}"))
                .or(missing.map(|server| format!("there is no server {server} to bind")))
        });
        let expected = manifest.servers.keys().cloned().collect::<Vec<_>>().join(", ");
        let nothing = match expected.is_empty() {
            true => "it would match no live tool".to_owned(),
            false => {
                format!("it would match no live tool until a server is bound to what it expects: {expected}")
            }
        };
        let live_tools = live.keys().map(|server| tools(server).count()).sum();
        Self { live_tools, covered_tools, servers, fault: stray.or((!may_match).then_some(nothing)) }
    }
}
