//! Runs an installer or a container engine to its end.

use super::CodeError;
use super::runners::CannotPin;
use crate::proxy::confinement::places::paths_in;
use crate::proxy::confinement::{
    Access, Confiner, Job, NetworkRules, Others, Process, Program, SandboxSpec, Support, Watcher, prefix_of,
};
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt};

const PATIENCE: Duration = Duration::from_secs(900);
const MOST_OUTPUT_BYTES: u64 = 4 << 20;
const SHOWN_LINES: usize = 4;
/// The tools that choose a runtime.
const RUNTIMES: &str =
    "~/.local/share/uv/python ~/.tool-versions ~/.asdf ~/.config/mise ~/.local/share/mise ~/.volta";
/// How the name of a variable starts that is for an installer, in upper case.
const INSTALLERS_VARIABLES: [&str; 7] =
    ["NPM_", "UV_", "PIP_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "GIT_"];

/// One fetch into a new folder.
pub struct Installation<'a> {
    pub confiner: &'a Confiner,
    /// The server's own command.
    pub server: &'a Program,
    pub tree: &'a Path,
    /// For caches. It is removed afterwards.
    pub scratch: &'a Path,
}

impl Installation<'_> {
    /// An installer that lies beside the runner, or else on the server's path. It gets none of the server's secrets.
    pub fn tool(&self, name: &str, args: &[&str]) -> Result<Program, CodeError> {
        let beside = self.server.find(&self.server.path).map(|runner| runner.with_file_name(name));
        let path = beside.filter(|path| path.is_file()).or_else(|| self.server.find(Path::new(name)));
        let is_wanted =
            |name: &str| crate::base::config::BASE_ENVIRONMENT.contains(&name) || is_for_installer(name);
        let mut program = Program {
            path: path.ok_or_else(|| CannotPin(format!("`{name}` is not installed")))?,
            args: args.iter().map(|word| (*word).to_owned()).collect(),
            env: self
                .server
                .env
                .iter()
                .filter(|(name, _)| name.to_str().is_some_and(is_wanted))
                .cloned()
                .collect(),
            folder: Some(self.tree.to_owned()),
        };
        program.set("XDG_CACHE_HOME", self.scratch);
        Ok(program)
    }

    /// A package's own scripts may run here. So it reads only what installing takes, and `settings`.
    pub async fn run(&self, program: Program, settings: &str) -> Result<String, CodeError> {
        let name = name_of(&program);
        let spec = self.sandbox_for(&program, settings);
        let own = vec![self.tree.to_owned(), self.scratch.to_owned()];
        let job = Job { program, spec, project: None, own, package: None, watcher: Watcher::default() };
        output_of(&name, self.confiner.start(job).await?).await
    }

    fn sandbox_for(&self, program: &Program, settings: &str) -> SandboxSpec {
        let homes = program.homes();
        let shared = homes.shared();
        let tools = program.search_path().into_iter().map(|folder| {
            prefix_of(&folder.join("tool")).filter(|prefix| !shared.contains(prefix)).unwrap_or(folder)
        });
        let values = program.env.iter().filter(|(name, _)| name.to_str().is_some_and(is_for_installer));
        let named = values
            .filter_map(|(_, value)| value.to_str())
            .chain(program.args.iter().map(String::as_str))
            .flat_map(paths_in);
        let is_grantable = |path: &PathBuf| path.exists() && self.confiner.may_grant(path);
        let read = homes
            .places(RUNTIMES)
            .chain(homes.places(settings))
            .chain(tools)
            .chain(named)
            .filter(is_grantable);
        SandboxSpec {
            read: read.map(|path| path.display().to_string()).collect(),
            // Without Landlock a sandbox cannot be limited to a list.
            elsewhere: if Support::known().is_some_and(|support| support.has_landlock) {
                Access::None
            } else {
                Access::Read
            },
            network: NetworkRules { others: Others::Open, granted: Vec::new() },
            ..SandboxSpec::default()
        }
    }
}

pub async fn run_unconfined(program: &Program) -> Result<String, CodeError> {
    output_of(&name_of(program), Process::unconfined(program)?).await
}

fn is_for_installer(variable: &str) -> bool {
    INSTALLERS_VARIABLES.iter().any(|start| variable.to_uppercase().starts_with(start))
}

fn name_of(program: &Program) -> String {
    program.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

async fn output_of(name: &str, mut process: Process) -> Result<String, CodeError> {
    drop(process.child.stdin.take());
    let output = text_of(process.child.stdout.take());
    let errors = text_of(process.child.stderr.take());
    let reading = tokio::time::timeout(PATIENCE, async { tokio::join!(output, errors) }).await;
    let status = process.end(Duration::from_secs(2)).await;
    let (output, errors) =
        reading.map_err(|_| CodeError::Fetch(format!("{name} took more than 15 minutes")))?;
    if status.is_ok_and(|status| status.success()) {
        return Ok(output);
    }
    let is_telling =
        |line: &&str| !line.trim().is_empty() && !line.contains(" warn ") && !line.contains("complete log");
    let lines: Vec<_> = errors.lines().filter(is_telling).map(str::trim).collect();
    // npm gives the cause first and advice after it, and the others end with the cause.
    let first = lines
        .iter()
        .position(|line| line.starts_with("npm error"))
        .unwrap_or(lines.len().saturating_sub(SHOWN_LINES));
    let shown: Vec<_> = lines.into_iter().skip(first).take(SHOWN_LINES).collect();
    Err(CodeError::Fetch(format!("{name} failed: {}", shown.join(" | "))))
}

async fn text_of(pipe: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(mut pipe) = pipe {
        let _ = (&mut pipe).take(MOST_OUTPUT_BYTES).read_to_end(&mut bytes).await;
        let _ = tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await;
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
