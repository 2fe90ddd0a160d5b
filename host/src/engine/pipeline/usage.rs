//! Counts of calls, for metrics and for the list of discovered tools.

use super::route::Routed;
use callgate_core::verdict::Verdict;
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::Histogram;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const MOST_UNREGISTERED: usize = 10_000;
const DURATION_SECONDS: [f64; 10] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0];

/// Counts since the gateway started. They are all that an `allow` leaves.
pub struct Usage {
    pub(super) verdicts: [AtomicU64; Verdict::ALL.len()],
    pub(super) unrecorded: AtomicU64,
    unregistered: Mutex<BTreeMap<Arc<str>, u64>>,
    pub durations: Histogram,
}

impl Default for Usage {
    fn default() -> Self {
        Self {
            verdicts: Default::default(),
            unrecorded: AtomicU64::default(),
            unregistered: Mutex::default(),
            durations: Histogram::new(DURATION_SECONDS),
        }
    }
}

impl Usage {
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
