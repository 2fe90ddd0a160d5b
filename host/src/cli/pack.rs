//! `callgate pack`: the vendor's commands. The operator's are in `install`.

mod install;

use super::output::{self, safe};
use super::{Global, Outcome, workbench};
use crate::base::config::{PolicyLimits, Source};
use crate::base::egress::Egress;
use crate::engine::packs::signature::{self, PublicKey, Signature};
use crate::engine::packs::{self, Pack, PackError, Reference, Signed, overrides};
use crate::engine::sandbox::FirstLoad;
use crate::manage::packs::prepare;
use crate::manage::policies::cases::TestFile;
use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const PASSWORD: &str = "CALLGATE_PACK_PASSWORD";

#[derive(clap::Subcommand)]
pub enum PackCommand {
    /// Make a signing key, NAME.key, and its public half, NAME.pub
    #[command(after_help = "Example:\n  callgate pack keygen acme")]
    Keygen {
        name: PathBuf,
        /// Leave the secret key unencrypted, rather than ask or read CALLGATE_PACK_PASSWORD
        #[arg(long)]
        no_password: bool,
    },
    /// Run a folder's tests and write it as one file
    #[command(after_help = "Example:\n  callgate pack build refunds --out refunds.pack")]
    Build {
        #[arg(default_value = ".")]
        folder: PathBuf,
        /// [default: NAME-VERSION.pack]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Write FILE.minisig
    #[command(after_help = "Example:\n  callgate pack sign refunds.pack --key acme.key")]
    Sign {
        file: PathBuf,
        /// The secret key's file
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
    },
    /// Check a pack and its signature, offline
    #[command(after_help = "Example:\n  callgate pack verify refunds.pack --key acme.pub")]
    Verify {
        file: String,
        /// A public key's file, or its line of Base64
        #[arg(long, value_name = "PUB")]
        key: String,
    },
    /// Show what a pack says of itself, without checking who signed it
    #[command(after_help = "Example:\n  callgate pack inspect refunds.pack --readme")]
    Inspect {
        /// A file, an https:// URL or an oci:// reference
        source: String,
        /// Print its README too
        #[arg(long)]
        readme: bool,
    },
    /// Upload a signed pack to an OCI registry
    #[command(after_help = "Example:\n  callgate pack push refunds.pack oci://registry.example/acme/refunds")]
    Push {
        file: String,
        /// With no tag, the pack's version is the tag
        reference: Reference,
    },
    /// Download a pack and its signature
    #[command(after_help = "Example:\n  callgate pack pull oci://registry.example/acme/refunds:1.0.0")]
    Pull {
        source: String,
        /// [default: NAME-VERSION.pack]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Verify and test a pack, and run it on the gateway
    #[command(
        after_help = "Example:\n  callgate pack install pii.pack --bind chat=slack --grant redact --shadow"
    )]
    Install(install::Install),
    /// Move an installed pack to another version, or change its overrides
    #[command(after_help = "Example:\n  callgate pack update pii pii-1.1.0.pack")]
    Update(install::Update),
    /// List the installed packs
    #[command(after_help = "Example:\n  callgate pack list")]
    List,
}

impl PackCommand {
    pub async fn run(self, global: &Global) -> Outcome {
        let (about, sentence) = match self {
            Self::Install(install) => return install.run(global).await,
            Self::Update(update) => return update.run(global).await,
            Self::List => return install::list(global).await,
            Self::Inspect { source, readme } => return inspect(global, &source, readme).await,
            Self::Keygen { name, no_password } => keygen(&name, no_password)?,
            Self::Build { folder, out } => {
                let built = packs::folder::build(&folder)?;
                built.tests.parse::<TestFile>()?;
                let sandbox = workbench::sandbox(&global.load()?, FirstLoad::Quick)?;
                let passed =
                    prepare::test(&sandbox, &built.pack, &PolicyLimits::default(), built.settings).await?;
                let file = save(&built.pack, out)?;
                (summary(&built.pack), format!("{passed} tests passed. Wrote {}", file.display()))
            }
            Self::Sign { file, key } => {
                let pack = Pack::read(packs::read_file(&file)?.into())?;
                let ask = || password("Password:").map_err(|error| PackError(error.to_string()));
                let key = signature::open_secret_key(&Source::read(&key)?.text, ask)?;
                let comment = format!("{} {}", pack.manifest.id(), pack.manifest.version);
                let path = packs::signature_path(&file);
                write(&path, signature::sign(&key, &pack.bytes, &comment)?.as_bytes())?;
                (summary(&pack), format!("Wrote {}", path.display()))
            }
            Self::Verify { file, key } => {
                let key = public_key(&key)?;
                let signed = fetch(global, &file).await?;
                key.verify(&signed.bytes, &Signature::parse(signed.signature.as_deref())?)?;
                let pack = Pack::read(signed.bytes)?;
                pack.manifest.check_fit(crate::base::clock::now())?;
                (
                    summary(&pack),
                    format!("{} {} is signed by key {}", pack.manifest.id(), pack.manifest.version, key.id()),
                )
            }
            Self::Push { file, reference } => {
                let signed = fetch(global, &file).await?;
                Signature::parse(signed.signature.as_deref())?;
                let pack = Pack::read(signed.bytes)?;
                let place =
                    reference.push(&egress(global)?, &pack, &signed.signature.unwrap_or_default()).await?;
                (summary(&pack), format!("Pushed {place}"))
            }
            Self::Pull { source, out } => {
                let signed = fetch(global, &source).await?;
                Signature::parse(signed.signature.as_deref())?;
                let pack = Pack::read(signed.bytes)?;
                let file = save(&pack, out)?;
                write(&packs::signature_path(&file), signed.signature.unwrap_or_default().as_bytes())?;
                (
                    summary(&pack),
                    format!("Wrote {} and its signature, which is not verified yet", file.display()),
                )
            }
        };
        match (global.json, about["digest"].as_str()) {
            (true, _) => output::json_of(&about)?,
            (false, Some(digest)) => say!("{}\ndigest {digest}", safe(sentence)),
            (false, None) => say!("{}", safe(sentence)),
        }
        Ok(true)
    }
}

/// Takes a key's file, or its line of Base64.
pub fn public_key(given: &str) -> Result<PublicKey> {
    match PublicKey::parse(given) {
        Ok(key) => Ok(key),
        Err(_) => PublicKey::parse(&Source::read(Path::new(given))?.text).context(given.to_owned()),
    }
}

fn keygen(name: &Path, no_password: bool) -> Result<(Value, String)> {
    let [secret_file, public_file] = ["key", "pub"].map(|kind| name.with_added_extension(kind));
    if let Some(file) = [&secret_file, &public_file].into_iter().find(|file| file.exists()) {
        bail!("{} exists already", file.display());
    }
    let chosen = (!no_password).then(|| password("Password for the new key:")).transpose()?;
    if chosen.is_some() && chosen != Some(password("The same again:")?) {
        bail!("the two passwords differ");
    }
    let (public, secret) = signature::generate(chosen.filter(|password| !password.is_empty()))?;
    crate::base::seal::write_private(&secret_file, secret.as_bytes())
        .context(secret_file.display().to_string())?;
    write(&public_file, public.as_bytes())?;
    let key = PublicKey::parse(&public)?;
    let secret_file = secret_file.display();
    let public_file = public_file.display();
    let sentence =
        format!("Made key {}. Keep {secret_file} secret, and give {public_file} to operators.", key.id());
    Ok((json!({ "id": key.id(), "key": key.base64() }), sentence))
}

async fn inspect(global: &Global, source: &str, readme: bool) -> Outcome {
    let signed = fetch(global, source).await?;
    let pack = Pack::read(signed.bytes)?;
    let mut about = summary(&pack);
    about["claimed_signer"] =
        Signature::parse(signed.signature.as_deref()).ok().map(|claim| claim.signer()).into();
    about["rules"] = overrides::rules(&pack.settings).map(|(label, _)| label).collect();
    about["tests"] = pack.tests["tests"].as_array().map(Vec::len).into();
    if global.json {
        (about["settings"], about["readme"]) = (pack.settings, pack.readme.into());
        return output::json_of(&about).map(|()| true);
    }
    about["servers"] = pack.manifest.servers.iter().map(|(name, kind)| format!("{name} ({kind})")).collect();
    let fields = "name publisher version description digest claimed_signer module host expires grants servers rules tests";
    output::fields(&about, &fields.split(' ').collect::<Vec<_>>());
    if readme {
        say!("\n{}", callgate_core::text::visible(&pack.readme));
    }
    Ok(true)
}

fn summary(pack: &Pack) -> Value {
    let mut about = json!(pack.manifest);
    about["digest"] = format!("sha256:{}", pack.digest).into();
    about
}

fn password(question: &str) -> Result<String> {
    match std::env::var(PASSWORD) {
        Ok(password) => Ok(password),
        Err(_) if std::io::stdin().is_terminal() => output::ask_unseen(question),
        Err(_) => bail!("there is no terminal to ask for the key's password; set {PASSWORD}"),
    }
}

fn save(pack: &Pack, out: Option<PathBuf>) -> Result<PathBuf> {
    let file = out.unwrap_or_else(|| format!("{}-{}.pack", pack.manifest.name, pack.manifest.version).into());
    write(&file, &pack.bytes).map(|()| file)
}

fn write(file: &Path, bytes: &[u8]) -> Result<()> {
    std::fs::write(file, bytes).with_context(|| format!("cannot write {}", file.display()))
}

fn egress(global: &Global) -> Result<Arc<Egress>> {
    Ok(Egress::new(global.load()?.ca_file.as_deref())?)
}

async fn fetch(global: &Global, source: &str) -> Result<Signed> {
    Ok(packs::fetch(&egress(global)?, source, &Path::to_path_buf).await?)
}
