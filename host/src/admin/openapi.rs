//! The OpenAPI document, made from the table of routes.

use super::API;
use super::routes::Route;
use hyper::StatusCode;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

pub fn document(routes: &[Route]) -> Value {
    let mut generator = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into())
        .into_generator();
    let mut paths = json!({});
    for route in routes {
        let input = (route.input)(&mut generator).to_value();
        let id = route.path.contains("{id}").then(|| json!({ "name": "id", "in": "path", "required": true, "schema": { "type": "string", "minLength": 1 } }));
        let query = input["properties"].as_object().into_iter().flatten().filter(|_| !route.takes_body());
        let query = query.map(|(name, schema)| json!({ "name": name, "in": "query", "schema": schema }));
        let header = |name| json!({ "name": name, "in": "header", "schema": { "type": "string" } });
        let conditions =
            ["If-Match", "If-None-Match"].into_iter().filter(|_| route.is_conditional()).map(header);
        let mut success = json!({ "description": route.summary });
        if route.status != StatusCode::NO_CONTENT {
            success["content"] = match route.output {
                Some(output) => json!({ "application/json": { "schema": output(&mut generator) } }),
                None => json!({ "application/octet-stream": {} }),
            };
        }
        let mut operation = json!({
            "summary": route.summary,
            "x-role": route.role,
            "parameters": id.into_iter().chain(query).chain(conditions).collect::<Vec<_>>(),
            "responses": { route.status.as_str(): success, "default": { "$ref": "#/components/responses/Problem" } },
        });
        if route.takes_body() {
            operation["requestBody"] = json!({ "content": { "application/json": { "schema": input } } });
        }
        paths[format!("{API}/{}", route.path)][route.method.as_str().to_lowercase()] = operation;
    }
    let problem = json!({ "type": "object", "required": ["status", "detail"], "properties": {
        "type": { "type": "string" }, "title": { "type": "string" }, "status": { "type": "integer" }, "detail": { "type": "string" },
    } });
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Callgate admin API", "version": env!("CARGO_PKG_VERSION") },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "schemas": generator.take_definitions(true),
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "responses": { "Problem": { "description": "An RFC 9457 problem", "content": { "application/problem+json": { "schema": problem } } } },
        },
    })
}
