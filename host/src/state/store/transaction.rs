//! A set of changes that are decided together and land together.

use super::announcements::MOST_WAITING;
use super::{AuditEntry, Record, Row, State, Workspace};
use crate::base::config::Topic;
use crate::base::seal::{Key, random_id};
use crate::state::store::{Announcement, AuditAction, Stamp};
use callgate_core::Millis;
use std::sync::Arc;

/// Reads see the transaction's own writes.
pub struct Transaction {
    pub now: Millis,
    pub key: Arc<Key>,
    state: State,
    change: Change,
}

#[derive(Default)]
pub(super) struct Change {
    pub based_on: u64,
    pub records: Vec<Row>,
    pub blobs: Vec<(String, Option<Vec<u8>>)>,
    pub audit: Vec<(u64, Vec<u8>)>,
}

impl std::ops::Deref for Transaction {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl Transaction {
    pub(super) fn begin(state: &State, key: Arc<Key>) -> Self {
        let change = Change { based_on: state.sequence, ..Change::default() };
        Self { now: crate::base::clock::now(), key, state: state.clone(), change }
    }

    pub fn put<R: Record>(&mut self, id: &str, record: R) {
        self.change.records.push(Row { table: R::TABLE.into(), id: id.into(), json: Some(to_json(&record)) });
        Arc::make_mut(R::table(&mut self.state)).insert(id.to_owned(), Arc::new(record));
    }

    pub fn delete<R: Record>(&mut self, id: &str) -> Option<Arc<R>> {
        let deleted = Arc::make_mut(R::table(&mut self.state)).remove(id)?;
        self.change.records.push(Row { table: R::TABLE.into(), id: id.into(), json: None });
        Some(deleted)
    }

    /// Deletes the records that `doomed` picks, and returns their ids.
    pub fn delete_where<R: Record>(&mut self, doomed: impl Fn(&R) -> bool) -> Vec<String> {
        let ids: Vec<String> = R::table(&mut self.state)
            .iter()
            .filter(|(_, record)| doomed(record))
            .map(|(id, _)| id.clone())
            .collect();
        ids.iter().for_each(|id| _ = self.delete::<R>(id));
        ids
    }

    /// Deletes the logins whose server and person `picks` names.
    pub fn forget_logins(&mut self, picks: impl Fn(&str, Option<&str>) -> bool) {
        let is_picked = |id: &&String| {
            id.split_once('/').map_or_else(|| picks(id, None), |(server, person)| picks(server, Some(person)))
        };
        let ids: Vec<_> = self.logins.keys().filter(is_picked).cloned().collect();
        ids.iter().for_each(|id| _ = self.delete::<super::LoginRecord>(id));
    }

    /// Stores bytes that are too large to mirror in memory.
    pub fn put_blob(&mut self, id: String, bytes: Vec<u8>) {
        self.change.blobs.push((id, Some(bytes)));
    }

    pub fn delete_blob(&mut self, id: String) {
        self.change.blobs.push((id, None));
    }

    pub fn stamp(&self, by: &str, action: &str) -> Stamp {
        Stamp::new(by, action, self.now)
    }

    pub fn announce(&mut self, topic: Topic, subject: &str, text: &str, data: serde_json::Value) {
        let oldest = self.announcements.iter().min_by_key(|(_, announcement)| announcement.time);
        if let Some(oldest) =
            oldest.filter(|_| self.announcements.len() >= MOST_WAITING).map(|(id, _)| id.clone())
        {
            self.delete::<Announcement>(&oldest);
        }
        self.put(&random_id("msg"), Announcement::new(topic, self.now, subject, text, data));
    }

    /// Adds an entry to the audit chain.
    pub fn audit(&mut self, actor: &str, action: AuditAction, subject: &str, detail: serde_json::Value) {
        let Some(workspace) = self.workspace.get(Workspace::ID) else { return };
        let entry = AuditEntry::chained(
            workspace.audit_head,
            self.now,
            [actor, action.into(), subject],
            detail,
            &self.key,
        );
        let workspace = Workspace { audit_head: Some((entry.id, entry.hash)), ..Workspace::clone(workspace) };
        self.change.audit.push((entry.id, to_json(&entry)));
        self.put(Workspace::ID, workspace);
    }

    /// The change and the state after it, unless nothing changed.
    pub(super) fn finish(mut self) -> Option<(Change, State)> {
        self.state.sequence += 1;
        (!self.change.records.is_empty() || !self.change.blobs.is_empty())
            .then_some((self.change, self.state))
    }
}

fn to_json(record: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(record).expect("records have string keys and UTF-8 paths")
}
