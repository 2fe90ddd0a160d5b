//! The gateway's side of preparing a policy: what it asks a child for, and what comes back or was cached.

use super::cache::Cache;
use super::engine::SlotSize;
use super::wit::callgate::policy::types::{Interest, Manifest};
use crate::base::config::{Capability, PolicyLimits};
use crate::base::offload;
use bytes::Bytes;
use callgate_core::digest::Digest;
use callgate_core::text::{cut, visible_line};
use callgate_core::triggers::Triggers;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;
use wasmtime::Engine;

/// Part of a cache file's name. It changes when [`Described`] does.
const ARTIFACT_FORMAT: &str = "policy 2";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Job {
    pub module: Digest,
    pub is_built_in: bool,
    pub settings: String,
    pub limits: PolicyLimits,
    pub grants: BTreeSet<Capability>,
    pub slot_size: SlotSize,
    pub compiler: Compiler,
    pub cache: Cache,
    /// Whether what it makes is kept for the next time.
    pub is_cached: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Compiler {
    Quick,
    Optimising,
    /// Nobody waits for it.
    OptimisingLater,
}

/// What a policy said of itself.
#[derive(Serialize, Deserialize)]
pub struct Described {
    pub manifest: Manifest,
    pub interest: Interest,
    pub triggers: Arc<Triggers>,
    /// Globs. None for all the tools that it judges.
    pub inspected_tools: Option<Vec<String>>,
}

/// As bytes, it is the description in postcard's encoding, and then the native code.
pub(super) struct Artifact {
    pub described: Described,
    pub code: Bytes,
}

/// Why a policy does not load.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub message: String,
    /// The setting at fault, if it is one.
    pub pointer: Option<String>,
    /// It arose once the policy was running, so another compiler would not help.
    pub is_policys_own: bool,
}

impl Fault {
    pub fn new(message: impl ToString) -> Self {
        Self {
            message: visible_line(&cut(&message.to_string(), 2000)).into_owned(),
            pointer: None,
            is_policys_own: false,
        }
    }
}

impl From<wasmtime::Error> for Fault {
    fn from(error: wasmtime::Error) -> Self {
        Self::new(format!("{error:#}"))
    }
}

impl Job {
    /// From the cache, or else from a child, once it has its turn.
    pub async fn artifact(
        &self,
        engine: &Engine,
        program: &Path,
        component: &[u8],
        turns: &Semaphore,
    ) -> Result<Artifact, Fault> {
        let bounds =
            serde_json::json!([self.limits.memory, self.limits.configure_fuel, self.grants]).to_string();
        let name = Cache::name(
            engine,
            ARTIFACT_FORMAT,
            [self.module.as_ref(), self.settings.as_bytes(), bounds.as_bytes()],
        );
        let bytes = match offload::blocking(|| self.cache.read(&name)) {
            Some(bytes) => Bytes::from(bytes),
            None => {
                let _turn = turns.acquire().await;
                let bytes = in_child(program, self, component).await?;
                if self.is_cached {
                    offload::blocking(|| self.cache.write(&name, &bytes));
                }
                bytes.into()
            }
        };
        let (described, code) = postcard::take_from_bytes(&bytes).map_err(Fault::new)?;
        Ok(Artifact { described, code: bytes.slice_ref(code) })
    }

    /// Whether the cache has the module's compiled functions, which make new settings quick to load.
    pub fn has_compiled_before(&self, engine: &Engine) -> bool {
        self.cache.has(&self.cache_name(engine, "functions"))
    }

    /// For what depends on the module and not on its settings.
    pub fn cache_name(&self, engine: &Engine, kind: &str) -> String {
        Cache::name(engine, kind, [self.module.as_ref()])
    }
}

async fn in_child(program: &Path, job: &Job, component: &[u8]) -> Result<Vec<u8>, Fault> {
    match component.get(..8) {
        _ if component.len() > super::MOST_MODULE_BYTES => {
            return Err(Fault::new("the module is larger than 64 MiB"));
        }
        Some(b"\0asm\x01\0\0\0") => {
            return Err(Fault::new(
                "it is a core module, not a component; build it with `callgate policy build`",
            ));
        }
        Some([0, b'a', b's', b'm', ..]) => {}
        _ => return Err(Fault::new("it is not a WebAssembly component")),
    }
    let mut command = tokio::process::Command::new(program);
    command
        .arg0("callgate")
        .arg(super::prepare::COMMAND)
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| Fault::new(format!("cannot start the compiler: {error}")))?;
    let talk = async {
        if let Some(mut input) = child.stdin.take() {
            let job = serde_json::to_vec(job)?;
            for part in [&job, &b"\n"[..], component] {
                input.write_all(part).await?;
            }
        }
        child.wait_with_output().await
    };
    let limit = job.limits.load_timeout;
    let output = tokio::time::timeout(limit.0, talk)
        .await
        .map_err(|_| Fault::new(format!("it did not load within {}", String::from(limit))))?;
    let output = output.map_err(|error| Fault::new(format!("the compiler failed: {error}")))?;
    match output.status.success() {
        true => Ok(output.stdout),
        false => Err(serde_json::from_slice(&output.stdout).unwrap_or_else(|_| {
            Fault::new(format!(
                "the compiler ended with {}: {}",
                output.status,
                String::from_utf8_lossy(&output.stderr).trim()
            ))
        })),
    }
}
