//! The requests and views of the admin API. Its routes, its OpenAPI document and the command line all use these.

pub mod access;
pub mod activity;
pub mod approvals;
pub mod error;
pub mod logins;
pub mod packs;
pub mod paging;
pub mod policies;
pub mod precondition;
pub mod servers;
pub mod skills;
pub mod trials;
pub mod workspace;
