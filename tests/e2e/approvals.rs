//! Held calls.

use crate::support::*;

#[test]
fn an_approval_is_spent_once_by_racing_retries_across_kill_9() {
    let (mock, mut gateway) = notes();
    let id = hold_id(&gateway.call("notes__delete", json!({ "a": 1, "b": 2 })));
    assert_eq!(hold_id(&gateway.agent(LEGACY).call("notes.delete", json!({ "b": 2.0, "a": 1 }))), id);
    gateway.home.run(&["approval", "approve", &id]).failed("needs a terminal");
    assert_has(gateway.cli(&["approval", "list"]).ok(), &id);
    gateway.cli(&["approval", "approve", &id]).ok();
    gateway.restart();
    assert_ne!(hold_id(&gateway.call("notes__delete", json!({ "a": 1, "b": 3 }))), id);
    let texts = in_parallel(16, |_| gateway.call("notes__delete", json!({ "a": 1, "b": 2 })));
    assert_eq!(
        (texts.iter().filter(|text| !text.starts_with("firewall")).count(), mock.calls().len()),
        (1, 1)
    );
    gateway.restart();
    assert_ne!(hold_id(&gateway.call("notes__delete", json!({ "a": 1, "b": 2 }))), id);
    assert_eq!(
        (&gateway.get(&format!("approvals/{id}"))["state"], mock.calls().len()),
        (&json!("redeemed"), 1)
    );
}

#[test]
fn a_waiting_call_hears_progress_and_goes_ahead_once_approved() {
    let (mock, gateway) = notes_with(MODERN, "approval_wait = '60s'", "");
    let agent = gateway.agent(LEGACY);
    let mut stream =
        agent.open("tools/call", json!({ "name": "notes__delete", "_meta": { "progressToken": "t" } }));
    assert_eq!(stream.next().unwrap()["params"]["progressToken"], "t");
    let hold = gateway.items("approvals?state=pending").remove(0);
    assert_eq!((&hold["grounds"][0]["rule"], mock.calls().len()), (&json!("deletions"), 0));
    gateway.post(&format!("approvals/{}/approve", hold["id"].as_str().unwrap()), Value::Null);
    assert_has(text_of(&stream.last().unwrap()), r#""name":"delete""#);
    assert_eq!(gateway.items("events")[0]["approval_id"], hold["id"]);
}

#[test]
fn a_cancelled_or_abandoned_call_never_runs_by_itself() {
    let (mock, gateway) = notes_with(MODERN, "approval_wait = '60s'", "");
    for (index, revision) in [MODERN, LEGACY, LEGACY].into_iter().enumerate() {
        let agent = gateway.agent(revision);
        let mut stream = agent.open(
            "tools/call",
            json!({ "name": "notes__delete", "arguments": { "n": index }, "_meta": { "progressToken": 1 } }),
        );
        stream.next().unwrap();
        if index == 2 {
            agent.tell(json!({ "method": "notifications/cancelled", "params": { "requestId": 1 } }));
            assert!(stream.all(|message| message["result"].is_null()));
        }
    }
    std::thread::sleep(std::time::Duration::from_millis(300));
    gateway.items("approvals").iter().for_each(|hold| {
        drop(gateway.post(&format!("approvals/{}/approve", hold["id"].as_str().unwrap()), Value::Null))
    });
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert_eq!((gateway.items("approvals?state=approved").len(), mock.calls().len()), (3, 0));
}

#[test]
fn the_first_decision_stands_and_a_denial_carries_its_note() {
    let (mock, gateway) = notes();
    let id = hold_id(&gateway.call("notes__delete", json!({})));
    gateway.home.run(&["approval", "deny", &id, "--note", "keep it"]).ok();
    gateway.post(&format!("approvals/{id}/deny"), Value::Null);
    gateway.api("POST", &format!("approvals/{id}/approve"), Value::Null).refused(409, "already denied");
    assert_eq!(
        gateway.call("notes__delete", json!({})),
        format!("firewall deny: a reviewer denied {id}: keep it")
    );
    assert_eq!(gateway.items("events")[0]["approval_id"], id);
    assert_eq!((gateway.audited("approval.deny"), mock.calls().len()), (1, 0));
}

#[test]
fn an_approval_covers_only_the_caller_and_the_grounds_that_were_shown() {
    let (mock, gateway) = notes();
    let id = hold_id(&gateway.call("notes__delete", json!({})));
    gateway.post(&format!("approvals/{id}/approve"), Value::Null);
    let other = gateway.new_key(json!({ "name": "other" }));
    assert_ne!(
        hold_id(
            &Agent::new(&format!("{}/mcp", gateway.url), &other, MODERN).call("notes__delete", json!({}))
        ),
        id
    );
    let own = |key: &str| {
        request(
            "GET",
            &format!("{}/api/v1/firewall/approvals/{id}", gateway.url),
            &[("authorization", &format!("Bearer {key}"))],
            "",
        )
    };
    assert_eq!((own(&gateway.key()).ok()["state"].clone(), own(&other).status), (json!("approved"), 404));
    gateway.api("PUT", "skills/notes", json!({ "mode": "quarantine" })).ok();
    assert_ne!(hold_id(&gateway.call("notes__delete", json!({}))), id);
    assert!(mock.calls().is_empty());
}

#[test]
fn an_approval_covers_the_input_responses_that_were_shown_and_no_others() {
    let (mock, gateway) = notes();
    let agent = gateway.agent(MODERN);
    let approve = |call: &Value| {
        let id = hold_id(&text_of(&agent.rpc("tools/call", call.clone())));
        gateway.post(&format!("approvals/{id}/approve"), Value::Null)
    };
    let mut call = json!({ "name": "notes__delete", "arguments": { "act": "ask_again" }, "inputResponses": { "q": "token A" } });
    approve(&call);
    call["requestState"] = agent.rpc("tools/call", call.clone())["result"]["requestState"].take();
    call["requestState"] = agent.rpc("tools/call", call.clone())["result"]["requestState"].take();
    assert_eq!(mock.calls().len(), 2, "the same responses need no second approval");

    call["inputResponses"]["q"] = "token B".into();
    assert_eq!(approve(&call)["arguments"]["inputResponses"]["q"], "token B");
    assert_eq!(mock.calls().len(), 2);
    assert_eq!(agent.rpc("tools/call", call.clone())["result"]["resultType"], "input_required");
    hold_id(&text_of(&agent.rpc("tools/call", call.clone())));
    call["arguments"]["more"] = 1.into();
    assert_eq!((&agent.rpc("tools/call", call)["error"]["code"], mock.calls().len()), (&json!(-32602), 3));
}

#[test]
fn a_held_call_in_an_abandoned_batch_never_runs_by_itself() {
    let (mock, gateway) = notes_with(MODERN, "approval_wait = '60s'", "");
    let call = |id: u8, name: &str, arguments: Value| {
        let params = json!({ "name": name, "arguments": arguments, "_meta": { "progressToken": id } });
        json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params })
    };
    for (index, other) in [json!({}), json!({ "act": "sleep", "ms": 2000 })].into_iter().enumerate() {
        let batch = json!([call(1, "notes__delete", json!({ "n": index })), call(2, "notes__search", other)]);
        let mut waiter = Waiter::post(&gateway.agent("2025-03-26"), &[], &batch);
        let id = waiter.hear().unwrap_err();
        eventually("the other call is sent", || mock.calls().len() == index + 1);
        waiter.disconnect();
        gateway.post(&format!("approvals/{id}/approve"), Value::Null);
    }
    eventually("the call that was sent ends", || gateway.items("events?outcome=ok").len() == 2);
    assert_eq!((gateway.items("approvals?state=approved").len(), mock.calls().len()), (2, 2));
}

#[test]
fn a_denial_stops_its_waiting_call_even_if_no_policy_holds_it_any_more() {
    let (mock, gateway) = notes_with(MODERN, "approval_wait = '60s'", "");
    let mut waiter = Waiter::call(&gateway.agent(MODERN), "notes__delete", json!({}));
    let id = waiter.hear().unwrap_err();
    gateway.home.write("rules.yaml", "rules: []");
    gateway.post("reload", Value::Null);
    gateway.post(&format!("approvals/{id}/deny"), Value::Null);
    assert_has(waiter.hear().unwrap(), "a reviewer denied");
    assert!(mock.calls().is_empty());
}

#[test]
fn a_second_reviewer_is_told_what_the_first_decided() {
    let (_mock, gateway) = notes();
    let second = gateway.new_reviewer("second");
    let id = hold_id(&gateway.call("notes__delete", json!({})));
    let path = format!("approvals/{id}/approve");
    assert_eq!(gateway.post(&path, json!({ "note": "fine" }))["already_decided"], false);
    gateway.api_as(&second, "POST", &path, json!({ "grant": "1h" })).refused(409, "no grant was made");
    gateway
        .api_as(&second, "POST", &path, json!({ "note": "mine" }))
        .refused(409, "already approved, by admin");
    let repeated = gateway.api_as(&second, "POST", &path, Value::Null).ok();
    assert_eq!(
        json!([repeated["already_decided"], repeated["reviewer"], repeated["grant"]]),
        json!([true, "admin", null])
    );
    assert_has(gateway.cli(&["approval", "approve", &id]).ok(), "already decided by admin: fine");
    assert!(gateway.items("grants").is_empty());
}

#[test]
fn a_grant_lasts_until_it_is_revoked_or_the_server_drifts() {
    let (mock, gateway) = notes();
    let grant = |n: u8| {
        gateway.post(
            &format!("approvals/{}/approve", hold_id(&gateway.call("notes__delete", json!({ "n": n })))),
            json!({ "grant": "1h" }),
        )
    };
    grant(0);
    assert_has(gateway.call("notes__delete", json!({ "other": 1 })), "other");
    hold_id(&gateway.call("notes__delete", json!({ "command": "rm -rf /" })));
    gateway.cli(&["approval", "revoke", gateway.items("grants")[0]["id"].as_str().unwrap()]).ok();
    grant(1);
    mock.edit(|script| script.instructions = None);
    gateway.probe("notes");
    assert!(gateway.items("grants").is_empty() && gateway.items("approvals?state=approved").is_empty());
}

#[test]
fn holds_expire_and_are_bounded() {
    let gateway = Gateway::start(&format!("approval_lifetime = '200ms'\n{WITH_RULES}"));
    let hold = |n: usize| gateway.evaluate(json!({ "tool": "x.delete", "arguments": { "n": n } }));
    let path = format!("approvals/{}", hold(0)["approval_id"].as_str().unwrap());
    eventually("the hold expires", || gateway.get(&path)["state"] == "expired");
    gateway.api("POST", &format!("{path}/approve"), Value::Null).refused(409, "expired");
    gateway.home.configure(WITH_RULES);
    gateway.post("reload", Value::Null);
    assert!((1..=100).all(|n| hold(n)["verdict"] == "pending_approval"));
    assert_has(hold(101).to_string(), "too many calls waiting");
}
