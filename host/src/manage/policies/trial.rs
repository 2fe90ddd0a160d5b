//! Judges a call with nothing at stake, and says how each policy came to its answer.

use crate::api::error::{ApiError, ApiResult, invalid, require};
use crate::api::policies::PolicyEdit;
use crate::api::trials::{Explanation, Trial};
use crate::base::config::PolicyMode;
use crate::engine::packs::trust::Trust;
use crate::engine::pipeline::{Call, EvaluationContext, Target};
use crate::engine::registry::{Policy, Registry};
use crate::manage::activity::events;
use crate::manage::policies::{replay, revisions};
use crate::manage::{Context, policies};
use crate::state::auth::Principal;
use crate::state::counters::Readings;
use crate::state::store::{PolicySpec, Role};
use callgate_core::json::Shared;
use std::sync::Arc;

impl Trial {
    pub fn call(&self, registry: &Registry) -> ApiResult<Call> {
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
        let session = self.session.as_deref().map(Arc::from);
        let skills = self.skill.as_deref().map(Arc::from).into_iter().collect();
        Ok(Call {
            session,
            skills,
            ..Call::new(Arc::new(principal), Target::any_tool(registry, tool), arguments)
        })
    }
}

/// Nothing is recorded, counted, held or sent.
pub async fn test(context: &Context, actor: &Principal, trial: Trial) -> ApiResult<Explanation> {
    let policies = policies_with(context, actor, trial.policy.as_deref(), trial.with.clone()).await?.into();
    if let Some(id) = &trial.event {
        if trial.with.as_ref().is_some_and(|with| with.module.is_some()) {
            // A module of the caller's own could print the arguments, which events only summarise.
            require(actor, Role::Admin)?;
        }
        let replayed =
            replay::replay_one(context, &policies, &events::stored_event(context, id).await?, true).await?;
        let (_, judgement) = replayed.map_err(|skip| {
            ApiError::Conflict(format!("that event cannot be judged again: {}", skip.cause()))
        })?;
        let summary = Shared::parse(crate::base::seal::summarise(judgement.outgoing.value()))
            .ok()
            .filter(|_| judgement.is_redacted);
        return Ok(Explanation { arguments: summary, ..judgement.into() });
    }
    let registry = Registry { policies: Arc::new(policies), ..Registry::clone(&context.registry.get()) };
    let readings = Readings::new(Some(Arc::clone(&context.pipeline.counters)), Default::default());
    let evaluation = EvaluationContext { explaining: true, ..context.pipeline.evaluation(readings) };
    Ok(crate::engine::pipeline::judge_on_true_counts(
        &context.pipeline,
        &registry,
        &trial.call(&registry)?,
        &evaluation,
    )
    .await?
    .into())
}

/// The running policies, as copies with statistics of their own, and with one of them replaced.
pub(crate) async fn policies_with(
    context: &Context,
    actor: &Principal,
    name: Option<&str>,
    edit: Option<PolicyEdit>,
) -> ApiResult<Vec<Arc<Policy>>> {
    let registry = context.registry.get();
    let others = registry.policies.iter().filter(|policy| name != Some(&policy.name));
    let mut policies: Vec<_> = others
        .map(|own| {
            let spec = Arc::clone(&own.spec);
            let guest = Arc::clone(&own.guest);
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
        (Some(edit), _) => (0, policies::edited(context, actor, name, &record, edit)?),
        (None, Some(stored)) => (stored.number, super::modules::Draft::of(PolicySpec::clone(&stored.spec))),
        (None, None) => return Err(super::not_found("live policy", name)),
    };
    let loaded = revisions::load(context, draft).await?;
    let spec = PolicySpec { mode: PolicyMode::Enforce, ..loaded.draft.spec };
    let objection = Trust { config: &registry.config, state: &registry.state }.objection(&spec);
    let tried = Policy::new(name, revision, false, Arc::new(spec), loaded.guest);
    tried.distrusted.store(objection.map(Arc::new));
    policies.push(tried);
    policies.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(policies)
}
