//! When servers are probed, and what becomes of what a probe finds.

use super::skills::{note_new_tools, sync_server_skill};
use super::{Control, Done, Error, GATEWAY};
use crate::base::clock::now;
use crate::base::config::Topic;
use crate::engine::registry::Server;
use crate::proxy::upstream::{IsolationKey, Listed, Notice, Observer, Outage, Upstream};
use crate::state::store::ServerRecord;
use callgate_core::baseline::{Definitions, Fingerprint, Posture, SchemaStatus};
use serde_json::json;
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::time::Instant;

/// A list does not trust a probe older than this.
const FRESH: Duration = Duration::from_secs(5);
/// How long a list waits for such probes.
const LISTS_PATIENCE: Duration = Duration::from_millis(500);
/// However often a server announces changes, it is probed no more often than this unless a call waits.
const SHORTEST_GAP: Duration = Duration::from_millis(100);

#[async_trait::async_trait]
impl Observer for Control {
    async fn probed(&self, upstream: &Upstream, key: &IsolationKey, found: &Result<Arc<Listed>, Outage>) {
        let server = {
            // A publication that started this upstream may still be under way.
            let _published = self.running.lock();
            let is_current =
                self.upstream(&upstream.name).is_some_and(|current| std::ptr::eq(&*current, upstream));
            self.registry.get().servers.get(&upstream.name).filter(|_| is_current).cloned()
        };
        let Some(server) = server else { return };
        // One person's list is no drift. It only narrows what that person sees of the baseline.
        if let IsolationKey::User(person) = key {
            let listed = found.as_ref().ok().map(|found| {
                tokio::task::block_in_place(|| Fingerprint::of(&found.definitions, &server.lens))
            });
            return server.vitals.set_personal(person, listed);
        }
        let (was_open, was_down) = (server.closure(now()).is_none(), server.vitals.outage());
        match found {
            Ok(listed) => {
                let offered = tokio::task::block_in_place(|| offered_by(upstream, &server, listed));
                let pause = Duration::from_secs(1);
                while let Err(error) = self.observe(&server, &offered).await {
                    tracing::error!(server = &*server.name, "what a probe found cannot be stored: {error}");
                    tokio::time::sleep(pause).await;
                }
                server.vitals.succeeded(now());
                // The process that probes use may be older than the code on disk, which this one has just run.
                let digest = listed.digest(&server.lens);
                if *key != IsolationKey::Shared
                    && ![server.catalog.digest, server.live_digest].contains(&Some(digest))
                {
                    upstream.retire(|key, own| {
                        *key == IsolationKey::Shared
                            && own.since < listed.since
                            && own.digest(&server.lens) != digest
                    });
                }
            }
            Err(outage) => {
                if was_down.is_none() {
                    tracing::warn!(server = &*server.name, "the server is not answering: {outage}");
                }
                server.vitals.failed(outage.to_string(), now());
            }
        }
        if !was_open || was_down.is_some() != found.is_err() {
            self.publish();
        }
    }

    fn notice(&self, notice: Notice) {
        let _ = self.notices.send(notice);
    }
}

impl Control {
    /// Probes at the start, on a timer, when the server asks for it, and with backoff after a failure.
    pub(super) fn supervise(&self, upstream: &Arc<Upstream>) {
        let (control, upstream) = (self.me.clone(), Arc::clone(upstream));
        let stopped = upstream.stopped.clone();
        let name = format!("probes of {}", upstream.name);
        tokio::spawn(stopped.run_until_cancelled_owned(self.supervisor.watch(&name, async move {
            let mut due = Instant::now();
            while let Some(interval) =
                control.upgrade().map(|control| control.running.lock().config.probe_interval.0)
            {
                let _ = tokio::join!(upstream.probe(due), upstream.probe_isolated(due));
                let next = upstream.retry_at().into_iter().fold(Instant::now() + interval, Instant::min);
                let wanted = async {
                    upstream.probe_wanted.notified().await;
                    let asked = Instant::now();
                    tokio::time::sleep_until(upstream.retry_at().unwrap_or(due + SHORTEST_GAP)).await;
                    asked
                };
                due = tokio::time::timeout_at(next, wanted).await.unwrap_or(next);
            }
        })));
    }

    /// Probes the servers whose last probe is old, and waits a moment for them. With `for_first`,
    /// it waits for a server's very first probe to end.
    pub async fn freshen(&self, servers: &[Arc<Server>], for_first: bool) {
        let mut probes = Vec::new();
        let mut patience = LISTS_PATIENCE;
        for server in servers.iter().filter(|server| {
            server.vitals.last_attempt().is_none_or(|last| now() > last + FRESH.as_millis() as u64)
        }) {
            let Some(upstream) = self.upstream(&server.name) else { continue };
            if for_first && server.vitals.last_attempt().is_none() {
                patience = patience.max(2 * upstream.launch.probe_timeout);
            }
            let not_before = Instant::now().checked_sub(FRESH).unwrap_or_else(Instant::now);
            probes.push(async move { upstream.probe_or_join(not_before).await });
        }
        if !probes.is_empty() {
            let _ = tokio::time::timeout(patience, futures_util::future::join_all(probes)).await;
        }
    }

    /// Ready once each server's first probe has ended, either way, and while nothing that is wanted is stuck.
    pub fn is_ready(&self) -> bool {
        let registry = self.registry.get();
        let running = self.running.lock();
        running.is_serving
            && !running.reload_failure.as_ref().is_some_and(|failure| failure.is_stores_fault)
            && self.supervisor.failed_tasks().is_empty()
            && registry.halt.is_none()
            && registry
                .servers
                .values()
                .all(|server| !server.is_enabled() || server.vitals.last_attempt().is_some())
    }

    /// Probes every connection now. A disabled server is started for the occasion, with credentials only if asked.
    pub(super) async fn probe_now(&self, server: &Server, credentials: bool) -> Done<Arc<Definitions>> {
        let unreachable =
            |cause: String| Error::Unreachable(format!("server {} did not answer: {cause}", server.name));
        if let Some(upstream) = self.upstream(&server.name) {
            upstream.probe_isolated(Instant::now()).await;
            let found =
                upstream.probe(Instant::now()).await.map_err(|outage| unreachable(outage.to_string()))?;
            let offered =
                tokio::task::block_in_place(|| offered_by(&upstream, server, &Arc::new(Listed::new(found))));
            return Ok(Arc::clone(&offered.definitions));
        }
        let launch = self
            .launch(server, &self.config(), &self.store.state(), credentials || server.is_enabled())
            .map_err(unreachable)?;
        let upstream = self.new_upstream(server, launch, Weak::new());
        let found = upstream.probe(Instant::now()).await;
        upstream.stop(true);
        let definitions = found.map_err(|outage| unreachable(outage.to_string()))?;
        self.observe(server, &Listed::new(Arc::clone(&definitions))).await.map(|()| definitions)
    }

    /// Compares what a probe found with the baseline. Drift closes the server in memory first.
    async fn observe(&self, server: &Server, found: &Listed) -> Done<()> {
        let digest = tokio::task::block_in_place(|| found.digest(&server.lens));
        let current = self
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
            if self.running.lock().lock.is_some() { Posture::Strict } else { self.config().posture };
        let name = &*server.name;
        self.change(|change| {
            let earlier = change.servers.get(name).cloned().unwrap_or_default();
            let lens = super::publish::lens(&server.config, &earlier);
            let Some(pin) = earlier.pin.observe(&seen, &lens, posture, change.now) else { return Ok(()) };
            let (before, after) = (earlier.pin.status(), pin.status());
            let stamp = match after {
                _ if after == before => earlier.stamp.clone(),
                SchemaStatus::Changed => change.stamp(GATEWAY, "closed it, because its definitions changed"),
                _ => change.stamp(GATEWAY, "read its first definitions"),
            };
            let differing_project = match after {
                SchemaStatus::Verified => None,
                _ if pin.has_reverted() => earlier.differing_project.clone(),
                _ => found.project.as_deref().map(Into::into),
            };
            change.put(name, ServerRecord { pin, stamp, differing_project, ..ServerRecord::clone(&earlier) });
            match (before, after) {
                (SchemaStatus::Unknown, SchemaStatus::Verified) => {
                    change.audit(
                        GATEWAY,
                        "server.baseline",
                        name,
                        json!({ "digest": digest, "tools": seen.tools.len() }),
                    );
                    sync_server_skill(change, name, &server.config);
                }
                (SchemaStatus::Unknown, _) => {
                    change.audit(GATEWAY, "server.pending", name, json!({ "digest": digest }))
                }
                (SchemaStatus::Verified, _) => {
                    tracing::warn!(
                        server = name,
                        "the server's definitions changed; run `callgate server review {name}`"
                    );
                    change.audit(
                        GATEWAY,
                        "server.drift",
                        name,
                        json!({ "baseline_digest": server.catalog.digest, "live_digest": digest }),
                    );
                    let text = format!("Server {name} has changed its definitions, which need a review.");
                    change.announce(Topic::Drift, name, &text, json!({ "live_digest": digest }));
                    change.void_approvals_of_server(name);
                    note_new_tools(change, name, earlier.pin.baseline(), &seen);
                }
                _ => {}
            }
            Ok(())
        })
        .await?;
        server.vitals.set_closing(false);
        Ok(())
    }
}

/// What a server offers for review: of the listings that differ from the baseline, the newest. So it has
/// gone back to its baseline only once no connection differs.
fn offered_by(upstream: &Upstream, server: &Server, latest: &Arc<Listed>) -> Arc<Listed> {
    let differs = |listed: &Arc<Listed>| Some(listed.digest(&server.lens)) != server.catalog.digest;
    let differing = upstream.listings().into_iter().filter(differs).max_by_key(|listed| listed.since);
    differing.unwrap_or_else(|| Arc::clone(latest))
}
