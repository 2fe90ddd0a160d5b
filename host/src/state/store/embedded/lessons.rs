//! One file for each ledger, which a result appends to before it is released. Only one task writes a ledger at a time.

use crate::base::offload;
use crate::base::seal::{create_private_folder, write_private};
use crate::state::store::{LessonLog, StoreResult, StoredLessons, frames};
use callgate_core::Millis;
use parking_lot::RwLock;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

pub struct LessonFiles {
    folder: PathBuf,
    /// No file is written between the look at its age and its deletion.
    forgetting: RwLock<()>,
}

impl LessonFiles {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, forgetting: RwLock::default() }
    }

    fn open(&self, ledger: &str) -> std::io::Result<File> {
        let open = || File::options().append(true).create(true).mode(0o600).open(self.folder.join(ledger));
        open().or_else(|_| create_private_folder(&self.folder).and_then(|()| open()))
    }
}

#[async_trait::async_trait]
impl LessonLog for LessonFiles {
    async fn append(&self, ledger: &str, after: u64, _: Millis, bytes: &[u8]) -> StoreResult<u64> {
        let _kept = self.forgetting.read();
        let file = self.open(ledger)?;
        frames::append(&file, file.metadata()?.len(), &[frames::lesson(after + 1, bytes)])?;
        Ok(after + 1)
    }

    async fn read(&self, ledger: &str, after: u64) -> StoreResult<StoredLessons> {
        let bytes = match offload::blocking(|| std::fs::read(self.folder.join(ledger))) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => read?,
        };
        let whole = frames::whole_length(&bytes);
        let mut list = frames::lessons(&bytes[..whole])?;
        list.retain(|(position, _)| *position > after);
        Ok(StoredLessons { list, has_lost_some: whole < bytes.len(), head: None })
    }

    async fn replace(&self, ledger: &str, through: u64, _: Millis, bytes: &[u8]) -> StoreResult<()> {
        let _kept = self.forgetting.read();
        Ok(offload::blocking(|| write_private(&self.folder.join(ledger), &frames::lesson(through, bytes)))?)
    }

    async fn forget(&self, oldest: Millis) -> StoreResult<()> {
        let _alone = self.forgetting.write();
        for file in std::fs::read_dir(&self.folder).into_iter().flatten() {
            let file = file?;
            if file.metadata()?.modified()? < UNIX_EPOCH + Duration::from_millis(oldest) {
                std::fs::remove_file(file.path())?;
            }
        }
        Ok(())
    }
}
