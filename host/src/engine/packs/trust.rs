//! Whose packs a workspace takes, and what it has stopped trusting.

use super::signature::{PublicKey, Signature};
use super::{Pack, Packed, Signed, refusal};
use crate::base::config::{Config, Revoked};
use crate::state::store::{PolicySpec, PublisherKey, State};
use callgate_core::Millis;

/// The config file's word and the store's, taken together.
#[derive(Clone, Copy)]
pub struct Trust<'a> {
    pub config: &'a Config,
    pub state: &'a State,
}

pub struct TrustedKey {
    pub key: PublicKey,
    pub record: PublisherKey,
    pub declared: bool,
}

impl Trust<'_> {
    pub fn keys(self) -> Vec<TrustedKey> {
        let declared = self.config.trust.iter().flat_map(|(publisher, trust)| {
            trust.keys.iter().map(|key| PublisherKey {
                publisher: publisher.clone(),
                key: key.clone(),
                packs: trust.packs.clone(),
            })
        });
        let stored = self.state.publishers.values().map(|record| (PublisherKey::clone(record), false));
        let all = declared.map(|record| (record, true)).chain(stored);
        all.filter_map(|(record, declared)| {
            Some(TrustedKey { key: PublicKey::parse(&record.key).ok()?, record, declared })
        })
        .collect()
    }

    /// Checks the signature before it reads a byte of the pack. Returns the pack and its signer's id.
    pub fn admit(self, signed: &Signed, now: Millis) -> Packed<(Pack, String)> {
        super::check_size(&signed.bytes)?;
        let signature = Signature::parse(signed.signature.as_deref())?;
        let signer = signature.signer();
        if self.has_revoked(&signer) {
            return Err(refusal(format!("it is signed by key {signer}, which is revoked")));
        }
        let mut holders = Vec::new();
        let mut mismatch = None;
        for trusted in self.keys().into_iter().filter(|trusted| trusted.key.id() == signer) {
            match trusted.key.verify(&signed.bytes, &signature) {
                Ok(()) => holders.push(trusted.record),
                Err(error) => mismatch = Some(error),
            }
        }
        if holders.is_empty() {
            let unknown =
                format!("it is signed by key {signer}, which is not trusted; see `callgate trust add`");
            return Err(mismatch.unwrap_or_else(|| refusal(unknown)));
        }
        let pack = Pack::read(signed.bytes.clone())?;
        let manifest = &pack.manifest;
        if !holders.iter().any(|key| key.publisher == manifest.publisher && key.packs.matches(&manifest.name))
        {
            return Err(refusal(format!("key {signer} is not trusted to sign {}", manifest.id())));
        }
        if self.has_revoked(&Revoked::digest(pack.digest).0) {
            return Err(refusal(format!("its digest {} is revoked", pack.digest)));
        }
        manifest.check_fit(now).map(|()| (pack, signer))
    }

    /// Why a policy may no longer judge, if it may not.
    pub fn objection(self, spec: &PolicySpec) -> Option<String> {
        let Some(pack) = &spec.pack else {
            let is_refused = self.config.require_signed && !spec.module.starts_with("builtin:");
            return is_refused.then(|| "its module is unsigned, and `require_signed` is set".to_owned());
        };
        let name = format!("{}/{} {}", pack.publisher, pack.name, pack.version);
        match (self.has_revoked(&pack.signer), self.has_revoked(&Revoked::digest(pack.digest).0)) {
            (true, _) => Some(format!("the key that signed {name} is revoked")),
            (_, true) => Some(format!("{name} is revoked")),
            _ => None,
        }
    }

    pub fn has_revoked(self, id: &str) -> bool {
        self.state.revocations.contains_key(id) || self.config.revoked.iter().any(|revoked| revoked.0 == id)
    }
}
