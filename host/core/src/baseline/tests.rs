use super::diff::{Edit, diff};
use super::*;
use crate::digest::Digest;
use crate::json::Document;
use crate::json::tests::{random_value, respell};
use fastrand::Rng;
use serde_json::{Value as Model, json};
use std::sync::Arc;

fn read(text: String) -> Arc<Definitions> {
    Arc::new(Definitions::read(Document::parse(text).unwrap().root()).unwrap())
}

fn digest(model: &Model, lens: &Lens) -> Digest {
    Fingerprint::of(&read(model.to_string()), lens).digest
}

fn sample() -> Model {
    let choice = json!({ "type": ["string", "null"], "enum": ["a", "b"], "default": { "required": ["x", "y"], "none": null } });
    let schema = json!({ "type": "object", "required": ["p", "enum"], "properties": { "p": { "anyOf": [choice, {}] }, "enum": { "examples": [1, 2] } } });
    json!({
        "instructions": "Be brief.",
        "prompts": [{ "name": "greet", "arguments": [{ "name": "a" }, { "name": "b" }] }],
        "tools": [
            { "name": "one", "description": "First tool.", "inputSchema": schema, "annotations": { "readOnlyHint": true } },
            { "name": "two", "inputSchema": { "maximum": 9007199254740993u64 }, "x-unknown": ["p", "q"] },
        ],
    })
}

const UNORDERED: [&str; 4] = [
    "/tools",
    "/tools/0/inputSchema/required",
    "/tools/0/inputSchema/properties/p/anyOf/0/type",
    "/tools/0/inputSchema/properties/p/anyOf/0/enum",
];

fn pointers(value: &Model, at: String, all: &mut Vec<String>) {
    value
        .as_object()
        .into_iter()
        .flatten()
        .for_each(|(key, member)| pointers(member, format!("{at}/{key}"), all));
    value
        .as_array()
        .into_iter()
        .flatten()
        .enumerate()
        .for_each(|(index, item)| pointers(item, format!("{at}/{index}"), all));
    all.push(at);
}

#[test]
fn the_digest_of_a_known_set_never_changes() {
    assert_eq!(
        digest(&sample(), &Lens::default()).to_string(),
        "399b3eced2f3469c0adb699693dd505e2470fe16cadf4061b040ea4ce2ccb460"
    );
}

#[test]
fn the_fingerprint_ignores_order_spelling_and_null_optional_fields() {
    let mut rng = Rng::with_seed(6);
    let lens = Lens::default();
    for _ in 0..300 {
        let mut model = sample();
        model["tools"][rng.usize(..2)]["title"] = Model::Null;
        model["tools"][0]["annotations"]["openWorldHint"] = Model::Null;
        for pointer in UNORDERED.iter().rev() {
            rng.shuffle(model.pointer_mut(pointer).unwrap().as_array_mut().unwrap());
        }
        assert_eq!(Fingerprint::of(&read(respell(&model, &mut rng)), &lens).digest, digest(&sample(), &lens));
    }
}

#[test]
fn the_fingerprint_sees_every_other_edit_and_the_diff_names_it() {
    let mut rng = Rng::with_seed(7);
    let lens = Lens::default();
    let mut places = Vec::new();
    pointers(&sample(), String::new(), &mut places);
    for place in places.iter().filter(|place| !place.is_empty()).cycle().take(1500) {
        let mut model = sample();
        match model.pointer_mut(place).unwrap() {
            Model::Array(_) if UNORDERED.contains(&place.as_str()) || place == "/prompts" => continue,
            Model::Array(items) => items.reverse(),
            Model::Object(members) => _ = members.insert("new".into(), json!([random_value(&mut rng, 2)])),
            Model::String(text) => text.push([' ', '\u{200b}', 'x'][rng.usize(..3)]),
            Model::Number(number) => *number = (number.as_u64().unwrap() - 1).into(),
            other => *other = json!("changed"),
        }
        assert_ne!(digest(&model, &lens), digest(&sample(), &lens), "{place}");
        assert!(!diff(&read(sample().to_string()), &read(model.to_string()), &lens).is_empty(), "{place}");
    }
}

#[test]
fn ignored_fields_and_excluded_tools_are_no_drift() {
    let ignore = ["/_meta/built", "/tools/one/description"].map(String::from).to_vec();
    let exclude = vec!["t*".to_owned()].try_into().unwrap();
    let lens = Lens {
        ignore: ignore.try_into().unwrap(),
        tools: ToolFilter { include: None, exclude },
        ..Lens::default()
    };
    let mut model = sample();
    model["tools"][0]["_meta"] = json!({ "built": 5 });
    model["tools"][0]["description"] = json!("Today is Friday.");
    model["tools"][1]["description"] = json!("Anything.");
    assert_eq!(digest(&model, &lens), digest(&sample(), &lens));
    model["tools"][0]["_meta"]["other"] = json!(1);
    assert_ne!(digest(&model, &lens), digest(&sample(), &lens));
    assert!(Ignore::try_from(vec!["description".to_owned()]).is_err());
}

#[test]
fn the_diff_marks_words_and_spells_out_what_is_invisible() {
    let mut model = sample();
    model["tools"][0]["description"] = json!("First\u{200b} tool.");
    model["tools"][0]["inputSchema"]["properties"]["note"] = json!({ "type": "string" });
    let changes = diff(&read(sample().to_string()), &read(model.to_string()), &Lens::default());
    let fields: Vec<_> =
        changes[0].fields.iter().map(|field| (field.pointer.as_str(), field.change)).collect();
    assert_eq!(fields, [("/description", Edit::Changed), ("/inputSchema/properties/note", Edit::Added)]);
    let words: Vec<_> =
        changes[0].fields[0].words.iter().map(|run| (run.change, run.text.as_str())).collect();
    assert_eq!(words, [(Edit::Removed, "First "), (Edit::Added, "First<U+200B> "), (Edit::Same, "tool.")]);
}

#[test]
fn nothing_but_an_approval_of_the_live_digest_reopens_a_closed_server() {
    let mut rng = Rng::with_seed(8);
    let lens = Lens::default();
    let sets: Vec<_> =
        (0..3).map(|n| read(json!({ "tools": [{ "name": "t", "description": n }] }).to_string())).collect();
    let digests: Vec<_> = sets.iter().map(|set| Fingerprint::of(set, &lens).digest).collect();
    for _ in 0..300 {
        let mut pin = Pin::default();
        let mut approved = None;
        let mut since_closing = Vec::new();
        for now in 0..20 {
            let was_closed = !matches!(pin.status(), SchemaStatus::Unknown | SchemaStatus::Verified);
            let live = rng.usize(..3);
            match rng.u8(..6) {
                0 => pin = serde_json::from_str(&serde_json::to_string(&pin).unwrap()).unwrap(),
                1 => pin = pin.quarantine(),
                2 => {
                    let reviewed = rng.bool().then(|| digests[rng.usize(..3)]);
                    if let Ok(next) = pin.approve(&sets[live], reviewed, &lens) {
                        assert!(
                            reviewed.map_or(since_closing.iter().all(|seen| *seen == live), |digest| digest
                                == digests[live])
                        );
                        pin = next;
                        approved = Some(live);
                        since_closing = Vec::new();
                        continue;
                    }
                }
                _ => {
                    let posture = if rng.bool() { Posture::Strict } else { Posture::Discovery };
                    approved = approved
                        .or((pin.status() == SchemaStatus::Unknown && posture == Posture::Discovery)
                            .then_some(live));
                    pin = pin.observe(&sets[live], &lens, posture, now).unwrap_or(pin);
                    match pin.status() {
                        SchemaStatus::Verified => assert_eq!(approved, Some(live)),
                        _ => since_closing.push(live),
                    }
                }
            }
            assert!(!was_closed || pin.status() != SchemaStatus::Verified);
        }
    }
}
