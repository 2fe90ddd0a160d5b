//! Packs, and whom they are trusted from.

use crate::base::config::{Bindings, Capability, PolicyMode, Revoked, Risk};
use crate::engine::packs::Manifest;
use callgate_core::digest::Digest;
use callgate_core::globs::Globs;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::{BTreeMap, BTreeSet};

/// What is left out stays as it is.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PackEdit {
    /// The pack's file, in Base64.
    pub pack: Option<String>,
    /// The text of its `.minisig` file.
    pub signature: Option<String>,
    /// Where it came from, for the next update. The gateway does not fetch it.
    pub source: Option<String>,
    pub bind: Option<Bindings>,
    /// Overrides of the pack's settings.
    pub settings: Option<Map<String, Value>>,
    pub disable: Option<BTreeSet<String>>,
    pub grants: Option<BTreeSet<Capability>>,
    /// `shadow` with any other change to an enforcing pack makes a candidate, and the live version goes on.
    pub mode: Option<PolicyMode>,
    pub accept: BTreeSet<Risk>,
}

/// What installing a pack would do.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PackReport {
    /// The policy's, which `If-Match` takes. None if there is no such policy yet.
    pub version: Option<String>,
    /// It would run in shadow beside the enforcing version.
    pub as_candidate: bool,
    pub manifest: Manifest,
    pub digest: Digest,
    pub signer: String,
    /// The version that it takes the place of.
    pub replaces: Option<String>,
    pub changes: Vec<String>,
    pub tests_passed: usize,
    pub fit: Fit,
    /// Overrides for which this version has no rule.
    pub orphans: Vec<String>,
    /// Why it cannot be installed as asked. Each names the decision that it waits for.
    pub obstacles: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Fit {
    pub live_tools: usize,
    /// The live tools that some rule can match.
    pub covered_tools: usize,
    /// By the name that the pack expects.
    pub servers: BTreeMap<String, ServerFit>,
    /// Why the pack would do nothing, or less than its bindings say.
    pub fault: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ServerFit {
    pub bound: Vec<String>,
    pub covered_tools: usize,
    /// Unbound servers that look like this one, by their tools or their names.
    pub suggested: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct TrustView {
    pub id: String,
    pub publisher: String,
    pub key: String,
    pub packs: Globs,
    /// The config file declares it.
    pub declared: bool,
    pub revoked: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRevocation {
    pub id: Revoked,
    pub reason: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RevocationView {
    pub id: String,
    pub reason: Option<String>,
    pub revoked_by: String,
    pub revoked_at: Option<String>,
    /// The policies that now deny every call that they would judge.
    pub policies: Vec<String>,
}
