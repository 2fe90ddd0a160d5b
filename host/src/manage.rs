//! Every change to the workspace, as a function: it decides on a transaction, which commits with its audit
//! entry. The caller's role is checked by the route that leads here.

pub mod access;
pub mod activity;
pub mod approvals;
pub mod packs;
pub mod policies;
pub mod servers;
pub mod skills;
pub mod webhooks;
pub mod workspace;

use crate::api::error::{ApiError, ApiResult};
use crate::base::config::Config;
use crate::base::egress::Egress;
use crate::engine::pipeline::Pipeline;
use crate::engine::registry::Published;
use crate::engine::sandbox::Sandbox;
use crate::manage::servers::code::StoredPins;
use crate::manage::servers::logins::keeper::Keeper;
use crate::manage::servers::reach::recorder::Recorder;
use crate::proxy::upstream::{UpstreamServices, Upstreams};
use crate::state::identity::Identity;
use crate::state::store::{Store, Transaction};
use std::sync::Arc;

/// The actor of what the gateway does by itself.
pub const GATEWAY: &str = "(gateway)";
/// The actor of what the config file asks for.
pub const CONFIG: &str = "(config)";

/// What the functions of this plane work on.
pub struct Context {
    pub store: Arc<Store>,
    pub registry: Arc<Published>,
    pub pipeline: Arc<Pipeline>,
    pub upstreams: Arc<Upstreams>,
    pub egress: Arc<Egress>,
    pub identity: Arc<Identity>,
    pub loader: policies::revisions::Loader,
    pub reach: Arc<Recorder>,
    logins: Arc<Keeper>,
    insights: tokio::sync::Mutex<activity::insights::Insights>,
    folder_stamps: skills::detect::FolderStamps,
    observations: servers::observation::Observations,
}

impl Context {
    pub fn new(pipeline: Arc<Pipeline>, sandbox: Sandbox, egress: Arc<Egress>) -> Self {
        let logins = Keeper::new(&pipeline.store, &egress);
        let reach = Recorder::new(&pipeline);
        let pins = Arc::new(StoredPins(Arc::clone(&pipeline.store)));
        let services = UpstreamServices {
            logins: Some(Arc::clone(&logins) as _),
            witness: Some(Arc::clone(&reach) as _),
            ..UpstreamServices::new(Arc::clone(&egress), sandbox.program.clone(), pins)
        };
        Self {
            store: Arc::clone(&pipeline.store),
            registry: Arc::clone(&pipeline.registry),
            upstreams: Arc::new(Upstreams::new(services)),
            identity: Arc::default(),
            loader: policies::revisions::Loader::new(sandbox),
            insights: Default::default(),
            folder_stamps: Default::default(),
            observations: Default::default(),
            reach,
            logins,
            pipeline,
            egress,
        }
    }

    pub fn config(&self) -> Arc<Config> {
        Arc::clone(&self.registry.get().config)
    }

    /// Commits a change, and returns once it is being served.
    async fn change<T>(&self, decide: impl FnMut(&mut Transaction) -> ApiResult<T>) -> ApiResult<T> {
        let answer = self.store.transact(decide).await?;
        self.registry.refresh().await;
        Ok(answer)
    }

    fn declared_in_file(&self, what: &str, name: &str) -> ApiError {
        let file = self.config().source.path.display().to_string();
        ApiError::Conflict(format!("{what} {name} is declared in {file}; change it there"))
    }
}
