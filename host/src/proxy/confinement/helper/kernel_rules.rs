//! Landlock: what the program can do without its supervisor.
//!
//! Landlock can only allow. So a folder that holds something unreadable gets no rule, and its other entries do.

use crate::proxy::confinement::plan::Plan;
use crate::proxy::confinement::rules::{Access, FileRules, Need, is_above};
use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
};
use std::collections::BTreeSet;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

const NEWEST: ABI = ABI::V9;
/// The supervisor opens what is left out here. Only running a program needs a rule.
const MOST_ENTRIES: usize = 400;
const COMMON_DEVICES: [&str; 7] = ["null", "zero", "full", "random", "urandom", "tty", "ptmx"];
/// Root owns these, and they lead to all of the machine's memory or to its screen.
const CLOSED_DEVICES: [&str; 6] = ["mem", "kmem", "port", "console", "vcs", "uinput"];

/// Returns whether the kernel has Landlock.
pub fn restrict(plan: &Plan, readable: &BTreeSet<PathBuf>) -> Result<bool, RulesetError> {
    let read = AccessFs::from_read(NEWEST);
    let mut rules: Vec<(PathBuf, BitFlags<AccessFs>)> = Vec::new();
    rules.extend(readable.iter().map(|path| (path.clone(), read)));
    let usable = read | AccessFs::WriteFile | AccessFs::Truncate;
    rules.extend(devices(plan).into_iter().map(|path| (path, usable)));
    rules.push(("/proc".into(), if plan.has_namespaces { usable } else { read }));
    let opened = rules.into_iter().filter_map(|(path, access)| {
        let access = if path.is_dir() { access } else { access & AccessFs::from_file(NEWEST) };
        Some(Ok::<_, RulesetError>(PathBeneath::new(PathFd::new(path).ok()?, access)))
    });
    let ruleset = Ruleset::default().handle_access(AccessFs::from_all(NEWEST) & !AccessFs::IoctlDev)?;
    let ruleset = ruleset.handle_access(AccessNet::ConnectTcp)?.scope(Scope::from_all(NEWEST))?;
    let status = ruleset.create()?.add_rules(opened)?.restrict_self()?;
    Ok(status.ruleset != RulesetStatus::NotEnforced)
}

/// What the kernel lets it read.
pub fn readable(plan: &Plan) -> BTreeSet<PathBuf> {
    let files = &plan.files;
    let unreadable: Vec<_> =
        files.unreadable().map(PathBuf::as_path).chain(["/dev", "/proc"].map(Path::new)).collect();
    let everything = (files.elsewhere >= Access::Read).then(|| PathBuf::from("/"));
    let granted =
        [&files.read, &files.write, &files.allow, &files.code, &files.own].into_iter().flatten().cloned();
    let run = plan.program.iter().filter(|_| everything.is_some());
    let run = run.flat_map(|program| program.search_path().into_iter().chain(program.folder.clone()));
    let roots: BTreeSet<_> =
        granted.chain(files.package.clone()).chain(run).chain(everything.clone()).collect();
    let mut found = BTreeSet::new();
    for root in roots.iter().filter_map(|root| root.canonicalize().ok()).collect::<BTreeSet<_>>() {
        if !root.ancestors().any(|folder| found.contains(folder)) {
            collect(root, files, &unreadable, &mut found);
        }
    }
    found
}

fn collect(path: PathBuf, files: &FileRules, unreadable: &[&Path], found: &mut BTreeSet<PathBuf>) {
    if path.starts_with("/dev") || path.starts_with("/proc") || files.judge(&path, Need::Read).is_err() {
        return;
    }
    let beneath: Vec<_> = unreadable.iter().copied().filter(|place| is_above(&path, place)).collect();
    if beneath.is_empty() {
        found.insert(path);
        return;
    }
    let entries = std::fs::read_dir(&path).into_iter().flatten().flatten();
    // A rule follows a file to any new name. So a plain file gets one only if it can be run, or libraries link to it.
    let is_wanted = |entry: &std::fs::DirEntry| {
        let may_run = || {
            path.starts_with("/etc") || rustix::fs::access(entry.path(), rustix::fs::Access::EXEC_OK).is_ok()
        };
        entry.file_type().is_ok_and(|kind| kind.is_dir() || kind.is_file() && may_run())
    };
    let mut inner: BTreeSet<_> = entries
        .take(5 * MOST_ENTRIES)
        .filter(is_wanted)
        .take(MOST_ENTRIES)
        .map(|entry| entry.path())
        .collect();
    let leading = beneath.iter().map(|place| place.iter().take(path.iter().count() + 1).collect::<PathBuf>());
    inner.extend(leading.filter(|folder| folder.symlink_metadata().is_ok_and(|found| found.is_dir())));
    inner.into_iter().for_each(|entry| collect(entry, files, &beneath, found));
}

fn devices(plan: &Plan) -> Vec<PathBuf> {
    let dev = Path::new("/dev");
    let mut devices: Vec<_> = COMMON_DEVICES.iter().map(|name| dev.join(name)).collect();
    // Without namespaces this folder holds the user's own terminals.
    devices.extend(plan.has_namespaces.then(|| dev.join("pts")));
    devices.extend(
        [&plan.files.write, &plan.files.allow].into_iter().flatten().filter(|path| is_device(path)).cloned(),
    );
    if plan.files.elsewhere == Access::Write {
        let entries = walkdir::WalkDir::new(dev).max_depth(2).into_iter();
        let entries = entries
            .filter_entry(|entry| !["pts", "shm", "input"].iter().any(|name| entry.path().ends_with(name)));
        let is_open = |name: &str| {
            let is_console = name.strip_prefix("tty").is_some_and(|rest| rest.starts_with(char::is_numeric));
            !is_console && !CLOSED_DEVICES.iter().any(|closed| name.starts_with(closed))
        };
        let others =
            entries.flatten().filter(|entry| !entry.file_type().is_symlink() && is_device(entry.path()));
        devices.extend(
            others
                .filter(|entry| entry.file_name().to_str().is_some_and(is_open))
                .map(|entry| entry.into_path()),
        );
    }
    devices
}

fn is_device(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.file_type().is_char_device()) || path == Path::new("/dev/pts")
}
