//! Held calls and timed grants.

use crate::base::clock::timestamp;
use crate::base::config::Period;
use callgate_core::approval::{HoldState, TimedGrant, describe_coverage};
use callgate_core::json::Shared;
use callgate_core::skill::scan::Finding;
use callgate_core::verdict::Ground;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct HoldView {
    pub id: String,
    pub state: HoldState,
    pub principal: String,
    pub owner: Option<String>,
    pub tool: String,
    /// The folder in which it acts, if an approval holds only there.
    pub project: Option<String>,
    /// As they would be sent. A list has null for those over 64 KiB. Once the hold is settled, those over 16 KiB are a summary.
    #[schemars(with = "serde_json::Value")]
    pub arguments: Option<Shared>,
    pub reason: String,
    /// Each rule and quarantine that holds the call.
    pub grounds: Vec<Ground>,
    pub skills: Vec<String>,
    pub findings: Vec<Finding>,
    pub created_at: String,
    pub expires_at: String,
    pub reviewer: Option<String>,
    pub note: Option<String>,
    /// What a grant that came with an approval of this call would let through.
    pub grant_covers: String,
    /// The grant that came with its approval or let it through, while that lasts.
    pub grant: Option<GrantView>,
    /// In the answer to a decision: the same one had been made before, so this one changed nothing.
    pub already_decided: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HoldFilter {
    pub state: Option<HoldState>,
    pub cursor: Option<String>,
    pub limit: Option<usize>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Decision {
    /// The caller reads it after a denial.
    pub note: Option<String>,
    /// With an approval: also let this caller use this tool, for this long, as far as `grant_covers` says.
    pub grant: Option<Period>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GrantView {
    pub id: String,
    pub principal: String,
    pub tool: String,
    pub grounds: Vec<Ground>,
    pub covers: String,
    pub granted_by: String,
    pub expires_at: String,
}

impl GrantView {
    pub fn of(id: &str, grant: &TimedGrant) -> Self {
        Self {
            id: id.to_owned(),
            principal: grant.principal.clone(),
            tool: grant.tool.clone(),
            grounds: grant.grounds.clone(),
            covers: describe_coverage(
                &grant.principal,
                &grant.tool,
                grant.project.as_deref(),
                &grant.grounds,
            ),
            granted_by: grant.granted_by.clone(),
            expires_at: timestamp(grant.expires_at),
        }
    }
}
