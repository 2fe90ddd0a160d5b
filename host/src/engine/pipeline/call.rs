//! A call before and after judgement.

use super::Judgement;
use super::route::Routed;
use crate::engine::registry::{Item, Listing, Registry};
use crate::state::auth::Principal;
use callgate_core::approval::Hold;
use callgate_core::digest::Digest;
use callgate_core::json::{self, Object, Shared, canonical};
use callgate_core::verdict::{Ground, Verdict};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
pub enum Operation {
    #[strum(serialize = "tools/call")]
    CallTool,
    #[strum(serialize = "prompts/get")]
    GetPrompt,
    #[strum(serialize = "resources/read")]
    ReadResource,
}

/// A completion or a subscription is judged as the call that it leads up to, but is never held or counted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Perform,
    /// Its arguments also have `completing`, the name of the one that is being typed.
    Complete,
    Subscribe,
}

#[derive(Clone, Debug)]
pub enum Target {
    /// `name` is the server's own name for the tool or prompt, or the resource's URI.
    Server { server: Arc<str>, operation: Operation, name: String },
    /// A tool of no registered server, such as `agent.Bash`, by its canonical name.
    Unregistered(Arc<str>),
    /// A name that leads nowhere.
    Missing(String),
}

#[derive(Clone)]
pub struct Call {
    pub principal: Arc<Principal>,
    pub session: Option<Arc<str>>,
    /// The folder in which it acts, for a per-project server or an agent's own tool.
    pub project: Option<Arc<Path>>,
    pub target: Target,
    pub purpose: Purpose,
    /// A tool's arguments, `{"name", "arguments"}` for a prompt, or `{"uri"}` for a resource.
    pub arguments: Shared,
    /// The client's answers to what the server asked in an earlier round trip.
    pub inputs: Option<Shared>,
    /// The members of `_meta` that would go on to the server.
    pub metadata: Option<Shared>,
    /// The named skills that it is made under.
    pub skills: Vec<Arc<str>>,
    /// The caller dispatches the call itself.
    pub delegated: bool,
}

/// What the earlier round trips of a call have settled.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Continuation {
    /// The hold or grant that let it through.
    pub approval: Option<String>,
    grounds: Vec<Ground>,
    /// The definition and the outgoing arguments that the reviewer was shown.
    shown: Option<Digest>,
    /// The input responses that they were shown.
    #[serde(default)]
    shown_inputs: Option<Digest>,
    pub(super) round_trips: u32,
    /// The counters as they stood before the call counted itself.
    pub(super) counted: Option<BTreeMap<String, u64>>,
}

/// Proof that a call was judged and recorded. It owns the bytes that were judged, and cannot be cloned.
pub struct Permit {
    target: Target,
    purpose: Purpose,
    routed: Routed,
    metadata: Option<Shared>,
    arguments: Shared,
    inputs: Option<Shared>,
    verdict: Verdict,
}

impl Operation {
    pub fn method(self) -> &'static str {
        self.into()
    }

    pub fn listing(self) -> Option<Listing> {
        match self {
            Self::CallTool => Some(Listing::Tools),
            Self::GetPrompt => Some(Listing::Prompts),
            Self::ReadResource => None,
        }
    }
}

impl Target {
    /// Text that tells any two targets apart.
    pub fn identity(&self) -> [&str; 3] {
        match self {
            Self::Server { server, operation, name } => [server, operation.method(), name],
            Self::Unregistered(name) => ["", "unregistered", name],
            Self::Missing(name) => ["", "missing", name],
        }
    }

    /// The tool that a canonical or published name means where tools of no server are judged too.
    pub fn any_tool(registry: &Registry, name: &str) -> Self {
        match registry.resolve(Listing::Tools, name) {
            Some((server, own)) => Self::Server {
                server: Arc::clone(&server.name),
                operation: Operation::CallTool,
                name: own.to_owned(),
            },
            None => Self::Unregistered(name.into()),
        }
    }
}

impl Call {
    pub fn new(principal: Arc<Principal>, target: Target, arguments: Shared) -> Self {
        Self {
            principal,
            session: None,
            project: None,
            target,
            purpose: Purpose::Perform,
            metadata: None,
            arguments,
            inputs: None,
            skills: Vec::new(),
            delegated: false,
        }
    }

    /// All that would go to the server beside the arguments, as policies and reviewers see it.
    pub(super) fn beside_arguments(&self) -> Option<Shared> {
        let Some(metadata) = &self.metadata else { return self.inputs.clone() };
        let both = Object::new()
            .maybe("inputResponses", self.inputs.as_ref().map(Shared::raw))
            .raw("_meta", metadata.raw());
        // A legacy client's answer lies deeper here than it did in its own message.
        let both = both.finish();
        Shared::parse(&both).or_else(|_| Shared::parse(json::quote(&both))).ok()
    }

    /// None if it answers no question.
    fn inputs_digest(&self) -> Option<Digest> {
        let answers = self.inputs.as_ref().filter(|inputs| inputs.value().members().next().is_some());
        answers.map(|inputs| canonical::digest(inputs.value()))
    }

    /// What [`digest`](Self::digest) would give for the arguments if the call had no inputs. None if it has none.
    pub(super) fn digest_without_inputs(&self) -> Option<Digest> {
        self.inputs.as_ref().map(|_| Digest::of_parts([canonical::digest(self.arguments.value())]))
    }

    /// The canonical digest of a form of the arguments, with the call's inputs.
    pub(super) fn digest(&self, arguments: &Shared) -> Digest {
        Digest::of_parts(
            [Some(arguments), self.inputs.as_ref()]
                .into_iter()
                .flatten()
                .map(|json| canonical::digest(json.value())),
        )
    }
}

impl Continuation {
    /// Whether it lets a call past anything, and so must be usable only once.
    pub fn has_value(&self) -> bool {
        !self.grounds.is_empty() || self.counted.is_some()
    }

    /// A further round trip needs no new approval if it brings nothing that the reviewer did not see.
    pub(super) fn covers(&self, call: &Call, judgement: &Judgement) -> bool {
        Ground::all_covered(&judgement.grounds, &self.grounds)
            && self.shown == Some(Self::as_shown(judgement))
            && call.inputs_digest().is_none_or(|inputs| Some(inputs) == self.shown_inputs)
    }

    pub(super) fn take_approval(&mut self, hold: Hold, call: &Call, judgement: &Judgement) {
        self.grounds = hold.grounds;
        self.shown = Some(Self::as_shown(judgement));
        self.shown_inputs = call.inputs_digest();
        self.approval = Some(hold.id);
    }

    fn as_shown(judgement: &Judgement) -> Digest {
        Digest::of_parts(
            judgement.definition_digest().into_iter().chain([canonical::digest(judgement.outgoing.value())]),
        )
    }
}

impl Permit {
    pub(super) fn new(call: &Call, routed: Routed, judgement: &Judgement) -> Self {
        Self {
            target: call.target.clone(),
            purpose: call.purpose,
            routed,
            arguments: judgement.outgoing.clone(),
            inputs: call.inputs.clone(),
            metadata: call.metadata.clone(),
            verdict: judgement.answer.verdict,
        }
    }

    pub fn purpose(&self) -> Purpose {
        self.purpose
    }

    pub fn metadata(&self) -> Option<&Shared> {
        self.metadata.as_ref()
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    pub fn item(&self) -> Option<&Arc<Item>> {
        self.routed.item.as_ref()
    }

    pub fn arguments(&self) -> &Shared {
        &self.arguments
    }

    pub fn inputs(&self) -> Option<&Shared> {
        self.inputs.as_ref()
    }

    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// Why the call may no longer go, as when a probe on the way to the server found drift.
    pub fn lapse(&self, registry: &Registry, principal: &Principal) -> Option<String> {
        let digest = |routed: &Routed| routed.item.as_ref().map(|item| item.digest);
        match super::route::route(registry, principal, &self.target, crate::base::clock::now()) {
            Ok(routed) => (digest(&routed) != digest(&self.routed))
                .then(|| "the tool's definition changed; list the tools again".into()),
            Err(misroute) => Some(misroute.reason),
        }
    }
}
