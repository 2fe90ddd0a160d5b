//! Builds the committed components so that the same sources always give the same bytes.

use crate::{repository, run};
use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const RUST: &str = "1.96.0";
const TARGET: &str = "wasm32-unknown-unknown";
const GUESTS: [(&str, &str); 4] = [
    ("rules", "host/builtin/rules.wasm"),
    ("guardrails", "host/builtin/guardrails.wasm"),
    ("flow", "host/builtin/flow.wasm"),
    ("probe", "tests/fixtures/probe.wasm"),
];
const SHARED_SOURCES: [&str; 6] =
    ["wit", "guest-sdk", "policies/addresses", "policies/presets", "policies/shell", "policies/sql"];
const WORKSPACE: &str = "policies/guests.toml";
const LOCKFILE: &str = "policies/guests.lock";
const SOURCES_DIGEST: &str = "host/builtin/sources.sha256";

pub fn rebuild() -> Result<()> {
    for (path, component) in build(false)? {
        println!("{path}: {} bytes", component.len());
        fs::write(repository().join(path), component)?;
    }
    Ok(fs::write(repository().join(SOURCES_DIGEST), sources_digest()?)?)
}

pub fn check() -> Result<()> {
    for (path, component) in build(true)? {
        let committed = fs::read(repository().join(path))?;
        ensure!(committed == component, "{path} is not what its sources build; run `cargo task guests`");
        println!("{path} is identical to a fresh build");
    }
    Ok(())
}

fn build(locked: bool) -> Result<Vec<(&'static str, Vec<u8>)>> {
    // A workspace of guests alone, so that nothing in the host's manifest or lockfile reaches them.
    let workspace = repository().join("target/guests/workspace");
    copy_sources(&workspace)?;
    let bin = toolchain()?;
    let rustc = bin.join("rustc");
    let sysroot = run(Command::new(&rustc).args(["--print", "sysroot"]))?;
    let version = run(Command::new(&rustc).arg("-vV"))?;
    let commit =
        version.lines().find_map(|line| line.strip_prefix("commit-hash: ")).context("no commit hash")?;

    let mut flags = vec![
        "-Ctarget-feature=+simd128".to_owned(),
        // Every page of memory is looked at after each call, and the default stack is 1 MiB.
        "-Clink-arg=-zstack-size=262144".to_owned(),
        format!("--remap-path-prefix={}=/callgate", workspace.display()),
        format!("--remap-path-prefix={sysroot}/lib/rustlib/src/rust=/rustc/{commit}"),
    ];
    let cargo = |subcommand: &str| {
        let mut cargo = Command::new(bin.join("cargo"));
        cargo.arg(subcommand).args(locked.then_some("--locked")).current_dir(&workspace).env("RUSTC", &rustc);
        cargo.env_remove("CARGO_TARGET_DIR").env_remove("RUSTC_WRAPPER");
        cargo
    };
    run(&mut cargo("fetch"))?;
    let cargo_home = std::env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".cargo")));
    for registry in fs::read_dir(cargo_home.context("no home folder")?.join("registry/src"))? {
        flags.push(format!("--remap-path-prefix={}=/crates", registry?.path().display()));
    }
    // One at a time, so that none gets the features that another asks of a shared crate.
    for (name, _) in GUESTS {
        run(cargo("build")
            .args(["--release", "--target", TARGET, "--target-dir", "../build", "--package"])
            .arg(format!("callgate-{name}"))
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))?;
    }
    fs::copy(workspace.join("Cargo.lock"), repository().join(LOCKFILE))?;

    let componentize = |(name, path): (&str, &'static str)| {
        let module = fs::read(workspace.join(format!("../build/{TARGET}/release/callgate_{name}.wasm")))?;
        Ok((path, wit_component::ComponentEncoder::default().validate(true).module(&module)?.encode()?))
    };
    GUESTS.into_iter().map(componentize).collect()
}

fn copy_sources(workspace: &Path) -> Result<()> {
    if workspace.exists() {
        fs::remove_dir_all(workspace)?;
    }
    for source in sources()? {
        let name = match source.to_str() {
            Some(WORKSPACE) => Path::new("Cargo.toml"),
            Some(LOCKFILE) => Path::new("Cargo.lock"),
            _ => &source,
        };
        fs::create_dir_all(workspace.join(name).parent().context("no parent")?)?;
        fs::copy(repository().join(&source), workspace.join(name))?;
    }
    Ok(())
}

/// Every file that the components are built from, relative to the repository and sorted.
fn sources() -> Result<Vec<PathBuf>> {
    let roots = SHARED_SOURCES.into_iter().chain([WORKSPACE, LOCKFILE]).map(str::to_owned);
    let mut files = Vec::new();
    for root in roots.chain(GUESTS.map(|(name, _)| format!("policies/{name}"))) {
        for entry in walkdir::WalkDir::new(repository().join(root)).sort_by_file_name() {
            let entry = entry?;
            let is_test = entry.file_name() == "tests.rs"
                || entry.path().parent().is_some_and(|folder| folder.ends_with("tests"));
            if entry.file_type().is_file() && !is_test {
                files.push(entry.path().strip_prefix(repository())?.to_owned());
            }
        }
    }
    Ok(files)
}

fn sources_digest() -> Result<String> {
    let mut digest = Sha256::new();
    for file in sources()? {
        digest.update(file.to_string_lossy().as_bytes());
        digest.update(Sha256::digest(fs::read(repository().join(file))?));
    }
    Ok(hex::encode(digest.finalize()) + "\n")
}

/// The `bin` folder of the pinned Rust: rustup's if it has it, or else one made with micromamba.
pub fn toolchain() -> Result<PathBuf> {
    let from_rustup = Command::new("rustup")
        .args(["run", RUST, "rustc", "--print", "sysroot"])
        .env("RUSTUP_AUTO_INSTALL", "0")
        .output();
    let from_rustup =
        from_rustup.ok().map(|output| PathBuf::from(String::from_utf8_lossy(&output.stdout).trim()));
    let cache = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let own = cache.context("no home folder")?.join(format!("callgate/rust-{RUST}"));
    let has_target = |root: &PathBuf| root.join("lib/rustlib").join(TARGET).exists();
    if let Some(root) = from_rustup.into_iter().chain([own.clone()]).find(has_target) {
        return Ok(root.join("bin"));
    }
    run(Command::new("micromamba")
        .args(["create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix"])
        .arg(&own)
        .args([format!("rust={RUST}"), format!("rust-std-{TARGET}={RUST}")]))
    .with_context(|| {
        format!("install micromamba, or run `rustup toolchain install {RUST} --target {TARGET}`")
    })?;
    Ok(own.join("bin"))
}

#[test]
fn the_committed_components_were_built_from_these_sources() {
    let recorded = fs::read_to_string(repository().join(SOURCES_DIGEST)).unwrap();
    assert_eq!(recorded, sources_digest().unwrap(), "the guests changed; run `cargo task guests`");
}
