//! Applies the config file: at the start, and again whenever it or a file that it names changes.

use super::lock::Lock;
use super::modules::{DEFAULTS, Draft};
use super::publish::{lens, server_configs};
use super::reload_failure::ReloadFailure;
use super::revisions::{Loaded, dropping_unused_blobs};
use super::skills::sync_server_skill;
use super::{CONFIG, Control, Done, Error};
use crate::base::config::{Config, ConfigError, Source};
use crate::state::store::{PolicyRecord, PolicySpec, ServerRecord, Transaction, Workspace};
use callgate_core::baseline::Fingerprint;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const KEPT_CONFIGS: usize = 20;

/// What the file asks of one policy.
struct Wanted {
    declared: bool,
    live: Option<Loaded>,
    candidate: Option<Loaded>,
}

impl Control {
    /// Loads every policy and starts every server. If the file's policies do not load and an
    /// earlier set is stored, that set is served.
    pub async fn start(&self) -> Done<()> {
        let _turn = self.policy_turn.lock().await;
        let config = self.config();
        config.check_variables()?;
        let lock = config.lock.as_deref().map(Lock::read).transpose()?;
        let is_superseded = self.is_superseded(&self.digest_of(&config)).await?;
        let declared = match is_superseded {
            true => Err(ConfigError::new(
                "a running replica has a newer config file; reload to apply this one anyway",
            )),
            false => self.load_declared(&config).await,
        };
        let wanted = match declared {
            Ok(wanted) => Some(wanted),
            Err(error) if self.store.state().policies.is_empty() => return Err(error.into()),
            Err(error) => {
                tracing::error!("serving the last good policies, not the config file's: {}", error.summary);
                let failure = ReloadFailure::after(None, &Error::Invalid(error.summary));
                self.running.lock().reload_failure =
                    Some(if is_superseded { failure.without_retry() } else { failure });
                None
            }
        };
        for (name, record) in &*self.store.state().policies {
            let from_file = wanted.as_ref().and_then(|wanted| wanted.get(name));
            let is_leaving = wanted.is_some() && record.declared && from_file.is_none();
            let live = record.revision(record.live).filter(|_| from_file.is_none() && !is_leaving);
            let keeps_candidate = wanted.is_none()
                || !record.candidate_declared && from_file.is_none_or(|wanted| wanted.candidate.is_none());
            let candidate = record.revision(record.candidate).filter(|_| keeps_candidate && !is_leaving);
            for (revision, is_candidate) in
                live.map(|live| (live, false)).into_iter().chain(candidate.map(|candidate| (candidate, true)))
            {
                let loaded = self.load(Draft::of(PolicySpec::clone(&revision.spec))).await;
                let loaded = loaded.map_err(|error| {
                    Error::Invalid(format!("the stored policy {name} no longer loads: {error}"))
                })?;
                self.keep_loaded(name, revision, is_candidate, &loaded.guest);
            }
        }
        self.apply(config, lock, wanted, None).await
    }

    pub async fn reload_now(&self, actor: &crate::state::auth::Principal) -> Done<super::Status> {
        super::require(actor, crate::state::store::Role::Developer)?;
        self.reload(false).await?;
        self.sweep_watched_folders().await?;
        self.status(actor).await
    }

    /// Reads the file again. If anything in it fails, what was running stays.
    pub async fn reload(&self, is_retry: bool) -> Done<()> {
        let _turn = self.policy_turn.lock().await;
        let earlier = self.running.lock().reload_failure.clone().filter(|_| is_retry);
        let reloaded = self.read_and_apply(earlier.as_ref()).await;
        let failure = reloaded.as_ref().err().map(|error| ReloadFailure::after(earlier.as_ref(), error));
        match &failure {
            None => tracing::info!("reloaded {}", self.config().source.path.display()),
            Some(failure) if earlier.is_some_and(|earlier| earlier.cause == failure.cause) => {}
            Some(failure) => {
                tracing::error!("the reload failed, so what was running stays: {}", failure.cause)
            }
        }
        self.running.lock().reload_failure = failure;
        reloaded
    }

    async fn read_and_apply(&self, known: Option<&ReloadFailure>) -> Done<()> {
        let earlier = self.config();
        let attempt = async {
            let source = Source::read(&earlier.source.path)?;
            if source.text.trim().is_empty() {
                return Err(ConfigError::new(format!("{}: the file is empty", source.path.display())));
            }
            let config = Config::parse(source)?.keeping_fixed_keys_of(&earlier)?;
            config.check_variables()?;
            Ok((
                config.lock.as_deref().map(Lock::read).transpose()?,
                self.load_declared(&config).await?,
                config,
            ))
        };
        match attempt.await {
            Ok((lock, wanted, config)) => {
                self.apply(Arc::new(config), lock, Some(wanted), Some(&earlier)).await
            }
            Err(error) if known.is_some_and(|known| known.cause == error.summary) => {
                Err(Error::Invalid(error.summary))
            }
            Err(error) => {
                let file = earlier.source.path.display().to_string();
                self.store
                    .transact(|change| {
                        change.audit(
                            CONFIG,
                            "config.reload_failed",
                            &file,
                            json!({ "cause": error.summary }),
                        );
                        Done::Ok(())
                    })
                    .await?;
                // The quoted line could hold a credential, and this goes to logs and API callers.
                Err(Error::Invalid(error.summary))
            }
        }
    }

    async fn load_declared(&self, config: &Config) -> Result<BTreeMap<String, Wanted>, ConfigError> {
        let state = self.store.state();
        let mut drafts = Vec::new();
        for (name, policy) in &config.policies {
            let live = match (policy.enabled, &policy.pack) {
                (true, Some(_)) => Some(Box::pin(self.declared_pack(name, policy, config)).await?),
                (enabled, _) => enabled.then(|| Draft::declared(name, policy, config)).transpose()?,
            };
            let candidate =
                live.as_ref().map(|live| live.candidate(name, policy, config)).transpose()?.flatten();
            drafts.push((name.as_str(), true, live, candidate));
        }
        let is_unclaimed = |name: &&str| {
            !config.policies.contains_key(*name)
                && state.policies.get(*name).is_none_or(|record| record.declared)
        };
        drafts.extend(
            DEFAULTS
                .into_iter()
                .filter(is_unclaimed)
                .map(|name| (name, false, Some(Draft::named(name)), None)),
        );
        let load = async |draft: Option<Draft>| match draft {
            Some(draft) => self.load(draft).await.map(Some),
            None => Ok(None),
        };
        let mut loading = Vec::new();
        for (name, declared, live, candidate) in drafts {
            loading.push(async move {
                Ok((
                    name.to_owned(),
                    Wanted { declared, live: load(live).await?, candidate: load(candidate).await? },
                ))
            });
        }
        futures_util::future::try_join_all(loading).await.map(BTreeMap::from_iter)
    }

    /// One transaction, and then one registry that has the new config and the new policies together.
    async fn apply(
        &self,
        config: Arc<Config>,
        lock: Option<Lock>,
        wanted: Option<BTreeMap<String, Wanted>>,
        earlier: Option<&Config>,
    ) -> Done<()> {
        config.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        let (mut relocked, digest) = (Vec::new(), self.digest_of(&config));
        let applying = self.applying.write().await;
        self.running.lock().is_applying = true;
        let decide = dropping_unused_blobs(|change| {
            let policies =
                wanted.as_ref().map(|wanted| self.apply_policies(change, wanted)).unwrap_or_default();
            // A file that is not applied must not move the baselines under other replicas either.
            let is_applied = wanted.is_some() || self.store.shared().is_none();
            relocked = apply_servers(change, &config, lock.as_ref().filter(|_| is_applied));
            if wanted.is_some() && self.store.shared().is_some() {
                note_applied(change, &digest);
            }
            let (file, keys) = (
                config.source.path.display().to_string(),
                earlier.map(|earlier| config.changed_keys(earlier)),
            );
            if earlier.is_some() || !policies.is_empty() {
                let action = if earlier.is_some() { "config.reload" } else { "config.load" };
                change.audit(
                    CONFIG,
                    action,
                    &file,
                    json!({ "keys": keys.unwrap_or_default(), "policies": policies }),
                );
            }
            Ok(())
        });
        let applied = self.store.transact(decide).await;
        {
            let mut running = self.running.lock();
            running.is_applying = false;
            running.is_serving |= applied.is_ok() && earlier.is_none();
            if applied.is_ok() {
                running.config_digest = digest;
                (running.config, running.lock) = (config, lock.map(Arc::new));
                // No earlier probe has matched a baseline that the lock file has just replaced.
                relocked
                    .iter()
                    .filter_map(|name| running.servers.remove(name.as_str()))
                    .for_each(|runtime| runtime.stop());
            }
        }
        self.publish();
        drop(applying);
        self.drop_unused_guests();
        applied
    }

    /// Keyed, since the file may hold a credential and every Member sees this.
    fn digest_of(&self, config: &Config) -> String {
        hex::encode(&self.store.key.mac("config", &config.shared_text())[..6])
    }

    /// Returns the new live revision of each policy that changed.
    fn apply_policies(
        &self,
        change: &mut Transaction,
        wanted: &BTreeMap<String, Wanted>,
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
                .map(|loaded| self.add_revision(change, name, &mut record, loaded, CONFIG, false));
            if wanted.candidate.is_some() || record.candidate_declared || record.live.is_none() {
                record.candidate = wanted
                    .candidate
                    .as_ref()
                    .map(|loaded| self.add_revision(change, name, &mut record, loaded, CONFIG, true));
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
        let record = state.servers.get(name).cloned().unwrap_or_default();
        let lens = lens(own, &record);
        let locked = lock.and_then(|lock| lock.servers.get(name));
        if let Some((pin, locked)) = locked.and_then(|locked| Some((record.pin.lock(locked, &lens)?, locked)))
        {
            let stamp = change.stamp(CONFIG, "took its baseline from the lock file");
            change.put(name, ServerRecord { pin, stamp, ..ServerRecord::clone(&record) });
            change.audit(
                CONFIG,
                "server.lock",
                name,
                json!({ "digest": Fingerprint::of(locked, &lens).digest }),
            );
            relocked.push(name.to_owned());
        } else if let Some(pin) = record.pin.unlock().filter(|_| lock.is_some() && locked.is_none()) {
            let stamp = change.stamp(CONFIG, "withdrew its approval");
            change.put(name, ServerRecord { pin, stamp, ..ServerRecord::clone(&record) });
            change.audit(
                CONFIG,
                "server.pending",
                name,
                json!({ "cause": "the lock file does not list it" }),
            );
        }
        sync_server_skill(change, name, own);
    }
    relocked
}
