//! The canonical form of a definition, and the digests made from it.

use super::{Definition, Definitions, Lens};
use crate::digest::Digest;
use crate::json::canonical::{self, Place};
use crate::json::{self, Kind, Value};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub const ALGORITHM: u32 = 1;

#[derive(Clone, Debug, PartialEq)]
pub struct Fingerprint {
    pub digest: Digest,
    pub tools: BTreeMap<String, Digest>,
    pub prompts: BTreeMap<String, Digest>,
}

impl Fingerprint {
    pub fn of(definitions: &Definitions, lens: &Lens) -> Self {
        let tools = digests(
            Section::Tools,
            definitions.tools.iter().filter(|tool| lens.admits(&tool.name)),
            &lens.ignore,
        );
        let prompts = digests(Section::Prompts, definitions.prompts.iter(), &lens.ignore);
        let instructions = Digest::of(lens.ignore.instructions(definitions));
        let digest = Digest::of_parts([
            Digest::of_parts(tools.values()),
            Digest::of_parts(prompts.values()),
            instructions,
        ]);
        Self { digest, tools, prompts }
    }
}

/// One digest for each name, over every definition that bears it.
fn digests<'a>(
    section: Section,
    list: impl Iterator<Item = &'a Definition>,
    ignore: &Ignore,
) -> BTreeMap<String, Digest> {
    let mut all: Vec<_> =
        list.map(|item| (&item.name, Digest::of(ignore.canonical(section, item)))).collect();
    all.sort_unstable();
    let alike = all.chunk_by(|a, b| a.0 == b.0);
    alike.map(|same| (same[0].0.clone(), Digest::of_parts(same.iter().map(|item| item.1)))).collect()
}

#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Section {
    Tools,
    Prompts,
}

impl Section {
    pub fn key(self) -> &'static str {
        self.into()
    }
}

/// Volatile fields, as JSON Pointers: `/instructions`, `/tools/NAME/...`, `/prompts/NAME/...`, or a
/// pointer into every tool. A token `*` stands for any one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub struct Ignore {
    sources: Vec<String>,
    paths: Vec<Vec<String>>,
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` names no field; write a JSON Pointer such as /_meta/built or /tools/search/description")]
pub struct NamesNoField(String);

impl TryFrom<Vec<String>> for Ignore {
    type Error = NamesNoField;

    fn try_from(sources: Vec<String>) -> Result<Self, NamesNoField> {
        let read = |source: &String| {
            let tokens: Vec<String> = json::tokens(source).into_iter().flatten().map(String::from).collect();
            let path = match tokens.first().map(String::as_str) {
                Some("tools" | "prompts" | "instructions") => tokens,
                _ => ["tools".to_owned(), "*".to_owned()].into_iter().chain(tokens).collect(),
            };
            let names_a_field =
                path == ["instructions"] || path.get(2).is_some_and(|field| field != "name" && field != "*");
            names_a_field.then_some(path).ok_or_else(|| NamesNoField(source.clone()))
        };
        Ok(Self { paths: sources.iter().map(read).collect::<Result<_, _>>()?, sources })
    }
}

impl From<Ignore> for Vec<String> {
    fn from(ignore: Ignore) -> Self {
        ignore.sources
    }
}

impl Ignore {
    pub(super) fn instructions<'a>(&self, definitions: &'a Definitions) -> &'a str {
        let ignored = self.paths.iter().any(|path| path == &["instructions"]);
        definitions.instructions.as_deref().filter(|_| !ignored).unwrap_or_default()
    }

    pub(super) fn canonical(&self, section: Section, definition: &Definition) -> String {
        let role = if section == Section::Tools { Role::Tool } else { Role::Data };
        let own = |path: &&Vec<String>| {
            path.len() > 2 && path[0] == section.key() && (path[1] == "*" || path[1] == definition.name)
        };
        let ignored = self.paths.iter().filter(own).map(|path| &path[2..]).collect();
        canonical::text(definition.json.value(), &Spot { role, ignored })
    }
}

/// What a value is to a tool's definition. A property that happens to be called `enum`, or a
/// `required` inside a default value, is not a keyword.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Tool,
    Annotations,
    Schema,
    NamedSchemas,
    Set,
    Data,
}

struct Spot<'a> {
    role: Role,
    /// What is left of each ignored pointer that leads here.
    ignored: Vec<&'a [String]>,
}

impl Spot<'_> {
    fn descend(&self, role: Role, is_token: impl Fn(&str) -> bool) -> Option<Self> {
        let leading = self.ignored.iter().filter(|path| path[0] == "*" || is_token(&path[0]));
        let ignored: Vec<_> = leading.map(|path| &path[1..]).collect();
        ignored.iter().all(|rest| !rest.is_empty()).then_some(Self { role, ignored })
    }
}

impl Place for Spot<'_> {
    fn member(&self, key: &str, value: Value) -> Option<Self> {
        let role = match (self.role, key) {
            (Role::Tool | Role::Annotations, _) if value.kind() == Kind::Null => return None,
            (Role::Tool, "annotations") => Role::Annotations,
            (Role::Tool, "inputSchema" | "outputSchema") | (Role::NamedSchemas, _) => Role::Schema,
            (Role::Schema, "required" | "enum" | "type") => Role::Set,
            (
                Role::Schema,
                "properties" | "patternProperties" | "$defs" | "definitions" | "dependentSchemas"
                | "dependencies",
            ) => Role::NamedSchemas,
            (
                Role::Schema,
                "items"
                | "prefixItems"
                | "additionalItems"
                | "unevaluatedItems"
                | "contains"
                | "additionalProperties"
                | "unevaluatedProperties"
                | "propertyNames"
                | "allOf"
                | "anyOf"
                | "oneOf"
                | "not"
                | "if"
                | "then"
                | "else"
                | "contentSchema",
            ) => Role::Schema,
            _ => Role::Data,
        };
        let spot = self.descend(role, |token| token == key)?;
        // An object that holds only ignored members is as good as absent.
        let emptied = !spot.ignored.is_empty()
            && value.is_object()
            && value.members().all(|(key, value)| spot.member(&key, value).is_none());
        (!emptied).then_some(spot)
    }

    fn item(&self, index: usize) -> Option<Self> {
        let role = if self.role == Role::Schema { Role::Schema } else { Role::Data };
        self.descend(role, |token| token.parse() == Ok(index))
    }

    fn is_set(&self) -> bool {
        self.role == Role::Set
    }
}
