use super::*;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command};

/// A legacy client that launches a command.
pub struct Launched {
    pub child: Child,
    roots: Option<Value>,
    lines: std::io::Lines<BufReader<std::process::ChildStdout>>,
}

impl Launched {
    pub fn new(command: &mut Command) -> Self {
        Self::with_roots(command, None)
    }

    /// With None, it does not declare the feature.
    pub fn with_roots(command: &mut Command, roots: Option<Value>) -> Self {
        let capabilities = if roots.is_some() { json!({ "roots": {} }) } else { json!({}) };
        let mut child = command.spawn().unwrap();
        let mut client = Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child, roots };
        client.rpc("initialize", json!({ "protocolVersion": LEGACY, "capabilities": capabilities }));
        writeln!(
            client.child.stdin.as_ref().unwrap(),
            r#"{{"jsonrpc":"2.0","method":"notifications/initialized"}}"#
        )
        .unwrap();
        client
    }

    pub fn rpc(&mut self, method: &str, params: Value) -> Value {
        writeln!(
            self.child.stdin.as_ref().unwrap(),
            "{}",
            json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params })
        )
        .unwrap();
        let response = self
            .lines
            .by_ref()
            .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap())
            .inspect(|message| {
                if message["method"] == "roots/list" {
                    let answer =
                        json!({ "jsonrpc": "2.0", "id": message["id"], "result": { "roots": self.roots } });
                    writeln!(self.child.stdin.as_ref().unwrap(), "{answer}").unwrap();
                }
            })
            .find(|message| message["id"] == 1 && message["method"].is_null());
        response.unwrap_or_else(|| {
            panic!("connect ended: {}", std::io::read_to_string(self.child.stderr.take().unwrap()).unwrap())
        })
    }

    pub fn call(&mut self, arguments: Value) -> Value {
        let text = text_of(&self.rpc("tools/call", json!({ "name": "search", "arguments": arguments })));
        serde_json::from_str(&text).unwrap_or_else(|_| panic!("{text}"))
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}
