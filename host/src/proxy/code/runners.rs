//! Reads a command that fetches code and runs it, such as `npx -y NAME`.

use crate::base::config::PROJECT;
use crate::proxy::confinement::engine_of;
use callgate_core::code::CodeKind;
use std::ops::Range;
use std::path::{Path, PathBuf};

/// A runner's options: those that name a package, those that its installer takes too, and those that it does not.
struct Options {
    main: &'static str,
    extra: &'static str,
    passed_with_value: &'static str,
    passed: &'static str,
    dropped_with_value: &'static str,
    dropped: &'static str,
}

const NODE: Options = Options {
    main: "",
    extra: "-p --package",
    passed_with_value: "--registry --userconfig --before --tag --min-release-age",
    passed: "--legacy-peer-deps --force",
    dropped_with_value: "--cache --loglevel",
    dropped: "-y --yes -q --quiet -s --silent --prefer-online --prefer-offline --ignore-existing --no-update-notifier",
};
const UV: Options = Options {
    main: "--from",
    extra: "-w --with",
    passed_with_value: "-p --python --index --default-index -i --index-url --extra-index-url -f --find-links \
        --index-strategy --keyring-provider --prerelease --resolution --exclude-newer --allow-insecure-host \
        --with-requirements -c --constraints --overrides --torch-backend",
    passed: "--no-index --native-tls --system-certs --no-build --managed-python --no-managed-python --no-config",
    dropped_with_value: "--cache-dir --link-mode --color --refresh-package --reinstall-package -P --upgrade-package",
    dropped: "-q --quiet -v --verbose -n --no-cache --refresh --reinstall -U --upgrade --isolated --no-progress",
};
const PIPX: Options = Options {
    main: "--spec",
    extra: "--with",
    passed_with_value: "-i --index-url",
    passed: "",
    dropped_with_value: "",
    dropped: "-q --quiet -v --verbose --no-cache",
};
/// Each runner's program, the words that make it one, and what installs for it.
const RUNNERS: [(&str, &str, Installer); 11] = [
    ("npx", "", Installer::Npm),
    ("npm", "exec", Installer::Npm),
    ("npm", "x", Installer::Npm),
    ("pnpx", "", Installer::Npm),
    ("pnpm", "dlx", Installer::Npm),
    ("yarn", "dlx", Installer::Npm),
    ("bunx", "", Installer::Npm),
    ("bun", "x", Installer::Npm),
    ("uvx", "", Installer::Uv),
    ("uv", "tool run", Installer::Uv),
    ("pipx", "run", Installer::Pip),
];
/// Every other option of an engine's `run` takes a value.
const ENGINE_SWITCHES: &str = "--rm --init --interactive --tty --detach --privileged --read-only --publish-all --quiet \
    --no-healthcheck --oom-kill-disable --sig-proxy --disable-content-trust --replace --rmi --no-hosts --env-host";

#[derive(Clone, Debug, PartialEq)]
pub enum Packaged {
    Package(Package),
    /// With its place among the arguments.
    Image {
        reference: String,
        at: usize,
    },
    Files,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Installer {
    Npm,
    Uv,
    Pip,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Package {
    pub installer: Installer,
    /// The first is the server's own.
    pub specs: Vec<String>,
    pub options: Vec<String>,
    /// Left out, the package's own command.
    pub command: Option<String>,
    /// Where the server's own arguments start.
    pub args_from: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("its code cannot be pinned, because {0}; to run it unpinned, set `pin = false`")]
pub struct CannotPin(pub String);

impl Packaged {
    /// `folder` is where it starts, unless that is a caller's project. None if its code is not pinned.
    pub fn of(
        command: &str,
        args: &[String],
        pin: Option<bool>,
        folder: Option<&Path>,
    ) -> Result<Option<Self>, CannotPin> {
        let program = command.rsplit('/').next().unwrap_or(command);
        let mut runners = RUNNERS.iter().filter(|(name, ..)| *name == program);
        let packaged =
            match runners.find_map(|(_, words, installer)| Some((place_of(words, args)?, installer))) {
                _ if pin == Some(false) => return Ok(None),
                Some((own_words, installer)) => {
                    let package = Package::read(*installer, args, own_words)?;
                    (!package.is_local(folder)).then_some(Self::Package(package))
                }
                None if engine_of(command).is_some() => image_in(args)?,
                None => None,
            };
        Ok(packaged.or((pin == Some(true)).then_some(Self::Files)))
    }

    pub fn kind(&self) -> CodeKind {
        match self {
            Self::Package(package) if package.installer == Installer::Npm => CodeKind::Npm,
            Self::Package(_) => CodeKind::Python,
            Self::Image { .. } => CodeKind::Image,
            Self::Files => CodeKind::Files,
        }
    }

    /// With no login in it, since it is stored and shown.
    pub fn request(&self) -> String {
        match self {
            Self::Package(package) => {
                package.specs.iter().map(|spec| without_login(spec)).collect::<Vec<_>>().join(" ")
            }
            Self::Image { reference, .. } => reference.clone(),
            Self::Files => "its files".to_owned(),
        }
    }
}

impl Package {
    fn read(installer: Installer, args: &[String], own_words: Range<usize>) -> Result<Self, CannotPin> {
        let known = match installer {
            Installer::Npm => NODE,
            Installer::Uv => UV,
            Installer::Pip => PIPX,
        };
        let mut package =
            Self { installer, specs: Vec::new(), options: Vec::new(), command: None, args_from: 0 };
        let mut names_main = false;
        let mut words = args.iter().enumerate().filter(|(at, _)| !own_words.contains(at));
        let (at, first) = loop {
            let (at, word) = words.next().ok_or_else(|| CannotPin("it names no package".into()))?;
            let (option, attached) =
                word.split_once('=').map_or((&**word, None), |(option, value)| (option, Some(value)));
            let is = |list: &str| list.split_ascii_whitespace().any(|known| known == option);
            let mut value = || {
                attached.or_else(|| words.next().map(|(_, value)| &**value)).unwrap_or_default().to_owned()
            };
            match word {
                _ if !word.starts_with('-') => break (at, word),
                _ if is(known.main) => {
                    package.specs.insert(0, value());
                    names_main = true;
                }
                _ if is(known.extra) => package.specs.push(value()),
                _ if is(known.passed_with_value) || option.ends_with(":registry") => {
                    package.options.extend([option.to_owned(), value()])
                }
                _ if is(known.passed) => package.options.push(word.clone()),
                _ if is(known.dropped_with_value) => drop(value()),
                _ if is(known.dropped) || word == "--" => {}
                _ => return Err(CannotPin(format!("Callgate does not know its option `{option}`"))),
            }
        };
        if names_main || installer == Installer::Npm && !package.specs.is_empty() {
            package.command = Some(first.clone());
        } else {
            package.specs.insert(0, first.clone());
        }
        // `npm exec` takes what follows for its own, up to a `--`.
        let has_divider = !own_words.is_empty()
            && installer == Installer::Npm
            && args.get(at + 1).is_some_and(|word| word == "--");
        package.args_from = at + 1 + usize::from(has_divider);
        Ok(package)
    }

    /// Code that is on this machine already is the user's own to change.
    fn is_local(&self, folder: Option<&Path>) -> bool {
        let is_path = |spec: &String| {
            spec.starts_with(['.', '/', '~']) || spec.starts_with("file:") || spec.contains(PROJECT)
        };
        let is_installed = |folder: &Path| {
            [PathBuf::from(".bin"), PathBuf::new()]
                .iter()
                .any(|inner| folder.join("node_modules").join(inner).join(&self.specs[0]).exists())
        };
        self.specs.iter().any(is_path)
            || self.installer == Installer::Npm
                && folder.is_some_and(|folder| folder.ancestors().any(is_installed))
    }
}

pub fn without_login(spec: &str) -> String {
    let url = spec.split_once("://").and_then(|(start, rest)| Some((start, rest.split_at(rest.find('/')?))));
    let Some((start, (authority, path))) = url else { return spec.to_owned() };
    format!(
        "{start}://{}{}",
        authority.rsplit('@').next().unwrap_or_default(),
        path.split('?').next().unwrap_or_default()
    )
}

/// Where a program's subcommand stands, if only options come before it.
fn place_of(subcommand: &str, args: &[String]) -> Option<Range<usize>> {
    let words: Vec<_> = subcommand.split_whitespace().collect();
    let start = (0..=args.len()).find(|at| args[*at..].iter().take(words.len()).eq(&words))?;
    let is_option =
        |at: usize| args[at].starts_with('-') || at > 0 && args[at - 1].starts_with('-') && args[at] != "run";
    (0..start).all(is_option).then_some(start..start + words.len())
}

fn image_in(args: &[String]) -> Result<Option<Packaged>, CannotPin> {
    let Some(run) = place_of("run", args).or_else(|| place_of("container run", args)) else {
        return Ok(None);
    };
    let mut words = args.iter().enumerate().skip(run.end);
    loop {
        let (at, word) =
            words.next().ok_or_else(|| CannotPin("its image cannot be told from its options".into()))?;
        let is_short = !word.starts_with("--");
        let letters =
            word.trim_start_matches('-').trim_start_matches(|letter| is_short && "itdPq".contains(letter));
        let is_switch =
            letters.is_empty() || ENGINE_SWITCHES.split_ascii_whitespace().any(|known| known == word);
        match word.starts_with('-') {
            false => return Ok(Some(Packaged::Image { reference: word.clone(), at })),
            true if is_switch || word.contains('=') || is_short && letters.len() > 1 => {}
            true => drop(words.next()),
        }
    }
}
