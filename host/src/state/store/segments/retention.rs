//! Keeps the segments within their bounds. The oldest go whole, unless that would drop far more than is due.

use super::index::{self, Closed, Index};
use super::{Log, Segments, segment_bytes_within};
use crate::state::store::StoreResult;
use callgate_core::Millis;
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::ops::{Range, RangeInclusive};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;

/// An event may outlive `max_age` by this part of it, so that a segment is seldom copied for its sake.
const GRACE_PARTS: u64 = 32;
/// What is kept free, so that calls seldom have to wait for a file to be deleted.
const SPARE_SEGMENTS: u64 = 2;
const COPY_NAME: &str = "shortened.tmp";

/// Events before its end are due, and none before its start may stay.
pub type Expiry = Range<Millis>;

pub fn expiry(now: Millis, max_age: Millis) -> Expiry {
    let oldest = now.saturating_sub(max_age);
    oldest.saturating_sub(max_age / GRACE_PARTS)..oldest
}

pub fn is_due(times: &RangeInclusive<Millis>, expiry: &Expiry) -> bool {
    *times.end() < expiry.end || *times.start() < expiry.start
}

/// For a write that [`trim`] has not left enough room for. The index of what it brings is smaller than that.
pub(super) fn make_room(log: &mut Log, bytes: u64) -> StoreResult<()> {
    while log.disk_bytes() + 2 * bytes > log.most_bytes
        && let Some(oldest) = log.pop_closed()
    {
        index::delete(&oldest.path)?;
    }
    Ok(())
}

pub fn trim(segments: &Segments, most_bytes: u64, expiry: Expiry) -> StoreResult<()> {
    let segment_bytes = segment_bytes_within(most_bytes);
    let wanted_bytes = most_bytes - (SPARE_SEGMENTS * segment_bytes).min(most_bytes / 4);
    loop {
        let mut log = segments.log.lock();
        let surplus = log.disk_bytes().saturating_sub(wanted_bytes);
        let is_surplus =
            |oldest: &Arc<Closed>| surplus > 0 || oldest.times().is_none_or(|times| is_due(&times, &expiry));
        let Some(oldest) = log.closed.front().cloned().filter(is_surplus) else { return Ok(()) };
        // Only a segment from before the bound was lowered is this much too large.
        let is_mostly_wanted = surplus == 0 || oldest.summary.segment_bytes > surplus + 2 * segment_bytes;
        if !is_mostly_wanted || oldest.times().is_none_or(|times| *times.end() < expiry.end) {
            log.pop_closed();
            drop(log);
            index::delete(&oldest.path)?;
            continue;
        }
        drop(log);
        let dropped_bytes = if surplus > 0 { surplus + segment_bytes } else { 0 };
        match shorten(segments, &oldest, dropped_bytes, expiry.end) {
            Ok(true) => {}
            // Times need not rise, so a second look could find as much due as the first.
            Ok(false) => return Ok(()),
            // As on a full disk. The bound on size matters more than that on age, which will drop it whole.
            Err(error) => {
                remove_copy(segments);
                tracing::warn!("{} cannot be shortened: {error}", oldest.path.display());
                if surplus == 0 {
                    return Ok(());
                }
                replace(segments, &oldest, None)?;
                index::delete(&oldest.path)?;
            }
        }
    }
}

/// What is left of one that was cut off.
pub fn remove_copy(segments: &Segments) {
    let _ = std::fs::remove_file(segments.folder.join(COPY_NAME));
}

/// Replaces the oldest segment with a copy that lacks its first bytes and its expired events. Says whether it did.
fn shorten(
    segments: &Segments,
    oldest: &Arc<Closed>,
    dropped_bytes: u64,
    oldest_time: Millis,
) -> StoreResult<bool> {
    let Some(mut original) = index::unless_missing(File::open(&oldest.path))? else {
        return replace(segments, oldest, None);
    };
    let whole = Index::of_file(&oldest.path, &mut Vec::new())?;
    let mut entries = whole.pages().iter().flat_map(|(_, page)| &page.entries);
    let first_kept =
        entries.find(|entry| entry.frame_start >= dropped_bytes && entry.head.time >= oldest_time);
    let start = first_kept.map_or(whole.bytes(), |entry| entry.frame_start);
    if start == 0 {
        return Ok(false);
    }
    let copy_path = segments.folder.join(COPY_NAME);
    let mut copy = File::options().write(true).create(true).truncate(true).mode(0o600).open(&copy_path)?;
    original.seek(SeekFrom::Start(start))?;
    std::io::copy(&mut original, &mut copy)?;
    copy.sync_data()?;
    // What is left of the dropped events' endings is of no use.
    let mut shortened = Index::of_file(&copy_path, &mut Vec::new())?;
    shortened.late_endings.clear();

    let _no_search = segments.shortening.write();
    index::unless_missing(std::fs::remove_file(index::index_path(&oldest.path)))?;
    std::fs::rename(&copy_path, &oldest.path)?;
    replace(segments, oldest, shortened.close(&oldest.path)?)
}

fn replace(segments: &Segments, oldest: &Arc<Closed>, shortened: Option<Closed>) -> StoreResult<bool> {
    let mut log = segments.log.lock();
    // A call that needed the room has dropped it meanwhile.
    if !log.closed.front().is_some_and(|front| Arc::ptr_eq(front, oldest)) {
        return index::delete(&oldest.path).map(|()| true);
    }
    log.pop_closed();
    if let Some(shortened) = shortened {
        log.closed_bytes += shortened.disk_bytes();
        log.closed.push_front(Arc::new(shortened));
    }
    Ok(true)
}
