//! `callgate policy`: the operator's commands. The author's are in `authoring` and `scaffold`.

use super::api::{Api, segment};
use super::output::{self, safe};
use super::{Global, Outcome, authoring, scaffold};
use crate::api::activity::EventFilter;
use crate::api::policies::{PolicyEdit, PolicyView, Promotion, Rollback};
use crate::api::trials::{ReplayReport, ReplayRequest};
use crate::api::workspace::DiscoveredTool;
use crate::base::config::{Capability, PolicyMode, Source};
use crate::manage::policies::modules;
use anyhow::Result;
use base64::prelude::*;
use std::path::{Path, PathBuf};

const FIELDS: [&str; 13] = [
    "name",
    "version",
    "revision",
    "mode",
    "module",
    "describes_itself_as",
    "grants",
    "candidate",
    "declared",
    "evaluations",
    "failures",
    "warnings",
    "distrusted",
];

#[derive(clap::Subcommand)]
pub enum PolicyCommand {
    /// Start a policy in a new folder
    #[command(after_help = "Example:\n  callgate policy new refund-cap --language python")]
    New(scaffold::New),
    /// Build a policy's folder into policy.wasm
    #[command(after_help = "Example:\n  callgate policy build refund-cap")]
    Build(scaffold::Build),
    /// Load a policy, and warn of rules that can never match
    #[command(after_help = "Example:\n  callgate policy check rules.yaml")]
    Check(authoring::Check),
    /// Judge one call, or one recorded event, with no effect
    #[command(
        after_help = "Example:\n  callgate policy eval notes.search '{\"query\": \"plans\"}' --explain"
    )]
    Eval(authoring::Eval),
    /// Run a file of calls and expected verdicts
    #[command(after_help = "Example:\n  callgate policy test tests.yaml")]
    Test(authoring::Test),
    /// Measure a policy's fuel, memory and time against its limits
    #[command(after_help = "Example:\n  callgate policy bench tests.yaml")]
    Bench(authoring::Test),
    /// List the gateway's policies
    #[command(after_help = "Example:\n  callgate policy list")]
    List,
    /// Show a policy and its revisions
    #[command(after_help = "Example:\n  callgate policy show rules")]
    Show { name: String },
    /// Load a new revision and serve it
    #[command(
        after_help = "Example:\n  callgate policy load refund-cap policy.wasm --settings settings.yaml"
    )]
    Load {
        #[command(flatten)]
        revision: Revision,
        /// [default: as it was, or enforce]
        #[arg(long, value_enum)]
        mode: Option<PolicyMode>,
    },
    /// Run a new revision in shadow beside the live one, or with no change, the whole policy
    #[command(after_help = "Example:\n  callgate policy shadow rules --settings next.yaml")]
    Shadow {
        #[command(flatten)]
        revision: Revision,
        /// Stop running the candidate
        #[arg(long, conflicts_with_all = ["module", "settings"])]
        stop: bool,
    },
    /// Show where a shadow policy or candidate has differed on live traffic
    #[command(after_help = "Example:\n  callgate policy report rules --since 1d")]
    Report {
        name: String,
        #[command(flatten)]
        events: EventFilter,
    },
    /// Enforce a policy's candidate, or a policy that is in shadow
    #[command(after_help = "Example:\n  callgate policy enforce rules")]
    Enforce { name: String },
    /// Serve an earlier revision
    #[command(after_help = "Example:\n  callgate policy rollback rules")]
    Rollback {
        name: String,
        /// [default: the one that was live before]
        #[arg(long, value_name = "REVISION")]
        to: Option<u32>,
    },
    /// Run recorded calls through a policy, and show what would change
    #[command(after_help = "Example:\n  callgate policy replay rules --settings next.yaml --since 7d")]
    Replay {
        #[command(flatten)]
        revision: Revision,
        #[command(flatten)]
        events: EventFilter,
    },
    /// Remove a policy
    #[command(after_help = "Example:\n  callgate policy remove refund-cap")]
    Remove { name: String },
    /// List the tools seen, and whether a rule covers each
    #[command(after_help = "Example:\n  callgate policy tools")]
    Tools,
}

/// A change to a policy. What is left out stays as it is.
#[derive(clap::Args)]
pub struct Revision {
    name: String,
    /// builtin:NAME, or a .wasm file
    module: Option<String>,
    /// A .yaml, .toml or .json file
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// Something that the policy may do; repeatable
    #[arg(long = "grant", value_enum)]
    grants: Vec<Capability>,
}

impl Revision {
    /// None if nothing is to change.
    fn edit(&self) -> Result<Option<PolicyEdit>> {
        let module = match self.module.as_deref() {
            Some(path) if !path.starts_with("builtin:") => {
                Some(BASE64_STANDARD.encode(modules::read_component(Path::new(path))?))
            }
            built_in => built_in.map(str::to_owned),
        };
        let settings = self.settings.as_deref().map(Source::read).transpose()?;
        let edit = PolicyEdit {
            module,
            settings_file: settings.as_ref().map(|file| file.path.display().to_string()),
            settings: settings.map(|file| file.text.into()),
            grants: Some(self.grants.iter().copied().collect()).filter(|_| !self.grants.is_empty()),
            ..PolicyEdit::default()
        };
        Ok((edit.module.is_some() || edit.settings.is_some() || edit.grants.is_some()).then_some(edit))
    }
}

impl PolicyCommand {
    pub async fn run(self, global: &Global) -> Outcome {
        match self {
            Self::New(new) => new.run(),
            Self::Build(build) => build.run(),
            Self::Check(check) => check.run(global).await,
            Self::Eval(eval) => eval.run(global).await,
            Self::Test(test) => test.run(global).await,
            Self::Bench(test) => test.bench(global).await,
            operate => operate.operate(&Api::connect(global)?).await,
        }
    }

    async fn operate(self, api: &Api) -> Outcome {
        let at = |name: &str, action: &str| format!("policies/{}{action}", segment(name));
        let changed = match &self {
            Self::Load { revision, .. } | Self::Shadow { revision, .. } => Some(&revision.name),
            Self::Enforce { name } | Self::Rollback { name, .. } | Self::Remove { name } => Some(name),
            _ => None,
        };
        let current: Option<PolicyView> = match changed {
            Some(name) => api.find(&at(name, "")).await?,
            None => None,
        };
        let version = current.as_ref().map(|policy| &*policy.version);
        let api = &api.based_on(version);
        let answer = match self {
            Self::Show { name } => api.get(&at(&name, "")).await?,
            Self::Load { revision, mode } => {
                api.for_a_person()?
                    .put(
                        &at(&revision.name, ""),
                        &PolicyEdit { mode, ..revision.edit()?.unwrap_or_default() },
                    )
                    .await?
            }
            Self::Shadow { revision, stop: true } => {
                let done = match current.as_ref().is_none_or(|policy| policy.candidate.is_none()) {
                    true => "Nothing was changed: it has no candidate.",
                    false => "The candidate is stopped.",
                };
                return api.print_done(&api.delete(&at(&revision.name, "/candidate")).await?, done);
            }
            Self::Shadow { revision, .. } => {
                let is_live = current.as_ref().is_some_and(|policy| policy.enabled);
                match revision.edit()? {
                    Some(edit) if is_live => {
                        api.for_a_person()?.put(&at(&revision.name, "/candidate"), &edit).await?
                    }
                    edit => {
                        api.for_a_person()?
                            .put(
                                &at(&revision.name, ""),
                                &PolicyEdit { mode: Some(PolicyMode::Shadow), ..edit.unwrap_or_default() },
                            )
                            .await?
                    }
                }
            }
            Self::Enforce { name } => {
                api.for_a_person()?.post(&at(&name, "/promote"), &Promotion::default()).await?
            }
            Self::Rollback { name, to } => {
                api.for_a_person()?.post(&at(&name, "/rollback"), &Rollback { revision: to }).await?
            }
            Self::Remove { name } => {
                return api.print_done(
                    &api.for_a_person()?.delete(&at(&name, "")).await?,
                    format!("Removed {name}."),
                );
            }
            Self::Report { name, events } => {
                let report = api
                    .get(&at(&name, &format!("/shadow?{}", serde_urlencoded::to_string(&events)?)))
                    .await?;
                return api
                    .print(&report, |report: ReplayReport| print_differences(&report, "judged in shadow"));
            }
            Self::Replay { revision, events } => {
                let request = ReplayRequest { with: revision.edit()?, policy: Some(revision.name), events };
                return api.print(&api.post("replay", &request).await?, |report: ReplayReport| {
                    print_differences(&report, "replayed");
                    for broken in &report.broken_triggers {
                        say!("Policy {} is wrong about {} calls, such as {}: {}.", safe(&broken.policy), broken.count, safe(&broken.example), safe(&broken.cause));
                    }
                    let skipped = report.skipped;
                    say!(
                        "Not replayed: {} allowed and so never recorded (since the gateway started), {} truncated, {} needing state that was not read, {} refused before any policy.",
                        skipped.never_recorded, skipped.truncated, skipped.needs_state, skipped.not_judged
                    );
                    if skipped.damaged > 0 {
                        say!("{} events are damaged on disk.", skipped.damaged);
                    }
                });
            }
            Self::Tools => {
                return print_tools(api).await;
            }
            _ => {
                return api
                    .print_list(
                        "policies",
                        &["name", "mode", "revision", "candidate", "evaluations", "failures", "module"],
                        "There are no policies.",
                    )
                    .await;
            }
        };
        api.print(&answer, |policy: PolicyView| {
            print_policy(&policy);
            if version == Some(&policy.version) {
                say!("\nNothing was changed: it was so already.");
            }
        })
    }
}

fn print_policy(policy: &PolicyView) {
    output::fields(policy, &FIELDS);
    if let Some(pack) = policy.spec.as_ref().and_then(|spec| spec.pack.as_ref()) {
        say!("");
        let fields =
            ["publisher", "name", "version", "digest", "signer", "source", "bind", "overrides", "disable"];
        output::fields(pack, &fields);
    }
    say!("");
    output::table(&policy.revisions, &["revision", "mode", "created_at", "author", "module"], "");
    if let Some(candidate) = policy.candidate {
        let name = safe(&policy.name);
        say!("\nRevision {candidate} runs in shadow, with no effect. See `callgate policy report {name}`.");
    }
    if policy.candidate_outdated {
        say!("Another revision has gone live since, so it must be made again before it can be enforced.");
    }
}

async fn print_tools(api: &Api) -> Outcome {
    let listed = api.list("discovered-tools").await?;
    let row = |tool: DiscoveredTool| {
        let mut by_reason: Vec<(Vec<&str>, &str)> = Vec::new();
        for (label, reason) in &tool.labels {
            match by_reason.last_mut().filter(|(_, known)| known == reason) {
                Some((labels, _)) => labels.push(label.name()),
                None => by_reason.push((vec![label.name()], reason)),
            }
        }
        let labels: Vec<_> =
            by_reason.iter().map(|(labels, reason)| format!("{} ({reason})", labels.join(", "))).collect();
        serde_json::json!({ "tool": tool.tool, "status": tool.status, "calls": tool.calls, "rules": tool.rules, "labels": labels })
    };
    let rows: Vec<_> = listed.items::<DiscoveredTool>()?.into_iter().map(row).collect();
    api.print(&listed, |_: serde::de::IgnoredAny| {
        output::table(&rows, &["tool", "status", "calls", "rules", "labels"], "No tool has been seen.")
    })
}

fn print_differences(report: &ReplayReport, how: &str) {
    output::table(
        &report.differences,
        &["count", "tool", "from", "to", "rule", "example"],
        "No verdict differs.",
    );
    say!("{} call(s) {}, {} with another verdict.", report.replayed, safe(how), report.changed);
}
