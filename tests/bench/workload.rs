//! The rules, arguments and tools that are measured.

use serde_json::{Value, json};

const CODE: &str = include_str!("../../policies/rules/src/rule.rs");
/// Each connection sends ten calls in turn, of which one fires a trigger.
const VARIANTS: usize = 10 * crate::load::CONNECTIONS;
const COMMANDS: [&str; 3] =
    ["git status --short", "cargo test --workspace 2>&1 | tail -20", "grep -rn TODO src"];

#[derive(Clone, Copy)]
pub enum Text {
    Prose,
    Code,
    Records,
}

/// Twenty rules on the arguments of `notes.tool0` and `notes.tool1`, of which the last matches every call.
pub fn target_rules() -> Value {
    let mut settings = rules(19, 1, "allow");
    let list = settings["rules"].as_array_mut().unwrap();
    let small_pages = json!({ "path": "$.limit", "op": "lt", "value": 500 });
    list.push(json!({ "label": "ordinary-pages", "args_match": small_pages, "verdict": "audit" }));
    list.iter_mut().for_each(|rule| rule["tool_name_glob"] = "notes.tool[01]".into());
    settings
}

/// The settings of one more policy, with words and a bound of its own that no call has.
pub fn other_rules(number: usize) -> Value {
    let clauses = [
        json!({ "path": "$.text", "op": "regex", "value": format!("(?i)team{number}-confidential") }),
        json!({ "path": "$.text", "op": "contains", "value": format!("{number}-EMBARGO") }),
        json!({ "path": "$.limit", "op": "gt", "value": 9000 + number }),
        json!({ "path": "$.recipient", "op": "regex", "value": "@rival\\.example$" }),
    ];
    let rules =
        clauses.map(|clause| json!({ "tool_name_glob": "notes.*", "args_match": clause, "verdict": "deny" }));
    json!({ "default_verdict": "allow", "rules": rules })
}

/// Arguments of about this size that all differ. One in ten has a path or a command.
pub fn varied(text: Text, bytes: usize) -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(17);
    let source = match text {
        Text::Prose => files_in("../docs", "md").split_whitespace().collect::<Vec<_>>().join(" "),
        // Its tests have made-up secrets, for which a call would be held.
        Text::Code | Text::Records => callgate::base::seal::mask_secrets(&files_in("src", "rs")),
    };
    let variant = |index: usize| {
        let mut arguments = json!({ "limit": rng.u32(1..200) });
        let fires = (index / crate::load::CONNECTIONS + index).is_multiple_of(10);
        match (fires, rng.bool()) {
            (true, true) => arguments["path"] = format!("/srv/notes/2030/plan-{index}.md").into(),
            (true, false) => arguments["command"] = COMMANDS[index % COMMANDS.len()].into(),
            (false, _) => {}
        }
        let room = bytes - arguments.to_string().len() - 10;
        match text {
            Text::Records => arguments["rows"] = rows(rng.usize(..100_000), room),
            _ => {
                arguments["text"] =
                    fitted(room, &source[source.floor_char_boundary(rng.usize(..source.len() - 2 * bytes))..])
                        .into()
            }
        }
        arguments.to_string()
    };
    (0..VARIANTS).map(variant).collect()
}

/// 1 MiB of the gateway's own manual and source code, with their links and numbers.
pub fn large_result() -> String {
    let text = callgate::base::seal::mask_secrets(&(files_in("../docs", "md") + &files_in("src", "rs")));
    let flagged: Vec<_> = callgate_core::skill::scan::flagged_in_result(&text).collect();
    let plain =
        flagged.iter().fold(text.clone(), |plain, (range, _)| plain.replace(&text[range.clone()], ""));
    // The load takes a reply that opens with these words for a refusal.
    fitted(1 << 20, &plain.replace("firewall ", "gateway ").replace("unavailable", "away"))
}

/// The text of the files with this extension in a folder of the repository.
pub fn files_in(folder: &str, extension: &str) -> String {
    let entries =
        walkdir::WalkDir::new(format!("{}/{folder}", env!("CARGO_MANIFEST_DIR"))).sort_by_file_name();
    let paths = entries.into_iter().map(|entry| entry.unwrap().into_path());
    let own = paths.filter(|path| path.extension().is_some_and(|own| own == extension));
    own.map(|path| std::fs::read_to_string(path).unwrap()).collect()
}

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
    json!({ "path": "/srv/notes/2030/plan.md", "limit": 20, "rows": rows(0, bytes) }).to_string()
}

fn rows(first: usize, bytes: usize) -> Value {
    let record = |id: usize| json!({ "id": id * 7919, "title": format!("Order {id}"), "tags": ["open", "eu-west"], "total": id as f64 * 1.25 });
    (first..first + bytes / 80).map(record).collect()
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
