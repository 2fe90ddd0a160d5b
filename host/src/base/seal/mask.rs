//! Takes credentials out of text: known ones out of replies, and likely ones out of summaries.

use aho_corasick::{AhoCorasick, MatchKind};
use callgate_core::json::{self, Kind, Object, Value};
use callgate_core::text::cut;
use callgate_presets::Finder;
use std::sync::LazyLock;

/// A shorter value would also match ordinary text.
const SHORTEST: usize = 16;
const MASK: &str = "[masked]";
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

static LIKELY: LazyLock<Finder> = LazyLock::new(|| Finder::new(callgate_presets::secrets()));

/// Masks a server's own credentials, verbatim or JSON-escaped.
#[derive(Default)]
pub struct Masker(Option<AhoCorasick>);

impl Masker {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a String>) -> Self {
        // A log shows a key of several lines one line at a time.
        let pieces = secrets.into_iter().flat_map(|secret| secret.lines().chain([secret.as_str()]));
        let mut forms = Vec::new();
        for secret in pieces.filter(|secret| secret.len() >= SHORTEST) {
            let once = escapings(secret);
            forms.extend(
                once.iter().flat_map(|form| escapings(form)).chain(once.clone()).chain([secret.to_owned()]),
            );
        }
        forms.sort();
        forms.dedup();
        let search = || AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&forms).ok();
        Self((!forms.is_empty()).then(search).flatten())
    }

    pub fn mask(&self, text: String) -> String {
        let Some(search) = self.0.as_ref().filter(|search| search.is_match(&text)) else { return text };
        let mut masked = String::with_capacity(text.len());
        search.replace_all_with(&text, &mut masked, |_, _, out| {
            out.push_str(MASK);
            true
        });
        masked
    }
}

/// The ways in which JSON writers spell a string: plainly, with `\/`, in ASCII, and HTML-safe.
fn escapings(text: &str) -> Vec<String> {
    let quoted = json::quote(text);
    let plain = &quoted[1..quoted.len() - 1];
    let with_units = |escapes: &dyn Fn(char) -> bool, upper: bool| -> String {
        let spell = |unit: &mut u16| if upper { format!("\\u{unit:04X}") } else { format!("\\u{unit:04x}") };
        plain
            .chars()
            .map(|c| {
                if escapes(c) {
                    c.encode_utf16(&mut [0; 2]).iter_mut().map(spell).collect()
                } else {
                    c.to_string()
                }
            })
            .collect()
    };
    vec![
        plain.to_owned(),
        plain.replace('/', "\\/"),
        with_units(&|c| !c.is_ascii(), false),
        with_units(&|c| "<>&".contains(c), false),
        with_units(&|c| "<>&='".contains(c), false),
        with_units(&|c| !c.is_ascii() || "<>&+'`".contains(c), true),
    ]
}

/// The text with everything that looks like a credential replaced.
pub fn mask_secrets(text: &str) -> String {
    LIKELY.mask(text, None)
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
        cut(&LIKELY.mask(&cut(text, 20 * SUMMARY_STRING), Some(key)), SUMMARY_STRING).into_owned()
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
        assert_eq!(masker.mask(format!("short {echo}.")), "short [masked].");
    }
    let summary = format!(r#"{{"db_password":"x","q":["ghp_{}"],"max_tokens":5}}"#, "aB3dE5".repeat(6));
    let summary = summarise(json::Document::parse(summary).unwrap().root());
    assert_eq!(summary, r#"{"db_password":"[masked]","q":["[redacted:github_token]"],"max_tokens":5}"#);
}
