//! `[limits]`: the size of one message, and what all callers and each of them may use.

use super::Bytes;
use schemars::JsonSchema;
use serde::Deserialize;
use std::num::NonZeroUsize;

const DEFAULT_MEMORY: usize = 512 << 20;
/// A request's text, its walk, the walk's copy for a guest, the guest's own, and what is sent.
const REQUEST_COPIES: usize = 5;
/// A value's place in the index, in the walk, and in the walk's copy.
const BYTES_PER_VALUE: usize = 64;
/// A reply's text, its masked or redacted form, and what is sent.
const REPLY_COPIES: usize = 3;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// One request from an agent.
    pub request: Bytes,
    /// One message from a server.
    pub reply: Bytes,
    /// The messages in memory. One caller may have half. Left out, it is 512MiB, or what `request` and `reply` need.
    pub memory: Option<Bytes>,
    /// Requests in flight. One caller may have a quarter.
    pub calls: NonZeroUsize,
    /// The arguments of held calls, in the store. One caller may have a quarter.
    pub held: Bytes,
    /// The policies' counters. One caller's calls may make a quarter.
    pub counters: usize,
}

#[derive(Clone, Copy)]
pub enum MemoryPart {
    /// Requests that are being read.
    Arriving,
    Requests,
    SmallReplies,
    LargeReplies,
}

impl Limits {
    pub const SMALL_REPLY: usize = 1 << 20;

    /// One caller's part of `calls`, `held` or `counters`.
    pub fn share_of(total: usize) -> usize {
        total.div_ceil(4)
    }

    /// Denser JSON than this would need more than ten times the largest request's size.
    pub fn most_values(&self) -> usize {
        self.request.0.max(Self::default().request.0) / 12
    }

    pub fn request_cost(&self, bytes: usize, values: usize) -> usize {
        bytes
            .saturating_mul(REQUEST_COPIES)
            .saturating_add(BYTES_PER_VALUE.saturating_mul(values.min(self.most_values())))
    }

    pub fn reply_cost(bytes: usize) -> usize {
        bytes.saturating_mul(REPLY_COPIES)
    }

    /// What one caller may have of a part. All callers together may have twice that.
    pub fn memory_share(&self, part: MemoryPart) -> usize {
        let least = self.least_memory();
        let memory = self.memory.map_or(least.max(DEFAULT_MEMORY), |memory| memory.0);
        (self.least_share(part) as u128 * memory as u128 / least as u128) as usize
    }

    /// The key that is at fault, and why.
    pub(super) fn check(&self) -> Result<(), (&'static str, String)> {
        let least = self.least_memory();
        if self.memory.is_some_and(|memory| memory.0 < least) {
            let needed = Bytes(least.next_multiple_of(1 << 20));
            let cause = "so that a caller's share fits one largest request and one largest reply";
            return Err((
                "/limits/memory",
                format!("must be at least {needed}, {cause}; or lower `request` and `reply`"),
            ));
        }
        Ok(())
    }

    fn least_memory(&self) -> usize {
        let parts =
            [MemoryPart::Arriving, MemoryPart::Requests, MemoryPart::SmallReplies, MemoryPart::LargeReplies];
        parts
            .into_iter()
            .fold(0, |sum: usize, part| sum.saturating_add(self.least_share(part).saturating_mul(2)))
    }

    fn least_share(&self, part: MemoryPart) -> usize {
        match part {
            MemoryPart::Arriving => self.request.0.saturating_mul(2),
            MemoryPart::Requests => self.request_cost(self.request.0, self.request.0 / 2),
            MemoryPart::SmallReplies => 8 * Self::reply_cost(self.reply.0.min(Self::SMALL_REPLY)),
            MemoryPart::LargeReplies => Self::reply_cost(self.reply.0),
        }
        .max(1)
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            request: Bytes(8 << 20),
            reply: Bytes(32 << 20),
            memory: None,
            calls: const { NonZeroUsize::new(4096).unwrap() },
            held: Bytes(256 << 20),
            counters: 1_000_000,
        }
    }
}
