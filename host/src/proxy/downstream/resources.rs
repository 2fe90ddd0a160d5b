//! Lists of resources. They are not pinned, so they come live from trusted servers, and an
//! entry whose text would hijack a model is left out.

use super::Gateway;
use super::client::{Client, unavailable};
use super::lists::refuse_cursor;
use crate::base::clock::now;
use crate::base::offload;
use crate::engine::registry::{Registry, Server};
use crate::proxy::downstream::connections;
use crate::proxy::era::to_client::Reply;
use crate::proxy::upstream::{Holdings, IsolationKey, Outage, ResourceList};
use callgate_core::json::{self, Document, Object, Shared};
use callgate_core::mcp::{Request, RpcError};
use callgate_core::skill::scan::is_injected;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

const LIST_TIMEOUT: Duration = Duration::from_secs(20);
const REMEMBERED: Duration = Duration::from_secs(30);
const MOST_URI_BYTES: usize = 16 << 10;

/// Which server has which URIs, for the endpoint that serves them all under their own URIs.
#[derive(Default)]
pub struct Directory(Mutex<HashMap<(Arc<str>, IsolationKey), Listed>>);

type Listed = (Instant, Arc<Holdings>);

pub(super) async fn list_resources(
    gateway: &Gateway,
    client: &Client,
    request: &Request,
    what: ResourceList,
) -> Result<Reply, RpcError> {
    refuse_cursor(request)?;
    let registry = gateway.registry.get();
    let servers = with_resources(client, &registry);
    let trusted: Vec<_> = servers.iter().filter(|server| server.is_trusted(now())).collect();
    let lists = futures_util::future::join_all(
        trusted.iter().map(|server| fetch(gateway, client, request, server, what)),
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
    offload::blocking(|| entries.retain(is_clean));
    let list = json::array(entries.iter().map(Shared::raw));
    Ok(client.era.cacheable(&request.id, list.len(), |result| result.raw(what.key(), &list)))
}

/// The server that a URI belongs to. Equal claims are refused, so that none can hijack another's.
pub(super) async fn resource_owner(
    gateway: &Gateway,
    client: &Client,
    request: &Request,
    uri: &str,
) -> Result<Arc<str>, RpcError> {
    if uri.len() > MOST_URI_BYTES {
        return Err(RpcError::invalid_params("the URI is longer than 16 KiB"));
    }
    let servers = with_resources(client, &gateway.registry.get());
    if let Some(only) =
        client.scope.clone().or_else(|| (servers.len() == 1).then(|| Arc::clone(&servers[0].name)))
    {
        return Ok(only);
    }
    let trusted: Vec<_> = servers.iter().filter(|server| server.is_trusted(now())).collect();
    for oldest in [REMEMBERED, Duration::ZERO] {
        let holdings = futures_util::future::join_all(
            trusted.iter().map(|server| holdings(gateway, client, request, server, oldest)),
        )
        .await;
        let mut claims: Vec<_> = holdings.iter().map(|holdings| holdings.claim(uri)).zip(&trusted).collect();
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
    gateway: &Gateway,
    client: &Client,
    request: &Request,
    server: &Server,
    oldest: Duration,
) -> Arc<Holdings> {
    let key = gateway.upstreams.get(&server.name).and_then(|upstream| client.isolation_key(&upstream).ok());
    let Some(key) = key.map(|key| (Arc::clone(&server.name), key)) else { return Arc::default() };
    if let Some((_, known)) = gateway.resources.0.lock().get(&key).filter(|(read, _)| read.elapsed() < oldest)
    {
        return Arc::clone(known);
    }
    let reading = async {
        let connection = connections::connection(gateway, client, &server.name).await.ok()?;
        Some(connection.holdings(&client.on_behalf(request.params.value())).await)
    };
    let holdings =
        Arc::new(tokio::time::timeout(LIST_TIMEOUT, reading).await.ok().flatten().unwrap_or_default());
    let mut all = gateway.resources.0.lock();
    all.retain(|_, (read, _)| read.elapsed() < REMEMBERED);
    all.insert(key, (Instant::now(), Arc::clone(&holdings)));
    holdings
}

async fn fetch(
    gateway: &Gateway,
    client: &Client,
    request: &Request,
    server: &Server,
    what: ResourceList,
) -> Result<Vec<Shared>, Outage> {
    let listing = async {
        connections::connection(gateway, client, &server.name)
            .await?
            .list(what, &client.on_behalf(request.params.value()))
            .await
    };
    let listed = tokio::time::timeout(LIST_TIMEOUT, listing)
        .await
        .unwrap_or_else(|_| Err(Outage::not_sent("it took too long to list its resources")));
    // Connecting may have found drift.
    let is_trusted =
        gateway.registry.get().servers.get(&server.name).is_some_and(|server| server.is_trusted(now()));
    let Some(listed) = Some(listed?).filter(|_| is_trusted) else { return Ok(Vec::new()) };
    let tool = format!("{}.{}", server.name, what.method());
    let released =
        gateway.pipeline.release_unasked(&client.principal, client.session_name.clone(), &tool, listed).await;
    let released = released.map_err(|reason| Outage::not_sent(format!("its list is withheld: {reason}")))?;
    let list = released.json();
    Ok(list
        .value()
        .get(what.key())
        .into_iter()
        .flat_map(|all| all.items())
        .map(|entry| list.share(entry))
        .collect())
}

fn with_resources(client: &Client, registry: &Registry) -> Vec<Arc<Server>> {
    let may_read = |server: &&Arc<Server>| {
        server.catalog.offers.resources
            && client.principal.reaches_tool(&format!("{}.resources/read", server.name))
    };
    client.servers(registry).filter(may_read).cloned().collect()
}

fn not_found(client: &Client, uri: &str) -> RpcError {
    let code = client.era.resource_not_found();
    RpcError {
        data: Some(Object::new().string("uri", uri).finish()),
        ..RpcError::new(code, "no server has that resource")
    }
}
