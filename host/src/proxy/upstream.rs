//! Connections to MCP servers. It reports what it finds and decides nothing, but no connection
//! carries a request until a probe over it has been reported.

mod child;
mod connection;
mod exchange;
mod handshake;
mod http;
mod inbox;
mod launch;
mod listed;
mod listing;
mod running;
mod slot;
mod stdio;

use crate::base::budget::OverBudget;
use crate::base::config::Isolation;
use crate::base::egress::Egress;
use crate::base::seal::Masker;
use crate::engine::pipeline::Permit;
use crate::proxy::code::{CodeCache, Pins};
use crate::proxy::confinement::{Confiner, Witness};
use callgate_core::baseline::Definitions;
use callgate_core::mcp::Revision;
pub use child::ChildLaunch;
pub use connection::{Connection, OnBehalf};
pub use exchange::Exchange;
pub use inbox::Owner;
pub use launch::{Launch, LaunchError, LoginWay, Transport};
pub use listed::Listed;
pub use listing::{Holdings, ResourceList};
use parking_lot::Mutex;
pub use running::Upstreams;
use slot::Slot;
pub use slot::Subscription;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// Connections that one server may have for projects or sessions.
const MOST_ISOLATED: usize = 64;
const MOST_USERS: usize = 2048;

/// Which of a server's connections a caller uses.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum IsolationKey {
    /// The one that probes use, and that all callers share unless the server is isolated.
    Shared,
    Project {
        folder: Arc<Path>,
        /// The client's `roots/list` result, since clients with other roots cannot share a server. None means the folder.
        roots: Option<Arc<str>>,
    },
    Session(Arc<str>),
    /// One person's, with their own login.
    User(Arc<str>),
}

/// A failure to reach a server or to understand it. It is never drift.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{summary}{detail}")]
pub struct Outage {
    /// In the gateway's own words, so a model may read it.
    pub summary: String,
    /// Text from the server, for operators only.
    detail: String,
    pub delivery: Delivery,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delivery {
    /// The request never ran.
    NotSent,
    /// The request may have run, so it is never sent again.
    Unknown,
    /// It ran, and its reply was not taken.
    Ran,
}

/// What a server said that belongs to no call.
#[derive(Clone)]
pub struct Broadcast {
    pub server: Arc<str>,
    pub key: IsolationKey,
    /// The only principal that has used the connection, if just one has.
    pub sole_user: Option<Arc<str>>,
    pub notice: crate::proxy::era::from_server::Notice,
}

#[async_trait::async_trait]
pub trait Observer: Send + Sync {
    /// Hears of every probe before its connection is used.
    async fn probed(&self, upstream: &Upstream, key: &IsolationKey, found: &Result<Arc<Listed>, Outage>);
}

#[async_trait::async_trait]
pub trait Logins: Send + Sync {
    /// A person's token for a server, or else the one that probes use. It is never the `refused` one.
    async fn token(
        &self,
        upstream: &Upstream,
        person: Option<&str>,
        refused: Option<&str>,
    ) -> Result<String, Outage>;
}

/// What all of a gateway's upstreams share.
#[derive(Clone)]
pub struct UpstreamServices {
    pub egress: Arc<Egress>,
    pub notices: tokio::sync::broadcast::Sender<Broadcast>,
    pub logins: Option<Arc<dyn Logins>>,
    pub confiner: Arc<Confiner>,
    pub witness: Option<Arc<dyn Witness>>,
    pub code: Arc<CodeCache>,
    /// Holds shutdown until every child is reaped.
    pub tasks: TaskTracker,
}

impl UpstreamServices {
    /// `program` is the `callgate` binary.
    pub fn new(egress: Arc<Egress>, program: PathBuf, pins: Arc<dyn Pins>) -> Self {
        let confiner = Confiner::new(program, &egress);
        Self {
            code: CodeCache::new(&confiner, pins),
            notices: tokio::sync::broadcast::Sender::new(256),
            tasks: TaskTracker::new(),
            logins: None,
            witness: None,
            confiner,
            egress,
        }
    }
}

pub struct Upstream {
    pub name: Arc<str>,
    pub launch: Launch,
    /// Rings when a connection has ended or announced a change, so that a probe is due.
    pub probe_wanted: tokio::sync::Notify,
    pub stopped: CancellationToken,
    masker: Masker,
    observer: Option<Arc<dyn Observer>>,
    services: UpstreamServices,
    /// The revision to try first: that of the baseline, or of the last connection.
    revision: Mutex<Option<Revision>>,
    /// Where probes run a per-project server that does not start in an empty folder.
    probe_project: Mutex<Option<Arc<Path>>>,
    shared: Arc<Slot>,
    isolated: Mutex<HashMap<IsolationKey, Arc<Slot>>>,
}

impl Upstream {
    pub fn new(
        name: Arc<str>,
        launch: Launch,
        revision: Option<Revision>,
        services: UpstreamServices,
        observer: Option<Arc<dyn Observer>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            name,
            masker: Masker::new(&launch.secrets),
            launch,
            probe_wanted: tokio::sync::Notify::new(),
            stopped: CancellationToken::new(),
            observer,
            services,
            revision: Mutex::new(revision),
            probe_project: Mutex::default(),
            shared: Slot::new(IsolationKey::Shared),
            isolated: Mutex::default(),
        })
    }

    /// A probed connection, made now if there is none.
    pub async fn connection(self: &Arc<Self>, key: &IsolationKey) -> Result<Arc<Connection>, Outage> {
        self.slot(key)?.connection(self).await
    }

    /// Whether [`connection`](Self::connection) would give one at once.
    pub fn is_ready(&self, key: &IsolationKey) -> bool {
        match key {
            IsolationKey::Shared => self.shared.ready().is_some(),
            _ => self.isolated.lock().get(key).is_some_and(|slot| slot.ready().is_some()),
        }
    }

    /// What each open connection lists. A person's own list is no drift, and is left out.
    pub fn listings(&self) -> Vec<Arc<Listed>> {
        self.pinned_slots().iter().filter_map(|slot| slot.listed()).collect()
    }

    /// Ends the connections whose listing is outdated, once their calls have. The next call gets a new one.
    pub fn retire(&self, is_outdated: impl Fn(&IsolationKey, &Listed) -> bool) {
        for slot in self.pinned_slots() {
            if slot.listed().is_some_and(|listed| is_outdated(&slot.key, &listed)) {
                slot.disconnect(false);
                self.probe_wanted.notify_one();
            }
        }
    }

    fn pinned_slots(&self) -> Vec<Arc<Slot>> {
        let isolated = self.isolated.lock();
        let slots = isolated.values().chain([&self.shared]);
        slots.filter(|slot| !matches!(slot.key, IsolationKey::User(_))).cloned().collect()
    }

    /// Reads one connection's definitions again.
    pub async fn probe_connection(self: &Arc<Self>, key: &IsolationKey) -> Result<(), Outage> {
        self.slot(key)?.probe(self, Instant::now()).await.map(drop)
    }

    /// Reads the definitions, or shares a probe that started at or after `not_before`.
    pub async fn probe(self: &Arc<Self>, not_before: Instant) -> Result<Arc<Definitions>, Outage> {
        self.shared.probe(self, not_before).await
    }

    /// Like [`probe`](Self::probe), but any probe that is under way will do.
    pub async fn probe_or_join(self: &Arc<Self>, not_before: Instant) {
        if !self.shared.join_probe().await {
            let _ = self.probe(not_before).await;
        }
    }

    /// Probes a per-project server in a real project, since it may need one to start at all.
    pub async fn probe_in(self: &Arc<Self>, project: &Arc<Path>) {
        let is_new = self.probe_project.lock().replace(Arc::clone(project)).as_ref() != Some(project);
        if is_new {
            let _ = self.probe(Instant::now()).await;
        }
    }

    /// When to probe again, if the last probe failed.
    pub fn retry_at(&self) -> Option<Instant> {
        self.shared.retry_at()
    }

    /// Drops idle project and session connections, and probes the others, since any may have drifted.
    pub async fn probe_isolated(self: &Arc<Self>, not_before: Instant) {
        self.isolated
            .lock()
            .retain(|_, slot| slot.idle_for().is_none_or(|idle| idle < self.launch.idle_timeout));
        let live: Vec<_> =
            self.isolated.lock().values().filter(|slot| slot.is_connected()).cloned().collect();
        futures_util::future::join_all(live.iter().map(|slot| slot.probe(self, not_before))).await;
    }

    /// Sets the roots, as a `roots/list` result, that a session's connection answers with.
    pub async fn set_roots(&self, key: &IsolationKey, roots: &str) -> Result<(), Outage> {
        self.slot(key)?.set_roots(roots).await;
        Ok(())
    }

    pub async fn subscribe(
        self: &Arc<Self>,
        key: &IsolationKey,
        permit: Permit,
    ) -> Result<Subscription, Outage> {
        let uri = permit.arguments().value().string("uri").unwrap_or_default();
        self.slot(key)?.subscribe(self, &uri).await
    }

    /// Ends a connection once its calls have.
    pub fn release(&self, key: &IsolationKey) {
        match key {
            IsolationKey::Shared => self.shared.disconnect(false),
            _ => drop(self.isolated.lock().remove(key)),
        }
    }

    /// Takes no more calls. Those under way finish, unless `at_once`.
    pub fn stop(&self, at_once: bool) {
        self.stopped.cancel();
        let isolated = std::mem::take(&mut *self.isolated.lock());
        isolated.values().chain([&self.shared]).for_each(|slot| slot.disconnect(at_once));
    }

    pub fn isolation(&self) -> Isolation {
        self.launch.isolation
    }

    fn slot(&self, key: &IsolationKey) -> Result<Arc<Slot>, Outage> {
        if *key == IsolationKey::Shared {
            return Ok(Arc::clone(&self.shared));
        }
        let mut slots = self.isolated.lock();
        let most = if self.launch.is_per_user() { MOST_USERS } else { MOST_ISOLATED };
        if slots.len() >= most && !slots.contains_key(key) {
            let idlest = slots
                .iter()
                .filter_map(|(key, slot)| Some((slot.idle_for()?, key)))
                .max_by_key(|(idle, _)| *idle);
            let idlest = idlest
                .ok_or_else(|| Outage::not_sent(format!("all {most} of its connections are busy")))?
                .1
                .clone();
            slots.remove(&idlest);
        }
        Ok(Arc::clone(slots.entry(key.clone()).or_insert_with(|| Slot::new(key.clone()))))
    }
}

impl Outage {
    pub fn not_sent(summary: impl ToString) -> Self {
        Self { summary: summary.to_string(), detail: String::new(), delivery: Delivery::NotSent }
    }

    pub fn unknown(summary: impl ToString) -> Self {
        Self { delivery: Delivery::Unknown, ..Self::not_sent(summary) }
    }

    pub fn quoting(self, text: &str) -> Self {
        let text =
            callgate_core::text::visible_line(&callgate_core::text::cut(text.trim(), 600)).into_owned();
        Self { detail: if text.is_empty() { text } else { format!(": {text}") }, ..self }
    }
}

impl From<crate::base::egress::EgressError> for Outage {
    fn from(error: crate::base::egress::EgressError) -> Self {
        if let Some(refusal) = error.over_budget {
            refusal.into()
        } else if error.sent {
            Self::unknown(error.cause)
        } else {
            Self::not_sent("it cannot be reached").quoting(&error.cause)
        }
    }
}

impl From<OverBudget> for Outage {
    fn from(refusal: OverBudget) -> Self {
        Self { delivery: Delivery::Ran, ..Self::not_sent(refusal) }
    }
}
