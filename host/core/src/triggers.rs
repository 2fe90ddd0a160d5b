//! What a policy says of the calls that it need not see: conditions on names and on JSON, and an answer.
//!
//! Nothing here knows what a policy means. Wherever the host is in doubt, the policy runs.

mod automaton;
mod pass;
mod pattern;
mod screen;
#[cfg(test)]
mod tests;

use crate::labels::Label;
use crate::verdict::Verdict;
pub use pass::{Facts, HasWalk};
use pattern::Pattern;
pub use pattern::Search;
pub use screen::Screen;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

/// Patterns past this many bytes of tables get none, and so are always in doubt.
const MOST_TABLE_BYTES: usize = 8 << 20;

/// One policy's, in the order in which they decide.
#[derive(Default, Serialize, Deserialize)]
pub struct Triggers {
    list: Vec<Trigger>,
    patterns: Vec<Pattern>,
}

#[derive(Serialize, Deserialize)]
pub struct Trigger {
    pub conditions: Vec<Condition>,
    /// None to run the policy.
    pub answer: Option<StandingAnswer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StandingAnswer {
    pub verdict: Verdict,
    pub reason: String,
    pub rule: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub enum Condition {
    Tool(Vec<PatternId>),
    Principal(PatternId),
    Group(PatternId),
    Skill(PatternId),
    Label(Label),
    Key(PatternId),
    Text { pattern: PatternId, within: Option<u32> },
    Value { pointer: String, check: Check, negated: bool, if_absent: bool },
}

#[derive(Serialize, Deserialize)]
pub enum Check {
    Present,
    Matches(PatternId),
    OneOf(std::collections::BTreeSet<String>),
    Is(bool),
    Above(f64),
    Below(f64),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct PatternId(usize);

/// `min` is "and", and `max` is "or".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Truth {
    No,
    Unknown,
    Yes,
}

/// Compiling takes as long as a pattern's author likes, so it belongs where it can be stopped.
#[derive(Default)]
pub struct Compiler {
    triggers: Triggers,
    known: HashMap<(String, Search), PatternId>,
    table_bytes: usize,
    faults: Vec<String>,
}

impl Triggers {
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    fn pattern(&self, id: PatternId) -> &Pattern {
        &self.patterns[id.0]
    }
}

impl Compiler {
    pub fn regex(&mut self, regex: &str, search: Search) -> PatternId {
        let key = (regex.to_owned(), search);
        if let Some(known) = self.known.get(&key) {
            return *known;
        }
        let id = self.add(Pattern::new(regex, search, self.table_bytes < MOST_TABLE_BYTES), regex);
        self.known.insert(key, id);
        id
    }

    pub fn glob(&mut self, glob: &str) -> PatternId {
        match globset::GlobBuilder::new(glob).backslash_escape(true).build() {
            Ok(parsed) => self.regex(&format!("(?s){}", parsed.regex()), Search::Name),
            Err(error) => self.add(Err(error.kind().to_string()), glob),
        }
    }

    pub fn push(&mut self, trigger: Trigger) {
        self.triggers.list.push(trigger);
    }

    /// With a sentence for each pattern that cannot be read.
    pub fn finish(self) -> (Triggers, Vec<String>) {
        (self.triggers, self.faults)
    }

    fn add(&mut self, compiled: Result<Pattern, String>, source: &str) -> PatternId {
        let pattern = compiled.unwrap_or_else(|cause| {
            self.faults.push(format!("a trigger always fires, because `{source}` cannot be read: {cause}"));
            Pattern::default()
        });
        self.table_bytes += pattern.table_bytes();
        self.triggers.patterns.push(pattern);
        PatternId(self.triggers.patterns.len() - 1)
    }
}

impl From<bool> for Truth {
    fn from(holds: bool) -> Self {
        if holds { Self::Yes } else { Self::No }
    }
}

impl Truth {
    /// Stops at the first that is not `No`, since doubt is enough to run the policy.
    fn of_any(truths: impl IntoIterator<Item = Self>) -> Self {
        truths.into_iter().find(|truth| *truth != Self::No).unwrap_or(Self::No)
    }

    fn negated(self) -> Self {
        match self {
            Self::No => Self::Yes,
            Self::Unknown => Self::Unknown,
            Self::Yes => Self::No,
        }
    }
}
