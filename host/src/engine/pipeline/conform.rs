//! A client refuses a result whose `structuredContent` does not fit the tool's `outputSchema`, so a redaction must leave it fitting.

use super::screening::outlined;
use crate::base::schema::{Schema, is_small_when_expanded};
use callgate_core::json::{Object, Shared};
use serde_json::Value;

const DATA: &str = "structuredContent";

/// Where a marker does not fit, the redacted text keeps only its shape. None if that does not fit either.
pub(super) fn conforming(original: &str, changed: Shared, definition: Option<&Shared>) -> Option<Shared> {
    let data_of = |result: &Shared| serde_json::from_str::<Value>(result.value().get(DATA)?.raw()).ok();
    let schema = definition.and_then(|definition| {
        serde_json::from_str::<Value>(definition.value().get("outputSchema")?.raw()).ok()
    });
    let both = || Some((data_of(&outlined(original.to_owned())?)?, data_of(&changed)?));
    let Some((schema, (before, mut after))) = schema.and_then(|schema| Some((schema, both()?))) else {
        return Some(changed);
    };
    // One that cannot be checked gets what is most likely to fit.
    let schema = is_small_when_expanded(&schema).then(|| Schema::compile(schema, true).ok()).flatten();
    if schema.as_ref().is_some_and(|schema| schema.admits(&after) || !schema.admits(&before)) {
        return Some(changed);
    }
    keep_shapes(&before, &mut after);
    let reshaped = Object::new().copy(changed.value(), &[DATA]).raw(DATA, &after.to_string()).finish();
    schema.is_none_or(|schema| schema.admits(&after)).then(|| outlined(reshaped)).flatten()
}

fn keep_shapes(before: &Value, after: &mut Value) {
    match (before, after) {
        (Value::String(before), Value::String(after)) if before != after => {
            *after = shape_of_difference(before, after)
        }
        (Value::Array(before), Value::Array(after)) => {
            before.iter().zip(after).for_each(|(before, after)| keep_shapes(before, after))
        }
        (Value::Object(before), Value::Object(after)) => {
            after
                .iter_mut()
                .for_each(|(key, after)| keep_shapes(before.get(key).unwrap_or(&Value::Null), after));
        }
        _ => {}
    }
}

/// From the first change to the last, each letter becomes an `x` and each digit a zero.
fn shape_of_difference(before: &str, after: &str) -> String {
    let before: Vec<char> = before.chars().collect();
    let start = before.iter().zip(after.chars()).take_while(|(before, after)| *before == after).count();
    let same_end = before[start..]
        .iter()
        .rev()
        .zip(after.chars().rev())
        .take_while(|(before, after)| *before == after)
        .count();
    let shape = |(index, c): (usize, &char)| match *c {
        c if index < start || index >= before.len() - same_end => c,
        c if c.is_numeric() => '0',
        c if c.is_uppercase() => 'X',
        c if c.is_alphabetic() => 'x',
        c => c,
    };
    before.iter().enumerate().map(shape).collect()
}
