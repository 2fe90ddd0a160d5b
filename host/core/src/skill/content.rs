//! Everything of a skill that is scanned, and that an approval's digest covers.

use super::{Kind, Manifest, Origin};
use crate::baseline::{Definition, Definitions};
use crate::digest::Digest;
use crate::json::{Document, canonical};
use crate::text::without_bom;
use serde::{Deserialize, Serialize};

const NOT_UTF8: &str = "it is not UTF-8 text; save it as UTF-8";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Content {
    pub kind: Kind,
    pub source: Origin,
    pub manifest: Manifest,
    pub parts: Vec<Part>,
    /// A trusted publisher signed it.
    pub signed: bool,
    /// The tools of the same server that are not among the parts, and that they may mention.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sibling_names: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Part {
    pub kind: PartKind,
    /// A tool's or prompt's name, or a file's path within the skill.
    pub name: String,
    pub text: String,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum PartKind {
    /// JSON.
    Tool,
    /// JSON.
    Prompt,
    /// Text that a model gets unasked: a server's instructions or a manifest's description.
    Instructions,
    /// A `SKILL.md`, or other prose that is meant to give a model orders.
    Document,
    /// A script or data file.
    Code,
    /// A file that is no text. The part's text is its digest.
    Binary,
    /// The part's text says why it could not be read.
    Unreadable,
}

/// A manifest as a file or an API request gives it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    name: Option<String>,
    #[serde(default)]
    kind: Kind,
    #[serde(default)]
    source: Origin,
    version: Option<serde_json::Value>,
    description: Option<String>,
    allowed_tools: Option<crate::globs::Globs>,
    #[serde(default)]
    scopes: super::Scopes,
    instructions: Option<String>,
    #[serde(default)]
    tools: Vec<serde_json::Value>,
    skill_md: Option<String>,
}

impl Part {
    pub fn new(kind: PartKind, name: impl Into<String>, text: impl Into<String>) -> Self {
        Self { kind, name: name.into(), text: text.into() }
    }

    pub fn of_tool(tool: &Definition) -> Self {
        Self::new(PartKind::Tool, &tool.name, tool.json.raw())
    }

    /// Sorts a file by its name and bytes. Prose must be UTF-8, or it could hide from the scan.
    pub fn of_file(name: &str, bytes: Vec<u8>) -> Self {
        let extension = name.rsplit_once('.').map(|(_, extension)| extension.to_ascii_lowercase());
        let is_prose = matches!(extension.as_deref(), Some("md" | "mdx" | "markdown" | "txt"));
        // An interpreter may run UTF-16, in which no pattern would match.
        let is_wide = |first: usize| {
            bytes.len() > 8
                && bytes.iter().skip(first).step_by(2).take(40).all(|byte| *byte == 0)
                && bytes.iter().skip(1 - first).step_by(2).take(40).all(|byte| (9..127).contains(byte))
        };
        if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") || is_wide(0) || is_wide(1) {
            return Self::new(PartKind::Unreadable, name, NOT_UTF8);
        }
        match String::from_utf8(bytes) {
            Ok(text) if is_prose && !text.contains('\0') => {
                Self::new(PartKind::Document, name, without_bom(&text))
            }
            _ if is_prose => Self::new(PartKind::Unreadable, name, NOT_UTF8),
            Ok(text) => Self::new(PartKind::Code, name, without_bom(&text)),
            // An interpreter runs a script whatever stray bytes it holds.
            Err(error)
                if !error.as_bytes().iter().take(80).any(|byte| *byte < 9)
                    && is_mostly_text(error.as_bytes()) =>
            {
                let text = String::from_utf8_lossy(error.as_bytes());
                let digest = Digest::of(error.as_bytes());
                Self::new(PartKind::Code, name, format!("{text}\n{digest}"))
            }
            Err(error) => Self::new(PartKind::Binary, name, Digest::of(error.as_bytes()).to_string()),
        }
    }
}

fn is_mostly_text(bytes: &[u8]) -> bool {
    bytes.starts_with(b"#!")
        || bytes.utf8_chunks().map(|chunk| chunk.valid().len()).sum::<usize>() > bytes.len() / 4 * 3
}

impl Content {
    pub fn of_server(definitions: &Definitions, manifest: Manifest) -> Self {
        let prompts = definitions
            .prompts
            .iter()
            .map(|prompt| Part::new(PartKind::Prompt, &prompt.name, prompt.json.raw()));
        let instructions =
            definitions.instructions.iter().map(|text| Part::new(PartKind::Instructions, "", text));
        let parts = definitions.tools.iter().map(Part::of_tool).chain(prompts).chain(instructions).collect();
        Self { kind: Kind::McpServer, source: Origin::ByoMcp, manifest, parts, ..Self::default() }
    }

    /// Reads a manifest, and gives the name in it too.
    pub fn of_manifest(manifest: serde_json::Value) -> serde_json::Result<(Option<String>, Self)> {
        let written: Written = serde_json::from_value(manifest)?;
        let mut parts = Vec::new();
        for tool in written.tools {
            let tool = if tool.is_string() { serde_json::json!({ "name": tool }) } else { tool };
            let document = Document::parse(tool.to_string()).map_err(serde::de::Error::custom)?;
            parts.push(Part::of_tool(&Definition::read(document.root()).map_err(serde::de::Error::custom)?));
        }
        parts.extend(written.description.map(|text| Part::new(PartKind::Instructions, "description", text)));
        parts.extend(written.instructions.map(|text| Part::new(PartKind::Instructions, "", text)));
        parts
            .extend(written.version.map(|version| Part::new(PartKind::Code, "version", version.to_string())));
        parts.extend(written.skill_md.map(|text| Part::of_file("SKILL.md", text.into_bytes())));
        let manifest = Manifest { allowed_tools: written.allowed_tools, scopes: written.scopes };
        Ok((
            written.name,
            Self { kind: written.kind, source: written.source, manifest, parts, ..Self::default() },
        ))
    }

    pub fn unreadable(name: &str, cause: impl ToString) -> Self {
        Self { parts: vec![Part::new(PartKind::Unreadable, name, cause.to_string())], ..Self::default() }
    }

    pub fn digest(&self) -> Digest {
        let part_digest = |part: &Part| {
            let json = matches!(part.kind, PartKind::Tool | PartKind::Prompt)
                .then(|| Document::parse(&part.text).ok())
                .flatten();
            let text = json.map_or_else(|| Digest::of(&part.text), |json| canonical::digest(json.root()));
            Digest::of_parts([&[part.kind as u8], part.name.as_bytes(), text.as_ref()])
        };
        let mut digests: Vec<Digest> = self.parts.iter().map(part_digest).collect();
        digests.sort_unstable();
        let declared = serde_json::json!([self.kind, self.source, self.manifest, self.signed]);
        Digest::of_parts(digests.into_iter().chain([Digest::of(declared.to_string())]))
    }
}
