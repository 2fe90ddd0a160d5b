//! What a sandbox reports of its server.

use crate::base::seal::{Masker, mask_secrets};
use crate::state::store::reach::{Attempt, Grant, Refusal};
use callgate_core::text::plain;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The same thing is reported again only after this long.
const QUIET: Duration = Duration::from_secs(300);
/// Of each kind, in that time.
const MOST_REPORTS: usize = 500;
const TARGET_BYTES: usize = 500;

#[derive(Clone, Debug)]
pub enum Reach {
    Contacted(String),
    Refused(Refusal),
    Used { place: String, is_written: bool },
}

#[async_trait::async_trait]
pub trait Witness: Send + Sync {
    fn note(&self, server: &Arc<str>, reach: Reach);
    /// Asks a person, unless one has decided, and waits a while.
    async fn is_host_approved(&self, server: &Arc<str>, host: &str) -> bool;
}

/// Passes one process's reports on, with no repeats and no credential.
#[derive(Clone, Default)]
pub struct Watcher(Arc<Watching>);

#[derive(Default)]
struct Watching {
    server: Arc<str>,
    witness: Option<Arc<dyn Witness>>,
    masker: Masker,
    /// For contacts, refusals and places.
    reported: Mutex<[HashMap<String, Instant>; 3]>,
    last_refusal: Mutex<Option<String>>,
    outdated: tokio::sync::Notify,
}

impl Watcher {
    pub fn new(server: &Arc<str>, witness: Option<Arc<dyn Witness>>, secrets: &[String]) -> Self {
        let masker = Masker::new(secrets);
        Self(Arc::new(Watching { server: Arc::clone(server), witness, masker, ..Watching::default() }))
    }

    /// Rings when only a new process can have the sandbox that the config asks for.
    pub fn outdated(&self) -> &tokio::sync::Notify {
        &self.0.outdated
    }

    /// It may explain why the process ended.
    pub fn last_refusal(&self) -> Option<String> {
        self.0.last_refusal.lock().clone()
    }

    pub(super) fn contacted(&self, host: &str) {
        if self.is_news(0, host.to_owned()) {
            self.pass_on(Reach::Contacted(self.shown(host)));
        }
    }

    pub(super) fn refused(&self, attempt: Attempt, target: &str, grant: Option<Grant>) {
        if !self.is_news(1, format!("{attempt:?} {target}")) {
            return;
        }
        let target = self.shown(target);
        let grant = grant.filter(|grant| self.shown(grant.entry()) == grant.entry());
        *self.0.last_refusal.lock() =
            Some(format!("its sandbox refused to let it {} {target}", attempt.verb()));
        self.pass_on(Reach::Refused(Refusal { attempt, target, grant }));
    }

    pub(super) fn used(&self, place: String, is_written: bool) {
        if self.shown(&place) == place && self.is_news(2, format!("{is_written} {place}")) {
            self.pass_on(Reach::Used { place, is_written });
        }
    }

    pub(super) async fn is_host_approved(&self, host: &str) -> bool {
        match &self.0.witness {
            Some(witness) if self.shown(host) == host => witness.is_host_approved(&self.0.server, host).await,
            _ => false,
        }
    }

    fn pass_on(&self, reach: Reach) {
        self.0.witness.iter().for_each(|witness| witness.note(&self.0.server, reach.clone()));
    }

    fn shown(&self, text: &str) -> String {
        plain(mask_secrets(self.0.masker.mask(text).as_deref().unwrap_or(text)), TARGET_BYTES)
    }

    fn is_news(&self, kind: usize, key: String) -> bool {
        let reported = &mut self.0.reported.lock()[kind];
        if reported.get(&key).is_some_and(|at| at.elapsed() < QUIET) {
            return false;
        }
        reported.retain(|_, at| at.elapsed() < QUIET);
        reported.len() < MOST_REPORTS && reported.insert(key, Instant::now()).is_none()
    }
}
