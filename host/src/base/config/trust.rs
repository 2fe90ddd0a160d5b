//! Trusted publishers, and revoked keys and packs.

use callgate_core::digest::Digest;
use callgate_core::globs::Globs;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One `[trust.PUBLISHER]` table.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TrustConfig {
    /// Minisign public keys, each as its one line of Base64.
    pub keys: Vec<String>,
    /// The publisher's packs that these keys may sign. The default is all of them.
    #[serde(default = "Globs::everything")]
    pub packs: Globs,
}

/// A key's id, or a pack's digest as `sha256:DIGEST`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Revoked(pub String);

impl Revoked {
    pub fn digest(digest: Digest) -> Self {
        Self(format!("sha256:{digest}"))
    }
}

impl TryFrom<String> for Revoked {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        // Minisign prints an id without its leading zeros.
        let key = u64::from_str_radix(&text, 16).ok().filter(|_| text.len() >= 10);
        key.map(|id| Self(format!("{id:016X}")))
            .or_else(|| text.parse().ok().map(Self::digest))
            .ok_or("expected a key's id of 16 hex digits, or a pack's digest of 64")
    }
}
