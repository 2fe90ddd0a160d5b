//! What changed between two sets of definitions: by tool, by field and by word.

use super::fingerprint::Section;
use super::{Definition, Definitions, Lens};
use crate::json::{Document, Kind, Value, escape_token};
use crate::text::visible;
use serde::{Deserialize, Serialize};
use similar::{ChangeTag, TextDiff};
use std::collections::{BTreeMap, BTreeSet};

/// Longer texts are shown as replaced whole, since comparing words takes quadratic time at worst.
const MOST_WORDS: usize = 4000;

#[derive(Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Change {
    /// `tool`, `prompt` or `instructions`.
    pub subject: String,
    pub name: String,
    pub change: Edit,
    pub fields: Vec<FieldChange>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    Added,
    Removed,
    Changed,
    Same,
}

/// All its text has invisible characters spelt out.
#[derive(Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct FieldChange {
    pub pointer: String,
    pub change: Edit,
    pub words: Vec<Words>,
}

#[derive(Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Words {
    pub change: Edit,
    pub text: String,
}

pub fn diff(approved: &Definitions, live: &Definitions, lens: &Lens) -> Vec<Change> {
    let mut changes = Vec::new();
    let [old, new] =
        [approved, live].map(|side| Some(lens.ignore.instructions(side)).filter(|text| !text.is_empty()));
    if old != new {
        let fields = vec![field(String::new(), old, new)];
        changes.push(Change {
            subject: "instructions".into(),
            name: String::new(),
            change: edit(old, new),
            fields,
        });
    }
    for (section, subject) in [(Section::Tools, "tool"), (Section::Prompts, "prompt")] {
        let [old, new] = [approved, live].map(|side| canonical_forms(section, side, lens));
        for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let old = old.get(key).map(Document::root);
            let new = new.get(key).map(Document::root);
            let mut fields = Vec::new();
            compare(old, new, &mut String::new(), &mut fields);
            if !fields.is_empty() {
                changes.push(Change {
                    subject: subject.into(),
                    name: key.0.to_owned(),
                    change: edit(old, new),
                    fields,
                });
            }
        }
    }
    changes
}

/// By name, and by rank among definitions that share one.
fn canonical_forms<'a>(
    section: Section,
    side: &'a Definitions,
    lens: &Lens,
) -> BTreeMap<(&'a str, usize), Document> {
    let list = if section == Section::Tools { &side.tools } else { &side.prompts };
    let pinned = |item: &&Definition| section == Section::Prompts || lens.admits(&item.name);
    let mut forms: Vec<_> = list
        .iter()
        .filter(pinned)
        .map(|item| (item.name.as_str(), lens.ignore.canonical(section, item)))
        .collect();
    forms.sort_unstable();
    let ranked = forms.chunk_by(|a, b| a.0 == b.0).flat_map(|same| same.iter().enumerate());
    ranked.filter_map(|(rank, (name, form))| Some(((*name, rank), Document::parse(form).ok()?))).collect()
}

fn compare(old: Option<Value>, new: Option<Value>, pointer: &mut String, fields: &mut Vec<FieldChange>) {
    if old.map(Value::raw) == new.map(Value::raw) {
        return;
    }
    let both = |kind| [old, new].iter().all(|side| side.is_some_and(|side| side.kind() == kind));
    let opens = both(Kind::Object) || pointer.is_empty();
    let holds_objects = |side: &Option<Value>| side.is_some_and(|side| side.items().any(Value::is_object));
    let is_list_of_objects = both(Kind::Array) && [old, new].iter().any(holds_objects);
    if !opens && !is_list_of_objects {
        // A string is shown bare only beside another, or `"1"` and `1` would look alike.
        let as_text = [old, new].iter().flatten().all(|side| side.kind() == Kind::String);
        let [old, new] = [old, new]
            .map(|side| side.map(|side| side.as_str().filter(|_| as_text).unwrap_or(side.raw().into())));
        return fields.push(field(visible(pointer).into(), old.as_deref(), new.as_deref()));
    }
    let [old, new] = [old, new].map(|side| {
        let members = side
            .into_iter()
            .flat_map(Value::members)
            .map(|(key, value)| (escape_token(&key).into_owned(), value));
        let items = side
            .into_iter()
            .flat_map(Value::items)
            .enumerate()
            .map(|(index, item)| (index.to_string(), item));
        members.chain(items).collect::<BTreeMap<_, _>>()
    });
    for token in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        let length = pointer.len();
        pointer.extend(["/", &crate::text::cut(token, 512)]);
        compare(old.get(token).copied(), new.get(token).copied(), pointer, fields);
        pointer.truncate(length);
    }
}

fn field(pointer: String, old: Option<&str>, new: Option<&str>) -> FieldChange {
    let [old_words, new_words] = [old, new].map(|text| {
        let text = text.unwrap_or_default();
        let words: Vec<&str> = text.split_inclusive([' ', '\n', ',']).collect();
        if words.len() > MOST_WORDS { vec![text] } else { words }
    });
    let mut words: Vec<Words> = Vec::new();
    for word in TextDiff::from_slices(&old_words, &new_words).iter_all_changes() {
        let change = match word.tag() {
            ChangeTag::Equal => Edit::Same,
            ChangeTag::Delete => Edit::Removed,
            ChangeTag::Insert => Edit::Added,
        };
        match words.last_mut().filter(|run| run.change == change) {
            Some(run) => run.text += &visible(word.value()),
            None => words.push(Words { change, text: visible(word.value()).into() }),
        }
    }
    FieldChange { pointer, change: edit(old, new), words }
}

fn edit<T>(old: Option<T>, new: Option<T>) -> Edit {
    match (old, new) {
        (None, _) => Edit::Added,
        (_, None) => Edit::Removed,
        _ => Edit::Changed,
    }
}
