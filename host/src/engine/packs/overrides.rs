//! An operator's changes to a pack's settings, kept apart so that they outlive an update.

use super::{Packed, refusal};
use serde_json::{Map, Value};
use std::collections::BTreeSet;

/// The settings in force, and a sentence for each change that no longer finds its place.
pub fn apply(
    settings: &Value,
    overrides: &Map<String, Value>,
    disable: &BTreeSet<String>,
) -> (Value, Vec<String>) {
    let mut settings = settings.clone();
    let mut orphans = Vec::new();
    merge(&mut settings, overrides, "", &mut orphans);
    for label in disable {
        let lists =
            settings.as_object_mut().into_iter().flat_map(Map::values_mut).filter_map(Value::as_array_mut);
        let removed: usize =
            lists.map(|list| list.extract_if(.., |rule| rule["label"] == **label).count()).sum();
        orphans.extend((removed == 0).then(|| format!("there is no rule `{label}` to disable")));
    }
    (settings, orphans)
}

/// A JSON Merge Patch, in which a table also patches a list's items by their labels.
fn merge(target: &mut Value, patch: &Map<String, Value>, path: &str, orphans: &mut Vec<String>) {
    for (key, change) in patch {
        let place = match target {
            Value::Array(items) => match items.iter().position(|item| item["label"] == **key) {
                Some(index) if change.is_object() => &mut items[index],
                _ => {
                    orphans.push(format!(
                        "there is no rule `{key}` in `{}` to override",
                        &path[1.min(path.len())..]
                    ));
                    continue;
                }
            },
            Value::Object(members) if change.is_null() => {
                members.remove(key);
                continue;
            }
            Value::Object(members) => members.entry(key).or_insert(Value::Null),
            _ => continue,
        };
        match change.as_object().filter(|_| place.is_object() || place.is_array()) {
            Some(inner) => merge(place, inner, &format!("{path}.{key}"), orphans),
            // Replacing the list would silently drop every rule of the pack.
            None if place
                .as_array()
                .is_some_and(|items| items.iter().any(|item| item["label"].is_string())) =>
            {
                orphans.push(format!(
                    "`{key}` is overridden by label, not replaced; put rules of your own in another policy"
                ));
            }
            None => *place = change.clone(),
        }
    }
}

/// The labelled items of the settings' lists.
pub fn rules(settings: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let lists = settings.as_object().into_iter().flat_map(Map::values).filter_map(Value::as_array);
    lists.flatten().filter_map(|rule| Some((rule["label"].as_str()?, rule)))
}

/// What differs between two versions' settings, by rule and by key.
pub fn changes(before: &Value, after: &Value) -> Vec<String> {
    let parts = |settings: &'_ Value| -> std::collections::BTreeMap<String, String> {
        let labelled = rules(settings).map(|(label, rule)| (format!("rule `{label}`"), rule.to_string()));
        let rest = settings.as_object().into_iter().flatten().map(|(key, value)| {
            let unlabelled = value.as_array().map(|items| {
                Value::from_iter(items.iter().filter(|item| !item["label"].is_string()).cloned())
            });
            (format!("setting `{key}`"), unlabelled.as_ref().unwrap_or(value).to_string())
        });
        labelled.chain(rest).collect()
    };
    let old = parts(before);
    let new = parts(after);
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let mut changes: Vec<_> = names
        .into_iter()
        .filter_map(|name| match (old.get(name), new.get(name)) {
            (None, _) => Some(format!("{name} is added")),
            (_, None) => Some(format!("{name} is removed")),
            (Some(old), Some(new)) => (old != new).then(|| format!("{name} was {old}, and is now {new}")),
        })
        .collect();
    let order = |settings, other| {
        let shared = |label: &&str| rules(other).any(|(known, _)| known == *label);
        rules(settings).map(|(label, _)| label).filter(shared).collect::<Vec<_>>()
    };
    changes.extend((order(before, after) != order(after, before)).then(|| "the rules are reordered".into()));
    changes
}

/// Checks settings against a pack's own schema, which may refer to nothing outside itself.
pub fn validate(settings: &Value, schema: &Value) -> Packed<()> {
    let schema = crate::base::schema::Schema::compile(schema.clone(), false)
        .map_err(|cause| refusal(format!("its settings schema is not valid: {cause}")))?;
    schema
        .check(settings)
        .map_err(|causes| super::PackError(format!("the settings do not fit the pack's schema: {causes}")))
}

#[test]
fn overrides_find_rules_by_label_and_report_those_that_are_gone() {
    use serde_json::json;
    let pack = json!({ "cap": 5, "rules": [{ "label": "a", "verdict": "deny" }, { "label": "b" }] });
    let overrides =
        json!({ "cap": 9, "rules": { "a": { "verdict": "audit" }, "gone": { "verdict": "deny" } } });
    let (settings, orphans) =
        apply(&pack, overrides.as_object().unwrap(), &["b".into(), "old".into()].into());
    assert_eq!(settings, json!({ "cap": 9, "rules": [{ "label": "a", "verdict": "audit" }] }));
    assert_eq!(
        orphans,
        ["there is no rule `gone` in `rules` to override", "there is no rule `old` to disable"]
    );
    assert_eq!(changes(&pack, &settings).len(), 3);
    let schema = json!({ "properties": { "cap": { "maximum": 8 } } });
    assert!(validate(&pack, &schema).is_ok() && validate(&settings, &schema).unwrap_err().0.contains("/cap"));
    assert!(
        validate(&pack, &json!({ "$ref": "file:///settings.json" })).unwrap_err().0.contains("not valid")
    );
}
