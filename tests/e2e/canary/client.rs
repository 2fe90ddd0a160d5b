//! A client of either era and either transport that sends messages just as they are given.

use super::{MARKER, messages};
use crate::support::*;
use std::io::{BufRead, BufReader, Write};
use std::process::Child;

type Lines = Box<dyn Iterator<Item = String>>;

pub struct Client {
    pub revision: &'static str,
    http: Agent,
    /// `callgate connect`, for a client over stdio.
    bridge: Option<Child>,
    /// What the bridge prints, or the response to the latest request over HTTP.
    incoming: Lines,
}

impl Client {
    pub fn start(gateway: &Gateway, revision: &'static str, is_stdio: bool) -> Self {
        let mut http = gateway.agent_of("notes", MODERN);
        let headers = [
            "x-unknown",
            "user-agent",
            "traceparent",
            "tracestate",
            "baggage",
            "cookie",
            "mcp-param-unknown",
        ];
        http.headers.extend(headers.map(|name| (name.to_owned(), MARKER.to_owned())));
        let mut bridge = is_stdio.then(|| {
            gateway.home.command(&["connect", "notes"]).stderr(std::process::Stdio::null()).spawn().unwrap()
        });
        let output = bridge.as_mut().map(|bridge| BufReader::new(bridge.stdout.take().unwrap()).lines());
        // An error with no id answers no request.
        let incoming = Box::new(
            output.into_iter().flatten().map_while(Result::ok).filter(|line| !line.contains(r#""id":null"#)),
        );
        let mut client = Self { revision, http, bridge, incoming };
        if revision != MODERN {
            client.exchange(&messages::initialize(), &Value::Null);
            client
                .exchange(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }), &Value::Null);
        }
        client
    }

    /// All that comes back. Any question gets `answer`.
    pub fn exchange(&mut self, message: &Value, answer: &Value) -> Vec<String> {
        let mut received = Vec::new();
        self.send(message);
        while let Some(line) = (!message["id"].is_null()).then(|| self.incoming.next()).flatten() {
            let incoming: Value = serde_json::from_str(&line).unwrap();
            received.push(line);
            if incoming["result"]["resultType"] == "input_required" {
                let mut again = message.clone();
                let asked = incoming["result"]["inputRequests"].as_object().into_iter().flatten();
                again["params"]["inputResponses"] =
                    asked.map(|(key, _)| (key, answer["result"].clone())).collect();
                again["params"]["requestState"] = incoming["result"]["requestState"].clone();
                self.send(&again);
            } else if incoming["method"] == "notifications/subscriptions/acknowledged" {
                self.send(&json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": message["id"] } }));
                break;
            } else if incoming["method"].is_null() {
                break;
            } else if !incoming["id"].is_null() {
                let mut answer = answer.clone();
                answer["jsonrpc"] = "2.0".into();
                answer["id"] = incoming["id"].clone();
                self.send(&answer);
            }
        }
        received
    }

    fn send(&mut self, message: &Value) {
        if let Some(bridge) = &self.bridge {
            return writeln!(bridge.stdin.as_ref().unwrap(), "{message}").unwrap();
        }
        let params = &message["params"];
        let mirrored = [
            ("mcp-protocol-version", Some(MODERN)),
            ("mcp-method", message["method"].as_str()),
            ("mcp-name", params["name"].as_str().or(params["uri"].as_str())),
            ("mcp-param-region", params["arguments"]["region"].as_str()),
        ];
        let mirrored = mirrored.into_iter().filter(|_| self.revision == MODERN);
        let headers: Vec<_> = mirrored.filter_map(|(name, value)| Some((name, value?))).collect();
        let response = self.http.send("POST", &message.to_string(), &headers).unwrap();
        if message["method"] == "initialize" {
            let session = response.headers()["mcp-session-id"].to_str().unwrap();
            self.http.headers.push(("mcp-session-id".into(), session.into()));
        }
        if message["method"].is_string() {
            self.incoming = Box::new(Stream::of(response).map(|message| message.to_string()));
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if let Some(bridge) = &mut self.bridge {
            let _ = bridge.kill();
            let _ = bridge.wait();
        }
    }
}
