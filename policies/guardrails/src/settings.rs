//! What to do about each kind of finding.

use crate::finding::Kind;
use callgate_sdk::{SettingsError, Verdict};
use serde::Deserialize;
use std::collections::BTreeMap;

#[derive(Deserialize)]
pub struct Settings(BTreeMap<Kind, Option<Response>>);

#[derive(Deserialize, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "snake_case")]
pub enum Response {
    Allow,
    Audit,
    Sanitize,
    PendingApproval,
    Deny,
}

impl Settings {
    pub fn check(&self) -> Result<(), SettingsError> {
        let is_wrong = |(kind, response): &(&Kind, &Option<Response>)| {
            **kind != Kind::Secrets && **response == Some(Response::Sanitize)
        };
        match self.0.iter().find(is_wrong) {
            Some((kind, _)) => {
                Err(SettingsError::at(format!("/{}", kind.name()), "only `secrets` can be sanitized"))
            }
            None => Ok(()),
        }
    }

    /// The setting that decides a kind, and what it says.
    pub fn response(&self, kind: Kind) -> (Kind, Response) {
        match (self.0.get(&kind).copied().flatten(), kind) {
            (Some(response), _) => (kind, response),
            (None, Kind::UncommittedWork | Kind::DatabaseWipes) => self.response(Kind::DestructiveCommands),
            (None, Kind::Tampering) => (kind, Response::Deny),
            (None, _) => (kind, Response::PendingApproval),
        }
    }
}

impl From<Response> for Verdict {
    fn from(response: Response) -> Self {
        match response {
            Response::Allow => Self::Allow,
            Response::Audit => Self::Audit,
            Response::Sanitize => Self::Sanitize,
            Response::PendingApproval => Self::PendingApproval,
            Response::Deny => Self::Deny,
        }
    }
}
