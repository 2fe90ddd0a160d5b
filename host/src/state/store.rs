//! Everything that must outlive the process. All records but events are mirrored in memory, and
//! change only by whole transactions that are conditional on the state that they were decided on.

mod announcements;
mod audit;
mod audit_action;
mod backend;
mod backup;
mod embedded;
mod events;
pub(super) mod frames;
mod holds;
mod lessons;
mod migration;
mod packs;
mod postgres;
pub mod reach;
mod records;
mod segments;
mod skills;
mod stamp;
mod transaction;

use crate::base::offload;
use crate::base::seal::{self, Key};
use crate::base::tls::Roots;
pub use announcements::{Announcement, Delivery};
use arc_swap::ArcSwap;
pub use audit::{AuditEntry, AuditReport};
pub use audit_action::AuditAction;
pub use backend::SharedBackend;
use backend::{Backend, Row, Update};
pub use backup::{Restored, backup, restore};
use callgate_core::Millis;
pub use embedded::EVENTS_FOLDER;
pub use events::{
    Amount, Batch, Ending, EventHead, EventQuery, Flags, NewEvent, Outcome, Progress, StoredEvent,
};
pub use holds::{HoldRequest, HoldStatus};
pub use lessons::{LessonLog, StoredLessons};
pub use packs::*;
pub use records::*;
pub use segments::Segments;
pub use skills::skill_text;
pub use stamp::Stamp;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use tokio::sync::{Mutex, watch};
use transaction::Change;
pub use transaction::Transaction;

pub const FORMAT: u32 = 2;
const DATA_KEY: &str = "data key";

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("another process has the store open; is a gateway already running?")]
    Busy,
    #[error("the store has format {0}, which is newer than this build reads ({FORMAT}); upgrade Callgate")]
    Newer(u32),
    #[error("the workspace key does not match this store; restore the right key file or CALLGATE_SECRET_KEY")]
    WrongKey,
    #[error("the store is damaged ({0}); restore it from a backup")]
    Damaged(String),
    #[error("the store cannot be used: {0}")]
    Unavailable(String),
    #[error("{0}")]
    Backup(String),
    /// Another writer committed first.
    #[error("the store changed during a transaction")]
    Conflict,
}

pub type StoreResult<T> = Result<T, StoreError>;

/// Which store to open.
pub enum Location {
    File(PathBuf),
    Postgres {
        url: String,
        roots: Roots,
        /// Names this gateway's journal.
        replica: String,
        max_staleness: Duration,
    },
}

pub struct Store {
    /// Seals and authenticates what is stored. It is kept in the store, under the workspace key.
    pub key: Arc<Key>,
    backend: Box<dyn Backend>,
    state: ArcSwap<State>,
    writer: Arc<Mutex<()>>,
    polling: Mutex<()>,
    changes: watch::Sender<u64>,
    /// The latest write failed or, with replicas, the latest contact of any kind.
    failing: AtomicBool,
    /// The latest try to make the segments durable failed.
    unsettled: AtomicBool,
    /// With replicas: when the state was last known to be current, and for how long that is enough.
    confirmed: Option<(parking_lot::RwLock<Instant>, Duration)>,
}

impl Location {
    async fn connect(self) -> StoreResult<(Box<dyn Backend>, Option<Duration>)> {
        Ok(match self {
            Self::File(path) => (Box::new(embedded::Embedded::open(&path)?), None),
            Self::Postgres { url, roots, replica, max_staleness } => {
                (Box::new(postgres::Postgres::open(&url, &roots, replica).await?), Some(max_staleness))
            }
        })
    }
}

impl Store {
    /// Only on a first run is an empty store given a workspace.
    pub async fn open(location: Location, workspace_key: &Key, is_first_run: bool) -> StoreResult<Arc<Self>> {
        let (backend, max_staleness) = location.connect().await?;
        let mut state = State::default().updated(&backend.load(0).await?)?;
        if state.sequence == 0 {
            if !is_first_run || !state.workspace.is_empty() {
                return Err(StoreError::Damaged(
                    "it holds no workspace, but this data folder has had one; restore a backup, or empty the folder to start anew".into(),
                ));
            }
            create_workspace(&*backend, workspace_key).await?;
            state = state.updated(&backend.load(0).await?)?;
        }
        let store = Arc::new(Self {
            key: Arc::new(data_key(&state, workspace_key)?),
            backend,
            changes: watch::Sender::new(state.sequence),
            state: ArcSwap::from_pointee(state),
            writer: Arc::default(),
            polling: Mutex::default(),
            failing: AtomicBool::new(false),
            unsettled: AtomicBool::new(false),
            confirmed: max_staleness.map(|most| (Instant::now().into(), most)),
        });
        // First what may fail for lack of room, while the earlier release can still open the store.
        store.backend.migrate_events().await?;
        migration::migrate(&store).await?;
        Ok(store)
    }

    /// The data key, sealed under a workspace key.
    pub fn wrapped_key(&self, workspace_key: &Key) -> String {
        workspace_key.seal_text(DATA_KEY, &hex::encode(self.key.expose()))
    }

    pub fn state(&self) -> Arc<State> {
        self.state.load_full()
    }

    /// Wakes after each commit.
    pub fn changes(&self) -> watch::Receiver<u64> {
        self.changes.subscribe()
    }

    /// Whether no call may go ahead: the store cannot be written, or this replica may have missed a change.
    pub fn is_failing(&self) -> bool {
        match &self.confirmed {
            Some((at, max_staleness)) => at.read().elapsed() > *max_staleness,
            None => self.failing.load(Ordering::Relaxed) || self.unsettled.load(Ordering::Relaxed),
        }
    }

    /// Whether this replica may have missed a revocation or a quarantine, and so must serve nothing.
    pub fn is_stale(&self) -> bool {
        self.confirmed.is_some() && self.is_failing()
    }

    /// Present if other gateways use the store too.
    pub fn shared(&self) -> Option<&dyn SharedBackend> {
        self.backend.shared()
    }

    /// Refuses at once while the database is away, which only [`poll`](Self::poll) ends.
    pub fn check_reachable(&self) -> StoreResult<()> {
        match self.shared().is_some() && self.failing.load(Ordering::Relaxed) {
            true => Err(StoreError::Unavailable("the database does not answer".into())),
            false => Ok(()),
        }
    }

    /// Takes in what other replicas have committed.
    pub async fn poll(&self) -> StoreResult<()> {
        let Some((confirmed, _)) = &self.confirmed else { return Ok(()) };
        let wanted = Instant::now();
        let _only = self.polling.lock().await;
        // A poll that began after this one was asked for serves both.
        if *confirmed.read() > wanted {
            return Ok(());
        }
        let asked = Instant::now();
        let known = self.state();
        let update = self.note(self.backend.load(known.sequence).await)?;
        if update.sequence > known.sequence {
            self.adopt(known.updated(&update)?);
        }
        *confirmed.write() = asked;
        Ok(())
    }

    /// Decides on the current state and commits the result durably. `decide` may run again if
    /// another writer came first, and nothing is written if it fails or changes nothing.
    pub async fn transact<T, E: From<StoreError>>(
        self: &Arc<Self>,
        mut decide: impl FnMut(&mut Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        loop {
            let turn = Arc::clone(&self.writer).lock_owned().await;
            self.check_reachable()?;
            self.poll().await?;
            let mut transaction = Transaction::begin(&self.state.load(), Arc::clone(&self.key));
            let answer = offload::blocking(|| decide(&mut transaction))?;
            let Some((change, next)) = transaction.finish() else { return Ok(answer) };
            // A task of its own, so that a caller who goes away cannot leave memory behind the disk.
            let store = Arc::clone(self);
            let commit = tokio::spawn(async move {
                let _turn = turn;
                store.note(store.backend.commit(change).await).map(|()| store.adopt(next))
            });
            match commit.await.unwrap_or_else(|error| Err(StoreError::Unavailable(error.to_string()))) {
                Err(StoreError::Conflict) if self.shared().is_some() => {}
                committed => return Ok(committed.map(|()| answer)?),
            }
        }
    }

    /// A poll and a commit may end in either order, and the later state wins.
    fn adopt(&self, next: State) {
        let next = Arc::new(next);
        self.state.rcu(|known| Arc::clone(if next.sequence > known.sequence { &next } else { known }));
        self.changes.send_replace(next.sequence);
    }

    fn note<T>(&self, done: StoreResult<T>) -> StoreResult<T> {
        self.failing.store(!matches!(done, Ok(_) | Err(StoreError::Conflict)), Ordering::Relaxed);
        done
    }

    pub async fn blob(&self, id: &str) -> StoreResult<Vec<u8>> {
        self.backend.blob(id).await?.ok_or_else(|| StoreError::Damaged(format!("{id} is missing")))
    }

    pub async fn fold(&self, batch: Batch) -> StoreResult<()> {
        self.note(self.backend.fold(batch).await)
    }

    /// Present if calls write their events straight into the store.
    pub(super) fn segments(&self) -> Option<&Arc<Segments>> {
        self.backend.segments()
    }

    pub(super) async fn settle(&self) -> StoreResult<()> {
        let settled = self.backend.settle().await;
        self.unsettled.store(settled.is_err(), Ordering::Relaxed);
        settled
    }

    pub fn lessons(&self) -> &dyn LessonLog {
        self.backend.lessons()
    }

    pub async fn progress(&self) -> StoreResult<Progress> {
        self.backend.progress().await
    }

    pub async fn events(&self, query: EventQuery) -> StoreResult<Vec<StoredEvent>> {
        self.backend.events(query).await
    }

    pub async fn amounts(&self, counters: Option<&[String]>) -> StoreResult<Vec<Amount>> {
        self.check_reachable()?;
        self.backend.amounts(counters).await
    }

    pub async fn expire(&self, now: Millis, max_age: Millis, max_bytes: u64) -> StoreResult<()> {
        self.note(self.backend.expire(now, max_age, max_bytes).await)
    }
}

/// Of replicas that start together, one creates it and the others take that one.
async fn create_workspace(backend: &dyn Backend, workspace_key: &Key) -> StoreResult<()> {
    if backend.progress().await?.all > 0 && backend.load(0).await?.sequence == 0 {
        return Err(StoreError::Damaged(
            "it has events and no records, as after a restore that was cut off".into(),
        ));
    }
    let data_key = workspace_key.seal_text(DATA_KEY, &hex::encode(seal::random::<32>()));
    let first = Workspace {
        format: FORMAT,
        id: hex::encode(seal::random::<4>()),
        data_key,
        audit_head: None,
        configs: Vec::new(),
    };
    let row = Row {
        table: Workspace::TABLE.into(),
        id: Workspace::ID.into(),
        json: serde_json::to_vec(&first).ok(),
    };
    match backend.commit(Change { records: vec![row], ..Change::default() }).await {
        Err(StoreError::Conflict) => Ok(()),
        committed => committed,
    }
}

fn data_key(state: &State, workspace_key: &Key) -> StoreResult<Key> {
    let missing = || StoreError::Damaged("its key is missing".into());
    let workspace = state.workspace.get(Workspace::ID).ok_or_else(missing)?;
    let hex = workspace_key.open_text(DATA_KEY, &workspace.data_key).map_err(|_| StoreError::WrongKey)?;
    Key::from_hex(&hex).ok_or_else(missing)
}
