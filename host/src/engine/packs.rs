//! Rule packs: one signed file that holds one policy. Nothing here compiles or runs what it reads.

mod archive;
mod docker;
pub mod folder;
mod oci;
pub mod overrides;
pub mod signature;
mod source;
pub mod trust;

use crate::base::config::Capability;
use callgate_core::Millis;
use callgate_core::digest::Digest;
use callgate_core::json::Document;
use callgate_core::text::plain;
pub use oci::Reference;
use schemars::JsonSchema;
use semver::{Version, VersionReq};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use source::{Signed, fetch, is_remote, read_file, shown, signature_path};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub const FORMAT: u32 = 1;
pub const WIT: &str = "1.0.0";
pub const MOST_BYTES: usize = 64 << 20;

const MANIFEST: &str = "manifest.json";
const README: &str = "README.md";
pub const COMPONENT: &str = "policy.wasm";
const SETTINGS: &str = "settings.json";
const SCHEMA: &str = "settings.schema.json";
const TESTS: &str = "tests.json";

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PackError(pub String);

pub type Packed<T> = Result<T, PackError>;

/// What a pack says of itself. A vendor writes it in `pack.toml`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    #[serde(default)]
    pub format: u32,
    pub name: String,
    pub publisher: String,
    #[schemars(with = "String")]
    pub version: Version,
    #[serde(default)]
    pub description: String,
    /// `builtin:NAME`, or `policy.wasm`.
    #[serde(default)]
    pub module: String,
    /// The version of `callgate:policy` that it was built for.
    #[serde(default)]
    pub wit: String,
    /// The versions of Callgate that it runs on.
    #[serde(default)]
    #[schemars(with = "String")]
    pub host: VersionReq,
    /// After this RFC 3339 time it can no longer be installed.
    #[serde(default)]
    pub expires: Option<String>,
    #[serde(default)]
    pub grants: BTreeSet<Capability>,
    /// The server names that its rules use, and what kind of server each stands for.
    #[serde(default)]
    pub servers: BTreeMap<String, String>,
    /// Every other file of the pack.
    #[serde(default)]
    pub files: BTreeMap<String, Digest>,
}

pub struct Pack {
    pub bytes: Arc<[u8]>,
    pub digest: Digest,
    pub manifest: Manifest,
    pub readme: String,
    pub component: Option<Vec<u8>>,
    pub settings: Value,
    pub schema: Option<Value>,
    pub tests: Value,
}

impl Pack {
    /// Checks that the file is whole and well formed. Whose it is, is for [`trust`] to say.
    pub fn read(bytes: Arc<[u8]>) -> Packed<Self> {
        let mut files = archive::read(&bytes)?;
        let manifest = files.remove(MANIFEST).ok_or_else(|| refusal(format!("it has no {MANIFEST}")))?;
        let format = json::<Value>(MANIFEST, &manifest)?["format"].as_u64();
        if format != Some(FORMAT.into()) {
            return Err(refusal(format!("it is not of format {FORMAT}, which this build reads")));
        }
        let manifest: Manifest = json(MANIFEST, &manifest)?;
        manifest.check().map_err(|(field, cause)| refusal(format!("its `{field}` is not valid: {cause}")))?;
        let found: BTreeMap<_, _> =
            files.iter().map(|(name, bytes)| (name.clone(), Digest::of(bytes))).collect();
        if let Some(name) = found
            .keys()
            .chain(manifest.files.keys())
            .find(|name| found.get(*name) != manifest.files.get(*name))
        {
            return Err(refusal(format!("{name} is not the file that its manifest lists")));
        }
        let mut take = |name: &str| files.remove(name).ok_or_else(|| refusal(format!("it has no {name}")));
        Ok(Self {
            digest: Digest::of(&bytes),
            readme: text(README, &take(README)?)?.to_owned(),
            component: (manifest.module == COMPONENT).then(|| take(COMPONENT)).transpose()?,
            settings: json(SETTINGS, &take(SETTINGS)?)?,
            schema: take(SCHEMA).ok().map(|schema| json(SCHEMA, &schema)).transpose()?,
            tests: json(TESTS, &take(TESTS)?)?,
            manifest,
            bytes,
        })
    }
}

impl Manifest {
    /// `publisher/name`.
    pub fn id(&self) -> String {
        format!("{}/{}", self.publisher, self.name)
    }

    pub fn expires_at(&self) -> Option<Millis> {
        self.expires.as_deref().and_then(crate::base::clock::parse_timestamp)
    }

    /// Whether this build, at this time, may install it.
    pub fn check_fit(&self, now: Millis) -> Packed<()> {
        let own = |version: &str| Version::parse(version).expect("the build's own versions are valid");
        let host = own(env!("CARGO_PKG_VERSION"));
        let wit = own(WIT);
        if !VersionReq::parse(&self.wit).is_ok_and(|wanted| wanted.matches(&wit)) {
            return Err(refusal(format!("it needs callgate:policy@{}, and this build has {wit}", self.wit)));
        }
        if !self.host.matches(&host) {
            return Err(refusal(format!("it needs Callgate {}, and this is {host}", self.host)));
        }
        match self.expires_at().filter(|expiry| *expiry <= now) {
            Some(expiry) => Err(refusal(format!("it expired at {}", crate::base::clock::timestamp(expiry)))),
            None => Ok(()),
        }
    }

    /// The field at fault, and why.
    fn check(&self) -> Result<(), (&'static str, String)> {
        for (field, name) in [("name", &self.name), ("publisher", &self.publisher)] {
            crate::base::config::check_name(name).map_err(|cause| (field, cause.to_owned()))?;
        }
        for server in self.servers.keys() {
            callgate_core::mcp::names::check_server(server)
                .map_err(|cause| ("servers", cause.to_string()))?;
        }
        let built_in = self.module.strip_prefix("builtin:");
        let fault = |field, cause: &str| Err((field, cause.to_owned()));
        if self.module != COMPONENT
            && !built_in.is_some_and(|name| crate::base::config::PolicyConfig::BUILT_IN.contains(&name))
        {
            return fault("module", "expected \"policy.wasm\", or a built-in such as \"builtin:rules\"");
        }
        if !self.version.build.is_empty() {
            return fault("version", "build metadata would let two packs share one version");
        }
        match self.expires.is_some() && self.expires_at().is_none() {
            true => fault("expires", "expected a UTC time in quotes, such as \"2030-01-31T00:00:00Z\""),
            false => Ok(()),
        }
    }
}

pub fn refusal(cause: impl ToString) -> PackError {
    PackError(format!("the pack is refused: {}", plain(cause.to_string(), 1000)))
}

fn check_size(bytes: &[u8]) -> Packed<()> {
    let too_large = || refusal(format!("it is larger than {}", crate::base::config::Bytes(MOST_BYTES)));
    (bytes.len() <= MOST_BYTES).then_some(()).ok_or_else(too_large)
}

fn text<'a>(name: &str, bytes: &'a [u8]) -> Packed<&'a str> {
    str::from_utf8(bytes).map_err(|_| refusal(format!("{name} is not UTF-8")))
}

fn json<T: DeserializeOwned>(name: &str, bytes: &[u8]) -> Packed<T> {
    let text = text(name, bytes)?;
    Document::parse(text).map_err(|error| refusal(format!("{name}: {error}")))?;
    serde_json::from_str(text).map_err(|error| refusal(format!("{name}: {error}")))
}
