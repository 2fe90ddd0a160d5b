//! The one TLS set-up that every connection uses.

use crate::base::config::{ConfigError, Source};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("{}", .0.summary)]
    Unreadable(#[from] ConfigError),
    #[error("{0}: it holds no PEM certificate")]
    NoCertificate(PathBuf),
    #[error("{0}: {1}")]
    NotPem(PathBuf, rustls::pki_types::pem::Error),
    #[error("{0}: {1}")]
    Unusable(PathBuf, rustls::Error),
}

/// Certificates to trust beside the system's.
pub struct Roots(Vec<CertificateDer<'static>>);

impl Roots {
    pub fn read<'a>(files: impl IntoIterator<Item = &'a Path>) -> Result<Self, TlsError> {
        Ok(Self(files.into_iter().map(certificates).collect::<Result<Vec<_>, _>>()?.concat()))
    }

    /// Slow, since it reads the system's roots.
    pub fn client(&self) -> rustls::ClientConfig {
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(
            rustls_native_certs::load_native_certs().certs.into_iter().chain(self.0.clone()),
        );
        let builder = rustls::ClientConfig::builder_with_provider(provider());
        let builder =
            builder.with_safe_default_protocol_versions().expect("ring supports the default versions");
        builder.with_root_certificates(roots).with_no_client_auth()
    }
}

pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let pem = Source::read(path)?.text;
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(none) if none.is_empty() => Err(TlsError::NoCertificate(path.to_owned())),
        read => read.map_err(|error| TlsError::NotPem(path.to_owned(), error)),
    }
}

pub fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, TlsError> {
    let pem = Source::read(path)?.text;
    PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|error| TlsError::NotPem(path.to_owned(), error))
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds with only a C compiler and in seconds"
)]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
