//! Hot swaps, shadow, replay and counters.

use crate::support::*;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

fn probe(settings: Value) -> Value {
    json!({ "module": PROBE_POLICY, "settings": settings, "grants": ["state", "results"] })
}

fn resident_kib(gateway: &Gateway) -> u64 {
    let shown = std::process::Command::new("ps")
        .args(["-o", "rss=", "-p", &gateway.pid().to_string()])
        .output()
        .unwrap()
        .stdout;
    String::from_utf8(shown).unwrap().trim().parse().unwrap()
}

#[test]
fn a_hundred_swaps_under_load_fail_no_call_and_each_sees_one_whole_set() {
    let gateway = Gateway::start(WITH_RULES);
    // Odd revisions deny and even ones allow, so an event shows whether its verdict and revision agree.
    let swap = |revision: u32| {
        let always = if revision % 2 == 1 { "deny" } else { "" };
        let policy = |name: &str| {
            format!(
                "{}settings = {{ always = '{always}' }}\n",
                WITH_INSPECTOR.replace("policies.probe", name)
            )
        };
        gateway.home.configure(&[WITH_RULES, &policy("policies.probe"), &policy("policies.twin")].concat());
        let served = gateway.post("reload", Value::Null)["policies"].take();
        assert_eq!([&served["probe"], &served["twin"]], [revision; 2]);
    };
    swap(1);
    let (done, mut resident) = (AtomicBool::new(false), Vec::new());
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                (0..100_000)
                    .take_while(|_| !done.load(SeqCst))
                    .for_each(|_| drop(gateway.evaluate(json!({ "tool": "a.b" }))))
            });
        }
        for revision in 2..=101 {
            swap(revision);
            resident.push(resident_kib(&gateway));
        }
        done.store(true, SeqCst);
    });
    let (mut revisions, mut cursor) = (std::collections::HashSet::new(), Some(String::new()));
    while let Some(after) = cursor {
        let page = gateway.get(&format!("events?limit=1000{after}"));
        for event in page["items"].as_array().unwrap() {
            let revision = event["revisions"]["probe"].as_u64().unwrap();
            assert_eq!(event["revisions"]["twin"], revision, "a call saw half a set");
            assert_eq!(
                (&event["verdict"], &event["failures"]),
                (&json!(if revision % 2 == 1 { "deny" } else { "audit" }), &json!([]))
            );
            revisions.insert(revision);
        }
        cursor = page["next"].as_str().map(|next| format!("&cursor={next}"));
    }
    assert!(revisions.len() > 50, "{}", revisions.len());
    let (early, late) = (resident[20..40].iter().max().unwrap(), resident[80..].iter().min().unwrap());
    assert!(*late < early + 8192, "memory grew from {early} to {late} KiB");
}

#[test]
fn a_bad_revision_never_displaces_a_good_one_and_rollback_and_restart_keep_theirs() {
    let mut gateway = Gateway::start(WITH_RULES);
    let verdict = |gateway: &Gateway| gateway.evaluate(json!({ "tool": "a.b" }))["verdict"].take();
    let settings = |always: &str| gateway.home.write("next.yaml", format!("always: {always}"));
    gateway
        .cli(&[
            "policy",
            "load",
            "probe",
            PROBE_POLICY,
            "--settings",
            &settings("deny"),
            "--grant",
            "state",
            "--grant",
            "results",
        ])
        .ok();
    gateway.cli(&["policy", "load", "probe", "--settings", &settings("hold")]).ok();
    gateway.cli(&["policy", "load", "probe", "--settings", &settings("[1]")]).failed("next.yaml:1:9");
    gateway.cli(&["policy", "load", "probe", "rules.yaml"]).failed("not a WebAssembly component");
    assert_eq!(verdict(&gateway), "pending_approval");
    gateway.cli(&["policy", "rollback", "probe"]).ok();
    gateway.home.write("rules.yaml", "rules: [{ verdict: nonsense }]");
    gateway.restart();
    assert_eq!((verdict(&gateway), &gateway.get("policies/probe")["revision"]), (json!("deny"), &json!(1)));
    gateway.cli(&["policy", "remove", "probe"]).ok();
    assert_eq!(gateway.evaluate(json!({ "tool": "a.delete" }))["verdict"], "pending_approval");
    assert_has(gateway.cli(&["status"]).ok(), "rules.yaml:1");
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_that_is_still_being_written_does_not_go_live() {
    use std::io::Write;
    let home = Home::new(&format!(
        "{WITH_RULES}[policies.probe]\nmodule = {PROBE_POLICY:?}\ngrants = ['state', 'results']\nsettings = 'probe.yaml'"
    ));
    home.write("probe.yaml", "always: deny");
    let gateway = home.serve();
    let mut file = std::fs::File::create(gateway.home.path("probe.yaml")).unwrap();
    file.write_all(b"always: h").unwrap();
    std::thread::sleep(std::time::Duration::from_millis(800));
    assert_eq!(gateway.audited("config.reload"), 0);
    file.write_all(b"old").unwrap();
    drop(file);
    eventually("the whole file goes live", || {
        gateway.evaluate(json!({ "tool": "a.b" }))["verdict"] == "pending_approval"
    });
    assert_eq!(gateway.get("policies/probe")["revision"], 2);
}

#[test]
fn a_limit_of_50_admits_exactly_50_of_500_and_survives_a_restart() {
    let mut gateway = Gateway::start(WITH_RULES);
    let call = |gateway: &Gateway, arguments: Value| {
        gateway.evaluate(json!({ "tool": "agent.Limited", "arguments": arguments }))["verdict"].take()
    };
    assert_eq!(call(&gateway, json!({ "command": "callgate approval approve x" })), "deny");
    let verdicts = in_parallel(500, |_| call(&gateway, json!({})));
    assert_eq!(verdicts.iter().filter(|verdict| **verdict == "audit").count(), 50);
    gateway.restart();
    assert_eq!(call(&gateway, json!({})), "deny");
    assert_eq!(
        gateway
            .evaluate_as(&gateway.new_key(json!({ "name": "other" })), json!({ "tool": "agent.Limited" }))
            .ok()["verdict"],
        "audit"
    );
    let report = gateway.post("replay", json!({}));
    assert_eq!((&report["replayed"], &report["changed"]), (&json!(503), &json!(0)));
}

#[test]
fn a_candidate_is_shadowed_replayed_and_then_enforced() {
    let (mock, gateway) = notes_with(MODERN, "events = { keep_arguments = '1KiB' }", "");
    gateway.api("PUT", "policies/probe", probe(json!({}))).ok();
    let traffic = [
        json!({}),
        json!({ "quiet": true }),
        json!({ "query": "x".repeat(2000) }),
        json!({ "Query": 1 }),
        json!({ "callback_url": "http://evil.test" }),
    ];
    traffic.iter().for_each(|arguments| drop(gateway.call("notes__search", arguments.clone())));
    assert_eq!(gateway.post("replay", json!({}))["changed"], 0);
    let counting =
        gateway.post("replay", json!({ "policy": "probe", "with": { "settings": { "always": "count" } } }));
    assert_eq!(
        counting["skipped"],
        json!({ "never_recorded": 1, "truncated": 1, "needs_state": 2, "not_judged": 1, "damaged": 0 })
    );

    let next = gateway.home.write("next.yaml", "always: hold");
    let replayed = gateway.cli(&["policy", "replay", "probe", "--settings", &next]).ok();
    assert_has(
        replayed.split_whitespace().collect::<Vec<_>>().join(" "),
        "1 notes.search audit pending_approval hold",
    );
    gateway.cli(&["policy", "shadow", "probe", "--settings", &next]).ok();
    assert_has(gateway.call("notes__search", json!({ "quiet": true })), "tools/call");
    let difference = gateway.get("policies/probe/shadow")["differences"][0].take();
    assert_eq!(
        [&difference["from"], &difference["to"], &difference["rule"]],
        ["allow", "pending_approval", "hold"]
    );
    assert_has(
        gateway
            .cli(&["policy", "eval", "--event", difference["example"].as_str().unwrap(), "--explain"])
            .ok(),
        "probe in shadow: pending_approval",
    );
    gateway.cli(&["policy", "enforce", "probe"]).ok();
    hold_id(&gateway.call("notes__search", json!({})));
    assert_eq!(mock.calls().len(), 4);
}

#[test]
fn scopes_flow_discovered_tools_and_the_test_route() {
    let flow = "[policies.flow]\nsettings = { private = ['crm.*'], untrusted = ['web.*'], outbound = ['mail.*'] }\nexcept = { groups = ['trusted'] }";
    let (mock, gateway) = notes_with(MODERN, flow, "");
    for (groups, last) in [(json!([]), "pending_approval"), (json!(["trusted"]), "audit")] {
        let key = gateway.new_key(json!({ "name": last, "groups": groups }));
        let verdicts = ["mail.send", "crm.read", "web.get", "mail.send"]
            .map(|tool| gateway.evaluate_as(&key, json!({ "tool": tool })).ok()["verdict"].take());
        assert_eq!(verdicts, ["audit", "audit", "audit", last]);
    }
    let events = gateway.items("events").len();
    let tried = gateway.post("test", json!({ "tool": "notes.delete", "arguments": {} }));
    assert_eq!(
        (&tried["rule"], gateway.items("events").len(), gateway.items("approvals").len(), mock.calls().len()),
        (&json!("deletions"), events, 1, 0)
    );
    gateway.home.configure(&format!(
        "{flow}\n[servers.notes]\nurl = '{}'\n[policies.rules]\nenabled = false",
        mock.url
    ));
    gateway.post("reload", Value::Null);
    let coverage: Vec<_> = gateway
        .items("discovered-tools")
        .iter()
        .map(|tool| format!("{} {}", tool["tool"], tool["status"]).replace('"', ""))
        .collect();
    assert_eq!(coverage[1..3], ["mail.send covered", "notes.delete gap"]);
}

#[test]
fn a_replay_sees_the_files_that_were_protected_at_the_time() {
    let gateway = Gateway::start(WITH_RULES);
    let edit = json!({ "tool": "agent.Edit", "arguments": { "file_path": gateway.home.path("rules.yaml") } });
    assert_eq!(gateway.evaluate(edit.clone())["verdict"], "deny");
    gateway.home.write("moved.yaml", RULES);
    gateway.home.configure(&WITH_RULES.replace("rules.yaml", "moved.yaml"));
    gateway.post("reload", Value::Null);
    assert_eq!(gateway.evaluate(edit)["verdict"], "audit");
    let report = gateway.post("replay", Value::Null);
    assert_eq!((&report["replayed"], &report["changed"]), (&json!(2), &json!(0)));
}
