//! Resources and completions. They are not pinned, so they come live from trusted servers, and an
//! entry whose text would hijack a model is left out.

use super::Gateway;
use super::client::{Client, Reply, denial, unavailable};
use super::lists::refuse_cursor;
use crate::base::clock::now;
use crate::engine::registry::{Listing, Registry, Server};
use crate::proxy::upstream::{Incoming, IsolationKey, Outage, Plain};
use callgate_core::json::{self, Document, Object, Shared};
use callgate_core::mcp::{Request, RpcError};
use callgate_core::skill::scan::is_injected;
use parking_lot::Mutex;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

const LIST_TIMEOUT: Duration = Duration::from_secs(20);
const REMEMBERED: Duration = Duration::from_secs(30);
const MOST_URI_BYTES: usize = 16 << 10;

/// Which server has which URIs, for the endpoint that serves them all under their own URIs.
#[derive(Default)]
pub struct Directory(Mutex<HashMap<(Arc<str>, IsolationKey), Listed>>);

type Listed = (Instant, Arc<Holdings>);

#[derive(Default)]
struct Holdings {
    uris: HashSet<String>,
    /// The text of each template up to its first variable.
    prefixes: Vec<String>,
}

impl Holdings {
    /// How strong its claim to a URI is: listed, then by the longest template, then by scheme.
    fn claim(&self, uri: &str) -> usize {
        let by_template = self
            .prefixes
            .iter()
            .filter(|prefix| uri.starts_with(*prefix))
            .map(|prefix| prefix.len() + 2)
            .max();
        let scheme = &uri[..uri.find(':').map_or(uri.len(), |colon| colon + 1)];
        let by_scheme =
            || usize::from(self.uris.iter().chain(&self.prefixes).any(|known| known.starts_with(scheme)));
        if self.uris.contains(uri) { usize::MAX } else { by_template.unwrap_or_else(by_scheme) }
    }
}

impl Gateway {
    pub(super) async fn list_resources(
        &self,
        client: &Client,
        request: &Request,
        what: Plain,
    ) -> Result<Reply, RpcError> {
        refuse_cursor(request)?;
        let registry = self.registry.get();
        let servers = client.with_resources(&registry);
        let trusted: Vec<_> = servers.iter().filter(|server| server.is_trusted(now())).collect();
        let lists = futures_util::future::join_all(
            trusted.iter().map(|server| self.fetch(client, request, server, what)),
        )
        .await;
        let mut entries = Vec::new();
        for (server, list) in trusted.iter().zip(lists) {
            match list {
                Ok(list) => entries.extend(list),
                Err(outage) if client.scope.is_some() => return Err(unavailable(&server.name, &outage)),
                Err(outage) => tracing::warn!(server = &*server.name, "its resources are left out: {outage}"),
            }
        }
        let is_clean =
            |entry: &Shared| Document::parse(entry.raw()).is_ok_and(|entry| !is_injected(entry.root()));
        tokio::task::block_in_place(|| entries.retain(is_clean));
        let list = json::array(entries.iter().map(Shared::raw));
        Ok(client.cacheable(&request.id, list.len(), |result| result.raw(key_of(what), &list)))
    }

    pub(super) async fn complete(&self, client: &Client, request: &Request) -> Result<Reply, RpcError> {
        let (registry, params) = (self.registry.get(), request.params.value());
        let reference = params.get("ref").ok_or_else(|| RpcError::invalid_params("params need a `ref`"))?;
        let (server, own_reference) = match (reference.string("name"), reference.string("uri")) {
            (Some(name), _) => {
                let found = client.resolve(&registry, Listing::Prompts, &name);
                let listed = found.filter(|(server, own)| {
                    client.listed(&registry, Listing::Prompts).any(|item| {
                        server.catalog.named(Listing::Prompts, own).is_some_and(|own| Arc::ptr_eq(own, item))
                    })
                });
                let (server, own) =
                    listed.ok_or_else(|| RpcError::invalid_params("there is no such prompt"))?;
                (Arc::clone(&server.name), Object::new().string("type", "ref/prompt").string("name", own))
            }
            (None, Some(uri)) => (
                self.trusted_owner(client, request, &uri).await?,
                Object::new().string("type", "ref/resource").string("uri", &uri),
            ),
            (None, None) => return Err(RpcError::invalid_params("`ref` names no prompt or resource")),
        };
        let connection =
            self.connection(client, &server).await.map_err(|outage| unavailable(&server, &outage))?;
        // Connecting may have found drift.
        if !self.registry.get().servers.get(&server).is_some_and(|server| server.is_trusted(now())) {
            return Err(unavailable(&server, &Outage::not_sent("it is closed")));
        }
        let own_params = |object: Object| {
            object
                .raw("ref", &own_reference.finish())
                .copy_if(params, |key| key == "argument" || key == "context")
        };
        let mut exchange = connection.ask(Plain::Complete, own_params, &client.on_behalf(params));
        loop {
            match exchange.next().await.map_err(|outage| unavailable(&server, &outage))? {
                Incoming::Response(Ok(result)) => {
                    return Ok(client.relay_result(
                        &request.id,
                        result.value(),
                        connection.revision(),
                        false,
                    ));
                }
                Incoming::Response(Err(error)) => return Ok(client.relay_error(&request.id, error.value())),
                Incoming::Request(question) => {
                    connection.decline(&question.id, &RpcError::method_not_found()).await
                }
                Incoming::Notification { .. } => {}
            }
        }
    }

    /// The owner of a URI, for a request that the pipeline does not judge.
    pub(super) async fn trusted_owner(
        &self,
        client: &Client,
        request: &Request,
        uri: &str,
    ) -> Result<Arc<str>, RpcError> {
        let (name, registry) = (self.resource_owner(client, request, uri).await?, self.registry.get());
        match client.with_resources(&registry).into_iter().find(|server| server.name == name) {
            Some(server) if server.is_trusted(now()) => Ok(name),
            Some(server) => {
                Err(denial(server.attention(now()).unwrap_or_else(|| format!("skill {name} is quarantined"))))
            }
            None => Err(not_found(client, uri)),
        }
    }

    /// The server that a URI belongs to. Equal claims are refused, so that none can hijack another's.
    pub(super) async fn resource_owner(
        &self,
        client: &Client,
        request: &Request,
        uri: &str,
    ) -> Result<Arc<str>, RpcError> {
        if uri.len() > MOST_URI_BYTES {
            return Err(RpcError::invalid_params("the URI is longer than 16 KiB"));
        }
        let servers = client.with_resources(&self.registry.get());
        if let Some(only) =
            client.scope.clone().or_else(|| (servers.len() == 1).then(|| Arc::clone(&servers[0].name)))
        {
            return Ok(only);
        }
        let trusted: Vec<_> = servers.iter().filter(|server| server.is_trusted(now())).collect();
        for oldest in [REMEMBERED, Duration::ZERO] {
            let holdings = futures_util::future::join_all(
                trusted.iter().map(|server| self.holdings(client, request, server, oldest)),
            )
            .await;
            let mut claims: Vec<_> =
                holdings.iter().map(|holdings| holdings.claim(uri)).zip(&trusted).collect();
            claims.sort_by_key(|claim| std::cmp::Reverse(claim.0));
            match claims.as_slice() {
                [] | [(0, _), ..] => {}
                [(best, one), (next, other), ..] if best == next => {
                    let message = format!(
                        "servers {} and {} both claim that URI; read it through /mcp/SERVER",
                        one.name, other.name
                    );
                    return Err(RpcError::invalid_params(message));
                }
                [(_, server), ..] => return Ok(Arc::clone(&server.name)),
            }
        }
        Err(not_found(client, uri))
    }

    async fn holdings(
        &self,
        client: &Client,
        request: &Request,
        server: &Server,
        oldest: Duration,
    ) -> Arc<Holdings> {
        let key = self.upstreams.get(&server.name).and_then(|upstream| client.isolation_key(&upstream).ok());
        let Some(key) = key.map(|key| (Arc::clone(&server.name), key)) else { return Arc::default() };
        if let Some((_, known)) =
            self.resources.0.lock().get(&key).filter(|(read, _)| read.elapsed() < oldest)
        {
            return Arc::clone(known);
        }
        let (listed, templates) = tokio::join!(
            self.fetch(client, request, server, Plain::ListResources),
            self.fetch(client, request, server, Plain::ListTemplates)
        );
        let field = |entries: Result<Vec<Shared>, Outage>, key: &'static str| {
            entries.into_iter().flatten().filter_map(move |entry| {
                Some(Document::outline(entry.raw().to_owned(), 1).ok()?.root().string(key)?.into_owned())
            })
        };
        let prefixes = field(templates, "uriTemplate")
            .map(|template| template.split('{').next().unwrap_or_default().to_owned());
        let holdings =
            Arc::new(Holdings { uris: field(listed, "uri").collect(), prefixes: prefixes.collect() });
        let mut all = self.resources.0.lock();
        all.retain(|_, (read, _)| read.elapsed() < REMEMBERED);
        all.insert(key, (Instant::now(), Arc::clone(&holdings)));
        holdings
    }

    async fn fetch(
        &self,
        client: &Client,
        request: &Request,
        server: &Server,
        what: Plain,
    ) -> Result<Vec<Shared>, Outage> {
        let listing = async {
            self.connection(client, &server.name)
                .await?
                .list(what, key_of(what), &client.on_behalf(request.params.value()))
                .await
        };
        let listed = tokio::time::timeout(LIST_TIMEOUT, listing)
            .await
            .unwrap_or_else(|_| Err(Outage::not_sent("it took too long to list its resources")));
        // Connecting may have found drift.
        let is_trusted =
            self.registry.get().servers.get(&server.name).is_some_and(|server| server.is_trusted(now()));
        listed.map(|entries| if is_trusted { entries } else { Vec::new() })
    }
}

impl Client {
    fn with_resources(&self, registry: &Registry) -> Vec<Arc<Server>> {
        let may_read = |server: &&Arc<Server>| {
            server.catalog.offers.resources
                && self.principal.reaches_tool(&format!("{}.resources/read", server.name))
        };
        self.servers(registry).filter(may_read).cloned().collect()
    }
}

fn key_of(what: Plain) -> &'static str {
    if what == Plain::ListTemplates { "resourceTemplates" } else { "resources" }
}

fn not_found(client: &Client, uri: &str) -> RpcError {
    let code =
        if client.revision.is_modern() { RpcError::INVALID_PARAMS } else { RpcError::RESOURCE_NOT_FOUND };
    RpcError {
        data: Some(Object::new().string("uri", uri).finish()),
        ..RpcError::new(code, "no server has that resource")
    }
}
