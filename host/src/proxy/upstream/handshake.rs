//! Finds out which era and transport a server speaks, and opens a session.

use super::connection::{Hello, Wire};
use super::http::HttpWire;
use super::inbox::Inbox;
use super::{Connection, Exchange, IsolationKey, Outage, Transport, Upstream, stdio};
use crate::base::config::TransportKind;
use crate::proxy::era::Era;
use crate::proxy::era::from_client::Capabilities;
use crate::proxy::era::to_server::CLIENT_INFO;
use callgate_core::json::{Document, Shared};
use callgate_core::mcp::{Offers, Revision, RpcError};
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;

/// Some legacy children ignore a method that they do not know.
const SILENCE: Duration = Duration::from_secs(2);

pub async fn connect(
    upstream: &Arc<Upstream>,
    key: &IsolationKey,
    roots: &Arc<Mutex<Option<String>>>,
) -> Result<Arc<Connection>, Outage> {
    let open = async || {
        let inbox = Inbox::new(upstream, key, roots);
        let wire = match &upstream.launch.transport {
            Transport::Http { url, headers, guard, .. } => {
                Wire::Http(HttpWire::new(&inbox, url, headers, guard)?)
            }
            Transport::Stdio(launch) => Wire::Child(Box::pin(stdio::spawn(&inbox, launch)).await?),
        };
        Ok::<_, Outage>(Connection::new(inbox, wire))
    };
    let is_old = matches!(upstream.launch.transport, Transport::Http { kind: Some(TransportKind::Sse), .. });
    let remembered = *upstream.revision.lock();
    let known = upstream.launch.protocol.or(remembered).or(is_old.then_some(Revision::LEGACY));
    let mut connection = open().await?;
    let hello = match (known, upstream.launch.protocol.is_some()) {
        (Some(revision), true) if !Era(revision).has_sessions() => {
            discover(&connection).await?.ok_or_else(|| speaks_no(revision))?
        }
        (Some(revision), true) => initialize(&connection, revision).await?,
        (Some(revision), false) if Era(revision).has_sessions() => {
            match initialize(&connection, revision).await {
                Ok(hello) => hello,
                Err(outage) if connection.inbox.is_closed() => return Err(outage),
                Err(outage) => {
                    connection = open().await?;
                    discover(&connection).await.ok().flatten().ok_or(outage)?
                }
            }
        }
        _ => match detect(&connection).await {
            // The question itself ends some legacy children.
            Err(_) if connection.is_child() && connection.inbox.is_closed() => {
                connection = open().await?;
                initialize(&connection, Revision::LEGACY).await?
            }
            found => found?,
        },
    };
    let revision = hello.revision;
    *upstream.revision.lock() = Some(revision);
    let _ = connection.hello.set(hello);
    if Era(revision).has_sessions() {
        if let Wire::Http(wire) = &connection.wire {
            wire.start_session(revision);
        }
        connection.notify("notifications/initialized", |params| params).await;
    }
    Ok(connection)
}

async fn detect(connection: &Arc<Connection>) -> Result<Hello, Outage> {
    let mut asking = std::pin::pin!(discover(connection));
    let found = match connection.is_child() {
        true => tokio::time::timeout(SILENCE, &mut asking).await.ok(),
        false => Some(asking.as_mut().await),
    };
    match found.transpose()? {
        Some(Some(hello)) => Ok(hello),
        Some(None) => initialize(connection, Revision::LEGACY).await,
        // It may only be slow to start, and then answers both questions in order.
        None => {
            let mut initializing = std::pin::pin!(initialize(connection, Revision::LEGACY));
            tokio::select! {
                biased;
                Ok(Some(hello)) = &mut asking => Ok(hello),
                initialized = &mut initializing => initialized,
            }
        }
    }
}

/// `None` if the server is not modern.
pub(super) async fn discover(connection: &Arc<Connection>) -> Result<Option<Hello>, Outage> {
    let mut exchange = connection.request("server/discover", |params| params);
    match exchange.outcome().await {
        Ok(Ok(result)) => {
            let result = reindexed(&result)?;
            let versions =
                result.root().get("supportedVersions").into_iter().flat_map(|versions| versions.items());
            let is_offered = versions.into_iter().any(|version| version.is_str(Revision::MODERN.name()));
            Ok(is_offered.then(|| hello(&result, Revision::MODERN)))
        }
        Ok(Err(_)) => Ok(None),
        Err(_)
            if is_refusal(&exchange)
                || exchange.status().is_some_and(|status| status.as_u16() == 500 || status.is_success()) =>
        {
            Ok(None)
        }
        Err(outage) => Err(outage),
    }
}

async fn initialize(connection: &Arc<Connection>, wanted: Revision) -> Result<Hello, Outage> {
    let request = || {
        connection.request("initialize", |params| {
            params
                .string("protocolVersion", wanted.name())
                .raw(
                    "capabilities",
                    &Capabilities::of_gateway().to_json(|feature| connection.may_offer(feature)),
                )
                .raw("clientInfo", CLIENT_INFO)
        })
    };
    let kind = if let Transport::Http { kind, .. } = connection.inbox.upstream.launch.transport {
        kind
    } else {
        None
    };
    let mut outcome = Err(Outage::not_sent("it has no stream"));
    let mut is_old = kind == Some(TransportKind::Sse);
    if !is_old {
        let mut exchange = request();
        outcome = exchange.outcome().await;
        is_old = kind.is_none() && !matches!(outcome, Ok(Ok(_))) && is_refusal(&exchange);
    }
    if let (Wire::Http(wire), true) = (&connection.wire, is_old) {
        match wire.start_sse().await {
            Ok(()) => outcome = request().result().await,
            Err(outage) if kind.is_some() || outcome.is_err() => return Err(outage),
            Err(_) => {}
        }
    }
    let result = reindexed(&outcome?.map_err(|error| refused("initialize", &error))?)?;
    let revision = result
        .root()
        .string("protocolVersion")
        .and_then(|name| Revision::parse(&name))
        .filter(|revision| Era(*revision).has_sessions());
    Ok(hello(
        &result,
        revision.ok_or_else(|| {
            Outage::not_sent("it chose a protocol revision that the gateway does not speak")
        })?,
    ))
}

/// A client error that is about the request, not about who made it.
fn is_refusal(exchange: &Exchange) -> bool {
    exchange
        .status()
        .is_some_and(|status| status.is_client_error() && ![401, 403, 407, 429].contains(&status.as_u16()))
}

fn hello(result: &Document, revision: Revision) -> Hello {
    let capabilities = result.root().get("capabilities");
    let announces = capabilities
        .into_iter()
        .flat_map(|all| all.members())
        .any(|(_, one)| one.get("listChanged").is_some_and(|flag| flag.is_true()));
    let instructions = result.root().string("instructions").map(String::from);
    Hello { revision, offers: capabilities.map(Offers::read).unwrap_or_default(), instructions, announces }
}

fn reindexed(result: &Shared) -> Result<Document, Outage> {
    Document::parse(result.raw())
        .map_err(|error| Outage::unknown(format!("its greeting is malformed ({error})")))
}

fn speaks_no(revision: Revision) -> Outage {
    Outage::not_sent(format!("it does not speak {}", revision.name()))
}

pub(super) fn refused(method: &str, error: &RpcError) -> Outage {
    Outage::not_sent(format!("it answered {method} with error {}", error.code)).quoting(&error.message)
}
