//! The stored records of packs and of their publishers.

use crate::base::config::Bindings;
use callgate_core::Millis;
use callgate_core::digest::Digest;
use callgate_core::globs::Globs;
use schemars::JsonSchema;
use semver::Version;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// By the key's id.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PublisherKey {
    pub publisher: String,
    /// A minisign public key.
    pub key: String,
    /// The publisher's packs that it may sign. The default is all of them.
    #[serde(default = "Globs::everything")]
    pub packs: Globs,
}

/// By a key's id or a pack's digest.
#[derive(Clone, Serialize, Deserialize)]
pub struct Revocation {
    pub reason: Option<String>,
    pub revoked_by: String,
    pub revoked_at: Millis,
}

/// Every version of `publisher/name` that was installed. It outlives the policy, so that removing
/// a pack opens no way back.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PackHistory(pub BTreeMap<Version, Digest>);

/// Which pack a policy runs, and what the operator changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PackUse {
    pub name: String,
    pub publisher: String,
    #[schemars(with = "String")]
    pub version: Version,
    pub digest: Digest,
    /// The id of the key that signed it.
    pub signer: String,
    /// Where `pack update` looks.
    pub source: Option<String>,
    pub expires_at: Option<String>,
    pub bind: Bindings,
    pub overrides: serde_json::Map<String, serde_json::Value>,
    pub disable: BTreeSet<String>,
    /// Overrides for which this version has no rule.
    pub orphans: Vec<String>,
}

impl PackUse {
    pub fn id(&self) -> String {
        format!("{}/{}", self.publisher, self.name)
    }

    pub fn blob_id(&self) -> String {
        format!("pack/{}", self.digest)
    }

    /// The name under which the pack knows a tool of a bound server.
    pub fn alias(&self, tool: &str) -> Option<String> {
        let (server, own) = tool.split_once('.')?;
        let (expected, _) = self.bind.iter().find(|(_, bound)| bound.iter().any(|bound| bound == server))?;
        Some(format!("{expected}.{own}"))
    }
}
