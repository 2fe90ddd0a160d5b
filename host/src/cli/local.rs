//! An agent's way to the gateway: a remote one, or the local one, which is started if need be.

use super::api::{channel, variable};
use crate::base::config::Config;
use crate::base::egress::{Channel, Outbound};
use crate::base::offload;
use crate::manage::access::keys::AGENT_FILE;
use crate::proxy::downstream::LOCAL_HEADER;
use crate::state::workspace::{self, Presence};
use anyhow::{Context, Result, bail};
use hyper::Method;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

const LONGEST_START: Duration = Duration::from_secs(90);
const LARGEST_LOG: u64 = 16 << 20;

pub struct Link {
    pub channel: Arc<Channel>,
    key: Option<String>,
    local_token: Option<String>,
}

impl Link {
    /// `path` is the route on the agents' listener.
    pub async fn open(config: &Config, path: &str, may_start: bool) -> Result<Self> {
        let key = variable("CALLGATE_KEY");
        match variable("CALLGATE_AGENT_URL") {
            Some(url) => Ok(Self {
                channel: channel(config, &format!("{}{path}", url.trim_end_matches('/')))?,
                key,
                local_token: None,
            }),
            None => Self::open_local(config, path, may_start)
                .await
                .map(|local| Self { key: key.or(local.key), ..local }),
        }
    }

    pub async fn open_local(config: &Config, path: &str, may_start: bool) -> Result<Self> {
        let presence = match Presence::find(&config.data_dir) {
            Some(presence) => presence,
            None if may_start => start(config).await?,
            None => bail!(
                "no gateway is running for {}; start one with `callgate serve`",
                config.source.path.display()
            ),
        };
        let key = std::fs::read_to_string(config.data_dir.join(AGENT_FILE)).ok();
        Ok(Self {
            channel: channel(config, &format!("{}{path}", presence.url))?,
            key,
            local_token: Some(presence.local_token),
        })
    }

    pub fn is_local(&self) -> bool {
        self.local_token.is_some()
    }

    pub fn outbound(&self, method: Method, body: String) -> Outbound {
        let outbound = Outbound::new(method, body)
            .with("content-type", "application/json")
            .with("accept", "application/json, text/event-stream");
        let outbound = self.key.iter().fold(outbound, |outbound, key| {
            outbound.with("authorization", &format!("Bearer {}", key.trim()))
        });
        outbound.maybe(LOCAL_HEADER, self.local_token.as_deref())
    }
}

/// Starts a gateway that outlives this process. Clients that race to do so take turns.
pub async fn start(config: &Config) -> Result<Presence> {
    workspace::create_folder(&config.data_dir)?;
    let _turn = offload::blocking(|| workspace::lock(&config.data_dir.join("start.lock")))?;
    if let Some(presence) = Presence::find(&config.data_dir) {
        return Ok(presence);
    }
    let log_path = config.data_dir.join(workspace::LOG_FILE);
    let earlier = log_path.metadata().map_or(0, |log| log.len());
    let earlier = if earlier > LARGEST_LOG { std::fs::remove_file(&log_path).map(|()| 0)? } else { earlier };
    let log = std::fs::File::options().create(true).append(true).mode(0o600).open(&log_path)?;
    let mut command = tokio::process::Command::new(std::env::current_exe()?);
    command.args(["serve", "--detached", "--config"]).arg(&config.source.path).current_dir("/");
    let mut child = command
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .spawn()
        .context("cannot start the gateway")?;
    let started = Instant::now();
    let mut ended = None;
    loop {
        if let Some(presence) = Presence::find(&config.data_dir) {
            return Ok(presence);
        }
        let log = || {
            std::fs::read(&log_path).map(|log| {
                String::from_utf8_lossy(log.get(earlier as usize..).unwrap_or_default()).into_owned()
            })
        };
        ended = ended.or(child.try_wait()?);
        // If the store is busy, another gateway is on its way up.
        if ended.is_some() && !log()?.contains(&crate::state::store::StoreError::Busy.to_string())
            || started.elapsed() > LONGEST_START
        {
            bail!("the gateway did not start: {}", log()?.trim());
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
