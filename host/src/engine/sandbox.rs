//! The only user of wasmtime. A policy is configured once, in a child process, and snapshotted;
//! every evaluation then gets a fresh instance of that snapshot.

mod cache;
mod code;
mod engine;
mod findings;
mod guest;
mod imports;
mod inert;
mod lane;
pub mod prepare;

use crate::base::budget::{Allowance, Budget};
use crate::base::config::{Capability, PolicyLimits};
use crate::base::offload;
use crate::base::seal::Key;
use cache::Cache;
use callgate_core::digest::Digest;
pub use guest::{Failure, Guest, PolicyScope, Run};
pub use imports::{Protected, Readable, Subject};
use prepare::Job;
pub use prepare::{Described, Fault};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use tokio::sync::Semaphore;

mod wit {
    wasmtime::component::bindgen!({
        path: "../wit",
        world: "inspecting-policy",
        additional_derives: [serde::Serialize, serde::Deserialize],
    });
}

pub const MOST_MODULE_BYTES: usize = 64 << 20;
/// Evaluations that run off the call path at once, of all policies together.
const POOL_THREADS: Allowance = Allowance { total: 16, share: 4 };

pub struct Sandbox {
    engine: wasmtime::Engine,
    cache: Cache,
    /// The `callgate` binary, which prepares policies as a child.
    pub program: PathBuf,
    pool: Arc<Budget>,
    preparing: Semaphore,
}

/// All that a guest is made from.
pub struct Recipe<'a> {
    pub component: &'a [u8],
    pub settings: &'a serde_json::Value,
    pub limits: &'a PolicyLimits,
    pub grants: &'a BTreeSet<Capability>,
}

impl Sandbox {
    pub fn new(program: PathBuf, cache_dir: PathBuf, workspace_key: &Key) -> Result<Self, Fault> {
        Ok(Self {
            engine: engine::serving()?,
            cache: Cache::new(cache_dir, workspace_key.mac("compile cache", b"")),
            program,
            pool: turns(POOL_THREADS),
            preparing: Semaphore::new(2),
        })
    }

    /// The running binary, even if its file has since been replaced.
    pub fn own_program() -> PathBuf {
        let own = PathBuf::from("/proc/self/exe");
        if own.exists() { own } else { std::env::current_exe().unwrap_or_else(|_| "callgate".into()) }
    }

    /// Makes a guest, from the cache if it can, and runs its self-test.
    pub async fn load(&self, recipe: Recipe<'_>) -> Result<Arc<Guest>, Fault> {
        let job = Job {
            settings: recipe.settings.to_string(),
            limits: recipe.limits.clone(),
            grants: recipe.grants.clone(),
            cache: self.cache.clone(),
        };
        let module = offload::blocking(|| Digest::of(recipe.component));
        let bounds =
            serde_json::json!([job.limits.memory, job.limits.configure_fuel, job.grants]).to_string();
        let name = Cache::name(
            &self.engine,
            "snapshot",
            [module.as_ref(), job.settings.as_bytes(), bounds.as_bytes()],
        );
        let artifact = match offload::blocking(|| self.cache.read(&name)) {
            Some(artifact) => artifact,
            None => {
                let _turn = self.preparing.acquire().await;
                let artifact = prepare::in_child(&self.program, &job, recipe.component).await?;
                offload::blocking(|| self.cache.write(&name, &artifact));
                artifact
            }
        };
        let guest = offload::blocking(|| Guest::new(&self.engine, &artifact, job, Arc::clone(&self.pool)))?;
        guest.self_test().await?;
        Ok(guest)
    }
}

fn turns(allowance: Allowance) -> Arc<Budget> {
    Budget::new("turns on the policy threads", "policies.NAME.limits.timeout", allowance)
}
