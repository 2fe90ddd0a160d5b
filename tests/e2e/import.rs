//! An import changes neither what a server can reach nor what it is given.

use crate::support::*;

fn server_of(home: &Home, name: &str) -> Value {
    json!(home.read("callgate.toml").parse::<toml::Table>().unwrap())["servers"][name].take()
}

#[test]
fn a_server_gets_the_roots_that_its_client_would_give_it_and_no_others() {
    let home = Home::new("");
    let script = home.write("mock.json", json!(Script::new(LEGACY)).to_string());
    let program = mock_program();
    let file = home.write(
        ".codex/config.toml",
        format!("[mcp_servers.files]\ncommand = {program:?}\nargs = [{script:?}]\n"),
    );
    home.run(&["import", &file, "--write"]).ok();
    let roots_seen = |roots: Option<Value>| {
        let mut client = Launched::with_roots(&mut home.command(&["connect", "files"]), roots);
        client.call(json!({ "act": "ask", "method": "roots/list" }))["roots"].take()
    };
    let root = |name: &str| json!({ "uri": format!("file://{}", home.write(name, "")) });
    let given = json!([root("one"), root("two")]);
    assert_eq!(roots_seen(None), json!([]));
    assert_eq!(roots_seen(Some(given.clone())), given);
    assert_eq!(roots_seen(Some(json!([{ "uri": "file:///only/text" }]))), json!([]));
    assert_eq!(roots_seen(None), json!([]));
}

#[test]
fn a_server_that_is_given_a_folder_gets_no_root_in_its_place_by_default() {
    let home = Home::new("");
    let table = |name: &str, more: &str| {
        home.stdio_server(name, &Script::new(LEGACY)).trim_end().trim_end_matches(']').to_owned()
            + more
            + "]\nisolation = 'project'\n"
    };
    home.configure(&(table("plain", "") + &table("notes", ", '~/notes'")));
    let roots_of = |server: &str| {
        Launched::new(&mut home.command(&["connect", server]))
            .call(json!({ "act": "ask", "method": "roots/list" }))["roots"]
            .take()
    };
    assert_eq!(roots_of("notes"), json!([]));
    assert_has(roots_of("plain").to_string(), "file://");
}

#[test]
fn a_variable_is_carried_over_as_its_client_reads_it_or_its_entry_stays_direct() {
    let mut home = Home::new("");
    home.environment.push(("MODE".into(), "fast".into()));
    let entry = |value: &str| json!({ "command": "server", "env": { "T": value } });
    let servers =
        json!({ "mcpServers": { "set": entry("$MODE/${MODE}/${NONE:-slow}"), "unset": entry("$TOKEN") } })
            .to_string();
    let printed = home.run(&["import", &home.write(".gemini/settings.json", &servers)]).ok();
    assert_eq!(server_of(&home, "set")["env"], json!({ "T": "fast/fast/slow" }));
    assert_has(printed, "stays as it is unset: it needs the variable TOKEN");
    assert_has(
        home.run(&["import", &home.write("unknown.json", &servers)]).ok(),
        "stays as it is unset: a value has a variable without braces",
    );
    assert!(server_of(&home, "unset").is_null());
}

#[test]
fn one_command_from_several_clients_is_one_server() {
    let home = Home::new("");
    let git =
        json!({ "command": "uvx", "args": ["mcp-server-git"], "env": { "GIT_TOKEN": "planted-0123456789" } });
    let files = [
        ("claude_desktop_config.json", "git"),
        (".cursor/mcp.json", "git"),
        (".claude.json", "git"),
        ("project/.mcp.json", "git"),
        (".gemini/settings.json", "my-git"),
    ];
    for (file, name) in files {
        let file = home.write(file, json!({ "mcpServers": { name: git } }).to_string());
        assert_has(home.run(&["import", &file, "--write"]).ok(), "as server git,");
    }
    let server = server_of(&home, "git");
    assert_eq!(
        json!([server["isolation"], server["roots"], server["env"]["CLAUDE_PROJECT_DIR"]]),
        json!(["project", "client", "${project}"])
    );

    let other = json!({ "mcpServers": { "git": { "command": "other" }, "twin": { "command": "other" } } });
    let printed = home.run(&["import", &home.write("other.json", other.to_string())]).ok();
    assert_has(&printed, "rules for `git.*` do not cover this");
    assert_has(printed, "as server twin,");
}
