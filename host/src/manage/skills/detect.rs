//! Skills that nobody registered: those in watched folders, and those that a call names.

use crate::api::error::{ApiError, ApiResult};
use crate::base::offload;
use crate::manage::skills::folders;
use crate::manage::skills::scanning::put_scanned;
use crate::manage::{Context, GATEWAY, skills};
use crate::state::store::{AuditAction, SkillRecord, State};
use callgate_core::digest::Digest;
use callgate_core::skill::{Content, NAME_BYTES, Origin, SkillId};
use callgate_core::text::plain;
use serde_json::json;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

const MOST_UNREVIEWED_PER_PRINCIPAL: usize = 200;

/// For each folder that was scanned: what its files looked like, and the name of its record.
pub type FolderStamps = tokio::sync::Mutex<HashMap<PathBuf, (Digest, String)>>;

/// Looks through the watched folders once.
pub async fn sweep_watched_folders(context: &Context) -> ApiResult<()> {
    for root in &context.config().skills.watch {
        for folder in offload::blocking(|| folders::installed(root)) {
            match sync_folder(context, &folder, None).await {
                Err(ApiError::Invalid(cause)) => tracing::debug!(?folder, "not scanned: {cause}"),
                outcome => drop(outcome?),
            }
        }
    }
    Ok(())
}

/// Makes sure that a skill which a call names has a record, and that it is current. With `is_calls_own`,
/// the name is that of the call's server or tool, and needs none.
pub async fn note_named_skill(
    context: &Context,
    name: &str,
    principal: &str,
    is_calls_own: bool,
) -> ApiResult<()> {
    let id = SkillId::named(name);
    if let Some(record) = context.store.state().live_skill(&id) {
        return refresh_folder(context, record).await;
    }
    if !is_calls_own {
        check_room(&context.store.state(), principal)?;
    }
    sweep_watched_folders(context).await?;
    if is_calls_own && context.store.state().skill(&id).is_none() {
        return Ok(());
    }
    let content = Content { source: Origin::AutoDetected, ..Content::default() };
    context
        .change(|change| {
            if change.live_skill(&id).is_none() {
                check_room(change, principal)?;
                put_scanned(change, &id, GATEWAY, &content, |record| SkillRecord {
                    detected_by: Some(principal.to_owned()),
                    folder: None,
                    ..record
                });
                change.audit(
                    GATEWAY,
                    AuditAction::SkillDetected,
                    &change.shown_skill_id(&id),
                    json!({ "named_by": principal }),
                );
            }
            Ok(())
        })
        .await
}

/// Scans a record's folder again, if it has one and that has changed.
pub(crate) async fn refresh_folder(context: &Context, record: &SkillRecord) -> ApiResult<()> {
    match record.folder.as_ref().filter(|folder| folder.exists()) {
        Some(folder) => sync_folder(context, folder, None).await.map(drop),
        None => Ok(()),
    }
}

/// Scans a skill's folder if it is new or has changed, and returns the name of its record.
pub async fn sync_folder(context: &Context, folder: &Path, principal: Option<&str>) -> ApiResult<String> {
    let mut stamps = context.folder_stamps.lock().await;
    let own_name = offload::blocking(|| folders::name_of(folder));
    let folder = folder.canonicalize().ok().filter(|folder| folder.to_str().is_some());
    let folder = folder
        .ok_or_else(|| ApiError::Invalid("a skill's folder is missing, or its path is not UTF-8".into()))?;
    let stamp = offload::blocking(|| folders::stamp(&folder));
    let name = record_name(&context.store.state(), &own_name, &folder);
    if stamps.get(&folder) == Some(&(stamp, name.clone())) {
        return Ok(name);
    }
    let content = Content { source: Origin::AutoDetected, ..offload::blocking(|| folders::read(&folder)) };
    let is_current = |record: &SkillRecord| {
        !record.deleted && record.skill.digest == content.digest() && record.folder.as_ref() == Some(&folder)
    };
    let id = SkillId::named(&name);
    if !context.store.state().skill(&id).is_some_and(|record| is_current(record)) {
        skills::change_skill(context, &id, |change| {
            if change.skill(&id).is_none() {
                principal.map_or(Ok(()), |principal| check_room(change, principal))?;
            }
            let detected_by = principal.map(str::to_owned);
            put_scanned(change, &id, GATEWAY, &content, |record| SkillRecord {
                folder: Some(folder.clone()),
                detected_by,
                ..record
            });
            change.audit(
                GATEWAY,
                AuditAction::SkillDetected,
                &change.shown_skill_id(&id),
                json!({ "folder": folder, "digest": content.digest() }),
            );
            Ok(())
        })
        .await?;
    }
    stamps.insert(folder, (stamp, name.clone()));
    Ok(name)
}

/// The skill's own name, unless another folder or a registration has it.
fn record_name(state: &State, own_name: &str, folder: &Path) -> String {
    if let Some((id, _)) = state.all_skills().find(|(_, record)| record.folder.as_deref() == Some(folder)) {
        return id.name().to_owned();
    }
    let own_name = plain(own_name.trim_start_matches(['-', '.']).to_owned(), NAME_BYTES - 16);
    let is_free = |record: &SkillRecord| {
        record.folder.is_none() && (record.deleted || record.skill.source == Origin::AutoDetected)
    };
    match state.skill(&SkillId::named(&own_name)).is_none_or(|record| is_free(record)) && !own_name.is_empty()
    {
        true => own_name,
        false => format!("{own_name}@{}", Digest::of(folder.as_os_str().as_encoded_bytes()).short(8)),
    }
}

fn check_room(state: &State, principal: &str) -> ApiResult<()> {
    let is_theirs = |record: &&std::sync::Arc<SkillRecord>| {
        record.detected_by.as_deref() == Some(principal) && !record.deleted && !record.skill.is_approved()
    };
    match state.skills.values().filter(is_theirs).count() < MOST_UNREVIEWED_PER_PRINCIPAL {
        true => Ok(()),
        false => Err(ApiError::Conflict(format!(
            "this caller has named {MOST_UNREVIEWED_PER_PRINCIPAL} skills that wait for review"
        ))),
    }
}
