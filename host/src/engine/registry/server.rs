//! One server, and whether it is open.

use super::{Catalog, GoverningSkill, Item, Listing};
use crate::base::config::{OnDrift, ServerConfig};
use crate::state::auth::Principal;
use crate::state::store::ServerRecord;
use callgate_core::Millis;
use callgate_core::baseline::{Fingerprint, Lens, SchemaStatus};
use callgate_core::digest::Digest;
use callgate_core::labels::Profile;
use callgate_core::skill::{Mode, PartKind};
use parking_lot::Mutex;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

/// A server that no probe has matched for this many intervals is closed.
const TRUSTED_INTERVALS: u64 = 5;

pub struct Server {
    pub name: Arc<str>,
    pub config: Arc<ServerConfig>,
    /// The config file declares it.
    pub declared: bool,
    pub record: Arc<ServerRecord>,
    pub lens: Lens,
    pub catalog: Arc<Catalog>,
    pub live_digest: Option<Digest>,
    /// Its own skill record.
    pub skill: GoverningSkill,
    /// Parts with injected text that nobody has reviewed.
    pub flagged: BTreeSet<(PartKind, String)>,
    pub vitals: Arc<Vitals>,
    pub probe_interval: Millis,
    /// Of the login that probes use, if the server needs one.
    pub login: Option<LoginState>,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LoginState {
    Missing,
    Valid,
    Expired,
}

/// What probes have found since this process started the server. It outlives registries.
#[derive(Default)]
pub struct Vitals {
    last_success: AtomicU64,
    last_attempt: AtomicU64,
    /// Drift has been seen and is not stored yet.
    closing: AtomicBool,
    outage: Mutex<Option<String>>,
    /// With per-user credentials: what each person's own connection lists.
    personal: Mutex<HashMap<Arc<str>, Fingerprint>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Closure {
    Disabled,
    Quarantined,
    Pending,
    Changed,
    Unreachable,
    Blocked,
}

impl Server {
    pub fn is_enabled(&self) -> bool {
        self.config.enabled && !self.record.disabled && self.record.pin.status() != SchemaStatus::Quarantined
    }

    /// Why the server is not served, if it is not.
    pub fn closure(&self, now: Millis) -> Option<Closure> {
        Some(match self.record.pin.status() {
            SchemaStatus::Quarantined => Closure::Quarantined,
            _ if !self.is_enabled() => Closure::Disabled,
            SchemaStatus::Pending => Closure::Pending,
            SchemaStatus::Changed if self.config.on_drift == OnDrift::CloseServer => Closure::Changed,
            _ if self.vitals.closing.load(Ordering::Acquire) => Closure::Changed,
            SchemaStatus::Unknown => Closure::Unreachable,
            _ if !self.vitals.is_answering(now, self.probe_interval) => Closure::Unreachable,
            _ if self.skill.mode == Mode::Block => Closure::Blocked,
            _ => return None,
        })
    }

    /// Whether it may take part in anything that no policy judges: it is open, and its own record allows.
    pub fn is_trusted(&self, now: Millis) -> bool {
        self.closure(now).is_none() && self.skill.mode == Mode::Allow
    }

    /// A sentence for a model or a person, with the command that mends it and no upstream text.
    pub fn explain(&self, closure: Closure) -> String {
        let has_hidden_cause = closure == Closure::Unreachable && self.lacking_login().is_none();
        self.describe(closure) + if has_hidden_cause { "; `callgate status` shows why" } else { "" }
    }

    fn describe(&self, closure: Closure) -> String {
        let name = &self.name;
        match closure {
            Closure::Disabled if !self.config.enabled => {
                format!("server {name} is disabled in the config file")
            }
            Closure::Disabled => {
                format!("server {name} is disabled; an operator can run `callgate server enable {name}`")
            }
            Closure::Quarantined => {
                format!("server {name} is quarantined; an operator can run `callgate server review {name}`")
            }
            Closure::Pending => format!(
                "server {name} is pending its first approval; an operator can run `callgate server review {name}`"
            ),
            Closure::Changed => {
                format!(
                    "server {name} has changed its definitions since they were approved; an operator can run `callgate server review {name}`"
                )
            }
            Closure::Unreachable if let Some(lack) = self.lacking_login() => lack,
            Closure::Unreachable if self.vitals.last_attempt().is_none() && self.config.command.is_some() => {
                format!("server {name} is still starting, which takes a while if its code must be fetched")
            }
            Closure::Unreachable => {
                format!("server {name} is down: no recent probe has succeeded")
            }
            Closure::Blocked => format!(
                "server {name} is blocked by its skill record; an operator can run `callgate skill show {name}`"
            ),
        }
    }

    /// What a person should look at, if anything of the server is withheld against the config's wish.
    pub fn attention(&self, now: Millis) -> Option<String> {
        let name = &self.name;
        match self.closure(now) {
            Some(_) if !self.config.enabled => None,
            Some(closure) => Some(self.describe(closure)),
            None if self.record.pin.status() == SchemaStatus::Changed => Some(self.explain(Closure::Changed)),
            None if self.flagged.is_empty() && self.skill.mode == Mode::Quarantine => Some(format!(
                "server {name} has each call held by its skill record; an operator can run `callgate skill review {name}`"
            )),
            None if self.flagged.is_empty() => self.lacking_login(),
            None => Some(format!(
                "server {name} has text that the scanner flagged; an operator can run `callgate skill review {name}`"
            )),
        }
    }

    /// Whether an approved tool or prompt is kept from models although the server is open.
    pub fn withholds(&self, listing: Listing, name: &str) -> bool {
        let kind = if listing == Listing::Tools { PartKind::Tool } else { PartKind::Prompt };
        self.has_drifted(listing, name)
            || !self.flagged.is_empty() && self.flagged.contains(&(kind, name.to_owned()))
    }

    /// Whether a caller's own list has this approved item just as it was approved. None until it is read.
    pub fn offers_to(&self, principal: &Principal, listing: Listing, item: &Item) -> Option<bool> {
        if !self.config.is_per_user() {
            return Some(true);
        }
        let personal = self.vitals.personal.lock();
        let own = personal.get(principal.person())?;
        let digests = match listing {
            Listing::Tools => &own.tools,
            Listing::Prompts => &own.prompts,
        };
        Some(digests.get(&item.name) == Some(&item.digest))
    }

    fn lacking_login(&self) -> Option<String> {
        let lack = match self.login? {
            LoginState::Valid => return None,
            LoginState::Missing => "has no login",
            LoginState::Expired => "has a login that has expired",
        };
        let who = self.config.baseline_user.as_deref().unwrap_or("an operator");
        Some(format!("server {0} {lack}; {who} can run `callgate server login {0}`", self.name))
    }

    /// Under `close_tools`, whether this is among what closed. Prompts all do.
    pub fn has_drifted(&self, listing: Listing, name: &str) -> bool {
        self.record.pin.status() == SchemaStatus::Changed
            && (listing == Listing::Prompts || self.record.pin.has_drifted(name))
    }

    pub fn profile_of(&self, tool: &Item) -> Profile {
        self.config.labels.profile(&tool.name, self.catalog.inferred_labels(tool).profile)
    }

    pub fn instructions(&self) -> Option<&str> {
        self.catalog
            .instructions
            .as_deref()
            .filter(|_| !self.flagged.iter().any(|(kind, _)| *kind == PartKind::Instructions))
    }
}

impl Vitals {
    pub fn succeeded(&self, now: Millis) {
        *self.outage.lock() = None;
        self.last_success.store(now, Ordering::Release);
        self.last_attempt.store(now, Ordering::Release);
    }

    pub fn failed(&self, cause: String, now: Millis) {
        *self.outage.lock() = Some(cause);
        self.last_attempt.store(now, Ordering::Release);
    }

    /// None forgets what a person's connection listed.
    pub fn set_personal(&self, person: &Arc<str>, listed: Option<Fingerprint>) {
        match listed {
            Some(listed) => self.personal.lock().insert(Arc::clone(person), listed),
            None => self.personal.lock().remove(person),
        };
    }

    pub fn set_closing(&self, closing: bool) {
        self.closing.store(closing, Ordering::Release);
    }

    /// Why the latest probe failed, if it did.
    pub fn outage(&self) -> Option<String> {
        self.outage.lock().clone()
    }

    pub fn last_attempt(&self) -> Option<Millis> {
        Some(self.last_attempt.load(Ordering::Acquire)).filter(|time| *time > 0)
    }

    pub fn is_answering(&self, now: Millis, probe_interval: Millis) -> bool {
        let last_success = self.last_success.load(Ordering::Acquire);
        last_success > 0 && now.saturating_sub(last_success) <= TRUSTED_INTERVALS * probe_interval
    }
}
