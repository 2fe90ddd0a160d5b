//! The log.

use crate::base::config::LogFormat;
use tracing::Level;

/// Logs to standard error, at the level in `CALLGATE_LOG` or else at `default`.
pub fn start(format: LogFormat, default: Level) {
    let level = std::env::var("CALLGATE_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(default);
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_max_level(level).with_target(false);
    // Otherwise a log that cannot be written, as on a full disk, panics in the middle of a call.
    let log = log.log_internal_errors(false);
    let _ = match format {
        LogFormat::Text => log.try_init(),
        LogFormat::Json => log.json().flatten_event(true).try_init(),
    };
}
