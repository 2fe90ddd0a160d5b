//! The system calls that have no safe wrapper.
#![expect(unsafe_code, reason = "no crate wraps seccomp's notifications, and forking cannot be safe")]

use rustix::io::Errno;
use rustix::process::Pid;
use rustix::thread::UnshareFlags;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

/// Runs the supervisor on the core of the thread that waits for it.
const SYNC_WAKE_UP: libc::c_ulong = 1;

fn checked(result: impl Into<i64>) -> Result<i64, Errno> {
    let result = result.into();
    if result < 0 {
        Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO))
    } else {
        Ok(result)
    }
}

pub fn unshare(kinds: UnshareFlags) -> Result<(), Errno> {
    // SAFETY: the table of descriptors is never among what is unshared.
    unsafe { rustix::thread::unshare_unsafe(kinds - UnshareFlags::FILES) }
}

/// None in the child.
pub fn fork() -> Result<Option<Pid>, Errno> {
    // SAFETY: the helper forks only before it starts a thread.
    checked(unsafe { libc::fork() }).map(|pid| Pid::from_raw(pid as i32))
}

/// Whatever started the gateway may have left descriptors open.
pub fn close_others_on_exec() {
    // SAFETY: it only sets a flag on each descriptor.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
}

pub fn make_read_only(mount: &Path, is_recursive: bool) -> io::Result<()> {
    let path = std::ffi::CString::new(mount.as_os_str().as_bytes())?;
    let change =
        libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = if is_recursive { libc::AT_RECURSIVE } else { 0 };
    // SAFETY: both pointers outlive the call, and the size is that of the structure.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            path.as_ptr(),
            flags,
            &raw const change,
            size_of_val(&change),
        )
    };
    Ok(checked(result).map(drop)?)
}

/// Returns the descriptor at which its notifications arrive.
pub fn install_filter(filter: &[libc::sock_filter]) -> Result<OwnedFd, Errno> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    let install = |flags: libc::c_ulong| {
        // SAFETY: the kernel only reads the program, which outlives the call.
        checked(unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
        })
    };
    // Before Linux 5.19 a signal can interrupt a call that the supervisor is making.
    let plain = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    let listener =
        install(plain | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(plain))?;
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) })
}

pub fn read_memory(thread: u32, address: u64, buffer: &mut [u8]) -> Result<usize, Errno> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote =
        libc::iovec { iov_base: std::ptr::without_provenance_mut(address as usize), iov_len: buffer.len() };
    // SAFETY: the kernel writes only within `buffer`, and checks the other process's address itself.
    let read = unsafe { libc::process_vm_readv(thread as i32, &raw const local, 1, &raw const remote, 1, 0) };
    checked(read as i64).map(|length| length as usize)
}

pub struct Notifications(OwnedFd);

impl Notifications {
    pub fn new(listener: OwnedFd) -> Arc<Self> {
        // SAFETY: this request takes its flags by value. Older kernels refuse it, and are only slower.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Arc::new(Self(listener))
    }

    pub fn next(&self) -> Option<libc::seccomp_notif> {
        loop {
            let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
            let mut notification = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
            // SAFETY: the request writes one structure of this type.
            let result = unsafe {
                libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut notification)
            };
            match checked(result) {
                Ok(_) => return Some(notification),
                Err(Errno::INTR | Errno::NOENT) if !self.is_deserted() => {}
                Err(_) => return None,
            }
        }
    }

    /// Once the last program has ended, asking for a call no longer waits.
    fn is_deserted(&self) -> bool {
        let mut listener = libc::pollfd { fd: self.0.as_raw_fd(), events: 0, revents: 0 };
        // SAFETY: the call writes to the one structure that it is given.
        unsafe { libc::poll(&raw mut listener, 1, 0) == 1 }
    }

    /// Whether the thread still waits, and so its id is still its own.
    pub fn is_waiting(&self, id: u64) -> bool {
        // SAFETY: the request reads one integer.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const id) == 0 }
    }

    pub fn respond(&self, response: libc::seccomp_notif_resp) {
        // SAFETY: the request reads one structure of this type.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const response) };
    }

    /// Puts a descriptor in place of one of the program's. With no place, it becomes the call's result.
    pub fn hand_over(
        &self,
        id: u64,
        file: BorrowedFd,
        place: Option<i32>,
        closes_on_exec: bool,
    ) -> Result<(), Errno> {
        let how =
            if place.is_some() { libc::SECCOMP_ADDFD_FLAG_SETFD } else { libc::SECCOMP_ADDFD_FLAG_SEND };
        let request = libc::seccomp_notif_addfd {
            id,
            flags: how as u32,
            srcfd: file.as_raw_fd() as u32,
            newfd: place.unwrap_or(0) as u32,
            newfd_flags: if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: the request reads one structure of this type.
        checked(unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const request)
        })
        .map(drop)
    }
}
