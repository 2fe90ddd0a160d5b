//! A near-free MCP server and an identity provider.

use crate::{wire, workload};
use base64::prelude::*;
use memchr::memmem::find;
use serde_json::json;

pub const STDIO: &str = "--stdio-server";
pub const ANSWER: &str = "three notes match";
/// The tools whose results are 1 MiB long, and come as an event stream.
pub const LARGE: &str = "tool1";
pub const STREAMED: &str = "tool2";

/// Each result, after the text that tells its request.
pub struct Results(Vec<(String, String)>);

impl Results {
    pub fn new(tools: usize) -> Self {
        let text =
            |text: &str| json!({ "content": [{ "type": "text", "text": text }], "resultType": "complete" });
        let greeting = json!({
            "supportedVersions": ["2026-07-28"], "protocolVersion": "2025-11-25", "capabilities": { "tools": {} }, "resultType": "complete",
        });
        let results = [
            ("server/discover", greeting.clone()),
            ("initialize", greeting),
            ("tools/list", json!({ "tools": workload::tools(tools), "resultType": "complete" })),
            (LARGE, text(&workload::large_result())),
        ];
        let signed = results.into_iter().map(|(sign, result)| (format!("\"{sign}\""), result.to_string()));
        Self(signed.chain([(String::new(), text(ANSWER).to_string())]).collect())
    }

    /// None for a notification.
    pub fn answer(&self, request: &[u8]) -> Option<String> {
        let opening = &request[..request.len().min(120)];
        let (_, result) = self.0.iter().find(|(sign, _)| find(opening, sign.as_bytes()).is_some())?;
        let id = wire::number_at(&opening[find(opening, b"\"id\":")? + 5..]);
        let result = if find(opening, format!("\"{LARGE}\"").as_bytes()).is_some() {
            &differing(result)
        } else {
            result
        };
        Some(format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#))
    }
}

/// The text turned round at another space each time, so that its samples are new, with an address of its own.
fn differing(result: &str) -> String {
    let start = result.find(r#""text":""#).unwrap() + 8;
    let end = result.rfind(r#"","type""#).unwrap_or_else(|| result.rfind(r#""}]"#).unwrap());
    let text = &result[start..end];
    let after = text.floor_char_boundary(fastrand::usize(..text.len() - 100));
    let (first, second) = text.split_at(after + text[after..].find(' ').unwrap_or(0));
    let address = format!(" u{}@site.example ", fastrand::u64(..));
    [&result[..start], second, &address, first, &result[end..]].concat()
}

/// Returns the server's port.
pub async fn upstream(tools: usize) -> u16 {
    let (results, streamed) = (Results::new(tools), format!("\"{STREAMED}\""));
    wire::serve(move |head, body| match results.answer(body) {
        Some(answer) if find(&body[..body.len().min(120)], streamed.as_bytes()).is_some() => {
            wire::response(200, "text/event-stream", &format!("event: message\ndata: {answer}\n\n"))
        }
        Some(answer) => wire::response(200, "application/json", &answer),
        None => wire::response(if head.starts_with(b"POST") { 202 } else { 405 }, "text/plain", ""),
    })
    .await
}

/// The same server, on standard input and output.
pub fn serve_stdio() {
    let results = Results::new(10);
    let lines = std::io::stdin().lines().map_while(Result::ok);
    lines.filter_map(|line| results.answer(line.as_bytes())).for_each(|answer| println!("{answer}"));
}

/// Returns the `[oidc]` table, and a token that it admits.
pub async fn identity_provider() -> (String, String) {
    let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let [x, y] = [1..33, 33..65].map(|half| BASE64_URL_SAFE_NO_PAD.encode(&pair.public_key_raw()[half]));
    let port = wire::serve(move |head, _| {
        let issuer =
            format!("http://127.0.0.1:{}", wire::number_at(&head[find(head, b"127.0.0.1:").unwrap() + 10..]));
        let keys = json!([{ "kty": "EC", "crv": "P-256", "x": x, "y": y }]);
        wire::response(
            200,
            "application/json",
            &json!({ "issuer": issuer, "jwks_uri": issuer, "keys": keys }).to_string(),
        )
    });
    let issuer = format!("http://127.0.0.1:{}", port.await);
    let claims =
        json!({ "iss": issuer, "aud": "agents", "sub": "analyst", "groups": ["staff"], "exp": u32::MAX });
    let (header, key) = (jsonwebtoken::Header::new(jsonwebtoken::Algorithm::ES256), pair.serialize_der());
    let token = jsonwebtoken::encode(&header, &claims, &jsonwebtoken::EncodingKey::from_ec_der(&key));
    (format!("[oidc]\nissuer = '{issuer}'\naudience = 'agents'"), token.unwrap())
}
