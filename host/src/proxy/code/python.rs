//! Fetches a Python package into an environment of its own.

use super::install::Installation;
use super::runners::{Installer, Package};
use super::{CodeError, Fetched};
use crate::base::clock::timestamp;
use callgate_core::code::CodePin;
use callgate_core::digest::Digest;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// An index's password may be in these.
const LOGINS: &str = "~/.netrc ~/.local/share/uv/credentials";

pub async fn fetch(
    installation: &Installation<'_>,
    package: &Package,
    pin: Option<&CodePin>,
) -> Result<Fetched, CodeError> {
    let constraints = installation.scratch.join("constraints.txt");
    let pinned =
        pin.into_iter().flat_map(|pin| &pin.parts).map(|(name, version)| format!("{name}=={version}\n"));
    std::fs::write(&constraints, pinned.collect::<String>())?;
    let constraints = constraints.display().to_string();
    let environment = match package.installer {
        Installer::Uv => with_uv(installation, package, pin, &constraints).await?,
        _ => with_pip(installation, package, &constraints).await?,
    };
    describe(&environment, package)
}

async fn with_uv(
    installation: &Installation<'_>,
    package: &Package,
    pin: Option<&CodePin>,
    constraints: &str,
) -> Result<PathBuf, CodeError> {
    let tree = installation.tree;
    let main = package.specs[0].trim_end_matches("@latest");
    let mut uv = installation
        .tool("uv", &["tool", "install", main, "--compile-bytecode", "--link-mode=copy", "--no-progress"])?;
    uv.args.extend(package.specs[1..].iter().flat_map(|spec| ["--with".to_owned(), spec.clone()]));
    let from_server = |word: &String| {
        installation.server.folder.iter().map(|folder| folder.join(word)).find(|path| path.is_file())
    };
    uv.args.extend(
        package
            .options
            .iter()
            .map(|word| from_server(word).map_or(word.clone(), |path| path.display().to_string())),
    );
    uv.args.extend(pin.into_iter().flat_map(|_| ["--constraints".to_owned(), constraints.to_owned()]));
    // Another system may need packages that the pin does not list.
    if let Some(pin) =
        pin.filter(|pin| !pin.platform.as_ref().is_some_and(|platform| platform.starts_with(&system())))
    {
        uv.set("UV_EXCLUDE_NEWER", timestamp(pin.resolved_at));
    }
    uv.set("UV_TOOL_DIR", tree.join("tools"));
    uv.set("UV_TOOL_BIN_DIR", installation.scratch.join("commands"));
    uv.set("UV_CACHE_DIR", installation.scratch.join("uv"));
    let mut with_users_python = uv.clone();
    with_users_python.set("UV_PYTHON_DOWNLOADS", "never");
    if let Err(error) = installation.run(with_users_python, LOGINS).await {
        // The package may need a Python that the user does not have.
        uv.set("UV_PYTHON_INSTALL_DIR", tree.join("python"));
        installation.run(uv, LOGINS).await.map_err(|_| error)?;
    }
    let environment = entries(&tree.join("tools")).find(|folder| folder.join("pyvenv.cfg").exists());
    environment.ok_or_else(|| CodeError::Fetch("uv made no environment".into()))
}

async fn with_pip(
    installation: &Installation<'_>,
    package: &Package,
    constraints: &str,
) -> Result<PathBuf, CodeError> {
    let environment = installation.tree.join("environment");
    let python = installation.tool("python3", &["-m", "venv", &environment.display().to_string()])?;
    installation.run(python.clone(), "").await?;
    let install =
        ["-m", "pip", "install", "--no-input", "--disable-pip-version-check", "--constraint", constraints];
    let args =
        install.map(String::from).into_iter().chain(package.options.clone()).chain(package.specs.clone());
    let pip = crate::proxy::confinement::Program {
        path: environment.join("bin/python"),
        args: args.collect(),
        ..python
    };
    installation.run(pip, LOGINS).await.map(|_| environment)
}

fn describe(environment: &Path, package: &Package) -> Result<Fetched, CodeError> {
    let library = entries(&environment.join("lib")).next().unwrap_or_default();
    let mut installed = BTreeMap::new();
    for folder in entries(&library.join("site-packages")) {
        let name =
            folder.file_name().and_then(|name| name.to_str()?.strip_suffix(".dist-info")?.split_once('-'));
        let Some((name, version)) = name
            .filter(|(name, _)| package.installer == Installer::Uv || !["pip", "setuptools"].contains(name))
        else {
            continue;
        };
        let record = std::fs::read_to_string(folder.join("RECORD"))?;
        // The rest names this folder, or the installer.
        let is_shipped = |line: &&str| {
            line.contains(",sha256=") && !line.starts_with("..") && !line.contains(".dist-info/")
        };
        let mut files: Vec<_> = record.lines().filter(is_shipped).collect();
        files.sort_unstable();
        installed.insert(normal(name), (version.to_owned(), Digest::of_parts(files).to_string()));
    }
    let name = name_in(&package.specs[0]);
    let command = package.command.clone().unwrap_or_else(|| name.to_owned());
    let own = [name, &command].into_iter().find_map(|name| installed.get(&normal(name)));
    let digest =
        Digest::of_parts(installed.iter().flat_map(|(name, (version, files))| [name, version, files]));
    Ok(Fetched {
        version: own.map_or_else(|| digest.short(12), |(version, _)| version.clone()),
        digest,
        platform: Some(format!("{}-{}", system(), library.file_name().unwrap_or_default().display())),
        parts: installed.into_iter().map(|(name, (version, _))| (name, version)).collect(),
        commands: environment.join("bin"),
        command,
    })
}

fn system() -> String {
    format!("{}-{}", std::env::consts::OS, std::env::consts::ARCH)
}

fn name_in(spec: &str) -> &str {
    spec.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)).next().unwrap_or(spec)
}

fn normal(name: &str) -> String {
    name.to_ascii_lowercase().replace(['_', '.'], "-")
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
