//! Finds who guards an MCP server (RFC 9728), and that issuer's endpoints (RFC 8414, OpenID Connect).

use super::{Caller, OauthError, endpoint, failed};
use crate::base::egress::Outbound;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Issuer {
    pub issuer: String,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: String,
    pub registration_endpoint: Option<String>,
    pub jwks_uri: Option<String>,
    pub scopes_supported: Vec<String>,
    pub code_challenge_methods_supported: Vec<String>,
    pub token_endpoint_auth_methods_supported: Vec<String>,
    pub authorization_response_iss_parameter_supported: bool,
}

/// What a server says of the tokens that it takes.
#[derive(Deserialize)]
pub struct Protection {
    pub resource: String,
    #[serde(default)]
    pub authorization_servers: Vec<String>,
    #[serde(default)]
    pub scopes_supported: Vec<String>,
}

impl Caller<'_> {
    /// With `needs_keys`, a document that names no key set is passed over.
    pub async fn issuer(&self, name: &str, needs_keys: bool) -> Result<Issuer, OauthError> {
        let url = endpoint(name)?;
        let origin = url.origin().ascii_serialization();
        let path = url.path().trim_end_matches('/');
        let places = [
            format!("{origin}/.well-known/oauth-authorization-server{path}"),
            format!("{origin}/.well-known/openid-configuration{path}"),
            format!("{origin}{path}/.well-known/openid-configuration"),
        ];
        let is_it = |found: &Issuer| {
            found.issuer.trim_end_matches('/') == name.trim_end_matches('/')
                && (found.jwks_uri.is_some() || !needs_keys)
        };
        let found = self.first_of(places, is_it).await?;
        found.ok_or_else(|| failed(format!("{origin}{path} publishes no metadata under that issuer name")))
    }

    /// A server that publishes nothing is its own authorization server, as in MCP 2025-03-26.
    pub async fn protection(&self, server: &Url) -> Result<Protection, OauthError> {
        let origin = server.origin().ascii_serialization();
        let path = server.path().trim_end_matches('/');
        let ping = Outbound::json(r#"{"jsonrpc":"2.0","id":0,"method":"ping"}"#.into());
        let refusal = self.send(server, ping).await?;
        let known = [path, ""].map(|path| format!("{origin}/.well-known/oauth-protected-resource{path}"));
        let is_the_server = |resource: Url| {
            resource.origin() == server.origin()
                && format!("{path}/").starts_with(&format!("{}/", resource.path().trim_end_matches('/')))
                && resource.query().is_none_or(|query| Some(query) == server.query())
        };
        let places = refusal.challenge("resource_metadata").into_iter().chain(known);
        let own = || Protection {
            resource: format!("{origin}{path}"),
            authorization_servers: vec![origin.clone()],
            scopes_supported: Vec::new(),
        };
        let mut found = self.first_of(places, |_: &Protection| true).await?.unwrap_or_else(own);
        // Otherwise a server could have a token made for another one, and then receive it.
        if !Url::parse(&found.resource).is_ok_and(is_the_server) {
            return Err(failed("the server's metadata describes another resource than the server"));
        }
        if let Some(scopes) = refusal.challenge("scope") {
            found.scopes_supported = scopes.split_whitespace().map(String::from).collect();
        }
        Ok(found)
    }

    async fn first_of<T: DeserializeOwned>(
        &self,
        places: impl IntoIterator<Item = String>,
        fits: impl Fn(&T) -> bool,
    ) -> Result<Option<T>, OauthError> {
        for place in places.into_iter().collect::<Vec<_>>() {
            let answer = self.get(&place).await?;
            let mut members = answer.json();
            members
                .as_object_mut()
                .into_iter()
                .for_each(|members| members.retain(|_, value| !value.is_null()));
            let document = serde_json::from_value(members).ok().filter(|_| answer.status.is_success());
            if let Some(document) = document.filter(&fits) {
                return Ok(Some(document));
            }
        }
        Ok(None)
    }
}
