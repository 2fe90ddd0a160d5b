//! `callgate backup`, `restore` and `console`.

use super::api::Api;
use super::output::{self, safe};
use super::{Global, LOCAL, Outcome};
use crate::api::access::ConsoleLink;
use anyhow::{Context, bail};
use serde_json::json;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Backup {
    /// A new file
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct Restore {
    file: PathBuf,
}

impl Backup {
    pub async fn run(self, global: &Global) -> Outcome {
        if self.file.exists() {
            bail!("{} exists already", self.file.display());
        }
        let folder =
            self.file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut draft = tempfile::NamedTempFile::new_in(folder)
            .with_context(|| format!("cannot write in {}", folder.display()))?;
        Api::connect(global)?.download("backup", &mut draft).await?;
        draft.as_file().sync_all()?;
        let bytes = draft.persist_noclobber(&self.file)?.metadata()?.len();
        match global.json {
            true => output::json_of(&json!({ "file": self.file, "bytes": bytes }))?,
            false => say!(
                "Wrote {} ({bytes} bytes). Restoring it needs the workspace key, which it does not hold.",
                safe(self.file.display())
            ),
        }
        Ok(true)
    }
}

impl Restore {
    pub async fn run(self, global: &Global) -> Outcome {
        let restored = crate::state::workspace::restore(&global.load()?, &self.file, LOCAL).await?;
        match global.json {
            true => output::json_of(&restored)?,
            false => say!(
                "Restored {} records, {} events and {} audit entries, and voided {} approvals and grants.\n\
                 Start it with the same workspace key and config file as before, and give the commands one of \
                 its operator tokens in CALLGATE_TOKEN.",
                restored.records,
                restored.events,
                restored.audit_entries,
                restored.voided
            ),
        }
        Ok(true)
    }
}

pub async fn console(global: &Global) -> Outcome {
    let api = Api::connect(global)?;
    api.print(&api.for_a_person()?.post("console_links", &json!({})).await?, |link: ConsoleLink| {
        say!("{}", safe(link.url))
    })
}
