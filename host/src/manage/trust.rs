//! Publishers' keys, and revoking a key or a pack.

use super::{Control, Done, Error, Page, Paging, invalid, not_found, require};
use crate::base::clock::timestamp;
use crate::base::config::{PolicyMode, Revoked};
use crate::engine::packs::signature::PublicKey;
use crate::engine::packs::trust::{Trust, TrustedKey};
use crate::state::auth::Principal;
use crate::state::store::{PublisherKey, Revocation, Role};
use callgate_core::globs::Globs;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::BTreeMap;

#[derive(Serialize, JsonSchema)]
pub struct TrustView {
    pub id: String,
    pub publisher: String,
    pub key: String,
    pub packs: Globs,
    /// The config file declares it.
    pub declared: bool,
    pub revoked: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRevocation {
    pub id: Revoked,
    pub reason: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct RevocationView {
    pub id: String,
    pub reason: Option<String>,
    pub revoked_by: String,
    pub revoked_at: Option<String>,
    /// The policies that now deny every call that they would judge.
    pub policies: Vec<String>,
}

impl Control {
    pub fn trusted_keys(&self, actor: &Principal, paging: &Paging) -> Done<Page<TrustView>> {
        require(actor, Role::Member)?;
        let views =
            self.trust_views().into_iter().map(|view| (format!("{} {}", view.publisher, view.id), view));
        paging.of(views.collect::<BTreeMap<_, _>>(), |_, view| view)
    }

    /// A publisher may have several keys at once, which is how one is rotated.
    pub async fn trust_key(&self, actor: &Principal, new: PublisherKey) -> Done<TrustView> {
        require(actor, Role::Admin)?;
        crate::base::config::check_name(&new.publisher).map_err(invalid)?;
        let key = PublicKey::parse(&new.key)?;
        let (id, record) = (key.id(), PublisherKey { key: key.base64(), ..new });
        self.change(|change| {
            let known = change.publishers.get(&id);
            if let Some(known) =
                known.filter(|known| (&known.publisher, &known.key) != (&record.publisher, &record.key))
            {
                return Err(Error::Conflict(format!("the id {id} is that of a key of {}", known.publisher)));
            }
            change.put(&id, record.clone());
            change.audit(&actor.name, "trust.add", &id, json!(record));
            Ok(())
        })
        .await?;
        self.trust_views().into_iter().rfind(|view| view.id == id).ok_or_else(|| not_found("key", &id))
    }

    /// What the key has signed keeps running, but nothing more of it is installed.
    pub async fn untrust_key(&self, actor: &Principal, id: &str) -> Done<()> {
        require(actor, Role::Admin)?;
        let id = Revoked::try_from(id.to_owned()).map_err(|_| not_found("trusted key", id))?.0;
        if self.trust_views().iter().any(|view| view.id == id && view.declared) {
            return Err(self.declared_in_file("key", &id));
        }
        self.change(|change| {
            change.delete::<PublisherKey>(&id).ok_or_else(|| not_found("trusted key", &id))?;
            change.audit(&actor.name, "trust.remove", &id, json!({}));
            Ok(())
        })
        .await
    }

    pub fn revocations(&self, actor: &Principal, paging: &Paging) -> Done<Page<RevocationView>> {
        require(actor, Role::Member)?;
        let (config, state) = (self.config(), self.store.state());
        let ids = config.revoked.iter().map(|revoked| &revoked.0).chain(state.revocations.keys());
        paging.of(ids.map(|id| (id, ())).collect::<BTreeMap<_, _>>(), |id, ()| self.revocation_view(id))
    }

    pub async fn revoke(&self, actor: &Principal, new: NewRevocation) -> Done<RevocationView> {
        require(actor, Role::Admin)?;
        let (id, reason) = (new.id.0, new.reason.map(|reason| callgate_core::text::plain(reason, 1000)));
        let policies = self.revocation_view(&id).policies;
        self.change(|change| {
            let revoked_by = actor.name.clone();
            change.put(&id, Revocation { reason: reason.clone(), revoked_by, revoked_at: change.now });
            change.audit(&actor.name, "trust.revoke", &id, json!({ "reason": reason, "policies": policies }));
            Ok(())
        })
        .await?;
        Ok(self.revocation_view(&id))
    }

    pub async fn reinstate(&self, actor: &Principal, id: &str) -> Done<()> {
        require(actor, Role::Admin)?;
        let id = Revoked::try_from(id.to_owned()).map_err(|_| not_found("revocation", id))?.0;
        if self.config().revoked.iter().any(|revoked| revoked.0 == id) {
            return Err(self.declared_in_file("the revocation of", &id));
        }
        self.change(|change| {
            change.delete::<Revocation>(&id).ok_or_else(|| not_found("revocation", &id))?;
            change.audit(&actor.name, "trust.reinstate", &id, json!({}));
            Ok(())
        })
        .await
    }

    fn trust_views(&self) -> Vec<TrustView> {
        let (config, state) = (self.config(), self.store.state());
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

    fn revocation_view(&self, id: &str) -> RevocationView {
        let state = self.store.state();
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
            revoked_by: stored.map_or(super::CONFIG.to_owned(), |stored| stored.revoked_by.clone()),
            revoked_at: stored.map(|stored| timestamp(stored.revoked_at)),
            policies: running.map(|(name, _)| name.clone()).collect(),
        }
    }
}
