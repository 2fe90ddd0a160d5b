//! What a program's own tool gave, to and from the form of an MCP result.

use crate::json::{Kind, Object, Value};

#[derive(Clone, Copy)]
pub enum Form {
    Text,
    Blocks,
    Result,
    Data,
}

impl Form {
    pub fn of(given: Value) -> Self {
        let is_blocks =
            |list: Value| list.kind() == Kind::Array && list.items().all(|block| block.get("type").is_some());
        match given.kind() {
            Kind::String => Self::Text,
            _ if is_blocks(given) => Self::Blocks,
            _ if given.get("content").is_some_and(is_blocks) || given.get("structuredContent").is_some() => {
                Self::Result
            }
            _ => Self::Data,
        }
    }

    /// The inverse of [`as_result`].
    pub fn taken_from(self, result: Value<'_>) -> Option<&str> {
        let given = match self {
            Self::Text => result.get("content")?.items().next()?.get("text")?,
            Self::Blocks => result.get("content")?,
            Self::Result => result,
            Self::Data => result.get("structuredContent")?,
        };
        Some(given.raw())
    }
}

pub fn as_result(given: Value) -> String {
    match Form::of(given) {
        Form::Text => format!(r#"{{"content":[{{"type":"text","text":{}}}]}}"#, given.raw()),
        Form::Blocks => Object::new().raw("content", given.raw()).finish(),
        Form::Result => given.raw().to_owned(),
        Form::Data => Object::new().raw("structuredContent", given.raw()).finish(),
    }
}
