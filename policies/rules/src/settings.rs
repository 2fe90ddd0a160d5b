//! The settings as people write them.

use crate::language::Language;
use callgate_sdk::{Scope, Verdict};
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(default)]
    pub default_verdict: VerdictName,
    /// Read one by one, so that a fault can name its rule.
    pub rules: Option<Vec<Value>>,
}

#[derive(Deserialize, Default, Clone, Copy, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum VerdictName {
    Allow,
    #[default]
    Audit,
    Sanitize,
    Deny,
    PendingApproval,
}

impl From<VerdictName> for Verdict {
    fn from(name: VerdictName) -> Self {
        match name {
            VerdictName::Allow => Self::Allow,
            VerdictName::Audit => Self::Audit,
            VerdictName::Sanitize => Self::Sanitize,
            VerdictName::Deny => Self::Deny,
            VerdictName::PendingApproval => Self::PendingApproval,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RuleSettings {
    #[serde(default)]
    pub on: Occasion,
    pub label: Option<String>,
    #[serde(default)]
    pub priority: i64,
    pub tool_name_glob: Option<String>,
    pub skill_name_glob: Option<String>,
    pub principal_glob: Option<String>,
    pub group_glob: Option<String>,
    pub args_match: Option<Value>,
    pub egress: Option<EgressSettings>,
    pub sequence: Option<SequenceSettings>,
    pub rate_limit: Option<RateSettings>,
    pub verdict: VerdictName,
    pub reason: Option<String>,
    pub sanitize: Option<SanitizeSettings>,
}

#[derive(Deserialize, Default, Clone, Copy, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Occasion {
    #[default]
    Call,
    Result,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClauseSettings {
    pub path: String,
    pub read_as: Option<Language>,
    pub op: Operator,
    pub value: Value,
    #[serde(default)]
    pub not: bool,
}

#[derive(Deserialize, Clone, Copy)]
#[serde(rename_all = "snake_case")]
pub enum Operator {
    Eq,
    Contains,
    Regex,
    In,
    CidrMatch,
    Gt,
    Lt,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EgressSettings {
    #[serde(default)]
    pub allow: Vec<String>,
    #[serde(default)]
    pub deny: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SanitizeSettings {
    #[serde(default)]
    pub presets: Vec<String>,
    #[serde(default)]
    pub custom: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SequenceSettings {
    pub steps: Vec<StepSettings>,
    pub window_seconds: std::num::NonZeroU32,
    #[serde(default)]
    pub per: ScopeName,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StepSettings {
    pub r#match: String,
    pub min_count: Option<std::num::NonZeroU64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RateSettings {
    /// Calls, or the total of `sum`.
    pub limit: f64,
    pub sum: Option<String>,
    pub window_seconds: std::num::NonZeroU32,
    #[serde(default)]
    pub per: ScopeName,
}

#[derive(Deserialize, Default, Clone, Copy)]
#[serde(rename_all = "snake_case")]
pub enum ScopeName {
    #[default]
    Principal,
    Session,
    Global,
}

impl From<ScopeName> for Scope {
    fn from(name: ScopeName) -> Self {
        match name {
            ScopeName::Principal => Self::Principal,
            ScopeName::Session => Self::Session,
            ScopeName::Global => Self::Global,
        }
    }
}
