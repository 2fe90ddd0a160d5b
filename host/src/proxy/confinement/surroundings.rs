//! What is the gateway's own, or another server's, by the config that is in force.

use super::launchers::NODE_RUNNERS;
use super::own_code::{OwnCode, Program};
use super::places::{all_spellings, variables};
use super::rules::{Protected, covers, within};
use crate::base::config::{Config, Expansion, ServerConfig, web_url};
use crate::state::workspace::hook_settings_files;
use std::path::{Path, PathBuf};

const SECRET_FILE_VARIABLES: &str = "CALLGATE_SECRET_KEY_FILE CALLGATE_ADMIN_TOKEN_FILE";

#[derive(Default)]
pub struct Surroundings {
    never: Vec<PathBuf>,
    sealed: Vec<PathBuf>,
    /// What agents run, beside the usual places.
    pub read_only: Vec<PathBuf>,
    servers: Vec<OwnCode>,
    pub listener_ports: Vec<u16>,
    /// The hosts and ports under which a proxy offers the listeners.
    pub public_listeners: Vec<(String, u16)>,
}

impl Surroundings {
    pub fn of(config: &Config, own_program: &Path) -> Self {
        let sink = config.event_sink.clone().filter(|sink| sink.is_absolute() && !sink.starts_with("/dev"));
        let own = [config.data_dir.clone(), config.cache_dir()].into_iter().chain(sink);
        let notifier = config
            .notify_command
            .split_first()
            .map(|(command, args)| program_of(config, command, args, None));
        let notifier = notifier.iter().flat_map(|program| OwnCode::of(program, None).scripts);
        // Node looks for modules in each folder above a package, and `npx` in each above where it starts.
        let of_runners = config.servers.values().filter(|server| {
            server
                .command
                .as_ref()
                .is_some_and(|command| NODE_RUNNERS.iter().any(|runner| Path::new(command).ends_with(runner)))
        });
        let starts = of_runners
            .filter_map(|server| server.cwd.as_ref())
            .map(|cwd| config.source.folder().join(expanded(config, cwd)));
        let starts: Vec<_> =
            starts.chain([config.data_dir.clone(), config.source.folder().to_owned()]).collect();
        let modules =
            starts.iter().flat_map(|start| start.ancestors()).map(|folder| folder.join("node_modules"));
        let sealed =
            own_program.canonicalize().ok().into_iter().chain(config.ca_file.clone()).chain(notifier);
        let public = [&config.public_url, &config.admin_public_url].into_iter().flatten();
        let public = public.filter_map(|url| web_url(url).ok());
        Self {
            never: all_spellings(
                own.chain(config.files())
                    .chain(config.secret_files())
                    .chain(variables(SECRET_FILE_VARIABLES)),
            ),
            sealed: all_spellings(sealed),
            read_only: all_spellings(
                hook_settings_files(&config.data_dir)
                    .into_iter()
                    .chain(config.skills.watch.clone())
                    .chain(modules),
            ),
            servers: config.servers.values().filter_map(|server| code_of(config, server)).collect(),
            listener_ports: vec![config.listen.port(), config.admin_listen.port()],
            public_listeners: public
                .filter_map(|url| Some((url.host_str()?.to_owned(), url.port_or_known_default()?)))
                .collect(),
        }
    }

    /// Servers share interpreters and installations, so only another's own script can be hidden. That stays readable in a folder that this
    /// one works in, or git could not add it.
    pub fn protected_from(&self, own: &OwnCode) -> Protected {
        let is_own = |path: &Path| {
            own.files().chain(&own.installations).chain(&own.synced).any(|own| covers(own, path))
        };
        let is_tool = |path: &Path| {
            path.parent().is_some_and(|folder| folder.ends_with("bin") || folder.ends_with("shims"))
        };
        let mut protected = Protected { never: self.never.clone(), sealed: self.sealed.clone() };
        for other in &self.servers {
            let is_installed = |path: &Path| other.installations.iter().any(|folder| covers(folder, path));
            let scripts =
                other.scripts.iter().filter(|path| !is_own(path) && !is_tool(path) && !is_installed(path));
            protected.never.extend(scripts.filter(|path| within(&own.worked_in, path).is_none()).cloned());
            protected.sealed.extend(
                other
                    .files()
                    .chain(&other.installations)
                    .chain(&other.synced)
                    .filter(|path| !is_own(path))
                    .cloned(),
            );
        }
        for places in [&mut protected.never, &mut protected.sealed] {
            places.sort();
            places.dedup();
        }
        protected
    }

    /// The folders in which any server has source files.
    pub fn sources(&self) -> impl Iterator<Item = &PathBuf> {
        self.servers.iter().flat_map(|code| &code.sources)
    }

    pub fn is_never_reachable(&self, path: &Path) -> bool {
        self.never.iter().any(|place| covers(place, path))
    }
}

fn code_of(config: &Config, server: &ServerConfig) -> Option<OwnCode> {
    let mut program = program_of(config, server.command.as_ref()?, &server.args, server.cwd.as_deref());
    let searches = server.env.iter().filter(|(name, _)| ["PATH", "PYTHONPATH"].contains(&name.as_str()));
    searches.for_each(|(name, search)| program.set(name, expanded(config, search)));
    Some(OwnCode::of(&program, None))
}

pub fn program_of(config: &Config, command: &str, args: &[String], folder: Option<&str>) -> Program {
    let base = config.source.folder();
    let command = expanded(config, command);
    Program {
        path: if command.contains('/') { base.join(command) } else { command.into() },
        args: args.iter().map(|word| expanded(config, word)).collect(),
        env: std::env::var_os("PATH").map(|search| ("PATH".into(), search)).into_iter().collect(),
        folder: Some(base.join(expanded(config, folder.unwrap_or_default()))),
    }
}

/// With secrets left empty.
pub fn expanded(config: &Config, template: &str) -> String {
    Expansion::new(&config.source, &|_| Ok(String::new())).text(template).unwrap_or_default()
}
