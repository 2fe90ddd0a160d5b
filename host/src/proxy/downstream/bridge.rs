//! Carries a server's answer to a client of another revision. Within one, its text is untouched.

use super::client::{Client, Reply};
use callgate_core::json::{self, Document, Object, Shared, Value};
use callgate_core::mcp::{self, Revision, RpcError, meta};

const MODERN_MEMBERS: [&str; 3] = ["resultType", "ttlMs", "cacheScope"];
/// What a modern client gets for an error code that its revision retired.
const NEEDS_URL_ELICITATION: i64 = -31042;

impl Client {
    /// `cacheable` results need cache hints in the modern era.
    pub fn relay_result(&self, id: &Shared, result: Value, from: Revision, cacheable: bool) -> Reply {
        let size = result.raw().len();
        let is_whole = match self.revision.is_modern() {
            true => from.is_modern() && !cacheable && result.get("resultType").is_some(),
            false => from <= self.revision || self.revision >= Revision::June2025 && !from.is_modern(),
        };
        if is_whole {
            return Reply::ok(mcp::response(id.raw(), size, |object| object.inside_of(result.raw())));
        }
        if self.revision.is_modern() {
            // Another caller may get another verdict, so nothing read here is ever public.
            let lifetime =
                cacheable.then(|| result.get("ttlMs").filter(|_| from.is_modern()).map_or("0", Value::raw));
            let hints = |object: Object| {
                object.maybe("ttlMs", lifetime).maybe("cacheScope", cacheable.then_some("\"private\""))
            };
            return self.result(id, size, |object| hints(object.copy(result, &MODERN_MEMBERS)));
        }
        self.result(id, size, |object| {
            result.members().fold(object, |object, (key, value)| match &*key {
                _ if MODERN_MEMBERS.contains(&&*key) => object,
                "_meta" => object.maybe("_meta", without_server_info(value).as_deref()),
                "structuredContent" if !value.is_object() => object,
                "content" => object.raw("content", &self.content(value, result.get("structuredContent"))),
                _ => object.raw(&key, value.raw()),
            })
        })
    }

    pub fn relay_error(&self, id: &Shared, error: Value) -> Reply {
        let read = RpcError::read(error);
        let code = match read.code {
            RpcError::RESOURCE_NOT_FOUND if self.revision.is_modern() => RpcError::INVALID_PARAMS,
            RpcError::URL_ELICITATION_REQUIRED if self.revision.is_modern() => NEEDS_URL_ELICITATION,
            // These are about the gateway's own request, which the client cannot mend.
            RpcError::HEADER_MISMATCH | RpcError::UNSUPPORTED_VERSION => RpcError::INTERNAL,
            code => code,
        };
        let body = |object: Object| {
            object
                .raw("code", &code.to_string())
                .string("message", &read.message)
                .copy(error, &["code", "message"])
        };
        let text = Object::new().raw("jsonrpc", "\"2.0\"").raw("id", id.raw()).object("error", body).finish();
        Reply { status: self.status_of(code), text }
    }

    /// Content as this revision can read it. What it has no form for becomes text.
    fn content<'a>(&self, blocks: Value<'a>, structured: Option<Value>) -> std::borrow::Cow<'a, str> {
        let as_text = |text: &str| Object::new().string("type", "text").string("text", text).finish();
        let is_empty = blocks.raw().trim_matches(['[', ']', ' ', '\n', '\r', '\t']).is_empty();
        if let Some(only) = structured.filter(|structured| is_empty && !structured.is_object()) {
            return json::array([as_text(only.raw())]).into();
        }
        let Some(blocks) = (self.revision < Revision::June2025)
            .then(|| Document::outline(blocks.raw().to_owned(), 2).ok())
            .flatten()
        else {
            return blocks.raw().into();
        };
        let older = |block: Value| match block.string("type").as_deref() {
            Some("resource_link") => as_text(block.raw()),
            Some("audio") if self.revision < Revision::March2025 => {
                as_text("[audio, which this protocol revision cannot carry]")
            }
            _ => block.raw().to_owned(),
        };
        json::array(blocks.root().items().map(older)).into()
    }
}

fn without_server_info(written: Value) -> Option<String> {
    let written = Document::outline(written.raw().to_owned(), 1).ok()?;
    Some(Object::new().copy(written.root(), &[meta::SERVER_INFO]))
        .filter(|rest| !rest.is_empty())
        .map(Object::finish)
}
