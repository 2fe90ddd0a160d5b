//! Keeps this gateway's registry up with changes that it did not make, and meets the other replicas.

use super::modules::Draft;
use super::{Control, Done};
use crate::base::clock::{now, timestamp};
use crate::base::config::PolicyMode;
use crate::state::store::{PolicySpec, Workspace};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// Behind LISTEN and NOTIFY, and what confirms that nothing was missed.
const POLL: Duration = Duration::from_millis(250);
const MEET: Duration = Duration::from_secs(1);
const RELOAD_PAUSE: Duration = Duration::from_secs(3);
/// A replica that has been silent for this long is taken for gone.
const GONE: Duration = Duration::from_secs(5);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ReplicaView {
    pub id: String,
    pub host: String,
    pub version: String,
    /// Differs between replicas whose config files do.
    pub config_digest: String,
    /// The revision of each policy that it serves.
    pub policies: BTreeMap<Arc<str>, u32>,
    /// The change sequence number that it has reached.
    pub sequence: u64,
    pub ready: bool,
    pub has_event_sink: bool,
    pub seen_at: String,
}

impl Control {
    /// Takes in what other replicas have committed, and serves it.
    pub async fn catch_up(&self) -> Done<()> {
        self.store.poll().await?;
        self.publish_if_behind();
        Ok(())
    }

    /// Follows the store for as long as it is polled. A slow compile holds up no quarantine.
    pub async fn follow(&self) {
        let publishing = async {
            let mut changes = self.store.changes();
            loop {
                self.publish_if_behind();
                let _ = changes.changed().await;
            }
        };
        let Some(shared) = self.store.shared() else { return publishing.await };
        let polling = async {
            let mut was_away = false;
            loop {
                match self.catch_up().await {
                    Err(error) if !std::mem::replace(&mut was_away, true) => tracing::error!("{error}"),
                    Ok(()) if std::mem::take(&mut was_away) => tracing::info!("the database answers again"),
                    _ => {}
                }
                let _ = tokio::time::timeout(POLL, shared.news()).await;
            }
        };
        let meeting = async {
            loop {
                if self.running.lock().behind_since.is_some() {
                    self.publish();
                }
                let _ = self.meet_replicas().await;
                tokio::time::sleep(MEET).await;
            }
        };
        tokio::join!(publishing, polling, meeting);
    }

    /// Loads the revisions that other replicas make live, for as long as it is polled.
    pub async fn follow_policies(&self) {
        let mut changes = self.registry.changes();
        loop {
            let _ = tokio::time::timeout(Duration::from_secs(1), changes.changed()).await;
            if !self.running.lock().lacks_policies {
                continue;
            }
            let turn = self.policy_turn.lock().await;
            let has_failed = self.load_lacking_policies().await;
            self.publish();
            self.drop_unused_guests();
            drop(turn);
            if has_failed {
                tokio::time::sleep(RELOAD_PAUSE).await;
            }
        }
    }

    /// Whether a chore that one replica does for all, among those that `can`, falls to this one.
    pub(super) fn leads(&self, can: impl Fn(&ReplicaView) -> bool) -> bool {
        self.store.shared().is_none_or(|shared| {
            let replicas = self.replicas.load();
            let first = replicas.iter().find(|replica| replica.ready && can(replica));
            self.store.check_reachable().is_ok() && first.is_some_and(|first| first.id == shared.replica())
        })
    }

    /// Whether a newer config file than this one is in force on a running replica. A start must not
    /// undo that file's policies, as an old replica that comes back during a rollout would.
    pub(super) async fn is_superseded(&self, digest: &str) -> Done<bool> {
        self.meet_replicas().await?;
        let state = self.store.state();
        let applied = state.workspace.get(Workspace::ID).and_then(|workspace| workspace.configs.split_last());
        Ok(applied.is_some_and(|(latest, earlier)| {
            let has_latest = |replica: &ReplicaView| replica.ready && replica.config_digest == *latest;
            earlier.iter().any(|applied| applied == digest) && self.replicas.load().iter().any(has_latest)
        }))
    }

    pub(super) async fn meet_replicas(&self) -> Done<()> {
        let Some(shared) = self.store.shared() else { return Ok(()) };
        self.store.check_reachable()?;
        let config_digest = self.running.lock().config_digest.clone();
        let own = ReplicaView {
            id: shared.replica().to_owned(),
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            config_digest,
            policies: self.registry.get().revisions(),
            sequence: self.store.state().sequence,
            ready: self.is_ready() && !self.store.is_failing(),
            has_event_sink: self.config().event_sink.is_some(),
            seen_at: String::new(),
        };
        let met = shared.meet(Some(&serde_json::json!(own).to_string())).await?;
        let view = |(about, ago): (String, Duration)| {
            let said: ReplicaView = serde_json::from_str(&about).ok()?;
            let seen_at = timestamp(now().saturating_sub(ago.as_millis() as u64));
            Some(ReplicaView { ready: said.ready && ago < GONE, seen_at, ..said })
        };
        self.replicas.store(Arc::new(met.into_iter().filter_map(view).collect()));
        Ok(())
    }

    /// Holds and the like change often, and no registry rests on them.
    fn publish_if_behind(&self) {
        let (served, stored) = (&self.registry.get().state, self.store.state());
        macro_rules! same {
            ($($table:ident),*) => { $(Arc::ptr_eq(&served.$table, &stored.$table))&&* };
        }
        if !same!(servers, skills, policies, keys, secrets, revocations, logins) {
            self.publish();
        }
    }

    /// Says whether any failed to load.
    async fn load_lacking_policies(&self) -> bool {
        let (state, mut has_failed) = (self.store.state(), false);
        for (name, revision, candidate) in state.running_revisions() {
            match self.load(Draft::of(PolicySpec::clone(&revision.spec))).await {
                Ok(loaded) => self.keep_loaded(name, revision, candidate, &loaded.guest),
                Err(error) => {
                    let cause = format!("this replica cannot load policy {name}: {}", error.summary);
                    tracing::error!("{cause}");
                    has_failed = true;
                    if !candidate && revision.spec.mode == PolicyMode::Enforce {
                        self.running.lock().load_failure = Some(cause);
                    }
                }
            }
        }
        has_failed
    }
}
