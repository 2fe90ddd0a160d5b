//! Wiring, reload and shutdown.

use crate::admin::Admin;
use crate::base::config::Config;
use crate::base::config::watch::Watcher;
use crate::base::egress::Egress;
use crate::base::listener::Listener;
use crate::engine::pipeline::{Pipeline, Usage};
use crate::engine::registry::{Published, Registry};
use crate::engine::sandbox::Sandbox;
use crate::manage::Control;
use crate::proxy::downstream::Gateway;
use crate::state::counters::Counters;
use crate::state::journal::Journal;
use crate::state::workspace::{self, Presence};
use anyhow::{Result, anyhow};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

/// How long calls under way get to finish at shutdown.
const DRAIN: Duration = Duration::from_secs(25);
const TIDY_EVERY: Duration = Duration::from_secs(10);
const SWEEP_EVERY: Duration = Duration::from_secs(2);
const SETTLING: Duration = Duration::from_secs(1);

pub struct App {
    pub control: Arc<Control>,
    pub presence: Presence,
    /// The key files that this start created.
    pub new_keys: Vec<PathBuf>,
    listeners: JoinSet<()>,
    chores: JoinSet<()>,
    stop_signals: [tokio::signal::unix::Signal; 2],
    /// Locks that last as long as the gateway.
    _locks: [std::fs::File; 2],
}

impl App {
    /// Nothing is accepted before the policies are active.
    pub async fn start(mut config: Config) -> Result<Self> {
        let stop_signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
        let hangups = signal(SignalKind::hangup())?;
        // With a handler, a write past a limit on file size fails like one to a full disk.
        drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
        raise_file_limit();
        let watcher = Watcher::new(config.files());
        let is_guessable =
            workspace::secret_variable(workspace::ADMIN_VARIABLE)?.is_some_and(|token| token.len() < 16);
        anyhow::ensure!(
            !is_guessable || config.admin_listen.ip().is_loopback() && config.admin_public_url.is_none(),
            "{} needs at least 16 characters where the network can reach the admin listener",
            workspace::ADMIN_VARIABLE
        );
        let claimed = workspace::claim(&config.data_dir)?;
        let (key, store) = workspace::open(&config).await?;
        let agents =
            Listener::bind(config.listen, config.tls.as_ref()).await.map_err(|cause| anyhow!(cause))?;
        let operators = Listener::bind(config.admin_listen, config.admin_tls.as_ref())
            .await
            .map_err(|cause| anyhow!(cause))?;
        (config.listen, config.admin_listen) = (agents.address, operators.address);
        let config = Arc::new(config);

        let journal = Journal::open(&config.data_dir, Arc::clone(&store)).await?;
        // Replicas keep their counters only in the database.
        let amounts = if store.shared().is_some() { Vec::new() } else { store.amounts(None).await? };
        let pipeline = Arc::new(Pipeline {
            registry: Arc::new(Published::new(Registry::bare(Arc::clone(&config)))),
            counters: Arc::new(Counters::restore(amounts)),
            store,
            journal: Arc::clone(&journal),
            usage: Usage::default(),
            draining: CancellationToken::new(),
        });
        let sandbox = Sandbox::new(Sandbox::own_program(), config.cache_dir(), &key)?;
        let control = Control::new(
            Arc::clone(&pipeline),
            sandbox,
            Egress::new(config.ca_file.as_deref()).map_err(|cause| anyhow!(cause))?,
        );
        control.start().await?;
        let new_keys = control.create_first_keys(&config.data_dir).await?;

        let gateway = Gateway::new(&control);
        let presence = Presence {
            pid: std::process::id(),
            url: agents.url(),
            admin_url: operators.url(),
            local_token: gateway.local_token.clone(),
        };
        let (mut listeners, mut chores) = (JoinSet::new(), JoinSet::new());
        let supervisor = &control.supervisor;
        chores.spawn(supervisor.watch("journal", async move { journal.run().await }));
        chores.spawn(supervisor.watch("tidy", tidy(Arc::clone(&control), Arc::clone(&gateway))));
        macro_rules! chores {
            ($($name:literal: $chore:expr),*) => { $({
                let control = Arc::clone(&control);
                chores.spawn(supervisor.watch($name, async move { $chore(&control).await }));
            })* };
        }
        chores!("skill folders": sweep, "event sink": feed_sink, "spans": export_spans, "identity": refresh_identity);
        chores!("store": Control::follow, "policies": Control::follow_policies, "webhooks": Control::deliver_announcements);
        let reloading =
            reload(Arc::clone(&control), watcher, hangups, [&agents, &operators].map(Arc::downgrade));
        chores.spawn(supervisor.watch("reload", reloading));
        listeners.spawn(agents.serve(gateway, pipeline.draining.clone()));
        listeners.spawn(operators.serve(Admin::new(&control), pipeline.draining.clone()));
        Ok(Self {
            _locks: [presence.announce(&config.data_dir)?, claimed],
            control,
            presence,
            new_keys,
            listeners,
            chores,
            stop_signals,
        })
    }

    pub async fn stop_requested(&mut self) {
        let [terminate, interrupt] = &mut self.stop_signals;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }

    /// Takes no more calls, lets those under way finish, and reaps every child. A second signal cuts the wait short.
    pub async fn shut_down(mut self) -> Result<()> {
        self.control.pipeline.draining.cancel();
        let drained = tokio::time::timeout(DRAIN, std::mem::take(&mut self.listeners).join_all());
        tokio::select! {
            _ = drained => {}
            () = self.stop_requested() => {}
        }
        self.chores.shutdown().await;
        self.control.stop().await;
        self.control.pipeline.journal.flush().await?;
        let last_words = async { tokio::join!(self.control.feed_sink(), self.control.export_spans()) };
        let _ = tokio::time::timeout(Duration::from_secs(2), last_words).await;
        Ok(())
    }
}

async fn reload(
    control: Arc<Control>,
    mut watcher: Watcher,
    mut hangups: tokio::signal::unix::Signal,
    listeners: [std::sync::Weak<Listener>; 2],
) {
    loop {
        let is_retry = tokio::select! {
        () = watcher.changed() => false,
        _ = hangups.recv() => false,
        () = control.retry_is_due() => true,
        };
        if is_retry && !watcher.is_settled() {
            // The file that is being written takes the place of the one that failed.
            let _ = tokio::time::timeout(SETTLING, watcher.changed()).await;
            if !watcher.is_settled() {
                continue;
            }
        }
        // A file that only the new config names is watched even if it is what makes the reload fail.
        let running = control.config();
        let mut files = running.files();
        files.extend(Config::load(Some(&running.source.path)).iter().flat_map(Config::files));
        watcher = Watcher::new(files);
        if control.reload(is_retry).await.is_err() && is_retry {
            continue;
        }
        let config = control.config();
        for (listener, tls) in
            listeners.iter().filter_map(std::sync::Weak::upgrade).zip([&config.tls, &config.admin_tls])
        {
            listener
                .load_certificate(tls.as_ref())
                .unwrap_or_else(|cause| tracing::error!("the earlier certificate stays: {cause}"));
        }
    }
}

async fn tidy(control: Arc<Control>, gateway: Arc<Gateway>) {
    loop {
        tokio::time::sleep(if control.store.is_failing() { Duration::from_secs(1) } else { TIDY_EVERY })
            .await;
        gateway.tidy();
        if let Err(error) = control.tidy().await {
            tracing::error!("cannot drop what has expired: {error}");
        }
    }
}

async fn refresh_identity(control: &Control) {
    control.identity.run(&control.egress, || control.config().oidc.clone()).await;
}

async fn feed_sink(control: &Control) {
    let catch_up = || async {
        while control.feed_sink().await.map_err(|error| error.to_string())? {}
        Ok(())
    };
    every_second("write to `event_sink`", catch_up).await;
}

async fn export_spans(control: &Control) {
    every_second("export spans", || control.export_spans()).await;
}

/// A failure is logged when it begins, not each time.
async fn every_second<F: Future<Output = Result<(), String>>>(what: &str, chore: impl Fn() -> F) {
    let mut last = Ok(());
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let done = chore().await;
        if let (Ok(()), Err(cause)) = (&last, &done) {
            tracing::warn!("cannot {what}: {cause}");
        }
        last = done;
    }
}

async fn sweep(control: &Control) {
    loop {
        let started = std::time::Instant::now();
        if let Err(error) = control.sweep_watched_folders().await {
            tracing::error!("cannot look through the watched folders: {error}");
        }
        // Large folders are looked through less often. A call that names a skill checks it anyway.
        tokio::time::sleep(SWEEP_EVERY.max((50 * started.elapsed()).min(Duration::from_secs(30)))).await;
    }
}

fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(65_536).max(limit.current.unwrap_or(u64::MAX));
    let set = |files| setrlimit(Resource::Nofile, Rlimit { current: Some(files), ..limit });
    // The most that macOS promises.
    let _ = set(wanted).or_else(|_| set(wanted.min(10_240)));
}
