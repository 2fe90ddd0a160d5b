//! Fetches a package from an npm registry.

use super::install::Installation;
use super::runners::{Package, without_login};
use super::{CodeError, Fetched};
use crate::base::clock::timestamp;
use crate::base::config::BASE_ENVIRONMENT;
use callgate_core::code::CodePin;
use callgate_core::digest::Digest;
use serde::Deserialize;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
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
    /// Present if it is installed under another.
    name: Option<String>,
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
    std::fs::write(
        tree.join("package.json"),
        json!({ "private": true, "overrides": pin.map(|pin| overrides(package, pin)).unwrap_or_default() })
            .to_string(),
    )?;
    // The server's folder may name the registry that has the package.
    let has_settings = installation
        .server
        .folder
        .iter()
        .any(|folder| std::fs::copy(folder.join(SETTINGS), tree.join(SETTINGS)).is_ok());
    let mut install =
        npm(&["install", "--ignore-scripts", "--package-lock", "--lockfile-version=3", "--save"])?;
    let homes = installation.server.homes();
    let files = homes.places("~/.npmrc").chain([tree.join(SETTINGS)]).chain(
        ["NPM_CONFIG_USERCONFIG", "npm_config_userconfig"]
            .iter()
            .filter_map(|name| install.variable(name))
            .map(PathBuf::from),
    );
    let settings: String = files.filter_map(|file| std::fs::read_to_string(file).ok()).collect();
    let is_named = |name: &std::ffi::OsString| settings.contains(&format!("${{{}", name.display()));
    install.env.extend(installation.server.env.iter().filter(|(name, _)| is_named(name)).cloned());
    install.args.extend(package.options.iter().cloned());
    install.args.extend(pin.map(|pin| format!("--before={}", timestamp(pin.resolved_at))));
    install.args.extend(
        package.specs.iter().map(|spec| pin.and_then(|pin| exact(spec, pin)).unwrap_or_else(|| spec.clone())),
    );
    let installed = installation.run(install, "~/.npmrc ~/.gitconfig").await;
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
        scripts.env.retain(|(name, value)| {
            value == installation.scratch || BASE_ENVIRONMENT.iter().any(|base| name == base)
        });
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
    // Where a package lies may differ from one npm to the next.
    let packages: BTreeSet<_> = all
        .clone()
        .map(|(path, locked)| format!("{} {} {}", own_name(path), locked.version, checksum(locked)))
        .collect();
    Ok(Fetched {
        version: own.version.clone(),
        digest: Digest::of_parts(packages),
        platform: None,
        parts: all.map(|(path, locked)| (path.to_owned(), locked.exact_version())).collect(),
        commands: tree.join("node_modules/.bin"),
        command: command
            .ok_or_else(|| CodeError::Fetch(format!("{name} does not say which command to run")))?
            .to_owned(),
    })
}

impl Locked {
    /// As a dependency would name it.
    fn exact_version(&self) -> String {
        match (self.resolved.as_ref().filter(|place| place.starts_with("git")), &self.name) {
            (Some(commit), _) => without_login(commit),
            (None, Some(name)) => format!("npm:{name}@{}", self.version),
            (None, None) => self.version.clone(),
        }
    }
}

fn exact(spec: &str, pin: &CodePin) -> Option<String> {
    if let Some(name) = name_in(spec) {
        return Some(format!("{name}@{}", pin.parts.get(name)?));
    }
    let repository = spec.split('#').next()?;
    let is_it = |(place, _): &(&str, &str)| {
        repository.trim_end_matches(".git").rsplit('/').next()
            == place.trim_end_matches(".git").rsplit('/').next()
    };
    let (_, commit) = pin.parts.values().filter_map(|version| version.split_once('#')).find(is_it)?;
    Some(format!("{repository}#{commit}"))
}

/// A date alone would not do, since npm also goes by today's tags and deprecations.
fn overrides<'a>(package: &Package, pin: &'a CodePin) -> BTreeMap<&'a str, &'a String> {
    let is_direct = |name: &str| package.specs.iter().any(|spec| name_in(spec) == Some(name));
    let has_one_version = |name: &str| pin.parts.keys().filter(|path| own_name(path) == name).count() == 1;
    let all = pin.parts.iter().map(|(path, version)| (own_name(path), version));
    all.filter(|(name, version)| !is_direct(name) && has_one_version(name) && !version.contains(':'))
        .collect()
}

fn own_name(path: &str) -> &str {
    path.rsplit(MODULES).next().unwrap_or(path)
}

/// None for a spec that is a URL or a repository.
fn name_in(spec: &str) -> Option<&str> {
    let end = spec.char_indices().skip(1).find(|(_, c)| *c == '@').map_or(spec.len(), |(at, _)| at);
    let is_in_registry =
        !spec.contains(':') && spec.matches('/').count() == usize::from(spec.starts_with('@'));
    is_in_registry.then(|| &spec[..end])
}
