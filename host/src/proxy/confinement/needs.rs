//! The grants that a server evidently needs, going by its command alone.

use super::launchers::NODE_RUNNERS;
use super::places::{Homes, has_name_of_outward_socket, paths_in, resolved};
use super::registries::NPM_SETTINGS;
use super::rules::{covers, within};
use super::surroundings::{expanded, program_of};
use crate::base::config::{Config, ServerConfig};
use std::path::{Path, PathBuf};

/// Words in a command or in the name of a variable, the store that they suggest, and a variable that stands in for it.
const SUGGESTED: [(&str, &str, &str); 8] = [
    ("aws awslabs", "~/.aws", "AWS_ACCESS_KEY_ID"),
    ("kubernetes kubectl k8s kube eks helm", "~/.kube", "KUBECONFIG"),
    ("gcloud gcp bigquery", "~/.config/gcloud", "GOOGLE_APPLICATION_CREDENTIALS"),
    ("azure", "~/.azure", "AZURE_CLIENT_SECRET"),
    ("databricks", "~/.databrickscfg", "DATABRICKS_TOKEN"),
    ("ssh", "~/.ssh", ""),
    ("docker", "/var/run/docker.sock", "DOCKER_HOST"),
    ("mcp-remote", "~/.mcp-auth", "MCP_REMOTE_CONFIG_DIR"),
];
const YARN_SETTINGS: &str = "~/.yarnrc.yml";
/// The server makes this one at its first sign-in.
const MADE_ON_USE: &str = "~/.mcp-auth";

/// What `sandbox.allow` lacks, as a person would write it.
pub fn missing_grants(server: &ServerConfig, config: &Config) -> Vec<String> {
    let (Some(command), Some(grants)) = (&server.command, server.sandbox_grants()) else { return Vec::new() };
    if super::engine_of(command).is_some() {
        return Vec::new();
    }
    let homes = Homes::of_user_and(None);
    let place = |text: &str| resolved(&config.source.resolve(Path::new(&expanded(config, text))));
    let mut needed: Vec<(PathBuf, String)> = Vec::new();
    for (words, store, instead) in SUGGESTED {
        let is_there = place(store).exists() || store == MADE_ON_USE;
        if is_there
            && !server.env.contains_key(instead)
            && words.split(' ').any(|word| mentions(server, word))
        {
            needed.push((place(store), store.to_owned()));
        }
    }
    let program = program_of(config, command, &server.args, server.cwd.as_deref());
    let is_unpinned = server.pin == Some(false) || !program.is_one_of(&NODE_RUNNERS);
    let runs =
        |names: &[&str]| is_unpinned && program.commands().iter().any(|command| command.is_one_of(names));
    if runs(&NODE_RUNNERS) && super::registries::has_login(&homes) {
        needed.push((place(NPM_SETTINGS), NPM_SETTINGS.to_owned()));
    }
    if runs(&["yarn"]) && place(YARN_SETTINGS).exists() {
        needed.push((place(YARN_SETTINGS), YARN_SETTINGS.to_owned()));
    }
    let hidden = homes.hidden();
    let sockets = homes.socket_folders();
    for text in server.args.iter().chain(server.env.values()).map(|text| expanded(config, text)) {
        let in_home = text.rsplit('=').next().filter(|value| value.starts_with("~/")).map(&place);
        for path in
            paths_in(&text).iter().map(|path| resolved(path)).chain(in_home).filter(|path| path.exists())
        {
            let leads_out =
                is_socket(&path) && (within(&sockets, &path).is_some() || has_name_of_outward_socket(&path));
            if leads_out || within(&hidden, &path).is_some() {
                needed.push((path.clone(), homes.abbreviate(&path)));
            }
        }
    }
    let lists = [grants.read.unwrap_or_default(), grants.write.unwrap_or_default(), grants.allow];
    let mut granted: Vec<_> = lists.iter().flatten().map(|entry| place(entry)).collect();
    let mut missing = Vec::new();
    for (path, written) in needed {
        if !granted.iter().any(|grant| covers(grant, &path) || covers(&path, grant)) {
            granted.push(path);
            missing.push(written);
        }
    }
    missing
}

/// A folder's name says nothing of the server, so only the last part of a path counts.
fn mentions(server: &ServerConfig, word: &str) -> bool {
    let command = server.command.iter().map(|command| command.rsplit('/').next().unwrap_or_default());
    let names = server.args.iter().map(String::as_str).filter(|word| !word.starts_with(['/', '~', '$', '.']));
    let names = names.filter(|word| !word.contains("://") && !word.starts_with('-'));
    let dashed =
        |text: &str| format!("-{}-", text.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-"));
    let starts_variable = |name: &String| dashed(name).starts_with(&format!("-{word}-"));
    command.chain(names).any(|name| dashed(name).contains(&format!("-{word}-")))
        || server.env.keys().any(starts_variable)
}

fn is_socket(path: &Path) -> bool {
    use std::os::unix::fs::FileTypeExt;
    path.metadata().is_ok_and(|found| found.file_type().is_socket())
}
