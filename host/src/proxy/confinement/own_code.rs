//! Finds the files that a command runs.

use super::names::is_source_file;
use super::places::{Homes, resolved, spellings};
use super::rules::covers;
use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};

const PROJECT_FILES: [&str; 2] = ["package.json", "pyproject.toml"];
/// How the name of an interpreter starts. A package writes its own first line, which must not win it any other file.
const RUNTIMES: [&str; 14] = [
    "node", "python", "pypy", "deno", "bun", "tsx", "ts-node", "uv", "ruby", "perl", "php", "sh", "bash",
    "zsh",
];

/// A command, with all that it is started with.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Program {
    pub path: PathBuf,
    pub args: Vec<String>,
    pub env: Vec<(OsString, OsString)>,
    pub folder: Option<PathBuf>,
}

#[derive(Clone, Debug, Default)]
pub struct OwnCode {
    /// The program, and what interprets it.
    pub programs: Vec<PathBuf>,
    pub scripts: Vec<PathBuf>,
    /// Folders of installed packages.
    pub installations: Vec<PathBuf>,
    /// Folders with its source files among others.
    pub sources: Vec<PathBuf>,
    /// What those need to read beside themselves.
    pub support: Vec<PathBuf>,
    /// Python environments that its own command installs into at each start.
    pub synced: Vec<PathBuf>,
    /// The folders that it is told to work in.
    pub worked_in: Vec<PathBuf>,
}

impl Program {
    pub fn variable(&self, name: &str) -> Option<&OsString> {
        self.env.iter().rev().find_map(|(key, value)| (key == name).then_some(value))
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.push((name.into(), value.into()));
    }

    pub fn search_path(&self) -> Vec<PathBuf> {
        let folders = self.variable("PATH").into_iter().flat_map(std::env::split_paths);
        folders.filter(|folder| folder.is_absolute()).collect()
    }

    pub fn homes(&self) -> Homes {
        Homes::of_user_and(self.variable("HOME").map(Path::new))
    }

    pub fn find(&self, command: &Path) -> Option<PathBuf> {
        match command.components().count() {
            1 => self.search_path().iter().map(|folder| folder.join(command)).find(|path| path.is_file()),
            _ => Some(command.to_owned()).filter(|path| path.is_file()),
        }
    }

    /// What a word means as a path, where it runs.
    pub fn path_of(&self, word: &str) -> PathBuf {
        match word.strip_prefix("~/").and_then(|inner| Some(self.homes().0.last()?.join(inner))) {
            Some(in_home) => in_home,
            None => self.folder.as_deref().unwrap_or(Path::new("/")).join(word),
        }
    }

    /// The files and folders that its arguments name.
    pub fn named_paths(&self) -> Vec<PathBuf> {
        let values =
            self.args.iter().filter_map(|word| word.rsplit('=').next()).filter(|value| !value.is_empty());
        values.map(|value| self.path_of(value)).filter(|path| path.exists()).collect()
    }

    /// The outermost name of the module that `python -m` runs.
    fn module(&self) -> Option<&str> {
        let early = if self.is_uv_run() { self.args.len() } else { 3 };
        let at =
            self.args.iter().take(early).position(|word| word == "-m").filter(|_| is_runtime(&self.path))?;
        self.args.get(at + 1)?.split('.').next()
    }
}

impl OwnCode {
    /// `project` is where it works, and so is not taken for its code.
    pub fn of(program: &Program, project: Option<&Path>) -> Self {
        let mut code = Self::default();
        code.programs.extend(program.find(&program.path).iter().flat_map(|path| spellings(path)));
        program.commands().iter().for_each(|command| code.add(command, project));
        let Self { programs, scripts, installations, sources, support, synced, worked_in } = &mut code;
        for paths in [programs, scripts, installations, sources, support, synced, worked_in] {
            paths.sort();
            paths.dedup();
        }
        code
    }

    fn add(&mut self, program: &Program, project: Option<&Path>) {
        let named = program.named_paths();
        let scripts = named.iter().filter(|path| path.is_file() && is_source_file(path));
        self.scripts.extend(scripts.map(|script| resolved(script)));
        if let Some(main) = program.find(&program.path) {
            let interpreter = interpreter_of(&main).and_then(|name| program.find(&name));
            let interpreter =
                interpreter.filter(|path| rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok());
            self.scripts.extend(interpreter.as_ref().map(|_| resolved(&main)));
            self.programs.extend([main].iter().chain(&interpreter).flat_map(|path| spellings(path)));
        }
        let shared = program.homes().shared();
        let is_too_wide = |folder: &Path| shared.iter().any(|shared| covers(folder, shared));
        let named_folders = named.iter().filter(|path| path.is_dir()).map(|path| resolved(path));
        let worked_in: Vec<_> = named_folders.chain(project.map(Path::to_owned)).collect();
        let is_worked_in = |folder: &Path| worked_in.iter().any(|worked_in| covers(folder, worked_in));
        let start = program.folder.as_deref().map(resolved);
        let start = start.filter(|folder| !is_too_wide(folder) && !is_worked_in(folder));
        if let Some(root) =
            start.as_ref().filter(|root| program.is_uv_run() && root.join("pyproject.toml").exists())
        {
            self.sources.push(root.clone());
            self.support.push(root.clone());
            self.synced.push(root.join(".venv"));
        }
        for file in self.programs.iter().chain(&self.scripts) {
            self.installations.extend(installation_of(file).filter(|folder| !is_too_wide(folder)));
            self.support.extend(prefix_of(file).filter(|prefix| !is_too_wide(prefix)));
        }
        let bases =
            self.installations.iter().chain(&self.synced).filter_map(|folder| base_interpreter(folder));
        self.support.extend(bases.filter(|prefix| !is_too_wide(prefix)));
        for script in self.scripts.iter().filter(|script| installation_of(script).is_none()) {
            let folders = || script.ancestors().skip(1).filter(|folder| !is_too_wide(folder));
            let modules =
                folders().map(|folder| folder.join("node_modules")).filter(|folder| folder.is_dir());
            self.installations.extend(modules);
            let own = folders().next().filter(|folder| !is_worked_in(folder) && !folder.ends_with("bin"));
            self.sources.extend(own.map(Path::to_owned));
            let root = folders().find(|folder| PROJECT_FILES.iter().any(|name| folder.join(name).exists()));
            self.support.extend(root.or(own).map(Path::to_owned));
        }
        if let Some(module) = program.module() {
            // Python looks in the folder where it starts before anywhere else.
            let listed = program.variable("PYTHONPATH").into_iter().flat_map(std::env::split_paths);
            let listed = listed.map(|folder| resolved(&program.path_of(&folder.to_string_lossy())));
            let folders: Vec<_> = start
                .into_iter()
                .chain(listed.filter(|folder| !is_too_wide(folder) && !is_worked_in(folder)))
                .collect();
            let holds_it = |folder: &&PathBuf| {
                folder.join(module).is_dir() || folder.join(format!("{module}.py")).is_file()
            };
            let files = folders.iter().map(|folder| folder.join(format!("{module}.py")));
            self.scripts.extend(files.filter(|file| file.is_file()).map(|file| resolved(&file)));
            self.support.extend(folders.iter().filter(holds_it).cloned());
            self.sources.extend(folders);
        }
        self.worked_in.extend(worked_in.iter().filter(|folder| !is_too_wide(folder)).cloned());
    }

    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.programs.iter().chain(&self.scripts)
    }
}

/// The `node_modules` folder or the Python environment that a file is part of.
pub fn installation_of(file: &Path) -> Option<PathBuf> {
    let modules = file.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
    let environment = || {
        file.ancestors().skip(2).take(4).find(|folder| {
            ["bin", "lib"].iter().any(|inner| file.starts_with(folder.join(inner)))
                && folder.join("pyvenv.cfg").exists()
        })
    };
    modules.or_else(environment).map(Path::to_owned)
}

/// The folder in which a runtime has its libraries.
pub fn prefix_of(program: &Path) -> Option<PathBuf> {
    let folder = program.parent().filter(|folder| folder.ends_with("bin") || folder.ends_with("shims"))?;
    folder.parent().map(Path::to_owned)
}

fn base_interpreter(environment: &Path) -> Option<PathBuf> {
    prefix_of(&environment.join("bin/python").canonicalize().ok().filter(|path| is_runtime(path))?)
}

fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    std::fs::File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    let line =
        String::from_utf8_lossy(start.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?).into_owned();
    line.split_ascii_whitespace().map(PathBuf::from).find(|word| is_runtime(word))
}

fn is_runtime(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let is_version =
        |rest: &str| rest == "js" || rest.chars().all(|c| c.is_ascii_digit() || ".t".contains(c));
    RUNTIMES.iter().any(|runtime| name.strip_prefix(runtime).is_some_and(is_version))
}
