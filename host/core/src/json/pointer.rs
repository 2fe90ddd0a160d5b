//! JSON Pointers (RFC 6901).

use super::{Kind, Value};
use std::borrow::Cow;
use std::collections::HashMap;

/// A container with no more values than this is searched directly.
const SMALL: usize = 64;

pub fn escape_token(key: &str) -> Cow<'_, str> {
    if key.contains(['~', '/']) { key.replace('~', "~0").replace('/', "~1").into() } else { key.into() }
}

/// The decoded tokens, or `None` if the text is no pointer.
pub fn tokens(pointer: &str) -> Option<impl Iterator<Item = Cow<'_, str>>> {
    fn unescape(token: &str) -> Cow<'_, str> {
        if token.contains('~') { token.replace("~1", "/").replace("~0", "~").into() } else { token.into() }
    }
    (pointer.is_empty() || pointer.starts_with('/')).then(|| pointer.split('/').skip(1).map(unescape))
}

/// Follows many pointers into one document, indexing each large container once.
#[derive(Default)]
pub struct Resolver {
    children: HashMap<u32, HashMap<String, u32>>,
}

impl Resolver {
    pub fn resolve<'a>(&mut self, root: Value<'a>, pointer: &str) -> Option<Value<'a>> {
        tokens(pointer)?.try_fold(root, |parent, token| self.child(parent, &token))
    }

    pub fn child<'a>(&mut self, parent: Value<'a>, token: &str) -> Option<Value<'a>> {
        if parent.size() <= SMALL {
            return match parent.kind() {
                Kind::Array => {
                    parent.items().nth(token.parse().ok().filter(|index: &usize| index.to_string() == token)?)
                }
                _ => parent.get(token),
            };
        }
        let children = self.children.entry(parent.index).or_insert_with(|| {
            let members = parent.members().map(|(key, value)| (key.into_owned(), value.index));
            members.chain(parent.items().enumerate().map(|(at, item)| (at.to_string(), item.index))).collect()
        });
        children.get(token).map(|&index| Value { index, ..parent })
    }
}
