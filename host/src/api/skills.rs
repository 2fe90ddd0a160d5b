//! Skill records, and decisions about them.

use crate::base::clock::timestamp;
use crate::state::store::{SkillRecord, State};
use callgate_core::digest::Digest;
use callgate_core::skill::{Assessment, Kind, Manifest, Mode, Origin, Part, SkillId, Waiver};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SkillView {
    /// The name, with `skill:` or `tool:` before it where the bare name means another record.
    pub id: String,
    pub name: String,
    /// What `If-Match` takes.
    pub version: String,
    pub kind: Kind,
    pub source: Origin,
    /// What `approve` takes.
    pub digest: Digest,
    pub mode: Mode,
    /// A person has approved this digest.
    pub approved: bool,
    #[serde(flatten)]
    pub assessment: Assessment,
    pub manifest: Manifest,
    pub waivers: Vec<Waiver>,
    pub server: Option<String>,
    pub folder: Option<String>,
    pub scanned_at: String,
}

/// A manifest's fields, beside these.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SkillEdit {
    /// It can only be made stricter.
    pub mode: Option<Mode>,
    #[serde(flatten)]
    pub manifest: Map<String, Value>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SkillApproval {
    pub digest: Digest,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaiverRequest {
    pub digest: Digest,
    /// The id of a finding, or of a scored capability such as `shell`.
    pub finding: String,
    pub reason: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SkillText {
    pub id: String,
    pub version: String,
    pub digest: Digest,
    pub parts: Vec<Part>,
}

impl SkillView {
    pub(crate) fn of(state: &State, id: &SkillId, record: &SkillRecord) -> Self {
        let skill = &record.skill;
        Self {
            id: state.shown_skill_id(id),
            name: id.name().to_owned(),
            version: record.stamp.version(),
            kind: skill.kind,
            source: skill.source,
            digest: skill.digest,
            mode: skill.mode(),
            approved: skill.is_approved(),
            assessment: skill.assessment.clone(),
            manifest: skill.manifest.clone(),
            waivers: skill.waivers.clone(),
            server: record.server.clone(),
            folder: record.folder.as_ref().map(|folder| folder.display().to_string()),
            scanned_at: timestamp(record.scanned_at),
        }
    }
}
