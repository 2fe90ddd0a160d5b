//! The tables that connect a gateway to a company: its identity provider, webhooks and collector.

use base64::prelude::*;
use callgate_core::globs::Globs;
use jsonwebtoken::Algorithm;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

pub const SECRET_PREFIX: &str = "whsec_";
const SHORTEST_SECRET: usize = 16;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OidcConfig {
    /// Exactly as the tokens' `iss` has it.
    pub issuer: String,
    /// What an agent's token must be for. The default is `public_url`, or the URL that it calls.
    pub audience: Option<String>,
    /// What an operator's token must be for. The default is `admin_public_url`.
    pub admin_audience: Option<String>,
    #[schemars(with = "Vec<String>")]
    pub algorithms: Vec<Algorithm>,
    /// The claim that names the person.
    pub name_claim: String,
    /// The claim that lists their groups. Dots lead into nested claims.
    pub groups_claim: String,
    pub roles: RoleMap,
    /// The scopes that MCP clients are told to ask for.
    pub scopes: Vec<String>,
    /// The client that the console signs people in with.
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    /// The scopes that the console asks for.
    pub console_scopes: Vec<String>,
}

/// The groups that have each role.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RoleMap {
    /// Left out, everyone whose token is for the agents' audience.
    pub agent: Option<Globs>,
    pub member: Globs,
    pub developer: Globs,
    pub admin: Globs,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WebhookConfig {
    pub url: String,
    /// Signs each message, as in the Standard Webhooks specification.
    pub secret: Option<String>,
    /// Left out, all of them.
    pub events: Option<BTreeSet<Topic>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Topic {
    #[serde(rename = "approval.pending")]
    Hold,
    #[serde(rename = "server.drift")]
    Drift,
    #[serde(rename = "server.new_host")]
    NewHost,
    #[serde(rename = "skill.degraded")]
    DegradedSkill,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OtlpConfig {
    /// An OTLP/HTTP collector, such as `http://127.0.0.1:4318`.
    pub endpoint: String,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
}

impl Default for OidcConfig {
    fn default() -> Self {
        Self {
            issuer: String::new(),
            audience: None,
            admin_audience: None,
            algorithms: vec![Algorithm::RS256, Algorithm::ES256],
            name_claim: "sub".into(),
            groups_claim: "groups".into(),
            roles: RoleMap::default(),
            scopes: Vec::new(),
            client_id: None,
            client_secret: None,
            console_scopes: ["openid", "profile", "email"].map(String::from).into(),
        }
    }
}

impl OidcConfig {
    /// The field at fault, and why.
    pub(super) fn check(&self) -> Result<(), (&'static str, &'static str)> {
        let is_shared_secret = |algorithm: &Algorithm| {
            matches!(algorithm, Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512)
        };
        if !self.issuer.parse().is_ok_and(|issuer| super::is_safe_for_secrets(&issuer)) {
            return Err(("/issuer", "expected the issuer's https:// URL"));
        }
        let named: Vec<_> =
            [&self.audience, &self.admin_audience, &self.client_id].into_iter().flatten().collect();
        if (1..named.len()).any(|index| named[..index].contains(&named[index])) {
            return Err((
                "",
                "`audience`, `admin_audience` and `client_id` must differ, or one kind of token passes for another",
            ));
        }
        match self.algorithms.is_empty() || self.algorithms.iter().any(is_shared_secret) {
            true => Err(("/algorithms", "expected public-key algorithms, such as [\"RS256\"]")),
            false => Ok(()),
        }
    }
}

/// The bytes of a webhook's or the callback's secret.
pub fn signing_key(secret: &str) -> Result<Vec<u8>, &'static str> {
    let key = match secret.strip_prefix(SECRET_PREFIX) {
        Some(encoded) => BASE64_STANDARD.decode(encoded).map_err(|_| "a whsec_ secret must be Base64")?,
        None => secret.into(),
    };
    Some(key).filter(|key| key.len() >= SHORTEST_SECRET).ok_or("a secret must have at least 16 bytes")
}
