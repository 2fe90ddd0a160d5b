//! The counters behind the `state` import. An evaluation only reads and stages; the pipeline
//! applies what was staged when it makes the permit.

mod id;

use crate::base::config::Limits;
use crate::state::store::Amount;
use callgate_core::Millis;
pub use id::{CounterId, CounterScope, CounterSpace};
use parking_lot::Mutex;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// Amounts that expire within this fraction of their lifetime of each other are kept as one.
const STEPS: u64 = 64;

#[derive(Default)]
pub struct Counters(Mutex<Table>);

#[derive(Default)]
struct Table {
    by_name: HashMap<String, Counter>,
    /// How many counters each caller has made.
    made: HashMap<Arc<str>, usize>,
}

struct Counter {
    /// Empty for a global one from before the start.
    maker: Arc<str>,
    /// Each total with its expiry, the earliest first.
    amounts: Vec<(Millis, u64)>,
}

/// An `add` that takes effect if the call goes ahead.
#[derive(Clone, Debug)]
pub struct Staged {
    pub counter: CounterId,
    pub amount: u64,
    pub limit: Option<u64>,
    pub lifetime: Millis,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refused {
    #[error("another call took the room since this one was judged")]
    OverLimit,
    #[error(
        "the policies keep too many counters: this caller is over its budget, which `limits.counters` sets"
    )]
    TooManyCounters,
}

impl Counters {
    pub fn restore(amounts: Vec<Amount>) -> Self {
        let mut table = Table::default();
        for Amount { counter, expires_at, total } in amounts {
            let maker = CounterId::principal_in(&counter).unwrap_or_default();
            *table.total(&counter, &maker, expires_at) = total;
        }
        Self(Mutex::new(table))
    }

    /// Applies all the additions or none, and returns the totals to record. `most` bounds how many counters there are.
    pub fn apply(
        &self,
        staged: &[Staged],
        caller: &str,
        most: usize,
        now: Millis,
    ) -> Result<Vec<Amount>, Refused> {
        let mut table = self.0.lock();
        let mut sums: HashMap<&str, u64> = HashMap::new();
        for add in staged {
            let name = add.counter.stored_name();
            let sum = sums.entry(name).or_insert_with(|| table.sum(name, now));
            *sum = sum.saturating_add(add.amount);
            if add.limit.is_some_and(|limit| *sum > limit) {
                return Err(Refused::OverLimit);
            }
        }
        let new = sums.keys().filter(|name| !table.by_name.contains_key(**name)).count();
        let own = table.made.get(caller).copied().unwrap_or(0);
        if new > 0 && (table.by_name.len() + new > most || own + new > Limits::share_of(most)) {
            return Err(Refused::TooManyCounters);
        }
        let apply = |add: &Staged| {
            let step = (add.lifetime / STEPS).max(1);
            let expires_at =
                now.saturating_add(add.lifetime).div_ceil(step).saturating_mul(step).min(i64::MAX as Millis);
            let total = table.total(add.counter.stored_name(), caller, expires_at);
            *total = total.saturating_add(add.amount);
            Amount { counter: add.counter.stored_name().to_owned(), expires_at, total: *total }
        };
        Ok(staged.iter().map(apply).collect())
    }

    pub fn forget_expired(&self, now: Millis) {
        let Table { by_name, made } = &mut *self.0.lock();
        by_name.retain(|_, counter| {
            counter.amounts.retain(|(expires_at, _)| *expires_at > now);
            if let Some(count) = made.get_mut(&counter.maker).filter(|_| counter.amounts.is_empty()) {
                *count -= 1;
            }
            !counter.amounts.is_empty()
        });
        made.retain(|_, count| *count > 0);
    }
}

impl Table {
    fn sum(&self, name: &str, now: Millis) -> u64 {
        let amounts = self.by_name.get(name).into_iter().flat_map(|counter| &counter.amounts);
        amounts
            .filter(|(expires_at, _)| *expires_at > now)
            .fold(0, |sum, (_, amount)| sum.saturating_add(*amount))
    }

    /// A counter's total that expires at this time, made now if there is none.
    fn total(&mut self, name: &str, caller: &str, expires_at: Millis) -> &mut u64 {
        let counter = self.by_name.entry(name.to_owned()).or_insert_with(|| {
            let made = self.made.entry(caller.into());
            let maker = Arc::clone(made.key());
            *made.or_default() += 1;
            Counter { maker, amounts: Vec::new() }
        });
        let place = counter.amounts.binary_search_by_key(&expires_at, |(expiry, _)| *expiry);
        let index = place.unwrap_or_else(|index| {
            counter.amounts.insert(index, (expires_at, 0));
            index
        });
        &mut counter.amounts[index].1
    }
}

/// One call's view of the counters. Each is read once, so every pass over the call sees the same
/// value, and those values are all that a replay needs.
#[derive(Default)]
pub struct Readings {
    /// `None` in a replay, where only recorded values exist.
    live: Option<Arc<Counters>>,
    read: Mutex<BTreeMap<String, u64>>,
    /// The counters that were read since [`take_fresh`](Self::take_fresh) was last called.
    fresh: Mutex<Vec<CounterId>>,
}

impl Readings {
    pub fn new(live: Option<Arc<Counters>>, known: BTreeMap<String, u64>) -> Self {
        Self { live, read: Mutex::new(known), fresh: Mutex::default() }
    }

    /// `None` if this is a replay and the original call never read the counter.
    pub fn get(&self, counter: &CounterId, now: Millis) -> Option<u64> {
        let mut read = self.read.lock();
        if let Some(known) = read.get(counter.stored_name()) {
            return Some(*known);
        }
        let value = self.live.as_ref()?.0.lock().sum(counter.stored_name(), now);
        read.insert(counter.stored_name().to_owned(), value);
        self.fresh.lock().push(counter.clone());
        Some(value)
    }

    pub fn take_fresh(&self) -> Vec<CounterId> {
        std::mem::take(&mut self.fresh.lock())
    }

    /// Replaces what was read of these counters with their true values, and says whether any differed.
    pub fn correct(&self, counters: Vec<CounterId>, truth: &Counters, now: Millis) -> bool {
        let mut read = self.read.lock();
        let truth = truth.0.lock();
        let mut differs = false;
        for counter in counters {
            let value = truth.sum(counter.stored_name(), now);
            differs |= read.insert(counter.stored_name().to_owned(), value) != Some(value);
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
    let add = |counter: &str, limit| Staged {
        counter: CounterId::of_ticket(counter),
        amount: 1,
        limit,
        lifetime: 64,
    };
    let read = |counter, now| {
        Readings::new(Some(counters.clone()), BTreeMap::new()).get(&CounterId::of_ticket(counter), now)
    };
    let recorded = [0, 10].map(|now| counters.apply(&[add("a", Some(2))], "bot", 100, now).unwrap()).concat();
    assert_eq!(
        counters.apply(&[add("b", None), add("a", Some(2))], "bot", 100, 20).unwrap_err(),
        Refused::OverLimit
    );
    assert_eq!([read("b", 20), read("a", 63), read("a", 64), read("a", 74)], [0, 2, 1, 0].map(Some));
    assert_eq!(
        Counters::restore(recorded).apply(&[add("a", Some(2))], "bot", 100, 20).unwrap_err(),
        Refused::OverLimit
    );
}

#[test]
fn one_caller_makes_at_most_its_share_of_counters_also_after_a_restart() {
    let space = CounterSpace::enforcing("rules");
    let add = |counters: &Counters, caller: &str, key: usize, now| {
        let counter = space.id(&key.to_string(), CounterScope::Principal(caller));
        counters.apply(&[Staged { counter, amount: 1, limit: None, lifetime: 64 }], caller, 8, now)
    };
    let first = Counters::default();
    let counters = Counters::restore([0, 1].map(|key| add(&first, "greedy", key, 0).unwrap()).concat());
    assert_eq!(add(&counters, "greedy", 2, 0).unwrap_err(), Refused::TooManyCounters);
    assert!(add(&counters, "greedy", 1, 0).is_ok() && add(&counters, "other", 2, 0).is_ok());
    counters.forget_expired(64);
    assert!(add(&counters, "greedy", 2, 64).is_ok());
}
