//! Deciding held calls, and the timed grants that spare a reviewer the next ones.

use crate::api::approvals::{Decision, GrantView, HoldFilter, HoldView};
use crate::api::error::{ApiError, ApiResult, invalid, not_found};
use crate::api::paging::{Page, Paging};
use crate::base::clock::{now, timestamp};
use crate::base::config::Period;
use crate::manage::Context;
use crate::state::auth::Principal;
use crate::state::store::{AuditAction, Transaction};
use callgate_core::approval::{Hold, HoldState, Review, ReviewError, describe_coverage};
use callgate_core::json::Shared;
use callgate_core::skill::SkillId;
use callgate_core::skill::scan::Severity;
use callgate_core::text::plain;
use serde_json::json;

const LONGEST_GRANT: Period = Period::seconds(30 * 86_400);
/// A list leaves out larger arguments, which the hold's own record has.
const LISTED_ARGUMENT_BYTES: usize = 64 << 10;

/// Newest first.
pub async fn holds(context: &Context, filter: HoldFilter) -> ApiResult<Page<HoldView>> {
    let state = context.store.state();
    let now = now();
    let wanted =
        state.holds.values().filter(|hold| filter.state.is_none_or(|wanted| hold.state(now) == wanted));
    let sorted: std::collections::BTreeMap<_, _> =
        wanted.map(|hold| (format!("{:020}{}", u64::MAX - hold.created_at, hold.id), hold)).collect();
    let page = Paging { cursor: filter.cursor, limit: filter.limit }.of(sorted, |_, hold| hold)?;
    let mut items = Vec::new();
    for hold in page.items {
        items.push(hold_view(context, hold, LISTED_ARGUMENT_BYTES).await?);
    }
    Ok(Page { items, next: page.next })
}

pub async fn hold(context: &Context, id: &str) -> ApiResult<HoldView> {
    let hold = context.store.state().holds.get(id).cloned().ok_or_else(|| not_found("hold", id))?;
    hold_view(context, &hold, usize::MAX).await
}

pub async fn decide_hold(
    context: &Context,
    actor: &Principal,
    id: &str,
    approve: bool,
    decision: Decision,
) -> ApiResult<HoldView> {
    if decision.grant.is_some_and(|span| !approve || span > LONGEST_GRANT) {
        return Err(invalid("a grant goes with an approval, and lasts at most 30 days"));
    }
    let note = decision.note.map(|note| plain(note, 1000)).filter(|note| !note.is_empty());
    let decided = context.store.transact(|change| {
        let hold = change.holds.get(id).cloned().ok_or_else(|| not_found("hold", id))?;
        let review = Review { reviewer: actor.name.clone(), note: note.clone(), at: change.now };
        let as_person = Review { reviewer: actor.person().to_owned(), ..review.clone() };
        match hold.decide(approve, as_person).and_then(|_| hold.decide(approve, review)) {
            Ok(decided) => Ok((store_decision(change, &actor.name, decided, decision.grant), false)),
            Err(error @ ReviewError::OwnCall) => Err(ApiError::Forbidden(error.to_string())),
            Err(ReviewError::Settled(state)) => {
                check_repeat(&hold, state, approve, note.as_deref(), decision.grant)
                    .map(|()| (Hold::clone(&hold), true))
            }
        }
    });
    let (hold, already_decided) = decided.await?;
    Ok(HoldView { already_decided, ..hold_view(context, &hold, usize::MAX).await? })
}

pub fn grants(context: &Context, paging: &Paging) -> ApiResult<Page<GrantView>> {
    let state = context.store.state();
    paging.of(state.grants.iter().filter(|(_, grant)| grant.expires_at > now()), |id, grant| {
        GrantView::of(id, grant)
    })
}

pub async fn revoke_grant(context: &Context, actor: &Principal, id: &str) -> ApiResult<()> {
    let revoked = context.store.transact(|change| {
        if !change.revoke_grant(id) {
            return Err(not_found("grant", id));
        }
        change.audit(&actor.name, AuditAction::GrantRevoke, id, json!({}));
        Ok(())
    });
    revoked.await
}

async fn hold_view(context: &Context, hold: &Hold, most_bytes: usize) -> ApiResult<HoldView> {
    let arguments = match hold.large_bytes <= most_bytes {
        true => Some(context.store.held_arguments(hold).await?).filter(|text| text.len() <= most_bytes),
        false => None,
    };
    let state = context.store.state();
    let skills: Vec<SkillId> = hold.skills.iter().filter_map(|key| SkillId::from_key(key)).collect();
    let findings =
        skills.iter().filter_map(|id| state.skill(id)).flat_map(|record| &record.skill.assessment.findings);
    let grant = hold.grant.as_ref().and_then(|id| Some((id, state.grants.get(id)?)));
    Ok(HoldView {
        id: hold.id.clone(),
        state: hold.state(now()),
        principal: hold.binding.principal.clone(),
        owner: hold.owner.clone(),
        tool: hold.binding.tool.clone(),
        project: hold.binding.project.clone(),
        arguments: arguments.and_then(|text| Shared::parse(text).ok()),
        reason: hold.grounds.iter().map(|ground| ground.reason.as_str()).collect::<Vec<_>>().join("; "),
        grounds: hold.grounds.clone(),
        skills: skills.iter().map(|id| state.shown_skill_id(id)).collect(),
        findings: findings.filter(|finding| finding.severity > Severity::Info).take(50).cloned().collect(),
        created_at: timestamp(hold.created_at),
        expires_at: timestamp(hold.expires_at),
        reviewer: hold.review.as_ref().map(|review| review.reviewer.clone()),
        note: hold.review.as_ref().and_then(|review| review.note.clone()),
        grant_covers: describe_coverage(
            &hold.binding.principal,
            &hold.binding.tool,
            hold.binding.project.as_deref(),
            &hold.grounds,
        ),
        grant: grant
            .filter(|(_, grant)| grant.expires_at > now())
            .map(|(id, grant)| GrantView::of(id, grant)),
        already_decided: false,
    })
}

fn store_decision(change: &mut Transaction, actor: &str, mut hold: Hold, grant: Option<Period>) -> Hold {
    let binding = hold.binding.clone();
    let note = hold.review.as_ref().and_then(|review| review.note.as_ref());
    let detail = json!({ "principal": binding.principal, "tool": binding.tool, "arguments_digest": binding.outgoing, "note": note });
    let action = if hold.state(change.now) == HoldState::Denied {
        AuditAction::ApprovalDeny
    } else {
        AuditAction::ApprovalApprove
    };
    change.audit(actor, action, &hold.id, detail);
    if action == AuditAction::ApprovalApprove {
        crate::state::store::reach::note_approval(change, actor, &hold);
    }
    if let Some(span) = grant {
        let id = crate::base::seal::random_id("grant");
        let (tied, grant) = hold.with_grant(&id, actor, change.now + span.millis());
        let GrantView { principal, tool, covers, expires_at, .. } = GrantView::of(&id, &grant);
        let detail =
            json!({ "principal": principal, "tool": tool, "covers": covers, "expires_at": expires_at });
        change.audit(actor, AuditAction::GrantCreate, &id, detail);
        change.put(&id, grant);
        hold = tied;
    }
    change.put_hold(hold.clone());
    hold
}

/// Repeating a decision is no error, as long as nothing that was asked for is dropped.
fn check_repeat(
    hold: &Hold,
    state: HoldState,
    approve: bool,
    note: Option<&str>,
    grant: Option<Period>,
) -> ApiResult<()> {
    let Some(review) = hold.review.as_ref().filter(|_| state != HoldState::Expired) else {
        return Err(ApiError::Conflict(ReviewError::Settled(state).to_string()));
    };
    let dropped = if approve == (state == HoldState::Denied) {
        "the first decision stands"
    } else if grant.is_some() {
        "no grant was made now"
    } else if note.is_some_and(|note| Some(note) != review.note.as_deref()) {
        "this note was not kept"
    } else {
        return Ok(());
    };
    let done = if state == HoldState::Denied { "denied" } else { "approved" };
    Err(ApiError::Conflict(format!(
        "the hold is already {done}, by {} at {}; {dropped}",
        review.reviewer,
        timestamp(review.at)
    )))
}
