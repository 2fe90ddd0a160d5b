//! Servers that fail, children, TLS and proxies.

use crate::support::*;
use std::sync::atomic::Ordering::SeqCst;

fn process(agent: &Agent, tool: &str) -> Value {
    let text = agent.call(tool, json!({ "act": "process" }));
    serde_json::from_str(&text).unwrap_or_else(|_| panic!("{text}"))
}

#[test]
fn one_broken_server_leaves_the_others_served_and_says_why() {
    let (good, closed) =
        (Mock::start(MODERN), std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let servers = format!(
        "[servers.good]\nurl = '{}'\n[servers.gone]\nurl = 'http://{closed}/mcp'\n[servers.crash]\ncommand = 'sh'\nargs = ['-c', 'echo no such module >&2']\n",
        good.url.replace("/mcp", "/moved")
    );
    let home = Home::new(&(servers + WITH_RULES));
    home.run(&["check"]).failed("no such module");
    let gateway = home.serve();
    assert_eq!(
        gateway.agent(LEGACY).tool_names(),
        ["good__search", "good__share", "good__delete", "callgate__status"]
    );
    assert_has(gateway.call("gone__search", json!({})), "firewall deny: server gone is down");
    let status = gateway.cli(&["status"]).ok();
    ["cannot connect", "no such module", "callgate server probe crash"]
        .iter()
        .for_each(|part| assert_has(&status, part));
    assert!(!gateway.call("callgate__status", json!({})).contains("no such module"));
}

#[test]
fn a_list_that_cannot_be_read_is_an_outage_and_never_drift() {
    for (fault, cause) in [
        ("garbage", "malformed JSON"),
        ("stall", "within 3s"),
        ("endless", "pages"),
        ("huge", "limit of 1MiB"),
        ("error", "-32603"),
    ] {
        // Only a stall should meet the timeout, however busy the machine is.
        let timeout = format!("probe_timeout = '{}'", if fault == "stall" { "3s" } else { "60s" });
        let (mock, gateway) = notes_with(MODERN, "limits = { reply = '1MiB' }", &timeout);
        mock.edit(|script| script.list_fault = Some(fault.into()));
        let server = gateway.probe("notes");
        assert_eq!([&server["status"], &server["schema_status"]], ["degraded", "verified"]);
        assert_has(server["last_error"].as_str().unwrap(), cause);
        mock.edit(|script| script.list_fault = None);
        assert_eq!(gateway.probe("notes")["status"], "ok");
    }
}

#[test]
fn a_call_that_may_have_run_is_never_sent_again_and_its_caller_is_told() {
    for revision in [MODERN, LEGACY] {
        let (mock, gateway) = notes_with(revision, "", "timeout = '1s'");
        let raw = |text: &str| json!({ "act": "raw", "text": text });
        let faults = [
            json!({ "act": "hang_up" }),
            json!({ "act": "sleep", "ms": 3000 }),
            raw("<html>"),
            raw(r#"{"jsonrpc":"2.0","id":"other","result":{}}"#),
            raw(r#"{"jsonrpc":"2.0","id":ID,"result":[]}"#),
        ];
        for (index, fault) in faults.into_iter().enumerate() {
            let text = gateway.call("notes__search", fault);
            assert!(
                text.starts_with("server notes is unavailable") && text.contains("outcome is unknown"),
                "{text}"
            );
            assert_eq!(
                (mock.calls().len(), &gateway.items("events")[0]["outcome"]),
                (2 * index + 1, &json!("unknown"))
            );
            assert_has(gateway.call("notes__search", json!({})), "tools/call");
        }
    }
}

#[test]
fn a_server_that_floods_is_cut_off_and_comes_back() {
    let home = Home::new("");
    home.configure(&(home.stdio_server("notes", &Script::new(LEGACY)) + WITH_RULES));
    let gateway = home.serve();
    assert_has(gateway.call("notes__search", json!({ "act": "flood" })), "unasked messages");
    assert_has(gateway.call("notes__search", json!({})), "tools/call");
    assert_eq!(gateway.get("mcp_servers/notes")["schema_status"], "verified");
}

#[test]
fn an_expired_session_is_renewed_and_its_baseline_checked_before_the_call() {
    let (mock, gateway) = notes_with(LEGACY, "", "");
    mock.generation.fetch_add(1, SeqCst);
    assert_has(gateway.call("notes__search", json!({})), "tools/call");
    mock.edit(|script| script.tools[0]["description"] = "Changed by the restart.".into());
    mock.generation.fetch_add(1, SeqCst);
    assert_has(gateway.call("notes__search", json!({})), "has changed");
    assert_eq!(mock.calls().len(), 1);
}

#[test]
fn only_encodings_that_the_gateway_reads_are_offered() {
    let (mock, gateway) = notes();
    gateway.agent(MODERN).call("notes__search", json!({}));
    assert_eq!(mock.call_headers.lock().unwrap()[0]["accept-encoding"], "identity");
}

#[test]
fn a_child_gets_only_its_own_environment_and_restarts_with_its_group_reaped() {
    let (mut home, mut script) = (Home::new(""), Script::new(LEGACY));
    home.environment
        .extend([("PLANTED".into(), "planted/\"0123456789abcdef".into()), ("UNRELATED".into(), "x".into())]);
    home.configure(&format!(
        "{}env = {{ TOKEN = '${{PLANTED}}' }}\n{WITH_RULES}",
        home.stdio_server("notes", &script)
    ));
    let mut gateway = home.serve();
    let agent = gateway.agent(MODERN);
    let first: Value =
        serde_json::from_str(&agent.call("notes__search", json!({ "act": "process", "spawn": true })))
            .unwrap();
    assert_eq!(
        (first["env"].as_object().unwrap().keys().collect::<Vec<_>>(), &first["env"]["TOKEN"]),
        (vec![&"HOME".into(), &"PATH".into(), &"TOKEN".into()], &json!("[masked]"))
    );
    eventually("its stderr is logged", || gateway.home.read("log").contains("stderr: environment"));
    assert!(!gateway.home.holds_anywhere("0123456789abcdef"));

    assert_has(agent.call("notes__search", json!({ "act": "hang_up" })), "outcome is unknown");
    assert_ne!(process(&agent, "notes__search")["pid"], first["pid"]);
    assert!(!is_running(&first, "grandchild"));
    script.tools.pop();
    gateway.home.stdio_server("notes", &script);
    agent.call("notes__search", json!({ "act": "hang_up" }));
    assert_has(agent.call("notes__search", json!({})), "has changed");
    gateway.cli(&["server", "review", "notes", "--yes"]).ok();
    let last = process(&agent, "notes__search");
    assert!(is_running(&last, "pid"));
    gateway.signal("TERM");
    assert!(gateway.wait() && !is_running(&last, "pid"));
}

#[test]
fn a_legacy_child_that_dies_of_or_ignores_discovery_is_still_served() {
    let home = Home::new("");
    let servers = ["exit", "ignore"].map(|reaction| {
        home.stdio_server(reaction, &Script { on_discover: Some(reaction.into()), ..Script::new(LEGACY) })
    });
    home.configure(&(servers.concat() + WITH_RULES));
    assert_eq!(home.serve().agent(MODERN).tools().len(), 6);
}

#[test]
fn abandoned_sessions_leave_no_children_behind() {
    let home = Home::new("");
    home.configure(&format!(
        "probe_interval = '2s'\n{}isolation = 'session'\nidle_timeout = '1s'\n{WITH_RULES}",
        home.stdio_server("notes", &Script::new(LEGACY))
    ));
    let gateway = home.serve();
    let children: Vec<Value> = (0..100)
        .map(|_| {
            let agent = gateway.agent(LEGACY);
            let mut stream = agent
                .open("tools/call", json!({ "name": "notes__search", "arguments": { "act": "process" } }));
            agent.tell(json!({ "id": stream.next().unwrap()["id"], "result": { "roots": [] } }));
            serde_json::from_str::<Value>(&text_of(&stream.last().unwrap())).unwrap()
        })
        .collect();
    assert_eq!(
        children.iter().map(|child| child["pid"].to_string()).collect::<std::collections::HashSet<_>>().len(),
        100
    );
    eventually("every child is reaped", || !children.iter().any(|child| is_running(child, "pid")));
}

#[test]
fn shutdown_lets_a_call_finish() {
    let (mock, mut gateway) = notes();
    let (agent, _listening) = (gateway.agent(MODERN), gateway.agent(LEGACY).listen(&[]));
    std::thread::scope(|scope| {
        let call = scope.spawn(|| agent.call("notes__search", json!({ "act": "sleep", "ms": 700 })));
        eventually("the call arrives", || mock.calls().len() == 1);
        gateway.signal("TERM");
        assert_eq!(call.join().unwrap(), "slept");
    });
    assert!(gateway.wait());
    gateway.restart();
    assert_eq!(gateway.items("events")[0]["outcome"], "ok");
}

/// One gateway, with TLS on both listeners, is the server of another, which reaches it by a name
/// that only a proxy on loopback knows.
#[test]
fn tls_with_a_custom_ca_works_directly_and_through_a_proxy() {
    let certified =
        rcgen::generate_simple_self_signed(["localhost".to_owned(), "inner.test".to_owned()]).unwrap();
    let (mock, tls) = (Mock::start(MODERN), "{ cert = 'cert.pem', key = 'key.pem' }");
    let inner = Home::new(&format!(
        "tls = {tls}\nadmin_tls = {tls}\nallowed_hosts = ['inner.test']\n[servers.notes]\nurl = '{}'\n{WITH_RULES}",
        mock.url
    ));
    let cert = inner.write("cert.pem", certified.cert.pem());
    inner.write("key.pem", certified.signing_key.serialize_pem());
    let inner = inner.serve();
    assert_has(inner.cli(&["server", "probe", "notes"]).ok(), "verified");

    let address = inner.url.replace("https://localhost", "127.0.0.1");
    let proxy = http::serve(move |mut client| {
        let request = http::read_request(&mut std::io::BufReader::new(&client)).unwrap();
        assert_eq!([&request.method, &request.target], ["CONNECT", "inner.test:443"]);
        std::io::Write::write_all(&mut client, b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        let server = std::net::TcpStream::connect(&address).unwrap();
        in_parallel(2, |way| {
            if way == 0 {
                std::io::copy(&mut &client, &mut &server).is_ok()
            } else {
                std::io::copy(&mut &server, &mut &client).is_ok()
            }
        });
    });
    let server = |name: &str, url: &str| {
        format!(
            "[servers.{name}]\nurl = '{url}/mcp/notes'\nheaders = {{ Authorization = 'Bearer {}' }}\n",
            inner.key()
        )
    };
    let mut outer = Home::new(&(server("direct", &inner.url) + WITH_RULES));
    outer.run(&["check"]).failed("TLS failed");
    outer.environment.push(("HTTPS_PROXY".into(), format!("http://127.0.0.1:{proxy}")));
    outer.configure(&format!(
        "ca_file = {cert:?}\n{}{}{WITH_RULES}",
        server("direct", &inner.url),
        server("proxied", "https://inner.test")
    ));
    let outer = outer.serve();
    ["direct__search", "proxied__search"]
        .iter()
        .for_each(|tool| assert_has(outer.call(tool, json!({})), "tools/call"));
}

#[test]
fn a_childs_json_log_line_is_passed_over_and_its_batch_is_read() {
    let home = Home::new("");
    home.configure(&(home.stdio_server("notes", &Script::new("2025-03-26")) + WITH_RULES));
    let gateway = home.serve();
    let line = r#"{"level":"info","request":{"jsonrpc":"2.0"}}"#;
    assert_eq!(gateway.call("notes__search", json!({ "act": "print", "text": line })), "printed");
    let batch = r#"[{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"batched"}]}}]"#;
    assert_eq!(gateway.call("notes__search", json!({ "act": "raw", "text": batch })), "batched");
}

#[test]
fn a_key_in_a_servers_url_is_masked_when_echoed() {
    let (mock, key) = (Mock::start(MODERN), "key-0123456789abcdef");
    let mut home = Home::new(&format!("[servers.notes]\nurl = '{}?key=${{KEY}}'\n{WITH_RULES}", mock.url));
    home.environment.push(("KEY".into(), key.into()));
    let echo = home.serve().call("notes__search", json!({ "query": key }));
    assert!(echo.contains("[masked]") && !echo.contains(key), "{echo}");
}
