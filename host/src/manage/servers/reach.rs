//! What confined servers have reached, and the sandbox that would fit each.

mod proposal;
pub mod recorder;

use crate::api::error::{ApiResult, invalid};
use crate::api::servers::confinement::{HostView, ReachView, RefusalView, SandboxView};
use crate::base::clock::timestamp;
use crate::base::config::{Config, Grants, Network, SandboxConfig, ServerConfig};
use crate::manage::Context;
use crate::manage::servers::find_server;
use crate::proxy::code::Packaged;
use crate::proxy::confinement::Support;
use crate::proxy::confinement::needs::missing_grants;
use crate::proxy::confinement::surroundings::program_of;
use crate::state::store::reach::Grant;

pub async fn reach(context: &Context, name: &str) -> ApiResult<ReachView> {
    let server = find_server(context, name)?;
    if server.config.command.is_none() {
        return Err(invalid(format!("server {name} runs elsewhere, so it has no sandbox")));
    }
    context.reach.store_pending().await?;
    let record = context.store.state().reach.get(name).cloned().unwrap_or_default();
    let places = |is_written| {
        record.places.iter().filter(move |(_, own)| **own == is_written).map(|(place, _)| place.clone())
    };
    let is_granted_since = |grant: &Grant| {
        server.config.sandbox_grants().is_some_and(|grants| with_grant(grants.clone(), grant) == grants)
    };
    let standing = record.refusals.iter().filter(|(refusal, seen)| {
        let was_reached_since =
            record.hosts.get(&refusal.target).is_some_and(|reached| reached.last_at >= seen.last_at);
        !was_reached_since && !refusal.grant.as_ref().is_some_and(is_granted_since)
    });
    Ok(ReachView {
        id: name.to_owned(),
        sandbox: SandboxView::of(&server.config),
        hosts: (record.hosts.iter())
            .map(|(host, seen)| HostView {
                host: host.clone(),
                first_at: timestamp(seen.first_at),
                last_at: timestamp(seen.last_at),
            })
            .collect(),
        refusals: standing
            .map(|(refusal, seen)| RefusalView {
                attempt: refusal.attempt,
                target: refusal.target.clone(),
                grant: refusal
                    .grant
                    .as_ref()
                    .map(|grant| line_for(&server.config, std::slice::from_ref(grant))),
                first_at: timestamp(seen.first_at),
                last_at: timestamp(seen.last_at),
            })
            .collect(),
        read: places(false).collect(),
        written: places(true).collect(),
        proposal: proposal::propose(&server.config, &record, &context.config()),
    })
}

/// What is less confined than it could be, and the grants that servers evidently lack.
pub fn warnings(config: &Config) -> Vec<String> {
    let children = || config.servers.iter().filter(|(_, server)| server.enabled && server.command.is_some());
    let has_sandboxes = children().any(|(_, server)| server.sandbox != SandboxConfig::Off);
    let of_machine = Support::known().filter(|_| has_sandboxes).and_then(Support::warning);
    let of_server = |(name, server): (&String, &ServerConfig)| {
        let missing: Vec<_> = missing_grants(server, config).into_iter().map(Grant::Allow).collect();
        let names: Vec<_> = missing.iter().map(Grant::entry).collect();
        match server.sandbox {
            SandboxConfig::Off => Some(format!(
                "server {name} has `sandbox = false`, so it can read the gateway's keys and your credentials"
            )),
            _ if missing.is_empty() => None,
            _ => Some(format!(
                "server {name} seems to need {}, which its sandbox hides; to grant that, put {} in [servers.{name}]",
                names.join(" and "),
                line_for(server, &missing)
            )),
        }
    };
    let of_code = children().filter_map(|(name, server)| {
        let runner = wrapped_runner(server, config)?;
        Some(format!(
            "server {name} starts {runner} through another command, so its code is not pinned; make {runner} its `command`, or set `pin = false`"
        ))
    });
    of_machine.into_iter().chain(children().filter_map(of_server)).chain(of_code).collect()
}

fn wrapped_runner(server: &ServerConfig, config: &Config) -> Option<String> {
    let outer = program_of(config, server.command.as_ref()?, &server.args, server.cwd.as_deref());
    let inner =
        outer.commands().into_iter().filter(|inner| inner.path != outer.path && server.pin != Some(false));
    let mut runners = inner.filter(|inner| {
        !matches!(
            Packaged::of(&inner.path.to_string_lossy(), &inner.args, None, inner.folder.as_deref()),
            Ok(None)
        )
    });
    Some(runners.next()?.path.file_name()?.to_string_lossy().into_owned())
}

pub async fn warnings_with_no_gateway(config: &Config) -> Vec<String> {
    if config.servers.values().any(|server| server.command.is_some()) {
        Support::of_machine(&crate::engine::sandbox::Sandbox::own_program()).await;
    }
    warnings(config)
}

/// The server's `sandbox` key with these grants added.
fn line_for(server: &ServerConfig, grants: &[Grant]) -> String {
    format!(
        "sandbox = {}",
        grants.iter().fold(server.sandbox_grants().unwrap_or_default(), with_grant).to_toml()
    )
}

fn with_grant(mut grants: Grants, grant: &Grant) -> Grants {
    let list = match grant {
        Grant::Read(_) => grants.read.get_or_insert_default(),
        Grant::Write(_) => grants.write.get_or_insert_default(),
        Grant::Allow(_) => &mut grants.allow,
        Grant::Network(any) if any == Network::ANY => {
            return Grants { network: Some(Network::Any), ..grants };
        }
        Grant::Network(_) => match grants.network.get_or_insert(Network::Hosts(Vec::new())) {
            Network::Hosts(hosts) => hosts,
            Network::Any => return grants,
        },
    };
    let entry = grant.entry().to_owned();
    if !list.contains(&entry) {
        list.push(entry);
    }
    grants
}
