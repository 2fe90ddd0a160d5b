//! Writes an answer in a client's revision. Any text of a server's in it comes from a [`Released`].

use super::Era;
use crate::base::offload;
use crate::engine::pipeline::Released;
use callgate_core::json::{self, Document, Object, Shared, Value};
use callgate_core::mcp::{self, LogLevel, Revision, RpcError, meta};
use hyper::StatusCode;

const MODERN_MEMBERS: [&str; 3] = ["resultType", "ttlMs", "cacheScope"];
/// What a modern client gets for an error code that its revision retired.
const NEEDS_URL_ELICITATION: i64 = -31042;

/// A result above this size is not worth copying into its response.
const COPIED_BYTES: usize = 32 << 10;

/// Lists are cheap to serve and may close at any moment, so a client should not keep them long.
const CACHE_MS: &str = "5000";

/// The last message of an answer.
pub struct Reply {
    pub status: StatusCode,
    /// Empty if the request was cancelled, and so gets no response.
    pub text: String,
    /// A large result that goes as it came. It follows `text`, and a closing brace follows it.
    pub uncopied: Option<Shared>,
}

impl Reply {
    pub fn ok(text: String) -> Self {
        Self { status: StatusCode::OK, text, uncopied: None }
    }

    pub fn into_text(self) -> String {
        match self.uncopied {
            Some(result) => {
                offload::if_large(result.raw().len(), || [&self.text, result.raw(), "}"].concat())
            }
            None => self.text,
        }
    }
}

impl Era {
    /// A result that the gateway writes itself.
    pub fn result(self, id: &Shared, size: usize, members: impl FnOnce(Object) -> Object) -> Reply {
        let kind = self.is_modern().then_some("\"complete\"");
        Reply::ok(mcp::response(id.raw(), size, |result| members(result).maybe("resultType", kind)))
    }

    /// The same, with the hints that a modern list needs. What is listed depends on who asks.
    pub fn cacheable(self, id: &Shared, size: usize, members: impl FnOnce(Object) -> Object) -> Reply {
        self.result(id, size, |result| match self.is_modern() {
            true => members(result).raw("ttlMs", CACHE_MS).string("cacheScope", "private"),
            false => members(result),
        })
    }

    pub fn error(self, id: &Shared, error: &RpcError) -> Reply {
        Reply { status: self.status_of(error.code), ..Reply::ok(error.to_response(id.raw())) }
    }

    pub fn status_of(self, code: i64) -> StatusCode {
        match code {
            _ if !self.is_modern() => StatusCode::OK,
            RpcError::METHOD_NOT_FOUND => StatusCode::NOT_FOUND,
            RpcError::HEADER_MISMATCH | RpcError::MISSING_CAPABILITY | RpcError::UNSUPPORTED_VERSION => {
                StatusCode::BAD_REQUEST
            }
            _ => StatusCode::OK,
        }
    }

    /// A legacy client that set no level takes whatever the server sends; a modern one takes nothing.
    pub fn wants_log(self, chosen: Option<LogLevel>, level: LogLevel) -> bool {
        chosen.or((!self.is_modern()).then_some(LogLevel::DEBUG)).is_some_and(|least| level >= least)
    }

    pub fn resource_not_found(self) -> i64 {
        if self.is_modern() { RpcError::INVALID_PARAMS } else { RpcError::RESOURCE_NOT_FOUND }
    }

    /// Adds to a greeting who answers, and in which revisions.
    pub fn introduce(self, greeting: Object, identity: &str) -> Object {
        if !self.is_modern() {
            return greeting.string("protocolVersion", self.0.name()).raw("serverInfo", identity);
        }
        let versions = json::array(Revision::ALL.iter().rev().map(|revision| json::quote(revision.name())));
        greeting
            .raw("supportedVersions", &versions)
            .object("_meta", |own| own.raw(meta::SERVER_INFO, identity))
    }

    /// `cacheable` results need cache hints in the modern era.
    pub fn relay_result(self, id: &Shared, released: &Released, from: Self, cacheable: bool) -> Reply {
        let result = released.json().value();
        let size = result.raw().len();
        let is_whole = match self.is_modern() {
            true => from.is_modern() && !cacheable && result.get("resultType").is_some(),
            false => from.0 <= self.0 || self.0 >= Revision::June2025 && !from.is_modern(),
        };
        if !is_whole {
            offload::if_large(size, || self.translate_result(id, result, from, cacheable))
        } else if size > COPIED_BYTES && result.is_object() {
            let opening = format!(r#"{{"jsonrpc":"2.0","id":{},"result":"#, id.raw());
            Reply { uncopied: Some(released.json().clone()), ..Reply::ok(opening) }
        } else {
            Reply::ok(mcp::response(id.raw(), size, |object| object.inside_of(result.raw())))
        }
    }

    fn translate_result(self, id: &Shared, result: Value, from: Self, cacheable: bool) -> Reply {
        let size = result.raw().len();
        if self.is_modern() {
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

    pub fn relay_error(self, id: &Shared, error: &Released) -> Reply {
        let error = error.json().value();
        let read = RpcError::read(error);
        let code = match read.code {
            RpcError::RESOURCE_NOT_FOUND if self.is_modern() => RpcError::INVALID_PARAMS,
            RpcError::URL_ELICITATION_REQUIRED if self.is_modern() => NEEDS_URL_ELICITATION,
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
        Reply { status: self.status_of(code), ..Reply::ok(text) }
    }

    /// Content as this revision can read it. What it has no form for becomes text.
    fn content<'a>(self, blocks: Value<'a>, structured: Option<Value>) -> std::borrow::Cow<'a, str> {
        let as_text = |text: &str| Object::new().string("type", "text").string("text", text).finish();
        let is_empty = blocks.raw().trim_matches(['[', ']', ' ', '\n', '\r', '\t']).is_empty();
        if let Some(only) = structured.filter(|structured| is_empty && !structured.is_object()) {
            return json::array([as_text(only.raw())]).into();
        }
        let Some(blocks) = (self.0 < Revision::June2025)
            .then(|| Document::outline(blocks.raw().to_owned(), 2).ok())
            .flatten()
        else {
            return blocks.raw().into();
        };
        let older = |block: Value| match block.string("type").as_deref() {
            Some("resource_link") => as_text(block.raw()),
            Some("audio") if self.0 < Revision::March2025 => {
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

/// The legacy era requires an id of each URL elicitation, and the modern one has none.
pub fn with_elicitation_id(params: Shared) -> Option<Shared> {
    const ID: &str = "elicitationId";
    if !params.value().get("mode").is_some_and(|mode| mode.is_str("url")) {
        return Some(params);
    }
    Shared::parse(
        Object::new().copy(params.value(), &[ID]).string(ID, &crate::base::seal::random_id("ask")).finish(),
    )
    .ok()
}
