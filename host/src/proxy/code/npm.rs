//! Fetches a package from an npm registry.

use super::install::Installation;
use super::runners::Package;
use super::{CodeError, Fetched};
use crate::base::clock::timestamp;
use callgate_core::code::CodePin;
use callgate_core::digest::Digest;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const MODULES: &str = "node_modules/";
const SETTINGS: &str = ".npmrc";

#[derive(Deserialize)]
struct LockFile {
    packages: BTreeMap<String, Locked>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Locked {
    version: String,
    integrity: Option<String>,
    resolved: Option<String>,
    bin: BTreeMap<String, String>,
    dependencies: BTreeMap<String, String>,
    #[serde(rename = "hasInstallScript")]
    has_install_script: bool,
}

pub async fn fetch(
    installation: &Installation<'_>,
    package: &Package,
    pin: Option<&CodePin>,
) -> Result<Fetched, CodeError> {
    let tree = installation.tree;
    let npm = |args: &[&str]| {
        let mut npm = installation.tool("npm", args)?;
        npm.args.extend([
            "--prefix".into(),
            tree.display().to_string(),
            "--no-audit".into(),
            "--no-fund".into(),
        ]);
        npm.set("npm_config_cache", installation.scratch);
        npm.set("npm_config_update_notifier", "false");
        Ok::<_, CodeError>(npm)
    };
    std::fs::write(tree.join("package.json"), r#"{"private":true}"#)?;
    // The server's folder may name the registry that has the package.
    let has_settings = installation
        .server
        .folder
        .iter()
        .any(|folder| std::fs::copy(folder.join(SETTINGS), tree.join(SETTINGS)).is_ok());
    let mut install =
        npm(&["install", "--ignore-scripts", "--package-lock", "--lockfile-version=3", "--save"])?;
    // No script of the package runs yet, and `.npmrc` may name any variable.
    install.env = [installation.server.env.clone(), install.env].concat();
    install.args.extend(package.options.iter().cloned());
    install.args.extend(pin.map(|pin| format!("--before={}", timestamp(pin.resolved_at))));
    let exact = |spec: &String| Some(format!("{0}@{1}", name_in(spec)?, pin?.parts.get(name_in(spec)?)?));
    install.args.extend(package.specs.iter().map(|spec| exact(spec).unwrap_or_else(|| spec.clone())));
    let installed = installation.run(install, "~/.npmrc").await;
    if has_settings {
        std::fs::remove_file(tree.join(SETTINGS))?;
    }
    installed?;
    let lock: LockFile = serde_json::from_slice(&std::fs::read(tree.join("package-lock.json"))?)
        .map_err(std::io::Error::from)?;
    let fetched = describe(&lock, package, tree)?;
    if pin.is_none_or(|pin| pin.digest == fetched.digest)
        && lock.packages.values().any(|locked| locked.has_install_script)
    {
        let mut scripts = npm(&["rebuild"])?;
        scripts.env.extend(downloads_in(tree));
        installation.run(scripts, "").await?;
    }
    Ok(fetched)
}

/// Puppeteer fetches its browser as it is installed, and must find it there later.
pub fn downloads_in(tree: &Path) -> Option<(std::ffi::OsString, std::ffi::OsString)> {
    tree.join("node_modules/puppeteer")
        .exists()
        .then(|| ("PUPPETEER_CACHE_DIR".into(), tree.join("browsers").into()))
}

/// The folders in which `npx` has run the same package for this user.
pub fn earlier_runs(package: &Package, home: &Path) -> Vec<PathBuf> {
    let runs =
        std::fs::read_dir(home.join(".npm/_npx")).into_iter().flatten().flatten().map(|entry| entry.path());
    runs.filter(|run| name_in(&package.specs[0]).is_some_and(|name| run.join(MODULES).join(name).exists()))
        .collect()
}

fn describe(lock: &LockFile, package: &Package, tree: &Path) -> Result<Fetched, CodeError> {
    let direct = lock.packages.get("").into_iter().flat_map(|root| root.dependencies.keys());
    let name = name_in(&package.specs[0]).or(direct.map(String::as_str).next()).unwrap_or_default();
    let own = lock
        .packages
        .get(&format!("{MODULES}{name}"))
        .ok_or_else(|| CodeError::Fetch(format!("npm did not install {name}")))?;
    let unscoped = name.rsplit('/').next().unwrap_or(name);
    let sole = own.bin.iter().next().filter(|(_, first)| own.bin.values().all(|file| file == *first));
    let command = package
        .command
        .as_deref()
        .or(sole.map(|(command, _)| &**command))
        .or(own.bin.contains_key(unscoped).then_some(unscoped));
    let all = lock.packages.iter().filter_map(|(path, locked)| Some((path.strip_prefix(MODULES)?, locked)));
    let checksum = |locked: &Locked| locked.integrity.clone().or(locked.resolved.clone()).unwrap_or_default();
    Ok(Fetched {
        version: own.version.clone(),
        digest: Digest::of_parts(
            all.clone()
                .flat_map(|(path, locked)| [path.to_owned(), locked.version.clone(), checksum(locked)]),
        ),
        platform: None,
        parts: all.map(|(path, locked)| (path.to_owned(), locked.version.clone())).collect(),
        commands: tree.join("node_modules/.bin"),
        command: command
            .ok_or_else(|| CodeError::Fetch(format!("{name} does not say which command to run")))?
            .to_owned(),
    })
}

/// None for a spec that is a URL or a repository.
fn name_in(spec: &str) -> Option<&str> {
    let end = spec.char_indices().skip(1).find(|(_, c)| *c == '@').map_or(spec.len(), |(at, _)| at);
    let is_in_registry =
        !spec.contains(':') && spec.matches('/').count() == usize::from(spec.starts_with('@'));
    is_in_registry.then(|| &spec[..end])
}
