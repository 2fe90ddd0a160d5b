//! `callgate server reach` and `confine`.

use crate::api::servers::confinement::{ReachView, SandboxView};
use crate::base::config::SandboxConfig;
use crate::cli::api::{Api, segment};
use crate::cli::import::config_file::ConfigFile;
use crate::cli::output::{self, BOLD, DIM, RED, paint, safe};
use crate::cli::{Global, Outcome};
use crate::proxy::confinement::Level;
use anyhow::{Context, bail};
use serde_json::json;

pub async fn reach(api: &Api, name: &str) -> Outcome {
    api.print(&api.get(&path_of(name)).await?, |view: ReachView| {
        say!("{} {}\n", paint(BOLD, &view.id), safe(view.sandbox.as_ref().map(describe).unwrap_or_default()));
        output::table(&view.hosts, &["host", "first_at", "last_at"], "It has contacted no host.");
        for (title, places) in [("It has read in", &view.read), ("It has written in", &view.written)] {
            if !places.is_empty() {
                say!("\n{title}:");
                places.iter().for_each(|place| say!("  {}", safe(place)));
            }
        }
        say!("");
        print_refusals(&view);
    })
}

pub async fn confine(global: &Global, api: &Api, name: &str, yes: bool) -> Outcome {
    let view: ReachView = api.get(&path_of(name)).await?.read()?;
    let mut file = ConfigFile::open(global)?;
    let config = file.config()?;
    let server =
        config.servers.get(name).with_context(|| format!("{} has no server {name}", file.path.display()))?;
    if let Some(sandbox) = view.sandbox.as_ref().filter(|sandbox| sandbox.level == Level::None) {
        bail!(
            "nothing is on record for server {name}, because {}",
            sandbox.note.as_deref().unwrap_or("it is not confined")
        );
    }
    let line = format!("sandbox = {}", view.proposal.to_toml());
    let is_new = server.sandbox != SandboxConfig::On(view.proposal.clone());
    if !global.json {
        say!(
            "From its arguments and from what it has done so far, for [servers.{}]:\n\n  {}\n",
            safe(name),
            safe(&line)
        );
        if !view.refusals.is_empty() {
            say!("This leaves out what it was refused:");
            print_refusals(&view);
        }
    }
    let can_ask = std::io::IsTerminal::is_terminal(&std::io::stdin()) && !global.json;
    let is_applied =
        is_new && (yes || can_ask && output::confirm(&format!("Write that to {}?", file.path.display()))?);
    if is_applied {
        // The question may have stood for long.
        file = ConfigFile::open(global)?;
        file.set_sandbox(name, &view.proposal)?;
        let api = api.for_a_person()?;
        file.save()?;
        api.post("reload", &json!({})).await?;
    }
    match (global.json, is_applied) {
        (true, _) => {
            output::json_of(&json!({ "sandbox": view.proposal, "line": line, "applied": is_applied }))?
        }
        (false, true) => say!(
            "Written. The server starts anew, and `callgate server reach {}` shows what it is refused.",
            safe(name)
        ),
        (false, false) if is_new => say!("Nothing was changed. To write it without a question, add --yes."),
        (false, false) => say!("The config has that already."),
    }
    Ok(true)
}

pub fn describe(sandbox: &SandboxView) -> String {
    let kind = if sandbox.declared { "a declared" } else { "the default" };
    match (sandbox.level, &sandbox.note) {
        (Level::None, note) => format!("has no sandbox: {}", note.as_deref().unwrap_or_default()),
        (level, _) => format!("has {kind} sandbox, by {}", output::name_of(level)),
    }
}

fn path_of(name: &str) -> String {
    format!("mcp_servers/{}/reach", segment(name))
}

fn print_refusals(view: &ReachView) {
    if view.refusals.is_empty() {
        say!("It has been refused nothing.");
    }
    for refusal in &view.refusals {
        say!(
            "{} {} {} {}",
            paint(RED, "refused:"),
            refusal.attempt.verb(),
            safe(&refusal.target),
            paint(DIM, &refusal.last_at)
        );
        say!(
            "    {}",
            refusal
                .grant
                .as_ref()
                .map_or("that cannot be granted".to_owned(), |line| format!("to grant it: {}", safe(line)))
        );
    }
}
