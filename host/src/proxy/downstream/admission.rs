//! Who gets in on the agents' listener: a key, a token from the identity provider, or a signed callback.

use super::Gateway;
use crate::base::config::{Bytes, Config};
use crate::base::listener::{self, Response, header_text, problem};
use crate::engine::registry::Registry;
use crate::state::auth::{self, Principal};
use crate::state::store::Role;
use hyper::body::Incoming;
use hyper::{HeaderMap, Request, StatusCode};
use std::sync::Arc;

pub const METADATA: &str = "/.well-known/oauth-protected-resource";
const CALLBACK_BYTES: Bytes = Bytes(16 << 10);

pub(super) async fn authenticate(
    gateway: &Gateway,
    registry: &Registry,
    headers: &HeaderMap,
    path: &str,
) -> Result<Arc<Principal>, Response> {
    let config = &registry.config;
    let Some(token) = auth::bearer(headers) else {
        return config
            .allow_anonymous
            .then(|| Arc::clone(&gateway.anonymous))
            .ok_or_else(|| challenge(config, path));
    };
    if let Some(principal) = registry.keys.find(token, crate::base::clock::now()) {
        let misplaced =
            || problem(StatusCode::FORBIDDEN, "this listener takes agent keys, not operator tokens");
        return (principal.role == Role::Agent).then(|| Arc::clone(principal)).ok_or_else(misplaced);
    }
    let Some(oidc) = &config.oidc else { return Err(challenge(config, path)) };
    let bearer = gateway.identity.bearer(oidc, token).await.filter(|bearer| {
        let base = config.agents_url();
        oidc.audience.as_ref().map_or_else(
            || bearer.is_for(&base) || bearer.is_for(&(base.clone() + path)),
            |audience| bearer.is_for(audience),
        )
    });
    let agent = bearer.ok_or_else(|| challenge(config, path))?.agent.clone();
    let agent = agent.ok_or_else(|| problem(StatusCode::FORBIDDEN, "this needs the Agent role"))?;
    auth::check_person(&gateway.pipeline.store.state(), agent)
        .map_err(|taken| problem(StatusCode::FORBIDDEN, taken))
}

pub(super) async fn callback(gateway: &Gateway, id: &str, request: Request<Incoming>) -> Response {
    let (head, body) = request.into_parts();
    let body = match listener::read_body(body, CALLBACK_BYTES).await {
        Ok(body) => body,
        Err(refusal) => return refusal.to_response(),
    };
    let [timestamp, signatures] = ["webhook-timestamp", "webhook-signature"]
        .map(|name| header_text(&head.headers, name).unwrap_or_default());
    match gateway.management.decide_by_callback(id, timestamp, signatures, &body).await {
        Ok(state) => {
            listener::json(StatusCode::OK, serde_json::json!({ "id": id, "state": state }).to_string())
        }
        Err(refusal) => refusal.to_response(),
    }
}

/// RFC 9728: tells an MCP client where to sign in for the resource at this path.
pub fn metadata(config: &Config, path: &str) -> Response {
    let Some(oidc) = &config.oidc else {
        return problem(StatusCode::NOT_FOUND, "this gateway takes only agent keys");
    };
    let mut document = serde_json::json!({
        "resource": config.agents_url() + path,
        "resource_name": "Callgate",
        "authorization_servers": [oidc.issuer],
        "bearer_methods_supported": ["header"],
    });
    if !oidc.scopes.is_empty() {
        document["scopes_supported"] = oidc.scopes.clone().into();
    }
    listener::json(StatusCode::OK, document.to_string())
}

/// The same for every kind of bad token, so that it helps nobody to guess.
fn challenge(config: &Config, path: &str) -> Response {
    let refusal =
        problem(StatusCode::UNAUTHORIZED, "send a valid agent key or token as `Authorization: Bearer KEY`");
    let place = format!("{}{METADATA}{}", config.agents_url(), path.replace(['"', '\\'], ""));
    match config.oidc {
        Some(_) => listener::with_header(
            refusal,
            "www-authenticate",
            &format!("Bearer resource_metadata=\"{place}\""),
        ),
        None => refusal,
    }
}
