//! The one JSON parser of the call path: RFC 8259, with nothing that two readers could disagree on.

use super::strings::{ordinary_run, short_run, unicode_escape};
use super::{Kind, Node, decode};
use std::collections::HashSet;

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

/// Boxed, so that success fits a register.
type Parsed<T = ()> = Result<T, Box<ParseError>>;

pub(super) fn index(text: &str, levels: Option<usize>, most_values: usize) -> Result<Vec<Node>, ParseError> {
    let mut parser = Parser { text, at: 0, nodes: Vec::with_capacity(32), levels, most_values };
    parser.document().map(|()| parser.nodes).map_err(|error| *error)
}

impl Parser<'_> {
    fn document(&mut self) -> Parsed {
        if u32::try_from(self.text.len()).is_err() {
            return self.fail("the text is too long");
        }
        self.value(0)?;
        if self.peek().is_some() { self.fail("text follows the JSON value") } else { Ok(()) }
    }

    /// Inlined, so that only a container costs a call.
    #[inline(always)]
    fn value(&mut self, depth: usize) -> Parsed {
        let first = self.peek();
        let start = self.at;
        let (kind, escaped) = match first {
            Some(b'"') => (Kind::String, self.string()?),
            Some(b'-' | b'0'..=b'9') => (self.number()?, false),
            Some(b'{') => return self.container(Kind::Object, depth),
            Some(b'[') => return self.container(Kind::Array, depth),
            _ => (self.word()?, false),
        };
        self.add_node(kind, escaped, start, depth).map(drop)
    }

    /// Says whether the value is at a level that is indexed.
    #[inline(always)]
    fn add_node(&mut self, kind: Kind, escaped: bool, start: usize, depth: usize) -> Parsed<bool> {
        if self.levels.is_some_and(|levels| depth > levels) {
            return Ok(false);
        }
        let index = self.nodes.len();
        if index == self.most_values {
            return Err(Box::new(ParseError { problem: Problem::TooManyValues(index), offset: start }));
        }
        self.nodes.push(Node {
            kind,
            escaped,
            start: start as u32,
            end: self.at as u32,
            after: index as u32 + 1,
        });
        Ok(true)
    }

    fn container(&mut self, kind: Kind, depth: usize) -> Parsed {
        let index = self.nodes.len();
        let is_indexed = self.add_node(kind, false, self.at, depth)?;
        let limit = if self.levels.is_some() { MAX_OUTLINE_DEPTH } else { MAX_DEPTH };
        if depth >= limit {
            return self.fail(format!("the JSON nests deeper than {limit} levels"));
        }
        let close = if kind == Kind::Object { b'}' } else { b']' };
        // A bit for each key, by its length and first byte. Keys that share none differ.
        let mut shapes = 0u64;
        let mut may_repeat = false;
        self.at += 1;
        let mut has_more = !self.eat(close);
        while has_more {
            if kind == Kind::Object {
                let shape = self.key(depth + 1)?;
                may_repeat |= shapes & shape != 0;
                shapes |= shape;
            }
            self.value(depth + 1)?;
            has_more = self.eat(b',');
            if !has_more && !self.eat(close) {
                return self.fail(format!("expected `,` or `{}`", char::from(close)));
            }
        }
        if is_indexed {
            self.nodes[index].end = self.at as u32;
            self.nodes[index].after = self.nodes.len() as u32;
        }
        if is_indexed && may_repeat { self.refuse_duplicates(index) } else { Ok(()) }
    }

    /// Returns its shape. One with escapes could be any key.
    #[inline(always)]
    fn key(&mut self, depth: usize) -> Parsed<u64> {
        if self.peek() != Some(b'"') {
            return self.fail("expected a key in double quotes");
        }
        let start = self.at;
        let escaped = self.string()?;
        self.add_node(Kind::String, escaped, start, depth)?;
        let shape = 1 << ((5 * (self.at - start) + usize::from(self.text.as_bytes()[start + 1])) % 64);
        if self.eat(b':') { Ok(if escaped { u64::MAX } else { shape }) } else { self.fail("expected `:`") }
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
            Err(Box::new(ParseError { problem: Problem::RepeatedKey, offset: key.start as usize }))
        })
    }

    /// Returns whether the string has escapes.
    #[inline(always)]
    fn string(&mut self) -> Parsed<bool> {
        self.at += 1;
        let rest = &self.text.as_bytes()[self.at..];
        match short_run(rest).filter(|length| rest[*length] == b'"') {
            Some(length) => {
                self.at += length + 1;
                Ok(false)
            }
            None => self.rest_of_string(),
        }
    }

    fn rest_of_string(&mut self) -> Parsed<bool> {
        let bytes = self.text.as_bytes();
        let mut escaped = false;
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

    fn word(&mut self) -> Parsed<Kind> {
        let rest = &self.text.as_bytes()[self.at..];
        let words = [("true", Kind::Bool), ("false", Kind::Bool), ("null", Kind::Null)];
        let Some((word, kind)) = words.into_iter().find(|(word, _)| rest.starts_with(word.as_bytes())) else {
            return self.fail(if rest.is_empty() { "the JSON ends early" } else { "expected a JSON value" });
        };
        self.at += word.len();
        Ok(kind)
    }

    #[inline(always)]
    fn take(&mut self, any_of: &[u8]) -> bool {
        let found =
            self.text.as_bytes().get(self.at).is_some_and(|byte| any_of.iter().any(|own| own == byte));
        self.at += usize::from(found);
        found
    }

    #[inline(always)]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    /// The next byte after any whitespace.
    #[inline(always)]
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
        Err(Box::new(ParseError { problem: Problem::Syntax(problem.into()), offset: self.at }))
    }
}
