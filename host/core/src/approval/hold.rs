//! A held call, and the only ways in which its state can change.

use super::TimedGrant;
use crate::Millis;
use crate::digest::Digest;
use crate::verdict::Ground;
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum HoldState {
    Pending,
    Approved,
    Denied,
    Redeemed,
    Expired,
}

impl HoldState {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// What makes two calls the same call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Binding {
    pub principal: String,
    pub tool: String,
    /// The digest of the tool's approved definition.
    pub definition: Option<Digest>,
    /// The canonical digests of what the caller sent, and of what would go out.
    pub arguments: Digest,
    pub outgoing: Digest,
    /// Where it acts, if the same arguments would do something else in another folder.
    #[serde(default)]
    pub project: Option<String>,
    /// For a call with input responses, what `arguments` would be without them.
    #[serde(default)]
    pub without_inputs: Option<Digest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hold {
    pub id: String,
    pub binding: Binding,
    /// The person behind the calling key.
    pub owner: Option<String>,
    pub grounds: Vec<Ground>,
    /// The keys of the skills that govern the call.
    pub skills: Vec<String>,
    pub created_at: Millis,
    pub expires_at: Millis,
    pub review: Option<Review>,
    /// The grant that came with its approval, or that let its call through.
    #[serde(default)]
    pub grant: Option<String>,
    /// The size of its arguments, while they are too large to keep once it is settled.
    #[serde(default)]
    pub large_bytes: usize,
    state: HoldState,
}

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Review {
    pub reviewer: String,
    pub note: Option<String>,
    pub at: Millis,
}

#[derive(Debug, thiserror::Error, PartialEq)]
pub enum ReviewError {
    #[error("the hold is already {}", .0.name())]
    Settled(HoldState),
    #[error("nobody may approve a call made with their own identity or key")]
    OwnCall,
}

impl Binding {
    /// Whether a person who refused this call has refused the other, in any project and with any added answers.
    pub(super) fn asks_the_same_as(&self, other: &Self) -> bool {
        let has_same_arguments = self.arguments == other.arguments
            || self.outgoing == other.outgoing
            || Some(self.arguments) == other.without_inputs;
        self.principal == other.principal && self.tool == other.tool && has_same_arguments
    }

    /// Whether an approval of this call is one of the other.
    pub(super) fn stands_for(&self, other: &Self) -> bool {
        self.principal == other.principal
            && self.tool == other.tool
            && self.definition == other.definition
            && self.arguments == other.arguments
            && self.outgoing == other.outgoing
            && other.is_within(self.project.as_deref())
    }

    /// A decision that names no project holds in all of them.
    pub(super) fn is_within(&self, project: Option<&str>) -> bool {
        project.is_none() || project == self.project.as_deref()
    }
}

impl Hold {
    pub fn new(id: String, binding: Binding, grounds: Vec<Ground>, now: Millis, lifetime: Millis) -> Self {
        let created_at = now;
        let expires_at = now.saturating_add(lifetime);
        Self {
            id,
            binding,
            owner: None,
            grounds,
            skills: Vec::new(),
            created_at,
            expires_at,
            review: None,
            grant: None,
            large_bytes: 0,
            state: HoldState::Pending,
        }
    }

    pub fn state(&self, now: Millis) -> HoldState {
        match self.state {
            HoldState::Pending | HoldState::Approved if now >= self.expires_at => HoldState::Expired,
            state => state,
        }
    }

    pub fn is_standing_denial(&self, now: Millis) -> bool {
        self.state == HoldState::Denied && now < self.expires_at
    }

    /// Records the first decision.
    pub fn decide(&self, approve: bool, review: Review) -> Result<Self, ReviewError> {
        let is_own =
            review.reviewer == self.binding.principal || Some(&review.reviewer) == self.owner.as_ref();
        match self.state(review.at) {
            HoldState::Pending if approve && is_own => Err(ReviewError::OwnCall),
            HoldState::Pending => Ok(Self {
                state: if approve { HoldState::Approved } else { HoldState::Denied },
                // A decision lasts as long as the wait for it could have.
                expires_at: review.at.saturating_add(self.expires_at - self.created_at),
                review: Some(review),
                ..self.clone()
            }),
            state => Err(ReviewError::Settled(state)),
        }
    }

    /// Makes a grant of an approval. The approval is then part of it, and does not outlast it.
    pub fn with_grant(self, id: &str, granted_by: &str, until: Millis) -> (Self, TimedGrant) {
        let grant = TimedGrant::of(&self, granted_by, until);
        (Self { grant: Some(id.to_owned()), expires_at: self.expires_at.min(until), ..self }, grant)
    }

    /// Settles a waiting hold whose call a grant lets through, so that it cannot be approved a second time.
    pub(super) fn pass_under(&self, id: &str, grant: &TimedGrant, now: Millis) -> Option<Self> {
        (self.state(now) == HoldState::Pending).then(|| Self {
            state: HoldState::Redeemed,
            review: Some(Review { reviewer: grant.granted_by.clone(), note: None, at: now }),
            grant: Some(id.to_owned()),
            ..self.clone()
        })
    }

    /// Spends the approval, if there is one to spend.
    pub(super) fn redeem(&self, now: Millis) -> Option<Self> {
        (self.state(now) == HoldState::Approved).then(|| Self { state: HoldState::Redeemed, ..self.clone() })
    }

    /// Ends a hold that could still let its call through.
    pub fn void(&self) -> Option<Self> {
        matches!(self.state, HoldState::Pending | HoldState::Approved)
            .then(|| Self { state: HoldState::Expired, ..self.clone() })
    }
}
