//! Skill records: registering, rescanning, approving and waiving.

mod detect;
mod scanning;

use super::{Control, Done, Error, Page, Paging, Precondition, invalid, not_found, require};
use crate::base::clock::{now, timestamp};
use crate::state::auth::Principal;
use crate::state::journal::{Detail, Event, EventKind};
use crate::state::store::{EventHead, Flags, Outcome, Role, SkillRecord, State, Transaction};
use callgate_core::digest::Digest;
use callgate_core::skill::{
    Assessment, Content, Kind, Manifest, Mode, Origin, Part, Skill, SkillError, SkillId, Waiver,
};
use callgate_core::verdict::{Source, Verdict};
pub use detect::check_skill_name;
use scanning::put_scanned;
pub(super) use scanning::{note_new_tools, release, sync_server_skill};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;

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
#[derive(Deserialize, JsonSchema)]
pub struct SkillEdit {
    /// It can only be made stricter.
    pub mode: Option<Mode>,
    #[serde(flatten)]
    pub manifest: Map<String, Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SkillApproval {
    pub digest: Digest,
}

#[derive(Deserialize, JsonSchema)]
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
    pub(super) fn of(state: &State, id: &SkillId, record: &SkillRecord) -> Self {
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

impl From<SkillError> for Error {
    fn from(error: SkillError) -> Self {
        if error == SkillError::NothingToWaive { invalid(error) } else { Self::Conflict(error.to_string()) }
    }
}

impl Control {
    pub fn skills(&self, actor: &Principal, paging: &Paging) -> Done<Page<SkillView>> {
        require(actor, Role::Member)?;
        let registry = self.registry.get();
        let is_shown = |record: &SkillRecord| {
            !record.deleted
                && record.server.as_ref().is_none_or(|server| registry.servers.contains_key(&**server))
        };
        let state = &registry.state;
        let shown = state.all_skills().filter(|(_, record)| is_shown(record));
        let by_id: BTreeMap<_, _> =
            shown.map(|(id, record)| (state.shown_skill_id(&id), (id, record))).collect();
        paging.of(by_id, |_, (id, record)| SkillView::of(state, &id, record))
    }

    pub fn skill(&self, actor: &Principal, name: &str) -> Done<SkillView> {
        require(actor, Role::Member)?;
        let state = self.store.state();
        let id = self.skill_meant_by(name)?;
        Ok(SkillView::of(&state, &id, &*find(&state, &id)?))
    }

    /// The text that was scanned. It is for Developers, since a skill's folder can hold anything.
    pub async fn skill_text(&self, actor: &Principal, name: &str) -> Done<SkillText> {
        require(actor, Role::Developer)?;
        let SkillView { id, version, .. } = self.skill(actor, name)?;
        let content = self.stored_content(&self.skill_meant_by(&id)?).await?;
        Ok(SkillText { id, version, digest: content.digest(), parts: content.parts })
    }

    /// Registers a skill, or with `named`, updates one.
    pub async fn save_skill(
        &self,
        actor: &Principal,
        named: Option<&str>,
        mut edit: SkillEdit,
        based_on: &Precondition,
    ) -> Done<SkillView> {
        require(actor, Role::Developer)?;
        if let Some(Value::Object(nested)) = edit.manifest.remove("manifest") {
            edit.manifest.extend(nested);
        }
        let has_content =
            named.is_none() || edit.manifest.keys().any(|field| field != "name" && field != "id");
        edit.manifest.remove("id");
        let (own_name, content) = Content::of_manifest(Value::Object(edit.manifest)).map_err(invalid)?;
        let id = match named {
            Some(name) => self.skill_meant_by(name)?,
            None => {
                let name = own_name.ok_or_else(|| invalid("a skill needs a `name`"))?;
                check_skill_name(&name).map_err(invalid)?;
                SkillId::Named(name)
            }
        };
        self.change_skill(&id, |change| {
            check_version(based_on, change, &id)?;
            match (find(change, &id), named) {
                (Ok(_), None) => return Err(Error::Conflict(format!("there is a {id} already"))),
                (Err(missing), Some(_)) => return Err(missing),
                (Ok(record), _) if has_content && (record.server.is_some() || record.folder.is_some()) => {
                    return Err(Error::Conflict(format!(
                        "skill {} is made from its server or folder; change it there",
                        id.name()
                    )));
                }
                _ if has_content => put_scanned(change, &id, &actor.name, &content, |record| SkillRecord {
                    folder: None,
                    ..record
                }),
                _ => {}
            }
            if let Some(mode) = edit.mode {
                tighten(change, &id, &actor.name, mode, has_content)?;
            }
            let skill = &find(change, &id)?.skill;
            let detail = json!({ "digest": skill.digest, "mode": skill.mode() });
            change.audit(
                &actor.name,
                if named.is_some() { "skill.edit" } else { "skill.add" },
                &change.shown_skill_id(&id),
                detail,
            );
            Ok(())
        })
        .await
    }

    pub async fn delete_skill(&self, actor: &Principal, name: &str, based_on: &Precondition) -> Done<()> {
        require(actor, Role::Developer)?;
        let id = self.skill_meant_by(name)?;
        self.change(|change| {
            check_version(based_on, change, &id)?;
            let record = find(change, &id)?;
            if record.server.is_some() {
                return Err(Error::Conflict(format!(
                    "skill {name} belongs to a server, and lasts as long as it does"
                )));
            }
            // Its tools would go free, which otherwise takes a waiver.
            if record.skill.mode() == Mode::Block && !record.skill.owns().is_empty() {
                require(actor, Role::Admin)?;
            }
            change.put_skill(
                &id,
                SkillRecord { deleted: true, ..SkillRecord::clone(&record) },
                &actor.name,
                "removed it",
            );
            change.delete_skill_text(&id);
            change.audit(&actor.name, "skill.delete", name, json!({}));
            Ok(())
        })
        .await?;
        self.folder_stamps.lock().await.retain(|_, (_, known)| known != id.name());
        Ok(())
    }

    pub async fn rescan_skill(
        &self,
        actor: &Principal,
        name: &str,
        based_on: &Precondition,
    ) -> Done<SkillView> {
        require(actor, Role::Developer)?;
        let id = self.skill_meant_by(name)?;
        // Not checked again later: finding a change in the folder is what a rescan is for.
        check_version(based_on, &self.store.state(), &id)?;
        self.refresh_folder(&*find(&self.store.state(), &id)?).await?;
        let content = self.stored_content(&id).await?;
        self.change_skill(&id, |change| {
            if find(change, &id)?.skill.digest != content.digest() {
                return Err(Error::Conflict(format!("skill {name} changed during the rescan")));
            }
            put_scanned(change, &id, &actor.name, &content, |record| record);
            change.audit(
                &actor.name,
                "skill.rescan",
                name,
                json!({ "mode": find(change, &id)?.skill.mode() }),
            );
            Ok(())
        })
        .await
    }

    pub async fn approve_skill(
        &self,
        actor: &Principal,
        name: &str,
        approval: SkillApproval,
        based_on: &Precondition,
    ) -> Done<SkillView> {
        require(actor, Role::Developer)?;
        let id = self.skill_meant_by(name)?;
        self.refresh_folder(&*find(&self.store.state(), &id)?).await?;
        self.change_skill(&id, |change| {
            check_version(based_on, change, &id)?;
            update(change, &id, &actor.name, "approved it", |skill| Ok(skill.approve(approval.digest)?))?;
            change.audit(&actor.name, "skill.approve", name, json!({ "digest": approval.digest }));
            Ok(())
        })
        .await
    }

    /// Waives one finding for one digest, and rescans.
    pub async fn waive_finding(
        &self,
        actor: &Principal,
        name: &str,
        request: WaiverRequest,
        based_on: &Precondition,
    ) -> Done<SkillView> {
        require(actor, Role::Admin)?;
        let WaiverRequest { digest, finding, reason } = request;
        if reason.trim().is_empty() {
            return Err(invalid("a waiver needs a `reason`"));
        }
        let id = self.skill_meant_by(name)?;
        let waiver = Waiver { finding, digest, reason, by: actor.name.clone(), at: now() };
        self.change(|change| {
            check_version(based_on, change, &id)?;
            update(change, &id, &actor.name, "waived a finding", |skill| Ok(skill.waive(waiver.clone())?))?;
            change.audit(&actor.name, "skill.waive", name, json!(waiver));
            Ok(())
        })
        .await?;
        self.rescan_skill(actor, name, &Precondition::Any).await
    }

    fn skill_meant_by(&self, name: &str) -> Done<SkillId> {
        self.store.state().resolve_skill(name).ok_or_else(|| not_found("skill", name))
    }

    /// Changes a record, and emits an event if that made an existing one's scan worse.
    async fn change_skill(
        &self,
        id: &SkillId,
        decide: impl FnMut(&mut Transaction) -> Done<()>,
    ) -> Done<SkillView> {
        let before = find(&self.store.state(), id).ok();
        self.change(decide).await?;
        let state = self.store.state();
        let after = find(&state, id)?;
        let name = &*state.shown_skill_id(id);
        let rank = |record: &SkillRecord| (record.skill.assessment.mode(), record.skill.assessment.risk_band);
        if before.is_some_and(|before| rank(&after) > rank(&before)) {
            let (verdict, mode) = match after.skill.mode() {
                Mode::Allow => (Verdict::Audit, "allow"),
                Mode::Quarantine => (Verdict::PendingApproval, "quarantine"),
                Mode::Block => (Verdict::Deny, "block"),
            };
            let head = EventHead {
                time: now(),
                verdict,
                outcome: Outcome::NotSent,
                flags: Flags::default(),
                tool: name,
                principal: super::GATEWAY,
            };
            let reason = format!(
                "skill {name} degraded: its risk score is {} and its mode is {mode}",
                after.skill.assessment.risk_score
            );
            let detail = Detail {
                kind: EventKind::SkillDegraded,
                reason: reason.into(),
                source: Some(Source::Skill(name.into())),
                ..Detail::default()
            };
            self.pipeline.journal.record(Some(&Event { head, detail, arguments: "" }), &[]).await?;
        }
        Ok(SkillView::of(&state, id, &after))
    }

    async fn stored_content(&self, id: &SkillId) -> Done<Content> {
        let damaged = |_| crate::state::store::StoreError::Damaged(format!("the text of {id} is not valid"));
        Ok(serde_json::from_slice(&self.store.skill_text(id).await?).map_err(damaged)?)
    }
}

fn find(state: &State, id: &SkillId) -> Done<Arc<SkillRecord>> {
    state.live_skill(id).cloned().ok_or_else(|| not_found("skill", id.name()))
}

fn check_version(based_on: &Precondition, state: &State, id: &SkillId) -> Done<()> {
    based_on.check(format_args!("skill {}", id.name()), state.live_skill(id).map(|record| &record.stamp))
}

/// A quarantine is a new decision even if the skill is in one already, so it ends grants and outdates reviews.
fn tighten(change: &mut Transaction, id: &SkillId, by: &str, mode: Mode, is_rescanned: bool) -> Done<()> {
    let record = find(change, id)?;
    if mode < record.skill.mode() && !is_rescanned {
        return Err(Error::Conflict("an edit only tightens a mode; approve the skill to lift it".into()));
    }
    let action = match mode {
        Mode::Allow => return Ok(()),
        Mode::Quarantine => "quarantined it",
        Mode::Block => "blocked it",
    };
    let stamp = change.stamp(by, action);
    change.void_approvals_of_skill(id);
    change.put(
        &id.key(),
        SkillRecord { skill: record.skill.tighten(mode), stamp, ..SkillRecord::clone(&record) },
    );
    Ok(())
}

fn update(
    change: &mut Transaction,
    id: &SkillId,
    by: &str,
    action: &str,
    next: impl FnOnce(&Skill) -> Done<Skill>,
) -> Done<()> {
    let record = find(change, id)?;
    change.put_skill(
        id,
        SkillRecord { skill: next(&record.skill)?, ..SkillRecord::clone(&record) },
        by,
        action,
    );
    Ok(())
}
