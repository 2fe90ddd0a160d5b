//! Reads a request that policies must judge into a [`Call`].

use super::client::Client;
use super::{Gateway, calls, lists, resources};
use crate::base::config::Isolation;
use crate::engine::pipeline::{Call, Operation, Purpose, Target};
use crate::engine::registry::Listing;
use crate::proxy::era::from_client;
use crate::proxy::era::to_client::Reply;
use callgate_core::json::{Kind, Object, Shared};
use callgate_core::mcp::{self, Request, RpcError, names};
use std::sync::Arc;

/// `tools/call`, `prompts/get` or `resources/read`.
pub async fn judged(
    gateway: &Gateway,
    client: &Client,
    request: &Request,
    operation: Operation,
) -> Result<Reply, RpcError> {
    let params = request.params.value();
    let key = mcp::headers::named_by(operation.method()).unwrap_or_default();
    let name = params
        .string(key)
        .ok_or_else(|| RpcError::invalid_params(format!("params need a string `{key}`")))?;
    let object = |key: &str| match params.get(key) {
        Some(value) if value.is_object() => Ok(Some(request.params.share(value))),
        Some(value) if value.kind() != Kind::Null || key != "arguments" => {
            Err(RpcError::invalid_params(format!("`{key}` must be an object")))
        }
        _ => Ok(None),
    };
    let written = object("arguments")?;
    let inputs = object("inputResponses")?.filter(|_| client.era.asks_by_round_trip());
    if operation == Operation::CallTool && name == names::STATUS_TOOL {
        return Ok(lists::status_tool(gateway, client, request));
    }
    let found = match operation.listing() {
        Some(listing) => resolve(gateway, client, listing, &name),
        None => Some((
            Box::pin(resources::resource_owner(gateway, client, request, &name)).await?,
            name.to_string(),
        )),
    };
    let own_name = found.as_ref().map_or("", |(_, own)| own);
    let arguments = match operation {
        Operation::CallTool => written.unwrap_or_else(Shared::empty_object),
        Operation::GetPrompt => built(
            Object::new().string("name", own_name).maybe("arguments", written.as_ref().map(Shared::raw)),
        )?,
        Operation::ReadResource => built(Object::new().string("uri", own_name))?,
    };
    let target = found.map_or_else(
        || Target::Missing(name.to_string()),
        |(server, name)| Target::Server { server, operation, name },
    );
    let call = Call { inputs, ..call_by(gateway, client, request, target, arguments) };
    calls::relay(gateway, client, request, call, operation).await
}

pub async fn complete(gateway: &Gateway, client: &Client, request: &Request) -> Result<Reply, RpcError> {
    let params = request.params.value();
    let reference = params.get("ref").ok_or_else(|| RpcError::invalid_params("params need a `ref`"))?;
    let (operation, key, (server, name)) = match (reference.string("name"), reference.string("uri")) {
        (Some(name), _) => {
            let found = resolve(gateway, client, Listing::Prompts, &name);
            (
                Operation::GetPrompt,
                "name",
                found.ok_or_else(|| RpcError::invalid_params("there is no such prompt"))?,
            )
        }
        (None, Some(uri)) => {
            let server = resources::resource_owner(gateway, client, request, &uri).await?;
            (Operation::ReadResource, "uri", (server, uri.into_owned()))
        }
        (None, None) => return Err(RpcError::invalid_params("`ref` names no prompt or resource")),
    };
    let arguments = built(from_client::completion_arguments(Object::new().string(key, &name), params)?)?;
    let call = call_by(gateway, client, request, Target::Server { server, operation, name }, arguments);
    calls::relay(gateway, client, request, Call { purpose: Purpose::Complete, ..call }, operation).await
}

/// The call that stands for following a resource.
pub fn subscription(client: &Client, server: &Arc<str>, uri: &str) -> Result<Call, RpcError> {
    let target = Target::Server {
        server: Arc::clone(server),
        operation: Operation::ReadResource,
        name: uri.to_owned(),
    };
    let arguments = built(Object::new().string("uri", uri).raw("subscribing", "true"))?;
    let call = Call::new(Arc::clone(&client.principal), target, arguments);
    Ok(Call { purpose: Purpose::Subscribe, session: client.session_name.clone(), ..call })
}

fn resolve(gateway: &Gateway, client: &Client, listing: Listing, name: &str) -> Option<(Arc<str>, String)> {
    let registry = gateway.registry.get();
    client.resolve(&registry, listing, name).map(|(server, own)| (Arc::clone(&server.name), own.to_owned()))
}

fn call_by(gateway: &Gateway, client: &Client, request: &Request, target: Target, arguments: Shared) -> Call {
    let registry = gateway.registry.get();
    let config = match &target {
        Target::Server { server, .. } => registry.servers.get(server).map(|server| &server.config),
        _ => None,
    };
    Call {
        session: client.session_name.clone(),
        project: client
            .project
            .clone()
            .filter(|_| config.is_some_and(|config| config.isolation == Isolation::Project)),
        metadata: config
            .and_then(|config| from_client::metadata(request.params.value(), &config.forward_meta)),
        ..Call::new(Arc::clone(&client.principal), target, arguments)
    }
}

fn built(arguments: Object) -> Result<Shared, RpcError> {
    Shared::parse(arguments.finish()).map_err(|error| RpcError::invalid_params(error.to_string()))
}
