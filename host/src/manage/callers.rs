//! Who holds a token.

use super::{Control, Done, Error};
use crate::base::clock::now;
use crate::state::auth::{self, Principal};
use std::sync::Arc;

impl Control {
    /// The holder of a key, or of a token from the identity provider. It may be no operator.
    pub async fn operator(&self, token: &str) -> Done<Arc<Principal>> {
        let registry = self.registry.get();
        if let Some(principal) = registry.keys.find(token, now()) {
            return Ok(Arc::clone(principal));
        }
        let oidc = registry.config.oidc.as_ref().ok_or(Error::Unauthenticated)?;
        let audience = oidc.admin_audience.clone().unwrap_or_else(|| registry.config.console_url());
        // An agent must never hold a token that can also change its policies.
        let agents = oidc.audience.clone().unwrap_or_else(|| registry.config.agents_url());
        let bearer = self.identity.bearer(oidc, token).await;
        let routes = ["/mcp", "/api/v1/"].map(|path| format!("{agents}{path}"));
        let is_for_agents = |bearer: &crate::state::identity::Bearer| {
            bearer.is_for(&agents) || routes.iter().any(|route| bearer.is_for_any_under(route))
        };
        let bearer = bearer.filter(|bearer| bearer.is_for(&audience) && !is_for_agents(bearer));
        self.own_person(bearer.ok_or(Error::Unauthenticated)?.operator.clone().ok_or_else(no_role)?)
    }

    /// A key with no owner is a person of its own, whose logins no namesake at the provider may take.
    pub fn own_person(&self, principal: Arc<Principal>) -> Done<Arc<Principal>> {
        let (person, state) = (principal.person(), self.store.state());
        let is_a_key = state.keys.get(person).is_some_and(|key| key.owner.is_none() && !key.revoked);
        match is_a_key || [auth::ADMIN, auth::ANONYMOUS].contains(&person) {
            true => Err(Error::Forbidden("a key with no owner has this person's name".into())),
            false => Ok(principal),
        }
    }
}

pub(super) fn no_role() -> Error {
    Error::Forbidden("this needs the Member role".into())
}
