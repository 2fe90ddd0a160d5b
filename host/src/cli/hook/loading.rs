//! The skills, commands and subagents that Claude Code loads by name, and what those load in turn.
//!
//! Where several bear a name, all of them count, since the client may load any.

use crate::manage::skills::folders;
use crate::manage::skills::folders::{PromptFile, PromptKind};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// What a subagent is when the call names none. A file can take its place too.
pub const DEFAULT_SUBAGENT: &str = "general-purpose";

/// Everything under some roots.
pub struct Installed(Vec<Loadable>);

struct Loadable {
    /// What is scanned and reviewed: its own folder or file, or its plugin's folder.
    unit: PathBuf,
    is_subagent: bool,
    names: Vec<String>,
    /// What its front matter loads with it.
    skills: Vec<String>,
    subagent: Option<String>,
}

impl Installed {
    pub fn under<'a>(roots: impl Iterator<Item = &'a PathBuf>) -> Self {
        let mut loadables = Vec::new();
        for unit in roots.flat_map(|root| folders::installed(root)) {
            let inside_plugin =
                ["skills", "commands", "agents"].iter().flat_map(|part| folders::installed(&unit.join(part)));
            loadables.extend(inside_plugin.chain([unit.clone()]).map(|path| Loadable::read(&path, &unit)));
        }
        Self(loadables)
    }

    /// `name` may have a plugin's or a folder's name before it, as in `tools:pdf`.
    pub fn loaded_by_skill(&self, name: &str) -> BTreeSet<PathBuf> {
        self.with_followers(self.skills_named(name))
    }

    pub fn loaded_by_subagent(&self, name: &str) -> BTreeSet<PathBuf> {
        self.with_followers(self.subagents_named(name))
    }

    pub fn loaded_by_any_subagent(&self) -> BTreeSet<PathBuf> {
        self.with_followers(self.picked(|loadable| loadable.is_subagent))
    }

    fn skills_named(&self, name: &str) -> Vec<usize> {
        let (owner, own) = name.rsplit_once(':').unwrap_or((name, name));
        let plugin = owner.split(':').next().unwrap_or(owner);
        self.picked(|loadable| {
            !loadable.is_subagent
                && loadable
                    .names
                    .iter()
                    .any(|known| last_part(known) == own || known == owner || known == plugin)
        })
    }

    /// The client ignores letter case, spaces, `-` and `_` in a subagent's name.
    fn subagents_named(&self, name: &str) -> Vec<usize> {
        let folded = |name: &str| {
            last_part(name).to_lowercase().replace(|c: char| c.is_whitespace() || c == '-' || c == '_', "")
        };
        let plugin = name.split_once(':').map(|(plugin, _)| plugin);
        self.picked(|loadable| match loadable.is_subagent {
            true => loadable.names.iter().any(|known| folded(known) == folded(name)),
            false => loadable.names.iter().any(|known| Some(known.as_str()) == plugin),
        })
    }

    fn picked(&self, picks: impl Fn(&Loadable) -> bool) -> Vec<usize> {
        (0..self.0.len()).filter(|index| picks(&self.0[*index])).collect()
    }

    fn with_followers(&self, mut waiting: Vec<usize>) -> BTreeSet<PathBuf> {
        let mut reached = BTreeSet::new();
        while let Some(index) = waiting.pop() {
            if reached.insert(index) {
                let loadable = &self.0[index];
                waiting.extend(loadable.skills.iter().flat_map(|name| self.skills_named(name)));
                waiting.extend(loadable.subagent.iter().flat_map(|name| self.subagents_named(name)));
            }
        }
        reached.into_iter().map(|index| self.0[index].unit.clone()).collect()
    }
}

impl Loadable {
    fn read(path: &Path, unit: &Path) -> Self {
        let front = folders::front_matter(path).unwrap_or_default();
        let kind = PromptFile::at(path).filter(|_| path.is_file()).map(|file| file.kind);
        let declared = front.name.filter(|_| kind != Some(PromptKind::Command));
        // The client reads front matter more leniently than YAML does, so the file's own name counts too.
        let stem =
            path.file_stem().filter(|_| kind.is_some()).map(|stem| stem.to_string_lossy().into_owned());
        Self {
            unit: unit.to_owned(),
            is_subagent: kind == Some(PromptKind::Subagent),
            names: declared.into_iter().chain(stem).chain([folders::name_of(path)]).collect(),
            skills: front.preloaded_skills,
            subagent: front.subagent.or(front.forks.then(|| DEFAULT_SUBAGENT.to_owned())),
        }
    }
}

fn last_part(name: &str) -> &str {
    name.rsplit(':').next().unwrap_or(name).trim()
}
