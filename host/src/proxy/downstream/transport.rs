//! MCP over Streamable HTTP: which era a request is in, and whether its headers agree with it.

use super::client::{Client, Reply, carried_capabilities};
use super::sessions::Session;
use super::stream::{self, Outbox};
use super::{Gateway, PROJECT_HEADER, RELAYED_HEADER, SESSION_HEADER};
use crate::base::listener::{self, Response, header_text};
use crate::base::traces::{TRACEPARENT, TraceParent};
use crate::engine::registry::Listing;
use crate::state::auth::Principal;
use callgate_core::json::{self, Document, Kind, Shared, Value};
use callgate_core::mcp::{LogLevel, Message, Request, Revision, RpcError, headers, meta};
use hyper::body::Incoming;
use hyper::{HeaderMap, Method, StatusCode};
use std::path::Path;
use std::sync::Arc;

const MOST_IN_BATCH: usize = 100;
const MOST_CAPABILITY_BYTES: usize = 4096;
const MOST_SESSION_NAME_BYTES: usize = 200;
/// Reading a larger request would keep other callers waiting.
const INLINE_BYTES: usize = 256 << 10;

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

impl Gateway {
    pub(super) async fn mcp(
        self: Arc<Self>,
        request: hyper::Request<Incoming>,
        principal: Arc<Principal>,
        scope: Option<Arc<str>>,
        is_local: bool,
    ) -> Response {
        let (head, body) = request.into_parts();
        let client = match new_client(&head.headers, principal, scope, is_local) {
            Ok(client) => client,
            Err(rejection) => return rejection.to_response(None),
        };
        let message = match head.method {
            Method::POST => self.read_message(body).await,
            Method::GET | Method::DELETE => {
                return Box::pin(self.without_body(&head.method, &head.headers, client)).await;
            }
            _ => {
                return listener::with_header(
                    listener::empty(StatusCode::METHOD_NOT_ALLOWED),
                    "allow",
                    "GET, POST, DELETE",
                );
            }
        };
        match message {
            Ok(message) => match self.post(&head.headers, client, &message).await {
                Ok(response) => response,
                Err(rejection) => rejection.to_response(Message::id(message.value())),
            },
            Err(response) => response,
        }
    }

    async fn read_message(&self, body: Incoming) -> Result<Shared, Response> {
        let limit = self.registry.get().config.limits.request;
        let bytes = listener::read_body(body, limit).await.map_err(|(status, cause)| {
            Rejection::new(status, RpcError::INVALID_REQUEST, cause).to_response(None)
        })?;
        let parse = |bytes| {
            let text = String::from_utf8(bytes).map_err(|_| {
                Rejection::bad(RpcError::PARSE, "parse error: the request is not UTF-8").to_response(None)
            })?;
            Document::parse_or_return(text).map(Shared::from).map_err(|(error, text)| {
                // JSON that is well formed but ambiguous still has an id to answer to.
                let outline = Document::outline(text, 1).ok();
                let code = if outline.is_some() || error.problem.contains("repeated") {
                    RpcError::INVALID_REQUEST
                } else {
                    RpcError::PARSE
                };
                Rejection::bad(code, format!("parse error: {error}"))
                    .to_response(outline.as_ref().and_then(|outline| Message::id(outline.root())))
            })
        };
        if bytes.len() > INLINE_BYTES { tokio::task::block_in_place(|| parse(bytes)) } else { parse(bytes) }
    }

    async fn post(
        self: Arc<Self>,
        headers: &HeaderMap,
        client: Client,
        message: &Shared,
    ) -> Result<Response, Rejection> {
        if message.value().kind() == Kind::Array {
            let client = self.in_session(headers, client)?;
            return Box::pin(self.batch(client, message)).await;
        }
        let message = Message::read(message).map_err(|error| Rejection(StatusCode::BAD_REQUEST, error))?;
        let announced = header_text(headers, headers::VERSION);
        let announces_modern =
            announced.is_some_and(|name| Revision::parse(name).is_some_and(Revision::is_modern));
        let Message::Request(request) = message else {
            if !announces_modern {
                self.hear(&self.in_session(headers, client)?, message);
            }
            return Ok(listener::empty(StatusCode::ACCEPTED));
        };
        let has_modern_meta =
            request.params.value().get("_meta").is_some_and(|written| written.get(meta::VERSION).is_some());
        let client = match request.method.as_str() {
            "initialize" if !has_modern_meta => return Box::pin(self.initialize(client, request)).await,
            _ if has_modern_meta || announces_modern => self.modern(headers, client, &request)?,
            _ => self.in_session(headers, client)?,
        };
        let outbox = Arc::clone(&client.outbox);
        Ok(stream::answer(outbox, Box::pin(async move { self.answer(&client, &request).await })).await)
    }

    fn modern(&self, headers: &HeaderMap, client: Client, request: &Request) -> Result<Client, Rejection> {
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
        let mirrors =
            |header: &str, body: Option<&str>| match header_text(headers, header).map(headers::decode) {
                sent if sent.as_ref().map(Option::as_deref) == body.map(Some) => Ok(()),
                Some(Some(sent))
                    if body.is_some_and(|body| {
                        body.parse::<f64>().is_ok_and(|number| sent.parse() == Ok(number))
                    }) =>
                {
                    Ok(())
                }
                _ => Err(Rejection::bad(
                    RpcError::HEADER_MISMATCH,
                    format!("the {header} header is missing or does not match the body"),
                )),
            };
        mirrors(headers::VERSION, Some(&version))?;
        let revision = Revision::parse(&version).filter(|revision| revision.is_modern());
        let revision = revision
            .ok_or_else(|| Rejection(StatusCode::BAD_REQUEST, RpcError::unsupported_version(&version)))?;
        mirrors(headers::METHOD, Some(&request.method))?;
        if let Some(name) = headers::named_by(&request.method).and_then(|key| params.string(key)) {
            mirrors(headers::NAME, Some(&name))?;
            let registry = self.registry.get();
            let tool = client
                .resolve(&registry, Listing::Tools, &name)
                .filter(|_| request.method == "tools/call" && !headers.contains_key(RELAYED_HEADER));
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
        Ok(Client {
            revision,
            capabilities: carried_capabilities(request.params.share(capabilities)),
            log_level,
            ..client
        })
    }

    fn in_session(&self, headers: &HeaderMap, client: Client) -> Result<Client, Rejection> {
        if let Some(unknown) =
            header_text(headers, headers::VERSION).filter(|name| Revision::parse(name).is_none())
        {
            return Err(Rejection(StatusCode::BAD_REQUEST, RpcError::unsupported_version(unknown)));
        }
        let no_id = || {
            Rejection::bad(
                RpcError::INVALID_REQUEST,
                "send `initialize` first, and then its Mcp-Session-Id with each request",
            )
        };
        let session = self.sessions.find(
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

    async fn initialize(&self, client: Client, request: Request) -> Result<Response, Rejection> {
        if self.pipeline.store.is_stale() {
            return Err(Rejection(StatusCode::SERVICE_UNAVAILABLE, super::client::stale()));
        }
        let params = request.params.value();
        let wanted = params
            .string("protocolVersion")
            .ok_or_else(|| Rejection::bad(RpcError::INVALID_PARAMS, "initialize needs a protocolVersion"))?;
        let revision =
            Revision::parse(&wanted).filter(|revision| !revision.is_modern()).unwrap_or(Revision::LEGACY);
        let declared =
            carried_capabilities(request.params.get("capabilities").unwrap_or_else(Shared::empty_object));
        // A copy, so that the session does not keep the whole request alive.
        let capabilities = Shared::parse(declared.raw())
            .ok()
            .filter(|copy| copy.raw().len() <= MOST_CAPABILITY_BYTES && copy.value().is_object());
        let (session, evicted) = self.sessions.open(
            &client.principal.name,
            client.scope.clone(),
            revision,
            capabilities.unwrap_or_else(Shared::empty_object),
        );
        evicted.iter().for_each(|session| self.release_session(session));
        let reply = self.greeting(&joined(client, Arc::clone(&session)), &request).await;
        Ok(listener::with_header(listener::json(reply.status, reply.text), headers::SESSION, &session.id))
    }

    /// Judges every element by itself.
    async fn batch(self: Arc<Self>, client: Client, batch: &Shared) -> Result<Response, Rejection> {
        let count = batch.value().items().count();
        if !client.revision.has_batches() || !(1..=MOST_IN_BATCH).contains(&count) {
            let message = format!(
                "a batch holds 1 to {MOST_IN_BATCH} messages, and revisions after 2025-03-26 have none"
            );
            return Err(Rejection::bad(RpcError::INVALID_REQUEST, message));
        }
        let (mut requests, mut answers) = (Vec::new(), Vec::new());
        for item in batch.value().items() {
            match Message::read(&batch.share(item)) {
                Ok(Message::Request(request)) => requests.push(request),
                Ok(other) => self.hear(&client, other),
                Err(error) => answers.push(error.to_response(Message::id(item).map_or("null", Value::raw))),
            }
        }
        if requests.is_empty() && answers.is_empty() {
            return Ok(listener::empty(StatusCode::ACCEPTED));
        }
        let outbox = Arc::clone(&client.outbox);
        let work = async move {
            let replies =
                futures_util::future::join_all(requests.iter().map(|request| self.answer(&client, request)))
                    .await;
            answers.extend(replies.into_iter().map(|reply| reply.text).filter(|text| !text.is_empty()));
            Reply::ok(if answers.is_empty() { String::new() } else { json::array(answers) })
        };
        Ok(stream::answer(outbox, Box::pin(work)).await)
    }

    /// GET opens a session's stream, and DELETE ends the session.
    async fn without_body(self: Arc<Self>, method: &Method, headers: &HeaderMap, client: Client) -> Response {
        if !headers.contains_key(headers::SESSION) {
            return match client.session_name.as_ref().filter(|_| method == Method::DELETE) {
                Some(name) => {
                    self.release_connections(&client.principal.name, name);
                    listener::empty(StatusCode::NO_CONTENT)
                }
                None => {
                    listener::with_header(listener::empty(StatusCode::METHOD_NOT_ALLOWED), "allow", "POST")
                }
            };
        }
        let client = match self.in_session(headers, client) {
            Ok(client) => client,
            Err(rejection) => return rejection.to_response(None),
        };
        if let Some(session) = client.session.as_ref().filter(|_| method == Method::DELETE) {
            self.sessions.close(session);
            self.release_session(session);
            return listener::empty(StatusCode::OK);
        }
        let client = Client { outbox: Outbox::new(true), ..client };
        stream::answer(
            Arc::clone(&client.outbox),
            Box::pin(async move { self.session_stream(&client).await }),
        )
        .await
    }
}

fn new_client(
    headers: &HeaderMap,
    principal: Arc<Principal>,
    scope: Option<Arc<str>>,
    is_local: bool,
) -> Result<Client, Rejection> {
    let project = match headers.get(PROJECT_HEADER) {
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
    let (capabilities, outbox) = (Shared::empty_object(), Outbox::new(takes_streams));
    Ok(Client {
        principal,
        scope,
        revision: Revision::LEGACY,
        session: None,
        session_name,
        project,
        capabilities,
        log_level: None,
        traceparent: header_text(headers, TRACEPARENT).and_then(TraceParent::parse),
        outbox,
    })
}

fn joined(client: Client, session: Arc<Session>) -> Client {
    let log_level = session.state.lock().log_level;
    let (revision, capabilities, session_name) =
        (session.revision, session.capabilities.clone(), Some(Arc::clone(&session.id)));
    Client { revision, capabilities, session_name, log_level, session: Some(session), ..client }
}
