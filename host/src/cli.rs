//! The command line: a thin front on the admin API, and on the offline tools.

#[macro_use]
mod output;

mod api;
mod approval;
mod authoring;
mod check;
mod connect;
mod demo;
mod hook;
mod import;
mod init;
mod key;
mod local;
mod log;
mod pack;
mod policy;
mod scaffold;
mod scan;
mod server;
mod skill;
mod status;
mod trust;
mod workbench;
mod workspace;

use crate::app::App;
use crate::base::config::{Config, LogFormat};
use crate::manage::access::keys::AGENT_FILE;
use crate::manage::access::sessions;
use anyhow::Result;
use clap::{Parser, Subcommand};
use mimalloc::sys::mi_option_purge_delay;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

/// The actor of a change made on the gateway's machine while it is not running.
const LOCAL: &str = "(local)";
/// Short, since spare threads take turns at the store's work and each then keeps a heap of its own.
const SPARE_THREAD_LIFE: std::time::Duration = std::time::Duration::from_millis(120);

#[derive(Parser)]
#[command(
    name = "callgate",
    version,
    about = "A firewall for AI agents' tool calls",
    after_help = "Example:\n  callgate demo"
)]
struct Arguments {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args, Clone)]
struct Global {
    /// The config file [default: callgate/callgate.toml in your config folder]
    #[arg(long, global = true, env = "CALLGATE_CONFIG", value_name = "FILE", display_order = 100)]
    config: Option<PathBuf>,
    /// Print data as JSON
    #[arg(long, global = true, display_order = 101)]
    json: bool,
    /// Change a server, skill, policy or pack only if it still has this version [default: the one read just before]
    #[arg(long, global = true, value_name = "VERSION", display_order = 102)]
    if_match: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Show each verdict, a rug pull and a sandbox at work on sample servers
    #[command(after_help = "Example:\n  callgate demo --exit")]
    Demo(demo::Demo),
    /// Write a config file and rules to start from
    #[command(after_help = "Example:\n  callgate init --level tight")]
    Init(init::Init),
    /// Put the servers of a client's MCP config behind the gateway
    #[command(after_help = "Example:\n  callgate import ~/.cursor/mcp.json --write")]
    Import(import::Import),
    /// Run the gateway
    #[command(after_help = "Example:\n  callgate serve --config callgate.toml")]
    Serve {
        /// Leave the terminal's session, as a gateway that `connect` starts does
        #[arg(long, hide = true)]
        detached: bool,
    },
    /// Be a stdio MCP server that leads to the gateway, starting one if none runs
    #[command(after_help = "Example:\n  claude mcp add files -- callgate connect files")]
    Connect(connect::Connect),
    /// Check the config, load its policies and try each server
    #[command(after_help = "Example:\n  callgate check --config callgate.toml")]
    Check(check::Check),
    /// Say what is served, what is not, and why
    #[command(after_help = "Example:\n  callgate status")]
    Status,
    /// Print a link that signs you in to the web console, once
    #[command(after_help = "Example:\n  callgate console")]
    Console,
    /// Review, probe and manage servers
    #[command(subcommand, after_help = "Example:\n  callgate server review notes")]
    Server(server::ServerCommand),
    /// Review and manage skills
    #[command(subcommand, after_help = "Example:\n  callgate skill review pdf")]
    Skill(skill::SkillCommand),
    /// Decide held calls
    #[command(subcommand, after_help = "Example:\n  callgate approval watch")]
    Approval(approval::ApprovalCommand),
    /// Read the log of calls
    #[command(after_help = "Example:\n  callgate events --verdict deny --since 2h")]
    Events(log::Events),
    /// Read or verify the audit trail
    #[command(after_help = "Example:\n  callgate audit verify")]
    Audit(log::Audit),
    /// Manage agent keys and operator tokens
    #[command(subcommand, after_help = "Example:\n  callgate key create ci-bot --server github")]
    Key(key::KeyCommand),
    /// Manage the secrets that ${secret:NAME} stands for
    #[command(subcommand, after_help = "Example:\n  callgate secret set github-token < token.txt")]
    Secret(key::SecretCommand),
    /// Write, test and operate policies
    #[command(subcommand, after_help = "Example:\n  callgate policy new refund-cap")]
    Policy(policy::PolicyCommand),
    /// Build, sign, install and update rule packs
    #[command(subcommand, after_help = "Example:\n  callgate pack install pii.pack --shadow")]
    Pack(pack::PackCommand),
    /// Manage the publishers whose packs may be installed
    #[command(subcommand, after_help = "Example:\n  callgate trust add acme --key acme.pub")]
    Trust(trust::TrustCommand),
    /// Save the running gateway's whole workspace to a file
    #[command(after_help = "Example:\n  callgate backup monday.backup")]
    Backup(workspace::Backup),
    /// Fill an empty data folder or database from a backup
    #[command(after_help = "Example:\n  callgate restore monday.backup --config new.toml")]
    Restore(workspace::Restore),
    /// Print a shell's completion script
    #[command(
        after_help = "Example:\n  callgate completions bash > ~/.local/share/bash-completion/completions/callgate"
    )]
    Completions { shell: clap_complete::Shell },
    /// Scan tool lists, manifests and skills, with no gateway
    #[command(
        after_help = "Example:\n  callgate scan ~/.claude/skills\n\nThe exit code is 0 if all would be allowed, 1 if any would be held, and 2 on an error."
    )]
    Scan(scan::Scan),
    /// Answer Claude Code's hooks
    #[command(after_help = "Example:\n  callgate hook install")]
    Hook(hook::Hook),
    #[command(name = crate::engine::sandbox::prepare::COMMAND, hide = true)]
    Prepare,
    #[command(name = crate::proxy::confinement::COMMAND, hide = true)]
    Confine,
}

/// Whether a command found all to be well.
type Outcome = Result<bool>;

impl Global {
    fn load(&self) -> Result<Config> {
        Ok(Config::load(self.config.as_deref())?)
    }
}

pub fn command() -> clap::Command {
    <Arguments as clap::CommandFactory>::command()
}

pub fn main() -> ExitCode {
    let Arguments { global, command } = Arguments::parse();
    // To these two callers, exit code 1 would mean "let the call run" and "something is held".
    let failure = ExitCode::from(if matches!(command, Command::Hook(_) | Command::Scan(_)) { 2 } else { 1 });
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run(&global, command))) {
        Ok(Ok(true)) => ExitCode::SUCCESS,
        Ok(Ok(false)) => ExitCode::FAILURE,
        Ok(Err(error)) => {
            output::error(&error);
            failure
        }
        Err(_) => failure,
    }
}

fn run(global: &Global, command: Command) -> Outcome {
    let workers = match command {
        Command::Prepare => return Ok(crate::engine::sandbox::prepare::serve()?),
        Command::Confine => return Ok(crate::proxy::confinement::run_helper()? == 0),
        Command::Scan(scan) => return scan.run(global),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut self::command(), "callgate", &mut script);
            say!("{}", String::from_utf8(script)?);
            return Ok(true);
        }
        Command::Serve { .. } => {
            global.load()?.workers.or(std::thread::available_parallelism().ok()).map_or(1, usize::from)
        }
        _ => 1,
    };
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(workers)
        .thread_keep_alive(SPARE_THREAD_LIFE)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Demo(demo) => demo.run().await,
            Command::Init(init) => init.run(global),
            Command::Import(import) => import.run(global).await,
            Command::Serve { detached } => serve(global, detached).await,
            Command::Connect(connect) => connect.run(global).await,
            Command::Check(check) => check.run(global).await,
            Command::Status => status::run(global).await,
            Command::Server(command) => command.run(global).await,
            Command::Skill(command) => command.run(global).await,
            Command::Approval(command) => command.run(global).await,
            Command::Events(events) => events.run(global).await,
            Command::Audit(audit) => audit.run(global).await,
            Command::Key(command) => command.run(global).await,
            Command::Secret(command) => command.run(global).await,
            Command::Policy(command) => command.run(global).await,
            Command::Pack(command) => command.run(global).await,
            Command::Trust(command) => command.run(global).await,
            Command::Hook(hook) => hook.run(global).await,
            Command::Console => workspace::console(global).await,
            Command::Backup(backup) => backup.run(global).await,
            Command::Restore(restore) => restore.run(global).await,
            Command::Prepare | Command::Confine | Command::Scan(_) | Command::Completions { .. } => Ok(true),
        }
    });
    // A thread may still be blocked on standard input.
    runtime.shutdown_timeout(std::time::Duration::from_millis(if workers > 1 { 500 } else { 50 }));
    outcome
}

async fn serve(global: &Global, detached: bool) -> Outcome {
    if detached {
        rustix::process::setsid()?;
    }
    let config = global.load()?;
    crate::base::log::start(config.log_format, tracing::Level::INFO);
    // What the start frees goes back at once. Kept, it would end up under small, lasting allocations.
    let usual_delay = mimalloc::option_get(mi_option_purge_delay);
    mimalloc::option_set(mi_option_purge_delay, 0);
    let mut app = App::start(config).await?;
    mimalloc::option_set(mi_option_purge_delay, usual_delay);
    tracing::info!("agents connect at {}/mcp, and operators at {}", app.presence.url, app.presence.admin_url);
    for file in &app.new_keys {
        tracing::info!("created {}", file.display());
    }
    if let Some(key_file) = app.new_keys.iter().find(|file| file.ends_with(AGENT_FILE)) {
        // With `event_sink = "-"`, standard output is for JSON Lines alone.
        match app.runtime.context.config().log_format {
            LogFormat::Text => {
                eprintln!("{}", how_to_connect(&app, key_file, std::io::stderr().is_terminal()).await?)
            }
            LogFormat::Json => tracing::info!("{}", how_to_connect(&app, key_file, false).await?),
        }
    }
    app.stop_requested().await;
    tracing::info!("finishing the calls under way");
    app.shut_down().await.map(|()| true)
}

/// The key itself and the sign-in link are shown only on a terminal.
async fn how_to_connect(app: &App, key_file: &std::path::Path, is_terminal: bool) -> Result<String> {
    let (key, console) = match is_terminal {
        true => (
            std::fs::read_to_string(key_file)?,
            format!("at {} (the link works once)", sessions::first_link(&app.runtime.context).await?.url),
        ),
        false => (format!("$(cat {})", key_file.display()), "with `callgate console`".to_owned()),
    };
    Ok(format!(
        "Connect a client to {}/mcp with the header \"Authorization: Bearer {key}\",\n\
         or have it launch `callgate connect`.\nOpen the console {console}.",
        app.presence.url
    ))
}

#[test]
fn every_command_has_an_example() {
    fn check(command: &clap::Command) {
        let example = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        assert!(example.contains("callgate "), "`{}` has no example", command.get_name());
        command.get_subcommands().filter(|command| !command.is_hide_set()).for_each(check);
    }
    command().debug_assert();
    check(&command());
}
