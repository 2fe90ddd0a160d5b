//! The client behind one request, and the ways of answering it.

use super::sessions::Session;
use super::stream::Outbox;
use crate::base::config::{Isolation, Roots};
use crate::base::traces::TraceParent;
use crate::engine::registry::{Registry, Server};
use crate::proxy::era::Era;
use crate::proxy::era::from_client::{self, Capabilities, Envelope};
use crate::proxy::upstream::{IsolationKey, OnBehalf, Outage, Owner, Upstream};
use crate::state::auth::Principal;
use callgate_core::json::Value;
use callgate_core::mcp::{ClientFeature, LogLevel, RpcError};
use std::path::Path;
use std::sync::Arc;

pub const NO_ROOTS: &str = r#"{"roots":[]}"#;

#[derive(Clone)]
pub struct Client {
    pub principal: Arc<Principal>,
    /// The one server that it addresses, under that server's own names.
    pub scope: Option<Arc<str>>,
    pub era: Era,
    pub session: Option<Arc<Session>>,
    pub session_name: Option<Arc<str>>,
    pub project: Option<Arc<Path>>,
    pub capabilities: Capabilities,
    pub log_level: Option<LogLevel>,
    /// From the request's header.
    pub traceparent: Option<TraceParent>,
    pub outbox: Arc<Outbox>,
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
        self.capabilities.has(feature)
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
            Isolation::Project if self.project.is_none() && upstream.launch.is_project_optional => {
                IsolationKey::Shared
            }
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
                self.session.as_ref()?.state.lock().existing_roots.clone()
            }
            Roots::Client => (!upstream.launch.is_given_only_the_project).then(|| NO_ROOTS.into()),
        }
    }

    pub fn on_behalf(&self, params: Value) -> OnBehalf {
        let envelope = Envelope {
            capabilities: self.capabilities,
            log_level: self.log_level,
            wants_progress: from_client::progress_token(params).is_some(),
            traceparent: from_client::traceparent(params).or(self.traceparent),
        };
        let owner =
            Owner { principal: self.principal.name.as_str().into(), session: self.session_name.clone() };
        OnBehalf { room: self.outbox.reply_room(&owner.principal), owner, envelope }
    }
}

pub fn session_key(principal: &str, session: Option<&str>) -> IsolationKey {
    IsolationKey::Session(format!("{principal}\n{}", session.unwrap_or_default()).into())
}

pub fn denial(reason: impl std::fmt::Display) -> RpcError {
    RpcError::new(RpcError::REFUSED, format!("firewall deny: {reason}"))
}

/// What a model may read of an outage.
pub fn unavailable(server: &str, outage: &Outage) -> RpcError {
    let fate = match outage.delivery {
        crate::proxy::upstream::Delivery::Ran => {
            return denial(format!("the call did run, but its reply is dropped: {}", outage.summary));
        }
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
