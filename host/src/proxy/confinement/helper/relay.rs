//! Carries TCP between the sandbox's network and sockets that the gateway opens on the machine's.

use super::calls::spawn;
use super::reporter::report;
use super::sockets::errno;
use crate::proxy::confinement::wire::{self, Answer, Report};
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, SpliceFlags, splice};
use socket2::{Domain, Socket, Type};
use std::collections::HashSet;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

const PIPE_BYTES: usize = 256 << 10;
const HANDSHAKE: Duration = Duration::from_secs(2);
/// How soon a port closes on the machine once the program has closed it inside.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// From here on the kernel chooses ports, and one that is free inside may be taken on the machine.
const FIRST_CHOSEN_PORT: u16 = 32768;

#[derive(Default)]
pub struct TcpRelay {
    /// The ports that are open on the machine too. Held while a listener of the relay's own exists.
    offered: Mutex<HashSet<u16>>,
}

/// A connection of the program's, and where the gateway's socket for it comes from.
pub struct FarEnd {
    inside: Socket,
    asked: OwnedFd,
    outside: Option<Outside>,
}

/// With what has been read from it already.
type Outside = (Socket, Vec<u8>);

/// Returns where the answers arrive.
pub fn ask(question: &Report) -> Result<OwnedFd, Errno> {
    let (ours, theirs) = wire::pair().map_err(errno)?;
    report(question, Some(theirs.as_fd()));
    Ok(ours)
}

/// None if the connection is only permitted.
pub fn next_answer(asked: &OwnedFd) -> Result<Option<Outside>, Errno> {
    match wire::receive(asked).map_err(|_| Errno::NETUNREACH)? {
        (Answer::Failed { errno }, _) => Err(Errno::from_raw_os_error(errno)),
        (Answer::Socket { received }, Some(socket)) => Ok(Some((socket.into(), received))),
        _ => Ok(None),
    }
}

impl TcpRelay {
    /// Returns what the program is told. A port that it listens on itself needs no relay.
    pub fn connect(&self, socket: &Socket, address: SocketAddr) -> (io::Result<()>, Option<FarEnd>) {
        let wanted = reachable(address);
        let is_inside = wanted.ip().is_loopback() && {
            let _turn = self.offered.lock();
            is_listened_on(wanted)
        };
        if is_inside {
            return (socket.connect(&address.into()), None);
        }
        let relayed = || {
            let asked = ask(&Report::Connect(wanted))?;
            let outside = next_answer(&asked)?;
            let (connected, inside) = self.connect_inside(socket, address, wanted)?;
            Ok((connected, Some(FarEnd { inside, asked, outside })))
        };
        relayed().unwrap_or_else(|error| (Err(error), None))
    }

    /// Opens on the machine a port that the program listens on, as a sign-in's redirect needs.
    pub fn offer(self: &Arc<Self>, address: SocketAddr) -> Result<(), Errno> {
        if !self.offered.lock().insert(address.port()) {
            return Ok(());
        }
        let relay = Arc::clone(self);
        let listener =
            ask(&Report::Listen(address)).and_then(|asked| next_answer(&asked)?.ok_or(Errno::INVAL));
        match listener
            .and_then(|(listener, _)| spawn(move || relay.accept_outside(&listener, reachable(address))))
        {
            Ok(()) => Ok(()),
            Err(errno) => {
                self.offered.lock().remove(&address.port());
                if errno == Errno::ADDRINUSE && address.port() < FIRST_CHOSEN_PORT {
                    Err(errno)
                } else {
                    Ok(())
                }
            }
        }
    }

    /// Listens for a moment at the very address, so that the program sees the peer that it asked for.
    fn connect_inside(
        &self,
        socket: &Socket,
        asked: SocketAddr,
        wanted: SocketAddr,
    ) -> io::Result<(io::Result<()>, Socket)> {
        let _turn = self.offered.lock();
        let listener = bound(wanted).or_else(|_| bound(SocketAddr::new(wanted.ip(), 0)))?;
        listener.listen(1)?;
        listener.set_read_timeout(Some(HANDSHAKE))?;
        let port = |socket: &Socket| Some(socket.local_addr().ok()?.as_socket()?.port());
        let connected = socket.connect(&SocketAddr::new(asked.ip(), port(&listener).unwrap_or(0)).into());
        if let Err(error) = connected.as_ref().map_err(io::Error::raw_os_error)
            && error != Some(libc::EINPROGRESS)
        {
            return Err(Errno::from_raw_os_error(error.unwrap_or(libc::EINVAL)).into());
        }
        loop {
            let (inside, peer) = listener.accept()?;
            if peer.as_socket().map(|peer| peer.port()) == port(socket) {
                return Ok((connected, inside));
            }
        }
    }

    fn accept_outside(&self, listener: &Socket, address: SocketAddr) {
        let _ = listener.set_read_timeout(Some(LOOK_EVERY));
        loop {
            let accepted = listener.accept();
            let mut offered = self.offered.lock();
            if !is_listened_on(address) {
                offered.remove(&address.port());
                return;
            }
            drop(offered);
            if let Ok((outside, _)) = accepted {
                let _ = spawn(move || {
                    std::net::TcpStream::connect(address)
                        .into_iter()
                        .for_each(|inside| join(&inside.into(), &outside))
                });
            }
        }
    }
}

impl FarEnd {
    /// Returns when the connection has ended.
    pub fn carry(self) {
        match self.outside.or_else(|| next_answer(&self.asked).ok().flatten()) {
            Some((outside, received)) if (&self.inside).write_all(&received).is_ok() => {
                join(&self.inside, &outside)
            }
            _ => reset(&self.inside),
        }
    }
}

/// An address with no host in it means this machine.
fn reachable(address: SocketAddr) -> SocketAddr {
    let ip = match address.ip().to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    };
    SocketAddr::new(ip, address.port())
}

fn is_listened_on(address: SocketAddr) -> bool {
    bound(address).is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse)
}

fn bound(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_freebind_v4(true)?;
    socket.bind(&address.into()).map(|()| socket)
}

fn join(inside: &Socket, outside: &Socket) {
    for socket in [inside, outside] {
        let _ = socket.set_nonblocking(false);
        let _ = socket.set_read_timeout(None);
        let _ = socket.set_tcp_nodelay(true);
    }
    // The program's own keep-alives reach only the relay.
    let _ = outside.set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(Duration::from_secs(60)));
    let one_way = |from: &Socket, to: &Socket| match pump(from, to) {
        Ok(()) => _ = to.shutdown(Shutdown::Write),
        Err(_) => [from, to].into_iter().for_each(reset),
    };
    std::thread::scope(|scope| {
        match std::thread::Builder::new().spawn_scoped(scope, || one_way(outside, inside)) {
            Ok(_) => one_way(inside, outside),
            Err(_) => reset(inside),
        }
    });
}

/// The other side must not take a failure for the end of the data.
fn reset(socket: &Socket) {
    let _ = socket.set_linger(Some(Duration::ZERO));
    let _ = socket.shutdown(Shutdown::Read);
}

/// The bytes stay in the kernel.
fn pump(from: &Socket, to: &Socket) -> Result<(), Errno> {
    let (reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    let _ = rustix::pipe::fcntl_setpipe_size(&writer, PIPE_BYTES);
    loop {
        let mut left = splice(from, None, &writer, None, PIPE_BYTES, SpliceFlags::MOVE)?;
        if left == 0 {
            return Ok(());
        }
        while left > 0 {
            left -= splice(&reader, None, to, None, left, SpliceFlags::MOVE)?;
        }
    }
}
