//! What a file's name says about it, wherever it lies.

use std::path::{Path, PathBuf};

/// What agents and editors run when they open a project.
pub const PROJECT_SETTINGS: &str = ".mcp.json .npmrc opencode.json .opencode .husky .githooks \
    .claude/settings.json .claude/settings.local.json .claude/hooks .claude/skills .claude/commands .claude/agents \
    .claude/plugins .agents/skills .codex/config.toml .codex/hooks.json .codex/skills .codex/rules \
    .cursor/mcp.json .cursor/hooks.json .cursor/hooks .cursor/skills .cursor/commands \
    .gemini/settings.json .gemini/extensions .gemini/commands .gemini/skills .github/hooks .github/skills \
    .vscode/mcp.json .vscode/settings.json .vscode/tasks.json .windsurf/hooks.json .zed/settings.json";
/// What makes git run something, or read another config.
pub const GIT_SETTINGS: &str = "hooks config commondir config.worktree git-rebase-todo";
/// The folders in `.git` that hold those, beside itself.
const GIT_NESTS: &str = "modules worktrees rebase-merge";
const SOURCE_ENDINGS: &str =
    "js mjs cjs jsx ts mts cts tsx node wasm py pyc pyz pth so rb php pl lua sh bash jar dll";
/// Some servers keep their state beside their code. No runtime loads these as code.
const DATA_ENDINGS: &str = "jsonl ndjson csv log tmp db db-wal db-shm db-journal sqlite sqlite-wal sqlite-shm \
    sqlite-journal sqlite3 sqlite3-wal sqlite3-shm sqlite3-journal";
/// What the memory server's older versions call theirs.
const DATA_NAME: &str = "memory.json";
const DATABASE_ENDINGS: &str = "db sqlite sqlite3";
const COMPANION_ENDINGS: [&str; 3] = ["-journal", "-wal", "-shm"];
const COPY_MARKS: [&str; 9] = [".bak", ".backup", ".tmp", ".lock", ".orig", ".old", ".new", ".save", ".swp"];

/// Letter case does not count, since some file systems ignore it.
fn is_among(name: &str, names: &str) -> bool {
    names.split_ascii_whitespace().any(|known| known.eq_ignore_ascii_case(name))
}

fn has_ending(path: &Path, endings: &str) -> bool {
    path.extension().and_then(|ending| ending.to_str()).is_some_and(|ending| is_among(ending, endings))
}

pub fn is_source_file(path: &Path) -> bool {
    // Node takes a file with no ending before a script of that name.
    let hides_script = || path.extension().is_none() && !path.is_dir() && path.with_extension("js").exists();
    has_ending(path, SOURCE_ENDINGS) || path.ends_with("package.json") || hides_script()
}

pub fn is_data_file(path: &Path) -> bool {
    has_ending(path, DATA_ENDINGS) || path.ends_with(DATA_NAME)
}

/// The files that SQLite keeps beside a database.
pub fn companions_of(file: &Path) -> Vec<PathBuf> {
    let beside = |ending| PathBuf::from(format!("{}{ending}", file.display()));
    COMPANION_ENDINGS.iter().filter(|_| has_ending(file, DATABASE_ENDINGS)).map(beside).collect()
}

/// The file of which this is an editor's draft or backup.
pub fn original_of(path: &Path) -> Option<PathBuf> {
    let name = path.file_name()?.to_str()?;
    let marked = COPY_MARKS.iter().filter_map(|mark| name.find(mark)).filter(|at| *at > 0).min();
    let original = marked.map(|at| &name[..at]).or(name.strip_suffix('~'))?;
    let original = original.strip_prefix('.').filter(|_| name.ends_with(".swp")).unwrap_or(original);
    (!["", ".", ".."].contains(&original)).then(|| path.with_file_name(original))
}

/// The start of a path that names a project's or a repository's settings.
pub fn protected_part(path: &Path) -> Option<PathBuf> {
    let names: Vec<_> = path.iter().map(|name| name.to_string_lossy()).collect();
    let end = (0..names.len()).find_map(|at| {
        let name = &*names[at];
        let is_bare = name.ends_with(".git") && at + 1 < names.len();
        if let Some(length) =
            git_setting(&names[at + 1..]).filter(|_| is_bare || name.eq_ignore_ascii_case(".git"))
        {
            return Some(at + 1 + length);
        }
        // This file makes any folder a repository, whose config git then reads.
        if name == "HEAD" && at + 1 == names.len() && !is_within_git(path) {
            return Some(at + 1);
        }
        let is_pair = |next| name.starts_with('.') && is_among(&format!("{name}/{next}"), PROJECT_SETTINGS);
        (is_among(name, PROJECT_SETTINGS).then_some(at + 1))
            .or(names.get(at + 1).is_some_and(is_pair).then_some(at + 2))
    });
    end.map(|end| path.iter().take(end).collect())
}

/// How many of the names after `.git` lead to a setting. `.git` itself is one, since a file there names another folder.
fn git_setting(names: &[impl AsRef<str>]) -> Option<usize> {
    let Some(first) = names.first() else { return Some(0) };
    let depth = if is_among(first.as_ref(), GIT_NESTS) { names.len() } else { 1 };
    names[..depth].iter().position(|name| is_among(name.as_ref(), GIT_SETTINGS)).map(|at| at + 1)
}

pub fn is_within_git(path: &Path) -> bool {
    let is_bare = |folder: &Path| {
        folder.extension().is_some_and(|ending| ending == "git") && folder.join("HEAD").exists()
    };
    path.iter().any(|name| name.eq_ignore_ascii_case(".git")) || path.ancestors().any(is_bare)
}

/// Whether a folder of this name could hold a project's settings.
pub fn is_way_to_protected(path: &Path) -> bool {
    let mut folders = PROJECT_SETTINGS.split_ascii_whitespace().filter_map(|setting| setting.split_once('/'));
    path.file_name().is_some_and(|name| folders.any(|(folder, _)| name.eq_ignore_ascii_case(folder)))
}
