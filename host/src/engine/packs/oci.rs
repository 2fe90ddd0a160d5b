//! A pack as an OCI artifact: one layer for the pack and one for its signature.

use super::source::{MOST_HOPS, PATIENCE, SIGNATURE_BYTES};
use super::{MOST_BYTES, Pack, PackError, Packed, docker};
use crate::base::config::{is_loopback, is_safe_for_secrets};
use crate::base::egress::{Egress, Fetched, Guard, Outbound};
use bytes::Bytes;
use callgate_core::digest::Digest;
use callgate_core::text::plain;
use hyper::{Method, StatusCode};
use serde_json::{Value, json};
use std::sync::Arc;
use url::Url;

const ARTIFACT: &str = "application/vnd.callgate.pack.v1";
const PACK: &str = "application/vnd.callgate.pack.v1.tar";
const SIGNATURE: &str = "application/vnd.callgate.pack.v1.minisig";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const MANIFEST_BYTES: usize = 4 << 20;

/// `oci://HOST/REPOSITORY`, then `:TAG` or `@sha256:DIGEST`.
#[derive(Clone)]
pub struct Reference {
    host: String,
    repository: String,
    tag: Option<String>,
    /// The repository's place in the registry's API.
    base: Url,
}

struct Session<'a> {
    reference: &'a Reference,
    egress: &'a Arc<Egress>,
    actions: &'static str,
    authorization: Option<String>,
}

impl std::str::FromStr for Reference {
    type Err = PackError;

    fn from_str(text: &str) -> Packed<Self> {
        let malformed = || PackError(format!("expected oci://HOST/REPOSITORY:TAG, not {text}"));
        let (host, rest) = text.trim_start_matches("oci://").split_once('/').ok_or_else(malformed)?;
        let (named, digest) =
            rest.split_once('@').map_or((rest, None), |(named, digest)| (named, Some(digest)));
        let (repository, tag) = named.split_once(':').map_or((named, None), |(name, tag)| (name, Some(tag)));
        let is_word = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-:".contains(c))
        };
        if !repository.split('/').chain(digest.or(tag)).all(is_word)
            || digest.is_some_and(|digest| !digest.starts_with("sha256:"))
        {
            return Err(malformed());
        }
        let api = if host == docker::HUB { "registry-1.docker.io" } else { host };
        let mut base: Url = format!("https://{api}/v2/{repository}/").parse().map_err(|_| malformed())?;
        if is_loopback(&base) {
            base.set_scheme("http").map_err(|()| malformed())?;
        }
        Ok(Self {
            host: host.into(),
            repository: repository.into(),
            tag: digest.or(tag).map(String::from),
            base,
        })
    }
}

impl Reference {
    pub(super) async fn pull(&self, egress: &Arc<Egress>) -> Packed<(Vec<u8>, Option<Vec<u8>>)> {
        let mut session = Session { reference: self, egress, actions: "pull", authorization: None };
        let tag = self.tag.as_deref().unwrap_or("latest");
        let manifest = session.get("manifests", tag, MANIFEST_BYTES).await;
        let manifest = manifest
            .map_err(|error| PackError(format!("cannot pull {}:{tag} from {error}", self.repository)))?;
        let manifest: Value = serde_json::from_slice(&manifest).unwrap_or_default();
        let layer = |kind: &str| {
            let layer = manifest["layers"].as_array()?.iter().find(|layer| layer["mediaType"] == kind)?;
            Some(format!("sha256:{}", layer["digest"].as_str()?.parse::<Digest>().ok()?))
        };
        let pack = layer(PACK).ok_or_else(|| self.failure(format!("{tag} has no layer of type {PACK}")))?;
        let signature = match layer(SIGNATURE) {
            Some(digest) => Some(session.get("blobs", &digest, SIGNATURE_BYTES).await?),
            None => None,
        };
        Ok((session.get("blobs", &pack, MOST_BYTES).await?, signature))
    }

    /// Returns where it now is. With no tag, the pack's version is the tag.
    pub async fn push(&self, egress: &Arc<Egress>, pack: &Pack, signature: &str) -> Packed<String> {
        let mut session = Session { reference: self, egress, actions: "pull,push", authorization: None };
        let file = format!("{}-{}.pack", pack.manifest.name, pack.manifest.version);
        let mut layers = Vec::new();
        for (kind, title, bytes) in
            [(PACK, file.clone(), &*pack.bytes), (SIGNATURE, format!("{file}.minisig"), signature.as_bytes())]
        {
            let mut layer = session.upload(kind, bytes).await?;
            layer["annotations"] = json!({ "org.opencontainers.image.title": title });
            layers.push(layer);
        }
        let config = session.upload("application/vnd.oci.empty.v1+json", b"{}").await?;
        let manifest = json!({
            "schemaVersion": 2, "mediaType": MANIFEST, "artifactType": ARTIFACT, "config": config, "layers": layers,
        });
        let tag = self.tag.clone().unwrap_or_else(|| pack.manifest.version.to_string());
        let url = self.url(&format!("manifests/{tag}"))?;
        self.succeeded(
            session.send(Method::PUT, &url, MANIFEST, manifest.to_string().into(), MANIFEST_BYTES).await?,
        )?;
        Ok(format!("oci://{}/{}:{tag}", self.host, self.repository))
    }

    fn url(&self, path: &str) -> Packed<Url> {
        self.base.join(path).map_err(|error| self.failure(error))
    }

    fn succeeded(&self, fetched: Fetched) -> Packed<Fetched> {
        let said = fetched.json()["errors"][0]["message"].as_str().map(|said| format!(": {said}"));
        match fetched.status {
            status if status.is_success() => Ok(fetched),
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                Err(self.failure(format!("it answered HTTP {status}; run `docker login {}`", self.host)))
            }
            status => Err(self.failure(format!("it answered HTTP {status}{}", said.unwrap_or_default()))),
        }
    }

    fn failure(&self, cause: impl ToString) -> PackError {
        PackError(format!("the registry {}: {}", self.host, plain(cause.to_string(), 300)))
    }
}

impl Session<'_> {
    /// What is named by a digest is checked against it.
    async fn get(&mut self, kind: &str, name: &str, limit: usize) -> Packed<Vec<u8>> {
        let mut url = self.reference.url(&format!("{kind}/{name}"))?;
        let mut fetched = self.send(Method::GET, &url, MANIFEST, Bytes::new(), limit).await?;
        for _ in 0..MOST_HOPS {
            let Some(next) = fetched.redirect(&url).filter(is_safe_for_secrets) else { break };
            url = next;
            fetched = self.send(Method::GET, &url, MANIFEST, Bytes::new(), limit).await?;
        }
        let body = self.reference.succeeded(fetched)?.body;
        match name.strip_prefix("sha256:").is_none_or(|digest| digest.parse().ok() == Some(Digest::of(&body)))
        {
            true => Ok(body),
            false => Err(self.reference.failure(format!("what it sent does not have the digest {name}"))),
        }
    }

    /// Returns the blob's descriptor.
    async fn upload(&mut self, kind: &str, bytes: &[u8]) -> Packed<Value> {
        const OCTETS: &str = "application/octet-stream";
        let reference = self.reference;
        let digest = format!("sha256:{}", Digest::of(bytes));
        let uploads = reference.url("blobs/uploads/")?;
        let opened =
            reference.succeeded(self.send(Method::POST, &uploads, OCTETS, Bytes::new(), 1 << 20).await?)?;
        let mut place =
            opened.location(&uploads).ok_or_else(|| reference.failure("it gave no upload URL"))?;
        place.query_pairs_mut().append_pair("digest", &digest);
        reference.succeeded(
            self.send(Method::PUT, &place, OCTETS, Bytes::copy_from_slice(bytes), 1 << 20).await?,
        )?;
        Ok(json!({ "mediaType": kind, "digest": digest, "size": bytes.len() }))
    }

    /// Logs in when the registry asks. Credentials go to the registry's own origin only.
    async fn send(
        &mut self,
        method: Method,
        url: &Url,
        kind: &str,
        body: Bytes,
        limit: usize,
    ) -> Packed<Fetched> {
        let is_own = url.origin() == self.reference.base.origin();
        let mut has_logged_in = false;
        loop {
            let outbound = Outbound::new(method.clone(), body.clone())
                .with(if method == Method::GET { "accept" } else { "content-type" }, kind)
                .with("content-length", &body.len().to_string());
            let outbound = outbound.maybe("authorization", self.authorization.as_deref().filter(|_| is_own));
            let fetched = self.egress.fetch(url, &Guard::Trusted, outbound, limit, PATIENCE).await;
            let fetched = fetched.map_err(|error| self.reference.failure(error))?;
            if fetched.status != StatusCode::UNAUTHORIZED || !is_own || has_logged_in {
                return Ok(fetched);
            }
            match self.log_in(&fetched).await? {
                Some(authorization) => (self.authorization, has_logged_in) = (Some(authorization), true),
                None => return Ok(fetched),
            }
        }
    }

    async fn log_in(&self, challenge: &Fetched) -> Packed<Option<String>> {
        let reference = self.reference;
        let login = docker::login(&reference.host).await?;
        let Some(mut realm) =
            challenge.challenge("realm").and_then(|realm| realm.parse::<Url>().ok()).filter(|_| {
                challenge
                    .header("www-authenticate")
                    .is_some_and(|text| text.to_lowercase().starts_with("bearer"))
            })
        else {
            return Ok(login.and_then(|login| login.basic()));
        };
        if !is_safe_for_secrets(&realm) {
            return Err(reference.failure("its token service does not use HTTPS"));
        }
        let mut asked = vec![("scope", format!("repository:{}:{}", reference.repository, self.actions))];
        asked.extend(challenge.challenge("service").map(|service| ("service", service)));
        let outbound = match login {
            Some(docker::RegistryLogin::Refresh(token)) => {
                let grant =
                    [("grant_type", "refresh_token"), ("client_id", "callgate"), ("refresh_token", &token)];
                Outbound::form(asked.iter().map(|(name, value)| (*name, value.as_str())).chain(grant))
            }
            login => {
                realm.query_pairs_mut().extend_pairs(asked);
                let basic = login.and_then(|login| login.basic());
                Outbound::new(Method::GET, "").maybe("authorization", basic.as_deref())
            }
        };
        let answer = self.egress.fetch(&realm, &Guard::Trusted, outbound, 1 << 20, PATIENCE).await;
        let answer = reference.succeeded(answer.map_err(|error| reference.failure(error))?)?.json();
        Ok(answer["token"]
            .as_str()
            .or(answer["access_token"].as_str())
            .map(|token| format!("Bearer {token}")))
    }
}
