//! All the text of a value in one buffer, as policies and the scanner read it.

use super::{Document, Kind, Node, Value, as_text, escape_token, strings};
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
    buffer: Vec<u8>,
    spans: Vec<TextSpan>,
    steps: Vec<Step>,
    in_inputs: bool,
}

impl Walk {
    pub fn new(value: Value, inputs: Option<Value>) -> Self {
        let mut walk = Walker {
            buffer: Vec::with_capacity(value.raw().len() + strings::SPARE_BYTES),
            spans: Vec::with_capacity(value.size()),
            steps: Vec::with_capacity(value.size()),
            in_inputs: false,
        };
        for root in [Some(value), inputs].into_iter().flatten() {
            walk.visit(root.document, root.index, Step::Root, None);
            walk.in_inputs = true;
        }
        Self { buffer: Arc::new(as_text(walk.buffer)), spans: walk.spans, steps: walk.steps }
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
    /// Inlined, so that only a container costs a call.
    #[inline(always)]
    fn visit(&mut self, document: &Document, index: u32, step: Step, key: Option<u32>) {
        let own_step = self.steps.len() as u32;
        self.steps.push(step);
        let node = &document.nodes[index as usize];
        match node.kind {
            Kind::String => self.push(document, node, TextKind::Value, own_step, key),
            Kind::Number => self.push(document, node, TextKind::Number, own_step, key),
            Kind::Array | Kind::Object => self.visit_children(document, index, own_step, key),
            Kind::Null | Kind::Bool => {}
        }
    }

    fn visit_children(&mut self, document: &Document, container: u32, parent: u32, key: Option<u32>) {
        let Node { kind, after, .. } = document.nodes[container as usize];
        let mut child = container + 1;
        let mut index = 0;
        while child < after {
            if kind == Kind::Object {
                let name = self.spans.len() as u32;
                self.push(
                    document,
                    &document.nodes[child as usize],
                    TextKind::Key,
                    self.steps.len() as u32,
                    key,
                );
                child += 1;
                self.visit(document, child, Step::Member { parent, key: name }, Some(name));
            } else {
                self.visit(document, child, Step::Item { parent, index }, key);
            }
            child = document.nodes[child as usize].after;
            index += 1;
        }
    }

    #[inline(always)]
    fn push(&mut self, document: &Document, node: &Node, kind: TextKind, step: u32, key: Option<u32>) {
        let start = self.buffer.len() as u32;
        let quote = usize::from(kind != TextKind::Number);
        let inside = node.start as usize + quote..node.end as usize - quote;
        match node.escaped {
            true => strings::unescape(&document.text.as_bytes()[inside], &mut self.buffer),
            false => strings::append(document.text.as_bytes(), inside, &mut self.buffer),
        }
        let kind = if self.in_inputs { TextKind::Input } else { kind };
        let key = key.unwrap_or(self.spans.len() as u32);
        self.spans.push(TextSpan { start, end: self.buffer.len() as u32, key, kind, step });
        self.buffer.push(b'\n');
    }
}
