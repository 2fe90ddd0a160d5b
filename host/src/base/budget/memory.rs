//! The budgets of the call path: calls in flight, and the memory of their messages.
//!
//! Memory is in four parts, which a call takes in this order and never the other way. So no set of calls
//! can each hold what another waits for.

use super::{Allowance, Budget, Lease, OverBudget};
use crate::base::config::{Limits, MemoryPart};
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;

/// How long a caller that is over its share waits before it is refused.
const PATIENCE: Duration = Duration::from_secs(30);
/// A message up to this size is part of what its call costs anyway.
const UNCOUNTED_BYTES: usize = 32 << 10;
/// A call has a connection on either side, and others need files too.
const FILES_PER_CALL: u64 = 4;

pub struct Budgets {
    calls: Arc<Budget>,
    arriving: Arc<Budget>,
    requests: Arc<Budget>,
    small_replies: Arc<Budget>,
    large_replies: Arc<Budget>,
}

/// The memory that one call holds for its server's latest message.
pub struct ReplyRoom {
    budgets: Arc<Budgets>,
    caller: Arc<str>,
    /// With the size of message that it is for.
    held: Mutex<Option<(usize, Lease)>>,
}

impl Budgets {
    pub fn new(limits: &Limits) -> Arc<Self> {
        let memory = || Budget::new("memory", "limits.memory", Allowance::default());
        let budgets = Self {
            calls: Budget::new("calls in flight", "limits.calls", Allowance::default()),
            arriving: memory(),
            requests: memory(),
            small_replies: memory(),
            large_replies: memory(),
        };
        budgets.resize(limits);
        Arc::new(budgets)
    }

    pub fn resize(&self, limits: &Limits) {
        let files = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
        let total = (files / FILES_PER_CALL).min(limits.calls.get() as u64) as usize;
        self.calls.resize(Allowance { total, share: Limits::share_of(total) });
        for (budget, part) in self.memory_parts() {
            let share = limits.memory_share(part);
            budget.resize(Allowance { total: 2 * share, share });
        }
    }

    pub fn calls_in_flight(&self) -> usize {
        self.calls.used()
    }

    pub fn memory_leased(&self) -> usize {
        self.memory_parts().iter().map(|(budget, _)| budget.used()).sum()
    }

    pub async fn lease_call(&self, caller: &str) -> Result<Lease, OverBudget> {
        self.calls.lease(caller, 1, PATIENCE).await
    }

    /// Room to read a request of up to this size.
    pub async fn lease_arrival(&self, caller: &str, bytes: usize) -> Result<Option<Lease>, OverBudget> {
        match bytes > UNCOUNTED_BYTES {
            true => self.arriving.lease(caller, bytes, PATIENCE).await.map(Some),
            false => Ok(None),
        }
    }

    /// Room to index, judge and send a request.
    pub async fn lease_request(
        &self,
        caller: &str,
        body: &[u8],
        limits: &Limits,
    ) -> Result<Option<Lease>, OverBudget> {
        // Each value but the first follows one of these.
        let marks_in = |block: &[u8]| {
            block.iter().map(|byte| u8::from(matches!(byte, b',' | b':' | b'['))).fold(0, u8::wrapping_add)
        };
        // A byte holds the count of so short a block, which lets it be counted in vectors.
        let values = body.chunks(224).map(|block| usize::from(marks_in(block))).sum();
        let cost = limits.request_cost(body.len(), values);
        match cost > limits.request_cost(UNCOUNTED_BYTES, 0) {
            true => self.requests.lease(caller, cost, PATIENCE).await.map(Some),
            false => Ok(None),
        }
    }

    fn memory_parts(&self) -> [(&Arc<Budget>, MemoryPart); 4] {
        [
            (&self.arriving, MemoryPart::Arriving),
            (&self.requests, MemoryPart::Requests),
            (&self.small_replies, MemoryPart::SmallReplies),
            (&self.large_replies, MemoryPart::LargeReplies),
        ]
    }

    fn for_reply_of(&self, bytes: usize) -> &Arc<Budget> {
        if bytes <= Limits::SMALL_REPLY { &self.small_replies } else { &self.large_replies }
    }
}

impl ReplyRoom {
    pub fn new(budgets: &Arc<Budgets>, caller: &Arc<str>) -> Arc<Self> {
        Arc::new(Self { budgets: Arc::clone(budgets), caller: Arc::clone(caller), held: Mutex::default() })
    }

    /// Waits for room for a message that has at least `least` bytes, and may have up to `most`.
    pub async fn reserve(&self, least: usize, most: usize) -> Result<(), OverBudget> {
        let has_room = |(size, _): &(usize, Lease)| *size >= least;
        if least <= UNCOUNTED_BYTES || self.held.lock().as_ref().is_some_and(has_room) {
            return Ok(());
        }
        let size = if least <= Limits::SMALL_REPLY { most.min(Limits::SMALL_REPLY) } else { most };
        // An earlier message's room is given up, unless it is a small one's that this message has outgrown.
        let is_outgrown = |held: usize| held == Limits::SMALL_REPLY && size > held;
        drop(self.held.lock().take_if(|(held, _)| !is_outgrown(*held)));
        let lease =
            self.budgets.for_reply_of(size).lease(&self.caller, Limits::reply_cost(size), PATIENCE).await?;
        *self.held.lock() = Some((size, lease));
        Ok(())
    }

    /// For a message that has been read already, from a connection that must not wait for one caller.
    pub fn try_reserve(&self, size: usize) -> Result<(), OverBudget> {
        if size > UNCOUNTED_BYTES {
            let lease = self.budgets.for_reply_of(size).try_lease(&self.caller, Limits::reply_cost(size))?;
            *self.held.lock() = Some((size, lease));
        }
        Ok(())
    }

    /// Gives back what a message that is now whole turned out not to need.
    pub fn settle(&self, size: usize) {
        if let Some((held, lease)) = self.held.lock().as_mut().filter(|(held, _)| *held > size) {
            *held = size;
            lease.shrink_to(Limits::reply_cost(size));
        }
    }
}
