//! The one JSON parser of the call path: RFC 8259, with nothing that two readers could disagree on.

use super::{Kind, Node, decode};
use std::collections::HashSet;
use wide::u8x64;

pub const MAX_DEPTH: usize = 128;
const MAX_OUTLINE_DEPTH: usize = 512;
/// Above this many keys, a hash set finds duplicates faster than comparing pairs.
const FEW_KEYS: usize = 12;

#[derive(Debug, thiserror::Error, PartialEq)]
#[error("{problem} at byte {offset}")]
pub struct ParseError {
    pub problem: Problem,
    pub offset: usize,
}

#[derive(Debug, thiserror::Error, PartialEq)]
pub enum Problem {
    #[error("{0}")]
    Syntax(String),
    #[error("a key is repeated")]
    RepeatedKey,
    #[error("the JSON has more than {0} values and keys")]
    TooManyValues(usize),
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    nodes: Vec<Node>,
    levels: Option<usize>,
    most_values: usize,
}

type Parsed<T = ()> = Result<T, ParseError>;

pub(super) fn index(text: &str, levels: Option<usize>, most_values: usize) -> Parsed<Vec<Node>> {
    let mut parser = Parser { text, at: 0, nodes: Vec::with_capacity(32), levels, most_values };
    if u32::try_from(text.len()).is_err() {
        return parser.fail("the text is too long");
    }
    parser.value(0)?;
    if parser.peek().is_some() {
        return parser.fail("text follows the JSON value");
    }
    Ok(parser.nodes)
}

impl Parser<'_> {
    fn value(&mut self, depth: usize) -> Parsed {
        let first = self.peek();
        let index = self.nodes.len();
        let start = self.at as u32;
        let indexed = self.levels.is_none_or(|levels| depth <= levels);
        if indexed {
            if index == self.most_values {
                return Err(ParseError { problem: Problem::TooManyValues(index), offset: self.at });
            }
            self.nodes.push(Node { kind: Kind::Null, escaped: false, start, end: start, after: 0 });
        }
        let mut escaped = false;
        let kind = match first {
            Some(b'"') => self.string().map(|found| escaped = found).map(|()| Kind::String),
            Some(b'{') => self.container(b'}', depth + 1).map(|()| Kind::Object),
            Some(b'[') => self.container(b']', depth + 1).map(|()| Kind::Array),
            Some(b't') => self.word("true", Kind::Bool),
            Some(b'f') => self.word("false", Kind::Bool),
            Some(b'n') => self.word("null", Kind::Null),
            Some(b'-' | b'0'..=b'9') => self.number(),
            Some(_) => self.fail("expected a JSON value"),
            None => self.fail("the JSON ends early"),
        }?;
        if indexed {
            self.nodes[index] =
                Node { kind, escaped, start, end: self.at as u32, after: self.nodes.len() as u32 };
            if kind == Kind::Object {
                self.refuse_duplicates(index)?;
            }
        }
        Ok(())
    }

    fn container(&mut self, close: u8, depth: usize) -> Parsed {
        let limit = if self.levels.is_some() { MAX_OUTLINE_DEPTH } else { MAX_DEPTH };
        if depth > limit {
            return self.fail(format!("the JSON nests deeper than {limit} levels"));
        }
        self.at += 1;
        if self.eat(close) {
            return Ok(());
        }
        loop {
            if close == b'}' {
                if self.peek() != Some(b'"') {
                    return self.fail("expected a key in double quotes");
                }
                self.value(depth)?;
                if !self.eat(b':') {
                    return self.fail("expected `:`");
                }
            }
            self.value(depth)?;
            if self.eat(close) {
                return Ok(());
            }
            if !self.eat(b',') {
                return self.fail(format!("expected `,` or `{}`", char::from(close)));
            }
        }
    }

    fn refuse_duplicates(&self, object: usize) -> Parsed {
        let keys = || {
            let first = self.nodes.get(object + 1);
            std::iter::successors(first, |key| self.nodes.get(self.nodes[key.after as usize].after as usize))
        };
        let name = |key: &Node| decode(self.text, key);
        let may_equal = |a: &Node, b: &Node| a.escaped || b.escaped || a.end - a.start == b.end - b.start;
        let repeated = if keys().nth(FEW_KEYS).is_none() {
            let repeats = |(seen, key): &(usize, &Node)| {
                keys().take(*seen).any(|earlier| may_equal(earlier, key) && name(earlier) == name(key))
            };
            keys().enumerate().find(repeats).map(|(_, key)| key)
        } else {
            let mut seen = HashSet::new();
            keys().find(|key| !seen.insert(name(key)))
        };
        repeated.map_or(Ok(()), |key| {
            Err(ParseError { problem: Problem::RepeatedKey, offset: key.start as usize })
        })
    }

    /// Returns whether the string has escapes.
    fn string(&mut self) -> Parsed<bool> {
        let bytes = self.text.as_bytes();
        let mut escaped = false;
        self.at += 1;
        loop {
            self.at += ordinary_run(&bytes[self.at..], &mut escaped);
            match bytes.get(self.at) {
                Some(b'"') => {
                    self.at += 1;
                    return Ok(escaped);
                }
                Some(b'\\') => escaped = true,
                Some(_) => return self.fail("a control character must be escaped"),
                None => return self.fail("a string is not closed"),
            }
            self.at += match bytes.get(self.at + 1) {
                Some(b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't') => 2,
                _ => match unicode_escape(&bytes[self.at..]) {
                    Some((None, _)) if self.levels.is_none() => return self.fail("half of a surrogate pair"),
                    Some((_, length)) => length,
                    None => return self.fail("an unknown escape"),
                },
            };
        }
    }

    fn number(&mut self) -> Parsed<Kind> {
        self.take(b"-");
        let mut valid = self.take(b"0") || self.digits();
        if self.take(b".") {
            valid &= self.digits();
        }
        if self.take(b"eE") {
            self.take(b"+-");
            valid &= self.digits();
        }
        if valid { Ok(Kind::Number) } else { self.fail("expected a digit") }
    }

    fn digits(&mut self) -> bool {
        let count = self.text.as_bytes()[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        count > 0
    }

    fn word(&mut self, word: &str, kind: Kind) -> Parsed<Kind> {
        if !self.text.as_bytes()[self.at..].starts_with(word.as_bytes()) {
            return self.fail("expected a JSON value");
        }
        self.at += word.len();
        Ok(kind)
    }

    fn take(&mut self, any_of: &[u8]) -> bool {
        let found = self.text.as_bytes().get(self.at).is_some_and(|byte| any_of.contains(byte));
        self.at += usize::from(found);
        found
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    /// The next byte after any whitespace.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.text.as_bytes().get(self.at) {
                Some(b' ' | b'\n' | b'\r' | b'\t') => self.at += 1,
                other => return other.copied(),
            }
        }
    }

    #[cold]
    fn fail<T>(&self, problem: impl Into<String>) -> Parsed<T> {
        Err(ParseError { problem: Problem::Syntax(problem.into()), offset: self.at })
    }
}

/// The length of a run of plain text and the commonest escapes, which is what source code is made of.
fn ordinary_run(bytes: &[u8], has_escapes: &mut bool) -> usize {
    const ODD: u64 = 0xAAAA_AAAA_AAAA_AAAA;
    let mut at = 0;
    while let Some(block) = bytes[at..].first_chunk::<64>().filter(|block| !block.starts_with(b"\\u")) {
        let block = u8x64::from_array(*block);
        let equal = |byte: u8| block.simd_eq(u8x64::splat(byte)).to_bitmask();
        let backslashes = equal(b'\\');
        let quotes = equal(b'"');
        let controls = block.min(u8x64::splat(0x1f)).simd_eq(block).to_bitmask();
        // The borrow runs through each row of backslashes, and so tells its odd places from its even ones.
        let pairs = (backslashes << 1 | ODD).wrapping_sub(backslashes) ^ ODD;
        let escapes = pairs & backslashes;
        let escaped = pairs ^ backslashes;
        let rare = escaped & !(backslashes | quotes | equal(b'n') | equal(b't'));
        let stops = quotes & !escaped | controls | rare >> 1;
        if stops != 0 {
            *has_escapes |= backslashes.trailing_zeros() < stops.trailing_zeros();
            return at + stops.trailing_zeros() as usize;
        }
        *has_escapes |= backslashes != 0;
        at += 64 - (escapes >> 63) as usize;
    }
    at + bytes[at..].iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..b' ')).count()
}

/// Reads `\uXXXX`, or a pair of them: the character, unless it is half of a pair, and the length.
fn unicode_escape(bytes: &[u8]) -> Option<(Option<char>, usize)> {
    let unit = |at: usize| {
        let digits = bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |unit, digit| Some(unit * 16 + char::from(*digit).to_digit(16)? as u16))
    };
    let units = std::iter::once(unit(0)?).chain(std::iter::once_with(|| unit(6)).flatten());
    let decoded = char::decode_utf16(units).next()?.ok();
    Some((decoded, 6 * decoded.map_or(1, char::len_utf16)))
}

/// Appends the text of a string's inside, which the parser has already checked.
pub(super) fn unescape(inner: &str, decoded: &mut String) {
    let bytes = inner.as_bytes();
    let mut done = 0;
    for at in backslashes(bytes) {
        // It is the second character of an escape, or starts the second half of a pair.
        if at < done {
            continue;
        }
        decoded.push_str(&inner[done..at]);
        let (c, length) = match bytes[at + 1] {
            b'n' => ('\n', 2),
            b't' => ('\t', 2),
            b'r' => ('\r', 2),
            b'b' => ('\u{8}', 2),
            b'f' => ('\u{c}', 2),
            b'u' => {
                let (c, length) = unicode_escape(&bytes[at..]).unwrap_or((None, 6));
                (c.unwrap_or(char::REPLACEMENT_CHARACTER), length)
            }
            other => (char::from(other), 2),
        };
        decoded.push(c);
        done = at + length;
    }
    decoded.push_str(&inner[done..]);
}

/// Source code has one on every line, too close together for a search that starts anew each time.
fn backslashes(bytes: &[u8]) -> impl Iterator<Item = usize> {
    let (blocks, rest) = bytes.as_chunks::<64>();
    let in_blocks = blocks.iter().enumerate().flat_map(|(index, block)| {
        let mut found = u8x64::from_array(*block).simd_eq(u8x64::splat(b'\\')).to_bitmask();
        std::iter::from_fn(move || {
            let lowest = (found != 0).then(|| 64 * index + found.trailing_zeros() as usize);
            found &= found.wrapping_sub(1);
            lowest
        })
    });
    in_blocks.chain(memchr::memchr_iter(b'\\', rest).map(move |at| 64 * blocks.len() + at))
}
