//! Where a caller's addresses and private passages came from. Only keyed hashes of them are kept.

mod ledger;
mod lesson;
mod passages;
mod pieces;
#[cfg(test)]
mod tests;

pub use callgate_addresses::{Address, Kind};
pub use ledger::Ledger;
pub use lesson::{Lesson, Teacher, addresses_in_definition};
pub use passages::SECRETS;
pub use pieces::Pieces;
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;
use std::hash::Hasher;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Prompt,
    Approval,
    /// The caller's own call had it first, or it is only a part of a link that was not untrusted.
    Incidental,
    Field,
    Text,
    Definition,
    /// The ledger was full, and may have dropped it.
    Dropped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub source: Source,
    pub tool: String,
    pub untrusted: bool,
    /// The position of its lesson.
    pub order: u64,
    /// A prompt or an approval had it, if only as a part of a link.
    #[serde(skip)]
    pub is_users: bool,
}

/// One ledger's hash. Without its key nobody can test a guess, or make two texts collide.
#[derive(Clone, Copy)]
pub struct Keys(SipHasher13);

impl Origin {
    /// One that no lesson taught.
    pub fn outside(source: Source, tool: &str) -> Self {
        Self {
            source,
            tool: tool.to_owned(),
            untrusted: source != Source::Incidental,
            order: 0,
            is_users: false,
        }
    }
}

impl Keys {
    pub fn new(key: &[u8; 16]) -> Self {
        Self(SipHasher13::new_with_key(key))
    }

    fn of_address(&self, address: &Address) -> u64 {
        let mut hasher = self.0;
        hasher.write(&[address.kind as u8]);
        hasher.write(address.text.as_bytes());
        hasher.finish()
    }

    /// Never 0, which stands for nobody.
    fn of_sender(&self, address: Option<&Address>) -> u32 {
        address.map_or(0, |address| self.of_address(address) as u32 | 1)
    }

    fn of_sample(&self, sample: &[u8]) -> u64 {
        self.0.hash(sample)
    }
}
