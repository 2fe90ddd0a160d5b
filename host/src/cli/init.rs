//! `callgate init`: a config file and rules to start from.

use super::output::safe;
use super::{Global, Outcome};
use crate::base::config::Config;
use anyhow::{Context, bail};

#[derive(clap::Args)]
pub struct Init {
    /// How much it stops at first
    #[arg(long, value_enum, default_value = "balanced")]
    level: Level,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Level {
    /// Every policy runs in shadow
    Permissive,
    /// Guardrails enforce, and the rest is audited
    Balanced,
    /// Calls are denied unless a rule permits them, and new servers wait for approval
    Tight,
}

impl Init {
    pub fn run(self, global: &Global) -> Outcome {
        let path = Config::path(global.config.as_deref())?;
        let rules_path = path.with_file_name("rules.yaml");
        if let Some(existing) = [&path, &rules_path].into_iter().find(|file| file.exists()) {
            bail!("{} exists already, and is left as it is", existing.display());
        }
        let mode = if self.level == Level::Permissive { "shadow" } else { "enforce" };
        let (posture, default) =
            if self.level == Level::Tight { ("strict", "deny") } else { ("discovery", "audit") };
        let config = include_str!("../../templates/callgate.toml")
            .replace("{{mode}}", mode)
            .replace("{{posture}}", posture);
        let rules = include_str!("../../templates/rules.yaml").replace("{{default}}", default);
        std::fs::create_dir_all(path.parent().context("the config file has no folder")?)?;
        for (file, text) in [(&rules_path, rules), (&path, config)] {
            std::fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))?;
            say!("Wrote {}", safe(file.display()));
        }
        say!("Next, add servers to it or run `callgate import FILE`, and then `callgate serve`.");
        Ok(true)
    }
}
