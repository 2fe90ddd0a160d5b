//! The only place that knows how the protocol's revisions differ. It reads each message into a typed form,
//! from a list of the fields that may cross, and writes each in the receiver's revision.

pub mod from_client;
pub mod from_server;
pub mod to_client;
pub mod to_server;

use callgate_core::mcp::Revision;

/// The manners of one revision.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Era(pub Revision);

impl Era {
    pub const LEGACY: Self = Self(Revision::LEGACY);
    pub const MODERN: Self = Self(Revision::MODERN);

    pub fn named(name: &str) -> Option<Self> {
        Revision::parse(name).map(Self)
    }

    /// It opens with `initialize`, and keeps capabilities, log level and subscriptions in that session.
    /// Otherwise every request says all about itself.
    pub fn has_sessions(self) -> bool {
        !self.is_modern()
    }

    /// A server asks by ending the request, and the client sends it again with the answers. Otherwise it
    /// asks while the request is open.
    pub fn asks_by_round_trip(self) -> bool {
        self.is_modern()
    }

    /// Closing a request's stream cancels it. Otherwise only a notification does.
    pub fn cancels_by_closing(self) -> bool {
        self.is_modern()
    }

    pub fn has_batches(self) -> bool {
        self.0 <= Revision::March2025
    }

    /// Its tools' schemas may be of any JSON type, not only objects.
    pub fn takes_any_schema(self) -> bool {
        self.is_modern()
    }

    fn is_modern(self) -> bool {
        self.0 >= Revision::MODERN
    }
}
