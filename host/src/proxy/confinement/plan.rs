//! Puts a sandbox's rules together from its spec, its code and the machine.

use super::hosts::Others;
use super::names::companions_of;
use super::own_code::{OwnCode, Program};
use super::places::{OWN_CONFIG_FOLDER, SYSTEM, all_spellings, resolved};
use super::rules::{Access, Barrier, FileRules, Need, is_above, within};
use super::surroundings::Surroundings;
use super::{ConfineError, Job, Level, SandboxSpec};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

const TEMPORARY: &str = "/tmp";

/// All that the helper needs.
#[derive(Default, Serialize, Deserialize)]
pub struct Plan {
    pub has_namespaces: bool,
    /// None only tries whether the machine can do it.
    pub program: Option<Program>,
    pub files: FileRules,
    /// Each gets a new, empty file system.
    pub fresh: Vec<PathBuf>,
    /// Folders that are too wide to record as used.
    pub shared: Vec<PathBuf>,
    /// Hidden files, each with what it reads in their place.
    pub stand_ins: Vec<(PathBuf, String)>,
    pub is_network_open: bool,
    /// Without namespaces: whether it may send datagrams, which looking a name up takes.
    pub has_datagrams: bool,
}

impl Plan {
    /// `scratch` is its temporary folder, where it cannot have the machine's or a `/tmp` of its own.
    pub fn of(
        job: &Job,
        code: &OwnCode,
        around: &Surroundings,
        level: Level,
        scratch: Option<&Path>,
    ) -> Result<Self, ConfineError> {
        let Job { spec, project, .. } = job;
        let mut program = job.program.clone();
        let homes = program.homes();
        let granted = |entries: &[String], is_due: &dyn Fn(&Path) -> bool| {
            let check = |path: PathBuf| match resolved(&path) {
                real if job.own.contains(&real) => Ok(real),
                real if around.is_never_reachable(&real) => Err(ConfineError::NeverGranted(path)),
                real if real.exists() || is_due(&real) => Ok(real),
                _ => Err(ConfineError::Missing(path)),
            };
            SandboxSpec::paths(entries, project.as_deref())
                .into_iter()
                .map(check)
                .collect::<Result<Vec<_>, _>>()
        };
        let mut read = granted(&spec.read, &|_| false)?;
        let certificates =
            ["SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"].map(|name| job.program.variable(name));
        let certificates =
            certificates.into_iter().flatten().map(PathBuf::from).filter(|path| path.is_absolute());
        read.extend(all_spellings(homes.places(SYSTEM).chain(code.support.clone()).chain(certificates)));
        let folders = program.named_paths().into_iter().chain(program.folder.clone()).chain(project.clone());
        let projects: Vec<_> = folders.filter(|path| path.is_dir()).collect();
        let is_worked_in = |folder: &&PathBuf| projects.iter().any(|project| project.starts_with(folder));
        let mut files = FileRules {
            elsewhere: spec.elsewhere,
            protected: around.protected_from(code),
            hidden: homes.hidden(),
            socket_folders: homes.socket_folders(),
            read_only: [homes.read_only(&program.search_path(), &projects), around.read_only.clone()]
                .concat(),
            own: job.own.iter().cloned().chain(scratch.map(resolved)).collect(),
            passages: Vec::new(),
            package: job.package.clone(),
            code: code.files().chain(&code.installations).cloned().collect(),
            sources: code
                .sources
                .iter()
                .chain(around.sources().filter(|folder| !is_worked_in(folder)))
                .cloned()
                .collect(),
            read,
            write: granted(&spec.write, &|_| false)?,
            allow: Vec::new(),
        };
        // What is guarded cannot be created either, so it may be granted before it exists.
        let is_guarded = |path: &Path| {
            matches!(files.judge(path, Need::Write), Err(Barrier::Hidden(_) | Barrier::ReadOnly(_)))
        };
        let allow = granted(&spec.allow, &is_guarded)?;
        files.allow = [allow, places_of_installers(&job.program, code, &files)].concat();
        files.write.extend(files.write.iter().flat_map(|file| companions_of(file)).collect::<Vec<_>>());
        let mut stand_ins = super::registries::stand_ins(&homes);
        stand_ins.retain(|(file, _)| files.judge(file, Need::Read).is_err());
        if would_install_into_itself(code, &job.program, &files) {
            program.set("NODE_OPTIONS", "--not-for-this-server");
        }
        if job.package.is_some() {
            // Its links and first lines are the package's own choice.
            let is_hidden = |path: &PathBuf| {
                within(&files.hidden, path).is_some() && !job.package.iter().any(|own| path.starts_with(own))
            };
            files.code.retain(|path| !is_hidden(path));
            files.read.retain(|path| !is_hidden(path) || !code.support.contains(path));
        }
        let mut fresh: Vec<_> = project.iter().filter(|project| job.own.contains(project)).cloned().collect();
        match scratch {
            Some(folder) => program.set("TMPDIR", folder),
            None if spec.elsewhere == Access::None && !is_granted_whole(&files, TEMPORARY) => {
                let is_loose = |file: &&PathBuf| {
                    file.parent() == Some(Path::new(TEMPORARY)) && !companions_of(file).is_empty()
                };
                if let Some(database) = files.write.iter().find(is_loose) {
                    return Err(ConfineError::LooseDatabase(database.clone()));
                }
                files.passages = passages(&files, program.folder.as_deref());
                files.own.push(TEMPORARY.into());
                fresh.extend([TEMPORARY.into()]);
                program.set("TMPDIR", TEMPORARY);
            }
            None => {}
        }
        if level == Level::Namespaces && spec.elsewhere != Access::Write {
            files.own.push("/dev/shm".into());
            fresh.push("/dev/shm".into());
        }
        Ok(Self {
            has_namespaces: level == Level::Namespaces,
            program: Some(program),
            files,
            fresh,
            shared: homes.shared().into_iter().chain(homes.places(OWN_CONFIG_FOLDER)).collect(),
            stand_ins,
            is_network_open: spec.network.others == Others::Open,
            has_datagrams: spec.network.others != Others::Refused,
        })
    }
}

/// Of those that it may write to anyway. Their links are not followed, since it could have made them.
fn places_of_installers(program: &Program, code: &OwnCode, files: &FileRules) -> Vec<PathBuf> {
    let may_write = |folder: &Path| files.judge(folder, Need::Write).is_ok();
    let caches = program.installers_caches().into_iter().filter(|cache| may_write(cache));
    let synced = code.synced.iter().filter(|folder| may_write(folder)).cloned();
    let places: Vec<_> = caches.chain(synced).collect();
    // Landlock lets a program run only from a folder that was there at the start.
    places.iter().for_each(|folder| _ = std::fs::create_dir_all(folder));
    places
}

/// Where it finds Node, the fetch server runs `npm install` in its own code, and fails if it may not. Where Node does
/// not start, it reads pages in Python.
fn would_install_into_itself(code: &OwnCode, program: &Program, files: &FileRules) -> bool {
    let mut words = program.args.iter().map(Path::new).chain([&*program.path]);
    let is_fetch_server =
        words.any(|word| word.ends_with("mcp-server-fetch") || word.ends_with("mcp_server_fetch"));
    let libraries = code
        .installations
        .iter()
        .chain(&code.support)
        .flat_map(|prefix| std::fs::read_dir(prefix.join("lib")));
    let mut scripts = libraries
        .flatten()
        .flatten()
        .map(|library| library.path().join("site-packages/readabilipy/javascript"));
    let lacks_modules = |folder: PathBuf| {
        let modules = folder.join("node_modules");
        folder.exists() && !modules.exists() && files.judge(&modules, Need::Write).is_err()
    };
    is_fetch_server && scripts.any(lacks_modules)
}

fn is_granted_whole(files: &FileRules, folder: &str) -> bool {
    [&files.read, &files.write, &files.allow]
        .into_iter()
        .flatten()
        .any(|grant| Path::new(folder).starts_with(grant))
}

/// The entries of the machine's `/tmp` that a rule names something in.
fn passages(files: &FileRules, folder: Option<&Path>) -> Vec<PathBuf> {
    let lists = [
        &files.read,
        &files.write,
        &files.allow,
        &files.code,
        &files.own,
        &files.hidden,
        &files.protected.never,
    ];
    let folder = folder.map(resolved);
    let named = lists.into_iter().flatten().chain(&folder).chain(&files.package);
    let inside = named.filter(|path| is_above(Path::new(TEMPORARY), path));
    let mut passages: Vec<PathBuf> = inside.map(|path| path.iter().take(3).collect()).collect();
    passages.sort();
    passages.dedup();
    passages
}
