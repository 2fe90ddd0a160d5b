//! Which servers there are, and the way to each.

use crate::base::config::{Config, ServerConfig};
use crate::engine::registry::Server;
use crate::manage::Context;
use crate::manage::access::secrets;
use crate::manage::servers::secrets::CredentialError;
use crate::proxy::upstream::{Launch, LaunchError};
use crate::state::store::State;
use std::collections::BTreeMap;

#[derive(Debug, thiserror::Error)]
pub enum CannotLaunch {
    #[error(transparent)]
    Credentials(#[from] CredentialError),
    #[error(transparent)]
    Config(#[from] LaunchError),
}

/// Without `credentials`, nothing sealed is opened and no header or variable is passed.
pub(crate) fn launch(
    context: &Context,
    server: &Server,
    config: &Config,
    state: &State,
    credentials: bool,
) -> Result<Launch, CannotLaunch> {
    match server.record.registration.as_ref().filter(|_| !server.declared) {
        Some(registration) => {
            let headers = credentials
                .then(|| secrets::auth_headers(&server.name, registration, &context.store.key))
                .transpose()?;
            let oauth = credentials
                .then(|| secrets::oauth(&server.name, registration, &context.store.key))
                .transpose()?;
            let own = ServerConfig { oauth: oauth.flatten(), ..ServerConfig::clone(&server.config) };
            let open = |sealed: &String| {
                context.store.key.open_text(&registration.query_binding(&server.name), sealed)
            };
            let query = registration.query.as_ref().filter(|_| credentials).map(open).transpose();
            let query = query.map_err(|_| CredentialError::DamagedQuery)?;
            let launch = Launch::registered(&own, config, headers.unwrap_or_default(), query.as_deref())?;
            Ok(Launch { login: launch.login.clone().filter(|_| credentials), ..launch })
        }
        None if credentials => Ok(Launch::declared(&server.config, config, &|name| {
            secrets::open(state, &context.store.key, name)
        })?),
        None => {
            let mut bare = ServerConfig { headers: BTreeMap::new(), ..ServerConfig::clone(&server.config) };
            bare.env.retain(|_, value| !value.contains("${") || value.contains("${project}"));
            Ok(Launch { login: None, ..Launch::declared(&bare, config, &|_| Ok(String::new()))? })
        }
    }
}

/// The file's servers, and then those from the API that it does not shadow.
pub(crate) fn server_configs<'a>(
    config: &'a Config,
    state: &'a State,
) -> impl Iterator<Item = (&'a str, &'a ServerConfig)> {
    let registered =
        state.servers.iter().filter_map(|(name, record)| Some((name, &record.registration.as_ref()?.config)));
    let registered = registered.filter(|(name, _)| !config.servers.contains_key(*name));
    config.servers.iter().chain(registered).map(|(name, server)| (name.as_str(), server))
}

/// The one of [`server_configs`] that has this name.
pub(crate) fn server_config<'a>(
    config: &'a Config,
    state: &'a State,
    name: &str,
) -> Option<&'a ServerConfig> {
    config.servers.get(name).or_else(|| Some(&state.servers.get(name)?.registration.as_ref()?.config))
}
