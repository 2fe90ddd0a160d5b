//! Whether two clients' entries are one server. Under two names, it would escape the rules for one of them.

use crate::base::config::{Isolation, ServerConfig};
use std::path::Path;

/// Claude Code gives it to every server, and other clients to none.
const PROJECT_VARIABLE: &str = "CLAUDE_PROJECT_DIR";
/// These run a package by its name, whichever folder they start in.
const PACKAGE_RUNNERS: [&str; 6] = ["npx", "bunx", "pnpx", "uvx", "pipx", "docker"];

/// The one config that serves both, if there is one.
pub fn shared_form(known: &ServerConfig, new: &ServerConfig) -> Option<ServerConfig> {
    let is_of_folder = |field: &str| field == "/cwd" || field.strip_prefix("/env/") == Some(PROJECT_VARIABLE);
    let without_folder = |server| ServerConfig::templates(server).filter(|(field, _)| !is_of_folder(field));
    if !without_folder(known).eq(without_folder(new)) {
        return None;
    }
    let mut shared = known.clone();
    let variables = [known, new].map(|server| server.env.get(PROJECT_VARIABLE));
    if known.cwd != new.cwd {
        if !runs_in_any_project(known) || !runs_in_any_project(new) {
            return None;
        }
        shared.cwd = None;
    }
    if variables[0] != variables[1] && variables[1].is_some()
        || shared.cwd != known.cwd && variables[0].is_some()
    {
        let project = shared.cwd.as_ref().and(variables[1]).map_or("${project}", String::as_str);
        shared.env.insert(PROJECT_VARIABLE.to_owned(), project.to_owned());
    }
    if known.isolation == Isolation::Shared && new.isolation == Isolation::Project {
        shared.isolation = Isolation::Project;
    }
    if shared.isolation == Isolation::Project {
        shared.roots = shared.roots.or(new.roots);
    }
    Some(shared)
}

/// Whether its folder is only the project that its entry belongs to, and holds none of its code.
fn runs_in_any_project(server: &ServerConfig) -> bool {
    let Some(folder) = server.cwd.as_deref().map(Path::new) else { return true };
    let is_project = [".mcp.json", ".cursor", ".vscode", ".codex", ".gemini"]
        .iter()
        .any(|name| folder.join(name).exists())
        || server.env.get(PROJECT_VARIABLE) == server.cwd.as_ref();
    let command = server.command.as_deref().unwrap_or_default();
    let is_elsewhere = PACKAGE_RUNNERS.contains(&command)
        || command.starts_with('/') && !Path::new(command).starts_with(folder);
    let is_own_code = |word: &String| !word.starts_with('/') && word != "." && folder.join(word).exists();
    is_project && is_elsewhere && !server.args.iter().any(is_own_code)
}
