//! Counters on the way of a call. One gateway keeps them in memory. Replicas keep them only in the
//! database, so a first pass learns which ones a call reads, and a second has their true values.

use super::{Call, Continuation, EvaluationContext, Judgement, Pipeline, judge};
use crate::engine::registry::{Policy, Registry};
use crate::state::counters::{Counters, Readings, Refused, Staged};
use crate::state::store::{Amount, StoreResult};
use callgate_core::Millis;

impl Pipeline {
    pub async fn judge_on_true_counts(
        &self,
        registry: &Registry,
        call: &Call,
        evaluation: &EvaluationContext,
    ) -> StoreResult<Judgement> {
        loop {
            let judgement = judge(registry, call, evaluation).await;
            if self.store.shared().is_none() || !self.misread(&evaluation.readings, evaluation.now).await? {
                return Ok(judgement);
            }
        }
    }

    /// Corrects the readings, and says whether what rests on them must be judged again.
    pub(super) async fn misread(&self, readings: &Readings, now: Millis) -> StoreResult<bool> {
        let counters = readings.take_fresh();
        if counters.is_empty() || self.store.shared().is_none() {
            return Ok(false);
        }
        let truth = match Box::pin(self.store.amounts(Some(&counters))).await {
            Err(_) if counters.iter().all(|counter| Policy::counts_in_shadow(counter)) => return Ok(false),
            amounts => Counters::restore(amounts?),
        };
        Ok(readings.correct(counters, &truth, now))
    }

    /// Applies what the policies staged, once for all the round trips of a call.
    pub(super) async fn spend(
        &self,
        judgement: &Judgement,
        continuation: &mut Continuation,
    ) -> StoreResult<Result<Vec<Amount>, Refused>> {
        let Judgement { staged, staged_in_shadow, subject, .. } = judgement;
        if continuation.counted.is_some() || staged.is_empty() && staged_in_shadow.is_empty() {
            return Ok(Ok(Vec::new()));
        }
        let mut amounts = match self.apply(staged, subject.time).await? {
            Ok(amounts) => amounts,
            refused => return Ok(refused),
        };
        for staged in staged_in_shadow {
            amounts.extend(self.apply(staged, subject.time).await.into_iter().flatten().flatten());
        }
        continuation.counted = Some(subject.readings.values());
        Ok(Ok(amounts))
    }

    /// Whether this is the first use of a ticket, on any replica.
    pub async fn spend_once(&self, ticket: &str, lifetime: Millis) -> bool {
        let once = [Staged { counter: ticket.to_owned(), amount: 1, limit: Some(1), lifetime }];
        matches!(self.apply(&once, crate::base::clock::now()).await, Ok(Ok(_)))
    }

    /// Applies all the additions or none. Returns the amounts that are still to be made durable.
    pub(super) async fn apply(
        &self,
        staged: &[Staged],
        now: Millis,
    ) -> StoreResult<Result<Vec<Amount>, Refused>> {
        let Some(shared) = self.store.shared().filter(|_| !staged.is_empty()) else {
            return Ok(self.counters.apply(staged, now));
        };
        self.store.check_reachable()?;
        let (counters, mut refused) =
            (staged.iter().map(|add| add.counter.clone()).collect::<Vec<_>>(), None);
        let mut count = |present| {
            Counters::restore(present)
                .apply(staged, now)
                .map_err(|cause| refused = Some(cause))
                .unwrap_or_default()
        };
        shared.count(&counters, &mut count).await?;
        Ok(refused.map_or(Ok(Vec::new()), Err))
    }
}
