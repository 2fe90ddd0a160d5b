//! A server's fetched packages on disk. Each lies in a folder of its own, beside a file that describes it.

use crate::base::seal::{create_private_folder, random_id, write_private};
use crate::proxy::confinement::names::is_data_file;
use callgate_core::code::CodePin;
use callgate_core::digest::Digest;
use serde::{Deserialize, Serialize};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use walkdir::{DirEntry, WalkDir};

/// Names the tree that ran last, which has the server's data files.
const LAST_RUN: &str = "last-run";
const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Serialize, Deserialize)]
pub struct Tree {
    pub folder: PathBuf,
    pub pin: CodePin,
    /// The folder with its commands, and the one that the server is.
    pub commands: PathBuf,
    pub command: String,
    contents: Digest,
    /// Of the files' sizes and times. While it holds, they need not be read again.
    fingerprint: Digest,
    fetched_at: SystemTime,
}

impl Tree {
    pub fn new_folder(home: &Path) -> io::Result<PathBuf> {
        let folder = home.join(random_id("code"));
        create_private_folder(&folder)?;
        folder.canonicalize()
    }

    /// Until this is done, the folder is a fetch that was cut short.
    pub fn record(folder: PathBuf, pin: CodePin, commands: PathBuf, command: String) -> io::Result<Self> {
        let contents = contents_of(&folder, |_| true)?;
        let fingerprint = fingerprint_of(&folder)?;
        let tree =
            Self { folder, pin, commands, command, contents, fingerprint, fetched_at: SystemTime::now() };
        tree.save().map(|()| tree)
    }

    pub fn all(home: &Path) -> impl Iterator<Item = Self> {
        let files = std::fs::read_dir(home).into_iter().flatten().flatten().map(|entry| entry.path());
        let read = |file: PathBuf| {
            let tree: Self = serde_json::from_slice(&std::fs::read(&file).ok()?).ok()?;
            // An environment names its own folder, so one that was moved is of no use.
            (file.with_extension("").canonicalize().ok()? == tree.folder).then_some(tree)
        };
        files.filter(|file| file.extension().is_some_and(|ending| ending == "json")).filter_map(read)
    }

    /// Whether its files are those that were fetched.
    pub fn is_intact(&self) -> bool {
        let Ok(fingerprint) = fingerprint_of(&self.folder) else { return false };
        fingerprint == self.fingerprint
            || contents_of(&self.folder, |_| true).is_ok_and(|contents| contents == self.contents)
                && Self { fingerprint, ..self.clone() }.save().is_ok()
    }

    /// Takes over the data files of the tree that ran before it, or at the first run, of `others`.
    pub fn take_over(&self, home: &Path, others: impl FnOnce() -> Vec<PathBuf>) -> io::Result<()> {
        let last = std::fs::read_to_string(home.join(LAST_RUN)).ok().map(|name| home.join(name));
        let name = self.folder.file_name().unwrap_or_default();
        match last {
            Some(last) if last.ends_with(name) => return Ok(()),
            Some(last) => {
                let described = std::fs::read(last.with_extension("json"))
                    .ok()
                    .and_then(|text| serde_json::from_slice::<Self>(&text).ok());
                let since = described.map_or(SystemTime::UNIX_EPOCH, |earlier| earlier.fetched_at);
                await_disuse(&last);
                // What an earlier run or a trial left here, such as a database's log, does not belong to the newer data.
                let mut stale =
                    data_files(&self.folder).filter(|file| changed_at(file.path()) > self.fetched_at);
                stale.try_for_each(|file| std::fs::remove_file(file.path()))?;
                self.copy_data(&last, |file, _| changed_at(file) > since)?;
            }
            None => {
                let mut others = others();
                others.sort_by_key(|folder| {
                    std::cmp::Reverse(data_files(folder).map(|file| changed_at(file.path())).max())
                });
                others.iter().try_for_each(|other| self.copy_data(other, |_, own| !own.exists()))?;
            }
        }
        write_private(&home.join(LAST_RUN), name.as_encoded_bytes())
    }

    /// Removes every folder but that which ran last, and those that `is_kept` picks.
    pub fn remove_others(home: &Path, is_kept: impl Fn(&Self) -> bool) {
        let last = std::fs::read_to_string(home.join(LAST_RUN)).unwrap_or_default();
        let kept: Vec<_> = Self::all(home)
            .filter(is_kept)
            .filter_map(|tree| Some(tree.folder.file_name()?.to_owned()))
            .collect();
        for entry in std::fs::read_dir(home).into_iter().flatten().flatten() {
            if entry.path().is_dir() && entry.file_name() != *last && !kept.contains(&entry.file_name()) {
                let _ = std::fs::remove_file(entry.path().with_extension("json"));
                let _ = std::fs::remove_dir_all(entry.path());
            }
        }
    }

    fn save(&self) -> io::Result<()> {
        write_private(&self.folder.with_extension("json"), &serde_json::to_vec(self)?)
    }

    fn copy_data(&self, from: &Path, is_wanted: impl Fn(&Path, &Path) -> bool) -> io::Result<()> {
        for file in data_files(from) {
            let own = self.folder.join(file.path().strip_prefix(from).unwrap_or(file.path()));
            // A package's own link must not lead the copy out of its folder.
            let folder = own.parent().and_then(|folder| folder.canonicalize().ok());
            if let Some(folder) =
                folder.filter(|folder| folder.starts_with(&self.folder) && is_wanted(file.path(), &own))
            {
                let mut copy = tempfile::Builder::new().suffix(".tmp").tempfile_in(folder)?;
                let flags =
                    rustix::fs::OFlags::NOFOLLOW | rustix::fs::OFlags::NONBLOCK | rustix::fs::OFlags::CLOEXEC;
                let mut source =
                    std::fs::File::from(rustix::fs::open(file.path(), flags, rustix::fs::Mode::empty())?);
                io::copy(&mut source, &mut copy)?;
                copy.persist(own)?;
            }
        }
        Ok(())
    }
}

/// It lasts as long as the file is open.
pub fn mark_in_use(folder: &Path) -> Option<std::fs::File> {
    std::fs::File::open(folder).ok().filter(|folder| folder.try_lock_shared().is_ok())
}

/// The version before may still be finishing its calls.
fn await_disuse(folder: &Path) {
    let started = Instant::now();
    while std::fs::File::open(folder).is_ok_and(|folder| folder.try_lock().is_err())
        && started.elapsed() < LONGEST_WAIT
    {
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Of the files under a path that `counts` picks, apart from data files.
pub fn contents_of(root: &Path, counts: impl Fn(&Path) -> bool) -> io::Result<Digest> {
    digest_of(root, |entry| match entry.file_type() {
        _ if !counts(entry.path()) => Ok(None),
        kind if kind.is_symlink() => {
            Ok(Some(Digest::of(std::fs::read_link(entry.path())?.as_os_str().as_encoded_bytes())))
        }
        kind if kind.is_file() => Ok(Some(Digest::of(std::fs::read(entry.path())?))),
        _ => Ok(None),
    })
}

fn fingerprint_of(root: &Path) -> io::Result<Digest> {
    digest_of(root, |entry| {
        let found = entry.path().symlink_metadata()?;
        Ok(Some(Digest::of(format!(
            "{} {} {} {}",
            found.ino(),
            found.len(),
            found.ctime(),
            found.ctime_nsec()
        ))))
    })
}

fn digest_of(root: &Path, describe: impl Fn(&DirEntry) -> io::Result<Option<Digest>>) -> io::Result<Digest> {
    let mut parts = Vec::new();
    for entry in WalkDir::new(root).sort_by_file_name() {
        let entry = entry?;
        if !entry.file_type().is_dir()
            && !is_data(&entry)
            && let Some(digest) = describe(&entry)?
        {
            let name = entry.path().strip_prefix(root).unwrap_or(entry.path());
            parts.push([name.as_os_str().as_encoded_bytes(), &digest.0].concat());
        }
    }
    Ok(Digest::of_parts(parts))
}

fn is_data(entry: &DirEntry) -> bool {
    entry.file_type().is_file() && is_data_file(entry.path())
}

fn data_files(root: &Path) -> impl Iterator<Item = DirEntry> {
    WalkDir::new(root).into_iter().flatten().filter(is_data)
}

fn changed_at(file: &Path) -> SystemTime {
    file.metadata().and_then(|found| found.modified()).unwrap_or(SystemTime::UNIX_EPOCH)
}
