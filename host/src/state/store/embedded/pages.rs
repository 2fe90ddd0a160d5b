//! Events in redb. A row for each would cost more than the call that it records, so heads are
//! kept in pages that a search scans, and sealed bodies in runs that it opens only for its hits.

use super::{NUMBERS, number};
use crate::state::store::{Batch, EventHead, EventQuery, StoreError, StoreResult, StoredEvent};
use callgate_core::Millis;
use callgate_core::globs::Globs;
use redb::{ReadTransaction, ReadableTable, TableDefinition, WriteTransaction};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};

/// By sequence number divided by `PAGE`.
const PAGES: TableDefinition<u64, &[u8]> = TableDefinition::new("event_pages");
/// By the sequence number of their first event. A run never spans two pages.
const RUNS: TableDefinition<u64, &[u8]> = TableDefinition::new("event_runs");
const PAGE: u64 = 512;
/// Just under a size that redb allocates whole.
const RUN_BYTES: usize = (256 << 10) - 256;
pub const LAST_EVENT: &str = "last event";
const EVENT_BYTES: &str = "event bytes";

#[derive(Default, Serialize, Deserialize)]
struct Page {
    names: Vec<String>,
    entries: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    sequence: u64,
    /// Its names are indices into the page's.
    head: EventHead<u32>,
    duration_ms: u32,
    /// How many sequence numbers before this one its run starts.
    run_back: u32,
    offset: u32,
    length: u32,
}

impl Page {
    fn read(bytes: &[u8]) -> StoreResult<Self> {
        postcard::from_bytes(bytes).map_err(|error| StoreError::Damaged(format!("a page of events: {error}")))
    }

    fn bytes(&self) -> StoreResult<Vec<u8>> {
        postcard::to_stdvec(self).map_err(|error| StoreError::Unavailable(error.to_string()))
    }
}

pub fn create(transaction: &WriteTransaction) -> StoreResult<()> {
    transaction.open_table(PAGES)?;
    transaction.open_table(RUNS)?;
    Ok(())
}

pub fn append(transaction: &WriteTransaction, batch: &Batch) -> StoreResult<()> {
    let mut table = transaction.open_table(PAGES)?;
    let mut runs = transaction.open_table(RUNS)?;
    let mut numbers = transaction.open_table(NUMBERS)?;
    let last = number(&numbers, LAST_EVENT)?;
    let mut bytes = number(&numbers, EVENT_BYTES)?;
    let fresh = &batch.events[batch.events.partition_point(|event| event.sequence <= last)..];

    let mut pages: BTreeMap<u64, Page> = BTreeMap::new();
    let touched =
        fresh.iter().map(|event| event.sequence).chain(batch.endings.iter().map(|ending| ending.sequence));
    for index in touched.map(|sequence| sequence / PAGE) {
        if let std::collections::btree_map::Entry::Vacant(slot) = pages.entry(index) {
            slot.insert(
                table.get(index)?.map(|page| Page::read(page.value())).transpose()?.unwrap_or_default(),
            );
        }
    }
    for mut events in fresh.chunk_by(|a, b| a.sequence / PAGE == b.sequence / PAGE) {
        let Page { names, entries } = pages.entry(events[0].sequence / PAGE).or_default();
        let mut known: HashMap<String, u32> = names.iter().cloned().zip(0..).collect();
        let mut intern = |name: &String| match known.get(name) {
            Some(index) => *index,
            None => {
                names.push(name.clone());
                *known.entry(name.clone()).or_insert(names.len() as u32 - 1)
            }
        };
        while let Some(first) = events.first() {
            let mut size = 0;
            let fits = events
                .iter()
                .take_while(|event| {
                    size += event.sealed.len();
                    size <= RUN_BYTES
                })
                .count();
            let (together, rest) = events.split_at(fits.max(1));
            let mut run =
                runs.insert_reserve(first.sequence, together.iter().map(|event| event.sealed.len()).sum())?;
            let mut offset = 0;
            for event in together {
                let (EventHead { time, verdict, outcome, flags, .. }, length) =
                    (event.head.clone(), event.sealed.len());
                let head = EventHead {
                    time,
                    verdict,
                    outcome,
                    flags,
                    tool: intern(&event.head.tool),
                    principal: intern(&event.head.principal),
                };
                let run_back = (event.sequence - first.sequence) as u32;
                entries.push(Entry {
                    sequence: event.sequence,
                    head,
                    duration_ms: 0,
                    run_back,
                    offset: offset as u32,
                    length: length as u32,
                });
                run.as_mut()[offset..offset + length].copy_from_slice(&event.sealed);
                offset += length;
            }
            bytes += offset as u64;
            events = rest;
        }
    }
    for ending in &batch.endings {
        let entries = &mut pages.entry(ending.sequence / PAGE).or_default().entries;
        if let Ok(at) = entries.binary_search_by_key(&ending.sequence, |entry| entry.sequence) {
            (entries[at].head.outcome, entries[at].duration_ms) = (ending.outcome, ending.duration_ms);
        }
    }
    for (index, page) in pages.iter().filter(|(_, page)| !page.entries.is_empty()) {
        table.insert(index, page.bytes()?.as_slice())?;
    }
    numbers
        .insert(LAST_EVENT, fresh.last().map_or(last, |event| event.sequence).max(batch.numbered_through))?;
    numbers.insert(EVENT_BYTES, bytes)?;
    Ok(())
}

pub fn search(transaction: &ReadTransaction, query: &EventQuery) -> StoreResult<Vec<StoredEvent>> {
    let table = transaction.open_table(PAGES)?;
    let runs = transaction.open_table(RUNS)?;
    let wanted = query.after.map_or(0, |after| after.saturating_add(1))..query.before.unwrap_or(u64::MAX);
    let mut found = Vec::new();
    if wanted.is_empty() {
        return Ok(found);
    }
    let mut range = table.range(wanted.start / PAGE..=wanted.end / PAGE)?;
    let mut open_run = None;
    while let Some(row) = if query.after.is_some() { range.next() } else { range.next_back() } {
        let row = row?.1;
        let damaged = || StoreError::Damaged("an event's body is missing".into());
        let names: Vec<&str> = postcard::take_from_bytes(row.value()).map_err(|_| damaged())?.0;
        let passing = |globs: &Option<Globs>| {
            names
                .iter()
                .map(|name| globs.as_ref().is_none_or(|globs| globs.matches(name)))
                .collect::<Vec<_>>()
        };
        let tools = passing(&query.tool);
        let principals = passing(&query.principal);
        if !tools.contains(&true) || !principals.contains(&true) {
            continue;
        }
        let mut entries = Page::read(row.value())?.entries;
        let is_past = query.after.is_none()
            && query.since.is_some_and(|since| entries.iter().all(|entry| entry.head.time < since));
        entries.retain(|Entry { sequence, head, .. }| {
            wanted.contains(sequence)
                && query.verdict.is_none_or(|verdict| verdict == head.verdict)
                && query.outcome.is_none_or(|outcome| outcome == head.outcome)
                && (query.since.unwrap_or(0)..query.until.unwrap_or(Millis::MAX)).contains(&head.time)
                && (head.flags.differs || !query.only_differing)
                && tools.get(head.tool as usize) == Some(&true)
                && principals.get(head.principal as usize) == Some(&true)
        });
        if query.after.is_none() {
            entries.reverse();
        }
        for entry in entries.into_iter().take(query.limit - found.len()) {
            let mut sealed = Vec::new();
            if !query.heads_only {
                let key = entry.sequence - u64::from(entry.run_back);
                if open_run.as_ref().is_none_or(|(open, _)| *open != key) {
                    open_run = runs.get(key)?.map(|run| (key, run));
                }
                let span = entry.offset as usize..entry.offset as usize + entry.length as usize;
                sealed = open_run
                    .as_ref()
                    .and_then(|(_, run)| run.value().get(span))
                    .ok_or_else(damaged)?
                    .to_vec();
            }
            let EventHead { time, verdict, outcome, flags, tool, principal } = entry.head;
            let head = EventHead {
                time,
                verdict,
                outcome,
                flags,
                tool: names[tool as usize].into(),
                principal: names[principal as usize].into(),
            };
            found.push(StoredEvent {
                sequence: entry.sequence,
                head,
                duration_ms: entry.duration_ms,
                sealed,
            });
        }
        if found.len() == query.limit || is_past {
            break;
        }
    }
    Ok(found)
}

/// Drops whole runs from the oldest on, while one is too old or the total too large.
pub fn trim(transaction: &WriteTransaction, oldest: Millis, max_bytes: u64) -> StoreResult<()> {
    let mut table = transaction.open_table(PAGES)?;
    let mut runs = transaction.open_table(RUNS)?;
    let mut numbers = transaction.open_table(NUMBERS)?;
    let mut bytes = number(&numbers, EVENT_BYTES)?;
    loop {
        let Some((index, page)) =
            table.first()?.map(|(index, page)| (index.value(), Page::read(page.value())))
        else {
            break;
        };
        let mut page = page?;
        let mut dropped = 0;
        let run_of = |entry: &Entry| entry.sequence - u64::from(entry.run_back);
        for run in page.entries.chunk_by(|a, b| run_of(a) == run_of(b)) {
            if bytes <= max_bytes && run.iter().any(|entry| entry.head.time >= oldest) {
                break;
            }
            runs.remove(run_of(&run[0]))?;
            bytes = bytes.saturating_sub(run.iter().map(|entry| u64::from(entry.length)).sum());
            dropped += run.len();
        }
        page.entries.drain(..dropped);
        if !page.entries.is_empty() {
            table.insert(index, page.bytes()?.as_slice())?;
            break;
        }
        table.remove(index)?;
    }
    numbers.insert(EVENT_BYTES, bytes)?;
    Ok(())
}
