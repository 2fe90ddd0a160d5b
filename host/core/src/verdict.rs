//! Verdicts, and the one place where several answers become one.

use crate::json::Redaction;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Ordered from the most permissive to the strictest.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Allow,
    Audit,
    Sanitize,
    PendingApproval,
    Deny,
}

impl Verdict {
    pub const ALL: [Self; 5] = [Self::Allow, Self::Audit, Self::Sanitize, Self::PendingApproval, Self::Deny];

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether the call goes ahead without a person.
    pub fn permits(self) -> bool {
        self < Self::PendingApproval
    }
}

/// Who gave an answer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Host,
    Skill(Arc<str>),
    Policy(Arc<str>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    pub source: Source,
    pub verdict: Verdict,
    pub reason: String,
    pub rule: Option<String>,
    pub redactions: Vec<Redaction>,
    pub findings: Vec<PolicyFinding>,
}

/// One thing that an answer rests on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct PolicyFinding {
    /// The same from one release to the next.
    pub id: String,
    /// All that tells it from another of its id, such as a path.
    pub text: String,
}

impl Answer {
    pub fn new(source: Source, verdict: Verdict, reason: impl Into<String>) -> Self {
        Self {
            source,
            verdict,
            reason: reason.into(),
            rule: None,
            redactions: Vec::new(),
            findings: Vec::new(),
        }
    }

    pub fn host_denial(reason: impl Into<String>) -> Self {
        Self::new(Source::Host, Verdict::Deny, reason)
    }
}

/// One cause of a hold. An approval satisfies only the grounds that its reviewer was shown.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Ground {
    pub source: Source,
    pub rule: Option<String>,
    pub reason: String,
    #[serde(default)]
    pub findings: Vec<PolicyFinding>,
}

impl Ground {
    /// Whether nothing holds a call beyond what a reviewer was shown.
    pub fn all_covered(grounds: &[Self], shown: &[Self]) -> bool {
        grounds.iter().all(|ground| shown.iter().any(|shown| shown.covers(ground)))
    }

    fn covers(&self, other: &Self) -> bool {
        if self.source != other.source || self.rule != other.rule {
            return false;
        }
        match (self.findings.is_empty(), other.findings.is_empty()) {
            (false, false) => other.findings.iter().all(|finding| self.findings.contains(finding)),
            // A named rule is the same ground even if its reason has a changing detail.
            (true, true) => self.rule.is_some() || self.reason == other.reason,
            // The policy has begun or ceased to report findings, so only its reason can be compared.
            _ => self.reason == other.reason && other.findings.len() <= 1,
        }
    }
}

/// The enforcing answers so far. Adding one can only make the result stricter.
#[derive(Debug, Default)]
pub struct Tally {
    strictest: Option<Answer>,
    pub grounds: Vec<Ground>,
    pub redactions: Vec<Redaction>,
}

impl Tally {
    pub fn add(&mut self, mut answer: Answer) {
        self.redactions.append(&mut answer.redactions);
        if answer.verdict == Verdict::PendingApproval {
            let ground = Ground {
                source: answer.source.clone(),
                rule: answer.rule.clone(),
                reason: answer.reason.clone(),
                findings: answer.findings.clone(),
            };
            if !self.grounds.iter().any(|known| known.covers(&ground)) {
                self.grounds.push(ground);
            }
        }
        // Among equals the first stands, unless a later one can name its rule.
        let rank = |answer: &Answer| (answer.verdict, answer.rule.is_some());
        if self.strictest.as_ref().is_none_or(|known| rank(&answer) > rank(known)) {
            self.strictest = Some(answer);
        }
    }

    pub fn verdict(&self) -> Verdict {
        self.strictest.as_ref().map_or(Verdict::Audit, |answer| answer.verdict)
    }

    pub fn finish(self) -> (Answer, Vec<Ground>) {
        let unjudged = || Answer::new(Source::Host, Verdict::Audit, "no enforcing policy judges this tool");
        (self.strictest.unwrap_or_else(unjudged), self.grounds)
    }
}

#[test]
fn the_tally_agrees_with_a_naive_model() {
    let mut rng = fastrand::Rng::with_seed(4);
    for _ in 0..5000 {
        let verdicts: Vec<Verdict> = (0..rng.usize(..6)).map(|_| Verdict::ALL[rng.usize(..5)]).collect();
        let mut tally = Tally::default();
        for (index, verdict) in verdicts.iter().enumerate() {
            let answer = Answer::new(Source::Policy(index.to_string().into()), *verdict, "why");
            tally.add(Answer { rule: rng.bool().then(|| "rule".into()), ..answer });
        }
        let by_strictness = ["deny", "pending_approval", "sanitize", "audit", "allow"];
        let expected =
            by_strictness.into_iter().find(|name| verdicts.iter().any(|verdict| verdict.name() == *name));
        let (answer, grounds) = tally.finish();
        assert_eq!(answer.verdict.name(), expected.unwrap_or("audit"));
        assert_eq!(
            grounds.len(),
            verdicts.iter().filter(|verdict| **verdict == Verdict::PendingApproval).count()
        );
    }
}
