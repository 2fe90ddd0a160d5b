//! The sessions of legacy clients. Each is bound to one principal and one endpoint.

use super::Gateway;
use super::client::session_key;
use crate::base::clock::now;
use crate::proxy::era::Era;
use crate::proxy::era::from_client::Capabilities;
use crate::proxy::upstream::Subscription;
use callgate_core::Millis;
use callgate_core::json::Shared;
use callgate_core::mcp::LogLevel;
use parking_lot::{Mutex, RwLock};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

const MOST_PER_PRINCIPAL: usize = 10_000;
const LONGEST_IDLE: Millis = 24 * 3600 * 1000;

pub struct Session {
    pub id: Arc<str>,
    pub principal: String,
    pub scope: Option<Arc<str>>,
    pub era: Era,
    pub capabilities: Capabilities,
    pub ended: CancellationToken,
    pub state: Mutex<SessionState>,
    last_used: AtomicU64,
}

#[derive(Default)]
pub struct SessionState {
    pub log_level: Option<LogLevel>,
    /// The client's latest `roots/list` result, until it says that its roots changed.
    pub roots: Option<Arc<str>>,
    /// The same for a per-project server, which gets them unjudged.
    pub existing_roots: Option<Arc<str>>,
    /// By server and URI.
    pub subscriptions: HashMap<(Arc<str>, String), Subscription>,
    /// Ends the one stream that carries notifications, when another takes its place.
    pub stream: Option<CancellationToken>,
    /// The client's requests under way, by the JSON text of their ids.
    pub cancellers: HashMap<String, oneshot::Sender<()>>,
    /// The gateway's requests to the client.
    pub questions: HashMap<u64, oneshot::Sender<Result<Shared, Shared>>>,
    pub last_question: u64,
}

/// By principal, so that one caller's sessions can neither crowd out nor be used by another's.
#[derive(Default)]
pub struct Sessions(RwLock<HashMap<String, ById>>);

type ById = HashMap<Arc<str>, Arc<Session>>;

impl Sessions {
    /// Returns the new session, and any that had to make room for it.
    pub fn open(
        &self,
        principal: &str,
        scope: Option<Arc<str>>,
        era: Era,
        capabilities: Capabilities,
    ) -> (Arc<Session>, Vec<Arc<Session>>) {
        let id: Arc<str> = hex::encode(crate::base::seal::random::<16>()).into();
        let ended = CancellationToken::new();
        let state = Mutex::default();
        let last_used = AtomicU64::new(now());
        let session = Arc::new(Session {
            id: Arc::clone(&id),
            principal: principal.to_owned(),
            scope,
            era,
            capabilities,
            ended,
            state,
            last_used,
        });
        let mut all = self.0.write();
        let own = all.entry(principal.to_owned()).or_default();
        let mut evicted = Vec::new();
        if own.len() >= MOST_PER_PRINCIPAL {
            evicted.extend(own.values().cloned());
            evicted.sort_by_cached_key(|session| (session.is_listening(), session.last_used.load(Relaxed)));
            evicted.truncate(MOST_PER_PRINCIPAL / 10);
            evicted.iter().for_each(|session| _ = own.remove(&session.id));
        }
        own.insert(id, Arc::clone(&session));
        (session, evicted)
    }

    pub fn find(&self, principal: &str, scope: Option<&Arc<str>>, id: &str) -> Option<Arc<Session>> {
        let session = self
            .0
            .read()
            .get(principal)?
            .get(id)
            .filter(|session| session.scope.as_ref() == scope)
            .cloned()?;
        session.last_used.store(now(), Relaxed);
        Some(session)
    }

    pub fn close(&self, session: &Session) {
        self.0.write().get_mut(&session.principal).and_then(|own| own.remove(&session.id));
    }

    pub fn forget_idle(&self) -> Vec<Arc<Session>> {
        let is_idle = |session: &Session| {
            session.last_used.load(Relaxed) + LONGEST_IDLE < now() && !session.is_listening()
        };
        let mut all = self.0.write();
        let idle = all
            .values_mut()
            .flat_map(|own| own.extract_if(|_, session| is_idle(session)))
            .map(|(_, session)| session)
            .collect();
        all.retain(|_, own| !own.is_empty());
        idle
    }
}

impl Session {
    fn is_listening(&self) -> bool {
        self.state.lock().stream.as_ref().is_some_and(|stream| !stream.is_cancelled())
    }
}

/// Ends a session's streams, calls, subscriptions and children.
pub(super) fn release_session(gateway: &Gateway, session: &Session) {
    session.ended.cancel();
    drop(std::mem::take(&mut *session.state.lock()));
    release_connections(gateway, &session.principal, &session.id);
}

pub(super) fn release_connections(gateway: &Gateway, principal: &str, session: &str) {
    let registry = gateway.registry.get();
    let key = session_key(principal, Some(session));
    let isolated = registry
        .servers
        .values()
        .filter(|server| server.config.isolation == crate::base::config::Isolation::Session);
    isolated
        .filter_map(|server| gateway.upstreams.get(&server.name))
        .for_each(|upstream| upstream.release(&key));
}
