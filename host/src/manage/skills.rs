//! Skill records: registering, rescanning, approving and waiving.

pub mod detect;
pub mod folders;
pub mod scanning;

use crate::api::error::{ApiError, ApiResult, invalid, not_found, require};
use crate::api::paging::{Page, Paging};
use crate::api::precondition::Precondition;
use crate::api::skills::{SkillApproval, SkillEdit, SkillText, SkillView, WaiverRequest};
use crate::base::clock::now;
use crate::manage::skills::scanning::put_scanned;
use crate::manage::{Context, GATEWAY};
use crate::state::auth::Principal;
use crate::state::journal::{Detail, Event, EventKind};
use crate::state::store;
use crate::state::store::{AuditAction, EventHead, Flags, Outcome, Role, SkillRecord, State, Transaction};
use callgate_core::skill::{Content, Mode, Skill, SkillId, Waiver, check_skill_name};
use callgate_core::verdict::{Source, Verdict};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;

pub fn skills(context: &Context, paging: &Paging) -> ApiResult<Page<SkillView>> {
    let registry = context.registry.get();
    let is_shown = |record: &SkillRecord| {
        !record.deleted
            && record.server.as_ref().is_none_or(|server| registry.servers.contains_key(&**server))
    };
    let state = &registry.state;
    let shown = state.all_skills().filter(|(_, record)| is_shown(record));
    let by_id: BTreeMap<_, _> = shown.map(|(id, record)| (state.shown_skill_id(&id), (id, record))).collect();
    paging.of(by_id, |_, (id, record)| SkillView::of(state, &id, record))
}

pub fn skill(context: &Context, name: &str) -> ApiResult<SkillView> {
    let state = context.store.state();
    let id = skill_meant_by(context, name)?;
    Ok(SkillView::of(&state, &id, &*find(&state, &id)?))
}

/// The text that was scanned. It is for Developers, since a skill's folder can hold anything.
pub async fn skill_text(context: &Context, name: &str) -> ApiResult<SkillText> {
    let SkillView { id, version, .. } = skill(context, name)?;
    let content = stored_content(context, &skill_meant_by(context, &id)?).await?;
    Ok(SkillText { id, version, digest: content.digest(), parts: content.parts })
}

/// Registers a skill, or with `named`, updates one.
pub async fn save_skill(
    context: &Context,
    actor: &Principal,
    named: Option<&str>,
    mut edit: SkillEdit,
    based_on: &Precondition,
) -> ApiResult<SkillView> {
    if let Some(Value::Object(nested)) = edit.manifest.remove("manifest") {
        edit.manifest.extend(nested);
    }
    let has_content = named.is_none() || edit.manifest.keys().any(|field| field != "name" && field != "id");
    edit.manifest.remove("id");
    let (own_name, content) = Content::of_manifest(Value::Object(edit.manifest)).map_err(invalid)?;
    let id = match named {
        Some(name) => skill_meant_by(context, name)?,
        None => {
            let name = own_name.ok_or_else(|| invalid("a skill needs a `name`"))?;
            check_skill_name(&name).map_err(invalid)?;
            SkillId::Named(name)
        }
    };
    change_skill(context, &id, |change| {
        check_version(based_on, change, &id)?;
        match (find(change, &id), named) {
            (Ok(_), None) => return Err(ApiError::Conflict(format!("there is a {id} already"))),
            (Err(missing), Some(_)) => return Err(missing),
            (Ok(record), _) if has_content && (record.server.is_some() || record.folder.is_some()) => {
                return Err(ApiError::Conflict(format!(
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
            if named.is_some() { AuditAction::SkillEdit } else { AuditAction::SkillAdd },
            &change.shown_skill_id(&id),
            detail,
        );
        Ok(())
    })
    .await
}

pub async fn delete_skill(
    context: &Context,
    actor: &Principal,
    name: &str,
    based_on: &Precondition,
) -> ApiResult<()> {
    let id = skill_meant_by(context, name)?;
    context
        .change(|change| {
            check_version(based_on, change, &id)?;
            let record = find(change, &id)?;
            if record.server.is_some() {
                return Err(ApiError::Conflict(format!(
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
            change.audit(&actor.name, AuditAction::SkillDelete, name, json!({}));
            Ok(())
        })
        .await?;
    context.folder_stamps.lock().await.retain(|_, (_, known)| known != id.name());
    Ok(())
}

pub async fn rescan_skill(
    context: &Context,
    actor: &Principal,
    name: &str,
    based_on: &Precondition,
) -> ApiResult<SkillView> {
    let id = skill_meant_by(context, name)?;
    // Not checked again later: finding a change in the folder is what a rescan is for.
    check_version(based_on, &context.store.state(), &id)?;
    detect::refresh_folder(context, &*find(&context.store.state(), &id)?).await?;
    let content = stored_content(context, &id).await?;
    change_skill(context, &id, |change| {
        if find(change, &id)?.skill.digest != content.digest() {
            return Err(ApiError::Conflict(format!("skill {name} changed during the rescan")));
        }
        put_scanned(change, &id, &actor.name, &content, |record| record);
        change.audit(
            &actor.name,
            AuditAction::SkillRescan,
            name,
            json!({ "mode": find(change, &id)?.skill.mode() }),
        );
        Ok(())
    })
    .await
}

pub async fn approve_skill(
    context: &Context,
    actor: &Principal,
    name: &str,
    approval: SkillApproval,
    based_on: &Precondition,
) -> ApiResult<SkillView> {
    let id = skill_meant_by(context, name)?;
    detect::refresh_folder(context, &*find(&context.store.state(), &id)?).await?;
    change_skill(context, &id, |change| {
        check_version(based_on, change, &id)?;
        update(change, &id, &actor.name, "approved it", |skill| Ok(skill.approve(approval.digest)?))?;
        change.audit(&actor.name, AuditAction::SkillApprove, name, json!({ "digest": approval.digest }));
        Ok(())
    })
    .await
}

/// Waives one finding for one digest, and rescans.
pub async fn waive_finding(
    context: &Context,
    actor: &Principal,
    name: &str,
    request: WaiverRequest,
    based_on: &Precondition,
) -> ApiResult<SkillView> {
    let WaiverRequest { digest, finding, reason } = request;
    if reason.trim().is_empty() {
        return Err(invalid("a waiver needs a `reason`"));
    }
    let id = skill_meant_by(context, name)?;
    let waiver = Waiver { finding, digest, reason, by: actor.name.clone(), at: now() };
    context
        .change(|change| {
            check_version(based_on, change, &id)?;
            update(change, &id, &actor.name, "waived a finding", |skill| Ok(skill.waive(waiver.clone())?))?;
            change.audit(&actor.name, AuditAction::SkillWaive, name, json!(waiver));
            Ok(())
        })
        .await?;
    rescan_skill(context, actor, name, &Precondition::Any).await
}

fn skill_meant_by(context: &Context, name: &str) -> ApiResult<SkillId> {
    context.store.state().resolve_skill(name).ok_or_else(|| not_found("skill", name))
}

/// Changes a record, and emits an event if that made an existing one's scan worse.
async fn change_skill(
    context: &Context,
    id: &SkillId,
    decide: impl FnMut(&mut Transaction) -> ApiResult<()>,
) -> ApiResult<SkillView> {
    let before = find(&context.store.state(), id).ok();
    context.change(decide).await?;
    let state = context.store.state();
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
            principal: GATEWAY,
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
        context.pipeline.journal.record(Some(&Event { head, detail, arguments: "" }), &[]).await?;
    }
    Ok(SkillView::of(&state, id, &after))
}

async fn stored_content(context: &Context, id: &SkillId) -> ApiResult<Content> {
    let damaged = |_| crate::state::store::StoreError::Damaged(format!("the text of {id} is not valid"));
    Ok(serde_json::from_slice(&store::skill_text(&context.store, id).await?).map_err(damaged)?)
}

fn find(state: &State, id: &SkillId) -> ApiResult<Arc<SkillRecord>> {
    state.live_skill(id).cloned().ok_or_else(|| not_found("skill", id.name()))
}

fn check_version(based_on: &Precondition, state: &State, id: &SkillId) -> ApiResult<()> {
    based_on.check(format_args!("skill {}", id.name()), state.live_skill(id).map(|record| &record.stamp))
}

/// A quarantine is a new decision even if the skill is in one already, so it ends grants and outdates reviews.
fn tighten(
    change: &mut Transaction,
    id: &SkillId,
    by: &str,
    mode: Mode,
    is_rescanned: bool,
) -> ApiResult<()> {
    let record = find(change, id)?;
    if mode < record.skill.mode() && !is_rescanned {
        return Err(ApiError::Conflict("an edit only tightens a mode; approve the skill to lift it".into()));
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
    next: impl FnOnce(&Skill) -> ApiResult<Skill>,
) -> ApiResult<()> {
    let record = find(change, id)?;
    change.put_skill(
        id,
        SkillRecord { skill: next(&record.skill)?, ..SkillRecord::clone(&record) },
        by,
        action,
    );
    Ok(())
}
