//! What a model reads before it calls anything. All of it comes from the baseline or the host.

use super::Gateway;
use super::client::Client;
use crate::base::clock::now;
use crate::base::config::Isolation;
use crate::engine::registry::{Item, Listing, Registry, Server};
use crate::proxy::downstream::connections;
use crate::proxy::era::to_client::Reply;
use crate::state::store::LoginRecord;
use callgate_core::json::{self, Object};
use callgate_core::mcp::{Offers, Request, RpcError, names};
use callgate_core::skill::Mode;
use serde_json::json;
use std::sync::Arc;

/// How long a list waits for a person's own connections.
const PERSONAL_PATIENCE: std::time::Duration = std::time::Duration::from_secs(10);

impl Client {
    /// The server and own name that a name in a request stands for.
    pub fn resolve<'a>(
        &self,
        registry: &'a Registry,
        listing: Listing,
        name: &'a str,
    ) -> Option<(&'a Arc<Server>, &'a str)> {
        let Some(scope) = &self.scope else { return registry.resolve(listing, name) };
        let server = registry.servers.get(scope)?;
        let by_other_name = || {
            registry
                .resolve(listing, name)
                .filter(|(named, own)| named.name == *scope && named.catalog.named(listing, own).is_some())
        };
        Some(
            server
                .catalog
                .named(listing, name)
                .map(|_| (server, name))
                .or_else(by_other_name)
                .unwrap_or((server, name)),
        )
    }

    pub fn listed<'a>(
        &'a self,
        registry: &'a Registry,
        listing: Listing,
    ) -> impl Iterator<Item = &'a Arc<Item>> {
        let open = self.servers(registry).filter(move |server| server.closure(now()).is_none());
        let shown = open.filter(move |server| listing == Listing::Tools || server.skill.mode == Mode::Allow);
        shown.flat_map(move |server| {
            let items = server.catalog.items(listing).iter();
            items.filter(move |item| {
                self.principal.reaches_tool(&item.canonical)
                    && registry.lists(server, listing, item)
                    && server.offers_to(&self.principal, listing, item) == Some(true)
            })
        })
    }

    /// One sentence for each server of which something is withheld, in the host's own words.
    pub fn withheld(&self, registry: &Registry) -> Vec<String> {
        let may_block = registry.state.skills.values().any(|record| record.skill.mode() == Mode::Block);
        let explain = |server: &Arc<Server>| {
            let own_login =
                || registry.state.logins.get(&LoginRecord::id(&server.name, Some(self.principal.person())));
            if server.config.is_per_user()
                && server.is_enabled()
                && own_login().is_none_or(|login| login.expired)
            {
                return Some(format!(
                    "server {0} needs this user's own login; they can run `callgate server login {0}`",
                    server.name
                ));
            }
            server.attention(now()).or_else(|| {
                let mut tools = server.catalog.items(Listing::Tools).iter().filter(|_| may_block && server.is_enabled());
                let has_blocked = tools.any(|item| self.principal.reaches_tool(&item.canonical) && !registry.lists(server, Listing::Tools, item));
                has_blocked.then(|| format!("server {} has tools that a blocked skill owns; an operator can run `callgate skill list`", server.name))
            })
        };
        self.servers(registry).filter_map(explain).collect()
    }

    /// What it is told that the endpoint offers. Any server may join the shared one later.
    fn offers(&self, registry: &Registry) -> Offers {
        let pinned = self
            .scope
            .as_ref()
            .and_then(|name| registry.servers.get(name))
            .filter(|server| server.catalog.digest.is_some());
        let all = Offers {
            tools: true,
            prompts: true,
            resources: true,
            subscriptions: true,
            completions: true,
            logging: true,
        };
        pinned.map_or(all, |server| server.catalog.offers)
    }
}

pub(super) async fn list(
    gateway: &Gateway,
    client: &Client,
    request: &Request,
    listing: Listing,
) -> Result<Reply, RpcError> {
    refuse_cursor(request)?;
    let registry = fresh_registry(gateway, client).await;
    if listing == Listing::Prompts && !client.offers(&registry).prompts {
        return Err(RpcError::method_not_found());
    }
    let items: Vec<_> = client.listed(&registry, listing).collect();
    let withheld = if listing == Listing::Tools { client.withheld(&registry) } else { Vec::new() };
    let status_tool = (!withheld.is_empty()).then(|| {
        let description = format!("Says why the Callgate firewall is withholding some tools. Now: {}.", withheld.join("; "));
        json!({ "name": names::STATUS_TOOL, "description": description, "inputSchema": { "type": "object", "properties": {} } }).to_string()
    });
    let size = items.iter().map(|item| item.json.raw().len() + names::MAX_PUBLISHED).sum();
    let write = |out: &mut String| {
        out.push('[');
        for item in &items {
            item.write(client.era.takes_any_schema(), client.scope.is_none(), out);
            out.push(',');
        }
        match &status_tool {
            Some(tool) => out.push_str(tool),
            None => out.truncate(out.trim_end_matches(',').len()),
        }
        out.push(']');
    };
    Ok(client.era.cacheable(&request.id, size, |result| result.written(listing.into(), write)))
}

/// The answer to `initialize`, or to `server/discover`.
pub(super) async fn greeting(gateway: &Gateway, client: &Client, request: &Request) -> Reply {
    let registry = fresh_registry(gateway, client).await;
    let offers = client.offers(&registry);
    let resources = json!({ "subscribe": offers.subscriptions, "listChanged": true }).to_string();
    let capabilities = Object::new()
        .raw("tools", r#"{"listChanged":true}"#)
        .maybe("prompts", offers.prompts.then_some(r#"{"listChanged":true}"#))
        .maybe("resources", offers.resources.then_some(&resources))
        .maybe("completions", offers.completions.then_some("{}"))
        .maybe("logging", offers.logging.then_some("{}"));
    let open = client
        .servers(&registry)
        .filter(|server| server.closure(now()).is_none() && server.skill.mode == Mode::Allow);
    let sections = open.filter_map(|server| match (server.instructions()?, &client.scope) {
        (text, Some(_)) => Some(text.to_owned()),
        (text, None) => Some(format!("## Server {0} (tools named {0}__*)\n\n{text}", server.name)),
    });
    let instructions = Some(sections.collect::<Vec<_>>().join("\n\n"))
        .filter(|text| !text.is_empty())
        .map(|text| json::quote(&text));
    let identity = json!({ "name": client.scope.as_deref().unwrap_or("callgate"), "version": env!("CARGO_PKG_VERSION") }).to_string();
    let common = |result: Object| {
        result.raw("capabilities", &capabilities.finish()).maybe("instructions", instructions.as_deref())
    };
    client.era.cacheable(&request.id, 512, |result| client.era.introduce(common(result), &identity))
}

pub(super) fn status_tool(gateway: &Gateway, client: &Client, request: &Request) -> Reply {
    let withheld = client.withheld(&gateway.registry.get());
    let text = if withheld.is_empty() { "Nothing is withheld.".to_owned() } else { withheld.join("\n") };
    client.era.result(&request.id, text.len(), |result| {
        result.raw("content", &json!([{ "type": "text", "text": text }]).to_string())
    })
}

async fn fresh_registry(gateway: &Gateway, client: &Client) -> Arc<Registry> {
    let servers: Vec<_> = client.servers(&gateway.registry.get()).cloned().collect();
    gateway.upstreams.freshen(&servers, client.scope.is_some()).await;
    let needs_project = |server: &&Arc<Server>| {
        server.config.isolation == Isolation::Project && server.vitals.outage().is_some()
    };
    for (server, project) in
        servers.iter().filter(needs_project).filter_map(|server| Some((server, client.project.as_ref()?)))
    {
        if let Some(upstream) = gateway.upstreams.get(&server.name) {
            upstream.probe_in(project).await;
        }
    }
    let personal =
        servers.iter().filter(|server| server.config.is_per_user() && server.closure(now()).is_none());
    let connecting = futures_util::future::join_all(
        personal.map(|server| connections::connection(gateway, client, &server.name)),
    );
    let _ = tokio::time::timeout(PERSONAL_PATIENCE, Box::pin(connecting)).await;
    gateway.registry.get()
}

/// Every list is served whole, so no cursor is one of ours.
pub fn refuse_cursor(request: &Request) -> Result<(), RpcError> {
    request
        .params
        .value()
        .present("cursor")
        .map_or(Ok(()), |_| Err(RpcError::invalid_params("the cursor is not valid")))
}
