//! The operators' listener: a thin front on `manage`.

mod console;
mod metrics;
mod openapi;
pub mod routes;

use crate::api::error::{ApiError, require};
use crate::api::precondition::Precondition;
use crate::base::config::Bytes;
use crate::base::listener::{self, Handler, Response, problem};
use crate::manage::access::callers;
use crate::runtime::Runtime;
use crate::state::auth::{self, Principal};
use crate::state::store::Role;
use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode};
use routes::{Asked, Route};
use std::net::SocketAddr;
use std::sync::Arc;

pub const API: &str = "/api/workspace/firewall";
/// Room for the largest component in Base64.
const MOST_BYTES: Bytes = Bytes(96 << 20);

pub struct Admin {
    runtime: Arc<Runtime>,
    routes: Vec<Route>,
}

impl Admin {
    pub fn new(runtime: &Arc<Runtime>) -> Arc<Self> {
        Arc::new(Self { runtime: Arc::clone(runtime), routes: routes::all() })
    }

    async fn route(self: Arc<Self>, request: Request<Incoming>) -> Result<Response, Response> {
        let registry = self.runtime.context.registry.get();
        listener::check_site(request.headers(), &registry.config, registry.config.admin_listen)
            .map_err(|cause| problem(StatusCode::FORBIDDEN, cause))?;
        let path = request.uri().path().to_owned();
        if (request.method(), &*path) == (&Method::GET, "/openapi.json") {
            return Ok(listener::json(StatusCode::OK, openapi::document(&self.routes).to_string()));
        }
        if let Some(file) = console::file(&path).filter(|_| request.method() == Method::GET) {
            return Ok(file);
        }
        // So that a change made on one replica is never missing from the next request's answer.
        if self.runtime.context.store.check_reachable().is_ok() {
            let _ = crate::runtime::replicas::catch_up(&self.runtime).await;
        }
        if path.starts_with("/session") {
            return console::session(&self.runtime.context, request).await;
        }
        let actor = match auth::bearer(request.headers()) {
            Some(token) => callers::operator(&self.runtime.context, token).await,
            None => {
                console::signed_in(&self.runtime.context, request.headers()).ok_or(ApiError::Unauthenticated)
            }
        };
        let actor = actor.map_err(refusal)?;
        require(&actor, Role::Member).map_err(refusal)?;
        if self.runtime.context.store.is_stale()
            && path != "/metrics"
            && path.strip_prefix(API) != Some("/status")
        {
            return Err(problem(StatusCode::SERVICE_UNAVAILABLE, "this replica cannot reach the database"));
        }
        match path.strip_prefix(API) {
            Some(path) => self.api(path.trim_matches('/'), actor, request).await,
            None if path == "/metrics" => Ok(listener::respond(
                StatusCode::OK,
                metrics::CONTENT_TYPE,
                metrics::text(&self.runtime.context),
            )),
            None => Err(problem(
                StatusCode::NOT_FOUND,
                format!("there is no such route; the API is under {API}/"),
            )),
        }
    }

    async fn api(
        &self,
        path: &str,
        actor: Arc<Principal>,
        request: Request<Incoming>,
    ) -> Result<Response, Response> {
        let at_path: Vec<_> =
            self.routes.iter().filter_map(|route| Some((route, route.id_in(path)?))).collect();
        let Some((route, id)) = at_path.iter().find(|(route, _)| route.method == request.method()) else {
            let allowed: Vec<_> = at_path.iter().map(|(route, _)| route.method.as_str()).collect();
            return Err(match allowed.is_empty() {
                true => problem(StatusCode::NOT_FOUND, "there is no such route; /openapi.json lists them"),
                false => listener::with_header(
                    problem(StatusCode::METHOD_NOT_ALLOWED, "this route has no such method"),
                    "allow",
                    &allowed.join(", "),
                ),
            });
        };
        require(&actor, route.role).map_err(refusal)?;
        let (head, body) = request.into_parts();
        let header = |name| {
            head.headers
                .get(name)
                .filter(|_| route.is_conditional())
                .map(|value| value.to_str().unwrap_or_default())
        };
        let based_on =
            Precondition::from_headers(header("if-match"), header("if-none-match")).map_err(refusal)?;
        let input = match route.takes_body() {
            true => listener::read_body(body, MOST_BYTES).await.map_err(|refusal| refusal.to_response())?,
            false => head.uri.query().unwrap_or_default().into(),
        };
        let id = percent_encoding::percent_decode_str(id).decode_utf8_lossy().into_owned();
        // A task of its own, so that a change is carried through even if its caller goes away.
        let answering = tokio::spawn((route.run)(
            Asked { runtime: Arc::clone(&self.runtime), actor, id, based_on },
            input,
        ));
        let answer = answering.await.map_err(|_| {
            problem(StatusCode::INTERNAL_SERVER_ERROR, "the request failed; the gateway's log says why")
        })?;
        answer.map_err(refusal)
    }
}

impl Handler for Admin {
    async fn handle(self: Arc<Self>, request: Request<Incoming>, _: SocketAddr) -> Response {
        let response = self.route(request).await.unwrap_or_else(|refusal| refusal);
        let always = [
            ("cache-control", "no-store"),
            ("content-security-policy", console::POLICY),
            ("cross-origin-opener-policy", "same-origin"),
            ("referrer-policy", "same-origin"),
            ("x-content-type-options", "nosniff"),
        ];
        always
            .into_iter()
            .fold(response, |response, (name, value)| listener::with_header(response, name, value))
    }
}

fn refusal(error: ApiError) -> Response {
    problem(error.status(), error)
}
