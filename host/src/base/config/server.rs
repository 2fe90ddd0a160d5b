//! One `[servers.NAME]` table.

use super::{Grants, Period, SandboxConfig};
use callgate_core::baseline::{Ignore, ToolFilter};
use callgate_core::json::escape_token;
use callgate_core::labels::{self, LabelTable};
use callgate_core::mcp::{ClientFeature, Revision};
use callgate_core::skill::Manifest;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// All that a child inherits of the gateway's environment.
pub const BASE_ENVIRONMENT: [&str; 13] = [
    "HOME",
    "LOGNAME",
    "PATH",
    "SHELL",
    "TERM",
    "USER",
    "LANG",
    "LC_ALL",
    "TMPDIR",
    "TZ",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ServerConfig {
    pub enabled: bool,
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// The gateway signs in to the server. `{}` is enough for one that registers clients itself.
    pub oauth: Option<OauthConfig>,
    pub credentials: Credentials,
    /// With per-user credentials: the person whose login takes the baseline.
    pub baseline_user: Option<String>,
    /// Left out, the transport of a `url` is detected.
    pub transport: Option<TransportKind>,
    pub command: Option<String>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub cwd: Option<String>,
    /// What a `command` may touch: a table of grants, `"manifest"` for the manifest's scopes, or `false`.
    #[schemars(with = "Grants")]
    pub sandbox: SandboxConfig,
    /// Whether a `command`'s code is pinned. Left out, that of packages and images is.
    pub pin: Option<bool>,
    pub isolation: Isolation,
    /// With `isolation = "project"`: which folders the server is told that it may work in.
    pub roots: Option<Roots>,
    /// Left out, the newest revision that the server speaks.
    pub protocol: Option<Revision>,
    /// What the server is told that clients can do.
    pub client_features: Vec<ClientFeature>,
    /// Keys of a request's `_meta` that go on, beside the specification's.
    pub forward_meta: Vec<String>,
    pub tools: ToolFilter,
    /// For globs of its tools' own names, all the labels that they have.
    #[schemars(with = "labels::Written")]
    #[serde(skip_serializing_if = "LabelTable::is_empty")]
    pub labels: LabelTable,
    pub ignore: Ignore,
    pub on_drift: OnDrift,
    pub manifest: Manifest,
    /// How long a call may go without any message from the server.
    pub timeout: Period,
    /// How long connecting, and then listing, may each take. The default is 10s, or 60s for a `command`.
    pub probe_timeout: Option<Period>,
    /// How long an unused project or session connection is kept.
    pub idle_timeout: Period,
    /// It is isolated only for its sandbox's sake, so a caller with no project can use it too.
    #[serde(skip)]
    pub is_project_optional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Roots {
    /// Those that the client gives, or none, as without the gateway.
    Client,
    /// The project's folder.
    Project,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OauthConfig {
    pub grant: OauthGrant,
    /// Left out, the gateway registers itself.
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    /// Left out, those that the server asks for.
    pub scopes: Vec<String>,
    /// The authorization server. Left out, the one that the server names; a client secret needs it.
    pub issuer: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OauthGrant {
    /// A person runs `callgate server login`.
    #[default]
    AuthorizationCode,
    ClientCredentials,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Credentials {
    #[default]
    Shared,
    /// Each person enrols their own, and there is no shared fallback.
    PerUser,
}

impl OauthConfig {
    pub fn check(&self, credentials: Credentials) -> Result<(), &'static str> {
        let is_machine = self.grant == OauthGrant::ClientCredentials;
        if is_machine && (self.client_id.is_none() || self.client_secret.is_none()) {
            Err("the client_credentials grant needs `client_id` and `client_secret`")
        } else if is_machine && credentials == Credentials::PerUser {
            Err("the client_credentials grant has no users, so its credentials are shared")
        } else if self.client_secret.is_some() && self.issuer.is_none() {
            Err("a `client_secret` needs its `issuer`, or the server could have it sent anywhere")
        } else {
            Ok(())
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TransportKind {
    Http,
    Sse,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Isolation {
    #[default]
    Shared,
    Project,
    Session,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnDrift {
    #[default]
    CloseServer,
    CloseTools,
}

impl Default for ServerConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            url: None,
            headers: BTreeMap::new(),
            oauth: None,
            credentials: Credentials::Shared,
            baseline_user: None,
            transport: None,
            command: None,
            args: Vec::new(),
            env: BTreeMap::new(),
            cwd: None,
            sandbox: SandboxConfig::default(),
            pin: None,
            isolation: Isolation::Shared,
            roots: None,
            protocol: None,
            client_features: ClientFeature::ALL.to_vec(),
            forward_meta: Vec::new(),
            tools: ToolFilter::default(),
            labels: LabelTable::default(),
            ignore: Ignore::default(),
            on_drift: OnDrift::CloseServer,
            manifest: Manifest::default(),
            timeout: Period::seconds(600),
            probe_timeout: None,
            idle_timeout: Period::seconds(1800),
            is_project_optional: false,
        }
    }
}

impl ServerConfig {
    /// Every value that may hold a `${...}`, with its JSON Pointer.
    pub fn templates(&self) -> impl Iterator<Item = (String, &str)> {
        let single = [("/url", &self.url), ("/command", &self.command), ("/cwd", &self.cwd)];
        let single =
            single.into_iter().filter_map(|(field, text)| Some((field.to_owned(), text.as_deref()?)));
        let arguments =
            self.args.iter().enumerate().map(|(index, text)| (format!("/args/{index}"), text.as_str()));
        let tables =
            [("headers", &self.headers), ("env", &self.env)].into_iter().flat_map(|(table, entries)| {
                entries
                    .iter()
                    .map(move |(key, text)| (format!("/{table}/{}", escape_token(key)), text.as_str()))
            });
        let secret = self.oauth.iter().filter_map(|oauth| oauth.client_secret.as_deref());
        single
            .chain(arguments)
            .chain(tables)
            .chain(secret.map(|text| ("/oauth/client_secret".to_owned(), text)))
    }

    /// None if it has no sandbox.
    pub fn sandbox_grants(&self) -> Option<Grants> {
        match &self.sandbox {
            _ if self.command.is_none() => None,
            SandboxConfig::Off => None,
            SandboxConfig::Manifest => Some(Grants::of_manifest(&self.manifest)),
            SandboxConfig::On(grants) => Some(grants.clone()),
        }
    }

    /// One process could not be given each caller's project and no other.
    pub(super) fn isolate_if_sandbox_names_project(&mut self) {
        let names_project = |grants: Grants| grants.paths().any(|path| path.contains("${project}"));
        if self.isolation == Isolation::Shared && self.sandbox_grants().is_some_and(names_project) {
            self.isolation = Isolation::Project;
            self.is_project_optional = true;
        }
    }

    pub fn is_per_user(&self) -> bool {
        self.credentials == Credentials::PerUser
    }

    /// Whether its bearer token comes from a stored login.
    pub fn logs_in(&self) -> bool {
        self.oauth.is_some() || self.is_per_user()
    }

    pub fn check_login(&self) -> Result<(), &'static str> {
        let has_own = self.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"));
        if self.logs_in() && (self.url.is_none() || has_own) {
            return Err("`oauth` and per-user credentials need a `url`, and no Authorization header");
        }
        if self.is_per_user() != self.baseline_user.is_some() {
            return Err("`credentials = \"per_user\"` and `baseline_user` go together");
        }
        if self.is_per_user() && self.isolation != Isolation::Shared {
            return Err("per-user credentials give each person one connection, so leave `isolation` out");
        }
        self.oauth.as_ref().map_or(Ok(()), |oauth| oauth.check(self.credentials))
    }

    /// The field at fault, and why.
    pub(super) fn check(&self) -> Result<(), (String, String)> {
        let fault = |field: &str, cause: &str| Err((field.to_owned(), cause.to_owned()));
        match (&self.url, &self.command) {
            (Some(_), Some(_)) => {
                return fault("/command", "a server has either `url` or `command`, not both");
            }
            (None, None) => return fault("", "a server needs `url` or `command`"),
            (Some(_), None) if !self.args.is_empty() || !self.env.is_empty() || self.cwd.is_some() => {
                return fault("/url", "`args`, `env` and `cwd` belong to a server with a `command`");
            }
            (Some(_), None) if self.sandbox != SandboxConfig::default() || self.pin.is_some() => {
                return fault("/url", "`sandbox` and `pin` belong to a server with a `command`");
            }
            (None, Some(_)) if !self.headers.is_empty() || self.transport.is_some() => {
                return fault("/command", "`headers` and `transport` belong to a server with a `url`");
            }
            (Some(url), None)
                if !url.contains("${")
                    && let Err(cause) = super::web_url(url) =>
            {
                return fault("/url", cause);
            }
            _ => {}
        }
        self.check_login().or_else(|cause| fault("", cause))?;
        if let Some(name) =
            self.headers.keys().find(|name| hyper::header::HeaderName::try_from(*name).is_err())
        {
            return fault(&format!("/headers/{}", escape_token(name)), "this is not a valid header name");
        }
        match self.templates().find(|(_, text)| text.contains("${project}")) {
            Some((field, _)) if self.isolation != Isolation::Project || self.url.is_some() => {
                fault(&field, "`${project}` needs a `command` and `isolation = \"project\"`")
            }
            _ => Ok(()),
        }
    }
}
