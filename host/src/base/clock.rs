//! The wall clock, and times as text.

use callgate_core::Millis;
use std::cell::Cell;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use tokio::time::Instant;

thread_local! {
    /// A time on the wall clock, and the same moment on Tokio's.
    static TIED: Cell<Option<(Millis, Instant)>> = const { Cell::new(None) };
}

pub fn now() -> Millis {
    match TIED.get() {
        Some((then, moment)) => then + moment.elapsed().as_millis() as Millis,
        None => SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as Millis),
    }
}

/// From now on, this thread's time passes as its Tokio runtime's does, which can be paused and advanced.
pub fn tie_to_runtime() {
    TIED.set(Some((now(), Instant::now())));
}

/// A time as RFC 3339, in UTC.
pub fn timestamp(time: Millis) -> String {
    const LAST_FORMATTABLE: Millis = 253_402_300_799_999;
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(time.min(LAST_FORMATTABLE)))
        .to_string()
}

pub fn parse_timestamp(text: &str) -> Option<Millis> {
    Some(humantime::parse_rfc3339_weak(text).ok()?.duration_since(UNIX_EPOCH).ok()?.as_millis() as Millis)
}
