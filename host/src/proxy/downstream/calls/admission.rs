//! A relayed call's side of its admission: waiting, leaving and connecting.

use super::{Relay, Stop};
use crate::engine::pipeline::{Admitted, Caller};
use crate::proxy::downstream::connections;
use crate::proxy::era::from_client::progress_token;
use callgate_core::mcp::{self, meta};
use futures_util::future::BoxFuture;
use std::sync::atomic::Ordering::Relaxed;

impl Relay<'_> {
    pub(super) async fn admit(&mut self) -> Result<Admitted, Stop> {
        self.sent = None;
        let pipeline = &self.gateway.pipeline;
        let mut admitted =
            pipeline.admit(&self.call, self.continuation.clone(), self).await.map_err(Stop::Refused)?;
        self.continuation = std::mem::take(&mut admitted.continuation);
        self.verdict = admitted.permit.verdict();
        Ok(admitted)
    }
}

impl Caller for Relay<'_> {
    fn waits(&self) -> bool {
        true
    }

    fn has_gone(&self) -> bool {
        self.client.outbox.is_orphaned()
    }

    fn still_held(&self, hold: &str) {
        let Some(token) = progress_token(self.request.params.value()) else { return };
        let count = self.heartbeats.fetch_add(1, Relaxed).to_string();
        let message = format!("waiting for a person to approve {hold}");
        self.client.outbox.push(mcp::notification("notifications/progress", |params| {
            params.raw(meta::PROGRESS, token.raw()).raw("progress", &count).string("message", &message)
        }));
    }

    fn connect(&self) -> Option<BoxFuture<'_, ()>> {
        let upstream = self.gateway.upstreams.get(self.server())?;
        let is_ready = upstream.is_ready(&self.client.isolation_key(&upstream).ok()?);
        let connecting = async {
            let connected = connections::connection(self.gateway, self.client, self.server()).await;
            *self.connected.lock() = Some(connected);
        };
        (!is_ready).then(|| Box::pin(connecting) as _)
    }
}
