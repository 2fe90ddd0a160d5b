//! From a vendor's folder to a pack. Settings and tests become JSON, so the bytes depend neither on
//! comments nor on how an editor saved the files.

use super::{COMPONENT, FORMAT, MANIFEST, Manifest, Pack, README, SCHEMA, SETTINGS, TESTS, WIT, archive};
use crate::base::config::{ConfigError, Source};
use callgate_core::digest::Digest;
use serde_json::Value;
use std::path::Path;

pub struct Built {
    pub pack: Pack,
    /// Where the settings and the tests came from, for errors to point into.
    pub settings: Option<Source>,
    pub tests: Source,
}

pub fn build(folder: &Path) -> Result<Built, ConfigError> {
    let failure = |error: &dyn ToString| ConfigError::new(error.to_string());
    let source = Source::read(&folder.join("pack.toml"))?;
    let mut manifest: Manifest = source.parse()?;
    if manifest.module.is_empty() {
        manifest.module = if folder.join(COMPONENT).exists() { COMPONENT } else { "builtin:rules" }.into();
    }
    if manifest.wit.is_empty() {
        manifest.wit = WIT.into();
    }
    manifest.check().map_err(|(field, cause)| source.fault(&format!("/{field}"), cause))?;

    let missing = |stem: &str| failure(&format!("{} has no {stem}.yaml", folder.display()));
    let settings = find(folder, &["settings", "rules"])?;
    if settings.is_none() && manifest.module == "builtin:rules" {
        return Err(missing("settings"));
    }
    let tests = find(folder, &["tests"])?.ok_or_else(|| missing("tests"))?;
    let cases = serde_json::json!({ "tests": tests.parse::<Value>()?.get("tests") });
    let readme = Source::read(&folder.join(README))?.text.replace("\r\n", "\n");
    let mut files =
        archive::Files::from([(README.into(), readme.into()), (TESTS.into(), cases.to_string().into())]);
    let as_json = |source: &Source| source.parse::<Value>().map(|value| value.to_string().into_bytes());
    files.insert(SETTINGS.into(), settings.as_ref().map_or(Ok("{}".into()), as_json)?);
    if let Some(schema) = find(folder, &["settings.schema"])? {
        files.insert(SCHEMA.into(), as_json(&schema)?);
    }
    if manifest.module == COMPONENT {
        files.insert(
            COMPONENT.into(),
            super::read_file(&folder.join(COMPONENT)).map_err(|error| failure(&error))?,
        );
    }

    manifest.format = FORMAT;
    manifest.files = files.iter().map(|(name, bytes)| (name.clone(), Digest::of(bytes))).collect();
    files.insert(MANIFEST.into(), serde_json::json!(manifest).to_string().into());
    let bytes = archive::write(&files).map_err(|error| failure(&error))?;
    Ok(Built { pack: Pack::read(bytes.into()).map_err(|error| failure(&error))?, settings, tests })
}

/// The one file with one of these stems, in any of the formats that settings have.
pub fn find(folder: &Path, stems: &[&str]) -> Result<Option<Source>, ConfigError> {
    let names =
        stems.iter().flat_map(|stem| ["yaml", "yml", "toml", "json"].map(|kind| format!("{stem}.{kind}")));
    match &names.filter(|name| folder.join(name).exists()).collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [name] => Source::read(&folder.join(name)).map(Some),
        several => {
            Err(ConfigError::new(format!("{} has {}; keep one", folder.display(), several.join(" and "))))
        }
    }
}
