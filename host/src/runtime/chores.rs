//! The tasks that run for as long as the gateway does.

use crate::api::error::ApiResult;
use crate::base::clock::now;
use crate::base::config::watch::Watcher;
use crate::base::config::{Config, ExpandError};
use crate::base::footprint;
use crate::base::listener::Listener;
use crate::manage::access::secrets;
use crate::manage::activity::insights;
use crate::manage::skills::detect;
use crate::proxy::downstream::Gateway;
use crate::runtime::{Runtime, reload, replicas, sink};
use std::time::Duration;

const TIDY_EVERY: Duration = Duration::from_secs(10);
const SWEEP_EVERY: Duration = Duration::from_secs(2);
const SETTLING: Duration = Duration::from_secs(1);

pub async fn follow_config(
    runtime: &Runtime,
    mut watcher: Watcher,
    mut hangups: tokio::signal::unix::Signal,
    listeners: [std::sync::Weak<Listener>; 2],
) {
    loop {
        let is_retry = tokio::select! {
            () = watcher.changed() => false,
            _ = hangups.recv() => false,
            () = super::reload_failure::retry_is_due(runtime) => true,
        };
        if is_retry && !watcher.is_settled() {
            // The file that is being written takes the place of the one that failed.
            let _ = tokio::time::timeout(SETTLING, watcher.changed()).await;
            if !watcher.is_settled() {
                continue;
            }
        }
        // A file that only the new config names is watched even if it is what makes the reload fail.
        let running = runtime.context.config();
        let mut files = running.files();
        files.extend(Config::load(Some(&running.source.path)).iter().flat_map(Config::files));
        watcher = Watcher::new(files);
        if reload::reload(runtime, is_retry).await.is_err() && is_retry {
            continue;
        }
        let config = runtime.context.config();
        for (listener, tls) in
            listeners.iter().filter_map(std::sync::Weak::upgrade).zip([&config.tls, &config.admin_tls])
        {
            listener
                .load_certificate(tls.as_ref())
                .unwrap_or_else(|cause| tracing::error!("the earlier certificate stays: {cause}"));
        }
    }
}

pub async fn tidy(runtime: &Runtime, gateway: &Gateway) {
    let mut changes = runtime.context.registry.changes();
    let ready = async {
        while !runtime.is_ready() {
            changes.changed().await;
        }
    };
    let _ = tokio::time::timeout(TIDY_EVERY, ready).await;
    footprint::release_all();
    loop {
        tokio::time::sleep(if runtime.context.store.is_failing() {
            Duration::from_secs(1)
        } else {
            TIDY_EVERY
        })
        .await;
        gateway.tidy();
        footprint::release_freed();
        if let Err(error) = drop_expired(runtime).await {
            tracing::error!("cannot drop what has expired: {error}");
        }
    }
}

/// A bound on the events holds from the start, and from the moment that it is changed.
pub async fn follow_retention(runtime: &Runtime) {
    // Segments keep to their bound by themselves. A database takes batches from every replica.
    if let Some(shared) = runtime.context.store.shared() {
        let trim = || async {
            let events = &runtime.context.config().events;
            if replicas::leads(runtime, |_| true) {
                shared
                    .trim_events(now().saturating_sub(events.max_age.millis()), events.max_size.0 as u64)
                    .await?;
            }
            Ok(())
        };
        return every_second("drop old events", trim).await;
    }
    let mut changes = runtime.context.registry.changes();
    let mut applied = None;
    loop {
        let events = &runtime.context.config().events;
        let wanted = Some((events.max_age, events.max_size));
        if std::mem::replace(&mut applied, wanted) != wanted
            && let Err(error) = drop_old_events(runtime).await
        {
            tracing::error!("cannot drop old events: {error}");
        }
        changes.changed().await;
    }
}

pub(super) async fn drop_old_events(runtime: &Runtime) -> ApiResult<()> {
    let events = &runtime.context.config().events;
    if replicas::leads(runtime, |_| true) {
        runtime.context.store.expire(now(), events.max_age.millis(), events.max_size.0 as u64).await?;
    }
    Ok(())
}

pub async fn refresh_identity(runtime: &Runtime) {
    runtime.context.identity.run(&runtime.context.egress, || runtime.context.config().oidc.clone()).await;
}

pub async fn feed_sink(runtime: &Runtime) {
    let catch_up = || async {
        while sink::feed_sink(runtime).await? {}
        Ok(())
    };
    every_second("write to `event_sink`", catch_up).await;
}

pub async fn export_spans(runtime: &Runtime) {
    every_second("export spans", || send_spans(runtime)).await;
}

/// A failure is logged when it begins, not each time.
async fn every_second<F: Future<Output = anyhow::Result<()>>>(what: &str, chore: impl Fn() -> F) {
    let mut last: anyhow::Result<()> = Ok(());
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let done = chore().await;
        if let (Ok(()), Err(cause)) = (&last, &done) {
            tracing::warn!("cannot {what}: {cause}");
        }
        last = done;
    }
}

pub async fn sweep(runtime: &Runtime) {
    loop {
        let started = std::time::Instant::now();
        if let Err(error) = detect::sweep_watched_folders(&runtime.context).await {
            tracing::error!("cannot look through the watched folders: {error}");
        }
        // Large folders are looked through less often. A call that names a skill checks it anyway.
        tokio::time::sleep(SWEEP_EVERY.max((50 * started.elapsed()).min(Duration::from_secs(30)))).await;
    }
}

pub async fn drop_expired(runtime: &Runtime) -> ApiResult<()> {
    runtime.context.pipeline.counters.forget_expired(now());
    drop_old_events(runtime).await?;
    runtime
        .context
        .pipeline
        .ledgers
        .tidy(&runtime.context.config(), replicas::leads(runtime, |_| true))
        .await?;
    if replicas::leads(runtime, |_| true) {
        let forgotten = runtime.context.store.transact(|change| {
            change.forget_expired();
            ApiResult::Ok(())
        });
        forgotten.await?;
    }
    insights::current_insights(&runtime.context).await.map(drop)
}

/// Sends the spans that wait, or drops them if the collector does not take them.
pub async fn send_spans(runtime: &Runtime) -> anyhow::Result<()> {
    let Some(otlp) = runtime.context.config().otlp.clone() else { return Ok(()) };
    let headers =
        otlp.headers.into_iter().map(|(name, value)| Ok((name, secrets::expand(&runtime.context, &value)?)));
    let headers = headers.collect::<Result<_, ExpandError>>()?;
    Ok(runtime.tracer.export(&runtime.context.egress, &otlp.endpoint, headers).await?)
}
