//! Holds, grants and denials: what they mean for a call that needs a person.
//!
//! A denial outranks the call's own approval, which outranks a grant. An approval is spent once.

mod grant;
mod hold;
#[cfg(test)]
mod tests;

use crate::Millis;
use crate::verdict::Ground;
pub use grant::{TimedGrant, describe_coverage};
pub use hold::{Binding, Hold, HoldState, Review, ReviewError};

/// What earlier decisions mean for one call. A hold that it carries by value must be stored before the call goes.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "it is matched at once, and never stored")]
pub enum ApprovalOutcome<'a> {
    Denied(&'a Hold),
    /// The call's own approval, now spent.
    Redeemed(Hold),
    Granted {
        grant: &'a str,
        /// The holds that waited for this very call, on which there is nothing left to decide.
        settled: Vec<Hold>,
    },
    Waiting(&'a Hold),
    /// Nobody has been asked yet.
    Unasked,
}

impl<'a> ApprovalOutcome<'a> {
    pub fn of(
        call: &Binding,
        grounds: &[Ground],
        holds: impl Iterator<Item = &'a Hold>,
        mut grants: impl Iterator<Item = (&'a str, &'a TimedGrant)>,
        now: Millis,
    ) -> Self {
        let related: Vec<&Hold> = holds.filter(|hold| hold.binding.asks_the_same_as(call)).collect();
        if let Some(denied) = related.iter().find(|hold| hold.is_standing_denial(now)) {
            return Self::Denied(denied);
        }
        let answering = || {
            related
                .iter()
                .filter(|hold| hold.binding.stands_for(call) && Ground::all_covered(grounds, &hold.grounds))
        };
        if let Some(spent) = answering().find_map(|hold| hold.redeem(now)) {
            return Self::Redeemed(spent);
        }
        if let Some((id, grant)) = grants.find(|(_, grant)| grant.covers(call, grounds, now)) {
            let own = related.iter().filter(|hold| hold.binding.stands_for(call));
            let settled = own.filter_map(|hold| hold.pass_under(id, grant, now)).collect();
            return Self::Granted { grant: id, settled };
        }
        answering()
            .find(|hold| hold.state(now) == HoldState::Pending)
            .map_or(Self::Unasked, |hold| Self::Waiting(hold))
    }

    pub fn lets_through(&self) -> bool {
        matches!(self, Self::Redeemed(_) | Self::Granted { .. })
    }
}
