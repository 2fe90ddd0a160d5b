//! Tells the gateway what was refused, and which places the program works in.

use crate::proxy::confinement::Attempt;
use crate::proxy::confinement::rules::{Barrier, FileRules, Need, covers, within};
use crate::proxy::confinement::wire::{self, Report};
use parking_lot::Mutex;
use rustix::io::Errno;
use std::collections::HashSet;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

const MOST_PLACES: usize = 200;
/// With this many of a folder's entries in use, the folder is.
const SIBLINGS_FOR_FOLDER: usize = 5;
const MOST_CREATED: usize = 10_000;
const TEMPORARY: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

pub struct Reporter {
    shared: Vec<PathBuf>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    read: Vec<PathBuf>,
    written: Vec<PathBuf>,
    /// What the program made in a temporary folder, for which a private one would do.
    temporary: HashSet<PathBuf>,
}

pub fn report(report: &Report, carried: Option<BorrowedFd>) {
    let _ = wire::send(io::stdin(), report, carried);
}

impl Reporter {
    pub fn new(shared: Vec<PathBuf>) -> Self {
        Self { shared, seen: Mutex::default() }
    }

    /// Returns what the program is told.
    pub fn refused(&self, attempt: Attempt, path: &Path, barrier: Barrier) -> Errno {
        if !is_routine(attempt, path) {
            report(&Report::Refused { attempt, target: path.to_string_lossy().into(), barrier }, None);
        }
        Errno::ACCESS
    }

    pub fn created(&self, path: &Path, rules: &FileRules) {
        let mut seen = self.seen.lock();
        let is_temporary =
            path.parent().is_some_and(|folder| TEMPORARY.iter().any(|known| folder == Path::new(known)));
        if is_temporary && seen.temporary.len() < MOST_CREATED {
            seen.temporary.insert(path.to_owned());
        }
        drop(seen);
        self.used(path, path.is_dir(), Need::Write, rules);
    }

    pub fn used(&self, path: &Path, is_folder: bool, need: Need, rules: &FileRules) {
        let Seen { read, written, temporary } = &mut *self.seen.lock();
        let is_written = need != Need::Read;
        let is_known = within(written, path).or(within(read, path).filter(|_| !is_written)).is_some();
        let is_given = || {
            let is_readable_anyway = !is_written && within(&rules.read, path).is_some();
            is_readable_anyway
                || path.iter().any(|name| name == "node-compile-cache")
                || rules.is_own(path)
                || rules.is_in_code(path)
                || path.starts_with("/dev")
        };
        if is_known || is_given() || path.ancestors().any(|part| temporary.contains(part)) {
            return;
        }
        let is_narrow = |folder: &&Path| !self.shared.iter().any(|shared| covers(folder, shared));
        let places = if is_written { written } else { read };
        let folder = path.parent().filter(|_| !is_folder).filter(is_narrow);
        let Some(place) = folder.or(Some(path).filter(is_narrow)) else { return };
        let siblings = places.iter().filter(|known| known.parent() == place.parent()).count();
        let place = place
            .parent()
            .filter(|folder| siblings >= SIBLINGS_FOR_FOLDER && is_narrow(folder))
            .unwrap_or(place);
        places.retain(|known| !covers(place, known));
        if places.len() < MOST_PLACES {
            places.push(place.to_owned());
            report(&Report::Used { place: place.to_string_lossy().into(), is_written }, None);
        }
    }
}

/// What runtimes and browsers try at every start, and do without.
fn is_routine(attempt: Attempt, path: &Path) -> bool {
    match attempt {
        Attempt::Write => path.iter().any(|name| name == "__pycache__" || name == "Crash Reports"),
        Attempt::Connect => {
            ["/run/nscd", "/run/systemd/userdb"].iter().any(|folder| path.starts_with(folder))
        }
        Attempt::Read | Attempt::Listen => false,
    }
}
