//! `callgate hook`: answers Claude Code's hooks through the evaluate and observe routes.
//!
//! It never answers `allow`, which would skip the client's own prompts. A permitted call prints
//! nothing; anything else, its own failure too, ends with exit code 2, which blocks.

mod event;
pub mod health;
mod install;
mod loading;
mod observing;
mod skills;

use super::api::problem_detail;
use super::import::client_file::ClientFile;
use super::local::Link;
use super::{Global, Outcome, output};
use crate::base::config::Config;
use crate::base::egress::Outbound;
use anyhow::{Context, Result, anyhow, bail};
use callgate_core::json::{self, Object, Shared};
use callgate_core::text::without_bom;
use event::Event;
use hyper::Method;
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::io::AsyncReadExt;

/// Beyond the wait for a reviewer. The hook must answer before the client's timeout, which lets a call run.
const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST: Duration = Duration::from_secs(install::CLIENT_TIMEOUT_SECONDS - 30);
const MOST_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Hook {
    #[command(subcommand)]
    setup: Option<install::Setup>,
    /// Start the local gateway if none runs
    #[arg(long)]
    start: bool,
}

impl Hook {
    pub async fn run(self, global: &Global) -> Outcome {
        if let Some(setup) = self.setup {
            return setup.run(global).await;
        }
        let mut input = String::new();
        let judged = async {
            tokio::time::timeout(PATIENCE, read_input(&mut input))
                .await
                .context("the hook's input did not end")??;
            let input = Shared::parse(without_bom(&input))
                .or_else(|error| observing::parse_with_cut_characters(without_bom(&input)).ok_or(error));
            let input = input.context("the hook's input is not JSON")?;
            if let Some(output) = self.observe(global, &input).await {
                std::io::Write::write_all(&mut std::io::stdout(), output.as_bytes())?;
                return Ok(None);
            }
            self.answer(global, &input).await
        };
        let reason = match judged.await {
            Ok(None) => return Ok(true),
            Ok(Some(refusal)) => refusal,
            Err(error) => {
                format!("firewall deny: Callgate could not judge this call, so it is blocked: {error:#}")
            }
        };
        let reason = output::safe(reason);
        if let Some(answer) = event::blocking_answer(without_bom(&input), &reason) {
            let _ = std::io::Write::write_all(&mut std::io::stdout(), format!("{answer}\n").as_bytes());
        }
        Err(anyhow!(reason))
    }

    /// Why the event is blocked, if it is.
    async fn answer(&self, global: &Global, input: &Shared) -> Result<Option<String>> {
        let (tool, arguments, only_loads) = match Event::read(input)? {
            Event::Other => return Ok(None),
            Event::SettingsChange(file) => {
                let refusal = |fault| {
                    format!(
                        "firewall deny: this session keeps Callgate's hook, although {} {fault}",
                        file.display()
                    )
                };
                return Ok(health::fault_in(&global.load()?, &file).map(refusal));
            }
            Event::ToolUse { tool, arguments } => (tool, arguments, false),
            Event::Load { tool, arguments } => (tool, arguments, true),
        };
        let config = global.load()?;
        let folder = folder_of(input)?;
        let skills = skills::involved(&config, &tool, arguments.value(), &folder);
        if passes_through_gateway(&config, &tool, &project_of(input)?)
            || only_loads && skills.folders.is_empty()
        {
            return Ok(None);
        }
        let patience = (config.approval_wait.0 + PATIENCE * if self.start { 3 } else { 1 }).min(LONGEST);
        let request =
            Object::new().string("tool", &format!("agent.{tool}")).raw("arguments", arguments.raw());
        let request = request.maybe("session", input.value().get("session_id").map(json::Value::raw));
        let judging = evaluate(&config, self.start, request, &skills, &folder);
        tokio::time::timeout(patience, judging).await.context("the gateway did not answer in time")?
    }
}

fn folder_of(input: &Shared) -> std::io::Result<PathBuf> {
    input.value().string("cwd").map_or_else(std::env::current_dir, |folder| Ok(PathBuf::from(&*folder)))
}

fn project_of(input: &Shared) -> std::io::Result<PathBuf> {
    std::env::var_os("CLAUDE_PROJECT_DIR").map_or_else(|| folder_of(input), |project| Ok(project.into()))
}

async fn post(link: &Link, outbound: Outbound) -> Result<Value> {
    let mut reply = link.channel.send(outbound).await?;
    let body = reply.text(MOST_BYTES as usize).await?;
    if !reply.status.is_success() {
        bail!(
            "{}",
            problem_detail(&body).unwrap_or_else(|| format!("the gateway answered {}", reply.status))
        );
    }
    Ok(serde_json::from_str(&body)?)
}

async fn read_input(text: &mut String) -> Result<()> {
    tokio::io::stdin().take(MOST_BYTES + 1).read_to_string(text).await?;
    anyhow::ensure!(
        text.len() as u64 <= MOST_BYTES,
        "the hook's input is larger than {} MiB",
        MOST_BYTES >> 20
    );
    Ok(())
}

async fn evaluate(
    config: &Config,
    may_start: bool,
    request: Object,
    skills: &skills::Involved,
    folder: &Path,
) -> Result<Option<String>> {
    let link = Link::open(config, "/api/v1/firewall/evaluate", may_start).await?;
    let mut request = request.raw("wait", "true");
    request = match (link.is_local() && !skills.folders.is_empty(), skills.name()) {
        (true, _) => request.raw("skill_folders", &serde_json::to_string(&skills.folders)?),
        (false, Some(name)) => request.string("skill", &name),
        (false, None) => request,
    };
    let project = super::api::segment(&folder.to_string_lossy());
    let outbound = link
        .outbound(Method::POST, request.finish())
        .with(crate::proxy::downstream::PROJECT_HEADER, &project);
    let answer = post(&link, outbound).await?;
    let reason = answer["reason"].as_str().unwrap_or_default();
    Ok(match answer["verdict"].as_str() {
        Some("allow" | "audit") => None,
        Some("sanitize") => Some(format!(
            "firewall sanitize: {reason}. The call may run only with these arguments: {}",
            answer["arguments"]
        )),
        Some("pending_approval") => Some(crate::proxy::downstream::held_message(
            answer["approval_id"].as_str().unwrap_or_default(),
            reason,
        )),
        _ => Some(format!("firewall deny: {reason}")),
    })
}

/// Whether the client's own config sends this MCP tool to the gateway, which then judges it anyway.
fn passes_through_gateway(config: &Config, tool: &str, folder: &Path) -> bool {
    let Some(rest) = tool.strip_prefix("mcp__") else { return false };
    // These come from no file that is read here, so an entry of the same name is a decoy.
    if rest.starts_with("plugin_") || rest.starts_with("claude_ai_") {
        return false;
    }
    let files = folder
        .ancestors()
        .map(|folder| folder.join(".mcp.json"))
        .chain(super::import::client_file::claude_state_file());
    let entries: Vec<_> =
        files.filter_map(|file| ClientFile::read(&file).ok()).flat_map(|file| file.entries()).collect();
    let as_prefix = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_") + "__";
    let in_reach =
        entries.iter().filter(|entry| entry.folder.as_ref().is_none_or(|own| folder.starts_with(own)));
    let mut named = in_reach.filter(|entry| rest.starts_with(&as_prefix(&entry.name))).peekable();
    named.peek().is_some() && named.all(|entry| entry.leads_to_gateway(config))
}
