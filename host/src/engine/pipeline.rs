//! The way of a call, from route to permit. Only this module can make a [`Permit`], and an upstream
//! can send a call only by consuming one.

mod approval;
mod call;
mod caller;
mod conform;
mod counting;
mod inspect;
mod judge;
mod record;
mod release;
mod route;
mod screening;
mod teaching;
mod usage;

use crate::base::budget::Budgets;
use crate::base::clock::now;
use crate::base::seal::Masker;
use crate::engine::registry::{Published, Registry};
use crate::state::counters::{Counters, Readings, Refused};
use crate::state::journal::Journal;
use crate::state::provenance::Ledgers;
use crate::state::store::{Outcome, Store, StoreError};
use approval::Clearance;
use arc_swap::ArcSwap;
pub use call::{Call, Continuation, Operation, Permit, Purpose, Target};
pub use caller::{Caller, SelfDispatching};
use callgate_core::verdict::{Answer, Verdict};
pub use counting::{judge_on_true_counts, spend_once};
pub use inspect::{Inspected, Inspection, inspect};
pub use judge::{EvaluationContext, Judgement, Trace, judge, judge_subject};
pub use record::Receipt;
pub use release::{Released, ServerText, Withheld};
pub use screening::NOTICE;
use std::sync::Arc;
use std::time::Duration;
pub use teaching::learn_prompt;
use tokio::time::Instant;
pub use usage::Usage;

/// After this many, a call counts and needs approval anew.
const MOST_ROUND_TRIPS: u32 = 100;

pub struct Pipeline {
    pub registry: Arc<Published>,
    pub store: Arc<Store>,
    pub journal: Arc<Journal>,
    pub counters: Arc<Counters>,
    pub ledgers: Arc<Ledgers>,
    /// The workspace key, and an admin token that the environment gives. Stored keys are known by their hashes.
    own_secrets: ArcSwap<(Vec<String>, Masker)>,
    pub usage: Usage,
    pub budgets: Arc<Budgets>,
    /// Ends every wait for a reviewer when the gateway shuts down.
    pub draining: tokio_util::sync::CancellationToken,
}

#[derive(Debug)]
pub enum Refusal {
    Denied(String),
    /// No such tool, prompt or server, as far as this caller may know.
    Unknown(String),
    Held {
        id: String,
        reason: String,
    },
}

pub struct Admitted {
    pub permit: Permit,
    pub receipt: Receipt,
    /// What a further round trip of this call may rely on.
    pub continuation: Continuation,
}

impl Pipeline {
    pub async fn open(registry: Arc<Published>, store: Arc<Store>) -> Result<Arc<Self>, StoreError> {
        let journal = Journal::open(&registry.get().config.data_dir, Arc::clone(&store)).await?;
        // Replicas keep their counters only in the database.
        let amounts = if store.shared().is_some() { Vec::new() } else { store.amounts(None).await? };
        let counters = Arc::new(Counters::restore(amounts));
        Ok(Arc::new(Self {
            budgets: Budgets::new(&registry.get().config.limits),
            ledgers: Ledgers::new(&store),
            own_secrets: ArcSwap::default(),
            registry,
            store,
            journal,
            counters,
            usage: Usage::default(),
            draining: Default::default(),
        }))
    }

    /// No result will show this secret.
    pub fn add_own_secret(&self, secret: &str) {
        self.own_secrets.rcu(|known| {
            let all: Vec<String> = known.0.iter().cloned().chain([secret.trim().to_owned()]).collect();
            let masker = Masker::new(&all);
            (all, masker)
        });
    }

    pub fn evaluation(&self, readings: Readings) -> EvaluationContext {
        EvaluationContext {
            now: now(),
            readings: Arc::new(readings),
            ledgers: Arc::clone(&self.ledgers),
            explaining: false,
        }
    }

    /// Judges a call, holds it if it needs a person, and records it.
    pub async fn admit(
        &self,
        call: &Call,
        mut continuation: Continuation,
        caller: &dyn Caller,
    ) -> Result<Admitted, Refusal> {
        continuation.round_trips += 1;
        if continuation.round_trips > MOST_ROUND_TRIPS {
            continuation = Continuation::default();
        }
        let mut deadline = None;
        let mut waited_on: Option<String> = None;
        let mut has_connected = false;
        loop {
            let registry = self.registry.get();
            let readings = Readings::new(
                Some(Arc::clone(&self.counters)),
                continuation.counted.clone().unwrap_or_default(),
            );
            let evaluation = self.evaluation(readings);
            let mut judgement = counting::judge_on_true_counts(self, &registry, call, &evaluation)
                .await
                .map_err(cannot_store)?;
            if self.store.is_failing() {
                return Err(cannot_store(StoreError::Unavailable("it has been failing".into())));
            }
            if let Some(denial) = waited_on.as_deref().and_then(|id| approval::denial_of(self, id)) {
                judgement.answer = denial;
                judgement.denied_hold.clone_from(&waited_on);
            }
            if call.purpose != Purpose::Perform && judgement.answer.verdict == Verdict::PendingApproval {
                judgement.answer.verdict = Verdict::Deny;
                judgement.answer.reason.insert_str(0, "only the call itself can be approved: ");
            }
            let needs_person = judgement.answer.verdict == Verdict::PendingApproval
                && !continuation.covers(call, &judgement);
            if judgement.answer.verdict != Verdict::Deny
                && !has_connected
                && let Some(connecting) = caller.connect()
                && (!needs_person || approval::has_approval(self, call, &judgement))
            {
                connecting.await;
                has_connected = true;
                if !Arc::ptr_eq(&registry, &self.registry.get()) {
                    continue;
                }
            }
            if caller.has_gone() {
                return Err(Refusal::Denied("the client has gone".into()));
            }
            if needs_person {
                match Box::pin(approval::seek_approval(self, &registry, call, &judgement, &mut continuation))
                    .await
                    .map_err(cannot_store)?
                {
                    Clearance::Approved => {}
                    Clearance::Refused(answer) => judgement.answer = answer,
                    Clearance::Denied(hold) => {
                        judgement.answer = approval::denial_by(&hold);
                        judgement.denied_hold = Some(hold.id);
                    }
                    Clearance::Waiting(id) => {
                        if waited_on.replace(id.clone()).as_ref() != Some(&id) {
                            self.record(&registry, &judgement, Some(&id), Outcome::NotSent, &[])
                                .await
                                .map_err(cannot_store)?;
                        }
                        let patience =
                            if caller.waits() { registry.config.approval_wait.0 } else { Duration::ZERO };
                        let deadline = *deadline.get_or_insert_with(|| Instant::now() + patience);
                        if !Box::pin(approval::wait_for_decision(self, &id, deadline, caller)).await {
                            return Err(Refusal::Held { id, reason: judgement.answer.reason });
                        }
                        has_connected = false;
                        continue;
                    }
                }
            }
            let Some(routed) = judgement.routed.take().filter(|_| judgement.answer.verdict != Verdict::Deny)
            else {
                return Err(self.refuse(&registry, &judgement).await);
            };

            // A grant covers its own findings, and names no address for other calls.
            let is_approved =
                judgement.answer.verdict == Verdict::PendingApproval && continuation.covers(call, &judgement);
            if call.purpose == Purpose::Perform {
                teaching::learn_call(self, &registry, &judgement.subject, is_approved)
                    .await
                    .map_err(cannot_store)?;
            }
            let amounts = match counting::spend(self, call, &judgement, &mut continuation)
                .await
                .map_err(cannot_store)?
            {
                Ok(amounts) => amounts,
                Err(Refused::OverLimit) => continue,
                Err(refusal @ Refused::TooManyCounters) => {
                    judgement.answer = Answer::host_denial(refusal.to_string());
                    return Err(self.refuse(&registry, &judgement).await);
                }
            };
            if judgement.answer.verdict == Verdict::PendingApproval {
                judgement.answer.verdict =
                    if judgement.is_redacted { Verdict::Sanitize } else { Verdict::Audit };
                judgement.answer.reason = format!("approved: {}", judgement.answer.reason);
            }
            let outcome = if call.delegated { Outcome::Delegated } else { Outcome::Unknown };
            let sequence = self
                .record(&registry, &judgement, continuation.approval.as_deref(), outcome, &amounts)
                .await
                .map_err(cannot_store)?;
            self.usage.saw(&routed);
            let permit = Permit::new(call, routed, &judgement);
            return Ok(Admitted {
                permit,
                receipt: Receipt::new(&self.journal, sequence, registry, judgement),
                continuation,
            });
        }
    }

    /// Records that a call is denied for a cause that arose outside its judgement.
    pub async fn deny(&self, call: &Call, reason: String) -> Refusal {
        let registry = self.registry.get();
        let readings = Readings::new(Some(Arc::clone(&self.counters)), Default::default());
        let mut judgement = judge(&registry, call, &self.evaluation(readings)).await;
        judgement.answer = Answer::host_denial(reason);
        self.refuse(&registry, &judgement).await
    }

    async fn refuse(&self, registry: &Registry, judgement: &Judgement) -> Refusal {
        let reason = judgement.answer.reason.clone();
        match self.record(registry, judgement, judgement.denied_hold.as_deref(), Outcome::NotSent, &[]).await
        {
            Err(error) => cannot_store(error),
            Ok(_) if judgement.is_unknown => Refusal::Unknown(reason),
            Ok(_) => Refusal::Denied(reason),
        }
    }
}

fn cannot_store(error: StoreError) -> Refusal {
    tracing::error!("a call is denied: {error}");
    Refusal::Denied("the gateway cannot use its store, so the call is not let through".into())
}
