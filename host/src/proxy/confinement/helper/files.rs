//! Judges a call on a file, and makes it for the program.
//!
//! In any doubt the call is left to the kernel, where Landlock lets it write nothing and read only what is safe.

use super::calls::{Call, FileRequest, Handled, Outcome, PathAt};
use super::reporter::Reporter;
use super::view::{Entry, Found, View, split};
use crate::proxy::confinement::Attempt;
use crate::proxy::confinement::rules::{Barrier, FileRules, Need, covers, within};
use parking_lot::{Mutex, RwLock};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const MOST_LINKS: usize = 8;
const MOST_OWN_SOCKETS: usize = 64;
/// Where programs read most of their files.
const LIBRARIES: [&str; 3] = ["/usr", "/lib", "/lib64"];

pub struct Files {
    pub rules: Arc<RwLock<FileRules>>,
    pub view: View,
    reporter: Arc<Reporter>,
    /// Folders that the kernel lets the program read whole.
    plain: Vec<PathBuf>,
    stand_ins: Vec<(PathBuf, String)>,
    /// The latest sockets that it made, which lead nowhere whatever they are called.
    own_sockets: Mutex<VecDeque<Found>>,
}

/// Why a call is not made for the program.
pub enum Stop {
    Doubt,
    Failed(Errno),
}

type Step<T = Outcome> = Result<T, Stop>;

impl From<Errno> for Stop {
    fn from(errno: Errno) -> Self {
        Self::Failed(errno)
    }
}

impl Files {
    pub fn new(
        rules: Arc<RwLock<FileRules>>,
        reporter: Arc<Reporter>,
        machines_root: Option<OwnedFd>,
        stand_ins: Vec<(PathBuf, String)>,
    ) -> io::Result<Self> {
        let plain = {
            let rules = rules.read();
            let folders = LIBRARIES
                .map(PathBuf::from)
                .into_iter()
                .chain(rules.code.clone())
                .chain(rules.package.clone());
            let is_whole = |folder: &PathBuf| !rules.unreadable().any(|place| covers(folder, place));
            folders.filter(|folder| folder.is_dir() && is_whole(folder)).collect()
        };
        Ok(Self {
            rules,
            view: View::new(machines_root)?,
            reporter,
            plain,
            stand_ins,
            own_sockets: Mutex::default(),
        })
    }

    pub fn answer(&self, call: &Call, request: FileRequest) -> Handled {
        let done = match request {
            FileRequest::Open(at, flags, mode) => self.open(call, at, flags, mode),
            FileRequest::Access(at) => self.access(call, at),
            FileRequest::MakeFolder(at, mode) => {
                self.make(call, at, Need::Write, |new| fs::mkdirat(&new.folder, &new.name, mode))
            }
            FileRequest::MakeNode(at, mode) => self.make(call, at, Need::Move, |new| {
                let kind = if mode & libc::S_IFMT == 0 {
                    FileType::RegularFile
                } else {
                    FileType::from_raw_mode(mode)
                };
                fs::mknodat(&new.folder, &new.name, kind, Mode::from_bits_truncate(mode), 0)
            }),
            FileRequest::Symlink(target, at) => match call.text(target) {
                Some(target) => {
                    self.make(call, at, Need::MoveTree, |new| fs::symlinkat(&target, &new.folder, &new.name))
                }
                None => Err(Stop::Doubt),
            },
            FileRequest::Remove(at, flags) => self.remove(call, at, flags),
            FileRequest::Rename(from, to, flags) => self.rename(call, from, to, flags),
            FileRequest::Link(from, to, flags) => self.link(call, from, to, flags),
            FileRequest::Truncate(at, length) => self.truncate(call, at, length),
        };
        done.or_else(|stop| if let Stop::Failed(errno) = stop { Err(errno) } else { Ok(Outcome::Continue) })
    }

    /// Judges a new name, and has `create` make it.
    pub fn make_at(
        &self,
        call: &Call,
        path: &Path,
        need: Need,
        create: impl FnOnce(&Entry) -> Result<(), Errno>,
    ) -> Step {
        let entry = self.entry(path)?;
        if entry.kind().is_some() {
            return Err(Errno::EXIST.into());
        }
        self.check(&entry.path, need)?;
        call.adopt_umask();
        create(&entry)?;
        self.reporter.created(&entry.path, &self.rules.read());
        Ok(Outcome::Done)
    }

    pub fn note_own_socket(&self, path: &Path) {
        let mut own = self.own_sockets.lock();
        own.extend(self.view.find(path, OFlags::NOFOLLOW));
        if own.len() > MOST_OWN_SOCKETS {
            own.pop_front();
        }
    }

    pub fn check_socket(&self, path: &Path, attempt: Attempt) -> Result<(), Errno> {
        // One that has been removed is another than that which has its name now.
        let is_it =
            |own: &Found| own.path == path && fs::fstat(&own.handle).is_ok_and(|stat| stat.st_nlink > 0);
        if self.own_sockets.lock().iter().any(is_it) {
            return Ok(());
        }
        let judged = self.rules.read().judge_socket(path);
        judged.map_err(|barrier| self.reporter.refused(attempt, path, barrier))
    }

    /// Reports a refusal of what exists, but is missing from the sandbox's view.
    pub fn check_outside(&self, path: &Path, need: Need, attempt: Attempt) -> Result<(), Errno> {
        let Some(outside) = self.view.find_outside(path) else { return Ok(()) };
        let rules = self.rules.read();
        // The machine's `/tmp` is no part of a sandbox that has its own.
        if rules.is_own(&outside) {
            self.reporter.refused(attempt, &outside, Barrier::Undeclared);
        }
        rules.judge(&outside, need).map_err(|barrier| self.reporter.refused(attempt, &outside, barrier))
    }

    fn open(&self, call: &Call, at: PathAt, flags: OFlags, mode: Mode) -> Step {
        if flags.contains(OFlags::TMPFILE) {
            return Err(Errno::OPNOTSUPP.into());
        }
        let need = if flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC) {
            Need::Write
        } else {
            Need::Read
        };
        let mut path = call.path(at).ok_or(Stop::Doubt)?;
        if need == Need::Read && !flags.contains(OFlags::CREATE) {
            if let Some(text) = super::network::settings(&path).filter(|_| self.view.has_own_mounts()) {
                return Ok(Outcome::Opened(super::network::as_file(&text)?, flags));
            }
            if let Some((_, text)) = self.stand_ins.iter().find(|(file, _)| *file == path) {
                self.reporter.refused(Attempt::Read, &path, Barrier::Hidden(path.clone()));
                return Ok(Outcome::Opened(super::network::as_file(text)?, flags));
            }
            if self.is_plain(&path) {
                return Ok(Outcome::Continue);
            }
        }
        call.has_same_root().then_some(()).ok_or(Stop::Doubt)?;
        let is_exclusive = flags.contains(OFlags::CREATE | OFlags::EXCL);
        let lookup = (flags & (OFlags::NOFOLLOW | OFlags::DIRECTORY))
            | if is_exclusive { OFlags::NOFOLLOW } else { OFlags::empty() };
        for _ in 0..MOST_LINKS {
            match self.view.find(&path, lookup) {
                Ok(found) if is_exclusive => {
                    return self.check(&found.path, Need::Read).and(Err(Errno::EXIST.into()));
                }
                Ok(found) => return self.open_found(call, found, flags, need),
                Err(Errno::NOENT) if flags.contains(OFlags::CREATE) => {}
                Err(Errno::NOENT) => return self.missing(&path, need),
                Err(_) => return Err(Stop::Doubt),
            }
            let entry = self.entry(&path)?;
            // A link that leads nowhere yet makes its target.
            if let Ok(target) = std::fs::read_link(&entry.path) {
                path = entry.path.with_file_name("").join(target);
                continue;
            }
            self.check(&entry.path, Need::Write)?;
            call.adopt_umask();
            let file = fs::openat(&entry.folder, &entry.name, flags | OFlags::EXCL | OFlags::CLOEXEC, mode);
            if !matches!(file, Err(Errno::EXIST)) || is_exclusive {
                self.reporter.created(&entry.path, &self.rules.read());
                return Ok(Outcome::Opened(file?, flags));
            }
        }
        Err(Errno::LOOP.into())
    }

    fn open_found(&self, call: &Call, found: Found, flags: OFlags, need: Need) -> Step {
        if !matches!(found.kind, FileType::RegularFile | FileType::Directory | FileType::Fifo) {
            return Err(Stop::Doubt);
        }
        self.check(&found.path, need)?;
        self.reporter.used(&found.path, found.kind == FileType::Directory, need, &self.rules.read());
        if found.kind != FileType::Fifo {
            return Ok(Outcome::Opened(self.view.reopen(&found, flags)?, flags));
        }
        // Opening a pipe waits for its other end.
        let reopen = self.view.reopener()?;
        Ok(call
            .later(move |call| call.finish(reopen(&found, flags).map(|pipe| Outcome::Opened(pipe, flags))))?)
    }

    /// A program that asks first takes what it may not read for absent, and goes on without it.
    fn access(&self, call: &Call, at: PathAt) -> Step {
        let path =
            call.path(at).filter(|path| !self.is_plain(path) && call.has_same_root()).ok_or(Stop::Doubt)?;
        let checked = match self.view.find(&path, OFlags::empty()) {
            Ok(found) if found.kind == FileType::RegularFile => self.check(&found.path, Need::Read),
            Err(Errno::NOENT) => self.check_outside(&path, Need::Read, Attempt::Read).map_err(Stop::from),
            _ => Ok(()),
        };
        checked.map(|()| Outcome::Continue).map_err(|_| Errno::NOENT.into())
    }

    fn make(
        &self,
        call: &Call,
        at: PathAt,
        need: Need,
        create: impl FnOnce(&Entry) -> Result<(), Errno>,
    ) -> Step {
        self.make_at(call, &self.path(call, at)?, need, create)
    }

    fn remove(&self, call: &Call, at: PathAt, flags: AtFlags) -> Step {
        let (entry, _) = self.existing_entry(call, at)?;
        self.check_change(&entry, Need::Move)?;
        Ok(fs::unlinkat(&entry.folder, &entry.name, flags).map(|()| Outcome::Done)?)
    }

    fn rename(&self, call: &Call, from: PathAt, to: PathAt, flags: RenameFlags) -> Step {
        let (from, kind) = self.existing_entry(call, from)?;
        let to = self.entry(&self.path(call, to)?)?;
        let is_plain =
            kind == FileType::RegularFile && to.kind().is_none_or(|kind| kind == FileType::RegularFile);
        let need = if is_plain { Need::Move } else { Need::MoveTree };
        self.check_change(&from, need)?;
        self.check_change(&to, need)?;
        // A folder would bring names that nobody has judged. Told this, a program copies, and each of them is.
        let rules = self.rules.read();
        if need == Need::MoveTree && rules.is_free(&from.path) != rules.is_free(&to.path) {
            return Err(Errno::XDEV.into());
        }
        Ok(fs::renameat_with(&from.folder, &from.name, &to.folder, &to.name, flags)
            .map(|()| Outcome::Done)?)
    }

    /// A second name would let a file be written, so only one that may be written gets it.
    fn link(&self, call: &Call, from: PathAt, to: PathAt, flags: AtFlags) -> Step {
        let lookup = if flags.contains(AtFlags::SYMLINK_FOLLOW) { OFlags::empty() } else { OFlags::NOFOLLOW };
        let from = self.found(&self.path(call, from)?, lookup)?;
        self.check(&from.path, Need::Write)?;
        if from.kind == FileType::Socket {
            self.check_socket(&from.path, Attempt::Write)?;
        }
        let need = if from.kind == FileType::RegularFile { Need::Move } else { Need::MoveTree };
        self.make(call, to, need, |new| {
            fs::linkat(fs::CWD, from.pinned_name(), &new.folder, &new.name, AtFlags::SYMLINK_FOLLOW)
        })
    }

    fn truncate(&self, call: &Call, at: PathAt, length: u64) -> Step {
        let found = self.path(call, at).and_then(|path| self.found(&path, OFlags::empty()));
        // Older kernels' Landlock does not cover this call, so it is never left to them.
        let found = found.map_err(|stop| if let Stop::Doubt = stop { Errno::ACCESS.into() } else { stop })?;
        self.check(&found.path, Need::Write)?;
        (found.kind == FileType::RegularFile).then_some(()).ok_or(Errno::INVAL)?;
        Ok(fs::ftruncate(self.view.reopen(&found, OFlags::WRONLY)?, length).map(|()| Outcome::Done)?)
    }

    fn is_plain(&self, path: &Path) -> bool {
        let has_no_way_up = memchr::memmem::find(path.as_os_str().as_encoded_bytes(), b"/..").is_none();
        has_no_way_up && (within(&self.plain, path).is_some() || covers(Path::new("/proc"), path))
    }

    fn path(&self, call: &Call, at: PathAt) -> Step<PathBuf> {
        call.path(at).filter(|_| call.has_same_root()).ok_or(Stop::Doubt)
    }

    fn found(&self, path: &Path, lookup: OFlags) -> Step<Found> {
        self.view.find(path, lookup).or_else(|errno| match errno {
            Errno::NOENT => self.missing(path, Need::Write),
            _ => Err(Stop::Doubt),
        })
    }

    fn entry(&self, path: &Path) -> Step<Entry> {
        self.view.entry(path).or_else(|errno| {
            let (folder, name) = split(path).ok_or(Stop::Doubt)?;
            if let Some(outside) = self.view.find_outside(folder) {
                self.check(&outside.join(name), Need::Write)?;
            }
            Err(if errno == Errno::NOENT { self.absence_of(folder) } else { Stop::Doubt })
        })
    }

    /// Left to the kernel, a name that another thread has made meanwhile would be refused.
    fn absence_of(&self, path: &Path) -> Stop {
        if self.view.is_missing_for_all(path) { Errno::NOENT.into() } else { Stop::Doubt }
    }

    fn existing_entry(&self, call: &Call, at: PathAt) -> Step<(Entry, FileType)> {
        let entry = self.entry(&self.path(call, at)?)?;
        match entry.kind() {
            Some(kind) => Ok((entry, kind)),
            None => self.missing(&entry.path, Need::Write),
        }
    }

    fn missing<T>(&self, path: &Path, need: Need) -> Step<T> {
        self.check_outside(path, need, attempt(need))?;
        Err(self.absence_of(path))
    }

    fn check_change(&self, entry: &Entry, need: Need) -> Step<()> {
        self.check(&entry.path, need)?;
        if entry.kind() == Some(FileType::Socket) {
            self.check_socket(&entry.path, Attempt::Write)?;
        }
        self.reporter.used(&entry.path, false, need, &self.rules.read());
        Ok(())
    }

    fn check(&self, path: &Path, need: Need) -> Step<()> {
        let judged = self.rules.read().judge(path, need);
        Ok(judged.map_err(|barrier| self.reporter.refused(attempt(need), path, barrier))?)
    }
}

fn attempt(need: Need) -> Attempt {
    if need == Need::Read { Attempt::Read } else { Attempt::Write }
}
