//! The long-lived streams: a legacy session's, and a modern client's `subscriptions/listen`.

use super::Gateway;
use super::client::{Client, Reply, unavailable};
use super::sessions::Session;
use crate::base::clock::now;
use crate::engine::registry::{Listing, Registry};
use crate::proxy::upstream::{Notice, Subscription};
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
    follows: &'a (dyn Fn(&Arc<str>, &str) -> bool + Sync),
    /// The id of the listen request, which tags every message.
    tag: Option<&'a Shared>,
}

impl Gateway {
    pub(super) async fn subscribe(
        &self,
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
        let (server, subscription) = self.subscription(client, request, &uri).await?;
        let earlier = session.state.lock().subscriptions.insert((server, uri.into_owned()), subscription);
        drop(earlier);
        Ok(())
    }

    pub(super) async fn session_stream(&self, client: &Client) -> Reply {
        if let Some(session) = &client.session {
            let stream = session.ended.child_token();
            session.state.lock().stream.replace(stream.clone()).iter().for_each(CancellationToken::cancel);
            let _listening = stream.clone().drop_guard();
            let follows = |server: &Arc<str>, uri: &str| {
                session
                    .state
                    .lock()
                    .subscriptions
                    .keys()
                    .any(|(own, known)| own == server && uri.starts_with(known))
            };
            let interest = Interest { lists: [true; 3], follows: &follows, tag: None };
            stream.run_until_cancelled(self.notify(client, &interest, String::new())).await;
        }
        Reply::ok(String::new())
    }

    pub(super) async fn listen(&self, client: &Client, request: &Request) -> Result<Reply, RpcError> {
        let filter = request.params.value().get("notifications").filter(|filter| filter.is_object());
        let filter =
            filter.ok_or_else(|| RpcError::invalid_params("params need a `notifications` object"))?;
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
                self.subscription(client, request, &uri)
                    .await
                    .ok()
                    .map(|(server, subscription)| (server, uri, subscription)),
            );
        }
        let lists = LISTS.map(|(_, key)| filter.get(key).is_some_and(Value::is_true));
        let accepted_uris = (!followed.is_empty()).then(|| {
            serde_json::json!(followed.iter().map(|(_, uri, _)| uri).collect::<Vec<_>>()).to_string()
        });
        let accepted = LISTS
            .iter()
            .zip(lists)
            .fold(Object::new(), |object, ((_, key), wanted)| object.maybe(key, wanted.then_some("true")));
        let accepted = accepted.maybe("resourceSubscriptions", accepted_uris.as_deref()).finish();
        let follows = |server: &Arc<str>, uri: &str| {
            followed.iter().any(|(own, known, _)| own == server && uri.starts_with(&**known))
        };
        let interest = Interest { lists, follows: &follows, tag: Some(&request.id) };
        let acknowledgement = interest.message("notifications/subscriptions/acknowledged", |params| {
            params.raw("notifications", &accepted)
        });
        self.notify(client, &interest, acknowledgement).await;
        Ok(client.result(&request.id, 64, |result| interest.tagged(result)))
    }

    async fn subscription(
        &self,
        client: &Client,
        request: &Request,
        uri: &str,
    ) -> Result<(Arc<str>, Subscription), RpcError> {
        let server = self.trusted_owner(client, request, uri).await?;
        let subscribing = async {
            self.connection(client, &server).await?;
            let upstream = self
                .upstreams
                .get(&server)
                .ok_or_else(|| crate::proxy::upstream::Outage::not_sent("it is not running"))?;
            upstream.subscribe(&client.isolation_key(&upstream)?, uri).await
        };
        subscribing
            .await
            .map(|subscription| (Arc::clone(&server), subscription))
            .map_err(|outage| unavailable(&server, &outage))
    }

    /// Sends `first`, and then what the client asked for, until its key ends or the gateway does.
    async fn notify(&self, client: &Client, interest: &Interest<'_>, first: String) {
        let (mut changes, mut notices) =
            (self.registry.changes(), self.upstreams.services.notices.subscribe());
        let mut known = client.signatures(&self.registry.get());
        let mut is_heard = client.outbox.send(first).await;
        let store = &self.pipeline.store;
        let needs_clock = client.principal.expires_at.is_some() || store.shared().is_some();
        while is_heard && !store.is_stale() && self.registry.get().keys.still_admit(&client.principal, now())
        {
            let messages: Vec<String> = tokio::select! {
                () = self.pipeline.draining.cancelled() => return,
                () = tokio::time::sleep(RECHECK), if needs_clock => continue,
                _ = changes.changed() => {
                    let earlier = std::mem::replace(&mut known, client.signatures(&self.registry.get()));
                    (0..LISTS.len()).filter(|&list| earlier[list] != known[list]).filter_map(|list| interest.list_changed(list)).collect()
                }
                notice = notices.recv() => notice.ok().and_then(|notice| self.for_client(client, interest, &notice)).into_iter().collect(),
            };
            for message in messages {
                is_heard = client.outbox.send(message).await;
            }
        }
    }

    fn for_client(&self, client: &Client, interest: &Interest, notice: &Notice) -> Option<String> {
        let registry = self.registry.get();
        client.servers(&registry).find(|server| server.name == notice.server && server.is_trusted(now()))?;
        client.isolation_key(&*self.upstreams.get(&notice.server)?).ok().filter(|key| *key == notice.key)?;
        let params = notice.params.value();
        match notice.method.as_str() {
            "notifications/resources/list_changed" => interest.list_changed(2),
            "notifications/resources/updated" => {
                params.string("uri").filter(|uri| (interest.follows)(&notice.server, uri))?;
                Some(interest.message(&notice.method, |object| object.copy(params, &["_meta"])))
            }
            // A shared server's log could tell one caller about another's work.
            "notifications/message" if notice.sole_user.as_deref() == Some(&client.principal.name) => {
                let log_level = client.session.as_ref()?.state.lock().log_level;
                Client { log_level, ..client.clone() }
                    .wants_log(params)
                    .then(|| interest.message(&notice.method, |object| object.inside_of(params.raw())))
            }
            _ => None,
        }
    }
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
