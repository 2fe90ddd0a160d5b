//! Native code on its way into the engine.
#![expect(unsafe_code, reason = "wasmtime cannot check native code")]

use std::fs::File;
use std::os::fd::AsRawFd;
use wasmtime::component::Component;
use wasmtime::{Engine, Result};

/// What this program's own compiler made: directly, through its child's pipe, or in a cache file
/// whose HMAC was checked on these very bytes.
pub enum Code {
    /// Every copy that is loaded from it shares its pages.
    Sealed(File),
    Copied(Vec<u8>),
}

impl Code {
    pub fn new(bytes: &[u8]) -> Self {
        sealed(bytes).map_or_else(|_| Self::Copied(bytes.to_vec()), Self::Sealed)
    }

    pub fn load(&self, engine: &Engine) -> Result<Component> {
        match self {
            // SAFETY: the compiler made it, and the seals keep it from changing while it is mapped.
            Self::Sealed(file) => unsafe { Component::deserialize_file(engine, path_of(file)) },
            // SAFETY: the compiler made it.
            Self::Copied(bytes) => unsafe { Component::deserialize(engine, bytes) },
        }
    }
}

fn path_of(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

#[cfg(target_os = "linux")]
fn sealed(bytes: &[u8]) -> std::io::Result<File> {
    use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
    let mut file = File::from(memfd_create("policy", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    std::io::Write::write_all(&mut file, bytes)?;
    fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW)?;
    File::open(path_of(&file))
}

#[cfg(not(target_os = "linux"))]
fn sealed(_: &[u8]) -> std::io::Result<File> {
    Err(std::io::ErrorKind::Unsupported.into())
}
