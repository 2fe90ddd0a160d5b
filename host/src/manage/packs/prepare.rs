//! From a pack and an operator's choices to a policy, and a pack's own tests.

use crate::base::config::{
    Bindings, Capability, Config, ConfigError, PolicyConfig, PolicyLimits, Risk, Source,
};
use crate::base::egress::Egress;
use crate::engine::packs::{self, Pack, PackError, Packed, Signed, overrides, refusal};
use crate::engine::registry::Policy;
use crate::engine::registry::PolicySet;
use crate::engine::sandbox::Sandbox;
use crate::manage::policies::cases::TestFile;
use crate::manage::policies::modules::Draft;
use crate::state::store::PackUse;
use callgate_core::digest::Digest;
use serde_json::{Map, Value};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

const LONGEST_TESTS: Duration = Duration::from_secs(120);
const MOST_FAULTS_SHOWN: usize = 5;

#[derive(Default)]
pub struct Choices {
    pub source: Option<String>,
    pub bind: Bindings,
    pub overrides: Map<String, Value>,
    pub disable: BTreeSet<String>,
    pub accept: BTreeSet<Risk>,
}

impl Choices {
    /// `base` is the policy's own draft, whose settings are the overrides.
    pub fn declared(policy: &PolicyConfig, base: &Draft) -> Self {
        let PolicyConfig { pack: source, bind, disable, accept, .. } = policy.clone();
        Self {
            source,
            bind,
            overrides: base.spec.settings.as_object().cloned().unwrap_or_default(),
            disable,
            accept,
        }
    }

    pub(crate) fn kept(installed: &PackUse) -> Self {
        let PackUse { source, bind, overrides, disable, .. } = installed.clone();
        Self { source, bind, overrides, disable, accept: BTreeSet::new() }
    }
}

/// Fetches a declared pack, and refuses any but the one that the config file pins.
pub async fn fetch_pinned(egress: &Arc<Egress>, policy: &PolicyConfig, config: &Config) -> Packed<Signed> {
    let source = policy.pack.as_deref().unwrap_or_default();
    let signed = packs::fetch(egress, source, &|path| config.source.resolve(path)).await?;
    match Digest::of(&signed.bytes) {
        found if Some(found) == policy.digest => Ok(signed),
        found => Err(refusal(format!("its digest is {found}, which is not the one that `digest` pins"))),
    }
}

/// The policy that a pack makes. Of `base`'s grants it keeps those that the pack wants.
pub fn draft(pack: &Pack, signer: &str, mut base: Draft, choices: &Choices) -> Packed<Draft> {
    let manifest = &pack.manifest;
    let bound: Vec<_> = choices.bind.values().flatten().collect();
    if let Some(twice) = bound.iter().find(|server| bound.iter().filter(|other| other == server).count() > 1)
    {
        return Err(PackError(format!("server {twice} is bound twice")));
    }
    let (settings, orphans) = overrides::apply(&pack.settings, &choices.overrides, &choices.disable);
    pack.schema.iter().try_for_each(|schema| overrides::validate(&settings, schema))?;
    match &pack.component {
        Some(component) => base.set_component(component.clone()),
        None => (base.spec.module, base.component) = (manifest.module.clone(), None),
    }
    base.spec.settings = settings;
    base.spec.grants.retain(|grant| manifest.grants.contains(grant));
    base.spec.pack = Some(PackUse {
        name: manifest.name.clone(),
        publisher: manifest.publisher.clone(),
        version: manifest.version.clone(),
        digest: pack.digest,
        signer: signer.to_owned(),
        source: choices.source.as_deref().map(packs::shown),
        expires_at: manifest.expires.clone(),
        bind: choices.bind.clone(),
        overrides: choices.overrides.clone(),
        disable: choices.disable.clone(),
        orphans,
    });
    let wanted = manifest.grants.clone();
    Ok(Draft { pack_file: Some(Arc::clone(&pack.bytes)), wanted, settings_at: None, module_at: None, ..base })
}

/// Runs the tests on the pack as it was published, and returns how many there are.
/// `settings` is the vendor's own file, if errors should point into it.
pub async fn test(
    sandbox: &Sandbox,
    pack: &Pack,
    limits: &PolicyLimits,
    settings: Option<Source>,
) -> Result<usize, ConfigError> {
    let refused = |cause: String| ConfigError::new(refusal(cause).0);
    let file: TestFile =
        serde_json::from_value(pack.tests.clone()).map_err(|error| refused(format!("its tests: {error}")))?;
    if file.tests.is_empty() {
        return Err(refused("it has no tests".into()));
    }
    let draft = draft_under_test(pack, limits, settings)?;
    let guest = draft.load(sandbox, None).await?;
    if !guest.described.interest.labels.is_empty() && !pack.manifest.grants.contains(&Capability::Redact) {
        return Err(refused("it redacts, but its `grants` do not list \"redact\"".into()));
    }
    let policies =
        PolicySet::from(vec![Policy::new(&pack.manifest.name, 0, false, Arc::new(draft.spec), guest)]);
    let started = Instant::now();
    let mut faults = Vec::new();
    for case in &file.tests {
        let (result, _) = case.run(&policies).await;
        faults.extend(result.faults.first().map(|fault| format!("`{}`: {fault}", result.name)));
        if started.elapsed() > LONGEST_TESTS {
            return Err(refused(format!("its tests take more than {}s", LONGEST_TESTS.as_secs())));
        }
        tokio::task::yield_now().await;
    }
    match faults.len() {
        0 => Ok(file.tests.len()),
        failed => Err(refused(format!(
            "{failed} of its tests fail: {}",
            faults[..failed.min(MOST_FAULTS_SHOWN)].join("; ")
        ))),
    }
}

/// The pack as its vendor wrote it: no overrides, no bindings, and the grants that it asks for.
pub fn draft_under_test(
    pack: &Pack,
    limits: &PolicyLimits,
    settings: Option<Source>,
) -> Result<Draft, ConfigError> {
    let mut base = Draft::named(&pack.manifest.name);
    base.spec.grants = pack.manifest.grants.clone();
    base.spec.limits = limits.clone();
    let mut draft = draft(pack, "", base, &Choices::default()).map_err(|error| ConfigError::new(error.0))?;
    draft.settings_at = settings.map(|source| (source, String::new()));
    Ok(draft)
}
