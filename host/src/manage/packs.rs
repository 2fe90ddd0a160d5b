//! Installing and updating packs. The order is fixed: verify, then compile, then test, then decide.

pub mod fit;
pub mod prepare;
pub mod trust;

use crate::api::error::{ApiError, ApiResult, invalid, not_found, require};
use crate::api::packs::{Fit, PackEdit, PackReport};
use crate::api::policies::PolicyView;
use crate::api::precondition::Precondition;
use crate::base::clock::now;
use crate::base::config::{Config, ConfigError, PolicyConfig, PolicyMode, Risk};
use crate::base::offload;
use crate::engine::packs::trust::Trust;
use crate::engine::packs::{self, Pack, Signed, overrides};
use crate::manage::packs::prepare::Choices;
use crate::manage::policies::modules::Draft;
use crate::manage::policies::revisions::Loaded;
use crate::manage::policies::{check_grants, revisions};
use crate::manage::{Context, policies};
use crate::state::auth::Principal;
use crate::state::store::{AuditAction, PackUse, PolicyRevision, PolicySpec, Role};
use base64::prelude::*;
use callgate_core::digest::Digest;

/// A pack whose signature has been checked, now or when it was installed.
struct Verified {
    pack: Pack,
    signer: String,
}

pub async fn preview_pack(context: &Context, name: &str, edit: PackEdit) -> ApiResult<PackReport> {
    Ok(edited_pack(context, name, edit).await?.1)
}

pub async fn put_pack(
    context: &Context,
    actor: &Principal,
    name: &str,
    edit: PackEdit,
    based_on: &Precondition,
) -> ApiResult<PolicyView> {
    if edit.accept.iter().any(|risk| *risk != Risk::NoMatch) {
        require(actor, Role::Admin)?;
    }
    let turn = revisions::take_turn(context, name, based_on).await?;
    let accepted = edit.accept.clone();
    let current = live_spec(context, name);
    let (loaded, report) = edited_pack(context, name, edit).await?;
    if !report.obstacles.is_empty() {
        return Err(ApiError::Conflict(packs::refusal(report.obstacles.join("; ")).0));
    }
    check_grants(actor, current.as_ref(), &loaded.draft.spec)?;
    let action = match current {
        Some(_) if report.as_candidate => AuditAction::PackCandidate,
        Some(_) => AuditAction::PackUpdate,
        None => AuditAction::PackInstall,
    };
    revisions::switch_policy(context, actor, &turn, action, |change, record| {
        if !accepted.is_empty() {
            let detail = serde_json::json!({ "accepted": accepted, "digest": report.digest });
            change.audit(&actor.name, AuditAction::PackAccept, name, detail);
        }
        let number =
            revisions::add_revision(context, change, name, record, &loaded, &actor.name, report.as_candidate);
        if report.as_candidate {
            record.candidate = Some(number);
        } else {
            let is_same = |candidate: &PolicyRevision| *candidate.spec == loaded.draft.spec;
            record.candidate =
                record.candidate.filter(|_| !record.revision(record.candidate).is_some_and(is_same));
            record.live = Some(number);
        }
        Ok(())
    })
    .await
}

/// A pack of the config file. One that is installed already needs no network.
pub(crate) async fn declared_pack(
    context: &Context,
    name: &str,
    policy: &PolicyConfig,
    config: &Config,
) -> Result<Draft, ConfigError> {
    let fault = |error: ApiError| config.source.fault(&format!("/policies/{name}/pack"), error);
    let state = context.store.state();
    let current = live_spec(context, name);
    let trust = Trust { config, state: &state };
    let installed = current.as_ref().and_then(|spec| spec.pack.as_ref());
    let installed = installed.filter(|installed| Some(installed.digest) == policy.digest);
    let fetch = async || {
        let (pack, signer) =
            trust.admit(&prepare::fetch_pinned(&context.egress, policy, config).await?, now())?;
        ApiResult::Ok(Verified { pack, signer })
    };
    // A revoked pack may have been signed anew. If not, it loads in order to deny.
    let is_distrusted = current.as_ref().is_some_and(|spec| trust.objection(spec).is_some());
    let verified = match installed {
        None => fetch().await,
        Some(_) if is_distrusted && let Ok(anew) = fetch().await => Ok(anew),
        Some(installed) => installed_pack(context, installed).await,
    };
    let verified = verified.map_err(fault)?;
    let base = Draft::declared(name, policy, config)?;
    let choices = Choices::declared(policy, &base);
    let draft = prepare::draft(&verified.pack, &verified.signer, base.clone(), &choices);
    let draft = draft.map_err(|error| fault(error.into()))?;
    if current.as_ref() == Some(&draft.spec) {
        return Ok(draft);
    }
    let (loaded, report) =
        examine(context, &verified, base, &choices, current.as_ref(), config).await.map_err(fault)?;
    match report.obstacles.is_empty() {
        true => Ok(loaded.draft),
        false => {
            let in_config = report.obstacles.join("; ").replace("pass `--accept ", "list in `accept`: `");
            Err(fault(packs::refusal(in_config.replace("pass `--grant ", "list in `grants`: `")).into()))
        }
    }
}

async fn edited_pack(context: &Context, name: &str, edit: PackEdit) -> ApiResult<(Loaded, PackReport)> {
    crate::base::config::check_name(name).map_err(invalid)?;
    let config = context.config();
    let state = context.store.state();
    let current = live_spec(context, name);
    let brings_file = edit.pack.is_some();
    if state.policies.get(name).is_some_and(|record| record.declared) {
        return Err(context.declared_in_file("policy", name));
    }
    let installed = current.as_ref().and_then(|spec| spec.pack.as_ref());
    let verified = match (edit.pack, installed) {
        (Some(file), _) => {
            let bytes = BASE64_STANDARD.decode(file).map_err(|_| invalid("`pack` is not Base64"))?;
            let signed = Signed { bytes: bytes.into(), signature: edit.signature };
            let admit = || Trust { config: &config, state: &state }.admit(&signed, now());
            let (pack, signer) = offload::blocking(admit)?;
            Verified { pack, signer }
        }
        (None, Some(installed)) => installed_pack(context, installed).await?,
        (None, None) => return Err(not_found("installed pack", name)),
    };
    let id = verified.pack.manifest.id();
    if current.is_some() && installed.is_none_or(|installed| installed.id() != id) {
        return Err(ApiError::Conflict(format!(
            "policy {name} is not {id}; remove it, or choose another name"
        )));
    }
    let kept = installed.map(Choices::kept).unwrap_or_default();
    let choices = Choices {
        source: edit.source.or(kept.source),
        bind: edit.bind.unwrap_or(kept.bind),
        overrides: edit.settings.unwrap_or(kept.overrides),
        disable: edit.disable.unwrap_or(kept.disable),
        accept: edit.accept,
    };
    let mut base = current.clone().map_or_else(|| Draft::named(name), Draft::of);
    base.spec.grants = edit.grants.unwrap_or(base.spec.grants);
    // Trying a change in shadow must not switch off what enforces now.
    let is_enforcing = current.as_ref().is_some_and(|current| current.mode == PolicyMode::Enforce);
    let is_adjusted = installed.is_some_and(|kept| {
        (&kept.bind, &kept.overrides, &kept.disable) != (&choices.bind, &choices.overrides, &choices.disable)
    });
    let is_regranted = current.as_ref().is_some_and(|current| current.grants != base.spec.grants);
    let as_candidate =
        is_enforcing && edit.mode == Some(PolicyMode::Shadow) && (brings_file || is_adjusted || is_regranted);
    base.spec.mode = edit.mode.filter(|_| !as_candidate).unwrap_or(base.spec.mode);
    let (loaded, report) = examine(context, &verified, base, &choices, current.as_ref(), &config).await?;
    let version = state.policies.get(name).map(|record| record.stamp.version());
    Ok((loaded, PackReport { version, as_candidate, ..report }))
}

/// `base` has the mode, scope and limits, and what the operator grants.
async fn examine(
    context: &Context,
    Verified { pack, signer }: &Verified,
    base: Draft,
    choices: &Choices,
    current: Option<&PolicySpec>,
    config: &Config,
) -> ApiResult<(Loaded, PackReport)> {
    let manifest = &pack.manifest;
    let state = context.store.state();
    let installed = current.and_then(|spec| spec.pack.as_ref());
    let is_installed = installed.is_some_and(|installed| installed.digest == pack.digest);
    let tests_passed = if is_installed {
        0
    } else {
        prepare::test(&context.loader.sandbox, pack, &base.spec.limits, None).await?
    };
    let loaded = revisions::load(context, prepare::draft(pack, signer, base, choices)?).await?;
    let orphans = overrides::apply(&pack.settings, &choices.overrides, &choices.disable).1;
    let granted = &loaded.draft.spec.grants;

    let mut risks = Vec::new();
    if let Some(history) = state.packs.get(&manifest.id()).filter(|_| !is_installed) {
        let highest = history.0.keys().next_back().filter(|highest| **highest > manifest.version);
        risks.extend(
            highest.map(|highest| (Risk::Downgrade, format!("{highest} was installed, which is newer"))),
        );
        let other = history.0.get(&manifest.version).filter(|digest| **digest != pack.digest);
        let replaced =
            |_| (Risk::Replacement, format!("{} was installed with other bytes", manifest.version));
        risks.extend(other.map(replaced));
    }
    let fit = Fit::of(manifest, &loaded, config, &state);
    risks.extend(fit.fault.clone().map(|fault| (Risk::NoMatch, fault)));
    let unaccepted = risks.into_iter().filter(|(risk, _)| !choices.accept.contains(risk));
    let mut obstacles: Vec<_> = unaccepted
        .map(|(risk, cause)| {
            format!(
                "{cause} (to go on, pass `--accept {}`)",
                serde_json::json!(risk).as_str().unwrap_or_default()
            )
        })
        .collect();
    let ungranted = manifest.grants.difference(granted);
    obstacles.extend(
        ungranted.map(|grant| {
            format!("it wants the grant \"{0}\" (to give it, pass `--grant {0}`)", grant.name())
        }),
    );
    // An orphan that this very request writes is a slip. One that an update leaves is reported.
    let known = installed.map(|kept| overrides::apply(&pack.settings, &kept.overrides, &kept.disable).1);
    obstacles.extend(
        orphans.iter().filter(|orphan| !known.iter().flatten().any(|known| known == *orphan)).cloned(),
    );

    let spec = &loaded.draft.spec;
    let mut changes =
        current.map(|current| overrides::changes(&current.settings, &spec.settings)).unwrap_or_default();
    if let Some((current, installed)) = current.zip(installed) {
        let source = spec.pack.as_ref().and_then(|pack| pack.source.as_ref());
        let others = [
            (installed.bind != choices.bind, "its bindings are changed".to_owned()),
            (
                (&installed.overrides, &installed.disable) != (&choices.overrides, &choices.disable),
                "its overrides are changed".to_owned(),
            ),
            (current.grants != spec.grants, "its grants are changed".to_owned()),
            (current.mode != spec.mode, format!("its mode is now {}", serde_json::json!(spec.mode))),
            (installed.signer != *signer, format!("the signer was {}", installed.signer)),
            (is_installed && installed.source.as_ref() != source, "its source is changed".to_owned()),
        ];
        changes.extend(others.into_iter().filter(|(differs, _)| *differs).map(|(_, change)| change));
    }
    if let Some(installed) = installed.filter(|_| !is_installed) {
        let earlier = installed_pack(context, installed).await?.pack;
        let module = |pack: &Pack| (pack.manifest.module.clone(), pack.component.as_ref().map(Digest::of));
        changes.extend((module(&earlier) != module(pack)).then(|| "the module is changed".to_owned()));
    }
    let report = PackReport {
        version: None,
        as_candidate: false,
        manifest: manifest.clone(),
        digest: pack.digest,
        signer: signer.clone(),
        replaces: installed.map(|installed| installed.version.to_string()),
        changes,
        tests_passed,
        fit,
        orphans,
        obstacles,
    };
    Ok((loaded, report))
}

async fn installed_pack(context: &Context, installed: &PackUse) -> ApiResult<Verified> {
    let pack = Pack::read(context.store.blob(&installed.blob_id()).await?.into())?;
    match pack.digest == installed.digest {
        true => Ok(Verified { pack, signer: installed.signer.clone() }),
        false => {
            Err(crate::state::store::StoreError::Damaged(format!("the copy of {}", installed.id())).into())
        }
    }
}

fn live_spec(context: &Context, name: &str) -> Option<PolicySpec> {
    let record = policies::find_policy(context, name).ok()?;
    Some(PolicySpec::clone(&record.revision(record.live)?.spec))
}
