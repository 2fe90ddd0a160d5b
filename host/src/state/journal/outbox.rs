//! Two files in which events wait for a database. One takes appends while the other is folded in.

use crate::state::store::{Batch, Store, StoreResult, frames};
use crate::state::workspace::JOURNAL_FILES;
use parking_lot::Mutex;
use std::fs::{File, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

pub struct Outbox {
    files: [File; 2],
    state: Mutex<Lengths>,
}

#[derive(Default)]
struct Lengths {
    of_files: [u64; 2],
    /// The file that takes appends.
    active: usize,
}

impl Outbox {
    /// Folds in whatever an earlier process left.
    pub async fn open(data_dir: &Path, store: &Store) -> StoreResult<Self> {
        let paths = JOURNAL_FILES.map(|name| data_dir.join(name));
        let mut left = Batch::default();
        for path in paths.iter().filter(|path| path.exists()) {
            frames::read(&std::fs::read(path)?.into(), &mut left)?;
        }
        left.events.sort_by_key(|event| event.sequence);
        if left.events.len() + left.endings.len() + left.amounts.len() > 0 {
            store.fold(left).await?;
        }
        let [first, second] = paths.map(|path| {
            let file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)?;
            file.set_len(0).map(|()| file)
        });
        Ok(Self { files: [first?, second?], state: Mutex::default() })
    }

    pub fn append(&self, records: &[Vec<u8>]) -> StoreResult<()> {
        let Lengths { of_files, active } = &mut *self.state.lock();
        frames::append(&self.files[*active], of_files[*active], records)?;
        of_files[*active] += records.iter().map(|record| record.len() as u64).sum::<u64>();
        Ok(())
    }

    /// Folds all that was appended so far. Only one may run at a time.
    pub async fn fold_into(&self, store: &Store) -> StoreResult<()> {
        let folded = async {
            // An earlier fold of the other file may have failed.
            self.fold_inactive(store).await?;
            self.state.lock().active ^= 1;
            self.fold_inactive(store).await
        };
        folded.await.inspect_err(|_| _ = self.files.each_ref().map(File::sync_data))
    }

    async fn fold_inactive(&self, store: &Store) -> StoreResult<()> {
        let inactive = self.state.lock().active ^ 1;
        let mut bytes = vec![0; self.state.lock().of_files[inactive] as usize];
        if bytes.is_empty() {
            return Ok(());
        }
        self.files[inactive].read_exact_at(&mut bytes, 0)?;
        let mut batch = Batch::default();
        frames::read(&bytes.into(), &mut batch)?;
        store.fold(batch).await?;
        self.files[inactive].set_len(0)?;
        self.state.lock().of_files[inactive] = 0;
        Ok(())
    }
}
