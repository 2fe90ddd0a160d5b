//! Judges a call on a socket. The kernel never connects for the program, which could change the address meanwhile.

use super::calls::{Call, Handled, Outcome, SocketRequest};
use super::files::{Files, Stop};
use super::relay::{self, TcpRelay};
use super::reporter::Reporter;
use crate::proxy::confinement::Attempt;
use crate::proxy::confinement::plan::Plan;
use crate::proxy::confinement::rules::{Barrier, Need};
use crate::proxy::confinement::wire::Report;
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};
use socket2::{Domain, SockAddr, Socket, Type};
use std::ffi::OsStr;
use std::io;
use std::net::{SocketAddr, SocketAddrV6};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const LONGEST_ADDRESS: u32 = 128;

pub struct Sockets {
    /// Present where the sandbox has a network of its own.
    relay: Option<Arc<TcpRelay>>,
    is_network_open: bool,
    reporter: Arc<Reporter>,
}

enum Address {
    Internet(SocketAddr),
    File(PathBuf),
    /// With its leading NUL.
    Abstract(PathBuf),
    Unspecified,
    Other,
}

/// The program's socket, or a new one that takes its place where a container forbids borrowing it.
struct Taken {
    socket: Socket,
    replaces: Option<(i32, OFlags)>,
}

pub fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::INVAL)
}

impl Sockets {
    pub fn new(plan: &Plan, reporter: Arc<Reporter>) -> Arc<Self> {
        Arc::new(Self {
            relay: plan.has_namespaces.then(Arc::default),
            is_network_open: plan.is_network_open,
            reporter,
        })
    }

    pub fn answer(self: &Arc<Self>, call: &Call, request: SocketRequest, files: &Files) -> Handled {
        match request {
            SocketRequest::Connect(number, at, length) => {
                self.connect(call, number, Address::read(call, at, length)?, files)
            }
            SocketRequest::Bind(number, at, length) => match Address::read(call, at, length) {
                Ok(Address::File(path)) => bind_file(call, number, path, files),
                _ => Ok(Outcome::Continue),
            },
            SocketRequest::Listen(number, backlog) => self.listen(call, number, backlog),
        }
    }

    fn connect(self: &Arc<Self>, call: &Call, number: i32, address: Address, files: &Files) -> Handled {
        let (target, held) = match address {
            Address::Internet(address) => {
                let taken = Taken::from(call, number)?;
                let sockets = Arc::clone(self);
                return call.later(move |call| sockets.connect_to_host(&call, taken, address));
            }
            Address::File(path) => {
                let found = self.judge_file(call, path, files)?;
                (SockAddr::unix(found.pinned_name()), Some(found))
            }
            // With no network of its own, these names are the whole machine's.
            Address::Abstract(name) if self.relay.is_none() => {
                let shown = format!("@{}", &name.to_string_lossy()[1..]);
                return Err(self.reporter.refused(Attempt::Connect, Path::new(&shown), Barrier::Never));
            }
            Address::Abstract(name) => (SockAddr::unix(name), None),
            Address::Unspecified => {
                return rustix::net::connect_unspec(Taken::from(call, number)?.socket)
                    .map(|()| Outcome::Done);
            }
            // Only netlink is left, whose messages go to the kernel anyway.
            Address::Other => return Ok(Outcome::Done),
        };
        let target = target.map_err(errno)?;
        let taken = Taken::from(call, number)?;
        call.later(move |call| {
            call.finish(taken.finish(&call, taken.socket.connect(&target)));
            drop(held);
        })
    }

    fn judge_file(&self, call: &Call, path: PathBuf, files: &Files) -> Result<super::view::Found, Errno> {
        let path =
            call.completed(libc::AT_FDCWD, path).filter(|_| call.has_same_root()).ok_or(Errno::ACCESS)?;
        let found = files.view.find(&path, OFlags::empty());
        let found = found
            .or_else(|errno| files.check_outside(&path, Need::Write, Attempt::Connect).and(Err(errno)))?;
        files.check_socket(&found.path, Attempt::Connect)?;
        self.reporter.used(&found.path, true, Need::Write, &files.rules.read());
        Ok(found)
    }

    fn connect_to_host(&self, call: &Call, taken: Taken, address: SocketAddr) {
        let is_stream = taken.socket.r#type().is_ok_and(|kind| kind == Type::STREAM);
        let connect = || taken.finish(call, taken.socket.connect(&address.into()));
        match &self.relay {
            _ if !is_stream => call.finish(connect()),
            _ if taken.socket.peer_addr().is_ok() => call.finish(Err(Errno::ISCONN)),
            None => call.finish(
                relay::ask(&Report::Connect(address))
                    .and_then(|asked| relay::next_answer(&asked))
                    .and_then(|_| connect()),
            ),
            Some(relay) => {
                let (connected, far_end) = relay.connect(&taken.socket, address);
                call.finish(taken.finish(call, connected));
                // The connection ends when the program closes it, so no other copy may stay open.
                drop(taken);
                far_end.into_iter().for_each(relay::FarEnd::carry);
            }
        }
    }

    fn listen(&self, call: &Call, number: i32, backlog: i32) -> Handled {
        if self.relay.is_some() != self.is_network_open {
            return Ok(Outcome::Continue);
        }
        let Taken { socket, replaces } = Taken::from(call, number)?;
        let is_local = socket.domain().is_ok_and(|domain| domain == Domain::UNIX);
        match &self.relay {
            None if !is_local => {
                Err(self.reporter.refused(Attempt::Listen, Path::new("a port"), Barrier::Undeclared))
            }
            _ if replaces.is_some() => Ok(Outcome::Continue),
            relay => {
                socket.listen(backlog).map_err(errno)?;
                match relay.as_ref().zip(socket.local_addr().ok().and_then(|address| address.as_socket())) {
                    Some((relay, address)) => relay.offer(address).map(|()| Outcome::Done),
                    None => Ok(Outcome::Done),
                }
            }
        }
    }
}

fn bind_file(call: &Call, number: i32, name: PathBuf, files: &Files) -> Handled {
    let Some(path) = call.completed(libc::AT_FDCWD, name).filter(|_| call.has_same_root()) else {
        return Ok(Outcome::Continue);
    };
    let taken = Taken::from(call, number)?;
    let made = files.make_at(call, &path, Need::Move, |new| {
        // Programs read the name back, so it is the real one if that fits.
        let in_folder = || {
            Path::new(&format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&new.folder)))
                .join(&new.name)
        };
        let address = SockAddr::unix(&new.path).or_else(|_| SockAddr::unix(in_folder()));
        taken
            .finish(call, address.and_then(|address| taken.socket.bind(&address)))
            .map(|_| files.note_own_socket(&new.path))
    });
    made.or_else(|stop| match stop {
        Stop::Doubt => Ok(Outcome::Continue),
        Stop::Failed(Errno::EXIST) => Err(Errno::ADDRINUSE),
        Stop::Failed(errno) => Err(errno),
    })
}

impl Taken {
    fn from(call: &Call, number: i32) -> Result<Self, Errno> {
        let process =
            call.field("status", "Tgid:", 10).and_then(|id| Pid::from_raw(id as i32)).ok_or(Errno::ACCESS)?;
        let handle = rustix::process::pidfd_open(process, PidfdFlags::empty());
        call.is_waiting().then_some(()).ok_or(Errno::INTR)?;
        match handle.and_then(|handle| rustix::process::pidfd_getfd(handle, number, PidfdGetfdFlags::empty()))
        {
            Ok(socket) => Ok(Self { socket: socket.into(), replaces: None }),
            Err(Errno::PERM | Errno::NOSYS) => Self::in_place_of(call, number),
            Err(errno) => Err(errno),
        }
    }

    fn in_place_of(call: &Call, number: i32) -> Result<Self, Errno> {
        let mut protocol = [0_u8; 32];
        let length =
            rustix::fs::getxattr(call.about(&format!("fd/{number}")), "system.sockprotoname", &mut protocol)?;
        let (domain, kind) = match protocol[..length].strip_suffix(b"\0").unwrap_or_default() {
            b"TCP" => (Domain::IPV4, Type::STREAM),
            b"TCPv6" => (Domain::IPV6, Type::STREAM),
            b"UDP" => (Domain::IPV4, Type::DGRAM),
            b"UDPv6" => (Domain::IPV6, Type::DGRAM),
            b"UNIX-STREAM" => (Domain::UNIX, Type::STREAM),
            b"UNIX" => (Domain::UNIX, Type::DGRAM),
            _ => return Err(Errno::ACCESS),
        };
        let flags = OFlags::from_bits_retain(
            call.field(&format!("fdinfo/{number}"), "flags:", 8).ok_or(Errno::BADF)?,
        );
        let socket = Socket::new(domain, kind, None).map_err(errno)?;
        socket.set_nonblocking(flags.contains(OFlags::NONBLOCK)).map_err(errno)?;
        Ok(Self { socket, replaces: Some((number, flags)) })
    }

    fn finish(&self, call: &Call, result: io::Result<()>) -> Handled {
        if let Some((number, flags)) = self.replaces {
            call.replace_descriptor(number, self.socket.as_fd(), flags.contains(OFlags::CLOEXEC))?;
        }
        result.map(|()| Outcome::Done).map_err(errno)
    }
}

impl Address {
    fn read(call: &Call, at: u64, length: u32) -> Result<Self, Errno> {
        let bytes = call.bytes(at, length.min(LONGEST_ADDRESS) as usize)?;
        Self::parse(&bytes).ok_or(Errno::INVAL)
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (family, rest) = bytes.split_first_chunk()?;
        let port = || rest.first_chunk().map(|port| u16::from_be_bytes(*port));
        let path = |name: &[u8]| PathBuf::from(OsStr::from_bytes(name));
        Some(match i32::from(u16::from_ne_bytes(*family)) {
            libc::AF_INET => Self::Internet((*rest.get(2..)?.first_chunk::<4>()?, port()?).into()),
            libc::AF_INET6 => {
                let scope = rest
                    .get(22..)
                    .and_then(|rest| rest.first_chunk())
                    .map_or(0, |scope| u32::from_ne_bytes(*scope));
                Self::Internet(
                    SocketAddrV6::new((*rest.get(6..)?.first_chunk::<16>()?).into(), port()?, 0, scope)
                        .into(),
                )
            }
            libc::AF_UNIX if *rest.first()? == 0 => Self::Abstract(path(rest)),
            libc::AF_UNIX => Self::File(path(rest.split(|byte| *byte == 0).next()?)),
            libc::AF_UNSPEC => Self::Unspecified,
            _ => Self::Other,
        })
    }
}
