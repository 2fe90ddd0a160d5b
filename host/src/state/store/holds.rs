//! The transactions of a held call.

use super::{State, Store, StoreResult, Transaction};
use crate::base::budget::OverBudget;
use crate::base::config::{Limits, Topic};
use crate::base::seal;
use callgate_core::Millis;
use callgate_core::approval::{ApprovalOutcome, Binding, Hold, HoldState, TimedGrant};
use callgate_core::digest::Digest;
use callgate_core::skill::SkillId;
use callgate_core::verdict::{Ground, Source};
use std::sync::Arc;

const MOST_PENDING: usize = 100;
const MOST_PER_PRINCIPAL: usize = 1000;
/// A settled hold keeps only a summary of larger arguments.
const KEPT_BYTES: usize = 16 << 10;
/// How long a hold stays on view after it can no longer matter.
const KEPT: Millis = 24 * 3600 * 1000;

pub struct HoldRequest<'a> {
    pub binding: &'a Binding,
    pub grounds: &'a [Ground],
    pub owner: Option<&'a str>,
    /// The hash of the key that the caller came with.
    pub key: Option<Digest>,
    pub skills: &'a [Arc<SkillId>],
    /// JSON text, as it would be sent.
    pub arguments: &'a str,
    /// What is kept in short in place of large arguments.
    pub summarised: callgate_core::json::Value<'a>,
    pub lifetime: Millis,
    pub limits: &'a Limits,
}

pub enum HoldStatus {
    Waiting(String),
    /// The approval has just been spent, durably, by this caller alone.
    Redeemed(Box<Hold>),
    Granted(String),
    Denied(Box<Hold>),
    TooMany,
    OverBudget(OverBudget),
    KeyRevoked,
}

impl State {
    pub fn approval_outcome(&self, call: &Binding, grounds: &[Ground], now: Millis) -> ApprovalOutcome<'_> {
        let holds = self.holds.values().map(|hold| &**hold);
        let grants = self.grants.iter().map(|(id, grant)| (id.as_str(), &**grant));
        ApprovalOutcome::of(call, grounds, holds, grants, now)
    }
}

impl Store {
    /// Applies the decisions that stand for this call, or makes a hold that asks for one.
    pub async fn hold_or_redeem(self: &Arc<Self>, request: &HoldRequest<'_>) -> StoreResult<HoldStatus> {
        // Most calls under a grant change nothing, and so need not wait for the writer.
        if let ApprovalOutcome::Granted { grant, settled } =
            self.state().approval_outcome(request.binding, request.grounds, crate::base::clock::now())
            && settled.is_empty()
            && self.shared().is_none()
        {
            return Ok(HoldStatus::Granted(grant.to_owned()));
        }
        self.transact(|change| {
            let state = State::clone(change);
            // A revocation ends the wait before the registry shows it, and a new hold would pass to the key's successor.
            let stored_key =
                state.keys.get(&request.binding.principal).filter(|key| !key.revoked).map(|key| key.hash);
            if request.key.is_some() && request.key != stored_key {
                return Ok(HoldStatus::KeyRevoked);
            }
            Ok(match state.approval_outcome(request.binding, request.grounds, change.now) {
                ApprovalOutcome::Denied(hold) => HoldStatus::Denied(Box::new(hold.clone())),
                ApprovalOutcome::Redeemed(spent) => {
                    change.put_hold(spent.clone());
                    HoldStatus::Redeemed(Box::new(spent))
                }
                ApprovalOutcome::Granted { grant, settled } => {
                    settled.into_iter().for_each(|hold| change.put_hold(hold));
                    HoldStatus::Granted(grant.to_owned())
                }
                ApprovalOutcome::Waiting(hold) => HoldStatus::Waiting(hold.id.clone()),
                ApprovalOutcome::Unasked => open_hold(change, request),
            })
        })
        .await
    }

    /// What the reviewer sees: the arguments as they would be sent, or else their summary.
    pub async fn held_arguments(&self, hold: &Hold) -> StoreResult<String> {
        let whole = large_blob_id(&hold.id);
        // It may have been settled since it was read.
        let (id, sealed) = match self.backend.blob(&whole).await? {
            Some(sealed) => (whole, sealed),
            None => (blob_id(&hold.id), self.blob(&blob_id(&hold.id)).await?),
        };
        let opened = self.key.open(&id, &sealed).ok().and_then(|text| String::from_utf8(text).ok());
        opened.ok_or_else(|| super::StoreError::Damaged(format!("the arguments of {} do not open", hold.id)))
    }
}

impl Transaction {
    /// A hold that can no longer let its call through gives up the space of large arguments.
    pub fn put_hold(&mut self, mut hold: Hold) {
        if hold.large_bytes > 0 && !is_open(&hold, self.now) {
            self.delete_blob(large_blob_id(&hold.id));
            hold.large_bytes = 0;
        }
        self.put(&hold.id.clone(), hold);
    }

    pub fn forget_expired(&mut self) {
        let now = self.now;
        let lapsed = self.holds.values().filter(|hold| hold.large_bytes > 0 && !is_open(hold, now));
        lapsed
            .map(|hold| Hold::clone(hold))
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|hold| self.put_hold(hold));
        for id in self.delete_where(|hold: &Hold| hold.expires_at.saturating_add(KEPT) < now) {
            self.delete_blob(blob_id(&id));
        }
        self.delete_where(|grant: &TimedGrant| grant.expires_at <= now);
        self.delete_where(|session: &super::SessionRecord| session.expires_at <= now);
    }

    pub fn void_approvals_of_server(&mut self, name: &str) {
        self.void_approvals(|_, tool| tool.split_once('.').is_some_and(|(server, _)| server == name));
    }

    /// Ends what was decided about a skill's earlier quarantine.
    pub fn void_approvals_of_skill(&mut self, id: &SkillId) {
        let key = id.key();
        let sources = [Source::Skill(self.shown_skill_id(id).into()), Source::Skill(key.into())];
        let rests_on_it = |grounds: &[Ground]| grounds.iter().any(|ground| sources.contains(&ground.source));
        self.void_holds(|hold| hold.review.is_some() && rests_on_it(&hold.grounds));
        self.delete_where(|grant: &TimedGrant| rests_on_it(&grant.grounds));
    }

    /// Ends every hold and grant of the principals and tools that `picks` names, whatever was decided.
    pub fn void_approvals(&mut self, picks: impl Fn(&str, &str) -> bool) {
        self.void_holds(|hold| picks(&hold.binding.principal, &hold.binding.tool));
        self.delete_where(|grant: &TimedGrant| picks(&grant.principal, &grant.tool));
    }

    /// Ends a grant, and the approval that it came with. False if there is no such grant.
    pub fn revoke_grant(&mut self, id: &str) -> bool {
        self.void_holds(|hold| hold.grant.as_deref() == Some(id));
        self.delete::<TimedGrant>(id).is_some()
    }

    fn void_holds(&mut self, picks: impl Fn(&Hold) -> bool) {
        let voided: Vec<Hold> =
            self.holds.values().filter(|hold| picks(hold)).filter_map(|hold| hold.void()).collect();
        voided.into_iter().for_each(|hold| self.put_hold(hold));
    }
}

fn open_hold(change: &mut Transaction, request: &HoldRequest) -> HoldStatus {
    let now = change.now;
    let own: Vec<_> = change
        .holds
        .values()
        .filter(|hold| hold.binding.principal == request.binding.principal)
        .cloned()
        .collect();
    if own.iter().filter(|hold| hold.state(now) == HoldState::Pending).count() >= MOST_PENDING {
        return HoldStatus::TooMany;
    }
    let large_bytes = Some(request.arguments.len()).filter(|size| *size > KEPT_BYTES).unwrap_or(0);
    let of_caller: usize = own.iter().map(|hold| hold.large_bytes).sum();
    let of_all: usize = change.holds.values().map(|hold| hold.large_bytes).sum();
    let most = request.limits.held.0;
    // A share always fits one call.
    let is_over_share = of_caller > 0 && of_caller + large_bytes > Limits::share_of(most);
    if large_bytes > 0 && (is_over_share || of_all > 0 && of_all + large_bytes > most) {
        return HoldStatus::OverBudget(OverBudget { name: "held arguments", key: "limits.held" });
    }
    let settled = own.iter().filter(|hold| !is_open(hold, now));
    // Denials go last, or a caller could push one out with many other calls.
    if let Some(oldest) = settled
        .min_by_key(|hold| (hold.is_standing_denial(now), hold.created_at))
        .filter(|_| own.len() >= MOST_PER_PRINCIPAL)
    {
        change.delete::<Hold>(&oldest.id);
        change.delete_blob(blob_id(&oldest.id));
        change.delete_blob(large_blob_id(&oldest.id));
    }
    let id = seal::random_id("hold");
    let mut hold =
        Hold::new(id.clone(), request.binding.clone(), request.grounds.to_vec(), now, request.lifetime);
    hold.owner = request.owner.map(str::to_owned);
    hold.skills = request.skills.iter().map(|skill| skill.key()).collect();
    hold.large_bytes = large_bytes;
    let mut keep =
        |blob: String, text: &str| change.put_blob(blob.clone(), change.key.seal(&blob, text.as_bytes()));
    if large_bytes > 0 {
        keep(large_blob_id(&id), request.arguments);
        keep(blob_id(&id), &seal::summarise(request.summarised));
    } else {
        keep(blob_id(&id), request.arguments);
    }
    change.put(&id, hold);
    let Binding { principal, tool, .. } = request.binding;
    let reasons: Vec<_> = request.grounds.iter().map(|ground| ground.reason.as_str()).collect();
    let text = format!("A call by {principal} to {tool} waits for approval: {}", reasons.join("; "));
    change.announce(Topic::Hold, &id, &text, serde_json::json!({ "principal": principal, "tool": tool }));
    HoldStatus::Waiting(id)
}

fn blob_id(hold: &str) -> String {
    format!("hold/{hold}")
}

fn large_blob_id(hold: &str) -> String {
    format!("hold/{hold}/large")
}

fn is_open(hold: &Hold, now: Millis) -> bool {
    matches!(hold.state(now), HoldState::Pending | HoldState::Approved)
}
