//! The Model Context Protocol, as far as a gateway must understand it.

pub mod given;
pub mod headers;
mod message;
pub mod names;
pub mod schema;

pub use message::{Message, Request, RpcError, notification, request, response, tool_error};
use serde::{Deserialize, Serialize};

/// The keys of `_meta` that the specification defines.
pub mod meta {
    pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
    pub const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
    pub const PROGRESS: &str = "progressToken";
    pub const TRACING: [&str; 3] = ["traceparent", "tracestate", "baggage"];
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
    strum::IntoStaticStr,
)]
pub enum Revision {
    #[serde(rename = "2024-11-05")]
    #[strum(serialize = "2024-11-05")]
    November2024,
    #[serde(rename = "2025-03-26")]
    #[strum(serialize = "2025-03-26")]
    March2025,
    #[serde(rename = "2025-06-18")]
    #[strum(serialize = "2025-06-18")]
    June2025,
    #[serde(rename = "2025-11-25")]
    #[strum(serialize = "2025-11-25")]
    November2025,
    #[serde(rename = "2026-07-28")]
    #[strum(serialize = "2026-07-28")]
    July2026,
}

impl Revision {
    pub const ALL: [Self; 5] =
        [Self::November2024, Self::March2025, Self::June2025, Self::November2025, Self::July2026];
    /// The newest revision that starts with `initialize`.
    pub const LEGACY: Self = Self::November2025;
    /// The revision in which every request describes itself.
    pub const MODERN: Self = Self::July2026;

    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|revision| revision.name() == name)
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// A log level, by its place from `debug` up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogLevel(u8);

impl LogLevel {
    const NAMES: [&str; 8] =
        ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];
    pub const DEBUG: Self = Self(0);

    pub fn parse(name: &str) -> Option<Self> {
        Self::NAMES.iter().position(|known| *known == name).map(|place| Self(place as u8))
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[usize::from(self.0)]
    }
}

/// What a server may ask of a client.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ClientFeature {
    Sampling,
    Elicitation,
    Roots,
}

impl ClientFeature {
    pub const ALL: [Self; 3] = [Self::Sampling, Self::Elicitation, Self::Roots];

    pub fn of_method(method: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|feature| feature.method() == method)
    }

    pub fn method(self) -> &'static str {
        match self {
            Self::Sampling => "sampling/createMessage",
            Self::Elicitation => "elicitation/create",
            Self::Roots => "roots/list",
        }
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// What a server offers, of what the gateway can carry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Offers {
    pub tools: bool,
    pub prompts: bool,
    pub resources: bool,
    pub subscriptions: bool,
    pub completions: bool,
    pub logging: bool,
}

impl Offers {
    pub fn read(capabilities: crate::json::Value) -> Self {
        let has = |name| capabilities.present(name).is_some();
        let subscribe = capabilities.get("resources").and_then(|resources| resources.get("subscribe"));
        Self {
            tools: has("tools"),
            prompts: has("prompts"),
            resources: has("resources"),
            subscriptions: subscribe.is_some_and(|flag| flag.is_true()),
            completions: has("completions"),
            logging: has("logging"),
        }
    }
}
