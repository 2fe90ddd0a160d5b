use super::*;
use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, TcpStream};

/// A request on a connection of its own, so that a test decides when its client leaves.
pub struct Waiter {
    lines: BufReader<TcpStream>,
    hold: Option<String>,
}

impl Waiter {
    /// A modern call that asks for progress, which tells it of each hold.
    pub fn call(agent: &Agent, tool: &str, arguments: Value) -> Self {
        let meta = json!({ "progressToken": 1, "io.modelcontextprotocol/protocolVersion": MODERN, "io.modelcontextprotocol/clientCapabilities": {} });
        let params = json!({ "name": tool, "arguments": arguments, "_meta": meta });
        let headers = [("mcp-protocol-version", MODERN), ("mcp-method", "tools/call"), ("mcp-name", tool)];
        Self::post(
            agent,
            &headers,
            &json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params }),
        )
    }

    pub fn post(agent: &Agent, more: &[(&str, &str)], body: &Value) -> Self {
        let (address, path) = agent.url.strip_prefix("http://").unwrap().split_once('/').unwrap();
        let own = agent.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let headers: String =
            own.chain(more.iter().copied()).map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let body = body.to_string();
        let head = format!(
            "POST /{path} HTTP/1.1\r\nhost: {address}\r\nconnection: close\r\ncontent-length: {}",
            body.len()
        );
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        stream.write_all(format!("{head}\r\n{headers}\r\n{body}").as_bytes()).unwrap();
        Self { lines: BufReader::new(stream), hold: None }
    }

    /// The result's text, or else the id of a hold that it has begun to wait on.
    pub fn hear(&mut self) -> Result<String, String> {
        for line in (&mut self.lines).lines() {
            let line = line.unwrap();
            let Ok(message @ Value::Object(_)) = serde_json::from_str(line.trim_start_matches("data: "))
            else {
                continue;
            };
            let Some(progress) = message["params"]["message"].as_str() else { return Ok(text_of(&message)) };
            let id = progress.rsplit(' ').next().unwrap().to_owned();
            if self.hold.replace(id.clone()).as_ref() != Some(&id) {
                return Err(id);
            }
        }
        panic!("the gateway hung up");
    }

    /// Returns once the gateway has closed its side too.
    pub fn disconnect(mut self) {
        let _ = self.lines.get_ref().shutdown(Shutdown::Write);
        let _ = std::io::copy(&mut self.lines, &mut std::io::sink());
    }
}
