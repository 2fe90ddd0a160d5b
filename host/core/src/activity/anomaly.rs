//! What is unlike a caller's own past. It is a hint for a person, and never blocks a call.

use super::{MINUTE, Sighting};
use crate::Millis;
use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};

/// A spike is this many calls in a minute, and this many times the caller's usual active minute.
const SPIKE_CALLS: u64 = 60;
const SPIKE_FACTOR: u64 = 10;
const SPIKE_HISTORY_MINUTES: u64 = 5;
/// A loop is this many refused calls to one tool in a row, each within a minute of the last.
const LOOP_CALLS: u32 = 10;
/// Until a caller has made this many calls, every step is new.
const LEARNING_CALLS: u64 = 200;
const MOST_CALLERS: usize = 10_000;
const MOST_STEPS: usize = 500_000;
const MOST_KEPT: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AnomalyKind {
    RateSpike,
    RetryLoop,
    NovelPath,
}

pub struct Anomaly {
    pub kind: AnomalyKind,
    /// Of the event that showed it.
    pub sequence: u64,
    pub time: Millis,
    pub principal: String,
    pub tool: String,
    pub detail: String,
}

#[derive(Default)]
pub(super) struct Detector {
    pub found: VecDeque<Anomaly>,
    callers: HashMap<String, Caller>,
    /// Hashes of a caller and two tools.
    steps: HashSet<u64>,
    hasher: RandomState,
}

#[derive(Default)]
struct Caller {
    calls: u64,
    minutes: u64,
    this_minute: u64,
    last_time: Millis,
    last_tool: String,
    refusals: u32,
}

impl Detector {
    pub fn see(&mut self, call: &Sighting) {
        if !self.callers.contains_key(call.principal) && self.callers.len() < MOST_CALLERS {
            self.callers.insert(call.principal.to_owned(), Caller::default());
        }
        let Some(caller) = self.callers.get_mut(call.principal) else { return };
        let mut report = |kind, detail| {
            if self.found.len() == MOST_KEPT {
                self.found.pop_front();
            }
            let principal = call.principal.to_owned();
            let tool = call.tool.to_owned();
            self.found.push_back(Anomaly {
                kind,
                sequence: call.sequence,
                time: call.time,
                principal,
                tool,
                detail,
            });
        };

        if call.time / MINUTE > caller.last_time / MINUTE || caller.calls == 0 {
            caller.minutes += 1;
            caller.this_minute = 0;
        }
        caller.calls += 1;
        caller.this_minute += 1;
        let usual = (caller.calls - caller.this_minute) / (caller.minutes - 1).max(1);
        if caller.minutes > SPIKE_HISTORY_MINUTES
            && caller.this_minute == SPIKE_CALLS.max(SPIKE_FACTOR * usual)
        {
            report(
                AnomalyKind::RateSpike,
                format!("{} calls in a minute, where {usual} is usual", caller.this_minute),
            );
        }

        let is_repeat = caller.last_tool == call.tool;
        let goes_on = is_repeat && call.time.saturating_sub(caller.last_time) < MINUTE;
        caller.refusals =
            if call.verdict.permits() { 0 } else { u32::from(goes_on) * caller.refusals.min(LOOP_CALLS) + 1 };
        if caller.refusals == LOOP_CALLS {
            report(AnomalyKind::RetryLoop, format!("{LOOP_CALLS} refused calls in a row"));
        }

        if !is_repeat {
            let step = self.hasher.hash_one((call.principal, &caller.last_tool, call.tool));
            if self.steps.len() < MOST_STEPS && self.steps.insert(step) && caller.calls > LEARNING_CALLS {
                report(
                    AnomalyKind::NovelPath,
                    format!("never before called right after {}", caller.last_tool),
                );
            }
            call.tool.clone_into(&mut caller.last_tool);
        }
        caller.last_time = caller.last_time.max(call.time);
    }
}

#[test]
fn steady_work_raises_nothing_and_each_departure_is_reported_once() {
    use crate::verdict::Verdict::{Audit, Deny};
    let mut detector = Detector::default();
    let mut see =
        |time, verdict, tool| detector.see(&Sighting { sequence: 0, time, verdict, principal: "ci", tool });
    (0..300).for_each(|call| see(call * 20_000, Audit, ["read", "write"][call as usize % 2]));
    let start = 200 * MINUTE;
    (0..500).for_each(|call| see(start + call, Audit, "read"));
    (0..30).for_each(|call| see(start + 2 * MINUTE + call, Deny, "delete"));
    let kinds: Vec<_> = detector.found.iter().map(|anomaly| (anomaly.kind, anomaly.tool.as_str())).collect();
    let expected = [
        (AnomalyKind::RateSpike, "read"),
        (AnomalyKind::NovelPath, "delete"),
        (AnomalyKind::RetryLoop, "delete"),
    ];
    assert_eq!(kinds, expected);
}
