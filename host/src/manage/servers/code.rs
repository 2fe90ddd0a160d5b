//! Pinning a server's code, trying a newer version, and changing between versions.

use crate::api::error::{ApiError, ApiResult, invalid};
use crate::api::precondition::Precondition;
use crate::api::servers::ServerView;
use crate::api::servers::confinement::{UpgradeApproval, UpgradeTrial, UpgradeView};
use crate::base::config::{Config, ServerConfig};
use crate::engine::registry::Server;
use crate::manage::servers::{check_version, drift, find_server, launch, settled_server};
use crate::manage::skills::scanning::{note_new_tools, release, sync_server_skill};
use crate::manage::{Context, GATEWAY};
use crate::proxy::code::{CodeError, Packaged, Pins, Trial};
use crate::proxy::confinement::{Level, SandboxSpec, Support};
use crate::proxy::upstream::{Launch, LaunchError, Transport, Upstream, UpstreamServices};
use crate::state::auth::Principal;
use crate::state::store::{AuditAction, ServerRecord, Store, Transaction};
use callgate_core::baseline::{Definitions, Fingerprint};
use callgate_core::code::{CodePin, CodeRecord, Release};
use callgate_core::skill::SkillId;
use serde_json::json;
use std::sync::Arc;

pub struct StoredPins(pub Arc<Store>);

#[async_trait::async_trait]
impl Pins for StoredPins {
    fn record(&self, server: &str) -> CodeRecord {
        self.0.state().servers.get(server).map(|record| record.code.clone()).unwrap_or_default()
    }

    async fn pin_first(&self, server: &str, found: CodePin) -> Result<CodePin, CodeError> {
        let pinning = self.0.transact(|change| {
            let record = change.servers.get(server).cloned().unwrap_or_default();
            if let Some(standing) =
                record.code.current.clone().filter(|pin| pin.is_for(found.kind, &found.request))
            {
                return ApiResult::Ok(standing);
            }
            set_code(change, GATEWAY, AuditAction::ServerPinCode, server, found.clone());
            Ok(found.clone())
        });
        pinning.await.map_err(|error| CodeError::Store(error.to_string()))
    }
}

/// What the config asks to have pinned, if anything.
pub fn packaged(server: &ServerConfig, config: &Config) -> Result<Option<Packaged>, LaunchError> {
    Ok(Launch::declared(server, config, &|_| Ok(String::new()))?
        .child()
        .and_then(|child| child.packaged.clone()))
}

pub fn set_code(change: &mut Transaction, actor: &str, action: AuditAction, name: &str, pin: CodePin) {
    let record = change.servers.get(name).cloned().unwrap_or_default();
    let from = record.code.current.as_ref().map(|earlier| &earlier.version);
    change.audit(
        actor,
        action,
        name,
        json!({ "request": pin.request, "from": from, "to": pin.version, "digest": pin.digest }),
    );
    let stamp = change.stamp(actor, "changed its code");
    let code = record.code.replaced_by(pin, record.pin.baseline());
    change.put(name, ServerRecord { code, stamp, ..ServerRecord::clone(&record) });
}

/// Fetches the newest version and reads its definitions. What runs stays as it is.
pub async fn try_upgrade(context: &Context, name: &str, how: UpgradeTrial) -> ApiResult<UpgradeView> {
    let server = find_server(context, name)?;
    let unreachable = |cause: String| {
        ApiError::Unreachable(format!("the newest version of server {name} cannot be tried: {cause}"))
    };
    let launch = |credentials| {
        launch::launch(context, &server, &context.config(), &context.store.state(), credentials)
            .map_err(|cause| unreachable(cause.to_string()))
    };
    let usual = launch(true)?;
    let wanted = usual.child().and_then(|child| child.wanted_code(&server.name));
    let wanted = wanted.ok_or_else(|| {
        invalid(format!("server {name} has no pinned code; a command gets that by `pin = true`"))
    })?;
    let masked = |error: CodeError| {
        crate::base::seal::Masker::new(&usual.secrets).mask(&error.to_string()).unwrap_or(error.to_string())
    };
    let newest =
        context.upstreams.services.code.newest(&wanted).await.map_err(|error| unreachable(masked(error)))?;
    let pins = StoredPins(Arc::clone(&context.store));
    let mut candidate = None;
    if pins.record(name).current.is_none_or(|current| !current.is_same_code(&newest)) {
        // Where nothing cuts the trial off, it gets no credential to send away.
        let is_confinable = Support::known().is_some_and(|support| support.level != Level::None);
        let launch = if is_confinable || how.full_access { usual.clone() } else { launch(false)? };
        let advice = if how.full_access {
            ""
        } else {
            "; if it needs the network or must write to start, add --full-access"
        };
        let definitions = list_on_trial(
            context,
            &server,
            launch,
            Trial { pin: newest.clone(), is_cut_off: !how.full_access },
        )
        .await;
        let definitions = definitions.map_err(|cause| {
            unreachable(format!("version {} did not answer: {cause}{advice}", newest.version))
        })?;
        candidate =
            Some(Release { code: newest, definitions: Some(Arc::new(server.lens.narrow(definitions))) });
    }
    let noting = context.change(|change| {
        let mut record = ServerRecord::clone(&change.servers.get(name).cloned().unwrap_or_default());
        record.code.candidate.clone_from(&candidate);
        change.put(name, record);
        Ok(())
    });
    noting.await?;
    Ok(view(&*find_server(context, name)?, candidate.as_ref()))
}

/// What a rollback would change.
pub fn previous_release(context: &Context, name: &str) -> ApiResult<UpgradeView> {
    let server = find_server(context, name)?;
    let packaged = packaged(&server.config, &context.config()).unwrap_or_default();
    let is_asked_for = |earlier: &&Release| {
        packaged.as_ref().is_some_and(|asked| earlier.code.is_for(asked.kind(), &asked.request()))
    };
    Ok(view(&server, server.record.code.restorable().filter(is_asked_for)))
}

pub async fn approve_upgrade(
    context: &Context,
    actor: &Principal,
    name: &str,
    seen: UpgradeApproval,
    based_on: &Precondition,
) -> ApiResult<ServerView> {
    change_release(context, actor, name, based_on, AuditAction::ServerUpgrade, |server, code| {
        let lists_what_was_seen = |definitions: &Arc<Definitions>| Fingerprint::of(definitions, &server.lens).digest == seen.definitions;
        let is_seen = |tried: &Release| tried.code.digest == seen.code && tried.definitions.as_ref().is_some_and(lists_what_was_seen);
        let stale = || ApiError::Conflict(format!("that is not the version of server {name} that was tried last; run `callgate server upgrade {name}` again"));
        code.candidate.clone().filter(is_seen).ok_or_else(stale)
    })
    .await
}

pub async fn roll_back(
    context: &Context,
    actor: &Principal,
    name: &str,
    based_on: &Precondition,
) -> ApiResult<ServerView> {
    change_release(context, actor, name, based_on, AuditAction::ServerRollback, |_, code| {
        let lack = match code.previous {
            Some(_) => format!("no copy of server {name}'s earlier files is kept; put them back, and run `callgate server upgrade {name}`"),
            None => format!("server {name} has no earlier version to go back to"),
        };
        code.restorable().cloned().ok_or(ApiError::Conflict(lack))
    })
    .await
}

async fn change_release(
    context: &Context,
    actor: &Principal,
    name: &str,
    based_on: &Precondition,
    action: AuditAction,
    pick: impl Fn(&Server, &CodeRecord) -> ApiResult<Release>,
) -> ApiResult<ServerView> {
    let server = find_server(context, name)?;
    let config = context.config();
    let packaged = packaged(&server.config, &config).unwrap_or_default();
    let changing = context.change(|change| {
        let record = change.servers.get(name).cloned().unwrap_or_default();
        check_version(based_on, name, &record)?;
        let Release { code, definitions } = pick(&server, &record.code)?;
        if !packaged.as_ref().is_some_and(|packaged| code.is_for(packaged.kind(), &packaged.request())) {
            return Err(ApiError::Conflict(format!(
                "that version is of `{}`, which the config no longer asks for; change it there",
                code.request
            )));
        }
        if let Some(file) = &config.lock {
            return Err(ApiError::Conflict(format!("{} is the approval of every server's code; `callgate server upgrade` and `rollback` change it", file.display())));
        }
        set_code(change, &actor.name, action, name, code);
        definitions
            .iter()
            .for_each(|definitions| take_as_baseline(change, &actor.name, &server, definitions));
        change.void_approvals_of_server(name);
        Ok(())
    });
    changing.await?;
    settled_server(context, name).await
}

/// A quarantine of the server stays. Its new tools and findings were on view, and are released.
fn take_as_baseline(change: &mut Transaction, actor: &str, server: &Server, definitions: &Arc<Definitions>) {
    let name = &*server.name;
    let record = change.servers.get(name).cloned().unwrap_or_default();
    let Some(pin) = record.pin.lock(definitions, &server.lens) else { return };
    change.put(name, ServerRecord { pin, differing_project: None, ..ServerRecord::clone(&record) });
    sync_server_skill(change, name, &server.config);
    let held = note_new_tools(change, name, record.pin.baseline(), definitions);
    held.into_iter().chain([SkillId::server(name)]).for_each(|skill| _ = release(change, actor, &skill));
}

async fn list_on_trial(
    context: &Context,
    server: &Server,
    mut launch: Launch,
    trial: Trial,
) -> Result<Definitions, crate::proxy::upstream::Outage> {
    if let Transport::Stdio(child) = &mut launch.transport {
        if trial.is_cut_off && !matches!(child.packaged, Some(Packaged::Image { .. })) {
            child.sandbox = Some(SandboxSpec::for_trial(child.sandbox.take()));
        }
        child.trial = Some(trial);
    }
    // What a trial reaches is not what the server has reached.
    let services = UpstreamServices { witness: None, ..context.upstreams.services.clone() };
    let revision = server.record.pin.baseline().map(|baseline| baseline.revision);
    let upstream = Upstream::new(Arc::clone(&server.name), launch, revision, services, None);
    let found = upstream.probe(tokio::time::Instant::now()).await;
    upstream.stop(true);
    found.map(|found| Definitions::clone(&found))
}

fn view(server: &Server, next: Option<&Release>) -> UpgradeView {
    let current = server.record.code.current.clone();
    let definitions = next.and_then(|next| next.definitions.clone());
    UpgradeView {
        parts: current
            .as_ref()
            .zip(next)
            .map(|(current, next)| current.changes_to(&next.code))
            .unwrap_or_default(),
        diff: drift::diff_with(server, definitions.as_ref()),
        next: next.map(|next| next.code.clone()),
        current,
        definitions,
    }
}
