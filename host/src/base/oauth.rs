//! An OAuth 2.1 client, for signing the gateway in to servers and people in to the console.

mod discovery;

use crate::base::clock::now;
use crate::base::config::is_safe_for_secrets;
use crate::base::egress::{Egress, Fetched, Guard, Outbound};
use crate::base::seal;
use base64::prelude::*;
use callgate_core::Millis;
use callgate_core::digest::Digest;
use callgate_core::text::plain;
pub use discovery::{Issuer, Protection};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;
use url::Url;

const PATIENCE: Duration = Duration::from_secs(10);
const MOST_BYTES: usize = 1 << 20;
const ATTEMPT_LIFETIME: Millis = 10 * 60 * 1000;

#[derive(Debug, thiserror::Error)]
pub enum OauthError {
    /// The grant is no longer good, and asking again will not help.
    #[error("the authorization server refused: {0}")]
    Refused(String),
    #[error("{0}")]
    Failed(String),
}

/// The way out to an authorization server.
pub struct Caller<'a> {
    pub egress: &'a Arc<Egress>,
    pub guard: Guard,
    /// Origins that the guard does not judge.
    pub trusted: Vec<url::Origin>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct OauthClient {
    pub id: String,
    pub secret: Option<String>,
    token_endpoint: String,
    /// The secret goes in the form, since the server takes no Basic authentication.
    posts_secret: bool,
    /// What its tokens are for.
    resource: Option<String>,
}

/// A sign-in that waits for a person. It is sealed while it is away.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    pub client: OauthClient,
    /// Also the nonce of an ID token.
    pub state: String,
    verifier: String,
    redirect_uri: String,
    issuer: String,
    announces_issuer: bool,
    expires_at: Millis,
}

/// The query that an authorization server sends a browser back with.
#[derive(Default, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Return {
    pub code: Option<String>,
    pub state: Option<String>,
    pub iss: Option<String>,
    pub error: Option<String>,
}

#[derive(Deserialize)]
pub struct Tokens {
    pub access_token: String,
    pub refresh_token: Option<String>,
    pub id_token: Option<String>,
    /// Some servers send it as a string.
    #[serde(default)]
    expires_in: serde_json::Value,
}

impl Tokens {
    pub fn lifetime(&self) -> Option<Millis> {
        let seconds = self.expires_in.as_u64().or_else(|| self.expires_in.as_str()?.parse().ok());
        seconds.map(|seconds| seconds.saturating_mul(1000))
    }
}

impl OauthClient {
    pub fn new(issuer: &Issuer, id: String, secret: Option<String>, resource: Option<String>) -> Self {
        let methods = &issuer.token_endpoint_auth_methods_supported;
        let posts_secret =
            !methods.is_empty() && !methods.iter().any(|method| method == "client_secret_basic");
        Self { id, secret, token_endpoint: issuer.token_endpoint.clone(), posts_secret, resource }
    }

    /// Where to send the person, and what to keep until they are back.
    pub fn authorize(
        self,
        issuer: &Issuer,
        redirect_uri: &str,
        scopes: &[String],
    ) -> Result<(Url, Attempt), OauthError> {
        let mut url = endpoint(issuer.authorization_endpoint.as_deref().unwrap_or_default())?;
        let [state, verifier] = [(); 2].map(|()| BASE64_URL_SAFE_NO_PAD.encode(seal::random::<32>()));
        let has = |scope: &str| scopes.iter().any(|asked| asked == scope);
        url.query_pairs_mut()
            .extend_pairs([
                ("response_type", "code"),
                ("client_id", &self.id),
                ("redirect_uri", redirect_uri),
            ])
            .extend_pairs([("state", state.as_str()), ("code_challenge_method", "S256")])
            .append_pair("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(Digest::of(&verifier)))
            .extend_pairs((!scopes.is_empty()).then(|| ("scope", scopes.join(" "))))
            .extend_pairs(has("openid").then_some(("nonce", &state)))
            // OpenID Connect grants offline access only with this.
            .extend_pairs(has("offline_access").then_some(("prompt", "consent")))
            .extend_pairs(self.resource.iter().map(|resource| ("resource", resource)));
        let attempt = Attempt {
            client: self,
            state,
            verifier,
            redirect_uri: redirect_uri.to_owned(),
            issuer: issuer.issuer.clone(),
            announces_issuer: issuer.authorization_response_iss_parameter_supported,
            expires_at: now() + ATTEMPT_LIFETIME,
        };
        Ok((url, attempt))
    }
}

impl<'a> Caller<'a> {
    /// For an issuer that the config file names, whose word on its own endpoints is taken.
    pub fn trusting(egress: &'a Arc<Egress>) -> Self {
        Self { egress, guard: Guard::Trusted, trusted: Vec::new() }
    }

    /// Registers the gateway as a public client.
    pub async fn register(
        &self,
        issuer: &Issuer,
        redirect_uri: &str,
        resource: &str,
        scopes: &[String],
    ) -> Result<OauthClient, OauthError> {
        let no_way = || failed("the authorization server registers no clients; set `oauth.client_id`");
        let url = endpoint(issuer.registration_endpoint.as_deref().ok_or_else(no_way)?)?;
        let mut wanted = serde_json::json!({
            "client_name": "Callgate", "application_type": "native", "redirect_uris": [redirect_uri],
            "grant_types": ["authorization_code", "refresh_token"], "response_types": ["code"],
            "token_endpoint_auth_method": "none",
        });
        if !scopes.is_empty() {
            wanted["scope"] = scopes.join(" ").into();
        }
        let answer = self.send(&url, Outbound::json(wanted.to_string())).await?;
        let status = answer.status;
        let answer = answer.json();
        let field = |name: &str| answer[name].as_str().map(str::to_owned);
        let id =
            field("client_id").ok_or_else(|| failed(format!("registering a client got HTTP {status}")))?;
        let posts_secret = answer["token_endpoint_auth_method"] == "client_secret_post";
        Ok(OauthClient {
            posts_secret,
            ..OauthClient::new(issuer, id, field("client_secret"), Some(resource.to_owned()))
        })
    }

    pub async fn redeem(&self, attempt: &Attempt, back: &Return) -> Result<Tokens, OauthError> {
        let is_ours = back.state.as_ref().is_some_and(|state| seal::same_secret(state, &attempt.state));
        if !is_ours || now() > attempt.expires_at {
            return Err(failed("this answer is for no sign-in that is under way; start again"));
        }
        if back.iss.as_ref().map_or(attempt.announces_issuer, |issuer| *issuer != attempt.issuer) {
            return Err(failed("this answer is not from the authorization server that was asked"));
        }
        let declined =
            || OauthError::Refused(plain(back.error.clone().unwrap_or("it gave no code".into()), 100));
        let code = back.code.as_deref().ok_or_else(declined)?;
        let form =
            [("code", code), ("code_verifier", &attempt.verifier), ("redirect_uri", &attempt.redirect_uri)];
        self.tokens(&attempt.client, "authorization_code", &form).await
    }

    pub async fn tokens(
        &self,
        client: &OauthClient,
        grant: &str,
        fields: &[(&str, &str)],
    ) -> Result<Tokens, OauthError> {
        let basic = client.secret.as_ref().filter(|_| !client.posts_secret).map(|secret| {
            let [id, secret] = [&client.id, secret]
                .map(|part| url::form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>());
            format!("Basic {}", BASE64_STANDARD.encode(format!("{id}:{secret}")))
        });
        let optional = [
            ("grant_type", Some(grant)),
            ("client_id", basic.is_none().then_some(client.id.as_str())),
            ("client_secret", client.secret.as_deref().filter(|_| client.posts_secret)),
            ("resource", client.resource.as_deref()),
        ];
        let given = optional.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let form = Outbound::form(given.chain(fields.iter().copied()));
        let form = form.maybe("authorization", basic.as_deref());
        let answer = self.send(&endpoint(&client.token_endpoint)?, form).await?;
        let body = answer.json();
        // Only the error's code is repeated, since its description could quote a credential.
        let is_code = |code: &&str| {
            code.len() < 40 && code.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
        };
        match body["error"].as_str().filter(is_code) {
            Some(
                code @ ("invalid_grant" | "invalid_client" | "unauthorized_client" | "bad_refresh_token"),
            ) => Err(OauthError::Refused(code.to_owned())),
            Some(code) => Err(failed(format!("the token endpoint answered {code}"))),
            None => serde_json::from_value(body).map_err(|_| {
                failed(format!("the token endpoint answered HTTP {} and no token", answer.status))
            }),
        }
    }

    pub async fn get(&self, url: &str) -> Result<Fetched, OauthError> {
        self.send(&endpoint(url)?, Outbound::new(hyper::Method::GET, "")).await
    }

    async fn send(&self, url: &Url, outbound: Outbound) -> Result<Fetched, OauthError> {
        let accepting = outbound.with("accept", "application/json, text/event-stream");
        let guard = if self.trusted.contains(&url.origin()) { &Guard::Trusted } else { &self.guard };
        let fetched = self.egress.fetch(url, guard, accepting, MOST_BYTES, PATIENCE).await;
        fetched.map_err(|error| failed(format!("{}: {error}", url.origin().ascii_serialization())))
    }
}

fn endpoint(url: &str) -> Result<Url, OauthError> {
    let parsed = Url::parse(url).ok().filter(is_safe_for_secrets);
    parsed.ok_or_else(|| {
        failed(format!("the OAuth endpoint `{}` is not an https:// URL", plain(url.to_owned(), 200)))
    })
}

fn failed(cause: impl Into<String>) -> OauthError {
    OauthError::Failed(cause.into())
}
