//! The client behind one request, and the ways of answering it.

use super::sessions::Session;
use super::stream::Outbox;
use crate::base::config::{Isolation, Roots};
use crate::base::traces::{TRACEPARENT, TraceParent};
use crate::engine::registry::{Registry, Server};
use crate::proxy::upstream::{IsolationKey, OnBehalf, Outage, Upstream};
use crate::state::auth::Principal;
use callgate_core::json::{Object, Shared, Value};
use callgate_core::mcp::{self, ClientFeature, LogLevel, Revision, RpcError};
use hyper::StatusCode;
use std::path::Path;
use std::sync::Arc;

/// Lists are cheap to serve and may close at any moment, so a client should not keep them long.
const CACHE_MS: &str = "5000";
pub const NO_ROOTS: &str = r#"{"roots":[]}"#;

#[derive(Clone)]
pub struct Client {
    pub principal: Arc<Principal>,
    /// The one server that it addresses, under that server's own names.
    pub scope: Option<Arc<str>>,
    pub revision: Revision,
    pub session: Option<Arc<Session>>,
    pub session_name: Option<Arc<str>>,
    pub project: Option<Arc<Path>>,
    /// Only what the gateway can carry.
    pub capabilities: Shared,
    pub log_level: Option<LogLevel>,
    /// From the request's header.
    pub traceparent: Option<TraceParent>,
    pub outbox: Arc<Outbox>,
}

/// The last message of an answer.
pub struct Reply {
    pub status: StatusCode,
    /// Empty if the request was cancelled, and so gets no response.
    pub text: String,
}

impl Reply {
    pub fn ok(text: String) -> Self {
        Self { status: StatusCode::OK, text }
    }
}

impl Client {
    /// The servers that it may see.
    pub fn servers<'a>(
        &'a self,
        registry: &'a Registry,
    ) -> impl Iterator<Item = &'a Arc<Server>> + Clone + Send {
        let (one, all) = match &self.scope {
            Some(name) => (registry.servers.get(name), None),
            None => (None, Some(registry.servers.values())),
        };
        one.into_iter()
            .chain(all.into_iter().flatten())
            .filter(|server| self.principal.reaches_server(&server.name))
    }

    pub fn can(&self, feature: ClientFeature) -> bool {
        self.capabilities.value().get(feature.name()).is_some()
    }

    pub fn isolation_key(&self, upstream: &Upstream) -> Result<IsolationKey, Outage> {
        let no_project = || {
            Outage::not_sent(
                "it runs once for each project folder, so it must be reached through `callgate connect`",
            )
        };
        Ok(match upstream.isolation() {
            _ if upstream.launch.is_per_user() => IsolationKey::User(self.principal.person().into()),
            Isolation::Shared => IsolationKey::Shared,
            Isolation::Project => IsolationKey::Project {
                folder: self.project.clone().ok_or_else(no_project)?,
                roots: self.own_roots(upstream),
            },
            Isolation::Session => session_key(&self.principal.name, self.session_name.as_deref()),
        })
    }

    /// None where the project's folder is the root, as it also is for a client that cannot be asked ahead of a call.
    fn own_roots(&self, upstream: &Upstream) -> Option<Arc<str>> {
        match upstream.launch.roots {
            Roots::Project => None,
            Roots::Client if self.can(ClientFeature::Roots) => {
                self.session.as_ref()?.state.lock().roots.clone()
            }
            Roots::Client => (!upstream.launch.is_given_only_the_project).then(|| NO_ROOTS.into()),
        }
    }

    pub fn on_behalf<'a>(&'a self, params: Value<'a>) -> OnBehalf<'a> {
        let (capabilities, meta) = (self.capabilities.raw(), params.get("_meta"));
        OnBehalf {
            principal: &self.principal.name,
            session: self.session_name.as_ref(),
            capabilities,
            log_level: self.log_level,
            meta,
            traceparent: self.traceparent.filter(|_| meta.is_none_or(|meta| meta.get(TRACEPARENT).is_none())),
        }
    }

    /// A result that the gateway writes itself.
    pub fn result(&self, id: &Shared, size: usize, members: impl FnOnce(Object) -> Object) -> Reply {
        let kind = self.revision.is_modern().then_some("\"complete\"");
        Reply::ok(mcp::response(id.raw(), size, |result| members(result).maybe("resultType", kind)))
    }

    /// The same, with the hints that a modern list needs. What is listed depends on who asks.
    pub fn cacheable(&self, id: &Shared, size: usize, members: impl FnOnce(Object) -> Object) -> Reply {
        self.result(id, size, |result| match self.revision.is_modern() {
            true => members(result).raw("ttlMs", CACHE_MS).string("cacheScope", "private"),
            false => members(result),
        })
    }

    pub fn error(&self, id: &Shared, error: &RpcError) -> Reply {
        Reply { status: self.status_of(error.code), text: error.to_response(id.raw()) }
    }

    pub fn status_of(&self, code: i64) -> StatusCode {
        match code {
            _ if !self.revision.is_modern() => StatusCode::OK,
            RpcError::METHOD_NOT_FOUND => StatusCode::NOT_FOUND,
            RpcError::HEADER_MISMATCH | RpcError::MISSING_CAPABILITY | RpcError::UNSUPPORTED_VERSION => {
                StatusCode::BAD_REQUEST
            }
            _ => StatusCode::OK,
        }
    }
}

pub fn session_key(principal: &str, session: Option<&str>) -> IsolationKey {
    IsolationKey::Session(format!("{principal}\n{}", session.unwrap_or_default()).into())
}

/// Drops the capabilities, such as tasks, whose messages the gateway could not judge.
pub fn carried_capabilities(declared: Shared) -> Shared {
    let is_carried = |name: &str| ClientFeature::ALL.iter().any(|feature| feature.name() == name);
    if declared.value().members().all(|(name, _)| is_carried(&name)) {
        return declared;
    }
    Shared::parse(Object::new().copy_if(declared.value(), is_carried).finish())
        .unwrap_or_else(|_| Shared::empty_object())
}

pub fn denial(reason: impl std::fmt::Display) -> RpcError {
    RpcError::new(RpcError::REFUSED, format!("firewall deny: {reason}"))
}

/// What a model may read of an outage.
pub fn unavailable(server: &str, outage: &Outage) -> RpcError {
    let fate = match outage.delivery {
        crate::proxy::upstream::Delivery::NotSent => "The call did not run",
        crate::proxy::upstream::Delivery::Unknown => {
            "The outcome is unknown: the call may have run, and was not sent again"
        }
    };
    RpcError::new(RpcError::INTERNAL, format!("server {server} is unavailable: {}. {fate}.", outage.summary))
}

pub fn stale() -> RpcError {
    denial("this replica cannot reach its database, so it serves nothing")
}
