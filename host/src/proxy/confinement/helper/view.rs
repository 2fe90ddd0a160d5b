//! Finds what a path leads to, and its true name, from the supervisor's own root.

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

pub struct View {
    own_descriptors: OwnedFd,
    /// The files as they are outside, where the sandbox has mounts of its own.
    machines_root: Option<OwnedFd>,
}

/// Something that exists, held so that it cannot be swapped.
pub struct Found {
    pub handle: OwnedFd,
    pub path: PathBuf,
    pub kind: FileType,
}

/// A name in a folder, which need not exist.
pub struct Entry {
    pub folder: OwnedFd,
    pub name: OsString,
    pub path: PathBuf,
}

pub fn is_deleted(path: &Path) -> bool {
    path.as_os_str().as_bytes().ends_with(b" (deleted)")
}

impl View {
    pub fn new(machines_root: Option<OwnedFd>) -> Result<Self, Errno> {
        let own_descriptors = fs::open("/proc/self/fd", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { own_descriptors, machines_root })
    }

    pub fn has_own_mounts(&self) -> bool {
        self.machines_root.is_some()
    }

    /// Nothing in `/proc` is found, since the supervisor has rights there that the program lacks.
    pub fn find(&self, path: &Path, flags: OFlags) -> Result<Found, Errno> {
        self.find_from(fs::CWD, path, flags, ResolveFlags::NO_MAGICLINKS)
    }

    /// The true name of what the sandbox's mounts keep from view.
    pub fn find_outside(&self, path: &Path) -> Option<PathBuf> {
        let how = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        self.find_from(self.machines_root.as_ref()?, path, OFlags::empty(), how).ok().map(|found| found.path)
    }

    pub fn entry(&self, path: &Path) -> Result<Entry, Errno> {
        let (folder, name) = split(path).ok_or(Errno::INVAL)?;
        let found = self.find(folder, OFlags::DIRECTORY)?;
        Ok(Entry { path: found.path.join(name), folder: found.handle, name: name.to_owned() })
    }

    /// Whether a path that the supervisor did not find is missing for the program too. It may not be, if it leads
    /// into `/proc`.
    pub fn is_missing_for_all(&self, path: &Path) -> bool {
        let mut entries = path.ancestors().map(|part| self.entry(part));
        let nearest = entries.find(|entry| !matches!(entry, Err(Errno::NOENT)));
        nearest.is_some_and(|entry| entry.is_ok_and(|entry| entry.kind() != Some(FileType::Symlink)))
    }

    pub fn reopen(&self, found: &Found, flags: OFlags) -> Result<OwnedFd, Errno> {
        reopen(&self.own_descriptors, found, flags)
    }

    /// For a thread of its own.
    pub fn reopener(&self) -> Result<impl FnOnce(&Found, OFlags) -> Result<OwnedFd, Errno> + use<>, Errno> {
        let own = rustix::io::fcntl_dupfd_cloexec(&self.own_descriptors, 0)?;
        Ok(move |found: &Found, flags| reopen(&own, found, flags))
    }

    fn find_from(
        &self,
        root: impl AsFd,
        path: &Path,
        flags: OFlags,
        how: ResolveFlags,
    ) -> Result<Found, Errno> {
        let handle = fs::openat2(root, path, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), how)?;
        let name =
            fs::readlinkat(&self.own_descriptors, handle.as_raw_fd().to_string(), Vec::with_capacity(256))?;
        let path = PathBuf::from(OsString::from_vec(name.into_bytes()));
        let stat = fs::fstat(&handle)?;
        let is_gone = is_deleted(&path) && !fs::lstat(&path).is_ok_and(|named| named.st_ino == stat.st_ino);
        if is_gone || !path.is_absolute() || fs::fstatfs(&handle)?.f_type == fs::PROC_SUPER_MAGIC {
            return Err(Errno::ACCESS);
        }
        Ok(Found { handle, path, kind: FileType::from_raw_mode(stat.st_mode) })
    }
}

impl Found {
    /// A name that leads to this very file, whatever becomes of its own.
    pub fn pinned_name(&self) -> String {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd())
    }
}

impl Entry {
    pub fn kind(&self) -> Option<FileType> {
        let stat = fs::statat(&self.folder, &self.name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
        Some(FileType::from_raw_mode(stat.st_mode))
    }
}

fn reopen(own_descriptors: &OwnedFd, found: &Found, flags: OFlags) -> Result<OwnedFd, Errno> {
    let flags = (flags - OFlags::CREATE - OFlags::NOFOLLOW) | OFlags::CLOEXEC | OFlags::NOCTTY;
    fs::openat(own_descriptors, found.handle.as_raw_fd().to_string(), flags, Mode::empty())
}

/// `Path` would drop a `.` at the end, and so name another entry.
pub fn split(path: &Path) -> Option<(&Path, &OsStr)> {
    let bytes = path.as_os_str().as_bytes();
    let bytes = &bytes[..=bytes.iter().rposition(|byte| *byte != b'/')?];
    let (folder, name) = bytes.split_at(memchr::memrchr(b'/', bytes)? + 1);
    (name != b"." && name != b"..").then(|| (Path::new(OsStr::from_bytes(folder)), OsStr::from_bytes(name)))
}
