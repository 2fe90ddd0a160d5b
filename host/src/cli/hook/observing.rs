//! Tells the gateway what the user typed and what the client's own tools returned. Neither can be blocked any more.

use super::event::{PROMPT, TOOL_FAILURE, TOOL_RESULT};
use super::{Hook, PATIENCE, passes_through_gateway, post, project_of};
use crate::cli::Global;
use crate::cli::local::Link;
use anyhow::{Context, Result};
use callgate_core::json::{Object, Shared, rewrite_scalars};
use serde_json::{Value, json};

const ROUTE: &str = "/api/v1/firewall/observe";
/// The client takes another result only in the form of the first, which these members choose.
const FORM_KEYS: [&str; 4] = ["type", "mode", "status", "media_type"];

impl Hook {
    /// What to print, if the event is a tool's result. An unknown prompt only makes the gateway stricter.
    pub(super) async fn observe(&self, global: &Global, input: &Shared) -> Option<String> {
        let fields = input.value();
        let event = fields.string("hook_event_name")?;
        match &*event {
            PROMPT => {
                let _ = self.tell(global, input, of_prompt(input)?).await;
                None
            }
            TOOL_RESULT | TOOL_FAILURE => {
                let given =
                    fields.get("tool_response").or(fields.get("error")).map_or("null", |given| given.raw());
                let answer = self.tell_result(global, input, given).await.unwrap_or_else(|error| {
                    json!({ "action": "withhold", "reason": format!("Callgate could not inspect it: {error:#}") })
                });
                Some(printed(&event, given, &answer).map_or(String::new(), |output| format!("{output}\n")))
            }
            _ => None,
        }
    }

    async fn tell_result(&self, global: &Global, input: &Shared, given: &str) -> Result<Value> {
        let fields = input.value();
        let tool = fields.string("tool_name").context("the hook's input has no tool_name")?;
        if passes_through_gateway(&global.load()?, &tool, &project_of(input)?) {
            return Ok(Value::Null);
        }
        // An image or a PDF has no text to read, and may be larger than a request.
        let is_binary = tool == "Read"
            && fields.get("tool_response").and_then(|given| given.get("file")?.get("base64")).is_some();
        let request = Object::new()
            .string("tool", &format!("agent.{tool}"))
            .maybe(
                "arguments",
                fields.get("tool_input").filter(|input| input.is_object()).map(|input| input.raw()),
            )
            .raw("result", if is_binary { "\"\"" } else { given });
        self.tell(global, input, request).await
    }

    async fn tell(&self, global: &Global, input: &Shared, request: Object) -> Result<Value> {
        let request = request.maybe("session", input.value().get("session_id").map(|id| id.raw()));
        let telling = async {
            let link = Link::open(&global.load()?, ROUTE, self.start).await?;
            post(&link, link.outbound(hyper::Method::POST, request.finish())).await
        };
        tokio::time::timeout(3 * PATIENCE, telling).await.context("the gateway did not answer in time")?
    }
}

/// Output that the client has cut short may end in half a character, which no parser takes.
pub(super) fn parse_with_cut_characters(input: &str) -> Option<Shared> {
    let mended =
        rewrite_scalars(input, |text| text.contains(char::REPLACEMENT_CHARACTER).then(|| text.to_owned()))?;
    let is_result = |input: &Shared| {
        input
            .value()
            .string("hook_event_name")
            .is_some_and(|event| [TOOL_RESULT, TOOL_FAILURE].contains(&&*event))
    };
    Shared::parse(mended).ok().filter(is_result)
}

/// The client also submits what a background task or another agent reports, in tags. Nobody typed that.
fn of_prompt(input: &Shared) -> Option<Object> {
    let prompt = input.value().get("prompt")?;
    let is_typed = !prompt.as_str()?.trim_start().starts_with('<')
        && input.value().string("source").is_none_or(|source| matches!(&*source, "user" | "sdk"));
    Some(match is_typed {
        true => Object::new().raw("prompt", prompt.raw()),
        false => Object::new().string("tool", "agent.ReadMessage").raw("result", prompt.raw()),
    })
}

fn printed(event: &str, given: &str, answer: &Value) -> Option<Value> {
    let withheld = answer["reason"]
        .as_str()
        .map(|reason| format!("firewall deny: the call did run, but its result is withheld: {reason}"));
    let replacement = match &withheld {
        Some(message) => serde_json::from_str(given).ok().map(|given| emptied(given, message)),
        None => answer.get("result").cloned(),
    };
    let mut output = json!({ "hookEventName": event });
    if let Some(context) = withheld.as_deref().or(answer["notice"].as_str()) {
        output["additionalContext"] = context.into();
    }
    if let Some(replacement) = replacement.filter(|_| event == TOOL_RESULT) {
        output["updatedToolOutput"] = replacement;
    }
    (output.as_object()?.len() > 1).then(|| json!({ "hookSpecificOutput": output }))
}

fn emptied(given: Value, message: &str) -> Value {
    match given {
        Value::String(text) if !text.is_empty() => message.into(),
        Value::Array(items) => items.into_iter().take(1).map(|item| emptied(item, message)).collect(),
        Value::Object(members) => {
            let member = |(key, value): (String, Value)| {
                let is_form = FORM_KEYS.contains(&key.as_str())
                    && value.as_str().is_some_and(|word| word.len() < 30 && !word.contains(' '));
                (key, if is_form { value } else { emptied(value, message) })
            };
            Value::Object(members.into_iter().map(member).collect())
        }
        other => other,
    }
}
