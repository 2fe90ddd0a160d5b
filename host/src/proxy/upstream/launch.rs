//! How to reach one server, with every variable and secret filled in.

use super::ChildLaunch;
use crate::base::config::{
    Config, ExpandError, Expansion, Isolation, OauthConfig, PROJECT, Roots, ServerConfig, TransportKind,
};
use crate::base::egress::Guard;
use crate::proxy::code::{CannotPin, Packaged};
use crate::proxy::confinement::{SandboxSpec, SpecError, engine_of};
use base64::prelude::*;
use callgate_core::mcp::{ClientFeature, Revision};
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;
use url::Url;

#[derive(Clone, PartialEq)]
pub struct Launch {
    pub transport: Transport,
    pub isolation: Isolation,
    pub roots: Roots,
    pub is_given_only_the_project: bool,
    pub is_project_optional: bool,
    /// Present if its bearer token comes from a stored login.
    pub login: Option<LoginWay>,
    pub protocol: Option<Revision>,
    pub client_features: Vec<ClientFeature>,
    pub timeout: Duration,
    pub probe_timeout: Duration,
    pub idle_timeout: Duration,
    pub reply_limit: usize,
    /// Masked wherever the server echoes them.
    pub secrets: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub struct LoginWay {
    pub server: Url,
    pub oauth: Option<OauthConfig>,
    /// Present if each person has their own login.
    pub baseline_user: Option<String>,
    /// For the OAuth endpoints, which the server may have chosen.
    pub guard: Guard,
    /// The origins that the config file names, which that guard does not judge.
    pub trusted: Vec<url::Origin>,
}

#[derive(Clone, PartialEq)]
pub enum Transport {
    Http { url: Url, headers: BTreeMap<String, String>, guard: Guard, kind: Option<TransportKind> },
    Stdio(Box<ChildLaunch>),
}

impl Transport {
    /// Servers take a root in place of the folders in their arguments, so one that names any gets no root of ours.
    fn default_roots(&self) -> Roots {
        if self.names_own_folder() { Roots::Client } else { Roots::Project }
    }

    /// Whether a root that is the project would change nothing, since its arguments give it just that.
    fn is_given_only_the_project(&self) -> bool {
        let mut of_project = self.argument_values().filter(|value| value.contains(PROJECT)).peekable();
        of_project.peek().is_some() && of_project.all(|value| value == PROJECT) && !self.names_own_folder()
    }

    fn names_own_folder(&self) -> bool {
        self.argument_values()
            .any(|value| value.starts_with("~/") || value.starts_with('/') && Path::new(value).is_dir())
    }

    fn argument_values(&self) -> impl Iterator<Item = &str> {
        let arguments = if let Self::Stdio(child) = self { child.args.as_slice() } else { &[] };
        arguments.iter().filter_map(|word| word.rsplit('=').next())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error(transparent)]
    Expand(#[from] ExpandError),
    #[error("its url is not valid: {0}")]
    Url(url::ParseError),
    #[error(transparent)]
    Sandbox(#[from] SpecError),
    #[error(transparent)]
    Pin(#[from] CannotPin),
    #[error(
        "its declared sandbox cannot be enforced, because {0} runs it; limit it by that engine's options"
    )]
    Engine(&'static str),
}

impl Launch {
    pub fn is_per_user(&self) -> bool {
        self.login.as_ref().is_some_and(|login| login.baseline_user.is_some())
    }

    pub fn child(&self) -> Option<&ChildLaunch> {
        if let Transport::Stdio(child) = &self.transport { Some(child) } else { None }
    }

    /// For a server of the config file. `secret` opens a `${secret:NAME}`.
    pub fn declared(
        server: &ServerConfig,
        config: &Config,
        secret: &dyn Fn(&str) -> Result<String, ExpandError>,
    ) -> Result<Self, LaunchError> {
        let mut expansion = Expansion::new(&config.source, secret);
        let mut table = |entries: &BTreeMap<String, String>| {
            entries
                .iter()
                .map(|(name, value)| Ok((name.clone(), expansion.credential(value)?)))
                .collect::<Result<BTreeMap<_, _>, ExpandError>>()
        };
        let headers = table(&server.headers)?;
        let env = table(&server.env)?;
        let transport = match (&server.url, &server.command) {
            (Some(url), _) => {
                // A variable in the path or query is usually a key; one in the host is not.
                let after_scheme = url.find("://").map_or(0, |at| at + 3);
                let path = url[after_scheme..].find(['/', '?']).map_or(url.len(), |at| after_scheme + at);
                let opens_inside = url[..path].matches("${").count() > url[..path].matches('}').count();
                let (origin, rest) = url.split_at(if opens_inside { 0 } else { path });
                let url = expansion.text(origin)? + &expansion.credential(rest)?;
                let url = url.parse().map_err(LaunchError::Url)?;
                Transport::Http { url, headers, guard: Guard::Trusted, kind: server.transport }
            }
            (None, _) => Transport::Stdio(Box::new(child_launch(server, config, env, &mut expansion)?)),
        };
        let mut oauth = server.oauth.clone();
        if let Some(secret) = oauth.as_mut().and_then(|oauth| oauth.client_secret.as_mut()) {
            *secret = expansion.credential(secret)?;
        }
        Ok(Self::new(&ServerConfig { oauth, ..server.clone() }, config, transport, expansion.secrets))
    }

    /// For a server that was added through the API, where nothing is expanded.
    pub fn registered(
        server: &ServerConfig,
        config: &Config,
        headers: BTreeMap<String, String>,
        query: Option<&str>,
    ) -> Result<Self, LaunchError> {
        let mut url: Url = server.url.as_deref().unwrap_or_default().parse().map_err(LaunchError::Url)?;
        url.set_query(query);
        let written =
            query.into_iter().flat_map(|query| query.split('&')).filter_map(|pair| pair.split_once('='));
        let values = written
            .map(|(_, value)| value.to_owned())
            .chain(url.query_pairs().map(|(_, value)| value.into()));
        let secrets = headers.values().cloned().chain(values).collect();
        let guard = Guard::of_strangers(config);
        Ok(Self::new(
            server,
            config,
            Transport::Http { url, headers, guard, kind: server.transport },
            secrets,
        ))
    }

    fn new(
        server: &ServerConfig,
        config: &Config,
        mut transport: Transport,
        mut secrets: Vec<String>,
    ) -> Self {
        if let Transport::Http { url, headers, .. } = &mut transport {
            if let Some(password) = url.password() {
                let login: Vec<u8> =
                    percent_encoding::percent_decode_str(&format!("{}:{password}", url.username())).collect();
                headers
                    .entry("authorization".into())
                    .or_insert(format!("Basic {}", BASE64_STANDARD.encode(login)));
            }
            let authorization = headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case("authorization"));
            for token in authorization.filter_map(|(_, value)| value.split_whitespace().last()) {
                let login =
                    BASE64_STANDARD.decode(token).ok().and_then(|login| String::from_utf8(login).ok());
                secrets.retain(|secret| !secret.ends_with(token));
                secrets.extend(
                    login
                        .and_then(|login| Some(login.split_once(':')?.1.to_owned()))
                        .into_iter()
                        .chain([token.to_owned()]),
                );
            }
        }
        secrets.extend(server.oauth.iter().filter_map(|oauth| oauth.client_secret.clone()));
        let login = match &transport {
            Transport::Http { url, guard, .. } if server.logs_in() => {
                let issuer = server.oauth.as_ref().and_then(|oauth| Url::parse(oauth.issuer.as_ref()?).ok());
                let named = issuer.iter().chain([url]).filter(|_| *guard == Guard::Trusted);
                let mut allowed = config.private_destinations.clone();
                // A declared server on this machine can reach all of it already.
                if *guard == Guard::Trusted && crate::base::config::is_loopback(url) {
                    allowed.extend(
                        ["127.0.0.0/8", "::1/128"]
                            .iter()
                            .filter_map(|range| range.parse::<ipnet::IpNet>().ok()),
                    );
                }
                Some(LoginWay {
                    server: url.clone(),
                    oauth: server.oauth.clone(),
                    baseline_user: server.baseline_user.clone(),
                    guard: Guard::PublicOr(allowed.into()),
                    trusted: named.map(Url::origin).collect(),
                })
            }
            _ => None,
        };
        let default_probe_timeout = Duration::from_secs(if server.command.is_some() { 60 } else { 10 });
        Self {
            roots: server.roots.unwrap_or_else(|| transport.default_roots()),
            is_given_only_the_project: transport.is_given_only_the_project(),
            is_project_optional: server.is_project_optional,
            transport,
            isolation: server.isolation,
            login,
            protocol: server.protocol,
            client_features: server.client_features.clone(),
            timeout: server.timeout.0,
            probe_timeout: server.probe_timeout.map_or(default_probe_timeout, |timeout| timeout.0),
            idle_timeout: server.idle_timeout.0,
            reply_limit: config.limits.reply.0,
            secrets,
        }
    }
}

fn child_launch(
    server: &ServerConfig,
    config: &Config,
    env: BTreeMap<String, String>,
    expansion: &mut Expansion,
) -> Result<ChildLaunch, LaunchError> {
    let command = expansion.text(server.command.as_deref().unwrap_or_default())?;
    let args: Vec<_> =
        server.args.iter().map(|argument| expansion.text(argument)).collect::<Result<_, _>>()?;
    let cwd = server.cwd.as_ref().map(|folder| expansion.text(folder)).transpose()?;
    let base = config.source.folder().to_owned();
    let fixed_folder =
        cwd.as_deref().or((server.isolation != Isolation::Project).then_some("")).map(|cwd| base.join(cwd));
    let sandbox = match (SandboxSpec::of(server, config, expansion)?, engine_of(&command)) {
        (Some(spec), Some(engine)) if spec.is_required => return Err(LaunchError::Engine(engine)),
        (spec, engine) => spec.filter(|_| engine.is_none()),
    };
    Ok(ChildLaunch {
        packaged: Packaged::of(&command, &args, server.pin, fixed_folder.as_deref())?,
        data_dir: config.data_dir.clone(),
        trial: None,
        command,
        args,
        env,
        cwd,
        base,
        sandbox,
    })
}

/// A `roots/list` result that holds one folder.
pub(super) fn roots_of(project: &Path) -> String {
    let uri = Url::from_file_path(project).map(String::from).unwrap_or_default();
    serde_json::json!({ "roots": [{ "uri": uri, "name": project.file_name().unwrap_or_default().to_string_lossy() }] }).to_string()
}
