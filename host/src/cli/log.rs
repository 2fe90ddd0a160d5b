//! `callgate events` and `callgate audit`.

use super::api::{Api, segment};
use super::output::{self, DIM, paint, state};
use super::{Global, Outcome};
use crate::api::activity::{EventFilter, EventView};
use crate::api::paging::Page;
use crate::state::store::AuditReport;
use anyhow::Result;
use callgate_core::json::Document;
use serde_json::Value;
use std::time::Duration;

const DEFAULT_LIMIT: usize = 50;
const EVENT_FIELDS: [&str; 18] = [
    "id",
    "time",
    "principal",
    "session",
    "tool",
    "skills",
    "verdict",
    "reason",
    "policy",
    "revision",
    "rule",
    "approval_id",
    "shadow",
    "failures",
    "arguments",
    "outcome",
    "duration_ms",
    "revisions",
];

#[derive(clap::Args)]
pub struct Events {
    /// Show this one event in full
    id: Option<String>,
    #[command(flatten)]
    filter: EventFilter,
    /// Keep printing new events, as JSON Lines with --json
    #[arg(long, short)]
    follow: bool,
    /// List the latest anomalies instead
    #[arg(long, conflicts_with_all = ["id", "follow", "EventFilter"])]
    anomalies: bool,
}

#[derive(clap::Args)]
pub struct Audit {
    #[command(subcommand)]
    verify: Option<Verify>,
    /// How many entries, up to 1000
    #[arg(long, default_value_t = DEFAULT_LIMIT)]
    limit: usize,
}

#[derive(clap::Subcommand)]
enum Verify {
    /// Check that no entry was edited, removed or reordered
    #[command(after_help = "Example:\n  callgate audit verify")]
    Verify,
}

impl Events {
    pub async fn run(mut self, global: &Global) -> Outcome {
        let api = Api::connect(global)?;
        if self.anomalies {
            let fields = ["time", "kind", "principal", "tool", "detail", "event"];
            return api.print_list("anomalies", &fields, "There are no anomalies.").await;
        }
        if let Some(id) = &self.id {
            return api.print(&api.get(&format!("events/{}", segment(id))).await?, |event: Value| {
                output::fields(&event, &EVENT_FIELDS)
            });
        }
        self.filter.limit.get_or_insert(DEFAULT_LIMIT);
        let page = api.get(&format!("events?{}", serde_urlencoded::to_string(&self.filter)?)).await?;
        if !self.follow {
            return api.print(&page, |page: Page<EventView>| match page.items.is_empty() {
                true => say!("There are no such events. A call that is allowed is only counted."),
                false => page.items.iter().rev().for_each(print_event),
            });
        }
        self.filter.after = print_page(&page.0, true, global.json)?.or(Some("0".into()));
        self.filter.limit = Some(1000);
        loop {
            let page = api.get(&format!("events?{}", serde_urlencoded::to_string(&self.filter)?)).await?;
            match print_page(&page.0, false, global.json)? {
                Some(last) => self.filter.after = Some(last),
                None => tokio::time::sleep(Duration::from_millis(300)).await,
            }
        }
    }
}

/// Prints a page oldest first, and returns the id of its newest event.
fn print_page(page: &str, is_newest_first: bool, as_json: bool) -> Result<Option<String>> {
    let page = Document::outline(page.to_owned(), 3)?;
    let mut events: Vec<_> = page.root().get("items").into_iter().flat_map(|items| items.items()).collect();
    if is_newest_first {
        events.reverse();
    }
    for event in &events {
        if as_json { output::json(event.raw()) } else { print_event(&serde_json::from_str(event.raw())?) }
    }
    Ok(events.last().and_then(|event| event.string("id")).map(String::from))
}

fn print_event(event: &EventView) {
    let EventView { time, id, verdict, outcome, .. } = event;
    let [principal, tool, reason] = [&event.principal, &event.tool, &event.reason].map(output::safe);
    let shadows = event
        .shadow
        .iter()
        .map(|shadow| format!(" [{} would {}]", output::safe(&shadow.policy), shadow.verdict.name()));
    let verdict = state(verdict.name()) + &" ".repeat(16_usize.saturating_sub(verdict.name().len()));
    let outcome = output::name_of(outcome);
    say!(
        "{} {verdict} {principal} {tool}: {reason}{} {}",
        paint(DIM, time),
        shadows.collect::<String>(),
        paint(DIM, format!("({outcome}, {id})"))
    );
}

impl Audit {
    pub async fn run(self, global: &Global) -> Outcome {
        let api = Api::connect(global)?;
        if self.verify.is_none() {
            let page = api.get(&format!("audit?limit={}", self.limit)).await?;
            let entries: Vec<Value> = page.items()?.into_iter().rev().collect();
            return api.print(&page, |_: Value| {
                output::table(
                    &entries,
                    &["id", "time", "actor", "action", "subject", "detail"],
                    "The trail is empty.",
                )
            });
        }
        let report = api.get("audit/verify").await?;
        api.print(&report, |report: AuditReport| match report.fault {
            Some(fault) => {
                say!("The audit trail is {}: {}.", paint(output::RED, "broken"), output::safe(fault))
            }
            None => {
                say!(
                    "All {} entries hold. The last hash is {}.",
                    report.entries,
                    output::name_of(report.head)
                )
            }
        })?;
        Ok(report.read::<AuditReport>()?.intact)
    }
}
