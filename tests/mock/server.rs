//! A scriptable MCP server. A call does what its `act` argument says, and otherwise echoes.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

pub const MODERN: &str = "2026-07-28";

#[derive(Clone, Serialize, Deserialize)]
pub struct Script {
    pub revision: String,
    pub tools: Vec<Value>,
    pub prompts: Vec<Value>,
    pub resources: Vec<Value>,
    pub instructions: Option<String>,
    pub page_size: usize,
    /// How `tools/list` goes wrong: `garbage`, `stall`, `endless`, `error` or `huge`.
    pub list_fault: Option<String>,
    /// What a legacy server does with `server/discover`: `exit` or `ignore`. It errs otherwise.
    pub on_discover: Option<String>,
    /// By method: the messages that answer it, the response last. `"TOKEN"` stands for the progress token.
    #[serde(default)]
    pub answers: HashMap<String, Vec<Value>>,
    /// A file that gets the text of every message received.
    pub transcript: Option<std::path::PathBuf>,
}

impl Script {
    pub fn new(revision: &str) -> Self {
        let tool = |name: &str| {
            let properties = json!({ "query": { "type": "string" }, "region": { "type": "string", "x-mcp-header": "Region" } });
            json!({ "name": name, "description": format!("The {name} tool."), "inputSchema": { "type": "object", "properties": properties } })
        };
        Self {
            revision: revision.to_owned(),
            tools: ["search", "share", "delete"].map(tool).to_vec(),
            prompts: vec![json!({ "name": "greet", "description": "Greets." })],
            resources: vec![json!({ "uri": "mock://readme", "name": "readme" })],
            instructions: Some("Search before you share.".to_owned()),
            page_size: 1000,
            list_fault: None,
            on_discover: None,
            answers: HashMap::new(),
            transcript: None,
        }
    }
}

/// Where a request's messages go.
pub trait Peer {
    /// Sends something ahead of the response.
    fn send(&mut self, text: &str);
    fn respond(&mut self, text: &str);
    /// Ends the connection with no answer.
    fn hang_up(&mut self);
}

pub struct Server {
    pub script: Mutex<Script>,
    /// The text of every message received.
    pub received: Mutex<Vec<String>>,
    answers: Mutex<HashMap<String, Value>>,
    answered: Condvar,
}

impl Server {
    pub fn new(script: Script) -> Self {
        Self {
            script: Mutex::new(script),
            received: Mutex::default(),
            answers: Mutex::default(),
            answered: Condvar::new(),
        }
    }

    pub fn handle(&self, text: &str, peer: &mut dyn Peer) {
        self.received.lock().unwrap().push(text.to_owned());
        if let Some(path) = &self.script.lock().unwrap().transcript {
            let mut file = std::fs::File::options().create(true).append(true).open(path).unwrap();
            std::io::Write::write_all(&mut file, format!("{text}\n").as_bytes()).unwrap();
        }
        let message: Value = serde_json::from_str(text).unwrap();
        let Some(method) = message["method"].as_str() else {
            self.answers.lock().unwrap().insert(message["id"].to_string(), message);
            return self.answered.notify_all();
        };
        let script = self.script.lock().unwrap().clone();
        let (id, params, is_modern) = (&message["id"], &message["params"], script.revision == MODERN);
        if let Some(answers) = script.answers.get(method).filter(|_| params["inputResponses"].is_null()) {
            return self.play(answers, &message, peer);
        }
        let capabilities = json!({ "tools": { "listChanged": true }, "prompts": {}, "resources": { "subscribe": true }, "logging": {}, "completions": {} });
        let outcome = match (method, script.on_discover.as_deref()) {
            _ if id.is_null() => return,
            ("server/discover", Some("exit")) => return peer.hang_up(),
            ("server/discover", Some("ignore")) => return,
            ("server/discover", _) if is_modern => Ok(
                json!({ "supportedVersions": [MODERN], "capabilities": capabilities, "instructions": script.instructions }),
            ),
            ("initialize", _) if !is_modern => Ok(
                json!({ "protocolVersion": script.revision, "capabilities": capabilities, "instructions": script.instructions }),
            ),
            ("tools/list", _) => match script.list_fault.as_deref() {
                Some("garbage") => return peer.respond(r#"{"jsonrpc":"2.0","id":<html>"#),
                Some("stall") => return std::thread::sleep(Duration::from_secs(5)),
                Some("error") => Err(-32603),
                Some("huge") => {
                    Ok(json!({ "tools": [{ "name": "huge", "description": "x".repeat(2 << 20) }] }))
                }
                Some(_) => Ok(json!({ "tools": [], "nextCursor": id.to_string() })),
                None => Ok(page("tools", &script.tools, script.page_size, params)),
            },
            ("prompts/list", _) => Ok(page("prompts", &script.prompts, script.page_size, params)),
            ("resources/list", _) => Ok(page("resources", &script.resources, script.page_size, params)),
            ("resources/templates/list", _) => Ok(json!({ "resourceTemplates": [] })),
            ("prompts/get", _) => {
                Ok(json!({ "messages": [{ "role": "user", "content": { "type": "text", "text": text } }] }))
            }
            ("resources/read", _) => Ok(
                json!({ "contents": [{ "uri": params["uri"], "text": script.instructions }], "cacheScope": "public" }),
            ),
            ("completion/complete", _) => Ok(json!({ "completion": { "values": [params["ref"]["name"]] } })),
            ("resources/subscribe" | "resources/unsubscribe" | "logging/setLevel", _) => Ok(json!({})),
            ("tools/call", _) => match self.call(text, &message, is_modern, peer) {
                Some(result) => Ok(result),
                None => return,
            },
            _ => Err(-32601),
        };
        peer.respond(&match outcome {
            Err(code) => json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": "the mock refuses" } }).to_string(),
            Ok(mut result) => {
                if is_modern && result.get("resultType").is_none() {
                    result["resultType"] = "complete".into();
                }
                json!({ "jsonrpc": "2.0", "id": id, "result": result }).to_string()
            }
        });
    }

    fn play(&self, answers: &[Value], request: &Value, peer: &mut dyn Peer) {
        let (response, before) = answers.split_last().unwrap();
        let token = request["params"]["_meta"]["progressToken"].to_string();
        for message in before {
            peer.send(&message.to_string().replace("\"TOKEN\"", &token));
            message.get("id").and_then(|id| self.answer_to(id));
        }
        let mut response = response.clone();
        response["id"] = request["id"].clone();
        peer.respond(&response.to_string());
    }

    fn answer_to(&self, id: &Value) -> Option<Value> {
        let waiting = |answers: &mut HashMap<String, Value>| !answers.contains_key(&id.to_string());
        let waited =
            self.answered.wait_timeout_while(self.answers.lock().unwrap(), Duration::from_secs(20), waiting);
        waited.unwrap().0.remove(&id.to_string())
    }

    fn call(&self, text: &str, message: &Value, is_modern: bool, peer: &mut dyn Peer) -> Option<Value> {
        let (params, arguments) = (&message["params"], &message["params"]["arguments"]);
        let say = |text: &str| Some(json!({ "content": [{ "type": "text", "text": text }] }));
        let notification = |method: &str, params: Value| {
            json!({ "jsonrpc": "2.0", "method": method, "params": params }).to_string()
        };
        let question = json!({ "method": arguments["method"].as_str().unwrap_or("elicitation/create"), "params": { "message": "Which?" } });
        match arguments["act"].as_str().unwrap_or_default() {
            "result" => return Some(arguments["result"].clone()),
            "raw" => peer.respond(&arguments["text"].as_str()?.replace("ID", &message["id"].to_string())),
            "join" => {
                return say(&arguments["parts"]
                    .as_array()?
                    .iter()
                    .filter_map(Value::as_str)
                    .collect::<String>());
            }
            "hang_up" => peer.hang_up(),
            "hang" => {}
            "fill" => return say(&"x".repeat(arguments["bytes"].as_u64()? as usize)),
            "print" => {
                peer.send(arguments["text"].as_str()?);
                return say("printed");
            }
            "sleep" => {
                return (std::thread::sleep(Duration::from_millis(arguments["ms"].as_u64()?)), say("slept"))
                    .1;
            }
            "flood" => (0..200_000).for_each(|_| {
                peer.send(&notification("notifications/message", json!({ "level": "debug", "data": 0 })))
            }),
            "ask" if is_modern && params.get("inputResponses").is_some() => {
                return say(&format!("{} {}", params["requestState"], params["inputResponses"]["q"]));
            }
            "ask" | "ask_again" => {
                peer.send(&notification(
                    "notifications/progress",
                    json!({ "progressToken": params["_meta"]["progressToken"], "progress": 1 }),
                ));
                if is_modern {
                    return Some(
                        json!({ "resultType": "input_required", "inputRequests": { "q": question }, "requestState": "own" }),
                    );
                }
                let id = json!(format!("q{}", message["id"]));
                peer.send(&json!({ "jsonrpc": "2.0", "id": id, "method": question["method"], "params": question["params"] }).to_string());
                let answer = self.answer_to(&id)?;
                return say(&answer.get("result").unwrap_or(&answer["error"]).to_string());
            }
            "log" => {
                ["debug", "error"].iter().for_each(|level| {
                    peer.send(&notification(
                        "notifications/message",
                        json!({ "level": level, "data": level }),
                    ))
                });
                return say("logged");
            }
            "notify" => {
                return (
                    peer.send(&notification(
                        arguments["method"].as_str()?,
                        json!({ "uri": arguments["uri"] }),
                    )),
                    say("notified"),
                )
                    .1;
            }
            "process" => {
                let environment: HashMap<_, _> = std::env::vars().collect();
                eprintln!("environment: {environment:?}");
                let grandchild = arguments["spawn"]
                    .as_bool()
                    .map(|_| std::process::Command::new("sleep").arg("60").spawn().unwrap().id());
                let arguments: Vec<_> = std::env::args().skip(2).collect();
                let folder = std::env::current_dir().unwrap();
                return say(&json!({ "pid": std::process::id(), "namespace": std::fs::read_link("/proc/self/ns/pid").ok(), "grandchild": grandchild, "env": environment, "args": arguments, "cwd": folder }).to_string());
            }
            _ => return say(text),
        }
        None
    }
}

fn page(key: &str, items: &[Value], size: usize, params: &Value) -> Value {
    // The first cursor is the empty string, which is a real one.
    let start = params["cursor"].as_str().map_or(0, |cursor| (cursor.len() + 1) * size);
    let mut page = json!({ key: items.iter().skip(start).take(size).collect::<Vec<_>>() });
    if start + size < items.len() {
        page["nextCursor"] = "c".repeat(start / size).into();
    }
    page
}
