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
//! fn forge() -> Released { Released(callgate_core::json::Shared::empty_object(), Default::default()) }
//! ```

use super::conform::conforming;
use super::inspect::{Inspected, MISFIT, UNSTORED, has_inspectors, inspect_and_record};
use super::screening::{Screening, outlined, with_notice};
use super::{Pipeline, Receipt, teaching};
use crate::base::clock::now;
use crate::base::offload;
use crate::engine::registry::Registry;
use crate::engine::sandbox::Subject;
use crate::state::auth::Principal;
use crate::state::counters::Readings;
use callgate_core::json::Shared;
use callgate_core::labels::Labelled;
use std::sync::Arc;

/// JSON from a server that no policy has seen yet.
#[derive(Clone)]
pub struct ServerText(Shared);

/// JSON from a server that every policy which inspects results has let through.
pub struct Released(Shared, Changes);

/// For a caller that ran the tool itself, and has the result as it was.
#[derive(Clone, Copy, Default)]
pub struct Changes {
    pub is_rewritten: bool,
    pub is_flagged: bool,
}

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

    pub fn changes(&self) -> Changes {
        self.1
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
        let profile = Labelled::of_server_text(false).profile;
        let subject =
            Subject { profile, ..self.unjudged(&registry, principal, session, tool, Shared::empty_object()) };
        self.release_about(&registry, &Arc::new(subject), text).await
    }

    /// For the result of a tool that the caller ran itself. It is left to the caller to add the notice.
    pub async fn release_observed(
        &self,
        principal: &Arc<Principal>,
        session: Option<Arc<str>>,
        tool: &str,
        arguments: Shared,
        text: ServerText,
    ) -> Result<Released, Withheld> {
        let registry = self.registry.get();
        let approved =
            registry.approved_tool(tool).filter(|(server, _)| principal.reaches_server(&server.name));
        let tool = approved.map_or(tool, |(_, item)| &item.canonical);
        let subject = Arc::new(Subject {
            profile: registry.profile_of(tool, Some(arguments.value())),
            definition: approved.map(|(_, item)| item.json.clone()),
            ..self.unjudged(&registry, principal, session, tool, arguments)
        });
        teaching::learn_call(self, &registry, &subject, false).await.map_err(unlearnt)?;
        self.screen_and_inspect(&registry, &subject, text).await
    }

    fn unjudged(
        &self,
        registry: &Registry,
        principal: &Arc<Principal>,
        session: Option<Arc<str>>,
        tool: &str,
        arguments: Shared,
    ) -> Subject {
        Subject {
            principal: Arc::clone(principal),
            session,
            time: now(),
            protected: Arc::clone(&registry.protected),
            readings: Arc::new(Readings::new(Some(Arc::clone(&self.counters)), Default::default())),
            ..Subject::sample(tool, arguments)
        }
    }

    async fn release_about(
        &self,
        registry: &Registry,
        subject: &Arc<Subject>,
        text: ServerText,
    ) -> Result<Released, Withheld> {
        let Released(json, changes) = self.screen_and_inspect(registry, subject, text).await?;
        let noticed = changes
            .is_flagged
            .then(|| offload::if_large(json.raw().len(), || with_notice(json.raw())))
            .flatten();
        Ok(Released(noticed.unwrap_or(json), changes))
    }

    async fn screen_and_inspect(
        &self,
        registry: &Registry,
        subject: &Arc<Subject>,
        ServerText(json): ServerText,
    ) -> Result<Released, Withheld> {
        let size = json.raw().len();
        let (screening, treatment) = offload::if_large(size, || {
            let screening = Screening::of(json.raw(), subject, registry);
            let treatment = screening.treatment(json.raw(), registry, &self.own_secrets.load().1);
            (screening, treatment)
        });
        teaching::learn_result(self, registry, subject, screening).await.map_err(unlearnt)?;
        let mut changes =
            Changes { is_rewritten: treatment.rewritten.is_some(), is_flagged: treatment.needs_notice };
        let mut json = match treatment.rewritten {
            Some(rewritten) => offload::blocking(|| {
                conforming(json.raw(), outlined(rewritten)?, subject.definition.as_ref())
            })
            .ok_or_else(|| Withheld(MISFIT.into()))?,
            None => json,
        };
        if treatment.answer.is_some() || has_inspectors(&registry.policies, subject) {
            match Box::pin(inspect_and_record(self, registry, subject, json.raw(), treatment.answer.as_ref()))
                .await
            {
                Inspected::Untouched => {}
                Inspected::Redacted(redacted) => {
                    json = redacted;
                    changes.is_rewritten = true;
                }
                Inspected::Withheld(reason) => return Err(Withheld(reason)),
            }
        }
        Ok(Released(json, changes))
    }
}

fn unlearnt(error: crate::state::store::StoreError) -> Withheld {
    tracing::error!("a result is withheld: {error}");
    Withheld(UNSTORED.into())
}
