//! Callgate's pure decisions. Nothing here does I/O, and time is always an argument.

pub mod activity;
pub mod approval;
pub mod baseline;
pub mod code;
pub mod digest;
pub mod globs;
pub mod json;
pub mod labels;
pub mod mcp;
pub mod provenance;
pub mod skill;
pub mod text;
pub mod triggers;
pub mod verdict;

/// Milliseconds since the Unix epoch.
pub type Millis = u64;
