//! The mock server over stdio. Its first argument is a script file, which it reads for each message.
#![allow(clippy::unwrap_used, clippy::zombie_processes, dead_code)]

mod attempts;
#[cfg(target_os = "linux")]
mod forbid;
mod server;

use server::{Peer, Server};
use std::sync::Arc;

struct Stdout;

impl Peer for Stdout {
    fn send(&mut self, text: &str) {
        println!("{text}");
    }

    fn respond(&mut self, text: &str) {
        println!("{text}");
    }

    fn hang_up(&mut self) {
        std::process::exit(3);
    }
}

fn main() {
    let path = std::env::args().nth(1).unwrap();
    #[cfg(target_os = "linux")]
    if let Some(what) = path.strip_prefix("--forbid=") {
        forbid::run(what, &std::env::args().skip(2).collect::<Vec<_>>());
    }
    let script = || serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    let server = Arc::new(Server::new(script()));
    println!("A banner, as real servers print.");
    for line in std::io::stdin().lines().map_while(Result::ok) {
        *server.script.lock().unwrap() = script();
        let server = Arc::clone(&server);
        std::thread::spawn(move || {
            attempt_if_asked(&line).unwrap_or_else(|| server.handle(&line, &mut Stdout))
        });
    }
}

/// A call with `steps` among its arguments tries those.
fn attempt_if_asked(line: &str) -> Option<()> {
    let call: serde_json::Value =
        serde_json::from_str(Some(line).filter(|line| line.contains("\"steps\""))?).ok()?;
    let text = attempts::attempt(call["params"]["arguments"].get("steps")?);
    let result =
        serde_json::json!({ "content": [{ "type": "text", "text": text }], "resultType": "complete" });
    println!("{}", serde_json::json!({ "jsonrpc": "2.0", "id": call["id"], "result": result }));
    Some(())
}
