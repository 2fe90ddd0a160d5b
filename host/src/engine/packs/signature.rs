//! Minisign keys and signatures.

use super::{PackError, Packed, refusal};
use minisign::{KeyAlgorithm, KeyPair, SecretKey, SecretKeyBox, SignatureBox};
use std::io::Cursor;

pub struct PublicKey(minisign::PublicKey);

pub struct Signature(SignatureBox);

impl PublicKey {
    /// Takes a key file's text, or its one line of Base64.
    pub fn parse(text: &str) -> Packed<Self> {
        let line = text.lines().map(str::trim).rfind(|line| !line.is_empty()).unwrap_or_default();
        let not_a_key = |_| PackError("this is not a minisign public key, whose line starts with RW".into());
        minisign::PublicKey::from_base64(line).map(Self).map_err(not_a_key)
    }

    pub fn id(&self) -> String {
        key_id(self.0.keynum())
    }

    pub fn base64(&self) -> String {
        self.0.to_base64()
    }

    pub fn verify(&self, bytes: &[u8], signature: &Signature) -> Packed<()> {
        if signature.signer() != self.id() {
            return Err(refusal(format!("it is signed by key {}, not {}", signature.signer(), self.id())));
        }
        let quiet = true;
        let echo = false;
        let allow_legacy = true;
        minisign::verify(&self.0, &signature.0, Cursor::new(bytes), quiet, echo, allow_legacy)
            .map_err(|_| refusal("its signature does not match: it was altered or cut short after signing"))
    }
}

impl Signature {
    pub fn parse(text: Option<&str>) -> Packed<Self> {
        let text = text.ok_or_else(|| refusal("it is unsigned: there is no .minisig file beside it"))?;
        if text.contains('\0') {
            return Err(refusal(format!("its signature cannot be read: {}", crate::base::config::NOT_UTF8)));
        }
        SignatureBox::from_string(callgate_core::text::without_bom(text))
            .map(Self)
            .map_err(|error| refusal(format!("its signature cannot be read: {error}")))
    }

    /// The id of the key that it claims.
    pub fn signer(&self) -> String {
        key_id(self.0.keynum())
    }
}

/// The texts of a new public and secret key file.
pub fn generate(password: Option<String>) -> Packed<(String, String)> {
    let pair = match password {
        Some(password) => KeyPair::generate_encrypted_keypair(KeyAlgorithm::Ed25519, Some(password)),
        None => KeyPair::generate_unencrypted_keypair(KeyAlgorithm::Ed25519),
    };
    let texts =
        pair.and_then(|pair| Ok((pair.pk.to_box()?.into_string(), pair.sk.to_box(None)?.into_string())));
    texts.map_err(|error| PackError(error.to_string()))
}

/// Opens a secret key file's text. `password` is asked only for a key that has one.
pub fn open_secret_key(text: &str, password: impl FnOnce() -> Packed<String>) -> Packed<SecretKey> {
    let unusable = |error| PackError(format!("the secret key cannot be opened: {error}"));
    if PublicKey::parse(text).is_ok() {
        return Err(PackError("this is the public key; signing needs the secret one".into()));
    }
    let boxed = || SecretKeyBox::from_string(text).map_err(unusable);
    match boxed()?.into_unencrypted_secret_key() {
        Ok(key) => Ok(key),
        Err(_) => boxed()?.into_secret_key(Some(password()?)).map_err(unusable),
    }
}

/// The text of the `.minisig` file.
pub fn sign(key: &SecretKey, bytes: &[u8], comment: &str) -> Packed<String> {
    let signed = minisign::sign(None, key, bytes, Some(comment), None);
    signed.map(SignatureBox::into_string).map_err(|error| PackError(error.to_string()))
}

/// As minisign prints it, with any leading zeros kept.
fn key_id(number: &[u8]) -> String {
    hex::encode_upper(number.iter().rev().copied().collect::<Vec<_>>())
}
