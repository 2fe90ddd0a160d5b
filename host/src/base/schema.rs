//! A JSON Schema that somebody else wrote, and that may refer to nothing outside itself.

use serde_json::Value;

const PLACE: &str = "callgate:/schema.json";
const MOST_EXPANDED_VALUES: usize = 10_000;
const MOST_EXPANDED_DEPTH: usize = 64;

pub struct Schema {
    schemas: boon::Schemas,
    index: boon::SchemaIndex,
}

impl Schema {
    /// With `checks_formats`, as most MCP clients do. An error is the cause.
    pub fn compile(schema: Value, checks_formats: bool) -> Result<Self, String> {
        let mut compiler = boon::Compiler::new();
        let mut schemas = boon::Schemas::new();
        compiler.use_loader(Box::new(boon::SchemeUrlLoader::new()));
        if checks_formats {
            compiler.enable_format_assertions();
        }
        let cause = |error: boon::CompileError| format!("{error:#}");
        compiler.add_resource(PLACE, schema).map_err(cause)?;
        let index = compiler.compile(PLACE, &mut schemas).map_err(cause)?;
        Ok(Self { index, schemas })
    }

    pub fn admits(&self, value: &Value) -> bool {
        self.schemas.validate(value, self.index).is_ok()
    }

    /// An error says each way in which the value does not fit.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        let causes = |error: boon::ValidationError| {
            error.to_string().lines().skip(1).map(str::trim).collect::<Vec<_>>().join(" ")
        };
        self.schemas.validate(value, self.index).map_err(causes)
    }
}

/// Whether checking a value against it takes little time. References can make a short schema endless.
pub fn is_small_when_expanded(schema: &Value) -> bool {
    let mut waiting = vec![(schema, 0)];
    for _ in 0..MOST_EXPANDED_VALUES {
        let Some((value, depth)) = waiting.pop() else { return true };
        let target = match value.get("$ref").and_then(Value::as_str) {
            Some(reference) => {
                reference.strip_prefix('#').and_then(|pointer| schema.pointer(pointer)).map(Some)
            }
            None => Some(None).filter(|_| {
                ["$dynamicRef", "$recursiveRef", "$id"]
                    .iter()
                    .all(|key| depth == 0 && *key == "$id" || value.get(key).is_none())
            }),
        };
        let Some(target) = target.filter(|_| depth < MOST_EXPANDED_DEPTH) else { return false };
        let inner = value
            .as_object()
            .into_iter()
            .flat_map(|members| members.values())
            .chain(value.as_array().into_iter().flatten());
        waiting.extend(inner.chain(target).take(MOST_EXPANDED_VALUES).map(|inner| (inner, depth + 1)));
        if waiting.len() > MOST_EXPANDED_VALUES {
            return false;
        }
    }
    false
}

#[test]
fn references_that_double_or_recur_are_not_small() {
    use serde_json::json;
    let doubling = |count: usize| {
        let level =
            |number: usize| json!({ "allOf": vec![json!({ "$ref": format!("#/$defs/{}", number + 1) }); 2] });
        json!({ "$ref": "#/$defs/0", "$defs": (0..count).map(level).chain([json!({})]).collect::<Vec<_>>() })
    };
    let recurring = json!({ "items": { "$ref": "#" } });
    assert_eq!(
        [doubling(3), doubling(14), recurring].map(|schema| is_small_when_expanded(&schema)),
        [true, false, false]
    );
}
