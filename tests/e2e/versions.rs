//! A change names the version that it was based on, and its reply says what was done.

use crate::support::*;

fn rules(reason: &str) -> Value {
    json!({ "module": "builtin:rules", "settings": { "rules": [{ "verdict": "deny", "reason": reason }] } })
}

fn drift(mock: &Mock, gateway: &Gateway) -> Value {
    mock.edit(|script| script.tools.push(json!({ "name": "export", "inputSchema": { "type": "object" } })));
    gateway.probe("notes");
    gateway.get("mcp_servers/notes/diff")
}

#[test]
fn an_approval_from_a_stale_diff_lifts_no_quarantine() {
    let (mock, gateway) = notes();
    let diff = drift(&mock, &gateway);
    let colleague = gateway.new_reviewer("colleague");
    gateway
        .api_as(&colleague, "POST", "mcp_servers/notes/quarantine", json!({ "reason": "vendor advisory" }))
        .ok();
    let approval = json!({ "digest": diff["live_digest"] });
    let refusal = gateway.change_as(
        &gateway.token(),
        &diff["version"],
        "POST",
        "mcp_servers/notes/approve_schema",
        approval,
    );
    assert_has(&refusal.text, "colleague quarantined it");
    refusal.refused(412, "vendor advisory");
    assert_has(gateway.call("notes.search", json!({})), "quarantined");
    assert_has(gateway.cli(&["server", "review", "notes", "--yes"]).ok(), "vendor advisory");
    assert!(gateway.get("mcp_servers/notes")["quarantine"].is_null());
}

#[test]
fn the_second_reviewer_of_a_diff_is_told_of_no_release_that_was_not_made() {
    let (mock, gateway) = notes();
    let diff = drift(&mock, &gateway);
    let path = "mcp_servers/notes/approve_schema";
    gateway.post(path, json!({ "digest": diff["live_digest"] }));
    let second = json!({ "digest": diff["live_digest"], "release": true });
    let reply = gateway.post(path, second.clone());
    assert_eq!(json!([reply["already_approved"], reply["released"]]), json!([true, []]));
    gateway
        .change_as(&gateway.token(), &diff["version"], "POST", path, second)
        .refused(412, "admin approved its definitions");
    hold_id(&gateway.call("notes.export", json!({})));
    assert_eq!(gateway.audited("server.approve_schema"), 1);
}

#[test]
fn of_two_operators_who_change_or_create_one_policy_only_one_succeeds() {
    let gateway = Gateway::start("");
    let operators = [gateway.new_reviewer("first"), gateway.new_reviewer("second")];
    let mut version = Value::Null;
    for round in ["create", "change"] {
        let put = |index: usize| {
            let edit = rules(&format!("{round} {index}"));
            gateway.change_as(&operators[index], &version, "PUT", "policies/urgent", edit)
        };
        let replies = in_parallel(2, put);
        let winner = replies.iter().position(|reply| reply.status == 200).unwrap();
        assert_eq!(replies[1 - winner].status, 412);
        assert_eq!(gateway.evaluate(json!({ "tool": "a.b" }))["reason"], format!("{round} {winner}"));
        version = replies[winner].json()["version"].take();
    }
    let read = gateway.api("GET", "policies/urgent", Value::Null);
    assert_eq!(read.headers["etag"], version.to_string());
    gateway.cli(&["policy", "rollback", "urgent"]).ok();
    gateway
        .cli(&["policy", "remove", "urgent", "--if-match", version.as_str().unwrap()])
        .failed("has changed since");
}

#[test]
fn a_candidate_that_is_older_than_an_urgent_change_is_not_promoted() {
    let gateway = Gateway::start("");
    gateway.api("PUT", "policies/own", rules("first")).ok();
    gateway.api("PUT", "policies/own/candidate", rules("candidate")).ok();
    gateway.api("PUT", "policies/own", rules("urgent")).ok();
    gateway.cli(&["policy", "enforce", "own"]).failed("promoting would undo it");
    assert_eq!(gateway.evaluate(json!({ "tool": "a.b" }))["reason"], "urgent");
    assert_eq!(
        gateway.api("PUT", "policies/own/candidate", rules("candidate")).ok()["candidate_outdated"],
        false
    );
    gateway.cli(&["policy", "enforce", "own"]).ok();
    assert_eq!(gateway.evaluate(json!({ "tool": "a.b" }))["reason"], "candidate");
}

#[test]
fn every_change_of_a_server_skill_or_policy_refuses_a_stale_version_and_changes_nothing() {
    let mock = Mock::start(MODERN);
    let gateway = Gateway::start("private_destinations = ['127.0.0.0/8']");
    gateway.post("mcp_servers", json!({ "name": "own", "endpoint": mock.url }));
    let skill = gateway.post("skills", json!({ "name": "pdf" }));
    let digest = &skill["digest"];
    let changes = [
        ("PUT", "mcp_servers", json!({ "id": "own", "enabled": false })),
        ("DELETE", "mcp_servers/own", Value::Null),
        ("POST", "mcp_servers/own/quarantine", Value::Null),
        ("POST", "mcp_servers/own/approve_schema", Value::Null),
        ("PUT", "skills/pdf", json!({ "mode": "block" })),
        ("DELETE", "skills/pdf", Value::Null),
        ("POST", "skills/pdf/rescan", Value::Null),
        ("POST", "skills/pdf/approve", json!({ "digest": digest })),
        ("POST", "skills/pdf/waive", json!({ "digest": digest, "finding": "shell", "reason": "why" })),
        ("PUT", "policies/guardrails", json!({ "mode": "shadow" })),
        ("DELETE", "policies/guardrails", Value::Null),
        ("PUT", "policies/guardrails/candidate", json!({})),
        ("DELETE", "policies/guardrails/candidate", Value::Null),
        ("POST", "policies/guardrails/promote", Value::Null),
        ("POST", "policies/guardrails/rollback", Value::Null),
    ];
    let entries = gateway.items("audit").len();
    for (method, path, body) in changes {
        gateway
            .change_as(&gateway.token(), &json!("earlier"), method, path, body)
            .refused(412, "has changed since");
    }
    assert_eq!(gateway.items("audit").len(), entries);
    assert_has(gateway.call("own.search", json!({})), "tools/call");
}

#[test]
fn a_tool_that_a_reviewer_leaves_out_is_left_out_or_nothing_is_approved() {
    let (mock, gateway) = notes();
    drift(&mock, &gateway);
    let review = |tool: &str| gateway.cli(&["server", "review", "notes", "--yes", "--exclude", tool]);
    review("exprot").failed("offers no tool `exprot`");
    assert_eq!(gateway.get("mcp_servers/notes")["schema_status"], "changed");
    assert_has(review("notes.export").ok(), "Left out: export");
    assert_has(review("share").ok(), "Left out: share");
    let served = gateway.agent(MODERN).tool_names();
    assert!(served.contains(&"notes__search".into()), "{served:?}");
    assert!(!served.iter().any(|tool| tool.ends_with("export") || tool.ends_with("share")), "{served:?}");
}

#[test]
fn a_command_that_finds_nothing_to_do_says_so_and_leaves_no_record() {
    let gateway = Gateway::start("");
    let entries = gateway.items("audit").len();
    for command in [&["policy", "enforce", "guardrails"][..], &["policy", "shadow", "guardrails", "--stop"]] {
        assert_has(gateway.cli(command).ok(), "Nothing was changed");
    }
    assert_eq!(gateway.items("audit").len(), entries);
}
