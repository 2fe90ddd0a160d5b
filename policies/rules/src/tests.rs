use crate::Rules;
use callgate_sdk::Verdict::{self, Allow, Audit, Deny, PendingApproval, Sanitize};
use callgate_sdk::testing::Harness;
use serde_json::{Value, json};

fn rules(list: Value) -> Harness<Rules> {
    Harness::new(&json!({ "rules": list }).to_string()).unwrap()
}

fn verdict(policy: &Harness<Rules>, tool: &str, arguments: Value) -> Verdict {
    policy.evaluate(tool, &arguments.to_string()).verdict
}

/// Whether a restricting rule and a permitting rule with this clause match.
fn both(clause: &Value, arguments: &Value) -> (bool, bool) {
    let with =
        |name| verdict(&rules(json!([{ "args_match": clause, "verdict": name }])), "a.b", arguments.clone());
    (with("deny") == Deny, with("allow") == Allow)
}

#[test]
fn a_change_of_type_is_no_way_round_a_clause() {
    let (yes, no, unsure) = ((true, true), (false, false), (true, false));
    let over = json!({ "path": "$.n", "op": "gt", "value": 100 });
    let url = json!({ "path": "$.o.u", "op": "regex", "value": "^https?://(?!notes\\.example/)" });
    let not_in = json!({ "path": "$.n", "op": "in", "value": ["a", "b"], "not": true });
    let range = json!({ "path": "$..ip", "op": "cidr_match", "value": "10.0.0.0/8" });
    let exact = json!({ "path": "$.n", "op": "eq", "value": 9007199254740993u64 });
    let slow = json!({ "path": "$.n", "op": "regex", "value": "^(a|a?)+(?=b)\\1$" });
    let any_path = json!({ "path": "$.paths[*]", "op": "contains", "value": "/etc" });
    let member = json!({ "path": "$.opts['force']", "op": "eq", "value": true });
    let cases = [
        (&any_path, json!({ "paths": ["/etc/shadow"] }), yes),
        (&any_path, json!({ "paths": ["/tmp"] }), no),
        (&any_path, json!({ "paths": "/etc/shadow" }), unsure),
        (&member, json!({ "opts": { "force": false } }), no),
        (&member, json!({ "opts": [{ "force": true }] }), unsure),
        (&over, json!({ "n": 101 }), yes),
        (&over, json!({ "n": "9999" }), yes),
        (&over, json!({ "n": " +1e3" }), yes),
        (&over, json!({ "n": 100 }), no),
        (&over, json!({}), no),
        (&over, json!({ "n": [1, [200]] }), unsure),
        (&over, json!({ "n": "NaN" }), unsure),
        (&over, json!({ "n": { "value": 1 } }), unsure),
        (&url, json!({ "o": { "u": "https://evil.example/" } }), yes),
        (&url, json!({ "o": { "u": "https://notes.example/x" } }), no),
        (&url, json!({ "o": { "u": 5 } }), unsure),
        (&url, json!({ "o": "{\"u\":\"https://evil.example/\"}" }), unsure),
        (&url, json!({ "o": {} }), no),
        (&not_in, json!({ "n": "c" }), yes),
        (&not_in, json!({ "n": ["a", "b"] }), no),
        (&not_in, json!({}), unsure),
        (&range, json!({ "x": [{ "ip": "0xa000001" }, { "ip": "::ffff:10.0.0.1" }] }), yes),
        (&range, json!({ "ip": "11.0.0.1" }), no),
        (&range, json!({ "ip": "db.example" }), unsure),
        (&exact, json!({ "n": 9007199254740992u64 }), no),
        (&slow, json!({ "n": "a".repeat(60) }), unsure),
    ];
    for (clause, arguments, expected) in cases {
        assert_eq!(both(clause, &arguments), expected, "{clause} on {arguments}");
    }
}

#[test]
fn joined_regexes_answer_as_each_would_alone() {
    let patterns = ["^ab", "b$", r"\bé\w+", "a.*c", r"\d{3}", "(?i)ÉA", "^$"];
    let texts = ["", "ab", "xab", "a\nc", "abc 123", "x éa", "٣٣٣", "cb"];
    for (first, pattern) in patterns.iter().enumerate() {
        let rule = |(index, value)| {
            let clause = json!({ "path": "$.t", "op": "regex", "value": value });
            json!({ "priority": i32::from(index != first), "args_match": clause, "verdict": "deny" })
        };
        let policy = rules(patterns.iter().enumerate().map(rule).collect());
        for text in texts {
            let alone = fancy_regex::Regex::new(pattern).unwrap().is_match(text).unwrap();
            let decision = policy.evaluate("a.b", &json!({ "t": ["zzz", text] }).to_string());
            assert_eq!(decision.rule == Some(format!("rule {}", first + 1)), alone, "{pattern} on {text:?}");
        }
    }
}

#[test]
fn the_first_match_by_priority_decides() {
    let mut policy = rules(json!([
        { "tool_name_glob": "github.*", "verdict": "allow" },
        { "tool_name_glob": "github.delete_*", "priority": -1, "verdict": "deny" },
        { "tool_name_glob": "*.{send,post}", "group_glob": "interns", "verdict": "pending_approval" },
    ]));
    assert_eq!(verdict(&policy, "github.delete_repo", json!({})), Deny);
    assert_eq!(verdict(&policy, "github.get", json!({})), Allow);
    assert_eq!(verdict(&policy, "mail.send", json!({})), Audit);
    policy.groups = vec!["interns".into()];
    assert_eq!(verdict(&policy, "mail.send", json!({})), PendingApproval);
}

#[test]
fn a_sanitize_rule_grants_nothing() {
    let policy = rules(json!([
        { "verdict": "sanitize", "sanitize": { "presets": ["email"], "custom": ["TKT-\\d+"] } },
        { "tool_name_glob": "a.deny", "verdict": "deny" },
        { "tool_name_glob": "a.hold", "verdict": "pending_approval" },
    ]));
    let dirty = json!({ "t": "TKT-12 for x@example.org" }).to_string();
    assert_eq!(policy.evaluate("a.deny", &dirty).verdict, Deny);
    for (tool, expected) in [("a.hold", PendingApproval), ("a.other", Sanitize)] {
        let decision = policy.evaluate(tool, &dirty);
        assert_eq!((decision.verdict, decision.redactions.len()), (expected, 2));
    }
    assert_eq!(verdict(&policy, "a.other", json!({ "t": "clean" })), Audit);
}

#[test]
fn egress_reads_destinations_as_a_browser_would() {
    let lists = json!({ "deny": ["10.0.0.0/8", "*.corp.example"], "allow": ["wiki.corp.example"] });
    let policy = rules(json!([{ "verdict": "deny", "egress": lists }]));
    for text in [
        "http://10.1.2.3/",
        "HTTP://DB.Corp.Example./x",
        "https://wiki.corp.example@db.corp.example/",
        "https://wiki.corp.example'@167772161/",
        "https://wiki.corp.example\\@10.0.0.1/",
        "http://167772161/",
        "http://0xA.0.0.1",
        "http://[::ffff:10.0.0.1]:80/",
        "http:\\\\10.0.0.1",
        "http://db.co\trp.example/",
        "http://db%2Ecorp。example/",
        "see (https://db.corp.example/a), then",
        "https://ok.example/?next=http://10.0.0.1/",
        "ssh root@db.corp.example",
        "nc 10.0.0.1:22",
        "postgres://u:p@db.corp.example:5432/x",
    ] {
        assert_eq!(verdict(&policy, "web.get", json!({ "a": [text] })), Deny, "{text}");
    }
    assert_eq!(verdict(&policy, "web.get", json!({ "host": 167772161 })), Deny);
    for text in
        ["https://wiki.corp.example/a", "https://example.com/db.corp.example", "costs 10.5", "notes.md"]
    {
        assert_eq!(verdict(&policy, "web.get", json!({ "a": text })), Audit, "{text}");
    }
}

#[test]
fn an_allow_list_alone_denies_every_other_destination() {
    let only = json!({ "allow": ["*.example.com"] });
    let restricting = rules(json!([{ "verdict": "deny", "egress": only }]));
    let permitting = rules(json!([{ "verdict": "allow", "egress": only }]));
    for (arguments, denied, allowed) in [
        (json!({ "url": "https://a.example.com/", "save_as": "notes.md" }), false, true),
        (json!({ "url": "evil.test/x" }), true, false),
        (json!({ "urls": ["https://a.example.com", "//evil.test"] }), true, false),
        (json!({ "text": "nothing here" }), false, false),
    ] {
        assert_eq!(verdict(&restricting, "a.b", arguments.clone()) == Deny, denied, "{arguments}");
        assert_eq!(verdict(&permitting, "a.b", arguments.clone()) == Allow, allowed, "{arguments}");
    }
}

#[test]
fn a_fetched_destination_needs_no_scheme() {
    let policy = rules(json!([{ "verdict": "deny", "egress": { "allow": ["notes.example"] } }]));
    let is_denied = |command| verdict(&policy, "a.b", json!({ "command": command })) == Deny;
    assert_eq!(["curl evil.example:443", "wget evil.example/x", "curl 0x0a000001"].map(is_denied), [true; 3]);
    assert_eq!(["curl -m 30 -o out.json notes.example/x", "go get go.example/x"].map(is_denied), [false; 2]);
}

#[test]
fn a_spending_cap_stops_the_call_that_would_pass_it() {
    let cap = json!({ "limit": 100, "sum": "$.amount", "window_seconds": 60 });
    let mut policy = rules(json!([{ "label": "cap", "rate_limit": cap, "verdict": "deny" }]));
    let spend =
        |policy: &Harness<Rules>, amount: Value| verdict(policy, "pay.send", json!({ "amount": amount }));
    assert_eq!(spend(&policy, json!(99.9)), Audit);
    assert_eq!(spend(&policy, json!("0.2")), Deny);
    assert_eq!(spend(&policy, json!(-50)), Deny);
    assert_eq!(spend(&policy, json!(0.1)), Audit);
    policy.time_ms += 60_000;
    assert_eq!(spend(&policy, json!(100)), Audit);
}

#[test]
fn a_sequence_stops_its_completing_call_only_in_order() {
    let steps = json!([{ "match": "crm.read", "min_count": 2 }, { "match": "zip.*" }, { "match": "mail.*" }]);
    let policy = rules(json!([
        { "tool_name_glob": "crm.*", "verdict": "allow" },
        { "label": "export", "sequence": { "steps": steps, "window_seconds": 60 }, "verdict": "deny" },
    ]));
    let calls = ["zip.a", "crm.read", "crm.read", "mail.a", "zip.a", "mail.a"];
    assert_eq!(
        calls.map(|tool| verdict(&policy, tool, json!({}))),
        [Audit, Allow, Allow, Audit, Audit, Deny]
    );
}

#[test]
fn bad_settings_name_the_rule_and_the_field() {
    for (rule, pointer) in [
        (json!({ "verdict": "block" }), "/verdict"),
        (json!({ "verdict": "deny", "tool_glob": "a" }), "/tool_glob"),
        (json!({ "verdict": "deny", "tool_name_glob": "a.[" }), "/tool_name_glob"),
        (
            json!({ "verdict": "deny", "args_match": [{ "path": "$.a", "op": "regex", "value": "(" }] }),
            "/args_match/0/value",
        ),
        (
            json!({ "verdict": "deny", "args_match": { "path": "a", "op": "eq", "value": 1 } }),
            "/args_match/path",
        ),
        (json!({ "verdict": "deny", "egress": { "deny": ["https://a.example/"] } }), "/egress/deny/0"),
        (json!({ "verdict": "sanitize", "sanitize": { "presets": ["aws"] } }), "/sanitize/presets/0"),
    ] {
        let error = Harness::<Rules>::new(&json!({ "rules": [rule] }).to_string()).err().unwrap();
        assert_eq!(error.pointer, format!("/rules/0{pointer}"));
        assert!(error.message.starts_with("`rule 1`"), "{}", error.message);
    }
}

#[test]
fn an_unreachable_rule_is_a_warning() {
    let policy = rules(json!([
        { "label": "all", "tool_name_glob": "git.*", "verdict": "allow" },
        { "tool_name_glob": "git.push*", "verdict": "deny" },
        { "tool_name_glob": "*.push", "verdict": "deny" },
    ]));
    assert_eq!(policy.warnings.iter().map(|warning| &warning.pointer).collect::<Vec<_>>(), ["/rules/1"]);
}

#[test]
fn a_script_is_tested_command_by_command() {
    let (yes, no, unsure) = ((true, true), (false, false), (true, false));
    let clause = json!({ "path": "$.command", "read_as": "shell", "op": "regex", "value": "^git push( |$)" });
    let cases = [
        (json!("g'i't  \"push\" # now"), yes),
        (json!("G=git; $G push"), yes),
        (json!("git status && git push"), unsure),
        (json!(["git", "push"]), unsure),
        (json!("git commit -m 'git push\ngit push'"), no),
        (json!("$(cat program) push"), unsure),
        (json!("git push )"), unsure),
        (json!("print(1)"), no),
        (json!(5), unsure),
    ];
    for (command, expected) in cases {
        assert_eq!(both(&clause, &json!({ "command": command })), expected, "{command}");
    }
}

#[test]
fn a_query_is_tested_statement_by_statement() {
    let (yes, no, unsure) = ((true, true), (false, false), (true, false));
    let clause = |value| json!({ "path": "$.sql", "read_as": "sql", "op": "regex", "value": value });
    let (reads, wipes) = (clause("^select "), clause("^delete from t where true$"));
    let cases = [
        (&reads, "/* a */ SELECT 'b; drop table t'", yes),
        (&reads, "SELECT 1; DROP TABLE t", unsure),
        (&reads, "SELECT 'open", unsure),
        (&wipes, "DELETE FROM t WHERE 1=1 -- x", unsure),
        (&wipes, "DELETE FROM t WHERE id = 1", no),
    ];
    for (clause, sql, expected) in cases {
        assert_eq!(both(clause, &json!({ "sql": sql })), expected, "{sql}");
    }
}

#[test]
fn a_hold_names_each_later_rule_that_would_stop_the_call_too() {
    let over = |label, limit| json!({ "label": label, "args_match": { "path": "$.n", "op": "gt", "value": limit }, "verdict": "pending_approval" });
    let policy = rules(json!([over("large", 10), over("huge", 1000)]));
    let findings = |n: u32| {
        policy.evaluate("a.b", &json!({ "n": n }).to_string());
        policy.findings()
    };
    assert_eq!(findings(11), [("large".to_owned(), "$.n gt 10".to_owned())]);
    assert_eq!(findings(1001).iter().map(|(id, _)| id.as_str()).collect::<Vec<_>>(), ["large", "huge"]);
}
