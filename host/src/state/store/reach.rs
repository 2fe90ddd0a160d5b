//! What a confined server has contacted, used and been refused.

use super::{AuditAction, Transaction};
use callgate_core::Millis;
use callgate_core::approval::Hold;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// The finding of a hold that asks about a host.
pub const NEW_HOST: &str = "sandbox.new_host";

/// Its id is the server's name.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ReachRecord {
    pub hosts: BTreeMap<String, Sightings>,
    pub refusals: Vec<(Refusal, Sightings)>,
    /// As a config would name them, with whether it wrote there.
    pub places: BTreeMap<String, bool>,
    /// The hosts that a person approved, under the strict posture.
    pub approved_hosts: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Sightings {
    pub first_at: Millis,
    pub last_at: Millis,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub attempt: Attempt,
    /// A path, or a host and port.
    pub target: String,
    /// None for what is never reachable.
    pub grant: Option<Grant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Attempt {
    Read,
    Write,
    Connect,
    Listen,
}

/// An entry for one of the `sandbox` key's lists.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    Read(String),
    Write(String),
    Network(String),
    Allow(String),
}

/// Who asks, in a hold about a host. No key can have this name.
pub fn principal_of(server: &str) -> String {
    format!("(server {server})")
}

/// If an approved hold is about a host, its server may contact that from now on.
pub fn note_approval(change: &mut Transaction, actor: &str, hold: &Hold) {
    let server =
        hold.binding.tool.split('.').next().filter(|server| hold.binding.principal == principal_of(server));
    let host = hold
        .grounds
        .iter()
        .filter(|ground| ground.source == callgate_core::verdict::Source::Host)
        .flat_map(|ground| &ground.findings)
        .find(|finding| finding.id == NEW_HOST);
    let Some((server, host)) = server.zip(host) else { return };
    let mut record = ReachRecord::clone(&change.reach.get(server).cloned().unwrap_or_default());
    record.approved_hosts.insert(host.text.clone());
    change.put(server, record);
    change.audit(actor, AuditAction::ServerApproveHost, server, serde_json::json!({ "host": host.text }));
}

impl Attempt {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Connect => "connect to",
            Self::Listen => "listen on",
        }
    }
}

impl Grant {
    pub fn entry(&self) -> &str {
        let (Self::Read(entry) | Self::Write(entry) | Self::Network(entry) | Self::Allow(entry)) = self;
        entry
    }
}
