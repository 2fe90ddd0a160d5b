//! The gate for what a server says. Its text reaches the proxy's client side only as a [`ServerText`], which
//! cannot be read, and only the pipeline turns that into a [`Released`], which can.
//!
//! ```
//! fn send(text: &callgate::engine::pipeline::Released) -> &str { text.json().raw() }
//! ```
//!
//! ```compile_fail,E0599
//! fn send(text: &callgate::engine::pipeline::ServerText) -> &str { text.json().raw() }
//! ```
//!
//! ```compile_fail,E0616
//! fn send(text: &callgate::engine::pipeline::ServerText) -> &str { text.0.raw() }
//! ```
//!
//! ```compile_fail,E0423
//! use callgate::engine::pipeline::Released;
//! fn forge() -> Released { Released(callgate_core::json::Shared::empty_object()) }
//! ```

use super::inspect::{Inspected, has_inspectors, inspect_and_record};
use super::{Pipeline, Receipt};
use crate::base::clock::now;
use crate::engine::registry::Registry;
use crate::engine::sandbox::Subject;
use crate::state::auth::Principal;
use crate::state::counters::Readings;
use callgate_core::json::Shared;
use std::sync::Arc;

/// JSON from a server that no policy has seen yet.
#[derive(Clone)]
pub struct ServerText(Shared);

/// JSON from a server that every policy which inspects results has let through.
pub struct Released(Shared);

/// The reason that a policy gave.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Withheld(String);

impl ServerText {
    pub fn new(json: Shared) -> Self {
        Self(json)
    }

    /// Whether a member starts with a text, which is enough to tell whom it concerns.
    pub fn member_starts_with(&self, key: &str, start: &str) -> bool {
        self.0.value().string(key).is_some_and(|text| text.starts_with(start))
    }
}

impl Released {
    pub fn json(&self) -> &Shared {
        &self.0
    }
}

impl Pipeline {
    /// For anything that a server says in the course of a call.
    pub async fn release(&self, receipt: &Receipt, text: ServerText) -> Result<Released, Withheld> {
        self.release_about(&receipt.registry, &receipt.judgement.subject, text).await
    }

    /// For what belongs to no judged call. Policies see it as a result of `tool`, called with no arguments.
    pub async fn release_unasked(
        &self,
        principal: &Arc<Principal>,
        session: Option<Arc<str>>,
        tool: &str,
        text: ServerText,
    ) -> Result<Released, Withheld> {
        let registry = self.registry.get();
        let subject = Subject {
            principal: Arc::clone(principal),
            session,
            time: now(),
            protected: Arc::clone(&registry.protected),
            readings: Arc::new(Readings::new(Some(Arc::clone(&self.counters)), Default::default())),
            ..Subject::sample(tool, Shared::empty_object())
        };
        self.release_about(&registry, &Arc::new(subject), text).await
    }

    async fn release_about(
        &self,
        registry: &Registry,
        subject: &Arc<Subject>,
        ServerText(json): ServerText,
    ) -> Result<Released, Withheld> {
        if !has_inspectors(&registry.policies, subject) {
            return Ok(Released(json));
        }
        match Box::pin(inspect_and_record(self, registry, subject, json.raw())).await {
            Inspected::Untouched => Ok(Released(json)),
            Inspected::Redacted(redacted) => Ok(Released(redacted)),
            Inspected::Withheld(reason) => Err(Withheld(reason)),
        }
    }
}
