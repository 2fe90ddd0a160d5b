//! Slash commands and subagents: single Markdown files that give a model orders, as a skill's folder does.

use super::{front_matter, read_bounded};
use callgate_core::skill::{Content, Part};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq)]
pub enum PromptKind {
    Command,
    Subagent,
}

pub struct PromptFile {
    pub kind: PromptKind,
    pub path: PathBuf,
    /// Its path below `commands` or `agents`, as in `git:commit`.
    place: String,
}

impl PromptFile {
    /// None unless it is a Markdown file within a `commands` or an `agents` folder.
    pub fn at(path: &Path) -> Option<Self> {
        let kind_of = |folder: &Path| match folder.file_name()?.to_str()? {
            "commands" => Some(PromptKind::Command),
            "agents" => Some(PromptKind::Subagent),
            _ => None,
        };
        let stem = is_markdown(path).then(|| path.with_extension(""))?;
        let mut homes = stem.ancestors().skip(1).filter_map(|folder| Some((folder, kind_of(folder)?)));
        let of_claude = homes
            .clone()
            .find(|(folder, _)| folder.parent().is_some_and(|parent| parent.ends_with(".claude")));
        let (folder, kind) = of_claude.or_else(|| homes.next())?;
        let place = stem.strip_prefix(folder).ok()?.to_string_lossy().replace('/', ":");
        Some(Self { kind, path: path.to_owned(), place })
    }

    /// A command is named by its path, and a subagent by its front matter.
    pub fn name(&self) -> String {
        let declared = (self.kind == PromptKind::Subagent).then(|| front_matter(&self.path)?.name).flatten();
        declared.unwrap_or_else(|| self.place.clone())
    }
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("md"))
}

/// `path` has no links left in it. Reviewers can read what is stored, so a link must not bring in another kind of file.
pub(crate) fn read(path: &Path) -> Content {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if !is_markdown(path) || !path.is_file() {
        return Content::unreadable(&name, "it is not a Markdown file");
    }
    match read_bounded(path) {
        Ok(bytes) => Content { parts: vec![Part::of_file(&name, bytes)], ..Content::default() },
        Err(error) => Content::unreadable(&name, error),
    }
}
