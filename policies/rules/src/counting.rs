//! The conditions that remember earlier calls through the host's counters.

use crate::glob::Glob;
use crate::paths::PathId;
use crate::rule::{Facts, Tables};
use crate::settings::{RateSettings, SequenceSettings};
use callgate_sdk::{Call, Scope, SettingsError};
use std::time::Duration;

/// Counters are integers, so a summed argument is counted in millionths.
const UNIT: f64 = 1e6;

pub struct RateLimit {
    key: String,
    limit: u64,
    sum: Option<PathId>,
    scope: Scope,
    window: Duration,
}

impl RateLimit {
    pub fn new(label: &str, settings: RateSettings, tables: &mut Tables) -> Result<Self, SettingsError> {
        if !(0.0..=1e12).contains(&settings.limit) {
            return Err(SettingsError::at("/rate_limit/limit", "must be from 0 to 1e12"));
        }
        let sum = settings.sum.map(|path| tables.paths.intern(&path, None)).transpose();
        let sum = sum.map_err(|cause| SettingsError::at("/rate_limit/sum", cause))?;
        Ok(Self {
            key: format!("{}:{label}", if sum.is_some() { "sum" } else { "calls" }),
            limit: if sum.is_some() { (settings.limit * UNIT).round() } else { settings.limit } as u64,
            sum,
            scope: settings.per.into(),
            window: Duration::from_secs(settings.window_seconds.get().into()),
        })
    }

    /// Counts the call, unless it would pass the limit or its amount cannot be told.
    pub fn is_passed(&self, facts: &mut Facts) -> bool {
        let mut amount = u64::from(self.sum.is_none());
        if let Some(path) = self.sum {
            let selection = facts.selections.at(path);
            let readable = selection.leaves(|value| {
                let part = crate::clause::number(value).and_then(|number| number.as_f64());
                let part = part.filter(|part| *part >= 0.0);
                part.map(|part| amount = amount.saturating_add((part * UNIT).round() as u64)).is_some()
            });
            if selection.obscured || !readable {
                return true;
            }
        }
        !facts.call.add(self.scope, &self.key, amount, Some(self.limit), self.window)
    }
}

pub struct Sequence {
    earlier: Vec<Step>,
    last: Step,
    scope: Scope,
    window: Duration,
}

struct Step {
    key: String,
    tools: Glob,
    min_count: u64,
}

impl Sequence {
    pub fn new(label: &str, settings: SequenceSettings) -> Result<Self, SettingsError> {
        let mut earlier = Vec::new();
        for (index, step) in settings.steps.iter().enumerate() {
            let fault = |cause| SettingsError::at(format!("/sequence/steps/{index}/match"), cause);
            earlier.push(Step {
                key: format!("step {index}:{label}"),
                tools: Glob::new(&step.r#match).map_err(fault)?,
                min_count: step.min_count.map_or(1, u64::from),
            });
        }
        Ok(Self {
            last: earlier
                .pop()
                .ok_or_else(|| SettingsError::at("/sequence/steps", "name at least one step"))?,
            earlier,
            scope: settings.per.into(),
            window: Duration::from_secs(settings.window_seconds.get().into()),
        })
    }

    pub fn earlier_steps(&self) -> impl Iterator<Item = &Glob> {
        self.earlier.iter().map(|step| &step.tools)
    }

    pub fn last_step(&self) -> &Glob {
        &self.last.tools
    }

    /// Counts the call towards each earlier step whose own predecessors are complete.
    pub fn observe(&self, call: &Call) {
        let Some(furthest) = self.earlier.iter().rposition(|step| step.tools.matches(call.tool)) else {
            return;
        };
        for step in &self.earlier[..=furthest] {
            let complete = self.is_complete(step, call);
            if step.tools.matches(call.tool) {
                call.add(self.scope, &step.key, 1, None, self.window);
            }
            if !complete {
                break;
            }
        }
    }

    /// Whether this is the call that would finish the sequence.
    pub fn completes(&self, call: &Call) -> bool {
        self.last.tools.matches(call.tool)
            && self.earlier.iter().all(|step| self.is_complete(step, call))
            && !call.add(self.scope, &self.last.key, 1, Some(self.last.min_count - 1), self.window)
    }

    fn is_complete(&self, step: &Step, call: &Call) -> bool {
        call.count(self.scope, &step.key) >= step.min_count
    }
}
