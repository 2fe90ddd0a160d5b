//! `callgate policy new` and `build`. The binary carries the SDK and the WIT, so a new policy needs
//! nothing from this repository.

use super::Outcome;
use super::output::safe;
use anyhow::{Context, Result, bail};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const WASM_TARGET: &str = "wasm32-unknown-unknown";
/// Holds the copies of the WIT and the SDK, which each build renews.
const VENDORED: &str = ".callgate";

macro_rules! embedded {
    ($root:literal: $($path:literal),*) => { &[$(($path, include_str!(concat!("../../../", $root, $path)))),*] };
}

type Files = &'static [(&'static str, &'static str)];

const WIT: Files = embedded!("": "wit/policy.wit", "wit/1.1/additions.wit");
/// Other languages' tools build for one world, and find the packages that it joins under `deps`.
const JOINED_WIT: Files = &[
    ("wit/policy.wit", include_str!("../../templates/worlds.wit")),
    ("wit/deps/policy-1.0/policy.wit", WIT[0].1),
    ("wit/deps/policy-1.1/additions.wit", WIT[1].1),
];
const SDK: Files = embedded!("": "guest-sdk/Cargo.toml", "guest-sdk/src/lib.rs", "guest-sdk/src/call.rs", "guest-sdk/src/component.rs",
    "guest-sdk/src/decision.rs", "guest-sdk/src/json.rs", "guest-sdk/src/provenance.rs", "guest-sdk/src/setup.rs", "guest-sdk/src/testing.rs", "guest-sdk/src/triggers.rs");
const COMMON: Files = embedded!("policies/examples/": "settings.yaml", "tests.yaml");
const RUST: Files = embedded!("policies/examples/rust/": "src/lib.rs");
const PYTHON: Files = embedded!("policies/examples/python/": "app.py");
const JAVASCRIPT: Files = embedded!("policies/examples/javascript/": "policy.js");
const CEDAR: Files = embedded!("policies/cedar/": "src/lib.rs", "settings.yaml", "tests.yaml");

#[derive(clap::Args)]
pub struct New {
    /// The folder to create, whose name becomes the policy's
    folder: PathBuf,
    /// `cedar` gives a Rust component whose settings are Cedar policies
    #[arg(long, short, alias = "lang", value_enum, default_value = "rust")]
    language: Language,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Rust,
    Python,
    #[value(alias = "js")]
    Javascript,
    Cedar,
}

#[derive(clap::Args)]
pub struct Build {
    /// The policy's folder
    #[arg(default_value = ".")]
    folder: PathBuf,
}

pub fn is_policy_folder(folder: &Path) -> bool {
    folder.join(VENDORED).is_dir()
}

impl New {
    pub fn run(self) -> Outcome {
        let name = self.folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        if !name.starts_with(|c: char| c.is_ascii_alphabetic())
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        {
            bail!("a policy's name is letters, digits, `-` and `_`, and starts with a letter");
        }
        if self.folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            bail!("{} is not empty, and is left as it is", self.folder.display());
        }
        let (files, dependencies) = match self.language {
            Language::Rust => ([COMMON, RUST].concat(), Some("")),
            Language::Python => ([COMMON, PYTHON].concat(), None),
            Language::Javascript => ([COMMON, JAVASCRIPT].concat(), None),
            Language::Cedar => {
                (CEDAR.to_vec(), Some(include_str!("../../../policies/cedar/dependencies.toml")))
            }
        };
        let manifest = dependencies.map(|more| {
            include_str!("../../templates/policy-manifest.toml").replace("{{dependencies}}\n", more)
        });
        let ignored = (".gitignore", ".callgate/\ntarget/\nnode_modules/\n__pycache__/\n");
        let all = files
            .into_iter()
            .chain([ignored])
            .chain(manifest.as_deref().map(|manifest| ("Cargo.toml", manifest)));
        all.into_iter().try_for_each(|(path, text)| {
            write(&self.folder.join(path), &text.replace("example-policy", name))
        })?;
        vendor(&self.folder)?;
        say!(
            "Created {0}. Next:\n  cd {0}\n  callgate policy build\n  callgate policy test",
            safe(self.folder.display())
        );
        Ok(true)
    }
}

impl Build {
    pub fn run(self) -> Outcome {
        let folder = self
            .folder
            .canonicalize()
            .with_context(|| format!("there is no folder {}", self.folder.display()))?;
        let wit = format!("{VENDORED}/wit");
        let output = folder.join("policy.wasm");
        let Some(entry) =
            ["Cargo.toml", "app.py", "policy.js"].into_iter().find(|entry| folder.join(entry).exists())
        else {
            bail!(
                "{} has no Cargo.toml, app.py or policy.js; start with `callgate policy new`",
                folder.display()
            );
        };
        vendor(&folder)?;
        let source = std::fs::read_to_string(folder.join(entry))?;
        let inspects = source.contains("class Inspector") || source.contains("export const inspector");
        let world = if inspects { "inspecting-policy" } else { "policy" };
        // Built under another name, so that a gateway that watches the file never sees half of it.
        let draft = format!("{VENDORED}/policy.wasm");
        match entry {
            "app.py" => {
                let arguments = ["-d", &wit, "-w", world, "componentize", "--stub-wasi", "app", "-o", &draft];
                run(Command::new("componentize-py").args(arguments), &folder, "pip install componentize-py")?;
            }
            "policy.js" => {
                let arguments = [
                    "componentize",
                    entry,
                    "--wit",
                    &wit,
                    "--world-name",
                    world,
                    "--disable",
                    "all",
                    "--out",
                    &draft,
                ];
                let local = Some(folder.join("node_modules/.bin/jco")).filter(|jco| jco.exists());
                run(
                    Command::new(local.unwrap_or("jco".into())).args(arguments),
                    &folder,
                    "npm install @bytecodealliance/jco",
                )?;
            }
            _ => std::fs::write(folder.join(&draft), build_rust(&folder)?)?,
        }
        std::fs::rename(folder.join(draft), &output)?;
        say!("Built {} ({} KiB).", safe(output.display()), output.metadata()?.len() >> 10);
        Ok(true)
    }
}

fn build_rust(folder: &Path) -> Result<Vec<u8>> {
    let install = format!("rustup target add {WASM_TARGET}");
    let libraries = run(
        Command::new("rustc").args(["--print", "target-libdir", "--target", WASM_TARGET]),
        folder,
        "https://rustup.rs",
    )?;
    if !Path::new(libraries.trim()).exists() {
        bail!("Rust's WebAssembly target is missing; run `{install}`");
    }
    let arguments =
        ["build", "--release", "--lib", "--target", WASM_TARGET, "--message-format=json-render-diagnostics"];
    let simd = format!("target.{WASM_TARGET}.rustflags=['-Ctarget-feature=+simd128']");
    let messages =
        run(Command::new("cargo").args(arguments).args(["--config", &simd]), folder, "https://rustup.rs")?;
    let files = messages.lines().rev().filter_map(|line| {
        serde_json::from_str::<serde_json::Value>(line).ok()?["filenames"].as_array().cloned()
    });
    let module = files
        .flatten()
        .filter_map(|file| file.as_str().map(String::from))
        .find(|file| file.ends_with(".wasm"));
    let module = std::fs::read(
        module.context("cargo built no .wasm file; Cargo.toml needs crate-type = [\"cdylib\"]")?,
    )?;
    wit_component::ComponentEncoder::default()
        .validate(true)
        .module(&module)?
        .encode()
        .context("the module cannot be made a component")
}

/// Runs a build tool, with its errors shown, and returns what it printed.
fn run(command: &mut Command, folder: &Path, how_to_install: &str) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.current_dir(folder).stderr(Stdio::inherit()).output();
    let output =
        output.with_context(|| format!("cannot run `{program}`; to install it: {how_to_install}"))?;
    if !output.status.success() {
        bail!("`{program}` failed");
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn vendor(folder: &Path) -> Result<()> {
    let files = if folder.join("Cargo.toml").exists() { [WIT, SDK].concat() } else { JOINED_WIT.to_vec() };
    files.iter().try_for_each(|(path, text)| write(&folder.join(VENDORED).join(path), text))
}

/// Leaves a file alone if it is current, so that cargo does not rebuild it.
fn write(path: &Path, text: &str) -> Result<()> {
    if std::fs::read_to_string(path).is_ok_and(|current| current == text) {
        return Ok(());
    }
    std::fs::create_dir_all(path.parent().context("a file has no folder")?)?;
    std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

#[test]
fn the_binary_carries_every_file_of_the_sdk() {
    let on_disk = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../guest-sdk/src")).unwrap();
    for file in on_disk.map(|entry| format!("guest-sdk/src/{}", entry.unwrap().file_name().display())) {
        assert!(SDK.iter().any(|(path, _)| *path == file), "{file}");
    }
}
