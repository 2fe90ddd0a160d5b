//! Loads a revision of a policy, stores it, and switches to it in one step.

use crate::api::error::{ApiError, ApiResult};
use crate::api::policies::PolicyView;
use crate::api::precondition::Precondition;
use crate::base::config::ConfigError;
use crate::engine::packs::trust::Trust;
use crate::engine::registry::Policy;
use crate::engine::sandbox::{Guest, Sandbox};
use crate::manage::policies::modules::Draft;
use crate::manage::policies::{modules, views};
use crate::manage::{Context, policies};
use crate::state::auth::Principal;
use crate::state::store::{
    AuditAction, PackHistory, PolicyRecord, PolicyRevision, PolicySpec, State, Transaction,
};
use parking_lot::Mutex;
use serde_json::json;
use std::collections::BTreeSet;
use std::sync::Arc;

const KEPT_REVISIONS: usize = 20;
const MOST_POLICIES: usize = 48;

/// A draft that has loaded.
pub(crate) struct Loaded {
    pub draft: Draft,
    pub guest: Arc<Guest>,
}

/// The revisions that are compiled and ready in this process.
pub struct Loader {
    pub sandbox: Sandbox,
    /// Policy changes take turns, from compiling to publishing.
    pub turn: tokio::sync::Mutex<()>,
    /// Why an enforcing revision that another replica made live does not load here.
    pub failure: Mutex<Option<String>>,
    loaded: Mutex<Vec<Arc<Policy>>>,
}

impl Loader {
    pub fn new(sandbox: Sandbox) -> Self {
        Self { sandbox, turn: Default::default(), failure: Mutex::default(), loaded: Mutex::default() }
    }

    pub fn find(&self, name: &str, revision: &PolicyRevision, candidate: bool) -> Option<Arc<Policy>> {
        self.loaded.lock().iter().find(|policy| policy.is(name, revision, candidate)).cloned()
    }

    /// Holds a guest ready, so that the registry has it the moment that its revision is committed.
    pub fn keep(&self, name: &str, revision: &PolicyRevision, candidate: bool, guest: &Arc<Guest>) {
        if self.find(name, revision, candidate).is_none() {
            let policy =
                Policy::new(name, revision.number, candidate, Arc::clone(&revision.spec), Arc::clone(guest));
            self.loaded.lock().push(policy);
        }
    }

    pub fn drop_unused(&self, state: &State) {
        let running = state.running_revisions();
        self.loaded.lock().retain(|policy| {
            running.iter().any(|(name, revision, candidate)| policy.is(name, revision, *candidate))
        });
        // Loading passes megabytes through the allocator, which would otherwise keep them.
        crate::base::footprint::release_all();
    }
}

/// The right to change a policy, as it stood when its checks began.
pub(crate) struct Turn<'a> {
    name: &'a str,
    based_on: &'a Precondition,
    seen: Option<Arc<PolicyRecord>>,
    _held: tokio::sync::MutexGuard<'a, ()>,
}

impl Turn<'_> {
    pub fn check(&self, change: &Transaction) -> ApiResult<()> {
        self.check_version(change)?;
        let overtaken =
            || ApiError::Conflict(format!("policy {} was changed on another replica meanwhile", self.name));
        (change.policies.get(self.name) == self.seen.as_ref()).then_some(()).ok_or_else(overtaken)
    }

    fn check_version(&self, state: &State) -> ApiResult<()> {
        self.based_on.check(
            format_args!("policy {}", self.name),
            state.policies.get(self.name).map(|record| &record.stamp),
        )
    }
}

/// Loads a draft, or shares the guest of a running policy that differs only in mode or scope.
pub(crate) async fn load(context: &Context, draft: Draft) -> Result<Loaded, ConfigError> {
    let serving = Arc::clone(&context.registry.get().policies);
    let running = (context.loader.loaded.lock().iter().chain(serving.iter()))
        .find(|policy| policy.spec.has_same_guest(&draft.spec))
        .map(|policy| Arc::clone(&policy.guest));
    if let Some(guest) = running {
        return Ok(Loaded { draft, guest });
    }
    let is_stored = draft.component.is_none() && modules::built_in(&draft.spec.module).is_none();
    let stored =
        if is_stored { context.store.blob(&modules::blob_id(&draft.spec.module)).await.ok() } else { None };
    Ok(Loaded { guest: draft.load(&context.loader.sandbox, stored.as_deref()).await?, draft })
}

/// Adds a revision to a record, unless it is the one in that place already, and returns its number.
pub(crate) fn add_revision(
    context: &Context,
    change: &mut Transaction,
    name: &str,
    record: &mut PolicyRecord,
    loaded: &Loaded,
    author: &str,
    candidate: bool,
) -> u32 {
    let Loaded { draft, guest } = loaded;
    // Saving an outdated candidate again says that it is meant to replace what is live now.
    let current_candidate = record.candidate.filter(|_| !record.has_outdated_candidate());
    let current = record.revision(if candidate { current_candidate } else { record.live });
    let revision = current.filter(|current| *current.spec == draft.spec).cloned().unwrap_or_else(|| {
        let number = record.revisions.last().map_or(1, |last| last.number + 1);
        PolicyRevision {
            number,
            spec: Arc::new(draft.spec.clone()),
            created_at: change.now,
            author: author.to_owned(),
            replaced: record.live,
        }
    });
    context.loader.keep(name, &revision, candidate, guest);
    if record.revision(Some(revision.number)).is_none() {
        let is_stored = record.revisions.iter().any(|kept| kept.spec.module == draft.spec.module);
        if let Some(component) = draft.component.as_ref().filter(|_| !is_stored) {
            change.put_blob(modules::blob_id(&draft.spec.module), component.to_vec());
        }
        if let Some((pack, file)) = draft.spec.pack.as_ref().zip(draft.pack_file.as_ref()) {
            let mut history = PackHistory::clone(&change.packs.get(&pack.id()).cloned().unwrap_or_default());
            history.0.insert(pack.version.clone(), pack.digest);
            change.put(&pack.id(), history);
            change.put_blob(pack.blob_id(), file.to_vec());
        }
        let oldest_kept = revision.number.saturating_sub(KEPT_REVISIONS as u32);
        let in_use = [record.live, record.candidate];
        record.revisions.retain(|kept| kept.number > oldest_kept || in_use.contains(&Some(kept.number)));
        record.revisions.push(revision.clone());
    }
    revision.number
}

/// Commits, publishes, and then lets go of the guests that no revision needs.
pub(crate) async fn change_policies(
    context: &Context,
    decide: impl FnMut(&mut Transaction) -> ApiResult<()>,
) -> ApiResult<()> {
    let changed = context.change(dropping_unused_blobs(decide)).await;
    context.loader.drop_unused(&context.store.state());
    changed
}

pub(crate) async fn switch_policy(
    context: &Context,
    actor: &Principal,
    turn: &Turn<'_>,
    action: AuditAction,
    edit: impl Fn(&mut Transaction, &mut PolicyRecord) -> ApiResult<()>,
) -> ApiResult<PolicyView> {
    let name = turn.name;
    change_policies(context, |change| {
        turn.check(change)?;
        let mut record = PolicyRecord::clone(&change.policies.get(name).cloned().unwrap_or_default());
        if record.revisions.is_empty() && change.policies.len() >= MOST_POLICIES {
            return Err(ApiError::Conflict(format!("a workspace holds at most {MOST_POLICIES} policies")));
        }
        edit(change, &mut record)?;
        if turn.seen.as_deref() == Some(&record) {
            return Ok(());
        }
        record.stamp = change.stamp(&actor.name, &describe(action, &record));
        let live = record.revision(record.live).map(audit_detail);
        change.audit(&actor.name, action, name, json!({ "live": live, "candidate": record.candidate }));
        change.put(name, record);
        Ok(())
    })
    .await?;
    Ok(views::policy_view(context, name, &*policies::find_policy(context, name)?))
}

/// A stale change is refused here, before anything is compiled for it, and again in its transaction.
pub(crate) async fn take_turn<'a>(
    context: &'a Context,
    name: &'a str,
    based_on: &'a Precondition,
) -> ApiResult<Turn<'a>> {
    let held = context.loader.turn.lock().await;
    let state = context.store.state();
    let turn = Turn { name, based_on, seen: state.policies.get(name).cloned(), _held: held };
    turn.check_version(&state).map(|()| turn)
}

pub(crate) fn check_trusted(context: &Context, spec: &PolicySpec) -> ApiResult<()> {
    let objection = Trust { config: &context.config(), state: &context.store.state() }.objection(spec);
    objection.map_or(Ok(()), |cause| Err(ApiError::Forbidden(format!("the policy is refused: {cause}"))))
}

fn audit_detail(PolicyRevision { number, spec, .. }: &PolicyRevision) -> serde_json::Value {
    let pack = spec.pack.as_ref().map(|pack| {
        json!({ "name": pack.id(), "version": pack.version, "digest": pack.digest, "signer": pack.signer })
    });
    json!({ "revision": number, "module": spec.module, "mode": spec.mode, "grants": spec.grants, "pack": pack })
}

fn describe(action: AuditAction, record: &PolicyRecord) -> String {
    match (action, record.candidate, record.live) {
        (AuditAction::PolicyCandidate | AuditAction::PackCandidate, Some(candidate), _) => {
            format!("made revision {candidate} its candidate")
        }
        (AuditAction::PolicyDropCandidate, ..) | (.., None) => "stopped its candidate".to_owned(),
        (.., Some(live)) => format!("made revision {live} live"),
    }
}

pub(crate) fn dropping_unused_blobs(
    mut decide: impl FnMut(&mut Transaction) -> ApiResult<()>,
) -> impl FnMut(&mut Transaction) -> ApiResult<()> {
    let blobs_of = |change: &Transaction| -> BTreeSet<String> {
        let revisions = change.policies.values().flat_map(|record| &record.revisions);
        revisions.flat_map(|revision| modules::blobs_of(&revision.spec)).collect()
    };
    move |change| {
        let before = blobs_of(change);
        decide(change)?;
        before.difference(&blobs_of(change)).for_each(|unused| change.delete_blob(unused.clone()));
        Ok(())
    }
}
