//! From what an operator wrote to a policy's specification and its component's bytes.

use crate::base::config::{Capability, Config, ConfigError, PolicyConfig, Settings, Source};
use crate::engine::sandbox::{Fault, Guest, MOST_MODULE_BYTES, Recipe, Sandbox};
use crate::state::store::PolicySpec;
use callgate_core::digest::Digest;
use serde_json::Value;
use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

/// These run unless they are switched off.
pub const DEFAULTS: [&str; 3] = ["rules", "guardrails", "flow"];

/// A specification that has not been loaded yet.
#[derive(Clone)]
pub struct Draft {
    pub spec: PolicySpec,
    /// None where the store has it, or it is built in.
    pub component: Option<Arc<[u8]>>,
    /// The file of the pack that it comes from, unless the store has it.
    pub pack_file: Option<Arc<[u8]>>,
    /// What that pack wants. It loads with these, so that it can be examined before they are given.
    pub wanted: BTreeSet<Capability>,
    /// The file that holds the settings, and the JSON Pointer to them there.
    pub settings_at: Option<(Source, String)>,
    /// The file that declares the policy, and the JSON Pointer to its module there.
    pub module_at: Option<(Source, String)>,
}

pub fn built_in(module: &str) -> Option<&'static [u8]> {
    match module.strip_prefix("builtin:")? {
        "rules" => Some(include_bytes!("../../../builtin/rules.wasm")),
        "guardrails" => Some(include_bytes!("../../../builtin/guardrails.wasm")),
        "flow" => Some(include_bytes!("../../../builtin/flow.wasm")),
        _ => None,
    }
}

pub fn blob_id(module: &str) -> String {
    format!("module/{module}")
}

#[derive(Debug, thiserror::Error)]
pub enum ModuleError {
    #[error("{0}: {1}")]
    Unreadable(std::path::PathBuf, std::io::Error),
    #[error("there is no {0}; the built-in modules are {modules}", modules = PolicyConfig::BUILT_IN.join(", "))]
    NotBuiltIn(String),
}

/// The blobs that a revision needs.
pub fn blobs_of(spec: &PolicySpec) -> impl Iterator<Item = String> {
    spec.pack.iter().map(crate::state::store::PackUse::blob_id).chain([blob_id(&spec.module)])
}

pub fn read_component(path: &Path) -> Result<Vec<u8>, ModuleError> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(MOST_MODULE_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|error| ModuleError::Unreadable(path.to_owned(), error))
}

impl Draft {
    /// The built-in module of that name, with no settings.
    pub fn named(name: &str) -> Self {
        let PolicyConfig { mode, applies_to, except, grants, limits, .. } = PolicyConfig::default();
        let spec = PolicySpec {
            module: format!("builtin:{name}"),
            settings: Value::Object(Default::default()),
            mode,
            applies_to,
            except,
            grants,
            limits,
            pack: None,
        };
        Self::of(spec)
    }

    pub fn of(spec: PolicySpec) -> Self {
        Self {
            spec,
            component: None,
            pack_file: None,
            wanted: BTreeSet::new(),
            settings_at: None,
            module_at: None,
        }
    }

    /// A policy of the config file.
    pub fn declared(name: &str, policy: &PolicyConfig, config: &Config) -> Result<Self, ConfigError> {
        let PolicyConfig { mode, applies_to, except, grants, limits, .. } = policy.clone();
        let mut draft =
            Self::of(PolicySpec { mode, applies_to, except, grants, limits, ..Self::named(name).spec });
        draft.take_from(
            &config.source,
            &format!("/policies/{name}"),
            policy.module.as_deref(),
            policy.settings.as_ref(),
        )?;
        Ok(draft)
    }

    /// What the config file tries out beside this declared policy, if anything.
    pub fn candidate(
        &self,
        name: &str,
        policy: &PolicyConfig,
        config: &Config,
    ) -> Result<Option<Self>, ConfigError> {
        let Some(own) = &policy.candidate else { return Ok(None) };
        let mut draft = self.clone();
        let table = format!("/policies/{name}/candidate");
        draft.take_from(&config.source, &table, own.module.as_deref(), own.settings.as_ref())?;
        Ok(Some(draft))
    }

    /// Takes a module and settings, either of which may be left as it is, from a table of a file.
    pub fn take_from(
        &mut self,
        file: &Source,
        table: &str,
        module: Option<&str>,
        settings: Option<&Settings>,
    ) -> Result<(), ConfigError> {
        self.module_at = Some((file.clone(), format!("{table}/module")));
        if let Some(module) = module {
            self.set_module(module, &|path| file.resolve(path))
                .map_err(|cause| file.fault(&format!("{table}/module"), cause))?;
        }
        match settings {
            Some(Settings::File(path)) => {
                let missing = |error: ConfigError| file.fault(&format!("{table}/settings"), error.summary);
                self.set_settings(Source::read(&file.resolve(Path::new(path))).map_err(missing)?)?;
            }
            Some(Settings::Inline(inline)) => {
                self.spec.settings = Value::Object(inline.clone());
                self.settings_at = Some((file.clone(), format!("{table}/settings")));
            }
            None => {}
        }
        Ok(())
    }

    /// Takes `builtin:NAME`, or a path that `resolve` completes.
    pub fn set_module(
        &mut self,
        module: &str,
        resolve: &dyn Fn(&Path) -> std::path::PathBuf,
    ) -> Result<(), ModuleError> {
        if !module.starts_with("builtin:") {
            return read_component(&resolve(Path::new(module)))
                .map(|component| self.set_component(component));
        }
        built_in(module).ok_or_else(|| ModuleError::NotBuiltIn(module.to_owned()))?;
        self.spec.module = module.to_owned();
        self.component = None;
        Ok(())
    }

    pub fn set_component(&mut self, component: Vec<u8>) {
        self.spec.module = format!("sha256:{}", Digest::of(&component));
        self.component = Some(component.into());
    }

    pub fn set_settings(&mut self, source: Source) -> Result<(), ConfigError> {
        self.spec.settings = source.parse()?;
        if self.spec.settings.is_null() {
            return Err(ConfigError::new(format!(
                "{}: the file holds no settings; write {{}} if that is meant",
                source.path.display()
            )));
        }
        self.settings_at = Some((source, String::new()));
        Ok(())
    }

    /// Loads it. `stored` is the component, if the store has it.
    pub async fn load(&self, sandbox: &Sandbox, stored: Option<&[u8]>) -> Result<Arc<Guest>, ConfigError> {
        let PolicySpec { module, settings, limits, .. } = &self.spec;
        let component = self.component.as_deref().or(built_in(module)).or(stored);
        let component =
            component.ok_or_else(|| self.explain(&Fault::new(format!("there is no module {module}"))))?;
        // A built-in module counts and reads only what its settings ask.
        let mut grants = &self.spec.grants | &self.wanted;
        if built_in(module).is_some() {
            grants.extend([Capability::State, Capability::Results, Capability::Provenance]);
        }
        sandbox
            .load(Recipe {
                component,
                is_built_in: self.component.is_none() && built_in(module).is_some(),
                settings,
                limits,
                grants: &grants,
            })
            .await
            .map_err(|fault| self.explain(&fault))
    }

    /// Puts a fault at its place in the operator's own files.
    pub fn explain(&self, fault: &Fault) -> ConfigError {
        match (&fault.pointer, &self.settings_at, &self.module_at) {
            (Some(pointer), Some((file, settings)), _) => file.fault(&format!("{settings}{pointer}"), fault),
            (Some(pointer), None, _) => {
                ConfigError::new(format!("settings{}: {fault}", callgate_core::text::visible_line(pointer)))
            }
            (None, _, Some((file, module))) => file.fault(module, format!("the module is refused: {fault}")),
            (None, _, None) => ConfigError::new(format!("the module is refused: {fault}")),
        }
    }
}
