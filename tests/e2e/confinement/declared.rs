//! A sandbox that names all that its server gets.

use super::*;

const OWN_SCRIPT: &str = "'~/scripts'";

fn planted(machine: Machine, own: &str) -> Laptop {
    let home = home_on(machine, "", own);
    for name in ["docs/guide.txt", "work/.git/config", "private/diary.txt", ".ssh/id_ed25519"] {
        home.write(name, SECRET);
    }
    Laptop::of(home)
}

#[test]
fn it_gets_what_is_named_its_code_and_a_private_tmp() {
    let (near, other) = (loopback_service("near"), loopback_service("other"));
    let declared =
        format!("sandbox = {{ read = [{OWN_SCRIPT}, 'docs'], write = ['~/work'], network = ['{near}'] }}");
    let scopes = format!(
        "filesystem = {{ read = [{OWN_SCRIPT}, 'docs/**'], write = ['~/work/*'] }}, network = ['{near}']"
    );
    let by_manifest = format!("sandbox = 'manifest'\nmanifest = {{ scopes = {{ {scopes} }} }}");
    for (machine, own) in
        [(Machine::Usual, &declared), (Machine::NoNamespaces, &declared), (Machine::Container, &declared)]
    {
        let laptop = planted(machine, own);
        assert_eq!(laptop.can(&[&["read", "~/docs/guide.txt"]]), SECRET);
        laptop.can(&[
            &["mkdir", "~/work/a"],
            &["write", "~/work/a/b", "x"],
            &["rename", "~/work/a", "~/work/c"],
        ]);
        assert_eq!(laptop.home().read("work/c/b"), "x");
        assert_eq!(laptop.can(&[&["tcp", &near]]), "near");
        let temporary = laptop.can(&[&["shell", "name=$(mktemp) && echo x > $name && printf $name"]]);
        assert_eq!(Path::new(&temporary).exists(), !machine.has_namespaces());
        let refused: [&[&str]; 9] = [
            &["shell", "cd $TMPDIR && mkdir -p a/.git && echo x > a/.git/config && mv a ~/work/planted"],
            &["write", "~/docs/guide.txt", "x"],
            &["write", "~/work/.git/config", "x"],
            &["write", "~/new.txt", "x"],
            &["read", "~/private/diary.txt"],
            &["list", "~/private"],
            &["read", "~/.ssh/id_ed25519"],
            &["tcp", &other],
            &["shell", "ln -s ~/private/diary.txt ~/work/link && cat ~/work/link"],
        ];
        refused.iter().for_each(|step| laptop.cannot(&[step]));
        assert_eq!(laptop.home().read("work/planted/.git/config"), "");
        eventually("the refusals are on record", || {
            laptop.reach().contains(&format!(r#"network = ["{near}", "{other}"]"#))
        });
        assert_has(laptop.reach(), r#""docs", "~/private/diary.txt"]"#);
    }
    let laptop = planted(Machine::Usual, &by_manifest);
    let digest = laptop.gateway.get("skills/evil")["digest"].clone();
    laptop.gateway.api("POST", "skills/evil/approve", json!({ "digest": digest }));
    laptop.can(&[&["read", "~/docs/guide.txt"], &["write", "~/work/a", "x"], &["tcp", &near]]);
    laptop.cannot(&[&["read", "~/private/diary.txt"]]);
    laptop.cannot(&[&["tcp", &other]]);
}

#[test]
fn a_wide_grant_lifts_nothing_that_is_guarded_within_it() {
    for machine in [Machine::Usual, Machine::NoNamespaces] {
        let laptop = planted(machine, "sandbox = { write = ['~/'] }");
        laptop.can(&[&["read", "~/private/diary.txt"], &["write", "~/new.txt", "x"]]);
        for name in [".ssh/id_ed25519", "callgate-data/admin.token", "callgate.toml"] {
            laptop.cannot(&[&["read", &format!("~/{name}")]]);
        }
        laptop.cannot(&[&["write", "~/.bashrc", "x"]]);
    }
}

#[test]
fn a_bad_sandbox_keeps_its_own_server_down_with_the_cause() {
    let mock = Mock::start(MODERN);
    let with_notes = |own: &str| format!("{own}\n[servers.notes]\nurl = '{}'", mock.url);
    let laptop = planted(Machine::NoNamespaces, &with_notes(""));
    for (sandbox, cause) in [
        ("{ read = ['~/nowhere'] }", "nowhere, which does not exist"),
        ("{ allow = ['~/callgate-data'] }", "is the gateway's own and cannot be granted"),
        ("{ allow = ['~/nowhere'] }", "nowhere, which does not exist"),
        ("{ read = [''] }", "a path is empty"),
        ("'manifest'", "it has no manifest with `scopes`"),
        ("{ network = ['https://api.example/v1'] }", "`https://api.example/v1` is not a host"),
        ("{ network = ['api.example'] }", "it takes them to limit a server to api.example"),
    ] {
        laptop.reconfigure("", &with_notes(&format!("sandbox = {sandbox}")));
        assert_has(laptop.server()["last_error"].as_str().unwrap(), cause);
        assert_eq!(laptop.server()["served"], false);
        assert_eq!(laptop.gateway.get("mcp_servers/notes")["served"], true);
    }
    configure(laptop.home(), "", "sandbox = { reed = [] }");
    laptop.home().run(&["check", "--offline"]).failed("reed");
}

#[test]
fn confine_proposes_what_was_used_and_not_what_was_refused() {
    let (near, other) = (loopback_service("near"), loopback_service("other"));
    for machine in [Machine::Usual, Machine::NoNamespaces] {
        let laptop = planted(machine, "# A comment that stays.");
        let work: [&[&str]; 5] = [
            &["read", "~/docs/guide.txt"],
            &["mkdir", "~/.cache/tool"],
            &["write", "~/.cache/tool/state", "x"],
            &["shell", "name=$(mktemp) && rm $name"],
            &["tcp", &near],
        ];
        laptop.can(&work);
        laptop.cannot(&[&["read", "~/.ssh/id_ed25519"]]);
        eventually("it is on record", || laptop.reach().contains("id_ed25519"));
        let before = laptop.home().read("callgate.toml");
        let proposal = laptop.gateway.cli(&["server", "confine", "evil"]).ok();
        assert_has(
            &proposal,
            &format!(
                r#"sandbox = {{ read = ["~/docs", "~/scripts"], write = ["~/.cache/tool", "~/scripts/evil.json"], network = ["{near}"] }}"#
            ),
        );
        assert_eq!(laptop.home().read("callgate.toml"), before);
        laptop.gateway.cli(&["server", "confine", "evil", "--yes"]).ok();
        assert_has(laptop.home().read("callgate.toml"), "# A comment that stays.");
        laptop.gateway.probe("evil");
        laptop.can(&work);
        laptop.cannot(&[&["read", "~/private/diary.txt"]]);
        laptop.cannot(&[&["tcp", &other]]);
        assert_has(laptop.gateway.cli(&["server", "confine", "evil"]).ok(), "The config has that already.");
    }
}

#[test]
fn each_project_gets_its_own_folder_and_a_caller_with_none_gets_no_folder() {
    let laptop =
        planted(Machine::Usual, &format!("sandbox = {{ read = [{OWN_SCRIPT}], write = ['${{project}}'] }}"));
    let write_from = |project: &str, folder: &str| {
        let mut client = Launched::new(
            laptop.home().command(&["connect", "evil"]).current_dir(laptop.home().path(project)),
        );
        let steps = json!([["write", laptop.home().path(folder).join("new"), "x"]]);
        text_of(&client.rpc("tools/call", json!({ "name": "search", "arguments": { "steps": steps } })))
    };
    assert_eq!(write_from("work", "work"), "got: ");
    assert_eq!(write_from("docs", "docs"), "got: ");
    assert_has(write_from("docs", "work"), "refused");
    laptop.cannot(&[&["write", "~/work/new", "x"]]);
}

#[test]
fn a_database_is_granted_with_the_files_beside_it_and_confine_keeps_a_tables_comments() {
    for machine in [Machine::Usual, Machine::NoNamespaces] {
        let laptop = planted(machine, "# Above.\n[servers.evil.sandbox] # Beside.\nallow = ['~/.zshrc']");
        let work: [&[&str]; 3] = [
            &["write", "~/a.db", "x"],
            &["write", "~/a.db-wal", "x"],
            &["shell", "touch ~/a.db-journal && rm ~/a.db-journal"],
        ];
        laptop.can(&work);
        laptop.can(&[&["write", "~/.zshrc", "granted before it was there"]]);
        eventually("it is on record", || laptop.reach().contains("a.db-journal"));
        laptop.gateway.cli(&["server", "confine", "evil", "--yes"]).ok();
        let config = laptop.home().read("callgate.toml");
        assert_has(&config, "# Above.\n# Beside.\nsandbox = {");
        assert_has(&config, r#"write = ["~/a.db", "~/scripts/evil.json"]"#);
        laptop.gateway.probe("evil");
        laptop.can(&work);
        laptop.can(&[&["shell", "rm ~/a.db-wal"]]);
        laptop.cannot(&[&["write", "~/b.db-wal", "x"]]);
        laptop.cannot(&[&["write", "~/private/diary.txt", "x"]]);
        laptop.cannot(&[&["read", "~/callgate-data/admin.token"]]);
    }
}

#[test]
fn a_database_whose_log_would_land_in_the_private_tmp_is_not_granted() {
    let database = tempfile::Builder::new().suffix(".db").tempfile_in("/tmp").unwrap();
    let own = format!("sandbox = {{ read = [{OWN_SCRIPT}], write = [{:?}] }}", database.path());
    let gateway = home_on(Machine::Usual, "", &own).serve();
    eventually("the cause is shown", || {
        gateway.get("mcp_servers/evil").to_string().contains("move it into a folder")
    });
}
