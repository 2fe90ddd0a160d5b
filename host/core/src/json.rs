//! JSON that stays as its raw text, with one index over it. Numbers keep their digits, and what is
//! passed on is the very text that was read.

pub mod canonical;
mod parse;
mod pointer;
mod redact;
mod rewrite;
mod strings;
#[cfg(test)]
pub(crate) mod tests;
mod walk;
mod write;

pub use parse::{MAX_DEPTH, ParseError, Problem};
pub use pointer::{Resolver, escape_token, tokens};
pub use redact::{Redacted, Redaction, RedactionError, redact};
pub use rewrite::{is_well_formed, rewrite_scalars, unescaped};
use std::borrow::Cow;
use std::sync::{Arc, LazyLock};
pub use walk::{TextKind, TextSpan, Walk};
pub use write::{Object, array, escape_invisible, on_one_line, quote};

#[derive(Debug)]
pub struct Document {
    text: String,
    /// In document order. A member is its key followed by its value.
    nodes: Vec<Node>,
}

#[derive(Clone, Copy, Debug)]
struct Node {
    kind: Kind,
    escaped: bool,
    start: u32,
    end: u32,
    /// The index of the first node after this one and all that it contains.
    after: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Bool,
    Number,
    String,
    Array,
    Object,
}

impl Document {
    /// Indexes everything, and refuses duplicate keys and unpaired surrogates.
    pub fn parse(text: impl Into<String>) -> Result<Self, ParseError> {
        Self::parse_at_most(text.into(), usize::MAX).map_err(|(error, _)| error)
    }

    /// Like [`parse`](Self::parse), with a bound on the index. A failure gives the text back.
    pub fn parse_at_most(text: String, most_values: usize) -> Result<Self, (ParseError, String)> {
        match parse::index(&text, None, most_values) {
            Ok(nodes) => Ok(Self { text, nodes }),
            Err(error) => Err((error, text)),
        }
    }

    /// Checks all the syntax but indexes only the outer `levels`, for text that is passed on whole.
    pub fn outline(text: String, levels: usize) -> Result<Self, ParseError> {
        Ok(Self { nodes: parse::index(&text, Some(levels), usize::MAX)?, text })
    }

    pub fn root(&self) -> Value<'_> {
        Value { document: self, index: 0 }
    }

    pub fn text(&self) -> &str {
        &self.text
    }
}

/// One value of a document.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    document: &'a Document,
    index: u32,
}

impl<'a> Value<'a> {
    pub fn kind(self) -> Kind {
        self.node().kind
    }

    pub fn is_object(self) -> bool {
        self.kind() == Kind::Object
    }

    /// The value's own JSON text.
    pub fn raw(self) -> &'a str {
        &self.document.text[self.range()]
    }

    /// Where the value stands in the document's text.
    pub fn range(self) -> std::ops::Range<usize> {
        self.node().start as usize..self.node().end as usize
    }

    pub fn as_str(self) -> Option<Cow<'a, str>> {
        (self.kind() == Kind::String).then(|| self.decoded())
    }

    pub fn is_str(self, expected: &str) -> bool {
        self.as_str().is_some_and(|text| text == expected)
    }

    pub fn is_true(self) -> bool {
        self.raw() == "true"
    }

    pub fn get(self, key: &str) -> Option<Self> {
        let Document { text, nodes } = self.document;
        let end = if self.is_object() { self.node().after } else { 0 };
        let mut index = self.index + 1;
        while index < end {
            let name = &nodes[index as usize];
            let may_be_it = name.escaped || (name.end - name.start) as usize == key.len() + 2;
            if may_be_it && decode(text, name) == key {
                return Some(Self { index: index + 1, ..self });
            }
            index = nodes[index as usize + 1].after;
        }
        None
    }

    /// A member that is there and not null.
    pub fn present(self, key: &str) -> Option<Self> {
        self.get(key).filter(|value| value.kind() != Kind::Null)
    }

    pub fn string(self, key: &str) -> Option<Cow<'a, str>> {
        self.get(key)?.as_str()
    }

    /// Empty for anything but an object.
    pub fn members(self) -> impl Iterator<Item = (Cow<'a, str>, Self)> {
        self.raw_members().map(|(key, value)| (key.decoded(), value))
    }

    /// Empty for anything but an array.
    pub fn items(self) -> impl Iterator<Item = Self> {
        self.children(Kind::Array)
    }

    /// How many values this one holds at any depth, itself included.
    pub fn size(self) -> usize {
        (self.node().after - self.index) as usize
    }

    fn raw_members(self) -> impl Iterator<Item = (Self, Self)> {
        let mut children = self.children(Kind::Object);
        std::iter::from_fn(move || children.next().zip(children.next()))
    }

    fn children(self, of: Kind) -> impl Iterator<Item = Self> {
        let end = if self.kind() == of { self.node().after } else { 0 };
        let inside = move |index: u32| (index < end).then_some(Self { index, ..self });
        std::iter::successors(inside(self.index + 1), move |child| inside(child.node().after))
    }

    fn decoded(self) -> Cow<'a, str> {
        decode(&self.document.text, self.node())
    }

    fn node(self) -> &'a Node {
        &self.document.nodes[self.index as usize]
    }
}

#[inline]
fn decode<'a>(text: &'a str, node: &Node) -> Cow<'a, str> {
    let inner = &text[node.start as usize + 1..node.end as usize - 1];
    if node.escaped { decode_escapes(inner).into() } else { inner.into() }
}

fn decode_escapes(inner: &str) -> String {
    let mut decoded = Vec::with_capacity(inner.len() + strings::SPARE_BYTES);
    strings::unescape(inner.as_bytes(), &mut decoded);
    as_text(decoded)
}

/// For what was cut from a text at ASCII characters, and had whole characters added.
fn as_text(decoded: Vec<u8>) -> String {
    crate::text::from_utf8(decoded).expect("it is made of whole characters")
}

/// A value that keeps its document alive.
#[derive(Clone, Debug)]
pub struct Shared {
    document: Arc<Document>,
    index: u32,
}

impl Shared {
    pub fn parse(text: impl Into<String>) -> Result<Self, ParseError> {
        Document::parse(text).map(Self::from)
    }

    pub fn empty_object() -> Self {
        static EMPTY: LazyLock<Shared> = LazyLock::new(|| {
            let nodes = vec![Node { kind: Kind::Object, escaped: false, start: 0, end: 2, after: 1 }];
            Document { text: "{}".to_owned(), nodes }.into()
        });
        EMPTY.clone()
    }

    pub fn value(&self) -> Value<'_> {
        Value { document: &self.document, index: self.index }
    }

    pub fn raw(&self) -> &str {
        self.value().raw()
    }

    /// Another value of the same document.
    pub fn share(&self, value: Value) -> Self {
        debug_assert!(std::ptr::eq(value.document, &*self.document));
        Self { document: Arc::clone(&self.document), index: value.index }
    }

    pub fn get(&self, key: &str) -> Option<Self> {
        self.value().get(key).map(|value| self.share(value))
    }
}

impl From<Document> for Shared {
    fn from(document: Document) -> Self {
        Self { document: Arc::new(document), index: 0 }
    }
}

impl serde::Serialize for Shared {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let raw: &serde_json::value::RawValue =
            serde_json::from_str(self.raw()).map_err(serde::ser::Error::custom)?;
        raw.serialize(serializer)
    }
}

impl<'de> serde::Deserialize<'de> for Shared {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<serde_json::value::RawValue>::deserialize(deserializer)?;
        Self::parse(Box::<str>::from(raw)).map_err(serde::de::Error::custom)
    }
}
