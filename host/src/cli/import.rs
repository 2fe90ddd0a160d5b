//! `callgate import`: takes over the servers of a client's MCP config.

pub mod client_file;
pub mod config_file;
mod convert;
mod sameness;
mod undo;
mod variables;

use super::output::{self, GREEN, YELLOW, paint, safe};
use super::{Global, Outcome};
use crate::base::config::Config;
use crate::base::egress::Outbound;
use anyhow::{Context, Result, bail};
use client_file::{ClientFile, Entry};
use config_file::ConfigFile;
use convert::Converted;
use serde_json::json;
use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;
use variables::StaysDirect;

#[derive(clap::Args)]
pub struct Import {
    /// The MCP config of Claude Desktop, Claude Code, Cursor, VS Code, Codex or Gemini CLI
    file: PathBuf,
    /// Also rewrite that file, so that the client launches `callgate connect`
    #[arg(long)]
    write: bool,
    /// Put back the entries that --write replaced
    #[arg(long, conflicts_with = "write")]
    undo: bool,
}

impl Import {
    pub async fn run(self, global: &Global) -> Outcome {
        let path = std::path::absolute(&self.file)?;
        let mut file = ConfigFile::open(global)?;
        if self.undo {
            let done = match undo::restore(&file.config()?, &path)? {
                true => "Restored",
                false => "There was nothing to put back in",
            };
            say!("{done} {}. Its servers are still in {}.", safe(path.display()), safe(file.path.display()));
            return Ok(true);
        }
        let client = ClientFile::read(&path)?;
        let config = file.config()?;
        let entries = client.entries();
        if entries.is_empty() {
            bail!("{} has no MCP servers under `mcpServers`, `servers` or `mcp_servers`", path.display());
        }
        let mut secrets = Vec::new();
        let mut rewrites = Vec::new();
        let mut report = Vec::new();
        let mut claimed = BTreeSet::new();
        for entry in &entries {
            let taken = match convert::convert(entry, client.client) {
                _ if entry.leads_to_gateway(&config) => Err(StaysDirect::Imported),
                Ok(converted) if needs_login(&config, &converted).await => Err(StaysDirect::SignsIn),
                converted => converted,
            };
            report.push(match taken {
                Err(cause) => json!({ "entry": entry.name, "imported": false, "cause": cause.to_string() }),
                Ok(converted) => {
                    // Two entries of one table are two servers, even if they are alike.
                    let is_anothers = |known: &str| {
                        claimed.contains(&(entry.folder.clone(), known.to_owned()))
                            || entries.iter().any(|other| other.name == known && other.folder == entry.folder)
                    };
                    let key = crate::state::workspace::key(&config.data_dir)?;
                    let (name, sealed) = file.add_server(&entry.name, &converted, &key, is_anothers)?;
                    claimed.insert((entry.folder.clone(), name.clone()));
                    rewrites.push((entry, client.connecting(entry, &name, &config)?));
                    secrets.extend(sealed.iter().map(|(name, value)| (name.clone(), Some(value.clone()))));
                    let own_name = config_file::slug(&entry.name);
                    let has_namesake = own_name != name && file.config()?.servers.contains_key(&own_name);
                    json!({
                        "entry": entry.name,
                        "imported": true,
                        "server": name,
                        "secrets": sealed.len(),
                        "granted": file.grant_needs(&name)?,
                        "namesake": has_namesake.then_some(own_name),
                    })
                }
            });
        }
        let warnings = crate::manage::servers::reach::warnings_with_no_gateway(&file.config()?).await;
        super::key::set_secrets(global, &config, &secrets).await?;
        file.save()?;
        if self.write && !rewrites.is_empty() {
            let text = client.rewritten(&rewrites)?;
            // A running client rewrites its own file often.
            if ClientFile::read(&path)?.source.text != client.source.text {
                bail!("{} changed during the import and is left as it is; run this again", path.display());
            }
            undo::remember(&config, &client, &text)?;
            replace_file(&path, &text)?;
        }
        if global.json {
            return output::json_of(
                &json!({ "config": file.path, "written": self.write, "servers": report, "warnings": warnings }),
            )
            .map(|()| true);
        }
        for row in &report {
            match row["cause"].as_str() {
                Some(cause) => say!(
                    "{} {}: {}",
                    paint(YELLOW, "stays as it is"),
                    output::cell(&row["entry"]),
                    safe(cause)
                ),
                None => say!(
                    "{} {} as server {}, with {} secret(s) sealed",
                    paint(GREEN, "imported"),
                    output::cell(&row["entry"]),
                    output::cell(&row["server"]),
                    row["secrets"]
                ),
            }
            if row["granted"].as_array().is_some_and(|granted| !granted.is_empty()) {
                say!(
                    "  {} {}, which it seems to need and its sandbox would hide; if it does not, take that out of `sandbox.allow`",
                    paint(YELLOW, "granted"),
                    output::cell(&row["granted"])
                );
            }
            if let Some(namesake) = row["namesake"].as_str() {
                say!(
                    "  {} server {namesake} is another one, so rules for `{namesake}.*` do not cover this",
                    paint(YELLOW, "note:")
                );
            }
        }
        warnings.iter().for_each(|warning| say!("{} {}", paint(YELLOW, "warning:"), safe(warning)));
        match (self.write, rewrites.len()) {
            (_, 0) => {}
            (true, _) => say!(
                "Rewrote {0}; restart the client. To go back: callgate import {0} --undo",
                safe(path.display())
            ),
            (false, _) => say!(
                "They are in {}. The client still reaches them directly; add --write to change that.",
                safe(file.path.display())
            ),
        }
        Ok(true)
    }
}

/// A remote server that refuses what its entry gives it relies on a login that only the client has.
async fn needs_login(config: &Config, server: &Converted) -> bool {
    let Some((url, headers)) = server.remote() else { return false };
    let Ok(channel) = super::api::channel(config, &url) else { return false };
    let mut ping = Outbound::new(hyper::Method::POST, r#"{"jsonrpc":"2.0","id":0,"method":"ping"}"#);
    let header = |(name, value): &(&str, String)| {
        name.parse::<hyper::header::HeaderName>().ok().zip(value.parse().ok())
    };
    ping.headers.extend(headers.iter().filter_map(header));
    // An entry with a token of its own needs no login, even if the token is refused just now.
    if ping.headers.iter().any(|(name, _)| name == "authorization") {
        return false;
    }
    let ping =
        ping.with("content-type", "application/json").with("accept", "application/json, text/event-stream");
    matches!(tokio::time::timeout(Duration::from_secs(5), channel.send(ping)).await, Ok(Ok(reply)) if reply.status == 401)
}

/// Replaces a user's file whole or not at all, through any symlink, and keeps its mode.
pub fn replace_file(path: &Path, text: &str) -> Result<()> {
    let write = || -> Result<()> {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().context("it has no folder")?;
        std::fs::create_dir_all(folder)?;
        // Under this name, a sandbox guards the draft as it does the file.
        let draft = format!("{}.tmp", path.file_name().unwrap_or_default().display());
        let mut file = tempfile::NamedTempFile::with_prefix_in(draft, folder)?;
        file.write_all(text.as_bytes())?;
        if let Ok(earlier) = path.metadata() {
            file.as_file().set_permissions(earlier.permissions())?;
        }
        file.as_file().sync_all()?;
        Ok(file.persist(path).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

impl Entry {
    /// Whether it launches this program's `connect`, or points at this gateway's listener.
    pub fn leads_to_gateway(&self, config: &Config) -> bool {
        let is_this_program = |command: &str| {
            command == "callgate"
                || Path::new(command).canonicalize().ok()
                    == std::env::current_exe().and_then(|own| own.canonicalize()).ok()
        };
        let listener = crate::state::workspace::Presence::find(&config.data_dir)
            .map_or(format!("http://{}", config.listen), |presence| presence.url);
        let is_this_gateway = |url: &str| {
            url.replace("//localhost:", "//127.0.0.1:")
                .starts_with(&format!("{}/", listener.replace("//localhost:", "//127.0.0.1:")))
        };
        let arguments = self.fields["args"].as_array().into_iter().flatten().filter_map(|word| word.as_str());
        let mut words = arguments.flat_map(|word| word.splitn(2, '='));
        let named = words.find(|word| *word == "--config").and_then(|_| words.next());
        let has_this_config = named
            .is_none_or(|path| Path::new(path).canonicalize().ok() == config.source.path.canonicalize().ok());
        match (self.fields["command"].as_str(), self.fields["url"].as_str()) {
            (Some(command), None) => {
                is_this_program(command) && self.fields["args"][0] == "connect" && has_this_config
            }
            (None, Some(url)) => is_this_gateway(url),
            _ => false,
        }
    }
}
