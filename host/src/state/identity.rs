//! Tokens from the company's identity provider. Its keys are fetched off the call path, and while
//! there are none, no token is good.

use crate::base::clock::now;
use crate::base::config::OidcConfig;
use crate::base::egress::Egress;
use crate::base::oauth::{Caller, Issuer, OauthError};
use crate::state::auth::Principal;
use crate::state::store::Role;
use arc_swap::ArcSwapOption;
use callgate_core::Millis;
use callgate_core::digest::Digest;
use callgate_core::globs::Globs;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{DecodingKey, Validation};
use parking_lot::RwLock;
use serde_json::Value;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Notify, watch};

/// No key's name can start so.
const PREFIX: &str = "oidc:";
const REFRESH_EVERY: Duration = Duration::from_secs(300);
/// However many unknown key ids arrive, the provider is asked no more often.
const SHORTEST_GAP: Duration = Duration::from_secs(2);
const WAIT_FOR_NEW_KEY: Duration = Duration::from_secs(3);
/// How long the keys of a provider that no longer answers stay good.
const LONGEST_UNCONFIRMED: Millis = 24 * 3600 * 1000;
const MOST_TOKEN_BYTES: usize = 16 << 10;
const MOST_REMEMBERED: usize = 10_000;
const CLOCK_SKEW_SECONDS: u64 = 30;

pub struct Identity {
    provider: ArcSwapOption<Provider>,
    wanted: Notify,
    /// Whether the latest fetch succeeded.
    answering: watch::Sender<bool>,
}

struct Provider {
    config: OidcConfig,
    issuer: Issuer,
    keys: Vec<(Option<String>, DecodingKey)>,
    fetched_at: Millis,
    /// By the token's hash. It goes with the keys that vouched for them.
    verified: RwLock<HashMap<Digest, Arc<Bearer>>>,
}

/// Somebody whose token the provider signed. What it is for is still to be checked.
pub struct Bearer {
    audiences: Vec<String>,
    expires_at: Millis,
    pub nonce: Option<String>,
    /// None without that role.
    pub agent: Option<Arc<Principal>>,
    pub operator: Option<Arc<Principal>>,
}

impl Default for Identity {
    fn default() -> Self {
        Self { provider: ArcSwapOption::empty(), wanted: Notify::new(), answering: watch::Sender::new(true) }
    }
}

impl Identity {
    /// Keeps the keys fresh for as long as it is polled.
    pub async fn run(&self, egress: &Arc<Egress>, config: impl Fn() -> Option<OidcConfig>) {
        let mut has_warned = false;
        loop {
            let mut pause = REFRESH_EVERY;
            match config() {
                None => self.provider.store(None),
                Some(config) => match Provider::fetch(egress, config).await {
                    Ok(provider) => {
                        self.provider.store(Some(Arc::new(provider)));
                        self.answering.send_replace(true);
                        has_warned = false;
                    }
                    Err(error) => {
                        self.answering.send_replace(false);
                        if !std::mem::replace(&mut has_warned, true) {
                            tracing::warn!("cannot fetch the identity provider's keys: {error}");
                        }
                        pause = SHORTEST_GAP;
                    }
                },
            }
            tokio::time::sleep(SHORTEST_GAP).await;
            let _ = tokio::time::timeout(pause, self.wanted.notified()).await;
        }
    }

    pub async fn bearer(&self, config: &OidcConfig, token: &str) -> Option<Arc<Bearer>> {
        let hash = Digest::of(token);
        let known =
            self.provider_of(config).and_then(|provider| provider.verified.read().get(&hash).cloned());
        let bearer = match known {
            Some(bearer) => bearer,
            None => Box::pin(self.verify(config, token, hash)).await?,
        };
        (now() < bearer.expires_at).then_some(bearer)
    }

    /// The provider's endpoints, for signing in to the console.
    pub async fn issuer(&self, config: &OidcConfig) -> Option<Issuer> {
        Some(self.provider_with(config, |_| true).await?.issuer.clone())
    }

    async fn verify(&self, config: &OidcConfig, token: &str, hash: Digest) -> Option<Arc<Bearer>> {
        let header = jsonwebtoken::decode_header(token).ok().filter(|_| token.len() <= MOST_TOKEN_BYTES)?;
        config.algorithms.contains(&header.alg).then_some(())?;
        let fits = |id: &Option<String>| header.kid.is_none() || *id == header.kid;
        let provider =
            self.provider_with(config, |provider| provider.keys.iter().any(|(id, _)| fits(id))).await?;
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&config.issuer]);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.validate_aud = false;
        validation.validate_nbf = true;
        validation.leeway = CLOCK_SKEW_SECONDS;
        let mut keys = provider.keys.iter().filter(|(id, _)| fits(id));
        let claims =
            keys.find_map(|(_, key)| jsonwebtoken::decode::<Value>(token, key, &validation).ok())?.claims;
        let bearer = Arc::new(Bearer::of(config, &claims)?);
        let mut verified = provider.verified.write();
        if verified.len() >= MOST_REMEMBERED {
            verified.clear();
        }
        verified.insert(hash, Arc::clone(&bearer));
        Some(bearer)
    }

    /// Waits a moment for a provider that has just rotated its keys, but never for one that is down.
    async fn provider_with(
        &self,
        config: &OidcConfig,
        fits: impl Fn(&Provider) -> bool,
    ) -> Option<Arc<Provider>> {
        let mut answering = self.answering.subscribe();
        let current = || self.provider_of(config).filter(|provider| fits(provider));
        if current().is_none() {
            self.wanted.notify_one();
            let is_answering = *answering.borrow();
            if is_answering && tokio::time::timeout(WAIT_FOR_NEW_KEY, answering.changed()).await.is_err() {
                self.answering.send_replace(false);
            }
        }
        current()
    }

    fn provider_of(&self, config: &OidcConfig) -> Option<Arc<Provider>> {
        let provider = self.provider.load_full()?;
        (provider.config == *config && now() < provider.fetched_at + LONGEST_UNCONFIRMED).then_some(provider)
    }
}

impl Provider {
    async fn fetch(egress: &Arc<Egress>, config: OidcConfig) -> Result<Self, OauthError> {
        let caller = Caller::trusting(egress);
        let issuer = caller.issuer(&config.issuer, true).await?;
        if issuer.issuer != config.issuer {
            return Err(OauthError::Failed(format!("set `oidc.issuer` to exactly {}", issuer.issuer)));
        }
        let set = caller.get(issuer.jwks_uri.as_deref().unwrap_or_default()).await?.json();
        let usable = |key: &Value| {
            let key: Jwk = serde_json::from_value(key.clone()).ok()?;
            let signs =
                key.common.public_key_use.as_ref().is_none_or(|kind| *kind == PublicKeyUse::Signature);
            Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok().filter(|_| signs)?))
        };
        let keys =
            set["keys"].as_array().ok_or_else(|| OauthError::Failed("its key set is not valid".into()))?;
        let keys = keys.iter().filter_map(usable).collect();
        Ok(Self { config, issuer, keys, fetched_at: now(), verified: RwLock::default() })
    }
}

impl Bearer {
    pub fn is_for(&self, audience: &str) -> bool {
        self.audiences.iter().any(|own| own.trim_end_matches('/') == audience.trim_end_matches('/'))
    }

    pub fn is_for_any_under(&self, url: &str) -> bool {
        self.audiences.iter().any(|own| own.starts_with(url))
    }

    fn of(config: &OidcConfig, claims: &Value) -> Option<Self> {
        let claim =
            |name: &str| claims.get(name).or_else(|| claims.pointer(&format!("/{}", name.replace('.', "/"))));
        let texts = |value: &Value| -> Vec<String> {
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            items.iter().filter_map(Value::as_str).map(String::from).collect()
        };
        let is_name = |name: &&str| (1..=200).contains(&name.len()) && !name.contains(char::is_control);
        let person = claim(&config.name_claim)?.as_str().filter(is_name)?;
        if config.name_claim == "email"
            && (claims["email_verified"] == false || claims["email_verified"] == "false")
        {
            return None;
        }
        let groups = claim(&config.groups_claim).map(texts).unwrap_or_default();
        let expires_at = (claims["exp"].as_f64()? * 1000.0) as Millis;
        let principal = |role| {
            Arc::new(Principal {
                owner: Some(person.to_owned()),
                groups: groups.clone(),
                claims: Some(claims.to_string()),
                expires_at: Some(expires_at),
                ..Principal::named(&format!("{PREFIX}{person}"), role)
            })
        };
        Some(Self {
            audiences: texts(&claims["aud"]),
            expires_at,
            nonce: claims["nonce"].as_str().map(String::from),
            agent: config
                .roles
                .agent
                .as_ref()
                .is_none_or(|wanted| is_in(&groups, wanted))
                .then(|| principal(Role::Agent)),
            operator: role_of(config, &groups).map(principal),
        })
    }
}

/// The highest operator's role that these groups have.
pub fn role_of(OidcConfig { roles, .. }: &OidcConfig, groups: &[String]) -> Option<Role> {
    let ranks =
        [(Role::Admin, &roles.admin), (Role::Developer, &roles.developer), (Role::Member, &roles.member)];
    ranks.into_iter().find(|(_, wanted)| is_in(groups, wanted)).map(|(role, _)| role)
}

fn is_in(groups: &[String], wanted: &Globs) -> bool {
    groups.iter().any(|group| wanted.matches(group))
}
