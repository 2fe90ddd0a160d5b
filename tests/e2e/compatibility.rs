//! What a release wrote opens in this build, and what a later one wrote is refused untouched.

use crate::support::*;
use redb::{ReadableDatabase, ReadableTable};

const RELEASE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/release-0.1");
const RECORDS: redb::TableDefinition<(&str, &str), &[u8]> = redb::TableDefinition::new("records");

fn released() -> Home {
    let mut home = Home::new("");
    for file in walkdir::WalkDir::new(RELEASE).into_iter().flatten().filter(|entry| entry.path().is_file()) {
        let name = file.path().strip_prefix(RELEASE).unwrap().to_str().unwrap();
        home.write(name, std::fs::read(file.path()).unwrap());
    }
    home.configure(&home.read("callgate.toml").replace("cache_dir = \"cache\"", ""));
    home.environment.push(("MOCK_SERVER".into(), mock_program().display().to_string()));
    home
}

fn assert_serves_what_was_saved(gateway: &Gateway) {
    let expected: Value = serde_json::from_str(&gateway.home.read("expected.json")).unwrap();
    for (list, saved) in expected.as_object().unwrap() {
        let items = gateway.items(list);
        for saved in saved.as_array().unwrap() {
            let item = items.iter().find(|item| item["id"] == saved["id"]).unwrap_or(&Value::Null);
            saved
                .as_object()
                .unwrap()
                .iter()
                .for_each(|(key, value)| assert_eq!(&item[key], value, "{list}"));
        }
    }
    assert_eq!(gateway.get("skills/server:notes/text")["digest"], gateway.get("skills/notes")["digest"]);
    assert_eq!(gateway.get("audit/verify")["intact"], true);
    assert_eq!(gateway.call("notes.delete", json!({})), "firewall deny: pages are never deleted");
    assert_has(gateway.call("notes.share", json!({ "query": "to a@b.example" })), "[redacted:email]");
    assert_has(gateway.call("closed.search", json!({})), "quarantined");
    assert_eq!(gateway.get("mcp_servers/closed")["quarantine"]["by"], "admin");
    let waiting = &gateway.items("approvals?state=pending")[0];
    assert_eq!(hold_id(&gateway.call("notes.search", waiting["arguments"].clone())), waiting["id"]);
}

/// Every record, and the numbers that any write moves. redb's own header changes at each open.
fn rows(home: &Home) -> Vec<String> {
    let database = redb::Database::open(home.path("callgate-data/store.redb")).unwrap();
    let transaction = database.begin_read().unwrap();
    let numbers = transaction.open_table(redb::TableDefinition::<&str, u64>::new("numbers")).unwrap();
    let records = transaction.open_table(RECORDS).unwrap();
    let numbers = numbers.iter().unwrap().map(|row| row.unwrap().1.value().to_string());
    numbers
        .chain(records.iter().unwrap().map(|row| row.unwrap().1.value().escape_ascii().to_string()))
        .collect()
}

#[test]
fn a_released_config_store_journal_pack_and_policy_still_serve() {
    let mut gateway = released().serve();
    // The second start finds a store that is migrated already.
    gateway.restart();
    assert_eq!(gateway.items("events")[0]["arguments"]["query"], "only in the journal");
    assert_serves_what_was_saved(&gateway);
    gateway.cli(&["pack", "verify", "wiki.pack", "--key", "acme.pub"]).ok();
    gateway.cli(&["policy", "check", "probe.wasm"]).ok();
}

#[test]
fn a_migration_of_events_that_is_cut_off_anywhere_goes_on_with_none_lost_or_doubled() {
    let mut gateway = released().serve();
    let migrated = gateway.items("events");
    gateway.kill();
    let segment = std::fs::read(gateway.home.path("callgate-data/events/0000000001.events")).unwrap();
    for cut in [0, segment.len() / 3, segment.len() * 2 / 3, segment.len()] {
        let home = released();
        home.write("callgate-data/events/0000000001.events", &segment[..cut]);
        assert_eq!(home.serve().items("events"), migrated);
    }
    // A power loss can keep a later segment, and not an earlier one.
    let home = released();
    let last_frame = frames_in(&segment).rfind(|frame| frame[8] == 0x10).unwrap();
    home.write("callgate-data/events/0000000002.events", last_frame);
    assert_eq!(home.serve().items("events"), migrated);
}

/// Each is its payload's length, a checksum and the payload, which starts with its kind.
fn frames_in(mut bytes: &[u8]) -> std::vec::IntoIter<&[u8]> {
    let mut frames = Vec::new();
    while let Some(length) = bytes.first_chunk() {
        frames.push(bytes.split_off(..8 + u32::from_le_bytes(*length) as usize).unwrap());
    }
    frames.into_iter()
}

#[test]
fn a_migration_of_events_that_cannot_be_written_says_why_and_succeeds_later() {
    let home = released();
    std::os::unix::fs::symlink("nowhere", home.path("callgate-data/events")).unwrap();
    home.run(&["serve"]).failed("which needs as much free room as they take, and it is unchanged");
    std::fs::remove_file(home.path("callgate-data/events")).unwrap();
    assert_eq!(home.serve().items("events"), released().serve().items("events"));
}

#[test]
fn a_released_backup_restores_whole() {
    let home = released();
    for name in ["store.redb", "journal.0", "journal.1"] {
        std::fs::remove_file(home.path("callgate-data").join(name)).unwrap();
    }
    home.run(&["restore", "all.backup"]).ok();
    assert_serves_what_was_saved(&home.serve());
}

#[test]
fn a_store_journal_backup_or_pack_of_a_later_format_is_refused_untouched() {
    let bytes = |home: &Home, name: &str| std::fs::read(home.path(name)).unwrap();
    let refused = |home: &Home, name: &str, later: Vec<u8>, command: &[&str], cause: &str| {
        home.write(name, &later);
        home.run(command).failed(cause);
        assert!(bytes(home, name) == later, "{name} was changed");
    };
    let replaced = |mut bytes: Vec<u8>, text: &str| {
        let end = memchr::memmem::find(&bytes, text.as_bytes()).unwrap() + text.len();
        bytes[end - 1] += 1;
        bytes
    };

    let home = released();
    let database = redb::Database::open(home.path("callgate-data/store.redb")).unwrap();
    let transaction = database.begin_write().unwrap();
    let mut records = transaction.open_table(RECORDS).unwrap();
    let workspace = records.get(("workspace", "workspace")).unwrap().unwrap().value().to_vec();
    let later = String::from_utf8(workspace)
        .unwrap()
        .replace("\"format\":1", &format!("\"format\":{}", callgate::state::store::FORMAT + 1));
    records.insert(("workspace", "workspace"), later.as_bytes()).unwrap();
    drop(records);
    transaction.commit().unwrap();
    drop(database);
    let before = rows(&home);
    home.run(&["serve"]).failed("upgrade Callgate");
    assert_eq!(rows(&home), before);

    let home = released();
    let frame = [&1u32.to_le_bytes()[..], &crc32fast::hash(&[0x20]).to_le_bytes(), &[0x20]].concat();
    refused(&home, "callgate-data/journal.0", frame, &["serve"], "upgrade Callgate");
    let pack = replaced(bytes(&home, "wiki.pack"), "\"format\":1");
    refused(&home, "wiki.pack", pack, &["pack", "inspect", "wiki.pack"], "not of format 1");
    let backup = replaced(bytes(&home, "all.backup"), "backup 1");
    refused(&Home::new(""), "all.backup", backup, &["restore", "all.backup"], "format");
}
