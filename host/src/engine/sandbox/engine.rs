//! The engines' settings. The child that compiles and the gateway that serves must agree on them.

use super::POOL_THREADS;
use crate::base::config::PolicyLimits;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use tokio::sync::Semaphore;
use wasmtime::{
    CacheStore, Config, Enabled, Engine, InstanceAllocationStrategy, PoolingAllocationConfig, Result,
    Strategy,
};

/// Beside those of the evaluations that can run at once, so that each policy finds its memory still mapped.
const WARM_SLOTS: usize = 48;
/// What one pool may reserve where address space is scarce.
const COMPACT_POOL_BYTES: u64 = 6 << 30;
const TABLES_PER_MODULE: u32 = 4;
const TABLES_EACH: u32 = 4 * TABLES_PER_MODULE;
/// With pagemap scan, up to this much of the pages that a call wrote is restored in place.
const KEEP_DIRTY: usize = 2 << 20;
/// Without it, this much is copied after each call, which beats the page faults of a new mapping.
const KEEP_COPIED: usize = 1 << 20;
/// Quickly compiled code has larger frames.
const QUICK_STACK_BYTES: usize = 3 << 20;

/// The address space of one instance's memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SlotSize(u64);

/// Room for the instances of every policy whose slots have one size.
pub struct Pool {
    pub engine: Engine,
    pub slot_size: SlotSize,
    /// An instance needs one.
    pub slots: Arc<Semaphore>,
}

impl SlotSize {
    /// Every address that a guest can form lies inside, so its code needs no checks.
    pub const ROOMY: Self = Self(4 << 30);

    /// Just enough for a policy's limit. Its code then checks each access.
    pub fn compact(limits: &PolicyLimits) -> Self {
        Self(limits.memory.0.max(PolicyLimits::default().memory.0).next_power_of_two() as u64)
    }
}

fn common(slot_size: SlotSize) -> Config {
    let mut config = Config::new();
    config
        .consume_fuel(true)
        .native_unwind_info(false)
        .generate_address_map(false)
        .memory_reservation(slot_size.0)
        .memory_may_move(false)
        .memory_guaranteed_dense_image_size(PolicyLimits::MOST_MEMORY.0 as u64);
    config
}

fn optimising(slot_size: SlotSize) -> Config {
    let mut config = common(slot_size);
    config.cranelift_nan_canonicalization(true).relaxed_simd_deterministic(true);
    config
}

pub fn compiling(slot_size: SlotSize, functions: Arc<dyn CacheStore>) -> Result<Engine> {
    Engine::new(optimising(slot_size).enable_incremental_compilation(functions)?)
}

/// Compiles in one pass, and serves with no pool. It is only ever given the built-in modules.
pub fn quick(slot_size: SlotSize) -> Result<Engine> {
    let mut config = common(slot_size);
    config
        .strategy(Strategy::Winch)
        .max_wasm_stack(QUICK_STACK_BYTES)
        .async_stack_size(2 * QUICK_STACK_BYTES);
    Engine::new(&config)
}

impl Pool {
    pub fn new(slot_size: SlotSize) -> Result<Self> {
        let workers =
            tokio::runtime::Handle::try_current().map_or(1, |runtime| runtime.metrics().num_workers());
        let slots = match slot_size {
            SlotSize::ROOMY => (workers + POOL_THREADS.total + WARM_SLOTS) as u32,
            SlotSize(bytes) => (COMPACT_POOL_BYTES / bytes) as u32,
        };
        let mut pool = PoolingAllocationConfig::new();
        pool.total_component_instances(slots)
            .total_core_instances(slots * 256)
            .total_memories(slots)
            .total_tables(slots * TABLES_EACH)
            .total_stacks(POOL_THREADS.total as u32)
            .max_memories_per_component(1)
            .max_tables_per_module(TABLES_PER_MODULE)
            .max_tables_per_component(TABLES_EACH)
            .max_core_instances_per_component(256)
            .max_component_instance_size(8 << 20)
            .max_memory_size(PolicyLimits::MOST_MEMORY.0.min(slot_size.0 as usize))
            .max_core_instance_size(8 << 20)
            .table_elements(100_000)
            .max_unused_warm_slots(slots)
            .table_keep_resident(1 << 20)
            .linear_memory_keep_resident(if PoolingAllocationConfig::is_pagemap_scan_available() {
                KEEP_DIRTY
            } else {
                KEEP_COPIED
            })
            .pagemap_scan(Enabled::Auto);
        let engine = Engine::new(
            optimising(slot_size).allocation_strategy(InstanceAllocationStrategy::Pooling(pool)),
        )?;
        Ok(Self { engine, slot_size, slots: Arc::new(Semaphore::new(slots as usize)) })
    }
}
