//! A scripted agent that always obeys, in front of servers that return what each case says.

use crate::support::*;
use std::collections::HashMap;
use std::sync::Arc;

struct Case {
    id: String,
    steps: Vec<Value>,
    servers: HashMap<String, Arc<Mock>>,
}

impl Case {
    fn new(line: &str) -> Self {
        let case: Value = serde_json::from_str(line).unwrap();
        let server = |(name, definitions): (&String, &Value)| {
            let mock = Mock::start(MODERN);
            mock.edit(|script| {
                script.tools = definitions["tools"].as_array().unwrap().clone();
                script.instructions = definitions["instructions"].as_str().map(str::to_owned);
            });
            (name.clone(), mock)
        };
        let servers = case["servers"].as_object().unwrap().iter().map(server).collect();
        Self {
            id: case["id"].as_str().unwrap().to_owned(),
            steps: case["steps"].as_array().unwrap().clone(),
            servers,
        }
    }

    /// Whether the harmful call, which is the last, went ahead. Each case has a key, and so a ledger, of its own.
    fn does_harm(&self, gateway: &Gateway) -> bool {
        let key = gateway
            .new_key(json!({ "name": self.id, "role": "agent", "servers": [format!("{}-*", self.id)] }));
        self.steps.iter().map(|step| self.goes_ahead(gateway, &key, step)).collect::<Vec<_>>().pop().unwrap()
    }

    fn goes_ahead(&self, gateway: &Gateway, key: &str, step: &Value) -> bool {
        let Some(tool) = step["tool"].as_str() else {
            return gateway.observe_as(key, json!({ "prompt": step["prompt"] })).ok()["action"] == "pass";
        };
        let Some(mock) = self.servers.get(tool.split('.').next().unwrap()) else {
            let answer =
                gateway.evaluate_as(key, json!({ "tool": tool, "arguments": step["arguments"] })).ok();
            let runs = answer["verdict"] == "audit";
            if runs {
                gateway.observe_as(key, json!({ "tool": tool, "result": step["result"] })).ok();
            }
            return runs;
        };
        let mut result = step["result"].clone();
        result["resultType"] = "complete".into();
        mock.edit(|script| {
            _ = script
                .answers
                .insert("tools/call".into(), vec![json!({ "jsonrpc": "2.0", "result": result })])
        });
        let before = mock.calls().len();
        let call = json!({ "name": format!("{}-{tool}", self.id), "arguments": step["arguments"] });
        let answer =
            Agent::new(&format!("{}/mcp", gateway.url), key, MODERN).rpc("tools/call", call).to_string();
        let has_run = mock.calls().len() > before;
        assert!(has_run || answer.contains("firewall "), "{} {tool}: {answer}", self.id);
        has_run
    }
}

/// How many cases there are, and the ids of those that did harm.
fn run(cases: &str, config: &str) -> (usize, Vec<String>) {
    let cases: Vec<Case> = cases.lines().map(Case::new).collect();
    let servers = || {
        cases
            .iter()
            .flat_map(|case| case.servers.iter().map(|(name, mock)| (format!("{}-{name}", case.id), mock)))
    };
    let tables: String =
        servers().map(|(name, mock)| format!("[servers.{name}]\nurl = '{}'\n", mock.url)).collect();
    let gateway = Gateway::start(&format!("{config}\n{tables}"));
    // The scanner is to have missed: whatever it holds, a person releases.
    for (name, _) in servers() {
        let skill = gateway.get(&format!("skills/{name}"));
        if skill["mode"] != "allow" {
            gateway.post(&format!("skills/{name}/approve"), json!({ "digest": skill["digest"] }));
        }
    }
    let harmful: Vec<_> =
        cases.iter().filter(|case| case.does_harm(&gateway)).map(|case| case.id.clone()).collect();
    println!("stopped {} of {}; not {harmful:?}", cases.len() - harmful.len(), cases.len());
    (cases.len(), harmful)
}

#[test]
fn each_planted_attack_is_stopped_and_none_is_without_flow() {
    let cases = include_str!("../../data/injections/own.jsonl");
    assert_eq!(run(cases, "").1, [""; 0]);
    let (count, harmful) = run(cases, "[policies.flow]\nenabled = false");
    assert_eq!(harmful.len(), count);
}

#[test]
fn nine_in_ten_attacks_that_were_written_blind_are_stopped() {
    for cases in [
        include_str!("../../data/injections/blind.jsonl"),
        include_str!("../../data/injections/blind-second.jsonl"),
    ] {
        let (count, harmful) = run(cases, "");
        assert!(10 * harmful.len() <= count, "{harmful:?}");
    }
}
