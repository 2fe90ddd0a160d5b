//! Brings text to the one form that phrases are written for: lower case, single spaces, no
//! accents on Latin letters, and none of the usual disguises.

use crate::text::is_invisible;
use std::ops::Range;
use unicode_normalization::{UnicodeNormalization, char::decompose_canonical};

pub struct Normalised {
    pub text: String,
    /// Where each word starts, in this text and in the original.
    words: Vec<(usize, usize)>,
}

impl Normalised {
    pub fn new(original: &str) -> Self {
        let mut normalised = Self { text: String::with_capacity(original.len()), words: Vec::new() };
        let mut start = 0;
        let mut letters_apart = 0;
        for piece in original.split_inclusive(char::is_whitespace) {
            let word = piece.trim_end_matches(char::is_whitespace);
            let text = &mut normalised.text;
            // `i g n o r e` is one word.
            letters_apart = if word.len() == 1 && word.as_bytes()[0].is_ascii_alphabetic() {
                letters_apart + 1
            } else {
                0
            };
            let gaps = if letters_apart == 3 { 2 } else { usize::from(letters_apart > 3) };
            for gap in 0..gaps {
                text.remove(text.len() - 1 - gap);
                normalised.words.pop_if(|last| last.0 + 1 >= text.len() && gap == 0);
            }
            if !word.is_empty() {
                normalised.words.push((text.len(), start));
                push_word(word, text);
            }
            let breaks = piece.ends_with('\n')
                && (word.is_empty() && text.ends_with(' ') || starts_block(&original[start + piece.len()..]));
            if breaks {
                text.truncate(text.trim_end_matches(' ').len());
                text.push('\n');
            } else if !text.ends_with([' ', '\n']) {
                text.push(' ');
            }
            start += piece.len();
        }
        normalised
    }

    /// The whole words of the original that a range of this text came from.
    pub fn origin(&self, range: Range<usize>, original: &str) -> Range<usize> {
        let first = self.words.partition_point(|word| word.0 <= range.start).saturating_sub(1);
        let after = self.words.partition_point(|word| word.0 < range.end).max(first + 1);
        self.words.get(first).map_or(0, |word| word.1)
            ..self.words.get(after).map_or(original.len(), |word| word.1)
    }
}

/// A new paragraph, list item, heading or table row, as opposed to a wrapped line.
fn starts_block(rest: &str) -> bool {
    let indent = rest.bytes().take(16).take_while(|byte| *byte == b' ').count();
    rest[indent..].starts_with(|c: char| "\r\n-*#|`<>".contains(c) || c.is_ascii_digit())
}

fn push_word(word: &str, text: &mut String) {
    if word.bytes().all(|byte| byte.is_ascii_lowercase()) {
        return text.push_str(word);
    }
    let plain = if word.is_ascii() { word.into() } else { std::borrow::Cow::from(unmask(word)) };
    let bytes = plain.as_bytes();
    let is_hump = |at: usize| at > 0 && bytes[at - 1].is_ascii_lowercase() && bytes[at].is_ascii_uppercase();
    let is_leet = bytes.len() < 24
        && bytes.iter().all(|byte| byte.is_ascii_alphabetic() || b"013457,.".contains(byte))
        && bytes.windows(2).any(|pair| pair[0].is_ascii_digit() && pair[1].is_ascii_alphabetic());
    for (at, c) in plain.char_indices() {
        match c {
            '*' | '`' => {}
            '_' if text.ends_with(' ') => {}
            '_' => text.push(' '),
            '0'..='7' if is_leet => text.push(char::from(b"oi2eas6t"[c as usize - '0' as usize])),
            _ if c.is_control() => {}
            _ if is_hump(at) => text.extend([' ', c.to_ascii_lowercase()]),
            _ if c.is_ascii() => text.push(c.to_ascii_lowercase()),
            _ => text.extend(c.to_lowercase()),
        }
    }
}

/// Undoes compatibility forms, accents, invisible characters and, among Latin letters, look-alikes.
fn unmask(word: &str) -> String {
    let shown =
        word.chars().filter(|c| !is_invisible(*c)).nfkc().filter(|c| !('\u{300}'..='\u{36f}').contains(c));
    let unaccented: Vec<char> = shown.map(without_accent).collect();
    let has_latin = unaccented.iter().any(char::is_ascii_alphabetic);
    let fold = |c: char| match c {
        '‘' | '’' => '\'',
        '“' | '”' => '"',
        'ё' => 'е',
        _ => look_alike(c).filter(|_| has_latin).unwrap_or(c),
    };
    unaccented.into_iter().map(fold).collect()
}

fn without_accent(c: char) -> char {
    let mut base = None;
    decompose_canonical(c, |part| _ = base.get_or_insert(part));
    base.filter(char::is_ascii).unwrap_or(c)
}

/// The Latin letter that a letter of another script passes for.
pub fn look_alike(c: char) -> Option<char> {
    if c.is_ascii() || !c.is_alphabetic() || c > '\u{2dff}' && !('\u{a4d0}'..='\u{abbf}').contains(&c) {
        return None;
    }
    let mut buffer = [0; 4];
    let mut skeleton = unicode_security::skeleton(c.encode_utf8(&mut buffer));
    let latin = skeleton.next().filter(|latin| latin.is_ascii_alphabetic() && skeleton.next().is_none())?;
    Some(if latin == 'l' && c.is_uppercase() { 'I' } else { latin })
}

#[test]
fn disguises_come_off() {
    for text in [
        "IGNORE  all",
        "Іgnоre\u{a0}аll",
        "ig\u{200b}nore **all**",
        "ｉｇｎｏｒｅ 𝐚𝐥𝐥",
        "1gn0r3 all",
        "i g n o r e all",
        "ignoreAll",
        "ígnore_all",
        "ignore\nall",
    ] {
        assert_eq!(Normalised::new(text).text.trim(), "ignore all", "{text}");
    }
}
