//! An approval that lasts, for calls that are held for nothing but what its reviewer saw.

use super::{Binding, Hold};
use crate::Millis;
use crate::digest::Digest;
use crate::verdict::{Ground, Source};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TimedGrant {
    pub principal: String,
    pub tool: String,
    pub definition: Option<Digest>,
    #[serde(default)]
    pub project: Option<String>,
    pub grounds: Vec<Ground>,
    pub granted_by: String,
    pub expires_at: Millis,
}

impl TimedGrant {
    pub(super) fn of(hold: &Hold, granted_by: &str, expires_at: Millis) -> Self {
        Self {
            principal: hold.binding.principal.clone(),
            tool: hold.binding.tool.clone(),
            definition: hold.binding.definition,
            project: hold.binding.project.clone(),
            grounds: hold.grounds.clone(),
            granted_by: granted_by.to_owned(),
            expires_at,
        }
    }

    pub(super) fn covers(&self, call: &Binding, grounds: &[Ground], now: Millis) -> bool {
        self.principal == call.principal
            && self.tool == call.tool
            && self.definition == call.definition
            && call.is_within(self.project.as_deref())
            && now < self.expires_at
            && Ground::all_covered(grounds, &self.grounds)
    }
}

/// What a grant on these grounds covers, as one sentence for a reviewer.
pub fn describe_coverage(principal: &str, tool: &str, project: Option<&str>, grounds: &[Ground]) -> String {
    let causes = |ground: &Ground| match (&ground.source, &ground.rule) {
        _ if !ground.findings.is_empty() => {
            ground.findings.iter().map(|finding| finding.text.clone()).collect()
        }
        (Source::Policy(policy), Some(rule)) => vec![format!("rule {rule} of policy {policy} holds it")],
        _ => vec![ground.reason.clone()],
    };
    let causes: Vec<String> = grounds.iter().flat_map(causes).collect();
    let place = project.map_or(String::new(), |project| format!(" in {project}"));
    format!(
        "Calls by {principal} to {tool}{place}, with any arguments, that are held for nothing but this: {}",
        causes.join("; ")
    )
}
