//! `callgate server`.

mod lock;
mod login;
mod reach;
mod upgrade;

use super::api::{Api, segment};
use super::output::{self, BOLD, DIM, GREEN, RED, paint, safe};
use super::{Global, Outcome};
use crate::api::servers::{
    ApprovalEffect, ApprovedServer, DiffView, ProbeRequest, Reason, SchemaApproval, ServerEdit, ServerView,
};
use crate::base::config::Source;
use crate::state::store::AuthMode;
use anyhow::Result;
use callgate_core::baseline::SchemaStatus;
use callgate_core::baseline::diff::{Change, Edit, FieldChange};
use callgate_core::digest::Digest;
use callgate_core::skill::scan::Severity;
pub use lock::probe_directly;
use serde_json::json;

/// Unchanged text longer than this is shown only at its ends.
const CONTEXT_CHARS: usize = 80;
const FIELDS: [&str; 16] = [
    "name",
    "version",
    "endpoint",
    "enabled",
    "login",
    "status",
    "schema_status",
    "mode",
    "protocol",
    "tool_count",
    "baseline_digest",
    "live_digest",
    "changed_at",
    "last_probe_at",
    "last_error",
    "attention",
];

#[derive(clap::Subcommand)]
pub enum ServerCommand {
    /// List the servers
    #[command(after_help = "Example:\n  callgate server list")]
    List,
    /// Show one server
    #[command(after_help = "Example:\n  callgate server show notes")]
    Show { name: String },
    /// Register an HTTP server with the running gateway
    #[command(
        after_help = "Example:\n  callgate server add notes https://notes.example/mcp --token-file token.txt"
    )]
    Add {
        name: String,
        url: String,
        /// A file that holds its bearer token, which is sealed in the store
        #[arg(long, value_name = "FILE")]
        token_file: Option<std::path::PathBuf>,
        /// It takes OAuth; run `callgate server login` next
        #[arg(long, conflicts_with = "token_file")]
        oauth: bool,
    },
    /// Sign the gateway in to a server, for everyone or, with per-user credentials, for you
    #[command(after_help = "Example:\n  callgate server login tracker")]
    Login(login::LoginCommand),
    /// Forget a login
    #[command(after_help = "Example:\n  callgate server logout tracker")]
    Logout {
        name: String,
        /// For an Admin: whose login it is
        #[arg(long)]
        user: Option<String>,
    },
    /// List the logins
    #[command(after_help = "Example:\n  callgate server logins")]
    Logins,
    /// Remove a server that was registered through the API
    #[command(after_help = "Example:\n  callgate server remove notes")]
    Remove { name: String },
    /// Read a server's definitions now, even if it is disabled
    #[command(after_help = "Example:\n  callgate server probe notes")]
    Probe {
        name: String,
        /// Give a disabled server its credentials
        #[arg(long)]
        credentials: bool,
    },
    /// Show how a server differs from its baseline
    #[command(after_help = "Example:\n  callgate server diff notes")]
    Diff { name: String },
    /// Show a change and, on a yes, approve that digest and its new tools
    #[command(after_help = "Example:\n  callgate server review notes --exclude delete_all")]
    Review {
        name: String,
        /// Leave this tool out from now on
        #[arg(long, value_name = "TOOL")]
        exclude: Vec<String>,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Approve a digest as the baseline
    #[command(after_help = "Example:\n  callgate server approve notes --digest 3f9a...")]
    Approve {
        name: String,
        /// The digest that you reviewed [default: the set that closed the server]
        #[arg(long)]
        digest: Option<Digest>,
        /// Also release its new tools
        #[arg(long)]
        release: bool,
    },
    /// Close and stop a server until its definitions are approved again
    #[command(after_help = "Example:\n  callgate server quarantine notes --reason 'vendor advisory'")]
    Quarantine {
        name: String,
        /// For the audit trail
        #[arg(long)]
        reason: Option<String>,
    },
    /// Stop a server
    #[command(after_help = "Example:\n  callgate server disable notes")]
    Disable { name: String },
    /// Start a disabled server
    #[command(after_help = "Example:\n  callgate server enable notes")]
    Enable { name: String },
    /// Show the hosts that a stdio server has contacted, and what it was refused
    #[command(after_help = "Example:\n  callgate server reach notes")]
    Reach { name: String },
    /// Propose a declared sandbox from that record and, on a yes, write it to the config
    #[command(after_help = "Example:\n  callgate server confine notes")]
    Confine {
        name: String,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Try a server's newest code and, on a yes, pin it
    #[command(after_help = "Example:\n  callgate server upgrade notes --check")]
    Upgrade(upgrade::Upgrade),
    /// Go back to a server's previous code
    #[command(after_help = "Example:\n  callgate server rollback notes")]
    Rollback { name: String },
    /// Write every server's definitions and code to a lock file, or check them against it
    #[command(after_help = "Example:\n  callgate server lock --check")]
    Lock(lock::LockCommand),
}

impl ServerCommand {
    pub async fn run(self, global: &Global) -> Outcome {
        if let Self::Lock(lock) = self {
            return lock.run(global).await;
        }
        let api = Api::connect(global)?;
        let at = |name: &str, action: &str| format!("mcp_servers/{}{action}", segment(name));
        let api = match &self {
            Self::Remove { name }
            | Self::Approve { name, .. }
            | Self::Quarantine { name, .. }
            | Self::Disable { name }
            | Self::Enable { name } => api.based_on_current(&at(name, "")).await?,
            Self::Add { .. } => api.based_on(None),
            _ => api,
        };
        let answer = match self {
            Self::List => {
                let fields = ["name", "status", "schema_status", "mode", "enabled", "tool_count", "endpoint"];
                return api
                    .print_list(
                        "mcp_servers",
                        &fields,
                        "There are no servers. Add one to the config, or run `callgate import`.",
                    )
                    .await;
            }
            Self::Diff { name } => {
                return api.print(&api.get(&at(&name, "/diff")).await?, |diff: DiffView| print_diff(&diff));
            }
            Self::Review { name, exclude, yes } => {
                return review(api.for_a_person()?, &name, exclude, yes).await;
            }
            Self::Remove { name } => {
                return api.print_done(
                    &api.delete(&at(&name, "")).await?,
                    format!("Removed {name}. Its baseline is kept."),
                );
            }
            Self::Reach { name } => return reach::reach(&api, &name).await,
            Self::Confine { name, yes } => return reach::confine(global, &api, &name, yes).await,
            Self::Upgrade(upgrade) => return upgrade.run(global, &api).await,
            Self::Rollback { name } => return upgrade::roll_back(global, &api, &name).await,
            Self::Show { name } => api.get(&at(&name, "")).await?,
            Self::Login(login) => return login.run(api.for_a_person()?).await,
            Self::Logout { name, user } => {
                let query = user.map_or(String::new(), |user| format!("?user={}", segment(&user)));
                return api.print_done(
                    &api.delete(&at(&name, &format!("/login{query}"))).await?,
                    "The login is forgotten.",
                );
            }
            Self::Logins => {
                return api
                    .print_list("logins", &["server", "user", "state", "updated_at"], "There are no logins.")
                    .await;
            }
            Self::Add { name, url, token_file, oauth } => {
                let mut server = ServerEdit {
                    name: Some(name),
                    endpoint: Some(url),
                    auth_mode: oauth.then_some(AuthMode::Oauth),
                    ..ServerEdit::default()
                };
                if let Some(file) = token_file {
                    server.auth_mode = Some(AuthMode::Bearer);
                    server.auth_json = Some(json!({ "token": Source::read(&file)?.text.trim() }));
                }
                api.for_a_person()?.post("mcp_servers", &server).await?
            }
            Self::Probe { name, credentials } => {
                let api = if credentials { api.for_a_person()? } else { &api };
                api.post(&at(&name, "/probe"), &ProbeRequest { credentials }).await?
            }
            Self::Approve { name, digest, release } => {
                let approval = SchemaApproval { digest, release, ..SchemaApproval::default() };
                let answer = api.for_a_person()?.post(&at(&name, "/approve_schema"), &approval).await?;
                return api.print(&answer, |ApprovedServer { server, effect }| {
                    print_server(&server);
                    print_effect(&effect);
                });
            }
            Self::Quarantine { name, reason } => {
                api.post(&at(&name, "/quarantine"), &Reason { reason }).await?
            }
            Self::Disable { name } => api.put("mcp_servers", &switched(name, false)).await?,
            Self::Enable { name } => api.for_a_person()?.put("mcp_servers", &switched(name, true)).await?,
            Self::Lock(_) => return Ok(true),
        };
        api.print(&answer, |server| print_server(&server))
    }
}

fn switched(name: String, enabled: bool) -> ServerEdit {
    ServerEdit { id: Some(name), enabled: Some(enabled), ..ServerEdit::default() }
}

fn print_server(server: &ServerView) {
    output::fields(server, &FIELDS);
    let code = server.code.as_ref().map(|code| format!("{} at {}", code.request, code.version));
    output::fields(
        &json!({ "sandbox": server.sandbox.as_ref().map(reach::describe), "code": code }),
        &["sandbox", "code"],
    );
    if let Some(quarantine) = &server.quarantine {
        say!("{}", safe(quarantine));
    }
}

fn print_effect(effect: &ApprovalEffect) {
    if effect.already_approved {
        say!("These definitions had been approved before.");
    }
    for (what, names) in [("Released", &effect.released), ("Left out", &effect.excluded)] {
        if !names.is_empty() {
            say!("{what}: {}", safe(names.join(", ")));
        }
    }
}

async fn review(api: &Api, name: &str, mut exclude: Vec<String>, yes: bool) -> Outcome {
    let at = |action: &str| format!("mcp_servers/{}/{action}", segment(name));
    let probed = api.post(&at("probe"), &ProbeRequest::default()).await?;
    let diff: DiffView = api.get(&at("diff")).await?.read()?;
    if !api.prints_json {
        print_diff(&diff);
    }
    let is_verified = diff.schema_status == SchemaStatus::Verified;
    if is_verified && exclude.is_empty() || diff.live_digest.is_none() {
        api.print(&probed, |server: ServerView| {
            server.attention.iter().for_each(|attention| say!("{}", safe(attention)))
        })?;
        return Ok(diff.live_digest.is_some());
    }
    if !yes && !ask_to_approve(&diff, &mut exclude)? {
        say!("Nothing was approved.");
        return Ok(false);
    }
    // Findings on text that the server has since taken back are not findings on what is approved.
    let release = !diff.reverted && !is_verified;
    let approval =
        SchemaApproval { digest: diff.live_digest, release, exclude: exclude.into_iter().collect() };
    let answer = api.based_on(Some(&diff.version)).post(&at("approve_schema"), &approval).await?;
    api.print(&answer, |ApprovedServer { server, effect }| {
        match server.attention {
            Some(attention) => say!("Approved, but {}", safe(attention)),
            None => say!("Approved. {} is served.", safe(name)),
        }
        print_effect(&effect);
    })
}

fn ask_to_approve(diff: &DiffView, exclude: &mut Vec<String>) -> Result<bool> {
    let is_flagged = diff.findings.iter().any(|finding| finding.severity > Severity::Info);
    let question = match (diff.reverted, is_flagged, diff.added.len()) {
        _ if diff.schema_status == SchemaStatus::Verified => format!("Leave out {}?", exclude.join(", ")),
        (true, ..) => "Reopen the server on its baseline?".to_owned(),
        (_, true, _) => "Approve these definitions despite the findings?".to_owned(),
        (_, _, 0) => "Approve these definitions?".to_owned(),
        (_, _, added) => format!("Approve these definitions and {added} new tool(s)?"),
    };
    if diff.added.is_empty() || diff.reverted {
        return output::confirm(&question);
    }
    match output::ask(&format!("{question} [y/N, or c to choose tools]"))?.to_lowercase().as_str() {
        "c" => {
            for tool in &diff.added {
                exclude.extend((!output::confirm(&format!("Keep {tool}?"))?).then(|| tool.clone()));
            }
            output::confirm("Approve the rest?")
        }
        answer => Ok(["y", "yes"].contains(&answer)),
    }
}

pub fn print_diff(diff: &DiffView) {
    say!("{} is {}", paint(BOLD, &diff.id), output::state(&output::name_of(diff.schema_status)));
    for (side, digest) in [("approved", diff.baseline_digest), ("live", diff.live_digest)] {
        say!(
            "{}",
            paint(
                DIM,
                format!(
                    "  {side:<8} {}",
                    digest.map_or("nothing yet".to_owned(), |digest| digest.to_string())
                )
            )
        );
    }
    if let Some(quarantine) = &diff.quarantine {
        say!("{} An approval lifts that.", paint(RED, format!("{quarantine}.")));
    }
    match (diff.reverted, &diff.project) {
        (true, None) => say!("The server has gone back to its baseline. This is what it had changed:"),
        (true, Some(project)) => say!(
            "Its process for {} listed the changes below, and no running process lists them now. If it lists them there again, it closes again.",
            safe(project)
        ),
        (false, _) if diff.changes.is_empty() => say!("Nothing differs."),
        (false, Some(project)) => say!("Its process for {} lists these changes:", safe(project)),
        (false, None) => {}
    }
    print_changes(&diff.changes);
    if !diff.findings.is_empty() {
        say!("");
        diff.findings.iter().for_each(super::skill::print_finding);
    }
}

pub fn print_changes(changes: &[Change]) {
    for change in changes {
        let (style, sign) = match change.change {
            Edit::Added => (GREEN, '+'),
            Edit::Removed => (RED, '-'),
            Edit::Changed | Edit::Same => (output::YELLOW, '~'),
        };
        say!("\n{}", paint(style.bold(), format!("{sign} {} {}", change.subject, change.name)));
        for field in change.fields.iter().filter(|field| {
            change.change != Edit::Removed && (change.change != Edit::Added || field.pointer != "/name")
        }) {
            say!("    {}\n      {}", paint(DIM, &field.pointer), marked_words(field));
        }
    }
}

/// The marks say without colour what the colours say. A mark in the text itself is broken up.
fn marked_words(field: &FieldChange) -> String {
    let run = |words: &callgate_core::baseline::diff::Words| {
        let text =
            words.text.replace("{+", "{ +").replace("+}", "+ }").replace("[-", "[ -").replace("-]", "- ]");
        let chars: Vec<char> = text.chars().collect();
        match words.change {
            Edit::Added => paint(GREEN, format!("{{+{text}+}}")),
            Edit::Removed => paint(RED, format!("[-{text}-]")),
            _ if chars.len() <= 3 * CONTEXT_CHARS => safe(text),
            _ => safe(
                chars[..CONTEXT_CHARS]
                    .iter()
                    .chain(&[' ', '…', ' '])
                    .chain(&chars[chars.len() - CONTEXT_CHARS..])
                    .collect::<String>(),
            ),
        }
    };
    field.words.iter().map(run).collect()
}
