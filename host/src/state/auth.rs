//! Who is calling, and what they may reach.

use crate::base::seal;
use crate::state::store::{KeyRecord, Role, State, Table};
use callgate_core::Millis;
use callgate_core::digest::Digest;
use callgate_core::globs::Globs;
use std::collections::HashMap;
use std::sync::Arc;

pub const ADMIN: &str = "admin";
pub const ANONYMOUS: &str = "anonymous";

#[derive(Clone, Debug)]
pub struct Principal {
    pub name: String,
    pub role: Role,
    /// The person behind a key.
    pub owner: Option<String>,
    pub groups: Vec<String>,
    /// A JSON object, for a caller that came with a token from an identity provider.
    pub claims: Option<String>,
    pub servers: Option<Globs>,
    pub tools: Option<Globs>,
    pub expires_at: Option<Millis>,
    /// The hash of the stored key that it came with.
    pub key: Option<Digest>,
}

impl Principal {
    pub fn named(name: &str, role: Role) -> Self {
        Self {
            name: name.to_owned(),
            role,
            owner: None,
            groups: Vec::new(),
            claims: None,
            servers: None,
            tools: None,
            expires_at: None,
            key: None,
        }
    }

    /// The person who answers for what this principal does.
    pub fn person(&self) -> &str {
        self.owner.as_deref().unwrap_or(&self.name)
    }

    pub fn reaches_server(&self, server: &str) -> bool {
        self.servers.as_ref().is_none_or(|servers| servers.matches(server))
    }

    /// Takes a canonical name, such as `notes.search` or `notes.resources/read`.
    pub fn reaches_tool(&self, tool: &str) -> bool {
        self.tools.as_ref().is_none_or(|tools| tools.matches(tool))
    }
}

/// The keys that are not revoked, by hash.
#[derive(Default)]
pub struct Keys(HashMap<Digest, Arc<Principal>>);

impl Keys {
    pub fn new(records: &Table<KeyRecord>) -> Self {
        let principal = |(name, key): (&String, &Arc<KeyRecord>)| {
            let KeyRecord { hash, role, owner, groups, servers, tools, expires_at, .. } =
                KeyRecord::clone(key);
            (
                hash,
                Arc::new(Principal {
                    owner,
                    groups,
                    servers,
                    tools,
                    expires_at,
                    key: Some(hash),
                    ..Principal::named(name, role)
                }),
            )
        };
        let from_environment = admin_token_from_environment().map(Digest::of);
        let stored = records
            .iter()
            .filter(|(name, key)| !key.revoked && (from_environment.is_none() || *name != ADMIN))
            .map(principal);
        let admin =
            |hash| (hash, Arc::new(Principal { key: Some(hash), ..Principal::named(ADMIN, Role::Admin) }));
        Self(stored.chain(from_environment.map(admin)).collect())
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Principal>> {
        self.0.values().find(|principal| principal.name == name)
    }

    pub fn find(&self, token: &str, now: Millis) -> Option<&Arc<Principal>> {
        self.with_hash(Digest::of(token), now)
    }

    pub fn with_hash(&self, hash: Digest, now: Millis) -> Option<&Arc<Principal>> {
        self.0.get(&hash).filter(|principal| principal.expires_at.is_none_or(|expiry| now < expiry))
    }

    /// Whether a caller who was authenticated earlier still would be.
    pub fn still_admit(&self, principal: &Principal, now: Millis) -> bool {
        principal.expires_at.is_none_or(|expiry| now < expiry)
            && principal.key.is_none_or(|hash| self.0.contains_key(&hash))
    }
}

/// Takes the place of the stored admin token.
pub fn admin_token_from_environment() -> Option<String> {
    crate::state::workspace::secret_variable(crate::state::workspace::ADMIN_VARIABLE).ok().flatten()
}

pub fn new_token() -> String {
    format!("cgk_{}", hex::encode(seal::random::<32>()))
}

/// The token of an `Authorization: Bearer` header.
pub fn bearer(headers: &hyper::HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(hyper::header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

#[derive(Debug, thiserror::Error)]
#[error("a key with no owner has this person's name")]
pub struct NameTaken;

/// A key with no owner is a person of its own, whose logins no namesake at the provider may take.
pub fn check_person(state: &State, principal: Arc<Principal>) -> Result<Arc<Principal>, NameTaken> {
    let person = principal.person();
    let is_a_key = state.keys.get(person).is_some_and(|key| key.owner.is_none() && !key.revoked);
    if is_a_key || [ADMIN, ANONYMOUS].contains(&person) { Err(NameTaken) } else { Ok(principal) }
}
