//! Named secrets and servers' credentials. They go in sealed, and come out only for a launch.

use crate::api::access::SecretView;
use crate::api::error::{ApiResult, invalid, not_found};
use crate::api::paging::{Page, Paging};
use crate::base::clock::timestamp;
use crate::base::config::{ExpandError, Expansion, OauthConfig};
use crate::base::seal::Key;
use crate::manage::Context;
use crate::state::auth::Principal;
use crate::state::store::{AuditAction, AuthMode, Registration, SecretRecord, State, Transaction};
use base64::prelude::*;
use hyper::header::{HeaderName, HeaderValue};
use serde_json::{Value, json};
use std::collections::BTreeMap;

const MOST_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum CredentialError {
    #[error("`auth_json` must be a JSON object")]
    NotAnObject,
    #[error("`auth_json` needs an `auth_mode`")]
    NoMode,
    #[error("`auth_json` needs a string `{0}`")]
    Missing(&'static str),
    #[error("`auth_json` takes only `grant`, `client_id`, `client_secret`, `scopes` and `issuer`")]
    NotOauth,
    #[error("`auth_json` must map header names to strings")]
    NotHeaders,
    #[error("`auth_json` holds a header that cannot be sent")]
    BadHeader,
    #[error("its credentials do not open")]
    Damaged,
    #[error("its endpoint's query does not open; set the endpoint again")]
    DamagedQuery,
}

pub fn secrets(context: &Context, paging: &Paging) -> ApiResult<Page<SecretView>> {
    list(&context.store.state(), paging)
}

/// Sets a secret, or deletes it with `None`.
pub async fn set_secret(
    context: &Context,
    actor: &Principal,
    name: &str,
    value: Option<&str>,
) -> ApiResult<()> {
    context.change(|change| set(change, &actor.name, name, value)).await
}

/// Fills in the variables, files and secrets of a value in the config file.
pub fn expand(context: &Context, template: &str) -> Result<String, ExpandError> {
    let config = context.config();
    let state = context.store.state();
    Expansion::new(&config.source, &|name| open(&state, &context.store.key, name)).text(template)
}

pub fn list(state: &State, paging: &Paging) -> ApiResult<Page<SecretView>> {
    paging.of(&*state.secrets, |name, secret| SecretView {
        id: name.to_owned(),
        updated_at: timestamp(secret.updated_at),
    })
}

pub fn set(change: &mut Transaction, actor: &str, name: &str, value: Option<&str>) -> ApiResult<()> {
    let Some(value) = value else {
        change.delete::<SecretRecord>(name).ok_or_else(|| not_found("secret", name))?;
        change.audit(actor, AuditAction::SecretDelete, name, json!({}));
        return Ok(());
    };
    crate::base::config::check_name(name).map_err(invalid)?;
    if value.is_empty() || value.len() > MOST_BYTES {
        return Err(invalid("a secret is from 1 byte to 64 KiB long"));
    }
    let sealed = change.key.seal_text(&format!("secret {name}"), value);
    change.put(name, SecretRecord { sealed, updated_at: change.now });
    change.audit(actor, AuditAction::SecretSet, name, json!({}));
    Ok(())
}

pub fn open(state: &State, key: &Key, name: &str) -> Result<String, ExpandError> {
    let secret = state.secrets.get(name).ok_or_else(|| ExpandError::UnsetSecret(name.to_owned()))?;
    key.open_text(&format!("secret {name}"), &secret.sealed)
        .map_err(|_| ExpandError::DamagedSecret(name.to_owned()))
}

pub(crate) fn seal_auth(
    server: &str,
    registration: &Registration,
    auth: &Value,
    key: &Key,
) -> Result<String, CredentialError> {
    let auth = auth
        .as_str()
        .map_or_else(|| Ok(auth.clone()), serde_json::from_str)
        .map_err(|_| CredentialError::NotAnObject)?;
    headers_of(registration.auth_mode, &auth)?;
    Ok(key.seal_text(&binding(server, registration), &auth.to_string()))
}

pub(crate) fn auth_headers(
    server: &str,
    registration: &Registration,
    key: &Key,
) -> Result<BTreeMap<String, String>, CredentialError> {
    open_auth(server, registration, key)?
        .map_or(Ok(BTreeMap::new()), |auth| headers_of(registration.auth_mode, &auth))
}

/// A registered server's OAuth client, which is its `auth_json`.
pub(crate) fn oauth(
    server: &str,
    registration: &Registration,
    key: &Key,
) -> Result<Option<OauthConfig>, CredentialError> {
    let read = || match open_auth(server, registration, key)? {
        // serde would quote a secret that is in the wrong field.
        Some(auth) => serde_json::from_value(auth).map_err(|_| CredentialError::NotOauth),
        None => Ok(OauthConfig::default()),
    };
    (registration.auth_mode == AuthMode::Oauth).then(read).transpose()
}

pub(crate) fn open_auth(
    server: &str,
    registration: &Registration,
    key: &Key,
) -> Result<Option<Value>, CredentialError> {
    let open = |sealed: &String| {
        serde_json::from_str(&key.open_text(&binding(server, registration), sealed).ok()?).ok()
    };
    registration.auth.as_ref().map(|sealed| open(sealed).ok_or(CredentialError::Damaged)).transpose()
}

fn binding(server: &str, registration: &Registration) -> String {
    format!("auth {server} {}", registration.origin())
}

fn headers_of(mode: AuthMode, auth: &Value) -> Result<BTreeMap<String, String>, CredentialError> {
    let field = |name: &'static str| auth[name].as_str().ok_or(CredentialError::Missing(name));
    let authorization = |value: String| BTreeMap::from([("authorization".to_owned(), value)]);
    let headers = match mode {
        AuthMode::None => return Err(CredentialError::NoMode),
        AuthMode::Oauth => BTreeMap::new(),
        AuthMode::Bearer => authorization(format!("Bearer {}", field("token")?)),
        AuthMode::Basic => authorization(format!(
            "Basic {}",
            BASE64_STANDARD.encode(format!("{}:{}", field("username")?, field("password")?))
        )),
        AuthMode::Headers => serde_json::from_value(auth.get("headers").unwrap_or(auth).clone())
            .map_err(|_| CredentialError::NotHeaders)?,
    };
    let is_valid = |(name, value): (&String, &String)| {
        let is_own = ["host", "content-length", "transfer-encoding", "connection"]
            .contains(&name.to_ascii_lowercase().as_str());
        !is_own && HeaderName::try_from(name).is_ok() && HeaderValue::try_from(value).is_ok()
    };
    headers.iter().all(is_valid).then_some(headers).ok_or(CredentialError::BadHeader)
}
