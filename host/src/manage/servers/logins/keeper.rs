//! Hands out servers' tokens at dispatch, and renews them.

use crate::base::clock::now;
use crate::base::config::{OauthConfig, OauthGrant};
use crate::base::egress::Egress;
use crate::base::oauth::{Caller, Issuer, OauthClient, OauthError, Protection, Tokens};
use crate::base::seal::Key;
use crate::manage::GATEWAY;
use crate::proxy::upstream::{LoginWay, Logins, Outage, Upstream};
use crate::state::store::{AuditAction, LoginRecord, Store, StoreResult};
use callgate_core::Millis;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// After a renewal fails, calls fail at once for this long rather than wait on another.
const RETRY_PAUSE: Duration = Duration::from_secs(15);
/// Longer than a token request may take.
const CLAIM: Millis = 15_000;
const WRITE_ATTEMPTS: usize = 30;

#[derive(Serialize, Deserialize)]
pub struct ServerLogin {
    pub access_token: String,
    /// When to renew it, and when it ends.
    pub times: Option<(Millis, Millis)>,
    /// The client and its refresh token.
    pub renewal: Option<(OauthClient, String)>,
}

/// One login of one server.
#[derive(Clone)]
pub struct LoginSlot {
    pub server: Arc<str>,
    pub id: String,
    pub way: LoginWay,
}

/// The latest failure to renew. Holding it is the turn to renew.
type Turn = Arc<tokio::sync::Mutex<Option<Failure>>>;

struct Failure {
    at: Instant,
    was_early: bool,
    /// The client and the login that failed. It says nothing of others.
    attempt: (LoginWay, Option<Millis>),
    outage: Outage,
}

pub struct Keeper {
    store: Arc<Store>,
    egress: Arc<Egress>,
    me: Weak<Self>,
    turns: Mutex<HashMap<String, Turn>>,
}

impl ServerLogin {
    pub fn of(tokens: Tokens, client: OauthClient, earlier_refresh: Option<String>) -> Self {
        let times = tokens.lifetime().map(|lifetime| {
            let ends = now().saturating_add(lifetime);
            (ends - (lifetime / 4).min(120_000), ends)
        });
        let renewal = tokens.refresh_token.or(earlier_refresh).map(|refresh| (client, refresh));
        Self { access_token: tokens.access_token, times, renewal }
    }

    fn is_good(&self, refused: Option<&str>) -> bool {
        Some(&*self.access_token) != refused && self.times.is_none_or(|(_, ends)| now() < ends)
    }
}

impl LoginSlot {
    pub fn seal(&self, login: &ServerLogin, key: &Key) -> LoginRecord {
        let sealed = key.seal_text(&self.binding(), &json!(login).to_string());
        LoginRecord { sealed, expired: false, created_at: now(), updated_at: now(), claimed_until: 0 }
    }

    /// A login opens only for the origin and the client that it was made for.
    pub fn binding(&self) -> String {
        let client = self.way.oauth.as_ref().map(|oauth| json!([oauth.grant, oauth.client_id, oauth.issuer]));
        json!(["login", self.id, self.way.server.origin().ascii_serialization(), client]).to_string()
    }

    fn machine(&self) -> Option<&OauthConfig> {
        self.way.oauth.as_ref().filter(|oauth| oauth.grant == OauthGrant::ClientCredentials)
    }

    fn lacks(&self, what: &str) -> Outage {
        Outage::not_sent(format!("its login {what}; run `callgate server login {}`", self.server))
    }
}

#[async_trait::async_trait]
impl Logins for Keeper {
    async fn token(
        &self,
        upstream: &Upstream,
        person: Option<&str>,
        refused: Option<&str>,
    ) -> Result<String, Outage> {
        let stopped = || Outage::not_sent("it has been stopped");
        let (keeper, way) = self.me.upgrade().zip(upstream.launch.login.clone()).ok_or_else(stopped)?;
        let id = LoginRecord::id(&upstream.name, person.or(way.baseline_user.as_deref()));
        let place = LoginSlot { server: Arc::clone(&upstream.name), id, way };
        let current = self.read(&place).filter(|(record, login)| !record.expired && login.is_good(refused));
        let is_due = |login: &ServerLogin| login.times.is_some_and(|(due, _)| due <= now());
        let token = match current {
            Some((_, login)) if !is_due(&login) => return Ok(login.access_token),
            current => current.map(|(_, login)| login.access_token),
        };
        // A task of its own, since a refresh token that was used and not stored is lost.
        let spent = token.clone().or(refused.map(str::to_owned));
        let is_early = token.is_some();
        let renewing = tokio::spawn(async move { keeper.renew(&place, spent.as_deref(), is_early).await });
        match token {
            Some(token) => Ok(token),
            None => renewing.await.map_err(|_| stopped())?,
        }
    }
}

impl Keeper {
    pub fn new(store: &Arc<Store>, egress: &Arc<Egress>) -> Arc<Self> {
        let store = Arc::clone(store);
        let egress = Arc::clone(egress);
        Arc::new_cyclic(|me| Self { store, egress, me: me.clone(), turns: Mutex::default() })
    }

    pub fn caller(&self, way: &LoginWay) -> Caller<'_> {
        Caller { egress: &self.egress, guard: way.guard.clone(), trusted: way.trusted.clone() }
    }

    /// The server's word on its tokens, and the issuer to ask for one.
    pub async fn discover(
        &self,
        way: &LoginWay,
        oauth: &OauthConfig,
    ) -> Result<(Protection, Issuer), OauthError> {
        let protection = self.caller(way).protection(&way.server).await?;
        let name = oauth.issuer.as_ref().or(protection.authorization_servers.first());
        let name =
            name.ok_or_else(|| OauthError::Failed("the server names no authorization server".into()))?;
        let issuer = self.caller(way).issuer(name, false).await?;
        Ok((protection, issuer))
    }

    /// With `is_early` the token is still good, so nothing ends if it cannot be renewed.
    async fn renew(&self, place: &LoginSlot, spent: Option<&str>, is_early: bool) -> Result<String, Outage> {
        let turn = Arc::clone(self.turns.lock().entry(place.id.clone()).or_default());
        let attempt =
            || (place.way.clone(), self.store.state().logins.get(&place.id).map(|login| login.created_at));
        let mut failure = turn.lock().await;
        let unstored = |_| Outage::not_sent("its login cannot be stored");
        let known = loop {
            self.store.check_reachable().map_err(unstored)?;
            self.store.poll().await.map_err(unstored)?;
            let known = self.read(place);
            match &known {
                Some((record, _)) if record.expired => return Err(place.lacks("has expired")),
                Some((_, login)) if login.is_good(spent) => return Ok(login.access_token.clone()),
                None if place.machine().is_none() => return Err(place.lacks("is missing")),
                _ => {}
            }
            let is_recent = |last: &&Failure| last.at.elapsed() < RETRY_PAUSE && last.was_early <= is_early;
            if let Some(last) = failure.as_ref().filter(is_recent).filter(|last| last.attempt == attempt()) {
                return Err(last.outage.clone());
            }
            match &known {
                Some((record, _)) if !self.claim(place, record).await.map_err(unstored)? => {
                    tokio::time::sleep(Duration::from_millis(100)).await
                }
                _ => break known,
            }
        };
        let (record, login) = known.unzip();
        let error = match self.ask(place, login).await {
            Ok(login) => {
                let renewed = place.seal(&login, &self.store.key);
                let created_at = record.as_ref().map_or(renewed.created_at, |record| record.created_at);
                self.replace(place, record.as_deref(), LoginRecord { created_at, ..renewed })
                    .await
                    .map_err(unstored)?;
                return Ok(login.access_token);
            }
            Err(error) => error,
        };
        let expired = matches!(error, OauthError::Refused(_)) && place.machine().is_none() && !is_early;
        if let Some(record) = record {
            let released = LoginRecord { expired, claimed_until: 0, ..LoginRecord::clone(&record) };
            self.replace(place, Some(&record), released).await.map_err(unstored)?;
        }
        if expired {
            return Err(place.lacks("has expired"));
        }
        let outage = Outage::not_sent("it cannot get a token").quoting(&error.to_string());
        *failure = Some(Failure {
            at: Instant::now(),
            was_early: is_early,
            attempt: attempt(),
            outage: outage.clone(),
        });
        Err(outage)
    }

    /// Whether it is this replica that renews the login.
    async fn claim(&self, place: &LoginSlot, record: &LoginRecord) -> StoreResult<bool> {
        let claimed = self.store.transact(|change| {
            let current = change.logins.get(&place.id);
            let is_free =
                current.is_some_and(|own| own.sealed == record.sealed && own.claimed_until <= change.now);
            if is_free {
                change.put(&place.id, LoginRecord { claimed_until: change.now + CLAIM, ..record.clone() });
            }
            Ok(is_free)
        });
        if self.store.shared().is_some() { claimed.await } else { Ok(true) }
    }

    async fn ask(&self, place: &LoginSlot, earlier: Option<ServerLogin>) -> Result<ServerLogin, OauthError> {
        let caller = self.caller(&place.way);
        let Some(oauth) = place.machine() else {
            let renewal = earlier.and_then(|login| login.renewal);
            let (client, refresh) =
                renewal.ok_or_else(|| OauthError::Refused("there is no refresh token".into()))?;
            let tokens = caller.tokens(&client, "refresh_token", &[("refresh_token", &refresh)]).await?;
            return Ok(ServerLogin::of(tokens, client, Some(refresh)));
        };
        let (protection, issuer) = self.discover(&place.way, oauth).await?;
        let scope =
            if oauth.scopes.is_empty() { &protection.scopes_supported } else { &oauth.scopes }.join(" ");
        let id = oauth.client_id.clone().unwrap_or_default();
        let secret = oauth.client_secret.clone();
        let client = OauthClient::new(&issuer, id, secret, Some(protection.resource));
        let fields = [("scope", scope.as_str())];
        let tokens =
            caller.tokens(&client, "client_credentials", &fields[..usize::from(!scope.is_empty())]).await?;
        Ok(ServerLogin::of(tokens, client, None))
    }

    /// Writes unless somebody has logged in or out meanwhile.
    async fn replace(
        &self,
        place: &LoginSlot,
        earlier: Option<&LoginRecord>,
        next: LoginRecord,
    ) -> StoreResult<()> {
        let write = |change: &mut crate::state::store::Transaction| {
            let current = change.logins.get(&place.id).map(|current| &current.sealed);
            if earlier.is_none_or(|earlier| Some(&earlier.sealed) == current) {
                if next.expired {
                    change.audit(GATEWAY, AuditAction::LoginExpired, &place.id, json!({}));
                }
                change.put(&place.id, next.clone());
            }
            StoreResult::Ok(())
        };
        // A rotated refresh token exists nowhere else, so a short outage must not drop it.
        for _ in 1..WRITE_ATTEMPTS {
            if self.store.transact(write).await.is_ok() {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        self.store.transact(write).await
    }

    fn read(&self, place: &LoginSlot) -> Option<(Arc<LoginRecord>, ServerLogin)> {
        let record = self.store.state().logins.get(&place.id).cloned()?;
        let login =
            serde_json::from_str(&self.store.key.open_text(&place.binding(), &record.sealed).ok()?).ok()?;
        Some((record, login))
    }
}
