//! What a client says beside a call's arguments. It is read into types that hold no text, or is judged.

use crate::base::traces::{TRACEPARENT, TraceParent};
use callgate_core::json::{self, Object, Shared, Value};
use callgate_core::mcp::{ClientFeature, LogLevel, RpcError, meta};

/// The options of each feature that the gateway can carry, and what each is written as.
const OPTIONS: [(ClientFeature, &str, &str); 5] = [
    (ClientFeature::Sampling, "context", "{}"),
    (ClientFeature::Sampling, "tools", "{}"),
    (ClientFeature::Elicitation, "form", "{}"),
    (ClientFeature::Elicitation, "url", "{}"),
    (ClientFeature::Roots, "listChanged", "true"),
];
const MOST_ROOTS: usize = 100;

#[derive(Clone, Copy, Default)]
pub struct Capabilities {
    features: [bool; ClientFeature::ALL.len()],
    options: [bool; OPTIONS.len()],
}

/// What goes to a server unjudged.
#[derive(Clone, Copy)]
pub struct Envelope {
    pub capabilities: Capabilities,
    pub log_level: Option<LogLevel>,
    pub wants_progress: bool,
    pub traceparent: Option<TraceParent>,
}

impl Capabilities {
    pub fn read(declared: Value) -> Self {
        let has_option = |(feature, option, _): (ClientFeature, &str, &str)| {
            declared
                .get(feature.name())
                .and_then(|own| own.present(option))
                .is_some_and(|value| value.raw() != "false")
        };
        Self {
            features: ClientFeature::ALL.map(|feature| declared.get(feature.name()).is_some()),
            options: OPTIONS.map(has_option),
        }
    }

    /// One fixed set, since some servers list other tools for other capabilities.
    pub fn of_gateway() -> Self {
        Self { features: [true; 3], options: OPTIONS.map(|(feature, ..)| feature == ClientFeature::Roots) }
    }

    pub fn has(self, feature: ClientFeature) -> bool {
        ClientFeature::ALL.into_iter().zip(self.features).any(|declared| declared == (feature, true))
    }

    /// With only the features that the server may be told of.
    pub fn to_json(self, allowed: impl Fn(ClientFeature) -> bool) -> String {
        let declare = |all: Object, feature: ClientFeature| {
            let options =
                OPTIONS.into_iter().zip(self.options).filter(|((of, ..), is_set)| *of == feature && *is_set);
            all.object(feature.name(), |own| {
                options.fold(own, |own, ((_, option, json), _)| own.raw(option, json))
            })
        };
        let features =
            ClientFeature::ALL.into_iter().filter(|feature| self.has(*feature) && allowed(*feature));
        features.fold(Object::new(), declare).finish()
    }
}

pub fn progress_token(params: Value<'_>) -> Option<Value<'_>> {
    let token = params.get("_meta")?.get(meta::PROGRESS)?;
    matches!(token.kind(), json::Kind::String | json::Kind::Number).then_some(token)
}

pub fn traceparent(params: Value) -> Option<TraceParent> {
    TraceParent::parse(&params.get("_meta")?.string(TRACEPARENT)?)
}

/// The members of `_meta` that are to be judged and sent on. `listed` are those that the operator adds.
pub fn metadata(params: Value, listed: &[String]) -> Option<Shared> {
    let written = params.get("_meta")?;
    let goes_on = |key: &str| {
        let is_ours =
            key == meta::PROGRESS || key == TRACEPARENT || key.starts_with("io.modelcontextprotocol/");
        !is_ours && (meta::TRACING.contains(&key) || listed.iter().any(|listed| listed == key))
    };
    let has_any = written.members().any(|(key, _)| goes_on(&key));
    has_any.then(|| Shared::parse(Object::new().copy_if(written, goes_on).finish()).ok()).flatten()
}

/// Adds a completion's values to the prompt's name or the resource's URI, as the arguments of that call.
pub fn completion_arguments(reference: Object, params: Value) -> Result<Object, RpcError> {
    let argument = params.get("argument");
    let typed = argument.and_then(|argument| argument.string("name").zip(argument.string("value")));
    let (name, value) =
        typed.ok_or_else(|| RpcError::invalid_params("`argument` needs a `name` and a `value`"))?;
    let earlier = params.get("context").and_then(|context| context.get("arguments"));
    let all = earlier.into_iter().fold(Object::new(), |all, earlier| all.copy(earlier, &[&name]));
    Ok(reference.raw("arguments", &all.string(&name, &value).finish()).string("completing", &name))
}

/// A local client's roots, which no policy judges. So each is only the URL of something that is on this machine.
pub fn existing_roots(given: Value) -> String {
    let root = |given: Value| {
        let path =
            url::Url::parse(&given.string("uri")?).ok()?.to_file_path().ok().filter(|path| path.exists())?;
        Some(Object::new().string("uri", url::Url::from_file_path(path).ok()?.as_str()).finish())
    };
    let roots = given.get("roots").into_iter().flat_map(Value::items).take(MOST_ROOTS).filter_map(root);
    Object::new().raw("roots", &json::array(roots)).finish()
}
