//! Conditions that the host checks by itself, so that most calls start no instance of the policy.

use crate::component::additions::callgate::policy::triggers as wit;
use crate::{Decision, Setup, Verdict};
pub use wit::{Check, Condition, TextTest, ValueTest};

/// The first of these whose conditions may all hold decides, in the order in which they were declared.
impl Setup {
    /// Runs `evaluate` for these calls.
    pub fn trigger(&mut self, conditions: impl IntoIterator<Item = Condition>) {
        declare(conditions, None);
    }

    /// Gives this answer where the conditions surely hold. It must be just what `evaluate` would give, with
    /// no finding and no addition to a counter. With no condition it is the policy's standing answer.
    pub fn answer(&mut self, conditions: impl IntoIterator<Item = Condition>, decision: Decision) {
        let verdict = match decision.verdict {
            Verdict::Allow => wit::Verdict::Allow,
            Verdict::Audit => wit::Verdict::Audit,
            Verdict::Deny => wit::Verdict::Deny,
            Verdict::PendingApproval => wit::Verdict::PendingApproval,
            Verdict::Sanitize => return self.trigger(conditions),
        };
        let answer = wit::Answer { verdict, reason: decision.reason, rule: decision.rule };
        declare(conditions, Some(answer).filter(|_| decision.redactions.is_empty()));
    }
}

impl Condition {
    pub fn tool(glob: impl Into<String>) -> Self {
        Self::Tool(vec![glob.into()])
    }

    /// The regex is found in some string, key or number.
    pub fn text(regex: impl Into<String>) -> Self {
        Self::Text(TextTest { regex: regex.into(), within: None })
    }

    /// There is a value at the JSON Pointer, and it passes the check.
    pub fn value(pointer: impl Into<String>, check: Check) -> Self {
        Self::Value(ValueTest { pointer: pointer.into(), check, negated: false, if_absent: false })
    }
}

/// A native test has no host, and always runs `evaluate`.
fn declare(conditions: impl IntoIterator<Item = Condition>, answer: Option<wit::Answer>) {
    if cfg!(target_arch = "wasm32") {
        wit::declare(&Vec::from_iter(conditions), answer.as_ref());
    }
}
