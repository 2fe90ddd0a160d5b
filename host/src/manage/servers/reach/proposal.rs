//! The declared sandbox that fits what a server has done.

use crate::base::config::{Config, Grants, Isolation, Network, ServerConfig};
use crate::proxy::confinement::names::companions_of;
use crate::proxy::confinement::places::{Homes, paths_in, resolved};
use crate::proxy::confinement::surroundings::{expanded, program_of};
use crate::proxy::confinement::{Level, OwnCode, Support};
use crate::state::store::reach::ReachRecord;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

const PROJECT: &str = "${project}";

/// What it was refused is left out, since that is as likely to be an attack as a need.
pub fn propose(server: &ServerConfig, record: &ReachRecord, config: &Config) -> Grants {
    let earlier = server.sandbox_grants().unwrap_or_default();
    let place = |entry: &str| match entry.starts_with(PROJECT) {
        true => PathBuf::from(entry),
        false => resolved(&config.source.resolve(Path::new(&expanded(config, entry)))),
    };
    let recorded = |is_written: bool| {
        let entries =
            record.places.iter().filter(move |(_, own)| **own == is_written).map(|(entry, _)| entry);
        entries.filter(|entry| entry.starts_with(PROJECT) || place(entry).exists()).cloned()
    };
    let project = (server.isolation == Isolation::Project).then(|| PROJECT.to_owned());
    let written = earlier
        .write
        .clone()
        .into_iter()
        .flatten()
        .chain(project)
        .chain(named_places(server, config))
        .chain(recorded(true));
    let outermost = |entries: BTreeSet<String>, wider: &[String]| -> Vec<String> {
        let is_within = |entry: &String, other: &String| place(entry).starts_with(place(other));
        let is_companion =
            |entry: &String| entries.iter().any(|other| companions_of(&place(other)).contains(&place(entry)));
        let is_covered = |entry: &String| {
            let has_outer =
                entries.iter().any(|other| is_within(entry, other) && place(entry) != place(other));
            has_outer || wider.iter().any(|other| is_within(entry, other))
        };
        entries.iter().filter(|entry| !is_covered(entry) && !is_companion(entry)).cloned().collect()
    };
    let write = outermost(written.collect(), &earlier.allow);
    let read = earlier.read.clone().into_iter().flatten().chain(recorded(false));
    let read = outermost(read.collect(), &[write.clone(), earlier.allow.clone()].concat());
    Grants {
        read: Some(read).filter(|read| !read.is_empty()),
        write: Some(write).filter(|write| !write.is_empty()),
        network: Some(network(record, &earlier)),
        allow: earlier.allow,
    }
}

/// What its arguments and variables name, apart from its code. A file that is not there yet takes its folder.
fn named_places(server: &ServerConfig, config: &Config) -> Vec<String> {
    // A relative path lies in the project, if that is where it starts.
    let starts_in_project =
        server.isolation == Isolation::Project && server.cwd.as_ref().is_none_or(|cwd| cwd.contains(PROJECT));
    let is_elsewhere = |word: &&String| {
        !word.contains(PROJECT)
            && (!starts_in_project
                || word.rsplit('=').next().is_some_and(|value| value.starts_with(['/', '~', '$'])))
    };
    let args: Vec<_> = server.args.iter().filter(is_elsewhere).cloned().collect();
    let program =
        program_of(config, server.command.as_deref().unwrap_or_default(), &args, server.cwd.as_deref());
    let code = OwnCode::of(&program, None);
    let homes = Homes::of_user_and(None);
    let shared = homes.shared();
    let guarded =
        [homes.hidden(), homes.read_only(&[], &[]), config.files(), vec![config.data_dir.clone()]].concat();
    let values =
        server.env.iter().filter(|(name, _)| !crate::base::config::BASE_ENVIRONMENT.contains(&name.as_str()));
    let in_variables = values.flat_map(|(_, value)| paths_in(&expanded(config, value)));
    let in_arguments =
        program.named_paths().into_iter().chain(program.args.iter().flat_map(|word| paths_in(word)));
    let named = in_arguments.chain(in_variables).map(|path| resolved(&path));
    let own = named.filter(|path| {
        !code.files().any(|file| file == path) && !guarded.iter().any(|place| path.starts_with(place))
    });
    let grantable = own.filter_map(|path| {
        let is_narrow =
            |folder: &&Path| folder.is_dir() && !shared.iter().any(|shared| shared.starts_with(folder));
        let folder = path.parent().filter(|_| !path.exists()).filter(is_narrow);
        folder.map(Path::to_owned).or(path.exists().then_some(path))
    });
    grantable.map(|path| homes.abbreviate(&path).replace("${", "$${")).collect()
}

/// Without namespaces a server's own lookups cannot be limited, and it needs them to reach a name.
fn network(record: &ReachRecord, earlier: &Grants) -> Network {
    let is_near =
        |host: &String| host.parse::<std::net::SocketAddr>().is_ok_and(|address| address.ip().is_loopback());
    let has_names = Support::known().is_some_and(|support| support.level == Level::Namespaces);
    if !has_names && !record.hosts.keys().all(is_near) {
        return Network::Any;
    }
    let granted = if let Some(Network::Hosts(hosts)) = &earlier.network { hosts.clone() } else { Vec::new() };
    let contacted = record.hosts.keys().map(|host| host.strip_suffix(":443").unwrap_or(host).to_owned());
    Network::Hosts(granted.into_iter().chain(contacted).collect::<BTreeSet<_>>().into_iter().collect())
}
