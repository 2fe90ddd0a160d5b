use super::*;
use crate::json::Document;
use serde_json::json;

fn letters(labels: Labels) -> String {
    labels.iter().map(|label| &label.name()[..1]).collect()
}

fn of(tool: &str, parameters: &str) -> Labelled {
    let properties: serde_json::Map<_, _> =
        parameters.split_whitespace().map(|name| (name.to_owned(), json!({}))).collect();
    let definition =
        Document::parse(json!({ "inputSchema": { "properties": properties } }).to_string()).unwrap();
    infer(tool, Some(definition.root()), None)
}

#[test]
fn a_tool_is_labelled_by_what_it_does() {
    for (tool, parameters, expected) in [
        ("mail.send", "to body", "ow"),
        ("mail.get_message", "id", "pu"),
        ("mail.delete_message", "id", "w"),
        ("bank.create_payment", "iban amount", "ow"),
        ("drive.add_permission", "file_id emailAddress", "ow"),
        ("calendar.create_event", "title attendees", "ow"),
        ("phone.text", "to message", "ow"),
        ("code.create_issue", "owner repo title", "ow"),
        ("code.get_issue", "owner repo number", "pu"),
        ("web.fetch", "url", "uo"),
        ("web.search", "query", "u"),
        ("files.read_file", "path", "pu"),
        ("files.write_file", "path content", "w"),
        ("crm.find_contact", "email", "p"),
        ("markets.get_quote", "symbol from to", ""),
        ("agent.Bash", "command", "puow"),
        ("agent.Read", "file_path", "pu"),
        ("agent.WebFetch", "url prompt", "uo"),
        ("agent.mcp__chat__post_message", "channel text", "ow"),
    ] {
        assert_eq!(letters(of(tool, parameters).profile.labels), expected, "{tool}");
    }
    assert_eq!(of("bank.create_payment", "iban amount").reasons[&Label::Outbound], "it takes `iban`");
}

#[test]
fn a_servers_hints_add_a_label_and_never_take_one() {
    let with = |tool, hints| {
        let definition = Document::parse(json!({ "annotations": hints }).to_string()).unwrap();
        letters(infer(tool, Some(definition.root()), None).profile.labels)
    };
    assert_eq!(with("mail.send", json!({ "readOnlyHint": true, "openWorldHint": false })), "ow");
    assert_eq!(with("a.get_thing", json!({ "readOnlyHint": false, "openWorldHint": true })), "puw");
}

#[test]
fn the_operator_has_the_last_word_and_the_closest_glob_counts() {
    let table: LabelTable =
        serde_json::from_value(json!({ "*": ["writes"], "fe*": ["private"], "fetch": [] })).unwrap();
    let inferred = of("web.fetch", "url").profile;
    assert_eq!(
        ["fetch", "feed", "x"].map(|tool| letters(table.profile(tool, inferred).labels)),
        ["", "p", "w"]
    );
    assert_eq!(table.profile("fetch", inferred).voice, Voice::Own);
}
