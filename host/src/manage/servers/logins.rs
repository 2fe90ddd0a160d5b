//! Logging the gateway in to a server, for everyone or for one person.

pub mod keeper;

use crate::api::error::{ApiError, ApiResult, invalid, not_found, require};
use crate::api::logins::{LoginFinish, LoginStart, LoginTicket, LoginView, Whose};
use crate::api::paging::{Page, Paging};
use crate::base::config::OauthGrant;
use crate::base::oauth::{Attempt, OauthClient};
use crate::manage::servers::launch;
use crate::manage::servers::logins::keeper::{LoginSlot, ServerLogin};
use crate::manage::{Context, servers};
use crate::state::auth::Principal;
use crate::state::store::{AuditAction, LoginRecord, Role};
use serde_json::json;

const MOST_TOKEN_BYTES: usize = 16 << 10;

/// A Member sees only their own and the shared ones.
pub fn logins(context: &Context, actor: &Principal, paging: &Paging) -> ApiResult<Page<LoginView>> {
    let state = context.store.state();
    let is_shown = |id: &str| {
        actor.role >= Role::Developer || id.split_once('/').is_none_or(|(_, user)| user == actor.person())
    };
    paging.of(state.logins.iter().filter(|(id, _)| is_shown(id)), |id, record| LoginView::of(id, record))
}

pub async fn start_login(
    context: &Context,
    actor: &Principal,
    server: &str,
    start: LoginStart,
) -> ApiResult<LoginTicket> {
    let place = login_place(context, actor, server, start.user.as_deref())?;
    let oauth = place.way.oauth.as_ref().filter(|oauth| oauth.grant == OauthGrant::AuthorizationCode);
    let oauth = oauth
        .ok_or_else(|| invalid(format!("server {server} has no OAuth login for a person; give a token")))?;
    if !start.redirect_uri.parse().is_ok_and(|url| crate::base::config::is_loopback(&url)) {
        return Err(invalid("`redirect_uri` must be a loopback URL"));
    }
    let (protection, issuer) = context.logins.discover(&place.way, oauth).await?;
    if !issuer.code_challenge_methods_supported.iter().any(|method| method == "S256") {
        return Err(ApiError::Unreachable("the authorization server does not offer PKCE with S256".into()));
    }
    let mut scopes = if oauth.scopes.is_empty() { protection.scopes_supported } else { oauth.scopes.clone() };
    // Alone, it would take the place of the provider's default scopes.
    let offline = "offline_access".to_owned();
    if !scopes.is_empty() && !scopes.contains(&offline) && issuer.scopes_supported.contains(&offline) {
        scopes.push(offline);
    }
    let client = match oauth.client_id.clone() {
        Some(id) => OauthClient::new(&issuer, id, oauth.client_secret.clone(), Some(protection.resource)),
        None => {
            context
                .logins
                .caller(&place.way)
                .register(&issuer, &start.redirect_uri, &protection.resource, &scopes)
                .await?
        }
    };
    let (url, attempt) = client.authorize(&issuer, &start.redirect_uri, &scopes)?;
    let ticket = context.store.key.seal_text(&ticket_binding(actor, &place), &json!(attempt).to_string());
    Ok(LoginTicket { authorization_url: url.into(), ticket })
}

pub async fn finish_login(
    context: &Context,
    actor: &Principal,
    server: &str,
    finish: LoginFinish,
) -> ApiResult<LoginView> {
    let place = login_place(context, actor, server, finish.user.as_deref())?;
    let login = match (finish.token, finish.ticket) {
        (Some(access_token), None) => ServerLogin { access_token, times: None, renewal: None },
        (None, Some(ticket)) => {
            let opened = context.store.key.open_text(&ticket_binding(actor, &place), &ticket).ok();
            let attempt: Option<Attempt> = opened.and_then(|json| serde_json::from_str(&json).ok());
            let attempt = attempt.ok_or_else(|| invalid("the ticket is not for this login"))?;
            let tokens = context.logins.caller(&place.way).redeem(&attempt, &finish.answer).await?;
            ServerLogin::of(tokens, attempt.client, None)
        }
        _ => return Err(invalid("give either a `token`, or a `ticket` and its `answer`")),
    };
    let token = &login.access_token;
    if !(1..=MOST_TOKEN_BYTES).contains(&token.len()) || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(invalid("a token is 1 byte to 16 KiB of ASCII with no spaces"));
    }
    let record = place.seal(&login, &context.store.key);
    context
        .change(|change| {
            change.put(&place.id, record.clone());
            change.audit(&actor.name, AuditAction::LoginCreate, &place.id, json!({}));
            Ok(())
        })
        .await?;
    let view = LoginView::of(&place.id, &record);
    if let Some(upstream) = context.upstreams.get(server).filter(|_| view.user == place.way.baseline_user) {
        let _ = upstream.probe(tokio::time::Instant::now()).await;
    }
    Ok(view)
}

pub async fn log_out(context: &Context, actor: &Principal, server: &str, whose: Whose) -> ApiResult<()> {
    // A login outlives a server that leaves the config file, and must still be removable.
    let id = match login_place(context, actor, server, whose.user.as_deref()) {
        Err(_) if actor.role == Role::Admin => LoginRecord::id(server, whose.user.as_deref()),
        place => place?.id,
    };
    context
        .change(|change| {
            change.delete::<LoginRecord>(&id).ok_or_else(|| not_found("login", &id))?;
            change.audit(&actor.name, AuditAction::LoginDelete, &id, json!({}));
            Ok(())
        })
        .await
}

/// One's own login needs the Member role, a shared one Developer, and somebody else's Admin.
fn login_place(context: &Context, actor: &Principal, name: &str, user: Option<&str>) -> ApiResult<LoginSlot> {
    let server = servers::find_server(context, name)?;
    let way = launch::launch(context, &server, &context.config(), &context.store.state(), true)
        .map_err(invalid)?
        .login;
    let way =
        way.ok_or_else(|| invalid(format!("server {name} has neither `oauth` nor per-user credentials")))?;
    let person = match (way.baseline_user.is_some(), user) {
        (false, Some(_)) => return Err(invalid(format!("server {name} has one login for everyone"))),
        (false, None) => require(actor, Role::Developer).map(|()| None)?,
        (true, Some(user)) if user != actor.person() => require(actor, Role::Admin).map(|()| Some(user))?,
        (true, _) => Some(actor.person()),
    };
    if person.is_some_and(|person| !(1..=200).contains(&person.len()) || person.contains(char::is_control)) {
        return Err(invalid("a user is 1 to 200 bytes with no control character"));
    }
    Ok(LoginSlot { server: server.name.clone(), id: LoginRecord::id(name, person), way })
}

fn ticket_binding(actor: &Principal, place: &LoginSlot) -> String {
    json!(["ticket", actor.name, place.binding()]).to_string()
}
