//! Policies and their revisions.

use crate::base::config::{Capability, PolicyLimits, PolicyMode, Selector};
use crate::state::store::PolicySpec;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeSet;
use std::sync::Arc;

/// What is left out stays as it is.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PolicyEdit {
    /// `builtin:NAME`, a component in Base64, the `sha256:` name of a stored one, or, for an Admin,
    /// the path of a .wasm file on the gateway's machine.
    pub module: Option<String>,
    /// An object, or the text of a settings file.
    pub settings: Option<Value>,
    /// The name of that file, which gives its format. The default is YAML.
    pub settings_file: Option<String>,
    pub mode: Option<PolicyMode>,
    pub applies_to: Option<Selector>,
    pub except: Option<Selector>,
    pub grants: Option<BTreeSet<Capability>>,
    pub limits: Option<PolicyLimits>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rollback {
    /// Left out, the revision that was live before this one.
    pub revision: Option<u32>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Promotion {
    /// The revision that was reviewed. If another is in shadow now, nothing is promoted.
    pub revision: Option<u32>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PolicyView {
    pub id: String,
    pub name: String,
    /// What `If-Match` takes.
    pub version: String,
    /// The config file declares it.
    pub declared: bool,
    pub enabled: bool,
    /// The live revision, whose fields follow.
    pub revision: Option<u32>,
    #[serde(flatten)]
    pub spec: Option<Arc<PolicySpec>>,
    /// The name and version that the module gives itself.
    pub describes_itself_as: Option<String>,
    /// The revision that runs in shadow beside the live one.
    pub candidate: Option<u32>,
    pub candidate_spec: Option<Arc<PolicySpec>>,
    /// Another revision has gone live since the candidate was made, so it cannot be promoted.
    pub candidate_outdated: bool,
    pub revisions: Vec<RevisionView>,
    pub warnings: Vec<String>,
    /// Why it denies all that it would judge, such as a revoked key.
    pub distrusted: Option<String>,
    /// Since the live revision was loaded.
    pub evaluations: u64,
    pub failures: u64,
    pub mean_fuel: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RevisionView {
    pub revision: u32,
    pub module: String,
    pub mode: PolicyMode,
    pub created_at: String,
    pub author: String,
}
