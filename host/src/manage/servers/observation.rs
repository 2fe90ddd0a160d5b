//! What becomes of the definitions that a probe finds.

use crate::api::error::{ApiError, ApiResult};
use crate::base::config::{ServerConfig, Topic};
use crate::engine::registry::Server;
use crate::manage::servers::launch;
use crate::manage::skills::scanning::{note_new_tools, sync_server_skill};
use crate::manage::{Context, GATEWAY};
use crate::proxy::upstream::{Listed, Upstream};
use crate::state::store::{AuditAction, ServerRecord, Transaction};
use callgate_core::baseline::{Definitions, Posture, SchemaStatus};
use callgate_core::digest::Digest;
use serde_json::json;
use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use tokio::time::Instant;

/// Each is scanned while it has the store, which other changes then wait for.
const STORED_AT_ONCE: usize = 32;

/// What probes have found and is not stored yet, in order.
#[derive(Default)]
pub(crate) struct Observations {
    /// One whose probe was given up is passed over.
    waiting: parking_lot::Mutex<VecDeque<Weak<Observation>>>,
    turn: tokio::sync::Mutex<()>,
}

struct Observation {
    name: Arc<str>,
    config: Arc<ServerConfig>,
    baseline_digest: Option<Digest>,
    seen: Arc<Definitions>,
    digest: Digest,
    posture: Posture,
    project: Option<PathBuf>,
    is_stored: AtomicBool,
}

/// Probes every connection now. A disabled server is started for the occasion, with credentials only if asked.
pub(crate) async fn probe_now(
    context: &Context,
    server: &Server,
    credentials: bool,
) -> ApiResult<Arc<Definitions>> {
    let unreachable =
        |cause: String| ApiError::Unreachable(format!("server {} did not answer: {cause}", server.name));
    if let Some(upstream) = context.upstreams.get(&server.name) {
        upstream.probe_isolated(Instant::now()).await;
        let found = upstream.probe(Instant::now()).await.map_err(|outage| unreachable(outage.to_string()))?;
        let offered = offered_by(&upstream, server, &Arc::new(Listed::new(found)));
        return Ok(Arc::clone(&offered.definitions));
    }
    let launch = launch::launch(
        context,
        server,
        &context.config(),
        &context.store.state(),
        credentials || server.is_enabled(),
    )
    .map_err(|cause| unreachable(cause.to_string()))?;
    let upstream = context.upstreams.start(server, launch, None);
    let found = upstream.probe(Instant::now()).await;
    upstream.stop(true);
    let definitions = found.map_err(|outage| unreachable(outage.to_string()))?;
    observe(context, server, &Listed::new(Arc::clone(&definitions))).await.map(|()| definitions)
}

/// Compares what a probe found with the baseline. Drift closes the server in memory first.
pub async fn observe(context: &Context, server: &Server, found: &Listed) -> ApiResult<()> {
    let digest = found.digest(&server.lens);
    let current = context
        .registry
        .get()
        .servers
        .get(&server.name)
        .map(|current| (current.live_digest, current.catalog.digest));
    if current.is_none_or(|(live, _)| live == Some(digest)) {
        return Ok(());
    }
    let seen = Arc::new(server.lens.narrow(Definitions::clone(&found.definitions)));
    server.vitals.set_closing(current.is_some_and(|(_, baseline)| baseline.is_some()));
    let posture =
        if context.registry.get().lock.is_some() { Posture::Strict } else { context.config().posture };
    let observation = Observation {
        name: Arc::clone(&server.name),
        config: Arc::clone(&server.config),
        baseline_digest: server.catalog.digest,
        project: found.project.as_deref().map(Into::into),
        is_stored: AtomicBool::new(false),
        seen,
        digest,
        posture,
    };
    context.observations.store(context, Arc::new(observation)).await?;
    context.registry.refresh().await;
    server.vitals.set_closing(false);
    Ok(())
}

impl Observations {
    /// Whoever has the turn stores the others' too, so that many servers starting need few commits.
    async fn store(&self, context: &Context, own: Arc<Observation>) -> ApiResult<()> {
        self.waiting.lock().push_back(Arc::downgrade(&own));
        let _turn = self.turn.lock().await;
        while !own.is_stored.load(Relaxed) {
            let next: Vec<_> = self.waiting.lock().iter().take(STORED_AT_ONCE).map(Weak::upgrade).collect();
            let noting = context.store.transact(|change| {
                next.iter().flatten().for_each(|observation| note(change, observation));
                ApiResult::Ok(())
            });
            noting.await?;
            next.iter().flatten().for_each(|observation| observation.is_stored.store(true, Relaxed));
            self.waiting.lock().drain(..next.len());
        }
        Ok(())
    }
}

fn note(change: &mut Transaction, observation: &Observation) {
    let Observation { name, config, baseline_digest, seen, digest, posture, project, .. } = observation;
    let name = &**name;
    let earlier = change.servers.get(name).cloned().unwrap_or_default();
    let lens = earlier.lens(config);
    let Some(pin) = earlier.pin.observe(seen, &lens, *posture, change.now) else { return };
    let before = earlier.pin.status();
    let after = pin.status();
    let stamp = match after {
        _ if after == before => earlier.stamp.clone(),
        SchemaStatus::Changed => change.stamp(GATEWAY, "closed it, because its definitions changed"),
        _ => change.stamp(GATEWAY, "read its first definitions"),
    };
    let differing_project = match after {
        SchemaStatus::Verified => None,
        _ if pin.has_reverted() => earlier.differing_project.clone(),
        _ => project.clone(),
    };
    change.put(name, ServerRecord { pin, stamp, differing_project, ..ServerRecord::clone(&earlier) });
    match (before, after) {
        (SchemaStatus::Unknown, SchemaStatus::Verified) => {
            change.audit(
                GATEWAY,
                AuditAction::ServerBaseline,
                name,
                json!({ "digest": digest, "tools": seen.tools.len() }),
            );
            sync_server_skill(change, name, config);
        }
        (SchemaStatus::Unknown, _) => {
            change.audit(GATEWAY, AuditAction::ServerPending, name, json!({ "digest": digest }))
        }
        (SchemaStatus::Verified, _) => {
            tracing::warn!(
                server = name,
                "the server's definitions changed; run `callgate server review {name}`"
            );
            change.audit(
                GATEWAY,
                AuditAction::ServerDrift,
                name,
                json!({ "baseline_digest": baseline_digest, "live_digest": digest }),
            );
            let text = format!("Server {name} has changed its definitions, which need a review.");
            change.announce(Topic::Drift, name, &text, json!({ "live_digest": digest }));
            change.void_approvals_of_server(name);
            note_new_tools(change, name, earlier.pin.baseline(), seen);
        }
        _ => {}
    }
}

/// What a server offers for review: of the listings that differ from the baseline, the newest. So it has
/// gone back to its baseline only once no connection differs.
pub fn offered_by(upstream: &Upstream, server: &Server, latest: &Arc<Listed>) -> Arc<Listed> {
    let differs = |listed: &Arc<Listed>| Some(listed.digest(&server.lens)) != server.catalog.digest;
    let differing = upstream.listings().into_iter().filter(differs).max_by_key(|listed| listed.since);
    differing.unwrap_or_else(|| Arc::clone(latest))
}
