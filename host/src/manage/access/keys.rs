//! Agent keys and operator tokens. Only their hashes are stored.

use crate::api::access::{KeyView, NewKey};
use crate::api::error::{ApiError, ApiResult, invalid, not_found};
use crate::api::paging::{Page, Paging};
use crate::manage::{Context, GATEWAY};
use crate::state::auth::{self, Principal};
use crate::state::store::{AuditAction, KeyRecord, Role, StoreError, Transaction};
use callgate_core::digest::Digest;
use serde_json::json;
use std::path::{Path, PathBuf};

/// The keys of a first start: their names, roles and files.
pub const FIRST_KEYS: [(&str, Role, &str); 2] =
    [(auth::ADMIN, Role::Admin, ADMIN_FILE), ("agent", Role::Agent, AGENT_FILE)];
pub const ADMIN_FILE: &str = "admin.token";
pub const AGENT_FILE: &str = "agent.key";

pub fn keys(context: &Context, paging: &Paging) -> ApiResult<Page<KeyView>> {
    paging.of(&*context.store.state().keys, |name, record| KeyView::of(name, record))
}

/// The name of a revoked key can be used again, which is how a key is rotated.
pub async fn create_key(context: &Context, actor: &Principal, key: NewKey) -> ApiResult<KeyView> {
    crate::base::config::check_name(&key.name).map_err(invalid)?;
    if key
        .owner
        .iter()
        .chain(&key.groups)
        .any(|name| name.is_empty() || name.len() > 200 || name.contains(char::is_control))
    {
        return Err(invalid("an owner or group is 1 to 200 bytes with no control character"));
    }
    if key.role.is_some_and(|role| role != Role::Agent) && (key.servers.is_some() || key.tools.is_some()) {
        return Err(invalid(
            "only an agent's key can be limited to `servers` or `tools`; an operator's role applies to all of them",
        ));
    }
    let token = auth::new_token();
    let view = context.change(|change| {
        match change.keys.get(&key.name).is_some_and(|known| !known.revoked) || key.name == auth::ANONYMOUS {
            true => Err(ApiError::Conflict(format!("the name {} is taken; revoke that key first", key.name))),
            false => Ok(put(change, &actor.name, &key, &token)),
        }
    });
    let view = view.await?;
    // The local commands read these files, and would otherwise keep sending the revoked key.
    let first = FIRST_KEYS.into_iter().find(|(name, role, _)| (*name, *role) == (&key.name, view.role));
    if let Some(path) =
        first.map(|(.., file)| context.config().data_dir.join(file)).filter(|path| path.exists())
    {
        crate::base::seal::write_private(&path, token.as_bytes()).map_err(StoreError::from)?;
    }
    Ok(KeyView { token: Some(token), ..view })
}

pub async fn revoke_key(context: &Context, actor: &Principal, name: &str) -> ApiResult<()> {
    context
        .change(|change| {
            let record = change.keys.get(name).cloned().ok_or_else(|| not_found("key", name))?;
            if is_last_way_to_administer(context, change, name) {
                let advice = "so nobody could administer without it; create another first";
                return Err(ApiError::Conflict(format!("{name} is the only Admin key, {advice}")));
            }
            change.put(name, KeyRecord { revoked: true, ..KeyRecord::clone(&record) });
            // A later key of this name inherits nothing.
            change.void_approvals(|principal, _| principal == name);
            if record.owner.is_none() {
                change.forget_logins(|_, person| person == Some(name));
            }
            change.audit(&actor.name, AuditAction::KeyRevoke, name, json!({}));
            Ok(())
        })
        .await
}

fn is_last_way_to_administer(context: &Context, change: &Transaction, name: &str) -> bool {
    let is_admin = |key: &KeyRecord| {
        key.role == Role::Admin && !key.revoked && key.expires_at.is_none_or(|expiry| change.now < expiry)
    };
    let mut admins = change.keys.iter().filter(|(_, key)| is_admin(key)).map(|(name, _)| name);
    let is_only_key = admins.next().is_some_and(|first| first == name) && admins.next().is_none();
    let provider_has_admins = context.config().oidc.as_ref().is_some_and(|oidc| !oidc.roles.admin.is_empty());
    is_only_key && !provider_has_admins && auth::admin_token_from_environment().is_none()
}

/// Creates the first keys where they are missing, and returns their files.
pub async fn create_first_keys(context: &Context, data_dir: &Path) -> ApiResult<Vec<PathBuf>> {
    let mut written = std::collections::BTreeSet::new();
    let created = context.change(|change| {
        let mut created = Vec::new();
        for (name, role, file) in FIRST_KEYS {
            if !change.keys.contains_key(name)
                && (role == Role::Agent || auth::admin_token_from_environment().is_none())
            {
                let token = auth::new_token();
                let path = data_dir.join(file);
                crate::base::seal::write_private(&path, token.as_bytes()).map_err(StoreError::from)?;
                let key = NewKey { name: name.to_owned(), role: Some(role), ..NewKey::default() };
                put(change, GATEWAY, &key, &token);
                written.insert(path.clone());
                created.push(path);
            }
        }
        Ok(created)
    });
    let created = created.await?;
    // Another replica was first, so what this one wrote opens nothing.
    written.iter().filter(|path| !created.contains(path)).for_each(|path| _ = std::fs::remove_file(path));
    Ok(created)
}

fn put(change: &mut Transaction, actor: &str, key: &NewKey, token: &str) -> KeyView {
    let record = KeyRecord {
        hash: Digest::of(token),
        role: key.role.unwrap_or(Role::Agent),
        owner: key.owner.clone(),
        groups: key.groups.clone(),
        servers: key.servers.clone(),
        tools: key.tools.clone(),
        created_at: change.now,
        expires_at: key.expires_in.map(|lifetime| change.now + lifetime.millis()),
        revoked: false,
    };
    let view = KeyView::of(&key.name, &record);
    change.put(&key.name, record);
    change.audit(actor, AuditAction::KeyCreate, &key.name, json!(view));
    view
}
