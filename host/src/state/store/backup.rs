//! A whole workspace as one file, the same for every backend. What is sealed stays sealed, and the
//! workspace key and compiled code are never in it.

use super::{
    Amount, Batch, Change, Ending, EventQuery, Location, NewEvent, Row, SessionRecord, State, Store,
    StoreError, StoreResult, StoredEvent, Transaction, Update, data_key,
};
use crate::base::offload;
use crate::base::seal::{Key, MAC};
use crate::state::store::AuditAction;
use callgate_core::approval::{HoldState, TimedGrant};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;
use std::sync::Arc;

const MAGIC: &str = "callgate backup ";
const FORMAT: &str = "1\n";
const MOST_PIECE_BYTES: u32 = 256 << 20;
const EVENTS_AT_ONCE: usize = 1000;

/// After the first line, each piece is its length in four bytes and then its postcard encoding.
/// The order of the variants is part of the format.
#[derive(Serialize, Deserialize)]
pub(super) enum Piece {
    Record(Row),
    Blob(String, bytes::Bytes),
    Audit(u64, Vec<u8>),
    Event(StoredEvent),
    Amount(Amount),
    LastEvent(u64),
    /// Authenticates every piece before it, under the data key.
    End([u8; MAC]),
}

pub(super) struct Archive {
    file: BufWriter<File>,
    hash: Sha256,
}

#[derive(Default, Serialize)]
pub struct Restored {
    pub records: usize,
    pub events: usize,
    pub audit_entries: usize,
    /// Approved holds and timed grants, which may have been spent since the backup.
    pub voided: usize,
}

impl Archive {
    pub fn write(&mut self, piece: &Piece) -> StoreResult<()> {
        let bytes = postcard::to_stdvec(piece).map_err(fault)?;
        self.hash.update(&bytes);
        self.file
            .write_all(&(bytes.len() as u32).to_le_bytes())
            .and_then(|()| self.file.write_all(&bytes))
            .map_err(unwritable)
    }
}

/// Returns a nameless file in `folder`, ready to be read.
pub async fn backup(store: &Store, folder: &Path) -> StoreResult<File> {
    let mut file = BufWriter::new(tempfile::tempfile_in(folder).map_err(unwritable)?);
    write!(file, "{MAGIC}{FORMAT}").map_err(unwritable)?;
    let mut archive = store.backend.dump(Archive { file, hash: Sha256::new() }).await?;
    let last = store.progress().await?.all;
    let mut after = Some(0);
    while after.is_some() {
        let query =
            EventQuery { after, before: Some(last + 1), limit: EVENTS_AT_ONCE, ..EventQuery::default() };
        let events = store.events(query).await?;
        after = events.last().map(|event| event.sequence);
        offload::blocking(|| events.into_iter().try_for_each(|event| archive.write(&Piece::Event(event))))?;
    }
    store.amounts(None).await?.into_iter().try_for_each(|amount| archive.write(&Piece::Amount(amount)))?;
    archive.write(&Piece::LastEvent(last))?;
    archive.write(&Piece::End(store.key.mac("backup", &archive.hash.clone().finalize())))?;
    let mut file = archive.file.into_inner().map_err(|error| unwritable(error.into_error()))?;
    file.rewind().map(|()| file).map_err(unwritable)
}

/// Checks the whole backup first, and writes only to a store that holds no workspace.
pub async fn restore(
    path: &Path,
    location: Location,
    workspace_key: &Key,
    actor: &str,
) -> StoreResult<Restored> {
    let mut file = File::open(path).map_err(|error| fault(format!("{}: {error}", path.display())))?;
    let (mut whole, state, key) = verified(&mut file, workspace_key)?;
    let (backend, _) = location.connect().await?;
    if backend.load(0).await?.sequence > 0 {
        return Err(fault(
            "the store holds a workspace already; restore into an empty data folder or database",
        ));
    }
    let mut restored =
        Restored { records: whole.records.len(), audit_entries: whole.audit.len(), ..Restored::default() };
    let mut pieces = Pieces::new(&mut file)?;
    let mut batch = Batch::default();
    loop {
        match pieces.next()? {
            Piece::Event(StoredEvent { sequence, head, duration_ms, sealed }) => {
                batch.endings.push(Ending { sequence, outcome: head.outcome, duration_ms });
                batch.events.push(NewEvent { sequence, head, sealed: sealed.into() });
                restored.events += 1;
            }
            Piece::Amount(amount) => batch.amounts.push(amount),
            Piece::LastEvent(last) => batch.numbered_through = last,
            Piece::End(_) => break,
            Piece::Record(_) | Piece::Blob(..) | Piece::Audit(..) => {}
        }
        if batch.events.len() == EVENTS_AT_ONCE {
            backend.fold(std::mem::take(&mut batch)).await?;
        }
    }
    backend.fold(batch).await?;

    let mut change = Transaction::begin(&state, Arc::new(key));
    let approved = state.holds.values().filter(|hold| hold.state(0) == HoldState::Approved);
    for voided in approved.filter_map(|hold| hold.void()) {
        change.put(&voided.id.clone(), voided);
        restored.voided += 1;
    }
    restored.voided += change.delete_where(|_: &TimedGrant| true).len();
    change.delete_where(|_: &SessionRecord| true);
    change.audit(actor, AuditAction::WorkspaceRestore, state.workspace_id(), serde_json::json!(restored));
    if let Some((Change { records, audit, .. }, _)) = change.finish() {
        whole.records.extend(records);
        whole.audit.extend(audit);
    }
    backend.commit(whole).await.map(|()| restored)
}

/// The change that writes everything but events and counters, the state that it gives, and the data key.
fn verified(file: &mut File, workspace_key: &Key) -> StoreResult<(Change, State, Key)> {
    let mut pieces = Pieces::new(file)?;
    let mut whole = Change::default();
    let (hash, claimed) = loop {
        let hash = pieces.hash.clone();
        match pieces.next()? {
            Piece::Record(row) => whole.records.push(row),
            Piece::Blob(id, bytes) => whole.blobs.push((id, Some(bytes.into()))),
            Piece::Audit(id, json) => whole.audit.push((id, json)),
            Piece::End(mac) => break (hash.finalize(), mac),
            Piece::Event(_) | Piece::Amount(_) | Piece::LastEvent(_) => {}
        }
    };
    let update = Update { sequence: 0, is_whole: true, rows: whole.records };
    let opened =
        State::default().updated(&update).and_then(|state| Ok((data_key(&state, workspace_key)?, state)));
    let (key, state) = opened.map_err(|error| match error {
        StoreError::WrongKey => fault("the workspace key is not the one that the backup was made under"),
        StoreError::Damaged(_) => altered(),
        error => error,
    })?;
    match crate::base::seal::same_secret(key.mac("backup", &hash), claimed) {
        true => Ok((Change { records: update.rows, ..whole }, state, key)),
        false => Err(altered()),
    }
}

struct Pieces<'a> {
    file: BufReader<&'a mut File>,
    hash: Sha256,
}

impl<'a> Pieces<'a> {
    fn new(file: &'a mut File) -> StoreResult<Self> {
        file.rewind().map_err(fault)?;
        let mut file = BufReader::new(file);
        let mut line = String::new();
        let _ = file.by_ref().take(64).read_line(&mut line);
        match line.strip_prefix(MAGIC) {
            Some(FORMAT) => Ok(Self { file, hash: Sha256::new() }),
            Some(_) => Err(fault("the backup is of a newer format than this build reads; upgrade Callgate")),
            None => Err(fault("the file is not a Callgate backup")),
        }
    }

    fn next(&mut self) -> StoreResult<Piece> {
        let mut length = [0; 4];
        let mut bytes = Vec::new();
        self.file.read_exact(&mut length).map_err(|_| altered())?;
        let length = u32::from_le_bytes(length).min(MOST_PIECE_BYTES);
        self.file.by_ref().take(length.into()).read_to_end(&mut bytes).map_err(fault)?;
        self.hash.update(&bytes);
        postcard::from_bytes(&bytes).map_err(|_| altered())
    }
}

fn fault(cause: impl ToString) -> StoreError {
    StoreError::Backup(cause.to_string())
}

fn altered() -> StoreError {
    fault("the backup was altered or cut short")
}

fn unwritable(error: std::io::Error) -> StoreError {
    fault(format!("the backup cannot be written in the data folder: {error}"))
}
