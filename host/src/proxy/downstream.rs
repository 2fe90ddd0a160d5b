//! The agents' listener: authenticate, parse once, then the pipeline, then the upstream.

mod admission;
mod body;
mod calls;
mod client;
mod connections;
mod evaluate;
mod lists;
mod methods;
mod observe;
mod requests;
mod resources;
mod rounds;
mod sessions;
mod stream;
mod subscriptions;
mod transport;

use crate::base::listener::{self, Handler, Response, problem};
use crate::base::traces::Tracer;
use crate::engine::pipeline::Pipeline;
use crate::engine::registry::Published;
use crate::proxy::downstream::listener::Problem;
use crate::proxy::upstream::Upstreams;
use crate::state::auth::{self, Principal};
use crate::state::identity::Identity;
use crate::state::store::Role;
use callgate_core::approval::HoldState;
use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode};
use std::net::SocketAddr;
use std::sync::Arc;

/// Proves that a client can read the gateway's data folder, and so may name folders to it.
pub const LOCAL_HEADER: &str = "callgate-local";
/// The client's folder, percent-encoded.
pub const PROJECT_HEADER: &str = "callgate-project";
/// Names the session of a client whose revision has none.
pub const SESSION_HEADER: &str = "callgate-session";
/// The request came over stdio, where nothing mirrors arguments into headers.
pub const RELAYED_HEADER: &str = "callgate-relayed";
const API: &str = "/api/v1/firewall";

/// The few things on the agents' listener that are not the proxy's to know or decide.
#[async_trait::async_trait]
pub trait Management: Send + Sync {
    fn is_ready(&self) -> bool;
    /// Makes sure that a skill which a call names has a current record. With `is_calls_own`, the name is
    /// that of the call's server or tool, and needs none.
    async fn note_named_skill(&self, name: &str, principal: &str, is_calls_own: bool) -> Result<(), Problem>;
    /// The same for a folder. It gives the name of the record.
    async fn note_skill_folder(&self, folder: &std::path::Path, principal: &str) -> Result<String, Problem>;
    async fn decide_by_callback(
        &self,
        id: &str,
        timestamp: &str,
        signatures: &str,
        body: &[u8],
    ) -> Result<HoldState, Problem>;
}

pub struct Gateway {
    registry: Arc<Published>,
    pipeline: Arc<Pipeline>,
    upstreams: Arc<Upstreams>,
    identity: Arc<Identity>,
    tracer: Arc<Tracer>,
    management: Arc<dyn Management>,
    sessions: sessions::Sessions,
    rounds: rounds::Rounds,
    resources: resources::Directory,
    anonymous: Arc<Principal>,
    pub local_token: String,
}

impl Gateway {
    pub fn new(
        pipeline: &Arc<Pipeline>,
        upstreams: &Arc<Upstreams>,
        identity: &Arc<Identity>,
        tracer: &Arc<Tracer>,
        management: Arc<dyn Management>,
    ) -> Arc<Self> {
        Arc::new(Self {
            local_token: hex::encode(pipeline.store.key.mac("local client", b"")),
            registry: Arc::clone(&pipeline.registry),
            pipeline: Arc::clone(pipeline),
            upstreams: Arc::clone(upstreams),
            identity: Arc::clone(identity),
            tracer: Arc::clone(tracer),
            management,
            sessions: sessions::Sessions::default(),
            rounds: rounds::Rounds::default(),
            resources: resources::Directory::default(),
            anonymous: Arc::new(Principal::named(auth::ANONYMOUS, Role::Agent)),
        })
    }

    /// Drops idle sessions and abandoned round trips.
    pub fn tidy(&self) {
        self.sessions.forget_idle().iter().for_each(|session| sessions::release_session(self, session));
        self.rounds.forget_expired();
    }

    async fn route(self: Arc<Self>, request: Request<Incoming>, peer: SocketAddr) -> Response {
        let registry = self.registry.get();
        match request.uri().path() {
            "/healthz" => return listener::respond(StatusCode::OK, "text/plain", "ok\n"),
            "/readyz"
                if self.management.is_ready()
                    && !self.pipeline.store.is_failing()
                    && !self.pipeline.draining.is_cancelled() =>
            {
                return listener::respond(StatusCode::OK, "text/plain", "ready\n");
            }
            "/readyz" => {
                return listener::respond(StatusCode::SERVICE_UNAVAILABLE, "text/plain", "not ready\n");
            }
            _ => {}
        }
        if let Err(cause) = listener::check_site(request.headers(), &registry.config, registry.config.listen)
        {
            return problem(StatusCode::FORBIDDEN, cause);
        }
        let path = request.uri().path();
        if let Some(resource) = path.strip_prefix(admission::METADATA) {
            return admission::metadata(&registry.config, resource);
        }
        let hold = path
            .strip_suffix("/callback")
            .and_then(|path| path.strip_prefix(API)?.strip_prefix("/approvals/"));
        if let Some(id) = hold.filter(|_| request.method() == Method::POST).map(str::to_owned) {
            return Box::pin(admission::callback(&self, &id, request)).await;
        }
        let principal = match admission::authenticate(&self, &registry, request.headers(), path).await {
            Ok(principal) => principal,
            Err(refusal) => return refusal,
        };
        let proof = listener::header(request.headers(), LOCAL_HEADER);
        let is_local = proof.is_some_and(|proof| {
            peer.ip().to_canonical().is_loopback() && crate::base::seal::same_secret(proof, &self.local_token)
        });

        let (is_api, path) = path.strip_prefix(API).map_or((false, path), |rest| (true, rest));
        let mut parts = path.trim_end_matches('/').split('/').skip(1);
        match (parts.next(), parts.next(), parts.next(), request.method()) {
            (Some("mcp"), None, ..) => transport::mcp(self, request, principal, None, is_local).await,
            (Some("mcp"), Some(name), None, _) => {
                match registry.servers.get(name).filter(|_| principal.reaches_server(name)) {
                    Some(server) => {
                        transport::mcp(self, request, principal, Some(Arc::clone(&server.name)), is_local)
                            .await
                    }
                    None => problem(
                        StatusCode::NOT_FOUND,
                        "there is no such server; `callgate status` lists them",
                    ),
                }
            }
            (Some("evaluate"), None, _, &Method::POST) if is_api => {
                Box::pin(evaluate::evaluate(&self, request, principal, is_local)).await
            }
            (Some("observe"), None, _, &Method::POST) if is_api => {
                Box::pin(observe::observe(&self, request, principal)).await
            }
            (Some("approvals"), Some(id), None, &Method::GET) if is_api => {
                evaluate::own_hold(&self, &principal, id)
            }
            _ => problem(StatusCode::NOT_FOUND, "there is no such route; MCP is at /mcp"),
        }
    }
}

impl Handler for Gateway {
    fn handle(
        self: Arc<Self>,
        request: Request<Incoming>,
        peer: SocketAddr,
    ) -> impl Future<Output = Response> + Send {
        self.route(request, peer)
    }
}

/// What a model reads when its call is held.
pub fn held_message(id: &str, reason: &str) -> String {
    let advice = "A person must approve this call. Tell the user, and once it is approved, retry with exactly the same arguments.";
    format!("firewall pending_approval: {id} ({reason}). {advice}")
}
