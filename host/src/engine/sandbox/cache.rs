//! Compiled policies on disk. They are native code, so each file carries an HMAC under the
//! workspace key, which is checked on the very bytes that are then loaded.

use crate::base::seal::{self, Key};
use callgate_core::digest::Digest;
use serde::{Deserialize, Serialize};
use std::hash::{Hash, Hasher};
use std::io::Write;
use std::path::PathBuf;
use std::time::SystemTime;

const MOST_BYTES: u64 = 1 << 30;

#[derive(Clone, Serialize, Deserialize)]
pub struct Cache {
    folder: PathBuf,
    key: [u8; 32],
}

impl Cache {
    pub fn new(folder: PathBuf, key: [u8; 32]) -> Self {
        Self { folder, key }
    }

    /// A file name that changes with the engine's settings and with this program's version.
    pub fn name<const N: usize>(engine: &wasmtime::Engine, kind: &str, parts: [&[u8]; N]) -> String {
        let mut compatibility = std::hash::DefaultHasher::new();
        (engine.precompile_compatibility_hash(), env!("CARGO_PKG_VERSION")).hash(&mut compatibility);
        format!(
            "{}.{kind}",
            Digest::of_parts(parts.into_iter().chain([&compatibility.finish().to_le_bytes()[..]]))
        )
    }

    pub fn has(&self, name: &str) -> bool {
        self.folder.join(name).exists()
    }

    /// `None` for a file that is missing, damaged or not ours.
    pub fn read(&self, name: &str) -> Option<Vec<u8>> {
        let path = self.folder.join(name);
        let mut bytes = std::fs::read(&path).ok()?;
        let mac = bytes.split_off(bytes.len().checked_sub(seal::MAC)?);
        let _ = std::fs::File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
        seal::same_secret(mac, self.mac(name, &bytes)).then_some(bytes)
    }

    /// A cache that cannot be written only costs time.
    pub fn write(&self, name: &str, bytes: &[u8]) {
        let write = || {
            seal::create_private_folder(&self.folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(bytes)?;
            file.write_all(&self.mac(name, bytes))?;
            file.persist(self.folder.join(name))?;
            self.trim()
        };
        if let Err(error) = write() {
            tracing::warn!("cannot keep a compiled policy in {}: {error}", self.folder.display());
        }
    }

    fn mac(&self, name: &str, bytes: &[u8]) -> [u8; seal::MAC] {
        Key::new(self.key).mac(name, bytes)
    }

    /// Removes the least recently used of our files past the size limit.
    fn trim(&self) -> std::io::Result<()> {
        let is_ours = |path: &PathBuf| {
            path.file_stem().and_then(|stem| stem.to_str()).is_some_and(|stem| stem.parse::<Digest>().is_ok())
        };
        let paths = std::fs::read_dir(&self.folder)?.flatten().map(|entry| entry.path()).filter(is_ours);
        let mut files: Vec<_> = paths
            .filter_map(|path| path.metadata().ok().map(|file| (file.modified().ok(), file.len(), path)))
            .collect();
        files.sort();
        let mut total = 0;
        for (_, size, path) in files.iter().rev() {
            total += size;
            if total > MOST_BYTES {
                let _ = std::fs::remove_file(path);
            }
        }
        Ok(())
    }
}
