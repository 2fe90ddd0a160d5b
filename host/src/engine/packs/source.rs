//! Where a pack comes from: a file, an HTTPS URL or an OCI registry. None of them is trusted.

use super::{MOST_BYTES, PackError, Packed, Reference};
use crate::base::config::{Bytes, is_safe_for_secrets};
use crate::base::egress::{Egress, Fetched, Guard, Outbound};
use hyper::Method;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use url::Url;

pub(super) const SIGNATURE_BYTES: usize = 64 << 10;
pub(super) const PATIENCE: Duration = Duration::from_secs(120);
pub(super) const MOST_HOPS: usize = 5;

/// A pack's bytes and the text of its signature, before either is checked.
pub struct Signed {
    pub bytes: Arc<[u8]>,
    pub signature: Option<String>,
}

pub fn is_remote(source: &str) -> bool {
    source.contains("://")
}

/// A source without the login or query that it may have, for people to see.
pub fn shown(source: &str) -> String {
    match crate::base::config::web_url(source) {
        Ok(url) => url.origin().ascii_serialization() + url.path(),
        Err(_) => source.to_owned(),
    }
}

pub fn signature_path(pack: &Path) -> PathBuf {
    pack.with_added_extension("minisig")
}

/// `resolve` completes the path of a file.
pub async fn fetch(
    egress: &Arc<Egress>,
    source: &str,
    resolve: &(dyn Fn(&Path) -> PathBuf + Sync),
) -> Packed<Signed> {
    let (bytes, signature) = if source.starts_with("oci://") {
        source.parse::<Reference>()?.pull(egress).await?
    } else if is_remote(source) {
        let url: Url =
            source.parse().map_err(|error| PackError(format!("the source is not a URL: {error}")))?;
        let mut beside = url.clone();
        beside.set_path(&format!("{}.minisig", url.path()));
        let pack = download(egress, url, MOST_BYTES).await?;
        if !pack.status.is_success() {
            return Err(PackError(format!("{} answered HTTP {}", shown(source), pack.status)));
        }
        let signature = download(egress, beside, SIGNATURE_BYTES).await?;
        (pack.body, signature.status.is_success().then_some(signature.body))
    } else {
        let path = resolve(Path::new(source));
        if path.is_dir() {
            return Err(PackError(format!("{source} is a folder; `callgate pack build` makes a pack of it")));
        }
        if !path.exists() && source.contains(':') {
            return Err(PackError(format!(
                "there is no file {source}; a registry's reference starts with oci://"
            )));
        }
        let beside = Some(signature_path(&path)).filter(|beside| beside.exists());
        (read_file(&path)?, beside.as_deref().map(read_file).transpose()?)
    };
    let signature = signature.map(|text| String::from_utf8_lossy(&text).into_owned());
    Ok(Signed { bytes: bytes.into(), signature })
}

pub fn read_file(path: &Path) -> Packed<Vec<u8>> {
    let mut bytes = Vec::new();
    match std::fs::File::open(path).and_then(|file| file.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes))
    {
        Ok(length) if length <= MOST_BYTES => Ok(bytes),
        Ok(_) => Err(PackError(format!("{} is larger than {}", path.display(), Bytes(MOST_BYTES)))),
        Err(error) => Err(PackError(format!("{}: {error}", path.display()))),
    }
}

/// A GET with no credentials, which may therefore be redirected to another origin.
async fn download(egress: &Arc<Egress>, mut url: Url, limit: usize) -> Packed<Fetched> {
    for _ in 0..=MOST_HOPS {
        let origin = url.origin().ascii_serialization();
        if !is_safe_for_secrets(&url) {
            return Err(PackError(format!(
                "{origin} is refused: a pack comes from a file, https:// or oci://"
            )));
        }
        let fetched =
            egress.fetch(&url, &Guard::Trusted, Outbound::new(Method::GET, ""), limit, PATIENCE).await;
        let fetched = fetched.map_err(|error| PackError(format!("{origin}: {error}")))?;
        match fetched.redirect(&url) {
            Some(next) => url = next,
            None => return Ok(fetched),
        }
    }
    Err(PackError(format!("the download is redirected more than {MOST_HOPS} times")))
}
