//! `import` and `connect`.

use crate::support::*;
use std::io::BufReader;

const SECRET: &str = "planted-0123456789abcdef";

/// The mock's program and its script.
fn mock_command(home: &Home) -> (Value, Value) {
    let table: toml::Table = home.stdio_server("mock", &Script::new(LEGACY)).parse().unwrap();
    (json!(table["servers"]["mock"]["command"]), json!(table["servers"]["mock"]["args"][0]))
}

#[test]
fn an_imported_setup_works_as_before_and_each_project_has_its_own_child() {
    let home = Home::new(WITH_RULES);
    let (program, script) = mock_command(&home);
    let original = format!(
        "\u{feff}{{\r\n  // mine\r\n  \"mcpServers\": {{\r\n    \"My Files\": {{ \"command\": {program}, \"args\": [{script}, \"${{workspaceFolder}}\"], \"env\": {{ \"API_TOKEN\": \"{SECRET}\", \"MODE\": \"fast\" }}, \"timeout\": 5, }},\r\n    \"asks\": {{ \"command\": \"x\", \"env\": {{ \"K\": \"${{input:k}}\" }} }},\r\n  }},\r\n}}\r\n"
    );
    let file = home.write(".cursor/mcp.json", &original);
    assert_has(home.run(&["import", &file]).ok(), "stays as it is asks: the client asks for");
    assert_eq!(home.read(".cursor/mcp.json"), original);
    (0..2).for_each(|_| drop(home.run(&["import", &file, "--write"]).ok()));
    let (config, rewritten) = (home.read("callgate.toml"), home.read(".cursor/mcp.json"));
    assert!(
        config.matches("[servers.").count() == 1
            && config.contains("close_tools")
            && rewritten.contains("// mine\r\n")
            && rewritten.contains("\"timeout\": 5")
    );
    assert!(!(config + &rewritten).contains(SECRET) && !home.holds_anywhere(SECRET));

    let entry = jsonc_parser::parse_to_serde_value::<Value>(&rewritten[3..], &Default::default()).unwrap()["mcpServers"]["My Files"].take();
    let mut clients = in_parallel(2, |index| {
        let project = home.path(["one", "two"][index]);
        std::fs::create_dir(&project).unwrap();
        let arguments = entry["args"].as_array().unwrap().iter().map(|argument| {
            argument.as_str().unwrap().replace("${workspaceFolder}", project.to_str().unwrap())
        });
        Launched::new(home.command(&[]).args(arguments))
    });
    for (client, name) in clients.iter_mut().zip(["one", "two"]) {
        let (child, project) = (client.call(json!({ "act": "process" })), json!(home.path(name)));
        assert_eq!(
            [&child["cwd"], &child["args"][0], &child["env"]["API_TOKEN"], &child["env"]["MODE"]],
            [&project, &project, &json!("[masked]"), &json!("fast")]
        );
        assert_has(
            client.call(json!({ "act": "ask", "method": "roots/list" }))["roots"][0]["uri"].as_str().unwrap(),
            &format!("/{name}"),
        );
    }
    home.run(&["import", &file, "--undo"]).ok();
    assert_eq!(home.read(".cursor/mcp.json"), original);
}

#[test]
fn each_clients_format_is_read_and_undo_keeps_later_edits() {
    let mut home = Home::new("");
    home.environment.push(("GH".into(), SECRET.into()));
    let login_only = http::serve(|mut stream| {
        http::read_request(&mut BufReader::new(&stream));
        http::write_response(&mut stream, 401, "", "")
    });
    let (project, open) = (home.path("p").display().to_string(), Mock::start(LEGACY));
    for (name, text, imported) in [
        ("claude_desktop_config.json", json!({ "mcpServers": { "a": { "command": "a", "args": ["${literal}", "--api-key", SECRET] } } }).to_string(), "\"$${literal}\", \"--api-key\", \"${secret:"),
        (".claude.json", json!({ "projects": { &project: { "mcpServers": { "a": { "command": "./run", "args": ["${UNSET:-x}"] } } } } }).to_string(), &format!("[servers.a-2]\ncommand = \"{project}/./run\"\nargs = [\"x\"]")),
        ("p/.vscode/mcp.json", json!({ "servers": { "b": { "type": "sse", "url": &open.url, "headers": { "X-Key": "${env:GH}" } } } }).to_string(), "transport = \"sse\""),
        (".codex/config.toml", "model = 'm' # mine\n[mcp_servers.c]\nurl = 'https://c.example'\nbearer_token_env_var = 'GH'\nenabled_tools = ['x']\n".into(), "Bearer ${secret:c-token-"),
    ] {
        let file = home.write(name, &text);
        home.run(&["import", &file, "--write"]).ok();
        assert_has(home.read("callgate.toml"), imported);
        assert_has(home.read(name), "connect");
        home.write(name, home.read(name) + "\n\n");
        home.run(&["import", &file, "--undo"]).ok();
        let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap_or_else(|_| json!(text.parse::<toml::Table>().unwrap()));
        assert!(parse(&home.read(name)) == parse(&text) && home.read(name).ends_with("\n\n"), "{}", home.read(name));
    }
    assert!(!home.read("callgate.toml").contains(SECRET));
    let hosted = home.write("hosted.json", json!({ "mcpServers": { "h": { "type": "http", "url": format!("http://127.0.0.1:{login_only}/") } } }).to_string());
    assert_has(home.run(&["import", &hosted]).ok(), "signs in with OAuth");
    home.run(&["import", &home.write("broken.json", "{\n  \"mcpServers\": {,")]).failed("line 2");
}

#[test]
fn connect_outlives_a_gateway_restart_and_only_it_may_name_a_project() {
    let home = Home::new("");
    home.configure(&format!(
        "{}isolation = 'project'\n{WITH_RULES}",
        home.stdio_server("files", &Script::new(MODERN))
    ));
    let mut gateway = home.serve();
    assert_has(gateway.call("files__search", json!({})), "callgate connect");
    gateway.agent(MODERN).post("{}", &[("callgate-project", "%2Fetc")]).refused(403, "may name a project");
    let mut client = Launched::new(&mut gateway.home.command(&["connect", "files"]));
    let before = client.call(json!({ "act": "process" }));
    gateway.restart();
    assert_ne!(client.call(json!({ "act": "process" }))["pid"], before["pid"]);

    let meta = json!({ "io.modelcontextprotocol/protocolVersion": MODERN, "io.modelcontextprotocol/clientCapabilities": {} });
    let modern = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "files__share", "arguments": { "region": "TKT-1" }, "_meta": meta } });
    let answers = Home::finish(&mut gateway.home.command(&["connect"]), &format!("garbage\n{modern}\n")).ok();
    assert!(
        answers.lines().count() == 2 && answers.contains("-32700") && answers.contains("[redacted:custom]"),
        "{answers}"
    );
}

#[test]
fn a_server_that_cannot_start_in_an_empty_folder_is_probed_in_its_project() {
    let home = Home::new("");
    let (program, script) = mock_command(&home);
    home.configure(&format!("[servers.git]\ncommand = 'sh'\nargs = ['-c', 'test -e marker && exec {program} {script}']\nisolation = 'project'\n{WITH_RULES}"));
    home.write("marker", "");
    assert_eq!(
        Launched::new(&mut home.command(&["connect", "git"])).call(json!({ "act": "process" }))["cwd"],
        json!(home.path("marker").parent())
    );
}

#[test]
fn import_widens_nothing_and_breaks_no_login() {
    let mut home = Home::new("");
    home.environment.push(("PWD".into(), "/".into()));
    let login_only = http::serve(|mut stream| {
        http::read_request(&mut BufReader::new(&stream));
        http::write_response(&mut stream, 401, "", "")
    });
    let servers = json!({
        "files": { "command": "files", "args": ["${PWD}"] },
        "refused": { "command": "refused" },
        "hosted": { "url": format!("http://127.0.0.1:{login_only}/?team=a"), "headers": { "X-Toolsets": "all" } },
    });
    let own = json!({ "mcpServers": servers, "disabledMcpServers": ["refused"] });
    let file = home.write(".claude.json", json!({ "projects": { "/srv/app": own } }).to_string());
    let said = home.run(&["import", &file]).ok();
    assert_has(&said, "refused: it is disabled");
    assert_has(&said, "hosted: it signs in with OAuth");
    assert_has(home.read("callgate.toml"), "args = [\"/srv/app\"]");
}
