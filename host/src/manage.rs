//! Every change, once: the role check, then the change and its audit entry in one transaction.
//! It schedules probes, and alone publishes a new registry.

mod approvals;
mod callers;
mod drift;
mod events;
pub mod folders;
pub mod insights;
pub mod keys;
pub mod lock;
pub mod logins;
pub mod modules;
pub mod packs;
mod paging;
mod policies;
pub mod policy_tests;
mod policy_views;
mod precondition;
mod probes;
mod publish;
mod reload;
mod reload_failure;
mod replay;
mod replicas;
mod revisions;
pub mod secrets;
mod servers;
pub mod sessions;
mod sink;
mod skills;
mod status;
pub mod trial;
pub mod trust;
pub mod upkeep;
pub mod webhooks;

use crate::base::config::{Config, ConfigError};
use crate::base::egress::Egress;
use crate::base::supervisor::Supervisor;
use crate::base::traces::Tracer;
use crate::engine::pipeline::Pipeline;
use crate::engine::registry::{Policy, Published};
use crate::engine::sandbox::Sandbox;
use crate::proxy::upstream::{Notice, Upstream};
use crate::state::auth::Principal;
use crate::state::identity::Identity;
use crate::state::store::{Role, Store, StoreError, Transaction};
pub use approvals::*;
use arc_swap::ArcSwap;
pub use drift::*;
pub use events::*;
use hyper::StatusCode;
pub use paging::{Page, Paging};
use parking_lot::Mutex;
pub use policies::*;
pub use policy_views::*;
pub use precondition::Precondition;
pub use replay::*;
pub use servers::*;
pub use skills::*;
pub use status::*;
use std::collections::HashMap;
use std::sync::{Arc, Weak};
use tokio_util::task::TaskTracker;

/// The actor of what the gateway does by itself.
pub const GATEWAY: &str = "(gateway)";
/// The actor of what the config file asks for.
pub const CONFIG: &str = "(config)";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    /// The same for every cause, so that it helps nobody to guess.
    #[error("the credentials are missing, wrong, expired or revoked")]
    Unauthenticated,
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    /// The change was based on a version that is no longer the current one.
    #[error("{0}")]
    Stale(String),
    /// A server or registry that the request needs did not answer.
    #[error("{0}")]
    Unreachable(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Error {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::Unauthenticated => StatusCode::UNAUTHORIZED,
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::Conflict(_) => StatusCode::CONFLICT,
            Self::Stale(_) => StatusCode::PRECONDITION_FAILED,
            Self::Unreachable(_) => StatusCode::FAILED_DEPENDENCY,
            Self::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

pub type Done<T> = Result<T, Error>;

pub struct Control {
    pub pipeline: Arc<Pipeline>,
    pub store: Arc<Store>,
    pub registry: Arc<Published>,
    pub egress: Arc<Egress>,
    pub notices: tokio::sync::broadcast::Sender<Notice>,
    /// Children and sessions that shutdown waits for.
    pub tasks: TaskTracker,
    pub supervisor: Supervisor,
    pub identity: Identity,
    pub tracer: Tracer,
    logins: Arc<logins::Keeper>,
    insights: tokio::sync::Mutex<insights::Insights>,
    /// As of the latest meeting. Empty for a gateway with a store of its own.
    replicas: ArcSwap<Vec<replicas::ReplicaView>>,
    sandbox: Sandbox,
    me: Weak<Self>,
    upstreams: ArcSwap<HashMap<Arc<str>, Arc<Upstream>>>,
    running: Mutex<Running>,
    /// Policy changes take turns, from compiling to publishing.
    policy_turn: tokio::sync::Mutex<()>,
    /// Written while a config is applied. Other changes wait for that before they count as served.
    applying: tokio::sync::RwLock<()>,
    folder_stamps: tokio::sync::Mutex<HashMap<std::path::PathBuf, (callgate_core::digest::Digest, String)>>,
}

/// What this process holds beside the store.
struct Running {
    config: Arc<Config>,
    lock: Option<Arc<lock::Lock>>,
    servers: HashMap<Arc<str>, publish::Runtime>,
    policies: Vec<Arc<Policy>>,
    reload_failure: Option<reload_failure::ReloadFailure>,
    config_digest: String,
    /// The store has a revision that is not loaded here.
    lacks_policies: bool,
    /// Since when one that enforces has been lacking, and why loading it failed, if it did.
    behind_since: Option<std::time::Instant>,
    load_failure: Option<String>,
    /// Nothing is published before the first policies have loaded, or after shutdown began.
    is_serving: bool,
    /// Nor while the store has the policies of a config that is not the running one yet.
    is_applying: bool,
}

impl Control {
    pub fn new(pipeline: Arc<Pipeline>, sandbox: Sandbox, egress: Arc<Egress>) -> Arc<Self> {
        let config = Arc::clone(&pipeline.registry.get().config);
        let running = Running {
            config,
            lock: None,
            servers: HashMap::new(),
            policies: Vec::new(),
            reload_failure: None,
            config_digest: String::new(),
            lacks_policies: false,
            behind_since: None,
            load_failure: None,
            is_serving: false,
            is_applying: false,
        };
        Arc::new_cyclic(|me| Self {
            store: Arc::clone(&pipeline.store),
            registry: Arc::clone(&pipeline.registry),
            supervisor: Supervisor::default(),
            identity: Identity::default(),
            tracer: Tracer::default(),
            logins: logins::Keeper::new(&pipeline.store, &egress),
            insights: tokio::sync::Mutex::default(),
            replicas: ArcSwap::default(),
            pipeline,
            egress,
            notices: tokio::sync::broadcast::Sender::new(256),
            tasks: TaskTracker::new(),
            sandbox,
            me: me.clone(),
            upstreams: ArcSwap::default(),
            running: Mutex::new(running),
            policy_turn: tokio::sync::Mutex::default(),
            applying: tokio::sync::RwLock::default(),
            folder_stamps: tokio::sync::Mutex::default(),
        })
    }

    pub fn config(&self) -> Arc<Config> {
        Arc::clone(&self.registry.get().config)
    }

    /// None for a server that is disabled or cannot be launched.
    pub fn upstream(&self, server: &str) -> Option<Arc<Upstream>> {
        self.upstreams.load().get(server).cloned()
    }

    /// Stops every server and waits for their processes.
    pub async fn stop(&self) {
        self.running.lock().is_serving = false;
        self.upstreams.swap(Arc::default()).values().for_each(|upstream| upstream.stop(true));
        self.tasks.close();
        self.tasks.wait().await;
        if let Some(shared) = self.store.shared() {
            let _ = shared.meet(None).await;
        }
    }

    /// Commits a change and publishes the registry that follows from it.
    async fn change<T>(&self, decide: impl FnMut(&mut Transaction) -> Done<T>) -> Done<T> {
        let answer = self.store.transact(decide).await?;
        let _settled = self.applying.read().await;
        self.publish();
        Ok(answer)
    }

    fn declared_in_file(&self, what: &str, name: &str) -> Error {
        Error::Conflict(format!(
            "{what} {name} is declared in {}; change it there",
            self.config().source.path.display()
        ))
    }
}

pub fn require(actor: &Principal, role: Role) -> Done<()> {
    (actor.role >= role)
        .then_some(())
        .ok_or_else(|| Error::Forbidden(format!("this needs the {role:?} role")))
}

fn not_found(what: &str, name: &str) -> Error {
    Error::NotFound(format!("there is no {what} {}", callgate_core::text::plain(name.to_owned(), 200)))
}

fn invalid(cause: impl ToString) -> Error {
    Error::Invalid(cause.to_string())
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Self::Invalid(error.to_string())
    }
}
