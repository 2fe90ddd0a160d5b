//! Callgate: a firewall for AI agents' tool calls. `docs/architecture.md` draws these planes, each of
//! which uses only those below it.

pub mod admin;
pub mod api;
pub mod app;
pub mod base;
pub mod cli;
pub mod engine;
pub mod manage;
pub mod proxy;
pub mod runtime;
pub mod state;
