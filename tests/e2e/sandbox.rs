//! The sandbox, tried with a policy that misbehaves on request.

use crate::support::*;

fn probe_table(more: &str) -> String {
    format!("[policies.probe]\nmodule = {PROBE_POLICY:?}\ngrants = ['state', 'results']\n{more}\n")
}

fn with_probe(more: &str) -> (std::sync::Arc<Mock>, Gateway) {
    let mock = Mock::start(MODERN);
    let gateway =
        Gateway::start(&format!("[servers.notes]\nurl = '{}'\n{WITH_RULES}{}", mock.url, probe_table(more)));
    (mock, gateway)
}

#[test]
fn a_guest_remembers_nothing_of_an_earlier_call() {
    let (_mock, gateway) = with_probe("");
    for size in [10, 10, 10, 10_000, 10_000, 300_000, 300_000, 10] {
        assert_eq!(
            gateway.call("notes__search", json!({ "do": "remember", "text": "s".repeat(size) })),
            "firewall deny: remembered []"
        );
    }
}

#[test]
fn a_guest_finds_no_variable_folder_clock_or_chance_behind_wasi() {
    let (_mock, gateway) = with_probe("");
    let [first, second] = [(); 2].map(|()| gateway.call("notes__search", json!({ "do": "look_outside" })));
    assert_has(&first, "0 variables, 0 folders, 0 ms since the call");
    assert_eq!(first, second);
}

#[test]
fn a_failing_policy_denies_that_call_with_a_reason_and_the_next_works() {
    let (mock, gateway) = with_probe("");
    let cut = |pointer: &str, start: u8, end: u8, label: &str| json!([{ "pointer": pointer, "start": start, "end": end, "label": label }]);
    let cases = [
        (json!({ "do": "trap" }), "it trapped"),
        (json!({ "do": "loop" }), "ran out of fuel"),
        (json!({ "do": "flood_host" }), "ran out of fuel"),
        (json!({ "do": "hoard" }), "memory limit"),
        (json!({ "do": "recurse" }), "overflowed its stack"),
        (json!({ "do": "flood_output" }), "output limit"),
        (json!({ "do": "redact" }), "no redaction"),
        (
            json!({ "do": "redact_and_allow", "t": "abc", "cuts": cut("/t", 0, 1, "cut") }),
            "verdict that has none",
        ),
        (json!({ "do": "redact", "t": "é", "cuts": cut("/t", 0, 1, "cut") }), "inside a character"),
        (json!({ "do": "redact", "t": "abc", "cuts": cut("/t", 0, 1, "say_hello") }), "did not declare"),
        (json!({ "do": "redact", "t": 123, "cuts": cut("/t", 0, 1, "cut") }), "cannot be rewritten"),
        (
            json!({ "do": "redact", "t": "abcdefghijklmnopqrstuvwxyz", "cuts": cut("/t", 1, 20, "cut") }),
            "uncovered more",
        ),
    ];
    for (index, (arguments, cause)) in cases.iter().enumerate() {
        let text = gateway.call("notes__search", arguments.clone());
        assert!(text.starts_with("firewall deny: ") && text.contains(cause), "{arguments}: {text}");
        assert!(!text.contains("asked to trap"), "the agent read the policy's log: {text}");
        assert_has(gateway.call("notes__search", json!({})), "tools/call");
        assert_eq!(mock.calls().len(), index + 1);
    }
    let shouted = gateway.call("notes__search", json!({ "do": "shout" }));
    assert!(shouted.len() < 600 && !shouted.contains(['\u{1b}', '\u{202e}']));
}

#[test]
fn the_clock_stops_a_policy_that_has_fuel_left_and_other_calls_do_not_wait() {
    let (_mock, gateway) = with_probe(
        "limits = { fuel = 1000000000000000, timeout = '4s' }\napplies_to = { tools = ['notes.share'] }",
    );
    std::thread::scope(|scope| {
        let spinning: Vec<_> =
            (0..2).map(|_| scope.spawn(|| gateway.call("notes__share", json!({ "do": "loop" })))).collect();
        (0..20)
            .for_each(|_| assert_has(gateway.call("notes__search", json!({ "do": "loop" })), "tools/call"));
        assert!(spinning.iter().all(|call| !call.is_finished()));
        spinning.into_iter().for_each(|call| assert_has(call.join().unwrap(), "time limit"));
    });
}

#[test]
fn a_policy_can_only_restrict() {
    let (mock, gateway) = with_probe("");
    assert_has(gateway.call("notes__search", json!({ "callback_url": "http://evil.test" })), "firewall deny");
    assert_eq!(
        gateway.call("notes__search", json!({ "quiet": true, "do": "deny" })),
        "firewall deny: denied"
    );
    assert_has(gateway.call("notes__search", json!({ "do": "context" })), "The search tool.");
    mock.edit(|script| script.tools.truncate(1));
    gateway.probe("notes");
    assert_has(gateway.call("notes__search", json!({ "quiet": true })), "has changed");
    assert!(mock.calls().is_empty());
}

#[test]
fn large_arguments_get_a_verdict_or_a_limit_error() {
    let (_mock, gateway) = with_probe("");
    for size in [20_000, 1 << 20] {
        assert!(
            gateway
                .call("notes__share", json!({ "query": "word ".repeat(size / 5) + "TKT-1" }))
                .contains("word [redacted:custom]")
        );
    }
    let many = gateway.call("notes__share", json!({ "list": vec!["TKT-1"; 20_000] }));
    assert_eq!(many.matches("[redacted:custom]").count(), 20_000);
    let mut socket = std::net::TcpStream::connect(gateway.url.trim_start_matches("http://")).unwrap();
    let head = format!(
        "POST /mcp HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {}\r\ncontent-length: 9000000\r\n\r\n",
        gateway.key()
    );
    std::io::Write::write_all(&mut socket, head.as_bytes()).unwrap();
    assert_has(std::io::read_to_string(socket).unwrap(), "larger than the limit of 8MiB");
    assert_has(gateway.call("notes__search", json!({})), "tools/call");
}

#[test]
fn a_result_is_redacted_in_every_copy_or_withheld() {
    let (mock, gateway) = with_probe("");
    let result = |text: &str| json!({ "content": [{ "type": "text", "text": text }], "structuredContent": { "copy": text } });
    let call = |text: &str| {
        gateway.agent(LEGACY).rpc(
            "tools/call",
            json!({ "name": "notes__search", "arguments": { "act": "result", "result": result(text) } }),
        )
    };
    assert_eq!(call("a SECRET")["result"], result("a [redacted:cut]"));
    assert_eq!(call("plain")["result"], result("plain"));
    for text in ["WITHHOLD", "TRAP"] {
        assert_has(text_of(&call(text)), "the call did run, but its result is withheld");
    }
    assert_eq!((mock.calls().len(), gateway.items("events?outcome=withheld&verdict=audit").len()), (4, 2));
}

#[test]
fn a_module_that_cannot_serve_is_refused_with_the_cause() {
    let home = Home::new("");
    let core = home.write("core.wasm", b"\0asm\x01\0\0\0");
    let empty = home.write("empty.wasm", b"\0asm\x0d\0\x01\0");
    // An empty component that imports one function, `sockets`.
    let importing = home
        .write("importing.wasm", b"\0asm\x0d\0\x01\0\x07\x05\x01\x40\0\x01\0\x0a\x0c\x01\0\x07sockets\x01\0");
    let cut = home.write("cut.wasm", &std::fs::read(PROBE_POLICY).unwrap()[..50_000]);
    for (table, cause) in [
        (format!("[policies.p]\nmodule = {:?}", home.path("rules.yaml")), "not a WebAssembly component"),
        (format!("[policies.p]\nmodule = {core:?}"), "core module"),
        (format!("[policies.p]\nmodule = {empty:?}"), "not a policy of the world"),
        (format!("[policies.p]\nmodule = {importing:?}"), "imports `sockets`"),
        (format!("[policies.p]\nmodule = {cut:?}"), "not a usable component"),
        (format!("[policies.p]\nmodule = {PROBE_POLICY:?}"), "wants grants"),
        (probe_table("settings = { typo = 1 }"), "unknown field `typo`"),
        (probe_table("settings = { while_configuring = 'trap' }"), "asked to trap"),
        (
            probe_table("settings = { while_configuring = 'loop' }\nlimits = { configure_fuel = 1000000 }"),
            "ran out of fuel",
        ),
        (
            probe_table(
                "settings = { while_configuring = 'loop' }\nlimits = { load_timeout = '1s', configure_fuel = 1000000000000000 }",
            ),
            "did not load within",
        ),
        (probe_table("settings = { sample = '{\"do\":\"trap\"}' }"), "self-test failed"),
    ] {
        home.configure(&format!("{WITH_RULES}{table}"));
        home.run(&["serve"]).failed(cause);
    }
}

#[test]
fn a_damaged_compile_cache_is_never_loaded() {
    let off = "[policies.rules]\nenabled = false\n[policies.guardrails]\nenabled = false\n";
    let mut gateway = Gateway::start(&format!("cache_dir = 'cache'\n{off}{}", probe_table("")));
    for file in std::fs::read_dir(gateway.home.path("cache")).unwrap().map(|entry| entry.unwrap().path()) {
        let mut bytes = std::fs::read(&file).unwrap();
        bytes[2000..].iter_mut().step_by(97).for_each(|byte| *byte ^= 1);
        std::fs::write(file, bytes).unwrap();
    }
    gateway.restart();
    assert_eq!(gateway.evaluate(json!({ "tool": "a.b", "arguments": { "do": "deny" } }))["reason"], "denied");
}
