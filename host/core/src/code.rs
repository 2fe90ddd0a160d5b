//! Which code a packaged server runs.

use crate::Millis;
use crate::baseline::Definitions;
use crate::digest::Digest;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CodeKind {
    Npm,
    Python,
    Image,
    Files,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CodePin {
    pub kind: CodeKind,
    /// What the config asks for. A pin holds only while that stays.
    pub request: String,
    /// For an image, the reference that is run.
    pub version: String,
    /// Nothing that was published later is part of it.
    pub resolved_at: Millis,
    /// Of every package's name, version and checksum, or of every file.
    pub digest: Digest,
    /// Where `digest` holds, if other systems get other builds.
    pub platform: Option<String>,
    /// The version of each package, or the digest of each file.
    pub parts: BTreeMap<String, String>,
}

/// A version of a server, with what it lists.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Release {
    pub code: CodePin,
    pub definitions: Option<Arc<Definitions>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CodeRecord {
    pub current: Option<CodePin>,
    /// What a rollback returns to.
    pub previous: Option<Release>,
    /// What was tried last, and waits for approval.
    pub candidate: Option<Release>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PartChange {
    pub name: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

impl CodePin {
    pub fn is_for(&self, kind: CodeKind, request: &str) -> bool {
        self.kind == kind && self.request == request
    }

    pub fn is_same_code(&self, other: &Self) -> bool {
        self.is_for(other.kind, &other.request) && self.digest == other.digest
    }

    /// Whether what was fetched for this pin is what it names. On another platform only versions can be compared.
    pub fn admits(&self, fetched: &Self) -> bool {
        let has_same_versions =
            || self.changes_to(fetched).iter().all(|change| change.from.is_none() || change.to.is_none());
        self.version == fetched.version
            && if self.platform == fetched.platform {
                self.digest == fetched.digest
            } else {
                has_same_versions()
            }
    }

    pub fn changes_to(&self, next: &Self) -> Vec<PartChange> {
        let names: BTreeSet<_> = self.parts.keys().chain(next.parts.keys()).collect();
        let change = |name: &String| PartChange {
            name: name.clone(),
            from: self.parts.get(name).cloned(),
            to: next.parts.get(name).cloned(),
        };
        names.into_iter().map(change).filter(|change| change.from != change.to).collect()
    }
}

impl CodeRecord {
    /// The release before, unless it was of the user's own files, which only they can put back.
    pub fn restorable(&self) -> Option<&Release> {
        self.previous.as_ref().filter(|release| release.code.kind != CodeKind::Files)
    }

    /// Makes a pin current. `baseline` is what the one that it replaces listed.
    pub fn replaced_by(&self, next: CodePin, baseline: Option<&Arc<Definitions>>) -> Self {
        Self { current: Some(next), ..self.set_aside(baseline) }
    }

    pub fn set_aside(&self, baseline: Option<&Arc<Definitions>>) -> Self {
        let previous = self.current.clone().map(|code| Release { code, definitions: baseline.cloned() });
        Self { current: None, previous, candidate: None }
    }

    pub fn pins(&self) -> impl Iterator<Item = &CodePin> {
        let others = self.previous.iter().chain(&self.candidate);
        self.current.iter().chain(others.map(|release| &release.code))
    }
}
