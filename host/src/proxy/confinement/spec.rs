//! A server's `sandbox` key, with its variables filled in.

use super::hosts::{BadHost, HostPattern, NetworkRules, Others};
use super::rules::Access;
use crate::base::config::{Config, ExpandError, Expansion, Network, PROJECT, SandboxConfig, ServerConfig};
use callgate_core::baseline::Posture;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SandboxSpec {
    /// It does not run where the machine cannot enforce all of it.
    pub is_required: bool,
    pub elsewhere: Access,
    /// These may hold the mark of the project.
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub allow: Vec<String>,
    pub network: NetworkRules,
}

#[derive(Debug, thiserror::Error)]
pub enum SpecError {
    #[error(transparent)]
    Expand(#[from] ExpandError),
    #[error("in its sandbox, {0}")]
    Host(#[from] BadHost),
    #[error("in its sandbox, a path is empty")]
    EmptyPath,
    #[error("its sandbox is \"manifest\", but it has no manifest with `scopes`")]
    NoScopes,
}

impl SandboxSpec {
    /// None if the server has opted out.
    pub fn of(
        server: &ServerConfig,
        config: &Config,
        expansion: &mut Expansion,
    ) -> Result<Option<Self>, SpecError> {
        let Some(grants) = server.sandbox_grants() else { return Ok(None) };
        let has_no_scopes = grants.paths().next().is_none() && server.manifest.scopes.network.is_none();
        if server.sandbox == SandboxConfig::Manifest && has_no_scopes {
            return Err(SpecError::NoScopes);
        }
        let (allowed_paths, allowed_hosts): (Vec<_>, Vec<_>) =
            grants.allow.iter().cloned().partition(|entry| entry.starts_with(['/', '~', '.', '$']));
        let mut paths = |templates: &[String]| {
            let expanded = templates.iter().map(|template| expansion.text(template));
            expanded.map(|path| placed(config, path?)).collect::<Result<Vec<_>, _>>()
        };
        let (others, hosts) = match &grants.network {
            Some(Network::Any) => (Others::Open, &[][..]),
            Some(Network::Hosts(hosts)) => (Others::Refused, &hosts[..]),
            None if grants.is_declared() => (Others::Refused, &[][..]),
            None if config.posture == Posture::Strict => (Others::Held, &[][..]),
            None => (Others::Open, &[][..]),
        };
        let read = paths(grants.read.as_deref().unwrap_or_default())?;
        let write = paths(grants.write.as_deref().unwrap_or_default())?;
        let allow = paths(&allowed_paths)?;
        let pattern = |template: &String| Ok(HostPattern::parse(&expansion.text(template)?)?);
        let granted = hosts.iter().chain(&allowed_hosts).map(pattern).collect::<Result<_, SpecError>>()?;
        Ok(Some(Self {
            is_required: grants.is_declared(),
            elsewhere: if grants.is_declared() { Access::None } else { Access::Write },
            read,
            write,
            allow,
            network: NetworkRules { others, granted },
        }))
    }

    /// For code that nobody has approved: it reads what the server may, and can send or keep nothing.
    pub fn for_trial(usual: Option<Self>) -> Self {
        let usual = usual.unwrap_or(Self { elsewhere: Access::Write, ..Self::default() });
        Self {
            elsewhere: if usual.elsewhere == Access::None { Access::None } else { Access::Read },
            read: [usual.read, usual.write, usual.allow].concat(),
            is_required: usual.is_required,
            ..Self::default()
        }
    }

    /// With no project, an entry that names it grants nothing.
    pub(super) fn paths(entries: &[String], project: Option<&Path>) -> Vec<PathBuf> {
        let fill = |entry: &String| match entry.contains(PROJECT) {
            true => Some(entry.replace(PROJECT, project?.to_str()?).into()),
            false => Some(entry.into()),
        };
        entries.iter().filter_map(fill).collect()
    }
}

fn placed(config: &Config, path: String) -> Result<String, SpecError> {
    match path {
        _ if path.is_empty() => Err(SpecError::EmptyPath),
        _ if path.starts_with(PROJECT) => Ok(path),
        _ => Ok(config.source.resolve(Path::new(&path)).display().to_string()),
    }
}
