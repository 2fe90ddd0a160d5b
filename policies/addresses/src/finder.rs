//! Finds addresses in text. Each has one of a few marks, so only the words around those are read.

use crate::{Address, Kind, Link, hosts, numbers};
use std::net::Ipv4Addr;
use std::ops::{Range, RangeInclusive};
use wide::u8x16;

const TOKEN_BYTES: RangeInclusive<usize> = 8..=100;
const HANDLE_BYTES: RangeInclusive<usize> = 3..=80;
const MOST_NAME_BYTES: usize = 320;
const MOST_LINK_BYTES: usize = 4096;

pub struct Found {
    pub address: Address,
    pub range: Range<usize>,
    /// The text has a longer link, and this is its host, its repository or all but its query.
    pub is_part_of_link: bool,
}

struct Finder<'a, F> {
    text: &'a str,
    found: F,
    /// How far each kind has been read, which keeps the search linear.
    link_end: usize,
    dotted_end: usize,
    path_end: usize,
    number_end: usize,
    token_end: usize,
}

pub fn find(text: &str, found: impl FnMut(Found)) {
    let mut finder =
        Finder { text, found, link_end: 0, dotted_end: 0, path_end: 0, number_end: 0, token_end: 0 };
    let (blocks, rest) = text.as_bytes().as_chunks::<16>();
    let mut last = [0; 16];
    last[..rest.len()].copy_from_slice(rest);
    for (index, block) in blocks.iter().chain([&last]).enumerate() {
        let mut marks = marks_in(*block);
        while marks != 0 {
            finder.at_mark(16 * index + marks.trailing_zeros() as usize);
            marks &= marks - 1;
        }
    }
}

/// A bit for each `@` and `#`, and for `.`, `/` and the digits, which are neighbours in ASCII.
fn marks_in(block: [u8; 16]) -> u32 {
    let bytes = u8x16::from_array(block);
    let past_dot = bytes - u8x16::splat(b'.');
    let is_near_dot = past_dot.min(u8x16::splat(b'9' - b'.')).simd_eq(past_dot);
    (is_near_dot | bytes.simd_eq(u8x16::splat(b'@')) | bytes.simd_eq(u8x16::splat(b'#'))).to_bitmask()
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-'
}

fn is_in_name(byte: u8) -> bool {
    is_in_word(byte) || byte == b'.'
}

impl<F: FnMut(Found)> Finder<'_, F> {
    fn at_mark(&mut self, at: usize) {
        let byte_at = |at: usize| self.text.as_bytes().get(at).copied().unwrap_or(b' ');
        let (before, after) = (byte_at(at.wrapping_sub(1)), byte_at(at + 1));
        match byte_at(at) {
            b'/' if before == b':' && after == b'/' => self.schemed_link(at),
            b'@' if is_in_name(before) => self.mail(at),
            _ if at < self.link_end => {}
            b'.' if at >= self.dotted_end && after.is_ascii_alphabetic() && is_in_word(before) => {
                self.dotted(at)
            }
            b'/' if at >= self.path_end && is_in_word(before) && is_in_word(after) => self.repository(at),
            b'@' | b'#' if after.is_ascii_alphabetic() && !is_in_word(before) => self.handle(at),
            b'0'..=b'9' => {
                self.token(at);
                self.number(at);
            }
            _ => {}
        }
    }

    fn start_of(&self, at: usize, belongs: impl Fn(u8) -> bool) -> usize {
        let before = self.text.as_bytes()[..at].iter().rev().take(MOST_NAME_BYTES);
        at - before.take_while(|byte| belongs(**byte)).count()
    }

    fn end_of(&self, at: usize, belongs: impl Fn(u8) -> bool) -> usize {
        at + self.text.as_bytes()[at..].iter().take_while(|byte| belongs(**byte)).count()
    }

    /// Without the full stop or the dashes of the sentence around it.
    fn trimmed(&self, range: Range<usize>) -> Range<usize> {
        let kept = self.text[range.clone()].trim_start_matches(['.', '-', '_', '\'']);
        let start = range.end - kept.len();
        start..start + kept.trim_end_matches(['.', '-', '_']).len()
    }

    fn give(&mut self, kind: Kind, range: Range<usize>) {
        let address = Address::new(kind, &self.text[range.clone()]);
        (self.found)(Found { address, range, is_part_of_link: false });
    }

    fn schemed_link(&mut self, slashes: usize) {
        // One in another's query ends with that one.
        let is_nested = slashes < self.link_end;
        let start = self.start_of(slashes - 1, |byte| byte.is_ascii_alphabetic());
        let most_bytes = if is_nested { MOST_NAME_BYTES } else { MOST_LINK_BYTES };
        if start < slashes - 1 {
            self.link(start, most_bytes);
        }
    }

    fn link(&mut self, start: usize, most_bytes: usize) {
        let written = link_at_start(&self.text[start..self.text.floor_char_boundary(start + most_bytes)]);
        let range = start..start + written.len();
        self.link_end = self.link_end.max(range.end);
        let Some(link) = Link::parse(written) else { return };
        let mut give = |kind, text, is_part_of_link| {
            (self.found)(Found { address: Address { kind, text }, range: range.clone(), is_part_of_link });
        };
        if !link.is_only_a_host() {
            give(Kind::Link, link.whole(), false);
        }
        if !link.query.is_empty() && !link.path.is_empty() {
            give(Kind::Link, link.without_query(), true);
        }
        if let Some(repository) = link.repository() {
            give(Kind::Repository, Address::new(Kind::Repository, &repository).text, false);
        }
        let is_part = !link.is_only_a_host();
        give(Kind::Host, link.host, is_part);
    }

    fn mail(&mut self, at: usize) {
        let start = self.start_of(at, |byte| is_in_name(byte) || b"+%'".contains(&byte));
        let mut end = self.end_of(at + 1, is_in_name);
        // Only then, since some scripts put no space between an address and the next word.
        if !self.text[at..end].trim_end_matches('.').contains('.') {
            let host = self.text[at + 1..].chars().take(MOST_NAME_BYTES);
            end = at
                + 1
                + host
                    .take_while(|c| c.is_alphanumeric() || ".-".contains(*c))
                    .map(char::len_utf8)
                    .sum::<usize>();
        }
        let range = self.trimmed(start..end);
        self.dotted_end = range.end;
        let has_host = range.end > at && self.text[at..range.end].contains('.');
        if !has_host || range.start >= at || range.len() > MOST_NAME_BYTES {
            return;
        }
        match self.text[range.start..].starts_with("git@") && self.text[range.end..].starts_with(':') {
            true => self.link(range.start, MOST_NAME_BYTES),
            false => self.give(Kind::Mail, range),
        }
    }

    fn dotted(&mut self, dot: usize) {
        self.dotted_end = self.end_of(dot, is_in_name);
        let last_label = self.text[dot..self.dotted_end].trim_end_matches(['.', '-', '_']);
        let after = &self.text.as_bytes()[self.dotted_end..];
        let has_path = matches!(after, [b'/' | b'?', next, ..] if is_in_word(*next) || *next == b'?');
        if matches!(after, [b'@' | b'(', ..]) || !has_path && !hosts::has_known_ending(last_label) {
            return;
        }
        let start = self.trimmed(self.start_of(dot, is_in_name)..self.dotted_end).start;
        if !self.text[..start].ends_with('/') {
            self.link(start, if has_path { MOST_LINK_BYTES } else { dot + last_label.len() - start });
        }
    }

    fn repository(&mut self, slash: usize) {
        let is_in_path = |byte| is_in_name(byte) || byte == b'/';
        self.path_end = self.end_of(slash, is_in_path);
        let range = self.trimmed(self.start_of(slash, is_in_path)..self.path_end);
        let written = &self.text[range.clone()];
        let is_pair = written.matches('/').count() == 1 && written.len() <= *TOKEN_BYTES.end();
        if is_pair && written.bytes().any(|byte| byte.is_ascii_alphabetic()) {
            self.give(Kind::Repository, range);
        }
    }

    fn handle(&mut self, mark: usize) {
        let range = self.trimmed(mark..self.end_of(mark + 1, is_in_name));
        if HANDLE_BYTES.contains(&range.len()) {
            self.give(Kind::Handle, range);
        }
    }

    fn token(&mut self, digit: usize) {
        if digit < self.token_end {
            return;
        }
        self.token_end = self.end_of(digit, is_in_word);
        let range = self.start_of(digit, is_in_word)..self.token_end;
        if let Some(length) = numbers::grouped_iban_length(&self.text.as_bytes()[range.start..]) {
            self.token_end = range.start + length;
            return self.give(Kind::Token, range.start..self.token_end);
        }
        let is_mixed = || self.text[range.clone()].bytes().any(|byte| byte.is_ascii_alphabetic());
        let is_time = matches!(self.text.as_bytes()[range.end..], [b':', b'0'..=b'9', ..]);
        if TOKEN_BYTES.contains(&range.len()) && is_mixed() && !is_time {
            self.give(Kind::Token, self.trimmed(range));
        }
    }

    fn number(&mut self, digit: usize) {
        if digit < self.number_end {
            return;
        }
        let range = numbers::run_from(self.text.as_bytes(), digit);
        self.number_end = range.end;
        let run = &self.text[range.clone()];
        if let Some(host) = run.split(' ').find(|group| group.len() > 6 && group.parse::<Ipv4Addr>().is_ok())
        {
            let start = range.start + run.find(host).unwrap_or(0);
            return self.link(start, MOST_LINK_BYTES);
        }
        for reading in numbers::readings(run) {
            let address = Address::new(Kind::Number, &run[reading.clone()]);
            let range = range.start + reading.start..range.start + reading.end;
            let tail = numbers::tail_of(&address.text).map(|tail| Address::new(Kind::Number, tail));
            for address in [address].into_iter().chain(tail) {
                (self.found)(Found { address, range: range.clone(), is_part_of_link: false });
            }
        }
    }
}

/// Without the punctuation and the brackets of the text around it.
fn link_at_start(text: &str) -> &str {
    let mut depth = 0_usize;
    let ends = |c: char| match c {
        '(' | '[' => {
            depth += 1;
            false
        }
        ')' | ']' => depth.checked_sub(1).map(|less| depth = less).is_none(),
        '"' | '\'' | '<' | '>' | '`' | '\\' | '|' | '{' | '}' => true,
        _ => c.is_whitespace() || !c.is_ascii() && !c.is_alphanumeric(),
    };
    text[..text.find(ends).unwrap_or(text.len())].trim_end_matches(['.', ',', ';', ':', '!', '?', '*'])
}
