//! A stdio server's sandbox, its reach, and its code.

use super::DiffView;
use crate::base::clock::timestamp;
use crate::base::config::{Grants, SandboxConfig, ServerConfig};
use crate::proxy::confinement::{Level, Support, engine_of};
use crate::state::store::reach::Attempt;
use callgate_core::baseline::Definitions;
use callgate_core::code::{CodeKind, CodePin, CodeRecord, PartChange};
use callgate_core::digest::Digest;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SandboxView {
    pub level: Level,
    /// It gets only what its config names.
    pub declared: bool,
    /// Why the level is not `namespaces`.
    pub note: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CodeView {
    pub kind: CodeKind,
    /// What the config asks for.
    pub request: String,
    pub version: String,
    pub digest: Digest,
    pub resolved_at: String,
    /// The version that a rollback returns to.
    pub previous: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReachView {
    pub id: String,
    pub sandbox: Option<SandboxView>,
    pub hosts: Vec<HostView>,
    pub refusals: Vec<RefusalView>,
    /// The places that it has worked in.
    pub read: Vec<String>,
    pub written: Vec<String>,
    /// A declared sandbox for all that, and for what its arguments name.
    pub proposal: Grants,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct HostView {
    /// With its port.
    pub host: String,
    pub first_at: String,
    pub last_at: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RefusalView {
    pub attempt: Attempt,
    pub target: String,
    /// The line of the config that would grant it. What is never reachable has none.
    pub grant: Option<String>,
    pub first_at: String,
    pub last_at: String,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UpgradeTrial {
    /// Try it in the server's usual sandbox. Otherwise it has no network and can write nothing.
    pub full_access: bool,
}

/// Another version of a server, beside the one that runs.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct UpgradeView {
    pub current: Option<CodePin>,
    /// None if there is nothing to change to.
    pub next: Option<CodePin>,
    /// The packages or files that differ.
    pub parts: Vec<PartChange>,
    /// How its definitions differ from the baseline.
    pub diff: DiffView,
    /// As a lock file holds them.
    pub definitions: Option<Arc<Definitions>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UpgradeApproval {
    /// The digests that the reviewer saw: of the code, and of its definitions.
    pub code: Digest,
    pub definitions: Digest,
}

impl SandboxView {
    /// None for a server that is no child.
    pub fn of(config: &ServerConfig) -> Option<Self> {
        let support = Support::known();
        let (level, note) = match engine_of(config.command.as_ref()?) {
            Some(engine) => (Level::None, Some(format!("it is confined only by {engine}"))),
            None if config.sandbox == SandboxConfig::Off => {
                (Level::None, Some("its config has `sandbox = false`".into()))
            }
            None => support.map_or((Level::None, None), |support| (support.level, support.shortfall.clone())),
        };
        Some(Self {
            level,
            declared: config.sandbox_grants().is_some_and(|grants| grants.is_declared()),
            note,
        })
    }
}

impl CodeView {
    pub fn of(record: &CodeRecord) -> Option<Self> {
        let pin = record.current.as_ref()?;
        Some(Self {
            kind: pin.kind,
            request: pin.request.clone(),
            version: pin.version.clone(),
            digest: pin.digest,
            resolved_at: timestamp(pin.resolved_at),
            previous: record.restorable().map(|release| release.code.version.clone()),
        })
    }
}
