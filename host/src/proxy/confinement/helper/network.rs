//! The sandbox's own network: only loopback, on which every address is at home, and a name server.

use rustix::fs::MemfdFlags;
use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use std::io;
use std::net::UdpSocket;
use std::os::fd::OwnedFd;
use std::path::Path;

const NAME_SERVER: &str = "127.0.0.53";
const LOOPBACK_INDEX: u32 = 1;
/// The C library looks no name up on a machine that has only loopback's address. This one is set aside for such use.
const OWN_ADDRESS: [u8; 4] = [192, 0, 0, 8];

/// Returns the name server's socket.
pub fn set_up() -> io::Result<UdpSocket> {
    let kernel =
        rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    let index = LOOPBACK_INDEX.to_ne_bytes();
    let up = (libc::IFF_UP as u32).to_ne_bytes();
    request(&kernel, libc::RTM_NEWLINK, &[&[0; 4], &index, &up, &up])?;
    let address = [libc::AF_INET as u8, 32, 0, libc::RT_SCOPE_UNIVERSE];
    request(&kernel, libc::RTM_NEWADDR, &[&address, &index, &attribute(libc::IFA_LOCAL, OWN_ADDRESS)])?;
    let route_everything = |family: i32| {
        let route = [
            family as u8,
            0,
            0,
            0,
            libc::RT_TABLE_LOCAL,
            libc::RTPROT_BOOT,
            libc::RT_SCOPE_HOST,
            libc::RTN_LOCAL,
        ];
        request(&kernel, libc::RTM_NEWROUTE, &[&route, &[0; 4], &attribute(libc::RTA_OIF, index)])
    };
    route_everything(libc::AF_INET)?;
    // A kernel may have no IPv6.
    let _ = route_everything(libc::AF_INET6);
    UdpSocket::bind((NAME_SERVER, 53))
}

/// The text that sends every lookup to that name server. A mount would be lost when the machine's file is replaced.
pub fn settings(path: &Path) -> Option<String> {
    match path.to_str()? {
        "/etc/resolv.conf" => Some(format!("nameserver {NAME_SERVER}\n")),
        "/etc/hosts" => {
            let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
            Some(format!("127.0.0.1 localhost {name}\n::1 localhost\n"))
        }
        "/etc/nsswitch.conf" => {
            let machines = std::fs::read_to_string(path).unwrap_or_default();
            let others = machines.lines().filter(|line| !line.trim_start().starts_with("hosts:"));
            Some(others.chain(["hosts: files dns\n"]).collect::<Vec<_>>().join("\n"))
        }
        _ => None,
    }
}

pub fn as_file(text: &str) -> Result<OwnedFd, Errno> {
    let file = rustix::fs::memfd_create("settings", MemfdFlags::CLOEXEC)?;
    rustix::io::pwrite(&file, text.as_bytes(), 0).map(|_| file)
}

fn attribute(kind: u16, value: [u8; 4]) -> Vec<u8> {
    [&8_u16.to_ne_bytes()[..], &kind.to_ne_bytes(), &value].concat()
}

fn request(kernel: &OwnedFd, kind: u16, parts: &[&[u8]]) -> io::Result<()> {
    const HEADER_BYTES: usize = 16;
    let body = parts.concat();
    let length = (HEADER_BYTES + body.len()) as u32;
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE) as u16;
    let message =
        [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body].concat();
    rustix::net::send(kernel, &message, SendFlags::empty())?;
    let mut reply = [0_u8; 256];
    rustix::net::recv(kernel, &mut reply, RecvFlags::empty())?;
    match reply[HEADER_BYTES..].first_chunk().map_or(0, |code| i32::from_ne_bytes(*code)) {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(-code)),
    }
}
