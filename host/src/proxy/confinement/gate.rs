//! Judges each connection that a sandbox asks for, and opens it on the machine's network.

use super::hosts::{Destination, NetworkRules, Others, is_link_local};
use super::lookups::Names;
use super::surroundings::Surroundings;
use super::wire::{self, Answer};
use super::{Attempt, Confiner, Grant, Level, Watcher};
use crate::base::egress::Egress;
use parking_lot::Mutex;
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use tokio::sync::watch;
use url::Host;

const BACKLOG: i32 = 128;

pub struct Gate {
    pub rules: NetworkRules,
    pub names: Mutex<Names>,
    pub egress: Arc<Egress>,
    surroundings: watch::Receiver<Arc<Surroundings>>,
    watcher: Watcher,
    /// Without a relay the supervisor connects, and only asks whether it may.
    has_relay: bool,
}

impl Gate {
    pub fn new(confiner: &Confiner, rules: NetworkRules, watcher: Watcher, level: Level) -> Arc<Self> {
        Arc::new(Self {
            rules,
            names: Mutex::default(),
            egress: Arc::clone(&confiner.egress),
            surroundings: confiner.surroundings.subscribe(),
            watcher,
            has_relay: level == Level::Namespaces,
        })
    }

    pub async fn connect(self: Arc<Self>, address: SocketAddr, asker: OwnedFd) {
        // The server's thread waits for the first answer, so only what is quick comes before it.
        let early = || _ = wire::send(&asker, &Answer::Permitted, None);
        let _ = match self.open(address, early).await {
            Ok(Some((stream, received))) => {
                wire::send(&asker, &Answer::Socket { received }, Some(stream.as_fd()))
            }
            Ok(None) => wire::send(&asker, &Answer::Permitted, None),
            Err(error) => wire::send(&asker, &failure(&error), None),
        };
    }

    /// Opens on the machine the port that a server listens on inside.
    pub fn listen(&self, address: SocketAddr, asker: &OwnedFd) {
        let opening = || {
            if self.surroundings.borrow().listener_ports.contains(&address.port()) {
                return Err(Errno::ADDRINUSE.into());
            }
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            socket.set_reuse_address(true)?;
            socket.bind(&address.into())?;
            socket.listen(BACKLOG).map(|()| socket)
        };
        let _ = match opening() {
            Ok(socket) => wire::send(asker, &Answer::Socket { received: Vec::new() }, Some(socket.as_fd())),
            Err(error) => wire::send(asker, &failure(&error), None),
        };
    }

    async fn open(
        &self,
        address: SocketAddr,
        answer_early: impl Fn(),
    ) -> io::Result<Option<(std::net::TcpStream, Vec<u8>)>> {
        let (destination, mut addresses) = self.meant_by(address);
        let shown = destination.to_string();
        let is_granted = self.rules.grants(&destination);
        let is_near = address.ip().to_canonical().is_loopback();
        self.check(&destination, &addresses)?;
        if !is_granted && self.rules.others == Others::Refused {
            return Err(self.refuse(&destination, Some(Grant::Network(shown))));
        }
        let is_held = !is_granted && self.rules.others == Others::Held;
        if self.has_relay && (is_held || !is_near) {
            answer_early();
        }
        if is_held && !self.watcher.is_host_approved(&shown).await {
            return Err(self.refuse(&destination, Some(Grant::Allow(shown))));
        }
        if let Host::Domain(name) = &destination.host
            && addresses.is_empty()
        {
            addresses = super::lookups::resolve(name).await;
            self.check(&destination, &addresses)?;
        }
        self.watcher.contacted(&shown);
        if !self.has_relay {
            return Ok(None);
        }
        let (stream, received) =
            self.egress.stream_to(&destination.host, destination.port, &addresses).await?;
        Ok(Some((stream.into_std()?, received)))
    }

    /// Several names may share an address. The latest counts, of those that are granted if any is.
    fn meant_by(&self, address: SocketAddr) -> (Destination, Vec<IpAddr>) {
        let ip = address.ip().to_canonical();
        let named = self.names.lock().of(ip).into_iter().map(|(name, addresses)| {
            (Destination { host: Host::Domain(name), port: address.port() }, addresses)
        });
        let literal = (Destination::of_address(address), vec![ip]);
        let all: Vec<_> = named.chain([literal]).collect();
        all.iter().find(|(destination, _)| self.rules.grants(destination)).unwrap_or(&all[0]).clone()
    }

    /// Refuses what a name must not lead to, whatever was granted under that name.
    fn check(&self, destination: &Destination, addresses: &[IpAddr]) -> io::Result<()> {
        let around = Arc::clone(&self.surroundings.borrow());
        let port = destination.port;
        let is_listener =
            around.listener_ports.contains(&port) && addresses.iter().any(|ip| is_this_machine(*ip));
        if is_listener || around.public_listeners.contains(&(destination.host.to_string(), port)) {
            return Err(self.refuse(destination, None));
        }
        let mut literals = addresses
            .iter()
            .filter(|ip| is_link_local(**ip))
            .map(|ip| Destination::of_address((*ip, port).into()));
        match literals.find(|literal| !self.rules.grants(literal)) {
            Some(literal) => Err(self.refuse(destination, Some(Grant::Allow(literal.to_string())))),
            None => Ok(()),
        }
    }

    fn refuse(&self, destination: &Destination, grant: Option<Grant>) -> io::Error {
        self.watcher.refused(Attempt::Connect, &destination.to_string(), grant);
        Errno::ACCESS.into()
    }
}

fn is_this_machine(address: IpAddr) -> bool {
    let address = address.to_canonical();
    address.is_loopback() || address.is_unspecified() || std::net::UdpSocket::bind((address, 0)).is_ok()
}

fn failure(error: &io::Error) -> Answer {
    Answer::Failed { errno: error.raw_os_error().unwrap_or(Errno::HOSTUNREACH.raw_os_error()) }
}
