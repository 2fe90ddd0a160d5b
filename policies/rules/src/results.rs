//! The rules with `on: result`. As for calls, the first that matches decides, and `sanitize` goes on.

use crate::rule::{Facts, Rule, Tables};
use callgate_sdk::{Action, Call, Inspection, Json, Text, TextKind, Verdict};
use serde_json::Value;
use std::collections::BTreeSet;

pub fn inspect(rules: &[Rule], tables: &Tables, call: &Call, result: &Json) -> Inspection {
    let mut facts = Facts::of_result(call, result, tables);
    let by = |rule: &Rule, action| {
        let decision = rule.decision();
        Inspection { action, reason: decision.reason, rule: decision.rule, redactions: Vec::new() }
    };
    let mut redactions = Vec::new();
    let mut inspection = Inspection::pass();
    for rule in
        rules.iter().filter(|rule| rule.tool.matches(call.tool) && rule.first_miss(&mut facts).is_none())
    {
        let Some(sanitizer) = &rule.sanitizer else {
            match rule.verdict {
                Verdict::Deny => return by(rule, Action::Withhold),
                Verdict::Audit if redactions.is_empty() => inspection = by(rule, Action::Audit),
                _ => {}
            }
            break;
        };
        let is_first = redactions.is_empty();
        if let Err(reason) = sanitizer.redact(result, is_text, &mut redactions) {
            return Inspection { reason: reason.to_owned(), ..by(rule, Action::Withhold) };
        }
        if is_first && !redactions.is_empty() {
            inspection = by(rule, Action::Redact);
        }
    }
    Inspection { redactions, ..inspection }
}

/// Not the protocol's own words, nor the Base64 of an image or a file, which a redaction would only break.
fn is_text(piece: &Text) -> bool {
    let name = if piece.kind == TextKind::Key { Some(piece.text) } else { piece.key() };
    let is_protocols = matches!(
        (piece.kind, name),
        (TextKind::Key, Some("content" | "contents" | "structuredContent" | "text" | "isError"))
            | (_, Some("type" | "mimeType" | "resultType" | "data" | "blob"))
    );
    !is_protocols || piece.pointer().contains("/structuredContent/") || piece.pointer().starts_with("/data")
}

/// What a path starts from: the result, its `structuredContent`, and each text block that is JSON.
pub fn roots(result: &str) -> Option<Vec<Value>> {
    let result: Value = serde_json::from_str(result).ok()?;
    let blocks = ["content", "contents"].into_iter().filter_map(|key| result[key].as_array()).flatten();
    let texts = blocks.filter_map(|block| block["text"].as_str().or(block["resource"]["text"].as_str()));
    let parsed = texts
        .filter(|text| text.trim_start().starts_with(['{', '[']))
        .filter_map(|text| serde_json::from_str(text).ok());
    let data: Vec<Value> = result.get("structuredContent").cloned().into_iter().chain(parsed).collect();
    Some([result].into_iter().chain(data).collect())
}

/// Those within the values, each once, although `$..*` selects a value with all that hold it.
pub fn scalars(mut waiting: Vec<&Value>) -> Vec<Value> {
    let mut seen = BTreeSet::new();
    let mut scalars = Vec::new();
    while let Some(value) = waiting.pop() {
        match value {
            _ if !seen.insert(std::ptr::from_ref(value)) => {}
            Value::Array(items) => waiting.extend(items),
            Value::Object(members) => waiting.extend(members.values()),
            _ => scalars.push(value.clone()),
        }
    }
    scalars
}
