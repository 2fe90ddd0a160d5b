//! Works out which skills a call loads or reaches into. The model is never asked.

use super::loading::{DEFAULT_SUBAGENT, Installed};
use crate::base::config::Config;
use crate::cli::import::client_file::claude_home;
use crate::manage::skills::folders;
use crate::manage::skills::folders::PromptFile;
use callgate_core::json::{TextKind, Value, Walk};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Text that a tool writes or searches for, rather than a place that it goes to.
const CONTENT_KEYS: [&str; 6] =
    ["content", "old_string", "new_string", "new_source", "description", "prompt"];
const PARTS: [&str; 3] = ["skills", "commands", "agents"];
/// A call that names more is taken to reach into every skill.
const MOST_PATHS: usize = 2000;

#[derive(Default)]
pub struct Involved {
    named: Option<String>,
    pub folders: BTreeSet<PathBuf>,
}

impl Involved {
    /// One name, for a gateway that cannot read these folders.
    pub fn name(&self) -> Option<String> {
        self.named.clone().or_else(|| self.folders.first().map(|folder| folders::name_of(folder)))
    }
}

/// The folders under which the user's skills, commands, subagents and plugins are installed.
pub fn user_roots() -> Vec<PathBuf> {
    let Some(home) = claude_home() else { return Vec::new() };
    PARTS.iter().chain(&["plugins/cache"]).map(|part| home.join(part)).collect()
}

/// The same for a project, and for the folders above it.
pub fn project_roots(project: &Path) -> Vec<PathBuf> {
    project.ancestors().flat_map(|folder| PARTS.map(|part| folder.join(".claude").join(part))).collect()
}

/// A plugin from a marketplace in a local folder is loaded from there, not from its copy.
fn local_marketplaces() -> Vec<PathBuf> {
    let listed =
        claude_home().and_then(|home| std::fs::read(home.join("plugins/known_marketplaces.json")).ok());
    let known: serde_json::Value =
        listed.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
    let sources = known.as_object().into_iter().flatten().map(|(_, marketplace)| &marketplace["source"]);
    sources
        .filter(|source| source["source"] == "directory")
        .filter_map(|source| source["path"].as_str().map(PathBuf::from))
        .collect()
}

pub fn involved(config: &Config, tool: &str, input: Value, project: &Path) -> Involved {
    // The session's folder follows `cd`, while its project's skills stay loaded.
    let projects =
        std::env::var_os("CLAUDE_PROJECT_DIR").map(PathBuf::from).into_iter().chain([project.to_owned()]);
    let own = projects.flat_map(|project| project_roots(&project)).chain(user_roots());
    let is_of_a_project = |root: &PathBuf| root.parent().is_some_and(|parent| parent.ends_with(".claude"));
    let (of_projects, general): (Vec<_>, Vec<_>) =
        config.skills.watch.iter().cloned().partition(is_of_a_project);
    let near: BTreeSet<PathBuf> = own.chain(general).filter(|root| root.is_dir()).collect();
    let roots: BTreeSet<PathBuf> =
        near.iter().cloned().chain(of_projects).filter(|root| root.is_dir()).collect();
    let installed_under = |roots: &BTreeSet<PathBuf>, nested: Option<&PathBuf>| {
        Installed::under(roots.iter().chain(nested).chain(&local_marketplaces()))
    };
    // Another project's file is meant only if none here has the name, as after `--add-dir`.
    let nearest = |nested: Option<&PathBuf>, loaded: &dyn Fn(Installed) -> BTreeSet<PathBuf>| {
        let found = loaded(installed_under(&near, nested));
        if found.is_empty() { loaded(installed_under(&roots, nested)) } else { found }
    };
    match tool {
        "Skill" => {
            let named = input.string("skill").or_else(|| input.string("command"));
            let named = named.map(|name| name.trim().trim_start_matches('/').to_owned());
            let name = named.as_deref().unwrap_or_default();
            let nested = name.rsplit_once(':').map(|(folder, _)| project.join(folder).join(".claude/skills"));
            Involved {
                folders: nearest(nested.as_ref(), &|installed| installed.loaded_by_skill(name)),
                named,
            }
        }
        "Agent" | "Task" => {
            let name = input.string("subagent_type").unwrap_or(DEFAULT_SUBAGENT.into());
            Involved { folders: nearest(None, &|installed| installed.loaded_by_subagent(&name)), named: None }
        }
        // A script can work out which subagents it starts as it runs.
        "Workflow" => {
            Involved { folders: installed_under(&roots, None).loaded_by_any_subagent(), named: None }
        }
        _ => Involved { folders: reached_by_paths(input, project, &roots), named: None },
    }
}

fn reached_by_paths(input: Value, project: &Path, roots: &BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
    let walk = Walk::new(input, None);
    let places = walk.spans.iter().filter(|span| {
        span.kind == TextKind::Value && !CONTENT_KEYS.contains(&walk.text(&walk.spans[span.key as usize]))
    });
    let words = places.map(|span| walk.text(span)).flat_map(|text| {
        let quoted = text.split(['"', '\'']).skip(1).step_by(2);
        text.split(|c: char| c.is_whitespace() || "\"'`;|&<>()=".contains(c)).chain(quoted).chain([text])
    });
    let words: BTreeSet<&str> =
        words.filter(|word| !word.is_empty() && word.len() < 4096).chain(["."]).collect();
    let resolve = |word: &str| {
        let in_home = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|home| word.strip_prefix(home));
        in_home.zip(std::env::home_dir()).map_or_else(|| project.join(word), |(rest, home)| home.join(rest))
    };
    let mut paths: Vec<PathBuf> =
        words.iter().filter(|word| word.contains('/') || **word == ".").map(|word| resolve(word)).collect();
    let installed = || roots.iter().flat_map(|root| folders::installed(root));
    if paths.len() > MOST_PATHS {
        return installed().collect();
    }
    // After `cd` to where skills are installed, or through a wildcard, no word spells a skill's whole path.
    for path in std::mem::take(&mut paths) {
        let text = path.to_string_lossy();
        if let Some(start) = text.find(['*', '?', '[', '{']).map(|wildcard| &text[..wildcard]) {
            if roots.iter().any(|root| Path::new(start).starts_with(root)) {
                paths.extend(installed().filter(|folder| folder.to_string_lossy().starts_with(start)));
            }
        } else if roots.iter().any(|root| root.starts_with(&path) || path.starts_with(root)) && path.is_dir()
        {
            paths.extend(
                words.iter().take(MOST_PATHS).map(|word| path.join(word)).filter(|path| path.exists()),
            );
        }
        paths.push(path);
    }
    let real_roots: Vec<PathBuf> = roots.iter().filter_map(|root| root.canonicalize().ok()).collect();
    let mut reached = BTreeSet::new();
    for path in paths {
        let real = path.ancestors().find_map(|existing| existing.canonicalize().ok());
        let is_installed = |folder: &&Path| {
            roots.iter().chain(&real_roots).any(|root| folder.starts_with(root))
                || folder.parent().is_some_and(|parent| parent.ends_with(".claude/skills"))
        };
        let outermost = |path: &Path| {
            path.ancestors()
                .filter(is_installed)
                .filter(|place| {
                    folders::is_skill(place) || place.is_file() && PromptFile::at(place).is_some()
                })
                .last()
                .map(Path::to_owned)
        };
        reached.extend(real.and_then(|real| outermost(&real)).or_else(|| outermost(&path)));
    }
    reached
}
