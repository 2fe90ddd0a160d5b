//! Sign-ins to the console, and the one-time links that give one.

use super::callers::no_role;
use super::{Control, Done, Error, require};
use crate::base::clock::now;
use crate::base::oauth::{Attempt, Caller, Client, Return};
use crate::base::seal;
use crate::state::auth::{self, Principal};
use crate::state::store::{Holder, Role, SessionRecord, Transaction};
use callgate_core::Millis;
use callgate_core::digest::Digest;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use std::sync::Arc;

pub const SESSION_LIFETIME: Millis = 8 * 3600 * 1000;
const LINK_LIFETIME: Millis = 10 * 60 * 1000;
const MOST_PER_HOLDER: usize = 20;
const ATTEMPT: &str = "console sign-in";

#[derive(Serialize, JsonSchema)]
pub struct ConsoleLink {
    /// Signs in once, within ten minutes.
    pub url: String,
}

pub struct NewSession {
    pub secret: String,
    pub csrf: String,
    pub principal: Arc<Principal>,
}

impl Control {
    /// Browsers send a cookie to every port of a host, so it counts only with the page's own token.
    pub fn session(&self, secret: &str, csrf: &str) -> Option<Arc<Principal>> {
        let state = self.store.state();
        self.holder_of(
            state.sessions.get(&id_of(secret)).filter(|session| session.csrf == Some(Digest::of(csrf)))?,
        )
    }

    pub async fn sign_in(&self, principal: Arc<Principal>) -> Done<NewSession> {
        require(&principal, Role::Member)?;
        self.store.transact(|change| Ok(open(change, &principal))).await
    }

    pub async fn follow_link(&self, link: &str) -> Done<NewSession> {
        // Looked up first, so that a stranger cannot keep the store's writer busy.
        self.store.state().sessions.get(&id_of(link)).ok_or(Error::Unauthenticated)?;
        let opened = self.store.transact(|change| {
            let record = change.delete::<SessionRecord>(&id_of(link)).filter(|record| record.csrf.is_none());
            let principal =
                record.and_then(|record| self.holder_of(&record)).ok_or(Error::Unauthenticated)?;
            Ok(open(change, &principal))
        });
        opened.await
    }

    pub async fn sign_out(&self, secret: &str) -> Done<()> {
        self.store.transact(|change| Done::Ok(change.delete::<SessionRecord>(&id_of(secret)))).await.map(drop)
    }

    pub async fn console_link(&self, actor: &Principal) -> Done<ConsoleLink> {
        require(actor, Role::Member)?;
        let secret = self.store.transact(|change| Done::Ok(put(change, actor, None, LINK_LIFETIME))).await?;
        Ok(ConsoleLink { url: format!("{}/#link={secret}", self.config().console_url()) })
    }

    /// A link for whoever started the gateway.
    pub async fn first_link(&self) -> Done<ConsoleLink> {
        let admin = self.registry.get().keys.named(auth::ADMIN).cloned();
        self.console_link(&*admin.ok_or(Error::Unauthenticated)?).await
    }

    /// Where to send the browser, and what it must bring back.
    pub async fn start_sign_in(&self) -> Done<(String, String)> {
        let config = self.config();
        let configured = config.oidc.as_ref().and_then(|oidc| Some((oidc, oidc.client_id.clone()?)));
        let (oidc, id) = configured.ok_or_else(|| Error::NotFound("`oidc.client_id` is not set".into()))?;
        let issuer = self.identity.issuer(oidc).await;
        let issuer =
            issuer.ok_or_else(|| Error::Unreachable("the identity provider does not answer".into()))?;
        let secret = oidc
            .client_secret
            .as_deref()
            .map(|secret| self.expand(secret))
            .transpose()
            .map_err(Error::Invalid)?;
        let back = format!("{}/session/callback", config.console_url());
        let (url, attempt) =
            Client::new(&issuer, id, secret, None).authorize(&issuer, &back, &oidc.console_scopes)?;
        Ok((url.into(), self.store.key.seal_text(ATTEMPT, &json!(attempt).to_string())))
    }

    pub async fn finish_sign_in(&self, sealed: &str, back: &Return) -> Done<ConsoleLink> {
        let (config, opened) = (self.config(), self.store.key.open_text(ATTEMPT, sealed).ok());
        let attempt: Option<Attempt> = opened.and_then(|json| serde_json::from_str(&json).ok());
        let (attempt, oidc) = attempt.zip(config.oidc.as_ref()).ok_or(Error::Unauthenticated)?;
        let token = Caller::trusting(&self.egress).redeem(&attempt, back).await?.id_token.unwrap_or_default();
        let bearer = self.identity.bearer(oidc, &token).await;
        let bearer = bearer.filter(|bearer| {
            bearer.is_for(&attempt.client.id) && bearer.nonce.as_ref() == Some(&attempt.state)
        });
        let operator =
            self.own_person(bearer.ok_or(Error::Unauthenticated)?.operator.clone().ok_or_else(no_role)?)?;
        // An ID token proves a moment, so its own expiry does not end the session.
        self.console_link(&Principal { expires_at: None, ..Principal::clone(&operator) }).await
    }

    fn holder_of(&self, record: &SessionRecord) -> Option<Arc<Principal>> {
        let registry = self.registry.get();
        let principal = match &record.holder {
            Holder::Key(hash) => Arc::clone(registry.keys.with_hash(*hash, now())?),
            Holder::Person { name, owner, groups, until } => {
                let role = crate::state::identity::role_of(registry.config.oidc.as_ref()?, groups)?;
                let (owner, groups, expires_at) = (owner.clone(), groups.clone(), Some(*until));
                Arc::new(Principal { owner, groups, expires_at, ..Principal::named(name, role) })
            }
        };
        (now() < record.expires_at).then_some(principal)
    }
}

fn open(change: &mut Transaction, principal: &Arc<Principal>) -> NewSession {
    let csrf = hex::encode(seal::random::<32>());
    let secret = put(change, principal, Some(Digest::of(&csrf)), SESSION_LIFETIME);
    change.audit(&principal.name, "console.sign_in", &principal.name, json!({ "role": principal.role }));
    NewSession { secret, csrf, principal: Arc::clone(principal) }
}

/// Nothing made here outlasts the key or the sign-in that it comes from.
fn put(change: &mut Transaction, principal: &Principal, csrf: Option<Digest>, lifetime: Millis) -> String {
    let until = principal.expires_at.unwrap_or(change.now + SESSION_LIFETIME);
    let Principal { name, owner, groups, .. } = principal.clone();
    let holder = principal.key.map_or(Holder::Person { name, owner, groups, until }, Holder::Key);
    let own: Vec<_> = change.sessions.iter().filter(|(_, record)| record.holder.is_same(&holder)).collect();
    let oldest =
        own.iter().min_by_key(|(_, record)| record.expires_at).filter(|_| own.len() >= MOST_PER_HOLDER);
    if let Some(oldest) = oldest.map(|(id, _)| String::clone(id)) {
        change.delete::<SessionRecord>(&oldest);
    }
    let secret = hex::encode(seal::random::<32>());
    change.put(&id_of(&secret), SessionRecord { holder, csrf, expires_at: until.min(change.now + lifetime) });
    secret
}

fn id_of(secret: &str) -> String {
    Digest::of(secret).to_string()
}
