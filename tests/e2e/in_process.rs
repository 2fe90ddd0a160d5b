//! The gateway in the test's own process, on a clock that only the test moves.

mod pipeline;
mod proxy;
mod reconciler;

use crate::support::*;
use callgate::base::config::Config;
use callgate::engine::sandbox::{FirstLoad, Sandbox};
use callgate::runtime::Runtime;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use tokio::task::{JoinHandle, spawn_blocking};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

struct Paused {
    runtime: Arc<Runtime>,
    home: Home,
    /// Tokio moves a paused clock by itself when it is idle, unless a blocking task runs. This keeps one running.
    _brake: mpsc::Sender<()>,
}

impl Paused {
    async fn start(config: &str) -> Self {
        let home = Home::new(config);
        let config = Arc::new(Config::load(Some(&home.path("callgate.toml"))).unwrap());
        let (_, store) = callgate::state::workspace::open(&config).await.unwrap();
        let cache_key = callgate::base::seal::Key::from_hex(&home.environment[0].1).unwrap();
        let sandbox = Sandbox::new(
            env!("CARGO_BIN_EXE_callgate").into(),
            config.cache_dir(),
            &cache_key,
            FirstLoad::Optimised,
        );
        let runtime = Runtime::start(config, store, sandbox).await.unwrap();
        let (brake, released) = mpsc::channel();
        spawn_blocking(move || released.recv());
        tokio::time::pause();
        callgate::base::clock::tie_to_runtime();
        until("it is ready", Duration::ZERO, || runtime.is_ready()).await;
        Self { runtime, home, _brake: brake }
    }
}

/// Lets threads and sockets get on, and moves the clock by `step` after each look.
async fn until(what: &str, step: Duration, mut holds: impl FnMut() -> bool) {
    let started = std::time::Instant::now();
    while !holds() {
        assert!(started.elapsed() < 60 * SECOND, "it never happened: {what}");
        tokio::time::advance(step).await;
        spawn_blocking(|| std::thread::sleep(Duration::from_millis(10))).await.unwrap();
    }
}

async fn finish<T>(task: JoinHandle<T>, step: Duration) -> T {
    until("the task ends", step, || task.is_finished()).await;
    task.await.unwrap()
}
