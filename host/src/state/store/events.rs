//! Events as the journal hands them over and the store gives them back. Only the head is in clear.

use bytes::Bytes;
use callgate_core::Millis;
use callgate_core::globs::Globs;
use callgate_core::verdict::Verdict;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The order of the variants is part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The call may have run, and no answer is on record.
    Unknown,
    NotSent,
    Ok,
    /// The server answered with an error.
    Error,
    Cancelled,
    /// The call ran, and a policy withheld its result.
    Withheld,
    /// The caller dispatches the call itself.
    Delegated,
}

impl Outcome {
    pub const ALL: [Self; 7] = [
        Self::Unknown,
        Self::NotSent,
        Self::Ok,
        Self::Error,
        Self::Cancelled,
        Self::Withheld,
        Self::Delegated,
    ];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Flags {
    /// A shadow policy or a candidate would have decided otherwise.
    pub differs: bool,
    pub policy_failed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventHead<S = String> {
    pub time: Millis,
    pub verdict: Verdict,
    pub outcome: Outcome,
    pub flags: Flags,
    pub tool: S,
    pub principal: S,
}

impl<S> EventHead<S> {
    pub fn with_names<T>(&self, tool: T, principal: T) -> EventHead<T> {
        let Self { time, verdict, outcome, flags, .. } = *self;
        EventHead { time, verdict, outcome, flags, tool, principal }
    }
}

pub struct NewEvent {
    pub sequence: u64,
    pub head: EventHead,
    pub sealed: Bytes,
}

/// How a dispatched call ended.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Ending {
    pub sequence: u64,
    pub outcome: Outcome,
    pub duration_ms: u32,
}

/// The total of a counter's amounts that expire together. It only ever grows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Amount {
    pub counter: String,
    pub expires_at: Millis,
    pub total: u64,
}

#[derive(Default)]
pub struct Batch {
    pub events: Vec<NewEvent>,
    pub endings: Vec<Ending>,
    pub amounts: Vec<Amount>,
    /// No later event gets a number up to this one.
    pub numbered_through: u64,
}

/// The numbers of the latest events that were taken in.
#[derive(Clone, Copy)]
pub struct Progress {
    /// As this gateway's journal counts them.
    pub own: u64,
    /// As the store does.
    pub all: u64,
}

#[derive(Serialize, Deserialize)]
pub struct StoredEvent {
    pub sequence: u64,
    pub head: EventHead,
    pub duration_ms: u32,
    /// Empty if the query asked for heads only.
    pub sealed: Vec<u8>,
}

#[derive(Clone, Default)]
pub struct EventQuery {
    /// Oldest first from just after this sequence number. Otherwise the newest come first.
    pub after: Option<u64>,
    pub before: Option<u64>,
    pub since: Option<Millis>,
    pub until: Option<Millis>,
    pub verdict: Option<Verdict>,
    pub outcome: Option<Outcome>,
    pub tool: Option<Globs>,
    pub principal: Option<Globs>,
    pub only_differing: bool,
    pub heads_only: bool,
    pub limit: usize,
}
