//! The long-lived streams: a legacy session's, and a modern client's `subscriptions/listen`.

use super::Gateway;
use super::client::{Client, unavailable};
use super::sessions::Session;
use crate::base::clock::now;
use crate::engine::pipeline::{Admitted, Refusal, SelfDispatching, ServerText};
use crate::engine::registry::{Listing, Registry};
use crate::proxy::downstream::{connections, resources};
use crate::proxy::era::from_server::Notice;
use crate::proxy::era::to_client::Reply;
use crate::proxy::upstream::{Broadcast, Outage, Subscription};
use crate::state::store::Outcome;
use callgate_core::json::{Object, Shared, Value};
use callgate_core::mcp::{self, Request, RpcError, meta};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;
use tokio_util::sync::CancellationToken;

const MOST_PER_CLIENT: usize = 1000;
/// How often a quiet stream checks that its caller's key has not expired.
const RECHECK: Duration = Duration::from_secs(1);
/// Each list's name in a notification, and in a filter.
const LISTS: [(&str, &str); 3] =
    [("tools", "toolsListChanged"), ("prompts", "promptsListChanged"), ("resources", "resourcesListChanged")];

struct Interest<'a> {
    lists: [bool; 3],
    follows: &'a (dyn Fn(&Arc<str>, &ServerText) -> bool + Sync),
    /// The id of the listen request, which tags every message.
    tag: Option<&'a Shared>,
}

pub(super) async fn subscribe(
    gateway: &Gateway,
    client: &Client,
    session: &Session,
    request: &Request,
) -> Result<(), RpcError> {
    let uri = request
        .params
        .value()
        .string("uri")
        .ok_or_else(|| RpcError::invalid_params("params need a string `uri`"))?;
    if session.state.lock().subscriptions.len() >= MOST_PER_CLIENT {
        return Err(too_many());
    }
    let (server, subscription) = subscription(gateway, client, request, &uri).await?;
    let earlier = session.state.lock().subscriptions.insert((server, uri.into_owned()), subscription);
    drop(earlier);
    Ok(())
}

pub(super) async fn session_stream(gateway: &Gateway, client: &Client) -> Reply {
    if let Some(session) = &client.session {
        let stream = session.ended.child_token();
        session.state.lock().stream.replace(stream.clone()).iter().for_each(CancellationToken::cancel);
        let _listening = stream.clone().drop_guard();
        let follows = |server: &Arc<str>, update: &ServerText| {
            session
                .state
                .lock()
                .subscriptions
                .keys()
                .any(|(own, known)| own == server && update.member_starts_with("uri", known))
        };
        let interest = Interest { lists: [true; 3], follows: &follows, tag: None };
        stream.run_until_cancelled(notify(gateway, client, &interest, String::new())).await;
    }
    Reply::ok(String::new())
}

pub(super) async fn listen(gateway: &Gateway, client: &Client, request: &Request) -> Result<Reply, RpcError> {
    let filter = request.params.value().get("notifications").filter(|filter| filter.is_object());
    let filter = filter.ok_or_else(|| RpcError::invalid_params("params need a `notifications` object"))?;
    let uris: Vec<_> = filter
        .get("resourceSubscriptions")
        .into_iter()
        .flat_map(Value::items)
        .filter_map(Value::as_str)
        .collect();
    if uris.len() > MOST_PER_CLIENT {
        return Err(too_many());
    }
    let mut followed = Vec::new();
    for uri in uris {
        followed.extend(
            subscription(gateway, client, request, &uri)
                .await
                .ok()
                .map(|(server, subscription)| (server, uri, subscription)),
        );
    }
    let lists = LISTS.map(|(_, key)| filter.get(key).is_some_and(Value::is_true));
    let accepted_uris = (!followed.is_empty())
        .then(|| serde_json::json!(followed.iter().map(|(_, uri, _)| uri).collect::<Vec<_>>()).to_string());
    let accepted = LISTS
        .iter()
        .zip(lists)
        .fold(Object::new(), |object, ((_, key), wanted)| object.maybe(key, wanted.then_some("true")));
    let accepted = accepted.maybe("resourceSubscriptions", accepted_uris.as_deref()).finish();
    let follows = |server: &Arc<str>, update: &ServerText| {
        followed.iter().any(|(own, known, _)| own == server && update.member_starts_with("uri", known))
    };
    let interest = Interest { lists, follows: &follows, tag: Some(&request.id) };
    let acknowledgement = interest
        .message("notifications/subscriptions/acknowledged", |params| params.raw("notifications", &accepted));
    notify(gateway, client, &interest, acknowledgement).await;
    Ok(client.era.result(&request.id, 64, |result| interest.tagged(result)))
}

async fn subscription(
    gateway: &Gateway,
    client: &Client,
    request: &Request,
    uri: &str,
) -> Result<(Arc<str>, Subscription), RpcError> {
    let server = resources::resource_owner(gateway, client, request, uri).await?;
    let call = super::requests::subscription(client, &server, uri)?;
    let admitted = gateway.pipeline.admit(&call, Default::default(), &SelfDispatching { waits: false }).await;
    let Admitted { permit, mut receipt, .. } = admitted.map_err(|refusal| match refusal {
        Refusal::Denied(reason) | Refusal::Unknown(reason) | Refusal::Held { reason, .. } => {
            super::client::denial(reason)
        }
    })?;
    let subscribing = async {
        connections::connection(gateway, client, &server).await?;
        // Connecting may have found drift.
        permit
            .lapse(&gateway.registry.get(), &client.principal)
            .map_or(Ok(()), |cause| Err(Outage::not_sent(cause)))?;
        let upstream = gateway.upstreams.get(&server).ok_or_else(|| Outage::not_sent("it is not running"))?;
        upstream.subscribe(&client.isolation_key(&upstream)?, permit).await
    };
    let subscribed = subscribing.await;
    receipt.finish(if subscribed.is_ok() { Outcome::Ok } else { Outcome::NotSent });
    subscribed
        .map(|subscription| (Arc::clone(&server), subscription))
        .map_err(|outage| unavailable(&server, &outage))
}

/// Sends `first`, and then what the client asked for, until its key ends or the gateway does.
async fn notify(gateway: &Gateway, client: &Client, interest: &Interest<'_>, first: String) {
    let mut changes = gateway.registry.changes();
    let mut notices = gateway.upstreams.services.notices.subscribe();
    let mut known = client.signatures(&gateway.registry.get());
    let mut is_heard = client.outbox.send(first).await;
    let store = &gateway.pipeline.store;
    let needs_clock = client.principal.expires_at.is_some() || store.shared().is_some();
    while is_heard && !store.is_stale() && gateway.registry.get().keys.still_admit(&client.principal, now()) {
        let messages: Vec<String> = tokio::select! {
            () = gateway.pipeline.draining.cancelled() => return,
            () = tokio::time::sleep(RECHECK), if needs_clock => continue,
            _ = changes.changed() => {
                let earlier = std::mem::replace(&mut known, client.signatures(&gateway.registry.get()));
                (0..LISTS.len()).filter(|&list| earlier[list] != known[list]).filter_map(|list| interest.list_changed(list)).collect()
            }
            heard = notices.recv() => match heard {
                Ok(broadcast) => for_client(gateway, client, interest, broadcast).await.into_iter().collect(),
                Err(_) => continue,
            },
        };
        for message in messages {
            is_heard = client.outbox.send(message).await;
        }
    }
}

async fn for_client(
    gateway: &Gateway,
    client: &Client,
    interest: &Interest<'_>,
    broadcast: Broadcast,
) -> Option<String> {
    let Broadcast { server, key, sole_user, notice } = broadcast;
    client.servers(&gateway.registry.get()).find(|own| own.name == server && own.is_trusted(now()))?;
    client.isolation_key(&*gateway.upstreams.get(&server)?).ok().filter(|own| *own == key)?;
    let (method, text) = match notice {
        Notice::ResourcesChanged => return interest.list_changed(2),
        Notice::ResourceUpdated(text) if (interest.follows)(&server, &text) => {
            ("notifications/resources/updated", text)
        }
        // A shared server's log could tell one caller about another's work.
        Notice::Log(level, text) if sole_user.as_deref() == Some(&client.principal.name) => {
            let chosen = client.session.as_ref()?.state.lock().log_level;
            client.era.wants_log(chosen, level).then_some(("notifications/message", text))?
        }
        _ => return None,
    };
    let tool = format!("{server}.{method}");
    let released = gateway
        .pipeline
        .release_unasked(&client.principal, client.session_name.clone(), &tool, text)
        .await
        .ok()?;
    Some(interest.message(method, |object| object.inside_of(released.json().raw())))
}

impl Interest<'_> {
    fn list_changed(&self, list: usize) -> Option<String> {
        self.lists[list]
            .then(|| self.message(&format!("notifications/{}/list_changed", LISTS[list].0), |params| params))
    }

    fn message(&self, method: &str, params: impl FnOnce(Object) -> Object) -> String {
        mcp::notification(method, |object| self.tagged(params(object)))
    }

    fn tagged(&self, object: Object) -> Object {
        self.tag
            .into_iter()
            .fold(object, |object, id| object.object("_meta", |own| own.raw(meta::SUBSCRIPTION, id.raw())))
    }
}

impl Client {
    /// For each list, a number that changes when what this client would be shown does.
    fn signatures(&self, registry: &Registry) -> [u64; 3] {
        let mut hashers = [(); 3].map(|()| DefaultHasher::new());
        for listing in [Listing::Tools, Listing::Prompts] {
            self.listed(registry, listing)
                .for_each(|item| (&item.published, item.digest).hash(&mut hashers[listing as usize]));
        }
        self.withheld(registry).hash(&mut hashers[0]);
        let with_resources = self
            .servers(registry)
            .filter(|server| server.catalog.offers.resources && server.is_trusted(now()));
        with_resources.for_each(|server| server.name.hash(&mut hashers[2]));
        hashers.map(|hasher| hasher.finish())
    }
}

fn too_many() -> RpcError {
    RpcError::invalid_params(format!("a client may follow at most {MOST_PER_CLIENT} resources"))
}
