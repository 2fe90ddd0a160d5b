//! Finds the connection to a server that a client's request goes over.

use super::Gateway;
use super::client::{Client, NO_ROOTS};
use crate::base::config::{Isolation, Roots};
use crate::engine::pipeline::{Call, Continuation, SelfDispatching, Target};
use crate::proxy::downstream::methods;
use crate::proxy::era::{Era, from_client};
use crate::proxy::upstream::{Connection, IsolationKey, Outage};
use callgate_core::baseline::SchemaStatus;
use callgate_core::json::Shared;
use callgate_core::mcp::ClientFeature;
use std::sync::Arc;
use std::time::Duration;

const ROOTS_TIMEOUT: Duration = Duration::from_secs(10);

/// The client's own connection to a server.
pub(super) async fn connection(
    gateway: &Gateway,
    client: &Client,
    server: &str,
) -> Result<Arc<Connection>, Outage> {
    let upstream = gateway.upstreams.get(server).ok_or_else(|| Outage::not_sent("it is not running"))?;
    let takes_clients_roots = match upstream.isolation() {
        Isolation::Session => true,
        Isolation::Project => upstream.launch.roots == Roots::Client,
        Isolation::Shared => false,
    };
    let roots = if takes_clients_roots { Box::pin(roots_of(client)).await } else { None };
    let key = client.isolation_key(&upstream)?;
    if let (IsolationKey::Session(_), Some(roots)) = (&key, roots) {
        let roots = Box::pin(judged_roots(gateway, client, server, &roots)).await;
        Box::pin(upstream.set_roots(&key, roots.as_deref().unwrap_or(NO_ROOTS))).await?;
    }
    let connection = upstream.connection(&key).await?;
    if matches!(key, IsolationKey::User(_)) || !differs_unnoticed(gateway, server, &connection) {
        return Ok(connection);
    }
    // The probe reports the difference, which closes the server.
    Box::pin(upstream.probe_connection(&key)).await?;
    let connection = Box::pin(upstream.connection(&key)).await?;
    match differs_unnoticed(gateway, server, &connection) {
        true => Err(Outage::not_sent("its definitions are not the approved ones")),
        false => Ok(connection),
    }
}

/// Whether this client should fall back to a session, as it would with the server itself. Only there can
/// it be asked for its roots before the server starts.
pub(super) async fn needs_session_for_roots(gateway: &Gateway, client: &Client) -> bool {
    let server = client.scope.as_ref().and_then(|name| gateway.registry.get().servers.get(name).cloned());
    let Some(server) = server
        .filter(|server| server.config.roots == Some(Roots::Client) && client.can(ClientFeature::Roots))
    else {
        return false;
    };
    gateway.upstreams.freshen(std::slice::from_ref(&server), true).await;
    let registry = gateway.registry.get();
    let live = registry.servers.get(&server.name).and_then(|server| server.record.pin.live());
    live.is_none_or(|live| Era(live.revision).has_sessions())
}

/// Whether a server counts as verified although this connection lists something else.
fn differs_unnoticed(gateway: &Gateway, server: &str, connection: &Connection) -> bool {
    let registry = gateway.registry.get();
    registry.servers.get(server).is_some_and(|server| {
        server.record.pin.status() == SchemaStatus::Verified
            && connection.listing().map(|listed| listed.digest(&server.lens)) != server.catalog.digest
    })
}

/// Roots can widen what a server may touch, so policies judge them, as the tool `SERVER.roots/list`.
async fn judged_roots(gateway: &Gateway, client: &Client, server: &str, roots: &str) -> Option<String> {
    let target = Target::Unregistered(format!("{server}.roots/list").into());
    let roots = Shared::parse(roots).ok().filter(|roots| roots.value().is_object())?;
    let call = Call {
        session: client.session_name.clone(),
        ..Call::new(Arc::clone(&client.principal), target, roots)
    };
    let mut admitted = gateway
        .pipeline
        .admit(&call, Continuation::default(), &SelfDispatching { waits: false })
        .await
        .ok()?;
    admitted.receipt.finish(crate::state::store::Outcome::Ok);
    Some(admitted.permit.arguments().raw().to_owned())
}

/// A child asks for its roots as it starts, before there is any call to ask through. So the client is asked first.
async fn roots_of(client: &Client) -> Option<Arc<str>> {
    let session = client.session.as_ref().filter(|_| client.can(ClientFeature::Roots))?;
    if let Some(known) = session.state.lock().roots.clone() {
        return Some(known);
    }
    let given = tokio::time::timeout(
        ROOTS_TIMEOUT,
        methods::ask(client, ClientFeature::Roots, Shared::empty_object()),
    )
    .await;
    let given = given.ok().and_then(Result::ok).filter(|roots| roots.value().is_object());
    let roots: Arc<str> = given.as_ref().map_or(NO_ROOTS, Shared::raw).into();
    let existing =
        given.filter(|_| client.project.is_some()).map(|given| from_client::existing_roots(given.value()));
    let mut state = session.state.lock();
    state.roots = Some(Arc::clone(&roots));
    state.existing_roots = Some(existing.as_deref().unwrap_or(NO_ROOTS).into());
    Some(roots)
}
