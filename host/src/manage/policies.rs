//! Policies and their revisions. Compiling happens first and off the call path; then one switch.

use super::PolicyView;
use super::modules::{self, Draft};
use super::{Control, Done, Error, Precondition, invalid, not_found, require};
use crate::base::config::{Grant, PolicyLimits, PolicyMode, Selector, Source};
use crate::state::auth::Principal;
use crate::state::store::{PolicyRecord, PolicyRevision, PolicySpec, Role};
use base64::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::sync::Arc;

/// What is left out stays as it is.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PolicyEdit {
    /// `builtin:NAME`, a component in Base64, the `sha256:` name of a stored one, or, for an Admin,
    /// the path of a .wasm file on the gateway's machine.
    pub module: Option<String>,
    /// An object, or the text of a settings file.
    pub settings: Option<Value>,
    /// The name of that file, which gives its format. The default is YAML.
    pub settings_file: Option<String>,
    pub mode: Option<PolicyMode>,
    pub applies_to: Option<Selector>,
    pub except: Option<Selector>,
    pub grants: Option<BTreeSet<Grant>>,
    pub limits: Option<PolicyLimits>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rollback {
    /// Left out, the revision that was live before this one.
    pub revision: Option<u32>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Promotion {
    /// The revision that was reviewed. If another is in shadow now, nothing is promoted.
    pub revision: Option<u32>,
}

impl Control {
    /// Makes a new revision, live or as the candidate, and answers once it is serving.
    pub async fn put_policy(
        &self,
        actor: &Principal,
        name: &str,
        edit: PolicyEdit,
        as_candidate: bool,
        based_on: &Precondition,
    ) -> Done<PolicyView> {
        require(actor, Role::Developer)?;
        crate::base::config::check_name(name).map_err(invalid)?;
        let turn = self.take_turn(name, based_on).await?;
        let record = self.store.state().policies.get(name).cloned().unwrap_or_default();
        if if as_candidate { record.candidate_declared } else { record.declared } {
            return Err(self.declared_in_file("policy", name));
        }
        if as_candidate && record.live.is_none() {
            return Err(not_found("live policy", name));
        }
        let loaded = self.load(self.edited(actor, name, &record, edit)?).await?;
        let action = if as_candidate { "policy.candidate" } else { "policy.load" };
        self.switch_policy(actor, &turn, action, |change, record| {
            let number = self.add_revision(change, name, record, &loaded, &actor.name, as_candidate);
            *(if as_candidate { &mut record.candidate } else { &mut record.live }) = Some(number);
            Ok(())
        })
        .await
    }

    /// Makes the candidate live and enforcing, or the live revision if there is no candidate.
    pub async fn promote_policy(
        &self,
        actor: &Principal,
        name: &str,
        reviewed: Promotion,
        based_on: &Precondition,
    ) -> Done<PolicyView> {
        require(actor, Role::Developer)?;
        let turn = self.take_turn(name, based_on).await?;
        let record = self.editable_policy(name)?;
        let revision = record
            .revision(record.candidate.or(record.live))
            .ok_or_else(|| not_found("live policy", name))?;
        if reviewed.revision.is_some_and(|reviewed| reviewed != revision.number) {
            return Err(Error::Conflict(format!(
                "revision {} has taken its place; review that one",
                revision.number
            )));
        }
        if let Some(live) = record.revision(record.live).filter(|_| record.has_outdated_candidate()) {
            return Err(Error::Conflict(format!(
                "revision {} by {} went live after candidate {} was made, and promoting would undo it; make the candidate again with that change in it",
                live.number, live.author, revision.number
            )));
        }
        self.check_trusted(&revision.spec)?;
        let loaded = self
            .load(Draft::of(PolicySpec { mode: PolicyMode::Enforce, ..PolicySpec::clone(&revision.spec) }))
            .await?;
        self.switch_policy(actor, &turn, "policy.promote", |change, record| {
            record.candidate = None;
            record.live = Some(self.add_revision(change, name, record, &loaded, &actor.name, false));
            Ok(())
        })
        .await
    }

    pub async fn rollback_policy(
        &self,
        actor: &Principal,
        name: &str,
        to: Rollback,
        based_on: &Precondition,
    ) -> Done<PolicyView> {
        require(actor, Role::Developer)?;
        let turn = self.take_turn(name, based_on).await?;
        let record = self.editable_policy(name)?;
        let before = record
            .revision(record.live)
            .map_or(record.revisions.last().map(|last| last.number), |live| live.replaced);
        let target = record
            .revision(to.revision.or(before))
            .ok_or_else(|| Error::Conflict(format!("policy {name} keeps no such revision")))?;
        check_grants(actor, record.revision(record.live).map(|live| &*live.spec), &target.spec)?;
        self.check_trusted(&target.spec)?;
        // Going back to another version of a pack is a downgrade.
        let digest = |revision: &PolicyRevision| revision.spec.pack.as_ref().map(|pack| pack.digest);
        if record.revision(record.live).and_then(digest) != digest(target) {
            require(actor, Role::Admin)?;
        }
        let loaded = self.load(Draft::of(PolicySpec::clone(&target.spec))).await?;
        self.keep_loaded(name, target, false, &loaded.guest);
        self.switch_policy(actor, &turn, "policy.rollback", |_, record| {
            record.live = Some(target.number);
            Ok(())
        })
        .await
    }

    pub async fn drop_candidate(
        &self,
        actor: &Principal,
        name: &str,
        based_on: &Precondition,
    ) -> Done<PolicyView> {
        require(actor, Role::Developer)?;
        let turn = self.take_turn(name, based_on).await?;
        if self.find_policy(name)?.candidate_declared {
            return Err(self.declared_in_file("the candidate of policy", name));
        }
        self.switch_policy(actor, &turn, "policy.drop_candidate", |_, record| {
            record.candidate = None;
            Ok(())
        })
        .await
    }

    /// A default policy is only switched off, so that a restart does not bring it back.
    pub async fn delete_policy(&self, actor: &Principal, name: &str, based_on: &Precondition) -> Done<()> {
        require(actor, Role::Developer)?;
        let turn = self.take_turn(name, based_on).await?;
        let record = self.editable_policy(name)?;
        self.change_policies(|change| {
            turn.check(change)?;
            match modules::DEFAULTS.contains(&name) {
                true => change.put(
                    name,
                    PolicyRecord {
                        live: None,
                        candidate: None,
                        stamp: change.stamp(&actor.name, "switched it off"),
                        ..PolicyRecord::clone(&record)
                    },
                ),
                false => _ = change.delete::<PolicyRecord>(name),
            }
            change.audit(&actor.name, "policy.delete", name, json!({}));
            Ok(())
        })
        .await
    }

    /// The draft that an edit makes of a policy's latest state.
    pub(super) fn edited(
        &self,
        actor: &Principal,
        name: &str,
        record: &PolicyRecord,
        edit: PolicyEdit,
    ) -> Done<Draft> {
        let current =
            record.revision(record.live).or(record.revisions.last()).map(|revision| &*revision.spec);
        let mut draft = current.map_or_else(|| Draft::named(name), |spec| Draft::of(spec.clone()));
        let changes_guest = edit.module.as_ref().is_some_and(|module| *module != draft.spec.module)
            || edit.settings.as_ref().is_some_and(|settings| *settings != draft.spec.settings);
        if changes_guest && draft.spec.pack.is_some() {
            return Err(Error::Conflict(format!(
                "policy {name} is a pack; change it with `callgate pack update`"
            )));
        }
        match edit.module {
            Some(module) if module.starts_with("sha256:") => draft.spec.module = module,
            Some(module) if module.starts_with("builtin:") || module.ends_with(".wasm") => {
                module
                    .starts_with("builtin:")
                    .then_some(())
                    .map_or_else(|| require(actor, Role::Admin), Ok)?;
                draft.set_module(&module, &|path| self.config().source.resolve(path)).map_err(invalid)?;
            }
            Some(module) => draft.set_component(
                BASE64_STANDARD
                    .decode(module)
                    .map_err(|_| invalid("`module` is builtin:NAME, or a component in Base64"))?,
            ),
            None if modules::built_in(&draft.spec.module).is_none() && current.is_none() => {
                return Err(invalid("a new policy needs a `module`"));
            }
            None => {}
        }
        match edit.settings {
            Some(Value::String(text)) => draft.set_settings(Source::new(
                edit.settings_file.unwrap_or("settings.yaml".into()).into(),
                text,
            ))?,
            Some(settings) => draft.spec.settings = settings,
            None => {}
        }
        let spec = &mut draft.spec;
        spec.mode = edit.mode.unwrap_or(spec.mode);
        spec.applies_to = edit.applies_to.unwrap_or_else(|| spec.applies_to.clone());
        spec.except = edit.except.unwrap_or_else(|| spec.except.clone());
        spec.grants = edit.grants.unwrap_or_else(|| spec.grants.clone());
        spec.limits = edit.limits.unwrap_or_else(|| spec.limits.clone());
        if spec.limits.memory > PolicyLimits::MOST_MEMORY {
            return Err(invalid(format!("`limits.memory` must be at most {}", PolicyLimits::MOST_MEMORY)));
        }
        // Putting a distrusted policy in shadow is one way to stop its denials.
        if changes_guest || spec.mode == PolicyMode::Enforce {
            self.check_trusted(spec)?;
        }
        check_grants(actor, current, spec).map(|()| draft)
    }

    pub(super) fn find_policy(&self, name: &str) -> Done<Arc<PolicyRecord>> {
        self.store.state().policies.get(name).cloned().ok_or_else(|| not_found("policy", name))
    }

    fn editable_policy(&self, name: &str) -> Done<Arc<PolicyRecord>> {
        Some(self.find_policy(name)?)
            .filter(|record| !record.declared)
            .ok_or_else(|| self.declared_in_file("policy", name))
    }
}

/// A grant is an Admin's to give, and it is given to one module, or to the versions of one pack.
pub(super) fn check_grants(actor: &Principal, current: Option<&PolicySpec>, next: &PolicySpec) -> Done<()> {
    let holder = |spec: &PolicySpec| spec.pack.as_ref().map_or(spec.module.clone(), |pack| pack.id());
    let is_given = next.grants.is_empty()
        || current
            .is_some_and(|current| holder(current) == holder(next) && next.grants.is_subset(&current.grants));
    if is_given { Ok(()) } else { require(actor, Role::Admin) }
}
