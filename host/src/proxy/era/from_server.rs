//! What a server says, as typed crossings. All of its own text is in a [`ServerText`].

use super::Era;
use crate::engine::pipeline::ServerText;
use callgate_core::json::{Document, Kind, Object, Shared, Value};
use callgate_core::mcp::{ClientFeature, LogLevel, Request};

/// A message as it came, which only the upstream side ever has.
#[derive(Debug)]
pub enum Incoming {
    Notification {
        method: String,
        params: Shared,
    },
    Request(Request),
    /// The `result`, or the `error`.
    Response(Result<Shared, Shared>),
}

pub enum Crossing {
    Notice(Notice),
    /// The server waits for the answer with its request open.
    Question {
        id: QuestionId,
        feature: ClientFeature,
        params: ServerText,
    },
    /// It has ended the request in order to ask. None stands for a method that is no client feature.
    NeedsInput {
        features: Vec<Option<ClientFeature>>,
        result: ServerText,
    },
    Result(ServerText),
    Error(ServerText),
}

#[derive(Clone)]
pub enum Notice {
    Progress(ServerText),
    Log(LogLevel, ServerText),
    ElicitationComplete(ServerText),
    ResourceUpdated(ServerText),
    ResourcesChanged,
}

/// Its place among the questions of one request.
#[derive(Clone, Copy)]
pub struct QuestionId(pub usize);

/// None for a notification that does not cross.
pub fn notice(method: &str, params: Value) -> Option<Notice> {
    let only = |fields: &[(&str, Option<Kind>)]| {
        let fitting = fields.iter().filter_map(|(key, kind)| {
            params
                .get(key)
                .filter(|value| kind.is_none_or(|kind| kind == value.kind()))
                .map(|value| (key, value))
        });
        let rebuilt = fitting.fold(Object::new(), |rebuilt, (key, value)| rebuilt.raw(key, value.raw()));
        Some(ServerText::new(Document::outline(rebuilt.finish(), 1).ok()?.into()))
    };
    let number = Some(Kind::Number);
    let string = Some(Kind::String);
    Some(match method {
        "notifications/progress" => {
            Notice::Progress(only(&[("progress", number), ("total", number), ("message", string)])?)
        }
        "notifications/message" => Notice::Log(
            LogLevel::parse(&params.string("level")?)?,
            only(&[("level", string), ("logger", string), ("data", None)])?,
        ),
        "notifications/elicitation/complete" => {
            Notice::ElicitationComplete(only(&[("elicitationId", string)])?)
        }
        "notifications/resources/updated" => {
            Notice::ResourceUpdated(only(&[("uri", string), ("title", string)])?)
        }
        "notifications/resources/list_changed" => Notice::ResourcesChanged,
        _ => return None,
    })
}

/// None for a kind of result that was not agreed.
pub fn result(era: Era, result: Shared) -> Option<Crossing> {
    let kind = result.value().get("resultType").filter(|_| era.is_modern());
    if !result.value().is_object() {
        return None;
    }
    if kind.is_none_or(|kind| kind.is_str("complete")) {
        return Some(Crossing::Result(ServerText::new(result)));
    }
    kind.filter(|kind| kind.is_str("input_required"))?;
    let requests = result.value().present("inputRequests").map_or("{}", Value::raw);
    let requests = Document::outline(requests.to_owned(), 2).ok()?;
    let feature = |(_, request): (_, Value)| ClientFeature::of_method(&request.string("method")?);
    Some(Crossing::NeedsInput {
        features: requests.root().members().map(feature).collect(),
        result: ServerText::new(result),
    })
}
