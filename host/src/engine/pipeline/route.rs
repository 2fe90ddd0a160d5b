//! Whether a call leads to an approved tool of an open server that its caller may reach.

use super::{Operation, Target};
use crate::engine::registry::{Closure, Item, Registry, Server};
use crate::state::auth::Principal;
use callgate_core::Millis;
use callgate_core::baseline::SchemaStatus;
use callgate_core::text::plain;
use std::sync::Arc;

const NAME_BYTES: usize = 200;
pub(super) const KEY_ENDED: &str = "the caller's key has been revoked or has expired";

pub struct Routed {
    pub tool: Arc<str>,
    pub server: Option<Arc<Server>>,
    pub item: Option<Arc<Item>>,
}

pub struct Misroute {
    pub tool: Arc<str>,
    pub reason: String,
    pub is_unknown: bool,
}

pub fn route(
    registry: &Registry,
    principal: &Principal,
    target: &Target,
    now: Millis,
) -> Result<Routed, Misroute> {
    let tool = || -> Arc<str> {
        let name = match target {
            Target::Server { server, operation: Operation::CallTool, name } => format!("{server}.{name}"),
            Target::Server { server, operation, .. } => format!("{server}.{}", operation.method()),
            Target::Unregistered(name) => name.to_string(),
            Target::Missing(name) => name.clone(),
        };
        plain(name, NAME_BYTES).into()
    };
    let denied = |reason| Misroute { tool: tool(), reason, is_unknown: false };
    let unknown = || Misroute {
        tool: tool(),
        reason: format!("{} is unknown, or is not offered to this caller", tool()),
        is_unknown: true,
    };
    if !registry.keys.still_admit(principal, now) {
        return Err(denied(KEY_ENDED.into()));
    }
    if let Some(cause) = &registry.halt {
        return Err(denied(cause.to_string()));
    }
    let (server, operation, name) = match target {
        Target::Server { server, operation, name } => (server, operation, name),
        Target::Unregistered(name) => return Ok(Routed { tool: Arc::clone(name), server: None, item: None }),
        Target::Missing(_) => return Err(unknown()),
    };
    let server = registry
        .servers
        .get(server)
        .filter(|server| principal.reaches_server(&server.name))
        .ok_or_else(unknown)?;
    if let Some(closure) = server.closure(now) {
        return Err(denied(server.explain(closure)));
    }
    let item = match operation.listing().map(|listing| (listing, server.catalog.named(listing, name))) {
        Some((listing, Some(_))) if server.has_drifted(listing, name) => {
            return Err(denied(server.explain(Closure::Changed)));
        }
        Some((_, None))
            if server.record.pin.status() == SchemaStatus::Changed && server.lens.admits(name) =>
        {
            return Err(denied(server.explain(Closure::Changed)));
        }
        Some((listing, Some(item))) if server.offers_to(principal, listing, item) == Some(false) => {
            return Err(unknown());
        }
        Some((_, item)) => Some(Arc::clone(item.ok_or_else(unknown)?)),
        None => None,
    };
    let canonical = item.as_ref().map_or_else(tool, |item| Arc::clone(&item.canonical));
    match principal.reaches_tool(&canonical) {
        true => Ok(Routed { tool: canonical, server: Some(Arc::clone(server)), item }),
        false => Err(unknown()),
    }
}
