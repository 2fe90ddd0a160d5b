//! Each person's ledger in memory. That is only a cache of its stored lessons, so nobody's use takes from another's.

mod recall;

use crate::base::clock::now;
use crate::base::config::Config;
use crate::base::offload;
use crate::base::seal::Key;
use crate::state::store::{Store, StoreError, StoreResult};
use callgate_core::Millis;
use callgate_core::provenance::{Keys, Ledger, Lesson, Teacher};
use parking_lot::{Mutex, RwLock};
pub use recall::{Answers, Definitions, Question, Recall, Unrecorded};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

/// Memory holds this many full ledgers, or as many more as are smaller.
const FULL_LEDGERS_IN_MEMORY: usize = 4;
const IDLE_TIME: Millis = 30 * 60_000;
/// A log is replaced by the whole ledger once it is this many times as large, and has this size.
const MOST_LOG_GROWTH: usize = 4;
const LEAST_REPLACED_BYTES: usize = 1 << 20;
const STORED_ENTRY_BYTES: usize = 24;

pub struct Ledgers {
    /// None for those of a test, which nothing outlives.
    store: Option<Arc<Store>>,
    key: Arc<Key>,
    open: Mutex<HashMap<String, Arc<PersonsLedger>>>,
    /// Since memory was last looked at.
    new_entries: AtomicUsize,
}

pub struct PersonsLedger {
    id: String,
    keys: Keys,
    ledger: RwLock<Ledger>,
    is_loaded: AtomicBool,
    log_bytes: AtomicUsize,
    used_at: AtomicU64,
    /// One task at a time loads it or takes in lessons.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Serialize, Deserialize)]
enum Stored<L, W> {
    Lesson(L),
    Whole(W),
}

impl Ledgers {
    pub fn new(store: &Arc<Store>) -> Arc<Self> {
        let key = Arc::clone(&store.key);
        Arc::new(Self {
            store: Some(Arc::clone(store)),
            key,
            open: Mutex::default(),
            new_entries: AtomicUsize::new(0),
        })
    }

    pub fn unstored() -> Arc<Self> {
        Arc::new(Self {
            store: None,
            key: Arc::new(Key::new(crate::base::seal::random())),
            open: Mutex::default(),
            new_entries: AtomicUsize::new(0),
        })
    }

    pub fn of(&self, person: &str) -> Arc<PersonsLedger> {
        let mut open = self.open.lock();
        let known = open.get(person).cloned();
        known.unwrap_or_else(|| {
            Arc::clone(open.entry(person.to_owned()).or_insert(PersonsLedger::new(&self.key, person)))
        })
    }

    /// Takes in what is stored and not yet here, and says whether there was any.
    pub async fn catch_up(&self, own: &PersonsLedger, config: &Config) -> StoreResult<bool> {
        own.used_at.store(now(), Relaxed);
        let Some(store) =
            self.store.as_ref().filter(|store| store.shared().is_some() || !own.is_loaded.load(Relaxed))
        else {
            return Ok(false);
        };
        store.check_reachable()?;
        let _turn = own.turn.lock().await;
        self.read_on(store, own, config).await
    }

    /// Once it returns, the lesson is stored, and every replica can see it.
    pub async fn teach(&self, own: &PersonsLedger, mut lesson: Lesson, config: &Config) -> StoreResult<()> {
        if lesson.is_empty() {
            return Ok(());
        }
        own.used_at.store(lesson.time, Relaxed);
        if !own.is_loaded.load(Relaxed) {
            Box::pin(self.catch_up(own, config)).await?;
        }
        if !own.ledger.read().keep_news(&mut lesson) {
            return Ok(());
        }
        match &self.store {
            Some(store) => Box::pin(self.store_lesson(store, own, &lesson, config)).await?,
            None => {
                let mut ledger = own.ledger.write();
                let next = ledger.position + 1;
                ledger.learn(next, &lesson);
            }
        }
        self.note_growth(lesson.entry_count(), config);
        Ok(())
    }

    /// Drops from memory those that are idle, and from the store those that have expired if `leads`.
    pub async fn tidy(&self, config: &Config, leads: bool) -> StoreResult<()> {
        self.unload(config);
        match self.store.as_ref().filter(|_| leads) {
            Some(store) => {
                store.lessons().forget(now().saturating_sub(config.provenance.lifetime.millis())).await
            }
            None => Ok(()),
        }
    }

    async fn store_lesson(
        &self,
        store: &Store,
        own: &PersonsLedger,
        lesson: &Lesson,
        config: &Config,
    ) -> StoreResult<()> {
        let bytes = encoded(&Stored::Lesson(lesson));
        store.check_reachable()?;
        // A database puts the lessons in order by itself, so they need not wait for each other here.
        let early_turn = if store.shared().is_none() { Some(own.turn.lock().await) } else { None };
        let after = own.position();
        let position = store.lessons().append(&own.id, after, lesson.time, &bytes).await?;
        let _turn = match early_turn {
            Some(turn) => turn,
            None => own.turn.lock().await,
        };
        if position == own.position() + 1 {
            own.ledger.write().learn(position, lesson);
            own.log_bytes.fetch_add(bytes.len(), Relaxed);
        } else if position > own.position() || position <= after {
            self.read_on(store, own, config).await?;
        }
        let whole_bytes = own.ledger.read().entry_count() * STORED_ENTRY_BYTES;
        if own.log_bytes.load(Relaxed) > LEAST_REPLACED_BYTES.max(MOST_LOG_GROWTH * whole_bytes)
            && let Err(error) = own.store_whole(store).await
        {
            tracing::warn!("a ledger's log cannot be shortened: {error}");
        }
        Ok(())
    }

    async fn read_on(&self, store: &Store, own: &PersonsLedger, config: &Config) -> StoreResult<bool> {
        let before = own.position();
        let stored = store.lessons().read(&own.id, before).await?;
        let size = stored.list.iter().map(|(_, bytes)| bytes.len()).sum();
        let entries_before = own.ledger.read().entry_count();
        offload::if_large(size, || {
            stored.list.iter().try_for_each(|(position, bytes)| own.take_in(*position, bytes))
        })?;
        if stored.has_lost_some {
            tracing::warn!(
                "a ledger has lost some of what it was taught, so it doubts each address that it lacks"
            );
            let mut ledger = own.ledger.write();
            ledger.doubt_all(now().saturating_add(config.provenance.lifetime.millis()));
            ledger.position = stored.head.unwrap_or(ledger.position + 1);
        }
        if stored.has_lost_some {
            own.store_whole(store).await?;
        }
        own.is_loaded.store(true, Relaxed);
        let grown = own.ledger.read().entry_count().saturating_sub(entries_before);
        self.note_growth(grown, config);
        Ok(own.position() != before)
    }

    fn note_growth(&self, entries: usize, config: &Config) {
        if self.new_entries.fetch_add(entries, Relaxed) + entries > config.provenance.entries {
            self.unload(config);
        }
    }

    /// The least recently used go first. One that a call holds stays, so that no ledger is ever open twice.
    fn unload(&self, config: &Config) {
        self.new_entries.store(0, Relaxed);
        let mut open = self.open.lock();
        let mut by_use: Vec<_> =
            open.values().map(|own| (own.used_at.load(Relaxed), own.ledger.read().entry_count())).collect();
        by_use.sort_unstable_by(|a, b| b.cmp(a));
        let mut room = config.provenance.entries.saturating_mul(FULL_LEDGERS_IN_MEMORY);
        let first_too_many =
            by_use.iter().find(|(_, entries)| room.checked_sub(*entries).map(|left| room = left).is_none());
        let newest_dropped =
            first_too_many.map_or(0, |(used_at, _)| *used_at).max(now().saturating_sub(IDLE_TIME));
        open.retain(|_, own| {
            self.store.is_none() || Arc::strong_count(own) > 1 || own.used_at.load(Relaxed) > newest_dropped
        });
    }
}

impl PersonsLedger {
    fn new(key: &Key, person: &str) -> Arc<Self> {
        let secret = key.mac("ledger key", person.as_bytes());
        Arc::new(Self {
            id: hex::encode(&key.mac("ledger name", person.as_bytes())[..16]),
            keys: Keys::new(secret.first_chunk().expect("a MAC has 32 bytes")),
            ledger: RwLock::default(),
            is_loaded: AtomicBool::new(false),
            log_bytes: AtomicUsize::new(0),
            used_at: AtomicU64::new(0),
            turn: tokio::sync::Mutex::default(),
        })
    }

    pub fn teacher(&self, time: Millis, config: &Config) -> Teacher {
        Teacher {
            keys: self.keys,
            time,
            lifetime: config.provenance.lifetime.millis(),
            most_entries: config.provenance.entries,
        }
    }

    pub fn position(&self) -> u64 {
        self.ledger.read().position
    }

    fn take_in(&self, position: u64, bytes: &[u8]) -> StoreResult<()> {
        let stored =
            postcard::from_bytes(bytes).map_err(|error| StoreError::Damaged(format!("a ledger: {error}")))?;
        match stored {
            Stored::<Lesson, Ledger>::Lesson(lesson) => self.ledger.write().learn(position, &lesson),
            Stored::Whole(ledger) => {
                *self.ledger.write() = ledger;
                self.log_bytes.store(0, Relaxed);
            }
        }
        self.log_bytes.fetch_add(bytes.len(), Relaxed);
        Ok(())
    }

    async fn store_whole(&self, store: &Store) -> StoreResult<()> {
        let bytes = offload::blocking(|| encoded(&Stored::Whole(&self.ledger.read())));
        self.log_bytes.store(bytes.len(), Relaxed);
        store.lessons().replace(&self.id, self.position(), now(), &bytes).await
    }
}

fn encoded(stored: &Stored<&Lesson, &Ledger>) -> Vec<u8> {
    postcard::to_stdvec(stored).expect("plain data always serialises")
}
