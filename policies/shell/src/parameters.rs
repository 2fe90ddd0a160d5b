//! `$NAME`, and `${NAME}` with its subscript and operator.

use crate::expansion::Context;
use crate::quoting::closing_position;
use crate::reader::Reader;
use crate::variables::{ARGUMENTS, Value, Word};

/// Each value that a variable or a special parameter may have.
pub fn variable(reader: &Reader, name: &str) -> Vec<Value> {
    let unset = || vec![vec![Word::new(format!("${name}"))]];
    match (name, name.parse::<usize>()) {
        ("@" | "*", _) => reader.variables.get(ARGUMENTS).map_or_else(unset, |all| all.to_vec()),
        (_, Ok(position @ 1..)) => elements(reader, ARGUMENTS, Some(position - 1)).unwrap_or_else(unset),
        _ => reader.variables.texts(name).into_iter().map(|text| vec![text]).collect(),
    }
}

/// The element at an index of each value, or with no index, each element.
fn elements(reader: &Reader, name: &str, index: Option<usize>) -> Option<Vec<Value>> {
    let values = reader.variables.get(name)?;
    let picked = |value: &Value| match index {
        Some(index) => vec![value.get(index).cloned().unwrap_or_default()],
        None => value.clone(),
    };
    let elements: Vec<Value> = values.iter().flat_map(picked).map(|element| vec![element]).collect();
    Some(elements).filter(|elements| !elements.is_empty())
}

/// `inside` is the text between the braces.
pub fn parameter(reader: &mut Reader, inside: &str, context: Context) -> Vec<Value> {
    // Bash 5.3 runs `${ command; }` as it does `$(command)`.
    if inside.starts_with([' ', '\t', '\n', '|']) {
        let output = reader.script(inside.trim_start_matches('|'), &Word::default());
        return output.into_iter().map(|output| vec![output]).collect();
    }
    let (prefix, rest) = inside.split_at(usize::from(inside.len() > 1 && inside.starts_with(['!', '#'])));
    let letters = rest.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count();
    let (name, rest) = rest.split_at(if letters > 0 { letters } else { rest.ceil_char_boundary(1) });
    let subscript = rest.strip_prefix('[').and_then(|after| {
        closing_position(after, Some(b'['), b']').map(|end| (&after[..end], &after[end + 1..]))
    });
    let (values, operation) = match subscript {
        Some(("@" | "*", operation)) => (reader.variables.get(name).map(|all| all.to_vec()), operation),
        Some((index, operation)) => {
            reader.fields(index, Context::Single);
            (elements(reader, name, index.parse().ok()), operation)
        }
        None => (None, rest),
    };
    let values = values.unwrap_or_else(|| variable(reader, name));
    let values = match prefix {
        "!" => values.iter().flatten().flat_map(|pointer| variable(reader, &pointer.text)).collect(),
        "#" => vec![vec![Word::unknown(Vec::new())]],
        _ => values,
    };
    let values = if values.is_empty() { vec![Vec::new()] } else { values };
    operate(reader, name, values, operation, context)
}

fn operate(
    reader: &mut Reader,
    name: &str,
    mut values: Vec<Value>,
    operation: &str,
    context: Context,
) -> Vec<Value> {
    let testing = operation.strip_prefix(':').unwrap_or(operation);
    let Some(operator) = testing.chars().next() else { return values };
    if !"-=+?".contains(operator) {
        let operand = Word::joined(&reader.texts(operation, Context::Single), "");
        let edit = |word: &Word| match edited(&word.text, &operand.text) {
            Some(text) => word.with_text(text),
            None => Word::unknown(word.sources.clone()),
        };
        return values.iter().map(|value| value.iter().map(edit).collect()).collect();
    }
    // Within double quotes, single ones are plain text, and so hide no substitution.
    let is_quoted = matches!(context, Context::DoubleQuoted | Context::HereDocument);
    let keeps_single_quotes = is_quoted && testing.contains('\'') && !testing.contains('"');
    let operands = reader.texts(&testing[1..], if keeps_single_quotes { context } else { Context::Single });
    if is_quoted && testing.contains('\'') && !keeps_single_quotes {
        reader.texts(&testing[1..], context);
    }
    let operands = operands.into_iter().map(|operand| vec![operand]);
    let is_set = |value: &Value| value.iter().any(|word| !word.text.is_empty());
    let is_surely_set =
        values.iter().all(|value| is_set(value) && !value[0].text.contains(['$', crate::UNKNOWN]));
    match operator {
        '+' => return operands.chain((!is_surely_set).then(Vec::new)).collect(),
        '-' | '=' if !is_surely_set => {
            values.retain(|value| is_set(value) || !operation.starts_with(':'));
            values.extend(operands);
            reader.defaulted.insert(format!("${}", name.to_ascii_lowercase()));
        }
        _ => {}
    }
    if operator == '=' {
        reader.assign(name, values.clone());
    }
    values
}

/// A value after an operator such as `%.txt` or `/a/b`, where that is plain to see.
fn edited(text: &str, operation: &str) -> Option<String> {
    let is_literal = |pattern: &str| !pattern.contains(['*', '?', '[', '$', crate::UNKNOWN]);
    match operation {
        "%/*" => return text.rsplit_once('/').map(|(folder, _)| folder.to_owned()),
        "##*/" => return text.rsplit('/').next().map(str::to_owned),
        ",," => return Some(text.to_lowercase()),
        "^^" => return Some(text.to_uppercase()),
        _ if !is_literal(operation) => return None,
        _ => {}
    }
    let pattern = operation.trim_start_matches(['#', '%']);
    match operation.as_bytes() {
        [b'#', ..] => Some(text.strip_prefix(pattern).unwrap_or(text).to_owned()),
        [b'%', ..] => Some(text.strip_suffix(pattern).unwrap_or(text).to_owned()),
        [b'/', b'#' | b'%', ..] => None,
        [b'/', rest @ ..] => {
            let count = if rest.starts_with(b"/") { usize::MAX } else { 1 };
            let change = operation.trim_start_matches('/');
            let (from, to) = change.split_once('/').unwrap_or((change, ""));
            (!from.is_empty() && to.len() <= 64).then(|| text.replacen(from, to, count))
        }
        _ => None,
    }
}
