//! What prompts, calls and results teach their caller's ledger.

use super::Pipeline;
use super::screening::Screening;
use crate::base::clock::now;
use crate::base::offload;
use crate::engine::registry::Registry;
use crate::engine::sandbox::Subject;
use crate::state::auth::Principal;
use crate::state::store::StoreResult;
use callgate_core::provenance::{Lesson, Teacher};

pub async fn learn_prompt(pipeline: &Pipeline, principal: &Principal, prompt: &str) -> StoreResult<()> {
    learn(pipeline, &pipeline.registry.get(), principal, prompt.len(), |teacher| teacher.of_prompt(prompt))
        .await
}

pub(super) async fn learn_call(
    pipeline: &Pipeline,
    registry: &Registry,
    subject: &Subject,
    is_approved: bool,
) -> StoreResult<()> {
    let approved = if is_approved { subject.recall.to_name() } else { Vec::new() };
    let arguments = subject.arguments.value.value();
    let lesson = |teacher: Teacher| teacher.of_call(&subject.tool, subject.profile, arguments, &approved);
    learn(pipeline, registry, &subject.principal, subject.arguments.size(), lesson).await
}

pub(super) async fn learn_result(
    pipeline: &Pipeline,
    registry: &Registry,
    subject: &Subject,
    screening: Screening,
) -> StoreResult<()> {
    let size = screening.pieces.text.len();
    let lesson = move |teacher: Teacher| {
        let Screening { pieces, secrets, flagged } = screening;
        let secrets: Vec<_> = secrets.into_iter().map(|secret| secret.range).collect();
        teacher.of_result(&subject.tool, subject.profile, &pieces, &secrets, flagged.is_some())
    };
    learn(pipeline, registry, &subject.principal, size, lesson).await
}

async fn learn(
    pipeline: &Pipeline,
    registry: &Registry,
    principal: &Principal,
    size: usize,
    lesson: impl FnOnce(Teacher) -> Lesson,
) -> StoreResult<()> {
    if !registry.policies.keeps_ledger {
        return Ok(());
    }
    let own = pipeline.ledgers.of(principal.person());
    let lesson = offload::if_large(size, || lesson(own.teacher(now(), &registry.config)));
    pipeline.ledgers.teach(&own, lesson, &registry.config).await
}
