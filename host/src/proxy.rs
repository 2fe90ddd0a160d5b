//! Carries MCP between clients and servers. It never changes a record.

pub mod code;
pub mod confinement;
pub mod downstream;
pub mod era;
pub mod upstream;
