//! The local event store: numbered files that calls append their frames to.
//!
//! The newest have their index in memory. Once a segment is full and durable, its index goes into a file
//! beside it. Retention deletes whole segments.

mod index;
mod retention;
mod search;
#[cfg(test)]
mod tests;

use super::{Amount, EventQuery, StoreError, StoreResult, StoredEvent, frames};
use crate::base::seal::create_private_folder;
use callgate_core::Millis;
use index::{Closed, Index};
use parking_lot::{Mutex, RwLock};
use std::collections::VecDeque;
use std::fs::{File, OpenOptions};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A segment is this part of the bound, which is how much of it retention drops at once.
const SEGMENTS_IN_BOUND: u64 = 16;
const SEGMENT_BYTES: std::ops::RangeInclusive<u64> = 16 << 10..=16 << 20;

/// More than this between two syncs is not kept in the kernel's cache, so that the next writes get the same pages.
#[cfg(target_os = "linux")]
const BURST_BYTES: u64 = 1 << 20;

pub struct Segments {
    folder: PathBuf,
    log: Mutex<Log>,
    /// One at a time makes things durable, closes segments and drops them.
    settling: Mutex<()>,
    /// A search must not read a segment by its old index while it is being shortened.
    shortening: RwLock<()>,
}

#[derive(Default)]
struct Log {
    /// Oldest first, and all before the open ones.
    closed: VecDeque<Arc<Closed>>,
    open: VecDeque<Open>,
    /// What the closed ones take on disk.
    closed_bytes: u64,
    most_bytes: u64,
    last_number: u64,
    last_event: u64,
    /// Searches see no event that a power loss could take back.
    last_durable: u64,
    /// They are in an open segment, and not yet with the store's other amounts.
    amounts: Vec<Amount>,
}

struct Open {
    path: PathBuf,
    file: Arc<File>,
    index: Index,
    synced_bytes: u64,
    takes_more: bool,
}

/// Keeps durably what no longer has a segment to rely on: some amounts, and the latest event's number.
pub type Keep<'a> = &'a dyn Fn(&[Amount], u64) -> StoreResult<()>;

impl Segments {
    /// Writes nothing. A segment that has no good index is read whole, and so are those after it.
    pub fn open(folder: &Path) -> StoreResult<Self> {
        let mut log = Log { most_bytes: u64::MAX, ..Log::default() };
        for (number, path) in index::segments_in(folder)? {
            log.last_number = number;
            if let Some(closed) = Closed::read(&path).filter(|_| log.open.is_empty()) {
                log.last_event = log.last_event.max(closed.last_event());
                log.push_closed(closed);
                continue;
            }
            let index = Index::of_file(&path, &mut log.amounts)?;
            log.last_event = log.last_event.max(index.last_event());
            let file = Arc::new(File::open(&path)?);
            log.open.push_back(Open { path, file, index, synced_bytes: 0, takes_more: false });
        }
        log.last_durable = log.last_event;
        Ok(Self {
            folder: folder.to_owned(),
            log: Mutex::new(log),
            settling: Mutex::default(),
            shortening: RwLock::default(),
        })
    }

    pub fn last_durable_event(&self) -> u64 {
        self.log.lock().last_durable
    }

    pub fn segment_bytes(&self) -> u64 {
        segment_bytes_within(self.log.lock().most_bytes)
    }

    /// Writes whole frames, all or none. They then survive the process.
    pub fn append(&self, records: &[Vec<u8>]) -> StoreResult<()> {
        let mut log = self.log.lock();
        retention::make_room(&mut log, records.iter().map(|record| record.len() as u64).sum())?;
        let segment_bytes = segment_bytes_within(log.most_bytes);
        let mut open = match log.open.pop_back_if(|open| open.takes_more) {
            Some(open) => open,
            None => self.begin(&mut log)?,
        };
        let written = frames::append(&open.file, open.index.bytes(), records).map_err(Into::into);
        let indexed = written
            .and_then(|()| records.iter().try_for_each(|record| open.index.add(record, &mut log.amounts)));
        open.takes_more = indexed.is_ok() && open.index.bytes() < segment_bytes || open.index.bytes() == 0;
        log.last_event = log.last_event.max(open.index.last_event());
        log.open.push_back(open);
        indexed
    }

    /// Makes all that was appended durable and visible, closes the full segments, and drops what is past the bound.
    pub fn settle(&self, keep: Keep) -> StoreResult<()> {
        let _turn = self.settling.lock();
        self.sync_and_close(keep)?;
        let most_bytes = self.log.lock().most_bytes;
        retention::trim(self, most_bytes, 0..0)
    }

    /// Drops what is past either bound. The bound on size holds from then on.
    pub fn expire(&self, now: Millis, max_age: Millis, most_bytes: u64, keep: Keep) -> StoreResult<()> {
        let _turn = self.settling.lock();
        let expiry = retention::expiry(now, max_age);
        if let Some(open) = self.log.lock().open.back_mut() {
            let is_too_old = open.index.times().is_some_and(|times| retention::is_due(&times, &expiry));
            open.takes_more &= !is_too_old && open.index.bytes() < segment_bytes_within(most_bytes);
        }
        retention::remove_copy(self);
        // On a full disk nothing can be closed until something has been deleted.
        let _ = retention::trim(self, most_bytes, expiry.clone());
        let trimmed = self.sync_and_close(keep).and_then(|()| retention::trim(self, most_bytes, expiry));
        self.log.lock().most_bytes = most_bytes;
        trimmed
    }

    /// Deletes every segment, and numbers them anew.
    pub fn clear(&self) -> StoreResult<()> {
        let _turn = self.settling.lock();
        let mut log = self.log.lock();
        *log = Log { most_bytes: log.most_bytes, ..Log::default() };
        index::segments_in(&self.folder)?.iter().try_for_each(|(_, path)| index::delete(path))
    }

    pub fn search(&self, query: &EventQuery) -> StoreResult<Vec<StoredEvent>> {
        let _unchanging = self.shortening.read();
        let log = self.log.lock();
        let closed: Vec<_> = log.closed.iter().cloned().collect();
        let open: Vec<_> = log.open.iter().map(|open| (open.path.clone(), open.index.snapshot())).collect();
        let last_durable = log.last_durable;
        drop(log);
        search::search(&closed, &open, last_durable, query)
    }

    fn begin(&self, log: &mut Log) -> StoreResult<Open> {
        let path = index::segment_path(&self.folder, log.last_number + 1);
        let file = self.create(&path)?;
        log.last_number += 1;
        Ok(Open { path, file: Arc::new(file), index: Index::default(), synced_bytes: 0, takes_more: true })
    }

    fn create(&self, path: &Path) -> StoreResult<File> {
        let mut options = OpenOptions::new();
        options.read(true).append(true).create_new(true).mode(0o600);
        let created = create_private_folder(&self.folder).and_then(|()| options.open(path));
        created.map_err(|error| StoreError::Unavailable(format!("{}: {error}", path.display())))
    }

    /// Calls would otherwise go on appending to a file that nobody can read.
    fn restore_deleted(&self, log: &mut Log) -> StoreResult<()> {
        for open in &mut log.open {
            let metadata = open.file.metadata()?;
            if metadata.nlink() > 0 {
                continue;
            }
            tracing::warn!("{} was deleted while in use, and is written again", open.path.display());
            let mut bytes = vec![0; metadata.len() as usize];
            open.file.read_exact_at(&mut bytes, 0)?;
            index::delete(&open.path)?;
            let file = self.create(&open.path)?;
            frames::append(&file, 0, &[bytes])?;
            open.file = Arc::new(file);
            open.synced_bytes = 0;
        }
        Ok(())
    }

    /// Calls go on appending meanwhile.
    fn sync_and_close(&self, keep: Keep) -> StoreResult<()> {
        let mut log = self.log.lock();
        self.restore_deleted(&mut log)?;
        let files: Vec<_> = log
            .open
            .iter()
            .map(|open| (Arc::clone(&open.file), open.synced_bytes..open.index.bytes()))
            .collect();
        let full: Vec<_> = log
            .open
            .iter()
            .filter(|open| !open.takes_more)
            .map(|open| (open.path.clone(), open.index.snapshot()))
            .collect();
        let amounts = log.amounts.clone();
        let last_event = log.last_event;
        drop(log);

        for (file, unsynced) in files.iter().filter(|(_, unsynced)| !unsynced.is_empty()) {
            file.sync_data()?;
            #[cfg(target_os = "linux")]
            if unsynced.end - unsynced.start > BURST_BYTES {
                let _ = rustix::fs::fadvise(
                    file,
                    0,
                    std::num::NonZeroU64::new(unsynced.end),
                    rustix::fs::Advice::DontNeed,
                );
            }
            if unsynced.start == 0 {
                File::open(&self.folder)?.sync_all()?;
            }
        }
        let mut log = self.log.lock();
        log.open.iter_mut().zip(&files).for_each(|(open, (_, unsynced))| open.synced_bytes = unsynced.end);
        log.last_durable = last_event;
        drop(log);

        if !amounts.is_empty() || !full.is_empty() {
            keep(&amounts, last_event)?;
            self.log.lock().amounts.drain(..amounts.len());
        }
        for (path, index) in full {
            let closed = index.close(&path)?;
            let mut log = self.log.lock();
            log.open.pop_front();
            closed.into_iter().for_each(|closed| log.push_closed(closed));
        }
        Ok(())
    }
}

impl Log {
    fn push_closed(&mut self, closed: Closed) {
        self.closed_bytes += closed.disk_bytes();
        self.closed.push_back(Arc::new(closed));
    }

    fn pop_closed(&mut self) -> Option<Arc<Closed>> {
        self.closed.pop_front().inspect(|oldest| self.closed_bytes -= oldest.disk_bytes())
    }

    /// With room for the indexes that are still to be written.
    fn disk_bytes(&self) -> u64 {
        self.closed_bytes + self.open.iter().map(|open| open.index.disk_bytes()).sum::<u64>()
    }
}

fn segment_bytes_within(most_bytes: u64) -> u64 {
    (most_bytes / SEGMENTS_IN_BOUND).clamp(*SEGMENT_BYTES.start(), *SEGMENT_BYTES.end())
}
