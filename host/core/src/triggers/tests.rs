use super::*;
use crate::json::{Document, Walk};
use serde_json::json;
use std::sync::Arc;

impl HasWalk for Walk {
    fn walk(&self) -> &Walk {
        self
    }
}

fn answer(verdict: Verdict) -> Option<StandingAnswer> {
    Some(StandingAnswer { verdict, reason: String::new(), rule: None })
}

/// Denies where the condition holds, and else allows.
fn screen_of(condition: impl FnOnce(&mut Compiler) -> Condition) -> Screen {
    let mut compiler = Compiler::default();
    let conditions = vec![condition(&mut compiler)];
    compiler.push(Trigger { conditions, answer: answer(Verdict::Deny) });
    compiler.push(Trigger { conditions: Vec::new(), answer: answer(Verdict::Allow) });
    Screen::new([(Arc::new(compiler.finish().0), Some("notes.search"))])
}

/// None where the host is in doubt.
fn holds(screen: &Screen, arguments: &str) -> Option<bool> {
    let document = Document::parse(arguments).unwrap();
    let walk = Walk::new(document.root(), None);
    let facts = Facts {
        principal: "agent",
        groups: &[],
        skills: &[],
        labels: Default::default(),
        arguments: document.root(),
        text: &walk,
    };
    screen.answers(facts)[0].map(|answer| answer.verdict == Verdict::Deny)
}

fn value(pointer: &str, check: Check) -> Condition {
    Condition::Value { pointer: pointer.into(), check, negated: false, if_absent: false }
}

#[test]
fn a_pattern_is_found_just_where_the_regex_crate_finds_it() {
    let parts = [
        "ask",
        "(?i:ask)",
        "ſka",
        "[ab]",
        "a+",
        "b*",
        ".",
        "^",
        "$",
        "(?m:^)",
        "(?m:$)",
        r"\b",
        r"\B",
        r"(?-u:\b)",
        r"(?-u:\B)",
        r"\w",
        r"\s",
        "(?:aab|ksa)",
        "(?:aab)?",
        "(ska){2}",
        "\nab",
        "[^a]",
        "é",
    ];
    let pieces =
        ["ask", "ASK", "a\u{17f}\u{212a}", "ſka", "ska", "aab", "ksa", "a", "b", " ", "\n", "é", "\""];
    let mut rng = fastrand::Rng::with_seed(3);
    let mut outcomes = [0; 3];
    for _ in 0..400 {
        let source: String = (0..rng.usize(1..5)).map(|_| parts[rng.usize(..parts.len())]).collect();
        let regex = regex::Regex::new(&source).unwrap();
        let in_any = screen_of(|compiler| Condition::Text {
            pattern: compiler.regex(&source, Search::Text),
            within: None,
        });
        let in_one = screen_of(|compiler| value("/y", Check::Matches(compiler.regex(&source, Search::Text))));
        for _ in 0..60 {
            let [x, y]: [String; 2] =
                [(); 2].map(|()| (0..rng.usize(..6)).map(|_| pieces[rng.usize(..pieces.len())]).collect());
            let arguments = json!({ "x": [x, null], "y": y }).to_string();
            let anywhere = ["x", &x, "y", &y].iter().any(|text| regex.is_match(text));
            for (screen, expected) in [(&in_any, anywhere), (&in_one, regex.is_match(&y))] {
                let found = holds(screen, &arguments);
                assert!(found.is_none_or(|found| found == expected), "{source} in {arguments}");
                outcomes[found.map_or(2, usize::from)] += 1;
            }
        }
    }
    assert!(outcomes[0].min(outcomes[1]) > outcomes[2], "{outcomes:?}");
}

#[test]
fn only_a_match_within_its_reach_counts() {
    let screen = screen_of(|compiler| Condition::Text {
        pattern: compiler.regex("key.*x", Search::Text),
        within: Some(6),
    });
    assert_eq!(holds(&screen, r#"["key..x"]"#), Some(true));
    assert_eq!(holds(&screen, r#"["key...x", "key", "x"]"#), Some(false));
}

#[test]
fn a_value_of_another_type_or_behind_a_list_or_too_near_its_bound_is_in_doubt() {
    let screen = screen_of(|_| value("/a/n", Check::Above(100.0)));
    for (inner, expected) in [
        (r#"{"n":101}"#, Some(true)),
        (r#"{"n":100}"#, Some(false)),
        (r#"{"n":-1e3}"#, Some(false)),
        ("{}", Some(false)),
        ("7", Some(false)),
        (r#"{"n":100.00000000000000001}"#, None),
        (r#"{"n":1e999}"#, None),
        (r#"{"n":"101"}"#, None),
        (r#"[{"n":1}]"#, None),
        (r#""{\"n\":101}""#, None),
    ] {
        assert_eq!(holds(&screen, &format!(r#"{{"a":{inner}}}"#)), expected, "{inner}");
    }
}

#[test]
fn a_pattern_that_is_unreadable_too_large_or_too_slow_leaves_the_call_to_the_policy() {
    let long = json!(["ab".repeat(50_000)]).to_string();
    for (source, arguments) in [
        ("(", "[1]"),
        ("[ab]*a[ab]{40}c", r#"["aaaaaaaabbbbbbbb"]"#),
        ("[a-z]*[0-9]", &long),
        ("abab.*c", &long),
    ] {
        let screen = screen_of(|compiler| Condition::Text {
            pattern: compiler.regex(source, Search::Text),
            within: None,
        });
        assert_eq!(holds(&screen, arguments), None, "{source}");
    }
}
