//! The servers that are running, by name.

use super::{Launch, Observer, Upstream, UpstreamServices};
use crate::base::clock::now;
use crate::engine::registry::Server;
use arc_swap::ArcSwap;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// A list does not trust a probe older than this.
const FRESH: Duration = Duration::from_secs(5);
/// How long a list waits for such probes.
const LISTS_PATIENCE: Duration = Duration::from_millis(500);

pub struct Upstreams {
    pub services: UpstreamServices,
    by_name: ArcSwap<HashMap<Arc<str>, Arc<Upstream>>>,
}

impl Upstreams {
    pub fn new(services: UpstreamServices) -> Self {
        Self { services, by_name: ArcSwap::default() }
    }

    /// None for a server that is disabled or cannot be launched.
    pub fn get(&self, server: &str) -> Option<Arc<Upstream>> {
        self.by_name.load().get(server).cloned()
    }

    /// It takes calls only once it is among those given to [`serve`](Self::serve).
    pub fn start(
        &self,
        server: &Server,
        launch: Launch,
        observer: Option<Arc<dyn Observer>>,
    ) -> Arc<Upstream> {
        let revision = server.record.pin.baseline().map(|baseline| baseline.revision);
        Upstream::new(Arc::clone(&server.name), launch, revision, self.services.clone(), observer)
    }

    pub fn serve(&self, upstreams: impl Iterator<Item = Arc<Upstream>>) {
        self.by_name
            .store(Arc::new(upstreams.map(|upstream| (Arc::clone(&upstream.name), upstream)).collect()));
    }

    /// Stops every server and waits for their processes.
    pub async fn stop(&self) {
        self.by_name.swap(Arc::default()).values().for_each(|upstream| upstream.stop(true));
        self.services.tasks.close();
        self.services.tasks.wait().await;
    }

    /// Probes the servers whose last probe is old, and waits a moment for them. With `for_first`,
    /// it waits for a server's very first probe to end.
    pub async fn freshen(&self, servers: &[Arc<Server>], for_first: bool) {
        let mut probes = Vec::new();
        let mut patience = LISTS_PATIENCE;
        for server in servers.iter().filter(|server| {
            server.vitals.last_attempt().is_none_or(|last| now() > last + FRESH.as_millis() as u64)
        }) {
            let Some(upstream) = self.get(&server.name) else { continue };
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
}
