//! Work that is too long for a thread that other callers share.

use tokio::runtime::{Handle, RuntimeFlavor};

/// Going over more text than this would keep other callers waiting.
const INLINE_BYTES: usize = 256 << 10;

/// The thread's other tasks move to another thread meanwhile.
pub fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}

pub fn if_large<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes > INLINE_BYTES { blocking(work) } else { work() }
}

/// For one quick pass over a text. Up to this size it takes little longer than handing the thread over.
pub fn if_very_large<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if_large(bytes / 8, work)
}
