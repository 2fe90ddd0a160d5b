//! Events on their way to the store. Making one durable costs milliseconds, so a call only appends to a
//! file, which survives the process, and a task makes that durable in groups.

mod event;
mod outbox;

use crate::state::store::{Amount, Ending, Segments, Store, StoreError, StoreResult, frames};
pub use event::{Context, Detail, Event, EventKind, Judged, Shadowed};
use outbox::Outbox;
use parking_lot::Mutex;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;

/// With the flush itself, this keeps what a power loss can cost within 100 ms.
const FLUSH_EVERY: Duration = Duration::from_millis(80);
/// A database is sent a batch early once it has this size.
const BATCH_BYTES: usize = 2 << 20;
/// With this many batches unflushed, calls wait for the store.
const MOST_BATCHES: usize = 4;

pub struct Journal {
    store: Arc<Store>,
    destination: Destination,
    tail: Mutex<Tail>,
    flushing: tokio::sync::Mutex<()>,
    has_work: Notify,
    is_filling: Notify,
}

enum Destination {
    /// The store's own files, so that an event is written once.
    Segments(Arc<Segments>),
    Outbox(Outbox),
}

#[derive(Default)]
struct Tail {
    /// Whole frames that are in no file yet.
    waiting: Vec<Vec<u8>>,
    endings: Vec<u8>,
    /// Bytes that have come since the latest flush that succeeded began.
    unflushed: usize,
    /// As of the latest write.
    batch_bytes: usize,
    last_event: u64,
    /// How many records have been appended, how many of them were tried, and the last that was lost.
    appended: u64,
    tried: u64,
    lost: Option<(u64, String)>,
}

impl Destination {
    fn append(&self, records: &[Vec<u8>]) -> StoreResult<()> {
        match self {
            Self::Segments(segments) => segments.append(records),
            Self::Outbox(outbox) => outbox.append(records),
        }
    }

    fn batch_bytes(&self) -> usize {
        match self {
            Self::Segments(segments) => segments.segment_bytes() as usize,
            Self::Outbox(_) => BATCH_BYTES,
        }
    }
}

impl Tail {
    /// Writes every waiting record at once, or drops them all.
    fn write_out(&mut self, destination: &Destination) {
        if !self.endings.is_empty() {
            self.waiting.push(std::mem::take(&mut self.endings));
        }
        if self.waiting.is_empty() {
            return;
        }
        if let Err(error) = destination.append(&self.waiting)
            && self.tried < self.appended
        {
            self.lost = Some((self.appended, format!("an event cannot be written: {error}")));
        }
        self.tried = self.appended;
        self.waiting.clear();
        self.batch_bytes = destination.batch_bytes();
    }
}

impl Journal {
    /// Takes in whatever an earlier process left.
    pub async fn open(data_dir: &Path, store: Arc<Store>) -> StoreResult<Arc<Self>> {
        let outbox = Outbox::open(data_dir, &store).await?;
        let destination =
            store.segments().cloned().map_or(Destination::Outbox(outbox), Destination::Segments);
        let last_event = store.progress().await?.own;
        Ok(Arc::new(Self {
            tail: Mutex::new(Tail { last_event, batch_bytes: destination.batch_bytes(), ..Tail::default() }),
            store,
            destination,
            flushing: tokio::sync::Mutex::default(),
            has_work: Notify::new(),
            is_filling: Notify::new(),
        }))
    }

    /// Writes an event and the amounts that its call spends. Once this returns, both survive the process.
    pub async fn record(&self, event: Option<&Event<'_>>, amounts: &[Amount]) -> StoreResult<u64> {
        let mut frames = Vec::with_capacity(event.map_or(64, Event::size));
        if let Some(event) = event {
            frames::event(&mut frames, &event.head, |body| event.seal(&self.store.key, body));
        }
        amounts.iter().for_each(|amount| frames::amount(&mut frames, amount));
        while self.is_behind() {
            Box::pin(self.flush()).await?;
        }
        let (record, sequence) = self.append(frames, event.is_some());
        // Calls that are ready to run get their turn first, so that one write serves them all.
        tokio::task::yield_now().await;
        let mut tail = self.tail.lock();
        if tail.tried < record {
            tail.write_out(&self.destination);
        }
        match &tail.lost {
            Some((last, cause)) if record <= *last => Err(StoreError::Unavailable(cause.clone())),
            _ => Ok(sequence),
        }
    }

    /// Notes how a call ended. It reaches the file with the next record, as a lost one only reads as unknown.
    pub fn end(&self, ending: Ending) {
        let mut tail = self.tail.lock();
        let before = tail.endings.len();
        frames::ending(&mut tail.endings, &ending);
        let bytes = tail.endings.len() - before;
        self.count(&mut tail, bytes);
    }

    /// Makes everything recorded so far durable, and visible in the store.
    pub async fn flush(&self) -> StoreResult<()> {
        let _turn = self.flushing.lock().await;
        let flushed = {
            let mut tail = self.tail.lock();
            tail.write_out(&self.destination);
            tail.unflushed
        };
        match &self.destination {
            _ if flushed == 0 => return Ok(()),
            Destination::Segments(_) => self.store.settle().await?,
            Destination::Outbox(outbox) => outbox.fold_into(&self.store).await?,
        }
        let mut tail = self.tail.lock();
        let since = std::mem::take(&mut tail.unflushed) - flushed;
        self.count(&mut tail, since);
        Ok(())
    }

    /// Flushes for as long as it is polled.
    pub async fn run(&self) {
        loop {
            self.has_work.notified().await;
            let _ = tokio::time::timeout(FLUSH_EVERY, self.is_filling.notified()).await;
            while let Err(error) = self.flush().await {
                tracing::error!("events wait in the journal until they can be stored: {error}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }

    fn is_behind(&self) -> bool {
        let tail = self.tail.lock();
        tail.unflushed > MOST_BATCHES * tail.batch_bytes
    }

    /// Returns the record's number, and the latest event's.
    fn append(&self, mut frames: Vec<u8>, starts_with_event: bool) -> (u64, u64) {
        let mut tail = self.tail.lock();
        if starts_with_event {
            tail.last_event += 1;
            frames::number_event(&mut frames, tail.last_event);
        }
        self.count(&mut tail, frames.len());
        tail.waiting.push(frames);
        tail.appended += 1;
        (tail.appended, tail.last_event)
    }

    /// Wakes the task that flushes, if these bytes are the first or fill a batch.
    fn count(&self, tail: &mut Tail, bytes: usize) {
        let before = tail.unflushed;
        tail.unflushed += bytes;
        if before == 0 && bytes > 0 {
            self.has_work.notify_one();
        }
        if before < tail.batch_bytes && tail.unflushed >= tail.batch_bytes {
            self.is_filling.notify_one();
        }
    }
}
