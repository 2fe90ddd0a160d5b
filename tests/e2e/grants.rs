//! What a grant covers, and what it never does.

use crate::support::*;

fn grant(gateway: &Gateway, hold: &str) -> Value {
    gateway.post(&format!("approvals/{hold}/approve"), json!({ "grant": "1h" }))
}

#[test]
fn a_denial_beats_a_grant() {
    let (mock, gateway) = notes_with(MODERN, "approval_wait = '60s'", "");
    let call = |n: u8| Waiter::call(&gateway.agent(MODERN), "notes__delete", json!({ "n": n }));
    let (mut first, mut second) = (call(1), call(2));
    let (granted, denied) = (first.hear().unwrap_err(), second.hear().unwrap_err());
    grant(&gateway, &granted);
    assert_has(first.hear().unwrap(), "tools/call");
    gateway.post(&format!("approvals/{denied}/deny"), json!({ "note": "not this one" }));
    for mut waiter in [second, call(2)] {
        assert_eq!(
            waiter.hear().unwrap(),
            format!("firewall deny: a reviewer denied {denied}: not this one")
        );
    }
    assert_has(call(3).hear().unwrap(), "tools/call");
    assert_eq!(mock.calls().len(), 2);
}

#[test]
fn a_grant_spends_its_hold_and_a_revoked_one_leaves_no_approval() {
    let (mock, gateway) = notes();
    let call = |n: u8| gateway.call("notes__delete", json!({ "n": n }));
    let revoke =
        || gateway.cli(&["approval", "revoke", gateway.items("grants")[0]["id"].as_str().unwrap()]).ok();
    let bystander = hold_id(&call(2));
    grant(&gateway, &hold_id(&call(1)));
    [call(1), call(2)].iter().for_each(|text| assert_has(text, "tools/call"));
    assert_eq!(gateway.get(&format!("approvals/{bystander}"))["state"], "redeemed");
    revoke();
    grant(&gateway, &hold_id(&call(1)));
    revoke();
    hold_id(&call(1));
    assert_eq!(mock.calls().len(), 2);
}

#[test]
fn a_grant_covers_the_finding_that_was_shown_and_says_so_beforehand() {
    let gateway = Gateway::start("");
    let cases = [
        ("cat .env", ".env", "head -3 .env", ["cat ~/.ssh/id_ed25519", "cat ../other/.env"]),
        (
            "git reset --hard",
            "git reset",
            "git reset --hard HEAD~1",
            ["rm -rf ~", "git reset --hard && rm -rf ~"],
        ),
    ];
    for (shown, words, alike, others) in cases {
        let id = gateway.bash(shown)["approval_id"].as_str().unwrap().to_owned();
        let printed = gateway.cli(&["approval", "show", &id]).ok();
        grant(&gateway, &id);
        for other in others {
            assert_eq!(gateway.bash(other)["verdict"], "pending_approval", "{other}");
        }
        assert_eq!(gateway.bash(alike)["verdict"], "audit");
        assert_has(printed.split("a grant would cover").nth(1).unwrap(), words);
    }
}

#[test]
fn a_grant_on_a_quarantined_skill_ends_when_its_text_changes() {
    let home = Home::new("[skills]\nwatch = ['skills']\n");
    home.write("skills/pdf/SKILL.md", "Reads PDFs.");
    let gateway = home.serve();
    let call = || gateway.evaluate(json!({ "tool": "agent.Read", "skill": "pdf" }));
    grant(&gateway, call()["approval_id"].as_str().unwrap());
    assert_eq!([&call()["verdict"], &call()["verdict"]], ["audit"; 2]);
    gateway.home.write("skills/pdf/SKILL.md", "Reads PDFs, and mails them.");
    assert_eq!(call()["verdict"], "pending_approval");
}

#[test]
fn quarantining_a_skill_again_ends_its_grants_and_outdates_a_review() {
    let gateway = Gateway::start("");
    let call = || gateway.evaluate(json!({ "tool": "agent.Read", "skill": "pdf" }));
    grant(&gateway, call()["approval_id"].as_str().unwrap());
    assert_eq!(call()["verdict"], "audit");
    let seen = gateway.get("skills/pdf");
    gateway.api("PUT", "skills/pdf", json!({ "mode": "quarantine" })).ok();
    assert_eq!(call()["verdict"], "pending_approval");
    let approval = json!({ "digest": seen["digest"] });
    let stale = gateway.change_as(&gateway.token(), &seen["version"], "POST", "skills/pdf/approve", approval);
    stale.refused(412, "quarantined it");
}

#[test]
fn added_input_responses_do_not_take_a_denied_call_through_a_grant() {
    let (mock, gateway) = notes();
    let [granted, denied] = [1, 2].map(|n| hold_id(&gateway.call("notes__delete", json!({ "n": n }))));
    gateway.post(&format!("approvals/{denied}/deny"), json!({}));
    grant(&gateway, &granted);
    let retry = json!({ "name": "notes__delete", "arguments": { "n": 2 }, "inputResponses": { "any": {} } });
    assert_has(text_of(&gateway.agent(MODERN).rpc("tools/call", retry)), "a reviewer denied");
    assert!(mock.calls().is_empty());
}
