//! `callgate check` and `callgate status`: what is not served, why, and what mends it.

use super::api::{Answer, Api};
use super::output::{self, GREEN, RED, YELLOW, cell, paint, safe};
use super::workbench::Workbench;
use super::{Global, Outcome};
use crate::base::config::lock::Lock;
use callgate_core::baseline::{Fingerprint, Lens, SchemaStatus};
use serde_json::{Value, json};
use std::collections::BTreeMap;

#[derive(clap::Args)]
pub struct Check {
    /// Do not start or contact any server
    #[arg(long)]
    offline: bool,
}

impl Check {
    pub async fn run(self, global: &Global) -> Outcome {
        let config = global.load()?;
        let api = Api::if_running(global, &config)?;
        if api.is_none() {
            config.check_variables()?;
        }
        let locked = config.lock.as_deref().map(Lock::read).transpose()?.map(|lock| lock.servers);
        let workbench = Workbench::of_config(&config).await?;
        let (mut servers, mut tools) = (Vec::new(), Vec::new());
        match &api {
            _ if self.offline => {}
            Some(api) => {
                servers = api.list("mcp_servers").await?.items()?;
                tools.extend(
                    api.list("discovered-tools").await?.items()?.iter().map(|tool| cell(&tool["tool"])),
                );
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
                for (name, found) in super::server::probe_directly(&config, &approved).await? {
                    let (own, record) =
                        (&config.servers[&name], state.servers.get(&name).cloned().unwrap_or_default());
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
                    let count = found.as_ref().map_or(0, |live| live.tools.len());
                    servers.push(json!({ "name": name, "enabled": true, "tool_count": count, "attention": attention, "last_error": found.err() }));
                }
            }
        }
        let warnings = [config.warnings(), workbench.warnings(&tools)].concat();
        let hook_faults = super::hook::health::faults(&config);
        let is_well = hook_faults.is_empty()
            && servers.iter().all(|server| server["attention"].is_null() || server["enabled"] == false);
        if global.json {
            return output::json_of(&json!({ "ok": is_well, "config": config.source.path, "warnings": warnings, "servers": servers, "hook_faults": hook_faults })).map(|()| is_well);
        }
        say!("{} {}", paint(GREEN, "ok"), safe(config.source.path.display()));
        workbench
            .policies
            .iter()
            .for_each(|policy| say!("{} policy {}", paint(GREEN, "ok"), safe(&policy.name)));
        warnings.iter().for_each(|warning| say!("{} {}", paint(YELLOW, "warning:"), safe(warning)));
        for server in servers.iter().filter(|server| server["attention"].is_null()) {
            say!("{} server {}, {} tools", paint(GREEN, "ok"), cell(&server["name"]), server["tool_count"]);
        }
        print_attention(&servers);
        hook_faults.iter().for_each(|fault| say!("{} {}", paint(RED, "!"), safe(fault)));
        Ok(is_well)
    }
}

pub async fn status(global: &Global) -> Outcome {
    let api = Api::connect(global)?;
    let mut status: Value = api.get("status").await?.read()?;
    status["hook_faults"] = super::hook::health::faults(&global.load()?).into();
    api.print(&Answer(status.to_string()), |status: Value| {
        let servers = status["servers"].as_array().cloned().unwrap_or_default();
        let pairs = |object: &Value, join: &str| {
            let pairs = object
                .as_object()
                .into_iter()
                .flatten()
                .map(|(name, value)| format!("{}{join}{value}", safe(name)));
            pairs.collect::<Vec<_>>().join(", ")
        };
        say!("Callgate {} with {}\n", cell(&status["version"]), cell(&status["config"]));
        let empty = "There are no servers. Add one to the config, or run `callgate import`.";
        output::table(&servers, &["name", "served", "status", "schema_status", "mode", "tool_count"], empty);
        say!(
            "\npolicies: {}\ncalls:    {}",
            pairs(&status["policies"], " revision "),
            pairs(&status["verdicts"], " ")
        );
        if let Some(replicas) = status["replicas"].as_array().filter(|replicas| !replicas.is_empty()) {
            say!("");
            output::table(
                replicas,
                &["id", "host", "ready", "version", "config_digest", "policies", "seen_at"],
                "",
            );
        }
        print_attention(&servers);
        let note = |text: String| say!("{} {text}", paint(YELLOW, "!"));
        if status["config_disagrees"] == true {
            note("the replicas' config files disagree; compare their config digests above".to_owned());
        }
        if status["pending_approvals"] != 0 {
            note(format!("{} held call(s) wait; run `callgate approval watch`", status["pending_approvals"]));
        }
        if status["held_skills"] != json!([]) {
            note(format!(
                "skills that are held: {}; run `callgate skill review`",
                cell(&status["held_skills"])
            ));
        }
        for (policy, cause) in status["distrusted"].as_object().into_iter().flatten() {
            note(format!("policy {} denies all that it covered: {}", safe(policy), cell(cause)));
        }
        for list in ["warnings", "hook_faults"] {
            status[list].as_array().into_iter().flatten().for_each(|warning| note(cell(warning)));
        }
        if status["failed_tasks"].as_array().is_some_and(|tasks| !tasks.is_empty()) {
            note(format!(
                "background tasks have ended: {}; restart the gateway",
                cell(&status["failed_tasks"])
            ));
        }
        if let Some(cause) = status["reload_failure"].as_str() {
            note(format!("the files on disk are not what is served: {}", safe(cause)));
        }
        if status["store_failing"] == true {
            note("the store cannot be used, so every call is denied; the gateway's log says why".to_owned());
        }
    })
}

fn print_attention(servers: &[Value]) {
    for server in
        servers.iter().filter(|server| !server["attention"].is_null() || !server["last_error"].is_null())
    {
        let attention = server["attention"]
            .as_str()
            .map_or(format!("server {} is degraded", cell(&server["name"])), str::to_owned);
        let attention = attention
            .split("; `callgate status`")
            .next()
            .unwrap_or_default()
            .replace("an operator can run", "run");
        say!("{} {}", paint(RED, "!"), safe(attention));
        if let Some(cause) = server["last_error"].as_str() {
            say!(
                "    {}\n    once that is mended, run `callgate server probe {}`",
                safe(cause),
                cell(&server["name"])
            );
        }
    }
}
