//! Who last changed a record. Its version lets the next change say what it was based on.

use callgate_core::Millis;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    /// Random, so that it never comes round again after a deletion or a restore.
    version: u64,
    pub by: String,
    /// What they did, as in "quarantined it".
    pub action: String,
    pub at: Millis,
}

impl Stamp {
    pub(super) fn new(by: &str, action: &str, at: Millis) -> Self {
        let version = u64::from_le_bytes(crate::base::seal::random());
        Self { version, by: by.to_owned(), action: action.to_owned(), at }
    }

    pub fn version(&self) -> String {
        format!("{:016x}", self.version)
    }
}
