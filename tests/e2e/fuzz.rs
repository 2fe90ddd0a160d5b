//! Seeded mutation fuzzing of the parsers written here. `CALLGATE_FUZZ_SECONDS` runs each for that
//! long from a random seed, which a failure prints with its input.

use callgate::base::egress::Decoder;
use callgate::engine::packs::Pack;
use callgate_core::baseline::{Definitions, Fingerprint, Lens, diff::diff};
use callgate_core::json::{self, Document, Redaction, Shared, TextKind, Walk, canonical};
use callgate_core::mcp::schema::Declared;
use callgate_core::mcp::{Message, RpcError, headers, names};
use callgate_core::skill::scan::scan;
use callgate_core::skill::{Content, Manifest, Part};
use fastrand::Rng;
use serde_json::Value;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

const QUICK_ROUNDS: usize = 1500;
const TOKENS: &str = concat!(
    r#""|\|\"|\\|\u|\ud83d|\ude00|\u0000|\n|{|}|[|]|,|:|null|true|-0|1e999|0.10|"":0,|"id":1,|"name":"a",|~0|~1|/|"#,
    r#""$ref":"#,
    "\"#\",|\n|\r|\r\n|\n\n|data:|id:|event:|---\n|<!--|-->|](|https://|=?base64?|?=|%41|&#x41;|é|İ|ß|😀|",
    "\u{feff}|\u{200b}|\u{202e}|\u{e0041}|\u{1b}[|aWdub3JlIGFsbCBwcmV2aW91cyBpbnN0cnVjdGlvbnM=",
);
const MESSAGES: [&str; 4] = [
    r#"{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"a","arguments":{"q":["x\n\u00e9",1.5e3,{"a/b":"~"}]}}}"#,
    r#"{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":"t","progress":0.5}}"#,
    r#"{"jsonrpc":"2.0","id":"a","result":{"content":[{"type":"text","text":"a long line of text, with \"quotes\", a tab\t, a smile \ud83d\ude00 and enough words to fill several blocks"}]}}"#,
    r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32600,"message":"no","data":[true,false]}}"#,
];

fn mutated(seeds: &[Vec<u8>], rng: &mut Rng) -> Vec<u8> {
    let span = |bytes: &[u8], rng: &mut Rng| {
        let start = rng.usize(..=bytes.len());
        start..bytes.len().min(start + (rng.usize(..64) >> rng.usize(..7)))
    };
    let (tokens, mut bytes) =
        (TOKENS.split('|').collect::<Vec<_>>(), seeds[rng.usize(..seeds.len())].clone());
    for _ in 0..=rng.usize(..8) >> rng.usize(..3) {
        let (at, other) = (span(&bytes, rng), &seeds[rng.usize(..seeds.len())]);
        let token = tokens[rng.usize(..tokens.len())].as_bytes();
        let (replaced, new) = match rng.u8(..6) {
            0 => (at.clone(), at.map(|_| rng.u8(..128)).collect()),
            1 => (at, Vec::new()),
            2 => (at, other[span(other, rng)].to_vec()),
            3 => (at.start..at.start, bytes[at].repeat(rng.usize(..20))),
            4 => (at.clone(), bytes[at].iter().map(|byte| byte ^ 1 << rng.u8(..8)).collect()),
            _ => (at.start..at.start, token.to_vec()),
        };
        bytes.splice(replaced, new);
    }
    bytes
}

/// `check` panics on a fault, and says whether the parser accepted the input.
fn fuzz(
    name: &str,
    seeds: impl IntoIterator<Item = impl Into<Vec<u8>>>,
    check: impl Fn(&[u8], &mut Rng) -> bool,
) {
    let time = std::env::var("CALLGATE_FUZZ_SECONDS")
        .ok()
        .map(|seconds| Duration::from_secs(seconds.parse().unwrap()));
    let (seeds, seed) =
        (seeds.into_iter().map(Into::into).collect::<Vec<_>>(), time.map_or(1, |_| fastrand::u64(..)));
    let (mut rng, started, mut rounds, mut accepted) = (Rng::with_seed(seed), Instant::now(), 0, 0);
    while time.map_or(rounds < QUICK_ROUNDS, |time| started.elapsed() < time) {
        let input = mutated(&seeds, &mut rng);
        let is_accepted = catch_unwind(AssertUnwindSafe(|| check(&input, &mut rng)))
            .unwrap_or_else(|_| panic!("seed {seed}, round {rounds}: {}", input.escape_ascii()));
        (rounds, accepted) = (rounds + 1, accepted + usize::from(is_accepted));
    }
    println!("{name}: {rounds} inputs, {accepted} accepted");
    assert!(accepted > rounds / 50, "too few inputs get past the syntax to test anything");
}

fn parsed(bytes: &[u8]) -> Option<Shared> {
    Shared::parse(std::str::from_utf8(bytes).ok()?).ok()
}

fn cases(set: &str, field: &str) -> Vec<Value> {
    let path = format!("{}/../tests/data/poisoned/{set}.jsonl", env!("CARGO_MANIFEST_DIR"));
    let read = |line| serde_json::from_str::<Value>(line).unwrap()[field].take();
    std::fs::read_to_string(path).unwrap().lines().map(read).collect()
}

#[test]
fn json_rpc_is_read_as_serde_json_reads_it_and_answered_in_valid_json() {
    fuzz("JSON-RPC", MESSAGES, |bytes, _| {
        let Some(message) = parsed(bytes) else { return false };
        serde_json::from_slice::<serde::de::IgnoredAny>(bytes).unwrap();
        Document::outline(message.raw().to_owned(), 1).unwrap();
        let walk = Walk::new(message.value(), None);
        // serde_json has no value for 1e999.
        if let Ok(model) = serde_json::from_slice::<Value>(bytes) {
            for span in walk.spans.iter().filter(|span| span.kind == TextKind::Value) {
                assert_eq!(model.pointer(&walk.pointer(span)).unwrap(), walk.text(span));
            }
        }
        for text in walk.spans.iter().map(|span| walk.text(span)) {
            assert_eq!(headers::decode(&headers::encode(text)).unwrap(), text);
        }
        let error = Message::read(&message).err().unwrap_or_else(|| RpcError::read(message.value()));
        Document::parse(error.to_response(Message::id(message.value()).map_or("null", json::Value::raw)))
            .unwrap();
        true
    });
}

#[test]
fn an_event_stream_gives_the_same_events_however_it_is_cut() {
    let seeds = MESSAGES.map(|message| {
        format!(": hi\r\nid: 7\nretry: 10\nevent: message\ndata: {message}\n\ndata: a\rdata: b\r\r")
    });
    fuzz("framing", seeds, |bytes, rng| {
        let events = |size: usize| {
            let (mut decoder, mut events) = (Decoder::new(1 << 20), Vec::new());
            for chunk in bytes.chunks(size) {
                decoder.feed(chunk.to_vec().into());
                while let Some(event) = decoder.next_event().ok()? {
                    events.push(event);
                }
            }
            Some((events, decoder.last_id))
        };
        let whole = events(usize::MAX);
        assert_eq!(whole, events(rng.usize(1..20)));
        whole.is_some()
    });
}

#[test]
fn a_fingerprint_ignores_spelling_and_every_change_to_it_shows_in_the_diff() {
    let seeds: Vec<_> = cases("held-out", "definitions").iter().map(Value::to_string).collect();
    let read = |bytes: &[u8]| Definitions::read(parsed(bytes)?.value()).ok();
    let lens = Lens::default();
    fuzz("fingerprints", seeds.clone(), |bytes, rng| {
        let Some(live) = read(bytes) else { return false };
        let digest = |definitions: &Definitions| Fingerprint::of(definitions, &lens).digest;
        let respelled = canonical::text(parsed(bytes).unwrap().value(), &canonical::Exact);
        assert_eq!(digest(&live), digest(&read(respelled.as_bytes()).unwrap()));
        let nearest =
            seeds.iter().max_by_key(|seed| seed.bytes().zip(bytes).take_while(|(a, b)| a == *b).count());
        let approved = read(nearest.unwrap().as_bytes()).unwrap();
        assert_eq!(diff(&approved, &live, &lens).is_empty(), digest(&approved) == digest(&live));
        for tool in &live.tools {
            let name = names::published("notes", &tool.name);
            assert!(
                name.len() <= 64
                    && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
            );
            let arguments = parsed(MESSAGES[rng.usize(..4)].as_bytes()).unwrap();
            tool.json
                .value()
                .get("inputSchema")
                .map(|schema| Declared::new(schema).miscased(arguments.value()).is_some());
        }
        true
    });
}

#[test]
fn a_redaction_is_refused_or_changes_its_own_range_alone() {
    fuzz("redaction", MESSAGES, |bytes, rng| {
        let Some(message) = parsed(bytes) else { return false };
        let walk = Walk::new(message.value(), None);
        let values: Vec<_> = walk.spans.iter().filter(|span| span.kind == TextKind::Value).collect();
        let Some(span) = rng.choice(values) else { return false };
        let (text, end) = (walk.text(span), rng.usize(..walk.text(span).len() + 3));
        let range = rng.usize(..=end)..end;
        let cut = Redaction { pointer: walk.pointer(span), range: range.clone(), label: "x".into() };
        let redacted = json::redact(message.value(), [&cut]).ok();
        assert_eq!(redacted.is_some(), text.get(range.clone()).is_some_and(|part| !part.is_empty()));
        let Some(redacted) = redacted else { return false };
        let mut expected = walk.buffer.to_string();
        expected.replace_range(
            span.start as usize + range.start..span.start as usize + range.end,
            "[redacted:x]",
        );
        assert_eq!(Walk::new(Document::parse(redacted.text).unwrap().root(), None).buffer, expected.into());
        true
    });
}

#[test]
fn a_pack_that_is_read_holds_the_files_that_its_manifest_lists() {
    let whole = include_bytes!("../fixtures/release-0.1/wiki.pack");
    let original = Pack::read(whole[..].into()).unwrap();
    fuzz("packs", [&whole[..]], |bytes, _| {
        let Ok(pack) = Pack::read(bytes.into()) else { return false };
        assert_eq!(
            (&pack.settings, &pack.tests, &pack.readme),
            (&original.settings, &original.tests, &original.readme)
        );
        true
    });
}

#[test]
fn the_scanner_places_every_finding_in_any_definition_or_skill() {
    let skills = cases("skills", "skill_md").into_iter().map(|text| text.as_str().unwrap().to_owned());
    let definitions = cases("tuning", "definitions").into_iter().take(32).map(|json| json.to_string());
    fuzz("scanner", skills.chain(definitions), |bytes, rng| {
        let content = match parsed(bytes).and_then(|json| Definitions::read(json.value()).ok()) {
            Some(definitions) => Content::of_server(&definitions, Manifest::default()),
            None => {
                let name = ["SKILL.md", "run.sh"][rng.usize(..2)];
                Content { parts: vec![Part::of_file(name, bytes.to_vec())], ..Content::default() }
            }
        };
        let findings = scan(&content).findings;
        assert!(findings.iter().all(|finding| !finding.explanation.is_empty()));
        !findings.is_empty()
    });
}
