//! End-to-end tests of the real binary, in one test binary so that it links once.
#![allow(clippy::unwrap_used, clippy::panic, clippy::zombie_processes)]

mod adoption;
mod approvals;
mod authoring;
mod canary;
mod compatibility;
mod config;
#[cfg(target_os = "linux")]
mod confinement;
mod connections;
mod crashes;
mod credentials;
mod crossings;
mod drift;
#[cfg(target_os = "linux")]
mod footprint;
mod fuzz;
mod grants;
mod guardrails;
mod hook;
mod import;
mod in_process;
mod layout;
mod limits;
mod manual;
mod model;
mod notifications;
mod packs;
mod protocol;
mod provenance;
mod record;
mod results;
mod roles;
mod sandbox;
mod skills;
mod store;
mod support;
mod swaps;
mod transport;
mod triggers;
mod verdicts;
mod versions;
