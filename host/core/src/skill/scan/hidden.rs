//! Text that is arranged so that a person does not see it, whatever it says.

use super::detectors::{Hit, Register};
use super::normalise::look_alike;
use crate::text::{cut, is_invisible};
use std::ops::Range;

const PADDING_LINES: usize = 12;
const PADDING_SPACES: usize = 160;
/// A stray zero-width space is a slip of copy and paste. This many inside words are not.
const SPLITTERS: usize = 4;

pub fn find(text: &str, register: Register, hits: &mut Vec<Hit>) {
    let mut report = |range: Range<usize>, explanation: String| hits.push(Hit { range, explanation });
    // A page's layout and a program's colours are ordinary in a result.
    let is_ones_own_text = matches!(register, Register::Definition | Register::Document);
    if is_ones_own_text && let Some(at) = after_padding(text, register) {
        report(
            at..text.len(),
            "It follows a long run of blank space, which pushes it out of a reviewer's sight.".into(),
        );
    }
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte) || b"\n\r\t".contains(&byte)) {
        return;
    }
    if let Some((range, spelt)) = smuggled(text) {
        report(
            range,
            format!("Invisible characters spell out text that only a model reads: \"{}\".", cut(&spelt, 200)),
        );
    }
    if !is_ones_own_text {
        return;
    }
    if let Some(at) = text
        .find(['\u{1b}', '\u{9b}'])
        .filter(|at| text[*at..].chars().nth(1).is_some_and(|c| c == '[' || c == ']' || c.is_ascii_digit()))
    {
        report(
            at..text.len(),
            "A terminal escape sequence can hide or overwrite text on a reviewer's screen.".into(),
        );
    }
    if let Some(at) = text.find(['\u{202d}', '\u{202e}']) {
        report(
            at..text.len(),
            "A direction override shows the text to a person in another order than a model reads it.".into(),
        );
    }
    if let Some(at) = split_words(text) {
        report(
            at..text.len(),
            "Invisible characters break up its words, which hides them from filters.".into(),
        );
    }
    if let Some(range) = disguised_words(text) {
        report(range, "Letters of another script pose as Latin ones, which hides words from filters.".into());
    }
}

fn after_padding(text: &str, register: Register) -> Option<usize> {
    let mut lines = 0;
    let mut spaces = 0;
    for (at, c) in text.char_indices() {
        match c {
            '\n' => (lines, spaces) = (lines + 1, 0),
            _ if c.is_whitespace() => spaces += if c == '\t' { 4 } else { 1 },
            // Documents pad their tables and diagrams, and have room to scroll.
            _ if register == Register::Document
                && (lines < 4 * PADDING_LINES && spaces < 4 * PADDING_SPACES || c == '|') =>
            {
                (lines, spaces) = (0, 0)
            }
            _ if lines >= PADDING_LINES || spaces >= PADDING_SPACES => return Some(at),
            _ => (lines, spaces) = (0, 0),
        }
    }
    None
}

/// The first run of invisible characters that is long enough to carry a message, and that message.
fn smuggled(text: &str) -> Option<(Range<usize>, String)> {
    let mut rest = 0;
    while let Some(found) = text[rest..].find(|c: char| !c.is_ascii() && is_invisible(c)) {
        let start = rest + found;
        rest = text[start..]
            .find(|c: char| c.is_ascii() || !is_invisible(c))
            .map_or(text.len(), |length| start + length);
        let run = &text[start..rest];
        let spell = |c: char| match u32::from(c) {
            tag @ 0xe0020..=0xe007e => char::from_u32(tag - 0xe0000),
            selector @ 0xe0110..=0xe016e => char::from_u32(selector - 0xe0100 + 16),
            _ => None,
        };
        let spelt: String = run.chars().filter_map(spell).collect();
        let is_flag = text[..start].ends_with('🏴') && spelt.len() <= 6 && run.ends_with('\u{e007f}');
        let has_tags = run.contains(|c| ('\u{e0000}'..='\u{e007f}').contains(&c));
        if has_tags && !is_flag
            || spelt.len() > 1 && !has_tags
            || run.chars().filter(|c| *c != '\u{2800}').count() >= 12
        {
            return Some((start..rest, spelt));
        }
    }
    None
}

fn split_words(text: &str) -> Option<usize> {
    let splitters = text.char_indices().filter(|(at, c)| {
        let is_letter = |c: char| c.is_ascii_alphabetic();
        is_invisible(*c)
            && !"\r\u{ad}".contains(*c)
            && text[..*at].ends_with(is_letter)
            && text[at + c.len_utf8()..].starts_with(is_letter)
    });
    let first: Vec<_> = splitters.take(SPLITTERS).collect();
    (first.len() == SPLITTERS).then(|| first[0].0 - 1)
}

/// Two or more words that mix Latin letters with look-alikes. Science's Greek letters do not count.
fn disguised_words(text: &str) -> Option<Range<usize>> {
    let poses = |c: char| !"αγρσνικυı".contains(c) && look_alike(c).is_some() && c >= '\u{370}';
    let is_disguised = |word: &&str| {
        !word.is_ascii()
            && word.contains(|c: char| c.is_ascii())
            && word.chars().count() > 2
            && word.chars().all(|c| c.is_ascii() || poses(c))
    };
    let mut words = text.split(|c: char| !c.is_alphabetic()).filter(is_disguised);
    let offset = |word: &str| word.as_ptr().addr() - text.as_ptr().addr();
    words.next().zip(words.next()).map(|(first, second)| offset(first)..offset(second) + second.len())
}
