//! Keeps the events within their bounds, and has the database give up the room of those that went.

use super::{query, signed};
use crate::state::store::StoreResult;
use callgate_core::Millis;
use deadpool_postgres::Client;

const TRIMMED_AT_ONCE: i64 = 20_000;
/// What a row's head and its index entries take, beside its sealed bytes.
const ROW_BYTES: i64 = 256;
/// Dropped rows are vacuumed once they are this part of the bound, so that new ones take their room.
const VACUUM_PARTS: u64 = 16;
/// Rewriting the table stops all other use of it, so it is done only for this much, which takes a second or two.
const MOST_REWRITTEN_BYTES: u64 = 256 << 20;
const SLACK_BYTES: u64 = 8 << 20;

#[derive(Default)]
pub struct Retention {
    unvacuumed_bytes: u64,
    /// The table's size after it was last rewritten. Open snapshots can keep it from shrinking.
    rewritten_bytes: u64,
    most_bytes: u64,
}

struct Usage {
    oldest_time: Millis,
    live_bytes: u64,
    disk_bytes: u64,
}

impl Retention {
    pub async fn trim(&mut self, client: &Client, oldest: Millis, most_bytes: u64) -> StoreResult<()> {
        if std::mem::replace(&mut self.most_bytes, most_bytes) > most_bytes {
            self.rewritten_bytes = 0;
        }
        let before = usage(client).await?;
        let mut now = Usage { ..before };
        while (now.oldest_time < oldest || now.live_bytes > most_bytes)
            && drop_oldest(client, oldest, now.live_bytes.saturating_sub(most_bytes)).await?
        {
            now = usage(client).await?;
        }
        self.unvacuumed_bytes += before.live_bytes.saturating_sub(now.live_bytes);
        let most_on_disk = most_bytes.max(self.rewritten_bytes).saturating_mul(5) / 4 + SLACK_BYTES;
        if now.disk_bytes > most_on_disk && now.live_bytes <= MOST_REWRITTEN_BYTES {
            client.batch_execute("vacuum (full, skip_locked) callgate_events").await?;
            let after = usage(client).await?.disk_bytes;
            // It was skipped if the table was in use, and is then tried again.
            self.rewritten_bytes = if after == now.disk_bytes { 0 } else { after };
            self.unvacuumed_bytes = 0;
        } else if self.unvacuumed_bytes > most_bytes / VACUUM_PARTS {
            client.batch_execute("vacuum (skip_locked) callgate_events").await?;
            self.unvacuumed_bytes = 0;
        }
        Ok(())
    }
}

async fn usage(client: &Client) -> StoreResult<Usage> {
    let sql = "select (select time from callgate_events order by sequence limit 1),
                   value + $1 * coalesce((select max(sequence) - min(sequence) + 1 from callgate_events), 0),
                   pg_total_relation_size('callgate_events')
               from callgate_numbers where name = 'event bytes'";
    let rows = query(client, sql, &[&ROW_BYTES]).await?;
    let column = |index: usize| {
        rows.first().and_then(|row| row.get::<_, Option<i64>>(index)).map(|value| value.max(0) as u64)
    };
    Ok(Usage {
        oldest_time: column(0).unwrap_or(Millis::MAX),
        live_bytes: column(1).unwrap_or(0),
        disk_bytes: column(2).unwrap_or(0),
    })
}

/// Drops some events that are too old or within the surplus, and says whether it did.
async fn drop_oldest(client: &Client, oldest: Millis, surplus: u64) -> StoreResult<bool> {
    let sql = "with front as (
                   select sequence, time,
                       sum(length(sealed)) over (order by sequence) - length(sealed)
                           + $4 * (sequence - min(sequence) over ()) as before
                   from (select sequence, time, sealed from callgate_events order by sequence limit $3) as first
               ), gone as (
                   delete from callgate_events
                   where sequence in (select sequence from front where time < $1 or before < $2::int8)
                   returning length(sealed) as size
               )
               update callgate_numbers set value = value - (select sum(size) from gone)
               where name = 'event bytes' and exists (select from gone) returning value";
    let rows = query(client, sql, &[&signed(oldest), &signed(surplus), &TRIMMED_AT_ONCE, &ROW_BYTES]).await?;
    Ok(!rows.is_empty())
}
