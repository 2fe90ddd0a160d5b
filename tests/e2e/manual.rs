//! The parts of the manual that are tied to the code.

use crate::support::*;
use std::fmt::Write;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

#[test]
fn each_of_the_ten_promises_names_tests_that_run() {
    let files =
        ["host", "policies", "tests/e2e"].map(|folder| walkdir::WalkDir::new(format!("{ROOT}/{folder}")));
    let sources =
        files.into_iter().flatten().flatten().filter(|entry| entry.path().extension() == Some("rs".as_ref()));
    let code: String = sources.map(|entry| std::fs::read_to_string(entry.path()).unwrap()).collect();
    let code = code.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(!code.contains(concat!("#[", "ignore")), "a test is skipped");
    let page = std::fs::read_to_string(format!("{ROOT}/docs/security.md")).unwrap();
    for promise in (1..=10).map(|number| format!("| P{number} |")) {
        let row =
            page.lines().find(|row| row.starts_with(&promise)).unwrap_or_else(|| panic!("no row {promise}"));
        let tests: Vec<_> = row.rsplit('|').nth(1).unwrap().split('`').skip(1).step_by(2).collect();
        assert!(!tests.is_empty(), "{promise} names no test");
        for test in tests {
            assert!(
                code.contains(&format!("#[test] fn {test}(")),
                "{promise} names {test}, which is no test"
            );
        }
    }
}

#[test]
fn the_reference_is_what_the_code_generates() {
    let mut page = "# Reference\n\nGenerated from the code: `CALLGATE_WRITE_REFERENCE=1 cargo test --workspace reference`.\n".to_owned();
    page += "\n## Commands\n\nEach takes `--config FILE`, `--json` and `--help`.\n\n| Command | Does | Options |\n|---|---|---|\n";
    callgate::cli::command().get_subcommands().for_each(|command| commands(command, "callgate", &mut page));

    page +=
        "\n## Config keys\n\n[Configuration](configuration.md) explains them.\n\n| Key | Type |\n|---|---|\n";
    let settings =
        schemars::generate::SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
    keys(
        &settings.into_generator().into_root_schema_for::<callgate::base::config::Config>().to_value(),
        "",
        &mut page,
    );

    page += "\n## Admin API\n\nUnder `/api/workspace/firewall/`. `/openapi.json` has the bodies.\n\n| Route | Least role | Does |\n|---|---|---|\n";
    let gateway = Gateway::start("");
    let bearer = format!("Bearer {}", gateway.token());
    let document =
        request("GET", &format!("{}/openapi.json", gateway.admin_url), &[("authorization", &bearer)], "")
            .ok();
    for (path, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let (method, path) = (method.to_uppercase(), path.trim_start_matches("/api/workspace/firewall/"));
            let [role, summary] = ["x-role", "summary"].map(|key| operation[key].as_str().unwrap());
            writeln!(page, "| `{method} {path}` | {role} | {summary} |").unwrap();
        }
    }

    let file = format!("{ROOT}/docs/reference.md");
    if std::env::var_os("CALLGATE_WRITE_REFERENCE").is_some() {
        std::fs::write(&file, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(file).unwrap() == page,
        "it is out of date; its first lines say what to run"
    );
}

fn commands(command: &clap::Command, parent: &str, page: &mut String) {
    if command.is_hide_set() {
        return;
    }
    let name = format!("{parent} {}", command.get_name());
    if !command.is_subcommand_required_set() {
        let operand = |operand: &clap::Arg| {
            let name = operand.get_value_names().unwrap()[0].to_string();
            if operand.is_required_set() { format!(" {name}") } else { format!(" [{name}]") }
        };
        let operands: String = command.get_positionals().map(operand).collect();
        let shown = command.get_arguments().filter(|option| !option.is_hide_set());
        let options: Vec<_> =
            shown.filter_map(|option| Some(format!("`--{}`", option.get_long()?))).collect();
        writeln!(page, "| `{name}{operands}` | {} | {} |", command.get_about().unwrap(), options.join(" "))
            .unwrap();
    }
    command.get_subcommands().for_each(|command| commands(command, &name, page));
}

fn keys(schema: &Value, path: &str, page: &mut String) {
    let schema = schema["anyOf"].get(0).filter(|_| schema["anyOf"][1]["type"] == "null").unwrap_or(schema);
    if let Some(members) = schema["properties"].as_object() {
        members.iter().for_each(|(key, member)| keys(member, &format!("{path}.{key}"), page));
    } else if schema["additionalProperties"]["properties"].is_object() {
        keys(&schema["additionalProperties"], &format!("{path}.NAME"), page);
    } else {
        writeln!(page, "| `{}` | {} |", &path[1..], kind(schema)).unwrap();
    }
}

fn kind(schema: &Value) -> String {
    let among = |key: &str| schema[key].as_array().into_iter().flatten();
    let words =
        among("enum").chain([&schema["const"]]).filter_map(|word| Some(format!("`{}`", word.as_str()?)));
    let choices: Vec<_> = words.chain(among("oneOf").chain(among("anyOf")).map(kind)).collect();
    match among("type").chain([&schema["type"]]).find_map(Value::as_str) {
        _ if !choices.is_empty() => choices.join(", "),
        Some("array") => format!("list of {}", kind(&schema["items"])),
        Some("object") => "table".to_owned(),
        other => other.unwrap_or("any").to_owned(),
    }
}
