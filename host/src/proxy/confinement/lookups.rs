//! A sandbox's name server. It remembers its answers, so that a connection to an address is known by its name.

use super::gate::Gate;
use super::hosts::is_host_name;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::UdpSocket;
use tokio::task::JoinSet;

const MOST_AT_ONCE: usize = 32;
const MOST_ADDRESSES: usize = 8;
const MOST_NAMES: usize = 2000;
const PACKET_BYTES: usize = 4096;
const LIFETIME_SECONDS: u32 = 30;
const PATIENCE: Duration = Duration::from_secs(5);
/// Servers that fetch URLs refuse a name with a private address. These are public, and serve nothing but reverse lookups.
const PUBLIC_STAND_INS: [[u8; 3]; 3] = [[192, 31, 196], [192, 52, 193], [192, 175, 48]];
const LOOPBACK_STAND_INS: [[u8; 3]; 3] = [[127, 64, 0], [127, 64, 1], [127, 64, 2]];

#[derive(Default)]
pub struct Names {
    /// What each name was answered with, and what it really has. The latest come last.
    answers: VecDeque<(String, Vec<Ipv4Addr>, Vec<IpAddr>)>,
    stand_ins: HashMap<Ipv4Addr, String>,
    next_stand_in: usize,
}

impl Names {
    /// The names that were answered with an address, the latest first, each with its real addresses.
    pub fn of(&self, address: IpAddr) -> Vec<(String, Vec<IpAddr>)> {
        let matching =
            self.answers.iter().rev().filter(|(_, given, _)| given.iter().any(|given| *given == address));
        matching.map(|(name, _, real)| (name.clone(), real.clone())).collect()
    }

    /// Real addresses where they can be, since servers judge names by them too.
    fn answer(&mut self, name: &str, real: Vec<IpAddr>) -> Vec<Ipv4Addr> {
        let is_near = real.iter().any(|address| address.is_loopback() || address.is_unspecified());
        let fours =
            real.iter().filter_map(|address| if let IpAddr::V4(four) = address { Some(*four) } else { None });
        let mut given: Vec<_> = fours.filter(|_| !is_near).collect();
        if given.is_empty() {
            given.push(self.stand_in(name, if is_near { LOOPBACK_STAND_INS } else { PUBLIC_STAND_INS }));
        }
        self.answers.retain(|(known, earlier, _)| known != name || *earlier != given);
        if self.answers.len() >= MOST_NAMES {
            self.answers.pop_front();
        }
        self.answers.push_back((name.to_owned(), given.clone(), real));
        given
    }

    fn stand_in(&mut self, name: &str, ranges: [[u8; 3]; 3]) -> Ipv4Addr {
        let mut known = self.stand_ins.iter().filter(|(address, _)| address.octets()[0] == ranges[0][0]);
        if let Some((address, _)) = known.find(|(_, known)| *known == name) {
            return *address;
        }
        let [a, b, c] = ranges[self.next_stand_in / 254 % ranges.len()];
        let address = Ipv4Addr::new(a, b, c, (self.next_stand_in % 254 + 1) as u8);
        self.next_stand_in += 1;
        self.answers.retain(|(_, given, _)| !given.contains(&address));
        self.stand_ins.insert(address, name.to_owned());
        address
    }
}

pub async fn serve(socket: OwnedFd, gate: Arc<Gate>) {
    let socket = std::net::UdpSocket::from(socket);
    let Ok(socket) = socket.set_nonblocking(true).and_then(|()| UdpSocket::from_std(socket)).map(Arc::new)
    else {
        return;
    };
    let mut answering = JoinSet::new();
    let mut buffer = vec![0; PACKET_BYTES];
    while let Ok((length, asker)) = socket.recv_from(&mut buffer).await {
        while answering.try_join_next().is_some() {}
        if answering.len() >= MOST_AT_ONCE {
            answering.join_next().await;
        }
        let query = buffer[..length].to_vec();
        let socket = Arc::clone(&socket);
        let gate = Arc::clone(&gate);
        answering.spawn(async move { socket.send_to(&reply_to(&query, &gate).await?, asker).await.ok() });
    }
}

pub async fn resolve(name: &str) -> Vec<IpAddr> {
    let found = tokio::net::lookup_host((name, 0)).await.into_iter().flatten();
    found.map(|address| address.ip().to_canonical()).take(2 * MOST_ADDRESSES).collect()
}

async fn reply_to(query: &[u8], gate: &Gate) -> Option<Vec<u8>> {
    let asked = Packet::parse(query).ok()?;
    let question = asked.questions.first()?.clone();
    let name = question.qname.to_string().to_ascii_lowercase();
    let mut reply = Packet::new_reply(asked.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    match question.qtype {
        _ if !is_host_name(&name) => *reply.rcode_mut() = RCODE::NameError,
        QTYPE::TYPE(TYPE::A) => match addresses_for(&name, gate).await {
            Some(addresses) => {
                reply.answers.extend(addresses.into_iter().take(MOST_ADDRESSES).map(|address| {
                    ResourceRecord::new(
                        question.qname.clone(),
                        CLASS::IN,
                        LIFETIME_SECONDS,
                        RData::A(address.into()),
                    )
                }))
            }
            None => *reply.rcode_mut() = RCODE::NameError,
        },
        // The gateway picks among a name's real addresses, of either kind.
        QTYPE::TYPE(TYPE::AAAA) => {}
        _ if gate.rules.may_look_up(without_service(&name)) => {
            let mut forwarded = Packet::new_query(asked.id());
            forwarded.set_flags(PacketFlag::RECURSION_DESIRED);
            forwarded.questions.push(question);
            return tokio::time::timeout(PATIENCE, forward(forwarded.build_bytes_vec().ok()?)).await.ok()?;
        }
        _ => {}
    }
    reply.questions.push(question);
    reply.build_bytes_vec_compressed().ok()
}

/// A name that may not be looked up still gets an address, so that its refusal can name the port too.
async fn addresses_for(name: &str, gate: &Gate) -> Option<Vec<Ipv4Addr>> {
    let may_look_up = gate.rules.may_look_up(name);
    let real = if may_look_up { resolve(name).await } else { Vec::new() };
    let is_unknown = may_look_up && real.is_empty() && !gate.egress.has_proxy_for(name);
    (!is_unknown).then(|| gate.names.lock().answer(name, real))
}

/// `_ldap._tcp.corp.example` belongs to `corp.example`.
fn without_service(name: &str) -> &str {
    let host = name.strip_prefix('_').and_then(|rest| rest.split_once("._tcp."));
    host.filter(|(service, _)| !service.contains('.')).map_or(name, |(_, host)| host)
}

async fn forward(query: Vec<u8>) -> Option<Vec<u8>> {
    let settings = std::fs::read_to_string("/etc/resolv.conf").ok()?;
    let server: IpAddr =
        settings.lines().find_map(|line| line.strip_prefix("nameserver")?.trim().parse().ok())?;
    let socket = UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await.ok()?;
    socket.connect((server, 53)).await.ok()?;
    socket.send(&query).await.ok()?;
    let mut reply = vec![0; PACKET_BYTES];
    let length = socket.recv(&mut reply).await.ok()?;
    Some(reply[..length].to_vec())
}
