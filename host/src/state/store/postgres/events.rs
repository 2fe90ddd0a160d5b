//! Events in PostgreSQL. Batches take turns, so events become visible in the order of their numbers.

use super::{execute, query, signed, text};
use crate::state::store::{
    Batch, EventHead, EventQuery, Flags, Outcome, StoreError, StoreResult, StoredEvent,
};
use callgate_core::Millis;
use callgate_core::globs::Globs;
use callgate_core::verdict::Verdict;
use deadpool_postgres::{Client, Transaction};
use std::collections::{BTreeSet, HashMap};

pub async fn append(transaction: &Transaction<'_>, replica: &str, batch: &Batch) -> StoreResult<()> {
    let turn = "select value from callgate_numbers where name = 'last event' for update";
    let mut last: i64 = query(transaction, turn, &[]).await?.first().map_or(0, |row| row.get(0));
    let taken =
        query(transaction, "select last_event from callgate_journals where replica = $1", &[&replica])
            .await?;
    let taken = taken.first().map_or(0, |row| row.get::<_, i64>(0) as u64);
    let fresh = &batch.events[batch.events.partition_point(|event| event.sequence <= taken)..];
    let mut endings: HashMap<_, _> = batch.endings.iter().map(|ending| (ending.sequence, ending)).collect();

    if let Some(newest) = fresh.last() {
        // A restored event keeps its number, which is never below the next free one.
        let mut number = |own: u64| {
            last = (last + 1).max(signed(own));
            last
        };
        let sequences: Vec<i64> = fresh.iter().map(|event| number(event.sequence)).collect();
        let ended = |event: &crate::state::store::NewEvent| match endings.remove(&event.sequence) {
            Some(ending) => (ending.outcome as i16, ending.duration_ms as i32),
            None => (event.head.outcome as i16, 0),
        };
        let (outcomes, durations): (Vec<_>, Vec<_>) = fresh.iter().map(ended).unzip();
        macro_rules! column {
            (|$event:ident| $value:expr) => {
                &fresh.iter().map(|$event| $value).collect::<Vec<_>>()
            };
        }
        execute(
            transaction,
            "insert into callgate_events
                 (sequence, outcome, duration_ms, time, verdict, differs, failed, tool, principal, sealed, own_sequence, replica)
             select *, $12 from unnest($1::int8[], $2::int2[], $3::int4[], $4::int8[], $5::int2[], $6::bool[],
                 $7::bool[], $8::bytea[], $9::bytea[], $10::bytea[], $11::int8[])",
            &[
                &sequences,
                &outcomes,
                &durations,
                column!(|event| signed(event.head.time)),
                column!(|event| event.head.verdict as i16),
                column!(|event| event.head.flags.differs),
                column!(|event| event.head.flags.policy_failed),
                column!(|event| event.head.tool.as_bytes()),
                column!(|event| event.head.principal.as_bytes()),
                column!(|event| &event.sealed[..]),
                column!(|event| signed(event.sequence)),
                &replica,
            ],
        )
        .await?;
        let names: BTreeSet<_> =
            fresh.iter().flat_map(|event| [&event.head.tool, &event.head.principal]).collect();
        let names: Vec<_> = names.into_iter().map(String::as_bytes).collect();
        let bytes: i64 = fresh.iter().map(|event| event.sealed.len() as i64).sum();
        execute(
            transaction,
            "with names as (
                 insert into callgate_names select unnest($1::bytea[]), $2
                 on conflict (name) do update set seen_at = excluded.seen_at
             ), journal as (
                 insert into callgate_journals values ($3, $4)
                 on conflict (replica) do update set last_event = excluded.last_event
             )
             update callgate_numbers set value = value + $5 where name = 'event bytes'",
            &[&names, &last, &replica, &signed(newest.sequence), &bytes],
        )
        .await?;
    }
    if !endings.is_empty() {
        let (own, (outcomes, durations)): (Vec<_>, (Vec<_>, Vec<_>)) = (endings.values())
            .map(|ending| (signed(ending.sequence), (ending.outcome as i16, ending.duration_ms as i32)))
            .unzip();
        execute(
            transaction,
            "update callgate_events set outcome = ended.outcome, duration_ms = ended.duration_ms
             from unnest($1::int8[], $2::int2[], $3::int4[]) as ended (own, outcome, duration_ms)
             where replica = $4 and own_sequence = any($1) and own_sequence = ended.own and callgate_events.outcome = 0",
            &[&own, &outcomes, &durations, &replica],
        )
        .await?;
    }
    let last = last.max(signed(batch.numbered_through));
    execute(transaction, "update callgate_numbers set value = $1 where name = 'last event'", &[&last]).await
}

pub async fn search(client: &Client, wanted: &EventQuery) -> StoreResult<Vec<StoredEvent>> {
    let names = match wanted.tool.is_some() || wanted.principal.is_some() {
        true => query(client, "select name from callgate_names", &[]).await?,
        false => Vec::new(),
    };
    let matching = |globs: &Option<Globs>| {
        let all = names.iter().map(|row| row.get::<_, &[u8]>(0));
        globs
            .as_ref()
            .map(|globs| all.filter(|name| globs.matches(&String::from_utf8_lossy(name))).collect::<Vec<_>>())
    };
    let sql = format!(
        "select sequence, time, verdict, outcome, differs, failed, tool, principal, duration_ms,
             case when $11 then ''::bytea else sealed end
         from callgate_events
         where sequence > $1 and sequence < $2 and time >= $3 and time < $4
             and ($5::int2 is null or verdict = $5) and ($6::int2 is null or outcome = $6)
             and ($7::bytea[] is null or tool = any($7)) and ($8::bytea[] is null or principal = any($8))
             and (differs or not $9)
         order by sequence {} limit $10",
        if wanted.after.is_some() { "asc" } else { "desc" }
    );
    let [after, since] = [wanted.after, wanted.since].map(|bound| signed(bound.unwrap_or(0)));
    let [before, until] = [wanted.before, wanted.until].map(|bound| signed(bound.unwrap_or(u64::MAX)));
    let verdict = wanted.verdict.map(|verdict| verdict as i16);
    let outcome = wanted.outcome.map(|outcome| outcome as i16);
    let tools = matching(&wanted.tool);
    let principals = matching(&wanted.principal);
    let limit = signed(wanted.limit as u64);
    // Not a cached statement, so that it is planned for the filters that are given.
    let rows = client
        .query(
            &sql,
            &[
                &after,
                &before,
                &since,
                &until,
                &verdict,
                &outcome,
                &tools,
                &principals,
                &wanted.only_differing,
                &limit,
                &wanted.heads_only,
            ],
        )
        .await?;
    let read = |row: &tokio_postgres::Row| {
        let head = EventHead {
            time: row.get::<_, i64>(1) as Millis,
            verdict: *Verdict::ALL.get(row.get::<_, i16>(2) as usize)?,
            outcome: *Outcome::ALL.get(row.get::<_, i16>(3) as usize)?,
            flags: Flags { differs: row.get(4), policy_failed: row.get(5) },
            tool: text(row, 6),
            principal: text(row, 7),
        };
        let (sequence, duration_ms) = (row.get::<_, i64>(0) as u64, row.get::<_, i32>(8) as u32);
        Some(StoredEvent { sequence, head, duration_ms, sealed: row.get(9) })
    };
    rows.iter().map(|row| read(row).ok_or_else(|| StoreError::Damaged("an event's head".into()))).collect()
}
