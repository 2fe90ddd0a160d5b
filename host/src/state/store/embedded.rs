//! The default backend: one redb file, a folder of segments for the events, and one of ledgers.

mod lessons;
mod migration;

use super::backup::{Archive, Piece};
use super::frames;
use super::segments::Segments;
use super::{
    Amount, Backend, Batch, Change, EventQuery, LessonLog, Progress, Row, StoreError, StoreResult,
    StoredEvent, Update,
};
use callgate_core::Millis;
use parking_lot::RwLock;
use redb::{Database, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};
use std::collections::HashMap;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const NUMBERS: TableDefinition<&str, u64> = TableDefinition::new("numbers");
const RECORDS: TableDefinition<(&str, &str), &[u8]> = TableDefinition::new("records");
const BLOBS: TableDefinition<&str, &[u8]> = TableDefinition::new("blobs");
const AUDIT: TableDefinition<u64, &[u8]> = TableDefinition::new("audit");
const AMOUNTS: TableDefinition<(u64, &str), u64> = TableDefinition::new("amounts");
const SEQUENCE: &str = "sequence";
/// At least the latest event's number, for when no segment has it any more.
const LAST_EVENT: &str = "last event";
pub const EVENTS_FOLDER: &str = "events";
const LEDGERS_FOLDER: &str = "ledgers";
const CACHE_BYTES: usize = 1 << 20;
const RECORDS_AT_ONCE: usize = 64;

#[derive(Clone)]
pub struct Embedded {
    path: PathBuf,
    /// Empty after a failed write, since redb must then be opened anew.
    database: Arc<RwLock<Option<Database>>>,
    segments: Arc<Segments>,
    lessons: Arc<lessons::LessonFiles>,
}

macro_rules! through_redb {
    ($($error:ty),*) => {$(
        impl From<$error> for StoreError {
            fn from(error: $error) -> Self {
                redb::Error::from(error).into()
            }
        }
    )*};
}

through_redb!(
    std::io::Error,
    redb::CommitError,
    redb::CompactionError,
    redb::DatabaseError,
    redb::StorageError,
    redb::TableError,
    redb::TransactionError
);

impl From<redb::Error> for StoreError {
    fn from(error: redb::Error) -> Self {
        match error {
            redb::Error::DatabaseAlreadyOpen => Self::Busy,
            error @ (redb::Error::Corrupted(_) | redb::Error::TableDoesNotExist(_)) => {
                Self::Damaged(error.to_string())
            }
            redb::Error::Io(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                Self::Damaged(error.to_string())
            }
            error => Self::Unavailable(error.to_string()),
        }
    }
}

impl Embedded {
    pub fn open(path: &Path) -> StoreResult<Self> {
        if !path.exists() {
            create(path)?;
        }
        // Its lock also keeps a second process from the segments.
        let database = Arc::new(RwLock::new(Some(reopen(path)?)));
        let segments = Arc::new(Segments::open(&path.with_file_name(EVENTS_FOLDER))?);
        let lessons = Arc::new(lessons::LessonFiles::new(path.with_file_name(LEDGERS_FOLDER)));
        Ok(Self { path: path.to_owned(), database, segments, lessons })
    }

    async fn with<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Database) -> StoreResult<T> + Send + 'static,
    ) -> StoreResult<T> {
        let Self { path, database, .. } = self.clone();
        let run = move || {
            if database.read().is_none() {
                let mut closed = database.write();
                if closed.is_none() {
                    *closed = Some(reopen(&path)?);
                }
            }
            let done = database
                .read()
                .as_ref()
                .map_or(Err(StoreError::Unavailable("it is being reopened".into())), job);
            if matches!(done, Err(StoreError::Unavailable(_))) {
                *database.write() = None;
            }
            done
        };
        off_runtime(run).await
    }

    async fn read<T: Send + 'static>(
        &self,
        job: impl FnOnce(&ReadTransaction) -> StoreResult<T> + Send + 'static,
    ) -> StoreResult<T> {
        self.with(|database| job(&database.begin_read()?)).await
    }

    async fn write(
        &self,
        job: impl FnOnce(&WriteTransaction) -> StoreResult<()> + Send + 'static,
    ) -> StoreResult<()> {
        self.with(|database| commit(database, job)).await
    }

    async fn with_segments<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Segments, &Database) -> StoreResult<T> + Send + 'static,
    ) -> StoreResult<T> {
        let segments = Arc::clone(&self.segments);
        self.with(move |database| job(&segments, database)).await
    }
}

async fn off_runtime<T: Send + 'static>(
    job: impl FnOnce() -> StoreResult<T> + Send + 'static,
) -> StoreResult<T> {
    tokio::task::spawn_blocking(job).await.unwrap_or_else(|error| Err(StoreError::Damaged(error.to_string())))
}

fn commit(database: &Database, job: impl FnOnce(&WriteTransaction) -> StoreResult<()>) -> StoreResult<()> {
    let mut transaction = database.begin_write()?;
    // Much of what is stored is an attacker's choice, against which one phase is not safe.
    transaction.set_two_phase_commit(true);
    job(&transaction)?;
    Ok(transaction.commit()?)
}

/// Raises some amounts, and the latest event's number.
fn keeper(database: &Database) -> impl Fn(&[Amount], u64) -> StoreResult<()> {
    |raised, last_event| {
        commit(database, |transaction| {
            let mut amounts = transaction.open_table(AMOUNTS)?;
            for Amount { counter, expires_at, total } in raised {
                let known = amounts.get((*expires_at, counter.as_str()))?.map_or(0, |known| known.value());
                amounts.insert((*expires_at, counter.as_str()), known.max(*total))?;
            }
            note_last_event(transaction, last_event)
        })
    }
}

fn note_last_event(transaction: &WriteTransaction, last_event: u64) -> StoreResult<()> {
    let mut numbers = transaction.open_table(NUMBERS)?;
    numbers.insert(LAST_EVENT, number(&numbers, LAST_EVENT)?.max(last_event))?;
    Ok(())
}

fn last_event(segments: &Segments, database: &Database) -> StoreResult<u64> {
    Ok(number(&database.begin_read()?.open_table(NUMBERS)?, LAST_EVENT)?.max(segments.last_durable_event()))
}

/// Leaves out the events that are there already.
fn append_batch(segments: &Segments, batch: &Batch, known_through: u64) -> StoreResult<()> {
    let mut endings: HashMap<_, _> = batch.endings.iter().map(|ending| (ending.sequence, ending)).collect();
    let mut records = Vec::new();
    for event in &batch.events {
        let ending = endings.remove(&event.sequence);
        let mut record = Vec::new();
        if event.sequence > known_through {
            let head = event.head.with_names(event.head.tool.as_str(), &event.head.principal);
            frames::event(&mut record, &head, |out| out.extend_from_slice(&event.sealed));
            frames::number_event(&mut record, event.sequence);
        }
        ending.into_iter().for_each(|ending| frames::ending(&mut record, ending));
        records.push(record);
    }
    let mut others = Vec::new();
    endings.values().for_each(|ending| frames::ending(&mut others, ending));
    records.push(others);
    records.retain(|record| !record.is_empty());
    records.chunks(RECORDS_AT_ONCE).try_for_each(|some| segments.append(some))
}

/// Builds the file under another name, so that an empty or partial one is always damage.
fn create(path: &Path) -> StoreResult<()> {
    let draft = path.with_extension(format!("new-{}", std::process::id()));
    std::fs::OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    let database = Database::create(&draft)?;
    let transaction = database.begin_write()?;
    transaction.open_table(NUMBERS)?;
    transaction.open_table(RECORDS)?;
    transaction.open_table(BLOBS)?;
    transaction.open_table(AUDIT)?;
    transaction.open_table(AMOUNTS)?;
    transaction.commit()?;
    drop(database);
    let linked = std::fs::hard_link(&draft, path);
    std::fs::remove_file(&draft)?;
    std::fs::File::open(path.parent().unwrap_or(Path::new(".")))?.sync_all()?;
    linked.or_else(|error| if path.exists() { Ok(()) } else { Err(error.into()) })
}

/// Unless asked, redb checks no page of a file that was closed cleanly.
fn reopen(path: &Path) -> StoreResult<Database> {
    Ok(Database::builder().set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true).open(path)?)
}

fn rows(transaction: &ReadTransaction) -> StoreResult<Vec<Row>> {
    let mut rows = Vec::new();
    for entry in transaction.open_table(RECORDS)?.iter()? {
        let (key, json) = entry?;
        let (table, id) = key.value();
        rows.push(Row { table: table.to_owned(), id: id.to_owned(), json: Some(json.value().to_vec()) });
    }
    Ok(rows)
}

fn number(numbers: &impl ReadableTable<&'static str, u64>, name: &str) -> StoreResult<u64> {
    Ok(numbers.get(name)?.map_or(0, |number| number.value()))
}

#[async_trait::async_trait]
impl Backend for Embedded {
    async fn load(&self, _: u64) -> StoreResult<Update> {
        self.read(|transaction| {
            let sequence = number(&transaction.open_table(NUMBERS)?, SEQUENCE)?;
            Ok(Update { sequence, is_whole: true, rows: rows(transaction)? })
        })
        .await
    }

    async fn dump(&self, mut archive: Archive) -> StoreResult<Archive> {
        self.read(move |transaction| {
            rows(transaction)?.into_iter().try_for_each(|row| archive.write(&Piece::Record(row)))?;
            for entry in transaction.open_table(BLOBS)?.iter()? {
                let (id, bytes) = entry?;
                archive.write(&Piece::Blob(id.value().to_owned(), bytes.value().to_vec().into()))?;
            }
            for entry in transaction.open_table(AUDIT)?.iter()? {
                let (id, json) = entry?;
                archive.write(&Piece::Audit(id.value(), json.value().to_vec()))?;
            }
            Ok(archive)
        })
        .await
    }

    async fn commit(&self, change: Change) -> StoreResult<()> {
        self.write(move |transaction| {
            let mut numbers = transaction.open_table(NUMBERS)?;
            if number(&numbers, SEQUENCE)? != change.based_on {
                return Err(StoreError::Conflict);
            }
            numbers.insert(SEQUENCE, change.based_on + 1)?;
            let mut records = transaction.open_table(RECORDS)?;
            let mut blobs = transaction.open_table(BLOBS)?;
            for Row { table, id, json } in &change.records {
                match json {
                    Some(json) => records.insert((table.as_str(), id.as_str()), json.as_slice())?,
                    None => records.remove((table.as_str(), id.as_str()))?,
                };
            }
            for (id, bytes) in &change.blobs {
                match bytes {
                    Some(bytes) => blobs.insert(id.as_str(), bytes.as_slice())?,
                    None => blobs.remove(id.as_str())?,
                };
            }
            let mut audit = transaction.open_table(AUDIT)?;
            change.audit.iter().try_for_each(|(id, json)| Ok(audit.insert(id, json.as_slice()).map(drop)?))
        })
        .await
    }

    async fn blob(&self, id: &str) -> StoreResult<Option<Vec<u8>>> {
        let id = id.to_owned();
        self.read(move |transaction| {
            Ok(transaction.open_table(BLOBS)?.get(id.as_str())?.map(|bytes| bytes.value().to_vec()))
        })
        .await
    }

    async fn audit(&self, from: u64, ascending: bool, limit: usize) -> StoreResult<Vec<(u64, Vec<u8>)>> {
        self.read(move |transaction| {
            let table = transaction.open_table(AUDIT)?;
            let mut range = if ascending { table.range(from..)? } else { table.range(..from)? };
            let entries = std::iter::from_fn(|| if ascending { range.next() } else { range.next_back() });
            entries
                .take(limit)
                .map(|entry| Ok(entry.map(|(id, json)| (id.value(), json.value().to_vec()))?))
                .collect()
        })
        .await
    }

    async fn fold(&self, batch: Batch) -> StoreResult<()> {
        self.with_segments(move |segments, database| {
            let keep = keeper(database);
            segments.settle(&keep)?;
            append_batch(segments, &batch, last_event(segments, database)?)?;
            segments.settle(&keep)?;
            keep(&batch.amounts, batch.numbered_through)
        })
        .await
    }

    async fn settle(&self) -> StoreResult<()> {
        self.with_segments(|segments, database| segments.settle(&keeper(database))).await
    }

    async fn migrate_events(&self) -> StoreResult<()> {
        let Self { database, segments, .. } = self.clone();
        off_runtime(move || {
            database.write().as_mut().map_or(Ok(()), |database| migration::move_events(database, &segments))
        })
        .await
    }

    fn lessons(&self) -> &dyn LessonLog {
        &*self.lessons
    }

    fn segments(&self) -> Option<&Arc<Segments>> {
        Some(&self.segments)
    }

    async fn progress(&self) -> StoreResult<Progress> {
        let last = self.with_segments(last_event).await?;
        Ok(Progress { own: last, all: last })
    }

    async fn events(&self, query: EventQuery) -> StoreResult<Vec<StoredEvent>> {
        let segments = Arc::clone(&self.segments);
        off_runtime(move || segments.search(&query)).await
    }

    async fn amounts(&self, counters: Option<&[String]>) -> StoreResult<Vec<Amount>> {
        self.settle().await?;
        let all = self.read(|transaction| {
            let table = transaction.open_table(AMOUNTS)?;
            let entries = table.iter()?.map(|entry| {
                let (key, total) = entry?;
                Ok(Amount {
                    counter: key.value().1.to_owned(),
                    expires_at: key.value().0,
                    total: total.value(),
                })
            });
            entries.collect::<StoreResult<Vec<_>>>()
        });
        let is_wanted = |amount: &Amount| counters.is_none_or(|wanted| wanted.contains(&amount.counter));
        Ok(all.await?.into_iter().filter(is_wanted).collect())
    }

    async fn expire(&self, now: Millis, max_age: Millis, max_bytes: u64) -> StoreResult<()> {
        self.with_segments(move |segments, database| {
            segments.expire(now, max_age, max_bytes, &keeper(database))?;
            commit(database, |transaction| {
                note_last_event(transaction, segments.last_durable_event())?;
                Ok(transaction.open_table(AMOUNTS)?.retain_in(..(now, ""), |_, _| false)?)
            })
        })
        .await
    }
}
