//! Who may come in, and the secrets that the config file names.

pub mod callers;
pub mod keys;
pub mod secrets;
pub mod sessions;
