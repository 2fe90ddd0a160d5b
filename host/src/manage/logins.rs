//! Logging the gateway in to a server, for everyone or for one person.

mod keeper;

use super::{Control, Done, Error, Page, Paging, invalid, not_found, require};
use crate::base::clock::timestamp;
use crate::base::config::OauthGrant;
use crate::base::oauth::{Attempt, Client, OauthError, Return};
use crate::engine::registry::{LoginState, Registry};
use crate::proxy::upstream::IsolationKey;
use crate::state::auth::Principal;
use crate::state::store::{LoginRecord, Role, State};
pub use keeper::Keeper;
use keeper::{Login, Place};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::sync::Arc;

const MOST_TOKEN_BYTES: usize = 16 << 10;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LoginStart {
    /// A loopback URL at which the caller waits for the browser.
    pub redirect_uri: String,
    /// For an Admin: whose login it is. The default is the caller's own.
    pub user: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct LoginTicket {
    pub authorization_url: String,
    /// Goes back with what the browser brings.
    pub ticket: String,
}

/// Either a `token`, or a `ticket` and an `answer`.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LoginFinish {
    pub token: Option<String>,
    pub ticket: Option<String>,
    pub answer: Return,
    pub user: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Whose {
    pub user: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct LoginView {
    pub id: String,
    pub server: String,
    /// Null for a shared login.
    pub user: Option<String>,
    pub state: LoginState,
    pub updated_at: String,
}

impl LoginView {
    fn of(id: &str, record: &LoginRecord) -> Self {
        let (server, user) =
            id.split_once('/').map_or((id, None), |(server, user)| (server, Some(user.to_owned())));
        let state = if record.expired { LoginState::Expired } else { LoginState::Valid };
        Self {
            id: id.to_owned(),
            server: server.to_owned(),
            user,
            state,
            updated_at: timestamp(record.updated_at),
        }
    }
}

impl Control {
    /// A Member sees only their own and the shared ones.
    pub fn logins(&self, actor: &Principal, paging: &Paging) -> Done<Page<LoginView>> {
        require(actor, Role::Member)?;
        let state = self.store.state();
        let is_shown = |id: &str| {
            actor.role >= Role::Developer || id.split_once('/').is_none_or(|(_, user)| user == actor.person())
        };
        paging.of(state.logins.iter().filter(|(id, _)| is_shown(id)), |id, record| LoginView::of(id, record))
    }

    pub async fn start_login(&self, actor: &Principal, server: &str, start: LoginStart) -> Done<LoginTicket> {
        let place = self.login_place(actor, server, start.user.as_deref())?;
        let oauth = place.way.oauth.as_ref().filter(|oauth| oauth.grant == OauthGrant::AuthorizationCode);
        let oauth = oauth.ok_or_else(|| {
            invalid(format!("server {server} has no OAuth login for a person; give a token"))
        })?;
        if !start.redirect_uri.parse().is_ok_and(|url| crate::base::config::is_loopback(&url)) {
            return Err(invalid("`redirect_uri` must be a loopback URL"));
        }
        let (protection, issuer) = self.logins.discover(&place.way, oauth).await?;
        if !issuer.code_challenge_methods_supported.iter().any(|method| method == "S256") {
            return Err(Error::Unreachable("the authorization server does not offer PKCE with S256".into()));
        }
        let mut scopes =
            if oauth.scopes.is_empty() { protection.scopes_supported } else { oauth.scopes.clone() };
        // Alone, it would take the place of the provider's default scopes.
        let offline = "offline_access".to_owned();
        if !scopes.is_empty() && !scopes.contains(&offline) && issuer.scopes_supported.contains(&offline) {
            scopes.push(offline);
        }
        let client = match oauth.client_id.clone() {
            Some(id) => Client::new(&issuer, id, oauth.client_secret.clone(), Some(protection.resource)),
            None => {
                self.logins
                    .caller(&place.way)
                    .register(&issuer, &start.redirect_uri, &protection.resource, &scopes)
                    .await?
            }
        };
        let (url, attempt) = client.authorize(&issuer, &start.redirect_uri, &scopes)?;
        let ticket = self.store.key.seal_text(&ticket_binding(actor, &place), &json!(attempt).to_string());
        Ok(LoginTicket { authorization_url: url.into(), ticket })
    }

    pub async fn finish_login(
        &self,
        actor: &Principal,
        server: &str,
        finish: LoginFinish,
    ) -> Done<LoginView> {
        let place = self.login_place(actor, server, finish.user.as_deref())?;
        let login = match (finish.token, finish.ticket) {
            (Some(access_token), None) => Login { access_token, times: None, renewal: None },
            (None, Some(ticket)) => {
                let opened = self.store.key.open_text(&ticket_binding(actor, &place), &ticket).ok();
                let attempt: Option<Attempt> = opened.and_then(|json| serde_json::from_str(&json).ok());
                let attempt = attempt.ok_or_else(|| invalid("the ticket is not for this login"))?;
                let tokens = self.logins.caller(&place.way).redeem(&attempt, &finish.answer).await?;
                Login::of(tokens, attempt.client, None)
            }
            _ => return Err(invalid("give either a `token`, or a `ticket` and its `answer`")),
        };
        let token = &login.access_token;
        if !(1..=MOST_TOKEN_BYTES).contains(&token.len())
            || !token.bytes().all(|byte| byte.is_ascii_graphic())
        {
            return Err(invalid("a token is 1 byte to 16 KiB of ASCII with no spaces"));
        }
        let record = place.seal(&login, &self.store.key);
        self.change(|change| {
            change.put(&place.id, record.clone());
            change.audit(&actor.name, "login.create", &place.id, json!({}));
            Ok(())
        })
        .await?;
        let view = LoginView::of(&place.id, &record);
        if let Some(upstream) = self.upstream(server).filter(|_| view.user == place.way.baseline_user) {
            let _ = upstream.probe(tokio::time::Instant::now()).await;
        }
        Ok(view)
    }

    pub async fn log_out(&self, actor: &Principal, server: &str, whose: Whose) -> Done<()> {
        // A login outlives a server that leaves the config file, and must still be removable.
        let id = match self.login_place(actor, server, whose.user.as_deref()) {
            Err(_) if actor.role == Role::Admin => LoginRecord::id(server, whose.user.as_deref()),
            place => place?.id,
        };
        self.change(|change| {
            change.delete::<LoginRecord>(&id).ok_or_else(|| not_found("login", &id))?;
            change.audit(&actor.name, "login.delete", &id, json!({}));
            Ok(())
        })
        .await
    }

    /// Ends each connection whose session and list belong to a login that is gone or replaced.
    pub(super) fn end_old_logins(&self, earlier: &Registry, state: &State) {
        let is_over = |(id, login): &(&String, &Arc<LoginRecord>)| {
            state.logins.get(*id).is_none_or(|now| now.created_at != login.created_at)
        };
        // Somebody who tried before logging in must not wait out that failure's backoff.
        for (server, person) in state
            .logins
            .keys()
            .filter(|id| !earlier.state.logins.contains_key(*id))
            .filter_map(|id| id.split_once('/'))
        {
            self.upstream(server)
                .iter()
                .for_each(|upstream| upstream.release(&IsolationKey::User(person.into())));
        }
        for (id, login) in earlier.state.logins.iter().filter(is_over) {
            let LoginView { server, user, .. } = LoginView::of(id, login);
            let Some((server, upstream)) = earlier.servers.get(&*server).zip(self.upstream(&server)) else {
                continue;
            };
            if user == server.config.baseline_user {
                upstream.release(&IsolationKey::Shared);
            }
            if let Some(person) = user.map(Arc::from) {
                server.vitals.set_personal(&person, None);
                upstream.release(&IsolationKey::User(person));
            }
        }
    }

    /// One's own login needs the Member role, a shared one Developer, and somebody else's Admin.
    fn login_place(&self, actor: &Principal, name: &str, user: Option<&str>) -> Done<Place> {
        require(actor, Role::Member)?;
        let server = self.find_server(name)?;
        let way = self.launch(&server, &self.config(), &self.store.state(), true).map_err(invalid)?.login;
        let way = way
            .ok_or_else(|| invalid(format!("server {name} has neither `oauth` nor per-user credentials")))?;
        let person = match (way.baseline_user.is_some(), user) {
            (false, Some(_)) => return Err(invalid(format!("server {name} has one login for everyone"))),
            (false, None) => require(actor, Role::Developer).map(|()| None)?,
            (true, Some(user)) if user != actor.person() => {
                require(actor, Role::Admin).map(|()| Some(user))?
            }
            (true, _) => Some(actor.person()),
        };
        if person
            .is_some_and(|person| !(1..=200).contains(&person.len()) || person.contains(char::is_control))
        {
            return Err(invalid("a user is 1 to 200 bytes with no control character"));
        }
        Ok(Place { server: server.name.clone(), id: LoginRecord::id(name, person), way })
    }
}

fn ticket_binding(actor: &Principal, place: &Place) -> String {
    json!(["ticket", actor.name, place.binding()]).to_string()
}

impl From<OauthError> for Error {
    fn from(error: OauthError) -> Self {
        Self::Unreachable(error.to_string())
    }
}
