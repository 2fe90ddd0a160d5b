//! Applies the config file: at the start, and again whenever it or a file that it names changes.

use crate::api::error::{ApiError, ApiResult};
use crate::api::workspace::Status;
use crate::base::config::lock::Lock;
use crate::base::config::{Config, ConfigError, Source};
use crate::manage::CONFIG;
use crate::manage::policies::modules::Draft;
use crate::manage::policies::revisions;
use crate::manage::servers::reach;
use crate::manage::skills::detect;
use crate::runtime::declared::{WantedConfig, WantedPolicy, load_declared};
use crate::runtime::reload_failure::ReloadFailure;
use crate::runtime::{Runtime, replicas, status};
use crate::state::store::{AuditAction, PolicySpec};
use serde_json::json;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Loads every policy and starts every server. If the file's policies do not load and an
/// earlier set is stored, that set is served.
pub async fn start(runtime: &Runtime) -> ApiResult<()> {
    let _turn = runtime.context.loader.turn.lock().await;
    let config = runtime.context.config();
    config.check_variables()?;
    let lock = config.lock.as_deref().map(Lock::read).transpose()?;
    let is_superseded = replicas::is_superseded(runtime, &digest_of(runtime, &config)).await?;
    let declared = match is_superseded {
        true => Err(ConfigError::new(
            "a running replica has a newer config file; reload to apply this one anyway",
        )),
        false => load_declared(&runtime.context, &config).await,
    };
    let wanted = match declared {
        Ok(wanted) => Some(wanted),
        Err(error) if runtime.context.store.state().policies.is_empty() => return Err(error.into()),
        Err(error) => {
            tracing::error!("serving the last good policies, not the config file's: {}", error.summary);
            let failure = ReloadFailure::after(None, &ApiError::Invalid(error.summary));
            *runtime.reload_failure.lock() =
                Some(if is_superseded { failure.without_retry() } else { failure });
            None
        }
    };
    for (name, record) in &*runtime.context.store.state().policies {
        let from_file = wanted.as_ref().and_then(|wanted| wanted.get(name));
        let is_leaving = wanted.is_some() && record.declared && from_file.is_none();
        let live = record.revision(record.live).filter(|_| from_file.is_none() && !is_leaving);
        let keeps_candidate = wanted.is_none()
            || !record.candidate_declared && from_file.is_none_or(|wanted| wanted.candidate.is_none());
        let candidate = record.revision(record.candidate).filter(|_| keeps_candidate && !is_leaving);
        for (revision, is_candidate) in
            live.map(|live| (live, false)).into_iter().chain(candidate.map(|candidate| (candidate, true)))
        {
            let loaded =
                revisions::load(&runtime.context, Draft::of(PolicySpec::clone(&revision.spec))).await;
            let loaded = loaded.map_err(|error| {
                ApiError::Invalid(format!("the stored policy {name} no longer loads: {error}"))
            })?;
            runtime.context.loader.keep(name, revision, is_candidate, &loaded.guest);
        }
    }
    apply(runtime, config, lock, wanted, None).await
}

pub async fn reload_now(runtime: &Runtime) -> ApiResult<Status> {
    reload(runtime, false).await?;
    detect::sweep_watched_folders(&runtime.context).await?;
    status::status(runtime).await
}

/// Reads the file again. If anything in it fails, what was running stays.
pub async fn reload(runtime: &Runtime, is_retry: bool) -> ApiResult<()> {
    let _turn = runtime.context.loader.turn.lock().await;
    let earlier = runtime.reload_failure.lock().clone().filter(|_| is_retry);
    let reloaded = read_and_apply(runtime, earlier.as_ref()).await;
    let failure = reloaded.as_ref().err().map(|error| ReloadFailure::after(earlier.as_ref(), error));
    match &failure {
        None => tracing::info!("reloaded {}", runtime.context.config().source.path.display()),
        Some(failure) if earlier.is_some_and(|earlier| earlier.cause == failure.cause) => {}
        Some(failure) => {
            tracing::error!("the reload failed, so what was running stays: {}", failure.cause)
        }
    }
    *runtime.reload_failure.lock() = failure;
    reloaded
}

async fn read_and_apply(runtime: &Runtime, known: Option<&ReloadFailure>) -> ApiResult<()> {
    let earlier = runtime.context.config();
    let attempt = async {
        let source = Source::read(&earlier.source.path)?;
        if source.text.trim().is_empty() {
            return Err(ConfigError::new(format!("{}: the file is empty", source.path.display())));
        }
        let config = Config::parse(source)?.keeping_fixed_keys_of(&earlier)?;
        config.check_variables()?;
        Ok((
            config.lock.as_deref().map(Lock::read).transpose()?,
            load_declared(&runtime.context, &config).await?,
            config,
        ))
    };
    match attempt.await {
        Ok((lock, wanted, config)) => {
            apply(runtime, Arc::new(config), lock, Some(wanted), Some(earlier)).await
        }
        Err(error) if known.is_some_and(|known| known.cause == error.summary) => {
            Err(ApiError::Invalid(error.summary))
        }
        Err(error) => {
            let file = earlier.source.path.display().to_string();
            runtime
                .context
                .store
                .transact(|change| {
                    change.audit(
                        CONFIG,
                        AuditAction::ConfigReloadFailed,
                        &file,
                        json!({ "cause": error.summary }),
                    );
                    ApiResult::Ok(())
                })
                .await?;
            // The quoted line could hold a credential, and this goes to logs and API callers.
            Err(ApiError::Invalid(error.summary))
        }
    }
}

/// Keyed, since the file may hold a credential and every Member sees this.
fn digest_of(runtime: &Runtime, config: &Config) -> String {
    hex::encode(&runtime.context.store.key.mac("config", &config.shared_text())[..6])
}

async fn apply(
    runtime: &Runtime,
    config: Arc<Config>,
    lock: Option<Lock>,
    policies: Option<BTreeMap<String, WantedPolicy>>,
    earlier: Option<Arc<Config>>,
) -> ApiResult<()> {
    let digest = digest_of(runtime, &config);
    let (reply, replied) = tokio::sync::oneshot::channel();
    let wanted = WantedConfig { config, digest: digest.clone(), lock, policies, earlier };
    let _ = runtime.submissions.send((wanted, reply)).await;
    let applied = replied.await.unwrap_or_else(|_| Err(ApiError::Conflict("the gateway is stopping".into())));
    if applied.is_ok() {
        *runtime.config_digest.lock() = digest;
        let config = runtime.context.config();
        config
            .warnings()
            .iter()
            .chain(&reach::warnings(&config))
            .for_each(|warning| tracing::warn!("{warning}"));
    }
    runtime.context.loader.drop_unused(&runtime.context.store.state());
    applied
}
