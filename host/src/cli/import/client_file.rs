//! A client's MCP config: finding its entries, and replacing some while every other byte stays.

use crate::base::config::{Config, Source};
use anyhow::{Context, Result, anyhow};
use jsonc_parser::common::Ranged;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

/// The keys of an entry that say how to reach its server. The others are the client's own business.
const TRANSPORT_KEYS: [&str; 13] = [
    "type",
    "transport",
    "command",
    "args",
    "env",
    "env_vars",
    "cwd",
    "url",
    "serverUrl",
    "headers",
    "http_headers",
    "env_http_headers",
    "bearer_token_env_var",
];

#[derive(Clone, Copy, PartialEq)]
pub enum ClientKind {
    ClaudeDesktop,
    ClaudeCode,
    Cursor,
    VsCode,
    Codex,
    Gemini,
}

pub struct ClientFile {
    pub client: ClientKind,
    pub source: Source,
    has_bom: bool,
    root: Value,
}

pub struct Entry {
    pub name: String,
    /// The keys that lead to it.
    pub place: Vec<String>,
    pub fields: Value,
    /// The one project that it belongs to, if it is not the user's for all of them.
    pub folder: Option<PathBuf>,
    /// Claude Code notes that apart from the entry.
    pub is_switched_off: bool,
}

impl ClientFile {
    pub fn read(path: &Path) -> Result<Self> {
        let source = Source::read(path)?;
        Self::parse(source, std::fs::read(path)?.starts_with("\u{feff}".as_bytes()))
    }

    pub fn parse(source: Source, has_bom: bool) -> Result<Self> {
        let is_toml = source.path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
        let root: Value = match is_toml {
            true => source.parse()?,
            false => jsonc_parser::parse_to_serde_value(&source.text, &Default::default())
                .map_err(|error| anyhow!("{}: {error}", source.path.display()))?,
        };
        let client =
            match source.path.file_name().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
                _ if is_toml => ClientKind::Codex,
                "claude_desktop_config.json" => ClientKind::ClaudeDesktop,
                _ if root.get("servers").or(root["mcp"].get("servers")).is_some() => ClientKind::VsCode,
                _ if source.folder().ends_with(".cursor") => ClientKind::Cursor,
                _ if source.folder().ends_with(".gemini") => ClientKind::Gemini,
                // Claude Code keeps no servers in a file of this name.
                "settings.json" => ClientKind::Gemini,
                _ => ClientKind::ClaudeCode,
            };
        Ok(Self { client, source, has_bom, root })
    }

    /// The text as it is on disk.
    pub fn text(&self) -> String {
        self.with_bom(self.source.text.clone())
    }

    pub fn entries(&self) -> Vec<Entry> {
        let own = self.source.folder();
        let in_hidden_folder =
            [".cursor", ".vscode", ".codex", ".gemini"].iter().any(|name| own.ends_with(name));
        let project = if in_hidden_folder {
            own.parent()
        } else {
            self.source.path.ends_with(".mcp.json").then_some(own)
        };
        let project =
            project.filter(|folder| Some(*folder) != std::env::home_dir().as_deref()).map(Path::to_owned);
        let tables = [&["mcpServers"][..], &["servers"], &["mcp", "servers"], &["mcp_servers"]]
            .map(|keys| (keys.to_vec(), project.clone()));
        let projects = self.root["projects"].as_object().into_iter().flatten();
        let per_project =
            projects.map(|(folder, _)| (vec!["projects", folder, "mcpServers"], Some(PathBuf::from(folder))));
        let mut entries = Vec::new();
        for (keys, folder) in tables.into_iter().chain(per_project) {
            let mut refused =
                folder.as_deref().map(|folder| self.switched_off_in(folder)).unwrap_or_default();
            refused.extend(self.root["mcp"]["excluded"].as_array().into_iter().flatten().cloned());
            for (name, fields) in
                keys.iter().fold(&self.root, |value, key| &value[*key]).as_object().into_iter().flatten()
            {
                let place = keys.iter().copied().chain([name.as_str()]).map(String::from).collect();
                entries.push(Entry {
                    name: name.clone(),
                    place,
                    fields: fields.clone(),
                    folder: folder.clone(),
                    is_switched_off: refused.iter().any(|refused| refused == name),
                });
            }
        }
        entries
    }

    fn switched_off_in(&self, project: &Path) -> Vec<Value> {
        let mut lists =
            vec![self.root["projects"][&*project.to_string_lossy()]["disabledMcpServers"].clone()];
        if self.source.path.ends_with(".mcp.json") {
            let read = |file: PathBuf| Some(Self::read(&file).ok()?.root);
            let state = claude_state_file().and_then(read).unwrap_or_default();
            let own = ["settings.json", "settings.local.json"].map(|name| project.join(".claude").join(name));
            let files = own.into_iter().chain(claude_home().map(|home| home.join("settings.json")));
            for settings in
                files.filter_map(read).chain([state["projects"][&*project.to_string_lossy()].clone()])
            {
                lists.extend(
                    ["disabledMcpjsonServers", "disabledMcpServers"].map(|key| settings[key].clone()),
                );
            }
        }
        lists.iter().filter_map(Value::as_array).flatten().cloned().collect()
    }

    /// The entry as it is once it launches `callgate connect`.
    pub fn connecting(&self, entry: &Entry, server: &str, config: &Config) -> Result<Value> {
        let mut arguments = vec![json!("connect"), json!(server)];
        if Config::path(None).ok().as_ref() != Some(&config.source.path) {
            arguments.extend([json!("--config"), json!(config.source.path)]);
        }
        match &entry.folder {
            Some(folder) => arguments.extend([json!("--project"), json!(folder)]),
            None if self.client == ClientKind::Cursor
                || self.client == ClientKind::VsCode
                    && entry.fields.to_string().contains("${workspaceFolder}") =>
            {
                arguments.extend([json!("--project"), json!("${workspaceFolder}")])
            }
            None => {}
        }
        let mut fields = entry.fields.as_object().cloned().unwrap_or_default();
        let had_type = fields.contains_key("type");
        fields.retain(|key, _| !TRANSPORT_KEYS.contains(&key.as_str()));
        fields.extend([
            ("command".to_owned(), json!(std::env::current_exe()?)),
            ("args".to_owned(), Value::Array(arguments)),
        ]);
        // Some clients pass on next to nothing, and these two say where the config and the data are.
        let variable = |name: &str| Some((name.to_owned(), json!(std::env::var(name).ok()?)));
        let folders: serde_json::Map<_, _> =
            ["XDG_CONFIG_HOME", "XDG_DATA_HOME"].into_iter().filter_map(variable).collect();
        fields.extend((!folders.is_empty()).then(|| ("env".to_owned(), folders.into())));
        fields.extend(had_type.then(|| ("type".to_owned(), json!("stdio"))));
        Ok(Value::Object(fields))
    }

    /// The whole text, with these entries given new fields.
    pub fn rewritten(&self, changes: &[(&Entry, Value)]) -> Result<String> {
        let mut text = self.source.text.clone();
        let ending = if text.contains("\r\n") { "\r\n" } else { "\n" };
        for (entry, fields) in changes {
            text = match self.client {
                ClientKind::Codex => {
                    with_toml_entry(&text, entry, fields)?.replace("\r\n", "\n").replace('\n', ending)
                }
                _ => with_json_entry(&text, entry, fields, ending)?,
            };
        }
        Ok(self.with_bom(text))
    }

    fn with_bom(&self, text: String) -> String {
        if self.has_bom { format!("\u{feff}{text}") } else { text }
    }
}

pub fn claude_home() -> Option<PathBuf> {
    std::env::var_os("CLAUDE_CONFIG_DIR")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".claude")))
}

pub fn claude_state_file() -> Option<PathBuf> {
    Some(
        std::env::var_os("CLAUDE_CONFIG_DIR")
            .map(PathBuf::from)
            .or_else(std::env::home_dir)?
            .join(".claude.json"),
    )
}

fn with_json_entry(text: &str, entry: &Entry, fields: &Value, ending: &str) -> Result<String> {
    let root = jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default())?
        .value
        .context("the file is empty")?;
    // Of two equal keys, the clients take the last.
    let member = |value, key: &String| {
        jsonc_parser::ast::Value::as_object(value)?
            .properties
            .iter()
            .rfind(|member| member.name.as_str() == key)
            .map(|member| &member.value)
    };
    let range = entry.place.iter().try_fold(&root, member).context("an entry has gone")?.range();
    let line = &text[text[..range.start].rfind('\n').map_or(0, |end| end + 1)..range.start];
    let indent = &line[..line.len() - line.trim_start().len()];
    let written = serde_json::to_string_pretty(fields)?.replace('\n', &format!("{ending}{indent}"));
    Ok([&text[..range.start], &written, &text[range.end..]].concat())
}

fn with_toml_entry(text: &str, entry: &Entry, fields: &Value) -> Result<String> {
    let mut document: toml_edit::DocumentMut = text.parse()?;
    let item = entry.place.iter().try_fold(document.as_item_mut(), |item, key| item.get_mut(key));
    let table = item.and_then(toml_edit::Item::as_table_like_mut).context("an entry has gone")?;
    for key in TRANSPORT_KEYS {
        table.remove(key);
        if let Some(value) = fields.get(key) {
            table.insert(key, toml_edit::value(super::config_file::to_toml(value)?));
        }
    }
    Ok(document.to_string())
}
