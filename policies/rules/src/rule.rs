//! One rule: its conditions, which must all hold, and its verdict.

use crate::clause::Clause;
use crate::counting::{RateLimit, Sequence};
use crate::egress::{Destination, Egress};
use crate::glob::Glob;
use crate::paths::{Paths, Selections};
use crate::patterns::{Matches, Patterns};
use crate::sanitize::Sanitizer;
use crate::settings::{Occasion, RuleSettings};
use callgate_sdk::{Call, Condition, Decision, Json, SettingsError, Setup, Verdict};
use serde_json::Value;
use std::fmt;

pub struct Rule {
    pub label: String,
    pub priority: i64,
    pub on: Occasion,
    pub sanitizer: Option<Sanitizer>,
    pub sequence: Option<Sequence>,
    index: usize,
    pub verdict: Verdict,
    reason: String,
    pub tool: Glob,
    skill: Option<Glob>,
    principal: Option<Glob>,
    group: Option<Glob>,
    clauses: Vec<Clause>,
    egress: Option<Egress>,
    rate_limit: Option<RateLimit>,
}

/// What rules share, so that a call reads each path once and searches each value once.
#[derive(Default)]
pub struct Tables {
    pub paths: Paths,
    pub patterns: Patterns,
}

/// What one evaluation has learnt so far.
pub struct Facts<'a> {
    pub call: &'a Call<'a>,
    /// The arguments, or the result.
    read: &'a Json<'a>,
    pub selections: Selections<'a>,
    pub matches: Matches<'a>,
    destinations: Option<Vec<Destination>>,
    skills: Option<Vec<String>>,
    groups: Option<Vec<String>>,
}

impl<'a> Facts<'a> {
    pub fn new(call: &'a Call<'a>, tables: &'a Tables) -> Self {
        Self {
            call,
            read: call.arguments(),
            selections: Selections::new(&tables.paths, call.arguments()),
            matches: Matches::new(&tables.patterns),
            destinations: None,
            skills: None,
            groups: None,
        }
    }

    pub fn of_result(call: &'a Call<'a>, result: &'a Json<'a>, tables: &'a Tables) -> Self {
        Self {
            read: result,
            selections: Selections::of_result(&tables.paths, result),
            ..Self::new(call, tables)
        }
    }
}

/// Where a condition cannot tell, a restricting rule matches and a permitting one does not.
#[derive(Clone, Copy, PartialEq)]
pub enum Stance {
    Restricting,
    Permitting,
}

/// The condition that kept a rule from matching.
#[derive(Clone, Copy)]
pub enum Miss<'a> {
    Condition(&'static str),
    Clause(&'a Clause),
}

impl fmt::Display for Miss<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Condition(field) => write!(formatter, "{field} does not hold"),
            Self::Clause(clause) => write!(formatter, "args_match `{}` does not hold", clause.source),
        }
    }
}

impl Rule {
    pub fn compile(
        index: usize,
        written: Value,
        tables: &mut Tables,
        setup: &mut Setup,
    ) -> Result<Self, SettingsError> {
        let label = written["label"].as_str().map_or(format!("rule {}", index + 1), str::to_owned);
        SettingsError::read(written, "")
            .and_then(|settings| Self::build(index, &label, settings, tables, setup))
            .map_err(|error| fault(index, &label, &error.pointer, error.message))
    }

    fn build(
        index: usize,
        label: &str,
        settings: RuleSettings,
        tables: &mut Tables,
        setup: &mut Setup,
    ) -> Result<Self, SettingsError> {
        let verdict = Verdict::from(settings.verdict);
        let glob = |field: &str, source: Option<&str>| {
            source.map(Glob::new).transpose().map_err(|cause| SettingsError::at(field, cause))
        };
        let tool = glob("/tool_name_glob", settings.tool_name_glob.as_deref())?.unwrap_or_default();
        let sanitizer = match (verdict, settings.sanitize) {
            (Verdict::Sanitize, Some(sanitize)) => Some(Sanitizer::new(&sanitize, setup)?),
            (Verdict::Sanitize, None) => {
                return Err(SettingsError::at("/verdict", "add `sanitize: { presets: [...] }`"));
            }
            (_, Some(_)) => return Err(SettingsError::at("/sanitize", "needs `verdict: sanitize`")),
            (_, None) => None,
        };
        if settings.on == Occasion::Result && verdict == Verdict::PendingApproval {
            return Err(SettingsError::at(
                "/verdict",
                "a result cannot wait for approval; `deny` withholds it",
            ));
        }
        if settings.on == Occasion::Result && (settings.sequence.is_some() || settings.rate_limit.is_some()) {
            return Err(SettingsError::at("/on", "`sequence` and `rate_limit` count calls, not results"));
        }
        if settings.sequence.is_some() || settings.rate_limit.is_some() {
            if settings.label.is_none() {
                return Err(SettingsError::at("", "add a `label`, which names the rule's counters"));
            }
            if stance(verdict) == Stance::Permitting && verdict != Verdict::Audit {
                let message = "a counting rule matches the call that goes too far, so it cannot allow";
                return Err(SettingsError::at("/verdict", message));
            }
        }
        let sequence = settings.sequence.map(|steps| Sequence::new(label, steps)).transpose()?;
        setup.cover(label, sequence.as_ref().map_or(&tool, Sequence::last_step).source());
        Ok(Self {
            label: label.to_owned(),
            priority: settings.priority,
            on: settings.on,
            index,
            verdict,
            reason: settings.reason.unwrap_or_else(|| default_reason(label)),
            skill: glob("/skill_name_glob", settings.skill_name_glob.as_deref())?,
            principal: glob("/principal_glob", settings.principal_glob.as_deref())?,
            group: glob("/group_glob", settings.group_glob.as_deref())?,
            clauses: Clause::compile_all(settings.args_match, tool.server(), tables)?,
            egress: settings.egress.map(|lists| Egress::new(&lists, stance(verdict))).transpose()?,
            rate_limit: settings.rate_limit.map(|rate| RateLimit::new(label, rate, tables)).transpose()?,
            tool,
            sequence,
            sanitizer,
        })
    }

    /// `None` if the rule matches a call to one of its tools. The conditions that count come last, as they spend.
    pub fn first_miss(&self, facts: &mut Facts) -> Option<Miss<'_>> {
        let (call, stance) = (facts.call, stance(self.verdict));
        let any = |glob: &Glob, names: &[String]| names.iter().any(|name| glob.matches(name));
        if self.principal.as_ref().is_some_and(|glob| !glob.matches(call.principal)) {
            return Some(Miss::Condition("principal_glob"));
        }
        if let Some(glob) = &self.skill
            && !any(glob, facts.skills.get_or_insert_with(|| call.skills()))
        {
            return Some(Miss::Condition("skill_name_glob"));
        }
        if let Some(glob) = &self.group
            && !any(glob, facts.groups.get_or_insert_with(|| call.groups()))
        {
            return Some(Miss::Condition("group_glob"));
        }
        if let Some(clause) = self.clauses.iter().find(|clause| !clause.holds(facts, stance)) {
            return Some(Miss::Clause(clause));
        }
        if let Some(egress) = &self.egress {
            let find = || Destination::all_in(facts.read);
            if !egress.holds(facts.destinations.get_or_insert_with(find)) {
                return Some(Miss::Condition("egress"));
            }
        }
        if self.sequence.as_ref().is_some_and(|sequence| !sequence.completes(call)) {
            return Some(Miss::Condition("sequence"));
        }
        if self.rate_limit.as_ref().is_some_and(|limit| !limit.is_passed(facts)) {
            return Some(Miss::Condition("rate_limit"));
        }
        None
    }

    /// Tells the host which calls it may match, and its answer to those of which the host can be sure.
    pub fn declare_triggers(&self, tables: &Tables, setup: &mut Setup) {
        let last_step = self.sequence.as_ref().map(Sequence::last_step);
        let mut conditions: Vec<Condition> =
            [&self.tool].into_iter().chain(last_step).map(|glob| Condition::tool(glob.escaped())).collect();
        conditions.extend(self.principal.as_ref().map(Glob::escaped).map(Condition::Principal));
        conditions.extend(self.skill.as_ref().map(Glob::escaped).map(Condition::Skill));
        conditions.extend(self.group.as_ref().map(Glob::escaped).map(Condition::Group));
        let mut is_whole = self.egress.is_none() && self.sequence.is_none() && self.rate_limit.is_none();
        for (condition, is_all) in
            self.clauses.iter().map(|clause| clause.condition(tables, stance(self.verdict)))
        {
            conditions.extend(condition);
            is_whole &= is_all;
        }
        let counts = self.sequence.is_some() || self.rate_limit.is_some();
        match self.sanitizer.as_ref().and_then(|sanitizer| sanitizer.signs.as_ref()).filter(|_| !counts) {
            Some(signs) => signs.iter().cloned().map(Condition::Text).for_each(|sign| {
                setup.trigger(conditions.iter().cloned().chain([sign]));
            }),
            // A hold reports its findings.
            None if is_whole && self.verdict != Verdict::PendingApproval => {
                setup.answer(conditions, self.decision())
            }
            None => setup.trigger(conditions),
        }
    }

    pub fn decision(&self) -> Decision {
        Decision::new(self.verdict, &self.reason).by_rule(&self.label)
    }

    /// Tells the host that a hold rests on this rule, in words that change when the rule does.
    pub fn report(&self, call: &Call) {
        let conditions: Vec<&str> = self.clauses.iter().map(|clause| clause.source.as_str()).collect();
        let says_nothing = self.reason == default_reason(&self.label) && !conditions.is_empty();
        let text = if says_nothing { &conditions.join(" and ") } else { &self.reason };
        call.report(&self.label, text);
    }

    /// Whether it holds or denies some calls to a tool and not others, without counting them.
    pub fn restricts_by_arguments(&self) -> bool {
        let reads_arguments = !self.clauses.is_empty() || self.egress.is_some();
        let counts = self.sequence.is_some() || self.rate_limit.is_some();
        matches!(self.verdict, Verdict::Deny | Verdict::PendingApproval) && reads_arguments && !counts
    }

    /// The one server that the rule can match, if its glob names one.
    pub fn server(&self) -> Option<&str> {
        self.tool.server()
    }

    /// Whether this rule decides every call that a later one could match.
    pub fn hides(&self, later: &Self) -> bool {
        let unconditional = self.sanitizer.is_none()
            && self.clauses.is_empty()
            && [&self.skill, &self.principal, &self.group].iter().all(|glob| glob.is_none())
            && self.egress.is_none()
            && self.sequence.is_none()
            && self.rate_limit.is_none();
        unconditional && self.tool.includes(&later.tool)
    }

    pub fn fault(&self, field: &str, message: impl fmt::Display) -> SettingsError {
        fault(self.index, &self.label, field, message)
    }
}

fn default_reason(label: &str) -> String {
    format!("matched `{label}`")
}

fn fault(index: usize, label: &str, field: &str, message: impl fmt::Display) -> SettingsError {
    let place = field.replace('/', ".");
    let place = place.strip_prefix('.').map_or(String::new(), |field| format!(", {field}"));
    SettingsError::at(format!("/rules/{index}{field}"), format!("`{label}`{place}: {message}"))
}

fn stance(verdict: Verdict) -> Stance {
    match verdict {
        Verdict::Allow | Verdict::Audit => Stance::Permitting,
        Verdict::Sanitize | Verdict::Deny | Verdict::PendingApproval => Stance::Restricting,
    }
}
