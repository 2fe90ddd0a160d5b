//! The call under judgement. It only borrows the host, so no answer outlives an evaluation.

use crate::json::Source;
use crate::{AddressKind, Json, Label, Origin, Scope};
use std::time::Duration;

pub struct Call<'a> {
    /// The canonical name, such as `notes.search`.
    pub tool: &'a str,
    pub server: &'a str,
    pub principal: &'a str,
    /// Milliseconds since the Unix epoch.
    pub time_ms: u64,
    pub(crate) arguments: Json<'a>,
    pub(crate) host: &'a AnyHost<'a>,
}

/// A component then imports only what its policy calls, and each import costs every evaluation.
#[cfg(target_arch = "wasm32")]
type AnyHost<'a> = crate::component::Imports;
#[cfg(not(target_arch = "wasm32"))]
type AnyHost<'a> = dyn Host + 'a;

pub(crate) trait Host {
    fn arguments(&self) -> &dyn Source;
    fn definition(&self) -> Option<String>;
    fn skills(&self) -> Vec<String>;
    fn groups(&self) -> Vec<String>;
    fn claims(&self) -> String;
    fn protected(&self) -> Vec<String>;
    fn readable(&self) -> Vec<String>;
    fn report(&self, id: &str, text: &str);
    fn explaining(&self) -> bool;
    fn log(&self, message: &str);
    fn count(&self, scope: Scope, key: &str) -> u64;
    fn add(&self, scope: Scope, key: &str, amount: u64, limit: Option<u64>, ms: u64) -> bool;
    fn labels(&self) -> Vec<Label>;
    fn origin_of(&self, kind: AddressKind, address: &str) -> Option<Origin>;
    fn private_passage(&self, text: &str, recipient: Option<(AddressKind, &str)>) -> Option<Origin>;
    fn untrusted_read(&self) -> Option<Origin>;
    fn name_if_approved(&self, kind: AddressKind, address: &str);
}

impl<'a> Call<'a> {
    pub(crate) fn new(call: &'a crate::component::RawCall, host: &'a AnyHost<'a>) -> Self {
        Self {
            tool: &call.tool,
            server: &call.server,
            principal: &call.principal,
            time_ms: call.time_ms,
            arguments: Json::new(host.arguments()),
            host,
        }
    }

    pub fn arguments(&self) -> &Json<'a> {
        &self.arguments
    }

    /// The tool's approved definition, as JSON.
    pub fn definition(&self) -> Option<String> {
        self.host.definition()
    }

    /// What the tool does.
    pub fn labels(&self) -> Vec<Label> {
        self.host.labels()
    }

    /// The skills that own the tool or that the call names.
    pub fn skills(&self) -> Vec<String> {
        self.host.skills()
    }

    pub fn groups(&self) -> Vec<String> {
        self.host.groups()
    }

    /// The caller's identity claims, as a JSON object.
    pub fn claims(&self) -> String {
        self.host.claims()
    }

    /// The gateway's own files, folders and admin address.
    pub fn protected(&self) -> Vec<String> {
        self.host.protected()
    }

    /// The files within [`protected`](Self::protected) that hold no secret.
    pub fn readable(&self) -> Vec<String> {
        self.host.readable()
    }

    /// Names one thing that the decision rests on. A grant covers only the findings that were shown,
    /// so `text` should say all that tells this one from another, such as a path.
    pub fn report(&self, id: &str, text: &str) {
        self.host.report(id, text);
    }

    /// Whether somebody will read what is logged.
    pub fn explaining(&self) -> bool {
        self.host.explaining()
    }

    pub fn log(&self, message: &str) {
        self.host.log(message);
    }

    /// The sum of a counter's amounts that have not expired.
    pub fn count(&self, scope: Scope, key: &str) -> u64 {
        self.host.count(scope, key)
    }

    /// Adds to a counter for `lifetime`, if the call goes ahead. False if that would pass `limit`.
    pub fn add(&self, scope: Scope, key: &str, amount: u64, limit: Option<u64>, lifetime: Duration) -> bool {
        let lifetime_ms = u64::try_from(lifetime.as_millis()).unwrap_or(u64::MAX);
        self.host.add(scope, key, amount, limit, lifetime_ms)
    }
}
