//! Events, totals and anomalies.

use crate::state::journal::{EventKind, Shadowed};
use crate::state::store::Outcome;
use callgate_core::activity::AnomalyKind;
use callgate_core::json::Shared;
use callgate_core::verdict::{PolicyFinding, Verdict};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct EventView {
    pub id: String,
    pub kind: EventKind,
    pub time: String,
    pub principal: String,
    pub session: Option<String>,
    pub tool: String,
    pub skills: Vec<Arc<str>>,
    pub verdict: Verdict,
    pub reason: String,
    /// The policy that decided, and its revision.
    pub policy: Option<Arc<str>>,
    pub revision: Option<u32>,
    pub rule: Option<String>,
    /// What the deciding answer rests on.
    pub findings: Vec<PolicyFinding>,
    /// The revision of every enforcing policy that judged the call.
    pub revisions: BTreeMap<Arc<str>, u32>,
    pub shadow: Vec<Shadowed>,
    pub failures: Vec<String>,
    pub approval_id: Option<String>,
    /// A short form, after redaction, with likely secrets masked.
    #[schemars(with = "serde_json::Value")]
    pub arguments: Option<Shared>,
    pub outcome: Outcome,
    pub duration_ms: u32,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct EventFilter {
    /// Only this verdict
    #[arg(long, value_parser = by_name::<Verdict>)]
    pub verdict: Option<Verdict>,
    /// Only tools that match this glob, such as 'github.*'
    #[arg(long)]
    pub tool: Option<String>,
    /// Only callers that match this glob
    #[arg(long)]
    pub principal: Option<String>,
    /// Only this outcome, such as unknown
    #[arg(long, value_parser = by_name::<Outcome>)]
    pub outcome: Option<Outcome>,
    /// From this RFC 3339 time, or this long ago, such as 2h
    #[arg(long)]
    pub since: Option<String>,
    /// Before this RFC 3339 time, or this long ago
    #[arg(long)]
    pub until: Option<String>,
    /// Only calls that a shadow policy or candidate would have decided otherwise
    #[arg(long)]
    pub differs: bool,
    /// Oldest first, starting after the event with this id
    #[arg(skip)]
    pub after: Option<String>,
    #[arg(skip)]
    pub cursor: Option<String>,
    /// How many events, up to 1000
    #[arg(long)]
    pub limit: Option<usize>,
}

/// Reads an enum from its name in the API.
pub fn by_name<T: serde::de::DeserializeOwned>(name: &str) -> serde_json::Result<T> {
    serde_json::from_value(name.into())
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OverviewRequest {
    pub span: OverviewSpan,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
pub enum OverviewSpan {
    #[serde(rename = "1h")]
    Hour,
    #[default]
    #[serde(rename = "24h")]
    Day,
    #[serde(rename = "7d")]
    Week,
}

#[derive(Serialize, JsonSchema)]
pub struct Overview {
    pub bucket_seconds: u64,
    /// Oldest first. They count events, so not the calls that were plainly allowed.
    pub buckets: Vec<Bucket>,
    pub most_denied: Vec<DeniedTool>,
}

#[derive(Serialize, JsonSchema)]
pub struct Bucket {
    pub time: String,
    pub counts: BTreeMap<Verdict, u64>,
}

#[derive(Serialize, JsonSchema)]
pub struct DeniedTool {
    pub tool: String,
    pub count: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct AnomalyView {
    pub id: String,
    pub kind: AnomalyKind,
    pub time: String,
    pub principal: String,
    pub tool: String,
    pub detail: String,
    /// The event that showed it.
    pub event: String,
}
