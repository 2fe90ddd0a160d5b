//! Fetches a Python package into an environment of its own.

use super::install::Installation;
use super::runners::{Installer, Package};
use super::trees::contents_of;
use super::{CodeError, Fetched};
use crate::base::clock::timestamp;
use crate::proxy::confinement::Program;
use callgate_core::code::CodePin;
use callgate_core::digest::Digest;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const SETTINGS: &str = "~/.config/uv ~/.config/pip ~/.pip";
const SETTINGS_AND_LOGINS: &str = "~/.config/uv ~/.config/pip ~/.pip ~/.netrc ~/.local/share/uv/credentials";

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
    let dated = match pin.filter(|_| package.installer == Installer::Uv) {
        Some(pin) => with_uv(installation, package, &constraints, Some(pin)).await.ok(),
        None => None,
    };
    // Some indexes give no dates. Nothing then vouches for a package that the pin does not list.
    let fetched = match (dated, package.installer) {
        (Some(environment), _) => return describe(&environment, package),
        (None, Installer::Uv) => {
            describe(&with_uv(installation, package, &constraints, None).await?, package)?
        }
        (None, _) => describe(&with_pip(installation, package, &constraints).await?, package)?,
    };
    match pin.and_then(|pin| fetched.parts.keys().find(|name| !pin.parts.contains_key(*name))) {
        Some(added) => Err(CodeError::Fetch(format!("here it needs {added}, which is not part of the pin"))),
        None => Ok(fetched),
    }
}

/// Building a package runs its code. So that is tried second, and without the user's logins.
async fn install(
    installation: &Installation<'_>,
    mut installer: Program,
    only_wheels: &str,
) -> Result<String, CodeError> {
    let mut without_building = installer.clone();
    without_building.args.push(only_wheels.to_owned());
    if let Ok(output) = installation.run(without_building, SETTINGS_AND_LOGINS).await {
        return Ok(output);
    }
    let is_secret =
        |name: &str| ["PASSWORD", "TOKEN", "KEY"].iter().any(|word| name.to_uppercase().contains(word));
    installer.env.retain(|(name, _)| !is_secret(&name.to_string_lossy()));
    installation.run(installer, SETTINGS).await
}

async fn with_uv(
    installation: &Installation<'_>,
    package: &Package,
    constraints: &str,
    as_of: Option<&CodePin>,
) -> Result<PathBuf, CodeError> {
    let tree = installation.tree;
    let main = package.specs[0].trim_end_matches("@latest");
    let mut uv = installation.tool("uv", &["tool", "install", main, "--constraints", constraints])?;
    uv.args.extend(["--compile-bytecode", "--link-mode=copy", "--no-progress"].map(String::from));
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
    as_of.iter().for_each(|pin| uv.set("UV_EXCLUDE_NEWER", timestamp(pin.resolved_at)));
    uv.set("UV_TOOL_DIR", tree.join("tools"));
    uv.set("UV_TOOL_BIN_DIR", installation.scratch.join("commands"));
    uv.set("UV_CACHE_DIR", installation.scratch.join("uv"));
    let mut with_users_python = uv.clone();
    with_users_python.set("UV_PYTHON_DOWNLOADS", "never");
    if let Err(error) = install(installation, with_users_python, "--no-build").await {
        // The package may need a Python that the user does not have.
        uv.set("UV_PYTHON_INSTALL_DIR", tree.join("python"));
        install(installation, uv, "--no-build").await.map_err(|_| error)?;
    }
    let environment = entries(&tree.join("tools")).find(|folder| folder.join("pyvenv.cfg").exists());
    environment.ok_or_else(|| CodeError::Fetch("uv made no environment".into()))
}

/// Pip comes from an environment of its own, so that the server's holds only what is pinned.
async fn with_pip(
    installation: &Installation<'_>,
    package: &Package,
    constraints: &str,
) -> Result<PathBuf, CodeError> {
    let [environment, of_pip] =
        [installation.tree.join("environment"), installation.scratch.join("pip-itself")];
    let text = |path: &Path| path.display().to_string();
    let python = installation.tool("python3", &["-m", "venv", &text(&of_pip)])?;
    installation.run(python.clone(), "").await?;
    installation
        .run(installation.tool("python3", &["-m", "venv", "--without-pip", &text(&environment)])?, "")
        .await?;
    let own = [
        "-m",
        "pip",
        "--python",
        &text(&environment),
        "install",
        "--no-input",
        "--disable-pip-version-check",
        "--constraint",
        constraints,
    ];
    let args = own.map(String::from).into_iter().chain(package.options.clone()).chain(package.specs.clone());
    let pip = Program { path: of_pip.join("bin/python"), args: args.collect(), ..python };
    install(installation, pip, "--only-binary=:all:").await.map(|_| environment)
}

fn describe(environment: &Path, package: &Package) -> Result<Fetched, CodeError> {
    let library = entries(&environment.join("lib")).next().unwrap_or_default();
    let packages = library.join("site-packages");
    let name_and_version = |folder: PathBuf| {
        let (name, version) = folder.file_name()?.to_str()?.strip_suffix(".dist-info")?.split_once('-')?;
        Some((normal(name), version.to_owned()))
    };
    let parts: BTreeMap<_, _> = entries(&packages).filter_map(name_and_version).collect();
    // The rest names this folder, or is the installer's own.
    let is_shipped = |file: &Path| {
        let is_written_here = |name: &str| {
            name == "__pycache__" || name.ends_with(".dist-info") || name.starts_with("_virtualenv.")
        };
        file.ends_with("entry_points.txt")
            || !file.iter().filter_map(|name| name.to_str()).any(is_written_here)
    };
    let contents = crate::base::offload::blocking(|| contents_of(&packages, is_shipped))?;
    let digest = Digest::of_parts(
        parts.iter().map(|(name, version)| format!("{name} {version}")).chain([contents.to_string()]),
    );
    let name = name_in(&package.specs[0]);
    let command = package.command.clone().unwrap_or_else(|| name.to_owned());
    let own = [name, &command].into_iter().find_map(|name| parts.get(&normal(name)));
    Ok(Fetched {
        version: own.cloned().unwrap_or_else(|| digest.short(12)),
        digest,
        platform: Some(format!("{}-{}", system(), library.file_name().unwrap_or_default().display())),
        parts,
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
