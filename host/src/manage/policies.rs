//! Policies and their revisions. Compiling happens first and off the call path; then one switch.

pub mod cases;
pub mod modules;
pub mod replay;
pub mod revisions;
pub mod trial;
pub mod views;

use crate::api::error::{ApiError, ApiResult, invalid, not_found, require};
use crate::api::policies::{PolicyEdit, PolicyView, Promotion, Rollback};
use crate::api::precondition::Precondition;
use crate::base::config::{PolicyLimits, PolicyMode, Source};
use crate::manage::Context;
use crate::manage::policies::modules::Draft;
use crate::state::auth::Principal;
use crate::state::store::{AuditAction, PolicyRecord, PolicyRevision, PolicySpec, Role};
use base64::prelude::*;
use serde_json::{Value, json};
use std::sync::Arc;

/// Makes a new revision, live or as the candidate, and answers once it is serving.
pub async fn put_policy(
    context: &Context,
    actor: &Principal,
    name: &str,
    edit: PolicyEdit,
    as_candidate: bool,
    based_on: &Precondition,
) -> ApiResult<PolicyView> {
    crate::base::config::check_name(name).map_err(invalid)?;
    let turn = revisions::take_turn(context, name, based_on).await?;
    let record = context.store.state().policies.get(name).cloned().unwrap_or_default();
    if if as_candidate { record.candidate_declared } else { record.declared } {
        return Err(context.declared_in_file("policy", name));
    }
    if as_candidate && record.live.is_none() {
        return Err(not_found("live policy", name));
    }
    let loaded = revisions::load(context, edited(context, actor, name, &record, edit)?).await?;
    let action = if as_candidate { AuditAction::PolicyCandidate } else { AuditAction::PolicyLoad };
    revisions::switch_policy(context, actor, &turn, action, |change, record| {
        let number =
            revisions::add_revision(context, change, name, record, &loaded, &actor.name, as_candidate);
        *(if as_candidate { &mut record.candidate } else { &mut record.live }) = Some(number);
        Ok(())
    })
    .await
}

/// Makes the candidate live and enforcing, or the live revision if there is no candidate.
pub async fn promote_policy(
    context: &Context,
    actor: &Principal,
    name: &str,
    reviewed: Promotion,
    based_on: &Precondition,
) -> ApiResult<PolicyView> {
    let turn = revisions::take_turn(context, name, based_on).await?;
    let record = editable_policy(context, name)?;
    let revision =
        record.revision(record.candidate.or(record.live)).ok_or_else(|| not_found("live policy", name))?;
    if reviewed.revision.is_some_and(|reviewed| reviewed != revision.number) {
        return Err(ApiError::Conflict(format!(
            "revision {} has taken its place; review that one",
            revision.number
        )));
    }
    if let Some(live) = record.revision(record.live).filter(|_| record.has_outdated_candidate()) {
        return Err(ApiError::Conflict(format!(
            "revision {} by {} went live after candidate {} was made, and promoting would undo it; make the candidate again with that change in it",
            live.number, live.author, revision.number
        )));
    }
    revisions::check_trusted(context, &revision.spec)?;
    let loaded = revisions::load(
        context,
        Draft::of(PolicySpec { mode: PolicyMode::Enforce, ..PolicySpec::clone(&revision.spec) }),
    )
    .await?;
    revisions::switch_policy(context, actor, &turn, AuditAction::PolicyPromote, |change, record| {
        record.candidate = None;
        record.live =
            Some(revisions::add_revision(context, change, name, record, &loaded, &actor.name, false));
        Ok(())
    })
    .await
}

pub async fn rollback_policy(
    context: &Context,
    actor: &Principal,
    name: &str,
    to: Rollback,
    based_on: &Precondition,
) -> ApiResult<PolicyView> {
    let turn = revisions::take_turn(context, name, based_on).await?;
    let record = editable_policy(context, name)?;
    let before = record
        .revision(record.live)
        .map_or(record.revisions.last().map(|last| last.number), |live| live.replaced);
    let target = record
        .revision(to.revision.or(before))
        .ok_or_else(|| ApiError::Conflict(format!("policy {name} keeps no such revision")))?;
    check_grants(actor, record.revision(record.live).map(|live| &*live.spec), &target.spec)?;
    revisions::check_trusted(context, &target.spec)?;
    // Going back to another version of a pack is a downgrade.
    let digest = |revision: &PolicyRevision| revision.spec.pack.as_ref().map(|pack| pack.digest);
    if record.revision(record.live).and_then(digest) != digest(target) {
        require(actor, Role::Admin)?;
    }
    let loaded = revisions::load(context, Draft::of(PolicySpec::clone(&target.spec))).await?;
    context.loader.keep(name, target, false, &loaded.guest);
    revisions::switch_policy(context, actor, &turn, AuditAction::PolicyRollback, |_, record| {
        record.live = Some(target.number);
        Ok(())
    })
    .await
}

pub async fn drop_candidate(
    context: &Context,
    actor: &Principal,
    name: &str,
    based_on: &Precondition,
) -> ApiResult<PolicyView> {
    let turn = revisions::take_turn(context, name, based_on).await?;
    if find_policy(context, name)?.candidate_declared {
        return Err(context.declared_in_file("the candidate of policy", name));
    }
    revisions::switch_policy(context, actor, &turn, AuditAction::PolicyDropCandidate, |_, record| {
        record.candidate = None;
        Ok(())
    })
    .await
}

/// A default policy is only switched off, so that a restart does not bring it back.
pub async fn delete_policy(
    context: &Context,
    actor: &Principal,
    name: &str,
    based_on: &Precondition,
) -> ApiResult<()> {
    let turn = revisions::take_turn(context, name, based_on).await?;
    let record = editable_policy(context, name)?;
    revisions::change_policies(context, |change| {
        turn.check(change)?;
        match modules::DEFAULTS.contains(&name) {
            true => change.put(
                name,
                PolicyRecord {
                    live: None,
                    candidate: None,
                    stamp: change.stamp(&actor.name, "switched it off"),
                    ..PolicyRecord::clone(&record)
                },
            ),
            false => _ = change.delete::<PolicyRecord>(name),
        }
        change.audit(&actor.name, AuditAction::PolicyDelete, name, json!({}));
        Ok(())
    })
    .await
}

/// The draft that an edit makes of a policy's latest state.
pub(crate) fn edited(
    context: &Context,
    actor: &Principal,
    name: &str,
    record: &PolicyRecord,
    edit: PolicyEdit,
) -> ApiResult<Draft> {
    let current = record.revision(record.live).or(record.revisions.last()).map(|revision| &*revision.spec);
    let mut draft = current.map_or_else(|| Draft::named(name), |spec| Draft::of(spec.clone()));
    let changes_guest = edit.module.as_ref().is_some_and(|module| *module != draft.spec.module)
        || edit.settings.as_ref().is_some_and(|settings| *settings != draft.spec.settings);
    if changes_guest && draft.spec.pack.is_some() {
        return Err(ApiError::Conflict(format!(
            "policy {name} is a pack; change it with `callgate pack update`"
        )));
    }
    match edit.module {
        Some(module) if module.starts_with("sha256:") => draft.spec.module = module,
        Some(module) if module.starts_with("builtin:") || module.ends_with(".wasm") => {
            module.starts_with("builtin:").then_some(()).map_or_else(|| require(actor, Role::Admin), Ok)?;
            draft.set_module(&module, &|path| context.config().source.resolve(path)).map_err(invalid)?;
        }
        Some(module) => draft.set_component(
            BASE64_STANDARD
                .decode(module)
                .map_err(|_| invalid("`module` is builtin:NAME, or a component in Base64"))?,
        ),
        None if modules::built_in(&draft.spec.module).is_none() && current.is_none() => {
            return Err(invalid("a new policy needs a `module`"));
        }
        None => {}
    }
    match edit.settings {
        Some(Value::String(text)) => draft
            .set_settings(Source::new(edit.settings_file.unwrap_or("settings.yaml".into()).into(), text))?,
        Some(settings) => draft.spec.settings = settings,
        None => {}
    }
    let spec = &mut draft.spec;
    spec.mode = edit.mode.unwrap_or(spec.mode);
    spec.applies_to = edit.applies_to.unwrap_or_else(|| spec.applies_to.clone());
    spec.except = edit.except.unwrap_or_else(|| spec.except.clone());
    spec.grants = edit.grants.unwrap_or_else(|| spec.grants.clone());
    spec.limits = edit.limits.unwrap_or_else(|| spec.limits.clone());
    if spec.limits.memory > PolicyLimits::MOST_MEMORY {
        return Err(invalid(format!("`limits.memory` must be at most {}", PolicyLimits::MOST_MEMORY)));
    }
    // Putting a distrusted policy in shadow is one way to stop its denials.
    if changes_guest || spec.mode == PolicyMode::Enforce {
        revisions::check_trusted(context, spec)?;
    }
    check_grants(actor, current, spec).map(|()| draft)
}

pub(crate) fn find_policy(context: &Context, name: &str) -> ApiResult<Arc<PolicyRecord>> {
    context.store.state().policies.get(name).cloned().ok_or_else(|| not_found("policy", name))
}

fn editable_policy(context: &Context, name: &str) -> ApiResult<Arc<PolicyRecord>> {
    Some(find_policy(context, name)?)
        .filter(|record| !record.declared)
        .ok_or_else(|| context.declared_in_file("policy", name))
}

/// A grant is an Admin's to give, and it is given to one module, or to the versions of one pack.
pub(crate) fn check_grants(
    actor: &Principal,
    current: Option<&PolicySpec>,
    next: &PolicySpec,
) -> ApiResult<()> {
    let holder = |spec: &PolicySpec| spec.pack.as_ref().map_or(spec.module.clone(), |pack| pack.id());
    let is_given = next.grants.is_empty()
        || current
            .is_some_and(|current| holder(current) == holder(next) && next.grants.is_subset(&current.grants));
    if is_given { Ok(()) } else { require(actor, Role::Admin) }
}
