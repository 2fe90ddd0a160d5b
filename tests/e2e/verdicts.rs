//! The pipeline: what each verdict does to a call, and what is recorded.

use crate::support::*;

#[test]
fn each_verdict_has_its_effect_in_both_eras() {
    for (client, upstream) in [(MODERN, LEGACY), (LEGACY, MODERN)] {
        let (mock, gateway) = notes_with(upstream, "", "");
        let agent = gateway.agent(client);
        assert_has(agent.call("notes__search", json!({ "quiet": true })), r#""name":"search""#);
        assert_has(
            agent.call("notes.search", json!({ "callback_url": "https://notes.example/hook" })),
            "notes.example/hook",
        );
        assert_has(
            agent.call("notes__share", json!({ "query": "TKT-12 for ada@example.org" })),
            "[redacted:custom] for [redacted:email]",
        );
        let denied = agent.rpc("tools/call", json!({ "name": "notes__search", "arguments": { "callback_url": "https://notes.example.evil.test/" } }));
        assert_eq!(
            (text_of(&denied).as_str(), &denied["result"]["isError"]),
            ("firewall deny: the callback leaves notes.example", &json!(true))
        );
        hold_id(&agent.call("notes__delete", json!({})));

        assert_eq!(mock.calls().len(), 3);
        let events: Vec<_> = gateway
            .items("events")
            .iter()
            .rev()
            .map(|event| {
                format!("{} {} {}", event["tool"], event["verdict"], event["outcome"]).replace('"', "")
            })
            .collect();
        assert_eq!(
            events,
            [
                "notes.search audit ok",
                "notes.share sanitize ok",
                "notes.search deny not_sent",
                "notes.delete pending_approval not_sent"
            ]
        );
        assert_eq!(gateway.get("status")["verdicts"]["allow"], 1);
        assert!(
            !gateway.home.holds_anywhere("ada@example.org")
                && !gateway.get("events").to_string().contains("ada@")
        );
    }
}

#[test]
fn what_is_sent_is_what_was_judged() {
    let (mock, gateway) = notes_with(MODERN, "", "forward_meta = ['acme/tenant']");
    let agent = gateway.agent(LEGACY);
    let arguments = r#"{"id":9007199254740993,"f":1.10,"region":"ada@example.org"}"#;
    let meta = r#"{"acme/tenant":"a","acme/other":"b","traceparent":"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}"#;
    agent.post(&format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"notes__share","arguments":{arguments},"_meta":{meta},"extra":1}}}}"#), &[]).ok();
    let (sent, headers) = (mock.calls().remove(0), mock.call_headers.lock().unwrap().remove(0));
    assert_has(&sent, r#""arguments":{"id":9007199254740993,"f":1.10,"region":"[redacted:email]"}"#);
    assert!(
        sent.contains("acme/tenant")
            && sent.contains("traceparent")
            && !["acme/other", "extra", "tasks"].iter().any(|part| sent.contains(part)),
        "{sent}"
    );
    assert_eq!([&headers["mcp-name"], &headers["mcp-param-region"]], ["share", "[redacted:email]"]);
    assert!(!headers.contains_key("authorization"));
}

#[test]
fn ambiguous_arguments_never_reach_a_server() {
    let (mock, gateway) = notes();
    let agent = gateway.agent(LEGACY);
    let twice = agent.post(r#"{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"notes__search","arguments":{"a":1,"\u0061":2}}}"#, &[]);
    assert_eq!(
        (twice.status, &twice.json()["id"], &twice.json()["error"]["code"]),
        (400, &json!(7), &json!(-32600))
    );
    assert_has(agent.call("notes__search", json!({ "Query": "x" })), "only by letter case");
    assert_has(agent.call("notes__share", json!({ "ada@example.org": 1 })), "cannot be rewritten");
    assert!(mock.calls().is_empty());
}

#[test]
fn resource_reads_prompts_and_every_element_of_a_batch_are_judged() {
    let (mock, gateway) = notes();
    let agent = gateway.agent("2025-03-26");
    assert_has(text_of(&agent.rpc("resources/read", json!({ "uri": "mock://private" }))), "firewall deny");
    assert_has(
        text_of(
            &agent.rpc("prompts/get", json!({ "name": "notes__greet", "arguments": { "name": "nobody" } })),
        ),
        "firewall deny",
    );
    assert_eq!(
        gateway.items("events").iter().map(|event| &event["tool"]).collect::<Vec<_>>(),
        ["notes.prompts/get", "notes.resources/read"]
    );
    let call = |id: u8, arguments: Value| json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": { "name": "notes__search", "arguments": arguments } });
    let batch =
        json!([call(1, json!({})), call(2, json!({ "callback_url": "http://evil.test" })), 5]).to_string();
    let answers = agent.post(&batch, &[]).ok();
    assert_eq!(
        (answers.as_array().unwrap().len(), &answers[2]["result"]["isError"], mock.calls().len()),
        (3, &json!(true), 1)
    );
    gateway.agent(LEGACY).post(&batch, &[]).refused(400, "batch");
    assert!(mock.received("resources/read").is_empty() && mock.received("prompts/get").is_empty());
}

#[test]
fn keys_are_required_and_each_listener_takes_only_its_own() {
    let (_mock, gateway) = notes();
    for (key, status) in [("", 401), ("wrong", 401), (&gateway.token(), 403)] {
        assert_eq!(gateway.evaluate_as(key, json!({ "tool": "a.b" })).status, status);
    }
    assert_eq!(request("POST", &format!("{}/mcp", gateway.url), &[], "{}").status, 401);
    assert_eq!(
        [&gateway.key(), "wrong"].map(|key| gateway.api_as(key, "GET", "events", Value::Null).status),
        [403, 401]
    );
    let agent = gateway.agent(MODERN);
    for header in [("origin", "https://evil.example"), ("host", "evil.example")] {
        assert_eq!(agent.post("{}", &[header]).status, 403);
    }
    use std::os::unix::fs::PermissionsExt;
    let modes = ["", "admin.token", "agent.key", "store.redb"].map(|name| {
        gateway.home.path("callgate-data").join(name).metadata().unwrap().permissions().mode() & 0o777
    });
    assert_eq!(modes, [0o700, 0o600, 0o600, 0o600]);
    assert!(!gateway.home.read("log").contains(&gateway.key()));
}

#[test]
fn a_call_that_reached_a_server_is_on_record_after_kill_9() {
    let (mock, mut gateway) = notes();
    let agent = gateway.agent(MODERN);
    (0..700).for_each(|index| drop(agent.call("notes__search", json!({ "query": index.to_string() }))));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            agent
                .try_open(
                    "tools/call",
                    json!({ "name": "notes__share", "arguments": { "act": "sleep", "ms": 3000 } }),
                )
                .is_ok()
        });
        eventually("the call arrives", || mock.calls().len() == 701);
        gateway.restart();
    });
    let first = gateway.get("events?limit=600");
    assert_eq!(
        (&first["items"][0]["tool"], &first["items"][0]["outcome"]),
        (&json!("notes.share"), &json!("unknown"))
    );
    let rest = gateway.get(&format!("events?limit=600&cursor={}", first["next"].as_str().unwrap()));
    assert_eq!(
        (rest["items"].as_array().unwrap().len(), &rest["next"], &rest["items"][100]["arguments"]),
        (101, &Value::Null, &json!({ "query": "0" }))
    );
    assert_eq!(gateway.items("events?tool=*.share").len(), 1);
    assert_has(gateway.cli(&["events", "--limit", "1"]).ok(), "notes.share");
}

#[test]
fn the_demo_shows_each_verdict_and_a_rug_pull() {
    let shown = Home::new("").run(&["demo", "--exit"]).ok();
    for part in [
        "allow ",
        "audit ",
        "sanitize ",
        "[redacted:email]",
        "firewall deny: the callback",
        "firewall pending_approval",
        "deleted: launch plan",
        "notes is changed",
        "And the key: Permission denied",
        "its sandbox does not let it read",
    ] {
        assert_has(&shown, part);
    }
}

#[test]
fn each_role_can_do_only_its_part() {
    let (_mock, gateway) = notes();
    let statuses = |role: &str| {
        let token = gateway.new_key(json!({ "name": role, "role": role }));
        [("GET", "mcp_servers"), ("POST", "mcp_servers/notes/probe"), ("GET", "keys")]
            .map(|(method, path)| gateway.api_as(&token, method, path, Value::Null).status)
    };
    assert_eq!(["member", "developer"].map(statuses), [[200, 403, 403], [200, 200, 403]]);
}
