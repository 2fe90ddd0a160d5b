//! Runs one evaluation in a fresh instance, within its limits, and checks the answer.

use super::imports::{Host, Readable, Stopped, Subject};
use super::job::{Described, Fault, Job};
use super::lane::{Lane, Lanes};
use super::triggers::{held_to, standing_answers};
use super::wit::callgate::policy::types as wit;
use super::wit::exports::callgate::policy::inspector::{Action, Inspection};
use crate::base::budget::{Allowance, Budget, OverBudget};
use crate::base::config::{Capability, PolicyLimits};
use crate::state::counters::{CounterSpace, Staged};
use arc_swap::ArcSwap;
use callgate_core::globs::Globs;
use callgate_core::json::{Redaction, Shared};
use callgate_core::text::plain;
use callgate_core::triggers::{Screen, StandingAnswer};
use callgate_core::verdict::{Answer, PolicyFinding, Source, Verdict};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;
use wasmtime::component::Lift;
use wasmtime::{Store, Trap};

pub const MOST_LABELS: usize = 256;
pub const REASON_BYTES: usize = 500;
pub const RULE_BYTES: usize = 100;
/// About a millisecond. An evaluation that needs more starts again off the call path.
const INLINE_FUEL: u64 = 5_000_000;
const INLINE_BYTES: usize = 128 << 10;
/// How many of the pool's threads one policy may take, and one caller of those.
const THREADS_EACH: Allowance = Allowance { total: 5, share: 2 };
/// Above this an input can fill a guest's memory, so its evaluation takes the whole of a caller's share.
const HEAVY_BYTES: usize = 1 << 20;

pub struct Guest {
    pub described: Described,
    pub tools: Globs,
    inspected_tools: Option<Globs>,
    limits: PolicyLimits,
    grants: BTreeSet<Capability>,
    lanes: ArcSwap<Lanes>,
    exports_inspector: bool,
    is_built_in: bool,
    own_threads: Arc<Budget>,
    threads: Arc<Budget>,
}

/// One evaluation and what it cost.
pub struct Run<T> {
    pub answer: Result<T, Failure>,
    pub staged: Vec<Staged>,
    pub log: Vec<String>,
    findings: Vec<PolicyFinding>,
    pub fuel: u64,
    pub memory: usize,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub cause: String,
    pub backtrace: Option<String>,
    pub needs_unrecorded_state: bool,
    pub contradicts_triggers: bool,
    pub(super) out_of_fuel: bool,
}

#[derive(Clone)]
struct Task {
    subject: Arc<Subject>,
    reply: Option<Arc<Readable>>,
    scope: PolicyScope,
}

/// What one policy gives a guest that it may share with others.
#[derive(Clone)]
pub struct PolicyScope {
    /// Names the counters that it sees, if it may have any.
    pub counters: Option<CounterSpace>,
    /// The name under which it knows the tool, if not the canonical one.
    pub alias: Option<String>,
    pub enforces: bool,
}

impl Guest {
    /// It has passed its self-test.
    pub(super) async fn new(
        described: Described,
        lanes: Lanes,
        job: &Job,
        threads: &Arc<Budget>,
    ) -> Result<Arc<Self>, Fault> {
        let guest = Arc::new(Self {
            tools: described.interest.tools.clone().try_into().map_err(Fault::new)?,
            inspected_tools: described
                .inspected_tools
                .clone()
                .map(Globs::try_from)
                .transpose()
                .map_err(Fault::new)?,
            described,
            limits: job.limits.clone(),
            grants: job.grants.clone(),
            is_built_in: job.is_built_in,
            exports_inspector: lanes.small.inspects(),
            lanes: ArcSwap::from_pointee(lanes),
            own_threads: super::turns(THREADS_EACH),
            threads: Arc::clone(threads),
        });
        for sample in &guest.described.interest.samples {
            let arguments = Shared::parse(&sample.arguments).map_err(Fault::new)?;
            let subject = Arc::new(Subject::sample(&sample.tool, arguments));
            let screen = Screen::new([(Arc::clone(&guest.described.triggers), Some(&sample.tool))]);
            let standing = standing_answers(&screen, &subject).pop().flatten();
            let scope = PolicyScope {
                counters: Some(CounterSpace::enforcing("sample")),
                alias: None,
                enforces: false,
            };
            let run = guest.evaluate(&subject, standing, scope, Source::Host).await;
            run.answer.map_err(|failure| Fault::new(format!("its self-test failed: {}", failure.cause)))?;
        }
        Ok(guest)
    }

    /// Evaluations under way finish on the code that they started with.
    pub(super) fn run_on(&self, lanes: Lanes) {
        self.lanes.store(Arc::new(lanes));
    }

    pub fn is_optimised(&self) -> bool {
        self.lanes.load().slots.is_some()
    }

    pub fn inspects(&self, tool: &str) -> bool {
        self.exports_inspector
            && self.grants.contains(&Capability::Results)
            && self.inspected_tools.as_ref().is_none_or(|tools| tools.matches(tool))
    }

    /// A built-in module has the grant, and may have no use for it.
    pub fn asks_ledger(&self) -> bool {
        let wants =
            self.described.manifest.grants.iter().any(|wanted| wanted == Capability::Provenance.name());
        self.grants.contains(&Capability::Provenance) && (wants || !self.is_built_in)
    }

    pub fn fuel_for(&self, bytes: usize) -> u64 {
        self.limits.fuel.saturating_add(self.limits.fuel_per_byte.saturating_mul(bytes as u64))
    }

    /// It fails unless it gives the `standing` answer, where its triggers have one.
    pub async fn evaluate(
        self: &Arc<Self>,
        subject: &Arc<Subject>,
        standing: Option<&StandingAnswer>,
        scope: PolicyScope,
        source: Source,
    ) -> Run<Answer> {
        let mut run: Run<wit::Decision> =
            self.run(Task { subject: Arc::clone(subject), reply: None, scope }).await;
        let findings = std::mem::take(&mut run.findings);
        let run = run.checked(|decision| {
            let verdict = match decision.verdict {
                wit::Verdict::Allow => Verdict::Allow,
                wit::Verdict::Audit => Verdict::Audit,
                wit::Verdict::Sanitize => Verdict::Sanitize,
                wit::Verdict::PendingApproval => Verdict::PendingApproval,
                wit::Verdict::Deny => Verdict::Deny,
            };
            let answer = self.answer(source, verdict, decision.reason, decision.rule, decision.redactions)?;
            Ok(Answer { findings, ..answer })
        });
        match standing {
            Some(promised) => held_to(promised, run),
            None => run,
        }
    }

    /// Judges a result. The answer's verdict is the action's counterpart: `deny` withholds.
    pub async fn inspect(
        self: &Arc<Self>,
        subject: &Arc<Subject>,
        reply: &Arc<Readable>,
        scope: PolicyScope,
        source: Source,
    ) -> Run<Answer> {
        let task = Task { subject: Arc::clone(subject), reply: Some(Arc::clone(reply)), scope };
        self.run::<Inspection>(task).await.checked(|inspection| {
            let verdict = match inspection.action {
                Action::Pass => Verdict::Allow,
                Action::Audit => Verdict::Audit,
                Action::Redact => Verdict::Sanitize,
                Action::Withhold => Verdict::Deny,
            };
            self.answer(source, verdict, inspection.reason, inspection.rule, inspection.redactions)
        })
    }

    fn answer(
        &self,
        source: Source,
        verdict: Verdict,
        reason: String,
        rule: Option<String>,
        cuts: Vec<wit::Redaction>,
    ) -> Result<Answer, &'static str> {
        match (verdict, cuts.is_empty()) {
            (Verdict::Sanitize, true) => return Err("it answered `sanitize` with no redaction"),
            (Verdict::Allow | Verdict::Audit, false) => {
                return Err("it gave redactions with a verdict that has none");
            }
            _ if cuts.iter().any(|cut| !self.described.interest.labels.contains(&cut.label)) => {
                return Err("it used a redaction label that it did not declare");
            }
            _ => {}
        }
        let redaction = |cut: wit::Redaction| Redaction {
            pointer: cut.pointer,
            range: cut.start as usize..cut.end as usize,
            label: cut.label,
        };
        let reason = plain(reason, REASON_BYTES);
        let rule = rule.map(|rule| plain(rule, RULE_BYTES));
        Ok(Answer {
            rule,
            redactions: cuts.into_iter().map(redaction).collect(),
            ..Answer::new(source, verdict, reason)
        })
    }

    async fn run<T: Lift + Send + Sync + 'static>(self: &Arc<Self>, task: Task) -> Run<T> {
        let size = task.subject.arguments.size() + task.reply.as_ref().map_or(0, |reply| reply.size());
        let fuel = self.fuel_for(size);
        let lanes = self.lanes.load_full();
        if let Some(lane) = lanes.ready_for(size).filter(|_| size <= INLINE_BYTES)
            && let Some(_slot) = lanes.slots.as_ref().and_then(|slots| slots.try_acquire().ok())
        {
            let run = self.in_store(lane, task.clone(), fuel.min(INLINE_FUEL), |store| lane.call(store));
            if fuel <= INLINE_FUEL || !run.answer.as_ref().is_err_and(|failure| failure.out_of_fuel) {
                return run;
            }
        }
        let weight = if size > HEAVY_BYTES { THREADS_EACH.share } else { 1 };
        Box::pin(self.run_on_pool(lanes, task, fuel, weight))
            .await
            .unwrap_or_else(|failure| Run::free(Err(failure)))
    }

    async fn run_on_pool<T: Lift + Send + Sync + 'static>(
        self: &Arc<Self>,
        lanes: Arc<Lanes>,
        task: Task,
        fuel: u64,
        weight: usize,
    ) -> Result<Run<T>, Failure> {
        let caller = &task.subject.principal.name;
        let patience = self.limits.timeout.0;
        let turns = async {
            let own = self.own_threads.lease(caller, weight, patience).await?;
            Ok((own, self.threads.lease(caller, 1, patience).await?))
        };
        let turns = turns.await.map_err(|refusal: OverBudget| {
            Failure::new(format!("it is too slow for the calls that wait on it: {refusal}"))
        })?;
        let slot = match &lanes.slots {
            Some(slots) => Arc::clone(slots).acquire_owned().await.ok(),
            None => None,
        };
        let guest = Arc::clone(self);
        let run = move || {
            let _held = (turns, slot);
            let lane = lanes.large();
            let deadline = Instant::now() + guest.limits.timeout.0;
            guest.in_store(lane, task, fuel, |store| lane.call_until(store, deadline))
        };
        tokio::task::spawn_blocking(run).await.map_err(|_| Failure::new("its evaluation was lost"))
    }

    fn in_store<T>(
        &self,
        lane: &Lane,
        task: Task,
        fuel: u64,
        call: impl FnOnce(&mut Store<Host>) -> wasmtime::Result<T>,
    ) -> Run<T> {
        let mut store =
            Host::store(lane.engine(), task.subject, &self.limits, fuel).expect("the engine counts fuel");
        store.data_mut().reply = task.reply;
        store.data_mut().is_serving = true;
        store.data_mut().counters = task.scope.counters.filter(|_| self.grants.contains(&Capability::State));
        store.data_mut().alias = task.scope.alias;
        store.data_mut().may_ask_ledger = self.grants.contains(&Capability::Provenance);
        store.data_mut().may_name = task.scope.enforces;
        let answer = call(&mut store).map_err(|error| Failure::of(&error, store.data()));
        let fuel = fuel - store.get_fuel().unwrap_or(0);
        let Host { staged, log, findings, memory, .. } = store.data_mut();
        let findings = std::mem::take(findings).finish();
        Run {
            answer,
            staged: std::mem::take(staged),
            log: std::mem::take(log),
            findings,
            fuel,
            memory: *memory,
        }
    }
}

impl<T> Run<T> {
    /// An answer that no guest gave.
    pub fn free(answer: Result<T, Failure>) -> Self {
        Self { answer, staged: Vec::new(), log: Vec::new(), findings: Vec::new(), fuel: 0, memory: 0 }
    }

    pub fn checked<U>(self, check: impl FnOnce(T) -> Result<U, &'static str>) -> Run<U> {
        let Self { answer, staged, log, findings, fuel, memory } = self;
        Run {
            answer: answer.and_then(|answer| check(answer).map_err(Failure::new)),
            staged,
            log,
            findings,
            fuel,
            memory,
        }
    }
}

impl Failure {
    pub fn new(cause: impl ToString) -> Self {
        Self {
            cause: plain(cause.to_string(), REASON_BYTES),
            backtrace: None,
            needs_unrecorded_state: false,
            contradicts_triggers: false,
            out_of_fuel: false,
        }
    }

    pub(super) fn of(error: &wasmtime::Error, host: &Host) -> Self {
        let trap = error.downcast_ref::<Trap>();
        let cause = match (trap, error.root_cause().to_string()) {
            (Some(Trap::OutOfFuel), _) if host.is_serving => "it ran out of fuel".to_owned(),
            (Some(Trap::OutOfFuel), _) => {
                "it ran out of fuel; to give it more, raise the policy's `limits.configure_fuel`".to_owned()
            }
            (Some(Trap::StackOverflow), _) => "it overflowed its stack".to_owned(),
            // A log line may quote anything, so only an operator who asked for the log reads it.
            (Some(trap), _) => {
                match host.log.last().filter(|_| host.subject.explaining || !host.is_serving) {
                    Some(last_words) => format!("it trapped: {last_words}"),
                    None => format!("it trapped: {trap}"),
                }
            }
            (None, cause) => cause,
        };
        Self {
            backtrace: error
                .downcast_ref::<wasmtime::WasmBacktrace>()
                .filter(|_| host.subject.explaining)
                .map(ToString::to_string),
            needs_unrecorded_state: matches!(
                error.downcast_ref(),
                Some(Stopped::UnreadCounter | Stopped::UnaskedQuestion)
            ),
            out_of_fuel: trap == Some(&Trap::OutOfFuel),
            ..Self::new(cause)
        }
    }
}
