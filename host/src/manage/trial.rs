//! Judges a call with nothing at stake, and says how each policy came to its answer.

use super::{Control, Done, PolicyEdit, invalid, require};
use crate::base::clock::now;
use crate::base::config::PolicyMode;
use crate::engine::packs::trust::Trust;
use crate::engine::pipeline::{Call, Circumstances, Judgement, Target};
use crate::engine::registry::{Policy, Registry};
use crate::state::auth::Principal;
use crate::state::counters::Readings;
use crate::state::store::{PolicySpec, Role};
use callgate_core::json::Shared;
use callgate_core::verdict::{PolicyFinding, Source, Verdict};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Trial {
    pub tool: Option<String>,
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    pub arguments: Option<Shared>,
    pub principal: Option<String>,
    pub groups: Vec<String>,
    pub skill: Option<String>,
    pub session: Option<String>,
    /// In place of all the above: the id of a recorded event.
    pub event: Option<String>,
    /// Judge as if this policy were enforcing, with `with` applied, or else as its candidate.
    pub policy: Option<String>,
    pub with: Option<PolicyEdit>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    pub tool: String,
    pub verdict: Verdict,
    pub reason: String,
    pub policy: Option<Arc<str>>,
    pub rule: Option<String>,
    pub findings: Vec<PolicyFinding>,
    /// As they would be sent, if they were redacted.
    #[schemars(with = "Option<serde_json::Value>")]
    pub arguments: Option<Shared>,
    pub policies: Vec<PolicyAnswer>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PolicyAnswer {
    pub policy: Arc<str>,
    pub revision: u32,
    pub enforces: bool,
    /// It judged the call again after redaction.
    pub second_pass: bool,
    pub verdict: Verdict,
    pub reason: String,
    pub rule: Option<String>,
    pub log: Vec<String>,
    pub backtrace: Option<String>,
    pub fuel: u64,
    pub memory: usize,
}

impl From<Judgement> for Explanation {
    fn from(judgement: Judgement) -> Self {
        let answer = |trace: crate::engine::pipeline::Trace| PolicyAnswer {
            policy: Arc::clone(&trace.policy.name),
            revision: trace.policy.revision,
            enforces: trace.policy.enforces(),
            second_pass: trace.second_pass,
            verdict: trace.answer.verdict,
            reason: trace.answer.reason,
            rule: trace.answer.rule,
            log: trace.log,
            backtrace: trace.failure.and_then(|failure| failure.backtrace),
            fuel: trace.fuel,
            memory: trace.memory,
        };
        Self {
            tool: judgement.subject.tool.to_string(),
            verdict: judgement.answer.verdict,
            reason: judgement.answer.reason,
            policy: if let Source::Policy(name) = judgement.answer.source { Some(name) } else { None },
            rule: judgement.answer.rule,
            findings: judgement.answer.findings,
            arguments: judgement.is_redacted.then_some(judgement.outgoing),
            policies: judgement.traces.into_iter().map(answer).collect(),
        }
    }
}

impl Trial {
    pub fn call(&self, registry: &Registry) -> Done<Call> {
        let tool = self
            .tool
            .as_deref()
            .filter(|tool| (1..=600).contains(&tool.len()))
            .ok_or_else(|| invalid("name a `tool`, or an `event`"))?;
        let arguments = self.arguments.clone().unwrap_or_else(Shared::empty_object);
        if !arguments.value().is_object() {
            return Err(invalid("`arguments` must be a JSON object"));
        }
        let name = self.principal.as_deref().unwrap_or("agent");
        let mut principal = registry
            .keys
            .named(name)
            .map_or_else(|| Principal::named(name, Role::Agent), |known| Principal::clone(known));
        principal.groups.extend(self.groups.iter().cloned());
        let (session, skills) = (
            self.session.as_deref().map(Arc::from),
            self.skill.as_deref().map(Arc::from).into_iter().collect(),
        );
        Ok(Call {
            session,
            skills,
            ..Call::new(Arc::new(principal), Target::any_tool(registry, tool), arguments)
        })
    }
}

impl Control {
    /// Nothing is recorded, counted, held or sent.
    pub async fn test(&self, actor: &Principal, trial: Trial) -> Done<Explanation> {
        require(actor, Role::Developer)?;
        let policies = self.policies_with(actor, trial.policy.as_deref(), trial.with.clone()).await?;
        if let Some(id) = &trial.event {
            if trial.with.as_ref().is_some_and(|with| with.module.is_some()) {
                // A module of the caller's own could print the arguments, which events only summarise.
                require(actor, Role::Admin)?;
            }
            let replayed = self.replay_one(&policies, &self.stored_event(id).await?, true).await?;
            let (_, judgement) = replayed.map_err(|skip| {
                super::Error::Conflict(format!("that event cannot be judged again: {}", skip.cause()))
            })?;
            let summary = Shared::parse(crate::base::seal::summarise(judgement.outgoing.value()))
                .ok()
                .filter(|_| judgement.is_redacted);
            return Ok(Explanation { arguments: summary, ..judgement.into() });
        }
        let registry = Registry { policies, ..Registry::clone(&self.registry.get()) };
        let readings = Arc::new(Readings::new(Some(Arc::clone(&self.pipeline.counters)), Default::default()));
        let circumstances = Circumstances { now: now(), readings, explaining: true };
        Ok(self
            .pipeline
            .judge_on_true_counts(&registry, &trial.call(&registry)?, &circumstances)
            .await?
            .into())
    }

    /// The running policies, as copies with statistics of their own, and with one of them replaced.
    pub(super) async fn policies_with(
        &self,
        actor: &Principal,
        name: Option<&str>,
        edit: Option<PolicyEdit>,
    ) -> Done<Vec<Arc<Policy>>> {
        let registry = self.registry.get();
        let others = registry.policies.iter().filter(|policy| name != Some(&policy.name));
        let mut policies: Vec<_> = others
            .map(|own| {
                let (spec, guest) = (Arc::clone(&own.spec), Arc::clone(&own.guest));
                let copy = Policy::new(&own.name, own.revision, own.candidate, spec, guest);
                copy.distrusted.store(own.distrusted.load_full());
                copy
            })
            .collect();
        let Some(name) = name else {
            return edit.map_or(Ok(policies), |_| Err(invalid("`with` needs the name of a `policy`")));
        };
        let record = registry.state.policies.get(name).cloned().unwrap_or_default();
        let (revision, draft) = match (edit, record.revision(record.candidate.or(record.live))) {
            (Some(edit), _) => (0, self.edited(actor, name, &record, edit)?),
            (None, Some(stored)) => {
                (stored.number, super::modules::Draft::of(PolicySpec::clone(&stored.spec)))
            }
            (None, None) => return Err(super::not_found("live policy", name)),
        };
        let loaded = self.load(draft).await?;
        let spec = PolicySpec { mode: PolicyMode::Enforce, ..loaded.draft.spec };
        let objection = Trust { config: &registry.config, state: &registry.state }.objection(&spec);
        let tried = Policy::new(name, revision, false, Arc::new(spec), loaded.guest);
        tried.distrusted.store(objection.map(Arc::new));
        policies.push(tried);
        policies.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(policies)
    }
}
