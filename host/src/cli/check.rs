//! `callgate check`: whether the config, its policies and its servers are fit to be served.

use super::api::Api;
use super::output::{self, GREEN, RED, YELLOW, paint, safe};
use super::workbench::Workbench;
use super::{Global, Outcome};
use crate::api::servers::ServerView;
use crate::api::workspace::DiscoveredTool;
use crate::base::config::lock::Lock;
use crate::manage::servers::reach;
use callgate_core::baseline::{Fingerprint, Lens, SchemaStatus};
use serde_json::json;
use std::collections::BTreeMap;

#[derive(clap::Args)]
pub struct Check {
    /// Do not start or contact any server
    #[arg(long)]
    offline: bool,
}

/// A server as `check` reports it.
#[derive(serde::Serialize)]
#[serde(untagged)]
enum Checked {
    Served(Box<ServerView>),
    Probed {
        name: String,
        enabled: bool,
        tool_count: usize,
        attention: Option<String>,
        last_error: Option<String>,
    },
}

impl Checked {
    fn is_well(&self) -> bool {
        match self {
            Self::Served(server) => server.attention.is_none() || !server.enabled,
            Self::Probed { attention, .. } => attention.is_none(),
        }
    }

    fn print(&self) {
        let (name, tool_count, attention, last_error) = match self {
            Self::Served(server) => (&server.name, &server.tool_count, &server.attention, &server.last_error),
            Self::Probed { name, tool_count, attention, last_error, .. } => {
                (name, tool_count, attention, last_error)
            }
        };
        if attention.is_none() {
            say!("{} server {}, {tool_count} tools", paint(GREEN, "ok"), safe(name));
        }
        super::status::print_attention(name, attention.as_deref(), last_error.as_deref());
    }
}

impl Check {
    pub async fn run(self, global: &Global) -> Outcome {
        let config = global.load()?;
        let api = Api::if_running(global, &config)?;
        if api.is_none() {
            config.check_variables()?;
        }
        let (locked, code) =
            config.lock.as_deref().map(Lock::read).transpose()?.map(|lock| (lock.servers, lock.code)).unzip();
        let workbench = Workbench::of_config(&config).await?;
        let mut servers = Vec::new();
        let mut tools = Vec::new();
        match &api {
            _ if self.offline => {}
            Some(api) => {
                let served = api.list("mcp_servers").await?.items()?;
                servers.extend(served.into_iter().map(Checked::Served));
                let discovered: Vec<DiscoveredTool> = api.list("discovered-tools").await?.items()?;
                tools.extend(discovered.into_iter().map(|seen| seen.tool));
            }
            None => {
                let state = if crate::state::workspace::exists(&config) {
                    crate::state::workspace::open(&config).await?.1.state()
                } else {
                    Default::default()
                };
                let stored = state
                    .servers
                    .iter()
                    .filter_map(|(name, record)| Some((name.clone(), record.pin.baseline()?.clone())));
                let approved: BTreeMap<_, _> = locked.clone().unwrap_or_else(|| stored.collect());
                for (name, found) in
                    super::server::probe_directly(&config, &approved, &mut code.unwrap_or_default()).await?
                {
                    let own = &config.servers[&name];
                    let record = state.servers.get(&name).cloned().unwrap_or_default();
                    let lens = Lens {
                        tools: own.tools.clone(),
                        ignore: own.ignore.clone(),
                        rejected: record.rejected.clone(),
                    };
                    let digest = |definitions| Fingerprint::of(definitions, &lens).digest;
                    let is_closed =
                        !matches!(record.pin.status(), SchemaStatus::Unknown | SchemaStatus::Verified);
                    let attention = match &found {
                        Err(_) => Some(format!(
                            "server {name} does not answer; mend [servers.{name}] in the config file"
                        )),
                        Ok(_) if record.disabled => Some(format!(
                            "server {name} is disabled; start the gateway and run `callgate server enable {name}`"
                        )),
                        Ok(live)
                            if is_closed
                                || approved.get(&name).map_or(locked.is_some(), |approved| {
                                    digest(approved) != digest(live)
                                }) =>
                        {
                            Some(format!(
                                "server {name} is not approved as it is now; start the gateway and run `callgate server review {name}`"
                            ))
                        }
                        Ok(_) => None,
                    };
                    tools.extend(
                        found.iter().flat_map(|live| &live.tools).map(|tool| format!("{name}.{}", tool.name)),
                    );
                    let tool_count = found.as_ref().map_or(0, |live| live.tools.len());
                    let last_error = found.err().map(|error| error.to_string());
                    servers.push(Checked::Probed { name, enabled: true, tool_count, attention, last_error });
                }
            }
        }
        let warnings =
            [config.warnings(), reach::warnings_with_no_gateway(&config).await, workbench.warnings(&tools)]
                .concat();
        let hook_faults = super::hook::health::faults(&config);
        let is_well = hook_faults.is_empty() && servers.iter().all(Checked::is_well);
        if global.json {
            return output::json_of(&json!({ "ok": is_well, "config": config.source.path, "warnings": warnings, "servers": servers, "hook_faults": hook_faults })).map(|()| is_well);
        }
        say!("{} {}", paint(GREEN, "ok"), safe(config.source.path.display()));
        workbench
            .policies
            .iter()
            .for_each(|policy| say!("{} policy {}", paint(GREEN, "ok"), safe(&policy.name)));
        warnings.iter().for_each(|warning| say!("{} {}", paint(YELLOW, "warning:"), safe(warning)));
        servers.iter().for_each(Checked::print);
        hook_faults.iter().for_each(|fault| say!("{} {}", paint(RED, "!"), safe(fault)));
        Ok(is_well)
    }
}
