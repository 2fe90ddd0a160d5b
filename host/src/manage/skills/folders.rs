//! Skills and plugins as folders on disk, and commands and subagents as files.

mod prompt_file;

use crate::base::config::{Source, watch};
use callgate_core::digest::Digest;
use callgate_core::skill::scan::{FrontMatter, salvage};
use callgate_core::skill::{Content, Kind, Part, PartKind};
pub use prompt_file::{PromptFile, PromptKind};
use std::io::Read;
use std::path::{Path, PathBuf};
use walkdir::{DirEntry, WalkDir};

const MOST_FILES: usize = 5000;
const MOST_BYTES: u64 = 64 << 20;
const SEARCH_DEPTH: usize = 8;
/// What tools generate in a folder. It is neither scanned nor pinned.
const GENERATED: [&str; 6] = [".git", "node_modules", "__pycache__", ".venv", ".DS_Store", ".in_use"];
const MANIFESTS: [&str; 4] =
    ["callgate-skill.yaml", "callgate-skill.yml", "callgate-skill.json", "callgate-skill.toml"];
const PLUGIN_MANIFEST: &str = ".claude-plugin/plugin.json";

/// Whether a folder is a skill or a plugin.
pub fn is_skill(folder: &Path) -> bool {
    folder.join(PLUGIN_MANIFEST).is_file() || in_any_case(folder, "SKILL.md").is_some()
}

fn in_any_case(folder: &Path, name: &str) -> Option<PathBuf> {
    let entries = std::fs::read_dir(folder).ok()?.flatten();
    entries.filter(|entry| entry.file_name().eq_ignore_ascii_case(name)).map(|entry| entry.path()).min()
}

/// Every skill and plugin at or below a folder, and the files that belong to none of them.
pub fn discover(root: &Path) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let mut skills = Vec::new();
    let mut files = Vec::new();
    let mut entries = walk(root, SEARCH_DEPTH);
    while let Some(entry) = entries.next() {
        match entry {
            Ok(entry) if entry.file_type().is_dir() && is_skill(entry.path()) => {
                skills.push(entry.into_path());
                entries.skip_current_dir();
            }
            Ok(entry) if entry.file_type().is_file() => files.push(entry.into_path()),
            _ => {}
        }
    }
    (skills, files)
}

/// Every skill, plugin, command and subagent at or below a folder.
pub fn installed(root: &Path) -> Vec<PathBuf> {
    let (skills, files) = discover(root);
    // What lies above the root says nothing of its files.
    let is_prompt = |file: &PathBuf| {
        PromptFile::at(file.strip_prefix(root.parent().unwrap_or(root)).unwrap_or(file)).is_some()
    };
    skills.into_iter().chain(files.into_iter().filter(is_prompt)).collect()
}

/// A command's or subagent's name, a plugin's from its manifest, or else the folder's own.
pub fn name_of(folder: &Path) -> String {
    if let Some(file) = PromptFile::at(folder).filter(|_| folder.is_file()) {
        return file.name();
    }
    let manifest = read_regular(&folder.join(PLUGIN_MANIFEST))
        .and_then(|manifest| manifest.parse::<serde_json::Value>().ok());
    let name = manifest.and_then(|manifest| Some(manifest["name"].as_str()?.to_owned()));
    name.unwrap_or_else(|| folder.file_name().unwrap_or_default().to_string_lossy().into_owned())
}

/// Of a file, or of a folder's `SKILL.md`.
pub fn front_matter(path: &Path) -> Option<FrontMatter> {
    let file = if path.is_dir() { in_any_case(path, "SKILL.md")? } else { path.to_owned() };
    let bytes = file.is_file().then(|| read_bounded(&file).ok())??;
    let text = String::from_utf8_lossy(&bytes);
    let text = callgate_core::text::without_bom(&text);
    Some(FrontMatter::read(text).unwrap_or_else(|_| salvage(text)))
}

/// Differs whenever any of the folder's files might.
pub fn stamp(folder: &Path) -> Digest {
    let files =
        walk(folder, usize::MAX).flatten().filter(|entry| !entry.file_type().is_dir()).take(MOST_FILES + 1);
    Digest::of_parts(files.map(|entry| format!("{:?} {:?}", entry.path(), watch::stamp(entry.path()))))
}

/// Never fails: what cannot be read becomes a part that the scanner holds the skill for.
pub fn read(folder: &Path) -> Content {
    if !folder.is_dir() {
        return prompt_file::read(folder);
    }
    let manifest = MANIFESTS.iter().filter_map(|name| in_any_case(folder, name)).find(|path| path.is_file());
    let root = folder.canonicalize().unwrap_or_default();
    let is_inside = |path: &Path| path.canonicalize().is_ok_and(|path| path.starts_with(&root));
    let mut content =
        manifest.filter(|path| is_inside(path)).map(|path| read_manifest(&path).1).unwrap_or_default();
    if folder.join(PLUGIN_MANIFEST).is_file() {
        content.kind = Kind::Plugin;
    }
    let mut bytes = 0;
    for entry in
        walk(folder, usize::MAX).filter(|entry| !entry.as_ref().is_ok_and(|entry| entry.file_type().is_dir()))
    {
        let path =
            entry.as_ref().map_or_else(|error| error.path().unwrap_or(folder), DirEntry::path).to_owned();
        let name = path.strip_prefix(folder).unwrap_or(&path).to_string_lossy().into_owned();
        bytes += path.metadata().map_or(0, |file| file.len());
        if content.parts.len() >= MOST_FILES || bytes > MOST_BYTES {
            let cause = format!("the skill has more than {MOST_FILES} files or {} MiB", MOST_BYTES >> 20);
            content.parts.push(Part::new(PartKind::Unreadable, name, cause));
            break;
        }
        let read = match entry {
            Ok(entry) if entry.file_type().is_file() => match read_bounded(&path) {
                Ok(bytes) if is_inside(&path) => Ok(bytes),
                // Reviewers can read what is stored, so a link must not bring in a file from elsewhere.
                Ok(bytes) => {
                    Err(format!("it links to a file outside the skill, with digest {}", Digest::of(&bytes)))
                }
                Err(error) => Err(error.to_string()),
            },
            Ok(_) => Err("it is not a regular file".to_owned()),
            Err(error) => {
                Err(error.io_error().map_or_else(|| "its links form a loop".to_owned(), ToString::to_string))
            }
        };
        content.parts.push(read.map_or_else(
            |cause| Part::new(PartKind::Unreadable, &name, cause),
            |bytes| Part::of_file(&name, bytes),
        ));
    }
    content
}

/// Opening a pipe would wait for ever.
fn read_regular(path: &Path) -> Option<Source> {
    path.is_file().then(|| Source::read(path).ok())?
}

/// Some files hold more than their stated size.
fn read_bounded(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MOST_BYTES).read_to_end(&mut bytes).map(|_| bytes)
}

/// A manifest file's name for its skill, and its content.
pub fn read_manifest(path: &Path) -> (Option<String>, Content) {
    let parsed = Source::read(path).and_then(|source| source.parse()).map_err(|error| error.summary);
    let unreadable =
        |cause| (None, Content::unreadable(&path.file_name().unwrap_or_default().to_string_lossy(), cause));
    parsed
        .and_then(|manifest| Content::of_manifest(manifest).map_err(|error| error.to_string()))
        .unwrap_or_else(unreadable)
}

fn walk(root: &Path, depth: usize) -> walkdir::FilterEntry<fn(&DirEntry) -> bool> {
    let is_kept: fn(&DirEntry) -> bool =
        |entry| entry.depth() == 0 || !GENERATED.iter().any(|name| entry.file_name() == *name);
    WalkDir::new(root)
        .follow_links(true)
        .max_depth(depth)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_kept)
}
