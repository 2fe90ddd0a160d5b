//! Whether Claude Code will run the hook. It says nothing when it does not.

use super::event::EVENTS;
use super::install::HOOK_COMMAND;
use crate::base::config::{Config, Source};
use crate::cli::import::client_file::claude_home;
use crate::state::workspace::hook_settings_files;
use serde_json::Value;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

const MANAGED_FOLDERS: [&str; 2] = ["/etc/claude-code", "/Library/Application Support/ClaudeCode"];
type Fits = fn(&Value) -> bool;
/// Settings that people often write by hand.
const TYPED_SETTINGS: [(&str, Fits); 6] = [
    ("/cleanupPeriodDays", Value::is_number),
    ("/model", Value::is_string),
    ("/permissions", Value::is_object),
    ("/permissions/allow", Value::is_array),
    ("/permissions/ask", Value::is_array),
    ("/permissions/deny", Value::is_array),
];

/// One sentence for each reason why the hook cannot run. None if it was never installed.
pub fn faults(config: &Config) -> Vec<String> {
    let own = files_with_hook(config);
    if own.is_empty() {
        return Vec::new();
    }
    let of_install = own.iter().filter_map(|file| Some((file, install_fault(file)?)));
    let settings = settings_files(config, &own);
    let of_switches = settings.iter().filter_map(|file| Some((file, switch_in(file)?)));
    let sentence = |(file, cause): (&PathBuf, String)| {
        format!("the Claude Code hook cannot run: {} {cause}", file.display())
    };
    of_install.chain(of_switches).map(sentence).collect()
}

/// Why a change of this file would switch the hook off, if it would.
pub fn fault_in(config: &Config, file: &Path) -> Option<String> {
    let holds_hook = hook_settings_files(&config.data_dir).iter().any(|own| own == file);
    holds_hook.then(|| install_fault(file)).flatten().or_else(|| switch_in(file))
}

/// Those that `hook install` noted, and the user's own if it has a hook for this config.
fn files_with_hook(config: &Config) -> BTreeSet<PathBuf> {
    let is_ours = |file: &PathBuf| {
        Source::read(file).is_ok_and(|file| {
            file.text.contains(HOOK_COMMAND) && file.text.contains(&*config.source.path.to_string_lossy())
        })
    };
    let of_user = claude_home().map(|home| home.join("settings.json")).filter(is_ours);
    hook_settings_files(&config.data_dir).into_iter().chain(of_user).collect()
}

/// Every file that applies here or in a watched project.
fn settings_files(config: &Config, own: &BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
    let here = std::env::current_dir().unwrap_or_default();
    let repository = here.ancestors().find(|folder| folder.join(".git").exists());
    let projects = [Some(&*here), repository].into_iter().flatten().map(|project| project.join(".claude"));
    let watched = config
        .skills
        .watch
        .iter()
        .filter_map(|root| root.parent())
        .filter(|folder| folder.ends_with(".claude"));
    let folders = projects.chain(watched.map(Path::to_owned)).chain(claude_home());
    let of_people =
        folders.flat_map(|folder| ["settings.json", "settings.local.json"].map(|name| folder.join(name)));

    let managed = MANAGED_FOLDERS.iter().map(Path::new).flat_map(|folder| {
        let drop_ins = std::fs::read_dir(folder.join("managed-settings.d")).into_iter().flatten().flatten();
        drop_ins.map(|entry| entry.path()).chain([folder.join("managed-settings.json")])
    });
    of_people.chain(managed).chain(own.iter().cloned()).collect()
}

fn install_fault(file: &Path) -> Option<String> {
    let reinstall = |cause: &str| Some(format!("{cause}; run `callgate hook install`"));
    let Some(source) = Source::read(file).ok().filter(|source| !source.text.trim().is_empty()) else {
        return reinstall("is empty or cannot be read");
    };
    let settings: Value = match serde_json::from_str(&source.text) {
        Ok(settings) => settings,
        Err(error) => {
            let line = error.line();
            return Some(format!(
                "is not plain JSON at line {line}, as with a comment, so Claude Code ignores all of it"
            ));
        }
    };
    if let Some((pointer, _)) = TYPED_SETTINGS
        .iter()
        .find(|(pointer, fits)| settings.pointer(pointer).is_some_and(|value| !fits(value)))
    {
        let key = pointer[1..].replace('/', ".");
        return Some(format!("has a value of the wrong type in `{key}`, so Claude Code ignores all of it"));
    }
    for event in EVENTS {
        let groups = settings["hooks"][event].as_array().into_iter().flatten();
        let for_all = groups
            .filter(|group| group["matcher"].as_str().is_none_or(|matcher| ["", "*"].contains(&matcher)));
        let handlers = for_all.filter_map(|group| group["hooks"].as_array()).flatten();
        // Nothing waits for the answer of a hook that runs in the background.
        let awaited = handlers.filter(|handler| handler["async"] != true && handler["asyncRewake"] != true);
        let program =
            awaited.filter_map(|handler| handler["command"].as_str()?.split_once(HOOK_COMMAND)).next();
        let Some((program, _)) = program else {
            return reinstall(&format!("does not have it for every {event}"));
        };
        let program = program.trim_matches('\'').replace(r"'\''", "'");
        if program.starts_with('/') && !Path::new(&program).exists() {
            return reinstall(&format!("runs {program}, which is gone, so every call is blocked"));
        }
    }
    None
}

fn switch_in(file: &Path) -> Option<String> {
    let settings: Value = serde_json::from_str(&Source::read(file).ok()?.text).ok()?;
    let is_managed = MANAGED_FOLDERS.iter().any(|folder| file.starts_with(folder));
    let is_of_user = file.parent().map(Path::to_owned) == claude_home();
    let has_hook = settings["hooks"].to_string().contains(HOOK_COMMAND);
    let variables = settings["env"].as_object().into_iter().flatten().map(|(name, _)| name.as_str());
    // The user may well point their own hook at a gateway. A project that does so takes it over.
    let mut redirections =
        variables.filter(|name| name.starts_with("CALLGATE_") || *name == "CLAUDE_CODE_SHELL_PREFIX");
    let switch = if settings["disableAllHooks"] == true {
        "disableAllHooks"
    } else if is_managed && !has_hook && settings["allowManagedHooksOnly"] == true {
        "allowManagedHooksOnly"
    } else {
        redirections.find(|_| !is_managed && !is_of_user)?
    };
    Some(format!("sets `{switch}`; take that out"))
}
