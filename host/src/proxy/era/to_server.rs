//! Writes a request for a server. Any text of a client's in it comes from a [`Permit`].

use super::Era;
use super::from_client::{Capabilities, Envelope};
use crate::base::egress::Payload;
use crate::base::traces::TRACEPARENT;
use crate::engine::pipeline::{Operation, Permit, Purpose, Target};
use bytes::Bytes;
use callgate_core::json::{Object, Shared};
use callgate_core::mcp::{ClientFeature, LogLevel, Revision, headers, meta};
use hyper::header::{HeaderName, HeaderValue};

pub const CLIENT_INFO: &str =
    concat!(r#"{"name":"callgate","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#);

/// Arguments above this size are not worth copying into their request.
const COPIED_BYTES: usize = 4 << 10;

/// A request's JSON.
pub struct RequestText {
    pub text: String,
    /// Large arguments, which go as they came, and where they belong in `text`.
    pub uncopied: Option<(usize, Shared)>,
}

struct Uncopied(Shared);

/// A judged call on its way out.
pub struct OutgoingCall<'a> {
    era: Era,
    permit: &'a Permit,
    operation: Operation,
    name: &'a str,
    /// The server's own state from an earlier round trip, as JSON text.
    state: Option<&'a str>,
}

/// What a request's `_meta` is made from.
pub struct RequestMeta<'a> {
    pub id: u64,
    /// None for a request of the gateway's own.
    pub envelope: Option<Envelope>,
    pub judged: Option<&'a Shared>,
    /// The features that this server may be told of.
    pub features: &'a dyn Fn(ClientFeature) -> bool,
}

impl RequestText {
    pub fn joined(self) -> String {
        match self.uncopied {
            Some((at, arguments)) => [&self.text[..at], arguments.raw(), &self.text[at..]].concat(),
            None => self.text,
        }
    }
}

impl From<String> for RequestText {
    fn from(text: String) -> Self {
        Self { text, uncopied: None }
    }
}

impl From<RequestText> for Payload {
    fn from(RequestText { text, uncopied }: RequestText) -> Self {
        let mut text = Bytes::from(text);
        match uncopied {
            Some((at, arguments)) => Self([text.split_to(at), Bytes::from_owner(Uncopied(arguments)), text]),
            None => text.into(),
        }
    }
}

impl AsRef<[u8]> for Uncopied {
    fn as_ref(&self) -> &[u8] {
        self.0.raw().as_bytes()
    }
}

impl<'a> OutgoingCall<'a> {
    /// None if the permit is for no server.
    pub fn new(era: Era, permit: &'a Permit, state: Option<&'a str>) -> Option<Self> {
        let Target::Server { operation, name, .. } = permit.target() else { return None };
        Some(Self { era, permit, operation: *operation, name, state })
    }

    pub fn method(&self) -> &'static str {
        if self.permit.purpose() == Purpose::Complete {
            "completion/complete"
        } else {
            self.operation.method()
        }
    }

    pub fn size(&self) -> usize {
        let inputs = self.permit.inputs().map_or(0, |inputs| inputs.raw().len());
        self.permit.arguments().raw().len() + inputs + self.state.map_or(0, str::len)
    }

    /// The arguments, if [`params`](Self::params) ends where they belong and does not write them.
    pub fn uncopied(&self) -> Option<&'a Shared> {
        let is_plain = self.operation == Operation::CallTool
            && self.permit.purpose() == Purpose::Perform
            && self.permit.inputs().is_none()
            && self.state.is_none();
        Some(self.permit.arguments()).filter(|arguments| is_plain && arguments.raw().len() > COPIED_BYTES)
    }

    pub fn params(&self, params: Object) -> Object {
        let arguments = self.permit.arguments().value();
        let params = match self.operation {
            _ if self.permit.purpose() == Purpose::Complete => self.completion(params),
            _ if self.uncopied().is_some() => params.string("name", self.name).raw("arguments", ""),
            Operation::CallTool => params.string("name", self.name).raw("arguments", arguments.raw()),
            Operation::GetPrompt | Operation::ReadResource => params.copy(arguments, &[]),
        };
        match self.era.asks_by_round_trip() {
            true => params
                .maybe("inputResponses", self.permit.inputs().map(Shared::raw))
                .maybe("requestState", self.state),
            false => params,
        }
    }

    /// The headers that repeat parts of the body.
    pub fn mirrored_headers(&self) -> Vec<(HeaderName, HeaderValue)> {
        let Some(key) = headers::named_by(self.method()).filter(|_| self.era.is_modern()) else {
            return Vec::new();
        };
        let arguments = self.permit.arguments().value();
        let named = arguments.string(key).filter(|_| self.operation != Operation::CallTool);
        let own = [(headers::NAME, named.unwrap_or(self.name.into()))];
        let marked = self.permit.item().into_iter().flat_map(|item| item.mirrors());
        let marked = marked.filter_map(|mirror| Some((mirror.header.as_str(), mirror.text(arguments)?)));
        let encoded = own.into_iter().chain(marked).filter_map(|(header, text)| {
            HeaderName::try_from(header).ok().zip(HeaderValue::try_from(&*headers::encode(&text)).ok())
        });
        encoded.collect()
    }

    fn completion(&self, params: Object) -> Object {
        let judged = self.permit.arguments().value();
        let kind = if self.operation == Operation::GetPrompt { "ref/prompt" } else { "ref/resource" };
        let reference =
            Object::new().string("type", kind).copy_if(judged, |key| key == "name" || key == "uri");
        let name = judged.string("completing").unwrap_or_default();
        let all = judged.get("arguments").unwrap_or(judged);
        let earlier = Object::new().copy(all, &[&name]);
        let context =
            (!earlier.is_empty()).then(|| Object::new().raw("arguments", &earlier.finish()).finish());
        params
            .raw("ref", &reference.finish())
            .object("argument", |argument| {
                argument.string("name", &name).string("value", &all.string(&name).unwrap_or_default())
            })
            .maybe("context", context.as_deref())
    }
}

impl Era {
    pub fn with_meta(
        self,
        params: Object,
        RequestMeta { id, envelope, judged, features }: RequestMeta,
    ) -> Object {
        let wants_progress = envelope.is_some_and(|envelope| envelope.wants_progress);
        let traceparent =
            envelope.and_then(|envelope| envelope.traceparent).map(|parent| format!("\"{parent}\""));
        if !self.is_modern() && !wants_progress && traceparent.is_none() && judged.is_none() {
            return params;
        }
        params.object("_meta", |mut object| {
            if self.is_modern() {
                let capabilities =
                    envelope.map_or_else(Capabilities::of_gateway, |envelope| envelope.capabilities);
                let level = envelope.and_then(|envelope| envelope.log_level).map(LogLevel::name);
                object = object
                    .string(meta::VERSION, Revision::MODERN.name())
                    .raw(meta::CLIENT_INFO, CLIENT_INFO)
                    .raw(meta::CAPABILITIES, &capabilities.to_json(features));
                object =
                    level.into_iter().fold(object, |object, level| object.string(meta::LOG_LEVEL, level));
            }
            judged
                .into_iter()
                .fold(object, |object, judged| object.copy(judged.value(), &[]))
                .maybe(TRACEPARENT, traceparent.as_deref())
                .maybe(meta::PROGRESS, wants_progress.then(|| id.to_string()).as_deref())
        })
    }

    pub fn request_headers(self, method: &'static str) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
        let both = [(headers::VERSION, Revision::MODERN.name()), (headers::METHOD, method)];
        let sent = both.into_iter().filter(move |_| self.is_modern());
        sent.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)))
    }
}
