//! `kill -9` at random moments, a disk that takes no more, and a journal that is cut short.

use crate::support::*;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

/// What the gateway has said is done.
#[derive(Default)]
struct Acknowledged {
    decisions: BTreeMap<String, bool>,
    revision: u64,
}

/// None once the gateway is gone.
fn api(gateway: &Gateway, method: &str, path: &str, body: Value) -> Option<Value> {
    let (url, token) = (
        format!("{}/api/workspace/firewall/{path}", gateway.admin_url),
        format!("Bearer {}", gateway.token()),
    );
    let mut response =
        send(&http_client(), method, &url, &[("authorization".into(), token)], &body.to_string()).ok()?;
    assert!(response.status().is_success(), "{path}: {}", response.status());
    serde_json::from_str(&response.body_mut().read_to_string().ok()?).ok()
}

fn call(agent: &Agent, tool: &str, mark: &str) -> Option<String> {
    let mut answers =
        agent.try_open("tools/call", json!({ "name": tool, "arguments": { "query": mark } })).ok()?;
    answers.next().map(|response| text_of(&response))
}

/// `CALLGATE_CRASH_ROUNDS` asks for a longer run.
#[test]
fn kill_9_at_random_moments_loses_nothing_acknowledged_and_opens_nothing_closed() {
    let rounds = std::env::var("CALLGATE_CRASH_ROUNDS").map_or(8, |rounds| rounds.parse().unwrap());
    let (mock, other, mut rng) = (Mock::start(MODERN), Mock::start(MODERN), fastrand::Rng::with_seed(9));
    let mut gateway = Gateway::start(&format!(
        "events.max_size = '4MiB'\n[servers.notes]\nurl = '{}'\n[servers.closed]\nurl = '{}'\n{WITH_RULES}",
        mock.url, other.url
    ));
    other.edit(|script| script.tools[0]["description"] = "Changed.".into());
    gateway.probe("closed");
    other.edit(|script| *script = Script::new(MODERN));
    let swap =
        |turn: usize| json!({ "module": "builtin:guardrails", "mode": (["shadow", "enforce"][turn % 2]) });
    let (known, mut last_event) = (Mutex::new(Acknowledged::default()), "0".to_owned());

    for round in 0..rounds {
        let (agent, lifetime) = (gateway.agent(MODERN), Duration::from_millis(rng.u64(20..400)));
        let approve = |turn: usize| {
            let mark = format!("held-{round}-{turn}");
            let id = hold_id(&call(&agent, "notes.delete", &mark)?);
            api(&gateway, "POST", &format!("approvals/{id}/{}", ["approve", "deny"][turn % 2]), json!({}))?;
            known.lock().unwrap().decisions.insert(id, turn.is_multiple_of(2));
            call(&agent, "notes.delete", &mark).map(drop)
        };
        in_parallel(5, |job| match job {
            0 => {
                std::thread::sleep(lifetime);
                gateway.signal("KILL")
            }
            1 => drop((0..10_000).try_for_each(approve)),
            2 => (0..10_000).map_while(|turn| api(&gateway, "PUT", "policies/swapped", swap(turn))).for_each(
                |policy| {
                    known.lock().unwrap().revision = policy["revision"].as_u64().unwrap();
                },
            ),
            _ => drop((0..10_000).try_for_each(|turn| {
                call(&agent, "notes.search", &format!("plain-{round}-{job}-{turn}")).map(drop)
            })),
        });
        gateway.restart();

        let mut known = known.lock().unwrap();
        for (id, is_approved) in std::mem::take(&mut known.decisions) {
            let hold = gateway.get(&format!("approvals/{id}"));
            assert!(
                if is_approved {
                    hold["state"] == "approved" || hold["state"] == "redeemed"
                } else {
                    hold["state"] == "denied"
                },
                "{hold}"
            );
            // A retry may spend an approval that is still there, and must never run a call twice.
            call(
                &gateway.agent(MODERN),
                "notes.delete",
                hold["arguments"]["query"]
                    .as_str()
                    .filter(|_| hold["state"] != "redeemed")
                    .unwrap_or("other"),
            );
        }
        assert!(
            known.revision == 0
                || gateway.get("policies/swapped")["revision"].as_u64().unwrap() >= known.revision
        );
        let mut recorded = BTreeSet::new();
        while let Some(events) = Some(gateway.items(&format!("events?limit=1000&after={last_event}")))
            .filter(|events| !events.is_empty())
        {
            last_event = events.last().unwrap()["id"].as_str().unwrap().to_owned();
            recorded.extend(
                events
                    .iter()
                    .filter(|event| event["verdict"] == "audit")
                    .map(|event| event["arguments"].to_string()),
            );
        }
        let calls = mock.calls();
        mock.server.received.lock().unwrap().clear();
        for arguments in calls
            .iter()
            .map(|call| serde_json::from_str::<Value>(call).unwrap()["params"]["arguments"].to_string())
        {
            assert!(recorded.remove(&arguments), "round {round}: {arguments} ran twice, or with no record");
        }
        assert_has(gateway.call("closed.search", json!({})), "has changed its definitions");
        for hold in gateway.items("approvals?state=pending") {
            gateway.post(&format!("approvals/{}/deny", hold["id"].as_str().unwrap()), json!({}));
        }
    }
    assert!(gateway.get("audit/verify")["intact"] == true && other.calls().is_empty());
}

#[cfg(target_os = "linux")]
#[test]
fn a_disk_that_takes_no_more_denies_every_call_until_it_does() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    let (mock, mut gateway) = notes();
    let pid = Pid::from_raw(gateway.pid() as i32);
    let cap_files = |current| prlimit(pid, Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    gateway.call("notes.search", json!({ "query": "before" }));
    cap_files(Some(0));
    assert_has(gateway.call("notes.search", json!({})), "firewall deny: the gateway cannot use its store");
    assert_has(gateway.call("notes.delete", json!({})), "firewall deny");
    gateway.api("POST", "keys", json!({ "name": "unwritten" })).refused(503, "store");
    assert_has(gateway.call("notes.search", json!({ "quiet": true })), "firewall deny");
    cap_files(None);
    eventually("it recovers", || {
        gateway.call("notes.search", json!({ "query": "after" })).contains("tools/call")
    });
    gateway.restart();
    let queries: Vec<_> =
        gateway.items("events").iter().map(|event| event["arguments"]["query"].clone()).collect();
    assert_eq!(
        (queries, mock.calls().len(), gateway.items("keys").len()),
        (vec![json!("after"), json!("before")], 2, 2)
    );
}

#[test]
fn a_segment_or_journal_that_is_cut_short_or_ends_in_noise_still_starts_with_its_whole_records() {
    let (_mock, mut gateway) = notes();
    gateway.call("notes.search", json!({}));
    let before = gateway.items("events");
    gateway.kill();
    let segment = gateway.home.path("callgate-data/events/0000000001.events");
    let whole = std::fs::read(&segment).unwrap();
    std::fs::write(&segment, [&whole, &whole[..30], &[0; 4096][..]].concat()).unwrap();
    gateway.home.write("callgate-data/journal.0", b"\xff\xff\x00\x00half a frame");
    gateway.home.write("callgate-data/journal.1", [0; 4096]);
    gateway.restart();
    gateway.call("notes.search", json!({}));
    assert_eq!(gateway.items("events")[1..], before);
}

#[test]
fn a_rule_that_is_saved_while_the_store_fails_goes_live_by_itself() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    let (_mock, gateway) = notes();
    let pid = Pid::from_raw(gateway.pid() as i32);
    let cap_files = |current| prlimit(pid, Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    let is_ready = || request("GET", &format!("{}/readyz", gateway.url), &[], "").status == 200;
    cap_files(Some(0));
    gateway.home.write("rules.yaml", "rules: [{ verdict: deny, reason: urgent }]");
    eventually("the reload fails", || !gateway.get("status")["reload_failure"].is_null());
    assert!(!is_ready());
    cap_files(None);
    eventually("the rule goes live", || gateway.call("notes.search", json!({})) == "firewall deny: urgent");
    eventually("the gateway is ready", is_ready);
    assert!(gateway.get("status")["reload_failure"].is_null());
}
