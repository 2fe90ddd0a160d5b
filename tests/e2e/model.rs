//! Random sequences of what two callers and two reviewers can do, checked against a model. The server must
//! receive exactly the calls that the model permits, and each event must say what the agent was told.
//!
//! `CALLGATE_MODEL_SEEDS=100` tries more sequences.

mod expected;

use crate::support::*;
use expected::{CallId, Expected, Rules, Server, Standing, Told};
use std::collections::BTreeMap;
use std::sync::Arc;

const STEPS: usize = 150;
const CALLS: usize = 6;
const CALLERS: [&str; 2] = ["caller-a", "caller-b"];

struct World {
    mock: Arc<Mock>,
    gateway: Gateway,
    random: fastrand::Rng,
    expected: Expected,
    keys: [String; 2],
    reviewers: [String; 2],
    /// The diff that each reviewer has open, and the model's two counts when it was read.
    open_diffs: [(Value, usize, usize); 2],
    hold_ids: BTreeMap<CallId, String>,
    waiters: BTreeMap<CallId, Waiter>,
    told: BTreeMap<CallId, Vec<Told>>,
    steps: Vec<String>,
}

#[test]
fn a_server_receives_exactly_what_the_model_permits_and_each_event_agrees() {
    let seeds = std::env::var("CALLGATE_MODEL_SEEDS").map_or(4, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let mut world = World::new(seed);
        for _ in 0..STEPS {
            world.step();
            world.assert_server_and_queue_agree();
        }
        world.assert_events_agree();
    }
}

fn config(mock: &Mock, lifetime: &str) -> String {
    format!(
        "approval_wait = '10m'\napproval_lifetime = '{lifetime}'\n[servers.notes]\nurl = '{}'\n",
        mock.url
    )
}

fn arguments((_, number): CallId) -> Value {
    json!({ "n": number, "kind": number % 2 })
}

impl World {
    fn new(seed: u64) -> Self {
        let mock = Mock::start(MODERN);
        let gateway = Gateway::start(&config(&mock, "1h"));
        let diff = (gateway.get("mcp_servers/notes/diff"), 0, 0);
        let mut world = Self {
            keys: CALLERS.map(|name| gateway.new_key(json!({ "name": name }))),
            reviewers: ["reviewer-a", "reviewer-b"].map(|name| gateway.new_reviewer(name)),
            open_diffs: [diff.clone(), diff],
            mock,
            gateway,
            random: fastrand::Rng::with_seed(seed),
            expected: Expected::default(),
            hold_ids: BTreeMap::new(),
            waiters: BTreeMap::new(),
            told: BTreeMap::new(),
            steps: vec![format!("seed {seed}")],
        };
        world.swap(Rules::Hold);
        world
    }

    fn step(&mut self) {
        let reviewer = self.random.usize(..2);
        let any_call = (self.random.usize(..2), self.random.usize(..CALLS));
        let earlier_call = self.random.choice(self.hold_ids.keys().copied()).unwrap_or(any_call);
        let pending = self.expected.holds.iter().filter(|(_, standing)| **standing == Standing::Pending);
        let pending = self.random.choice(pending.map(|(call, _)| *call).collect::<Vec<_>>());
        // Little else can happen while the server is closed or nothing is held, so those states are left soon.
        match (self.random.usize(..100), pending) {
            (..35, _) if self.expected.server != Server::Open => self.review(reviewer),
            (..20, _) if self.expected.rules != Rules::Hold => self.swap(Rules::Hold),
            (..28, _) => self.call(any_call),
            (28..48, _) => self.call(earlier_call),
            (48..54, _) => self.disconnect(earlier_call),
            (54..60, Some(call)) => self.decide(call, reviewer, "approve", None),
            (60..64, Some(call)) => self.decide(call, reviewer, "deny", None),
            (64..73, Some(call)) => self.decide(call, reviewer, "approve", Some("1h")),
            (73..83, _) => self.revoke_grant(reviewer),
            (83..85, _) => self.expire(any_call, reviewer),
            (85..87, _) => self.drift(),
            (87..89, _) => self.quarantine(reviewer),
            (89..93, _) => self.open_diff(reviewer),
            (93..95, _) => self.review(reviewer),
            (95, _) => self.swap(Rules::Pass),
            (96, _) => self.swap(Rules::Deny),
            (97..99, _) => self.replace_key(any_call.0),
            (99, _) => self.restart(),
            _ => self.call(any_call),
        }
    }

    fn call(&mut self, call: CallId) {
        self.disconnect(call);
        self.steps.push(format!("call {call:?}"));
        let agent = Agent::new(&format!("{}/mcp", self.gateway.url), &self.keys[call.0], MODERN);
        let expected = self.expected.call(call);
        self.hear(call, Waiter::call(&agent, "notes__delete", arguments(call)), expected);
    }

    fn hear(&mut self, call: CallId, mut waiter: Waiter, expected: Told) {
        let told = match waiter.hear() {
            Ok(text) if text.starts_with("firewall deny") => Told::Denied,
            Ok(text) => text.contains("tools/call").then_some(Told::Ran).expect(&text),
            Err(id) => {
                self.hold_ids.insert(call, id);
                self.waiters.insert(call, waiter);
                Told::Held
            }
        };
        assert_eq!(told, expected, "what {call:?} was told");
        self.told.entry(call).or_default().push(told);
    }

    /// Hears from each waiting call whose hold is no longer pending.
    fn wake(&mut self, expect: impl Fn(&mut Expected, CallId) -> Told) {
        let woken =
            self.waiters.extract_if(.., |call, _| self.expected.holds.get(call) != Some(&Standing::Pending));
        for (call, waiter) in woken.collect::<Vec<_>>() {
            let expected = expect(&mut self.expected, call);
            self.hear(call, waiter, expected);
        }
    }

    fn disconnect(&mut self, call: CallId) {
        if let Some(waiter) = self.waiters.remove(&call) {
            self.steps.push(format!("disconnect {call:?}"));
            waiter.disconnect();
        }
    }

    fn decide(&mut self, call: CallId, reviewer: usize, action: &str, grant: Option<&str>) {
        self.steps.push(format!("{action} {call:?}, grant {grant:?}"));
        let hold = format!("approvals/{}", self.hold_ids[&call]);
        let post = |reviewer: &str, action: &str, body| {
            self.gateway.api_as(reviewer, "POST", &format!("{hold}/{action}"), body)
        };
        let decided = post(&self.reviewers[reviewer], action, json!({ "grant": grant })).ok();
        let opposite = if action == "deny" { "approve" } else { "deny" };
        post(&self.reviewers[1 - reviewer], opposite, Value::Null).refused(409, "the first decision stands");

        let grant = grant.map(|_| decided["grant"]["id"].as_str().unwrap().to_owned());
        self.expected.grants.extend(grant.clone().map(|id| (id, (call.0, call.1 % 2))));
        self.expected
            .holds
            .insert(call, if action == "deny" { Standing::Denied } else { Standing::Approved(grant) });
        self.wake(Expected::wake);
    }

    fn revoke_grant(&mut self, reviewer: usize) {
        let Some(id) = self.random.choice(self.expected.grants.keys().cloned()) else { return };
        self.steps.push(format!("revoke the grant for {:?}", self.expected.grants[&id]));
        self.gateway.api_as(&self.reviewers[reviewer], "DELETE", &format!("grants/{id}"), Value::Null).ok();
        self.expected.revoke_grant(&id);
    }

    /// A short-lived hold gets some decision, or none. Once all of it has lapsed, the call is held anew.
    fn expire(&mut self, call: CallId, reviewer: usize) {
        let Expected { rules, server, holds, .. } = &self.expected;
        if (*rules, *server) != (Rules::Hold, Server::Open)
            || holds.contains_key(&call)
            || self.expected.is_granted(call)
        {
            return;
        }
        let decisions = [
            ("approve", json!({})),
            ("approve", json!({ "grant": "150ms" })),
            ("deny", json!({})),
            ("none", json!({})),
        ];
        let (action, body) = self.random.choice(decisions).unwrap();
        self.steps.push(format!("expire {call:?} after {action} {body}"));
        self.set_lifetime("150ms");
        let held = self
            .gateway
            .evaluate_as(&self.keys[call.0], json!({ "tool": "notes.delete", "arguments": arguments(call) }))
            .ok();
        self.told.entry(call).or_default().push(Told::Held);
        // On a slow machine the decision comes too late, which ends the same way.
        self.gateway.api_as(
            &self.reviewers[reviewer],
            "POST",
            &format!("approvals/{}/{action}", held["approval_id"].as_str().unwrap()),
            body,
        );
        std::thread::sleep(std::time::Duration::from_millis(160));
        self.set_lifetime("1h");
        self.call(call);
    }

    fn set_lifetime(&self, lifetime: &str) {
        self.gateway.home.configure(&config(&self.mock, lifetime));
        self.gateway.post("reload", Value::Null);
    }

    fn drift(&mut self) {
        self.steps.push("drift".into());
        self.expected.definitions += 1;
        self.mock.edit(|script| {
            script.tools[0]["description"] = format!("Version {}.", self.expected.definitions).into()
        });
        self.gateway.probe("notes");
        if self.expected.server == Server::Open {
            self.expected.set_server(Server::Drifted);
        }
        self.wake(Expected::wake);
    }

    fn quarantine(&mut self, reviewer: usize) {
        self.steps.push("quarantine".into());
        self.gateway
            .api_as(&self.reviewers[reviewer], "POST", "mcp_servers/notes/quarantine", Value::Null)
            .ok();
        self.expected.set_server(Server::Quarantined);
        self.wake(Expected::wake);
    }

    fn open_diff(&mut self, reviewer: usize) {
        self.steps.push(format!("reviewer {reviewer} opens the diff"));
        let diff = self.gateway.get("mcp_servers/notes/diff");
        self.open_diffs[reviewer] = (diff, self.expected.server_changes, self.expected.definitions);
    }

    /// Approves the diff that the reviewer has open, however old, and then reloads it.
    fn review(&mut self, reviewer: usize) {
        self.steps.push(format!("reviewer {reviewer} approves the diff"));
        let (diff, changes, definitions) = &self.open_diffs[reviewer];
        let approval = json!({ "digest": diff["live_digest"] });
        let reply = self.gateway.change_as(
            &self.reviewers[reviewer],
            &diff["version"],
            "POST",
            "mcp_servers/notes/approve_schema",
            approval,
        );
        let is_current =
            (*changes, *definitions) == (self.expected.server_changes, self.expected.definitions);
        assert_eq!(reply.status == 200, is_current, "whether the approval was taken: {}", reply.text);
        if is_current && self.expected.server != Server::Open {
            self.expected.set_server(Server::Open);
        }
        self.open_diff(reviewer);
    }

    fn swap(&mut self, rules: Rules) {
        self.steps.push(format!("swap to {rules:?}"));
        let verdict = match rules {
            Rules::Hold => "pending_approval",
            Rules::Pass => "audit",
            Rules::Deny => "deny",
        };
        let rule = |kind: u8| json!({ "args_match": { "path": "$.kind", "op": "eq", "value": kind }, "verdict": verdict });
        let edit = json!({ "module": "builtin:rules", "settings": { "rules": [rule(0), rule(1)] } });
        self.gateway.api("PUT", "policies/gate", edit).ok();
        self.expected.rules = rules;
    }

    fn replace_key(&mut self, caller: usize) {
        self.steps.push(format!("replace the key of caller {caller}"));
        self.gateway.api("DELETE", &format!("keys/{}", CALLERS[caller]), Value::Null).ok();
        self.expected.void(|affected| affected == caller);
        self.wake(|_, _| Told::Denied);
        self.keys[caller] = self.gateway.new_key(json!({ "name": CALLERS[caller] }));
    }

    fn restart(&mut self) {
        self.steps.push("restart".into());
        self.gateway.restart();
        self.waiters.clear();
    }

    fn assert_server_and_queue_agree(&self) {
        let mut received = [0; CALLS];
        for call in self.mock.calls() {
            received[serde_json::from_str::<Value>(&call).unwrap()["params"]["arguments"]["n"]
                .as_u64()
                .unwrap() as usize] += 1;
        }
        let mut permitted = [0; CALLS];
        for ((_, number), told) in &self.told {
            permitted[*number] += told.iter().filter(|told| **told == Told::Ran).count();
        }
        assert_eq!(received, permitted, "how often the server received each call");
        let pending = self.expected.holds.values().filter(|standing| **standing == Standing::Pending).count();
        assert_eq!(self.gateway.get("status")["pending_approvals"], pending, "how many holds wait");
    }

    fn assert_events_agree(&self) {
        let mut recorded: BTreeMap<CallId, Vec<Told>> = BTreeMap::new();
        for event in self.gateway.items("events?limit=1000").iter().rev() {
            let caller = CALLERS.iter().position(|name| event["principal"] == *name).unwrap();
            let told = match (event["verdict"].as_str().unwrap(), event["outcome"] == "not_sent") {
                ("audit", false) => Told::Ran,
                ("pending_approval", true) => Told::Held,
                ("deny", true) => Told::Denied,
                _ => panic!("no agent was told this: {event}"),
            };
            recorded
                .entry((caller, event["arguments"]["n"].as_u64().unwrap() as usize))
                .or_default()
                .push(told);
        }
        assert_eq!(recorded, self.told);
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the steps: {}", self.steps.join("; "));
        }
    }
}
