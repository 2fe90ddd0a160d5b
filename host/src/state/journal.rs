//! Events on their way to the store. A durable commit costs milliseconds, so a call only appends
//! to a file, which survives the process, and a task folds that into the store in groups.

mod event;
mod frames;

use crate::state::store::{Amount, Batch, Ending, EventHead, Store, StoreError, StoreResult};
pub use event::{Context, Detail, Event, EventKind, Judged, Shadowed};
use parking_lot::Mutex;
use std::fs::{File, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;

/// With the commit itself, this keeps what a power loss can cost within 100 ms.
const FOLD_EVERY: Duration = Duration::from_millis(80);
const FOLD_AT_BYTES: usize = 2 << 20;
/// Past this, calls wait for the store.
const MOST_PENDING: usize = 8 << 20;

pub struct Journal {
    store: Arc<Store>,
    /// One takes appends while the other's records are folded.
    files: [File; 2],
    tail: Mutex<Tail>,
    /// What has left the tail and is not in the store yet, and the file that holds it.
    folding: tokio::sync::Mutex<Option<(bytes::Bytes, usize)>>,
    has_work: Notify,
    is_filling: Notify,
}

#[derive(Default)]
struct Tail {
    file: usize,
    pending: Vec<u8>,
    /// The buffer of the last fold, while calls keep coming.
    spare: Vec<u8>,
    /// How much of `pending` is in the file.
    written: usize,
    last_event: u64,
    /// How many records have been appended, how many of them were tried, and the last that was lost.
    appended: u64,
    tried: u64,
    lost: Option<(u64, String)>,
}

impl Tail {
    /// Writes every waiting record at once, or drops them all.
    fn write_out(&mut self, files: &[File; 2]) {
        if std::mem::replace(&mut self.tried, self.appended) == self.appended {
            return;
        }
        match files[self.file].write_all_at(&self.pending[self.written..], self.written as u64) {
            Ok(()) => self.written = self.pending.len(),
            Err(error) => {
                self.pending.truncate(self.written);
                self.lost = Some((self.appended, format!("the journal cannot be written: {error}")));
            }
        }
    }
}

impl Journal {
    /// Opens the journal and folds in whatever an earlier process left.
    pub async fn open(data_dir: &Path, store: Arc<Store>) -> StoreResult<Arc<Self>> {
        let paths = crate::state::workspace::JOURNAL_FILES.map(|name| data_dir.join(name));
        let mut left = Batch::default();
        for path in paths.iter().filter(|path| path.exists()) {
            frames::read(&std::fs::read(path)?.into(), &mut left)?;
        }
        left.events.sort_by_key(|event| event.sequence);
        if left.events.len() + left.endings.len() + left.amounts.len() > 0 {
            store.fold(left).await?;
        }
        let [first, second] = paths
            .map(|path| OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path));
        let tail = Tail { last_event: store.progress().await?.own, ..Tail::default() };
        Ok(Arc::new(Self {
            store,
            files: [first?, second?],
            tail: Mutex::new(tail),
            folding: tokio::sync::Mutex::default(),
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
        while self.tail.lock().pending.len() > MOST_PENDING {
            self.flush().await?;
        }
        let (record, sequence) = self.append(frames, event.is_some());
        // Calls that are ready to run get their turn first, so that one write serves them all.
        tokio::task::yield_now().await;
        let mut tail = self.tail.lock();
        if tail.tried < record {
            tail.write_out(&self.files);
        }
        match &tail.lost {
            Some((last, cause)) if record <= *last => Err(StoreError::Unavailable(cause.clone())),
            _ => Ok(sequence),
        }
    }

    /// Returns the record's number, and the latest event's.
    fn append(&self, mut frames: Vec<u8>, starts_with_event: bool) -> (u64, u64) {
        let mut tail = self.tail.lock();
        if starts_with_event {
            tail.last_event += 1;
            frames::number_event(&mut frames, tail.last_event);
        }
        let before = tail.pending.len();
        tail.pending.extend_from_slice(&frames);
        tail.appended += 1;
        self.wake(before, tail.pending.len());
        (tail.appended, tail.last_event)
    }

    /// Notes how a call ended. It reaches the file with the next record, as a lost one only reads as unknown.
    pub fn end(&self, ending: Ending) {
        let mut tail = self.tail.lock();
        let before = tail.pending.len();
        frames::ending(&mut tail.pending, &ending);
        self.wake(before, tail.pending.len());
    }

    /// Folds everything recorded so far into the store.
    pub async fn flush(&self) -> StoreResult<()> {
        let mut folding = self.folding.lock().await;
        for _ in 0..if folding.is_some() { 2 } else { 1 } {
            let (bytes, file) = folding.get_or_insert_with(|| self.rotate()).clone();
            if !bytes.is_empty() {
                let mut batch = Batch::default();
                frames::read(&bytes, &mut batch)?;
                self.store.fold(batch).await?;
                self.files[file].set_len(0)?;
            }
            *folding = None;
            self.recycle(bytes);
        }
        Ok(())
    }

    /// Folds for as long as it is polled.
    pub async fn run(&self) {
        loop {
            self.has_work.notified().await;
            let _ = tokio::time::timeout(FOLD_EVERY, self.is_filling.notified()).await;
            while let Err(error) = self.flush().await {
                tracing::error!("events wait in the journal until they can be stored: {error}");
                let _ = self.files.each_ref().map(File::sync_data);
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }

    fn rotate(&self) -> (bytes::Bytes, usize) {
        let mut tail = self.tail.lock();
        tail.write_out(&self.files);
        let file = tail.file;
        let spare = std::mem::take(&mut tail.spare);
        tail.file = 1 - file;
        tail.written = 0;
        (std::mem::replace(&mut tail.pending, spare).into(), file)
    }

    fn recycle(&self, folded: bytes::Bytes) {
        let mut tail = self.tail.lock();
        match folded.try_into_mut() {
            _ if tail.pending.is_empty() => tail.pending = Vec::new(),
            Ok(mut buffer) => {
                buffer.clear();
                tail.spare = buffer.into();
            }
            Err(_) => {}
        }
    }

    fn wake(&self, before: usize, after: usize) {
        if before == 0 {
            self.has_work.notify_one();
        }
        if before < FOLD_AT_BYTES && after >= FOLD_AT_BYTES {
            self.is_filling.notify_one();
        }
    }
}

type Head<'a> = EventHead<&'a str>;
