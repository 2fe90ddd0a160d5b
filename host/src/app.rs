//! Wiring, reload and shutdown.

use crate::admin::Admin;
use crate::base::config::Config;
use crate::base::config::watch::Watcher;
use crate::base::listener::Listener;
use crate::engine::sandbox::FirstLoad;
use crate::engine::sandbox::Sandbox;
use crate::runtime::{Runtime, chores};
use crate::state::workspace::{self, Presence};
use anyhow::Result;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

/// How long calls under way get to finish at shutdown.
const DRAIN: Duration = Duration::from_secs(25);

pub struct App {
    pub runtime: Arc<Runtime>,
    pub presence: Presence,
    /// The key files that this start created.
    pub new_keys: Vec<PathBuf>,
    listeners: JoinSet<()>,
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
        let agents = Listener::bind(config.listen, config.tls.as_ref()).await?;
        let operators = Listener::bind(config.admin_listen, config.admin_tls.as_ref()).await?;
        config.listen = agents.address;
        config.admin_listen = operators.address;
        let config = Arc::new(config);

        let sandbox =
            Sandbox::new(Sandbox::own_program(), config.cache_dir(), &key, FirstLoad::QuickThenOptimised);
        let runtime = Runtime::start(Arc::clone(&config), store, sandbox).await?;
        let admin_token = crate::state::auth::admin_token_from_environment();
        for secret in [hex::encode(key.expose())].into_iter().chain(admin_token) {
            runtime.context.pipeline.add_own_secret(&secret);
        }
        let new_keys =
            crate::manage::access::keys::create_first_keys(&runtime.context, &config.data_dir).await?;

        let gateway = runtime.gateway();
        let presence = Presence {
            pid: std::process::id(),
            url: agents.url(),
            admin_url: operators.url(),
            local_token: gateway.local_token.clone(),
        };
        let certified = [&agents, &operators].map(Arc::downgrade);
        runtime.spawn("reload", |runtime| async move {
            chores::follow_config(&runtime, watcher, hangups, certified).await
        });
        let tidied = Arc::clone(&gateway);
        runtime.spawn("tidy", |runtime| async move { chores::tidy(&runtime, &tidied).await });
        let draining = &runtime.context.pipeline.draining;
        let mut listeners = JoinSet::new();
        listeners.spawn(agents.serve(gateway, draining.clone()));
        listeners.spawn(operators.serve(Admin::new(&runtime), draining.clone()));
        Ok(Self {
            _locks: [presence.announce(&config.data_dir)?, claimed],
            runtime,
            presence,
            new_keys,
            listeners,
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
        self.runtime.context.pipeline.draining.cancel();
        let drained = tokio::time::timeout(DRAIN, std::mem::take(&mut self.listeners).join_all());
        tokio::select! {
            _ = drained => {}
            () = self.stop_requested() => {}
        }
        Ok(self.runtime.stop().await?)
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
