//! The host answers the calls that a policy need not see, and the tools of authors check that it may.

mod generated;

use crate::support::*;

/// It denies `{"do": "deny"}`, whatever its triggers say.
fn probe_with_trigger(regex: &str) -> String {
    format!(
        "[policies.probe]\nmodule = {PROBE_POLICY:?}\ngrants = ['state', 'results']\nsettings = {{ trigger = '{regex}' }}\n"
    )
}

#[test]
fn an_untriggered_call_starts_no_instance_and_leaves_the_same_event() {
    let (_mock, gateway) = notes();
    let untriggered =
        |policy: &str| gateway.metric(&format!("callgate_policy_untriggered_total{{policy=\"{policy}\"}}"));
    assert_has(gateway.call("notes.search", json!({ "query": "plans" })), "tools/call");
    assert_eq!([untriggered("rules"), untriggered("guardrails")], [1.0, 1.0]);
    assert_eq!(gateway.metric("callgate_policy_fuel_total{policy=\"guardrails\"}"), 0.0);
    // Neither can be answered by the host, and neither changes the verdict.
    let firing = json!({ "cwd": "/srv", "callback_url": "https://notes.example/done" });
    assert_has(gateway.call("notes.search", firing), "tools/call");
    assert_eq!([untriggered("rules"), untriggered("guardrails")], [1.0, 1.0]);
    let judged = |event: &Value| {
        ["verdict", "reason", "policy", "rule", "revisions", "findings"].map(|key| event[key].clone())
    };
    let events = gateway.items("events");
    assert_eq!(judged(&events[0]), judged(&events[1]));
    let replay = gateway.post("replay", json!({}));
    assert_eq!(json!([replay["replayed"], replay["changed"], replay["broken_triggers"]]), json!([2, 0, []]));
}

#[test]
fn test_bench_and_replay_find_triggers_that_leave_out_a_call_which_the_policy_would_deny() {
    let gateway = Gateway::start(&probe_with_trigger("hold"));
    let verdict = |order: &str| {
        gateway.evaluate(json!({ "tool": "a.b", "arguments": { "do": order } }))["verdict"].take()
    };
    assert_eq!([verdict("hold"), verdict("deny")], ["pending_approval", "audit"]);

    let wrong = "its triggers answer allow (\"\"), but `evaluate` answers deny (\"denied\")";
    let tests = gateway.home.write(
        "tests.yaml",
        "tests: [{ tool: a.b, arguments: { do: deny }, verdict: deny, reason: denied }]",
    );
    for command in ["test", "bench"] {
        gateway.cli(&["policy", command, &tests]).failed(wrong);
    }
    let replayed = gateway.cli(&["policy", "replay", "probe"]).ok();
    assert_has(&replayed, "Policy probe is wrong about 1 calls");
    assert_has(&replayed, wrong);
}

#[test]
fn a_trigger_that_cannot_be_read_is_a_warning_and_always_fires() {
    let gateway = Gateway::start(&probe_with_trigger("("));
    assert_has(gateway.cli(&["policy", "check"]).ok(), "a trigger always fires, because `(` cannot be read");
    assert_eq!(gateway.evaluate(json!({ "tool": "a.b", "arguments": { "do": "deny" } }))["reason"], "denied");
}
