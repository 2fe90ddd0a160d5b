//! Policies as the API shows them.

use crate::api::error::ApiResult;
use crate::api::paging::{Page, Paging};
use crate::api::policies::{PolicyView, RevisionView};
use crate::base::clock::timestamp;
use crate::engine::registry::Policy;
use crate::manage::{Context, policies};
use crate::state::store::{PolicyRecord, PolicyRevision};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub fn policies(context: &Context, paging: &Paging) -> ApiResult<Page<PolicyView>> {
    paging.of(&*context.registry.get().state.policies, |name, record| policy_view(context, name, record))
}

pub fn policy(context: &Context, name: &str) -> ApiResult<PolicyView> {
    Ok(policy_view(context, name, &*policies::find_policy(context, name)?))
}

pub(crate) fn policy_view(context: &Context, name: &str, record: &PolicyRecord) -> PolicyView {
    let registry = context.registry.get();
    let live = registry.policies.iter().find(|policy| *policy.name == *name && !policy.candidate);
    let stat = |pick: fn(&Policy) -> u64| live.map_or(0, |policy| pick(policy));
    let evaluations = stat(|policy| policy.stats.evaluations.load(Relaxed));
    let view = |PolicyRevision { number, spec, created_at, author, .. }: &PolicyRevision| RevisionView {
        revision: *number,
        module: spec.module.clone(),
        mode: spec.mode,
        created_at: timestamp(*created_at),
        author: author.clone(),
    };
    let described = live.map(|policy| &policy.guest.described);
    PolicyView {
        id: name.to_owned(),
        name: name.to_owned(),
        version: record.stamp.version(),
        declared: record.declared,
        enabled: record.live.is_some(),
        revision: record.live,
        spec: record.revision(record.live).map(|live| Arc::clone(&live.spec)),
        describes_itself_as: described.map(|own| {
            callgate_core::text::plain(format!("{} {}", own.manifest.name, own.manifest.version), 100)
        }),
        candidate: record.candidate,
        candidate_spec: record.revision(record.candidate).map(|candidate| Arc::clone(&candidate.spec)),
        candidate_outdated: record.has_outdated_candidate(),
        revisions: record.revisions.iter().rev().map(view).collect(),
        warnings: described
            .iter()
            .flat_map(|own| &own.interest.warnings)
            .map(|warning| warning.message.clone())
            .chain(live.and_then(|policy| policy.spec.pack.as_ref()).into_iter().flat_map(pack_warnings))
            .collect(),
        distrusted: live.and_then(|policy| policy.distrusted.load().as_deref().cloned()),
        evaluations,
        failures: stat(|policy| policy.stats.failures.load(Relaxed)),
        mean_fuel: stat(|policy| policy.stats.fuel.load(Relaxed)) / evaluations.max(1),
    }
}

pub(crate) fn pack_warnings(pack: &crate::state::store::PackUse) -> impl Iterator<Item = String> {
    let has_passed =
        |time: &&String| crate::base::clock::parse_timestamp(time) < Some(crate::base::clock::now());
    let expired =
        pack.expires_at.as_ref().filter(has_passed).map(|time| format!("the pack expired at {time}"));
    pack.orphans.iter().cloned().chain(expired)
}
