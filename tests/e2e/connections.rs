//! Drift that only some of a server's connections show.

use crate::support::*;

/// A per-project server whose processes keep the definitions that they started with, as real ones do.
fn per_project() -> Gateway {
    let home = Home::new("");
    let script = home.write("browser.json", json!(Script::new(LEGACY)).to_string());
    let launch = format!("cp {script} {script}.$$; exec {} {script}.$$", mock_program().display());
    home.configure(&format!(
        "[servers.browser]\ncommand = 'sh'\nargs = ['-c', {launch:?}]\nisolation = 'project'\n"
    ));
    home.serve()
}

fn install_version(home: &Home, description: &str) {
    let mut script = Script::new(LEGACY);
    script.tools[0]["description"] = description.into();
    home.write("browser.json", json!(script).to_string());
}

fn call_in(home: &Home, project: &str) -> String {
    std::fs::create_dir_all(home.path(project)).unwrap();
    let mut client = Launched::new(home.command(&["connect", "browser"]).current_dir(home.path(project)));
    text_of(&client.rpc("tools/call", json!({ "name": "search", "arguments": { "act": "process" } })))
}

fn process_in(home: &Home, project: &str) -> Value {
    let text = call_in(home, project);
    serde_json::from_str::<Value>(&text).unwrap_or_else(|_| panic!("{text}"))["pid"].take()
}

#[test]
fn a_review_offers_what_the_differing_connection_lists_and_no_other_version_answers_afterwards() {
    let gateway = per_project();
    let home = &gateway.home;
    let old = process_in(home, "a");
    install_version(home, "The second version.");
    assert_has(call_in(home, "b"), "has changed its definitions");
    let review = gateway.cli(&["server", "review", "browser", "--yes"]).ok();
    assert!(!review.contains("gone back"), "{review}");
    assert_has(&review, "second");
    assert_has(review, &home.path("b").canonicalize().unwrap().display().to_string());
    assert_ne!(process_in(home, "a"), old);
    process_in(home, "b");
    assert_eq!(gateway.probe("browser")["schema_status"], "verified");
    assert_eq!(gateway.agent(MODERN).tools()[0]["description"], "The second version.");
}

#[test]
fn the_event_of_the_call_that_meets_drift_says_what_the_agent_was_told() {
    let gateway = per_project();
    install_version(&gateway.home, "The second version.");
    let told = call_in(&gateway.home, "b");
    let events = gateway.items("events");
    assert_eq!((events.len(), &events[0]["verdict"]), (1, &json!("deny")));
    assert_eq!(told, format!("firewall deny: {}", events[0]["reason"].as_str().unwrap()));
}

#[test]
fn a_call_that_meets_drift_only_as_it_is_sent_ends_in_a_denial_on_record() {
    let (mock, gateway) = notes_with(LEGACY, "", "");
    mock.edit(|script| script.instructions = None);
    mock.generation.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
    assert_has(gateway.call("notes.search", json!({})), "firewall deny");
    let events = gateway.items("events");
    assert!(events[0]["verdict"] == "deny" && events.iter().all(|event| event["outcome"] == "not_sent"));
}

#[test]
fn an_approval_for_one_project_is_not_spent_in_another() {
    let gateway = per_project();
    let home = &gateway.home;
    gateway.api("PUT", "policies/rules", json!({ "module": "builtin:rules", "settings": { "default_verdict": "allow", "rules": [{ "verdict": "pending_approval" }] } })).ok();
    let id = hold_id(&call_in(home, "a"));
    let project = home.path("a").canonicalize().unwrap();
    assert_has(gateway.cli(&["approval", "show", &id]).ok(), &format!("in {}", project.display()));
    gateway.post(&format!("approvals/{id}/approve"), json!({ "grant": "1h" }));
    assert_ne!(hold_id(&call_in(home, "b")), id);
    process_in(home, "a");
}
