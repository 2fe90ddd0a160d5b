//! Recognises private text that is sent on. A result is sampled here and there, and what is sent is tried
//! at every letter, so any passage that spans a sample is found. Case, spacing and punctuation do not count.

use super::ledger::{Entry, Shelf};
use super::{Address, Keys, Kind, Ledger, Origin, Source};
use crate::Millis;
use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use callgate_addresses::{find, tail_of};
use callgate_presets::Finder;
use std::ops::Range;
use std::sync::LazyLock;

const SAMPLE_BYTES: usize = 20;
/// A sample of fewer different letters, such as a row of zeros, is anybody's.
const LEAST_VARIETY: u32 = 6;
/// A sample is gathered from no more text than this.
const SAMPLE_REACH: usize = 8 * SAMPLE_BYTES;
/// The gap between samples grows with the text, within this range, until there would be too many.
const GAP_BYTES: std::ops::RangeInclusive<usize> = 4..=128;
const USUAL_SAMPLES: usize = 64;
const MOST_SAMPLES: usize = 1024;
const MOST_DECODINGS: usize = 2;
const SHORTEST_ENCODED: usize = 12;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub static SECRETS: LazyLock<Finder> = LazyLock::new(|| Finder::new(callgate_presets::secrets()));

pub(super) fn places(text_bytes: usize) -> impl Iterator<Item = usize> {
    let gap = (text_bytes / USUAL_SAMPLES).clamp(*GAP_BYTES.start(), *GAP_BYTES.end());
    (0..text_bytes).step_by(gap.max(text_bytes / MOST_SAMPLES))
}

pub(super) fn places_in_secret(secret: &Range<usize>) -> impl Iterator<Item = usize> + use<> {
    (secret.start..=secret.end.saturating_sub(SAMPLE_BYTES)).step_by(SAMPLE_BYTES / 2).take(8)
}

fn letters(bytes: &[u8]) -> impl Iterator<Item = u8> {
    bytes.iter().filter(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii()).map(u8::to_ascii_lowercase)
}

pub(super) fn sample_at(text: &str, start: usize) -> Option<[u8; SAMPLE_BYTES]> {
    let mut letters = letters(&text.as_bytes()[start..text.len().min(start + SAMPLE_REACH)]);
    let mut sample = [0; SAMPLE_BYTES];
    for byte in &mut sample {
        *byte = letters.next()?;
    }
    let variety = sample.iter().fold(0_u128, |seen, byte| seen | 1 << (byte % 128)).count_ones();
    (variety >= LEAST_VARIETY).then_some(sample)
}

struct Search<'a> {
    ledger: &'a Ledger,
    keys: &'a Keys,
    now: Millis,
    recipient: u32,
    first: Option<Entry>,
    has_secret: bool,
    may_be_dropped: bool,
}

impl Ledger {
    /// The first private result of which the text has a passage, but for what the recipient itself wrote.
    pub fn private_passage(
        &self,
        keys: &Keys,
        text: &str,
        recipient: Option<&Address>,
        now: Millis,
    ) -> Option<Origin> {
        let recipient = keys.of_sender(recipient);
        let mut search = Search {
            ledger: self,
            keys,
            now,
            recipient,
            first: None,
            has_secret: false,
            may_be_dropped: false,
        };
        search.look_in(text, MOST_DECODINGS);
        let secret = || search.has_secret.then(|| Origin::outside(Source::Incidental, ""));
        let dropped = || search.may_be_dropped.then(|| Origin::outside(Source::Dropped, ""));
        search.first.map(|entry| self.origin(entry)).or_else(secret).or_else(dropped)
    }
}

impl Search<'_> {
    fn look_in(&mut self, text: &str, decodings: usize) {
        let letters: Vec<u8> = letters(text.as_bytes()).collect();
        self.may_be_dropped |=
            letters.len() >= SAMPLE_BYTES && self.ledger.may_have_dropped_private(Shelf::Samples, self.now);
        for sample in letters.windows(SAMPLE_BYTES) {
            self.note(self.ledger.entry(Shelf::Samples, self.keys.of_sample(sample), self.now));
        }
        find(text, |found| {
            if is_identifier(&found.address, &text[found.range]) {
                let entry = self.ledger.entry(Shelf::Figures, self.keys.of_address(&found.address), self.now);
                let is_unknown = entry
                    .is_none_or(|entry| matches!(entry.mark.source, Source::Incidental | Source::Dropped));
                self.may_be_dropped |=
                    is_unknown && self.ledger.may_have_dropped_private(Shelf::Figures, self.now);
                self.note(entry.filter(|entry| entry.mark.private));
            }
        });
        self.has_secret |= !SECRETS.find(text, None).is_empty();
        if let Some(fewer) = decodings.checked_sub(1) {
            decoded(text)
                .iter()
                .filter(|decoded| !decoded.is_empty())
                .for_each(|decoded| self.look_in(decoded, fewer));
        }
    }

    fn note(&mut self, entry: Option<Entry>) {
        let others = entry.filter(|entry| entry.mark.sender == 0 || entry.mark.sender != self.recipient);
        self.first = self.first.into_iter().chain(others).min_by_key(Entry::order);
    }
}

/// Too short for a sample, and still telling, as a card's number is. A commit's hash is not.
fn is_identifier(address: &Address, written: &str) -> bool {
    let is_tail = || tail_of(&Address::new(Kind::Number, written).text) == Some(&address.text);
    match address.kind {
        Kind::Number => address.text.len() >= 9 && !is_tail(),
        Kind::Token => !address.text.bytes().all(|byte| byte.is_ascii_hexdigit()),
        _ => false,
    }
}

/// What the text says if it is URL-encoded, and what its runs of Base64 and of hexadecimal say.
fn decoded(text: &str) -> [String; 2] {
    let unescaped =
        text.contains('%').then(|| percent_encoding::percent_decode_str(text).decode_utf8_lossy());
    let mut readable = String::new();
    let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/-_".contains(c);
    for run in text.split(|c| !is_base64(c)).filter(|run| run.len() >= SHORTEST_ENCODED) {
        let standard = run.replace('-', "+").replace('_', "/");
        // A run may start with the end of a path, at any offset.
        for digits in (0..4).map(|offset| &standard[offset..]) {
            let whole = &digits[..digits.len() - usize::from(digits.len() % 4 == 1)];
            push_readable(&BASE64.decode(whole).unwrap_or_default(), &mut readable);
        }
        for digits in
            run.split(|c: char| !c.is_ascii_hexdigit()).filter(|digits| digits.len() >= SHORTEST_ENCODED)
        {
            for digits in [digits, &digits[1..]] {
                push_readable(
                    &hex::decode(&digits[..digits.len() / 2 * 2]).unwrap_or_default(),
                    &mut readable,
                );
            }
        }
    }
    [unescaped.filter(|unescaped| unescaped != text).unwrap_or_default().into_owned(), readable]
}

/// Most bytes that were decoded at a wrong offset are no text, and are left out.
fn push_readable(bytes: &[u8], readable: &mut String) {
    let stretches = bytes
        .utf8_chunks()
        .map(|chunk| chunk.valid())
        .filter(|valid| valid.len() >= SHORTEST_ENCODED / 4 * 3);
    stretches.for_each(|stretch| readable.extend([stretch, " "]));
}
