//! Counters on the way of a call. One gateway keeps them in memory. Replicas keep them only in the
//! database, so a first pass learns which ones a call reads, and a second has their true values.

use super::{Call, Continuation, EvaluationContext, Judgement, Pipeline, judge};
use crate::engine::pipeline::Purpose;
use crate::engine::registry::Registry;
use crate::state::counters::{CounterId, Counters, Readings, Refused, Staged};
use crate::state::store::{Amount, StoreResult};
use callgate_core::Millis;

pub async fn judge_on_true_counts(
    pipeline: &Pipeline,
    registry: &Registry,
    call: &Call,
    evaluation: &EvaluationContext,
) -> StoreResult<Judgement> {
    let mut has_caught_up = false;
    loop {
        let judgement = judge(registry, call, evaluation).await;
        // Likewise, a ledger is brought up to date only for a call that asks it.
        if let Some((own, position)) = judgement.subject.recall.asked().filter(|_| !has_caught_up) {
            Box::pin(pipeline.ledgers.catch_up(own, &registry.config)).await?;
            has_caught_up = true;
            if own.position() != *position {
                continue;
            }
        }
        if pipeline.store.shared().is_none()
            || !misread(pipeline, &evaluation.readings, evaluation.now).await?
        {
            return Ok(judgement);
        }
    }
}

/// Corrects the readings, and says whether what rests on them must be judged again.
pub(super) async fn misread(pipeline: &Pipeline, readings: &Readings, now: Millis) -> StoreResult<bool> {
    let counters = readings.take_fresh();
    if counters.is_empty() || pipeline.store.shared().is_none() {
        return Ok(false);
    }
    let truth = match Box::pin(pipeline.store.amounts(Some(&stored_names(counters.iter())))).await {
        Err(_) if counters.iter().all(CounterId::is_in_shadow) => return Ok(false),
        amounts => Counters::restore(amounts?),
    };
    Ok(readings.correct(counters, &truth, now))
}

/// Applies what the policies staged, once for all the round trips of a call.
pub(super) async fn spend(
    pipeline: &Pipeline,
    call: &Call,
    judgement: &Judgement,
    continuation: &mut Continuation,
) -> StoreResult<Result<Vec<Amount>, Refused>> {
    let Judgement { staged, staged_in_shadow, subject, .. } = judgement;
    if call.purpose != Purpose::Perform
        || continuation.counted.is_some()
        || staged.is_empty() && staged_in_shadow.is_empty()
    {
        return Ok(Ok(Vec::new()));
    }
    let mut amounts = match apply(pipeline, staged, &subject.principal.name, subject.time).await? {
        Ok(amounts) => amounts,
        refused => return Ok(refused),
    };
    for staged in staged_in_shadow {
        amounts.extend(
            apply(pipeline, staged, &subject.principal.name, subject.time)
                .await
                .into_iter()
                .flatten()
                .flatten(),
        );
    }
    continuation.counted = Some(subject.readings.values());
    Ok(Ok(amounts))
}

/// Whether this is the first use of a ticket, on any replica.
pub async fn spend_once(pipeline: &Pipeline, ticket: &str, caller: &str, lifetime: Millis) -> bool {
    let once = [Staged { counter: CounterId::of_ticket(ticket), amount: 1, limit: Some(1), lifetime }];
    matches!(apply(pipeline, &once, caller, crate::base::clock::now()).await, Ok(Ok(_)))
}

/// Applies all the additions or none. Returns the amounts that are still to be made durable.
pub(super) async fn apply(
    pipeline: &Pipeline,
    staged: &[Staged],
    caller: &str,
    now: Millis,
) -> StoreResult<Result<Vec<Amount>, Refused>> {
    if staged.is_empty() {
        return Ok(Ok(Vec::new()));
    }
    let most = pipeline.registry.get().config.limits.counters;
    let Some(shared) = pipeline.store.shared() else {
        return Ok(pipeline.counters.apply(staged, caller, most, now));
    };
    pipeline.store.check_reachable()?;
    // The amounts are only in the database, but each replica knows which counters its callers have made.
    let noted: Vec<_> = staged.iter().map(|add| Staged { amount: 0, limit: None, ..add.clone() }).collect();
    if let Err(refusal) = pipeline.counters.apply(&noted, caller, most, now) {
        return Ok(Err(refusal));
    }
    let counters = stored_names(staged.iter().map(|add| &add.counter));
    let mut refused = None;
    let mut count = |present| {
        Counters::restore(present)
            .apply(staged, caller, usize::MAX, now)
            .map_err(|cause| refused = Some(cause))
            .unwrap_or_default()
    };
    shared.count(&counters, &mut count).await?;
    Ok(refused.map_or(Ok(Vec::new()), Err))
}

fn stored_names<'a>(counters: impl Iterator<Item = &'a CounterId>) -> Vec<String> {
    counters.map(|counter| counter.stored_name().to_owned()).collect()
}
