//! Judges what crosses the gateway, in either direction. It speaks to no client and no server.

pub mod packs;
pub mod pipeline;
pub mod registry;
pub mod sandbox;
