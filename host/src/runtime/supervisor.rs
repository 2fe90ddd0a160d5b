//! Notices when a task that should last as long as the gateway ends.

use futures_util::FutureExt;
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

#[derive(Clone, Default)]
pub struct Supervisor {
    failed: Arc<Mutex<BTreeSet<String>>>,
}

impl Supervisor {
    /// The task has failed if it returns or panics. To stop it on purpose, drop it.
    pub fn watch<F: Future<Output = ()>>(&self, name: &str, task: F) -> impl Future<Output = ()> + use<F> {
        let failed = Arc::clone(&self.failed);
        let name = name.to_owned();
        AssertUnwindSafe(task).catch_unwind().map(move |_| {
            tracing::error!("the task `{name}` has ended, so the gateway is not ready; restart it");
            failed.lock().insert(name);
        })
    }

    pub fn failed_tasks(&self) -> Vec<String> {
        self.failed.lock().iter().cloned().collect()
    }
}

#[tokio::test]
async fn a_task_that_panics_or_returns_has_failed_and_one_that_is_stopped_has_not() {
    let supervisor = Supervisor::default();
    let stopped = tokio::spawn(supervisor.watch("stopped", std::future::pending()));
    stopped.abort();
    assert!(stopped.await.is_err());
    supervisor.watch("returns", async {}).await;
    supervisor.watch("panics", async { panic!("on purpose") }).await;
    assert_eq!(supervisor.failed_tasks(), ["panics", "returns"]);
}
