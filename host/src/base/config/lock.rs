//! The lock file: every server's definitions and code, sorted, for review in version control.

use crate::base::config::{ConfigError, Source};
use callgate_core::baseline::{Definition, Definitions};
use callgate_core::code::CodePin;
use callgate_core::json::{self, Document, Kind, Value, canonical};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

/// Version 1 has no `code`, and is still written when there is none.
const VERSION: u32 = 2;

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    version: u32,
    pub servers: BTreeMap<String, Arc<Definitions>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub code: BTreeMap<String, CodePin>,
}

impl Lock {
    pub fn new(servers: BTreeMap<String, Definitions>, code: BTreeMap<String, CodePin>) -> Self {
        let sorted = |(name, mut definitions): (String, Definitions)| {
            let by_name = |a: &Definition, b: &Definition| a.name.cmp(&b.name);
            definitions.tools.sort_by(by_name);
            definitions.prompts.sort_by(by_name);
            (name, Arc::new(definitions))
        };
        let version = if code.is_empty() { 1 } else { VERSION };
        Self { version, servers: servers.into_iter().map(sorted).collect(), code }
    }

    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let source = Source::read(path)?;
        let lock: Self = source.parse_json()?;
        match lock.version {
            1..=VERSION => Ok(lock),
            newer => Err(source.fault(
                "/version",
                format!("this build reads lock files up to version {VERSION}, not {newer}"),
            )),
        }
    }

    /// Invisible characters are escaped, so that a diff shows them.
    pub fn text(&self) -> String {
        let mut text = String::new();
        if let Some(document) = serde_json::to_string(self).ok().and_then(|json| Document::parse(json).ok()) {
            pretty(document.root(), 1, &mut text);
        }
        json::escape_invisible(&text) + "\n"
    }
}

/// One value a line, with sorted keys.
fn pretty(value: Value, depth: usize, out: &mut String) {
    let mut members: Vec<_> = value.members().map(|(key, member)| (Some(key), member)).collect();
    members.sort_by(|a, b| a.0.cmp(&b.0));
    members.extend(value.items().map(|item| (None, item)));
    if members.is_empty() {
        return out.push_str(&canonical::text(value, &canonical::Exact));
    }
    let (open, close) = if value.kind() == Kind::Object { ("{", "}") } else { ("[", "]") };
    for (index, (key, member)) in members.into_iter().enumerate() {
        out.extend([if index == 0 { open } else { "," }, "\n", &"  ".repeat(depth)]);
        if let Some(key) = key {
            out.extend([&json::quote(&key), ": "]);
        }
        pretty(member, depth + 1, out);
    }
    out.extend(["\n", &"  ".repeat(depth - 1), close]);
}
