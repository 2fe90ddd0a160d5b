//! Notices a finished change to any of a set of files: a write, a rename or a symlink swap.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(50);
const STILL: Duration = Duration::from_millis(200);

/// Differs whenever a file's bytes might.
pub type Stamp = Option<(u64, u64, i64, i64)>;

pub fn stamp(path: &Path) -> Stamp {
    std::fs::metadata(path).ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

pub struct Watcher {
    paths: Vec<PathBuf>,
    seen: Vec<Stamp>,
    writers: Writers,
}

impl Watcher {
    /// Call it before reading the files, so that no change falls between the two.
    pub fn new(paths: Vec<PathBuf>) -> Self {
        Self { seen: paths.iter().map(|path| stamp(path)).collect(), writers: Writers::new(&paths), paths }
    }

    /// Whether the files are as they were last seen, with no write under way.
    pub fn is_settled(&mut self) -> bool {
        !self.writers.any() && self.paths.iter().map(|path| stamp(path)).eq(self.seen.iter().copied())
    }

    /// Waits until something has changed, has been still for a while, and is no longer being written.
    pub async fn changed(&mut self) {
        let mut latest = self.seen.clone();
        let mut since = Instant::now();
        loop {
            tokio::time::sleep(POLL).await;
            let now: Vec<Stamp> = self.paths.iter().map(|path| stamp(path)).collect();
            let is_being_written = self.writers.any();
            if now != latest {
                latest = now;
                since = Instant::now();
            } else if latest != self.seen && since.elapsed() >= STILL && !is_being_written {
                self.seen = latest;
                return;
            }
        }
    }
}

/// Tracks files that have been written to and not yet closed.
#[cfg(target_os = "linux")]
struct Writers {
    inotify: Option<std::os::fd::OwnedFd>,
    names: Vec<(i32, std::ffi::OsString)>,
    open: std::collections::HashSet<usize>,
}

#[cfg(target_os = "linux")]
impl Writers {
    fn new(paths: &[PathBuf]) -> Self {
        use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
        let inotify = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok();
        let watch = |path: &PathBuf| {
            let path = path.canonicalize().unwrap_or_else(|_| path.clone());
            let events = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_TO;
            Some((
                inotify::add_watch(inotify.as_ref()?, path.parent()?, events).ok()?,
                path.file_name()?.to_owned(),
            ))
        };
        Self { names: paths.iter().filter_map(watch).collect(), inotify, open: Default::default() }
    }

    fn any(&mut self) -> bool {
        use rustix::fs::inotify::{ReadFlags, Reader};
        use std::os::unix::ffi::OsStrExt;
        let Some(inotify) = &self.inotify else { return false };
        let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
        let mut reader = Reader::new(inotify, &mut buffer);
        while let Ok(event) = reader.next() {
            let name = event.file_name().map(|name| name.to_bytes());
            let file = self
                .names
                .iter()
                .position(|(folder, known)| *folder == event.wd() && Some(known.as_bytes()) == name);
            match file {
                Some(file) if event.events().contains(ReadFlags::MODIFY) => _ = self.open.insert(file),
                Some(file) => _ = self.open.remove(&file),
                None if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => self.open.clear(),
                None => {}
            }
        }
        !self.open.is_empty()
    }
}

/// Elsewhere, stillness is the only sign that a write has ended.
#[cfg(not(target_os = "linux"))]
struct Writers;

#[cfg(not(target_os = "linux"))]
impl Writers {
    fn new(_: &[PathBuf]) -> Self {
        Self
    }

    fn any(&mut self) -> bool {
        false
    }
}
