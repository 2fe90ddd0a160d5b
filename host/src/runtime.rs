//! The tasks that keep what is served in line with what is wanted. One that dies takes readiness with it.

pub mod chores;
mod declared;
mod deliveries;
mod prober;
mod reconciler;
pub mod reload;
mod reload_failure;
pub mod replicas;
mod servers;
mod sink;
pub mod status;
pub mod supervisor;

use crate::api::error::{ApiResult, invalid};
use crate::api::workspace::ReplicaView;
use crate::base::config::Config;
use crate::base::egress::Egress;
use crate::base::listener::Problem;
use crate::base::traces::Tracer;
use crate::engine::pipeline::Pipeline;
use crate::engine::registry::{Published, Registry};
use crate::engine::sandbox::Sandbox;
use crate::manage::Context;
use crate::manage::skills::detect;
use crate::manage::webhooks::Signed;
use crate::proxy::downstream::{Gateway, Management};
use crate::state::store::Store;
use arc_swap::ArcSwap;
use callgate_core::approval::HoldState;
use parking_lot::Mutex;
use prober::Prober;
use reconciler::{Reconciler, Submission};
use reload_failure::ReloadFailure;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use supervisor::Supervisor;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

/// How long the last events and spans get to go out at shutdown.
const LAST_WORDS: Duration = Duration::from_secs(2);

pub struct Runtime {
    pub context: Arc<Context>,
    pub supervisor: Supervisor,
    tasks: Mutex<JoinSet<()>>,
    submissions: mpsc::Sender<Submission>,
    reload_failure: Mutex<Option<ReloadFailure>>,
    /// Of the config that is in force.
    config_digest: Mutex<String>,
    /// As of the latest meeting. Empty for a gateway with a store of its own.
    replicas: ArcSwap<Vec<ReplicaView>>,
    tracer: Arc<Tracer>,
}

impl Runtime {
    /// Returns once the policies are active and the servers are starting.
    pub async fn start(config: Arc<Config>, store: Arc<Store>, sandbox: Sandbox) -> ApiResult<Arc<Self>> {
        let egress = Egress::new(config.ca_file.as_deref()).map_err(invalid)?;
        let (registry, publisher) = Published::new(Registry::bare(config));
        let pipeline = Pipeline::open(registry, store).await?;
        let (submit, submissions) = mpsc::channel(1);
        let runtime = Arc::new(Self {
            context: Arc::new(Context::new(pipeline, sandbox, egress)),
            supervisor: Supervisor::default(),
            tasks: Mutex::default(),
            submissions: submit,
            reload_failure: Mutex::default(),
            config_digest: Mutex::default(),
            replicas: ArcSwap::default(),
            tracer: Arc::default(),
        });
        let prober = Prober { context: Arc::clone(&runtime.context), supervisor: runtime.supervisor.clone() };
        runtime.spawn("reconciler", |_| Reconciler::new(prober).run(publisher, submissions));
        reload::start(&runtime).await?;
        runtime.spawn("journal", |runtime| async move { runtime.context.pipeline.journal.run().await });
        runtime.spawn("retention", |runtime| async move { chores::follow_retention(&runtime).await });
        runtime.spawn("reach", |runtime| async move { runtime.context.reach.run().await });
        runtime.spawn("skill folders", |runtime| async move { chores::sweep(&runtime).await });
        runtime.spawn("event sink", |runtime| async move { chores::feed_sink(&runtime).await });
        runtime.spawn("spans", |runtime| async move { chores::export_spans(&runtime).await });
        runtime.spawn("identity", |runtime| async move { chores::refresh_identity(&runtime).await });
        runtime.spawn("store", |runtime| async move { replicas::follow(&runtime).await });
        runtime.spawn("policies", |runtime| async move { replicas::follow_policies(&runtime).await });
        runtime.spawn("webhooks", |runtime| async move {
            deliveries::deliver_announcements(&runtime.context).await
        });
        Ok(runtime)
    }

    pub fn spawn<F: Future<Output = ()> + Send + 'static>(
        self: &Arc<Self>,
        name: &str,
        task: impl FnOnce(Arc<Self>) -> F,
    ) {
        self.tasks.lock().spawn(self.supervisor.watch(name, task(Arc::clone(self))));
    }

    pub fn gateway(self: &Arc<Self>) -> Arc<Gateway> {
        let Context { pipeline, upstreams, identity, .. } = &*self.context;
        Gateway::new(pipeline, upstreams, identity, &self.tracer, Arc::clone(self) as _)
    }

    /// Ready once each server's first probe has ended, either way, and while nothing that is wanted is stuck.
    pub fn is_ready(&self) -> bool {
        let registry = self.context.registry.get();
        registry.is_published()
            && !self.reload_failure.lock().as_ref().is_some_and(|failure| failure.is_stores_fault)
            && self.supervisor.failed_tasks().is_empty()
            && registry.halt.is_none()
            && registry
                .servers
                .values()
                .all(|server| !server.is_enabled() || server.vitals.last_attempt().is_some())
    }

    /// Ends every task, reaps every child, and stores the last events.
    pub async fn stop(&self) -> ApiResult<()> {
        let mut tasks = std::mem::take(&mut *self.tasks.lock());
        tasks.shutdown().await;
        self.context.upstreams.stop().await;
        if let Some(shared) = self.context.store.shared() {
            let _ = shared.meet(None).await;
        }
        let _ = self.context.reach.store_pending().await;
        self.context.pipeline.journal.flush().await?;
        if self.context.store.shared().is_none() {
            // That also notes the latest event's number, which then is not used again if a segment is lost.
            let _ = chores::drop_old_events(self).await;
        }
        let last_words = async { tokio::join!(sink::feed_sink(self), chores::send_spans(self)) };
        let _ = tokio::time::timeout(LAST_WORDS, last_words).await;
        Ok(())
    }
}

#[async_trait::async_trait]
impl Management for Runtime {
    fn is_ready(&self) -> bool {
        Self::is_ready(self)
    }

    async fn note_named_skill(&self, name: &str, principal: &str, is_calls_own: bool) -> Result<(), Problem> {
        Ok(detect::note_named_skill(&self.context, name, principal, is_calls_own).await?)
    }

    async fn note_skill_folder(&self, folder: &Path, principal: &str) -> Result<String, Problem> {
        Ok(detect::sync_folder(&self.context, folder, Some(principal)).await?)
    }

    async fn decide_by_callback(
        &self,
        id: &str,
        timestamp: &str,
        signatures: &str,
        body: &[u8],
    ) -> Result<HoldState, Problem> {
        let signed = Signed { id, timestamp, body };
        Ok(crate::manage::webhooks::decide_by_callback(&self.context, signed, signatures).await?.state)
    }
}
