//! `callgate server lock`, and probing without a gateway.

use crate::api::servers::ServerView;
use crate::base::config::Config;
use crate::base::config::lock::Lock;
use crate::base::egress::Egress;
use crate::cli::api::{Api, segment};
use crate::cli::output::{self, BOLD, paint, safe};
use crate::cli::{Global, Outcome};
use crate::manage::access::secrets;
use crate::manage::servers::logins::keeper::Keeper;
use crate::proxy::upstream::{Launch, Upstream, UpstreamServices};
use anyhow::{Context, Result, anyhow};
use callgate_core::baseline::diff::diff;
use callgate_core::baseline::{Definitions, Lens};
use callgate_core::mcp::Revision;
use serde_json::json;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(clap::Args)]
pub struct LockCommand {
    /// [default: the config's `lock`, or callgate.lock beside the config]
    file: Option<PathBuf>,
    /// Write nothing, and fail if a live server differs from the file
    #[arg(long)]
    check: bool,
}

impl LockCommand {
    pub async fn run(self, global: &Global) -> Outcome {
        let config = global.load()?;
        let path =
            self.file.or(config.lock.clone()).unwrap_or_else(|| config.source.folder().join("callgate.lock"));
        let locked = (self.check || path.exists())
            .then(|| Lock::read(&path))
            .transpose()?
            .map(|lock| lock.servers)
            .unwrap_or_default();
        let mut live = BTreeMap::new();
        match Api::if_running(global, &config)? {
            Some(api) => {
                let api = if self.check || config.lock.is_none() { &api } else { api.for_a_person()? };
                for ServerView { name, enabled, .. } in api.list("mcp_servers").await?.items()? {
                    // A server that is switched off keeps its entry.
                    let definitions = match enabled {
                        true => Some(
                            api.post(&format!("mcp_servers/{}/definitions", segment(&name)), &json!({}))
                                .await?
                                .read()?,
                        ),
                        false => locked.get(&name).map(|kept| Definitions::clone(kept)),
                    };
                    live.extend(definitions.map(|definitions| (name, definitions)));
                }
            }
            None => {
                let off = locked
                    .iter()
                    .filter(|(name, _)| config.servers.get(*name).is_some_and(|server| !server.enabled));
                live.extend(off.map(|(name, kept)| (name.clone(), Definitions::clone(kept))));
                for (name, found) in probe_directly(&config, &locked).await? {
                    live.insert(
                        name.clone(),
                        found.map_err(|cause| anyhow!("server {name} did not answer: {cause}"))?,
                    );
                }
            }
        }

        let nothing = Definitions::empty(Revision::LEGACY);
        let mut differences = BTreeMap::new();
        for name in live.keys().chain(locked.keys()) {
            let changes = diff(
                locked.get(name).map_or(&nothing, |old| old),
                live.get(name).unwrap_or(&nothing),
                &lens(&config, name),
            );
            if !changes.is_empty() || live.contains_key(name) != locked.contains_key(name) {
                differences.insert(name.clone(), changes);
            }
        }
        if !self.check {
            // An entry that differs only in what is ignored stays as it was reviewed.
            live.extend(
                locked
                    .iter()
                    .filter(|(name, _)| !differences.contains_key(*name))
                    .map(|(name, kept)| (name.clone(), Definitions::clone(kept))),
            );
            std::fs::write(&path, Lock::new(live).text())
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        if global.json {
            output::json_of(&json!({ "file": path, "differences": differences }))?;
        } else {
            for (name, changes) in
                differences.iter().filter(|(name, _)| self.check || locked.contains_key(*name))
            {
                say!("{} differs from the lock file", paint(BOLD, name));
                super::print_changes(changes);
            }
            match (self.check, differences.len()) {
                (false, _) => say!("Wrote {}.", safe(path.display())),
                (true, 0) => say!("Every server matches {}.", safe(path.display())),
                (true, count) => say!(
                    "\n{count} server(s) differ. If the changes are wanted, run `callgate server lock` and commit the file."
                ),
            }
        }
        Ok(!self.check || differences.is_empty())
    }
}

fn lens(config: &Config, name: &str) -> Lens {
    config
        .servers
        .get(name)
        .map(|server| Lens { tools: server.tools.clone(), ignore: server.ignore.clone(), ..Lens::default() })
        .unwrap_or_default()
}

/// Starts each enabled server of the file, reads its definitions and stops it. No baseline is taken.
/// Each is asked in the revision of its entry in `known`.
pub async fn probe_directly(
    config: &Config,
    known: &BTreeMap<String, Arc<Definitions>>,
) -> Result<BTreeMap<String, Result<Definitions>>> {
    config.check_variables()?;
    let needs_store = config
        .servers
        .values()
        .flat_map(|server| server.templates())
        .any(|(_, text)| text.contains("${secret:"));
    let logs_in = config.servers.values().any(|server| server.logs_in());
    let store = match logs_in || needs_store && crate::state::workspace::exists(config) {
        true => Some(crate::state::workspace::open(config).await?.1),
        false => None,
    };
    let state = store.as_ref().map(|store| store.state()).unwrap_or_default();
    let unused_key = Arc::new(crate::base::seal::Key::new([0; 32]));
    let key = store.as_ref().map_or(&unused_key, |store| &store.key);
    let egress = Egress::new(config.ca_file.as_deref())?;
    let logins = store.as_ref().map(|store| Keeper::new(store, &egress) as _);
    let services = UpstreamServices::new(egress, logins);
    let tasks = services.tasks.clone();
    let probe = async |name: &String, server| {
        let launch = Launch::declared(server, config, &|secret| secrets::open(&state, key, secret))?;
        let upstream = Upstream::new(
            name.as_str().into(),
            launch,
            known.get(name).map(|known| known.revision),
            services.clone(),
            None,
        );
        let found = upstream.probe(tokio::time::Instant::now()).await;
        upstream.stop(true);
        found
            .map(|found| lens(config, name).narrow(Definitions::clone(&found)))
            .map_err(|outage| anyhow!("{outage}"))
    };
    let enabled = config.servers.iter().filter(|(_, server)| server.enabled);
    let found = futures_util::future::join_all(
        enabled.map(async |(name, server)| (name.clone(), probe(name, server).await)),
    )
    .await;
    tasks.close();
    tasks.wait().await;
    Ok(found.into_iter().collect())
}
