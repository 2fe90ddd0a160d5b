//! The counters behind the `state` import. An evaluation only reads and stages; the pipeline
//! applies what was staged when it makes the permit.

use crate::state::store::Amount;
use callgate_core::Millis;
use parking_lot::Mutex;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

const MOST_COUNTERS: usize = 1_000_000;
/// Amounts that expire within this fraction of their lifetime of each other are kept as one.
const STEPS: u64 = 64;

#[derive(Default)]
pub struct Counters(Mutex<HashMap<String, BTreeMap<Millis, u64>>>);

/// An `add` that takes effect if the call goes ahead.
#[derive(Clone, Debug)]
pub struct Staged {
    pub counter: String,
    pub amount: u64,
    pub limit: Option<u64>,
    pub lifetime: Millis,
}

#[derive(Debug, PartialEq)]
pub enum Refused {
    /// Another call took the room since this one was judged.
    OverLimit,
    TooManyCounters,
}

impl Counters {
    pub fn restore(amounts: Vec<Amount>) -> Self {
        let mut all: HashMap<String, BTreeMap<Millis, u64>> = HashMap::new();
        amounts.into_iter().for_each(|amount| {
            _ = all.entry(amount.counter).or_default().insert(amount.expires_at, amount.total)
        });
        Self(Mutex::new(all))
    }

    /// Applies all the additions or none, and returns the totals to record.
    pub fn apply(&self, staged: &[Staged], now: Millis) -> Result<Vec<Amount>, Refused> {
        if staged.is_empty() {
            return Ok(Vec::new());
        }
        let mut all = self.0.lock();
        let mut sums: HashMap<&str, u64> = HashMap::new();
        for add in staged {
            let sum = sums.entry(&add.counter).or_insert_with(|| sum(all.get(&add.counter), now));
            *sum = sum.saturating_add(add.amount);
            if add.limit.is_some_and(|limit| *sum > limit) {
                return Err(Refused::OverLimit);
            }
            if all.len() >= MOST_COUNTERS && !all.contains_key(&add.counter) {
                return Err(Refused::TooManyCounters);
            }
        }
        let apply = |add: &Staged| {
            let step = (add.lifetime / STEPS).max(1);
            let expires_at =
                now.saturating_add(add.lifetime).div_ceil(step).saturating_mul(step).min(i64::MAX as Millis);
            let total = all.entry(add.counter.clone()).or_default().entry(expires_at).or_default();
            *total = total.saturating_add(add.amount);
            Amount { counter: add.counter.clone(), expires_at, total: *total }
        };
        Ok(staged.iter().map(apply).collect())
    }

    pub fn forget_expired(&self, now: Millis) {
        self.0.lock().retain(|_, amounts| {
            *amounts = amounts.split_off(&(now + 1));
            !amounts.is_empty()
        });
    }
}

fn sum(amounts: Option<&BTreeMap<Millis, u64>>, now: Millis) -> u64 {
    amounts
        .into_iter()
        .flat_map(|amounts| amounts.range(now + 1..))
        .fold(0, |sum, (_, amount)| sum.saturating_add(*amount))
}

/// One call's view of the counters. Each is read once, so every pass over the call sees the same
/// value, and those values are all that a replay needs.
#[derive(Default)]
pub struct Readings {
    /// `None` in a replay, where only recorded values exist.
    live: Option<Arc<Counters>>,
    read: Mutex<BTreeMap<String, u64>>,
    /// The counters that were read since [`take_fresh`](Self::take_fresh) was last called.
    fresh: Mutex<Vec<String>>,
}

impl Readings {
    pub fn new(live: Option<Arc<Counters>>, known: BTreeMap<String, u64>) -> Self {
        Self { live, read: Mutex::new(known), fresh: Mutex::default() }
    }

    /// `None` if this is a replay and the original call never read the counter.
    pub fn get(&self, counter: &str, now: Millis) -> Option<u64> {
        let mut read = self.read.lock();
        if let Some(known) = read.get(counter) {
            return Some(*known);
        }
        let value = sum(self.live.as_ref()?.0.lock().get(counter), now);
        read.insert(counter.to_owned(), value);
        self.fresh.lock().push(counter.to_owned());
        Some(value)
    }

    pub fn take_fresh(&self) -> Vec<String> {
        std::mem::take(&mut self.fresh.lock())
    }

    /// Replaces what was read of these counters with their true values, and says whether any differed.
    pub fn correct(&self, counters: Vec<String>, truth: &Counters, now: Millis) -> bool {
        let (mut read, truth, mut differs) = (self.read.lock(), truth.0.lock(), false);
        for counter in counters {
            let value = sum(truth.get(&counter), now);
            differs |= read.insert(counter, value) != Some(value);
        }
        differs
    }

    pub fn values(&self) -> BTreeMap<String, u64> {
        self.read.lock().clone()
    }
}

#[test]
fn amounts_apply_together_and_expire_on_their_own() {
    let counters = Arc::new(Counters::default());
    let add = |counter: &str, limit| Staged { counter: counter.into(), amount: 1, limit, lifetime: 64 };
    let read = |counter, now| Readings::new(Some(counters.clone()), BTreeMap::new()).get(counter, now);
    let recorded = [0, 10].map(|now| counters.apply(&[add("a", Some(2))], now).unwrap()).concat();
    assert_eq!(counters.apply(&[add("b", None), add("a", Some(2))], 20).unwrap_err(), Refused::OverLimit);
    assert_eq!([read("b", 20), read("a", 63), read("a", 64), read("a", 74)], [0, 2, 1, 0].map(Some));
    assert_eq!(Counters::restore(recorded).apply(&[add("a", Some(2))], 20).unwrap_err(), Refused::OverLimit);
}
