//! Starts a stdio server so that it cannot touch the gateway, nor what the user has not granted.
//!
//! Landlock lets the server write nothing by itself, and seccomp stops each call that writes or connects. A
//! supervisor judges the call by name and then makes it in the server's place, so no check can be raced.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux enforces the rules"))]

#[cfg(target_os = "linux")]
mod gate;
#[cfg(target_os = "linux")]
mod helper;
mod hosts;
mod launchers;
#[cfg(target_os = "linux")]
mod lookups;
pub mod names;
pub mod needs;
mod own_code;
pub mod places;
mod plan;
mod process;
mod reach;
mod registries;
mod rules;
mod spec;
#[cfg(target_os = "linux")]
mod supervised;
#[cfg(not(target_os = "linux"))]
#[path = "confinement/unsupported.rs"]
mod supervised;
pub mod surroundings;
#[cfg(test)]
mod tests;
#[cfg(target_os = "linux")]
mod wire;

use crate::base::config::Config;
use crate::base::egress::Egress;
#[cfg(target_os = "linux")]
use crate::state::store::reach::{Attempt, Grant};
pub use hosts::{NetworkRules, Others};
pub use own_code::{OwnCode, Program, prefix_of};
pub use process::Process;
pub use reach::{Reach, Watcher, Witness};
pub use rules::Access;
use serde::{Deserialize, Serialize};
pub use spec::{SandboxSpec, SpecError};
use std::path::PathBuf;
use std::sync::Arc;
pub use supervised::run_helper;
use surroundings::Surroundings;
use tokio::sync::{OnceCell, watch};

/// The hidden command that the helper runs as.
pub const COMMAND: &str = "confine-server";

static SUPPORT: OnceCell<Support> = OnceCell::const_new();

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Namespaces,
    Landlock,
    None,
}

/// What this machine can enforce.
#[derive(Clone, Debug)]
pub struct Support {
    pub level: Level,
    pub has_landlock: bool,
    /// Why it is not more.
    pub shortfall: Option<String>,
}

pub struct Confiner {
    /// The `callgate` binary.
    program: PathBuf,
    egress: Arc<Egress>,
    surroundings: watch::Sender<Arc<Surroundings>>,
}

/// One program to confine.
pub struct Job {
    pub program: Program,
    pub spec: SandboxSpec,
    pub project: Option<PathBuf>,
    /// Folders of the gateway's that were made for it.
    pub own: Vec<PathBuf>,
    pub package: Option<PathBuf>,
    pub watcher: Watcher,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfineError {
    #[error("its sandbox grants {}, which does not exist", .0.display())]
    Missing(PathBuf),
    #[error("its sandbox grants {}, which is the gateway's own and cannot be granted", .0.display())]
    NeverGranted(PathBuf),
    #[error("its sandbox grants the database {}, whose log would be lost in the server's private /tmp; move it into a folder", .0.display())]
    LooseDatabase(PathBuf),
    #[error("its declared sandbox cannot be enforced, because {0}")]
    Unenforceable(String),
    #[error("its sandbox cannot be set up: {0}")]
    Setup(String),
    #[error("its command cannot be started: {0}")]
    Start(String),
}

/// The container engine that a command is, if it is one. It needs its daemon's socket, so it gets no sandbox.
pub fn engine_of(command: &str) -> Option<&'static str> {
    ["docker", "podman", "nerdctl"].into_iter().find(|engine| std::path::Path::new(command).ends_with(engine))
}

impl Support {
    /// Found out once, by trying.
    pub async fn of_machine(program: &std::path::Path) -> &'static Self {
        SUPPORT.get_or_init(|| supervised::try_machine(program)).await
    }

    /// None until a config has had a stdio server.
    pub fn known() -> Option<&'static Self> {
        SUPPORT.get()
    }

    /// What an operator should know, if servers are less confined than they could be.
    pub fn warning(&self) -> Option<String> {
        let cause = self.shortfall.as_deref()?;
        Some(match self.level {
            Level::None => format!(
                "stdio servers are not confined on this machine, because {cause}; each can read the gateway's keys and your credentials"
            ),
            Level::Landlock => format!(
                "stdio servers are confined by Landlock alone, because {cause}; hosts are known only by address"
            ),
            Level::Namespaces => format!(
                "stdio servers are confined by namespaces alone, because {cause}; only files that exist when a server starts are safe from it"
            ),
        })
    }

    fn check(&self, spec: &SandboxSpec) -> Result<(), ConfineError> {
        let cause = self.shortfall.clone().unwrap_or_default();
        let name = spec.network.first_name().filter(|_| spec.network.others == Others::Refused);
        match (self.has_landlock, self.level, name) {
            _ if !spec.is_required => Ok(()),
            (false, ..) => Err(ConfineError::Unenforceable(cause)),
            (_, Level::Landlock, Some(name)) => Err(ConfineError::Unenforceable(format!(
                "{cause}, and it takes them to limit a server to {name}; name addresses, or \"any\""
            ))),
            _ => Ok(()),
        }
    }
}

impl Confiner {
    pub fn new(program: PathBuf, egress: &Arc<Egress>) -> Arc<Self> {
        Arc::new(Self { program, egress: Arc::clone(egress), surroundings: watch::Sender::default() })
    }

    /// Servers that are running learn of it too.
    pub async fn follow(&self, config: &Config) {
        if config.servers.values().any(|server| server.command.is_some()) {
            Support::of_machine(&self.program).await;
        }
        self.surroundings.send_replace(Arc::new(Surroundings::of(config, &self.program)));
    }

    pub fn may_grant(&self, path: &std::path::Path) -> bool {
        !self.surroundings.borrow().is_never_reachable(&places::resolved(path))
    }

    pub async fn start(&self, job: Job) -> Result<Process, ConfineError> {
        let support = Support::of_machine(&self.program).await;
        support.check(&job.spec)?;
        match support.level {
            Level::None => Process::unconfined(&job.program),
            level => supervised::start(self, job, level).await,
        }
    }
}
