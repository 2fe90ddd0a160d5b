use super::*;
use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// An MCP client of any revision.
pub struct Agent {
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub greeting: Value,
    pub revision: String,
    client: ureq::Agent,
    next_id: AtomicU64,
}

/// The messages that answer one request, as they come.
pub struct Stream(Box<dyn Iterator<Item = String> + Send>);

impl Iterator for Stream {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        self.0.next().map(|text| serde_json::from_str(&text).unwrap_or_else(|_| panic!("no JSON: {text}")))
    }
}

impl Stream {
    pub fn of(response: ureq::http::Response<ureq::Body>) -> Self {
        let is_stream =
            response.headers().get("content-type").is_some_and(|kind| kind == "text/event-stream");
        let lines = BufReader::new(response.into_body().into_reader()).lines().map_while(Result::ok);
        Self(Box::new(lines.filter_map(move |line| {
            if is_stream { line.strip_prefix("data: ").map(str::to_owned) } else { Some(line) }
        })))
    }
}

#[track_caller]
pub fn text_of(response: &Value) -> String {
    let text = response["result"]["content"][0]["text"].as_str().or(response["error"]["message"].as_str());
    text.unwrap_or_else(|| panic!("no text in {response}")).to_owned()
}

fn capabilities() -> Value {
    json!({ "elicitation": {}, "roots": {}, "extensions": { "io.modelcontextprotocol/tasks": {} } })
}

impl Agent {
    pub fn new(url: &str, key: &str, revision: &str) -> Self {
        let headers = vec![
            ("authorization".into(), format!("Bearer {key}")),
            ("accept".into(), "application/json, text/event-stream".into()),
        ];
        let mut agent = Self {
            url: url.into(),
            headers,
            greeting: Value::Null,
            revision: revision.into(),
            client: http_client(),
            next_id: AtomicU64::new(1),
        };
        if revision != MODERN {
            let params = json!({ "protocolVersion": revision, "capabilities": capabilities() });
            let response = agent.post(
                &json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params }).to_string(),
                &[],
            );
            agent
                .headers
                .push(("mcp-session-id".into(), response.headers["mcp-session-id"].to_str().unwrap().into()));
            agent.greeting = response.ok()["result"].take();
            agent.tell(json!({ "method": "notifications/initialized" }));
        }
        agent
    }

    pub fn post(&self, body: &str, more: &[(&str, &str)]) -> Response {
        whole(self.send("POST", body, more).unwrap())
    }

    pub fn send(
        &self,
        method: &str,
        body: &str,
        more: &[(&str, &str)],
    ) -> Result<ureq::http::Response<ureq::Body>, ureq::Error> {
        let more = more.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        send(
            &self.client,
            method,
            &self.url,
            &self.headers.iter().cloned().chain(more).collect::<Vec<_>>(),
            body,
        )
    }

    /// Sends a notification or a response.
    pub fn tell(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        assert_eq!(self.post(&message.to_string(), &[]).status, 202);
    }

    pub fn try_open(&self, method: &str, mut params: Value) -> Result<Stream, ureq::Error> {
        let (name, region) = (
            params["name"].as_str().or(params["uri"].as_str()).map(str::to_owned),
            params["arguments"]["region"].as_str().map(str::to_owned),
        );
        let mut headers = Vec::new();
        if self.revision == MODERN {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = MODERN.into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = capabilities();
            headers.extend([("mcp-protocol-version", MODERN), ("mcp-method", method)]);
            headers.extend(
                name.as_deref()
                    .map(|name| ("mcp-name", name))
                    .into_iter()
                    .chain(region.as_deref().map(|region| ("mcp-param-region", region))),
            );
        }
        let request = json!({ "jsonrpc": "2.0", "id": self.next_id.fetch_add(1, Relaxed), "method": method, "params": params });
        self.send("POST", &request.to_string(), &headers).map(Stream::of)
    }

    pub fn open(&self, method: &str, params: Value) -> Stream {
        self.try_open(method, params).unwrap()
    }

    /// The response, with whatever came before it left out.
    pub fn rpc(&self, method: &str, params: Value) -> Value {
        self.open(method, params).last().unwrap()
    }

    pub fn call(&self, tool: &str, arguments: Value) -> String {
        text_of(&self.rpc("tools/call", json!({ "name": tool, "arguments": arguments })))
    }

    pub fn tools(&self) -> Vec<Value> {
        self.rpc("tools/list", json!({}))["result"]["tools"].as_array().unwrap().clone()
    }

    pub fn tool_names(&self) -> Vec<String> {
        self.tools().iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
    }

    /// The stream of changes, in either era, with these resources followed.
    pub fn listen(&self, uris: &[&str]) -> Stream {
        if self.revision != MODERN {
            uris.iter().for_each(|uri| {
                assert_eq!(self.rpc("resources/subscribe", json!({ "uri": uri }))["result"], json!({}))
            });
            return Stream::of(self.send("GET", "", &[]).unwrap());
        }
        let mut stream = self.open(
            "subscriptions/listen",
            json!({ "notifications": { "toolsListChanged": true, "resourceSubscriptions": uris } }),
        );
        assert_eq!(stream.next().unwrap()["method"], "notifications/subscriptions/acknowledged");
        stream
    }
}
