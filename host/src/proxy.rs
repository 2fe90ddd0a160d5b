//! Carries MCP between clients and servers. It never changes a record.

pub mod downstream;
pub mod era;
pub mod upstream;
