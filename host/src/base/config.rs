//! `callgate.toml`: reading it, checking it, and noticing when it or a file that it names changes.

mod changes;
mod check;
mod expand;
mod limits;
pub mod lock;
mod policy;
mod results;
mod sandbox;
pub mod secrecy;
mod server;
mod source;
mod team;
mod trust;
mod units;
mod urls;
pub mod watch;

use callgate_core::baseline::Posture;
use callgate_core::labels::{self, LabelTable};
pub use check::check_name;
use etcetera::BaseStrategy;
pub use expand::{ExpandError, Expansion, PROJECT};
use ipnet::IpNet;
pub use limits::{Limits, MemoryPart};
pub use policy::{
    Bindings, CandidateConfig, Capability, PolicyConfig, PolicyLimits, PolicyMode, Risk, Selector, Settings,
};
pub use results::{Flagged, ProvenanceConfig, ResultsConfig};
pub use sandbox::{Grants, Network, SandboxConfig};
use schemars::JsonSchema;
use serde::Deserialize;
pub use server::{
    BASE_ENVIRONMENT, Credentials, Isolation, OauthConfig, OauthGrant, OnDrift, Roots, ServerConfig,
    TransportKind,
};
pub use source::{ConfigError, NOT_UTF8, Source};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
pub use team::{OidcConfig, OtlpConfig, RoleMap, SECRET_PREFIX, Topic, WebhookConfig, signing_key};
pub use trust::{Revoked, TrustConfig};
pub use units::{Bytes, Period};
pub use urls::{is_loopback, is_safe_for_secrets, local_url, web_url};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Where agents connect.
    pub listen: SocketAddr,
    /// Where operators connect.
    pub admin_listen: SocketAddr,
    /// Where agents reach `listen`, if not at that address.
    pub public_url: Option<String>,
    /// Where people reach `admin_listen`, if not at that address.
    pub admin_public_url: Option<String>,
    pub data_dir: PathBuf,
    /// A `postgres://` URL, for replicas. The default is a file in `data_dir`.
    pub store: Option<String>,
    /// How long a replica that cannot reach the database goes on serving.
    pub max_staleness: Period,
    /// Compiled policies. The default is `cache` in `data_dir`.
    pub cache_dir: Option<PathBuf>,
    pub posture: Posture,
    /// Agents need no key. Only for a loopback `listen`.
    pub allow_anonymous: bool,
    /// How long a held call waits before it answers "retry".
    pub approval_wait: Period,
    /// How long a hold waits for a decision, and then the decision for its retry.
    pub approval_lifetime: Period,
    pub probe_interval: Period,
    pub workers: Option<NonZeroUsize>,
    /// Private ranges that servers added through the API may reach.
    #[schemars(with = "Vec<String>")]
    pub private_destinations: Vec<IpNet>,
    /// Host names under which the listeners may be reached, beside loopback ones.
    pub allowed_hosts: Vec<String>,
    /// Browser origins that may call `listen`, beside loopback ones.
    pub allowed_origins: Vec<String>,
    pub tls: Option<TlsConfig>,
    pub admin_tls: Option<TlsConfig>,
    /// PEM certificates to trust for outbound TLS, beside the system's.
    pub ca_file: Option<PathBuf>,
    /// A lock file, which then is the approval of every server's definitions.
    pub lock: Option<PathBuf>,
    pub log_format: LogFormat,
    pub oidc: Option<OidcConfig>,
    pub webhooks: BTreeMap<String, WebhookConfig>,
    /// A program and its arguments. It gets each webhook message on its standard input.
    pub notify_command: Vec<String>,
    /// Authenticates callbacks that decide holds. Left out, there are none.
    pub callback_secret: Option<String>,
    /// A file that events and audit entries are appended to as JSON Lines, or `-` for standard output.
    pub event_sink: Option<PathBuf>,
    pub otlp: Option<OtlpConfig>,
    pub limits: Limits,
    pub events: EventsConfig,
    pub provenance: ProvenanceConfig,
    pub results: ResultsConfig,
    /// The labels of tools of no server, by globs such as `agent.Bash`.
    #[schemars(with = "labels::Written")]
    pub labels: LabelTable,
    pub skills: SkillsConfig,
    pub servers: BTreeMap<String, ServerConfig>,
    pub policies: BTreeMap<String, PolicyConfig>,
    /// The publishers whose packs may be installed.
    pub trust: BTreeMap<String, TrustConfig>,
    /// Keys and packs that may no longer judge calls.
    pub revoked: Vec<Revoked>,
    /// Refuse every module that is neither built in nor from a signed pack.
    pub require_signed: bool,
    /// The hosts of the two public URLs.
    #[serde(skip)]
    pub public_hosts: Vec<String>,
    #[serde(skip)]
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TlsConfig {
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EventsConfig {
    pub max_age: Period,
    pub max_size: Bytes,
    /// Arguments up to this size are kept, sealed, for replay.
    pub keep_arguments: Bytes,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SkillsConfig {
    /// Folders in which a new or changed skill is quarantined.
    pub watch: Vec<PathBuf>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: ([127, 0, 0, 1], 8640).into(),
            admin_listen: ([127, 0, 0, 1], 8641).into(),
            public_url: None,
            admin_public_url: None,
            data_dir: PathBuf::new(),
            store: None,
            max_staleness: Period::seconds(10),
            cache_dir: None,
            posture: Posture::Discovery,
            allow_anonymous: false,
            approval_wait: Period::seconds(45),
            approval_lifetime: Period::seconds(3600),
            probe_interval: Period::seconds(60),
            workers: None,
            private_destinations: Vec::new(),
            allowed_hosts: Vec::new(),
            allowed_origins: Vec::new(),
            tls: None,
            admin_tls: None,
            ca_file: None,
            lock: None,
            log_format: LogFormat::Text,
            oidc: None,
            webhooks: BTreeMap::new(),
            notify_command: Vec::new(),
            callback_secret: None,
            event_sink: None,
            otlp: None,
            public_hosts: Vec::new(),
            limits: Limits::default(),
            events: EventsConfig::default(),
            provenance: ProvenanceConfig::default(),
            results: ResultsConfig::default(),
            labels: LabelTable::default(),
            skills: SkillsConfig::default(),
            servers: BTreeMap::new(),
            policies: BTreeMap::new(),
            trust: BTreeMap::new(),
            revoked: Vec::new(),
            require_signed: false,
            source: Source::default(),
        }
    }
}

impl Default for EventsConfig {
    fn default() -> Self {
        Self {
            max_age: Period::seconds(30 * 86_400),
            max_size: Bytes(2 << 30),
            keep_arguments: Bytes(64 << 10),
        }
    }
}

impl Config {
    /// Reads the named file, or the user's own. Only the user's own may be missing.
    pub fn load(named: Option<&Path>) -> Result<Self, ConfigError> {
        let path = Self::path(named)?;
        match !path.exists() && is_default(&path) {
            true => Self::parse(Source::new(path, String::new())),
            false => Self::parse(Source::read(&path)?),
        }
    }

    /// Never a file found in a project, whose author could then run commands.
    pub fn path(named: Option<&Path>) -> Result<PathBuf, ConfigError> {
        match named {
            Some(path) => std::path::absolute(path)
                .map_err(|error| ConfigError::new(format!("{}: {error}", path.display()))),
            None => Ok(user_folders()?.config_dir().join("callgate/callgate.toml")),
        }
    }

    pub fn parse(source: Source) -> Result<Self, ConfigError> {
        let mut config: Self = source.parse_toml()?;
        if config.data_dir.as_os_str().is_empty() {
            config.data_dir = match is_default(&source.path) {
                true => user_folders()?.data_dir().join("callgate"),
                false => "callgate-data".into(),
            };
        }
        let certificates = [&mut config.tls, &mut config.admin_tls]
            .into_iter()
            .flatten()
            .flat_map(|tls| [&mut tls.cert, &mut tls.key]);
        let optional = [&mut config.cache_dir, &mut config.ca_file, &mut config.lock].into_iter().flatten();
        let optional = optional.chain(config.event_sink.as_mut().filter(|sink| sink.as_os_str() != "-"));
        for path in certificates.chain(optional).chain(&mut config.skills.watch).chain([&mut config.data_dir])
        {
            *path = source.resolve(path);
        }
        let public = [&config.public_url, &config.admin_public_url].into_iter().flatten();
        config.public_hosts =
            public.filter_map(|url| Some(web_url(url).ok()?.host_str()?.to_owned())).collect();
        config.servers.values_mut().for_each(ServerConfig::isolate_if_sandbox_names_project);
        config.source = source;
        config.check()?;
        Ok(config)
    }

    pub fn cache_dir(&self) -> PathBuf {
        self.cache_dir.clone().unwrap_or_else(|| self.data_dir.join("cache"))
    }

    /// Where agents reach the gateway, with no slash at the end.
    pub fn agents_url(&self) -> String {
        let local = || local_url(self.listen, self.tls.is_some());
        self.public_url.as_ref().map_or_else(local, |url| url.trim_end_matches('/').to_owned())
    }

    /// Where people reach the console, with no slash at the end.
    pub fn console_url(&self) -> String {
        let local = || local_url(self.admin_listen, self.admin_tls.is_some());
        self.admin_public_url.as_ref().map_or_else(local, |url| url.trim_end_matches('/').to_owned())
    }

    /// The file of each `${file:PATH}`, whichever key has it.
    pub fn secret_files(&self) -> impl Iterator<Item = PathBuf> {
        expand::files(&self.source.text).map(|path| self.source.resolve(path))
    }

    /// This file and those that it names, a change to any of which is a reload.
    pub fn files(&self) -> Vec<PathBuf> {
        let of_policies =
            self.policies.values().flat_map(PolicyConfig::files).map(|path| self.source.resolve(path));
        let of_servers =
            self.servers.values().flat_map(ServerConfig::templates).flat_map(|(_, text)| expand::files(text));
        let certificates = [&self.tls, &self.admin_tls]
            .into_iter()
            .flatten()
            .flat_map(|tls| [tls.cert.clone(), tls.key.clone()]);
        let named = of_policies.chain(of_servers.map(|path| self.source.resolve(path))).chain(certificates);
        named.chain(self.lock.clone()).chain([self.source.path.clone()]).collect()
    }
}

fn is_default(path: &Path) -> bool {
    Config::path(None).is_ok_and(|default| default == path)
}

fn user_folders() -> Result<impl BaseStrategy, ConfigError> {
    etcetera::choose_base_strategy()
        .map_err(|_| ConfigError::new("there is no home folder; name a config file with --config"))
}
