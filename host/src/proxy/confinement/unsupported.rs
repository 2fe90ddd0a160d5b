//! Where there is no sandbox to be had.

use super::{ConfineError, Confiner, Job, Level, Process, Support};
use std::path::Path;
use std::process::ExitStatus;

const CAUSE: &str = "Callgate has a sandbox only for Linux";

pub enum Supervised {}

impl Supervised {
    pub fn terminate(&self) {}

    pub fn kill(&self) {}

    pub async fn status(&mut self) -> Option<ExitStatus> {
        None
    }
}

pub async fn try_machine(_: &Path) -> Support {
    Support { level: Level::None, has_landlock: false, shortfall: Some(CAUSE.into()) }
}

pub async fn start(_: &Confiner, _: Job, _: Level) -> Result<Process, ConfineError> {
    Err(ConfineError::Unenforceable(CAUSE.into()))
}

pub fn run_helper() -> std::io::Result<u8> {
    Err(std::io::Error::other(CAUSE))
}
