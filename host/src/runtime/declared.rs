//! What the config file declares, loaded and ready to be committed.

use crate::api::error::ApiResult;
use crate::base::config::lock::Lock;
use crate::base::config::{Config, ConfigError, SandboxConfig, ServerConfig};
use crate::manage::policies::modules::{DEFAULTS, Draft};
use crate::manage::policies::revisions;
use crate::manage::policies::revisions::{Loaded, dropping_unused_blobs};
use crate::manage::servers::code;
use crate::manage::servers::launch::server_configs;
use crate::manage::skills::scanning::sync_server_skill;
use crate::manage::{CONFIG, Context, packs};
use crate::state::store::{AuditAction, PolicyRecord, ServerRecord, Transaction, Workspace};
use callgate_core::baseline::Fingerprint;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const KEPT_CONFIGS: usize = 20;

/// What the file asks of one policy.
pub struct WantedPolicy {
    declared: bool,
    pub live: Option<Loaded>,
    pub candidate: Option<Loaded>,
}

pub struct WantedConfig {
    pub config: Arc<Config>,
    pub digest: String,
    pub lock: Option<Lock>,
    /// None to keep those in the store.
    pub policies: Option<BTreeMap<String, WantedPolicy>>,
    /// None at the start.
    pub earlier: Option<Arc<Config>>,
}

impl WantedConfig {
    /// Returns the servers whose baseline the lock file replaced.
    pub async fn commit(&self, context: &Context) -> ApiResult<Vec<String>> {
        let Self { config, digest, lock, policies, earlier } = self;
        let earlier = earlier.as_deref();
        let mut relocked = Vec::new();
        let decide = dropping_unused_blobs(|change| {
            let changed =
                policies.as_ref().map(|wanted| apply_policies(context, change, wanted)).unwrap_or_default();
            // A file that is not applied must not move the baselines under other replicas either.
            let is_applied = policies.is_some() || context.store.shared().is_none();
            relocked = apply_servers(change, config, lock.as_ref().filter(|_| is_applied));
            if policies.is_some() && context.store.shared().is_some() {
                note_applied(change, digest);
            }
            let file = config.source.path.display().to_string();
            let keys = earlier.map(|earlier| config.changed_keys(earlier));
            if earlier.is_some() || !changed.is_empty() {
                let action =
                    if earlier.is_some() { AuditAction::ConfigReload } else { AuditAction::ConfigLoad };
                change.audit(
                    CONFIG,
                    action,
                    &file,
                    json!({ "keys": keys.unwrap_or_default(), "policies": changed }),
                );
            }
            Ok(())
        });
        context.store.transact(decide).await?;
        Ok(relocked)
    }
}

pub async fn load_declared(
    context: &Context,
    config: &Config,
) -> Result<BTreeMap<String, WantedPolicy>, ConfigError> {
    let state = context.store.state();
    let mut drafts = Vec::new();
    for (name, policy) in &config.policies {
        let live = match (policy.enabled, &policy.pack) {
            (true, Some(_)) => Some(Box::pin(packs::declared_pack(context, name, policy, config)).await?),
            (enabled, _) => enabled.then(|| Draft::declared(name, policy, config)).transpose()?,
        };
        let candidate = live.as_ref().map(|live| live.candidate(name, policy, config)).transpose()?.flatten();
        drafts.push((name.as_str(), true, live, candidate));
    }
    let is_unclaimed = |name: &&str| {
        !config.policies.contains_key(*name) && state.policies.get(*name).is_none_or(|record| record.declared)
    };
    drafts.extend(
        DEFAULTS.into_iter().filter(is_unclaimed).map(|name| (name, false, Some(Draft::named(name)), None)),
    );
    let load = async |draft: Option<Draft>| match draft {
        Some(draft) => revisions::load(context, draft).await.map(Some),
        None => Ok(None),
    };
    let mut loading = Vec::new();
    for (name, declared, live, candidate) in drafts {
        loading.push(async move {
            Ok((
                name.to_owned(),
                WantedPolicy { declared, live: load(live).await?, candidate: load(candidate).await? },
            ))
        });
    }
    futures_util::future::try_join_all(loading).await.map(BTreeMap::from_iter)
}

/// Returns the new live revision of each policy that changed.
fn apply_policies(
    context: &Context,
    change: &mut Transaction,
    wanted: &BTreeMap<String, WantedPolicy>,
) -> BTreeMap<String, Option<u32>> {
    let left: BTreeSet<String> = change
        .policies
        .iter()
        .filter(|(name, record)| record.declared && !wanted.contains_key(*name))
        .map(|entry| entry.0.clone())
        .collect();
    left.iter().for_each(|name| _ = change.delete::<PolicyRecord>(name));
    let mut changed: BTreeMap<_, _> = left.into_iter().map(|name| (name, None)).collect();
    for (name, wanted) in wanted {
        let earlier = change.policies.get(name).cloned();
        let mut record = PolicyRecord {
            declared: wanted.declared,
            ..PolicyRecord::clone(&earlier.clone().unwrap_or_default())
        };
        record.live = wanted
            .live
            .as_ref()
            .map(|loaded| revisions::add_revision(context, change, name, &mut record, loaded, CONFIG, false));
        if wanted.candidate.is_some() || record.candidate_declared || record.live.is_none() {
            record.candidate = wanted.candidate.as_ref().map(|loaded| {
                revisions::add_revision(context, change, name, &mut record, loaded, CONFIG, true)
            });
            record.candidate_declared = record.candidate.is_some();
        }
        if earlier.as_deref() != Some(&record) {
            changed.insert(name.clone(), record.live);
            record.stamp = change.stamp(CONFIG, "changed it");
            change.put(name, record);
        }
    }
    changed
}

fn note_applied(change: &mut Transaction, digest: &str) {
    let Some(workspace) = change.workspace.get(Workspace::ID) else { return };
    let earlier = workspace.configs.iter().rev().filter(|known| *known != digest).take(KEPT_CONFIGS);
    let mut configs: Vec<_> = [digest.to_owned()].into_iter().chain(earlier.cloned()).collect();
    configs.reverse();
    if configs != workspace.configs {
        change.put(Workspace::ID, Workspace { configs, ..Workspace::clone(workspace) });
    }
}

/// Takes the lock file's baselines and scans what is new. Returns the servers whose baseline it replaced.
fn apply_servers(change: &mut Transaction, config: &Config, lock: Option<&Lock>) -> Vec<String> {
    let state = crate::state::store::State::clone(change);
    let mut relocked = Vec::new();
    for (name, own) in server_configs(config, &state) {
        apply_code(change, name, own, config, lock);
        audit_opting_out(change, name, own);
        let record = change.servers.get(name).cloned().unwrap_or_default();
        let lens = record.lens(own);
        let locked = lock.and_then(|lock| lock.servers.get(name));
        let mut repin = |pin, done: &str, action, detail| {
            let stamp = change.stamp(CONFIG, done);
            change.put(name, ServerRecord { pin, stamp, ..ServerRecord::clone(&record) });
            change.audit(CONFIG, action, name, detail);
        };
        if let Some((pin, locked)) = locked.and_then(|locked| Some((record.pin.lock(locked, &lens)?, locked)))
        {
            let detail = json!({ "digest": Fingerprint::of(locked, &lens).digest });
            repin(pin, "took its baseline from the lock file", AuditAction::ServerLock, detail);
            relocked.push(name.to_owned());
        } else if let Some(pin) = record.pin.unlock().filter(|_| lock.is_some() && locked.is_none()) {
            let detail = json!({ "cause": "the lock file does not list it" });
            repin(pin, "withdrew its approval", AuditAction::ServerPending, detail);
        }
        sync_server_skill(change, name, own);
    }
    relocked
}

/// Takes the lock file's pin, and forgets one that the config no longer asks for at all.
fn apply_code(
    change: &mut Transaction,
    name: &str,
    own: &ServerConfig,
    config: &Config,
    lock: Option<&Lock>,
) {
    let record = change.servers.get(name).cloned().unwrap_or_default();
    let locked = lock.and_then(|lock| lock.code.get(name));
    if record.code.current.is_none() && locked.is_none() {
        return;
    }
    match (code::packaged(own, config), locked) {
        (Ok(Some(packaged)), Some(locked))
            if locked.is_for(packaged.kind(), &packaged.request())
                && record.code.current.as_ref().is_none_or(|current| !current.is_same_code(locked)) =>
        {
            code::set_code(change, CONFIG, AuditAction::ServerPinCode, name, locked.clone());
        }
        (Ok(None), _) if record.code.current.is_some() => {
            change.audit(CONFIG, AuditAction::ServerPinCode, name, json!({ "to": null }));
            change.put(
                name,
                ServerRecord {
                    code: record.code.set_aside(record.pin.baseline()),
                    ..ServerRecord::clone(&record)
                },
            );
        }
        _ => {}
    }
}

fn audit_opting_out(change: &mut Transaction, name: &str, own: &ServerConfig) {
    let record = change.servers.get(name).cloned().unwrap_or_default();
    let is_unconfined = own.sandbox == SandboxConfig::Off;
    if is_unconfined != record.is_unconfined {
        let action = if is_unconfined { AuditAction::ServerUnconfined } else { AuditAction::ServerConfined };
        change.audit(CONFIG, action, name, json!({ "sandbox": !is_unconfined }));
        change.put(name, ServerRecord { is_unconfined, ..ServerRecord::clone(&record) });
    }
}
