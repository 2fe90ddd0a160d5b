//! Why the files on disk are not what is being served. They stay wanted, and are tried again.

use crate::api::error::ApiError;
use crate::runtime::Runtime;
use std::time::Duration;
use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(crate) struct ReloadFailure {
    pub cause: String,
    /// Nothing is known against the files, so a gateway that does not serve them is not ready.
    pub is_stores_fault: bool,
    pause: Duration,
    retry_at: Option<Instant>,
}

impl ReloadFailure {
    /// A failure that repeats is tried less and less often, unless it lies in the store.
    pub fn after(earlier: Option<&Self>, error: &ApiError) -> Self {
        let cause = error.to_string();
        let is_stores_fault = matches!(error, ApiError::Store(_));
        let repeated = earlier.filter(|earlier| earlier.cause == cause && !is_stores_fault);
        let pause = repeated.map_or(FIRST_PAUSE, |earlier| (earlier.pause * 2).min(LONGEST_PAUSE));
        Self { cause, is_stores_fault, pause, retry_at: Some(Instant::now() + pause) }
    }

    /// For a file that is older than the one in force.
    pub fn without_retry(self) -> Self {
        Self { retry_at: None, ..self }
    }
}

/// Returns once a reload that failed should be tried again.
pub async fn retry_is_due(runtime: &Runtime) {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let retry_at = runtime.reload_failure.lock().as_ref().and_then(|failure| failure.retry_at);
        if retry_at.is_some_and(|due| due <= Instant::now())
            && runtime.context.store.check_reachable().is_ok()
        {
            return;
        }
    }
}
