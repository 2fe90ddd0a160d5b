//! `callgate server lock`, and probing without a gateway.

use crate::api::servers::ServerView;
use crate::api::servers::confinement::UpgradeView;
use crate::base::config::Config;
use crate::base::config::lock::Lock;
use crate::base::egress::Egress;
use crate::cli::api::{Api, segment};
use crate::cli::output::{self, BOLD, paint, safe};
use crate::cli::{Global, Outcome};
use crate::engine::sandbox::Sandbox;
use crate::manage::access::secrets;
use crate::manage::servers::code::packaged;
use crate::manage::servers::logins::keeper::Keeper;
use crate::proxy::code::{CodeError, Pins};
use crate::proxy::upstream::{Launch, Upstream, UpstreamServices};
use anyhow::{Context, Result, anyhow};
use callgate_core::baseline::diff::diff;
use callgate_core::baseline::{Definitions, Lens};
use callgate_core::code::{CodePin, CodeRecord};
use callgate_core::mcp::Revision;
use parking_lot::Mutex;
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
        let Lock { servers: locked, code: locked_code, .. } =
            (self.check || path.exists()).then(|| Lock::read(&path)).transpose()?.unwrap_or_default();
        let mut code = locked_code.clone();
        let mut live = BTreeMap::new();
        match Api::if_running(global, &config)? {
            Some(api) => {
                let api = if self.check || config.lock.is_none() { &api } else { api.for_a_person()? };
                for ServerView { name, enabled, declared, .. } in api.list("mcp_servers").await?.items()? {
                    // A server that is switched off keeps its entry.
                    let definitions = match enabled {
                        true => Some(
                            api.post(&format!("mcp_servers/{}/definitions", segment(&name)), &json!({}))
                                .await?
                                .read()?,
                        ),
                        false => locked.get(&name).map(|kept| Definitions::clone(kept)),
                    };
                    if enabled && declared {
                        let view: UpgradeView =
                            api.get(&format!("mcp_servers/{}/rollback", segment(&name))).await?.read()?;
                        code.remove(&name);
                        code.extend(view.current.map(|pin| (name.clone(), pin)));
                    }
                    live.extend(definitions.map(|definitions| (name, definitions)));
                }
            }
            None => {
                let off = locked
                    .iter()
                    .filter(|(name, _)| config.servers.get(*name).is_some_and(|server| !server.enabled));
                live.extend(off.map(|(name, kept)| (name.clone(), Definitions::clone(kept))));
                for (name, found) in probe_directly(&config, &locked, &mut code).await? {
                    live.insert(
                        name.clone(),
                        found.map_err(|cause| anyhow!("server {name} did not answer: {cause}"))?,
                    );
                }
            }
        }

        code.retain(|name, _| live.contains_key(name));
        let is_same_code = |name: &String| match (locked_code.get(name), code.get(name)) {
            (Some(locked), Some(live)) => locked.is_same_code(live),
            // A lock file from before code was pinned still matches.
            (locked, _) => locked.is_none(),
        };
        let nothing = Definitions::empty(Revision::LEGACY);
        let mut differences = BTreeMap::new();
        for name in live.keys().chain(locked.keys()) {
            let changes = diff(
                locked.get(name).map_or(&nothing, |old| old),
                live.get(name).unwrap_or(&nothing),
                &lens(&config, name),
            );
            if !changes.is_empty()
                || live.contains_key(name) != locked.contains_key(name)
                || !is_same_code(name)
            {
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
            std::fs::write(&path, Lock::new(live, code.clone()).text())
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        if global.json {
            output::json_of(&json!({ "file": path, "differences": differences }))?;
        } else {
            for (name, changes) in
                differences.iter().filter(|(name, _)| self.check || locked.contains_key(*name))
            {
                say!("{} differs from the lock file", paint(BOLD, name));
                let pins = locked_code.get(name).zip(code.get(name));
                pins.iter().for_each(|(locked, live)| super::upgrade::print_parts(&locked.changes_to(live)));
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
/// Each is asked in the revision of its entry in `known`, and runs its code in `code`, which gains what was missing.
pub async fn probe_directly(
    config: &Config,
    known: &BTreeMap<String, Arc<Definitions>>,
    code: &mut BTreeMap<String, CodePin>,
) -> Result<BTreeMap<String, Result<Definitions>>> {
    config.check_variables()?;
    let needs_store = config
        .servers
        .values()
        .flat_map(|server| server.templates())
        .any(|(_, text)| text.contains("${secret:"));
    let logs_in = config.servers.values().any(|server| server.logs_in());
    let pins_code =
        config.servers.values().any(|server| packaged(server, config).is_ok_and(|code| code.is_some()));
    let store = match logs_in || (needs_store || pins_code) && crate::state::workspace::exists(config) {
        true => Some(crate::state::workspace::open(config).await?.1),
        false => None,
    };
    let state = store.as_ref().map(|store| store.state()).unwrap_or_default();
    let unused_key = Arc::new(crate::base::seal::Key::new([0; 32]));
    let key = store.as_ref().map_or(&unused_key, |store| &store.key);
    let egress = Egress::new(config.ca_file.as_deref())?;
    let logins = store.as_ref().map(|store| Keeper::new(store, &egress) as _);
    let stored = state.servers.iter().map(|(name, record)| (name.clone(), record.code.clone()));
    let pins = Arc::new(UnstoredPins(Mutex::new(stored.collect())));
    for (name, pin) in &*code {
        let mut records = pins.0.lock();
        let record = records.entry(name.clone()).or_default();
        // Only a lock file that the config names outranks the store.
        if config.lock.is_some() || record.current.is_none() {
            *record = record.replaced_by(pin.clone(), None);
        }
    }
    let services = UpstreamServices {
        logins,
        ..UpstreamServices::new(egress, Sandbox::own_program(), Arc::clone(&pins) as _)
    };
    services.confiner.follow(config).await;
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
    for (name, server) in config.servers.iter().filter(|(_, server)| server.enabled) {
        code.remove(name);
        let pin =
            pins.record(name).current.filter(|_| packaged(server, config).is_ok_and(|code| code.is_some()));
        code.extend(pin.map(|pin| (name.clone(), pin)));
    }
    Ok(found.into_iter().collect())
}

/// Pins that last for one command.
struct UnstoredPins(Mutex<BTreeMap<String, CodeRecord>>);

#[async_trait::async_trait]
impl Pins for UnstoredPins {
    fn record(&self, server: &str) -> CodeRecord {
        self.0.lock().get(server).cloned().unwrap_or_default()
    }

    async fn pin_first(&self, server: &str, found: CodePin) -> Result<CodePin, CodeError> {
        self.0.lock().entry(server.to_owned()).or_default().current = Some(found.clone());
        Ok(found)
    }
}
