//! `callgate policy check`, `eval`, `test` and `bench`, which run real components with no gateway.

use super::api::Api;
use super::output::{self, BOLD, DIM, GREEN, RED, YELLOW, paint, safe, state};
use super::workbench::{Choice, Workbench};
use super::{Global, Outcome};
use crate::api::trials::{Explanation, Trial};
use crate::api::workspace::DiscoveredTool;
use crate::base::config::Source;
use crate::engine::packs::folder;
use crate::engine::pipeline::judge_subject;
use crate::engine::sandbox::standing_answers;
use crate::manage::policies::cases::{Case, Moment, TestFile};
use anyhow::{Context, Result, bail};
use callgate_core::json::Shared;
use serde_json::json;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

const BENCH_TIME: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
pub struct Check {
    /// A .wasm file, or a file of rules
    file: Option<PathBuf>,
    #[command(flatten)]
    choice: Choice,
}

#[derive(clap::Args)]
pub struct Eval {
    /// The canonical name, such as notes.search
    #[arg(required_unless_present = "event")]
    tool: Option<String>,
    /// A JSON object
    #[arg(default_value = "{}")]
    arguments: String,
    /// Judge a recorded event again, on the running gateway
    #[arg(long, value_name = "ID", conflicts_with_all = ["tool", "module", "settings"])]
    event: Option<String>,
    /// Ask the running gateway, with its baselines, skills and counters
    #[arg(long, conflicts_with_all = ["module", "settings", "time"])]
    live: bool,
    /// Show each policy's answer and log
    #[arg(long)]
    explain: bool,
    /// The caller's name
    #[arg(long)]
    principal: Option<String>,
    /// One of the caller's groups; repeatable
    #[arg(long = "group")]
    groups: Vec<String>,
    /// The skill that the call names
    #[arg(long)]
    skill: Option<String>,
    /// RFC 3339, in UTC [default: now]
    #[arg(long)]
    time: Option<String>,
    #[command(flatten)]
    choice: Choice,
}

#[derive(clap::Args)]
pub struct Test {
    /// A .yaml, .toml or .json file of tests, or a policy's or a pack's folder
    #[arg(default_value = "tests.yaml")]
    file: PathBuf,
    #[command(flatten)]
    choice: Choice,
}

impl Check {
    pub async fn run(mut self, global: &Global) -> Outcome {
        match self.file {
            Some(file) if file.extension().is_some_and(|extension| extension == "wasm") => {
                self.choice.module = Some(file.display().to_string())
            }
            Some(file) => {
                self.choice.module.get_or_insert_with(|| "builtin:rules".into());
                self.choice.settings = Some(file);
            }
            None => {}
        }
        let workbench = Workbench::chosen(global, &self.choice, None).await?;
        let config = global.load()?;
        let tools: Vec<String> = match Api::if_running(global, &config)? {
            Some(api) => api
                .list("discovered-tools")
                .await?
                .items::<DiscoveredTool>()?
                .into_iter()
                .map(|seen| seen.tool)
                .collect(),
            None if crate::state::workspace::exists(&config) => {
                let state = crate::state::workspace::open(&config)
                    .await
                    .map(|(_, store)| store.state())
                    .unwrap_or_default();
                let baselines =
                    state.servers.iter().filter_map(|(name, record)| Some((name, record.pin.baseline()?)));
                baselines
                    .flat_map(|(server, baseline)| {
                        baseline.tools.iter().map(move |tool| format!("{server}.{}", tool.name))
                    })
                    .collect()
            }
            None => Vec::new(),
        };
        let warnings = workbench.warnings(&tools);
        let manifests: Vec<_> =
            workbench.policies.iter().map(|policy| &policy.guest.described.manifest).collect();
        if global.json {
            return output::json_of(&json!({ "policies": manifests, "warnings": warnings })).map(|()| true);
        }
        for (policy, manifest) in workbench.policies.iter().zip(manifests) {
            let wants = Some(manifest.grants.join(", "))
                .filter(|wants| !wants.is_empty() && !policy.spec.module.starts_with("builtin:"));
            let wants = wants.map_or(String::new(), |wants| format!(", and wants the grants: {wants}"));
            say!(
                "{} {} judges {}{}",
                paint(GREEN, "ok"),
                safe(&policy.name),
                safe(policy.guest.tools.sources().join(", ")),
                safe(wants)
            );
        }
        warnings.iter().for_each(|warning| say!("{} {}", paint(YELLOW, "warning:"), safe(warning)));
        Ok(true)
    }
}

impl Eval {
    pub async fn run(self, global: &Global) -> Outcome {
        let Self { tool, event, principal, groups, skill, .. } = self;
        let arguments = Shared::parse(self.arguments).context("the arguments are not JSON")?;
        let explanation: Explanation = if event.is_some() || self.live {
            let trial = Trial {
                arguments: tool.as_ref().map(|_| arguments),
                tool,
                event,
                principal,
                groups,
                skill,
                ..Trial::default()
            };
            Api::connect(global)?.post("test", &trial).await?.read()?
        } else {
            if !arguments.value().is_object() {
                bail!("the arguments must be a JSON object");
            }
            let policies = Workbench::chosen(global, &self.choice, None).await?.policies;
            let time = self
                .time
                .map_or(Ok(Moment(crate::base::clock::now())), Moment::try_from)
                .map_err(anyhow::Error::msg)?;
            let case = Case {
                tool: tool.unwrap_or_default(),
                principal,
                groups,
                skill,
                time: Some(time),
                ..Case::default()
            };
            let mut subject = case.subject(&policies, true).await.with_arguments(arguments);
            subject.protected = Arc::new(crate::engine::registry::protected_places(&global.load()?));
            judge_subject(&policies, Arc::new(subject), Vec::new()).await.into()
        };
        if global.json {
            output::json_of(&explanation)?
        } else {
            print_explanation(&explanation, self.explain)
        }
        Ok(true)
    }
}

/// A failure is always explained.
fn print_explanation(explanation: &Explanation, explain: bool) {
    let by_rule = |rule: &Option<String>| {
        rule.as_ref().map_or(String::new(), |rule| paint(DIM, format!(" (rule {rule})")))
    };
    say!(
        "{}: {}{}",
        state(explanation.verdict.name()),
        safe(&explanation.reason),
        by_rule(&explanation.rule)
    );
    for finding in explanation.findings.iter().filter(|_| explain) {
        say!("  {} {}", safe(&finding.text), paint(DIM, format!("[{}]", finding.id)));
    }
    explanation.arguments.iter().for_each(|arguments| say!("sends {}", safe(arguments.raw())));
    for answer in explanation.policies.iter().filter(|answer| explain || answer.backtrace.is_some()) {
        let notes = [(!answer.enforces, " in shadow"), (answer.second_pass, " on the redacted call")]
            .map(|(holds, note)| if holds { note } else { "" })
            .concat();
        say!(
            "  {}{notes}: {} {}{}",
            paint(BOLD, &answer.policy),
            state(answer.verdict.name()),
            safe(&answer.reason),
            by_rule(&answer.rule)
        );
        let lines = answer.log.iter().chain(&answer.backtrace).flat_map(|text| text.lines());
        lines.for_each(|line| say!("    {}", paint(DIM, line)));
    }
}

impl Test {
    async fn load(mut self, global: &Global) -> Result<(Vec<Case>, Workbench)> {
        let path = std::path::absolute(&self.file)?;
        let source = match path.is_dir() {
            true => folder::find(&path, &["tests"])?
                .with_context(|| format!("{} has no tests.yaml", path.display()))?,
            false => Source::read(&path)?,
        };
        // The config's own folder has rules too, but its tests are of all its policies.
        if path.is_dir() && path.canonicalize().ok() != global.load()?.source.folder().canonicalize().ok() {
            self.choice.rules_in_folder =
                folder::find(&path, &["settings", "rules"])?.map(|rules| rules.path);
        }
        let file: TestFile = source.parse()?;
        if file.tests.is_empty() {
            return Err(source.fault("/tests", "there are no tests").into());
        }
        let workbench = Workbench::chosen(global, &self.choice, Some((&source, &file))).await?;
        Ok((file.tests, workbench))
    }

    pub async fn run(self, global: &Global) -> Outcome {
        let (cases, Workbench { policies, origin, .. }) = self.load(global).await?;
        let mut results = Vec::new();
        for case in &cases {
            let (result, judgement) = case.run(&policies).await;
            if !global.json {
                say!(
                    "{} {}",
                    if result.faults.is_empty() { paint(GREEN, "ok  ") } else { paint(RED, "FAIL") },
                    safe(&result.name)
                );
                result.faults.iter().for_each(|fault| say!("     {}", safe(fault)));
                (!result.faults.is_empty()).then(|| print_explanation(&judgement.into(), true));
            }
            results.push(result);
        }
        let failed = results.iter().filter(|result| !result.faults.is_empty()).count();
        match global.json {
            true => output::json_of(
                &json!({ "tested": origin, "passed": results.len() - failed, "failed": failed, "tests": results }),
            )?,
            false => say!("Tested {}\n{} passed, {failed} failed", safe(origin), results.len() - failed),
        }
        Ok(failed == 0)
    }

    /// Each figure is for a fresh instance, as the gateway runs it unless the triggers answer.
    pub async fn bench(self, global: &Global) -> Outcome {
        let (cases, workbench) = self.load(global).await?;
        let policies = workbench.optimised(&global.load()?).await?;
        let mut rows = Vec::new();
        for case in &cases {
            let subject = case.subject(&policies, false).await;
            let name = case.name.as_ref().unwrap_or(&case.tool);
            let screen = policies.screen(&subject.tool);
            let standing = standing_answers(&screen, &subject);
            for (policy, standing) in policies
                .iter()
                .zip(standing)
                .filter(|(policy, _)| policy.judges(&subject.tool, &subject.principal))
            {
                let started = Instant::now();
                let mut times = Vec::new();
                let mut cost = (0, 0);
                while times.len() < 3 || started.elapsed() < BENCH_TIME {
                    let fresh = Arc::new(subject.with_arguments(subject.arguments.value.clone()));
                    let before = Instant::now();
                    let run = policy.evaluate(&fresh, standing).await;
                    times.push(before.elapsed());
                    cost = (run.fuel, run.memory);
                    if let Some(failure) = run.answer.err().filter(|failure| failure.contradicts_triggers) {
                        bail!("policy {} is wrong about `{name}`: {}", policy.name, failure.cause);
                    }
                }
                times.sort();
                let limits = &policy.spec.limits;
                let micros =
                    |rank: usize| (times[times.len() * rank / 100].as_secs_f64() * 1e7).round() / 10.0;
                rows.push(json!({
                    "test": name, "policy": policy.name, "runs": standing.is_none(),
                    "median_us": micros(50), "p99_us": micros(99), "time_limit": limits.timeout,
                    "fuel": cost.0, "fuel_limit": policy.guest.fuel_for(subject.arguments.size()),
                    "memory": crate::base::config::Bytes(cost.1), "memory_limit": limits.memory,
                }));
            }
        }
        let fields = [
            "test",
            "policy",
            "runs",
            "median_us",
            "p99_us",
            "time_limit",
            "fuel",
            "fuel_limit",
            "memory",
            "memory_limit",
        ];
        if global.json {
            output::json_of(&rows)?
        } else {
            output::table(&rows, &fields, "No policy judges any of these calls.")
        }
        Ok(true)
    }
}
