//! Every kind of message, with the fields that the specification gives it.

use super::MARKER;
use crate::support::*;

pub fn request(revision: &str, method: &str, mut params: Value) -> Value {
    let meta = &mut params["_meta"];
    meta["progressToken"] = "token".into();
    if revision == MODERN {
        meta["io.modelcontextprotocol/protocolVersion"] = MODERN.into();
        meta["io.modelcontextprotocol/logLevel"] = "debug".into();
        meta["io.modelcontextprotocol/clientInfo"] = json!({ "name": "client", "version": "1" });
        meta["io.modelcontextprotocol/clientCapabilities"] =
            json!({ "elicitation": { "form": {} }, "sampling": {}, "roots": { "listChanged": true } });
    }
    json!({ "jsonrpc": "2.0", "id": "id", "method": method, "params": params })
}

/// No policy judges it, so one message can have every marker.
pub fn initialize() -> Value {
    let marked = json!({ MARKER: MARKER });
    let capabilities =
        json!({ "elicitation": marked, "sampling": marked, "experimental": marked, MARKER: {} });
    let params = json!({ "protocolVersion": LEGACY, "capabilities": capabilities, "clientInfo": { "name": MARKER }, "_meta": marked });
    json!({ "jsonrpc": "2.0", "id": MARKER, "method": "initialize", "params": params })
}

/// A client's answer to a server's question.
pub fn answer() -> Value {
    json!({ "result": { "action": "accept", "content": { "colour": "blue" }, "_meta": {} } })
}

pub fn from_client(revision: &str) -> Vec<Value> {
    let traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let meta =
        json!({ "traceparent": traceparent, "tracestate": "a=b", "baggage": "c=d", "acme/tenant": "one" });
    let typed = json!({ "name": "who", "value": "a" });
    let mut requests = vec![
        (
            "tools/call",
            json!({ "name": "search", "arguments": { "query": "plans", "region": "eu" }, "_meta": meta }),
        ),
        (
            "tools/call",
            json!({ "name": "search", "task": { "ttl": 1 }, "requestState": "state", "inputResponses": { "q": {} } }),
        ),
        ("prompts/get", json!({ "name": "greet", "arguments": { "who": "a" } })),
        ("resources/read", json!({ "uri": "mock://readme" })),
        (
            "completion/complete",
            json!({ "ref": { "type": "ref/prompt", "name": "greet" }, "argument": typed, "context": { "arguments": { "a": "b" } } }),
        ),
        (
            "completion/complete",
            json!({ "ref": { "type": "ref/resource", "uri": "mock://{name}" }, "argument": typed }),
        ),
        ("tools/list", json!({ "cursor": "" })),
        ("prompts/list", json!({ "cursor": "" })),
        ("resources/list", json!({ "cursor": "" })),
        ("resources/templates/list", json!({ "cursor": "" })),
        ("acme/unknown", json!({})),
    ];
    requests.extend(match revision {
        MODERN => vec![
            ("server/discover", json!({})),
            (
                "subscriptions/listen",
                json!({ "notifications": { "resourceSubscriptions": ["mock://readme"] } }),
            ),
        ],
        _ => vec![
            ("resources/subscribe", json!({ "uri": "mock://readme" })),
            ("resources/unsubscribe", json!({ "uri": "mock://readme" })),
            ("logging/setLevel", json!({ "level": "debug" })),
            ("ping", json!({})),
        ],
    });
    let notifications = [
        notification("notifications/cancelled", json!({ "requestId": "other", "reason": "why" })),
        notification(
            "notifications/progress",
            json!({ "progressToken": 1, "progress": 1, "message": "half" }),
        ),
        notification("notifications/roots/list_changed", json!({})),
    ];
    requests
        .into_iter()
        .map(|(method, params)| request(revision, method, params))
        .chain(notifications)
        .collect()
}

fn notification(method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "method": method, "params": params })
}

/// A request's method and parameters, and the messages that answer it.
pub fn from_server(revision: &str) -> Vec<(&'static str, Value, Value)> {
    let result = |mut result: Value| {
        if revision == MODERN && result["resultType"].is_null() {
            result["resultType"] = "complete".into();
        }
        json!({ "jsonrpc": "2.0", "result": result })
    };
    let call = |answers: Value| ("tools/call", json!({ "name": "search", "arguments": {} }), answers);
    let during_call = |message: Value| call(json!([message, result(json!({}))]));
    let text = json!({ "type": "text", "text": "found" });
    let question =
        json!({ "method": "elicitation/create", "params": { "message": "Which?", "requestedSchema": {} } });
    let readme = json!({ "uri": "mock://readme" });
    let completing =
        json!({ "ref": { "type": "ref/prompt", "name": "greet" }, "argument": { "name": "a", "value": "" } });
    vec![
        call(json!([result(
            json!({ "content": [text], "structuredContent": { "a": 1 }, "isError": false, "_meta": {} })
        )])),
        call(json!([{ "jsonrpc": "2.0", "error": { "code": -32000, "message": "it broke", "data": {} } }])),
        during_call(notification(
            "notifications/progress",
            json!({ "progressToken": "TOKEN", "progress": 1, "total": 2, "message": "halfway" }),
        )),
        during_call(notification(
            "notifications/message",
            json!({ "level": "error", "logger": "own", "data": { "a": "logged" } }),
        )),
        during_call(notification("notifications/elicitation/complete", json!({ "elicitationId": "one" }))),
        during_call(notification(
            "notifications/resources/updated",
            json!({ "uri": "mock://readme", "title": "new" }),
        )),
        during_call(notification("notifications/cancelled", json!({ "requestId": "q", "reason": "why" }))),
        during_call(notification("notifications/acme", json!({}))),
        match revision {
            MODERN => call(json!([result(
                json!({ "resultType": "input_required", "inputRequests": { "q": question }, "requestState": "own" })
            )])),
            _ => during_call(
                json!({ "jsonrpc": "2.0", "id": "q", "method": question["method"], "params": question["params"] }),
            ),
        },
        (
            "prompts/get",
            json!({ "name": "greet" }),
            json!([result(json!({ "description": "a", "messages": [{ "role": "user", "content": text }] }))]),
        ),
        (
            "resources/read",
            readme.clone(),
            json!([result(
                json!({ "contents": [{ "uri": "mock://readme", "text": "a" }], "ttlMs": 1, "cacheScope": "public" })
            )]),
        ),
        ("resources/subscribe", readme, json!([result(json!({}))])),
        (
            "resources/list",
            json!({}),
            json!([result(json!({ "resources": [{ "uri": "mock://readme", "name": "readme" }] }))]),
        ),
        (
            "resources/templates/list",
            json!({}),
            json!([result(json!({ "resourceTemplates": [{ "uriTemplate": "mock://{a}", "name": "a" }] }))]),
        ),
        (
            "completion/complete",
            completing,
            json!([result(json!({ "completion": { "values": ["completed"], "total": 1 } }))]),
        ),
    ]
}
