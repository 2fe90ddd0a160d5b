//! Keys, sealing, and files that only their owner may read.

mod mask;

use base64::prelude::*;
pub use mask::{Masker, mask_secrets, summarise};
use ring::{aead, hmac};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

const SALT: usize = 16;
const HEADER: usize = SALT + size_of::<u64>();
pub const MAC: usize = 32;

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system provides randomness");
    bytes
}

/// An unguessable id, such as `hold_3f9a0c...`.
pub fn random_id(prefix: &str) -> String {
    format!("{prefix}_{}", hex::encode(random::<10>()))
}

/// A 256-bit key that seals and authenticates. Each use names a context, which it is bound to.
pub struct Key {
    bytes: [u8; 32],
    mac: hmac::Key,
    /// Each process seals under a subkey of its own, so that a counter is a safe nonce.
    salt: [u8; SALT],
    cipher: aead::LessSafeKey,
    sealed: AtomicU64,
}

#[derive(Debug, thiserror::Error)]
#[error("sealed data does not open under this key")]
pub struct Unsealable;

impl Key {
    pub fn new(bytes: [u8; 32]) -> Self {
        let mac = hmac::Key::new(hmac::HMAC_SHA256, &bytes);
        let salt = random();
        Self { bytes, cipher: subkey(&mac, &salt), mac, salt, sealed: AtomicU64::new(0) }
    }

    pub fn from_hex(text: &str) -> Option<Self> {
        Some(Self::new(hex::decode(text.trim()).ok()?.try_into().ok()?))
    }

    pub fn expose(&self) -> &[u8; 32] {
        &self.bytes
    }

    pub fn seal(&self, context: &str, plain: &[u8]) -> Vec<u8> {
        let mut sealed = Vec::with_capacity(HEADER + plain.len() + aead::MAX_TAG_LEN);
        self.seal_into(context, &mut sealed, |out| out.extend_from_slice(plain));
        sealed
    }

    /// Appends the sealed form of what `write` appends.
    pub fn seal_into(&self, context: &str, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
        let count = self.sealed.fetch_add(1, Ordering::Relaxed).to_le_bytes();
        out.extend_from_slice(&self.salt);
        out.extend_from_slice(&count);
        let start = out.len();
        write(out);
        let tag = self.cipher.seal_in_place_separate_tag(
            nonce(&count),
            aead::Aad::from(context),
            &mut out[start..],
        );
        out.extend_from_slice(tag.expect("the text is far below AES-GCM's limit").as_ref());
    }

    pub fn open(&self, context: &str, sealed: &[u8]) -> Result<Vec<u8>, Unsealable> {
        let (header, body) = sealed.split_at_checked(HEADER).ok_or(Unsealable)?;
        let (salt, count) = header.split_at(SALT);
        let earlier = (salt != self.salt).then(|| subkey(&self.mac, salt));
        let mut plain = body.to_vec();
        let opened = earlier.as_ref().unwrap_or(&self.cipher).open_in_place(
            nonce(count),
            aead::Aad::from(context),
            &mut plain,
        );
        let length = opened.map_err(|_| Unsealable)?.len();
        plain.truncate(length);
        Ok(plain)
    }

    pub fn seal_text(&self, context: &str, plain: &str) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.seal(context, plain.as_bytes()))
    }

    pub fn open_text(&self, context: &str, sealed: &str) -> Result<String, Unsealable> {
        let sealed = BASE64_URL_SAFE_NO_PAD.decode(sealed).map_err(|_| Unsealable)?;
        String::from_utf8(self.open(context, &sealed)?).map_err(|_| Unsealable)
    }

    pub fn mac(&self, context: &str, data: &[u8]) -> [u8; MAC] {
        let mut mac = hmac::Context::with_key(&self.mac);
        [context.as_bytes(), b"\0", data].iter().for_each(|part| mac.update(part));
        mac.sign().as_ref().try_into().expect("HMAC-SHA-256 gives 32 bytes")
    }
}

/// Compares secrets in a time that tells nothing about where they differ.
pub fn same_secret(a: impl AsRef<[u8]>, b: impl AsRef<[u8]>) -> bool {
    callgate_core::digest::Digest::of(a) == callgate_core::digest::Digest::of(b)
}

fn subkey(master: &hmac::Key, salt: &[u8]) -> aead::LessSafeKey {
    let bytes = hmac::sign(master, &[b"\0subkey", salt].concat());
    aead::LessSafeKey::new(
        aead::UnboundKey::new(&aead::AES_256_GCM, bytes.as_ref()).expect("the key is 32 bytes"),
    )
}

fn nonce(count: &[u8]) -> aead::Nonce {
    let mut nonce = [0; aead::NONCE_LEN];
    nonce[..count.len()].copy_from_slice(count);
    aead::Nonce::assume_unique_for_key(nonce)
}

pub fn create_private_folder(path: &Path) -> io::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Replaces a file, whole or not at all, with one of mode 0600.
pub fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    std::fs::File::open(folder)?.sync_all()
}

#[test]
fn sealed_text_opens_only_whole_under_its_key_and_context() {
    let bytes = random();
    let sealed = Key::new(bytes).seal("a", b"secret");
    assert_eq!(Key::new(bytes).open("a", &sealed).unwrap(), b"secret");
    assert!(Key::new(bytes).open("b", &sealed).is_err() && Key::new(random()).open("a", &sealed).is_err());
    for at in 0..sealed.len() {
        let mut altered = sealed.clone();
        altered[at] ^= 1;
        assert!(
            Key::new(bytes).open("a", &altered).is_err() && Key::new(bytes).open("a", &sealed[..at]).is_err()
        );
    }
}
