//! One session with a server, in either era, over any transport.

use super::exchange::Exchange;
use super::http::HttpWire;
use super::inbox::{Inbox, Owner};
use super::{Listed, Outage};
use crate::base::budget::ReplyRoom;
use crate::base::egress::Outbound;
use crate::base::offload;
use crate::base::traces::TRACEPARENT;
use crate::engine::pipeline::Permit;
use crate::proxy::era::Era;
use crate::proxy::era::from_client::Envelope;
use crate::proxy::era::from_server::Incoming;
use crate::proxy::era::to_server::{OutgoingCall, RequestMeta, RequestText};
use arc_swap::ArcSwapOption;
use callgate_core::baseline::Definitions;
use callgate_core::json::{Object, Shared};
use callgate_core::mcp::{self, ClientFeature, LogLevel, Offers, Revision};
use hyper::header::{HeaderName, HeaderValue};
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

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
pub struct OnBehalf {
    pub owner: Owner,
    pub envelope: Envelope,
    pub room: Arc<ReplyRoom>,
}

struct Outgoing<'a> {
    method: &'static str,
    /// Roughly, of its parameters.
    size: usize,
    client: Option<&'a OnBehalf>,
    metadata: Option<&'a Shared>,
    mirrored: Vec<(HeaderName, HeaderValue)>,
    /// What its parameters leave a gap for.
    uncopied: Option<&'a Shared>,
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

    pub fn era(&self) -> Era {
        self.hello.get().map_or(Era::MODERN, |hello| Era(hello.revision))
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
        client: &OnBehalf,
    ) -> Result<Exchange, Outage> {
        if client.envelope.log_level.is_some() {
            Box::pin(self.lower_log_level(client.envelope.log_level)).await;
        }
        let call = OutgoingCall::new(self.era(), &permit, state)
            .ok_or_else(|| Outage::not_sent("the call is for no server"))?;
        let request = Outgoing {
            method: call.method(),
            size: call.size(),
            client: Some(client),
            metadata: permit.metadata(),
            mirrored: if self.is_child() { Vec::new() } else { call.mirrored_headers() },
            uncopied: call.uncopied(),
        };
        let exchange = offload::if_large(request.size, || self.start(request, |params| call.params(params)));
        Ok(exchange.holding(permit))
    }

    /// Makes a request whose text is all the gateway's own.
    pub(super) fn request(
        self: &Arc<Self>,
        method: &'static str,
        params: impl FnOnce(Object) -> Object,
    ) -> Exchange {
        self.request_for(None, method, params)
    }

    pub(super) fn request_for(
        self: &Arc<Self>,
        client: Option<&OnBehalf>,
        method: &'static str,
        params: impl FnOnce(Object) -> Object,
    ) -> Exchange {
        self.start(
            Outgoing { method, size: 0, client, metadata: None, mirrored: Vec::new(), uncopied: None },
            params,
        )
    }

    fn start(self: &Arc<Self>, request: Outgoing, params: impl FnOnce(Object) -> Object) -> Exchange {
        let Outgoing { method, size, client, metadata, mirrored, uncopied } = request;
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let era = if method == "initialize" { Era::LEGACY } else { self.era() };
        let envelope = client.map(|client| client.envelope);
        let meta =
            RequestMeta { id, envelope, judged: metadata, features: &|feature| self.may_offer(feature) };
        let mut gap = 0;
        let size = size - uncopied.map_or(0, |arguments| arguments.raw().len());
        let text = mcp::request(id, method, size + 384, |object| {
            let object = params(object);
            gap = object.bytes_so_far();
            era.with_meta(object, meta)
        });
        let text = RequestText { text, uncopied: uncopied.map(|arguments| (gap, arguments.clone())) };
        let headers = |mut outbound: Outbound| {
            outbound.headers.extend(era.request_headers(method).chain(mirrored));
            match envelope.and_then(|envelope| envelope.traceparent) {
                Some(parent) => outbound.with(TRACEPARENT, &parent.to_string()),
                None => outbound,
            }
        };
        Exchange::start(self, id, client, era, text, headers)
    }

    pub(super) fn may_offer(&self, feature: ClientFeature) -> bool {
        self.inbox.upstream.launch.client_features.contains(&feature)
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
            self.hello.get().is_some_and(|hello| hello.offers.logging && Era(hello.revision).has_sessions());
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
        let mut following = self.following.lock().await;
        let uris = wanted();
        let Some(hello) = self.hello.get() else { return };
        if Era(hello.revision).has_sessions() {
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
    let mut acknowledged = Some(acknowledged);
    let mut pause = Duration::from_millis(250);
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
