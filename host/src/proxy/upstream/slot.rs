//! The place of one connection: it connects, probes, backs off and resubscribes.

use super::{Connection, IsolationKey, Listed, Outage, Upstream, handshake, launch, listing};
use arc_swap::ArcSwapOption;
use callgate_core::baseline::Definitions;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::time::Instant;

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// A call waits this long for a backoff to end, rather than fail.
const CALLERS_PATIENCE: Duration = Duration::from_secs(2);
/// A connection that ends sooner than this counts as a failure to start.
const STEADY: Duration = Duration::from_secs(10);
const MOST_SUBSCRIPTIONS: usize = 10_000;

type Found = Result<Arc<Definitions>, Outage>;

pub struct Slot {
    pub key: IsolationKey,
    /// Only ever a connection that has been probed.
    current: ArcSwapOption<Connection>,
    /// The one that listed last. It is set before the observer hears, and so before `current`.
    latest: Mutex<Weak<Connection>>,
    probing: tokio::sync::Mutex<Option<(Instant, Found)>>,
    backoff: Mutex<Backoff>,
    last_used: Mutex<Instant>,
    roots: Arc<Mutex<Option<String>>>,
    /// How many clients want each resource's updates.
    subscribed: Mutex<BTreeMap<String, usize>>,
    update_is_due: AtomicBool,
}

struct Backoff {
    failures: u32,
    until: Instant,
    cause: Option<Outage>,
}

/// Keeps a resource's updates coming until it is dropped.
pub struct Subscription {
    slot: Weak<Slot>,
    uri: String,
}

impl Slot {
    pub fn new(key: IsolationKey) -> Arc<Self> {
        let roots = match &key {
            IsolationKey::Project { folder, roots } => {
                Some(roots.as_deref().map_or_else(|| launch::roots_of(folder), str::to_owned))
            }
            _ => None,
        };
        Arc::new(Self {
            key,
            current: ArcSwapOption::empty(),
            latest: Mutex::default(),
            probing: tokio::sync::Mutex::default(),
            backoff: Mutex::new(Backoff { failures: 0, until: Instant::now(), cause: None }),
            last_used: Mutex::new(Instant::now()),
            roots: Arc::new(Mutex::new(roots)),
            subscribed: Mutex::default(),
            update_is_due: AtomicBool::new(false),
        })
    }

    pub async fn connection(self: &Arc<Self>, upstream: &Arc<Upstream>) -> Result<Arc<Connection>, Outage> {
        if self.key != IsolationKey::Shared {
            *self.last_used.lock() = Instant::now();
        }
        match self.ready() {
            Some(connection) => Ok(connection),
            None => Box::pin(self.renewed(upstream)).await,
        }
    }

    pub fn ready(&self) -> Option<Arc<Connection>> {
        self.live().filter(|connection| !connection.inbox.needs_probe())
    }

    pub fn listed(&self) -> Option<Arc<Listed>> {
        let latest = self.latest.lock().upgrade();
        latest.filter(|connection| !connection.inbox.is_closed())?.listing()
    }

    async fn renewed(self: &Arc<Self>, upstream: &Arc<Upstream>) -> Result<Arc<Connection>, Outage> {
        let asked = Instant::now();
        let until = self.backoff.lock().until;
        if let Some(cause) = self.backoff.lock().cause.clone().filter(|_| until > asked + CALLERS_PATIENCE) {
            return Err(cause);
        }
        tokio::time::sleep_until(until).await;
        self.join_probe().await;
        if self.ready().is_none() {
            self.probe(upstream, asked)
                .await
                .map_err(|outage| Outage { delivery: super::Delivery::NotSent, ..outage })?;
        }
        self.live().ok_or_else(|| Outage::not_sent("it ended as soon as it had started"))
    }

    pub async fn probe(self: &Arc<Self>, upstream: &Arc<Upstream>, not_before: Instant) -> Found {
        let slot = Arc::clone(self);
        let upstream = Arc::clone(upstream);
        // A task of its own, since others share the probe and its caller may go away.
        let probe = tokio::spawn(async move {
            let mut last = slot.probing.lock().await;
            if let Some((_, found)) = last.as_ref().filter(|(started, _)| *started >= not_before) {
                return found.clone();
            }
            let started = Instant::now();
            let probing = upstream.stopped.run_until_cancelled(slot.probe_now(&upstream));
            let found = probing.await.unwrap_or_else(|| Err(Outage::not_sent("it has been stopped")));
            last.insert((started, found)).1.clone()
        });
        probe.await.unwrap_or_else(|error| Err(Outage::not_sent(error)))
    }

    /// Waits for a probe that is under way, and says whether there was one.
    pub async fn join_probe(&self) -> bool {
        let is_under_way = self.probing.try_lock().is_err();
        drop(self.probing.lock().await);
        is_under_way
    }

    async fn probe_now(&self, upstream: &Arc<Upstream>) -> Found {
        let mut existing = self.live();
        let mut read = self.read(upstream, existing.clone()).await;
        // What a connection lists after it was retired is no news.
        let was_retired = existing.is_some() && self.current.load().is_none();
        if was_retired
            || read.is_err() && existing.as_ref().is_some_and(|connection| connection.inbox.is_closed())
        {
            existing = None;
            read = self.read(upstream, None).await;
        }
        let found = read.as_ref().map(|(_, _, definitions)| Arc::clone(definitions)).map_err(Outage::clone);
        let listed = read.as_ref().map_err(Outage::clone).map(|(connection, _, definitions)| {
            *self.latest.lock() = Arc::downgrade(connection);
            connection.note_listing(definitions)
        });
        // One project's broken child says nothing of the server, but its drift does.
        if let Some(observer) =
            upstream.observer.as_ref().filter(|_| found.is_ok() || self.key == IsolationKey::Shared)
        {
            observer.probed(upstream, &self.key, &listed).await;
        }
        match read {
            Ok((connection, announcements, _)) => {
                connection.inbox.mark_probed(announcements);
                {
                    let mut backoff = self.backoff.lock();
                    backoff.until = Instant::now();
                    backoff.cause = None;
                    backoff.failures *= u32::from(connection.is_child() && connection.inbox.age() < STEADY);
                }
                if existing.is_none() {
                    self.current.store(Some(Arc::clone(&connection)));
                    self.follow(&connection).await;
                }
            }
            Err(outage) => {
                // A server that is busy with a call may just be slow to list.
                if let Some(stuck) = existing.filter(|connection| !connection.inbox.is_busy()) {
                    stuck.inbox.close(outage.clone());
                    self.current.store(None);
                }
                self.back_off(outage);
            }
        }
        if upstream.stopped.is_cancelled() {
            self.disconnect(false);
        }
        found
    }

    async fn read(
        &self,
        upstream: &Arc<Upstream>,
        existing: Option<Arc<Connection>>,
    ) -> Result<(Arc<Connection>, u64, Arc<Definitions>), Outage> {
        let limit = upstream.launch.probe_timeout;
        let stalled = |what: &str| {
            Outage::not_sent(format!("it did not {what} within {}", humantime::format_duration(limit)))
        };
        let connection = match existing {
            Some(connection) => connection,
            None => {
                if let Some(ended) = self.current.swap(None) {
                    let until = self.after_ending(&ended);
                    tokio::time::sleep_until(until).await;
                }
                let connecting = handshake::connect(upstream, &self.key, &self.roots);
                tokio::time::timeout(limit, connecting).await.map_err(|_| stalled("answer"))??
            }
        };
        let announcements = connection.inbox.announcements();
        let definitions = tokio::time::timeout(limit, listing::definitions(&connection))
            .await
            .map_err(|_| stalled("finish listing"))??;
        connection.inbox.let_roots_settle().await;
        Ok((connection, announcements, Arc::new(definitions)))
    }

    /// When to start again after a connection has ended. One that keeps ending young is slowed down.
    fn after_ending(&self, ended: &Connection) -> Instant {
        match ended.inbox.age() < STEADY && ended.is_child() {
            true => self.back_off(ended.inbox.cause()),
            false => self.backoff.lock().failures = 0,
        }
        self.backoff.lock().until
    }

    fn back_off(&self, cause: Outage) {
        let mut backoff = self.backoff.lock();
        let pause = FIRST_BACKOFF.saturating_mul(1 << backoff.failures.min(16)).min(LONGEST_BACKOFF);
        let cause = Outage { delivery: super::Delivery::NotSent, ..cause };
        *backoff =
            Backoff { failures: backoff.failures + 1, until: Instant::now() + pause, cause: Some(cause) };
    }

    /// When the next attempt is due, if the last one failed.
    pub fn retry_at(&self) -> Option<Instant> {
        let backoff = self.backoff.lock();
        backoff.cause.as_ref().map(|_| backoff.until)
    }

    pub async fn set_roots(&self, roots: &str) {
        let changed = self.roots.lock().replace(roots.to_owned()).is_none_or(|earlier| earlier != roots);
        if let Some(connection) = self.live().filter(|connection| changed && connection.era().has_sessions())
        {
            connection.notify("notifications/roots/list_changed", |params| params).await;
        }
    }

    pub async fn subscribe(
        self: &Arc<Self>,
        upstream: &Arc<Upstream>,
        uri: &str,
    ) -> Result<Subscription, Outage> {
        let connection = self.connection(upstream).await?;
        {
            let mut subscribed = self.subscribed.lock();
            if subscribed.len() >= MOST_SUBSCRIPTIONS {
                return Err(Outage::not_sent("it has too many subscriptions"));
            }
            *subscribed.entry(uri.to_owned()).or_default() += 1;
        }
        let subscription = Subscription { slot: Arc::downgrade(self), uri: uri.to_owned() };
        self.follow(&connection).await;
        Ok(subscription)
    }

    /// The set is read only once it is this update's turn, so the latest always wins.
    async fn follow(&self, connection: &Arc<Connection>) {
        let wanted = || {
            self.update_is_due.store(false, Ordering::Release);
            self.subscribed.lock().keys().cloned().collect()
        };
        connection.follow(wanted).await;
    }

    pub fn disconnect(&self, at_once: bool) {
        *self.latest.lock() = Weak::new();
        if let Some(connection) = self.current.swap(None).filter(|_| at_once) {
            connection.inbox.close(Outage::unknown("it has been stopped"));
        }
    }

    pub fn is_connected(&self) -> bool {
        self.live().is_some()
    }

    /// `None` while it is in use.
    pub fn idle_for(&self) -> Option<Duration> {
        let is_busy = self.probing.try_lock().is_err()
            || self.live().is_some_and(|connection| connection.inbox.is_busy());
        (!is_busy && self.subscribed.lock().is_empty()).then(|| self.last_used.lock().elapsed())
    }

    fn live(&self) -> Option<Arc<Connection>> {
        self.current.load_full().filter(|connection| !connection.inbox.is_closed())
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let Some(slot) = self.slot.upgrade() else { return };
        let mut subscribed = slot.subscribed.lock();
        subscribed.entry(self.uri.clone()).and_modify(|clients| *clients -= 1);
        subscribed.retain(|_, clients| *clients > 0);
        drop(subscribed);
        if let Some((connection, runtime)) = slot.live().zip(tokio::runtime::Handle::try_current().ok())
            && !slot.update_is_due.swap(true, Ordering::AcqRel)
        {
            runtime.spawn(async move { slot.follow(&connection).await });
        }
    }
}
