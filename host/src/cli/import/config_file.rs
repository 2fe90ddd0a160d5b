//! Adds to `callgate.toml` while its comments and layout stay.

use super::convert::{Converted, SECRET_MARK};
use super::sameness;
use crate::base::config::{Config, Grants, ServerConfig, Source};
use crate::base::seal::Key;
use crate::cli::Global;
use anyhow::{Context, Result};
use callgate_core::mcp::names;
use serde_json::Value;
use std::path::PathBuf;
use toml_edit::{DocumentMut, Item, Table};

const KEY_ORDER: [&str; 10] =
    ["command", "args", "cwd", "env", "url", "transport", "headers", "isolation", "roots", "on_drift"];

pub struct ConfigFile {
    pub path: PathBuf,
    document: DocumentMut,
    original: String,
}

impl ConfigFile {
    /// A file that does not exist yet starts empty.
    pub fn open(global: &Global) -> Result<Self> {
        let path = Config::path(global.config.as_deref())?;
        let original = if path.exists() { Config::load(Some(&path))?.source.text } else { String::new() };
        Ok(Self { document: original.parse()?, path, original })
    }

    /// The config as it would be saved.
    pub fn config(&self) -> Result<Config> {
        Ok(Config::parse(Source::new(self.path.clone(), self.document.to_string()))?)
    }

    pub fn save(&self) -> Result<Config> {
        let config = self.config()?;
        if config.source.text != self.original {
            super::replace_file(&self.path, &config.source.text)?;
        }
        Ok(config)
    }

    /// Adds a server under a free name, or finds the same one there under any name that `is_anothers` does not
    /// rule out. Returns the name and the secrets to seal.
    pub fn add_server(
        &mut self,
        wanted: &str,
        server: &Converted,
        key: &Key,
        is_anothers: impl Fn(&str) -> bool,
    ) -> Result<(String, Vec<(String, String)>)> {
        let known = self.config()?.servers;
        let own_name = slug(wanted);
        let numbered =
            |number: usize| if number == 1 { own_name.clone() } else { format!("{own_name}-{number}") };
        let namesakes = (1..=known.len())
            .map(numbered)
            .filter(|name| known.contains_key(name))
            .map(|name| (name, own_name.as_str()));
        let others = known.keys().filter(|name| !is_anothers(name)).map(|name| (name.clone(), name.as_str()));
        for (name, secret_prefix) in namesakes.chain(others) {
            let (fields, secrets) = with_secret_names(server, secret_prefix, key)?;
            let new: ServerConfig = serde_json::from_value(fields)?;
            if let Some(shared) = sameness::shared_form(&known[&name], &new) {
                self.update_server(&name, &known[&name], &shared)?;
                return Ok((name, secrets));
            }
        }
        let name = (1..)
            .map(numbered)
            .find(|name| names::check_server(name).is_ok() && !known.contains_key(name))
            .context("no name is free")?;
        let (fields, secrets) = with_secret_names(server, &own_name, key)?;
        let mut table = Table::new();
        for (key, value) in KEY_ORDER.iter().filter_map(|key| Some((key, fields.get(key)?))) {
            table.insert(key, toml_edit::value(to_toml(value)?));
        }
        self.table("servers").insert(&name, Item::Table(table));
        Ok((name, secrets))
    }

    /// Writes only the keys that differ, so that the rest stays as the user left it.
    fn update_server(&mut self, name: &str, earlier: &ServerConfig, next: &ServerConfig) -> Result<()> {
        let earlier = serde_json::to_value(earlier)?;
        let next = serde_json::to_value(next)?;
        let table = self
            .table("servers")
            .get_mut(name)
            .and_then(Item::as_table_like_mut)
            .context("a server has gone")?;
        for key in KEY_ORDER.into_iter().filter(|key| earlier[key] != next[key]) {
            match &next[key] {
                Value::Null => table.remove(key),
                value => table.insert(key, toml_edit::value(to_toml(value)?)),
            };
        }
        Ok(())
    }

    pub fn set_sandbox(&mut self, name: &str, grants: &Grants) -> Result<()> {
        let server = self
            .table("servers")
            .get_mut(name)
            .and_then(Item::as_table_like_mut)
            .context("a server has gone")?;
        let mut value: toml_edit::Value = grants.to_toml().parse()?;
        match server.get_mut("sandbox") {
            // Its comments stay.
            Some(Item::Value(earlier)) => {
                *value.decor_mut() = earlier.decor().clone();
                *earlier = value;
            }
            Some(Item::Table(earlier)) => {
                let decor = earlier.decor().clone();
                let lines: Vec<_> = [decor.prefix(), decor.suffix()]
                    .into_iter()
                    .flatten()
                    .filter_map(|text| text.as_str())
                    .flat_map(str::lines)
                    .map(str::trim)
                    .collect();
                let comments: String =
                    lines.iter().filter(|line| !line.is_empty()).map(|line| format!("{line}\n")).collect();
                server.insert("sandbox", toml_edit::value(value));
                server
                    .key_mut("sandbox")
                    .iter_mut()
                    .for_each(|key| *key.leaf_decor_mut() = toml_edit::Decor::new(&comments, " "));
            }
            _ => _ = server.insert("sandbox", toml_edit::value(value)),
        }
        Ok(())
    }

    /// Grants a server what it evidently needs, and returns that. A sandbox that the user has written stays as it is.
    pub fn grant_needs(&mut self, name: &str) -> Result<Vec<String>> {
        let config = self.config()?;
        let server = config.servers.get(name).filter(|server| server.sandbox == Default::default());
        let allow = server
            .map(|server| crate::proxy::confinement::needs::missing_grants(server, &config))
            .unwrap_or_default();
        for path in
            allow.iter().map(|entry| config.source.resolve(entry.as_ref())).filter(|path| !path.exists())
        {
            crate::base::seal::create_private_folder(&path)?;
        }
        if !allow.is_empty() {
            self.set_sandbox(name, &Grants { allow: allow.clone(), ..Grants::default() })?;
        }
        Ok(allow)
    }

    pub fn watch(&mut self, folders: impl Iterator<Item = PathBuf>) {
        let list = self.table("skills").entry("watch").or_insert(toml_edit::value(toml_edit::Array::new()));
        for folder in folders.map(|folder| folder.display().to_string()) {
            if let Some(list) =
                list.as_array_mut().filter(|list| list.iter().all(|known| known.as_str() != Some(&folder)))
            {
                list.push(folder);
            }
        }
    }

    fn table(&mut self, name: &str) -> &mut dyn toml_edit::TableLike {
        let mut implicit = Table::new();
        implicit.set_implicit(true);
        self.document
            .entry(name)
            .or_insert(Item::Table(implicit))
            .as_table_like_mut()
            .expect("the config was checked when it was opened")
    }
}

/// The server's keys with each secret's name in its place, and those secrets.
fn with_secret_names(server: &Converted, prefix: &str, key: &Key) -> Result<(Value, Vec<(String, String)>)> {
    // A secret's name follows from its value, so two entries that differ only there never share one.
    let named = |(word, value): &(String, String)| {
        let mark = hex::encode(&key.mac("import", value.as_bytes())[..3]);
        (format!("{prefix}-{}-{mark}", slug(word).to_lowercase()), value.clone())
    };
    let secrets: Vec<_> = server.secrets.iter().map(named).collect();
    let mut text = Value::Object(server.table.clone()).to_string();
    for (index, (name, _)) in secrets.iter().enumerate() {
        let mark = Value::from(format!("{SECRET_MARK}{index}{SECRET_MARK}")).to_string();
        text = text.replace(mark.trim_matches('"'), &format!("${{secret:{name}}}"));
    }
    Ok((serde_json::from_str(&text)?, secrets))
}

/// The nearest valid server name, with room for a number.
pub fn slug(name: &str) -> String {
    let words: Vec<&str> = name
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
        .collect();
    let joined: String = words
        .join("-")
        .split('_')
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join("_")
        .chars()
        .take(names::MAX_SERVER - 4)
        .collect();
    Some(joined.trim_matches(['-', '_'])).filter(|slug| !slug.is_empty()).unwrap_or("server").to_owned()
}

pub fn to_toml(value: &Value) -> Result<toml_edit::Value> {
    Ok(match value {
        Value::Array(items) => toml_edit::Value::Array(items.iter().map(to_toml).collect::<Result<_>>()?),
        Value::Object(members) => toml_edit::Value::InlineTable(
            members.iter().map(|(key, value)| Ok((key.as_str(), to_toml(value)?))).collect::<Result<_>>()?,
        ),
        Value::String(text) => text.into(),
        other => other.to_string().parse()?,
    })
}
