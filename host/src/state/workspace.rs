//! The data folder: its key, its store, and how a running gateway makes itself known there.

use crate::base::config::{Config, ExpandError, Expansion, Source};
use crate::base::seal::{self, Key};
use crate::base::tls::Roots;
use crate::state::store::{EVENTS_FOLDER, Location, Restored, Store, StoreError};
use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub const KEY_VARIABLE: &str = "CALLGATE_SECRET_KEY";
pub const LOG_FILE: &str = "gateway.log";
/// Lists the agents' settings files that the hook was installed in, as JSON.
pub const HOOKS_FILE: &str = "hooks.json";
pub const KEY_FILE: &str = "workspace.key";
/// Holds the new key while a rotation is under way.
pub const NEXT_KEY_FILE: &str = "workspace.key.next";
pub const ADMIN_VARIABLE: &str = "CALLGATE_ADMIN_TOKEN";
pub const JOURNAL_FILES: [&str; 2] = ["journal.0", "journal.1"];
const STORE_FILE: &str = "store.redb";
const PRESENCE_FILE: &str = "gateway.json";
const PRESENCE_LOCK: &str = "gateway.lock";

/// Where a running gateway listens.
#[derive(Clone, Serialize, Deserialize)]
pub struct Presence {
    pub pid: u32,
    pub url: String,
    pub admin_url: String,
    /// Shows the gateway that a client can read this folder.
    pub local_token: String,
}

/// The value of `NAME`, or the text of the file that `NAME_FILE` names.
pub fn secret_variable(name: &str) -> Result<Option<String>> {
    let from_file = std::env::var_os(format!("{name}_FILE")).map(|path| Source::read(Path::new(&path)));
    let from_file = from_file.transpose().with_context(|| format!("{name}_FILE"))?.map(|file| file.text);
    let value = std::env::var(name).ok().filter(|value| !value.trim().is_empty()).or(from_file);
    Ok(value.map(|value| value.trim().to_owned()).filter(|value| !value.is_empty()))
}

/// The key from the environment, or else from the folder, if either has one.
pub fn existing_key(folder: &Path) -> Result<Option<Key>> {
    match secret_variable(KEY_VARIABLE)? {
        Some(hex) => {
            Key::from_hex(&hex).map(Some).with_context(|| format!("{KEY_VARIABLE} must be 64 hex digits"))
        }
        None => key_in(&folder.join(KEY_FILE)),
    }
}

/// The same, but a key is made if nothing is sealed yet.
pub fn key(folder: &Path) -> Result<Key> {
    if let Some(key) = existing_key(folder)? {
        return Ok(key);
    }
    let path = folder.join(KEY_FILE);
    create_folder(folder)?;
    let _turn = lock(&folder.join("key.lock"))?;
    if !path.exists() && !folder.join(STORE_FILE).exists() {
        seal::write_private(&path, hex::encode(seal::random::<32>()).as_bytes())?;
    }
    key_in(&path)?.with_context(|| {
        format!(
            "{} is missing and {KEY_VARIABLE} is not set; the store cannot be opened without its key",
            path.display()
        )
    })
}

/// Whether there is a store to open, rather than one to create.
pub fn hook_settings_files(data_dir: &Path) -> Vec<PathBuf> {
    let listed = std::fs::read(data_dir.join(HOOKS_FILE)).unwrap_or_default();
    serde_json::from_slice(&listed).unwrap_or_default()
}

pub fn exists(config: &Config) -> bool {
    config.store.is_some() || config.data_dir.join(STORE_FILE).exists()
}

pub async fn open(config: &Config) -> Result<(Key, Arc<Store>)> {
    let folder = &config.data_dir;
    let file = config.data_dir.join(STORE_FILE);
    let shared_key = || {
        existing_key(folder)?
            .with_context(|| format!("replicas share one key; set {KEY_VARIABLE} to 64 hex digits"))
    };
    let key = if config.store.is_some() { shared_key()? } else { key(folder)? };
    create_folder(folder)?;
    let is_first_run = !folder.join(JOURNAL_FILES[0]).exists();
    if !exists(config) && !is_first_run {
        bail!(
            "{} is missing, but the folder has been used; restore it from a backup, or empty the folder to start anew",
            file.display()
        );
    }
    let name = if config.store.is_some() { "the database".to_owned() } else { file.display().to_string() };
    let opened = match (
        Store::open(location(config)?, &key, is_first_run).await,
        key_in(&folder.join(NEXT_KEY_FILE))?,
    ) {
        // A rotation was cut off after its commit.
        (Err(StoreError::WrongKey), Some(next)) => {
            let store = Store::open(location(config)?, &next, is_first_run).await;
            store.and_then(|store| {
                Ok(std::fs::rename(folder.join(NEXT_KEY_FILE), folder.join(KEY_FILE))
                    .map(|()| (next, store))?)
            })
        }
        (store, _) => store.map(|store| (key, store)),
    };
    let opened = opened.with_context(|| format!("cannot open {name}"))?;
    mark_used(folder).map(|()| opened)
}

/// A folder that has a journal has had a workspace, so a store that is gone is never taken for a new one.
fn mark_used(folder: &Path) -> Result<()> {
    lockable(&folder.join(JOURNAL_FILES[0])).map(drop)
}

pub async fn restore(config: &Config, backup: &Path, actor: &str) -> Result<Restored> {
    let folder = &config.data_dir;
    let key = existing_key(folder)?.with_context(|| {
        format!(
            "a backup needs its workspace key; set {KEY_VARIABLE}, or copy {KEY_FILE} into {}",
            folder.display()
        )
    })?;
    create_folder(folder)?;
    let _only = claim(folder)?;
    let has_journal =
        JOURNAL_FILES.iter().any(|name| folder.join(name).metadata().is_ok_and(|journal| journal.len() > 0));
    if has_journal || !exists(config) && folder.join(EVENTS_FOLDER).exists() {
        bail!("{} has events of another workspace; use an empty data folder", folder.display());
    }
    let restored =
        crate::state::store::restore(backup, location_as(config, "restore".into())?, &key, actor).await?;
    mark_used(folder).map(|()| restored)
}

/// Keeps a second gateway out of the folder, and so off its journal, until the file is closed.
pub fn claim(folder: &Path) -> Result<File> {
    create_folder(folder)?;
    let file = lockable(&folder.join("folder.lock"))?;
    file.try_lock().map(|()| file).map_err(|_| StoreError::Busy.into())
}

fn location(config: &Config) -> Result<Location> {
    let path = config.data_dir.join("replica.id");
    if config.store.is_some() && !path.exists() {
        seal::write_private(&path, hex::encode(seal::random::<6>()).as_bytes())?;
    }
    location_as(config, std::fs::read_to_string(path).unwrap_or_default())
}

fn location_as(config: &Config, replica: String) -> Result<Location> {
    let Some(template) = &config.store else { return Ok(Location::File(config.data_dir.join(STORE_FILE))) };
    let no_secret = |_: &str| Err(ExpandError::OwnPassword);
    let url = Expansion::new(&config.source, &no_secret).text(template);
    Ok(Location::Postgres {
        url: url.map_err(|cause| anyhow::anyhow!(config.source.fault("/store", cause).summary))?,
        roots: Roots::read(config.ca_file.as_deref())?,
        replica,
        max_staleness: config.max_staleness.0,
    })
}

fn key_in(path: &Path) -> Result<Option<Key>> {
    let read = || {
        Key::from_hex(&Source::read(path)?.text)
            .with_context(|| format!("{} must hold 64 hex digits", path.display()))
    };
    path.exists().then(read).transpose()
}

pub fn create_folder(folder: &Path) -> Result<()> {
    seal::create_private_folder(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    if folder.metadata()?.permissions().mode() & 0o077 != 0 && std::fs::read_dir(folder)?.next().is_none() {
        std::fs::set_permissions(folder, std::fs::Permissions::from_mode(0o700))?;
    }
    Ok(())
}

/// Waits for an exclusive lock, which lasts as long as the file is open.
pub fn lock(path: &Path) -> Result<File> {
    let file = lockable(path)?;
    file.lock()?;
    Ok(file)
}

fn lockable(path: &Path) -> Result<File> {
    let opened = File::options().create(true).append(true).mode(0o600).open(path);
    opened.with_context(|| format!("cannot open {}", path.display()))
}

impl Presence {
    /// Announces the gateway until the returned file is closed, which `kill -9` does too.
    pub fn announce(&self, folder: &Path) -> Result<File> {
        let _ = std::fs::remove_file(folder.join(PRESENCE_FILE));
        let held = lock(&folder.join(PRESENCE_LOCK))?;
        seal::write_private(&folder.join(PRESENCE_FILE), &serde_json::to_vec(self)?)?;
        Ok(held)
    }

    /// None unless the gateway is alive, so that no token goes to whoever has its port now.
    pub fn find(folder: &Path) -> Option<Self> {
        File::open(folder.join(PRESENCE_LOCK)).ok()?.try_lock_shared().err()?;
        serde_json::from_slice(&std::fs::read(folder.join(PRESENCE_FILE)).ok()?).ok()
    }
}
