//! Counts of calls, for metrics and for the list of discovered tools.

use super::route::Routed;
use callgate_core::verdict::Verdict;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const MOST_UNREGISTERED: usize = 10_000;

/// Counts since the gateway started. They are all that an `allow` leaves.
#[derive(Default)]
pub struct Usage {
    pub(super) verdicts: [AtomicU64; Verdict::ALL.len()],
    pub(super) unrecorded: AtomicU64,
    unregistered: Mutex<BTreeMap<Arc<str>, u64>>,
    /// How many calls took up to each of `DURATIONS_MS` and no less, and then how many took longer.
    pub durations: [AtomicU64; Self::DURATIONS_MS.len() + 1],
    pub total_micros: AtomicU64,
}

impl Usage {
    pub const DURATIONS_MS: [u64; 10] = [1, 5, 25, 100, 250, 1000, 2500, 10_000, 30_000, 120_000];

    pub fn took(&self, duration: std::time::Duration) {
        let micros = duration.as_micros() as u64;
        self.durations[Self::DURATIONS_MS.partition_point(|bound| bound * 1000 < micros)]
            .fetch_add(1, Relaxed);
        self.total_micros.fetch_add(micros, Relaxed);
    }

    pub fn count(&self, verdict: Verdict) -> u64 {
        self.verdicts[verdict as usize].load(Relaxed)
    }

    /// How many calls left no event.
    pub fn unrecorded(&self) -> u64 {
        self.unrecorded.load(Relaxed)
    }

    /// The tools of no server that calls have been let through to, and how often.
    pub fn unregistered(&self) -> BTreeMap<Arc<str>, u64> {
        self.unregistered.lock().clone()
    }

    pub(super) fn saw(&self, routed: &Routed) {
        match &routed.item {
            Some(item) => _ = item.calls.fetch_add(1, Relaxed),
            None => {
                let mut seen = self.unregistered.lock();
                if seen.len() < MOST_UNREGISTERED || seen.contains_key(&routed.tool) {
                    *seen.entry(Arc::clone(&routed.tool)).or_default() += 1;
                }
            }
        }
    }
}
