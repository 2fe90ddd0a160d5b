//! `callgate hook install` and `uninstall`.

use super::event::EVENTS;
use super::{health, skills};
use crate::base::config::{Config, Source};
use crate::cli::api::Api;
use crate::cli::import::{config_file::ConfigFile, replace_file};
use crate::cli::output::{YELLOW, paint, safe};
use crate::cli::{Global, Outcome, local, skill};
use crate::state::workspace;
use anyhow::{Context, Result};
use jsonc_parser::cst::CstRootNode;
use jsonc_parser::{ParseOptions, json};
use std::path::{Path, PathBuf};

pub const CLIENT_TIMEOUT_SECONDS: u64 = 600;
/// What tells our hook from others.
pub const HOOK_COMMAND: &str = " hook --start --config ";

#[derive(clap::Subcommand)]
pub enum Setup {
    /// Add the hook to Claude Code's settings, and review the skills that are installed
    #[command(after_help = "Example:\n  callgate hook install")]
    Install {
        /// [default: ~/.claude/settings.json]
        #[arg(long, value_name = "FILE")]
        settings: Option<PathBuf>,
        /// Approve the skills that scan clean without asking
        #[arg(long, short)]
        yes: bool,
    },
    /// Take the hook out of Claude Code's settings
    #[command(after_help = "Example:\n  callgate hook uninstall")]
    Uninstall {
        /// [default: ~/.claude/settings.json]
        #[arg(long, value_name = "FILE")]
        settings: Option<PathBuf>,
    },
}

impl Setup {
    pub async fn run(self, global: &Global) -> Outcome {
        let (Self::Install { settings, .. } | Self::Uninstall { settings }) = &self;
        let settings = settings
            .clone()
            .or_else(|| Some(crate::cli::import::client_file::claude_home()?.join("settings.json")))
            .context("there is no home folder")?;
        let settings = std::path::absolute(settings)?;
        let Self::Install { yes, .. } = self else {
            crate::cli::api::require_person()?;
            let text = with_hook(&settings, None)?;
            // A config that no longer loads must not keep the hook in.
            if let Ok(config) = global.load() {
                note_settings(&config, &settings, false)?;
            }
            replace_file(&settings, &text)?;
            say!("The hook is out of {}.", safe(settings.display()));
            return Ok(true);
        };
        let mut file = ConfigFile::open(global)?;
        let quote = |path: &Path| format!("'{}'", path.display().to_string().replace('\'', r"'\''"));
        // Any failure, a missing binary too, must end in exit code 2, since others let the call run.
        let command =
            format!("{}{HOOK_COMMAND}{} || exit 2", quote(&std::env::current_exe()?), quote(&file.path));
        // Unreadable settings stop the install before it changes anything.
        with_hook(&settings, Some(&command))?;
        let of_project =
            skills::project_roots(&std::env::current_dir()?).into_iter().filter(|root| root.is_dir());
        file.watch(skills::user_roots().into_iter().chain(of_project));
        let config = file.save()?;
        local::start(&config).await?;
        note_settings(&config, &settings, true)?;
        let api = Api::connect(global)?;
        api.post("reload", &serde_json::json!({})).await?;
        replace_file(&settings, &with_hook(&settings, Some(&command))?)?;
        let faults = health::faults(&config);
        let effect = if faults.is_empty() {
            "and applies to new Claude Code sessions"
        } else {
            "but it protects nothing yet"
        };
        say!("The hook is in {}, {effect}.", safe(settings.display()));
        faults.iter().for_each(|fault| say!("{} {}", paint(YELLOW, "!"), safe(fault)));
        say!("");
        match api.for_a_person() {
            Ok(api) if yes || std::io::IsTerminal::is_terminal(&std::io::stdin()) => {
                skill::review_all(api, yes).await
            }
            _ => {
                say!("Installed skills are held until a person runs `callgate skill review` in a terminal.");
                Ok(true)
            }
        }
    }
}

/// Remembers where the hook is, so that its loss is noticed and that file is protected.
fn note_settings(config: &Config, settings: &Path, has_hook: bool) -> Result<()> {
    let earlier = workspace::hook_settings_files(&config.data_dir);
    let others = earlier.iter().map(PathBuf::as_path).filter(|known| *known != settings);
    let files: Vec<&Path> = others.chain(has_hook.then_some(settings)).collect();
    if files != earlier {
        crate::base::seal::write_private(
            &config.data_dir.join(workspace::HOOKS_FILE),
            &serde_json::to_vec(&files)?,
        )?;
    }
    Ok(())
}

/// The settings' text with our hook replaced by this command, or removed. All else stays as written.
fn with_hook(settings: &Path, command: Option<&str>) -> Result<String> {
    let text = if settings.exists() { Source::read(settings)?.text } else { String::new() };
    let root = CstRootNode::parse(&text, &ParseOptions::default())
        .with_context(|| format!("{} is not JSON", settings.display()))?;
    let unexpected = || format!("{} has an unexpected shape, and is left as it is", settings.display());
    let hooks = root
        .object_value_or_create()
        .and_then(|object| object.object_value_or_create("hooks"))
        .with_context(unexpected)?;
    for event in EVENTS {
        let groups = hooks.array_value_or_create(event).with_context(unexpected)?;
        for group in groups.elements() {
            let Some(handlers) = group.as_object().and_then(|group| group.array_value("hooks")) else {
                continue;
            };
            let ours: Vec<_> = handlers
                .elements()
                .into_iter()
                .filter(|handler| handler.to_string().contains(HOOK_COMMAND))
                .collect();
            match ours.len() == handlers.elements().len() && !ours.is_empty() {
                true => group.remove(),
                false => ours.into_iter().for_each(|handler| handler.remove()),
            }
        }
        if let Some(command) = command {
            let handler = json!({ "type": "command", "command": command, "timeout": CLIENT_TIMEOUT_SECONDS });
            groups.append(json!({ "matcher": "*", "hooks": [handler] }));
        } else if let Some(emptied) = hooks.get(event).filter(|_| groups.elements().is_empty()) {
            emptied.remove();
        }
    }
    let table = root.object_value().and_then(|object| object.get("hooks"));
    if let Some(emptied) = table.filter(|_| hooks.properties().is_empty()) {
        emptied.remove();
    }
    Ok(root.to_string())
}
