//! One `[policies.NAME]` table.

use super::{Bytes, Period};
use callgate_core::digest::Digest;
use callgate_core::globs::Globs;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PolicyConfig {
    pub enabled: bool,
    /// `builtin:NAME` or the path of a component. Left out, the built-in of the policy's name.
    pub module: Option<String>,
    /// In place of `module`: a pack's path, `https://` URL or `oci://` reference.
    pub pack: Option<String>,
    /// The SHA-256 of that pack's file.
    pub digest: Option<Digest>,
    /// For each server that the pack expects, the servers that it stands for here.
    pub bind: Bindings,
    /// The labels of the pack's rules to leave out.
    pub disable: BTreeSet<String>,
    /// What would otherwise stop the pack from being installed.
    pub accept: BTreeSet<Risk>,
    /// With a pack, these override its own.
    pub settings: Option<Settings>,
    pub mode: PolicyMode,
    pub applies_to: Selector,
    pub except: Selector,
    pub grants: BTreeSet<Capability>,
    pub limits: PolicyLimits,
    /// Runs in shadow beside this policy, for a report of where they differ.
    pub candidate: Option<CandidateConfig>,
}

pub type Bindings = BTreeMap<String, Vec<String>>;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Risk {
    /// A lower version than one that was installed.
    Downgrade,
    /// A version that was installed with other bytes.
    Replacement,
    /// It covers none of the live tools.
    NoMatch,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CandidateConfig {
    pub module: Option<String>,
    pub settings: Option<Settings>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected the path of a .yaml, .toml or .json file, or a table")]
pub enum Settings {
    File(String),
    Inline(serde_json::Map<String, serde_json::Value>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum PolicyMode {
    #[default]
    Enforce,
    Shadow,
}

/// Picks calls. Every list that is given must match.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Selector {
    pub tools: Globs,
    pub groups: Globs,
    pub principals: Globs,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Capability {
    /// Counters that outlive a call.
    State,
    /// Reading tool results.
    Results,
    /// Redacting. Only a pack needs it; your own modules always may.
    Redact,
    /// Asking where addresses and passages came from.
    Provenance,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PolicyLimits {
    /// Instructions for one evaluation, roughly.
    pub fuel: u64,
    /// More fuel for each byte of input.
    pub fuel_per_byte: u64,
    pub timeout: Period,
    pub memory: Bytes,
    /// One answer.
    pub output: Bytes,
    /// For `configure` and the sample calls together.
    pub configure_fuel: u64,
    /// For compiling and configuring together.
    pub load_timeout: Period,
}

impl Default for PolicyConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            module: None,
            pack: None,
            digest: None,
            bind: Bindings::new(),
            disable: BTreeSet::new(),
            accept: BTreeSet::new(),
            settings: None,
            mode: PolicyMode::Enforce,
            applies_to: Selector::default(),
            except: Selector::default(),
            grants: BTreeSet::new(),
            limits: PolicyLimits::default(),
            candidate: None,
        }
    }
}

impl Default for PolicyLimits {
    fn default() -> Self {
        Self {
            fuel: 500_000_000,
            fuel_per_byte: 5_000,
            timeout: Period::seconds(5),
            memory: Bytes(256 << 20),
            output: Bytes(8 << 20),
            configure_fuel: 50_000_000_000,
            load_timeout: Period::seconds(300),
        }
    }
}

impl PolicyLimits {
    pub const MOST_MEMORY: Bytes = Bytes(1 << 30);
}

impl PolicyConfig {
    pub const BUILT_IN: [&str; 3] = ["rules", "guardrails", "flow"];

    pub(super) fn files(&self) -> impl Iterator<Item = &Path> {
        let candidate = self.candidate.iter().map(|candidate| (&candidate.module, &candidate.settings));
        let own = [(&self.module, &self.settings), (&self.pack, &None)];
        candidate.chain(own).flat_map(|(module, settings)| {
            let module =
                module.as_deref().filter(|module| !module.starts_with("builtin:") && !module.contains("://"));
            let settings = settings.as_ref().and_then(|settings| match settings {
                Settings::File(path) => Some(path.as_str()),
                Settings::Inline(_) => None,
            });
            module.into_iter().chain(settings).map(Path::new)
        })
    }

    pub(super) fn check(&self, name: &str, require_signed: bool) -> Result<(), (&'static str, String)> {
        let fault = |field, cause: &str| Err((field, cause.to_owned()));
        let has_pack_keys = self.digest.is_some()
            || !(self.bind.is_empty() && self.disable.is_empty() && self.accept.is_empty());
        match (&self.module, &self.pack) {
            (Some(_), Some(_)) => return fault("/pack", "a policy has either `module` or `pack`, not both"),
            (None, Some(_)) if self.digest.is_none() => {
                return fault(
                    "/pack",
                    "a pack is pinned by its `digest`, which `callgate pack inspect` prints",
                );
            }
            (None, Some(_)) if self.candidate.is_some() => {
                return fault("/candidate", "to try another pack, declare it as a second policy in shadow");
            }
            (_, None) if has_pack_keys => {
                return fault(
                    "",
                    "`digest`, `bind`, `disable` and `accept` belong to a policy with a `pack`",
                );
            }
            (None, None) if self.enabled && !Self::BUILT_IN.contains(&name) => {
                return fault(
                    "",
                    "a policy needs a `pack`, or a `module`: \"builtin:rules\" or a .wasm file",
                );
            }
            _ => {}
        }
        let mut modules =
            self.candidate.iter().map(|candidate| &candidate.module).chain([&self.module]).flatten();
        if require_signed && self.enabled && modules.any(|module| !module.starts_with("builtin:")) {
            return fault(
                "/module",
                "the module is unsigned, and `require_signed` is set; ship it as a pack",
            );
        }
        match self.limits.memory > PolicyLimits::MOST_MEMORY {
            true => Err(("/limits/memory", format!("must be at most {}", PolicyLimits::MOST_MEMORY))),
            false => Ok(()),
        }
    }
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        self.tools.is_empty() && self.groups.is_empty() && self.principals.is_empty()
    }

    pub fn matches(&self, tool: &str, principal: &str, groups: &[String]) -> bool {
        (self.tools.is_empty() || self.tools.matches(tool))
            && (self.principals.is_empty() || self.principals.matches(principal))
            && (self.groups.is_empty() || groups.iter().any(|group| self.groups.matches(group)))
    }
}

impl Capability {
    pub fn name(self) -> &'static str {
        self.into()
    }
}
