//! Sorts what a server sends outside any one request's own stream, and cuts off one that floods.

use super::exchange::Sorted;
use super::{Broadcast, IsolationKey, OnBehalf, Outage, Upstream};
use crate::base::budget::ReplyRoom;
use crate::base::offload;
use crate::base::seal::Masker;
use crate::proxy::era::from_server::{self, Incoming};
use arc_swap::ArcSwapOption;
use callgate_core::json::{Document, Kind, Shared, Value};
use callgate_core::mcp::{Message, RpcError, meta, response};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

const MOST_PER_SECOND: u32 = 20_000;
/// What a call may leave unread before further notifications for it are dropped.
const BACKLOG: usize = 1024;
/// How many of those may be large, and from what size they are.
const LARGE_BACKLOG: (usize, usize) = (4, 64 << 10);
/// For this long, what a server says may still be about a cancelled call.
const LINGERING: Duration = Duration::from_secs(60);
/// Servers ask for roots as they start, and what they get then must not be one caller's.
const STARTING: Duration = Duration::from_secs(1);
/// A server takes up its roots in the background, and never says when it has.
const ROOTS_SETTLING: Duration = Duration::from_millis(300);
/// The members of a result or of parameters are indexed; what they hold is passed on whole.
const INDEXED_LEVELS: usize = 2;
const MASKED_TOKENS: usize = 4;

/// Whose call a request is.
#[derive(Clone, PartialEq)]
pub struct Owner {
    pub principal: Arc<str>,
    pub session: Option<Arc<str>>,
}

struct Waiter {
    owner: Option<Owner>,
    room: Option<Arc<ReplyRoom>>,
    messages: mpsc::Sender<Sorted>,
}

pub struct Inbox {
    pub upstream: Arc<Upstream>,
    pub key: IsolationKey,
    pub closed: CancellationToken,
    cause: OnceLock<Outage>,
    opened: Instant,
    roots: Arc<Mutex<Option<String>>>,
    roots_given_at: OnceLock<Instant>,
    waiters: Mutex<Waiters>,
    /// How often the server has said that its lists changed, and how many of those a probe has followed.
    announced: AtomicU64,
    probed: AtomicU64,
    rate: Mutex<(Instant, u32)>,
    /// The latest tokens that were sent, and what masks them.
    tokens: ArcSwapOption<(Vec<String>, Masker)>,
}

#[derive(Default)]
struct Waiters {
    by_id: BTreeMap<u64, Waiter>,
    /// The first principal to use the connection, and whether another has since.
    users: Option<(Arc<str>, bool)>,
    /// When each principal last gave up a call that the server may still be working on.
    abandoned: BTreeMap<Arc<str>, Instant>,
}

impl Inbox {
    pub fn new(
        upstream: &Arc<Upstream>,
        key: &IsolationKey,
        roots: &Arc<Mutex<Option<String>>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            upstream: Arc::clone(upstream),
            key: key.clone(),
            closed: CancellationToken::new(),
            cause: OnceLock::new(),
            opened: Instant::now(),
            roots: Arc::clone(roots),
            roots_given_at: OnceLock::new(),
            waiters: Mutex::default(),
            announced: AtomicU64::new(0),
            probed: AtomicU64::new(0),
            rate: Mutex::new((Instant::now(), 0)),
            tokens: ArcSwapOption::empty(),
        })
    }

    /// From now on, an echo of this token is masked too.
    pub fn note_token(&self, token: &str) {
        if self.tokens.load().as_ref().is_none_or(|known| !known.0.iter().any(|known| known == token)) {
            self.tokens.rcu(|known| {
                let earlier = known.iter().flat_map(|known| known.0.iter().take(MASKED_TOKENS - 1).cloned());
                let tokens: Vec<_> = [token.to_owned()].into_iter().chain(earlier).collect();
                let masker = Masker::new(&tokens);
                Some(Arc::new((tokens, masker)))
            });
        }
    }

    /// For text that need not be JSON.
    pub fn mask(&self, text: String) -> String {
        self.masked(&text, Masker::mask).unwrap_or(text)
    }

    fn masked(&self, text: &str, mask: fn(&Masker, &str) -> Option<String>) -> Option<String> {
        let masked = mask(&self.upstream.masker, text);
        let tokens = self.tokens.load();
        tokens.as_ref().and_then(|tokens| mask(&tokens.1, masked.as_deref().unwrap_or(text))).or(masked)
    }

    /// Masks credentials in a message's text and reads it.
    pub fn read(&self, text: String) -> Result<Message, Outage> {
        message_in(&self.outline(text)?)
    }

    /// Reads a message or a batch from a stream. Other JSON, such as a log line, holds no message.
    pub fn read_all(&self, text: String) -> Result<Vec<Message>, Outage> {
        let json = self.outline(text)?;
        let is_meant = |value: &Value| value.get("jsonrpc").is_some();
        let messages: Vec<_> = match json.value().kind() {
            Kind::Array => {
                let members = json.value().items().filter(is_meant).take(MOST_PER_SECOND as usize);
                members.map(|member| self.read(member.raw().to_owned())).collect::<Result<_, _>>()?
            }
            _ if is_meant(&json.value()) => vec![message_in(&json)?],
            _ => Vec::new(),
        };
        if messages.is_empty() { self.count().map(|()| messages) } else { Ok(messages) }
    }

    fn outline(&self, text: String) -> Result<Shared, Outage> {
        let size = text.len();
        let read = || {
            let document = Document::outline(text, INDEXED_LEVELS)?;
            self.masked(document.text(), Masker::mask_json)
                .map_or(Ok(document), |masked| Document::outline(masked, INDEXED_LEVELS))
        };
        let has_nothing_to_mask = self.upstream.launch.secrets.is_empty() && self.tokens.load().is_none();
        let document = if has_nothing_to_mask {
            offload::if_very_large(size, read)
        } else {
            offload::if_large(size, read)
        };
        document
            .map(Shared::from)
            .map_err(|error| Outage::unknown(format!("it sent malformed JSON ({error})")))
    }

    /// Counts a message that nobody asked for, and closes the connection past the limit.
    pub fn count(&self) -> Result<(), Outage> {
        let mut rate = self.rate.lock();
        *rate = if rate.0.elapsed() > Duration::from_secs(1) {
            (Instant::now(), 1)
        } else {
            (rate.0, rate.1 + 1)
        };
        if rate.1 > MOST_PER_SECOND {
            self.fail(Outage::unknown(format!(
                "it sent more than {MOST_PER_SECOND} unasked messages in a second"
            )));
            return Err(self.cause());
        }
        Ok(())
    }

    /// Hands a message to the call that it belongs to. Returns an answer, if the server needs one now.
    pub fn deliver(&self, message: Message) -> Option<String> {
        match message {
            Message::Response { id, outcome } => {
                let waiter = id.and_then(|id| {
                    self.waiters.lock().by_id.remove(&id.raw().trim_matches('"').parse().ok()?)
                });
                match waiter {
                    Some(waiter) => {
                        let (Ok(reply) | Err(reply)) = &outcome;
                        let room = waiter.room.map_or(Ok(()), |room| room.try_reserve(reply.raw().len()));
                        let _ = waiter
                            .messages
                            .try_send(room.map(|()| Incoming::Response(outcome)).map_err(Outage::from));
                    }
                    None => _ = self.count(),
                }
                None
            }
            Message::Notification { method, params } => {
                self.count().ok()?;
                let (method, params) = self.take_announcement(method, params)?;
                let token = params
                    .value()
                    .get(meta::PROGRESS)
                    .and_then(|token| token.raw().trim_matches('"').parse().ok());
                let call = if method == "notifications/progress" { Some(token?) } else { self.sole_call() };
                match call {
                    Some(id) => _ = self.hand_over(id, Incoming::Notification { method, params }),
                    None => self.publish(method, params),
                }
                None
            }
            Message::Request(request) => {
                self.count().ok()?;
                let id = request.id.clone();
                let call =
                    self.sole_call().filter(|_| request.method != "roots/list" || self.age() > STARTING);
                let fallback = match request.method.as_str() {
                    "roots/list" => response(id.raw(), 16, |result| result.raw("roots", "[]")),
                    _ => {
                        RpcError::new(RpcError::INTERNAL, "the gateway cannot tell which client this is for")
                            .to_response(id.raw())
                    }
                };
                self.own_answer(&request).or_else(|| {
                    (!call.is_some_and(|call| self.hand_over(call, Incoming::Request(request))))
                        .then_some(fallback)
                })
            }
        }
    }

    /// The answer to a request that needs no client.
    pub fn own_answer(&self, request: &callgate_core::mcp::Request) -> Option<String> {
        let result = match request.method.as_str() {
            "ping" => "{}".to_owned(),
            "roots/list" => {
                let roots = self.roots.lock().clone()?;
                self.roots_given_at.get_or_init(Instant::now);
                roots
            }
            _ => return None,
        };
        Some(format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, request.id.raw()))
    }

    /// Until then a call could reach the folders in the server's arguments, which its roots replace.
    pub async fn let_roots_settle(&self) {
        if let Some(given) = self.roots_given_at.get() {
            tokio::time::sleep(ROOTS_SETTLING.saturating_sub(given.elapsed())).await;
        }
    }

    /// Deals with a notification that is about the server as a whole, or gives it back.
    pub fn take_announcement(&self, method: String, params: Shared) -> Option<(String, Shared)> {
        match method.as_str() {
            "notifications/tools/list_changed" | "notifications/prompts/list_changed" => {
                self.announce_change()
            }
            "notifications/resources/list_changed" | "notifications/resources/updated" => {
                self.publish(method, params)
            }
            "notifications/progress" | "notifications/message" | "notifications/elicitation/complete" => {
                return Some((method, params));
            }
            _ => {}
        }
        None
    }

    /// Calls wait from now until a probe has looked.
    pub fn announce_change(&self) {
        self.announced.fetch_add(1, Ordering::AcqRel);
        self.upstream.probe_wanted.notify_one();
    }

    pub fn announcements(&self) -> u64 {
        self.announced.load(Ordering::Acquire)
    }

    pub fn mark_probed(&self, announcements: u64) {
        self.probed.store(announcements, Ordering::Release);
    }

    pub fn needs_probe(&self) -> bool {
        self.probed.load(Ordering::Acquire) != self.announcements()
    }

    pub fn wait_for(&self, id: u64, client: Option<&OnBehalf>) -> mpsc::Receiver<Sorted> {
        let owner = client.map(|client| client.owner.clone());
        let room = client.map(|client| Arc::clone(&client.room));
        let (messages, receiver) = mpsc::channel(BACKLOG);
        let mut waiters = self.waiters.lock();
        if let Some(owner) = &owner {
            let (first, others) = waiters.users.get_or_insert_with(|| (Arc::clone(&owner.principal), false));
            *others |= *first != owner.principal;
        }
        if !self.is_closed() {
            waiters.by_id.insert(id, Waiter { owner, room, messages });
        }
        receiver
    }

    pub fn forget(&self, id: u64) {
        let mut waiters = self.waiters.lock();
        waiters.abandoned.retain(|_, at| at.elapsed() < LINGERING);
        if let Some(owner) = waiters.by_id.remove(&id).and_then(|waiter| waiter.owner) {
            waiters.abandoned.insert(owner.principal, Instant::now());
        }
    }

    pub fn is_busy(&self) -> bool {
        self.waiters.lock().by_id.values().any(|waiter| waiter.owner.is_some())
    }

    /// Takes no more requests. Those that wait on this inbox alone fail with the cause.
    pub fn close(&self, cause: Outage) {
        if self.cause.set(cause).is_ok() {
            self.closed.cancel();
            self.waiters.lock().by_id.clear();
        }
    }

    /// Closes, and asks for the probe that will connect anew.
    pub fn fail(&self, cause: Outage) {
        if !self.is_closed() {
            self.close(cause);
            self.upstream.probe_wanted.notify_one();
        }
    }

    pub fn is_closed(&self) -> bool {
        self.cause.get().is_some()
    }

    pub fn cause(&self) -> Outage {
        self.cause.get().cloned().unwrap_or_else(|| Outage::unknown("its connection ended"))
    }

    pub fn age(&self) -> Duration {
        self.opened.elapsed()
    }

    /// The newest call under way, provided that all of them are one client's.
    fn sole_call(&self) -> Option<u64> {
        let waiters = self.waiters.lock();
        let mut calls =
            waiters.by_id.iter().rev().filter_map(|(id, waiter)| Some((*id, waiter.owner.as_ref()?)));
        let (newest, owner) = calls.next()?;
        let lingers = |(principal, at): (&Arc<str>, &Instant)| {
            *principal != owner.principal && at.elapsed() < LINGERING
        };
        (calls.all(|(_, other)| other == owner) && !waiters.abandoned.iter().any(lingers)).then_some(newest)
    }

    /// Always leaves room for the call's response.
    fn hand_over(&self, id: u64, incoming: Incoming) -> bool {
        let size = match &incoming {
            Incoming::Notification { params, .. } => params.raw().len(),
            Incoming::Request(request) => request.params.raw().len(),
            Incoming::Response(_) => 0,
        };
        let reserved = if size > LARGE_BACKLOG.1 { BACKLOG - LARGE_BACKLOG.0 } else { 1 };
        self.waiters.lock().by_id.get(&id).is_some_and(|waiter| {
            waiter.messages.capacity() > reserved && waiter.messages.try_send(Ok(incoming)).is_ok()
        })
    }

    fn publish(&self, method: String, params: Shared) {
        // Hundreds wait for the slowest listener, and they are no one caller's to pay for.
        let params = Some(params.value()).filter(|params| params.raw().len() <= LARGE_BACKLOG.1);
        let Some(notice) = params.and_then(|params| from_server::notice(&method, params)) else { return };
        let sole_user =
            self.waiters.lock().users.clone().and_then(|(first, others)| (!others).then_some(first));
        let server = Arc::clone(&self.upstream.name);
        let _ = self.upstream.services.notices.send(Broadcast {
            server,
            key: self.key.clone(),
            sole_user,
            notice,
        });
    }
}

fn message_in(json: &Shared) -> Result<Message, Outage> {
    Message::read(json).map_err(|_| Outage::unknown("it sent JSON that is no JSON-RPC message"))
}
