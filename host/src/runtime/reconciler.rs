//! The one task that turns wanted state, the config and the store, into the registry that is served.

use super::declared::WantedConfig;
use super::prober::Prober;
use super::servers::RunningServers;
use crate::api::error::ApiResult;
use crate::base::config::lock::Lock;
use crate::base::config::{Config, PolicyMode};
use crate::engine::packs::trust::Trust;
use crate::engine::registry::{PolicySet, Publisher, Registry, SkillIndex, protected_places};
use crate::manage::Context;
use crate::state::auth::Keys;
use crate::state::store::State;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

/// How long a replica may judge with policies that the workspace has replaced.
const LONGEST_BEHIND: Duration = Duration::from_secs(60);
const WHILE_BEHIND: Duration = Duration::from_secs(1);

/// A config to serve, and where to say what became of it.
pub type Submission = (WantedConfig, oneshot::Sender<ApiResult<()>>);

pub struct Reconciler {
    context: Arc<Context>,
    servers: RunningServers,
    config: Arc<Config>,
    lock: Option<Arc<Lock>>,
    /// Since when an enforcing revision in the store has not been loaded here.
    behind_since: Option<Instant>,
}

impl Reconciler {
    pub fn new(prober: Prober) -> Self {
        let context = Arc::clone(&prober.context);
        Self {
            config: context.config(),
            context,
            servers: RunningServers::new(prober),
            lock: None,
            behind_since: None,
        }
    }

    /// Nothing is published before the first config is applied.
    pub async fn run(mut self, mut publisher: Publisher, mut submissions: mpsc::Receiver<Submission>) {
        let mut commits = self.context.store.changes();
        let mut is_serving = false;
        loop {
            let mut applied = None;
            tokio::select! {
                Some((wanted, reply)) = submissions.recv() => {
                    let outcome = self.apply(wanted).await;
                    is_serving |= outcome.is_ok();
                    applied = Some((reply, outcome));
                }
                () = publisher.refresh_wanted() => {}
                _ = commits.changed() => if self.context.registry.get().shows(&self.context.store.state()) {
                    continue;
                },
                () = tokio::time::sleep(WHILE_BEHIND), if self.behind_since.is_some() => {}
            }
            publisher
                .publish(|earlier| if is_serving { self.next_registry(earlier) } else { earlier.clone() });
            self.servers.begin_probes();
            if let Some((reply, outcome)) = applied {
                let _ = reply.send(outcome);
            }
        }
    }

    /// No registry is made meanwhile, so the next has the new config and the new policies together.
    async fn apply(&mut self, wanted: WantedConfig) -> ApiResult<()> {
        let relocked = wanted.commit(&self.context).await?;
        // No earlier probe has matched a baseline that the lock file has just replaced.
        relocked.iter().for_each(|name| self.servers.stop(name));
        self.context.pipeline.budgets.resize(&wanted.config.limits);
        self.context.upstreams.services.confiner.follow(&wanted.config).await;
        self.config = wanted.config;
        self.lock = wanted.lock.map(Arc::new);
        Ok(())
    }

    fn next_registry(&mut self, earlier: &Registry) -> Registry {
        let state = self.context.store.state();
        let config = Arc::clone(&self.config);
        let (policies, halt) = self.policy_set(&state, earlier);
        let trust = Trust { config: &config, state: &state };
        for policy in policies.iter() {
            policy.distrusted.store(trust.objection(&policy.spec).map(Arc::new));
        }
        Registry {
            servers: self.servers.reconcile(&config, &state, earlier),
            keys: rebuilt(&earlier.keys, Arc::ptr_eq(&earlier.state.keys, &state.keys), || {
                Keys::new(&state.keys)
            }),
            skills: rebuilt(&earlier.skills, SkillIndex::is_same_for(&earlier.state, &state), || {
                SkillIndex::new(&state)
            }),
            protected: rebuilt(&earlier.protected, Arc::ptr_eq(&earlier.config, &config), || {
                protected_places(&config)
            }),
            lock: self.lock.clone(),
            policies,
            halt,
            config,
            state,
        }
    }

    /// A revision that another replica made live may not be loaded here yet. Until all that enforce
    /// are, the earlier set serves whole, for a time. The second value says why nothing is served.
    fn policy_set(&mut self, state: &State, earlier: &Registry) -> (Arc<PolicySet>, Option<Arc<str>>) {
        let loader = &self.context.loader;
        let mut loaded = Vec::new();
        let mut lacks_enforcing = false;
        for (name, revision, candidate) in state.running_revisions() {
            let policy = loader.find(name, revision, candidate);
            lacks_enforcing |= policy.is_none() && !candidate && revision.spec.mode == PolicyMode::Enforce;
            loaded.extend(policy);
        }
        if !lacks_enforcing {
            self.behind_since = None;
            *loader.failure.lock() = None;
            return (rebuilt(&earlier.policies, earlier.policies.is_of(&loaded), || loaded.into()), None);
        }
        let is_late = self.behind_since.get_or_insert_with(Instant::now).elapsed() > LONGEST_BEHIND;
        let has_no_set = !earlier.is_published() || earlier.halt.is_some();
        let waiting = (is_late || has_no_set).then_some("this replica is loading its policies");
        (Arc::clone(&earlier.policies), loader.failure.lock().as_deref().or(waiting).map(Arc::from))
    }
}

fn rebuilt<T>(earlier: &Arc<T>, is_unchanged: bool, build: impl FnOnce() -> T) -> Arc<T> {
    if is_unchanged { Arc::clone(earlier) } else { Arc::new(build()) }
}
