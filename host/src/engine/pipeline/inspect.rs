//! Shows a result to the policies that the operator allowed to see results.

use super::Pipeline;
use super::conform::conforming;
use super::judge::{settle, shadowed};
use crate::base::offload;
use crate::engine::pipeline::counting;
use crate::engine::registry::{Policy, Registry};
use crate::engine::sandbox::{Readable, Subject};
use crate::state::counters::Staged;
use crate::state::journal::{Detail, Event, EventKind, Judged};
use crate::state::store::{EventHead, Flags, Outcome, StoreResult};
use callgate_core::json::{self, Document, Shared};
use callgate_core::verdict::{Answer, Source, Tally, Verdict};
use std::borrow::Cow;
use std::sync::Arc;

pub enum Inspected {
    Untouched,
    Redacted(Shared),
    Withheld(String),
}

/// Past this, a result's index and walk would be many times its size.
const MOST_VALUES: usize = 2_000_000;

pub(super) const UNSTORED: &str = "the gateway cannot use its store";
pub(super) const MISFIT: &str = "the redacted result would not fit the tool's output schema";

pub(super) fn has_inspectors(policies: &[Arc<Policy>], subject: &Subject) -> bool {
    inspectors(policies, subject).next().is_some()
}

/// What the inspectors made of a result.
pub struct Inspection {
    pub inspected: Inspected,
    pub answer: Answer,
    pub staged: Vec<Staged>,
    detail: Detail<'static>,
}

/// `result` is the JSON text of the server's result, or of its error. It has no side effects.
pub async fn inspect(policies: &[Arc<Policy>], subject: &Arc<Subject>, result: &str) -> Inspection {
    inspect_after(policies, subject, result, None).await
}

/// `own` is the host's answer, if it found anything.
async fn inspect_after(
    policies: &[Arc<Policy>],
    subject: &Arc<Subject>,
    result: &str,
    own: Option<&Answer>,
) -> Inspection {
    let mut tally = Tally::default();
    let mut detail = Detail { kind: EventKind::Result, ..Detail::default() };
    let mut staged = Vec::new();
    let parsed = std::sync::LazyLock::new(|| {
        let parsed =
            offload::if_large(result.len(), || Document::parse_at_most(result.to_owned(), MOST_VALUES));
        parsed.map(|result| Arc::new(Readable::new(result.into(), None))).map_err(|(error, _)| error)
    });
    tally.add(Answer::new(Source::Host, Verdict::Allow, ""));
    for policy in inspectors(policies, subject) {
        let answer = match &*parsed {
            Err(error) => {
                Answer::new(policy.source(), Verdict::Deny, format!("it cannot be inspected: {error}"))
            }
            Ok(reply) => {
                let mut run = policy.inspect(subject, reply).await;
                let (answer, failure) = settle(policy, &mut run, &reply.value);
                detail.failures.extend(failure.map(|_| answer.reason.clone()));
                // The call has run, so what its result adds is counted whatever the answer.
                staged.extend(run.staged.into_iter().map(|add| Staged { limit: None, ..add }));
                answer
            }
        };
        if policy.enforces() {
            detail.policies.to_mut().push(Judged(Arc::clone(&policy.name), policy.revision, answer.verdict));
            tally.add(answer);
        } else if answer.verdict != Verdict::Allow {
            detail.shadow.to_mut().push(shadowed(policy, answer));
        }
    }

    own.into_iter().for_each(|own| tally.add(own.clone()));
    detail.findings = own.map(|own| own.findings.clone()).unwrap_or_default().into();
    let redactions = std::mem::take(&mut tally.redactions);
    let (mut answer, _) = tally.finish();
    let redacted =
        || Shared::parse(json::redact(parsed.as_ref().ok()?.value.value(), &redactions).ok()?.text).ok();
    let inspected = match answer.verdict {
        Verdict::Allow | Verdict::Audit => Inspected::Untouched,
        Verdict::Sanitize if let Some(redacted) = offload::if_large(result.len(), redacted) => {
            match offload::blocking(|| conforming(result, redacted, subject.definition.as_ref())) {
                Some(conforming) => Inspected::Redacted(conforming),
                None => {
                    answer.verdict = Verdict::Deny;
                    answer.reason = format!("{}, and {MISFIT}", answer.reason);
                    Inspected::Withheld(answer.reason.clone())
                }
            }
        }
        _ => Inspected::Withheld(answer.reason.clone()),
    };
    Inspection { inspected, answer, staged, detail }
}

fn inspectors<'a>(
    policies: &'a [Arc<Policy>],
    subject: &'a Subject,
) -> impl Iterator<Item = &'a Arc<Policy>> {
    policies
        .iter()
        .filter(|policy| policy.inspects(&subject.tool) && policy.judges(&subject.tool, &subject.principal))
}

/// Inspects a result, and records any objection before the result goes on.
pub(super) async fn inspect_and_record(
    pipeline: &Pipeline,
    registry: &Registry,
    subject: &Arc<Subject>,
    result: &str,
    own: Option<&Answer>,
) -> Inspected {
    let counted = async {
        let mut inspection = inspect_after(&registry.policies, subject, result, own).await;
        while counting::misread(pipeline, &subject.readings, subject.time).await? {
            inspection = inspect_after(&registry.policies, subject, result, own).await;
        }
        StoreResult::Ok((
            counting::apply(pipeline, &inspection.staged, &subject.principal.name, subject.time).await?,
            inspection,
        ))
    };
    let unstored = || Inspected::Withheld(UNSTORED.into());
    let Ok((amounts, Inspection { mut inspected, mut answer, detail, .. })) = counted.await else {
        return unstored();
    };
    // A later call may be judged on what this result adds, so it does not pass uncounted.
    let amounts = amounts.unwrap_or_else(|refusal| {
        answer = Answer::host_denial(refusal.to_string());
        inspected = Inspected::Withheld(answer.reason.clone());
        Vec::new()
    });
    let flags = Flags { differs: !detail.shadow.is_empty(), policy_failed: !detail.failures.is_empty() };
    let outcome = if answer.verdict == Verdict::Deny { Outcome::Withheld } else { Outcome::Ok };
    let head = EventHead {
        time: crate::base::clock::now(),
        verdict: answer.verdict,
        outcome,
        flags,
        tool: &*subject.tool,
        principal: &subject.principal.name,
    };
    let reason = answer.reason.into();
    let rule = answer.rule.map(Cow::from);
    let detail = Detail {
        reason,
        rule,
        source: Some(answer.source),
        session: subject.session.as_deref().map(Cow::from),
        ..detail
    };
    let event = (head.verdict != Verdict::Allow || flags != Flags::default()).then_some(Event {
        head,
        detail,
        arguments: "",
    });
    if (event.is_some() || !amounts.is_empty())
        && pipeline.journal.record(event.as_ref(), &amounts).await.is_err()
    {
        return unstored();
    }
    inspected
}
