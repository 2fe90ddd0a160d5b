//! Runs a command as a machine would that forbids some system calls.

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use std::os::unix::process::CommandExt;

pub fn run(what: &str, command: &[String]) -> ! {
    let calls: &[i64] = match what {
        "namespaces" => &[libc::SYS_unshare],
        // As Docker's default profile does.
        "container" => &[libc::SYS_unshare, libc::SYS_pidfd_getfd],
        "landlock" => &[libc::SYS_landlock_create_ruleset],
        _ => &[libc::SYS_unshare, libc::SYS_landlock_create_ruleset],
    };
    let rules = calls.iter().map(|call| (*call, Vec::new())).collect();
    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    let filter =
        SeccompFilter::new(rules, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into().unwrap());
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
    eprintln!("{}", std::process::Command::new(&command[0]).args(&command[1..]).exec());
    std::process::exit(1)
}
