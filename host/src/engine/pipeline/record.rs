//! Writes a judgement to the journal before its call is sent, and its outcome after.

use super::{Judgement, Pipeline};
use crate::base::seal::summarise;
use crate::engine::registry::Registry;
use crate::state::journal::{Context, Detail, Event, EventKind, Journal};
use crate::state::store::{Amount, Ending, EventHead, Flags, Outcome, StoreResult};
use callgate_core::verdict::Verdict;
use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

/// The open end of a recorded call. Dropped unfinished, it leaves the outcome unknown.
pub struct Receipt {
    pub judgement: Judgement,
    pub(super) registry: Arc<Registry>,
    journal: Arc<Journal>,
    sequence: Option<u64>,
    started: Instant,
}

impl Receipt {
    pub(super) fn new(
        journal: &Arc<Journal>,
        sequence: Option<u64>,
        registry: Arc<Registry>,
        judgement: Judgement,
    ) -> Self {
        Self { judgement, registry, journal: Arc::clone(journal), sequence, started: Instant::now() }
    }

    pub fn finish(&mut self, outcome: Outcome) {
        if let Some(sequence) = self.sequence.take() {
            self.journal.end(Ending {
                sequence,
                outcome,
                duration_ms: self.started.elapsed().as_millis() as u32,
            });
        }
    }
}

impl Pipeline {
    /// Returns the event's sequence number, if the judgement makes one.
    pub(super) async fn record(
        &self,
        registry: &Registry,
        judgement: &Judgement,
        approval: Option<&str>,
        outcome: Outcome,
        amounts: &[Amount],
    ) -> StoreResult<Option<u64>> {
        let Judgement { subject, answer, .. } = judgement;
        self.usage.verdicts[answer.verdict as usize].fetch_add(1, Relaxed);
        let flags = Flags { differs: !judgement.shadow.is_empty(), policy_failed: judgement.policy_failed };
        if answer.verdict == Verdict::Allow && flags == Flags::default() {
            self.usage.unrecorded.fetch_add(1, Relaxed);
            return if amounts.is_empty() {
                // As the journal does: requests that go out together wake their server once.
                tokio::task::yield_now().await;
                Ok(None)
            } else {
                self.journal.record(None, amounts).await.map(|_| None)
            };
        }
        let is_kept = subject.arguments.size() <= registry.config.events.keep_arguments.0;
        let detail = Detail {
            kind: EventKind::Call,
            reason: answer.reason.as_str().into(),
            source: Some(answer.source.clone()),
            rule: answer.rule.as_deref().map(Cow::from),
            findings: answer.findings.as_slice().into(),
            session: subject.session.as_deref().map(Cow::from),
            approval: approval.map(Cow::from),
            skills: Cow::Borrowed(&subject.skills),
            labels: Some(subject.profile.labels),
            policies: judgement.judged.as_slice().into(),
            shadow: judgement.shadow.as_slice().into(),
            failures: judgement
                .traces
                .iter()
                .filter(|trace| trace.failure.is_some())
                .map(|trace| trace.answer.reason.clone())
                .collect(),
            context: Context {
                groups: subject.principal.groups.as_slice().into(),
                claims: subject.principal.claims.as_deref().map(Cow::from),
                definition: subject
                    .definition
                    .as_ref()
                    .filter(|_| subject.definition_read.load(Relaxed))
                    .map(|json| json.raw().into()),
                protected: subject
                    .protected_read
                    .load(Relaxed)
                    .then(|| [&subject.protected.places, &subject.protected.readable].map(Cow::from)),
                inputs: subject.arguments.inputs.as_ref().filter(|_| is_kept).map(|json| json.raw().into()),
                counters: Cow::Owned(subject.readings.values()),
                provenance: subject.recall.answers(),
            },
            summary: (judgement.is_redacted || !is_kept).then(|| summarise(judgement.outgoing.value())),
        };
        let head = EventHead {
            time: subject.time,
            verdict: answer.verdict,
            outcome,
            flags,
            tool: &*subject.tool,
            principal: &subject.principal.name,
        };
        let event =
            Event { head, detail, arguments: if is_kept { subject.arguments.value.raw() } else { "" } };
        self.journal.record(Some(&event), amounts).await.map(Some)
    }
}
