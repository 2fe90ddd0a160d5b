//! Finds an argument that some servers would read as a declared property although a rule would not.

use crate::json::{Kind, Resolver, Value};
use std::collections::{HashMap, HashSet};

/// The properties that an input schema declares, by place.
#[derive(Debug)]
pub struct Declared {
    shapes: Vec<Shape>,
}

/// One subschema. References make these a graph, so they name each other by index.
#[derive(Debug, Default)]
struct Shape {
    properties: HashMap<String, usize>,
    /// Each declared name, under its case-folded form.
    folded: HashMap<String, String>,
    /// Subschemas for items, and for members with undeclared names.
    inner: Vec<usize>,
    /// Subschemas that apply to the same value.
    alike: Vec<usize>,
}

impl Declared {
    pub fn new(schema: Value) -> Self {
        let mut declared = Self { shapes: vec![Shape::default()] };
        let mut indices = HashMap::from([(schema.range().start, 0)]);
        let mut waiting = vec![(schema, 0)];
        let mut resolver = Resolver::default();
        while let Some((part, own)) = waiting.pop() {
            let mut index_of = |value| {
                *indices.entry(Value::range(value).start).or_insert_with(|| {
                    declared.shapes.push(Shape::default());
                    waiting.push((value, declared.shapes.len() - 1));
                    declared.shapes.len() - 1
                })
            };
            let under = |keys: &'static [&str]| {
                let values = keys.iter().filter_map(move |key| part.get(key));
                values.flat_map(|value| value.items().chain(value.is_object().then_some(value)))
            };
            let target =
                part.string("$ref").and_then(|link| resolver.resolve(schema, link.strip_prefix('#')?));
            let properties: HashMap<String, usize> = under(&["properties"])
                .flat_map(Value::members)
                .map(|(name, value)| (name.into_owned(), index_of(value)))
                .collect();
            let shape = Shape {
                folded: properties.keys().map(|name| (fold(name), name.clone())).collect(),
                properties,
                inner: under(&["items", "prefixItems", "additionalProperties"]).map(&mut index_of).collect(),
                alike: under(&["allOf", "anyOf", "oneOf", "then", "else"])
                    .chain(target)
                    .map(&mut index_of)
                    .collect(),
            };
            declared.shapes[own] = shape;
        }
        declared
    }

    /// The first argument whose name differs from a declared one only by letter case, and that name.
    pub fn miscased(&self, arguments: Value) -> Option<(String, &str)> {
        self.search(arguments, &self.with_alike(vec![0]))
    }

    fn search(&self, value: Value, shapes: &[usize]) -> Option<(String, &str)> {
        let shapes = || shapes.iter().map(|index| &self.shapes[*index]);
        let holds_members =
            |value: &Value| matches!(value.kind(), Kind::Object | Kind::Array) && value.size() > 2;
        let inner = || shapes().flat_map(|shape| &shape.inner).copied().collect();
        for (name, member) in value.members() {
            let declared = || shapes().filter_map(|shape| shape.properties.get(name.as_ref())).copied();
            let is_declared = declared().next().is_some();
            if !is_declared {
                let folded = fold(&name);
                if let Some(meant) = shapes().find_map(|shape| shape.folded.get(&folded)) {
                    return Some((name.into_owned(), meant));
                }
            }
            if holds_members(&member) {
                let below = self.with_alike(if is_declared { declared().collect() } else { inner() });
                if let Some(found) = (!below.is_empty()).then(|| self.search(member, &below)).flatten() {
                    return Some(found);
                }
            }
        }
        let below = (value.kind() == Kind::Array).then(|| self.with_alike(inner()))?;
        value.items().filter(holds_members).find_map(|item| self.search(item, &below))
    }

    fn with_alike(&self, mut shapes: Vec<usize>) -> Vec<usize> {
        if shapes.iter().any(|index| !self.shapes[*index].alike.is_empty()) {
            let mut seen: HashSet<usize> = shapes.iter().copied().collect();
            let mut next = 0;
            while let Some(&index) = shapes.get(next) {
                shapes.extend(self.shapes[index].alike.iter().filter(|alike| seen.insert(**alike)));
                next += 1;
            }
        }
        shapes
    }
}

/// Through upper case, so that `ſ` meets `s` and the Kelvin sign meets `k`, as they do in Go.
fn fold(name: &str) -> String {
    name.to_uppercase().to_lowercase()
}

#[test]
fn a_miscased_argument_is_found_at_any_depth() {
    use crate::json::Document;
    let schema = r##"{"properties":{"paths":{},"ID":{},"id":{},"edits":{"items":{"anyOf":[{"$ref":"#/$defs/edit"}]}},"free":{}},
        "$defs":{"edit":{"properties":{"oldText":{},"more":{"$ref":"#/$defs/edit"}}}}}"##;
    let declared = Declared::new(Document::parse(schema).unwrap().root());
    for (arguments, meant) in [
        (r#"{"paths":1,"id":1,"ID":2,"extra":1,"free":{"Paths":1}}"#, None),
        (r#"{"paths":1,"Paths":2}"#, Some("paths")),
        (r#"{"pathſ":2}"#, Some("paths")),
        (r#"{"edits":[{"oldText":1},{"more":{"OLDTEXT":1}}]}"#, Some("oldText")),
    ] {
        let document = Document::parse(arguments).unwrap();
        assert_eq!(declared.miscased(document.root()).map(|found| found.1), meant, "{arguments}");
    }
}
