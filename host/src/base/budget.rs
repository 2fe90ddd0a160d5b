//! Shares of something scarce, so that one caller cannot use up what another needs.
//!
//! A caller has at most its share. The last eighth of the whole is kept for callers that hold little, and
//! of those that wait, the one that holds least goes first.

mod memory;
#[cfg(test)]
mod tests;

pub use memory::{Budgets, ReplyRoom};
use parking_lot::Mutex;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;

/// A caller that has this many waiting is refused at once.
const MOST_WAITING: usize = 1000;

pub struct Budget {
    name: &'static str,
    key: &'static str,
    ledger: Mutex<Ledger>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Allowance {
    pub total: usize,
    /// What one caller may hold.
    pub share: usize,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("this caller is over its budget of {name}, which `{key}` sets")]
pub struct OverBudget {
    pub name: &'static str,
    pub key: &'static str,
}

/// It goes back when it is dropped.
pub struct Lease {
    budget: Arc<Budget>,
    caller: Arc<str>,
    amount: usize,
}

#[derive(Default)]
struct Ledger {
    allowance: Allowance,
    used: usize,
    /// Only callers that hold or wait for something.
    accounts: HashMap<Arc<str>, Account>,
    /// Waiters are numbered as they come.
    arrivals: u64,
    waiting: usize,
}

#[derive(Default)]
struct Account {
    held: usize,
    queue: VecDeque<Waiter>,
}

struct Waiter {
    arrival: u64,
    amount: usize,
    grant: oneshot::Sender<Lease>,
}

/// Takes a waiter out of its queue, however its wait ends.
struct Queued<'a> {
    budget: &'a Arc<Budget>,
    caller: &'a str,
    arrival: u64,
}

impl Budget {
    /// `key` is the setting that a refusal names.
    pub fn new(name: &'static str, key: &'static str, allowance: Allowance) -> Arc<Self> {
        Arc::new(Self { name, key, ledger: Mutex::new(Ledger { allowance, ..Ledger::default() }) })
    }

    pub fn resize(self: &Arc<Self>, allowance: Allowance) {
        self.update(|ledger| ledger.allowance = allowance);
    }

    pub fn used(&self) -> usize {
        self.ledger.lock().used
    }

    /// An amount above a whole share takes the whole share.
    pub fn try_lease(self: &Arc<Self>, caller: &str, amount: usize) -> Result<Lease, OverBudget> {
        let mut ledger = self.ledger.lock();
        let amount = amount.min(ledger.allowance.share);
        let (caller, held) = match ledger.accounts.get_key_value(caller) {
            Some((known, account)) => (Arc::clone(known), account.held),
            None => (caller.into(), 0),
        };
        // A large waiter would starve if each smaller one could go past it.
        let must_queue = ledger.waiting > 0 && !ledger.allowance.is_little(amount);
        let is_behind_own =
            must_queue && ledger.accounts.get(&caller).is_some_and(|own| !own.queue.is_empty());
        if is_behind_own || !ledger.has_room(held, amount) {
            return Err(self.refusal());
        }
        Ok(self.grant(&mut ledger, caller, amount))
    }

    pub async fn lease(
        self: &Arc<Self>,
        caller: &str,
        amount: usize,
        patience: Duration,
    ) -> Result<Lease, OverBudget> {
        match self.try_lease(caller, amount) {
            Ok(lease) => Ok(lease),
            Err(_) => Box::pin(self.wait(caller, amount, patience)).await,
        }
    }

    async fn wait(
        self: &Arc<Self>,
        caller: &str,
        amount: usize,
        patience: Duration,
    ) -> Result<Lease, OverBudget> {
        let (grant, granted) = oneshot::channel();
        let arrival =
            self.update(|ledger| ledger.enqueue(caller, amount, grant)).ok_or_else(|| self.refusal())?;
        let _queued = Queued { budget: self, caller, arrival };
        let lease = tokio::time::timeout(patience, granted).await;
        lease.ok().and_then(Result::ok).ok_or_else(|| self.refusal())
    }

    /// Changes the ledger, and then serves the waiters for whom there is room.
    fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = self.ledger.lock();
        let answer = change(&mut ledger);
        let mut served = Vec::new();
        while let Some((caller, waiter)) = ledger.next_to_serve() {
            served.push((waiter.grant, self.grant(&mut ledger, caller, waiter.amount)));
        }
        // A lease whose waiter has gone is dropped here, which takes the lock.
        drop(ledger);
        served.into_iter().for_each(|(grant, lease)| _ = grant.send(lease));
        answer
    }

    fn grant(self: &Arc<Self>, ledger: &mut Ledger, caller: Arc<str>, amount: usize) -> Lease {
        ledger.used += amount;
        ledger.accounts.entry(Arc::clone(&caller)).or_default().held += amount;
        Lease { budget: Arc::clone(self), caller, amount }
    }

    fn refusal(&self) -> OverBudget {
        OverBudget { name: self.name, key: self.key }
    }
}

impl Allowance {
    fn is_little(self, amount: usize) -> bool {
        amount <= self.share.div_ceil(8)
    }
}

impl Ledger {
    fn has_room(&self, held: usize, amount: usize) -> bool {
        let Allowance { total, share } = self.allowance;
        let reserve = if self.allowance.is_little(held + amount) { 0 } else { total.div_ceil(8) };
        held + amount <= share && self.used + amount <= total.saturating_sub(reserve).max(share)
    }

    /// None if the caller has too many waiting.
    fn enqueue(&mut self, caller: &str, amount: usize, grant: oneshot::Sender<Lease>) -> Option<u64> {
        let queue = &mut self.accounts.entry(caller.into()).or_default().queue;
        if queue.len() >= MOST_WAITING {
            return None;
        }
        self.arrivals += 1;
        self.waiting += 1;
        queue.push_back(Waiter { arrival: self.arrivals, amount, grant });
        Some(self.arrivals)
    }

    fn next_to_serve(&mut self) -> Option<(Arc<str>, Waiter)> {
        if self.waiting == 0 {
            return None;
        }
        let share = self.allowance.share;
        let heads =
            self.accounts.iter().filter_map(|(caller, own)| Some((caller, own.held, own.queue.front()?)));
        let fitting = heads.filter(|(_, held, head)| self.has_room(*held, head.amount.min(share)));
        let caller = Arc::clone(fitting.min_by_key(|(_, held, head)| (*held, head.arrival))?.0);
        let waiter = self.accounts.get_mut(&caller)?.queue.pop_front()?;
        self.waiting -= 1;
        Some((caller, Waiter { amount: waiter.amount.min(share), ..waiter }))
    }

    /// Changes a caller's account, and closes it if nothing is left in it.
    fn edit(&mut self, caller: &str, change: impl FnOnce(&mut Account)) {
        let Some(account) = self.accounts.get_mut(caller) else { return };
        let held = account.held;
        let waiting = account.queue.len();
        change(account);
        self.used -= held - account.held;
        self.waiting -= waiting - account.queue.len();
        if account.held == 0 && account.queue.is_empty() {
            self.accounts.remove(caller);
        }
    }
}

impl Lease {
    pub fn shrink_to(&mut self, amount: usize) {
        let returned = self.amount.saturating_sub(amount);
        self.amount -= returned;
        self.budget.update(|ledger| ledger.edit(&self.caller, |account| account.held -= returned));
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        let leave = |account: &mut Account| account.queue.retain(|waiter| waiter.arrival != self.arrival);
        self.budget.update(|ledger| ledger.edit(self.caller, leave));
    }
}
