//! Input past a limit is refused without being held in memory, and slow clients starve nobody.

use crate::support::*;
use std::io::{Read, Write};
use std::net::TcpStream;

fn open(url: &str, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

fn head(path: &str, key: &str, length: u64) -> String {
    format!(
        "POST {path} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {key}\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n"
    )
}

#[test]
fn every_route_with_a_body_refuses_an_oversized_one_before_it_arrives() {
    let (_mock, gateway) = notes();
    let (key, token) = (gateway.key(), gateway.token());
    for (url, path, bearer) in [
        (&gateway.url, "/mcp", &key),
        (&gateway.url, "/api/v1/firewall/evaluate", &key),
        (&gateway.url, "/api/v1/firewall/approvals/any/callback", &key),
        (&gateway.admin_url, "/api/workspace/firewall/test", &token),
        (&gateway.admin_url, "/session", &token),
    ] {
        let mut status = [0; 12];
        open(url, &head(path, bearer, 1 << 40)).read_exact(&mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 413", "{path}");
    }
}

#[test]
fn deep_nesting_and_expanding_files_are_refused_wherever_they_come_in() {
    let (mock, gateway) = notes();
    let deep = format!("{}{}", "[".repeat(200_000), "]".repeat(200_000));
    let (key, token) = (format!("Bearer {}", gateway.key()), format!("Bearer {}", gateway.token()));
    for (url, bearer) in [
        (format!("{}/mcp", gateway.url), &key),
        (format!("{}/api/v1/firewall/evaluate", gateway.url), &key),
        (format!("{}/api/workspace/firewall/test", gateway.admin_url), &token),
    ] {
        let body = format!(r#"{{"tool":"a.b","arguments":{{"a":{deep}}}}}"#);
        request("POST", &url, &[("authorization", bearer)], &body).refused(400, "nest");
    }
    let doubling: String =
        (1..40).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1)).collect();
    for settings in [deep.clone(), format!("a0: &a0 [x]\n{doubling}")] {
        gateway
            .api("PUT", "policies/extra", json!({ "module": "builtin:rules", "settings": settings }))
            .refused(400, "settings.yaml");
    }
    gateway
        .home
        .run(&["check", "--config", &gateway.home.write("deep.toml", format!("revoked = {deep}"))])
        .failed("deep.toml");
    let reply = format!(r#"{{"jsonrpc":"2.0","id":ID,"result":{{"resultType":"complete","a":{deep}}}}}"#);
    let inspected = Gateway::start(&format!("[servers.notes]\nurl = '{}'\n{WITH_INSPECTOR}", mock.url));
    assert_has(inspected.call("notes.search", json!({ "act": "raw", "text": reply })), "nest");
    assert_has(gateway.call("notes.search", json!({})), "tools/call");
    assert_eq!(mock.calls().len(), 2);
}

#[test]
fn stalled_and_unreading_clients_do_not_starve_the_others() {
    let (_mock, gateway) = notes_with(MODERN, "workers = 1", "");
    let key = gateway.key();
    let body =
        json!({ "tool": "a.share", "arguments": { "text": "ada@example.org ".repeat(5000) } }).to_string();
    let unread = (head("/api/v1/firewall/evaluate", &key, body.len() as u64) + &body).repeat(2);
    let stalled: Vec<_> = (0..300)
        .map(|client| match client % 100 {
            0 => open(&gateway.url, &unread),
            half if half % 2 == 0 => open(&gateway.url, "POST /mcp HTTP/1.1\r\nhost: loc"),
            _ => open(&gateway.url, &(head("/mcp", &key, 8 << 20) + "{")),
        })
        .collect();
    assert!((0..20).all(|_| gateway.call("notes.search", json!({})).contains("tools/call")));
    assert_eq!(gateway.get("status")["ready"], true);
    drop(stalled);
}
