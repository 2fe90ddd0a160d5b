//! What a sandbox may do with each path. Paths here have no links, `.` or `..` in them.

use super::names::{
    is_data_file, is_source_file, is_way_to_protected, is_within_git, original_of, protected_part,
};
use super::places::has_name_of_outward_socket;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FileRules {
    /// For paths that nothing below names.
    pub elsewhere: Access,
    pub protected: Protected,
    pub hidden: Vec<PathBuf>,
    pub read_only: Vec<PathBuf>,
    /// Sockets in these lead out.
    pub socket_folders: Vec<PathBuf>,
    /// Made for this sandbox, and so free of every other rule.
    pub own: Vec<PathBuf>,
    /// Folders that only lead through a private one to the machine's files.
    pub passages: Vec<PathBuf>,
    /// Its pinned package.
    pub package: Option<PathBuf>,
    /// Its code, in which only data files can be written.
    pub code: Vec<PathBuf>,
    /// Folders that hold its source files among others.
    pub sources: Vec<PathBuf>,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub allow: Vec<PathBuf>,
}

/// The part that follows the config while a server runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Protected {
    pub never: Vec<PathBuf>,
    /// No grant makes these writable.
    pub sealed: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Access {
    #[default]
    None,
    Read,
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Need {
    Read,
    Write,
    /// Removing a name, or giving or taking one of a plain file.
    Move,
    /// Giving or taking the name of a folder or a link, which brings other names with it.
    MoveTree,
}

/// Why a path is refused, with the place that a grant would have to name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Barrier {
    Never,
    Hidden(PathBuf),
    ReadOnly(PathBuf),
    Undeclared,
}

/// Whether a path is a place or lies in it.
pub fn covers(place: &Path, path: &Path) -> bool {
    let place = place.as_os_str().as_encoded_bytes();
    let rest = path.as_os_str().as_encoded_bytes().strip_prefix(place);
    rest.is_some_and(|rest| matches!(rest.first(), None | Some(b'/')) || place == b"/")
}

pub fn is_above(folder: &Path, path: &Path) -> bool {
    covers(folder, path) && folder.as_os_str().len() < path.as_os_str().len()
}

/// The innermost of the places that cover a path.
pub fn within<'a>(places: &'a [PathBuf], path: &Path) -> Option<&'a PathBuf> {
    places.iter().filter(|place| covers(place, path)).max_by_key(|place| place.as_os_str().len())
}

impl FileRules {
    /// An editor's copy of a file counts as that file, since it holds the same and may take its place.
    pub fn judge(&self, path: &Path, need: Need) -> Result<(), Barrier> {
        self.judge_one(path, need)?;
        for folder in path.ancestors().skip(1) {
            let in_original = original_of(folder)
                .zip(path.strip_prefix(folder).ok())
                .map(|(original, rest)| original.join(rest));
            if let Some(Err(barrier @ (Barrier::Never | Barrier::Hidden(_)))) =
                in_original.map(|path| self.judge_one(&path, Need::Read))
            {
                return Err(barrier);
            }
        }
        let original = original_of(path).filter(|_| !(self.is_in_code(path) && is_data_file(path)));
        let need = if need == Need::Read { need } else { Need::Write };
        match original.map(|original| self.judge_one(&original, need)) {
            Some(Err(barrier)) if barrier != Barrier::Undeclared => Err(barrier),
            _ => Ok(()),
        }
    }

    /// For connecting to a socket, and for giving it another name.
    pub fn judge_socket(&self, path: &Path) -> Result<(), Barrier> {
        let leads_out = within(&self.socket_folders, path).is_some() || has_name_of_outward_socket(path);
        let is_granted = self.is_free(path) || self.write.iter().any(|grant| grant == path);
        match self.judge(path, Need::Write) {
            Err(Barrier::Never) => Err(Barrier::Never),
            _ if leads_out && !is_granted => Err(Barrier::Hidden(path.to_owned())),
            judged => judged,
        }
    }

    /// Whether no rule on names holds there.
    pub fn is_free(&self, path: &Path) -> bool {
        self.is_own(path) || within(&self.allow, path).is_some()
    }

    pub fn is_own(&self, path: &Path) -> bool {
        let is_only_passage =
            |own: &&PathBuf| within(&self.passages, path).is_some_and(|way| is_above(own, way));
        within(&self.own, path).is_some_and(|own| !is_only_passage(&own))
    }

    /// The places that cannot be read although what holds them might be.
    pub fn unreadable(&self) -> impl Iterator<Item = &PathBuf> {
        let all = self.protected.never.iter().chain(&self.hidden);
        all.filter(|place| self.judge_one(place, Need::Read).is_err())
    }

    pub fn is_in_code(&self, path: &Path) -> bool {
        self.is_in_package(path) || within(&self.code, path).is_some()
    }

    fn is_in_package(&self, path: &Path) -> bool {
        self.package.as_ref().is_some_and(|package| covers(package, path))
    }

    fn judge_one(&self, path: &Path, need: Need) -> Result<(), Barrier> {
        let is_data = || need < Need::MoveTree && is_data_file(path);
        if self.is_own(path) || self.is_in_package(path) && (need == Need::Read || is_data()) {
            return Ok(());
        }
        let Protected { never, sealed } = &self.protected;
        let holds =
            |places: &[PathBuf]| need >= Need::Move && places.iter().any(|place| is_above(path, place));
        let own_code = within(&self.code, path);
        let is_sealed = need > Need::Read && within(sealed, path).is_some() && own_code.is_none();
        if within(never, path).is_some() || is_sealed || holds(never) || holds(sealed) {
            return Err(Barrier::Never);
        }
        if within(&self.allow, path).is_some() {
            return Ok(());
        }
        let grants = [within(&self.write, path), within(&self.read, path).filter(|_| need == Need::Read)];
        let is_lifted = |place: &Path| grants.iter().flatten().any(|grant| covers(place, grant));
        if let Some(place) = within(&self.hidden, path).filter(|place| !is_lifted(place))
            && own_code.is_none_or(|code| !covers(place, code))
        {
            return Err(Barrier::Hidden(place.clone()));
        }
        if own_code.is_some() && (need == Need::Read || is_data()) {
            return Ok(());
        }
        if let Some(place) = self.read_only_place(path, need).filter(|place| !is_lifted(place)) {
            return Err(Barrier::ReadOnly(place));
        }
        let wanted = if need == Need::Read { Access::Read } else { Access::Write };
        if grants != [None, None] || self.elsewhere >= wanted { Ok(()) } else { Err(Barrier::Undeclared) }
    }

    fn holds_outward_sockets(&self, folder: &Path) -> bool {
        within(&self.socket_folders, folder).is_some()
            || folder.parent() == Some(Path::new("/tmp")) && has_name_of_outward_socket(folder)
    }

    fn read_only_place(&self, path: &Path, need: Need) -> Option<PathBuf> {
        if need == Need::Read {
            return None;
        }
        let is_source =
            within(&self.sources, path).is_some() && (need == Need::MoveTree || is_source_file(path));
        let leads_to_one = || {
            let mut places =
                [&self.hidden, &self.read_only, &self.code, &self.sources, &self.socket_folders, &self.allow]
                    .into_iter()
                    .flatten();
            need >= Need::Move && places.any(|place| is_above(path, place))
                || need == Need::MoveTree
                    && (is_within_git(path) || is_way_to_protected(path) || self.holds_outward_sockets(path))
        };
        protected_part(path)
            .or_else(|| within(&self.code, path).or(within(&self.read_only, path)).cloned())
            .or_else(|| (is_source || leads_to_one()).then(|| path.to_owned()))
    }
}
