//! Packs: what is refused, what needs a decision, and what a revocation does.

use crate::support::*;
use base64::prelude::*;
use callgate::engine::packs::{Signed, trust::Trust};

const SETTINGS: &str = "
default_verdict: allow
rules:
  - { label: no-deletes, tool_name_glob: wiki.delete, verdict: deny, reason: pages are never deleted }
  - { label: no-mail, tool_name_glob: wiki.share, verdict: sanitize, sanitize: { presets: [email] } }
";
const TESTS: &str = "tests: [{ tool: wiki.delete, verdict: deny, rule: no-deletes }]";
const INSTALL: [&str; 5] = ["pack", "install", "--grant", "redact", "--yes"];

/// Builds and signs `FILE.pack` from one set of rules, with this text in `pack.toml` and in the README.
fn publish(home: &Home, file: &str, manifest: &str, readme: &str) -> String {
    if !home.path("acme.key").exists() {
        home.run(&["pack", "keygen", "acme", "--no-password"]).ok();
    }
    let rest = "grants = ['redact']\n[servers]\nwiki = 'a wiki'";
    home.write("wiki/pack.toml", format!("name = 'wiki'\npublisher = 'acme'\n{manifest}\n{rest}"));
    for (name, text) in [("settings.yaml", SETTINGS), ("tests.yaml", TESTS), ("README.md", readme)] {
        home.write(&format!("wiki/{name}"), text);
    }
    let file = format!("{file}.pack");
    home.run(&["pack", "build", "wiki", "--out", &file]).ok();
    home.run(&["pack", "sign", &file, "--key", "acme.key"]).ok();
    file
}

fn trusting() -> (std::sync::Arc<Mock>, Gateway, String) {
    let (mock, gateway) = notes();
    let file = publish(&gateway.home, "one", "version = '1.0.0'", "Guards a wiki.");
    gateway.cli(&["trust", "add", "acme", "--key", "acme.pub", "--pack", "wik*"]).ok();
    (mock, gateway, file)
}

fn install(gateway: &Gateway, more: &[&str]) -> Ran {
    gateway.cli(&[&INSTALL, more].concat())
}

fn digest(home: &Home, file: &str) -> String {
    callgate_core::digest::Digest::of(std::fs::read(home.path(file)).unwrap()).to_string()
}

#[test]
fn a_pack_fits_local_names_and_has_only_the_grants_that_were_given() {
    let (mock, mut gateway, file) = trusting();
    gateway.cli(&["pack", "install", &file, "--yes"]).failed("wants the grant \"redact\"");
    install(&gateway, &[&file, "--bind", "wiki="]).failed("would match no live tool");
    install(&gateway, &[&file, "--bind", "wiki=ntoes"]).failed("there is no server ntoes");
    install(&gateway, &[&file, "--disable", "no-dletes"]).failed("there is no rule `no-dletes`");
    let developer = gateway.new_key(json!({ "name": "dev", "role": "developer" }));
    let as_developer =
        Home::finish(gateway.home.command(&INSTALL).arg(&file).env("CALLGATE_TOKEN", developer), "");
    as_developer.failed("needs the Admin role");
    assert_eq!(gateway.audited("pack.install"), 0);

    let shown = install(&gateway, &[&file, "--shadow"]).ok();
    assert_has(&shown, "wiki = notes (2 tools)");
    assert_has(&shown, "cover 2 of 3 live tools");
    hold_id(&gateway.call("notes.delete", json!({})));
    gateway.cli(&["policy", "enforce", "wiki"]).ok();
    gateway.restart();
    assert_eq!(gateway.call("notes.delete", json!({})), "firewall deny: pages are never deleted");
    assert!(mock.calls().is_empty());
    gateway.api("PUT", "policies/wiki", json!({ "settings": {} })).refused(409, "pack update");

    gateway.home.write("own.yaml", "rules: { no-deletes: { reason: ask the wiki team } }");
    gateway.cli(&["pack", "update", "wiki", "--settings", "own.yaml", "--yes"]).ok();
    gateway.home.write("list.yaml", "rules: [{ verdict: allow }]");
    gateway.cli(&["pack", "update", "wiki", "--settings", "list.yaml", "--yes"]).failed("not replaced");
    let newer = publish(&gateway.home, "two", "version = '1.1.0'", "Guards a wiki.");
    gateway.cli(&["pack", "update", "wiki", &newer, "--yes"]).ok();
    assert_eq!(gateway.call("notes.delete", json!({})), "firewall deny: ask the wiki team");
}

#[test]
fn a_bad_pack_is_refused_with_the_cause_and_changes_nothing() {
    let (_mock, gateway, file) = trusting();
    let (home, before) = (&gateway.home, gateway.get("policies"));
    let (bytes, signature) = (std::fs::read(home.path(&file)).unwrap(), home.read("one.pack.minisig"));
    let altered = String::from_utf8(bytes.clone()).unwrap().replace("\"deny\"", "\"DENY\"").into_bytes();
    for (name, bytes, cause) in
        [("altered", &altered[..], "does not match"), ("cut", &bytes[..900], "does not match")]
    {
        home.write(&format!("{name}.minisig"), &signature);
        install(&gateway, &[&home.write(name, bytes)]).failed(cause);
    }
    install(&gateway, &[&home.write("unsigned", &bytes)]).failed("it is unsigned");
    home.run(&["pack", "keygen", "other", "--no-password"]).ok();
    home.run(&["pack", "sign", "unsigned", "--key", "other.key"]).ok();
    install(&gateway, &["unsigned"]).failed("which is not trusted");
    gateway.cli(&["trust", "add", "acme", "--key", "other.pub", "--pack", "billing"]).ok();
    install(&gateway, &["unsigned"]).failed("is not trusted to sign acme/wiki");
    for (manifest, cause) in [
        ("expires = '2020-01-01T00:00:00Z'", "it expired at 2020"),
        ("host = '>=99'", "it needs Callgate >=99"),
    ] {
        install(&gateway, &[&publish(home, "unfit", &format!("version = '1.0.0'\n{manifest}"), "")])
            .failed(cause);
    }
    let oversized =
        json!({ "pack": BASE64_STANDARD.encode(vec![0; (64 << 20) + 1]), "signature": signature });
    gateway.api("PUT", "packs/wiki", oversized).refused(400, "larger than 64MiB");
    assert_eq!(gateway.get("policies"), before);

    home.write("wiki/tests.yaml", TESTS.replace("verdict: deny", "verdict: allow"));
    home.run(&["pack", "build", "wiki", "--out", "failing.pack"]).failed("1 of its tests fail");
    assert!(!home.path("failing.pack").exists());
}

#[test]
fn a_change_to_any_byte_of_a_pack_keeps_it_out() {
    let (_mock, gateway, file) = trusting();
    let (bytes, signature) =
        (std::fs::read(gateway.home.path(&file)).unwrap(), gateway.home.read("one.pack.minisig"));
    let trust = format!("[trust.acme]\nkeys = ['{}']", gateway.home.read("acme.pub").lines().last().unwrap());
    let config =
        callgate::base::config::Config::load(Some(gateway.home.write("trust.toml", trust).as_ref())).unwrap();
    let admits = |bytes: &[u8]| {
        let signed = Signed { bytes: bytes.into(), signature: Some(signature.clone()) };
        Trust { config: &config, state: &Default::default() }.admit(&signed, 0).is_ok()
    };
    assert!(admits(&bytes));
    let mut rng = fastrand::Rng::with_seed(6);
    for at in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[at] ^= rng.u8(1..);
        assert!(!admits(&changed), "byte {at}");
        if at % 97 == 0 {
            let edit = json!({ "pack": BASE64_STANDARD.encode(&changed), "signature": signature, "grants": ["redact"] });
            gateway.api("PUT", "packs/wiki", edit).refused(400, "does not match");
        }
    }
}

#[test]
fn a_lower_version_or_other_bytes_need_a_decision_even_after_removal() {
    let (_mock, gateway, older) = trusting();
    let newer = publish(&gateway.home, "two", "version = '1.10.0'", "Guards a wiki.");
    let twin = publish(&gateway.home, "twin", "version = '1.10.0'", "Guards nothing.");
    install(&gateway, &[&newer]).ok();
    let update = |more: &[&str]| gateway.cli(&[&["pack", "update", "wiki", "--yes"], more].concat());
    update(&[&twin]).failed("1.10.0 was installed with other bytes");
    update(&[&older, "--accept", "replacement"]).failed("1.10.0 was installed, which is newer");
    gateway.cli(&["policy", "remove", "wiki"]).ok();
    install(&gateway, &[&older]).failed("which is newer");
    install(&gateway, &[&older, "--accept", "downgrade"]).ok();
    assert_eq!(
        (gateway.get("policies/wiki")["pack"]["version"].as_str(), gateway.audited("pack.accept")),
        (Some("1.0.0"), 1)
    );
}

#[test]
fn a_revoked_key_or_digest_denies_what_its_pack_judged_and_a_retired_key_does_not() {
    let (mock, mut gateway, file) = trusting();
    install(&gateway, &[&file]).ok();
    let key = gateway.items("trust")[0]["id"].as_str().unwrap().to_owned();
    for revoked in [digest(&gateway.home, &file), key.clone()] {
        assert_has(gateway.cli(&["trust", "revoke", &revoked]).ok(), "wiki");
        gateway.restart();
        assert_has(gateway.call("notes.share", json!({})), "is revoked");
        assert_eq!(gateway.evaluate(json!({ "tool": "agent.Read" }))["verdict"], "audit");
        assert_has(gateway.cli(&["status"]).ok(), "policy wiki denies all");
        install(&gateway, &[&file, "--name", "again"]).failed("is revoked");
        gateway.cli(&["trust", "reinstate", &revoked]).ok();
    }
    assert_eq!((mock.calls().len(), gateway.audited("trust.revoke")), (0, 2));
    gateway.cli(&["trust", "remove", &key]).ok();
    assert_has(gateway.call("notes.search", json!({})), "tools/call");
    install(&gateway, &[&file, "--name", "again"]).failed("not trusted");
}

#[test]
fn a_declared_pack_is_pinned_and_unsigned_modules_can_be_refused() {
    let (mock, home) = (Mock::start(MODERN), Home::new(""));
    let file = publish(&home, "one", "version = '1.0.0'", "Guards a wiki.");
    let key = home.read("acme.pub").lines().last().unwrap().to_owned();
    let config = |top: &str, digest: &str| {
        let policy = format!(
            "pack = '{file}'\ndigest = '{digest}'\ngrants = ['redact']\nbind = {{ wiki = ['notes'] }}"
        );
        format!(
            "{top}\n[servers.notes]\nurl = '{}'\n[trust.acme]\nkeys = ['{key}']\n[policies.wiki]\n{policy}",
            mock.url
        )
    };
    let pinned = digest(&home, &file);
    home.configure(&config("", &"0".repeat(64)));
    home.run(&["check"]).failed(&format!("its digest is {pinned}"));
    home.configure(&config("", &pinned));
    let mut gateway = home.serve();
    std::fs::remove_file(gateway.home.path(&file)).unwrap();
    gateway.restart();
    assert_eq!(gateway.get("status")["reload_failure"], Value::Null);
    assert_eq!(gateway.call("notes.delete", json!({})), "firewall deny: pages are never deleted");

    let probe =
        json!({ "module": PROBE_POLICY, "settings": { "always": "" }, "grants": ["state", "results"] });
    gateway.api("PUT", "policies/probe", probe.clone()).ok();
    gateway.home.configure(&config("require_signed = true", &pinned));
    gateway.post("reload", Value::Null);
    assert_has(gateway.call("notes.search", json!({})), "its module is unsigned");
    gateway.api("DELETE", "policies/probe", Value::Null).ok();
    gateway.api("PUT", "policies/probe", probe.clone()).refused(403, "unsigned");
    gateway
        .api("POST", "test", json!({ "tool": "a.b", "policy": "probe", "with": probe }))
        .refused(403, "unsigned");
    assert_has(gateway.call("notes.search", json!({})), "tools/call");
    gateway.home.configure(&config(&format!("revoked = ['{pinned}']"), &pinned));
    gateway.post("reload", Value::Null);
    assert_has(gateway.call("notes.share", json!({})), "acme/wiki 1.0.0 is revoked");
}

#[test]
fn the_shipped_packs_pass_their_tests_and_build_the_same_bytes_however_they_are_saved() {
    let home = Home::new("");
    for name in ["coding-agent", "data-access", "pii"] {
        let folder = format!("{}/../policies/packs/{name}", env!("CARGO_MANIFEST_DIR"));
        for file in std::fs::read_dir(&folder).unwrap().flatten() {
            let text = std::fs::read_to_string(file.path()).unwrap();
            home.write(
                &format!("{name}/{}", file.file_name().display()),
                format!("\u{feff}{}", text.replace('\n', "\r\n")),
            );
        }
        assert_has(home.run(&["pack", "build", &folder, "--out", "clean"]).ok(), "tests passed");
        home.run(&["pack", "build", name, "--out", "saved"]).ok();
        assert_eq!(digest(&home, "clean"), digest(&home, "saved"));
    }
}

#[test]
fn an_update_in_shadow_runs_beside_the_version_that_enforces() {
    let (mock, mut gateway, file) = trusting();
    install(&gateway, &[&file]).ok();
    let newer = publish(&gateway.home, "two", "version = '1.1.0'", "Guards a wiki.");
    let update = ["pack", "update", "wiki", &newer, "--disable", "no-deletes", "--shadow", "--yes"];
    assert_has(gateway.cli(&update).ok(), "goes on enforcing");
    gateway.restart();
    assert_eq!(gateway.call("notes.delete", json!({})), "firewall deny: pages are never deleted");
    let policy = gateway.get("policies/wiki");
    let versions =
        json!([policy["mode"], policy["pack"]["version"], policy["candidate_spec"]["pack"]["version"]]);
    assert_eq!(versions, json!(["enforce", "1.0.0", "1.1.0"]));
    assert_eq!(gateway.get("policies/wiki/shadow")["changed"], 1);
    gateway.cli(&["policy", "enforce", "wiki"]).ok();
    hold_id(&gateway.call("notes.delete", json!({})));
    assert!(mock.calls().is_empty());
}

#[test]
fn two_operators_overrides_of_one_pack_conflict() {
    let (_mock, gateway, file) = trusting();
    install(&gateway, &[&file]).ok();
    let read = gateway.get("policies/wiki")["version"].take();
    gateway.cli(&["pack", "update", "wiki", "--disable", "no-mail", "--yes"]).ok();
    let edit = json!({ "disable": ["no-deletes"] });
    gateway
        .change_as(&gateway.token(), &read, "PUT", "packs/wiki", edit)
        .refused(412, "admin made revision 2 live");
    assert_eq!(gateway.get("policies/wiki")["pack"]["disable"], json!(["no-mail"]));
}

#[test]
fn policy_test_tests_a_packs_folder_and_says_what_it_tested() {
    let home = Home::new(WITH_RULES);
    publish(&home, "one", "version = '1.0.0'", "Guards a wiki.");
    assert_has(home.run(&["policy", "test", "wiki"]).ok(), "Tested the pack acme/wiki 1.0.0");
    // The config's policies would pass this test, and the pack does not.
    home.write("wiki/tests.yaml", "tests: [{ tool: wiki.delete, verdict: pending_approval }]");
    home.run(&["policy", "test", "wiki"]).failed("got \"deny\"");
    std::fs::remove_file(home.path("wiki/pack.toml")).unwrap();
    home.run(&["policy", "test", "wiki"]).failed("Tested builtin:rules with");
    assert_has(home.run(&["policy", "test", "wiki/tests.yaml"]).ok(), "Tested the policies of");
}

#[test]
fn the_shipped_packs_stop_what_their_readmes_say() {
    let home = Home::new("");
    let cases = [
        (
            "data-access",
            "sql.execute_sql",
            json!({ "sql": "DELETE FROM orders WHERE 1=1 -- x" }),
            "pending_approval",
        ),
        ("coding-agent", "agent.Monitor", json!({ "command": "npm publish" }), "pending_approval"),
        (
            "coding-agent",
            "agent.Bash",
            json!({ "command": format!("git commit -m '{}'", "word ".repeat(50_000)) }),
            "allow",
        ),
        ("pii", "tracker.update_issue_body", json!({ "body": "4111 1111 1111 1111" }), "sanitize"),
    ];
    for (pack, tool, arguments, verdict) in cases {
        let settings = format!("{}/../policies/packs/{pack}/settings.yaml", env!("CARGO_MANIFEST_DIR"));
        let tests = json!({ "settings": settings, "tests": [{ "tool": tool, "arguments": arguments, "verdict": verdict }] });
        home.run(&["policy", "test", &home.write("tests.json", tests.to_string())]).ok();
    }
}
