//! A running program, confined or not, and the way to end it.

use super::supervised::Supervised;
use super::{ConfineError, Program};
use rustix::process::{Pid, Signal, kill_process_group};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;
use tokio::process::{Child, Command};

/// How long a supervisor may take to end all that its server started.
const LAST_RITES: Duration = Duration::from_secs(5);

pub struct Process {
    /// Its pipes are the program's.
    pub child: Child,
    /// Says that its package is in use, until it has ended.
    pub package_lock: Option<std::fs::File>,
    group: Option<Pid>,
    supervised: Option<Supervised>,
}

impl Process {
    /// It gets a process group of its own, and nothing else.
    pub fn unconfined(program: &Program) -> Result<Self, ConfineError> {
        let mut command = Command::new(&program.path);
        command.args(&program.args).env_clear().envs(program.env.iter().cloned());
        program.folder.iter().for_each(|folder| _ = command.current_dir(folder));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.process_group(0).kill_on_drop(true).spawn();
        let child = child.map_err(|error| ConfineError::Start(error.to_string()))?;
        Ok(Self {
            group: child.id().and_then(|id| Pid::from_raw(id as i32)),
            child,
            package_lock: None,
            supervised: None,
        })
    }

    pub(super) fn supervised(child: Child, supervised: Supervised) -> Self {
        Self { child, package_lock: None, group: None, supervised: Some(supervised) }
    }

    /// Its input is closed by now. It gets `grace` to end by itself, and again after SIGTERM. Then all of it ends.
    pub async fn end(&mut self, grace: Duration) -> std::io::Result<ExitStatus> {
        if tokio::time::timeout(grace, self.child.wait()).await.is_err() {
            self.group.iter().for_each(|group| _ = kill_process_group(*group, Signal::TERM));
            self.supervised.iter().for_each(Supervised::terminate);
            let _ = tokio::time::timeout(grace, self.child.wait()).await;
        }
        self.group.iter().for_each(|group| _ = kill_process_group(*group, Signal::KILL));
        self.supervised.iter().for_each(Supervised::kill);
        if tokio::time::timeout(LAST_RITES, self.child.wait()).await.is_err() {
            let _ = self.child.start_kill();
        }
        let own = self.child.wait().await;
        let reported = match &mut self.supervised {
            Some(supervised) => supervised.status().await,
            None => None,
        };
        reported.map_or(own, Ok)
    }
}
