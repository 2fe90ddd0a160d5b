//! Where the bytes live. A backend decides nothing.

use super::backup::Archive;
use super::segments::Segments;
use super::{Amount, Batch, Change, EventQuery, LessonLog, Progress, StoreResult, StoredEvent};
use callgate_core::Millis;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

/// One record as a backend holds it.
#[derive(Serialize, Deserialize)]
pub struct Row {
    pub table: String,
    pub id: String,
    /// None for a record that is deleted.
    pub json: Option<Vec<u8>>,
}

/// The records as of one change sequence number.
pub struct Update {
    pub sequence: u64,
    /// These are all the records, rather than those that changed.
    pub is_whole: bool,
    pub rows: Vec<Row>,
}

/// From the present amounts of some counters to the amounts to write.
pub type Count<'a> = &'a mut (dyn FnMut(Vec<Amount>) -> Vec<Amount> + Send);

#[async_trait::async_trait]
pub(super) trait Backend: Send + Sync {
    /// At least what changed after this sequence number.
    async fn load(&self, since: u64) -> StoreResult<Update>;
    /// Applies a change durably, unless the sequence number is no longer the one that it is based on.
    async fn commit(&self, change: Change) -> StoreResult<()>;
    async fn blob(&self, id: &str) -> StoreResult<Option<Vec<u8>>>;
    /// Up to `limit` entries with their keys: those from `from` upwards, or those below it downwards.
    async fn audit(&self, from: u64, ascending: bool, limit: usize) -> StoreResult<Vec<(u64, Vec<u8>)>>;
    /// Takes in a journal's batch. Taking one twice changes nothing.
    async fn fold(&self, batch: Batch) -> StoreResult<()>;
    async fn progress(&self) -> StoreResult<Progress>;
    async fn events(&self, query: EventQuery) -> StoreResult<Vec<StoredEvent>>;
    /// Those of these counters, or of all.
    async fn amounts(&self, counters: Option<&[String]>) -> StoreResult<Vec<Amount>>;
    /// Drops expired amounts, and the oldest events until the rest are within both bounds.
    async fn expire(&self, now: Millis, max_age: Millis, max_bytes: u64) -> StoreResult<()>;
    /// Writes the records, the blobs and the audit trail, all as of one moment.
    async fn dump(&self, archive: Archive) -> StoreResult<Archive>;
    fn lessons(&self) -> &dyn LessonLog;

    /// Present if calls write their events straight into the store.
    fn segments(&self) -> Option<&Arc<Segments>> {
        None
    }

    /// Makes what they have written durable and visible.
    async fn settle(&self) -> StoreResult<()> {
        Ok(())
    }

    /// Moves events from where an earlier format kept them.
    async fn migrate_events(&self) -> StoreResult<()> {
        Ok(())
    }

    /// What a backend adds if other gateways use it too.
    fn shared(&self) -> Option<&dyn SharedBackend> {
        None
    }
}

#[async_trait::async_trait]
pub trait SharedBackend: Send + Sync {
    /// Returns soon after any replica commits. It may miss one, so callers also poll.
    async fn news(&self);
    /// Reads and writes counters while no other replica can.
    async fn count(&self, counters: &[String], count: Count<'_>) -> StoreResult<()>;
    /// Notes what this replica says of itself, or that it leaves. Returns what each said, and how long ago.
    async fn meet(&self, about: Option<&str>) -> StoreResult<Vec<(String, Duration)>>;
    /// The part of [`expire`](Backend::expire) that is about events, which costs little while none is due.
    async fn trim_events(&self, oldest: Millis, max_bytes: u64) -> StoreResult<()>;
    fn replica(&self) -> &str;
}
