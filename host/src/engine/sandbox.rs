//! The only user of wasmtime. A policy is configured once, in a child process, and snapshotted;
//! every evaluation then gets a fresh instance of that snapshot.

mod cache;
mod code;
mod engine;
mod findings;
mod guest;
mod imports;
mod inert;
mod job;
mod lane;
pub mod prepare;
mod provenance;
mod triggers;

use crate::base::budget::{Allowance, Budget};
use crate::base::config::{Capability, PolicyLimits};
use crate::base::offload;
use crate::base::seal::Key;
use cache::Cache;
use callgate_core::digest::Digest;
use engine::{Pool, SlotSize};
pub use guest::{Failure, Guest, PolicyScope, Run};
pub use imports::{Protected, Readable, Subject};
use job::{Artifact, Compiler, Job};
pub use job::{Described, Fault};
use lane::Lanes;
use parking_lot::Mutex;
use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::sync::Semaphore;
pub use triggers::standing_answers;

mod wit {
    wasmtime::component::bindgen!({
        path: "../wit",
        world: "inspecting-policy",
        additional_derives: [serde::Serialize, serde::Deserialize],
    });
}

mod additions {
    wasmtime::component::bindgen!({ path: "../wit/1.1", world: "additions" });
}

pub const MOST_MODULE_BYTES: usize = 64 << 20;
/// Evaluations that run off the call path at once, of all policies together.
const POOL_THREADS: Allowance = Allowance { total: 16, share: 4 };
/// The start itself comes first. Each failure makes the next wait this much longer.
const OPTIMISE_AFTER: Duration = Duration::from_millis(500);
const OPTIMISE_BACKOFF: u32 = 8;

pub struct Sandbox {
    /// The `callgate` binary, which prepares policies as a child.
    pub program: PathBuf,
    pub first_load: FirstLoad,
    cache: Cache,
    /// None for a size that the address space has no room for.
    pools: Mutex<HashMap<SlotSize, Option<Arc<Pool>>>>,
    threads: Arc<Budget>,
    preparing: Semaphore,
    optimising: Arc<Semaphore>,
}

/// How a built-in module is loaded that the cache has never seen. Optimising it takes seconds.
#[derive(Clone, Copy, PartialEq)]
pub enum FirstLoad {
    Optimised,
    /// For a command that ends soon.
    Quick,
    /// It serves at once, and turns to optimised code when that is ready.
    QuickThenOptimised,
}

/// All that a guest is made from.
pub struct Recipe<'a> {
    pub component: &'a [u8],
    pub is_built_in: bool,
    pub settings: &'a serde_json::Value,
    pub limits: &'a PolicyLimits,
    pub grants: &'a BTreeSet<Capability>,
}

impl Sandbox {
    pub fn new(program: PathBuf, cache_dir: PathBuf, workspace_key: &Key, first_load: FirstLoad) -> Self {
        Self {
            program,
            first_load,
            cache: Cache::new(cache_dir, workspace_key.mac("compile cache", b"")),
            pools: Mutex::default(),
            threads: turns(POOL_THREADS),
            preparing: Semaphore::new(2),
            optimising: Arc::new(Semaphore::new(1)),
        }
    }

    /// The running binary, even if its file has since been replaced.
    pub fn own_program() -> PathBuf {
        let own = PathBuf::from("/proc/self/exe");
        if own.exists() { own } else { std::env::current_exe().unwrap_or_else(|_| "callgate".into()) }
    }

    /// Makes a guest, from the cache if it can, and runs its self-test.
    pub async fn load(&self, recipe: Recipe<'_>) -> Result<Arc<Guest>, Fault> {
        let pool = self.pool_for(recipe.limits)?;
        let job = Job {
            module: offload::blocking(|| Digest::of(recipe.component)),
            is_built_in: recipe.is_built_in,
            settings: recipe.settings.to_string(),
            limits: recipe.limits.clone(),
            grants: recipe.grants.clone(),
            slot_size: pool.slot_size,
            compiler: Compiler::Optimising,
            cache: self.cache.clone(),
            is_cached: true,
        };
        let is_first = recipe.is_built_in && !job.has_compiled_before(&pool.engine);
        if is_first && self.first_load != FirstLoad::Optimised {
            match Box::pin(self.load_quickly(&job, recipe.component, &pool)).await {
                Ok(guest) => return Ok(guest),
                Err(fault) if fault.is_policys_own => return Err(fault),
                // The quick compiler lacks some processors.
                Err(fault) => tracing::debug!("a policy is compiled in full first: {fault}"),
            }
        }
        let artifact = job.artifact(&pool.engine, &self.program, recipe.component, &self.preparing).await?;
        let lanes = offload::blocking(|| Lanes::pooled(&pool, &artifact.code))?;
        Guest::new(artifact.described, lanes, &job, &self.threads).await
    }

    async fn load_quickly(&self, job: &Job, component: &[u8], pool: &Arc<Pool>) -> Result<Arc<Guest>, Fault> {
        let engine = engine::quick(job.slot_size)?;
        let quick =
            Job { compiler: Compiler::Quick, is_cached: self.first_load == FirstLoad::Quick, ..job.clone() };
        let Artifact { described, code } =
            quick.artifact(&engine, &self.program, component, &self.preparing).await?;
        let lanes = offload::blocking(|| Lanes::unpooled(&engine, &code))?;
        let guest = Guest::new(described, lanes, job, &self.threads).await?;
        if self.first_load == FirstLoad::QuickThenOptimised {
            let job = Job { compiler: Compiler::OptimisingLater, ..job.clone() };
            tokio::spawn(self.optimise(Arc::downgrade(&guest), job, component.to_vec(), Arc::clone(pool)));
        }
        Ok(guest)
    }

    fn optimise(
        &self,
        guest: Weak<Guest>,
        job: Job,
        component: Vec<u8>,
        pool: Arc<Pool>,
    ) -> impl Future<Output = ()> + use<> {
        let program = self.program.clone();
        let turns = Arc::clone(&self.optimising);
        async move {
            for wait in std::iter::successors(Some(OPTIMISE_AFTER), |wait| wait.checked_mul(OPTIMISE_BACKOFF))
            {
                tokio::time::sleep(wait).await;
                let _turn = turns.acquire().await;
                if guest.strong_count() == 0 {
                    return;
                }
                let lanes = async {
                    let artifact =
                        job.artifact(&pool.engine, &program, &component, &Semaphore::new(1)).await?;
                    Ok::<_, Fault>(offload::blocking(|| Lanes::pooled(&pool, &artifact.code))?)
                };
                match (lanes.await, guest.upgrade()) {
                    (Ok(lanes), Some(guest)) => {
                        guest.run_on(lanes);
                        return crate::base::footprint::release_freed();
                    }
                    (Err(fault), Some(_)) => {
                        tracing::warn!("a policy keeps its slower code for now: {fault}")
                    }
                    (_, None) => return,
                }
            }
        }
    }

    fn pool_for(&self, limits: &PolicyLimits) -> Result<Arc<Pool>, Fault> {
        let mut pools = self.pools.lock();
        let mut pool_of = |size: SlotSize| {
            let make = || {
                Pool::new(size).inspect_err(|error| tracing::debug!("no pool: {error:#}")).ok().map(Arc::new)
            };
            pools.entry(size).or_insert_with(make).clone()
        };
        pool_of(SlotSize::ROOMY).or_else(|| pool_of(SlotSize::compact(limits))).ok_or_else(|| {
            Fault::new("there is too little address space for policies' memory; allow 16 GiB, as `ulimit -v 16777216` does")
        })
    }
}

fn turns(allowance: Allowance) -> Arc<Budget> {
    Budget::new("turns on the policy threads", "policies.NAME.limits.timeout", allowance)
}
