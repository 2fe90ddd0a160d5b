//! When servers are probed, and who hears of it.

use crate::base::clock::now;
use crate::base::offload;
use crate::manage::Context;
use crate::manage::servers::observation;
use crate::proxy::upstream::{IsolationKey, Listed, Observer, Outage, Upstream};
use crate::runtime::Supervisor;
use callgate_core::baseline::Fingerprint;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// However often a server announces changes, it is probed no more often than this unless a call waits.
const SHORTEST_GAP: Duration = Duration::from_millis(100);

pub struct Prober {
    pub context: Arc<Context>,
    pub supervisor: Supervisor,
}

impl Prober {
    /// Probes at the start, on a timer, when the server asks for it, and with backoff after a failure.
    pub fn keep_probing(&self, upstream: Arc<Upstream>) {
        let registry = Arc::clone(&self.context.registry);
        let stopped = upstream.stopped.clone();
        let name = format!("probes of {}", upstream.name);
        tokio::spawn(stopped.run_until_cancelled_owned(self.supervisor.watch(&name, async move {
            let mut due = Instant::now();
            loop {
                let interval = registry.get().config.probe_interval.0;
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
}

#[async_trait::async_trait]
impl Observer for Prober {
    async fn probed(&self, upstream: &Upstream, key: &IsolationKey, found: &Result<Arc<Listed>, Outage>) {
        let context = &self.context;
        let is_current =
            context.upstreams.get(&upstream.name).is_some_and(|current| std::ptr::eq(&*current, upstream));
        let server = context.registry.get().servers.get(&upstream.name).filter(|_| is_current).cloned();
        let Some(server) = server else { return };
        // One person's list is no drift. It only narrows what that person sees of the baseline.
        if let IsolationKey::User(person) = key {
            let listed = found
                .as_ref()
                .ok()
                .map(|found| offload::blocking(|| Fingerprint::of(&found.definitions, &server.lens)));
            return server.vitals.set_personal(person, listed);
        }
        let was_open = server.closure(now()).is_none();
        let was_down = server.vitals.outage();
        match found {
            Ok(listed) => {
                let offered = observation::offered_by(upstream, &server, listed);
                let pause = Duration::from_secs(1);
                while let Err(error) = observation::observe(context, &server, &offered).await {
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
            context.registry.refresh().await;
        }
    }
}
