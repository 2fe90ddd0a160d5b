//! MCP over Streamable HTTP: which era a request is in, and whether its headers agree with it.

use super::body::{self, BodyError};
use super::client::Client;
use super::sessions::Session;
use super::stream::{self, Outbox};
use super::{Gateway, PROJECT_HEADER, RELAYED_HEADER, SESSION_HEADER};
use crate::base::listener::{self, Response, header_text};
use crate::base::traces::{TRACEPARENT, TraceParent};
use crate::engine::registry::Listing;
use crate::proxy::downstream::{lists, methods, sessions, subscriptions};
use crate::proxy::era::Era;
use crate::proxy::era::from_client::Capabilities;
use crate::proxy::era::to_client::Reply;
use crate::state::auth::Principal;
use callgate_core::json::{self, Document, Kind, Shared, Value};
use callgate_core::mcp::{LogLevel, Message, Request, RpcError, headers, meta};
use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::{HeaderMap, Method, StatusCode};
use std::path::Path;
use std::sync::Arc;

const MOST_IN_BATCH: usize = 100;
const MOST_SESSION_NAME_BYTES: usize = 200;

enum Posted {
    Answered(Response),
    Begun(Arc<Outbox>, BoxFuture<'static, Reply>),
}

/// A request that is refused before it reaches a method.
struct Rejection(StatusCode, RpcError);

impl Rejection {
    fn new(status: StatusCode, code: i64, message: impl Into<String>) -> Self {
        Self(status, RpcError::new(code, message))
    }

    fn bad(code: i64, message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, code, message)
    }

    fn to_response(&self, id: Option<Value>) -> Response {
        listener::json(self.0, self.1.to_response(id.map_or("null", Value::raw)))
    }
}

pub(super) async fn mcp(
    gateway: Arc<Gateway>,
    request: hyper::Request<Incoming>,
    principal: Arc<Principal>,
    scope: Option<Arc<str>>,
    is_local: bool,
) -> Response {
    let (head, body) = request.into_parts();
    let client = match new_client(&gateway, &head.headers, principal, scope, is_local) {
        Ok(client) => client,
        Err(rejection) => return rejection.to_response(None),
    };
    let message = match head.method {
        Method::POST => read_message(&gateway, &client, &head.headers, body).await,
        Method::GET | Method::DELETE => {
            return Box::pin(without_body(gateway, &head.method, &head.headers, client)).await;
        }
        _ => {
            return listener::with_header(
                listener::empty(StatusCode::METHOD_NOT_ALLOWED),
                "allow",
                "GET, POST, DELETE",
            );
        }
    };
    let message = match message {
        Ok(message) => message,
        Err(response) => return response,
    };
    let posted = post(gateway, &head.headers, client, &message).await;
    // The head lies in the connection's read buffer, which is then used again and not made anew.
    drop(head);
    match posted {
        Ok(Posted::Answered(response)) => response,
        Ok(Posted::Begun(outbox, work)) => stream::answer(outbox, work).await,
        Err(rejection) => rejection.to_response(Message::id(message.value())),
    }
}

async fn read_message(
    gateway: &Gateway,
    client: &Client,
    headers: &HeaderMap,
    body: Incoming,
) -> Result<Shared, Response> {
    let session = header_text(headers, headers::SESSION)
        .and_then(|id| gateway.sessions.find(&client.principal.name, client.scope.as_ref(), id));
    let is_answer_due = session.is_some_and(|session| !session.state.lock().questions.is_empty());
    let (message, lease) =
        body::read_json(gateway, &client.principal.name, is_answer_due, body).await.map_err(unreadable)?;
    client.outbox.keep_for_request(lease);
    Ok(message)
}

async fn post(
    gateway: Arc<Gateway>,
    headers: &HeaderMap,
    client: Client,
    message: &Shared,
) -> Result<Posted, Rejection> {
    if message.value().kind() == Kind::Array {
        let client = in_session(&gateway, headers, client)?;
        return Box::pin(batch(gateway, client, message)).await.map(Posted::Answered);
    }
    let message = Message::read(message).map_err(|error| Rejection(StatusCode::BAD_REQUEST, error))?;
    let announced = header_text(headers, headers::VERSION);
    let announces_modern =
        announced.is_some_and(|name| Era::named(name).is_some_and(|era| !era.has_sessions()));
    let Message::Request(request) = message else {
        if !announces_modern {
            methods::hear(&in_session(&gateway, headers, client)?, message);
        }
        return Ok(Posted::Answered(listener::empty(StatusCode::ACCEPTED)));
    };
    let has_modern_meta =
        request.params.value().get("_meta").is_some_and(|written| written.get(meta::VERSION).is_some());
    let client = match request.method.as_str() {
        "initialize" if !has_modern_meta => {
            return Box::pin(initialize(&gateway, client, request)).await.map(Posted::Answered);
        }
        _ if has_modern_meta || announces_modern => modern(&gateway, headers, client, &request)?,
        _ => in_session(&gateway, headers, client)?,
    };
    let outbox = Arc::clone(&client.outbox);
    Ok(Posted::Begun(outbox, Box::pin(async move { methods::answer(&gateway, &client, &request).await })))
}

fn modern(
    gateway: &Gateway,
    headers: &HeaderMap,
    client: Client,
    request: &Request,
) -> Result<Client, Rejection> {
    let params = request.params.value();
    let written = |key| params.get("_meta").and_then(|written| written.get(key));
    let required = written(meta::VERSION)
        .and_then(Value::as_str)
        .zip(written(meta::CAPABILITIES).filter(|value| value.is_object()));
    let missing = || {
        Rejection::bad(
            RpcError::INVALID_PARAMS,
            format!("_meta needs {} and {}", meta::VERSION, meta::CAPABILITIES),
        )
    };
    let (version, capabilities) = required.ok_or_else(missing)?;
    let mirrors = |header: &str, body: Option<&str>| match header_text(headers, header).map(headers::decode) {
        sent if sent.as_ref().map(Option::as_deref) == body.map(Some) => Ok(()),
        Some(Some(sent))
            if body
                .is_some_and(|body| body.parse::<f64>().is_ok_and(|number| sent.parse() == Ok(number))) =>
        {
            Ok(())
        }
        _ => Err(Rejection::bad(
            RpcError::HEADER_MISMATCH,
            format!("the {header} header is missing or does not match the body"),
        )),
    };
    mirrors(headers::VERSION, Some(&version))?;
    let era = Era::named(&version).filter(|era| !era.has_sessions());
    let era =
        era.ok_or_else(|| Rejection(StatusCode::BAD_REQUEST, RpcError::unsupported_version(&version)))?;
    mirrors(headers::METHOD, Some(&request.method))?;
    if let Some(name) = headers::named_by(&request.method).and_then(|key| params.string(key)) {
        mirrors(headers::NAME, Some(&name))?;
        let registry = gateway.registry.get();
        let tool = client.resolve(&registry, Listing::Tools, &name).filter(|_| {
            request.method == "tools/call" && listener::header(headers, RELAYED_HEADER).is_none()
        });
        for mirror in tool
            .and_then(|(server, own)| server.catalog.named(Listing::Tools, own))
            .into_iter()
            .flat_map(|item| item.mirrors())
        {
            mirrors(
                &mirror.header,
                params.get("arguments").and_then(|arguments| mirror.text(arguments)).as_deref(),
            )?;
        }
    }
    let log_level =
        written(meta::LOG_LEVEL).and_then(Value::as_str).and_then(|level| LogLevel::parse(&level));
    Ok(Client { era, capabilities: Capabilities::read(capabilities), log_level, ..client })
}

fn in_session(gateway: &Gateway, headers: &HeaderMap, client: Client) -> Result<Client, Rejection> {
    if let Some(unknown) = header_text(headers, headers::VERSION).filter(|name| Era::named(name).is_none()) {
        return Err(Rejection(StatusCode::BAD_REQUEST, RpcError::unsupported_version(unknown)));
    }
    let no_id = || {
        Rejection::bad(
            RpcError::INVALID_REQUEST,
            "send `initialize` first, and then its Mcp-Session-Id with each request",
        )
    };
    let session = gateway.sessions.find(
        &client.principal.name,
        client.scope.as_ref(),
        header_text(headers, headers::SESSION).ok_or_else(no_id)?,
    );
    let session = session.ok_or_else(|| {
        Rejection::new(
            StatusCode::NOT_FOUND,
            RpcError::INVALID_REQUEST,
            "the session has ended; initialize again",
        )
    })?;
    Ok(joined(client, session))
}

async fn initialize(gateway: &Gateway, client: Client, request: Request) -> Result<Response, Rejection> {
    if gateway.pipeline.store.is_stale() {
        return Err(Rejection(StatusCode::SERVICE_UNAVAILABLE, super::client::stale()));
    }
    let params = request.params.value();
    let wanted = params
        .string("protocolVersion")
        .ok_or_else(|| Rejection::bad(RpcError::INVALID_PARAMS, "initialize needs a protocolVersion"))?;
    let era = Era::named(&wanted).filter(|era| era.has_sessions()).unwrap_or(Era::LEGACY);
    let capabilities = params.get("capabilities").map(Capabilities::read).unwrap_or_default();
    let (session, evicted) =
        gateway.sessions.open(&client.principal.name, client.scope.clone(), era, capabilities);
    evicted.iter().for_each(|session| sessions::release_session(gateway, session));
    let reply = lists::greeting(gateway, &joined(client, Arc::clone(&session)), &request).await;
    Ok(listener::with_header(listener::json(reply.status, reply.into_text()), headers::SESSION, &session.id))
}

/// Judges every element by itself.
async fn batch(gateway: Arc<Gateway>, client: Client, batch: &Shared) -> Result<Response, Rejection> {
    let count = batch.value().items().count();
    if !client.era.has_batches() || !(1..=MOST_IN_BATCH).contains(&count) {
        let message =
            format!("a batch holds 1 to {MOST_IN_BATCH} messages, and revisions after 2025-03-26 have none");
        return Err(Rejection::bad(RpcError::INVALID_REQUEST, message));
    }
    let mut requests = Vec::new();
    let mut answers = Vec::new();
    for item in batch.value().items() {
        match Message::read(&batch.share(item)) {
            Ok(Message::Request(request)) => requests.push(request),
            Ok(other) => methods::hear(&client, other),
            Err(error) => answers.push(error.to_response(Message::id(item).map_or("null", Value::raw))),
        }
    }
    if requests.is_empty() && answers.is_empty() {
        return Ok(listener::empty(StatusCode::ACCEPTED));
    }
    let outbox = Arc::clone(&client.outbox);
    let work = async move {
        let replies = futures_util::future::join_all(
            requests.iter().map(|request| methods::answer(&gateway, &client, request)),
        )
        .await;
        answers.extend(replies.into_iter().map(Reply::into_text).filter(|text| !text.is_empty()));
        Reply::ok(if answers.is_empty() { String::new() } else { json::array(answers) })
    };
    Ok(stream::answer(outbox, Box::pin(work)).await)
}

/// GET opens a session's stream, and DELETE ends the session.
async fn without_body(
    gateway: Arc<Gateway>,
    method: &Method,
    headers: &HeaderMap,
    client: Client,
) -> Response {
    if !headers.contains_key(headers::SESSION) {
        return match client.session_name.as_ref().filter(|_| method == Method::DELETE) {
            Some(name) => {
                sessions::release_connections(&gateway, &client.principal.name, name);
                listener::empty(StatusCode::NO_CONTENT)
            }
            None => listener::with_header(listener::empty(StatusCode::METHOD_NOT_ALLOWED), "allow", "POST"),
        };
    }
    let client = match in_session(&gateway, headers, client) {
        Ok(client) => client,
        Err(rejection) => return rejection.to_response(None),
    };
    if let Some(session) = client.session.as_ref().filter(|_| method == Method::DELETE) {
        gateway.sessions.close(session);
        sessions::release_session(&gateway, session);
        return listener::empty(StatusCode::OK);
    }
    let client = Client { outbox: Outbox::new(&gateway.pipeline.budgets, true), ..client };
    stream::answer(
        Arc::clone(&client.outbox),
        Box::pin(async move { subscriptions::session_stream(&gateway, &client).await }),
    )
    .await
}

fn unreadable(error: BodyError) -> Response {
    match error {
        BodyError::Refused(refusal) => {
            Rejection::new(refusal.status, RpcError::INVALID_REQUEST, refusal.detail).to_response(None)
        }
        BodyError::NotUtf8 => {
            Rejection::bad(RpcError::PARSE, "parse error: the request is not UTF-8").to_response(None)
        }
        BodyError::NotJson(error, text) => {
            // JSON that is well formed but ambiguous still has an id to answer to. A batch has none.
            let is_object = text.trim_start().starts_with('{');
            let outline = Document::outline(text, usize::from(is_object)).ok();
            let is_well_formed = outline.is_some() || error.problem == json::Problem::RepeatedKey;
            let code = if is_well_formed { RpcError::INVALID_REQUEST } else { RpcError::PARSE };
            Rejection::bad(code, format!("parse error: {error}"))
                .to_response(outline.as_ref().and_then(|outline| Message::id(outline.root())))
        }
    }
}

fn new_client(
    gateway: &Gateway,
    headers: &HeaderMap,
    principal: Arc<Principal>,
    scope: Option<Arc<str>>,
    is_local: bool,
) -> Result<Client, Rejection> {
    let project = match listener::header(headers, PROJECT_HEADER) {
        None => None,
        Some(_) if !is_local => {
            return Err(Rejection::new(
                StatusCode::FORBIDDEN,
                RpcError::REFUSED,
                "only `callgate connect` on this machine may name a project",
            ));
        }
        Some(encoded) => {
            let folder = percent_encoding::percent_decode(encoded.as_bytes())
                .decode_utf8()
                .ok()
                .filter(|folder| folder.starts_with('/'));
            Some(Arc::from(Path::new(&*folder.ok_or_else(|| {
                Rejection::bad(RpcError::INVALID_REQUEST, "a project is an absolute UTF-8 path")
            })?)))
        }
    };
    let session_name = header_text(headers, SESSION_HEADER)
        .filter(|name| name.len() <= MOST_SESSION_NAME_BYTES)
        .map(Arc::from);
    let takes_streams = header_text(headers, "accept")
        .is_none_or(|accept| accept.contains("text/event-stream") || accept.contains("*/*"));
    Ok(Client {
        principal,
        scope,
        era: Era::LEGACY,
        session: None,
        session_name,
        project,
        capabilities: Capabilities::default(),
        log_level: None,
        traceparent: header_text(headers, TRACEPARENT).and_then(TraceParent::parse),
        outbox: Outbox::new(&gateway.pipeline.budgets, takes_streams),
    })
}

fn joined(client: Client, session: Arc<Session>) -> Client {
    let log_level = session.state.lock().log_level;
    let session_name = Some(Arc::clone(&session.id));
    Client {
        era: session.era,
        capabilities: session.capabilities,
        session_name,
        log_level,
        session: Some(session),
        ..client
    }
}
