//! Skill records by their typed ids, and the scanned text beside each.

use super::{SkillRecord, State, Store, StoreError, StoreResult, Transaction};
use callgate_core::skill::SkillId;
use std::sync::Arc;

impl State {
    /// Also one that is deleted, whose mode is remembered.
    pub fn skill(&self, id: &SkillId) -> Option<&Arc<SkillRecord>> {
        self.skills.get(&id.key())
    }

    pub fn live_skill(&self, id: &SkillId) -> Option<&Arc<SkillRecord>> {
        self.skill(id).filter(|record| !record.deleted)
    }

    pub fn all_skills(&self) -> impl Iterator<Item = (SkillId, &Arc<SkillRecord>)> {
        self.skills.iter().filter_map(|(key, record)| Some((SkillId::from_key(key)?, record)))
    }

    /// The record that an operator means by a name or a key.
    pub fn resolve_skill(&self, text: &str) -> Option<SkillId> {
        SkillId::meanings(text).find(|id| self.live_skill(id).is_some())
    }

    /// The bare name, unless that would lead to another record.
    pub fn shown_skill_id(&self, id: &SkillId) -> String {
        match self.resolve_skill(id.name()).is_none_or(|meant| meant == *id) {
            true => id.name().to_owned(),
            false => id.key(),
        }
    }
}

impl Transaction {
    /// Gives the record a new version, unless a reviewer would see no difference.
    pub fn put_skill(&mut self, id: &SkillId, mut record: SkillRecord, by: &str, action: &str) {
        let is_same =
            |earlier: &Arc<SkillRecord>| earlier.skill == record.skill && earlier.deleted == record.deleted;
        if !self.skill(id).is_some_and(is_same) {
            record.stamp = self.stamp(by, action);
        }
        if self.skill(id).is_some_and(|earlier| earlier.skill.mode() < record.skill.mode()) {
            self.void_approvals_of_skill(id);
        }
        self.put(&id.key(), record);
    }

    pub fn put_skill_text(&mut self, id: &SkillId, text: &[u8]) {
        let blob = text_blob(&id.key());
        let sealed = self.key.seal(&blob, text);
        self.put_blob(blob, sealed);
    }

    pub fn delete_skill_text(&mut self, id: &SkillId) {
        self.delete_blob(text_blob(&id.key()));
    }
}

pub async fn skill_text(store: &Store, id: &SkillId) -> StoreResult<Vec<u8>> {
    let blob = text_blob(&id.key());
    let opened = store.key.open(&blob, &store.blob(&blob).await?);
    opened.map_err(|_| StoreError::Damaged(format!("the text of {id} does not open")))
}

pub(super) fn text_blob(key: &str) -> String {
    format!("skill/{key}")
}
