//! Every method that a client may use. Any other is refused.

use super::client::Client;
use super::sessions::Session;
use super::{Gateway, requests};
use crate::engine::pipeline::Operation;
use crate::engine::registry::Listing;
use crate::proxy::downstream::{connections, lists, resources, subscriptions};
use crate::proxy::era::to_client::Reply;
use crate::proxy::upstream::ResourceList;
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

/// Answers a request, unless its client cancels it or ends its session first.
pub(super) async fn answer(gateway: &Gateway, client: &Client, request: &Request) -> Reply {
    let Some(session) = &client.session else { return by_method(gateway, client, request).await };
    let (canceller, cancelled) = oneshot::channel();
    if let std::collections::hash_map::Entry::Vacant(slot) =
        session.state.lock().cancellers.entry(request.id.raw().to_owned())
    {
        slot.insert(canceller);
    } else {
        // A client that reuses an id cannot name either request, but both are answered.
        drop(cancelled);
        return Box::pin(by_method(gateway, client, request)).await;
    }
    let _tracked = Tracked(session, |session| _ = session.state.lock().cancellers.remove(request.id.raw()));
    tokio::select! {
        biased;
        _ = cancelled => Reply::ok(String::new()),
        reply = by_method(gateway, client, request) => reply,
    }
}

async fn by_method(gateway: &Gateway, client: &Client, request: &Request) -> Reply {
    let answered = match request.method.as_str() {
        // It lasts, and asks nothing of a server meanwhile.
        "subscriptions/listen" | "ping" => Box::pin(by_rarer_method(gateway, client, request)).await,
        method => match gateway.pipeline.budgets.lease_call(&client.principal.name).await {
            Ok(_in_flight) if method == "tools/call" => {
                requests::judged(gateway, client, request, Operation::CallTool).await
            }
            Ok(_in_flight) => Box::pin(by_rarer_method(gateway, client, request)).await,
            Err(refusal) => Err(super::client::denial(refusal)),
        },
    };
    answered.unwrap_or_else(|error| client.era.error(&request.id, &error))
}

async fn by_rarer_method(gateway: &Gateway, client: &Client, request: &Request) -> Result<Reply, RpcError> {
    let done = || Ok(client.era.result(&request.id, 0, |result| result));
    match (request.method.as_str(), &client.session) {
        ("prompts/get", _) => {
            Box::pin(requests::judged(gateway, client, request, Operation::GetPrompt)).await
        }
        ("resources/read", _) => {
            Box::pin(requests::judged(gateway, client, request, Operation::ReadResource)).await
        }
        _ if gateway.pipeline.store.is_stale() => Err(super::client::stale()),
        ("tools/list", _) => lists::list(gateway, client, request, Listing::Tools).await,
        ("prompts/list", _) => lists::list(gateway, client, request, Listing::Prompts).await,
        ("resources/list", _) => {
            resources::list_resources(gateway, client, request, ResourceList::Resources).await
        }
        ("resources/templates/list", _) => {
            resources::list_resources(gateway, client, request, ResourceList::Templates).await
        }
        ("completion/complete", _) => requests::complete(gateway, client, request).await,
        ("server/discover", None) if connections::needs_session_for_roots(gateway, client).await => {
            Err(RpcError::method_not_found())
        }
        ("server/discover", None) => Ok(lists::greeting(gateway, client, request).await),
        ("subscriptions/listen", None) => subscriptions::listen(gateway, client, request).await,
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
            subscriptions::subscribe(gateway, client, session, request).await.and_then(|()| done())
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
pub(super) fn hear(client: &Client, message: Message) {
    let Some(mut state) = client.session.as_ref().map(|session| session.state.lock()) else { return };
    match message {
        Message::Notification { method, params } if method == "notifications/cancelled" => {
            drop(params.value().get("requestId").and_then(|id| state.cancellers.remove(id.raw())));
        }
        Message::Notification { method, .. } if method == "notifications/roots/list_changed" => {
            state.roots = None
        }
        Message::Response { id: Some(id), outcome } => {
            let question = id.raw().trim_matches('"').parse().ok().and_then(|id| state.questions.remove(&id));
            question.into_iter().zip([outcome]).for_each(|(question, outcome)| _ = question.send(outcome));
        }
        _ => {}
    }
}

/// Puts a server's question to a legacy client, on the stream of the request that caused it.
pub(super) async fn ask(client: &Client, feature: ClientFeature, params: Shared) -> Result<Shared, RpcError> {
    let method = feature.method();
    let session = client.session.as_deref().filter(|_| client.can(feature)).ok_or_else(|| unable(feature))?;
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
    if !client
        .outbox
        .send(mcp::request(id, method, params.raw().len(), |object| object.inside_of(params.raw())))
        .await
    {
        return Err(gone());
    }
    answer.await.map_err(|_| gone())?.map_err(|error| {
        // Only the codes that the protocol defines, so that the number says nothing more.
        let code = Some(RpcError::read(error.value()).code)
            .filter(|code| *code == -1 || (-32700..=-32000).contains(code));
        RpcError::new(code.unwrap_or(RpcError::INTERNAL), "the client declined the request")
    })
}

pub fn unable(feature: ClientFeature) -> RpcError {
    RpcError::new(RpcError::METHOD_NOT_FOUND, format!("the client does not support {}", feature.name()))
}
