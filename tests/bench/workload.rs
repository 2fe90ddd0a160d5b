//! The rules, arguments and tools that are measured.

use serde_json::{Value, json};

const CODE: &str = include_str!("../../policies/rules/src/rule.rs");

/// Rules on arguments, none of which matches. They are spread evenly over `tools` tools.
pub fn rules(count: usize, tools: usize, default: &str) -> Value {
    let rule = |index: usize| {
        let clause = match index % 4 {
            0 => json!({ "path": "$.text", "op": "regex", "value": format!("(?i)drop table audit_{index}") }),
            1 => {
                json!({ "path": "$.path", "op": "regex", "value": format!("^/srv/restricted-{index}/.*\\.(key|pem)$") })
            }
            2 => json!({ "path": "$.text", "op": "regex", "value": format!("INTERNAL-{index}-[0-9]{{6}}") }),
            _ => json!({ "path": "$.limit", "op": "gt", "value": 1000 + index }),
        };
        json!({ "label": format!("rule-{index}"), "tool_name_glob": format!("notes.tool{}", index / 4 % tools), "args_match": clause, "verdict": "deny" })
    };
    json!({ "default_verdict": default, "rules": (0..count).map(rule).collect::<Vec<_>>() })
}

/// The same rules for each of this many servers.
pub fn rules_of_servers(each: usize, servers: usize) -> Value {
    let mut all = rules(each * servers, 1, "audit");
    for (index, rule) in all["rules"].as_array_mut().unwrap().iter_mut().enumerate().skip(each) {
        rule["tool_name_glob"] = format!("notes{}.tool0", index / each).into();
    }
    all
}

/// Arguments of about this size, whose text is real source code.
pub fn arguments(bytes: usize) -> String {
    with_text(bytes, CODE)
}

pub fn prose(bytes: usize) -> String {
    with_text(bytes, &include_str!("../../LICENSE").split_whitespace().collect::<Vec<_>>().join(" "))
}

/// Arguments of about this size, as many small values.
pub fn records(bytes: usize) -> String {
    let record = |id: usize| json!({ "id": id * 7919, "title": format!("Order {id}"), "tags": ["open", "eu-west"], "total": id as f64 * 1.25 });
    let rows: Vec<_> = (0..bytes / 80).map(record).collect();
    json!({ "path": "/srv/notes/2030/plan.md", "limit": 20, "rows": rows }).to_string()
}

/// Source code that takes about this many bytes as a JSON string.
pub fn text_of_json_size(bytes: usize) -> String {
    fitted(bytes, CODE)
}

fn with_text(bytes: usize, source: &str) -> String {
    let with =
        |text: &str| json!({ "path": "/srv/notes/2030/plan.md", "limit": 20, "text": text }).to_string();
    with(&fitted(bytes.saturating_sub(with("").len()), source))
}

fn fitted(bytes: usize, source: &str) -> String {
    let text = |length| source.chars().cycle().skip(1500).take(length).collect::<String>();
    text(bytes * bytes / json!(text(bytes)).to_string().len())
}

pub fn tools(count: usize) -> Value {
    let tool = |index| {
        let text = |about: &str| json!({ "type": "string", "description": format!("The {about} of the note. Relative values are resolved against the workspace.") });
        let properties = json!({ "path": text("path"), "text": text("text"), "limit": { "type": "integer", "minimum": 1, "default": 20 } });
        let description = format!(
            "Searches the notes of collection {index} and returns those that match, newest first, each with its title and a short excerpt."
        );
        json!({ "name": format!("tool{index}"), "description": description, "inputSchema": { "type": "object", "properties": properties, "required": ["text", "path"] } })
    };
    (0..count).map(tool).collect()
}
