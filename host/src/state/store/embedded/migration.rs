//! Moves the events of format 1, which were in redb, into segments. They stay in redb until all are
//! durable in their new place, so a move that fails or is cut off loses nothing.

use super::{NUMBERS, commit, keeper, number};
use crate::state::store::segments::Segments;
use crate::state::store::{Batch, Ending, EventHead, NewEvent, StoreError, StoreResult};
use redb::{Database, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, TableError};
use serde::Deserialize;

const PAGES: TableDefinition<u64, &[u8]> = TableDefinition::new("event_pages");
/// Sealed bodies, one after another, by the sequence number of the first.
const RUNS: TableDefinition<u64, &[u8]> = TableDefinition::new("event_runs");
const PAGES_BETWEEN_SYNCS: usize = 64;
/// One of the numbers, which is 1 while the file still has the room that the events took.
const UNCOMPACTED: &str = "uncompacted";

#[derive(Deserialize)]
struct Page {
    names: Vec<String>,
    entries: Vec<Entry>,
}

#[derive(Deserialize)]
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

pub fn move_events(database: &mut Database, segments: &Segments) -> StoreResult<()> {
    if !matches!(database.begin_read()?.open_table(PAGES), Err(TableError::TableDoesNotExist(_))) {
        // What an earlier try left may have gaps.
        segments.clear()?;
        if let Err(error) = copy_events(&database.begin_read()?, segments) {
            segments.clear()?;
            let StoreError::Unavailable(cause) = error else { return Err(error) };
            return Err(StoreError::Unavailable(format!(
                "its events cannot be moved into the folder `events`, which needs as much free room as they take, and it is unchanged: {cause}"
            )));
        }
        keeper(database)(&[], segments.last_durable_event())?;
        commit(database, |transaction| {
            transaction.delete_table(PAGES)?;
            transaction.delete_table(RUNS)?;
            transaction.open_table(NUMBERS)?.insert(UNCOMPACTED, 1)?;
            Ok(())
        })?;
    }
    if number(&database.begin_read()?.open_table(NUMBERS)?, UNCOMPACTED)? == 1 {
        database.compact(redb::CompactionMode::Balanced)?;
        commit(database, |transaction| {
            Ok(transaction.open_table(NUMBERS)?.remove(UNCOMPACTED).map(drop)?)
        })?;
    }
    Ok(())
}

fn copy_events(reading: &ReadTransaction, segments: &Segments) -> StoreResult<()> {
    let pages = reading.open_table(PAGES)?;
    let runs = reading.open_table(RUNS)?;
    let settle = || segments.settle(&|_, _| Ok(()));
    let damaged = || StoreError::Damaged("a page of events".into());
    for (count, row) in pages.iter()?.enumerate() {
        let Page { names, entries } = postcard::from_bytes(row?.1.value()).map_err(|_| damaged())?;
        let name = |index: u32| names.get(index as usize).cloned().ok_or_else(damaged);
        let run_of = |entry: &Entry| entry.sequence - u64::from(entry.run_back);
        let mut batch = Batch::default();
        for together in entries.chunk_by(|a, b| run_of(a) == run_of(b)) {
            let run = runs.get(run_of(&together[0]))?.ok_or_else(damaged)?;
            for &Entry { sequence, ref head, duration_ms, offset, length, .. } in together {
                let sealed = run.value().get(offset as usize..).and_then(|rest| rest.get(..length as usize));
                let sealed = sealed.ok_or_else(damaged)?.to_vec().into();
                batch.endings.push(Ending { sequence, outcome: head.outcome, duration_ms });
                let head = head.with_names(name(head.tool)?, name(head.principal)?);
                batch.events.push(NewEvent { sequence, head, sealed });
            }
        }
        super::append_batch(segments, &batch, 0)?;
        if count % PAGES_BETWEEN_SYNCS == 0 {
            settle()?;
        }
    }
    settle()
}
