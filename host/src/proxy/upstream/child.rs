//! What a stdio server is started as: its command, its code and its sandbox.

use super::{IsolationKey, Outage, Upstream};
use crate::base::config::{BASE_ENVIRONMENT, Isolation, PROJECT};
use crate::base::seal::create_private_folder;
use crate::proxy::code::{Packaged, Runnable, Trial, Wanted};
use crate::proxy::confinement::{ConfineError, Job, Process, Program, SandboxSpec, Watcher};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone, PartialEq)]
pub struct ChildLaunch {
    pub command: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub cwd: Option<String>,
    /// The config's folder.
    pub base: PathBuf,
    pub data_dir: PathBuf,
    /// None if it has opted out, or is a container engine.
    pub sandbox: Option<SandboxSpec>,
    pub packaged: Option<Packaged>,
    pub trial: Option<Trial>,
}

impl ChildLaunch {
    /// None if its code is not pinned. It has no project, which must not choose the registry or the files.
    pub fn wanted_code(&self, server: &Arc<str>) -> Option<Wanted> {
        Some(Wanted {
            server: Arc::clone(server),
            packaged: self.packaged.clone()?,
            program: self.program(None),
            home: self.data_dir.join("code").join(&**server),
            trial: self.trial.clone(),
        })
    }

    fn program(&self, project: Option<&Path>) -> Program {
        let fill =
            |text: &String| text.replace(PROJECT, &project.map(Path::to_string_lossy).unwrap_or_default());
        let inherited =
            BASE_ENVIRONMENT.iter().filter_map(|name| Some((name.into(), std::env::var_os(name)?)));
        let folder = self.cwd.as_ref().map(|cwd| self.base.join(fill(cwd))).or(project.map(Into::into));
        Program {
            // A relative path is the config's, never the project's, whose author could then run commands.
            path: if self.command.contains('/') {
                self.base.join(fill(&self.command))
            } else {
                (&self.command).into()
            },
            args: self.args.iter().map(fill).collect(),
            env: inherited
                .chain(self.env.iter().map(|(name, value)| (name.into(), fill(value).into())))
                .collect(),
            folder: folder.or_else(|| self.base.exists().then(|| self.base.clone())),
        }
    }

    /// Where probes run a per-project server.
    fn empty_project(&self) -> Option<PathBuf> {
        let folder = self.data_dir.join("empty-project");
        create_private_folder(&folder).ok().map(|()| folder)
    }
}

pub async fn start(
    upstream: &Upstream,
    launch: &ChildLaunch,
    key: &IsolationKey,
) -> Result<(Process, Watcher), Outage> {
    let real_project = upstream.probe_project.lock().clone().filter(|project| project.exists());
    let (project, own) = match (key, upstream.isolation()) {
        (IsolationKey::Project { folder, .. }, _) => (Some(folder.to_path_buf()), None),
        (_, Isolation::Project) if let Some(real) = real_project => (Some(real.to_path_buf()), None),
        (_, Isolation::Project) => {
            (launch.empty_project(), launch.empty_project().and_then(|own| own.canonicalize().ok()))
        }
        _ => (None, None),
    };
    let runnable = runnable(upstream, launch, project.as_deref()).await?;
    let watcher = Watcher::new(&upstream.name, upstream.services.witness.clone(), &upstream.launch.secrets);
    let package_lock = runnable.package.as_ref().and_then(|folder| crate::proxy::code::mark_in_use(folder));
    let started = match &launch.sandbox {
        None => Process::unconfined(&runnable.program),
        Some(spec) => {
            let job = Job {
                program: runnable.program,
                spec: spec.clone(),
                project: project.and_then(|folder| folder.canonicalize().ok()),
                own: own.into_iter().collect(),
                package: runnable.package,
                watcher: watcher.clone(),
            };
            upstream.services.confiner.start(job).await
        }
    };
    let mut process = started.map_err(|error| match error {
        ConfineError::Start(cause) => Outage::not_sent("its command cannot be started").quoting(&cause),
        other => failure(upstream, "it cannot be confined", other),
    })?;
    process.package_lock = package_lock;
    Ok((process, watcher))
}

async fn runnable(
    upstream: &Upstream,
    launch: &ChildLaunch,
    project: Option<&Path>,
) -> Result<Runnable, Outage> {
    let Some(wanted) = launch.wanted_code(&upstream.name) else {
        return Ok(Runnable { program: launch.program(project), package: None });
    };
    let in_project = launch.program(project);
    let code = Arc::clone(&upstream.services.code);
    // A task of its own, so that a long fetch outlasts the probe that asked for it.
    let preparing = tokio::spawn(async move { code.prepare(&wanted, in_project).await });
    let prepared = preparing.await.map_err(Outage::not_sent)?;
    prepared.map_err(|error| failure(upstream, "its pinned code cannot be run", error))
}

fn failure(upstream: &Upstream, summary: &str, cause: impl ToString) -> Outage {
    let cause = cause.to_string();
    Outage::not_sent(summary).quoting(&upstream.masker.mask(&cause).unwrap_or(cause))
}
