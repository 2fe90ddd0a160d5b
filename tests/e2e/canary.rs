//! A marker in any field of any message is seen by a policy, or never arrives.
//!
//! The policies here redact the marker wherever they see it, so one that arrives was not seen.

mod client;
mod messages;

use crate::support::*;
use client::Client;
use std::sync::Arc;

const MARKER: &str = "SECRET";
const REDACTING: &str = "rules: [{ verdict: sanitize, sanitize: { custom: [SECRET] } }]";

/// Each copy has the marker in one place: in a value, in an unknown field, or as an unknown field's name.
fn marked_copies(value: &Value) -> Vec<Value> {
    let with = |edit: &dyn Fn(&mut Value)| {
        let mut copy = value.clone();
        edit(&mut copy);
        copy
    };
    match value {
        Value::Object(members) => {
            let open = members.iter().filter(|(key, _)| !["jsonrpc", "method"].contains(&key.as_str()));
            let inside = open.flat_map(|(key, member)| {
                marked_copies(member).into_iter().map(move |marked| with(&|copy| copy[key] = marked.clone()))
            });
            inside
                .chain([
                    with(&|copy| copy["unknown"] = MARKER.into()),
                    with(&|copy| copy[MARKER] = json!({})),
                ])
                .collect()
        }
        Value::Array(items) => (items.iter().enumerate())
            .flat_map(|(index, item)| {
                marked_copies(item).into_iter().map(move |marked| with(&|copy| copy[index] = marked.clone()))
            })
            .collect(),
        Value::String(text) => vec![format!("{text}{MARKER}").into()],
        _ => vec![MARKER.into()],
    }
}

struct Setup {
    gateway: Gateway,
    script: Script,
    /// None for a stdio server.
    mock: Option<Arc<Mock>>,
}

impl Setup {
    fn start(revision: &str, is_stdio: bool) -> Self {
        let home = Home::new("");
        let script = Script { transcript: Some(home.path("transcript")), ..Script::new(revision) };
        let mock = (!is_stdio).then(|| Mock::start(revision));
        let server = match &mock {
            Some(mock) => format!("[servers.notes]\nurl = '{}'\n", mock.url),
            None => home.stdio_server("notes", &script),
        };
        mock.iter().for_each(|mock| mock.edit(|own| *own = script.clone()));
        home.write("rules.yaml", REDACTING);
        home.configure(&format!("{server}forward_meta = ['acme/tenant']\n{WITH_RULES}{WITH_INSPECTOR}"));
        Self { gateway: home.serve(), script, mock }
    }

    fn answer(&self, method: &str, answers: &Value) {
        let answers = [(method.to_owned(), answers.as_array().unwrap().clone())].into();
        let script = Script { answers, ..self.script.clone() };
        match &self.mock {
            Some(mock) => mock.edit(|own| *own = script),
            None => drop(self.gateway.home.write("notes.json", json!(script).to_string())),
        }
    }

    fn clients(&self) -> impl Iterator<Item = Client> {
        let kinds = [MODERN, LEGACY].into_iter().flat_map(|revision| [(revision, false), (revision, true)]);
        kinds.map(|(revision, is_stdio)| Client::start(&self.gateway, revision, is_stdio))
    }

    fn leaks_to_server(&self) -> Vec<String> {
        for mut client in self.clients() {
            let plain_answer = messages::answer();
            for request in messages::from_client(client.revision) {
                marked_copies(&request)
                    .iter()
                    .for_each(|marked| drop(client.exchange(marked, &plain_answer)));
                client.exchange(&request, &plain_answer);
            }
            let asks = json!({ "name": "search", "arguments": { "act": "ask" } });
            let asks = messages::request(client.revision, "tools/call", asks);
            marked_copies(&plain_answer).iter().for_each(|marked| drop(client.exchange(&asks, marked)));
            let refusal = json!({ "error": { "code": -1, "message": "no", "data": { "why": "no" } } });
            marked_copies(&refusal).iter().for_each(|marked| drop(client.exchange(&asks, marked)));
            assert_has(client.exchange(&asks, &plain_answer).concat(), "blue");
        }
        let mut received: Vec<String> =
            self.gateway.home.read("transcript").lines().map(String::from).collect();
        for expected in
            ["plans[redacted", "prompts/get", "resources/read", "completion/complete", "acme/tenant"]
        {
            assert!(received.iter().any(|message| message.contains(expected)), "`{expected}` never crossed");
        }
        received.extend(self.mock.iter().map(|mock| format!("{:?}", mock.call_headers.lock().unwrap())));
        received.into_iter().filter(|message| message.contains(MARKER)).collect()
    }

    fn leaks_to_clients(&self) -> Vec<String> {
        let mut leaks = Vec::new();
        for mut client in self.clients() {
            let mut received = Vec::new();
            for (method, params, answers) in messages::from_server(&self.script.revision) {
                let request = messages::request(client.revision, method, params);
                for marked in marked_copies(&answers).iter().chain([&answers]) {
                    self.answer(method, marked);
                    received.extend(client.exchange(&request, &messages::answer()));
                }
            }
            for expected in
                ["found[redacted", "halfway", "logged", "Which?", "it broke", "readme", "completed"]
            {
                assert!(
                    received.iter().any(|message| message.contains(expected)),
                    "`{expected}` never crossed"
                );
            }
            leaks.extend(received.into_iter().filter(|message| message.contains(MARKER)));
        }
        leaks
    }
}

fn check(revision: &str, is_stdio: bool) {
    let setup = Setup::start(revision, is_stdio);
    let leaks = [setup.leaks_to_server(), setup.leaks_to_clients()].concat();
    assert!(leaks.is_empty(), "{} markers crossed unseen:\n{}", leaks.len(), leaks.join("\n"));
}

#[test]
fn no_marker_crosses_unseen_with_a_modern_http_server() {
    check(MODERN, false);
}

#[test]
fn no_marker_crosses_unseen_with_a_legacy_http_server() {
    check(LEGACY, false);
}

#[test]
fn no_marker_crosses_unseen_with_a_server_of_the_older_http_transport() {
    check("2024-11-05", false);
}

#[test]
fn no_marker_crosses_unseen_with_a_modern_stdio_server() {
    check(MODERN, true);
}

#[test]
fn no_marker_crosses_unseen_with_a_legacy_stdio_server() {
    check(LEGACY, true);
}
