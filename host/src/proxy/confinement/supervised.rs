//! The gateway's side of a confined process: it starts the helper, and hears its reports.

use super::gate::Gate;
pub use super::helper::run as run_helper;
use super::launchers::{NPM_CACHE, UV_CACHE};
use super::places::Homes;
use super::plan::Plan;
use super::rules::{Access, Barrier, FileRules};
use super::wire::{self, Order, Report};
use super::{
    Attempt, COMMAND, ConfineError, Confiner, Grant, Job, Level, OwnCode, Process, Support, Watcher,
};
use crate::base::config::Network;
use crate::base::offload;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::process::{Child, ChildStdin, Command};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

/// Tokio only waits on it. Its messages keep their bounds.
type Control = Arc<UnixStream>;

/// Dropping it ends the program and all that it started, as the gateway's own end does.
pub struct Supervised {
    control: Control,
    hearing: AbortOnDropHandle<Option<ExitStatus>>,
    _scratch: Option<tempfile::TempDir>,
}

struct Started {
    child: Child,
    control: Control,
    has_landlock: bool,
    lookups: Option<OwnedFd>,
}

/// Words a supervisor's reports as a person would write them in the config.
struct Scribe {
    watcher: Watcher,
    homes: Homes,
    project: Option<PathBuf>,
}

impl Supervised {
    pub fn terminate(&self) {
        let _ = wire::send(&self.control, &Order::Terminate, None);
    }

    pub fn kill(&self) {
        let _ = rustix::net::shutdown(&self.control, rustix::net::Shutdown::Write);
    }

    /// The program's own, once the helper has ended.
    pub async fn status(&mut self) -> Option<ExitStatus> {
        (&mut self.hearing).await.ok().flatten()
    }
}

pub async fn try_machine(program: &Path) -> Support {
    let attempt = async |has_namespaces| {
        let files = FileRules { elsewhere: Access::Read, ..FileRules::default() };
        let mut started =
            launch(program, Plan { has_namespaces, files, shared: vec!["/".into()], ..Plan::default() })
                .await?;
        let ended = receive(&started.control).await;
        let _ = started.child.wait().await;
        match ended {
            Ok((Report::Ended { wait_status: 0 }, _)) => Ok(started.has_landlock),
            _ => Err(ConfineError::Setup("a supervisor may not read its child's memory".into())),
        }
    };
    let cause =
        |error: ConfineError| if let ConfineError::Setup(cause) = error { cause } else { error.to_string() };
    let no_landlock = "the kernel has no Landlock";
    let forbidden = match attempt(true).await {
        Ok(has_landlock) => {
            let shortfall = (!has_landlock).then(|| no_landlock.to_owned());
            return Support { level: Level::Namespaces, has_landlock, shortfall };
        }
        Err(error) => format!("user namespaces cannot be used ({})", cause(error)),
    };
    let lack = match attempt(false).await {
        Ok(true) => {
            return Support { level: Level::Landlock, has_landlock: true, shortfall: Some(forbidden) };
        }
        Ok(false) => no_landlock.to_owned(),
        Err(error) => cause(error),
    };
    Support { level: Level::None, has_landlock: false, shortfall: Some(format!("{forbidden} and {lack}")) }
}

pub async fn start(confiner: &Confiner, job: Job, level: Level) -> Result<Process, ConfineError> {
    let mut surroundings = confiner.surroundings.subscribe();
    let around = Arc::clone(&surroundings.borrow_and_update());
    let has_own_tmp = job.spec.elsewhere == Access::None && level == Level::Namespaces;
    let needs_scratch = job.spec.elsewhere != Access::Write && !has_own_tmp;
    let scratch = needs_scratch.then(tempfile::tempdir).transpose().map_err(setup)?;
    let (code, plan) = offload::blocking(|| {
        let code = OwnCode::of(&job.program, job.project.as_deref());
        let plan = Plan::of(&job, &code, &around, level, scratch.as_ref().map(|folder| folder.path()));
        (code, plan)
    });
    let Started { child, control, lookups, .. } = launch(&confiner.program, plan?).await?;
    let gate = Gate::new(confiner, job.spec.network, job.watcher.clone(), level);
    let scribe = Scribe { watcher: job.watcher, homes: Homes::of_user_and(None), project: job.project };
    let heard = Arc::clone(&control);
    let hearing = tokio::spawn(async move {
        let mut tasks = JoinSet::new();
        lookups
            .into_iter()
            .for_each(|socket| _ = tasks.spawn(super::lookups::serve(socket, Arc::clone(&gate))));
        loop {
            tokio::select! {
                report = receive(&heard) => match report.ok()? {
                    (Report::Ended { wait_status }, _) => return Some(ExitStatus::from_raw(wait_status)),
                    (Report::Connect(address), Some(asker)) => _ = tasks.spawn(Arc::clone(&gate).connect(address, asker)),
                    (Report::Listen(address), Some(asker)) => gate.listen(address, &asker),
                    (report, _) => scribe.note(report),
                },
                Ok(()) = surroundings.changed() => {
                    let protected = surroundings.borrow_and_update().protected_from(&code);
                    let _ = wire::send(&heard, &Order::Protect(protected), None);
                }
                Some(_) = tasks.join_next() => {}
            }
        }
    });
    Ok(Process::supervised(
        child,
        Supervised { control, hearing: AbortOnDropHandle::new(hearing), _scratch: scratch },
    ))
}

async fn launch(program: &Path, plan: Plan) -> Result<Started, ConfineError> {
    let (control, theirs) = wire::pair().map_err(setup)?;
    let (reader, writer) = io::pipe().map_err(setup)?;
    wire::send(&control, &Order::Start(Box::new(plan)), Some(reader.as_fd())).map_err(setup)?;
    let mut command = Command::new(program);
    command.arg0("callgate").arg(COMMAND).env_clear().current_dir("/").process_group(0);
    let mut child =
        command.stdin(theirs).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(setup)?;
    // It holds the helper's end, whose closing says that the helper has gone.
    drop(command);
    child.stdin = Some(ChildStdin::from_std(OwnedFd::from(writer).into()).map_err(setup)?);
    rustix::io::ioctl_fionbio(&control, true).map_err(|errno| setup(errno.into()))?;
    let control = Arc::new(UnixStream::from_std(control.into()).map_err(setup)?);
    match receive(&control).await {
        Ok((Report::Started { has_landlock }, lookups)) => {
            Ok(Started { child, control, has_landlock, lookups })
        }
        Ok((Report::NotStarted(cause), _)) => Err(ConfineError::Start(cause)),
        Ok((Report::NotSetUp(cause), _)) => Err(ConfineError::Setup(cause)),
        _ => Err(ConfineError::Setup("its helper ended early".into())),
    }
}

async fn receive(control: &Control) -> io::Result<(Report, Option<OwnedFd>)> {
    control.async_io(Interest::READABLE, || wire::receive(control)).await
}

fn setup(error: io::Error) -> ConfineError {
    ConfineError::Setup(error.to_string())
}

impl Scribe {
    fn note(&self, report: Report) {
        match report {
            Report::Outdated => self.watcher.outdated().notify_one(),
            Report::Used { place, is_written } => {
                self.watcher.used(self.entry(Path::new(&place)), is_written)
            }
            Report::Refused { attempt, target, barrier } => {
                let path = Path::new(&target);
                // A grant must name something that is there.
                let existing =
                    |path: &Path| self.entry(path.ancestors().find(|part| part.exists()).unwrap_or(path));
                let grant = match barrier {
                    Barrier::Never => None,
                    Barrier::Hidden(place) | Barrier::ReadOnly(place) => {
                        // An installer that a script runs needs all of its cache.
                        let cache = self
                            .homes
                            .places(NPM_CACHE)
                            .chain(self.homes.places(UV_CACHE))
                            .find(|cache| place.starts_with(cache));
                        Some(Grant::Allow(self.entry(&cache.unwrap_or(place))))
                    }
                    Barrier::Undeclared if attempt == Attempt::Listen => {
                        Some(Grant::Network(Network::ANY.into()))
                    }
                    Barrier::Undeclared if attempt == Attempt::Read => Some(Grant::Read(existing(path))),
                    Barrier::Undeclared => Some(Grant::Write(existing(path))),
                };
                self.watcher.refused(attempt, &target, grant);
            }
            _ => {}
        }
    }

    fn entry(&self, path: &Path) -> String {
        let in_project = self.project.as_ref().and_then(|project| path.strip_prefix(project).ok());
        let literal = |text: String| text.replace("${", "$${");
        match in_project {
            Some(inner) => format!("${{project}}/{}", literal(inner.display().to_string()))
                .trim_end_matches('/')
                .to_owned(),
            None => literal(self.homes.abbreviate(path)),
        }
    }
}
