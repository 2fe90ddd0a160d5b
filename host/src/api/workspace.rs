//! The gateway as a whole.

use crate::api::servers::ServerView;
use crate::base::config::{Period, Topic};
use crate::state::store::Role;
use callgate_core::baseline::Posture;
use callgate_core::verdict::Verdict;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub version: Cow<'static, str>,
    pub ready: bool,
    pub config: String,
    /// Why the files on disk are not what is being served.
    pub reload_failure: Option<String>,
    pub store_failing: bool,
    /// Background tasks that have ended. Only a restart brings one back.
    pub failed_tasks: Vec<String>,
    pub servers: Vec<ServerView>,
    /// Each running policy's revision.
    pub policies: BTreeMap<Arc<str>, u32>,
    /// Empty for a gateway with a store of its own.
    pub replicas: Vec<ReplicaView>,
    /// The replicas' config files differ.
    pub config_disagrees: bool,
    /// The policies that deny all that they would judge, and why.
    pub distrusted: BTreeMap<Arc<str>, String>,
    /// Risky settings, expired packs, orphaned overrides, and webhooks that have messages waiting.
    pub warnings: Vec<String>,
    pub pending_approvals: usize,
    /// The skills in quarantine or blocked.
    pub held_skills: Vec<String>,
    /// Since the gateway started.
    pub verdicts: BTreeMap<Verdict, u64>,
}

#[derive(Serialize, JsonSchema)]
pub struct SettingsView {
    pub id: String,
    pub config: String,
    pub listen: String,
    pub admin_listen: String,
    pub posture: Posture,
    pub allow_anonymous: bool,
    pub approval_wait: Period,
    pub approval_lifetime: Period,
    pub probe_interval: Period,
    pub private_destinations: Vec<String>,
    /// The caller's own name and role.
    pub principal: String,
    pub role: Role,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DiscoveredTool {
    pub id: String,
    pub tool: String,
    /// `covered` if a rule of an enforcing policy can match it, or else `gap`.
    pub status: Cow<'static, str>,
    /// Those rules, as `policy/rule`.
    pub rules: Vec<String>,
    /// What it does, each with the reason.
    #[serde(default)]
    pub labels: BTreeMap<callgate_core::labels::Label, String>,
    /// Calls let through since the gateway started.
    pub calls: u64,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ReplicaView {
    pub id: String,
    pub host: String,
    pub version: String,
    /// Differs between replicas whose config files do.
    pub config_digest: String,
    /// The revision of each policy that it serves.
    pub policies: BTreeMap<Arc<str>, u32>,
    /// The change sequence number that it has reached.
    pub sequence: u64,
    pub ready: bool,
    pub has_event_sink: bool,
    pub seen_at: String,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewWorkspaceKey {
    /// 64 hex digits. It may be left out where the gateway keeps its key in its own file.
    pub key: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct WebhookView {
    pub id: String,
    /// Only its origin, since the rest can be a credential.
    pub origin: Option<String>,
    pub events: Option<BTreeSet<Topic>>,
    /// The config file declares it.
    pub declared: bool,
    /// Messages that it has not taken yet.
    pub waiting: usize,
    /// Only in the answer that makes one up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}
