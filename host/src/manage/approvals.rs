//! Deciding held calls, and the timed grants that spare a reviewer the next ones.

use super::{Control, Done, Error, Page, Paging, invalid, not_found, require};
use crate::base::clock::{now, timestamp};
use crate::base::config::Span;
use crate::state::auth::Principal;
use crate::state::store::{Role, Transaction};
use callgate_core::approval::{Hold, HoldState, Review, ReviewError, TimedGrant, describe_coverage};
use callgate_core::json::Shared;
use callgate_core::skill::SkillId;
use callgate_core::skill::scan::{Finding, Severity};
use callgate_core::text::plain;
use callgate_core::verdict::Ground;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

const LONGEST_GRANT: Span = Span::seconds(30 * 86_400);
/// A list leaves out larger arguments, which the hold's own record has.
const LISTED_ARGUMENT_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct HoldView {
    pub id: String,
    pub state: HoldState,
    pub principal: String,
    pub owner: Option<String>,
    pub tool: String,
    /// The folder in which it acts, if an approval holds only there.
    pub project: Option<String>,
    /// As they would be sent. A list has null for those over 64 KiB.
    #[schemars(with = "serde_json::Value")]
    pub arguments: Option<Shared>,
    pub reason: String,
    /// Each rule and quarantine that holds the call.
    pub grounds: Vec<Ground>,
    pub skills: Vec<String>,
    pub findings: Vec<Finding>,
    pub created_at: String,
    pub expires_at: String,
    pub reviewer: Option<String>,
    pub note: Option<String>,
    /// What a grant that came with an approval of this call would let through.
    pub grant_covers: String,
    /// The grant that came with its approval or let it through, while that lasts.
    pub grant: Option<GrantView>,
    /// In the answer to a decision: the same one had been made before, so this one changed nothing.
    pub already_decided: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HoldFilter {
    pub state: Option<HoldState>,
    pub cursor: Option<String>,
    pub limit: Option<usize>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Decision {
    /// The caller reads it after a denial.
    pub note: Option<String>,
    /// With an approval: also let this caller use this tool, for this long, as far as `grant_covers` says.
    pub grant: Option<Span>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GrantView {
    pub id: String,
    pub principal: String,
    pub tool: String,
    pub grounds: Vec<Ground>,
    pub covers: String,
    pub granted_by: String,
    pub expires_at: String,
}

impl GrantView {
    fn of(id: &str, grant: &TimedGrant) -> Self {
        Self {
            id: id.to_owned(),
            principal: grant.principal.clone(),
            tool: grant.tool.clone(),
            grounds: grant.grounds.clone(),
            covers: describe_coverage(
                &grant.principal,
                &grant.tool,
                grant.project.as_deref(),
                &grant.grounds,
            ),
            granted_by: grant.granted_by.clone(),
            expires_at: timestamp(grant.expires_at),
        }
    }
}

impl Control {
    /// Newest first.
    pub async fn holds(&self, actor: &Principal, filter: HoldFilter) -> Done<Page<HoldView>> {
        require(actor, Role::Developer)?;
        let (state, now) = (self.store.state(), now());
        let wanted =
            state.holds.values().filter(|hold| filter.state.is_none_or(|wanted| hold.state(now) == wanted));
        let sorted: std::collections::BTreeMap<_, _> =
            wanted.map(|hold| (format!("{:020}{}", u64::MAX - hold.created_at, hold.id), hold)).collect();
        let page = Paging { cursor: filter.cursor, limit: filter.limit }.of(sorted, |_, hold| hold)?;
        let mut items = Vec::new();
        for hold in page.items {
            items.push(self.hold_view(hold, LISTED_ARGUMENT_BYTES).await?);
        }
        Ok(Page { items, next: page.next })
    }

    pub async fn hold(&self, actor: &Principal, id: &str) -> Done<HoldView> {
        require(actor, Role::Developer)?;
        let hold = self.store.state().holds.get(id).cloned().ok_or_else(|| not_found("hold", id))?;
        self.hold_view(&hold, usize::MAX).await
    }

    pub async fn decide_hold(
        &self,
        actor: &Principal,
        id: &str,
        approve: bool,
        decision: Decision,
    ) -> Done<HoldView> {
        require(actor, Role::Developer)?;
        if decision.grant.is_some_and(|span| !approve || span > LONGEST_GRANT) {
            return Err(invalid("a grant goes with an approval, and lasts at most 30 days"));
        }
        let note = decision.note.map(|note| plain(note, 1000)).filter(|note| !note.is_empty());
        let decided = self.store.transact(|change| {
            let hold = change.holds.get(id).cloned().ok_or_else(|| not_found("hold", id))?;
            let review = Review { reviewer: actor.name.clone(), note: note.clone(), at: change.now };
            let as_person = Review { reviewer: actor.person().to_owned(), ..review.clone() };
            match hold.decide(approve, as_person).and_then(|_| hold.decide(approve, review)) {
                Ok(decided) => Ok((store_decision(change, &actor.name, decided, decision.grant), false)),
                Err(error @ ReviewError::OwnCall) => Err(Error::Forbidden(error.to_string())),
                Err(ReviewError::Settled(state)) => {
                    check_repeat(&hold, state, approve, note.as_deref(), decision.grant)
                        .map(|()| (Hold::clone(&hold), true))
                }
            }
        });
        let (hold, already_decided) = decided.await?;
        Ok(HoldView { already_decided, ..self.hold_view(&hold, usize::MAX).await? })
    }

    pub fn grants(&self, actor: &Principal, paging: &Paging) -> Done<Page<GrantView>> {
        require(actor, Role::Developer)?;
        let state = self.store.state();
        paging.of(state.grants.iter().filter(|(_, grant)| grant.expires_at > now()), |id, grant| {
            GrantView::of(id, grant)
        })
    }

    pub async fn revoke_grant(&self, actor: &Principal, id: &str) -> Done<()> {
        require(actor, Role::Developer)?;
        let revoked = self.store.transact(|change| {
            if !change.revoke_grant(id) {
                return Err(not_found("grant", id));
            }
            change.audit(&actor.name, "grant.revoke", id, json!({}));
            Ok(())
        });
        revoked.await
    }

    async fn hold_view(&self, hold: &Hold, most_bytes: usize) -> Done<HoldView> {
        let arguments =
            Some(self.store.held_arguments(&hold.id).await?).filter(|text| text.len() <= most_bytes);
        let state = self.store.state();
        let skills: Vec<SkillId> = hold.skills.iter().filter_map(|key| SkillId::from_key(key)).collect();
        let findings = skills
            .iter()
            .filter_map(|id| state.skill(id))
            .flat_map(|record| &record.skill.assessment.findings);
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
            findings: findings
                .filter(|finding| finding.severity > Severity::Info)
                .take(50)
                .cloned()
                .collect(),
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
}

fn store_decision(change: &mut Transaction, actor: &str, mut hold: Hold, grant: Option<Span>) -> Hold {
    let binding = hold.binding.clone();
    let note = hold.review.as_ref().and_then(|review| review.note.as_ref());
    let detail = json!({ "principal": binding.principal, "tool": binding.tool, "arguments_digest": binding.outgoing, "note": note });
    let action =
        if hold.state(change.now) == HoldState::Denied { "approval.deny" } else { "approval.approve" };
    change.audit(actor, action, &hold.id, detail);
    if let Some(span) = grant {
        let id = crate::base::seal::random_id("grant");
        let (tied, grant) = hold.with_grant(&id, actor, change.now + span.millis());
        let GrantView { principal, tool, covers, expires_at, .. } = GrantView::of(&id, &grant);
        let detail =
            json!({ "principal": principal, "tool": tool, "covers": covers, "expires_at": expires_at });
        change.audit(actor, "grant.create", &id, detail);
        change.put(&id, grant);
        hold = tied;
    }
    change.put(&hold.id, hold.clone());
    hold
}

/// Repeating a decision is no error, as long as nothing that was asked for is dropped.
fn check_repeat(
    hold: &Hold,
    state: HoldState,
    approve: bool,
    note: Option<&str>,
    grant: Option<Span>,
) -> Done<()> {
    let Some(review) = hold.review.as_ref().filter(|_| state != HoldState::Expired) else {
        return Err(Error::Conflict(ReviewError::Settled(state).to_string()));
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
    Err(Error::Conflict(format!(
        "the hold is already {done}, by {} at {}; {dropped}",
        review.reviewer,
        timestamp(review.at)
    )))
}
