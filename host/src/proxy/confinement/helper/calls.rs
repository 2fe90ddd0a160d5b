//! A system call that waits for the supervisor: what it asks, and its answer.

use super::sys::{self, Notifications};
use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const PAGE_BYTES: usize = 4096;
const SHORT_PATH_BYTES: usize = 256;
/// Calls that can take long, and connections that are relayed.
const MOST_THREADS: usize = 1024;
const STACK_BYTES: usize = 256 << 10;
/// The number of `renameat`, which the C library does not name everywhere.
const RENAME_AT: i64 = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

pub const SUPERVISED: &[&[i64]] = &[
    &[libc::SYS_mkdirat, libc::SYS_mknodat, libc::SYS_unlinkat, libc::SYS_linkat, libc::SYS_symlinkat],
    &[RENAME_AT, libc::SYS_renameat2, libc::SYS_truncate, libc::SYS_faccessat, libc::SYS_faccessat2],
    &[libc::SYS_connect, libc::SYS_bind, libc::SYS_listen],
    #[cfg(target_arch = "x86_64")]
    &[libc::SYS_creat, libc::SYS_mkdir, libc::SYS_mknod, libc::SYS_unlink, libc::SYS_rmdir],
    #[cfg(target_arch = "x86_64")]
    &[libc::SYS_rename, libc::SYS_link, libc::SYS_symlink, libc::SYS_access],
];

/// A path as a call gives it: a folder's descriptor, and the address of a name.
#[derive(Clone, Copy)]
pub struct PathAt(i32, u64);

pub enum Request {
    File(FileRequest),
    Socket(SocketRequest),
}

pub enum FileRequest {
    Open(PathAt, OFlags, Mode),
    Access(PathAt),
    MakeFolder(PathAt, Mode),
    MakeNode(PathAt, u32),
    Remove(PathAt, AtFlags),
    Rename(PathAt, PathAt, RenameFlags),
    Link(PathAt, PathAt, AtFlags),
    Symlink(u64, PathAt),
    Truncate(PathAt, u64),
}

/// Each starts with the socket's descriptor. An address is where it lies, and its length.
pub enum SocketRequest {
    Connect(i32, u64, u32),
    Bind(i32, u64, u32),
    Listen(i32, i32),
}

pub enum Outcome {
    /// The kernel makes the call itself, under Landlock, and reads its arguments anew.
    Continue,
    Done,
    Opened(OwnedFd, OFlags),
    /// Another thread will answer.
    Later,
}

pub type Handled = Result<Outcome, Errno>;

#[derive(Clone)]
pub struct Call {
    notifications: Arc<Notifications>,
    notification: libc::seccomp_notif,
}

impl Call {
    pub fn new(notifications: &Arc<Notifications>, notification: libc::seccomp_notif) -> Self {
        Self { notifications: Arc::clone(notifications), notification }
    }

    pub fn request(&self) -> Option<Request> {
        use FileRequest::*;
        let args = self.notification.data.args;
        let at = |index: usize| PathAt(args[index] as i32, args[index + 1]);
        let here = |index: usize| PathAt(libc::AT_FDCWD, args[index]);
        let mode = |index: usize| Mode::from_bits_truncate(args[index] as u32);
        let open_flags = |index: usize| OFlags::from_bits_retain(args[index] as u32);
        let at_flags = |index: usize| AtFlags::from_bits_retain(args[index] as u32);
        let socket = |request| Some(Request::Socket(request));
        Some(Request::File(match i64::from(self.notification.data.nr) {
            libc::SYS_connect => {
                return socket(SocketRequest::Connect(args[0] as i32, args[1], args[2] as u32));
            }
            libc::SYS_bind => return socket(SocketRequest::Bind(args[0] as i32, args[1], args[2] as u32)),
            libc::SYS_listen => return socket(SocketRequest::Listen(args[0] as i32, args[1] as i32)),
            libc::SYS_openat => Open(at(0), open_flags(2), mode(3)),
            libc::SYS_faccessat | libc::SYS_faccessat2 => Access(at(0)),
            libc::SYS_mkdirat => MakeFolder(at(0), mode(2)),
            libc::SYS_mknodat => MakeNode(at(0), args[2] as u32),
            libc::SYS_unlinkat => Remove(at(0), at_flags(2)),
            RENAME_AT => Rename(at(0), at(2), RenameFlags::empty()),
            libc::SYS_renameat2 => Rename(at(0), at(2), RenameFlags::from_bits_retain(args[4] as u32)),
            libc::SYS_linkat => Link(at(0), at(2), at_flags(4)),
            libc::SYS_symlinkat => Symlink(args[0], at(1)),
            libc::SYS_truncate => Truncate(here(0), args[1]),
            #[cfg(target_arch = "x86_64")]
            older => match older {
                libc::SYS_open => Open(here(0), open_flags(1), mode(2)),
                libc::SYS_creat => Open(here(0), OFlags::CREATE | OFlags::WRONLY | OFlags::TRUNC, mode(1)),
                libc::SYS_access => Access(here(0)),
                libc::SYS_mkdir => MakeFolder(here(0), mode(1)),
                libc::SYS_mknod => MakeNode(here(0), args[1] as u32),
                libc::SYS_unlink => Remove(here(0), AtFlags::empty()),
                libc::SYS_rmdir => Remove(here(0), AtFlags::REMOVEDIR),
                libc::SYS_rename => Rename(here(0), here(1), RenameFlags::empty()),
                libc::SYS_link => Link(here(0), here(1), AtFlags::empty()),
                libc::SYS_symlink => Symlink(args[0], here(1)),
                _ => return None,
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => return None,
        }))
    }

    pub fn finish(&self, outcome: Handled) {
        let id = self.notification.id;
        let (errno, flags) = match outcome {
            Ok(Outcome::Later) => return,
            Ok(Outcome::Continue) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Ok(Outcome::Done) => (0, 0),
            Ok(Outcome::Opened(file, flags)) => {
                match self.notifications.hand_over(id, file.as_fd(), None, flags.contains(OFlags::CLOEXEC)) {
                    Ok(()) => return,
                    Err(errno) => (errno.raw_os_error(), 0),
                }
            }
            Err(errno) => (errno.raw_os_error(), 0),
        };
        self.notifications.respond(libc::seccomp_notif_resp { id, val: 0, error: -errno, flags });
    }

    /// `work` must finish the call.
    pub fn later(&self, work: impl FnOnce(Self) + Send + 'static) -> Handled {
        let call = self.clone();
        spawn(move || work(call)).map(|()| Outcome::Later)
    }

    pub fn replace_descriptor(
        &self,
        place: i32,
        file: BorrowedFd,
        closes_on_exec: bool,
    ) -> Result<(), Errno> {
        self.notifications.hand_over(self.notification.id, file, Some(place), closes_on_exec)
    }

    pub fn is_waiting(&self) -> bool {
        self.notifications.is_waiting(self.notification.id)
    }

    pub fn bytes(&self, address: u64, length: usize) -> Result<Vec<u8>, Errno> {
        let mut bytes = vec![0; length];
        let read = sys::read_memory(self.notification.pid, address, &mut bytes)?;
        if read == length { Ok(bytes) } else { Err(Errno::FAULT) }
    }

    pub fn text(&self, address: u64) -> Option<PathBuf> {
        let mut text = Vec::new();
        while text.len() < PAGE_BYTES {
            let next = address.checked_add(text.len() as u64)?;
            // The page after the text's own may not be there.
            let piece =
                self.bytes(next, SHORT_PATH_BYTES.min(PAGE_BYTES - next as usize % PAGE_BYTES)).ok()?;
            let end = memchr::memchr(0, &piece);
            text.extend(&piece[..end.unwrap_or(piece.len())]);
            if end.is_some() {
                return Some(OsString::from_vec(text).into());
            }
        }
        None
    }

    /// The path in full. It is only a claim, to be resolved from the supervisor's own root.
    pub fn path(&self, PathAt(folder, name): PathAt) -> Option<PathBuf> {
        self.completed(folder, self.text(name)?)
    }

    pub fn completed(&self, folder: i32, name: PathBuf) -> Option<PathBuf> {
        let after = |link: String, rest: &Path| {
            let start = std::fs::read_link(self.about(&link)).ok();
            let start = start.filter(|start| start.is_absolute() && !super::view::is_deleted(start))?;
            Some(if rest.as_os_str().is_empty() { start } else { start.join(rest) })
        };
        if let Some(rest) = ["/proc/self/fd", "/dev/fd"].iter().find_map(|own| name.strip_prefix(own).ok()) {
            let mut parts = rest.iter();
            let number: u32 = parts.next()?.to_str()?.parse().ok()?;
            return after(format!("fd/{number}"), parts.as_path());
        }
        for link in ["root", "cwd"] {
            if let Ok(rest) = name.strip_prefix("/proc/self").and_then(|rest| rest.strip_prefix(link)) {
                return after(link.into(), rest);
            }
        }
        match folder {
            _ if name.as_os_str().is_empty() => None,
            _ if name.is_absolute() => Some(name),
            libc::AT_FDCWD => after("cwd".into(), &name),
            _ => after(format!("fd/{folder}"), &name),
        }
    }

    /// A process that has shut itself in further means other files by its paths.
    pub fn has_same_root(&self) -> bool {
        std::fs::read_link(self.about("root")).is_ok_and(|root| root == Path::new("/"))
    }

    /// Files that are made for it get its mask.
    pub fn adopt_umask(&self) {
        let mask = self.field("status", "Umask:", 8).unwrap_or(0o077);
        rustix::process::umask(Mode::from_bits_truncate(mask));
    }

    /// A number in one of the kernel's files about the calling thread.
    pub fn field(&self, file: &str, label: &str, radix: u32) -> Option<u32> {
        let text = std::fs::read(self.about(file)).ok()?;
        let value = text.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(label.as_bytes()))?;
        u32::from_str_radix(str::from_utf8(value).ok()?.trim(), radix).ok()
    }

    pub fn about(&self, file: &str) -> String {
        format!("/proc/{}/{file}", self.notification.pid)
    }
}

pub fn spawn(work: impl FnOnce() + Send + 'static) -> Result<(), Errno> {
    static RUNNING: AtomicUsize = AtomicUsize::new(0);
    let counted = move || {
        work();
        RUNNING.fetch_sub(1, Relaxed);
    };
    let has_room = RUNNING.fetch_add(1, Relaxed) < MOST_THREADS;
    if has_room && std::thread::Builder::new().stack_size(STACK_BYTES).spawn(counted).is_ok() {
        return Ok(());
    }
    RUNNING.fetch_sub(1, Relaxed);
    Err(Errno::NFILE)
}
