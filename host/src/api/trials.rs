//! Judging calls with no effect: one that is made up, or those on record.

use crate::api::activity::EventFilter;
use crate::api::policies::PolicyEdit;
use crate::engine::pipeline::Judgement;
use callgate_core::json::Shared;
use callgate_core::verdict::{PolicyFinding, Source, Verdict};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Trial {
    pub tool: Option<String>,
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    pub arguments: Option<Shared>,
    pub principal: Option<String>,
    pub groups: Vec<String>,
    pub skill: Option<String>,
    pub session: Option<String>,
    /// In place of all the above: the id of a recorded event.
    pub event: Option<String>,
    /// Judge as if this policy were enforcing, with `with` applied, or else as its candidate.
    pub policy: Option<String>,
    pub with: Option<PolicyEdit>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    pub tool: String,
    pub verdict: Verdict,
    pub reason: String,
    pub policy: Option<Arc<str>>,
    pub rule: Option<String>,
    pub findings: Vec<PolicyFinding>,
    /// As they would be sent, if they were redacted.
    #[schemars(with = "Option<serde_json::Value>")]
    pub arguments: Option<Shared>,
    pub policies: Vec<PolicyAnswer>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PolicyAnswer {
    pub policy: Arc<str>,
    pub revision: u32,
    pub enforces: bool,
    /// It judged the call again after redaction.
    pub second_pass: bool,
    pub verdict: Verdict,
    pub reason: String,
    pub rule: Option<String>,
    pub log: Vec<String>,
    pub backtrace: Option<String>,
    pub fuel: u64,
    pub memory: usize,
}

impl From<Judgement> for Explanation {
    fn from(judgement: Judgement) -> Self {
        let answer = |trace: crate::engine::pipeline::Trace| PolicyAnswer {
            policy: Arc::clone(&trace.policy.name),
            revision: trace.policy.revision,
            enforces: trace.policy.enforces(),
            second_pass: trace.second_pass,
            verdict: trace.answer.verdict,
            reason: trace.answer.reason,
            rule: trace.answer.rule,
            log: trace.log,
            backtrace: trace.failure.and_then(|failure| failure.backtrace),
            fuel: trace.fuel,
            memory: trace.memory,
        };
        Self {
            tool: judgement.subject.tool.to_string(),
            verdict: judgement.answer.verdict,
            reason: judgement.answer.reason,
            policy: if let Source::Policy(name) = judgement.answer.source { Some(name) } else { None },
            rule: judgement.answer.rule,
            findings: judgement.answer.findings,
            arguments: judgement.is_redacted.then_some(judgement.outgoing),
            policies: judgement.traces.into_iter().map(answer).collect(),
        }
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ReplayRequest {
    /// Judge as if this policy were enforcing, with `with` applied, or else as its candidate.
    /// Left out, the live policies are replayed.
    pub policy: Option<String>,
    pub with: Option<PolicyEdit>,
    /// Which events, newest first. Its `limit` may be any size, and is 100,000 by default.
    pub events: EventFilter,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct ReplayReport {
    pub replayed: u64,
    pub changed: u64,
    /// The most frequent first.
    pub differences: Vec<Difference>,
    pub skipped: Skipped,
    /// Those calls are in no difference.
    #[serde(default)]
    pub broken_triggers: Vec<BrokenTriggers>,
}

/// A policy whose triggers answer some calls otherwise than it does when it runs.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BrokenTriggers {
    pub policy: String,
    pub count: u64,
    pub cause: String,
    /// The id of one such event.
    pub example: String,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Skipped {
    /// Calls allowed since the gateway started, which are only counted.
    pub never_recorded: u64,
    /// Their arguments were too large to keep.
    pub truncated: u64,
    /// They need a counter that was not read at the time.
    pub needs_state: u64,
    /// The host refused them before any policy was asked.
    pub not_judged: u64,
    /// Their events cannot be read.
    #[serde(default)]
    pub damaged: u64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    pub tool: String,
    pub rule: Option<String>,
    pub from: Verdict,
    pub to: Verdict,
    pub count: u64,
    /// The id of one such event.
    pub example: String,
}
