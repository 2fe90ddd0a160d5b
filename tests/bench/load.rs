//! The load generator. It goes only to loopback, and is bounded in count and time.

use crate::wire::read_message;
use memchr::memmem::find;
use std::time::{Duration, Instant};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

pub const CONNECTIONS: usize = 32;
/// A shorter gap is spun through, since the timer would send a millisecond's requests in one burst.
pub const COARSE_GAP: Duration = Duration::from_millis(12);
const MOST_CALLS_EACH: usize = 100_000;

pub fn post(path: &str, key: &str, headers: &str, body: &str) -> String {
    let bearer = if key.is_empty() { String::new() } else { format!("\r\nauthorization: Bearer {key}") };
    let own = format!(
        "host: localhost\r\ncontent-type: application/json\r\naccept: application/json, text/event-stream{bearer}"
    );
    format!("POST {path} HTTP/1.1\r\n{own}\r\n{headers}content-length: {}\r\n\r\n{body}", body.len())
}

pub fn message(method: &str, tool: &str, arguments: &str) -> String {
    let meta = r#"{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}"#;
    format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{{"name":"{tool}","arguments":{arguments},"_meta":{meta}}}}}"#
    )
}

/// A request of the modern era.
pub fn request(key: &str, server: &str, method: &str, tool: &str, arguments: &str) -> String {
    let headers = format!("mcp-protocol-version: 2026-07-28\r\nmcp-method: {method}\r\nmcp-name: {tool}\r\n");
    post(&format!("/mcp/{server}"), key, &headers, &message(method, tool, arguments))
}

/// Opens a legacy session on a connection, and returns its id.
pub async fn open_session(stream: &mut TcpStream, key: &str, server: &str) -> String {
    let hello = r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{}}}"#;
    let mut buffer = Vec::new();
    stream.write_all(post(&format!("/mcp/{server}"), key, "", hello).as_bytes()).await.unwrap();
    read_message(stream, &mut buffer).await.unwrap();
    String::from_utf8(buffer[find(&buffer, b"mcp-session-id: ").unwrap() + 16..][..32].to_vec()).unwrap()
}

pub async fn connect(port: u16) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

/// Whether anything listens there yet, and gives the server's own answer.
pub async fn is_answered(port: u16, request: &str) -> bool {
    let Ok(mut stream) = TcpStream::connect(("127.0.0.1", port)).await else { return false };
    let mut buffer = Vec::new();
    stream.write_all(request.as_bytes()).await.is_ok()
        && read_message(&mut stream, &mut buffer).await.is_some()
        && find(&buffer, crate::mocks::ANSWER.as_bytes()).is_some()
}

/// Sends the requests in turn over one connection for a time, at most once each `gap`, and returns how long
/// each answer took. Any refusal ends the run.
pub async fn repeat(port: u16, requests: &[&String], time: Duration, gap: Duration) -> Vec<Duration> {
    let (mut stream, mut buffer, mut latencies) = (connect(port).await, Vec::new(), Vec::new());
    let (started, offset) = (Instant::now(), gap.mul_f64(fastrand::f64()));
    while started.elapsed() < time && latencies.len() < MOST_CALLS_EACH {
        let due = started + offset + gap * latencies.len() as u32;
        if gap >= COARSE_GAP {
            tokio::time::sleep_until(due.into()).await;
        }
        while Instant::now() < due {
            tokio::task::yield_now().await;
        }
        let sent = Instant::now();
        stream.write_all(requests[latencies.len() % requests.len()].as_bytes()).await.unwrap();
        let start = read_message(&mut stream, &mut buffer).await.unwrap();
        latencies.push(sent.elapsed());
        let opening = &buffer[start..buffer.len().min(start + 300)];
        let has = |text: &str| find(opening, text.as_bytes()).is_some();
        let is_done =
            has("\"result\"") && !has("firewall ") && !has("unavailable") || has("\"verdict\":\"audit\"");
        assert!(is_done, "{}", String::from_utf8_lossy(opening));
    }
    latencies
}

/// The same over many connections at once. Each sends its own of the requests.
pub async fn drive(port: u16, requests: &[String], time: Duration, gap: Duration) -> Vec<Duration> {
    let own =
        |connection: usize| requests.iter().skip(connection % requests.len()).step_by(CONNECTIONS).collect();
    let shares: Vec<Vec<&String>> = (0..CONNECTIONS).map(own).collect();
    let each = shares.iter().map(|share| repeat(port, share, time, gap));
    futures_util::future::join_all(each).await.concat()
}
