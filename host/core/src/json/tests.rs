use super::*;
use fastrand::Rng;
use serde_json::{Value as Model, json};

pub(crate) fn random_text(rng: &mut Rng) -> String {
    let alphabet = ['a', 'b', '/', '~', '"', '\\', '\n', 'é', '😀', ' ', '\u{1}'];
    let run = if rng.u8(..) < 20 { "x".repeat(rng.usize(..300)) } else { String::new() };
    run + &(0..rng.usize(..8)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect::<String>()
}

pub(crate) fn random_value(rng: &mut Rng, depth: usize) -> Model {
    let width = if rng.u8(..) < 10 { 40 } else { 4 };
    match rng.u8(..if depth == 0 { 4 } else { 7 }) {
        0 => [Model::Null, json!(true), json!(false)][rng.usize(..3)].clone(),
        1 => json!(rng.i64(..) >> rng.u8(..64)),
        2 | 3 => json!(random_text(rng)),
        4 => (0..rng.usize(..width)).map(|_| random_value(rng, depth - 1)).collect(),
        _ => Model::Object(
            (0..rng.usize(..width)).map(|_| (random_text(rng), random_value(rng, depth - 1))).collect(),
        ),
    }
}

/// The same value with other key order, whitespace, escapes and number spelling.
pub(crate) fn respell(value: &Model, rng: &mut Rng) -> String {
    let string = |text: &str, rng: &mut Rng| match rng.bool() {
        true => quote(text),
        false => {
            format!("\"{}\"", text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect::<String>())
        }
    };
    match value {
        Model::String(text) => string(text, rng),
        Model::Number(number) if !number.is_f64() => {
            format!("{number}{}", ["", ".0", "e0", ".00E+0"][rng.usize(..4)])
        }
        Model::Array(items) => {
            format!("[ {}\n]", items.iter().map(|item| respell(item, rng)).collect::<Vec<_>>().join(" ,"))
        }
        Model::Object(members) => {
            let mut members: Vec<_> = members
                .iter()
                .map(|(key, value)| format!("{}\t: {}", string(key, rng), respell(value, rng)))
                .collect();
            rng.shuffle(&mut members);
            format!("{{{}}}", members.join(",\r\n"))
        }
        other => other.to_string(),
    }
}

#[test]
fn the_parser_accepts_what_serde_json_accepts_but_for_duplicates() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..20_000 {
        let mut bytes = respell(&random_value(&mut rng, 2), &mut rng).into_bytes();
        for _ in 0..rng.usize(..3) {
            let at = rng.usize(..bytes.len());
            let noise = b"{}[]\",:\\u0D-.e \x01t";
            bytes[at] = noise[rng.usize(..noise.len())];
        }
        let Ok(text) = String::from_utf8(bytes) else { continue };
        let syntax = serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
        for parsed in [Document::parse(text.clone()), Document::outline(text.clone(), 1)] {
            match parsed {
                Ok(_) => assert!(syntax, "{text}"),
                Err(error) => assert!(
                    !syntax
                        || error.problem == Problem::RepeatedKey
                        || error.to_string().contains("surrogate"),
                    "{text}: {error}"
                ),
            }
        }
    }
}

#[test]
fn ambiguous_json_is_refused() {
    let wide: String = (0..50).map(|n| format!("\"k{n}\":0,")).collect();
    let deep = "[".repeat(MAX_DEPTH + 1) + &"]".repeat(MAX_DEPTH + 1);
    for text in [
        r#"{"a":1,"\u0061":2}"#,
        r#"[{"x":{"a":[],"b":{},"a":1}}]"#,
        &format!("{{{wide}\"k7\":1}}"),
        r#""\ud800""#,
        &deep,
    ] {
        assert!(Document::parse(text).is_err(), "{text}");
    }
    assert!(Document::outline(r#"{"result":{"text":"cut \ud83d"}}"#.into(), 1).is_ok());
}

#[test]
fn spelling_never_changes_the_canonical_form_and_meaning_always_does() {
    let mut rng = Rng::with_seed(2);
    let canonical = |text: String| canonical::text(Document::parse(text).unwrap().root(), &canonical::Exact);
    for _ in 0..3000 {
        let value = random_value(&mut rng, 3);
        let form = canonical(respell(&value, &mut rng));
        assert_eq!(form, canonical(value.to_string()));
        assert_eq!(serde_json::from_str::<Model>(&form).unwrap(), value);
    }
    assert_eq!(
        canonical("[1.50,15e-1,0.015,-0.0,1e400,9007199254740993.0]".into()),
        "[1.5,1.5,0.015,0,1e400,9007199254740993]"
    );
}

#[test]
fn every_walked_string_can_be_redacted_by_its_pointer_and_nothing_else_changes() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..2000 {
        let mut model = random_value(&mut rng, 3);
        let document = Document::parse(
            respell(&model, &mut rng).replace(".00E+0", "").replace(".0", "").replace("e0", ""),
        )
        .unwrap();
        let walk = Walk::new(document.root(), None);
        let mut cuts = Vec::new();
        for span in walk.spans.iter().filter(|span| span.kind == TextKind::Value) {
            let pointer = walk.pointer(span);
            let text = walk.text(span);
            let slot = model.pointer_mut(&pointer).unwrap();
            assert_eq!(slot, text);
            if let Some(first) = text.chars().next().filter(|_| rng.bool()) {
                *slot = json!(format!("[redacted:x]{}", &text[first.len_utf8()..]));
                cuts.push(Redaction { pointer, range: 0..first.len_utf8(), label: "x".into() });
            }
        }
        let redacted = redact(document.root(), &cuts).unwrap();
        assert_eq!(serde_json::from_str::<Model>(&redacted.text).unwrap(), model);
    }
}

#[test]
fn redactions_merge_and_are_checked() {
    let document = Document::parse(r#"{"id":9007199254740993.0, "t":"aébcd"}"#).unwrap();
    let cut = |pointer: &str, range| Redaction { pointer: pointer.into(), range, label: "x".into() };
    let redacted = redact(document.root(), &[cut("/t", 3..5), cut("/t", 1..4)]).unwrap();
    assert_eq!(redacted.text, r#"{"id":9007199254740993.0, "t":"a[redacted:x]d"}"#);
    assert!(redacted.already_covers(&cut("/t", 2..9)) && !redacted.already_covers(&cut("/t", 2..14)));
    for (bad, error) in [
        (cut("/t", 0..2), RedactionError::BadRange),
        (cut("/t", 1..1), RedactionError::BadRange),
        (cut("/t", 0..9), RedactionError::BadRange),
        (cut("/id", 0..1), RedactionError::NotAString),
        (cut("key:/t", 0..1), RedactionError::NotAString),
    ] {
        assert_eq!(redact(document.root(), &[bad]).err(), Some(error));
    }
}
