//! What `import --write` replaced. It holds the client's secrets, so it is sealed.

use super::client_file::ClientFile;
use crate::base::config::{Config, Source};
use crate::base::seal;
use crate::state::workspace;
use anyhow::{Context, Result};
use callgate_core::digest::Digest;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

pub const FOLDER: &str = "imports";
pub const CONTEXT: &str = "import";

/// One rewrite of a file.
#[derive(Serialize, Deserialize)]
struct Rewrite {
    before: String,
    after: Digest,
}

pub fn remember(config: &Config, file: &ClientFile, rewritten: &str) -> Result<()> {
    let record = record_path(config, &file.source.path);
    let mut rewrites = if record.exists() { read(config, &record)? } else { Vec::new() };
    rewrites.push(Rewrite { before: file.text(), after: Digest::of(rewritten) });
    seal::create_private_folder(&config.data_dir.join(FOLDER))?;
    Ok(seal::write_private(
        &record,
        &workspace::key(&config.data_dir)?.seal(CONTEXT, &serde_json::to_vec(&rewrites)?),
    )?)
}

/// A file that is as it was left gets its very bytes back. One edited since keeps those edits.
/// False if it has no rewritten entry.
pub fn restore(config: &Config, path: &Path) -> Result<bool> {
    let record = Some(record_path(config, path)).filter(|record| record.exists());
    let record = record.with_context(|| {
        format!("{} has not been rewritten by `import --write` with this config", path.display())
    })?;
    let parse = |text: &str| {
        ClientFile::parse(Source::new(path.to_owned(), text.to_owned()), text.starts_with('\u{feff}'))
    };
    let found = ClientFile::read(path)?.text();
    let mut text = found.clone();
    for rewrite in read(config, &record)?.into_iter().rev() {
        if Digest::of(&text) == rewrite.after {
            text = rewrite.before;
            continue;
        }
        let current = parse(&text)?;
        let earlier = parse(&rewrite.before)?.entries();
        let entries = current.entries();
        let ours = entries.iter().filter(|entry| entry.fields["args"][0] == "connect");
        let restored = ours.filter_map(|entry| {
            Some((
                entry,
                earlier
                    .iter()
                    .find(|old| old.place == entry.place && old.fields != entry.fields)?
                    .fields
                    .clone(),
            ))
        });
        text = current.rewritten(&restored.collect::<Vec<_>>())?;
    }
    if text != found {
        super::replace_file(path, &text)?;
    }
    std::fs::remove_file(record)?;
    Ok(text != found)
}

fn read(config: &Config, record: &Path) -> Result<Vec<Rewrite>> {
    Ok(serde_json::from_slice(&workspace::key(&config.data_dir)?.open(CONTEXT, &std::fs::read(record)?)?)?)
}

fn record_path(config: &Config, file: &Path) -> PathBuf {
    let file = file.canonicalize().unwrap_or_else(|_| file.to_owned());
    config.data_dir.join(FOLDER).join(Digest::of(file.as_os_str().as_encoded_bytes()).short(32))
}
