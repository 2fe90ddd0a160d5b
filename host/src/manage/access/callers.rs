//! Who holds a token.

use crate::api::error::{ApiError, ApiResult};
use crate::base::clock::now;
use crate::manage::Context;
use crate::state::auth::{self, Principal};
use std::sync::Arc;

/// The holder of a key, or of a token from the identity provider. It may be no operator.
pub async fn operator(context: &Context, token: &str) -> ApiResult<Arc<Principal>> {
    let registry = context.registry.get();
    if let Some(principal) = registry.keys.find(token, now()) {
        return Ok(Arc::clone(principal));
    }
    let oidc = registry.config.oidc.as_ref().ok_or(ApiError::Unauthenticated)?;
    let audience = oidc.admin_audience.clone().unwrap_or_else(|| registry.config.console_url());
    // An agent must never hold a token that can also change its policies.
    let agents = oidc.audience.clone().unwrap_or_else(|| registry.config.agents_url());
    let bearer = context.identity.bearer(oidc, token).await;
    let routes = ["/mcp", "/api/v1/"].map(|path| format!("{agents}{path}"));
    let is_for_agents = |bearer: &crate::state::identity::Bearer| {
        bearer.is_for(&agents) || routes.iter().any(|route| bearer.is_for_any_under(route))
    };
    let bearer = bearer.filter(|bearer| bearer.is_for(&audience) && !is_for_agents(bearer));
    own_person(context, bearer.ok_or(ApiError::Unauthenticated)?.operator.clone().ok_or_else(no_role)?)
}

pub(crate) fn no_role() -> ApiError {
    ApiError::Forbidden("this needs the Member role".into())
}

pub(crate) fn own_person(context: &Context, principal: Arc<Principal>) -> ApiResult<Arc<Principal>> {
    auth::check_person(&context.store.state(), principal)
        .map_err(|taken| ApiError::Forbidden(taken.to_string()))
}
