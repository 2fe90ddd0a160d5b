//! Every method that a client may use. Any other is refused.

use super::Gateway;
use super::client::{Client, Reply};
use super::sessions::Session;
use crate::engine::pipeline::Operation;
use crate::engine::registry::Listing;
use crate::proxy::upstream::Plain;
use callgate_core::json::Shared;
use callgate_core::mcp::{self, ClientFeature, LogLevel, Message, Request, RpcError};
use tokio::sync::oneshot;

/// The id under which a request is tracked, or a question waits, until this is dropped.
struct Tracked<'a, F: FnMut(&Session)>(&'a Session, F);

impl<F: FnMut(&Session)> Drop for Tracked<'_, F> {
    fn drop(&mut self) {
        self.1(self.0);
    }
}

impl Gateway {
    /// Answers a request, unless its client cancels it or ends its session first.
    pub(super) async fn answer(&self, client: &Client, request: &Request) -> Reply {
        let Some(session) = &client.session else { return self.by_method(client, request).await };
        let (canceller, cancelled) = oneshot::channel();
        if let std::collections::hash_map::Entry::Vacant(slot) =
            session.state.lock().cancellers.entry(request.id.raw().to_owned())
        {
            slot.insert(canceller);
        } else {
            // A client that reuses an id cannot name either request, but both are answered.
            drop(cancelled);
            return Box::pin(self.by_method(client, request)).await;
        }
        let _tracked =
            Tracked(session, |session| _ = session.state.lock().cancellers.remove(request.id.raw()));
        tokio::select! {
            biased;
            _ = cancelled => Reply::ok(String::new()),
            reply = self.by_method(client, request) => reply,
        }
    }

    async fn by_method(&self, client: &Client, request: &Request) -> Reply {
        let answered = match request.method.as_str() {
            "tools/call" => self.judged(client, request, Operation::CallTool).await,
            _ => Box::pin(self.by_rarer_method(client, request)).await,
        };
        answered.unwrap_or_else(|error| client.error(&request.id, &error))
    }

    async fn by_rarer_method(&self, client: &Client, request: &Request) -> Result<Reply, RpcError> {
        let done = || Ok(client.result(&request.id, 0, |result| result));
        match (request.method.as_str(), &client.session) {
            ("prompts/get", _) => Box::pin(self.judged(client, request, Operation::GetPrompt)).await,
            ("resources/read", _) => Box::pin(self.judged(client, request, Operation::ReadResource)).await,
            _ if self.pipeline.store.is_stale() => Err(super::client::stale()),
            ("tools/list", _) => self.list(client, request, Listing::Tools).await,
            ("prompts/list", _) => self.list(client, request, Listing::Prompts).await,
            ("resources/list", _) => self.list_resources(client, request, Plain::ListResources).await,
            ("resources/templates/list", _) => {
                self.list_resources(client, request, Plain::ListTemplates).await
            }
            ("completion/complete", _) => self.complete(client, request).await,
            ("server/discover", None) if self.needs_session_for_roots(client).await => {
                Err(RpcError::method_not_found())
            }
            ("server/discover", None) => Ok(self.greeting(client, request).await),
            ("subscriptions/listen", None) => self.listen(client, request).await,
            ("ping", Some(_)) => done(),
            ("initialize", Some(_)) => {
                Err(RpcError::new(RpcError::INVALID_REQUEST, "initialize cannot be part of a batch"))
            }
            ("logging/setLevel", Some(session)) => {
                let level = request.params.value().string("level").and_then(|level| LogLevel::parse(&level));
                session.state.lock().log_level =
                    Some(level.ok_or_else(|| RpcError::invalid_params("there is no such log level"))?);
                done()
            }
            ("resources/subscribe", Some(session)) => {
                self.subscribe(client, session, request).await.and_then(|()| done())
            }
            ("resources/unsubscribe", Some(session)) => {
                let uri = request.params.value().string("uri").unwrap_or_default();
                session.state.lock().subscriptions.retain(|(_, subscribed), _| *subscribed != uri);
                done()
            }
            _ => Err(RpcError::method_not_found()),
        }
    }

    /// Takes a legacy client's notification or response. None goes on to a server as it is.
    pub(super) fn hear(&self, client: &Client, message: Message) {
        let Some(mut state) = client.session.as_ref().map(|session| session.state.lock()) else { return };
        match message {
            Message::Notification { method, params } if method == "notifications/cancelled" => {
                drop(params.value().get("requestId").and_then(|id| state.cancellers.remove(id.raw())));
            }
            Message::Notification { method, .. } if method == "notifications/roots/list_changed" => {
                state.roots = None
            }
            Message::Response { id: Some(id), outcome } => {
                let question =
                    id.raw().trim_matches('"').parse().ok().and_then(|id| state.questions.remove(&id));
                question
                    .into_iter()
                    .zip([outcome])
                    .for_each(|(question, outcome)| _ = question.send(outcome));
            }
            _ => {}
        }
    }
}

impl Client {
    /// Puts a server's question to a legacy client, on the stream of the request that caused it.
    pub(super) async fn ask(&self, method: &str, params: Shared) -> Result<Shared, RpcError> {
        let is_able = ClientFeature::of_method(method).is_some_and(|feature| self.can(feature));
        let session = self.session.as_deref().filter(|_| is_able).ok_or_else(|| unable(method))?;
        let (question, answer) = oneshot::channel();
        let id = {
            let mut state = session.state.lock();
            state.last_question += 1;
            let id = state.last_question;
            state.questions.insert(id, question);
            id
        };
        let _tracked = Tracked(session, |session| _ = session.state.lock().questions.remove(&id));
        let gone = || RpcError::new(RpcError::INTERNAL, "the client is no longer listening");
        if !self
            .outbox
            .send(mcp::request(id, method, params.raw().len(), |object| object.inside_of(params.raw())))
            .await
        {
            return Err(gone());
        }
        answer.await.map_err(|_| gone())?.map_err(|error| {
            RpcError::new(RpcError::read(error.value()).code, "the client declined the request")
        })
    }
}

pub fn unable(method: &str) -> RpcError {
    match ClientFeature::of_method(method) {
        Some(feature) => RpcError::new(
            RpcError::METHOD_NOT_FOUND,
            format!("the client does not support {}", feature.name()),
        ),
        None => RpcError::method_not_found(),
    }
}
