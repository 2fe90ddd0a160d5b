//! Carries MCP between clients and servers. It never changes a record.

pub mod downstream;
pub mod upstream;
