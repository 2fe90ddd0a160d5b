//! What one connection listed when it was last probed. Drift belongs to connections, since two
//! processes of one server can run different code.

use super::IsolationKey;
use crate::base::offload;
use callgate_core::baseline::{Definition, Definitions, Fingerprint, Lens};
use callgate_core::digest::Digest;
use parking_lot::Mutex;
use std::path::Path;
use std::sync::Arc;
use tokio::time::Instant;

/// Roughly, for a fingerprint.
const SLOWER_THAN_PARSING: usize = 8;

pub struct Listed {
    pub definitions: Arc<Definitions>,
    /// When the connection first listed these.
    pub since: Instant,
    /// The folder that its process runs for.
    pub project: Option<Arc<Path>>,
    digest: Mutex<Option<(Lens, Digest)>>,
}

impl Listed {
    pub fn new(definitions: Arc<Definitions>) -> Self {
        Self { definitions, since: Instant::now(), project: None, digest: Mutex::default() }
    }

    pub(super) fn by_connection(key: &IsolationKey, definitions: Arc<Definitions>) -> Self {
        let project = match key {
            IsolationKey::Project { folder, .. } => Some(Arc::clone(folder)),
            _ => None,
        };
        Self { project, ..Self::new(definitions) }
    }

    pub fn digest(&self, lens: &Lens) -> Digest {
        let known = self
            .digest
            .lock()
            .as_ref()
            .filter(|(seen_through, _)| seen_through == lens)
            .map(|(_, digest)| *digest);
        known.unwrap_or_else(|| {
            let bytes: usize = self
                .definitions
                .tools
                .iter()
                .chain(&self.definitions.prompts)
                .map(|one| one.json.raw().len())
                .sum();
            let digest = offload::if_large(SLOWER_THAN_PARSING * bytes, || {
                Fingerprint::of(&self.definitions, lens).digest
            });
            *self.digest.lock() = Some((lens.clone(), digest));
            digest
        })
    }

    pub(super) fn has_same_text(&self, other: &Definitions) -> bool {
        let is_same = |own: &[Definition], other: &[Definition]| {
            own.iter().map(|one| one.json.raw()).eq(other.iter().map(|one| one.json.raw()))
        };
        let own = &self.definitions;
        own.instructions == other.instructions
            && is_same(&own.tools, &other.tools)
            && is_same(&own.prompts, &other.prompts)
    }
}
