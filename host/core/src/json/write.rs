//! Builds JSON text from pieces of JSON text, so that values pass through unchanged.

use super::Value;

pub fn quote(text: &str) -> String {
    let mut quoted = String::with_capacity(text.len() + 2);
    push_quoted(&mut quoted, text);
    quoted
}

pub(super) fn push_quoted(out: &mut String, text: &str) {
    if text.bytes().fold(true, |plain, byte| plain & (byte >= b' ') & (byte != b'"') & (byte != b'\\')) {
        out.extend(["\"", text, "\""]);
    } else {
        out.push_str(&serde_json::Value::from(text).to_string());
    }
}

/// An array of items that are JSON text already.
pub fn array<S: AsRef<str>>(items: impl IntoIterator<Item = S>) -> String {
    let mut text = String::from("[");
    for item in items {
        text.extend([if text.len() > 1 { "," } else { "" }, item.as_ref()]);
    }
    text + "]"
}

#[must_use]
pub struct Object {
    text: String,
    empty: bool,
}

impl Default for Object {
    fn default() -> Self {
        Self::with_capacity(64)
    }
}

impl Object {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn with_capacity(bytes: usize) -> Self {
        let mut text = String::with_capacity(bytes);
        text.push('{');
        Self { text, empty: true }
    }

    /// Adds a member whose value is JSON text already.
    pub fn raw(mut self, key: &str, json: &str) -> Self {
        self.key(key);
        self.text.push_str(json);
        self
    }

    pub fn maybe(self, key: &str, json: Option<&str>) -> Self {
        match json {
            Some(json) => self.raw(key, json),
            None => self,
        }
    }

    pub fn string(mut self, key: &str, text: &str) -> Self {
        self.key(key);
        push_quoted(&mut self.text, text);
        self
    }

    /// Adds a member that is an object, built in place.
    pub fn object(mut self, key: &str, build: impl FnOnce(Self) -> Self) -> Self {
        self.key(key);
        self.text.push('{');
        Self { text: build(Self { text: self.text, empty: true }).finish(), empty: false }
    }

    /// Adds a member whose value `write` appends as JSON text.
    pub fn written(mut self, key: &str, write: impl FnOnce(&mut String)) -> Self {
        self.key(key);
        write(&mut self.text);
        self
    }

    /// Adds all the members of an object's JSON text, byte for byte, indexed or not.
    pub fn inside_of(mut self, object: &str) -> Self {
        let members = object.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or_default();
        if !members.trim_start().is_empty() {
            self.text.extend([if std::mem::take(&mut self.empty) { "" } else { "," }, members]);
        }
        self
    }

    /// Adds another object's members, but for those named.
    pub fn copy(self, object: Value, except: &[&str]) -> Self {
        self.copy_if(object, |key| !except.contains(&key))
    }

    pub fn copy_if(self, object: Value, keep: impl Fn(&str) -> bool) -> Self {
        object
            .members()
            .filter(|(key, _)| keep(key))
            .fold(self, |copy, (key, value)| copy.raw(&key, value.raw()))
    }

    /// With those of the objects that it is being built in.
    pub fn bytes_so_far(&self) -> usize {
        self.text.len()
    }

    pub fn is_empty(&self) -> bool {
        self.empty
    }

    pub fn finish(mut self) -> String {
        self.text.push('}');
        self.text
    }

    fn key(&mut self, key: &str) {
        if !std::mem::take(&mut self.empty) {
            self.text.push(',');
        }
        push_quoted(&mut self.text, key);
        self.text.push(':');
    }
}

/// Valid JSON on one line, followed by `ending`. A line break can only stand between its tokens.
pub fn on_one_line(json: String, ending: &str) -> String {
    let has_break = memchr::memchr2(b'\n', b'\r', json.as_bytes()).is_some();
    (if has_break { json.replace(['\n', '\r'], " ") } else { json }) + ending
}

/// The same JSON with each invisible character in its strings as an escape.
pub fn escape_invisible(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        match c > '~' && crate::text::is_invisible(c) {
            true => escaped.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
            false => escaped.push(c),
        }
    }
    escaped
}
