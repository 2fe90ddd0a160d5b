//! All the text of a value in one buffer, as policies and the scanner read it.

use super::{Kind, Value, escape_token, parse};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TextKind {
    Value,
    Key,
    Number,
    /// Any text of a call's `inputResponses`.
    Input,
}

#[derive(Clone, Copy, Debug)]
pub struct TextSpan {
    pub start: u32,
    pub end: u32,
    /// The span of the nearest enclosing key, or this span's own index.
    pub key: u32,
    pub kind: TextKind,
    step: u32,
}

/// One token of a pointer. Pointers are spelt only on demand, as all of them together can be far
/// longer than the document.
#[derive(Clone, Copy)]
enum Step {
    Root,
    Member { parent: u32, key: u32 },
    Item { parent: u32, index: u32 },
}

pub struct Walk {
    /// Each piece is followed by a line feed.
    pub buffer: Arc<String>,
    pub spans: Vec<TextSpan>,
    steps: Vec<Step>,
}

struct Walker {
    buffer: String,
    spans: Vec<TextSpan>,
    steps: Vec<Step>,
    in_inputs: bool,
}

impl Walk {
    pub fn new(value: Value, inputs: Option<Value>) -> Self {
        let mut walk = Walker {
            buffer: String::with_capacity(value.raw().len()),
            spans: Vec::with_capacity(value.size()),
            steps: Vec::with_capacity(value.size()),
            in_inputs: false,
        };
        for root in [Some(value), inputs].into_iter().flatten() {
            walk.visit(root, Step::Root, None);
            walk.in_inputs = true;
        }
        Self { buffer: Arc::new(walk.buffer), spans: walk.spans, steps: walk.steps }
    }

    pub fn text(&self, span: &TextSpan) -> &str {
        &self.buffer[span.start as usize..span.end as usize]
    }

    /// The span of a string or number within the value that was walked.
    pub fn span_of(&self, root: Value, value: Value) -> &TextSpan {
        let before = &root.document.nodes[root.index as usize..value.index as usize];
        &self.spans[before.iter().filter(|node| matches!(node.kind, Kind::String | Kind::Number)).count()]
    }

    /// The span in which a place of the buffer lies, or which it ends.
    pub fn span_at(&self, offset: u32) -> &TextSpan {
        &self.spans[self.spans.partition_point(|span| span.end < offset)]
    }

    /// The pointer of the value that a span is, or is the key of.
    pub fn pointer(&self, span: &TextSpan) -> String {
        let mut tokens = Vec::new();
        let mut step = span.step;
        loop {
            let token;
            (step, token) = match self.steps[step as usize] {
                Step::Root => return tokens.iter().rev().flat_map(|token: &String| ["/", token]).collect(),
                Step::Member { parent, key } => {
                    (parent, escape_token(self.text(&self.spans[key as usize])).into())
                }
                Step::Item { parent, index } => (parent, index.to_string()),
            };
            tokens.push(token);
        }
    }
}

impl Walker {
    fn visit(&mut self, value: Value, step: Step, key: Option<u32>) {
        let parent = self.steps.len() as u32;
        self.steps.push(step);
        match value.kind() {
            Kind::String => self.push(value, TextKind::Value, parent, key),
            Kind::Number => self.push(value, TextKind::Number, parent, key),
            Kind::Array => {
                for (item, index) in value.items().zip(0..) {
                    self.visit(item, Step::Item { parent, index }, key);
                }
            }
            Kind::Object => {
                for (name, member) in value.raw_members() {
                    let own = self.spans.len() as u32;
                    self.push(name, TextKind::Key, self.steps.len() as u32, key);
                    self.visit(member, Step::Member { parent, key: own }, Some(own));
                }
            }
            Kind::Null | Kind::Bool => {}
        }
    }

    fn push(&mut self, value: Value, kind: TextKind, step: u32, key: Option<u32>) {
        let start = self.buffer.len() as u32;
        let raw = value.raw();
        match kind {
            TextKind::Number => self.buffer.push_str(raw),
            _ if value.node().escaped => parse::unescape(&raw[1..raw.len() - 1], &mut self.buffer),
            _ => self.buffer.push_str(&raw[1..raw.len() - 1]),
        }
        let kind = if self.in_inputs { TextKind::Input } else { kind };
        let key = key.unwrap_or(self.spans.len() as u32);
        self.spans.push(TextSpan { start, end: self.buffer.len() as u32, key, kind, step });
        self.buffer.push('\n');
    }
}
