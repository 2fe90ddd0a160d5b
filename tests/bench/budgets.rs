//! What one caller's heaviest loads cost the gateway, and what another caller notices.

use crate::rig::{Process, Rig, Setup};
use crate::{load, mocks, wire, workload};
use callgate_core::json::{Document, Walk};
use memchr::memmem::find;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

const REQUEST_BYTES: usize = 8_000_000;
/// Just below the limit on a request's values.
const MOST_VALUES: usize = 690_000;
const LOAD_TIME: Duration = Duration::from_secs(12);
const MIB: f64 = (1 << 20) as f64;
/// The tools that `heavy` answers with 10 and 30 MiB, or never, and the one of `notes` that is held.
const TEN: &str = "tool3";
const THIRTY: &str = "tool4";
const HUNG: &str = "tool5";
const HELD: &str = "tool6";

enum Manner {
    Reads,
    NeverReads,
    HangsUp,
}

type Requests = fn(&Process) -> Vec<String>;

pub fn run() {
    let rig = Rig::new(10);
    // A thread of its own, so that making large replies holds up no other server.
    let elsewhere = Rig::new(10);
    let heavy_port = elsewhere.runtime.block_on(upstream());
    println!(
        "| One request of 8 MB | Answer | Peak above idle, in times its size | Without one guest's copy |\n|---|---|---|---|"
    );
    for (shape, value) in shapes() {
        let gateway = gateway(&rig, heavy_port);
        let arguments = format!(r#"{{"value":{value}}}"#);
        exchange(&gateway, &gateway.call("tool0", &workload::arguments(200_000))[0]);
        gateway.take_peak_mib();
        let idle = gateway.resident_mib();
        let answer = exchange(&gateway, &gateway.call("tool0", &arguments)[0]);
        std::thread::sleep(Duration::from_millis(300));
        let ratio = (gateway.take_peak_mib() - idle) * MIB / arguments.len() as f64;
        let answer = if answer.contains("three notes") { "Sent" } else { "Refused" };
        let own = ratio - if answer == "Sent" { guests_copy(&arguments) } else { 0.0 };
        println!("| {shape} | {answer} | {ratio:.1} | {own:.1} |");
    }
    let loads: [(&str, Manner, Requests); 8] = [
        ("20 requests of 4,000,000 zeros", Manner::Reads, |gateway| calls(gateway, 20, "tool0", &zeros())),
        ("20 requests of 8 MB and 690,000 values", Manner::Reads, |gateway| {
            calls(gateway, 20, "tool0", &list(MOST_VALUES, r#""abcdefgh""#))
        }),
        ("A batch of 100 calls with replies of 10 MiB", Manner::Reads, |gateway| {
            in_session(gateway, [(0..100).map(|id| legacy_call(id, TEN)).collect()])
        }),
        ("40 replies of 30 MiB that are never read", Manner::NeverReads, |gateway| {
            calls(gateway, 40, THIRTY, "0")
        }),
        ("40 replies of 30 MiB that are masked", Manner::Reads, |gateway| calls(gateway, 40, THIRTY, "0")),
        ("6,000 abandoned calls to a hung server", Manner::HangsUp, |gateway| {
            in_session(gateway, (0..6000).map(|id| legacy_call(id, HUNG)))
        }),
        ("48 scripts of 6.8 MiB", Manner::Reads, scripts),
        ("100 held calls of 7.9 MiB", Manner::Reads, |gateway| {
            let call = |number: usize| {
                calls(gateway, 1, HELD, &format!(r#""{number}{}""#, "word ".repeat(1_656_000)))
            };
            (0..100).flat_map(call).collect()
        }),
    ];
    println!(
        "\n| Load | Peak | Another caller's slowest 200 KB call | Back within 50 MiB of idle |\n|---|---|---|---|"
    );
    for (name, manner, requests) in loads {
        let gateway = gateway(&rig, heavy_port);
        let idle = gateway.resident_mib();
        let slowest = beside_load(&gateway, &requests(&gateway), &manner).as_secs_f64();
        let ended = Instant::now();
        while gateway.resident_mib() > idle + 50.0 && ended.elapsed().as_secs() < 60 {
            std::thread::sleep(Duration::from_millis(200));
        }
        let left = gateway.resident_mib();
        println!(
            "| {name} | {:.0} MiB | {slowest:.2} s | {left:.0} MiB after {} s |",
            gateway.take_peak_mib(),
            ended.elapsed().as_secs()
        );
    }
}

/// The least that the guardrails hold in their own memory, in times the arguments' size.
fn guests_copy(arguments: &str) -> f64 {
    const SPAN_BYTES: usize = 16;
    let walk = Walk::new(Document::parse(arguments).unwrap().root(), None);
    (walk.buffer.len() + SPAN_BYTES * walk.spans.len()) as f64 / arguments.len() as f64
}

fn list(count: usize, item: &str) -> String {
    format!("[{}]", vec![item; count].join(","))
}

fn zeros() -> String {
    list(REQUEST_BYTES / 2, "0")
}

fn shapes() -> [(&'static str, String); 7] {
    let members: Vec<_> =
        (0..MOST_VALUES / 2).map(|number| format!(r#""key{number:07}":"abcdefg""#)).collect();
    [
        ("Source code", workload::arguments(REQUEST_BYTES)),
        ("One string of escapes", format!(r#""{}""#, r"\u00e9\n".repeat(REQUEST_BYTES / 8))),
        ("690,000 strings", list(MOST_VALUES, r#""abcdefgh""#)),
        ("690,000 numbers", list(MOST_VALUES, "1234567890")),
        ("An object of 345,000 members", format!("{{{}}}", members.join(","))),
        (
            "Lists that are nested 10 deep",
            list(MOST_VALUES / 11, &format!(r#"[[[[[[[[[["{}"]]]]]]]]]]"#, "a".repeat(104))),
        ),
        ("4,000,000 zeros", zeros()),
    ]
}

async fn upstream() -> u16 {
    let usual = mocks::Results::new(10);
    let text = "The credential is own-key-of-the-server.\\n".to_owned() + &"word ".repeat(200_000);
    wire::serve(move |_, body| {
        let opening = &body[..body.len().min(120)];
        let is_for = |tool: &str| find(opening, tool.as_bytes()).is_some();
        let answer = usual.answer(body).unwrap_or_default();
        let megabytes = if is_for(TEN) {
            10
        } else if is_for(THIRTY) {
            31
        } else {
            0
        };
        match is_for(HUNG) {
            true => String::new(),
            false => {
                wire::response(200, "application/json", &answer.replace("match", &text.repeat(megabytes)))
            }
        }
    })
    .await
}

fn gateway(rig: &Rig, heavy_port: u16) -> Process {
    let mut rules = workload::rules(20, 1, "audit");
    rules["rules"]
        .as_array_mut()
        .unwrap()
        .push(json!({ "tool_name_glob": format!("*.{HELD}"), "verdict": "pending_approval" }));
    let tables = format!(
        "[servers.heavy]\nurl = 'http://127.0.0.1:{heavy_port}/'\nheaders.authorization = 'Bearer own-key-of-the-server'"
    );
    rig.gateway(&Setup { top: "approval_wait = '0s'".into(), tables, more_workers: 1, ..Setup::with(rules) })
}

fn calls(gateway: &Process, count: usize, tool: &str, value: &str) -> Vec<String> {
    let server = if tool == THIRTY { "heavy" } else { "notes" };
    vec![load::request(&gateway.key(), server, "tools/call", tool, &format!(r#"{{"value":{value}}}"#)); count]
}

fn scripts(gateway: &Process) -> Vec<String> {
    let script = json!({ "tool": "agent.Bash", "arguments": { "command": "cat notes.txt | grep plan; ".repeat(264_000) } });
    vec![load::post("/api/v1/firewall/evaluate", &gateway.key(), "", &script.to_string()); 48]
}

fn legacy_call(id: usize, tool: &str) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": { "name": format!("heavy__{tool}") } })
}

fn in_session(gateway: &Process, messages: impl IntoIterator<Item = Value>) -> Vec<String> {
    let key = gateway.key();
    let params = json!({ "protocolVersion": "2025-03-26", "capabilities": {} });
    let initialize = json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params });
    let greeting = exchange(gateway, &load::post("/mcp", &key, "", &initialize.to_string()));
    let session = greeting.lines().find(|line| line.starts_with("mcp-session-id")).unwrap();
    messages
        .into_iter()
        .map(|message| load::post("/mcp", &key, &format!("{session}\r\n"), &message.to_string()))
        .collect()
}

fn connect(gateway: &Process) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", gateway.port)).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream
}

/// The head of the response, and its body if that has a length.
fn exchange(gateway: &Process, request: &str) -> String {
    let mut stream = connect(gateway);
    stream.write_all(request.as_bytes()).unwrap();
    let mut reader = BufReader::new(stream);
    let mut response = String::new();
    while !response.ends_with("\r\n\r\n") && reader.read_line(&mut response).unwrap() > 0 {}
    let length =
        response.split_once("content-length: ").map_or(0, |(_, rest)| wire::number_at(rest.as_bytes()));
    reader.take(length as u64).read_to_string(&mut response).unwrap();
    response
}

/// Returns the longest that the other caller waited.
fn beside_load(gateway: &Process, requests: &[String], manner: &Manner) -> Duration {
    let other = gateway.api("POST", "keys", &json!({ "name": "another" }))["token"].take();
    let call =
        load::request(other.as_str().unwrap(), "notes", "tools/call", "tool0", &workload::arguments(200_000));
    let mut sockets = Vec::new();
    std::thread::scope(|scope| {
        for request in requests {
            let mut stream = connect(gateway);
            if let Manner::HangsUp = manner {
                stream.write_all(request.as_bytes()).unwrap();
                std::thread::sleep(Duration::from_micros(500));
                continue;
            }
            sockets.push(stream.try_clone().unwrap());
            scope.spawn(move || {
                if stream.write_all(request.as_bytes()).is_ok() && matches!(manner, Manner::Reads) {
                    let _ = std::io::copy(&mut stream, &mut std::io::sink());
                }
            });
        }
        let started = Instant::now();
        let mut slowest = Duration::ZERO;
        while started.elapsed() < LOAD_TIME {
            let sent = Instant::now();
            let answer = exchange(gateway, &call);
            assert!(answer.contains("three notes"), "{answer}");
            slowest = slowest.max(sent.elapsed());
            std::thread::sleep(Duration::from_millis(200));
        }
        sockets.drain(..).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
        slowest
    })
}
