//! The skill records that govern a call.

use super::{Registry, Server};
use crate::state::store::{SkillRecord, State, changed_ids};
use callgate_core::digest::Digest;
use callgate_core::globs::Globs;
use callgate_core::skill::{Mode, SkillId};
use std::collections::HashMap;
use std::sync::Arc;

/// As much of a record as a call needs.
#[derive(Clone)]
pub struct GoverningSkill {
    pub id: Arc<SkillId>,
    pub name: Arc<str>,
    pub mode: Mode,
    /// None if it has no record.
    pub digest: Option<Digest>,
}

#[derive(Default)]
pub struct SkillIndex {
    /// The records of tools that servers added, by canonical name.
    tools: HashMap<Arc<str>, GoverningSkill>,
    /// The skills that own tools by glob.
    owners: Vec<(GoverningSkill, Globs)>,
}

impl GoverningSkill {
    /// A skill that nobody registered is in quarantine, and one that was deleted is at least there.
    pub fn of(id: SkillId, state: &State) -> Self {
        let record = state.skill(&id);
        let floor = if record.is_none_or(|record| record.deleted) { Mode::Quarantine } else { Mode::Allow };
        Self {
            mode: record.map_or(floor, |record| record.skill.mode().max(floor)),
            digest: record.map(|record| record.skill.digest),
            name: id.name().into(),
            id: Arc::new(id),
        }
    }
}

impl SkillIndex {
    pub fn new(state: &State) -> Self {
        let mut index = Self::default();
        for (id, record) in state.all_skills().filter(|(id, record)| is_indexed(id, record)) {
            let governing = GoverningSkill::of(id, state);
            if keeps_its_tools(&governing.id, record) {
                index.owners.push((governing.clone(), record.skill.owns().clone()));
            }
            if matches!(*governing.id, SkillId::Tool(_)) {
                index.tools.insert(Arc::clone(&governing.name), governing);
            }
        }
        index
    }

    /// Whether the two states have the same index. Most servers' own records are in none.
    pub fn is_same_for(before: &State, after: &State) -> bool {
        let is_in =
            |id: &SkillId, state: &State| state.skill(id).is_some_and(|record| is_indexed(id, record));
        let mut changed =
            changed_ids(&before.skills, &after.skills).into_iter().filter_map(SkillId::from_key);
        !changed.any(|id| is_in(&id, before) || is_in(&id, after))
    }
}

fn is_indexed(id: &SkillId, record: &SkillRecord) -> bool {
    !record.deleted && (matches!(id, SkillId::Tool(_)) || keeps_its_tools(id, record))
}

fn keeps_its_tools(id: &SkillId, record: &SkillRecord) -> bool {
    (matches!(id, SkillId::Named(_)) || record.skill.mode() == Mode::Block) && !record.skill.owns().is_empty()
}

impl Registry {
    /// The records that govern a tool, whoever calls it.
    pub fn skills_of<'a>(
        &'a self,
        server: Option<&'a Server>,
        tool: &'a str,
    ) -> impl Iterator<Item = &'a GoverningSkill> {
        let own = server.map(|server| &server.skill);
        let as_new_tool = server.and_then(|_| self.skills.tools.get(tool));
        let owning =
            self.skills.owners.iter().filter(|(_, owned)| owned.matches(tool)).map(|(skill, _)| skill);
        own.into_iter().chain(as_new_tool).chain(owning)
    }

    /// The skill that a call names. None if that is only the call's own server or tool, which govern it anyway.
    pub fn named_skill(&self, name: &str, server: Option<&str>, tool: &str) -> Option<GoverningSkill> {
        let skill = GoverningSkill::of(SkillId::named(name), &self.state);
        let is_own = server.is_some_and(|server| name == server || name == tool);
        (skill.digest.is_some() || !is_own).then_some(skill)
    }
}
