//! What a sandbox costs a stdio server, beside the same server with `sandbox = false`.
//! `CALLGATE_COMMANDS` may list other servers' command lines, separated by `;`, whose start is timed too.

use crate::rig::{Process, Rig, Setup};
use crate::{median, workload};
use serde_json::{Value, json};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Instant;

pub const STDIO: &str = "confined-server";
const DOWNLOAD_MIB: usize = 1024;
const PIECE_BYTES: usize = 256 << 10;
const KINDS: [(&str, &str); 3] =
    [("plain", "false"), ("default", "{}"), ("declared", "{ network = ['localhost:*'] }")];

pub fn run() {
    let own = format!("{} {STDIO}", std::env::current_exe().unwrap().display());
    let others = std::env::var("CALLGATE_COMMANDS").unwrap_or_default();
    let lines: Vec<_> = [&*own].into_iter().chain(others.split_terminator(';')).collect();
    let mut tables = String::new();
    for (kind, sandbox) in KINDS {
        tables += &table(kind, &own, sandbox);
        for (index, line) in lines.iter().enumerate() {
            tables += &(table(&format!("{kind}{index}"), line, sandbox) + "enabled = false\n");
        }
    }
    let gateway = Rig::new(1).gateway(&Setup { tables, ..Setup::with(workload::rules(1, 1, "audit")) });
    println!("The level is {}.\n", gateway.get("mcp_servers/default")["sandbox"]["level"]);
    println!("| | No sandbox | Default | Declared |\n|---|---|---|---|");
    for (index, line) in lines.iter().enumerate() {
        // A disabled server is started for each probe.
        let start = |kind: &str| {
            let probed = gateway.api("POST", &format!("mcp_servers/{kind}{index}/probe"), &Value::Null);
            assert_eq!(probed["status"], "ok", "{probed}");
        };
        row(&format!("Starting and listing `{}`", line.rsplit('/').next().unwrap()), "ms", 21, |kind| {
            seconds(|| start(kind)) * 1e3
        });
    }
    let client = ureq::agent();
    let call = |kind: &str, arguments: Value| call(&client, &gateway, kind, arguments);
    row("A call", "µs", 3001, |kind| seconds(|| call(kind, json!({}))) * 1e6);
    row("A call that opens a file", "µs", 3001, |kind| {
        seconds(|| call(kind, json!({ "opens": true }))) * 1e6
    });
    let source = source_of_bytes();
    row("A call that connects", "µs", 301, |kind| {
        seconds(|| call(kind, json!({ "from": source, "pieces": 0 }))) * 1e6
    });
    let download = json!({ "from": source, "pieces": (DOWNLOAD_MIB << 20) / PIECE_BYTES });
    row("Reading from loopback", "MiB/s", 5, |kind| {
        DOWNLOAD_MIB as f64 / seconds(|| call(kind, download.clone()))
    });
}

pub fn serve_stdio() {
    for line in std::io::stdin().lines().map_while(Result::ok) {
        let request: Value = serde_json::from_str(&line).unwrap();
        let arguments = &request["params"]["arguments"];
        if arguments["opens"] == true {
            std::fs::read("/etc/passwd").unwrap();
        }
        if let Some((source, pieces)) = arguments["from"].as_str().zip(arguments["pieces"].as_u64()) {
            download(source, pieces);
        }
        let result = json!({
            "supportedVersions": ["2026-07-28"],
            "capabilities": { "tools": {} },
            "tools": [{ "name": "work", "inputSchema": { "type": "object" } }],
            "content": [],
            "resultType": "complete",
        });
        println!("{}", json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }));
    }
}

fn table(name: &str, line: &str, sandbox: &str) -> String {
    let words: Vec<_> = line.split(' ').collect();
    format!("[servers.{name}]\ncommand = {:?}\nargs = {:?}\nsandbox = {sandbox}\n", words[0], &words[1..])
}

/// The medians of the kinds, taken in turn.
fn row(name: &str, unit: &str, rounds: usize, measure: impl Fn(&str) -> f64) {
    let samples: Vec<_> = (0..rounds).map(|_| KINDS.map(|(kind, _)| measure(kind))).collect();
    let cells =
        [0, 1, 2].map(|kind| format!("{:.1} {unit}", median(samples.iter().map(|all| all[kind]).collect())));
    println!("| {name} | {} |", cells.join(" | "));
}

fn seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

fn call(client: &ureq::Agent, gateway: &Process, server: &str, arguments: Value) {
    let meta = json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {} });
    let params = json!({ "name": "work", "arguments": arguments, "_meta": meta });
    let request = client.post(format!("http://127.0.0.1:{}/mcp/{server}", gateway.port));
    let request =
        request.header("authorization", format!("Bearer {}", gateway.key())).header("mcp-name", "work");
    let request = request.header("mcp-protocol-version", "2026-07-28").header("mcp-method", "tools/call");
    let body = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
    let answer = request.send(body.to_string()).unwrap().into_body().read_to_string().unwrap();
    assert!(answer.contains(r#""content":[]"#), "{answer}");
}

/// Sends as many pieces as it is asked for.
fn source_of_bytes() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        let piece = vec![1; PIECE_BYTES];
        for mut stream in listener.incoming().flatten() {
            let mut count = [0; 8];
            stream.read_exact(&mut count).unwrap();
            (0..u64::from_le_bytes(count)).for_each(|_| stream.write_all(&piece).unwrap());
        }
    });
    address
}

fn download(source: &str, pieces: u64) {
    let mut stream = TcpStream::connect(source).unwrap();
    stream.write_all(&pieces.to_le_bytes()).unwrap();
    let mut piece = vec![0; PIECE_BYTES];
    (0..pieces).for_each(|_| stream.read_exact(&mut piece).unwrap());
    assert_eq!(stream.read(&mut piece).unwrap(), 0);
}
