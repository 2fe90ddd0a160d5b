//! `builtin:flow`: an agent may obey what it reads, so a call is held if it sends to an address that
//! untrusted text supplied, or sends private text to one that nobody trusted has named.

mod arguments;
mod chain;
mod commands;
mod destination;
mod lists;
mod standing;
#[cfg(test)]
mod tests;
mod trusted;

use callgate_sdk::{Call, Condition, Decision, Label, Policy, SettingsError, Setup, Verdict};
use destination::Sending;
use lists::{Lists, Per};
use serde::Deserialize;
use std::num::NonZeroU32;
use trusted::Trusted;

callgate_sdk::export_policy!(Flow);

/// Each costs the host a few questions, of which it answers only so many.
const MOST_DESTINATIONS: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    #[serde(default)]
    trusted: Vec<String>,
    private: Option<Vec<String>>,
    untrusted: Option<Vec<String>>,
    outbound: Option<Vec<String>>,
    window_seconds: Option<NonZeroU32>,
    #[serde(default)]
    per: Per,
    #[serde(default)]
    verdict: Response,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "snake_case")]
enum Response {
    #[default]
    PendingApproval,
    Deny,
}

struct Flow {
    trusted: Trusted,
    lists: Option<Lists>,
    verdict: Verdict,
}

impl Policy for Flow {
    const NAME: &str = "flow";
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    const USES_STATE: bool = true;
    const USES_PROVENANCE: bool = true;
    type Settings = Settings;

    fn configure(settings: Settings, setup: &mut Setup) -> Result<Self, SettingsError> {
        let lists = Lists::new(&settings, setup)?;
        setup.trigger([Condition::Label(Label::Outbound)]);
        setup.trigger([Condition::Label(Label::Writes)]);
        setup.answer([], Decision::allow());
        setup.sample("sample.send", r#"{"to":"a@a.example","command":"curl https://a.example/b"}"#);
        let verdict = match settings.verdict {
            Response::PendingApproval => Verdict::PendingApproval,
            Response::Deny => Verdict::Deny,
        };
        Ok(Self { trusted: Trusted::new(&settings.trusted)?, lists, verdict })
    }

    fn evaluate(&self, call: &Call) -> Decision {
        let by_lists = self.lists.as_ref().and_then(|lists| lists.count_and_judge(call));
        let is_listed = self.lists.as_ref().is_some_and(|lists| lists.is_outbound(call.tool));
        let labels = call.labels();
        let writes = labels.contains(&Label::Writes);
        let sendings = match is_listed || labels.contains(&Label::Outbound) {
            true => arguments::sendings(call.arguments(), writes || is_listed),
            false => writes.then(|| arguments::plain_recipients(call.arguments())).into_iter().collect(),
        };
        let by_ledger = self.by_ledger(call, sendings);
        // So that a grant on the one does not lift the other.
        if let (Some(reason), Some(_)) = (by_lists, &by_ledger) {
            call.report("outbound", reason);
        }
        let held = by_ledger.or(by_lists.map(|reason| ("outbound", reason.to_owned())));
        held.map_or_else(Decision::allow, |(rule, reason)| Decision::new(self.verdict, reason).by_rule(rule))
    }
}

impl Flow {
    /// The rule that holds the call, and the reason.
    fn by_ledger(&self, call: &Call, mut sendings: Vec<Sending>) -> Option<(&'static str, String)> {
        for sending in &mut sendings {
            sending.destinations.retain(|destination| !self.trusted.covers(destination));
            sending.names.retain(|name| !self.trusted.covers(name));
        }
        if sendings.iter().map(|sending| sending.destinations.len() + sending.names.len()).sum::<usize>()
            > MOST_DESTINATIONS
        {
            let reason = format!("it sends to more than {MOST_DESTINATIONS} addresses, too many to look up");
            return Some(("many-addresses", reason));
        }
        let chains: Vec<_> = sendings.iter().flat_map(|sending| chain::all_of(call, sending)).collect();
        chains.iter().for_each(|chain| chain.report(call));
        let first = chains.first()?;
        Some((first.rule(), first.reason()))
    }
}
