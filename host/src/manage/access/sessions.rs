//! Sign-ins to the console, and the one-time links that give one.

use crate::api::access::ConsoleLink;
use crate::api::error::{ApiError, ApiResult, require};
use crate::base::clock::now;
use crate::base::oauth::{Attempt, Caller, OauthClient, Return};
use crate::base::seal;
use crate::manage::Context;
use crate::manage::access::callers::{no_role, own_person};
use crate::manage::access::secrets;
use crate::state::auth::{self, Principal};
use crate::state::store::{AuditAction, Holder, Role, SessionRecord, Transaction};
use callgate_core::Millis;
use callgate_core::digest::Digest;
use serde_json::json;
use std::sync::Arc;

pub const SESSION_LIFETIME: Millis = 8 * 3600 * 1000;
const LINK_LIFETIME: Millis = 10 * 60 * 1000;
const MOST_PER_HOLDER: usize = 20;
const ATTEMPT: &str = "console sign-in";

pub struct NewSession {
    pub secret: String,
    pub csrf: String,
    pub principal: Arc<Principal>,
}

/// Browsers send a cookie to every port of a host, so it counts only with the page's own token.
pub fn session(context: &Context, secret: &str, csrf: &str) -> Option<Arc<Principal>> {
    let state = context.store.state();
    holder_of(
        context,
        state.sessions.get(&id_of(secret)).filter(|session| session.csrf == Some(Digest::of(csrf)))?,
    )
}

pub async fn sign_in(context: &Context, principal: Arc<Principal>) -> ApiResult<NewSession> {
    require(&principal, Role::Member)?;
    context.store.transact(|change| Ok(open(change, &principal))).await
}

pub async fn follow_link(context: &Context, link: &str) -> ApiResult<NewSession> {
    // Looked up first, so that a stranger cannot keep the store's writer busy.
    context.store.state().sessions.get(&id_of(link)).ok_or(ApiError::Unauthenticated)?;
    let opened = context.store.transact(|change| {
        let record = change.delete::<SessionRecord>(&id_of(link)).filter(|record| record.csrf.is_none());
        let principal =
            record.and_then(|record| holder_of(context, &record)).ok_or(ApiError::Unauthenticated)?;
        Ok(open(change, &principal))
    });
    opened.await
}

pub async fn sign_out(context: &Context, secret: &str) -> ApiResult<()> {
    context
        .store
        .transact(|change| ApiResult::Ok(change.delete::<SessionRecord>(&id_of(secret))))
        .await
        .map(drop)
}

pub async fn console_link(context: &Context, actor: &Principal) -> ApiResult<ConsoleLink> {
    let secret =
        context.store.transact(|change| ApiResult::Ok(put(change, actor, None, LINK_LIFETIME))).await?;
    Ok(ConsoleLink { url: format!("{}/#link={secret}", context.config().console_url()) })
}

/// A link for whoever started the gateway.
pub async fn first_link(context: &Context) -> ApiResult<ConsoleLink> {
    let admin = context.registry.get().keys.named(auth::ADMIN).cloned();
    console_link(context, &*admin.ok_or(ApiError::Unauthenticated)?).await
}

/// Where to send the browser, and what it must bring back.
pub async fn start_sign_in(context: &Context) -> ApiResult<(String, String)> {
    let config = context.config();
    let configured = config.oidc.as_ref().and_then(|oidc| Some((oidc, oidc.client_id.clone()?)));
    let (oidc, id) = configured.ok_or_else(|| ApiError::NotFound("`oidc.client_id` is not set".into()))?;
    let issuer = context.identity.issuer(oidc).await;
    let issuer =
        issuer.ok_or_else(|| ApiError::Unreachable("the identity provider does not answer".into()))?;
    let secret = oidc
        .client_secret
        .as_deref()
        .map(|secret| secrets::expand(context, secret))
        .transpose()
        .map_err(crate::api::error::invalid)?;
    let back = format!("{}/session/callback", config.console_url());
    let (url, attempt) =
        OauthClient::new(&issuer, id, secret, None).authorize(&issuer, &back, &oidc.console_scopes)?;
    Ok((url.into(), context.store.key.seal_text(ATTEMPT, &json!(attempt).to_string())))
}

pub async fn finish_sign_in(context: &Context, sealed: &str, back: &Return) -> ApiResult<ConsoleLink> {
    let config = context.config();
    let opened = context.store.key.open_text(ATTEMPT, sealed).ok();
    let attempt: Option<Attempt> = opened.and_then(|json| serde_json::from_str(&json).ok());
    let (attempt, oidc) = attempt.zip(config.oidc.as_ref()).ok_or(ApiError::Unauthenticated)?;
    let token = Caller::trusting(&context.egress).redeem(&attempt, back).await?.id_token.unwrap_or_default();
    let bearer = context.identity.bearer(oidc, &token).await;
    let bearer = bearer
        .filter(|bearer| bearer.is_for(&attempt.client.id) && bearer.nonce.as_ref() == Some(&attempt.state));
    let operator =
        own_person(context, bearer.ok_or(ApiError::Unauthenticated)?.operator.clone().ok_or_else(no_role)?)?;
    // An ID token proves a moment, so its own expiry does not end the session.
    console_link(context, &Principal { expires_at: None, ..Principal::clone(&operator) }).await
}

fn holder_of(context: &Context, record: &SessionRecord) -> Option<Arc<Principal>> {
    let registry = context.registry.get();
    let principal = match &record.holder {
        Holder::Key(hash) => Arc::clone(registry.keys.with_hash(*hash, now())?),
        Holder::Person { name, owner, groups, until } => {
            let role = crate::state::identity::role_of(registry.config.oidc.as_ref()?, groups)?;
            let owner = owner.clone();
            let groups = groups.clone();
            let expires_at = Some(*until);
            Arc::new(Principal { owner, groups, expires_at, ..Principal::named(name, role) })
        }
    };
    (now() < record.expires_at).then_some(principal)
}

fn open(change: &mut Transaction, principal: &Arc<Principal>) -> NewSession {
    let csrf = hex::encode(seal::random::<32>());
    let secret = put(change, principal, Some(Digest::of(&csrf)), SESSION_LIFETIME);
    change.audit(
        &principal.name,
        AuditAction::ConsoleSignIn,
        &principal.name,
        json!({ "role": principal.role }),
    );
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
