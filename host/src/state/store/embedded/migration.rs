//! Moves the events of format 1, which were in redb, into segments. It can be cut off and begun again.

use crate::state::store::segments::{Keep, Segments};
use crate::state::store::{Batch, Ending, EventHead, NewEvent, StoreError, StoreResult};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, TableError};
use serde::Deserialize;

const PAGES: TableDefinition<u64, &[u8]> = TableDefinition::new("event_pages");
/// Sealed bodies, one after another, by the sequence number of the first.
const RUNS: TableDefinition<u64, &[u8]> = TableDefinition::new("event_runs");
const PAGES_BETWEEN_SYNCS: usize = 64;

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

/// Says whether there were any tables to move.
pub fn move_events(database: &Database, segments: &Segments, keep: Keep) -> StoreResult<bool> {
    let reading = database.begin_read()?;
    let pages = match reading.open_table(PAGES) {
        Err(TableError::TableDoesNotExist(_)) => return Ok(false),
        pages => pages?,
    };
    let runs = reading.open_table(RUNS)?;
    let damaged = || StoreError::Damaged("a page of events".into());
    let moved_through = segments.last_event();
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
        super::append_batch(segments, &batch, moved_through)?;
        if count % PAGES_BETWEEN_SYNCS == 0 {
            segments.settle(keep)?;
        }
    }
    segments.settle(keep)?;
    drop((pages, runs, reading));
    super::commit(database, |transaction| {
        transaction.delete_table(PAGES)?;
        transaction.delete_table(RUNS)?;
        Ok(())
    })?;
    Ok(true)
}
