//! What every plane stands on. Nothing here knows of servers, policies or calls.

pub mod budget;
pub mod clock;
pub mod config;
pub mod egress;
pub mod footprint;
pub mod listener;
pub mod log;
pub mod oauth;
pub mod offload;
pub mod schema;
pub mod seal;
pub mod tls;
pub mod traces;
