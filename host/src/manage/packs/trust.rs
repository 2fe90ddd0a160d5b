//! Publishers' keys, and revoking a key or a pack.

use crate::api::error::{ApiError, ApiResult, invalid, not_found};
use crate::api::packs::{NewRevocation, RevocationView, TrustView};
use crate::api::paging::{Page, Paging};
use crate::base::clock::timestamp;
use crate::base::config::{PolicyMode, Revoked};
use crate::engine::packs::signature::PublicKey;
use crate::engine::packs::trust::{Trust, TrustedKey};
use crate::manage::Context;
use crate::state::auth::Principal;
use crate::state::store::{AuditAction, PublisherKey, Revocation};
use serde_json::json;
use std::collections::BTreeMap;

pub fn trusted_keys(context: &Context, paging: &Paging) -> ApiResult<Page<TrustView>> {
    let views =
        trust_views(context).into_iter().map(|view| (format!("{} {}", view.publisher, view.id), view));
    paging.of(views.collect::<BTreeMap<_, _>>(), |_, view| view)
}

/// A publisher may have several keys at once, which is how one is rotated.
pub async fn trust_key(context: &Context, actor: &Principal, new: PublisherKey) -> ApiResult<TrustView> {
    crate::base::config::check_name(&new.publisher).map_err(invalid)?;
    let key = PublicKey::parse(&new.key)?;
    let id = key.id();
    let record = PublisherKey { key: key.base64(), ..new };
    context
        .change(|change| {
            let known = change.publishers.get(&id);
            if let Some(known) =
                known.filter(|known| (&known.publisher, &known.key) != (&record.publisher, &record.key))
            {
                return Err(ApiError::Conflict(format!(
                    "the id {id} is that of a key of {}",
                    known.publisher
                )));
            }
            change.put(&id, record.clone());
            change.audit(&actor.name, AuditAction::TrustAdd, &id, json!(record));
            Ok(())
        })
        .await?;
    trust_views(context).into_iter().rfind(|view| view.id == id).ok_or_else(|| not_found("key", &id))
}

/// What the key has signed keeps running, but nothing more of it is installed.
pub async fn untrust_key(context: &Context, actor: &Principal, id: &str) -> ApiResult<()> {
    let id = Revoked::try_from(id.to_owned()).map_err(|_| not_found("trusted key", id))?.0;
    if trust_views(context).iter().any(|view| view.id == id && view.declared) {
        return Err(context.declared_in_file("key", &id));
    }
    context
        .change(|change| {
            change.delete::<PublisherKey>(&id).ok_or_else(|| not_found("trusted key", &id))?;
            change.audit(&actor.name, AuditAction::TrustRemove, &id, json!({}));
            Ok(())
        })
        .await
}

pub fn revocations(context: &Context, paging: &Paging) -> ApiResult<Page<RevocationView>> {
    let config = context.config();
    let state = context.store.state();
    let ids = config.revoked.iter().map(|revoked| &revoked.0).chain(state.revocations.keys());
    paging.of(ids.map(|id| (id, ())).collect::<BTreeMap<_, _>>(), |id, ()| revocation_view(context, id))
}

pub async fn revoke(context: &Context, actor: &Principal, new: NewRevocation) -> ApiResult<RevocationView> {
    let id = new.id.0;
    let reason = new.reason.map(|reason| callgate_core::text::plain(reason, 1000));
    let policies = revocation_view(context, &id).policies;
    context
        .change(|change| {
            let revoked_by = actor.name.clone();
            change.put(&id, Revocation { reason: reason.clone(), revoked_by, revoked_at: change.now });
            change.audit(
                &actor.name,
                AuditAction::TrustRevoke,
                &id,
                json!({ "reason": reason, "policies": policies }),
            );
            Ok(())
        })
        .await?;
    Ok(revocation_view(context, &id))
}

pub async fn reinstate(context: &Context, actor: &Principal, id: &str) -> ApiResult<()> {
    let id = Revoked::try_from(id.to_owned()).map_err(|_| not_found("revocation", id))?.0;
    if context.config().revoked.iter().any(|revoked| revoked.0 == id) {
        return Err(context.declared_in_file("the revocation of", &id));
    }
    context
        .change(|change| {
            change.delete::<Revocation>(&id).ok_or_else(|| not_found("revocation", &id))?;
            change.audit(&actor.name, AuditAction::TrustReinstate, &id, json!({}));
            Ok(())
        })
        .await
}

fn trust_views(context: &Context) -> Vec<TrustView> {
    let config = context.config();
    let state = context.store.state();
    let trust = Trust { config: &config, state: &state };
    let view = |TrustedKey { key, record: PublisherKey { publisher, packs, .. }, declared }| TrustView {
        revoked: trust.has_revoked(&key.id()),
        id: key.id(),
        key: key.base64(),
        publisher,
        packs,
        declared,
    };
    trust.keys().into_iter().map(view).collect()
}

fn revocation_view(context: &Context, id: &str) -> RevocationView {
    let state = context.store.state();
    let running = state.policies.iter().filter(|(_, record)| {
        let pack = record
            .revision(record.live)
            .filter(|live| live.spec.mode == PolicyMode::Enforce)
            .and_then(|live| live.spec.pack.as_ref());
        pack.is_some_and(|pack| pack.signer == id || Revoked::digest(pack.digest).0 == id)
    });
    let stored = state.revocations.get(id);
    RevocationView {
        id: id.to_owned(),
        reason: stored.and_then(|stored| stored.reason.clone()),
        revoked_by: stored.map_or(crate::manage::CONFIG.to_owned(), |stored| stored.revoked_by.clone()),
        revoked_at: stored.map(|stored| timestamp(stored.revoked_at)),
        policies: running.map(|(name, _)| name.clone()).collect(),
    }
}
