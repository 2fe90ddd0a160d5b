//! Policies as the API shows them.

use super::{Control, Done, Page, Paging, require};
use crate::base::clock::timestamp;
use crate::base::config::PolicyMode;
use crate::engine::registry::Policy;
use crate::state::auth::Principal;
use crate::state::store::{PolicyRecord, PolicyRevision, PolicySpec, Role};
use schemars::JsonSchema;
use serde::Serialize;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Serialize, JsonSchema)]
pub struct PolicyView {
    pub id: String,
    pub name: String,
    /// What `If-Match` takes.
    pub version: String,
    /// The config file declares it.
    pub declared: bool,
    pub enabled: bool,
    /// The live revision, whose fields follow.
    pub revision: Option<u32>,
    #[serde(flatten)]
    pub spec: Option<Arc<PolicySpec>>,
    /// The name and version that the module gives itself.
    pub describes_itself_as: Option<String>,
    /// The revision that runs in shadow beside the live one.
    pub candidate: Option<u32>,
    pub candidate_spec: Option<Arc<PolicySpec>>,
    /// Another revision has gone live since the candidate was made, so it cannot be promoted.
    pub candidate_outdated: bool,
    pub revisions: Vec<RevisionView>,
    pub warnings: Vec<String>,
    /// Why it denies all that it would judge, such as a revoked key.
    pub distrusted: Option<String>,
    /// Since the live revision was loaded.
    pub evaluations: u64,
    pub failures: u64,
    pub mean_fuel: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct RevisionView {
    pub revision: u32,
    pub module: String,
    pub mode: PolicyMode,
    pub created_at: String,
    pub author: String,
}

impl Control {
    pub fn policies(&self, actor: &Principal, paging: &Paging) -> Done<Page<PolicyView>> {
        require(actor, Role::Member)?;
        paging.of(&*self.registry.get().state.policies, |name, record| self.policy_view(name, record))
    }

    pub fn policy(&self, actor: &Principal, name: &str) -> Done<PolicyView> {
        require(actor, Role::Member)?;
        Ok(self.policy_view(name, &*self.find_policy(name)?))
    }

    pub(super) fn policy_view(&self, name: &str, record: &PolicyRecord) -> PolicyView {
        let registry = self.registry.get();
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
}

pub(super) fn pack_warnings(pack: &crate::state::store::PackUse) -> impl Iterator<Item = String> {
    let has_passed =
        |time: &&String| crate::base::clock::parse_timestamp(time) < Some(crate::base::clock::now());
    let expired =
        pack.expires_at.as_ref().filter(has_passed).map(|time| format!("the pack expired at {time}"));
    pack.orphans.iter().cloned().chain(expired)
}
