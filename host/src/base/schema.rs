//! A JSON Schema that somebody else wrote, and that may refer to nothing outside itself.

use serde_json::Value;

const PLACE: &str = "callgate:/schema.json";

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
        let index = compiler.add_resource(PLACE, schema).and_then(|()| compiler.compile(PLACE, &mut schemas));
        Ok(Self { index: index.map_err(|error| format!("{error:#}"))?, schemas })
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
