//! Keeps this gateway's registry up with changes that it did not make, and meets the other replicas.

use crate::api::error::ApiResult;
use crate::api::workspace::ReplicaView;
use crate::base::clock::{now, timestamp};
use crate::base::config::PolicyMode;
use crate::manage::Context;
use crate::manage::policies::modules::Draft;
use crate::manage::policies::revisions;
use crate::runtime::Runtime;
use crate::state::store::{PolicySpec, Workspace};
use std::sync::Arc;
use std::time::Duration;

/// Behind LISTEN and NOTIFY, and what confirms that nothing was missed.
const POLL: Duration = Duration::from_millis(250);
const MEET: Duration = Duration::from_secs(1);
const RELOAD_PAUSE: Duration = Duration::from_secs(3);
/// A replica that has been silent for this long is taken for gone.
const GONE: Duration = Duration::from_secs(5);

/// Takes in what other replicas have committed, and serves it.
pub async fn catch_up(runtime: &Runtime) -> ApiResult<()> {
    let Context { store, registry, .. } = &*runtime.context;
    store.poll().await?;
    registry.catch_up_with(&store.state()).await;
    Ok(())
}

/// Follows the store for as long as it is polled. A slow compile holds up no quarantine.
pub async fn follow(runtime: &Runtime) {
    let Some(shared) = runtime.context.store.shared() else { return std::future::pending().await };
    let polling = async {
        let mut was_away = false;
        loop {
            match runtime.context.store.poll().await.map(drop) {
                Err(error) if !std::mem::replace(&mut was_away, true) => tracing::error!("{error}"),
                Ok(()) if std::mem::take(&mut was_away) => tracing::info!("the database answers again"),
                _ => {}
            }
            let _ = tokio::time::timeout(POLL, shared.news()).await;
        }
    };
    let meeting = async {
        loop {
            let _ = meet_replicas(runtime).await;
            tokio::time::sleep(MEET).await;
        }
    };
    tokio::join!(polling, meeting);
}

/// Loads the revisions that other replicas make live, for as long as it is polled.
pub async fn follow_policies(runtime: &Runtime) {
    let mut changes = runtime.context.registry.changes();
    loop {
        let _ = tokio::time::timeout(Duration::from_secs(1), changes.changed()).await;
        let state = runtime.context.store.state();
        let is_loaded =
            |(name, revision, candidate)| runtime.context.loader.find(name, revision, candidate).is_some();
        if state.running_revisions().into_iter().all(is_loaded) {
            continue;
        }
        let turn = runtime.context.loader.turn.lock().await;
        let has_failed = load_lacking_policies(runtime).await;
        runtime.context.registry.refresh().await;
        runtime.context.loader.drop_unused(&runtime.context.store.state());
        drop(turn);
        if has_failed {
            tokio::time::sleep(RELOAD_PAUSE).await;
        }
    }
}

/// Whether a chore that one replica does for all, among those that `can`, falls to this one.
pub(crate) fn leads(runtime: &Runtime, can: impl Fn(&ReplicaView) -> bool) -> bool {
    runtime.context.store.shared().is_none_or(|shared| {
        let replicas = runtime.replicas.load();
        let first = replicas.iter().find(|replica| replica.ready && can(replica));
        runtime.context.store.check_reachable().is_ok()
            && first.is_some_and(|first| first.id == shared.replica())
    })
}

/// Whether a newer config file than this one is in force on a running replica. A start must not
/// undo that file's policies, as an old replica that comes back during a rollout would.
pub(crate) async fn is_superseded(runtime: &Runtime, digest: &str) -> ApiResult<bool> {
    meet_replicas(runtime).await?;
    let state = runtime.context.store.state();
    let applied = state.workspace.get(Workspace::ID).and_then(|workspace| workspace.configs.split_last());
    Ok(applied.is_some_and(|(latest, earlier)| {
        let has_latest = |replica: &ReplicaView| replica.ready && replica.config_digest == *latest;
        earlier.iter().any(|applied| applied == digest) && runtime.replicas.load().iter().any(has_latest)
    }))
}

pub(crate) async fn meet_replicas(runtime: &Runtime) -> ApiResult<()> {
    let Some(shared) = runtime.context.store.shared() else { return Ok(()) };
    runtime.context.store.check_reachable()?;
    let config_digest = runtime.config_digest.lock().clone();
    let own = ReplicaView {
        id: shared.replica().to_owned(),
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        config_digest,
        policies: runtime.context.registry.get().revisions(),
        sequence: runtime.context.store.state().sequence,
        ready: runtime.is_ready() && !runtime.context.store.is_failing(),
        has_event_sink: runtime.context.config().event_sink.is_some(),
        seen_at: String::new(),
    };
    let met = shared.meet(Some(&serde_json::json!(own).to_string())).await?;
    let view = |(about, ago): (String, Duration)| {
        let said: ReplicaView = serde_json::from_str(&about).ok()?;
        let seen_at = timestamp(now().saturating_sub(ago.as_millis() as u64));
        Some(ReplicaView { ready: said.ready && ago < GONE, seen_at, ..said })
    };
    runtime.replicas.store(Arc::new(met.into_iter().filter_map(view).collect()));
    Ok(())
}

/// Says whether any failed to load.
async fn load_lacking_policies(runtime: &Runtime) -> bool {
    let state = runtime.context.store.state();
    let mut has_failed = false;
    for (name, revision, candidate) in state.running_revisions() {
        match revisions::load(&runtime.context, Draft::of(PolicySpec::clone(&revision.spec))).await {
            Ok(loaded) => runtime.context.loader.keep(name, revision, candidate, &loaded.guest),
            Err(error) => {
                let cause = format!("this replica cannot load policy {name}: {}", error.summary);
                tracing::error!("{cause}");
                has_failed = true;
                if !candidate && revision.spec.mode == PolicyMode::Enforce {
                    *runtime.context.loader.failure.lock() = Some(cause);
                }
            }
        }
    }
    has_failed
}
