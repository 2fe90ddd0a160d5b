//! A search reads the pages of heads that may hold a hit, and opens a segment only for the hits' bodies.

use super::index::{self, Closed, Entry, Extent, Index, Page};
use crate::state::store::{Ending, EventQuery, StoreError, StoreResult, StoredEvent};
use callgate_core::Millis;
use callgate_core::globs::Globs;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

struct Search<'a> {
    query: &'a EventQuery,
    sequences: Range<u64>,
    times: Range<Millis>,
    /// In the order of their events.
    late_endings: Vec<Ending>,
    found: Vec<StoredEvent>,
}

pub fn search(
    closed: &[Arc<Closed>],
    open: &[(PathBuf, Index)],
    last_durable: u64,
    query: &EventQuery,
) -> StoreResult<Vec<StoredEvent>> {
    let of_closed = closed.iter().flat_map(|closed| &closed.summary.late_endings);
    let mut late_endings: Vec<Ending> =
        of_closed.chain(open.iter().flat_map(|(_, index)| &index.late_endings)).copied().collect();
    late_endings.sort_by_key(|ending| ending.sequence);
    let mut search = Search {
        query,
        sequences: query.after.map_or(0, |after| after.saturating_add(1))
            ..query.before.unwrap_or(u64::MAX).min(last_durable + 1),
        times: query.since.unwrap_or(0)..query.until.unwrap_or(Millis::MAX),
        late_endings,
        found: Vec::new(),
    };
    for place in in_order(0..closed.len() + open.len(), query) {
        match closed.get(place) {
            Some(closed) => search.in_closed(closed)?,
            None => search.in_memory(&open[place - closed.len()].0, &open[place - closed.len()].1)?,
        }
    }
    Ok(search.found)
}

impl Search<'_> {
    fn in_memory(&mut self, path: &Path, index: &Index) -> StoreResult<()> {
        for (extent, page) in in_order(index.pages().iter(), self.query) {
            if self.wants(extent) {
                self.in_page(path, extent, Page::clone(page))?;
            }
        }
        Ok(())
    }

    fn in_closed(&mut self, closed: &Closed) -> StoreResult<()> {
        if !closed.summary.pages.iter().any(|(extent, _)| self.wants(extent)) {
            return Ok(());
        }
        let found_before = self.found.len();
        let index_file = index::unless_missing(File::open(index::index_path(&closed.path)))?;
        for (extent, place) in in_order(closed.summary.pages.iter(), self.query) {
            if !self.wants(extent) {
                continue;
            }
            let Some(page) = index_file.as_ref().and_then(|file| index::read_checked(file, place)) else {
                self.found.truncate(found_before);
                return self.without_index(&closed.path);
            };
            self.in_page(&closed.path, extent, page)?;
        }
        Ok(())
    }

    /// The next start writes the index again. Or retention has just dropped the segment.
    fn without_index(&mut self, path: &Path) -> StoreResult<()> {
        let _ = std::fs::remove_file(index::index_path(path));
        match Index::of_file(path, &mut Vec::new()) {
            Err(_) if !path.exists() => Ok(()),
            index => self.in_memory(path, &index?),
        }
    }

    fn wants(&self, Extent { sequences, times }: &Extent) -> bool {
        self.found.len() < self.query.limit
            && *sequences.start() < self.sequences.end
            && self.sequences.start <= *sequences.end()
            && *times.start() < self.times.end
            && self.times.start <= *times.end()
    }

    fn in_page(&mut self, path: &Path, extent: &Extent, mut page: Page) -> StoreResult<()> {
        let query = self.query;
        let later = &self.late_endings
            [self.late_endings.partition_point(|own| own.sequence < *extent.sequences.start())..];
        later.iter().take_while(|own| extent.sequences.contains(&own.sequence)).for_each(|own| page.end(own));
        let passing = |globs: &Option<Globs>| -> Vec<bool> {
            page.names.iter().map(|name| globs.as_ref().is_none_or(|globs| globs.matches(name))).collect()
        };
        let tools = passing(&query.tool);
        let principals = passing(&query.principal);
        let is_hit = |Entry { sequence, head, .. }: &&Entry| {
            self.sequences.contains(sequence)
                && self.times.contains(&head.time)
                && query.verdict.is_none_or(|verdict| verdict == head.verdict)
                && query.outcome.is_none_or(|outcome| outcome == head.outcome)
                && (head.flags.differs || !query.only_differing)
                && tools.get(head.tool as usize) == Some(&true)
                && principals.get(head.principal as usize) == Some(&true)
        };
        let hits: Vec<&Entry> = in_order(page.entries.iter(), query)
            .filter(is_hit)
            .take(query.limit - self.found.len())
            .collect();
        let segment = match hits.is_empty() || query.heads_only {
            true => None,
            false => match index::unless_missing(File::open(path))? {
                None => return Ok(()),
                segment => segment,
            },
        };
        for Entry { sequence, head, duration_ms, frame_start, sealed: place } in hits {
            let mut sealed = vec![0; if segment.is_some() { place.len() } else { 0 }];
            let read = segment
                .iter()
                .try_for_each(|file| file.read_exact_at(&mut sealed, frame_start + u64::from(place.start)));
            read.map_err(|error| StoreError::Damaged(format!("{}: {error}", path.display())))?;
            let [tool, principal] = [head.tool, head.principal].map(|name| page.names[name as usize].clone());
            self.found.push(StoredEvent {
                sequence: *sequence,
                head: head.with_names(tool, principal),
                duration_ms: *duration_ms,
                sealed,
            });
        }
        Ok(())
    }
}

fn in_order<T>(
    mut oldest_first: impl DoubleEndedIterator<Item = T>,
    query: &EventQuery,
) -> impl Iterator<Item = T> {
    std::iter::from_fn(
        move || if query.after.is_some() { oldest_first.next() } else { oldest_first.next_back() },
    )
}
