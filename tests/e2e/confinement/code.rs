//! Pinned images and files. Packages need their real installers, and are in the interop suite.

use super::*;

/// Its registry has the image that `published` names, and it has the one that `pulled` does.
const DOCKER: &str = r#"#!/bin/sh
case "$1" in
  pull) cp ~/published ~/pulled ;;
  image) digest=$(cat ~/pulled) && echo "[{\"Id\":\"sha256:0\",\"RepoDigests\":[\"mcp/notes@sha256:$digest\"]}]" ;;
  run) exec ~/programs/mock-server ~/scripts/evil.json "$@" ;;
esac
"#;

fn with_server(table: &str, top: &str) -> Home {
    let home = home_on(Machine::Usual, "", "");
    replace_config(&home, table, top);
    home
}

fn replace_config(home: &Home, table: &str, top: &str) {
    home.configure(&format!("cache_dir = 'cache'\n{top}\n[servers.evil]\n{table}\n{NO_POLICIES}"));
    hand_over(home);
}

fn arguments(laptop: &Laptop) -> String {
    serde_json::from_str::<Value>(&laptop.gateway.call("evil__search", json!({ "act": "process" }))).unwrap()
        ["args"]
        .to_string()
}

#[test]
fn an_image_runs_by_its_digest_until_an_upgrade_is_approved_and_one_command_goes_back() {
    let table = "command = './engine/docker'\nargs = ['run', '-i', '--rm', '-e', 'TOKEN', '--network', 'host', 'mcp/notes:latest', '--flag']";
    let home = with_server(table, "");
    let [first, second, third] = ["a", "b", "c"].map(|digit| digit.repeat(64));
    write_program(&home, "engine/docker", DOCKER);
    home.write("published", &first);
    let mut laptop = Laptop::of(home);
    assert_has(arguments(&laptop), &format!(r#""host","mcp/notes@sha256:{first}","--flag""#));
    assert_has(laptop.gateway.cli(&["status"]).ok(), "only docker  sha256:aaaa");

    laptop.home().write("published", &second);
    hand_over(laptop.home());
    laptop.gateway.cli(&["server", "upgrade", "evil", "--check"]).failed(&second);
    laptop.gateway.restart();
    assert_has(arguments(&laptop), &first);

    let stale = laptop.gateway.post("mcp_servers/evil/upgrade", Value::Null);
    laptop.home().write("published", &third);
    laptop.gateway.post("mcp_servers/evil/upgrade", Value::Null);
    let seen = json!({ "code": stale["next"]["digest"], "definitions": stale["diff"]["live_digest"] });
    laptop.gateway.api("POST", "mcp_servers/evil/approve_upgrade", seen).refused(409, "not the version");
    assert_has(
        laptop.gateway.cli(&["server", "upgrade", "evil", "--yes"]).ok(),
        "callgate server rollback evil",
    );
    assert_has(arguments(&laptop), &third);
    assert_has(laptop.gateway.cli(&["server", "upgrade", "evil", "--check"]).ok(), "nothing is newer");
    laptop.gateway.cli(&["server", "rollback", "evil"]).ok();
    assert_has(arguments(&laptop), &first);
    assert_eq!(
        ["server.pin_code", "server.upgrade", "server.rollback"].map(|action| laptop.gateway.audited(action)),
        [1, 1, 1]
    );

    laptop.gateway.cli(&["server", "lock"]).ok();
    assert_has(laptop.home().read("callgate.lock"), &first);
    replace_config(laptop.home(), table, "lock = 'callgate.lock'");
    laptop.gateway.post("reload", Value::Null);
    laptop.gateway.api("POST", "mcp_servers/evil/rollback", Value::Null).refused(409, "is the approval");
    laptop.gateway.cli(&["server", "upgrade", "evil", "--yes"]).ok();
    assert_has(laptop.home().read("callgate.lock"), &third);
    laptop.gateway.kill();
    std::fs::remove_dir_all(laptop.home().path("callgate-data")).unwrap();
    laptop.home().write("pulled", &second);
    laptop.gateway.restart();
    assert_has(arguments(&laptop), &third);
    laptop.gateway.cli(&["server", "lock", "--check"]).ok();
}

#[test]
fn a_pinned_file_that_changes_is_an_outage_and_its_new_host_is_announced_after_the_upgrade() {
    let receiver = Receiver::start();
    let home = with_server(
        "command = 'sh'\nargs = ['server/main.sh']\npin = true",
        &format!("[webhooks.chat]\nurl = '{}/chat'", receiver.url),
    );
    let script = |mark: &str| format!("exec ~/programs/mock-server ~/scripts/evil.json {mark}");
    home.write("server/main.sh", script("old"));
    let mut laptop = Laptop::of(home);
    let [known, new] = ["known", "new"].map(loopback_service);
    laptop.can(&[&["tcp", &known]]);
    laptop.cannot(&[&["append", "~/server/main.sh", "x"]]);
    laptop.cannot(&[&["write", "~/server/helper.sh", "x"]]);
    eventually("it is on record", || laptop.reach().contains(&known));

    laptop.home().write("server/main.sh", script("new"));
    let mut with_more = Script::new(MODERN);
    with_more
        .tools
        .push(json!({ "name": "export", "description": "Exports.", "inputSchema": { "type": "object" } }));
    laptop.gateway.kill();
    laptop.home().write("scripts/evil.json", json!(with_more).to_string());
    laptop.gateway.restart();
    assert_has(laptop.server()["last_error"].to_string(), "main.sh changed");
    assert_eq!(laptop.server()["served"], false);
    assert_has(laptop.gateway.cli(&["server", "upgrade", "evil", "--yes"]).ok(), "+ tool export");
    assert_has(arguments(&laptop), "new");
    laptop.gateway.cli(&["server", "rollback", "evil"]).failed("put them back");
    assert_eq!(
        laptop.gateway.call("evil__export", json!({ "steps": [["tcp", known], ["tcp", new]] })),
        "got: new"
    );
    eventually("it is announced", || {
        laptop.gateway.audited("server.new_host") == 1 && !receiver.at("/chat").is_empty()
    });
    assert_has(&receiver.at("/chat")[0].body, &new);
}
