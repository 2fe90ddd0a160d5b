//! The engine's settings. The child that compiles and the gateway that serves must agree on them.

use crate::base::config::PolicyLimits;
use std::sync::Arc;
use wasmtime::{
    CacheStore, Config, Enabled, Engine, InstanceAllocationStrategy, PoolingAllocationConfig, Result,
};

/// Enough for every evaluation that can run at once, and for each policy to keep warm slots.
const SLOTS: u32 = 256;
const TABLES_EACH: u32 = 4;
/// With pagemap scan, up to this much of the pages that a call wrote is restored in place.
const KEEP_DIRTY: usize = 2 << 20;
/// Without it, this much is copied after each call, which beats the page faults of a new mapping.
const KEEP_COPIED: usize = 1 << 20;

fn common() -> Config {
    let mut config = Config::new();
    config
        .consume_fuel(true)
        .cranelift_nan_canonicalization(true)
        .relaxed_simd_deterministic(true)
        .native_unwind_info(false)
        .generate_address_map(false)
        .memory_guaranteed_dense_image_size(PolicyLimits::MOST_MEMORY.0 as u64);
    config
}

pub fn compiling(functions: Arc<dyn CacheStore>) -> Result<Engine> {
    Engine::new(common().enable_incremental_compilation(functions)?)
}

pub fn serving() -> Result<Engine> {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(SLOTS)
        .total_core_instances(SLOTS * 64)
        .total_memories(SLOTS)
        .total_tables(SLOTS * TABLES_EACH)
        .total_stacks(super::POOL_THREADS.total as u32)
        .max_memories_per_component(1)
        .max_tables_per_module(TABLES_EACH)
        .max_tables_per_component(4 * TABLES_EACH)
        .max_core_instances_per_component(256)
        .max_component_instance_size(8 << 20)
        .max_memory_size(PolicyLimits::MOST_MEMORY.0)
        .max_core_instance_size(8 << 20)
        .table_elements(100_000)
        .max_unused_warm_slots(SLOTS / 2)
        .table_keep_resident(1 << 20)
        .linear_memory_keep_resident(if PoolingAllocationConfig::is_pagemap_scan_available() {
            KEEP_DIRTY
        } else {
            KEEP_COPIED
        })
        .pagemap_scan(Enabled::Auto);
    Engine::new(common().allocation_strategy(InstanceAllocationStrategy::Pooling(pool)))
}
