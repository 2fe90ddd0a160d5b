//! A call that needs a person: what earlier decisions mean for it, and the wait for a new one.

use super::{Call, Caller, Continuation, Judgement, Pipeline};
use crate::base::clock::now;
use crate::engine::registry::Registry;
use crate::state::store::{HoldRequest, HoldStatus, StoreResult};
use callgate_core::approval::{Binding, Hold, HoldState};
use callgate_core::json::{Object, Shared};
use callgate_core::verdict::Answer;
use std::time::Duration;
use tokio::time::Instant;

/// How often a waiting caller hears that it is still held.
const HEARTBEAT: Duration = Duration::from_secs(5);

pub(super) enum Clearance {
    Approved,
    Waiting(String),
    Denied(Box<Hold>),
    Refused(Answer),
}

/// Whether the call would go ahead now. Nothing is spent.
pub(super) fn has_approval(pipeline: &Pipeline, call: &Call, judgement: &Judgement) -> bool {
    pipeline
        .store
        .state()
        .approval_outcome(&binding(call, judgement), &judgement.grounds, now())
        .lets_through()
}

pub(super) async fn seek_approval(
    pipeline: &Pipeline,
    registry: &Registry,
    call: &Call,
    judgement: &Judgement,
    continuation: &mut Continuation,
) -> StoreResult<Clearance> {
    let shown = match (&call.inputs, &call.metadata) {
        (None, None) => judgement.outgoing.raw(),
        (inputs, metadata) => &Object::new()
            .raw("arguments", judgement.outgoing.raw())
            .maybe("inputResponses", inputs.as_ref().map(Shared::raw))
            .maybe("_meta", metadata.as_ref().map(Shared::raw))
            .finish(),
    };
    let request = HoldRequest {
        binding: &binding(call, judgement),
        grounds: &judgement.grounds,
        owner: call.principal.owner.as_deref(),
        key: call.principal.key,
        skills: &judgement.skill_ids,
        arguments: shown,
        summarised: judgement.outgoing.value(),
        limits: &registry.config.limits,
        lifetime: registry.config.approval_lifetime.millis(),
    };
    Ok(match pipeline.store.hold_or_redeem(&request).await? {
        HoldStatus::Waiting(id) => Clearance::Waiting(id),
        HoldStatus::Granted(id) => {
            continuation.approval = Some(id);
            Clearance::Approved
        }
        HoldStatus::Redeemed(hold) => {
            continuation.take_approval(*hold, call, judgement);
            Clearance::Approved
        }
        HoldStatus::Denied(hold) => Clearance::Denied(hold),
        HoldStatus::KeyRevoked => Clearance::Refused(Answer::host_denial(super::route::KEY_ENDED)),
        HoldStatus::OverBudget(refusal) => Clearance::Refused(Answer::host_denial(refusal.to_string())),
        HoldStatus::TooMany => {
            Clearance::Refused(Answer::host_denial("this caller has too many calls waiting for approval"))
        }
    })
}

/// The answer for a call whose hold a reviewer denied, even if no policy would hold it any more.
pub(super) fn denial_of(pipeline: &Pipeline, id: &str) -> Option<Answer> {
    pipeline
        .store
        .state()
        .holds
        .get(id)
        .filter(|hold| hold.state(now()) == HoldState::Denied)
        .map(|hold| denial_by(hold))
}

/// Whether the hold stopped being pending before the deadline, and while its caller still waited.
pub(super) async fn wait_for_decision(
    pipeline: &Pipeline,
    id: &str,
    deadline: Instant,
    caller: &dyn Caller,
) -> bool {
    let mut changes = pipeline.store.changes();
    let mut heartbeat = tokio::time::interval(HEARTBEAT);
    while !caller.has_gone() {
        if pipeline.store.state().holds.get(id).is_none_or(|hold| hold.state(now()) != HoldState::Pending) {
            // The commit that ended the hold may also have closed the server, or revoked the key.
            pipeline.registry.catch_up_with(&pipeline.store.state()).await;
            return true;
        }
        tokio::select! {
            biased;
            () = tokio::time::sleep_until(deadline) => return false,
            () = pipeline.draining.cancelled() => return false,
            _ = changes.changed() => {}
            _ = heartbeat.tick() => caller.still_held(id),
        }
    }
    false
}

fn binding(call: &Call, judgement: &Judgement) -> Binding {
    Binding {
        principal: call.principal.name.clone(),
        tool: judgement.subject.tool.to_string(),
        definition: judgement.definition_digest(),
        arguments: call.digest(&call.arguments),
        outgoing: call.digest(&judgement.outgoing),
        project: call.project.as_ref().map(|project| project.display().to_string()),
        without_inputs: call.digest_without_inputs(),
    }
}

pub(super) fn denial_by(hold: &Hold) -> Answer {
    let note = hold.review.as_ref().and_then(|review| review.note.as_deref());
    Answer::host_denial(format!(
        "a reviewer denied {}{}",
        hold.id,
        note.map_or(String::new(), |note| format!(": {note}"))
    ))
}
