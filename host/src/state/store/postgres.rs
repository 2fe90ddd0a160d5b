//! The backend for replicas: PostgreSQL. One row holds the change sequence number, and a commit
//! succeeds only if it is the one to raise it.

mod connect;
mod events;
mod retention;

use super::backend::Count;
use super::backup::{Archive, Piece};
use super::{
    Amount, Backend, Batch, Change, EventQuery, LessonLog, Progress, Row, SharedBackend, StoreError,
    StoreResult, StoredEvent, StoredLessons, Update,
};
use crate::base::tls::Roots;
use callgate_core::Millis;
use deadpool_postgres::{Client, GenericClient, Pool};
use futures_util::TryStreamExt;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio_postgres::IsolationLevel;
use tokio_postgres::types::ToSql;
use tokio_util::task::AbortOnDropHandle;

const PATIENCE: Duration = Duration::from_secs(5);
const CONNECTIONS: usize = 6;
const VITAL_CONNECTIONS: usize = 3;
const BULK_PATIENCE: Duration = Duration::from_secs(120);
/// A replica that is further behind than this many changes loads every record anew.
const KEPT_DELETIONS: i64 = 10_000;

pub struct Postgres {
    /// For records and meetings alone, so that no crowd of searches can make a replica stale.
    vital: Pool,
    pool: Pool,
    /// The latest commit seen, and its mark. None once the database has been found to lack it.
    seen: parking_lot::Mutex<Option<(i64, Option<i64>)>>,
    replica: String,
    news: Arc<Notify>,
    retention: tokio::sync::Mutex<retention::Retention>,
    _listening: AbortOnDropHandle<()>,
}

/// Runs `$work` on a pooled connection, which is thrown away if that takes too long.
macro_rules! within {
    ($patience:expr, $pool:expr, |$client:ident| $work:expr) => {{
        let late = || StoreError::Unavailable("the database does not answer in time".into());
        let pooled = tokio::time::timeout(PATIENCE, $pool.get()).await.map_err(|_| late())?;
        let mut pooled = pooled.map_err(|error| StoreError::Unavailable(cause(&error)))?;
        let $client: &mut Client = &mut pooled;
        let done: Result<StoreResult<_>, _> = tokio::time::timeout($patience, async { $work }).await;
        done.unwrap_or_else(|_| {
            drop(Client::take(pooled));
            Err(late())
        })
    }};
}

impl Postgres {
    pub async fn open(url: &str, roots: &Roots, replica: String) -> StoreResult<Self> {
        let server = connect::Server::new(url, roots)?;
        let news = Arc::new(Notify::new());
        let vital = server.pool(VITAL_CONNECTIONS)?;
        let pool = server.pool(CONNECTIONS)?;
        within!(BULK_PATIENCE, vital, |client| connect::migrate(client).await)?;
        let listening = server.listen(replica.clone(), Arc::clone(&news)).await?;
        Ok(Self {
            vital,
            pool,
            seen: Some((0, None)).into(),
            replica,
            news,
            retention: Default::default(),
            _listening: listening,
        })
    }

    fn saw(&self, sequence: i64, mark: Option<i64>) {
        self.seen.lock().iter_mut().for_each(|seen| *seen = (sequence, mark).max(*seen));
    }
}

#[async_trait::async_trait]
impl Backend for Postgres {
    async fn load(&self, since: u64) -> StoreResult<Update> {
        let rewound =
            || StoreError::Damaged("it has lost changes, as after a failover; restart this replica".into());
        let (seen, mark) = self.seen.lock().ok_or_else(rewound)?;
        // One statement, and so one moment.
        let sql = "select now.value, $1 = 0::int8 or purged.value > $1, kind, id, json,
                       (select mark from callgate_commits where sequence = now.value),
                       (select mark from callgate_commits where sequence = $2)
                   from callgate_numbers now cross join callgate_numbers purged
                   left join callgate_records on sequence > case when purged.value > $1 then 0 else $1 end
                   where now.name = 'sequence' and purged.name = 'purged'";
        let patience = if since == 0 { BULK_PATIENCE } else { PATIENCE };
        let rows =
            within!(patience, self.vital, |client| query(client, sql, &[&signed(since), &seen]).await)?;
        let first =
            rows.first().ok_or_else(|| StoreError::Damaged("its sequence number is missing".into()))?;
        if first.get::<_, i64>(0) < seen
            || first.get::<_, Option<i64>>(6).is_some_and(|found| Some(found) != mark)
        {
            *self.seen.lock() = None;
            return Err(rewound());
        }
        self.saw(first.get(0), first.get(5));
        let record = |row: &tokio_postgres::Row| {
            Some(Row { table: row.get::<_, Option<_>>(2)?, id: text(row, 3), json: row.get(4) })
        };
        let sequence = first.get::<_, i64>(0) as u64;
        Ok(Update { sequence, is_whole: first.get(1), rows: rows.iter().filter_map(record).collect() })
    }

    async fn commit(&self, change: Change) -> StoreResult<()> {
        // The last write to a key is the one that counts.
        let records: BTreeMap<_, _> = change
            .records
            .iter()
            .map(|row| ((row.table.as_str(), row.id.as_bytes()), row.json.as_deref()))
            .collect();
        let ((kinds, ids), jsons): ((Vec<_>, Vec<_>), Vec<_>) = records.into_iter().unzip();
        let (numbers, entries): (Vec<_>, Vec<_>) =
            change.audit.iter().map(|(id, json)| (signed(*id), json)).unzip();
        let based_on = signed(change.based_on);
        let next = signed(change.based_on + 1);
        let patience = if change.blobs.len() + change.audit.len() > 2 { BULK_PATIENCE } else { 3 * PATIENCE };
        let mark = i64::from_le_bytes(crate::base::seal::random());
        within!(patience, self.vital, |client| {
            let transaction = client.transaction().await?;
            let raise = "update callgate_numbers set value = value + 1 where name = 'sequence' and value = $1 returning 1";
            if query(&transaction, raise, &[&based_on]).await?.is_empty() {
                return Err(StoreError::Conflict);
            }
            let write = "with audit as (insert into callgate_audit select * from unnest($5::int8[], $6::bytea[])),
                         marked as (insert into callgate_commits values ($4, $7))
                         insert into callgate_records select *, $4 from unnest($1::text[], $2::bytea[], $3::bytea[])
                         on conflict (kind, id) do update set json = excluded.json, sequence = excluded.sequence";
            execute(&transaction, write, &[&kinds, &ids, &jsons, &next, &numbers, &entries, &mark]).await?;
            for (id, bytes) in &change.blobs {
                let put =
                    "insert into callgate_blobs values ($1, $2) on conflict (id) do update set bytes = $2";
                match bytes {
                    Some(bytes) => execute(&transaction, put, &[&id.as_bytes(), bytes]).await?,
                    None => {
                        execute(&transaction, "delete from callgate_blobs where id = $1", &[&id.as_bytes()])
                            .await?
                    }
                }
            }
            execute(&transaction, "notify callgate", &[]).await?;
            Ok(transaction.commit().await?)
        })
        .inspect(|()| self.saw(next, Some(mark)))
    }

    async fn blob(&self, id: &str) -> StoreResult<Option<Vec<u8>>> {
        let sql = "select bytes from callgate_blobs where id = $1";
        let rows = within!(3 * PATIENCE, self.pool, |client| query(client, sql, &[&id.as_bytes()]).await)?;
        Ok(rows.first().map(|row| row.get(0)))
    }

    async fn audit(&self, from: u64, ascending: bool, limit: usize) -> StoreResult<Vec<(u64, Vec<u8>)>> {
        let sql = match ascending {
            true => "select id, json from callgate_audit where id >= $1 order by id limit $2",
            false => "select id, json from callgate_audit where id < $1 order by id desc limit $2",
        };
        let rows = within!(PATIENCE, self.pool, |client| query(
            client,
            sql,
            &[&signed(from), &signed(limit as u64)]
        )
        .await)?;
        Ok(rows.iter().map(|row| (row.get::<_, i64>(0) as u64, row.get(1))).collect())
    }

    async fn fold(&self, batch: Batch) -> StoreResult<()> {
        within!(3 * PATIENCE, self.pool, |client| {
            let transaction = client.transaction().await?;
            events::append(&transaction, &self.replica, &batch).await?;
            write_amounts(&transaction, &batch.amounts).await?;
            Ok(transaction.commit().await?)
        })
    }

    async fn progress(&self) -> StoreResult<Progress> {
        let sql = "select coalesce((select last_event from callgate_journals where replica = $1), 0), value
                   from callgate_numbers where name = 'last event'";
        let rows = within!(PATIENCE, self.pool, |client| query(client, sql, &[&self.replica]).await)?;
        let [own, all] = [0, 1].map(|column| rows.first().map_or(0, |row| row.get::<_, i64>(column) as u64));
        Ok(Progress { own, all })
    }

    async fn events(&self, wanted: EventQuery) -> StoreResult<Vec<StoredEvent>> {
        within!(BULK_PATIENCE, self.pool, |client| events::search(client, &wanted).await)
    }

    async fn amounts(&self, counters: Option<&[String]>) -> StoreResult<Vec<Amount>> {
        within!(PATIENCE, self.pool, |client| read_amounts(client, counters).await)
    }

    async fn expire(&self, now: Millis, max_age: Millis, max_bytes: u64) -> StoreResult<()> {
        self.trim_events(now.saturating_sub(max_age), max_bytes).await?;
        within!(BULK_PATIENCE, self.pool, |client| {
            let sql = "with amounts as (delete from callgate_amounts where expires_at < $1),
                       names as (delete from callgate_names where seen_at < (select min(sequence) from callgate_events)),
                       replicas as (delete from callgate_replicas where seen_at < now() - interval '10 minutes'),
                       commits as (
                           delete from callgate_commits
                           where sequence < (select value from callgate_numbers where name = 'purged')
                       ),
                       purged as (
                           delete from callgate_records where json is null
                           and sequence < (select value from callgate_numbers where name = 'sequence') - $2
                           returning sequence
                       )
                       update callgate_numbers set value = (select max(sequence) from purged)
                       where name = 'purged' and exists (select from purged)";
            execute(client, sql, &[&signed(now), &KEPT_DELETIONS]).await
        })
    }

    async fn dump(&self, mut archive: Archive) -> StoreResult<Archive> {
        type Read = fn(tokio_postgres::Row) -> Piece;
        let parts: [(&str, Read); 3] = [
            ("select kind, id, json from callgate_records where json is not null", |row| {
                Piece::Record(Row { table: row.get(0), id: text(&row, 1), json: row.get(2) })
            }),
            ("select id, bytes from callgate_blobs", |row| {
                Piece::Blob(text(&row, 0), row.get::<_, Vec<u8>>(1).into())
            }),
            ("select id, json from callgate_audit order by id", |row| {
                Piece::Audit(row.get::<_, i64>(0) as u64, row.get(1))
            }),
        ];
        within!(BULK_PATIENCE, self.pool, |client| {
            let moment =
                client.build_transaction().isolation_level(IsolationLevel::RepeatableRead).start().await?;
            for (sql, read) in parts {
                let mut rows = std::pin::pin!(moment.query_raw(sql, Vec::<i64>::new()).await?);
                while let Some(row) = rows.try_next().await? {
                    archive.write(&read(row))?;
                }
            }
            Ok(())
        })?;
        Ok(archive)
    }

    fn lessons(&self) -> &dyn LessonLog {
        self
    }

    fn shared(&self) -> Option<&dyn SharedBackend> {
        Some(self)
    }
}

#[async_trait::async_trait]
impl LessonLog for Postgres {
    async fn append(&self, ledger: &str, _: u64, time: Millis, bytes: &[u8]) -> StoreResult<u64> {
        let sql = "with raised as (
                       insert into callgate_ledgers values ($1, 1)
                       on conflict (id) do update set head = callgate_ledgers.head + 1 returning head
                   )
                   insert into callgate_lessons select $1, head, $2, $3 from raised returning position";
        let rows =
            within!(PATIENCE, self.pool, |client| query(client, sql, &[&ledger, &signed(time), &bytes])
                .await)?;
        Ok(rows.first().map_or(0, |row| row.get::<_, i64>(0) as u64))
    }

    async fn read(&self, ledger: &str, after: u64) -> StoreResult<StoredLessons> {
        let sql = "select head, position, bytes from callgate_ledgers
                   left join callgate_lessons on ledger = id and position > $2 where id = $1 order by position";
        let rows =
            within!(PATIENCE, self.pool, |client| query(client, sql, &[&ledger, &signed(after)]).await)?;
        let lesson = |row: &tokio_postgres::Row| Some((row.get::<_, Option<i64>>(1)? as u64, row.get(2)));
        let head = rows.first().map_or(0, |row| row.get::<_, i64>(0) as u64);
        Ok(StoredLessons {
            list: rows.iter().filter_map(lesson).collect(),
            has_lost_some: head < after,
            head: Some(head),
        })
    }

    async fn replace(&self, ledger: &str, through: u64, time: Millis, bytes: &[u8]) -> StoreResult<()> {
        let sql = "with earlier as (delete from callgate_lessons where ledger = $1 and position < $2)
                   update callgate_lessons set time = $3, bytes = $4 where ledger = $1 and position = $2";
        within!(3 * PATIENCE, self.pool, |client| execute(
            client,
            sql,
            &[&ledger, &signed(through), &signed(time), &bytes]
        )
        .await)
    }

    async fn forget(&self, oldest: Millis) -> StoreResult<()> {
        let sql = "delete from callgate_lessons where time < $1";
        within!(BULK_PATIENCE, self.pool, |client| execute(client, sql, &[&signed(oldest)]).await)
    }
}

#[async_trait::async_trait]
impl SharedBackend for Postgres {
    async fn news(&self) {
        self.news.notified().await;
    }

    async fn count(&self, counters: &[String], count: Count<'_>) -> StoreResult<()> {
        within!(PATIENCE, self.pool, |client| {
            let transaction = client.transaction().await?;
            // In one order, so that two calls cannot each wait for the other.
            let lock = "select pg_advisory_xact_lock(key) from
                        (select distinct hashtextextended(name, 0) as key from unnest($1::text[]) as name order by key) as keys";
            execute(&transaction, lock, &[&counters]).await?;
            let amounts = count(read_amounts(&transaction, Some(counters)).await?);
            write_amounts(&transaction, &amounts).await?;
            Ok(transaction.commit().await?)
        })
    }

    async fn meet(&self, about: Option<&str>) -> StoreResult<Vec<(String, Duration)>> {
        within!(PATIENCE, self.vital, |client| {
            let stay = "insert into callgate_replicas values ($1, $2, now())
                        on conflict (id) do update set about = $2, seen_at = now()";
            match about {
                Some(about) => execute(client, stay, &[&self.replica, &about]).await?,
                None => {
                    execute(client, "delete from callgate_replicas where id = $1", &[&self.replica]).await?
                }
            }
            let all = "select about, extract(epoch from now() - seen_at)::float8 from callgate_replicas order by id";
            let read = |row: &tokio_postgres::Row| {
                (row.get(0), Duration::from_secs_f64(row.get::<_, f64>(1).max(0.0)))
            };
            Ok(query(client, all, &[]).await?.iter().map(read).collect())
        })
    }

    async fn trim_events(&self, oldest: Millis, max_bytes: u64) -> StoreResult<()> {
        let mut retention = self.retention.lock().await;
        within!(BULK_PATIENCE, self.pool, |client| retention.trim(client, oldest, max_bytes).await)
    }

    fn replica(&self) -> &str {
        &self.replica
    }
}

async fn read_amounts(client: &impl GenericClient, counters: Option<&[String]>) -> StoreResult<Vec<Amount>> {
    let rows = match counters.map(|counters| counters.iter().map(String::as_bytes).collect::<Vec<_>>()) {
        Some(names) => {
            query(client, "select * from callgate_amounts where counter = any($1)", &[&names]).await?
        }
        None => query(client, "select * from callgate_amounts", &[]).await?,
    };
    let amount = |row: &tokio_postgres::Row| {
        let [expires_at, total] = [1, 2].map(|column| row.get::<_, i64>(column) as u64);
        Amount { counter: text(row, 0), expires_at, total }
    };
    Ok(rows.iter().map(amount).collect())
}

async fn write_amounts(client: &impl GenericClient, amounts: &[Amount]) -> StoreResult<()> {
    if amounts.is_empty() {
        return Ok(());
    }
    let (counters, (expiries, totals)): (Vec<_>, (Vec<_>, Vec<_>)) = amounts
        .iter()
        .map(|own| (own.counter.as_bytes(), (signed(own.expires_at), signed(own.total))))
        .unzip();
    let sql = "insert into callgate_amounts
               select counter, expires_at, max(total) from unnest($1::bytea[], $2::int8[], $3::int8[])
                   as new (counter, expires_at, total) group by 1, 2
               on conflict (counter, expires_at) do update set total = greatest(callgate_amounts.total, excluded.total)";
    execute(client, sql, &[&counters, &expiries, &totals]).await
}

async fn query(
    client: &impl GenericClient,
    sql: &str,
    values: &[&(dyn ToSql + Sync)],
) -> StoreResult<Vec<tokio_postgres::Row>> {
    Ok(client.query(&client.prepare_cached(sql).await?, values).await?)
}

async fn execute(client: &impl GenericClient, sql: &str, values: &[&(dyn ToSql + Sync)]) -> StoreResult<()> {
    query(client, sql, values).await.map(drop)
}

fn signed(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

fn text(row: &tokio_postgres::Row, column: usize) -> String {
    String::from_utf8_lossy(row.get(column)).into_owned()
}

/// The innermost error, which is the one that says what happened.
fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    let innermost = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    callgate_core::text::plain(innermost.to_string(), 300)
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Unavailable(cause(&error))
    }
}
