//! Durations and sizes as people write them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A duration such as `45s`, `10m` or `30d`.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Period(pub Duration);

impl Period {
    const LONGEST: Self = Self::seconds(36_500 * 86_400);

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub fn millis(self) -> u64 {
        self.0.as_millis() as u64
    }
}

#[derive(Debug, thiserror::Error)]
#[error("expected a duration of up to 100 years with its unit, such as \"45s\", \"10m\" or \"30d\"")]
pub struct NotAPeriod;

impl std::str::FromStr for Period {
    type Err = NotAPeriod;

    fn from_str(text: &str) -> Result<Self, NotAPeriod> {
        let span = humantime::parse_duration(text).ok().map(Self).filter(|span| *span <= Self::LONGEST);
        span.ok_or(NotAPeriod)
    }
}

impl TryFrom<String> for Period {
    type Error = NotAPeriod;

    fn try_from(text: String) -> Result<Self, NotAPeriod> {
        text.parse()
    }
}

impl From<Period> for String {
    fn from(span: Period) -> Self {
        humantime::format_duration(span.0).to_string()
    }
}

/// A size such as `64KiB` or `8MiB`.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Bytes(pub usize);

const UNITS: [(&str, usize); 7] = [
    ("GiB", 1 << 30),
    ("MiB", 1 << 20),
    ("KiB", 1 << 10),
    ("B", 1),
    ("GB", 1_000_000_000),
    ("MB", 1_000_000),
    ("KB", 1000),
];

impl TryFrom<String> for Bytes {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let scale = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()));
        let size =
            digits.parse::<usize>().ok().zip(scale).and_then(|(count, (_, scale))| count.checked_mul(*scale));
        size.map(Self).ok_or("expected a size with its unit, such as \"64KiB\" or \"8MiB\"")
    }
}

impl std::fmt::Display for Bytes {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (unit, scale) =
            UNITS.into_iter().find(|(_, scale)| self.0.is_multiple_of(*scale)).unwrap_or(("B", 1));
        write!(formatter, "{}{unit}", self.0 / scale)
    }
}

impl From<Bytes> for String {
    fn from(size: Bytes) -> Self {
        size.to_string()
    }
}
