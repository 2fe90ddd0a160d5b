//! `[provenance]` and `[results]`: what is remembered of results, and what is done with a flagged one.

use super::Period;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProvenanceConfig {
    /// How long an address or a passage is remembered after it was last seen.
    pub lifetime: Period,
    /// The size of one person's ledger.
    pub entries: usize,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ResultsConfig {
    pub flagged: Flagged,
}

/// What becomes of a result in which the scanner finds orders to the model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Flagged {
    /// It gets one more content block, which says that it is data.
    #[default]
    Notice,
    Redact,
    Withhold,
    /// Results are not scanned.
    Pass,
}

impl Default for ProvenanceConfig {
    fn default() -> Self {
        Self { lifetime: Period::seconds(86_400), entries: 1_000_000 }
    }
}
