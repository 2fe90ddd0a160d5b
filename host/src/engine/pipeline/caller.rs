//! What the pipeline needs from whoever waits for a call's verdict.

use futures_util::future::BoxFuture;

pub trait Caller: Sync {
    /// Whether a held call waits a while for its reviewer.
    fn waits(&self) -> bool;

    /// An abandoned call never runs by itself later.
    fn has_gone(&self) -> bool {
        false
    }

    /// Heard now and then while a call waits.
    fn still_held(&self, _hold: &str) {}

    /// The work of reaching the call's server, if any is left. It can find drift, so it comes before
    /// an approval is spent or an event is written.
    fn connect(&self) -> Option<BoxFuture<'_, ()>> {
        None
    }
}

/// A caller that sends the call on by itself.
pub struct SelfDispatching {
    pub waits: bool,
}

impl Caller for SelfDispatching {
    fn waits(&self) -> bool {
        self.waits
    }
}
