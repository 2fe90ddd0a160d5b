//! What an event holds beyond its head. All of it is sealed, since reasons and arguments can hold secrets.

use crate::base::seal::Key;
use crate::state::provenance::Answers;
use crate::state::store::frames::Head;
use crate::state::store::{StoreError, StoreResult};
use callgate_core::labels::Labels;
use callgate_core::verdict::{PolicyFinding, Source, Verdict};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

const CONTEXT: &str = "event";

pub struct Event<'a> {
    pub head: Head<'a>,
    pub detail: Detail<'a>,
    /// The caller's arguments, or nothing if they are too large to keep.
    pub arguments: &'a str,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    #[default]
    Call,
    /// A policy objected to a result, or the host found something in one.
    Result,
    /// A rescan made a skill's mode stricter.
    SkillDegraded,
    /// A server's sandbox refused it something.
    SandboxRefusal,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Detail<'a> {
    #[serde(skip_serializing_if = "is_default")]
    pub kind: EventKind,
    pub reason: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub findings: Cow<'a, [PolicyFinding]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Cow<'a, str>>,
    pub skills: Cow<'a, [Arc<str>]>,
    /// Those of the tool. None in an event of release 0.1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<Labels>,
    /// Each enforcing policy that judged the call.
    pub policies: Cow<'a, [Judged]>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub shadow: Cow<'a, [Shadowed]>,
    /// Why each policy that failed did, shadow ones too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub context: Context<'a>,
    /// Made when the call was recorded, if its arguments were redacted or are not kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
}

/// A policy's name and revision, and the strictest verdict that it gave.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Judged(pub Arc<str>, pub u32, pub Verdict);

/// What a shadow policy or a candidate answered, where that would have changed the verdict.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Shadowed {
    pub policy: Arc<str>,
    pub revision: u32,
    pub candidate: bool,
    /// What the call's verdict would have been.
    pub verdict: Verdict,
    pub reason: String,
    pub rule: Option<String>,
}

/// What the policies could read beside the arguments, which replay gives them again.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Context<'a> {
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub groups: Cow<'a, [String]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claims: Option<Cow<'a, str>>,
    /// Kept only if a policy asked for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub definition: Option<Cow<'a, str>>,
    /// Likewise: the gateway's own places, and those of them that may be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protected: Option<[Cow<'a, [String]>; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub counters: Cow<'a, BTreeMap<String, u64>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub provenance: Answers,
}

impl Event<'_> {
    pub(super) fn size(&self) -> usize {
        self.arguments.len() + 400
    }

    pub(super) fn seal(&self, key: &Key, out: &mut Vec<u8>) {
        key.seal_into(CONTEXT, out, |out| {
            serde_json::to_writer(&mut *out, &self.detail).expect("plain data always serialises");
            out.push(b'\n');
            out.extend_from_slice(self.arguments.as_bytes());
        });
    }
}

impl Detail<'static> {
    /// The detail of a stored event, and its arguments if they were kept.
    pub fn open(key: &Key, sealed: &[u8]) -> StoreResult<(Self, Option<String>)> {
        let damaged = || StoreError::Damaged("an event does not open".into());
        let text =
            String::from_utf8(key.open(CONTEXT, sealed).map_err(|_| damaged())?).map_err(|_| damaged())?;
        let (detail, arguments) = text.split_once('\n').ok_or_else(damaged)?;
        Ok((
            serde_json::from_str(detail).map_err(|_| damaged())?,
            Some(arguments.to_owned()).filter(|kept| !kept.is_empty()),
        ))
    }
}
