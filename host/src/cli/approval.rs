//! `callgate approval`.

use super::api::{Api, segment};
use super::output::{self, BOLD, DIM, paint, safe, state};
use super::{Global, Outcome};
use crate::api::approvals::{Decision, HoldView};
use crate::base::config::Period;
use callgate_core::approval::HoldState;
use callgate_core::verdict::Source;
use std::collections::HashSet;
use std::time::Duration;

#[derive(clap::Subcommand)]
pub enum ApprovalCommand {
    /// List the held calls that wait
    #[command(after_help = "Example:\n  callgate approval list")]
    List {
        /// Also those that are settled
        #[arg(long)]
        all: bool,
    },
    /// Show a held call as it would be sent
    #[command(after_help = "Example:\n  callgate approval show hold_3f9a...")]
    Show { id: String },
    /// Let a held call through, once
    #[command(after_help = "Example:\n  callgate approval approve hold_3f9a... --grant 1h")]
    Approve {
        id: String,
        /// For the audit trail
        #[arg(long)]
        note: Option<String>,
        /// Also let through, for this long, the calls that `show` says a grant covers
        #[arg(long, value_name = "DURATION")]
        grant: Option<Period>,
    },
    /// Refuse a held call
    #[command(after_help = "Example:\n  callgate approval deny hold_3f9a... --note 'use the staging bucket'")]
    Deny {
        #[arg(required_unless_present = "tool")]
        id: Option<String>,
        /// Refuse every waiting call to a tool that matches this glob
        #[arg(long, conflicts_with = "id")]
        tool: Option<String>,
        /// The agent reads it
        #[arg(long)]
        note: Option<String>,
    },
    /// Decide each held call as it comes
    #[command(after_help = "Example:\n  callgate approval watch")]
    Watch,
    /// List the timed grants
    #[command(after_help = "Example:\n  callgate approval grants")]
    Grants,
    /// End a timed grant
    #[command(after_help = "Example:\n  callgate approval revoke grant_3f9a...")]
    Revoke { id: String },
}

fn at(id: &str, action: &str) -> String {
    format!("approvals/{}{action}", segment(id))
}

impl ApprovalCommand {
    pub async fn run(self, global: &Global) -> Outcome {
        let api = Api::connect(global)?;
        let answer = match self {
            Self::List { all } => {
                let path = if all { "approvals" } else { "approvals?state=pending" };
                return api
                    .print_list(path, &["id", "state", "principal", "tool", "reason"], "No call is held.")
                    .await;
            }
            Self::Grants => {
                return api
                    .print_list(
                        "grants",
                        &["id", "principal", "tool", "granted_by", "expires_at", "covers"],
                        "There are no grants.",
                    )
                    .await;
            }
            Self::Revoke { id } => {
                return api.print_done(
                    &api.delete(&format!("grants/{}", segment(&id))).await?,
                    format!("Revoked {id}."),
                );
            }
            Self::Watch => return watch(api.for_a_person()?).await,
            Self::Show { id } => api.get(&at(&id, "")).await?,
            Self::Approve { id, note, grant } => {
                api.for_a_person()?.post(&at(&id, "/approve"), &Decision { note, grant }).await?
            }
            Self::Deny { id: Some(id), note, .. } => {
                api.post(&at(&id, "/deny"), &Decision { note, grant: None }).await?
            }
            Self::Deny { tool, note, .. } => {
                let tools = callgate_core::globs::Globs::try_from(Vec::from_iter(tool))?;
                let mut are_all_denied = true;
                let denial = Decision { note, grant: None };
                let waiting: Vec<HoldView> = api.list("approvals?state=pending").await?.items()?;
                for HoldView { id, .. } in waiting.into_iter().filter(|hold| tools.matches(&hold.tool)) {
                    // One that a colleague has just decided does not keep the others waiting.
                    match api.post(&at(&id, "/deny"), &denial).await {
                        Ok(answer) => {
                            _ = api.print(&answer, |hold| say!("{} {}.", decision_on(&hold), safe(&id)))?
                        }
                        Err(error) => {
                            output::error(&error.context(id));
                            are_all_denied = false;
                        }
                    }
                }
                return Ok(are_all_denied);
            }
        };
        api.print(&answer, |hold| print_hold(&hold))
    }
}

async fn watch(api: &Api) -> Outcome {
    say!("Waiting for held calls. Press Ctrl-C to stop.");
    let mut seen = HashSet::new();
    loop {
        let waiting: Vec<HoldView> = api.list("approvals?state=pending").await?.items()?;
        let Some(id) = waiting.iter().rev().map(|hold| &hold.id).find(|id| seen.insert(id.to_string()))
        else {
            tokio::time::sleep(Duration::from_millis(300)).await;
            continue;
        };
        say!("");
        print_hold(&api.get(&at(id, "")).await?.read()?);
        let (action, decision) = match output::ask("[a]pprove once, [g]rant for an hour, [d]eny, or [s]kip?")?
            .to_lowercase()
            .as_str()
        {
            "a" | "approve" => ("/approve", Decision::default()),
            "g" | "grant" => ("/approve", Decision { note: None, grant: Some("1h".parse()?) }),
            "d" | "deny" => {
                ("/deny", Decision { note: Some(output::ask("A note for the agent, if any:")?), grant: None })
            }
            _ => continue,
        };
        match api.post(&at(id, action), &decision).await.and_then(|answer| answer.read::<HoldView>()) {
            Ok(hold) => say!("{}.", decision_on(&hold)),
            Err(error) => output::error(&error),
        }
    }
}

fn decision_on(hold: &HoldView) -> String {
    let done = if hold.state == HoldState::Denied { "Denied" } else { "Approved" };
    match (&hold.reviewer, &hold.grant) {
        (Some(reviewer), _) if hold.already_decided => {
            format!("{} had already {}", safe(reviewer), done.to_lowercase())
        }
        (_, Some(grant)) => format!("{done}, with {} until {}", safe(&grant.id), safe(&grant.expires_at)),
        _ => done.to_owned(),
    }
}

fn print_hold(hold: &HoldView) {
    say!(
        "{}  {}  {} calls {}",
        paint(DIM, &hold.id),
        state(hold.state.name()),
        safe(&hold.principal),
        paint(BOLD, &hold.tool)
    );
    for (name, value) in hold.arguments.iter().flat_map(|arguments| arguments.value().members()) {
        let text = value
            .as_str()
            .filter(|text| text.contains('\n'))
            .map(|text| text.split('\n').map(|line| format!("\n      | {}", safe(line))).collect());
        say!("    {} {}", paint(DIM, format!("{name}:")), text.unwrap_or_else(|| safe(value.raw())));
    }
    for ground in &hold.grounds {
        let source = match &ground.source {
            Source::Policy(name) => format!(
                "policy {name}{}",
                ground.rule.as_ref().map_or(String::new(), |rule| format!(", rule {rule}"))
            ),
            Source::Skill(_) | Source::Host => "the host".to_owned(),
        };
        say!("  held by {}: {}", safe(source), safe(&ground.reason));
        let further = ground
            .findings
            .iter()
            .filter(|finding| matches!(ground.source, Source::Policy(_)) && finding.text != ground.reason);
        let mut step = 0;
        for finding in further {
            let Some(kind) = finding.id.strip_prefix("chain.") else {
                say!("    {} {}", safe(&finding.text), paint(DIM, format!("[{}]", finding.id)));
                continue;
            };
            step += 1;
            say!(
                "    {step}. {}{}",
                if step > 1 && kind != "send" { "then " } else { "" },
                safe(&finding.text)
            );
            step = if kind == "send" { 0 } else { step };
        }
    }
    hold.findings.iter().for_each(super::skill::print_finding);
    if let Some(reviewer) = &hold.reviewer {
        say!(
            "  {}decided by {}{}",
            if hold.already_decided { "already " } else { "" },
            safe(reviewer),
            safe(hold.note.as_ref().map_or(String::new(), |note| format!(": {note}")))
        );
    }
    if let Some(project) = &hold.project {
        say!("  in {}", safe(project));
    }
    match &hold.grant {
        Some(grant) => {
            say!("  {} covers, until {}: {}", safe(&grant.id), safe(&grant.expires_at), safe(&grant.covers))
        }
        None if hold.state == HoldState::Pending => {
            say!("  a grant would cover: {}", safe(&hold.grant_covers))
        }
        None => {}
    }
}
