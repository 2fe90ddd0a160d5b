//! Takes credentials out of text: known ones out of replies, and likely ones out of summaries.

use aho_corasick::{AhoCorasick, MatchKind};
use callgate_core::json::{self, Kind, Object, Value};
use callgate_core::provenance::SECRETS;
use callgate_core::text::cut;
use std::collections::BTreeSet;

/// A shorter value would also match ordinary text.
const SHORTEST: usize = 16;
const MASK: &str = "[masked]";
/// How deeply JSON may be quoted within JSON and still be looked into.
const MOST_QUOTINGS: usize = 3;
const SUMMARY_STRING: usize = 200;
const SUMMARY_VALUES: usize = 60;
const SECRET_KEYS: [&str; 9] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "apikey",
    "authorization",
    "cookie",
    "privatekey",
];

/// Masks a server's own credentials.
#[derive(Default)]
pub struct Masker(Option<AhoCorasick>);

impl Masker {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a String>) -> Self {
        // A log shows a key of several lines one line at a time.
        let pieces = secrets.into_iter().flat_map(|secret| secret.lines().chain([secret.as_str()]));
        let pieces: BTreeSet<&str> = pieces.filter(|secret| secret.len() >= SHORTEST).collect();
        let search = || AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&pieces).ok();
        Self((!pieces.is_empty()).then(search).flatten())
    }

    /// Whether a decoded text plainly holds one.
    pub fn is_in(&self, text: &str) -> bool {
        self.0.as_ref().is_some_and(|search| search.is_match(text))
    }

    /// None if the text holds no credential, plainly or in JSON that it quotes.
    pub fn mask(&self, text: &str) -> Option<String> {
        self.mask_within(text, MOST_QUOTINGS)
    }

    /// The same for a text that is well-formed JSON, and stays so.
    pub fn mask_json(&self, json: &str) -> Option<String> {
        let may_hold_one = self.0.as_ref().is_some_and(|search| json.contains('\\') || search.is_match(json));
        may_hold_one.then(|| json::rewrite_scalars(json, |text| self.mask(text))).flatten()
    }

    fn mask_within(&self, text: &str, quotings: usize) -> Option<String> {
        let search = self.0.as_ref()?;
        let is_quoting = quotings > 0 && text.contains('\\');
        if !is_quoting && !search.is_match(text) {
            return None;
        }
        let masked = match text.starts_with(['{', '[']) && json::is_well_formed(text) {
            true => json::rewrite_scalars(text, |inner| self.mask_within(inner, quotings.saturating_sub(1))),
            // Prose, or a log line, with pieces of JSON in it. It is left decoded only if that finds something.
            false => is_quoting.then(|| self.mask_within(&json::unescaped(text), quotings - 1)).flatten(),
        };
        self.replaced(masked.as_deref().unwrap_or(text)).or(masked)
    }

    fn replaced(&self, text: &str) -> Option<String> {
        let search = self.0.as_ref().filter(|search| search.is_match(text))?;
        let mut masked = String::with_capacity(text.len());
        search.replace_all_with(text, &mut masked, |_, _, out| {
            out.push_str(MASK);
            true
        });
        Some(masked)
    }
}

/// The text with everything that looks like a credential replaced.
pub fn mask_secrets(text: &str) -> String {
    SECRETS.mask(text, None)
}

/// A short form of a call's arguments for the log, with likely secrets masked.
pub fn summarise(arguments: Value) -> String {
    let mut room = SUMMARY_VALUES;
    shorten(arguments, "", &mut room)
}

fn shorten(value: Value, key: &str, room: &mut usize) -> String {
    *room = room.saturating_sub(1);
    let bare_key = cut(key, 64).to_ascii_lowercase().replace(['_', '-'], "");
    let brief = |text: &str| {
        cut(&SECRETS.mask(&cut(text, 20 * SUMMARY_STRING), Some(key)), SUMMARY_STRING).into_owned()
    };
    match value.kind() {
        Kind::Null | Kind::Bool => value.raw().to_owned(),
        _ if SECRET_KEYS.iter().any(|secret| bare_key.ends_with(secret)) => json::quote(MASK),
        Kind::Number if value.raw().len() > SUMMARY_STRING => json::quote(&cut(value.raw(), SUMMARY_STRING)),
        Kind::Number => value.raw().to_owned(),
        Kind::String => json::quote(&brief(&value.as_str().unwrap_or_default())),
        Kind::Array => {
            json::array(value.items().map_while(|item| (*room > 0).then(|| shorten(item, key, room))))
        }
        Kind::Object => {
            let members = value
                .members()
                .map_while(|(key, member)| (*room > 0).then(|| (brief(&key), shorten(member, &key, room))));
            members.fold(Object::new(), |object, (key, member)| object.raw(&key, &member)).finish()
        }
    }
}

#[test]
fn a_credential_is_masked_however_json_spells_it() {
    let secret = "pa/ss\"wörd+0123456789".to_owned();
    let masker = Masker::new([&secret, &"short".to_owned()]);
    for echo in [
        &secret,
        r#"pa\/ss\"wörd+0123456789"#,
        r#"pa/ss\"w\u00f6rd+0123456789"#,
        r#"pa/ss\\\"wörd+0123456789"#,
    ] {
        assert_eq!(masker.mask(&format!("short {echo}.")).unwrap(), "short [masked].");
    }
    let summary = format!(r#"{{"db_password":"x","q":["ghp_{}"],"max_tokens":5}}"#, "aB3dE5".repeat(6));
    let summary = summarise(json::Document::parse(summary).unwrap().root());
    assert_eq!(summary, r#"{"db_password":"[masked]","q":["[redacted:github_token]"],"max_tokens":5}"#);
}

#[test]
fn masking_finds_any_spelling_at_any_depth_and_leaves_valid_json() {
    let secrets = ["key-é/\"0123456789abcdef".to_owned(), "123456789012345678".to_owned()];
    let masker = Masker::new(&secrets);
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..2000 {
        let mut spell = |text: &str| {
            let letter = |c: char| match c == '"' || c == '\\' || random.usize(..4) == 0 {
                true => format!("\\u{:04x}", u32::from(c)),
                false => c.to_string(),
            };
            format!("\"{}\"", text.chars().map(letter).collect::<String>())
        };
        let inner = format!(
            r#"{{"id":{},{}:[{}]}}"#,
            secrets[1],
            spell(&secrets[0]),
            spell(&format!("a {}", secrets[0]))
        );
        let outer = format!(r#"{{"n":-{}.5,"kept":"a\\u0041","text":{}}}"#, secrets[1], spell(&inner));
        let masked: serde_json::Value = serde_json::from_str(&masker.mask_json(&outer).unwrap()).unwrap();
        assert_eq!([&masked["n"], &masked["kept"]], ["-[masked].5", "a\\u0041"]);
        assert_eq!(masked["text"], r#"{"id":"[masked]","[masked]":["a [masked]"]}"#);
    }
    assert_eq!(masker.mask_json(r#"{"text":"a\nb \\u00e9"}"#), None);
}
