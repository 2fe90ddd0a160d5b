//! `callgate skill`.

use super::api::{Answer, Api, segment};
use super::output::{self, BOLD, DIM, name_of, paint, safe, state};
use super::{Global, Outcome};
use crate::api::skills::{SkillApproval, SkillEdit, SkillText, SkillView, WaiverRequest};
use crate::base::config::Source;
use crate::manage::skills::folders;
use anyhow::{Result, bail};
use callgate_core::digest::Digest;
use callgate_core::skill::scan::{Finding, Severity};
use callgate_core::skill::{Assessment, Mode, PartKind};
use callgate_core::text::visible;
use serde_json::{Value, json};
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum SkillCommand {
    /// List the skills
    #[command(after_help = "Example:\n  callgate skill list")]
    List,
    /// Show a skill's score and findings
    #[command(after_help = "Example:\n  callgate skill show pdf --text")]
    Show {
        name: String,
        /// Also print the text that was scanned
        #[arg(long)]
        text: bool,
    },
    /// Register a manifest or a SKILL.md
    #[command(after_help = "Example:\n  callgate skill add crm.yaml")]
    Add {
        file: PathBuf,
        /// [default: the manifest's name, or the SKILL.md's folder]
        #[arg(long)]
        name: Option<String>,
    },
    /// Show a held skill and, on a yes, approve it; with no name, each held skill
    #[command(after_help = "Example:\n  callgate skill review pdf")]
    Review {
        name: Option<String>,
        /// Approve without asking. With no name, only skills that scanned clean
        #[arg(long, short)]
        yes: bool,
    },
    /// Lift a skill's quarantine for one digest
    #[command(after_help = "Example:\n  callgate skill approve pdf --digest 3f9a...")]
    Approve {
        name: String,
        /// The digest that you reviewed
        #[arg(long)]
        digest: Digest,
    },
    /// Scan a skill again, which can only tighten its mode
    #[command(after_help = "Example:\n  callgate skill rescan pdf")]
    Rescan { name: String },
    /// Leave one finding or capability out of account for one digest
    #[command(
        after_help = "Example:\n  callgate skill waive backup 1c2d3e4f5a6b --digest 3f9a... --reason 'writes its own folder'"
    )]
    Waive {
        name: String,
        finding: String,
        /// The digest that you reviewed
        #[arg(long)]
        digest: Digest,
        /// For the audit trail
        #[arg(long)]
        reason: String,
    },
    /// Hold every call of a skill for approval
    #[command(after_help = "Example:\n  callgate skill quarantine pdf")]
    Quarantine { name: String },
    /// Deny every call of a skill
    #[command(after_help = "Example:\n  callgate skill block pdf")]
    Block { name: String },
    /// Remove a skill; its mode is remembered
    #[command(after_help = "Example:\n  callgate skill remove pdf")]
    Remove { name: String },
}

fn at(name: &str, action: &str) -> String {
    format!("skills/{}{action}", segment(name))
}

impl SkillCommand {
    pub async fn run(self, global: &Global) -> Outcome {
        let api = Api::connect(global)?;
        let api = match &self {
            Self::Approve { name, .. }
            | Self::Rescan { name }
            | Self::Waive { name, .. }
            | Self::Quarantine { name }
            | Self::Block { name }
            | Self::Remove { name } => api.based_on_current(&at(name, "")).await?,
            Self::Add { .. } => api.based_on(None),
            _ => api,
        };
        let answer = match self {
            Self::List => {
                let fields = ["id", "mode", "scan_verdict", "risk_band", "risk_score", "kind", "source"];
                return api.print_list("skills", &fields, "There are no skills.").await;
            }
            Self::Review { name: None, yes } => return review_all(api.for_a_person()?, yes).await,
            Self::Review { name: Some(name), yes } => {
                return review(api.for_a_person()?, &api.get(&at(&name, "")).await?.read()?, yes).await;
            }
            Self::Remove { name } => {
                return api.print_done(
                    &api.for_a_person()?.delete(&at(&name, "")).await?,
                    format!("Removed {name}."),
                );
            }
            Self::Show { name, text: true } => {
                return api.print(&api.get(&at(&name, "/text")).await?, |text| print_text(&text, |_| true));
            }
            Self::Show { name, .. } => api.get(&at(&name, "")).await?,
            Self::Add { file, name } => api.for_a_person()?.post("skills", &manifest_of(file, name)?).await?,
            Self::Approve { name, digest } => {
                api.for_a_person()?.post(&at(&name, "/approve"), &SkillApproval { digest }).await?
            }
            Self::Rescan { name } => api.post(&at(&name, "/rescan"), &json!({})).await?,
            Self::Waive { name, finding, digest, reason } => {
                api.for_a_person()?
                    .post(&at(&name, "/waive"), &WaiverRequest { finding, digest, reason })
                    .await?
            }
            Self::Quarantine { name } => api.put(&at(&name, ""), &tightened(Mode::Quarantine)).await?,
            Self::Block { name } => api.put(&at(&name, ""), &tightened(Mode::Block)).await?,
        };
        api.print(&answer, |skill| print_skill(&skill))
    }
}

fn tightened(mode: Mode) -> SkillEdit {
    SkillEdit { mode: Some(mode), manifest: Default::default() }
}

fn manifest_of(file: PathBuf, name: Option<String>) -> Result<Value> {
    if file.is_dir() {
        bail!(
            "a skill's folder is scanned whole, and kept under watch, once it is within `watch` under [skills] in the config"
        );
    }
    let source = Source::read(&file.canonicalize()?)?;
    let mut manifest = match file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("md")) {
        true => json!({ "name": folders::name_of(source.folder()), "skill_md": source.text }),
        false => Value::Object(source.parse()?),
    };
    name.into_iter().for_each(|name| manifest["name"] = name.into());
    Ok(manifest)
}

async fn review(api: &Api, skill: &SkillView, yes: bool) -> Outcome {
    if !api.prints_json {
        let text: SkillText = api.get(&at(&skill.id, "/text")).await?.read()?;
        if text.digest != skill.digest {
            bail!("skill {} changed just now; review it again", skill.name);
        }
        // A whole server is too much to read here; its flagged parts and a skill's own prose are not.
        let is_flagged = |name: &str| {
            skill
                .assessment
                .findings
                .iter()
                .any(|finding| finding.severity > Severity::Info && finding.place.name == name)
        };
        print_text(&text, |name| {
            text.parts.len() == 1 || is_flagged(name) || name.eq_ignore_ascii_case("SKILL.md")
        });
        print_skill(skill);
    }
    if skill.mode == Mode::Allow || !yes && !output::confirm(&format!("Approve {}?", skill.name))? {
        if api.prints_json {
            output::json_of(skill)?;
        }
        return Ok(skill.mode == Mode::Allow);
    }
    api.print_done(&approve(api, skill).await?, format!("Approved {}.", skill.name))
}

async fn approve(api: &Api, skill: &SkillView) -> Result<Answer> {
    api.based_on(Some(&skill.version))
        .post(&at(&skill.id, "/approve"), &SkillApproval { digest: skill.digest })
        .await
}

/// Offers all the held skills that scanned clean in one question, and then each of the others.
pub async fn review_all(api: &Api, yes: bool) -> Outcome {
    let all: Vec<SkillView> = api.list("skills").await?.items()?;
    let held = all.into_iter().filter(|skill| skill.mode > Mode::Allow);
    let is_routine = |skill: &SkillView| {
        skill.assessment.mode() == Mode::Allow
            && skill.mode == Mode::Quarantine
            && !skill.approved
            && skill.folder.is_some()
    };
    let (routine, others): (Vec<_>, Vec<_>) = held.partition(is_routine);
    if routine.is_empty() && others.is_empty() {
        say!("No skill is held.");
    }
    if !routine.is_empty() {
        output::table(&routine, &["id", "scan_verdict", "risk_band", "folder"], "");
        if yes || output::confirm(&format!("Approve these {} skill(s), which scanned clean?", routine.len()))?
        {
            for skill in &routine {
                approve(api, skill).await?;
            }
            say!("Approved {} skill(s).", routine.len());
        }
    }
    for skill in &others {
        match yes || skill.assessment.mode() == Mode::Block {
            true => say!(
                "{} stays in {}; run `callgate skill review {0}`",
                safe(&skill.id),
                state(&name_of(skill.mode))
            ),
            false => _ = review(api, skill, false).await?,
        }
    }
    Ok(true)
}

fn print_text(text: &SkillText, is_shown: impl Fn(&str) -> bool) {
    for part in &text.parts {
        match is_shown(&part.name) && part.kind != PartKind::Binary {
            true => say!(
                "{}\n{}\n",
                paint(BOLD, format!("--- {}", part.name)),
                visible(&part.text.replace("\r\n", "\n"))
                    .lines()
                    .map(|line| format!("| {line}"))
                    .collect::<Vec<_>>()
                    .join("\n")
            ),
            false if part.kind == PartKind::Tool || part.kind == PartKind::Prompt => {}
            false => say!(
                "{}",
                paint(DIM, format!("--- {} (not shown; see `callgate skill show --text`)", part.name))
            ),
        }
    }
}

fn print_skill(skill: &SkillView) {
    say!(
        "{}  {}  {}",
        paint(BOLD, &skill.id),
        state(&name_of(skill.mode)),
        paint(DIM, format!("{} from {}", name_of(skill.kind), name_of(skill.source)))
    );
    say!("{}", paint(DIM, format!("  digest {}, version {}", skill.digest, skill.version)));
    print_assessment(&skill.assessment, Severity::Info);
}

pub fn print_assessment(assessment: &Assessment, least: Severity) {
    let sum: Vec<String> =
        assessment.factors.iter().map(|factor| format!("{} {:+}", factor.id, factor.points)).collect();
    say!(
        "  {}, {} risk {} ({})",
        state(&name_of(assessment.scan_verdict)),
        name_of(assessment.risk_band),
        assessment.risk_score,
        safe(sum.join(", "))
    );
    assessment.findings.iter().filter(|finding| finding.severity >= least).for_each(print_finding);
}

pub fn print_finding(finding: &Finding) {
    let id = paint(DIM, format!("[{}{}]", finding.id, if finding.waived { ", waived" } else { "" }));
    say!("  {} {} in {} {id}", state(&name_of(finding.severity)), finding.pass.name(), safe(&finding.place));
    say!("      {}\n      {}", safe(&finding.explanation), paint(DIM, format!("> {}", finding.text)));
}
