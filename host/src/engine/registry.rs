//! One immutable view of servers, skills, keys and policies. A call reads one registry throughout.

mod catalog;
mod policy;
mod policy_set;
mod protected;
mod published;
mod server;
mod shown;
mod skills;

use crate::base::config::Config;
use crate::base::config::lock::Lock;
use crate::engine::sandbox::Protected;
use crate::state::auth::Keys;
use crate::state::store::State;
use callgate_core::json::Value;
use callgate_core::labels::{self, Label, Profile};
use callgate_core::skill::Mode;
pub use catalog::{Catalog, Item};
pub use policy::{Policy, PolicyStats};
pub use policy_set::PolicySet;
pub use protected::protected_places;
pub use published::{Published, Publisher};
pub use server::{Closure, LoginState, Server, Vitals};
pub use shown::ShownAddresses;
pub use skills::{GoverningSkill, SkillIndex};
use std::collections::BTreeMap;
use std::sync::Arc;

pub type Servers = BTreeMap<Arc<str>, Arc<Server>>;

#[derive(Clone)]
pub struct Registry {
    pub config: Arc<Config>,
    /// The lock file that the config names.
    pub lock: Option<Arc<Lock>>,
    pub state: Arc<State>,
    pub keys: Arc<Keys>,
    pub servers: Arc<Servers>,
    /// Live revisions and candidates.
    pub policies: Arc<PolicySet>,
    pub skills: Arc<SkillIndex>,
    pub protected: Arc<Protected>,
    /// Why every call is denied: this replica lacks the policies that the workspace has.
    pub halt: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Listing {
    Tools,
    Prompts,
}

impl Registry {
    /// A registry with no servers, skills, keys or policies.
    pub fn bare(config: Arc<Config>) -> Self {
        let protected = Arc::new(protected_places(&config));
        Self {
            config,
            lock: None,
            state: Arc::default(),
            keys: Arc::default(),
            servers: Arc::default(),
            policies: Arc::default(),
            skills: Arc::default(),
            protected,
            halt: None,
        }
    }

    /// False for the bare one that stands in until the first config is applied.
    pub fn is_published(&self) -> bool {
        self.state.sequence > 0
    }

    /// Whether it was built from these records. Holds and the like change often, and no registry rests on them.
    pub fn shows(&self, stored: &State) -> bool {
        macro_rules! same {
            ($($table:ident),*) => { $(Arc::ptr_eq(&self.state.$table, &stored.$table))&&* };
        }
        same!(servers, skills, policies, keys, secrets, revocations, logins)
    }

    /// The server and own name that a canonical or published name stands for. The own name need
    /// not be in the baseline.
    pub fn resolve<'a>(&'a self, listing: Listing, name: &'a str) -> Option<(&'a Arc<Server>, &'a str)> {
        if let Some((server, own)) =
            name.split_once('.').and_then(|(server, own)| Some((self.servers.get(server)?, own)))
        {
            return Some((server, own));
        }
        let (prefix, rest) = name.split_once("__")?;
        // A server whose name starts with a digit is published with a letter before it.
        let mut servers = [Some(prefix), prefix.strip_prefix('s')]
            .into_iter()
            .flatten()
            .filter_map(|server| self.servers.get(server));
        let listed = servers
            .clone()
            .find_map(|server| Some((server, server.catalog.published(listing, name)?.name.as_str())));
        listed
            .or_else(|| servers.next().filter(|server| *server.name == *prefix).map(|server| (server, rest)))
    }

    /// Of any tool, by its canonical name. One of no server has no definition, and is told by a call's arguments too.
    pub fn profile_of(&self, tool: &str, arguments: Option<Value>) -> Profile {
        match self.approved_tool(tool) {
            Some((server, item)) => server.profile_of(item),
            None => self.config.labels.profile(tool, labels::infer(tool, None, arguments).profile),
        }
    }

    /// A tool's labels, each with its reason.
    pub fn labels_of(&self, tool: &str) -> BTreeMap<Label, String> {
        match self.approved_tool(tool) {
            Some((server, item)) => {
                server.config.labels.reasons(&item.name, server.catalog.inferred_labels(item))
            }
            None => self.config.labels.reasons(tool, &labels::infer(tool, None, None)),
        }
    }

    pub fn approved_tool<'a>(&'a self, tool: &'a str) -> Option<(&'a Arc<Server>, &'a Arc<Item>)> {
        let (server, own) = self.resolve(Listing::Tools, tool)?;
        Some((server, server.catalog.named(Listing::Tools, own)?))
    }

    /// The live revision of each policy.
    pub fn revisions(&self) -> BTreeMap<Arc<str>, u32> {
        let live = self.policies.iter().filter(|policy| !policy.candidate);
        live.map(|policy| (Arc::clone(&policy.name), policy.revision)).collect()
    }

    /// Whether a model may be shown a tool or prompt of an open server.
    pub fn lists(&self, server: &Server, listing: Listing, item: &Item) -> bool {
        !server.withholds(listing, &item.name)
            && self.skills_of(Some(server), &item.canonical).all(|skill| skill.mode < Mode::Block)
    }
}
