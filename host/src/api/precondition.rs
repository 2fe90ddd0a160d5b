//! The version that a change was based on, as `If-Match` and `If-None-Match` give it.

use crate::api::error::{ApiError, ApiResult};
use crate::base::clock::timestamp;
use crate::state::store::Stamp;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Precondition {
    /// The caller named none.
    #[default]
    Any,
    Exists,
    Absent,
    OneOf(Vec<String>),
}

impl Precondition {
    pub fn from_headers(if_match: Option<&str>, if_none_match: Option<&str>) -> ApiResult<Self> {
        let version = |tag: &str| tag.trim().trim_start_matches("W/").trim_matches('"').to_owned();
        match (if_match.map(str::trim), if_none_match.map(str::trim)) {
            (None, None) => Ok(Self::Any),
            (Some("*"), None) => Ok(Self::Exists),
            (Some(tags), None) => Ok(Self::OneOf(tags.split(',').map(version).collect())),
            (None, Some("*")) => Ok(Self::Absent),
            _ => Err(ApiError::Invalid("a change takes `If-Match`, or else `If-None-Match: *`".into())),
        }
    }

    /// `subject` is such as "policy rules", and `current` is None if there is no such thing.
    pub(crate) fn check(&self, subject: impl std::fmt::Display, current: Option<&Stamp>) -> ApiResult<()> {
        let refusal = match (self, current) {
            (Self::Any, _) | (Self::Absent, None) | (Self::Exists, Some(_)) => return Ok(()),
            (Self::OneOf(versions), Some(stamp)) if versions.contains(&stamp.version()) => return Ok(()),
            (Self::Absent, Some(stamp)) => format!("there is a {subject} already{}", last_change(stamp)),
            (_, Some(stamp)) => format!("{subject} has changed since it was read{}", last_change(stamp)),
            (_, None) => format!("{subject} has been removed since it was read"),
        };
        Err(ApiError::Stale(format!("nothing was done, because {refusal}")))
    }
}

fn last_change(stamp: &Stamp) -> String {
    match stamp.by.as_str() {
        "" => String::new(),
        by => format!(": at {}, {by} {}", timestamp(stamp.at), stamp.action),
    }
}
