//! The seccomp filter: which calls go to the supervisor, and which fail at once.

use super::calls::SUPERVISED;
use crate::proxy::confinement::plan::Plan;
use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W,
    sock_filter,
};
use std::io;

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const NOTIFY: u32 = libc::SECCOMP_RET_USER_NOTIF;
/// Calls of the x32 interface, which has other numbers.
const OTHER_INTERFACE: u32 = 0x4000_0000;
const SOCKET_TYPE_BITS: u32 = 0xf;
/// These would get around the supervisor. Programs do without them where the kernel has none.
const ABSENT: [i64; 6] = [
    libc::SYS_io_uring_setup,
    libc::SYS_openat2,
    libc::SYS_open_by_handle_at,
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_keyctl,
];

type Code = Vec<sock_filter>;

pub fn program(plan: &Plan) -> io::Result<Code> {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => 0xc000_003e,
        "aarch64" => 0xc000_00b7,
        other => return Err(io::Error::other(format!("there is no seccomp filter for {other}"))),
    };
    let mut code = vec![load(4), jump(BPF_JEQ, architecture, 1, 0), fail(libc::ENOSYS)];
    code.extend([load(0), jump(BPF_JGE, OTHER_INTERFACE, 0, 1), fail(libc::ENOSYS)]);
    let mut on = |number: i64, body: Code| code.extend(when(number as u32, body));
    // A descriptor that only names a path gives no access, and cannot be handed over.
    on(libc::SYS_openat, by_flag(2, libc::O_PATH, finish(ALLOW), finish(NOTIFY)));
    #[cfg(target_arch = "x86_64")]
    on(libc::SYS_open, by_flag(1, libc::O_PATH, finish(ALLOW), finish(NOTIFY)));
    SUPERVISED.iter().copied().flatten().for_each(|number| on(*number, vec![finish(NOTIFY)]));
    ABSENT.into_iter().for_each(|number| on(number, vec![fail(libc::ENOSYS)]));
    // This flag connects without a call to `connect`.
    for (number, flags) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
        on(number, by_flag(flags, libc::MSG_FASTOPEN, fail(libc::EOPNOTSUPP), finish(ALLOW)));
    }
    on(libc::SYS_socket, new_socket(plan.has_namespaces || plan.has_datagrams));
    if !plan.has_namespaces {
        on(
            libc::SYS_prlimit64,
            [vec![argument(0)], when(0, vec![finish(ALLOW)]), vec![fail(libc::EPERM)]].concat(),
        );
    }
    code.push(finish(ALLOW));
    Ok(code)
}

/// Only kinds whose every destination the supervisor sees, and datagrams where they may go.
fn new_socket(has_datagrams: bool) -> Code {
    let protocols = |allowed: &[i32]| {
        let each = allowed.iter().flat_map(|protocol| when(*protocol as u32, vec![finish(ALLOW)]));
        [argument(2)].into_iter().chain(each).chain([fail(libc::EPROTONOSUPPORT)]).collect()
    };
    let datagrams = match has_datagrams {
        true => protocols(&[0, libc::IPPROTO_UDP, libc::IPPROTO_ICMP, libc::IPPROTO_ICMPV6]),
        false => vec![fail(libc::EACCES)],
    };
    let internet = [
        vec![argument(1), statement(BPF_ALU | BPF_AND | BPF_K, SOCKET_TYPE_BITS)],
        when(libc::SOCK_STREAM as u32, protocols(&[0, libc::IPPROTO_TCP])),
        when(libc::SOCK_DGRAM as u32, datagrams),
        vec![fail(libc::EACCES)],
    ]
    .concat();
    [
        vec![argument(0)],
        when(libc::AF_UNIX as u32, vec![finish(ALLOW)]),
        when(libc::AF_NETLINK as u32, vec![finish(ALLOW)]),
        when(libc::AF_INET as u32, internet.clone()),
        when(libc::AF_INET6 as u32, internet),
        vec![fail(libc::EAFNOSUPPORT)],
    ]
    .concat()
}

/// `body` must end the filter on each of its paths.
fn when(value: u32, body: Code) -> Code {
    [vec![jump(BPF_JEQ, value, 0, body.len() as u8)], body].concat()
}

fn by_flag(index: u32, flag: i32, if_set: sock_filter, otherwise: sock_filter) -> Code {
    vec![argument(index), jump(BPF_JSET, flag as u32, 0, 1), if_set, otherwise]
}

/// Its lower half.
fn argument(index: u32) -> sock_filter {
    load(16 + 8 * index)
}

fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

fn fail(errno: i32) -> sock_filter {
    finish(libc::SECCOMP_RET_ERRNO | errno as u32)
}

fn finish(action: u32) -> sock_filter {
    statement(BPF_RET | BPF_K, action)
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn jump(test: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test | BPF_K) as u16, jt, jf, k }
}
