//! Loads a revision of a policy, stores it, and switches to it in one step.

use super::PolicyView;
use super::modules::{self, Draft};
use super::{Control, Done, Error, Precondition};
use crate::base::config::ConfigError;
use crate::engine::packs::trust::Trust;
use crate::engine::registry::Policy;
use crate::engine::sandbox::Guest;
use crate::state::auth::Principal;
use crate::state::store::{PackHistory, PolicyRecord, PolicyRevision, PolicySpec, State, Transaction};
use serde_json::json;
use std::collections::BTreeSet;
use std::sync::Arc;

const KEPT_REVISIONS: usize = 20;
const MOST_POLICIES: usize = 48;

/// A draft that has loaded.
pub(super) struct Loaded {
    pub draft: Draft,
    pub guest: Arc<Guest>,
}

/// The right to change a policy, as it stood when its checks began.
pub(super) struct Turn<'a> {
    name: &'a str,
    based_on: &'a Precondition,
    seen: Option<Arc<PolicyRecord>>,
    _held: tokio::sync::MutexGuard<'a, ()>,
}

impl Turn<'_> {
    pub fn check(&self, change: &Transaction) -> Done<()> {
        self.check_version(change)?;
        let overtaken =
            || Error::Conflict(format!("policy {} was changed on another replica meanwhile", self.name));
        (change.policies.get(self.name) == self.seen.as_ref()).then_some(()).ok_or_else(overtaken)
    }

    fn check_version(&self, state: &State) -> Done<()> {
        self.based_on.check(
            format_args!("policy {}", self.name),
            state.policies.get(self.name).map(|record| &record.stamp),
        )
    }
}

impl Control {
    /// Loads a draft, or shares the guest of a running policy that differs only in mode or scope.
    pub(super) async fn load(&self, draft: Draft) -> Result<Loaded, ConfigError> {
        let running = self
            .running
            .lock()
            .policies
            .iter()
            .find(|policy| policy.spec.has_same_guest(&draft.spec))
            .map(|policy| Arc::clone(&policy.guest));
        if let Some(guest) = running {
            return Ok(Loaded { draft, guest });
        }
        let is_stored = draft.component.is_none() && modules::built_in(&draft.spec.module).is_none();
        let stored =
            if is_stored { self.store.blob(&modules::blob_id(&draft.spec.module)).await.ok() } else { None };
        Ok(Loaded { guest: draft.load(&self.sandbox, stored.as_deref()).await?, draft })
    }

    /// Adds a revision to a record, unless it is the one in that place already, and returns its number.
    pub(super) fn add_revision(
        &self,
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
        self.keep_loaded(name, &revision, candidate, guest);
        if record.revision(Some(revision.number)).is_none() {
            let is_stored = record.revisions.iter().any(|kept| kept.spec.module == draft.spec.module);
            if let Some(component) = draft.component.as_ref().filter(|_| !is_stored) {
                change.put_blob(modules::blob_id(&draft.spec.module), component.to_vec());
            }
            if let Some((pack, file)) = draft.spec.pack.as_ref().zip(draft.pack_file.as_ref()) {
                let mut history =
                    PackHistory::clone(&change.packs.get(&pack.id()).cloned().unwrap_or_default());
                history.0.insert(pack.version.clone(), pack.digest);
                change.put(&pack.id(), history);
                change.put_blob(pack.blob_id(), file.to_vec());
            }
            let (oldest_kept, in_use) =
                (revision.number.saturating_sub(KEPT_REVISIONS as u32), [record.live, record.candidate]);
            record.revisions.retain(|kept| kept.number > oldest_kept || in_use.contains(&Some(kept.number)));
            record.revisions.push(revision.clone());
        }
        revision.number
    }

    /// Holds a guest ready, so that the registry has it the moment that its revision is committed.
    pub(super) fn keep_loaded(
        &self,
        name: &str,
        revision: &PolicyRevision,
        candidate: bool,
        guest: &Arc<Guest>,
    ) {
        let policies = &mut self.running.lock().policies;
        if !policies.iter().any(|policy| policy.is(name, revision, candidate)) {
            policies.push(Policy::new(
                name,
                revision.number,
                candidate,
                Arc::clone(&revision.spec),
                Arc::clone(guest),
            ));
        }
    }

    /// Commits, publishes, and then lets go of the guests that no revision needs.
    pub(super) async fn change_policies(&self, decide: impl FnMut(&mut Transaction) -> Done<()>) -> Done<()> {
        let changed = self.change(dropping_unused_blobs(decide)).await;
        self.drop_unused_guests();
        changed
    }

    pub(super) fn drop_unused_guests(&self) {
        let mut running = self.running.lock();
        if running.is_serving && !running.lacks_policies {
            running.policies = self.registry.get().policies.clone();
        }
        drop(running);
        // Loading passes megabytes through the allocator, which would otherwise keep them.
        mimalloc::collect(true);
    }

    pub(super) async fn switch_policy(
        &self,
        actor: &Principal,
        turn: &Turn<'_>,
        action: &str,
        edit: impl Fn(&mut Transaction, &mut PolicyRecord) -> Done<()>,
    ) -> Done<PolicyView> {
        let name = turn.name;
        self.change_policies(|change| {
            turn.check(change)?;
            let mut record = PolicyRecord::clone(&change.policies.get(name).cloned().unwrap_or_default());
            if record.revisions.is_empty() && change.policies.len() >= MOST_POLICIES {
                return Err(Error::Conflict(format!("a workspace holds at most {MOST_POLICIES} policies")));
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
        Ok(self.policy_view(name, &*self.find_policy(name)?))
    }

    /// A stale change is refused here, before anything is compiled for it, and again in its transaction.
    pub(super) async fn take_turn<'a>(&'a self, name: &'a str, based_on: &'a Precondition) -> Done<Turn<'a>> {
        let held = self.policy_turn.lock().await;
        let state = self.store.state();
        let turn = Turn { name, based_on, seen: state.policies.get(name).cloned(), _held: held };
        turn.check_version(&state).map(|()| turn)
    }

    pub(super) fn check_trusted(&self, spec: &PolicySpec) -> Done<()> {
        let objection = Trust { config: &self.config(), state: &self.store.state() }.objection(spec);
        objection.map_or(Ok(()), |cause| Err(Error::Forbidden(format!("the policy is refused: {cause}"))))
    }
}

fn audit_detail(PolicyRevision { number, spec, .. }: &PolicyRevision) -> serde_json::Value {
    let pack = spec.pack.as_ref().map(|pack| {
        json!({ "name": pack.id(), "version": pack.version, "digest": pack.digest, "signer": pack.signer })
    });
    json!({ "revision": number, "module": spec.module, "mode": spec.mode, "grants": spec.grants, "pack": pack })
}

fn describe(action: &str, record: &PolicyRecord) -> String {
    match (record.candidate, record.live) {
        (Some(candidate), _) if action.ends_with(".candidate") => {
            format!("made revision {candidate} its candidate")
        }
        (_, Some(live)) if !action.ends_with("candidate") => format!("made revision {live} live"),
        _ => "stopped its candidate".to_owned(),
    }
}

pub(super) fn dropping_unused_blobs(
    mut decide: impl FnMut(&mut Transaction) -> Done<()>,
) -> impl FnMut(&mut Transaction) -> Done<()> {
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
