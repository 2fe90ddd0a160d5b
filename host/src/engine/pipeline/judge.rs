//! From a call to a verdict, with no side effects. Serving, testing and replay all run this.

use super::route::{Routed, route};
use super::{Call, Operation, Target};
use crate::engine::registry::{GoverningSkill, Policy, PolicySet, Registry};
use crate::engine::sandbox::{Failure, Readable, Run, Subject, standing_answers};
use crate::state::counters::{Readings, Staged};
use crate::state::journal::{Judged, Shadowed};
use crate::state::provenance::{Ledgers, Recall};
use callgate_core::Millis;
use callgate_core::digest::Digest;
use callgate_core::json::{self, RedactionError, Shared};
use callgate_core::labels::{Labelled, Profile};
use callgate_core::skill::{Mode, SkillId};
use callgate_core::text::plain;
use callgate_core::triggers::StandingAnswer;
use callgate_core::verdict::{Answer, Ground, PolicyFinding, Source, Tally, Verdict};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// What a judgement rests on beside the registry.
pub struct EvaluationContext {
    pub now: Millis,
    pub readings: Arc<Readings>,
    pub ledgers: Arc<Ledgers>,
    pub explaining: bool,
}

pub struct Judgement {
    pub subject: Arc<Subject>,
    pub answer: Answer,
    /// Every cause of a hold.
    pub grounds: Vec<Ground>,
    /// The arguments as they would be sent.
    pub outgoing: Shared,
    pub is_redacted: bool,
    pub judged: Vec<Judged>,
    pub shadow: Vec<Shadowed>,
    pub policy_failed: bool,
    pub staged: Vec<Staged>,
    pub staged_in_shadow: Vec<Vec<Staged>>,
    /// Each evaluation: all of them when explaining, and otherwise those that failed.
    pub traces: Vec<Trace>,
    /// The skills that govern a held call.
    pub(super) skill_ids: Vec<Arc<SkillId>>,
    /// The hold on which a reviewer refused it.
    pub(super) denied_hold: Option<String>,
    pub(super) routed: Option<Routed>,
    pub(super) is_unknown: bool,
}

pub struct Trace {
    pub policy: Arc<Policy>,
    /// It judged the redacted call.
    pub second_pass: bool,
    pub answer: Answer,
    pub failure: Option<Failure>,
    pub log: Vec<String>,
    pub fuel: u64,
    pub memory: usize,
}

pub async fn judge(registry: &Registry, call: &Call, evaluation: &EvaluationContext) -> Judgement {
    let subject = |tool, definition, skills, profile| {
        Arc::new(Subject {
            tool,
            principal: Arc::clone(&call.principal),
            session: call.session.clone(),
            time: evaluation.now,
            arguments: Readable::new(call.arguments.clone(), call.beside_arguments()),
            definition,
            skills,
            protected: Arc::clone(&registry.protected),
            readings: Arc::clone(&evaluation.readings),
            profile,
            recall: Arc::new(Recall::new(
                Arc::clone(&evaluation.ledgers),
                Arc::clone(&registry.servers) as _,
            )),
            explaining: evaluation.explaining,
            checks_triggers: evaluation.explaining,
            definition_read: AtomicBool::new(false),
            protected_read: AtomicBool::new(false),
        })
    };
    let routed = match route(registry, &call.principal, &call.target, evaluation.now) {
        Ok(routed) => routed,
        Err(misroute) => {
            let judgement = Judgement::new(
                subject(misroute.tool, None, Arc::default(), Profile::default()),
                Answer::host_denial(misroute.reason),
            );
            return Judgement { is_unknown: misroute.is_unknown, ..judgement };
        }
    };
    let server = routed.server.as_deref();
    let server_name = server.map(|server| &*server.name);
    let named: Vec<_> =
        call.skills.iter().filter_map(|name| registry.named_skill(name, server_name, &routed.tool)).collect();
    let skills: Vec<_> = registry.skills_of(server, &routed.tool).chain(&named).collect();
    let definition = routed.item.as_ref().map(|item| item.json.clone());
    let subject = subject(
        Arc::clone(&routed.tool),
        definition,
        skills.iter().map(|skill| Arc::clone(&skill.name)).collect(),
        profile_of(registry, call, &routed),
    );

    let is_tool = matches!(call.target, Target::Server { operation: Operation::CallTool, .. });
    if let Some((written, declared)) = routed
        .item
        .as_ref()
        .filter(|_| is_tool)
        .and_then(|item| item.declared().miscased(call.arguments.value()))
    {
        let reason =
            format!("the argument `{written}` differs from the declared `{declared}` only by letter case");
        return Judgement::new(subject, Answer::host_denial(plain(reason, 300)));
    }
    let in_mode = |mode: Mode| {
        skills.iter().filter(move |skill| skill.mode == mode).map(|skill| held_by(skill, registry))
    };
    if let Some(blocked) = in_mode(Mode::Block).next() {
        return Judgement::new(subject, blocked);
    }
    let mut judgement = judge_subject(&registry.policies, subject, in_mode(Mode::Quarantine).collect()).await;
    // The next call's walk then gets the same memory, which the processor still has at hand.
    Arc::get_mut(&mut judgement.subject).into_iter().for_each(|subject| subject.arguments.forget_walk());
    if judgement.answer.verdict == Verdict::PendingApproval {
        judgement.skill_ids = skills.iter().map(|skill| Arc::clone(&skill.id)).collect();
    }
    Judgement { routed: Some(routed), ..judgement }
}

fn profile_of(registry: &Registry, call: &Call, routed: &Routed) -> Profile {
    match (&call.target, &routed.server, &routed.item) {
        (Target::Server { operation: Operation::CallTool, .. }, Some(server), Some(item)) => {
            server.profile_of(item)
        }
        (Target::Server { operation, .. }, ..) => {
            Labelled::of_server_text(*operation == Operation::ReadResource).profile
        }
        _ => registry.profile_of(&routed.tool, Some(call.arguments.value())),
    }
}

/// The finding names the text that was scanned, so that no grant outlasts a change of it.
fn held_by(skill: &GoverningSkill, registry: &Registry) -> Answer {
    let (verdict, state) = match skill.mode {
        Mode::Block => (Verdict::Deny, "blocked"),
        Mode::Quarantine | Mode::Allow => (Verdict::PendingApproval, "quarantined"),
    };
    let id = registry.state.shown_skill_id(&skill.id);
    let reason = format!("skill {} is {state}; an operator can run `callgate skill review {id}`", skill.name);
    let version = skill.digest.map_or(String::new(), |digest| format!(", as of digest {}", digest.short(32)));
    let finding = PolicyFinding {
        id: format!("skill.{state}"),
        text: plain(format!("{} is {state}{version}", skill.id), 600),
    };
    Answer { findings: vec![finding], ..Answer::new(Source::Skill(id.into()), verdict, plain(reason, 600)) }
}

/// Asks the policies, redacts, asks them again, and then adds the host's own answers.
pub async fn judge_subject(policies: &PolicySet, subject: Arc<Subject>, floors: Vec<Answer>) -> Judgement {
    let mut judgement = Judgement::new(Arc::clone(&subject), Answer::host_denial(""));
    let screen = policies.screen(&subject.tool);
    let standing = standing_answers(&screen, &subject);
    let applying = |enforces: bool| {
        let subject = &subject;
        policies.iter().enumerate().filter(move |(_, policy)| {
            policy.enforces() == enforces && policy.judges(&subject.tool, &subject.principal)
        })
    };
    let mut tally = Tally::default();
    for (place, policy) in applying(true) {
        let (answer, mut staged) = judgement.ask(policy, standing[place], &subject, false).await;
        judgement.staged.append(&mut staged);
        judgement.count(policy, answer, &mut tally);
    }

    let redactions = std::mem::take(&mut tally.redactions);
    if !redactions.is_empty() && tally.verdict() != Verdict::Deny {
        let redacted =
            json::redact(subject.arguments.value.value(), &redactions).map_err(|error| error.to_string());
        match redacted.and_then(|redacted| {
            Ok((Shared::parse(&redacted.text).map_err(|error| error.to_string())?, redacted))
        }) {
            Err(cause) => tally.add(Answer::host_denial(cause)),
            Ok((outgoing, redacted)) => {
                let again = Arc::new(subject.with_arguments(outgoing.clone()));
                judgement.outgoing = outgoing;
                judgement.is_redacted = true;
                let standing = standing_answers(&screen, &again);
                for (place, policy) in applying(true) {
                    let (mut answer, _) = judgement.ask(policy, standing[place], &again, true).await;
                    if answer.verdict != Verdict::Deny
                        && !answer.redactions.iter().all(|cut| redacted.already_covers(cut))
                    {
                        answer.verdict = Verdict::Deny;
                        answer.reason = "redacting the call uncovered more text to redact".into();
                    }
                    judgement.count(policy, answer, &mut tally);
                }
                subject.inherit_reads(&again);
            }
        }
    }

    let enforced = tally.verdict();
    for (place, policy) in applying(false) {
        let (answer, staged) = judgement.ask(policy, standing[place], &subject, false).await;
        judgement.note_shadow(policy, answer, staged, enforced);
    }
    // A candidate that drops a tool changes its verdict without being asked.
    for policy in
        policies.iter().filter(|policy| policy.candidate && !policy.judges(&subject.tool, &subject.principal))
    {
        if judgement.judged.iter().any(|judged| judged.0 == policy.name) {
            judgement.note_shadow(
                policy,
                Answer::new(Source::Host, Verdict::Allow, "it does not judge this tool"),
                Vec::new(),
                enforced,
            );
        }
    }
    floors.into_iter().for_each(|floor| tally.add(floor));
    (judgement.answer, judgement.grounds) = tally.finish();
    judgement
}

impl Judgement {
    fn new(subject: Arc<Subject>, answer: Answer) -> Self {
        Self {
            outgoing: subject.arguments.value.clone(),
            subject,
            answer,
            grounds: Vec::new(),
            is_redacted: false,
            judged: Vec::new(),
            shadow: Vec::new(),
            policy_failed: false,
            staged: Vec::new(),
            staged_in_shadow: Vec::new(),
            traces: Vec::new(),
            skill_ids: Vec::new(),
            denied_hold: None,
            routed: None,
            is_unknown: false,
        }
    }

    /// The first policy that ran and did not do what its triggers say, and how.
    pub fn broken_triggers(&self) -> Option<(&str, &str)> {
        self.traces.iter().find_map(|trace| {
            let failure = trace.failure.as_ref().filter(|failure| failure.contradicts_triggers)?;
            Some((&*trace.policy.name, failure.cause.as_str()))
        })
    }

    /// Of the tool's approved definition.
    pub(super) fn definition_digest(&self) -> Option<Digest> {
        Some(self.routed.as_ref()?.item.as_ref()?.digest)
    }

    async fn ask(
        &mut self,
        policy: &Arc<Policy>,
        standing: Option<&StandingAnswer>,
        subject: &Arc<Subject>,
        second_pass: bool,
    ) -> (Answer, Vec<Staged>) {
        let mut run = policy.evaluate(subject, standing).await;
        let (answer, failure) = settle(policy, &mut run, &subject.arguments.value);
        self.policy_failed |= failure.is_some();
        if subject.explaining || failure.is_some() {
            let Run { log, fuel, memory, .. } = run;
            self.traces.push(Trace {
                policy: Arc::clone(policy),
                second_pass,
                answer: answer.clone(),
                failure,
                log,
                fuel,
                memory,
            });
        }
        (answer, run.staged)
    }

    fn count(&mut self, policy: &Policy, answer: Answer, tally: &mut Tally) {
        if answer.verdict == Verdict::Allow && policy.only_objects_to(&self.subject.tool) {
            return;
        }
        match self.judged.iter_mut().find(|judged| judged.0 == policy.name) {
            Some(Judged(.., strictest)) => *strictest = answer.verdict.max(*strictest),
            None => self.judged.push(Judged(Arc::clone(&policy.name), policy.revision, answer.verdict)),
        }
        tally.add(answer);
    }

    fn note_shadow(&mut self, policy: &Policy, answer: Answer, staged: Vec<Staged>, enforced: Verdict) {
        let others = self.judged.iter().filter(|judged| judged.0 != policy.name).map(|judged| judged.2);
        let verdict = others.fold(answer.verdict, Verdict::max);
        if answer.verdict.permits() && !staged.is_empty() {
            self.staged_in_shadow.push(staged);
        }
        if verdict != enforced {
            self.shadow.push(shadowed(policy, Answer { verdict, ..answer }));
        }
    }
}

pub(super) fn shadowed(policy: &Policy, Answer { verdict, reason, rule, .. }: Answer) -> Shadowed {
    let Policy { name, revision, candidate, .. } = policy;
    Shadowed { policy: Arc::clone(name), revision: *revision, candidate: *candidate, verdict, reason, rule }
}

/// Counts a run, checks its redactions against the text, and turns any failure into a denial.
pub(super) fn settle(policy: &Policy, run: &mut Run<Answer>, text: &Shared) -> (Answer, Option<Failure>) {
    policy.stats.evaluations.fetch_add(1, Relaxed);
    policy.stats.fuel.fetch_add(run.fuel, Relaxed);
    let taken = std::mem::replace(&mut run.answer, Ok(Answer::host_denial("")));
    let checked = taken.and_then(|answer| {
        if answer.redactions.is_empty() || answer.verdict == Verdict::Deny {
            return Ok(answer);
        }
        match json::redact(text.value(), &answer.redactions) {
            Ok(_) => Ok(answer),
            Err(error @ RedactionError::NotAString) => {
                Ok(Answer { verdict: Verdict::Deny, reason: error.to_string(), ..answer })
            }
            Err(error @ RedactionError::BadRange) => Err(Failure::new(error)),
        }
    });
    match checked {
        Ok(answer) if answer.reason.is_empty() && answer.verdict != Verdict::Allow => {
            (Answer { reason: format!("policy {} gave no reason", policy.name), ..answer }, None)
        }
        Ok(answer) => (answer, None),
        Err(failure) => {
            policy.stats.failures.fetch_add(1, Relaxed);
            let reason = format!("policy {} failed: {}", policy.name, failure.cause);
            (Answer::new(policy.source(), Verdict::Deny, reason), Some(failure))
        }
    }
}
