//! Callgate: a firewall for AI agents' tool calls. `docs/architecture.md` gives the order of these
//! modules, in which each uses only those before it.

pub mod admin;
pub mod app;
pub mod auth;
pub mod cli;
pub mod config;
pub mod control;
pub mod counters;
pub mod egress;
pub mod gateway;
pub mod identity;
pub mod journal;
pub mod listener;
pub mod oauth;
pub mod packs;
pub mod pipeline;
pub mod registry;
pub mod sandbox;
pub mod seal;
pub mod store;
pub mod supervisor;
pub mod telemetry;
pub mod tls;
pub mod traces;
pub mod upstream;
pub mod workspace;
