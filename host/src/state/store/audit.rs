//! The audit trail: each entry's hash covers the one before, under a key that the file alone does not give.

use super::{Store, StoreError, StoreResult, Workspace};
use crate::base::clock::timestamp;
use crate::base::seal::Key;
use callgate_core::Millis;
use callgate_core::digest::Digest;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    /// Counts from 1, with no gaps.
    pub id: u64,
    pub time: String,
    pub actor: String,
    pub action: String,
    pub subject: String,
    pub detail: serde_json::Value,
    pub previous: Option<Digest>,
    pub hash: Digest,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct AuditReport {
    pub intact: bool,
    /// How many entries hold, from the first.
    pub entries: u64,
    /// Note it elsewhere to detect a later rollback of the whole store.
    pub head: Option<Digest>,
    pub fault: Option<String>,
}

impl AuditEntry {
    pub(super) fn chained(
        head: Option<(u64, Digest)>,
        now: Millis,
        who_did_what: [&str; 3],
        detail: serde_json::Value,
        key: &Key,
    ) -> Self {
        let [actor, action, subject] = who_did_what.map(str::to_owned);
        let (id, previous) = head.map_or((1, None), |(id, hash)| (id + 1, Some(hash)));
        let entry = Self {
            id,
            time: timestamp(now),
            actor,
            action,
            subject,
            detail,
            previous,
            hash: Digest([0; 32]),
        };
        Self { hash: entry.expected_hash(key), ..entry }
    }

    fn expected_hash(&self, key: &Key) -> Digest {
        let covered = serde_json::json!([
            self.id,
            self.time,
            self.actor,
            self.action,
            self.subject,
            self.detail,
            self.previous
        ]);
        Digest(key.mac("audit", covered.to_string().as_bytes()))
    }
}

impl Store {
    /// Entries from `from` upwards, or below it downwards.
    pub async fn audit(&self, from: u64, ascending: bool, limit: usize) -> StoreResult<Vec<AuditEntry>> {
        let read = |(id, json): (u64, Vec<u8>)| {
            serde_json::from_slice(&json).map_err(|_| StoreError::Damaged(format!("audit entry {id}")))
        };
        self.backend.audit(from, ascending, limit).await?.into_iter().map(read).collect()
    }

    pub async fn verify_audit(&self) -> StoreResult<AuditReport> {
        let last = self.state().workspace.get(Workspace::ID).and_then(|workspace| workspace.audit_head);
        let mut report = AuditReport { intact: false, entries: 0, head: None, fault: None };
        loop {
            let rows = self.backend.audit(report.entries + 1, true, 1000).await?;
            if rows.is_empty() {
                report.fault = last
                    .filter(|(id, _)| *id > report.entries)
                    .map(|_| format!("entries after {} are missing", report.entries));
                return Ok(AuditReport { intact: report.fault.is_none(), ..report });
            }
            for (id, json) in rows {
                let expected = report.entries + 1;
                let entry = serde_json::from_slice::<AuditEntry>(&json)
                    .ok()
                    .filter(|entry| entry.hash == entry.expected_hash(&self.key));
                let fault = match entry {
                    _ if id != expected => "is missing",
                    None => "was edited",
                    Some(entry) if entry.id != expected || entry.previous != report.head => "is out of order",
                    Some(entry) => {
                        report.entries = expected;
                        report.head = Some(entry.hash);
                        continue;
                    }
                };
                return Ok(AuditReport { fault: Some(format!("entry {expected} {fault}")), ..report });
            }
        }
    }
}
