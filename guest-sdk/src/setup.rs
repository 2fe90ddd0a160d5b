//! What a policy tells the host while it is configured.

use crate::component::policy::callgate::policy::types::{Coverage, Interest, Sample};
use crate::{Policy, SettingsError};
use serde_path_to_error::Segment;

pub struct Setup(Interest);

impl Setup {
    /// Runs the policy only for tools that match a glob named here. With none, it judges all.
    pub fn judge(&mut self, tools: impl Into<String>) {
        self.0.tools.push(tools.into());
    }

    /// Inspects only the results of tools that match these globs, and none if there is no glob.
    pub fn inspect_only(&mut self, tools: &[String]) {
        if cfg!(target_arch = "wasm32") {
            crate::component::additions::callgate::policy::results::inspect_only(tools);
        }
    }

    /// Declares a redaction label, of `[a-z0-9_]{1,32}`.
    pub fn label(&mut self, label: impl Into<String>) {
        self.0.labels.push(label.into());
    }

    /// Adds a made-up call that warms lazy caches and must be judged without a failure.
    pub fn sample(&mut self, tool: impl Into<String>, arguments_json: impl Into<String>) {
        self.0.samples.push(Sample { tool: tool.into(), arguments: arguments_json.into() });
    }

    /// Says which tools a named rule can match, for `discovered-tools` and `policy check`.
    pub fn cover(&mut self, rule: impl Into<String>, tools: impl Into<String>) {
        self.0.rules.push(Coverage { rule: rule.into(), tools: tools.into() });
    }

    pub fn warn(&mut self, warning: SettingsError) {
        self.0.warnings.push(warning);
    }
}

impl SettingsError {
    /// A fault in the setting at a JSON Pointer.
    pub fn at(pointer: impl Into<String>, message: impl ToString) -> Self {
        Self { pointer: pointer.into(), message: message.to_string() }
    }

    /// Reads the part of the settings that stands at `pointer`, keeping the place of any fault.
    pub fn read<T: serde::de::DeserializeOwned>(value: serde_json::Value, pointer: &str) -> Result<T, Self> {
        serde_path_to_error::deserialize(value).map_err(|error| {
            let mut pointer = pointer.to_owned();
            for segment in error.path() {
                match segment {
                    Segment::Seq { index } => pointer += &format!("/{index}"),
                    Segment::Map { key } => pointer += &format!("/{}", escape_token(key)),
                    Segment::Enum { .. } | Segment::Unknown => {}
                }
            }
            Self::at(pointer, error.inner())
        })
    }
}

pub(crate) fn escape_token(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

pub(crate) fn configure<P: Policy>(settings: &str) -> Result<(P, Interest), SettingsError> {
    let value = serde_json::from_str(settings).map_err(|error| SettingsError::at("", error))?;
    let mut setup = Setup(Interest {
        tools: Vec::new(),
        labels: Vec::new(),
        samples: Vec::new(),
        rules: Vec::new(),
        warnings: Vec::new(),
    });
    let policy = P::configure(SettingsError::read(value, "")?, &mut setup)?;
    if setup.0.tools.is_empty() {
        setup.judge("*");
    }
    Ok((policy, setup.0))
}
