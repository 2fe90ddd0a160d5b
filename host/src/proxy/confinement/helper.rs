//! The helper process. It sets a sandbox up, starts the program in it, and stays as its supervisor.
//!
//! Its standard input is the socket to the gateway. When that closes, all that the program started is killed.

mod calls;
mod files;
mod filter;
mod kernel_rules;
mod mounts;
mod network;
mod relay;
mod reporter;
mod sockets;
mod sys;
mod view;

use super::Program;
use super::names::is_source_file;
use super::plan::Plan;
use super::wire::{self, Order, Report};
use calls::{Call, Request};
use files::Files;
use parking_lot::RwLock;
use reporter::{Reporter, report};
use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitOptions};
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags};
use sockets::Sockets;
use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::sync::Arc;
use sys::Notifications;

/// Says which step of the setup failed.
fn step<T, E: Into<io::Error>>(name: &str, result: Result<T, E>) -> io::Result<T> {
    result.map_err(|error| io::Error::other(format!("{name}: {}", error.into())))
}

/// Must be called while the process has one thread. Returns the exit code.
pub fn run() -> io::Result<u8> {
    let (Order::Start(plan), Some(input)) = wire::receive(io::stdin())? else {
        return Err(io::Error::other("only the gateway runs this command"));
    };
    supervise(*plan, input).or_else(|error| {
        report(&Report::NotSetUp(error.to_string()), None);
        Ok(1)
    })
}

fn supervise(plan: Plan, input: OwnedFd) -> io::Result<u8> {
    sys::close_others_on_exec();
    let mut machines_root = None;
    let mut lookups = None;
    if plan.has_namespaces {
        let outer = process::getpid();
        enter_namespaces()?;
        if let Some(supervisor) = sys::fork()? {
            drop(input);
            return Ok(process::waitpid(Some(supervisor), WaitOptions::empty()).map(|_| 0)?);
        }
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        machines_root = Some(mounts::arrange(&plan, outer)?);
        lookups = Some(step("network", network::set_up())?);
    }
    process::set_child_subreaper(Some(process::getpid()))?;
    let readable = kernel_rules::readable(&plan);
    let (from_child, to_supervisor) = wire::pair()?;
    let Some(server) = sys::fork()? else {
        let Err(failure) = become_program(&plan, &readable, input, &to_supervisor);
        let _ = wire::send(&to_supervisor, &failure, None);
        std::process::exit(1);
    };
    drop((input, to_supervisor));
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // It acts for the program, so it must have no right to a file that the program lacks.
    let kept = CapabilitySet::SYS_PTRACE | CapabilitySet::NET_BIND_SERVICE;
    keep_capabilities(if plan.has_namespaces { kept } else { CapabilitySet::empty() })?;
    let (has_landlock, notifications) = match wire::receive(&from_child)? {
        (Report::Started { has_landlock }, Some(listener)) => (has_landlock, Notifications::new(listener)),
        (failure, _) => return Ok(fail(&failure)),
    };
    let rules = Arc::new(RwLock::new(plan.files.clone()));
    let reporter = Arc::new(Reporter::new(plan.shared.clone()));
    let files = Files::new(Arc::clone(&rules), Arc::clone(&reporter), machines_root, plan.stand_ins.clone())?;
    let sockets = Sockets::new(&plan, reporter);
    // The socket closes when the program is running.
    if let Ok((failure, _)) = wire::receive(&from_child) {
        return Ok(fail(&failure));
    }
    report(&Report::Started { has_landlock }, lookups.as_ref().map(AsFd::as_fd));
    drop(lookups);
    std::thread::spawn(move || answer_calls(&notifications, &files, &sockets));
    std::thread::spawn(move || {
        while let Ok((order, _)) = wire::receive(io::stdin()) {
            match order {
                Order::Protect(protected) => {
                    let mut rules = rules.write();
                    let mut added = protected
                        .never
                        .iter()
                        .filter(|place| !rules.protected.never.contains(place) && !is_source_file(place));
                    if added.any(|place| place.ancestors().any(|folder| readable.contains(folder))) {
                        report(&Report::Outdated, None);
                    }
                    rules.protected = protected;
                }
                _ => _ = process::kill_process_group(server, Signal::TERM),
            }
        }
        let _ = process::kill_process(server, Signal::KILL);
    });
    let wait_status = wait_for(server)?;
    if !plan.has_namespaces {
        kill_descendants();
    }
    report(&Report::Ended { wait_status }, None);
    Ok(0)
}

fn fail(failure: &Report) -> u8 {
    report(failure, None);
    1
}

fn enter_namespaces() -> io::Result<()> {
    let user = process::geteuid().as_raw();
    let group = process::getegid().as_raw();
    let kinds = UnshareFlags::NEWUSER
        | UnshareFlags::NEWNS
        | UnshareFlags::NEWNET
        | UnshareFlags::NEWPID
        | UnshareFlags::NEWIPC;
    step("unshare", sys::unshare(kinds))?;
    step("setgroups", std::fs::write("/proc/self/setgroups", "deny"))?;
    step("uid_map", std::fs::write("/proc/self/uid_map", format!("{user} {user} 1")))?;
    step("gid_map", std::fs::write("/proc/self/gid_map", format!("{group} {group} 1")))
}

fn keep_capabilities(kept: CapabilitySet) -> io::Result<()> {
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    step("capabilities", rustix::thread::set_capabilities(None, sets))
}

/// Returns only with what went wrong.
fn become_program(
    plan: &Plan,
    readable: &BTreeSet<PathBuf>,
    input: OwnedFd,
    supervisor: &OwnedFd,
) -> Result<std::convert::Infallible, Report> {
    let restrict = || {
        process::setsid()?;
        keep_capabilities(CapabilitySet::empty())?;
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        rustix::thread::set_no_new_privs(true)?;
        let has_landlock =
            step("Landlock", kernel_rules::restrict(plan, readable).map_err(io::Error::other))?;
        let listener = step("seccomp", sys::install_filter(&filter::program(plan)?))?;
        wire::send(supervisor, &Report::Started { has_landlock }, Some(listener.as_fd()))
    };
    restrict().map_err(|error: io::Error| Report::NotSetUp(error.to_string()))?;
    let Some(Program { path, args, env, folder }) = &plan.program else {
        // Landlock has no rule for the root itself, so it opens only if the supervisor works.
        let _ = rustix::net::shutdown(supervisor, rustix::net::Shutdown::Both);
        std::process::exit(i32::from(std::fs::File::open("/").is_err()));
    };
    let mut command = std::process::Command::new(path);
    command.args(args).env_clear().envs(env.iter().cloned()).stdin(input);
    folder.iter().for_each(|folder| _ = command.current_dir(folder));
    Err(Report::NotStarted(command.exec().to_string()))
}

/// One at a time, so that no name changes between a judgement and what is done on it.
fn answer_calls(notifications: &Arc<Notifications>, files: &Files, sockets: &Arc<Sockets>) {
    while let Some(notification) = notifications.next() {
        let call = Call::new(notifications, notification);
        let outcome = match call.request() {
            Some(Request::File(request)) => files.answer(&call, request),
            Some(Request::Socket(request)) => sockets.answer(&call, request, files),
            None => Err(rustix::io::Errno::NOSYS),
        };
        call.finish(outcome);
    }
}

/// Orphans are reaped meanwhile.
fn wait_for(server: Pid) -> io::Result<i32> {
    loop {
        match rustix::io::retry_on_intr(|| process::wait(WaitOptions::empty()))? {
            Some((ended, status)) if ended == server => return Ok(status.as_raw()),
            _ => {}
        }
    }
}

/// Each orphan becomes this process's child, so killing children until none is left reaches them all.
fn kill_descendants() {
    let own = process::getpid().as_raw_nonzero().to_string();
    let child_in = |entry: std::fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let status = std::fs::read(entry.path().join("stat")).ok()?;
        let after_name = status.rsplit(|byte| *byte == b')').next()?;
        (after_name.split(|byte| *byte == b' ').nth(2)? == own.as_bytes()).then_some(pid)
    };
    while process::wait(WaitOptions::NOHANG).is_ok() {
        let children = std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child_in);
        children.for_each(|child| _ = process::kill_process(child, Signal::KILL));
        while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}
