//! The workspace as a whole: backups, and its key.

use crate::api::error::{ApiError, ApiResult, invalid};
use crate::api::workspace::NewWorkspaceKey;
use crate::base::seal::{self, Key};
use crate::manage::Context;
use crate::state::auth::Principal;
use crate::state::store;
use crate::state::store::{AuditAction, StoreError, Workspace};
use crate::state::workspace::{KEY_FILE, KEY_VARIABLE, NEXT_KEY_FILE, secret_variable};
use serde_json::json;

pub async fn backup(context: &Context, actor: &Principal) -> ApiResult<std::fs::File> {
    let audited = context.store.transact(|change| {
        change.audit(
            &actor.name,
            AuditAction::WorkspaceBackup,
            context.store.state().workspace_id(),
            json!({}),
        );
        ApiResult::Ok(())
    });
    audited.await?;
    context.pipeline.journal.flush().await?;
    Ok(store::backup(&context.store, &context.config().data_dir).await?)
}

/// The new key is on disk before the store needs it, so a crash at any point leaves a key that opens.
pub async fn rotate_workspace_key(
    context: &Context,
    actor: &Principal,
    new: NewWorkspaceKey,
) -> ApiResult<()> {
    let _turn = context.loader.turn.lock().await;
    let config = context.config();
    let has_own_file = secret_variable(KEY_VARIABLE).is_ok_and(|key| key.is_none());
    if new.key.is_none() && (!has_own_file || config.store.is_some()) {
        return Err(ApiError::Conflict(format!(
            "the key comes from outside, so give the new one, and then put it in {KEY_VARIABLE}"
        )));
    }
    let hex = new.key.unwrap_or_else(|| hex::encode(seal::random::<32>()));
    let key = Key::from_hex(&hex).ok_or_else(|| invalid("a workspace key is 64 hex digits"))?;
    let next = config.data_dir.join(NEXT_KEY_FILE);
    if has_own_file {
        seal::write_private(&next, hex.trim().as_bytes()).map_err(StoreError::from)?;
    }
    let data_key = context.store.wrapped_key(&key);
    let rotated = context.store.transact(|change| {
        if let Some(workspace) = change.workspace.get(Workspace::ID).cloned() {
            change
                .put(Workspace::ID, Workspace { data_key: data_key.clone(), ..Workspace::clone(&workspace) });
            change.audit(&actor.name, AuditAction::WorkspaceRotateKey, &workspace.id, json!({}));
        }
        ApiResult::Ok(())
    });
    rotated.await?;
    context.pipeline.add_own_secret(&hex);
    if has_own_file {
        std::fs::rename(next, config.data_dir.join(KEY_FILE)).map_err(StoreError::from)?;
    }
    Ok(())
}
