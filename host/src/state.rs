//! All that outlives a call: records, events, counters, and who holds which key.

pub mod auth;
pub mod counters;
pub mod identity;
pub mod journal;
pub mod provenance;
pub mod store;
pub mod workspace;
