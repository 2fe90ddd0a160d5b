//! `callgate server upgrade` and `rollback`.

use crate::api::servers::ServerView;
use crate::api::servers::confinement::{UpgradeApproval, UpgradeTrial, UpgradeView};
use crate::base::config::lock::Lock;
use crate::cli::api::{Answer, Api, segment};
use crate::cli::output::{self, BOLD, paint, safe};
use crate::cli::{Global, Outcome};
use anyhow::{Context, Result};
use callgate_core::baseline::Definitions;
use callgate_core::code::{CodeKind, CodePin, PartChange};
use callgate_core::skill::scan::Severity;
use serde_json::json;
use std::path::Path;

#[derive(clap::Args)]
pub struct Upgrade {
    name: String,
    /// Only report, and fail if there is a newer version
    #[arg(long, conflicts_with = "yes")]
    check: bool,
    /// Try it in the server's usual sandbox, not cut off from the network and from writing
    #[arg(long)]
    full_access: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

impl Upgrade {
    pub async fn run(self, global: &Global, api: &Api) -> Outcome {
        let name = &self.name;
        let api = if self.check && !self.full_access { api } else { api.for_a_person()? };
        let answer = api.post(&at(name, "upgrade"), &UpgradeTrial { full_access: self.full_access }).await?;
        let view: UpgradeView = answer.read()?;
        let Some((next, definitions)) = view.next.as_ref().zip(view.diff.live_digest).filter(|_| !self.check)
        else {
            return api.print(&answer, |view| print_upgrade(&view)).map(|_| view.next.is_none());
        };
        if !api.prints_json {
            print_upgrade(&view);
        }
        let is_flagged = view.diff.findings.iter().any(|finding| finding.severity > Severity::Info);
        let question = format!(
            "Run {} from now on{}?",
            next.version,
            if is_flagged { ", despite the findings" } else { "" }
        );
        if !self.yes && !output::confirm(&question).context("pass --yes to upgrade without a question")? {
            say!("Nothing was changed.");
            return Ok(false);
        }
        let approval = UpgradeApproval { code: next.digest, definitions };
        let changed = match global.load()?.lock {
            Some(file) => relock(api, &file, name, &view).await?,
            None => {
                api.based_on(Some(&view.diff.version)).post(&at(name, "approve_upgrade"), &approval).await?
            }
        };
        print_outcome(api, &changed)
    }
}

pub async fn roll_back(global: &Global, api: &Api, name: &str) -> Outcome {
    let api = api.for_a_person()?;
    let view: UpgradeView = api.get(&at(name, "rollback")).await?.read()?;
    let changed = match global.load()?.lock.filter(|_| view.next.is_some()) {
        Some(file) => relock(api, &file, name, &view).await?,
        None => api.based_on(Some(&view.diff.version)).post(&at(name, "rollback"), &json!({})).await?,
    };
    print_outcome(api, &changed)
}

pub fn print_parts(changes: &[PartChange]) {
    for PartChange { name, from, to } in changes {
        let [from, to] = [from, to].map(|version| safe(version.as_deref().unwrap_or("none")));
        say!("  {} {from} -> {to}", safe(name));
    }
}

fn at(name: &str, action: &str) -> String {
    format!("mcp_servers/{}/{action}", segment(name))
}

/// A lock file is the approval, so the change is made there.
async fn relock(api: &Api, file: &Path, name: &str, view: &UpgradeView) -> Result<Answer> {
    let Lock { mut servers, mut code, .. } = Lock::read(file)?;
    servers.extend(view.definitions.clone().map(|definitions| (name.to_owned(), definitions)));
    code.insert(name.to_owned(), view.next.clone().context("there is no other version")?);
    let servers =
        servers.into_iter().map(|(name, definitions)| (name, Definitions::clone(&definitions))).collect();
    crate::cli::import::replace_file(file, &Lock::new(servers, code).text())?;
    api.post("reload", &json!({})).await?;
    if !api.prints_json {
        say!("Wrote {}; commit it.", safe(file.display()));
    }
    api.post(&at(name, "probe"), &json!({})).await
}

fn print_upgrade(view: &UpgradeView) {
    let version = |pin: &Option<CodePin>| safe(pin.as_ref().map_or("nothing", |pin| &pin.version));
    let name = paint(BOLD, &view.diff.id);
    let [current, next] = [&view.current, &view.next].map(version);
    let asked = view.next.as_ref().or(view.current.as_ref()).filter(|pin| pin.kind != CodeKind::Files);
    match (asked.map(|pin| safe(&pin.request)), view.next.is_some()) {
        (Some(request), true) => say!("{name} runs {current}, and `{request}` is now {next}."),
        (None, true) => say!("{name} is pinned at {current}, and its files are now {next}."),
        (Some(request), false) => {
            return say!("{name} runs {current}, and nothing is newer that fits its config's `{request}`.");
        }
        (None, false) => return say!("{name} is pinned at {current}, and its files have not changed."),
    }
    print_parts(&view.parts);
    if view.parts.is_empty() && current == next {
        say!("  The versions are the same, but their contents differ.");
    }
    if view.diff.changes.is_empty() {
        say!("Its definitions are the same, which says nothing of what the code does.");
    }
    super::print_changes(&view.diff.changes);
    view.diff.findings.iter().for_each(crate::cli::skill::print_finding);
}

fn print_outcome(api: &Api, changed: &Answer) -> Outcome {
    api.print(changed, |server: ServerView| {
        let name = safe(&server.name);
        if let Some(code) = &server.code {
            say!("{name} is pinned at {}.", safe(&code.version));
            code.previous.iter().for_each(|previous| {
                say!("To go back to {}: callgate server rollback {name}", safe(previous))
            });
        }
        crate::cli::status::print_attention(
            &server.name,
            server.attention.as_deref(),
            server.last_error.as_deref(),
        );
    })
}
