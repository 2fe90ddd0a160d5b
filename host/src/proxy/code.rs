//! Makes sure that a packaged server runs the code that was approved.

mod image;
mod install;
mod npm;
mod python;
mod runners;
#[cfg(test)]
mod tests;
mod trees;

use crate::base::clock::now;
use crate::base::offload;
use crate::proxy::confinement::names::is_source_file;
use crate::proxy::confinement::{ConfineError, Confiner, OwnCode, Program};
use callgate_core::code::{CodePin, CodeRecord};
use callgate_core::digest::Digest;
use install::Installation;
use parking_lot::Mutex;
pub use runners::{CannotPin, Packaged};
use runners::{Installer, Package};
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;
use trees::Tree;
pub use trees::mark_in_use;

const SHOWN_DIGITS: usize = 12;

/// Where pins are kept.
#[async_trait::async_trait]
pub trait Pins: Send + Sync {
    fn record(&self, server: &str) -> CodeRecord;
    /// Returns the pin that stands, which is another's if they were quicker.
    async fn pin_first(&self, server: &str, found: CodePin) -> Result<CodePin, CodeError>;
}

pub struct CodeCache {
    confiner: Arc<Confiner>,
    pins: Arc<dyn Pins>,
    /// One fetch at a time for each server.
    turns: Mutex<HashMap<PathBuf, Arc<tokio::sync::Mutex<LastFailure>>>>,
}

type LastFailure = Option<(Instant, String)>;

/// A server's code, as its config names it.
#[derive(Clone)]
pub struct Wanted {
    pub server: Arc<str>,
    pub packaged: Packaged,
    pub program: Program,
    /// The folder for its packages.
    pub home: PathBuf,
    /// A pin to run in place of the current one.
    pub trial: Option<Trial>,
}

#[derive(Clone, PartialEq)]
pub struct Trial {
    pub pin: CodePin,
    pub is_cut_off: bool,
}

pub struct Runnable {
    pub program: Program,
    pub package: Option<PathBuf>,
}

/// What an installer has put in a tree.
struct Fetched {
    version: String,
    digest: Digest,
    platform: Option<String>,
    parts: BTreeMap<String, String>,
    commands: PathBuf,
    command: String,
}

#[derive(Debug, thiserror::Error)]
pub enum CodeError {
    #[error(transparent)]
    CannotPin(#[from] CannotPin),
    #[error("its code cannot be fetched: {0}")]
    Fetch(String),
    #[error("its pinned version, {version}, cannot be fetched: {cause}")]
    Gone { version: String, cause: String },
    #[error(
        "its code is not what was pinned ({what}); to review that, run `callgate server upgrade {server}`"
    )]
    Changed { server: Arc<str>, what: String },
    #[error("{0}")]
    Shared(String),
    #[error("its pin cannot be stored: {0}")]
    Store(String),
    #[error("its code cannot be kept: {0}")]
    Disk(#[from] std::io::Error),
    #[error(transparent)]
    Confine(#[from] ConfineError),
}

impl CodeCache {
    pub fn new(confiner: &Arc<Confiner>, pins: Arc<dyn Pins>) -> Arc<Self> {
        Arc::new(Self { confiner: Arc::clone(confiner), pins, turns: Mutex::default() })
    }

    /// Makes `program` run the pinned code. Code that has no pin gets its first.
    pub async fn prepare(&self, wanted: &Wanted, program: Program) -> Result<Runnable, CodeError> {
        let asked = Instant::now();
        let mut failure = self.turn(wanted).await;
        // Those that waited for a fetch share its failure, or each would make it again.
        if let Some((_, cause)) = failure.as_ref().filter(|(at, _)| *at > asked && wanted.trial.is_none()) {
            return Err(CodeError::Shared(cause.clone()));
        }
        let prepared = self.prepare_now(wanted, program).await;
        *failure = prepared
            .as_ref()
            .err()
            .filter(|_| wanted.trial.is_none())
            .map(|error| (Instant::now(), error.to_string()));
        prepared
    }

    async fn prepare_now(&self, wanted: &Wanted, mut program: Program) -> Result<Runnable, CodeError> {
        let record = self.pins.record(&wanted.server);
        let is_for_it = |pin: &&CodePin| pin.is_for(wanted.packaged.kind(), &wanted.packaged.request());
        let earlier = record.previous.as_ref().map(|release| &release.code).filter(is_for_it);
        let pin =
            match wanted.trial.as_ref().map(|trial| &trial.pin).or(record.current.as_ref().filter(is_for_it))
            {
                Some(pin) => pin.clone(),
                None if let Some(earlier) = earlier => {
                    self.pins.pin_first(&wanted.server, earlier.clone()).await?
                }
                None => self.pins.pin_first(&wanted.server, self.resolve(wanted, false).await?).await?,
            };
        match &wanted.packaged {
            Packaged::Package(package) => return self.prepare_package(wanted, package, &pin, program).await,
            Packaged::Image { at, .. } => {
                program.args[*at].clone_from(&pin.version);
                if wanted.trial.as_ref().is_some_and(|trial| trial.is_cut_off) {
                    image::cut_off(&mut program.args, *at);
                }
            }
            Packaged::Files => check(wanted, &pin, &self.resolve(wanted, false).await?)?,
        }
        Ok(Runnable { program, package: None })
    }

    /// Fetches what the config's request means today. Nothing is pinned.
    pub async fn newest(&self, wanted: &Wanted) -> Result<CodePin, CodeError> {
        let _turn = self.turn(wanted).await;
        self.resolve(wanted, true).await
    }

    async fn turn(&self, wanted: &Wanted) -> tokio::sync::OwnedMutexGuard<LastFailure> {
        let turn = Arc::clone(self.turns.lock().entry(wanted.home.clone()).or_default());
        turn.lock_owned().await
    }

    async fn resolve(&self, wanted: &Wanted, is_newest: bool) -> Result<CodePin, CodeError> {
        let pin = |version, digest, parts| CodePin {
            kind: wanted.packaged.kind(),
            request: wanted.packaged.request(),
            version,
            resolved_at: now(),
            digest,
            platform: None,
            parts,
        };
        match &wanted.packaged {
            Packaged::Package(package) => Ok(self.fetch(wanted, package, None).await?.pin),
            Packaged::Image { reference, .. } => {
                let exact = image::exact_reference(&wanted.program, reference, is_newest).await?;
                Ok(pin(exact.clone(), Digest::of(exact), BTreeMap::new()))
            }
            Packaged::Files => {
                let parts = offload::blocking(|| files_of(&wanted.program))?;
                let digest = Digest::of_parts(parts.iter().flat_map(|(path, digest)| [path, digest]));
                Ok(pin(digest.short(SHOWN_DIGITS), digest, parts))
            }
        }
    }

    async fn prepare_package(
        &self,
        wanted: &Wanted,
        package: &Package,
        pin: &CodePin,
        mut program: Program,
    ) -> Result<Runnable, CodeError> {
        let tree = match offload::blocking(|| intact_tree(wanted, pin)) {
            Some(tree) => tree,
            None => self.fetch(wanted, package, Some(pin)).await.map_err(|error| match error {
                CodeError::Fetch(cause) => CodeError::Gone { version: pin.version.clone(), cause },
                other => other,
            })?,
        };
        if wanted.trial.is_none() {
            let homes = wanted.program.homes().0;
            let earlier_runs = || homes.iter().flat_map(|home| npm::earlier_runs(package, home)).collect();
            offload::blocking(|| tree.take_over(&wanted.home, earlier_runs))?;
        }
        let search = [vec![tree.commands.clone()], program.search_path()].concat();
        program.set("PATH", std::env::join_paths(search).map_err(std::io::Error::other)?);
        program.env.extend(npm::downloads_in(&tree.folder));
        let command = package.command.as_ref().unwrap_or(&tree.command);
        let own = Some(tree.commands.join(command)).filter(|own| own.exists());
        // Only a command that the config names may come from elsewhere, as `node` may.
        let path = own.or_else(|| package.command.as_ref().map(PathBuf::from));
        program.path =
            path.ok_or_else(|| CodeError::Fetch(format!("the package has no command `{command}`")))?;
        program.args.drain(..package.args_from);
        Ok(Runnable { program, package: Some(tree.folder) })
    }

    /// With a pin, it fetches that or fails.
    async fn fetch(
        &self,
        wanted: &Wanted,
        package: &Package,
        pin: Option<&CodePin>,
    ) -> Result<Tree, CodeError> {
        let record = self.pins.record(&wanted.server);
        let is_needed =
            |tree: &Tree| record.pins().any(|pin| pin.is_same_code(&tree.pin)) && tree.is_intact();
        offload::blocking(|| Tree::remove_others(&wanted.home, is_needed));
        let folder = Tree::new_folder(&wanted.home)?;
        let scratch = tempfile::tempdir_in(folder.with_file_name(""))?;
        let installation = Installation {
            confiner: &self.confiner,
            server: &wanted.program,
            tree: &folder,
            scratch: scratch.path(),
        };
        let fetched = match package.installer {
            Installer::Npm => npm::fetch(&installation, package, pin).await?,
            Installer::Uv | Installer::Pip => python::fetch(&installation, package, pin).await?,
        };
        let Fetched { version, digest, platform, parts, commands, command } = fetched;
        let kind = wanted.packaged.kind();
        let found = CodePin {
            kind,
            request: wanted.packaged.request(),
            version,
            resolved_at: now(),
            digest,
            platform,
            parts,
        };
        pin.map_or(Ok(()), |pin| check(wanted, pin, &found))?;
        offload::blocking(|| {
            drop(scratch);
            match intact_tree(wanted, &found) {
                Some(same) => std::fs::remove_dir_all(&folder).map(|()| same),
                None => Tree::record(folder, pin.cloned().unwrap_or(found), commands, command),
            }
            .map_err(CodeError::from)
        })
    }
}

fn intact_tree(wanted: &Wanted, pin: &CodePin) -> Option<Tree> {
    Tree::all(&wanted.home).filter(|tree| tree.pin.is_same_code(pin)).find(|tree| {
        let is_intact = tree.is_intact();
        if !is_intact {
            tracing::warn!(
                server = &*wanted.server,
                "the code in {} has been changed, and is not run",
                tree.folder.display()
            );
        }
        is_intact
    })
}

fn check(wanted: &Wanted, pin: &CodePin, found: &CodePin) -> Result<(), CodeError> {
    let names: Vec<_> = pin.changes_to(found).into_iter().take(5).map(|change| change.name).collect();
    let what = if names.is_empty() {
        "the same versions have other contents".to_owned()
    } else {
        format!("{} changed", names.join(", "))
    };
    pin.admits(found).then_some(()).ok_or(CodeError::Changed { server: Arc::clone(&wanted.server), what })
}

/// The digest of its program, of each script, and of each folder of its code.
fn files_of(program: &Program) -> std::io::Result<BTreeMap<String, String>> {
    let code = OwnCode::of(program, None);
    let is_cache = |path: &Path| path.iter().any(|name| name == "__pycache__");
    let files =
        code.files().filter(|file| !file.is_symlink()).chain(&code.installations).map(|path| (path, false));
    let digest = |(path, only_sources): (&PathBuf, bool)| {
        let counts = |file: &Path| !is_cache(file) && (!only_sources || is_source_file(file));
        Ok((path.display().to_string(), trees::contents_of(path, counts)?.short(32)))
    };
    files.chain(code.sources.iter().map(|folder| (folder, true))).map(digest).collect()
}
