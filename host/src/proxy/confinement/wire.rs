//! The messages between the gateway and a sandbox's supervisor. Each may carry one descriptor.

use super::Attempt;
use super::plan::Plan;
use super::rules::{Barrier, Protected};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// With the program's standard input.
    Start(Box<Plan>),
    Protect(Protected),
    Terminate,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// With the socket at which its lookups arrive, if it has a network of its own.
    Started {
        has_landlock: bool,
    },
    NotSetUp(String),
    NotStarted(String),
    Ended {
        wait_status: i32,
    },
    Refused {
        attempt: Attempt,
        target: String,
        barrier: Barrier,
    },
    Used {
        place: String,
        is_written: bool,
    },
    /// The config names a new file of the gateway's, which Landlock's rules for this process leave readable.
    Outdated,
    /// These two come with a socket for their answers.
    Connect(SocketAddr),
    Listen(SocketAddr),
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Failed {
        errno: i32,
    },
    /// Where there is a relay, its socket follows.
    Permitted,
    /// With the socket, from which `received` has been read already.
    Socket {
        received: Vec<u8>,
    },
}

pub fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?)
}

pub fn send(socket: impl AsFd, message: &impl Serialize, carried: Option<BorrowedFd>) -> io::Result<()> {
    let text = serde_json::to_vec(message)?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if carried.is_some() {
        control.push(SendAncillaryMessage::ScmRights(carried.as_slice()));
    }
    let sending = || rustix::net::sendmsg(&socket, &[IoSlice::new(&text)], &mut control, SendFlags::NOSIGNAL);
    Ok(rustix::io::retry_on_intr(sending).map(drop)?)
}

/// Fails once the other side has gone.
pub fn receive<T: DeserializeOwned>(socket: impl AsFd) -> io::Result<(T, Option<OwnedFd>)> {
    let peeking = || rustix::net::recv(&socket, &mut [0_u8; 0], RecvFlags::PEEK | RecvFlags::TRUNC);
    let mut text = vec![0; rustix::io::retry_on_intr(peeking)?.1];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(&socket, &mut [IoSliceMut::new(&mut text)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let carried = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok((serde_json::from_slice(&text)?, carried))
}
