//! Answers JSON with JSON, and turns to an event stream only once there is something to send
//! before the response.

use crate::base::budget::{Budgets, Lease, ReplyRoom};
use crate::base::listener::{self, Response};
use crate::proxy::era::to_client::Reply;
use bytes::Bytes;
use callgate_core::json::{Shared, on_one_line};
use futures_util::future::BoxFuture;
use futures_util::task::AtomicWaker;
use http_body_util::{BodyExt, Either};
use hyper::StatusCode;
use hyper::body::Frame;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// A client that has left this much unread is sent nothing more before its response.
const MOST_UNREAD_BYTES: usize = 8 << 20;

/// Messages for a client, ahead of its response.
pub struct Outbox {
    budgets: Arc<Budgets>,
    /// The memory of the request and its replies, which counts until the answer has been written.
    leases: Mutex<Leases>,
    queue: Mutex<Queue>,
    reader: AtomicWaker,
    taken: tokio::sync::Notify,
    takes_streams: bool,
    /// In the legacy era, a disconnect does not cancel a call that has been sent. A batch has several.
    sent_calls: AtomicUsize,
    is_orphaned: AtomicBool,
}

#[derive(Default)]
struct Leases {
    request: Option<Lease>,
    replies: Vec<Arc<ReplyRoom>>,
}

/// Text on its way to the socket.
struct Unwritten<T> {
    text: T,
    _outbox: Arc<Outbox>,
}

impl AsRef<[u8]> for Unwritten<String> {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

impl AsRef<[u8]> for Unwritten<Shared> {
    fn as_ref(&self) -> &[u8] {
        self.text.raw().as_bytes()
    }
}

/// While one exists, the work behind an answer goes on without its client.
pub struct SentCall(Arc<Outbox>);

impl Drop for SentCall {
    fn drop(&mut self) {
        self.0.sent_calls.fetch_sub(1, Ordering::Relaxed);
    }
}

#[derive(Default)]
struct Queue {
    messages: VecDeque<String>,
    bytes: usize,
    is_finished: bool,
}

impl Outbox {
    pub fn new(budgets: &Arc<Budgets>, takes_streams: bool) -> Arc<Self> {
        Arc::new(Self {
            budgets: Arc::clone(budgets),
            leases: Mutex::default(),
            queue: Mutex::default(),
            reader: AtomicWaker::new(),
            taken: tokio::sync::Notify::new(),
            takes_streams,
            sent_calls: AtomicUsize::new(0),
            is_orphaned: AtomicBool::new(false),
        })
    }

    pub fn keep_for_request(&self, lease: Option<Lease>) {
        self.leases.lock().request = lease;
    }

    pub fn reply_room(&self, caller: &Arc<str>) -> Arc<ReplyRoom> {
        let room = ReplyRoom::new(&self.budgets, caller);
        self.leases.lock().replies.push(Arc::clone(&room));
        room
    }

    fn bytes(self: &Arc<Self>, text: String) -> Bytes {
        Bytes::from_owner(Unwritten { text, _outbox: Arc::clone(self) })
    }

    fn as_json(self: &Arc<Self>, Reply { status, text, uncopied }: Reply) -> Response {
        let Some(result) = uncopied else { return listener::json(status, self.bytes(text)) };
        let result = Bytes::from_owner(Unwritten { text: result, _outbox: Arc::clone(self) });
        listener::json_in_pieces(status, [text.into(), result, "}".into()])
    }

    /// False if nobody will read it.
    pub fn push(&self, message: String) -> bool {
        let mut queue = self.queue.lock();
        let is_heard = self.takes_streams && !self.is_orphaned() && queue.bytes < MOST_UNREAD_BYTES;
        if is_heard {
            queue.bytes += message.len();
            queue.messages.push_back(message);
            self.reader.wake();
        }
        is_heard
    }

    /// Pushes, and lets the message out before more is made.
    pub async fn send(&self, message: String) -> bool {
        let taken = self.taken.notified();
        let is_heard = self.push(message);
        if is_heard {
            taken.await;
        }
        is_heard
    }

    pub fn outlive_client(self: &Arc<Self>) -> SentCall {
        self.sent_calls.fetch_add(1, Ordering::Relaxed);
        SentCall(Arc::clone(self))
    }

    fn outlives_client(&self) -> bool {
        self.sent_calls.load(Ordering::Relaxed) > 0
    }

    pub fn is_orphaned(&self) -> bool {
        self.is_orphaned.load(Ordering::Relaxed)
    }

    fn is_empty(&self) -> bool {
        self.queue.lock().messages.is_empty()
    }

    fn finish(&self, reply: Reply) {
        let text = reply.into_text();
        let mut queue = self.queue.lock();
        queue.bytes += text.len();
        queue.messages.extend(Some(text).filter(|text| !text.is_empty()));
        queue.is_finished = true;
        self.reader.wake();
    }

    fn poll_take(&self, context: &Context) -> Poll<Option<String>> {
        self.reader.register(context.waker());
        let mut queue = self.queue.lock();
        let Some(message) = queue.messages.pop_front() else {
            return if queue.is_finished { Poll::Ready(None) } else { Poll::Pending };
        };
        queue.bytes -= message.len();
        self.taken.notify_waiters();
        Poll::Ready(Some(message))
    }

    /// Notes that the client has gone, and says whether the work goes on without it.
    fn abandon(&self) -> bool {
        self.is_orphaned.store(true, Ordering::Relaxed);
        self.taken.notify_waiters();
        self.outlives_client()
    }
}

/// Work that its connection's own task polls, which spares a plain call any other task.
struct Answering {
    work: Option<BoxFuture<'static, Reply>>,
    outbox: Arc<Outbox>,
}

impl Answering {
    fn poll_work(&mut self, context: &mut Context) -> Option<Reply> {
        let Poll::Ready(reply) = self.work.as_mut()?.as_mut().poll(context) else { return None };
        self.work = None;
        Some(reply)
    }
}

impl Drop for Answering {
    fn drop(&mut self) {
        if let Some(work) = self.work.take().filter(|_| self.outbox.abandon())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(work);
        }
    }
}

pub async fn answer(outbox: Arc<Outbox>, work: BoxFuture<'static, Reply>) -> Response {
    let mut answering = Answering { work: Some(work), outbox };
    let early = std::future::poll_fn(|context| match answering.poll_work(context) {
        None if answering.outbox.is_empty() => Poll::Pending,
        reply => Poll::Ready(reply),
    });
    match early.await {
        Some(reply) if !reply.text.is_empty() && answering.outbox.is_empty() => {
            return answering.outbox.as_json(reply);
        }
        Some(reply) => answering.outbox.finish(reply),
        None => {}
    }
    // A body is polled only while its client reads, and stalled work could hold a lock that all need.
    let task = answering.work.take().map(|work| {
        let outbox = Arc::clone(&answering.outbox);
        tokio::spawn(async move { outbox.finish(work.await) }).abort_handle()
    });
    let events = Events {
        outbox: Arc::clone(&answering.outbox),
        task,
        quiet: Box::pin(tokio::time::sleep(KEEP_ALIVE)),
    };
    let response = listener::respond(StatusCode::OK, "text/event-stream", "")
        .map(|_| Either::Right(events.boxed_unsync()));
    listener::with_header(
        listener::with_header(response, "cache-control", "no-cache"),
        "x-accel-buffering",
        "no",
    )
}

struct Events {
    outbox: Arc<Outbox>,
    task: Option<tokio::task::AbortHandle>,
    quiet: Pin<Box<tokio::time::Sleep>>,
}

impl Drop for Events {
    fn drop(&mut self) {
        if !self.outbox.abandon() {
            self.task.iter().for_each(tokio::task::AbortHandle::abort);
        }
    }
}

impl hyper::body::Body for Events {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let text = match self.outbox.poll_take(context) {
            Poll::Ready(Some(message)) if !message.is_empty() => {
                ["event: message\ndata: ", &on_one_line(message, ""), "\n\n"].concat()
            }
            // An empty message only opens the stream.
            Poll::Ready(Some(_)) => ":\n\n".to_owned(),
            Poll::Ready(None) => return Poll::Ready(None),
            Poll::Pending => {
                std::task::ready!(self.quiet.as_mut().poll(context));
                self.quiet.as_mut().reset(tokio::time::Instant::now() + KEEP_ALIVE);
                ":\n\n".to_owned()
            }
        };
        Poll::Ready(Some(Ok(Frame::data(self.outbox.bytes(text)))))
    }
}
