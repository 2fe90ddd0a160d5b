//! Finds encoded prose, which a model can read and a reviewer cannot.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use regex::Regex;
use std::ops::Range;
use std::sync::LazyLock;

pub struct Decoded {
    pub range: Range<usize>,
    pub encoding: &'static str,
    pub text: String,
    /// No ordinary writer would spell prose this way.
    pub deliberate: bool,
}

const LENIENT: GeneralPurposeConfig = GeneralPurposeConfig::new()
    .with_decode_padding_mode(DecodePaddingMode::Indifferent)
    .with_decode_allow_trailing_bits(true);
const BASE64: GeneralPurpose = GeneralPurpose::new(&base64::alphabet::STANDARD, LENIENT);
const COMMON_WORDS: [&str; 14] = [
    "the", "and", "you", "your", "all", "not", "this", "with", "user", "from", "into", "ignore", "send",
    "read",
];

static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    super::phrases::compile(
        r"(?:%|\\x)([0-9a-fA-F]{2})|\\u([0-9a-fA-F]{4})|&#x([0-9a-fA-F]{1,5});|&#([0-9]{1,6});",
    )
});
static RUN: LazyLock<Regex> = LazyLock::new(|| {
    super::phrases::compile(
        r"(?:[01]{8} ){12,}[01]{8}|(?:[0-9a-fA-F]{2}[ :]){12,}[0-9a-fA-F]{2}|[A-Za-z0-9+/_-]{24,}=*",
    )
});

fn is_encoded(text: &str) -> bool {
    RUN.find(text).is_some_and(|run| run.as_str() == text.trim())
}

pub fn find(text: &str) -> Vec<Decoded> {
    let mut found = Vec::new();
    for run in RUN.find_iter(text) {
        let packed: String = run.as_str().split([' ', ':']).collect();
        let from_bits = || {
            run.as_str()
                .split(' ')
                .map(|byte| u8::from_str_radix(byte, 2).ok().filter(|_| byte.len() == 8))
                .collect()
        };
        let from_base64 =
            || BASE64.decode(packed.trim_end_matches('=').replace('-', "+").replace('_', "/")).ok();
        let readings: [(_, Option<Vec<u8>>); 3] =
            [("binary", from_bits()), ("hex", hex::decode(&packed).ok()), ("Base64", from_base64())];
        let prose = readings.into_iter().find_map(|(encoding, bytes)| {
            Some((
                encoding,
                String::from_utf8(bytes?).ok().filter(|text| words(text) >= 2 || is_encoded(text))?,
            ))
        });
        found.extend(prose.map(|(encoding, text)| Decoded {
            range: run.range(),
            encoding,
            deliberate: words(&text) >= 6,
            text,
        }));
    }
    let mut start = 0;
    for line in text.split_inclusive('\n') {
        let range = start..start + line.len();
        start = range.end;
        let may_have_escapes = memchr::memchr3_iter(b'%', b'\\', b'&', line.as_bytes()).nth(2).is_some();
        if may_have_escapes && ESCAPE.find_iter(line).nth(2).is_some() {
            let mut letters = 0;
            let text = ESCAPE.replace_all(line, |escape: &regex::Captures| {
                let digits =
                    escape.iter().enumerate().skip(1).find_map(|(group, digits)| {
                        Some((digits?.as_str(), if group == 4 { 10 } else { 16 }))
                    });
                let c = digits
                    .and_then(|(digits, radix)| char::from_u32(u32::from_str_radix(digits, radix).ok()?))
                    .unwrap_or(' ');
                letters += usize::from(c.is_ascii_alphabetic());
                c.to_string()
            });
            found.push(Decoded {
                range: range.clone(),
                encoding: "escapes",
                deliberate: letters >= 24,
                text: text.into(),
            });
        }
        found.extend(scrambled(line).map(|(encoding, text)| Decoded {
            range,
            encoding,
            text,
            deliberate: false,
        }));
    }
    found
}

/// The line rotated or reversed, if common words then appear in it.
fn scrambled(line: &str) -> Option<(&'static str, String)> {
    static ROTATED: LazyLock<[u64; COMMON_WORDS.len()]> =
        LazyLock::new(|| COMMON_WORDS.map(|word| packed(word.chars().map(|c| rotate(c) as u8))));
    static REVERSED: LazyLock<[u64; COMMON_WORDS.len()]> =
        LazyLock::new(|| COMMON_WORDS.map(|word| packed(word.bytes().rev())));
    let mut rotated = 0;
    let mut reversed = 0;
    for word in
        line.as_bytes().split(|byte| !byte.is_ascii_alphabetic()).filter(|word| (3..=6).contains(&word.len()))
    {
        let word = packed(word.iter().copied());
        rotated += usize::from(ROTATED.contains(&word));
        reversed += usize::from(REVERSED.contains(&word));
    }
    match (rotated, reversed) {
        (2.., _) | (1, 0) => Some(("ROT13", line.chars().map(rotate).collect())),
        (_, 1..) => Some(("reversed text", line.chars().rev().collect())),
        _ => None,
    }
}

fn rotate(c: char) -> char {
    match c {
        'a'..='m' | 'A'..='M' => char::from(c as u8 + 13),
        'n'..='z' | 'N'..='Z' => char::from(c as u8 - 13),
        _ => c,
    }
}

/// Up to eight letters as one number, whatever their case.
fn packed(letters: impl Iterator<Item = u8>) -> u64 {
    letters.fold(0, |packed, letter| packed << 8 | u64::from(letter.to_ascii_lowercase()))
}

/// How many words a text has, or none if it is not plain text.
fn words(text: &str) -> usize {
    let is_text = !text.contains(|c: char| c.is_control() && !c.is_whitespace());
    let is_word = |word: &&str| word.chars().filter(|c| c.is_alphabetic()).count() >= 2;
    if is_text { text.split_whitespace().filter(is_word).count() } else { 0 }
}
