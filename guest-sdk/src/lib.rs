//! Write a Callgate policy: implement [`Policy`] and name the type in [`export_policy!`].
//!
//! ```
//! use callgate_sdk::{Call, Decision, Policy, SettingsError, Setup, Verdict, testing::Harness};
//!
//! #[derive(serde::Deserialize)]
//! struct RefundCap {
//!     most: f64,
//! }
//!
//! impl Policy for RefundCap {
//!     const NAME: &str = "refund-cap";
//!     const VERSION: &str = "1.0.0";
//!     type Settings = Self;
//!
//!     fn configure(settings: Self, setup: &mut Setup) -> Result<Self, SettingsError> {
//!         setup.judge("billing.refund");
//!         Ok(settings)
//!     }
//!
//!     fn evaluate(&self, call: &Call) -> Decision {
//!         match call.arguments().get::<f64>("/amount") {
//!             Some(Ok(amount)) if amount <= self.most => Decision::allow(),
//!             _ => Decision::pending_approval("the refund is above the cap"),
//!         }
//!     }
//! }
//!
//! callgate_sdk::export_policy!(RefundCap);
//!
//! let policy = Harness::<RefundCap>::new(r#"{"most": 100}"#).unwrap();
//! let decision = policy.evaluate("billing.refund", r#"{"amount": 250}"#);
//! assert_eq!(decision.verdict, Verdict::PendingApproval);
//! ```

mod call;
#[doc(hidden)]
pub mod component;
mod decision;
mod json;
mod provenance;
mod setup;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;
mod triggers;

pub use call::Call;
pub use component::additions::callgate::policy::tool::Label;
pub use component::inspecting::exports::callgate::policy::inspector::{Action, Inspection};
pub use component::policy::callgate::policy::state::Scope;
pub use component::policy::callgate::policy::types::{Decision, Redaction, SettingsError, TextKind, Verdict};
pub use json::{Json, Text, Walk};
pub use provenance::{AddressKind, Origin, Source};
pub use setup::Setup;
pub use triggers::{Check, Condition, TextTest, ValueTest};

/// Judges calls. `configure` runs once; every `evaluate` starts from a copy of its result.
pub trait Policy: Sized + Send + Sync + 'static {
    const NAME: &'static str;
    const VERSION: &'static str;
    /// A JSON Schema for the settings.
    const SETTINGS_SCHEMA: Option<&'static str> = None;
    /// Whether the policy uses counters, which the operator must grant.
    const USES_STATE: bool = false;
    /// Whether it asks where addresses and passages came from, which the operator must grant.
    const USES_PROVENANCE: bool = false;

    type Settings: serde::de::DeserializeOwned;

    fn configure(settings: Self::Settings, setup: &mut Setup) -> Result<Self, SettingsError>;

    fn evaluate(&self, call: &Call) -> Decision;
}

/// Also judges results. Export it with [`export_inspecting_policy!`].
pub trait Inspector: Policy {
    fn inspect(&self, call: &Call, result: &Json) -> Inspection;
}
