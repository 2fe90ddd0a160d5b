//! One session with a server, in either era, over any transport.

use super::exchange::Exchange;
use super::http::HttpWire;
use super::inbox::{Inbox, Owner};
use super::{Incoming, Listed, Outage};
use crate::base::egress::Outbound;
use crate::base::traces::{TRACEPARENT, TraceParent};
use crate::engine::pipeline::{Operation, Permit, Target};
use arc_swap::ArcSwapOption;
use callgate_core::baseline::Definitions;
use callgate_core::json::{Object, Shared, Value};
use callgate_core::mcp::{self, LogLevel, Offers, Revision, headers, meta};
use hyper::header::{HeaderName, HeaderValue};
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

pub(super) const CLIENT_INFO: &str =
    concat!(r#"{"name":"callgate","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#);
const ACKNOWLEDGEMENT: Duration = Duration::from_secs(2);
const LONGEST_LISTEN_PAUSE: Duration = Duration::from_secs(60);

pub struct Connection {
    pub(super) inbox: Arc<Inbox>,
    pub(super) wire: Wire,
    pub(super) hello: OnceLock<Hello>,
    next_id: AtomicU64,
    listed: AtomicBool,
    listing: ArcSwapOption<Listed>,
    log_level: Mutex<Option<LogLevel>>,
    following: tokio::sync::Mutex<Following>,
}

pub(super) enum Wire {
    /// Lines for a child's standard input.
    Child(mpsc::Sender<String>),
    Http(Arc<HttpWire>),
}

/// What the handshake found.
pub(super) struct Hello {
    pub revision: Revision,
    pub offers: Offers,
    pub instructions: Option<String>,
    /// It says when its lists change.
    pub announces: bool,
}

#[derive(Default)]
struct Following {
    uris: BTreeSet<String>,
    listener: Option<AbortOnDropHandle<()>>,
}

/// The client that a request is made for.
pub struct OnBehalf<'a> {
    pub principal: &'a str,
    pub session: Option<&'a Arc<str>>,
    /// JSON text.
    pub capabilities: &'a str,
    pub log_level: Option<LogLevel>,
    /// The `_meta` of the client's request.
    pub meta: Option<Value<'a>>,
    /// Takes the place of the one in `meta`.
    pub traceparent: Option<TraceParent>,
}

/// The requests that a client may cause without a permit.
#[derive(Clone, Copy, PartialEq)]
pub enum Plain {
    ListResources,
    ListTemplates,
    Complete,
}

impl Plain {
    pub fn method(self) -> &'static str {
        ["resources/list", "resources/templates/list", "completion/complete"][self as usize]
    }
}

impl Connection {
    pub(super) fn new(inbox: Arc<Inbox>, wire: Wire) -> Arc<Self> {
        Arc::new(Self {
            inbox,
            wire,
            hello: OnceLock::new(),
            next_id: AtomicU64::new(1),
            listed: AtomicBool::new(false),
            listing: ArcSwapOption::empty(),
            log_level: Mutex::new(None),
            following: Default::default(),
        })
    }

    pub fn revision(&self) -> Revision {
        self.hello.get().map_or(Revision::MODERN, |hello| hello.revision)
    }

    /// Whether asking for a connection again would give another, or probe this one first.
    pub fn is_renewable(&self) -> bool {
        self.inbox.is_closed() || self.inbox.needs_probe()
    }

    /// None before its first probe.
    pub fn listing(&self) -> Option<Arc<Listed>> {
        self.listing.load_full()
    }

    pub(super) fn note_listing(&self, definitions: &Arc<Definitions>) -> Arc<Listed> {
        let unchanged = self.listing().filter(|earlier| earlier.has_same_text(definitions));
        let listed = unchanged
            .unwrap_or_else(|| Arc::new(Listed::by_connection(&self.inbox.key, Arc::clone(definitions))));
        self.listing.store(Some(Arc::clone(&listed)));
        listed
    }

    /// False the first time that it is asked.
    pub(super) fn was_listed(&self) -> bool {
        self.listed.swap(true, Ordering::Relaxed)
    }

    pub(super) fn is_child(&self) -> bool {
        matches!(self.wire, Wire::Child(_))
    }

    /// Sends a judged call. The request and its headers are built from the permit alone.
    pub async fn call(
        self: &Arc<Self>,
        permit: Permit,
        state: Option<&str>,
        client: &OnBehalf<'_>,
    ) -> Result<Exchange, Outage> {
        let Target::Server { operation, name, .. } = permit.target() else {
            return Err(Outage::not_sent("the call is for no server"));
        };
        if client.log_level.is_some() {
            Box::pin(self.lower_log_level(client.log_level)).await;
        }
        let (arguments, is_modern) = (permit.arguments().value(), self.revision().is_modern());
        let inputs = permit.inputs().map(Shared::raw).filter(|_| is_modern);
        let params = |params: Object| {
            let params = match operation {
                Operation::CallTool => params.string("name", name).raw("arguments", arguments.raw()),
                Operation::GetPrompt | Operation::ReadResource => params.copy(arguments, &[]),
            };
            params.maybe("inputResponses", inputs).maybe("requestState", state.filter(|_| is_modern))
        };
        let mut mirrored = Vec::new();
        if is_modern && !self.is_child() {
            let named = headers::named_by(operation.method())
                .and_then(|key| arguments.string(key))
                .filter(|_| *operation != Operation::CallTool);
            let own = [(headers::NAME, named.unwrap_or(name.into()))];
            let marked = permit.item().into_iter().flat_map(|item| item.mirrors());
            for (header, text) in own
                .into_iter()
                .chain(marked.filter_map(|mirror| Some((mirror.header.as_str(), mirror.text(arguments)?))))
            {
                mirrored.extend(
                    HeaderName::try_from(header)
                        .ok()
                        .zip(HeaderValue::try_from(&*headers::encode(&text)).ok()),
                );
            }
        }
        let size = arguments.raw().len() + inputs.map_or(0, str::len) + state.map_or(0, str::len);
        let exchange = self.start(operation.method(), size, params, Some(client), mirrored);
        Ok(exchange.holding(permit))
    }

    /// Answers a server's own request with a client's answer, which the permit holds as its inputs.
    pub async fn answer(&self, request: &Shared, permit: Permit, key: &str) {
        let result = permit.inputs().and_then(|inputs| inputs.value().get(key)).map_or("{}", Value::raw);
        self.post(format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, request.raw())).await;
    }

    pub async fn decline(&self, request: &Shared, error: &mcp::RpcError) {
        self.post(error.to_response(request.raw())).await;
    }

    pub fn ask(
        self: &Arc<Self>,
        what: Plain,
        params: impl FnOnce(Object) -> Object,
        client: &OnBehalf<'_>,
    ) -> Exchange {
        self.start(what.method(), 0, params, Some(client), Vec::new())
    }

    /// Makes a request for the gateway itself.
    pub(super) fn request(
        self: &Arc<Self>,
        method: &'static str,
        params: impl FnOnce(Object) -> Object,
    ) -> Exchange {
        self.start(method, 0, params, None, Vec::new())
    }

    fn start(
        self: &Arc<Self>,
        method: &'static str,
        size: usize,
        params: impl FnOnce(Object) -> Object,
        client: Option<&OnBehalf<'_>>,
        mirrored: Vec<(HeaderName, HeaderValue)>,
    ) -> Exchange {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let is_modern = self.revision().is_modern() && method != "initialize";
        let text = mcp::request(id, method, size + 384, |object| {
            self.with_meta(params(object), id, is_modern, client)
        });
        let owner = client
            .map(|client| Owner { principal: client.principal.into(), session: client.session.cloned() });
        let headers = |mut outbound: Outbound| {
            if is_modern {
                outbound.headers.insert(headers::VERSION, HeaderValue::from_static(Revision::MODERN.name()));
                outbound.headers.insert(headers::METHOD, HeaderValue::from_static(method));
            }
            outbound.headers.extend(mirrored);
            match client.and_then(|client| client.traceparent) {
                Some(parent) => outbound.with(TRACEPARENT, &parent.to_string()),
                None => outbound,
            }
        };
        Exchange::start(self, id, owner, is_modern, text, headers)
    }

    fn with_meta(&self, params: Object, id: u64, is_modern: bool, client: Option<&OnBehalf<'_>>) -> Object {
        let written = client.and_then(|client| client.meta);
        let goes_on = |key: &str| {
            meta::TRACING.contains(&key)
                || self.inbox.upstream.launch.forward_meta.iter().any(|listed| listed == key)
        };
        let wants_progress = written.is_some_and(|written| written.present(meta::PROGRESS).is_some());
        let traceparent = client.and_then(|client| client.traceparent).map(|parent| format!("\"{parent}\""));
        if !is_modern
            && !wants_progress
            && traceparent.is_none()
            && !written.is_some_and(|written| written.members().any(|(key, _)| goes_on(&key)))
        {
            return params;
        }
        params.object("_meta", |mut object| {
            if is_modern {
                let own = client.is_none().then(|| self.own_capabilities());
                object =
                    object.string(meta::VERSION, Revision::MODERN.name()).raw(meta::CLIENT_INFO, CLIENT_INFO);
                object = object
                    .maybe(meta::CAPABILITIES, own.as_deref().or(client.map(|client| client.capabilities)));
                if let Some(level) = client.and_then(|client| client.log_level) {
                    object = object.string(meta::LOG_LEVEL, level.name());
                }
            }
            let is_ours = |key: &str| {
                key == meta::PROGRESS
                    || key.starts_with("io.modelcontextprotocol/")
                    || key == TRACEPARENT && traceparent.is_some()
            };
            let object = written
                .into_iter()
                .fold(object, |object, written| object.copy_if(written, |key| goes_on(key) && !is_ours(key)));
            object
                .maybe(TRACEPARENT, traceparent.as_deref())
                .maybe(meta::PROGRESS, wants_progress.then(|| id.to_string()).as_deref())
        })
    }

    /// One fixed set, since some servers list other tools for other capabilities.
    pub(super) fn own_capabilities(&self) -> String {
        let declare = |object: Object, feature: &mcp::ClientFeature| match feature {
            mcp::ClientFeature::Roots => object.raw(feature.name(), r#"{"listChanged":true}"#),
            _ => object.raw(feature.name(), "{}"),
        };
        let features = mcp::ClientFeature::ALL
            .iter()
            .filter(|feature| self.inbox.upstream.launch.client_features.contains(feature));
        features.fold(Object::new(), declare).finish()
    }

    pub(super) async fn notify(&self, method: &str, params: impl FnOnce(Object) -> Object) {
        self.post(mcp::notification(method, params)).await;
    }

    /// Sends a message that gets no answer.
    pub(super) async fn post(&self, text: String) {
        match &self.wire {
            Wire::Child(lines) => _ = lines.send(text).await,
            Wire::Http(wire) => wire.post(text).await,
        }
    }

    /// A legacy session has one level for all callers, so it gets the lowest and each is filtered.
    async fn lower_log_level(self: &Arc<Self>, wanted: Option<LogLevel>) {
        let can_set =
            self.hello.get().is_some_and(|hello| hello.offers.logging && !hello.revision.is_modern());
        let Some(level) =
            wanted.filter(|wanted| can_set && self.log_level.lock().is_none_or(|set| *wanted < set))
        else {
            return;
        };
        *self.log_level.lock() = Some(level);
        let _ = tokio::time::timeout(
            ACKNOWLEDGEMENT,
            self.request("logging/setLevel", |params| params.string("level", level.name())).result(),
        )
        .await;
    }

    /// Makes these the resources whose updates the server sends, and listens for its announcements.
    pub(super) async fn follow(self: &Arc<Self>, wanted: impl FnOnce() -> BTreeSet<String>) {
        let (mut following, uris) = (self.following.lock().await, wanted());
        let Some(hello) = self.hello.get() else { return };
        if !hello.revision.is_modern() {
            let added = uris.difference(&following.uris).map(|uri| ("resources/subscribe", uri));
            let changes: Vec<_> = added
                .chain(following.uris.difference(&uris).map(|uri| ("resources/unsubscribe", uri)))
                .collect();
            for (method, uri) in changes {
                let _ = tokio::time::timeout(
                    ACKNOWLEDGEMENT,
                    self.request(method, |params| params.string("uri", uri)).result(),
                )
                .await;
            }
        } else if (hello.announces || !uris.is_empty())
            && (following.listener.is_none() || following.uris != uris)
        {
            let filter = serde_json::json!({
                "toolsListChanged": true, "promptsListChanged": true, "resourcesListChanged": true, "resourceSubscriptions": uris,
            });
            let (acknowledged, heard) = tokio::sync::oneshot::channel();
            let listener = tokio::spawn(listen(Arc::downgrade(self), filter.to_string(), acknowledged));
            let earlier = following.listener.replace(AbortOnDropHandle::new(listener));
            if !uris.is_empty() {
                let _ = tokio::time::timeout(ACKNOWLEDGEMENT, heard).await;
            }
            drop(earlier);
        }
        following.uris = uris;
    }
}

/// Keeps a `subscriptions/listen` request open. What it brings goes to the inbox by itself.
async fn listen(
    connection: Weak<Connection>,
    filter: String,
    acknowledged: tokio::sync::oneshot::Sender<()>,
) {
    let (mut acknowledged, mut pause) = (Some(acknowledged), Duration::from_millis(250));
    while let Some(connection) = connection.upgrade().filter(|connection| !connection.inbox.is_closed()) {
        let mut exchange = connection
            .request("subscriptions/listen", |params| params.raw("notifications", &filter))
            .detached();
        let inbox = Arc::clone(&connection.inbox);
        // A child acknowledges on the stream that all its messages share, in the order of its requests.
        acknowledged.take_if(|_| connection.is_child());
        drop(connection);
        let mut was_heard = false;
        loop {
            match exchange.next().await {
                Ok(Incoming::Response(Err(_))) => return,
                Ok(Incoming::Response(Ok(_))) | Err(_) => break,
                Ok(_) => (was_heard, _) = (true, acknowledged.take()),
            }
        }
        // Whatever was announced while nobody listened is lost, so look.
        if was_heard && pause < LONGEST_LISTEN_PAUSE {
            inbox.announce_change();
        }
        tokio::time::sleep(pause).await;
        pause = if exchange.lasted() > LONGEST_LISTEN_PAUSE {
            Duration::from_millis(250)
        } else {
            (pause * 2).min(LONGEST_LISTEN_PAUSE)
        };
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.inbox.close(Outage::unknown("its connection was closed"));
    }
}
