//! Loads policies with no gateway: those of the config, or one that is being written.

use super::Global;
use super::output::safe;
use crate::base::config::{Capability, Config, PolicyConfig, PolicyMode, Source};
use crate::base::egress::Egress;
use crate::engine::packs::Pack;
use crate::engine::packs::trust::Trust;
use crate::engine::registry::Policy;
use crate::engine::registry::PolicySet;
use crate::engine::sandbox::FirstLoad;
use crate::engine::sandbox::{Fault, Sandbox};
use crate::manage::packs::prepare;
use crate::manage::policies::cases::TestFile;
use crate::manage::policies::modules::{DEFAULTS, Draft};
use anyhow::{Result, bail};
use callgate_core::globs::Globs;
use etcetera::BaseStrategy;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Which policy an author means.
#[derive(clap::Args, Default)]
pub(super) struct Choice {
    /// builtin:NAME or a .wasm file [default: the pack or policy.wasm here, or else the config's policies]
    #[arg(long)]
    pub module: Option<String>,
    /// A .yaml, .toml or .json file; alone, it is rules for builtin:rules [default: settings.yaml beside the module]
    #[arg(long, value_name = "FILE")]
    pub settings: Option<PathBuf>,
    /// The rules of a folder that was named, for when nothing else is.
    #[arg(skip)]
    pub rules_in_folder: Option<PathBuf>,
}

/// Loaded policies, and the drafts that say where their settings stand.
pub struct Workbench {
    pub policies: PolicySet,
    drafts: Vec<Draft>,
    /// In words, as in "the pack in FOLDER".
    pub origin: String,
}

impl Workbench {
    pub async fn of_config(config: &Config) -> Result<Self> {
        let mut drafts = Vec::new();
        let mut candidates = Vec::new();
        for (name, policy) in config.policies.iter().filter(|(_, policy)| policy.enabled) {
            let mut draft = Draft::declared(name, policy, config)?;
            if policy.pack.is_some() {
                let fault = |error| config.source.fault(&format!("/policies/{name}/pack"), error);
                draft = Self::declared_pack(policy, draft, config).await.map_err(fault)?;
            }
            candidates
                .extend(draft.candidate(name, policy, config)?.map(|candidate| (name.clone(), candidate)));
            drafts.push((name.clone(), draft));
        }
        if !candidates.is_empty() {
            Self::load(config, candidates).await?;
        }
        let defaults = DEFAULTS.into_iter().filter(|name| !config.policies.contains_key(*name));
        drafts.extend(defaults.map(|name| (name.to_owned(), Draft::named(name))));
        drafts.sort_by(|a, b| a.0.cmp(&b.0));
        Self::load(config, drafts).await
    }

    /// The pinned digest vouches for the bytes. A key that only the store trusts is for the gateway to check.
    async fn declared_pack(policy: &PolicyConfig, base: Draft, config: &Config) -> Result<Draft> {
        let egress = Egress::new(config.ca_file.as_deref())?;
        let signed = prepare::fetch_pinned(&egress, policy, config).await?;
        let pack = Pack::read(Arc::clone(&signed.bytes))?;
        if config.trust.contains_key(&pack.manifest.publisher) {
            Trust { config, state: &Default::default() }.admit(&signed, crate::base::clock::now())?;
        }
        let choices = prepare::Choices::declared(policy, &base);
        Ok(prepare::draft(&pack, "", base, &choices)?)
    }

    pub(super) async fn chosen(
        global: &Global,
        choice: &Choice,
        tests: Option<(&Source, &TestFile)>,
    ) -> Result<Self> {
        let config = global.load()?;
        let folder = tests.map_or(Path::new("."), |(source, _)| source.folder());
        let beside = |name: &str| Some(folder.join(name)).filter(|file| file.exists());
        let mut draft = Draft::named("rules");
        let (written_module, written_settings) =
            tests.map_or((None, None), |(_, file)| (file.module.as_deref(), file.settings.as_ref()));
        let built =
            beside("policy.wasm").filter(|_| written_module.is_none()).map(|file| file.display().to_string());
        if choice.module.is_none()
            && built.is_none()
            && written_module.is_none()
            && super::scaffold::is_policy_folder(folder)
        {
            bail!("there is no policy.wasm yet; run `callgate policy build`");
        }
        let is_unchosen = choice.module.is_none()
            && choice.settings.is_none()
            && written_module.is_none()
            && written_settings.is_none();
        if is_unchosen && beside("pack.toml").is_some() {
            return Self::of_pack(&config, folder).await;
        }
        if let Some((source, _)) = tests {
            draft.take_from(
                source,
                "",
                written_module.filter(|_| choice.module.is_none()),
                written_settings,
            )?;
        }
        let module = choice.module.clone().or(built);
        if let Some(module) = &module {
            draft.set_module(module, &Path::to_path_buf)?;
            draft.module_at = None;
        }
        let beside_module = module
            .as_ref()
            .map(|module| Path::new(module).with_file_name("settings.yaml"))
            .filter(|file| file.exists() && written_settings.is_none());
        let settings = choice
            .settings
            .clone()
            .or(beside_module)
            .or(choice.rules_in_folder.clone().filter(|_| is_unchosen));
        match &settings {
            Some(file) => draft.set_settings(Source::read(file)?)?,
            None if module.is_none() && written_module.is_none() && written_settings.is_none() => {
                return Self::of_config(&config).await;
            }
            None => {}
        }
        // An author tries a policy with all that an operator could grant it.
        draft.spec.grants = [Capability::State, Capability::Results, Capability::Provenance].into();
        draft.spec.mode = PolicyMode::Enforce;
        let module = module.as_deref().or(written_module).unwrap_or("builtin:rules");
        let origin = match settings {
            Some(file) => format!("{module} with {}", file.display()),
            None if written_settings.is_some() => format!("{module} with the test file's settings"),
            None => module.to_owned(),
        };
        Ok(Self { origin, ..Self::load(&config, vec![(String::new(), draft)]).await? })
    }

    /// The pack as it would be built, with the grants that it asks for and no others.
    async fn of_pack(config: &Config, folder: &Path) -> Result<Self> {
        let built = crate::engine::packs::folder::build(folder)?;
        let draft = prepare::draft_under_test(&built.pack, &Default::default(), built.settings)?;
        let manifest = &built.pack.manifest;
        let origin = format!("the pack {} {} in {}", manifest.id(), manifest.version, folder.display());
        Ok(Self { origin, ..Self::load(config, vec![(manifest.name.clone(), draft)]).await? })
    }

    /// A policy with no name gets the one that it gives itself.
    async fn load(config: &Config, drafts: Vec<(String, Draft)>) -> Result<Self> {
        let sandbox = sandbox(config, FirstLoad::Quick)?;
        let guests =
            futures_util::future::try_join_all(drafts.iter().map(|(_, draft)| draft.load(&sandbox, None)))
                .await?;
        let policy = |((name, draft), guest): (&(String, Draft), Arc<crate::engine::sandbox::Guest>)| {
            let name = if name.is_empty() { safe(&guest.described.manifest.name) } else { name.clone() };
            Policy::new(&name, 0, false, Arc::new(draft.spec.clone()), guest)
        };
        Ok(Self {
            policies: drafts.iter().zip(guests).map(policy).collect::<Vec<_>>().into(),
            drafts: drafts.into_iter().map(|(_, draft)| draft).collect(),
            origin: format!("the policies of {}", config.source.path.display()),
        })
    }

    /// The same policies, on the code that a gateway settles on.
    pub async fn optimised(&self, config: &Config) -> Result<PolicySet> {
        let sandbox = sandbox(config, FirstLoad::Optimised)?;
        let mut policies = Vec::new();
        for (policy, draft) in self.policies.iter().zip(&self.drafts) {
            let guest = match policy.guest.is_optimised() {
                true => Arc::clone(&policy.guest),
                false => draft.load(&sandbox, None).await?,
            };
            policies.push(Policy::new(&policy.name, 0, false, Arc::clone(&policy.spec), guest));
        }
        Ok(policies.into())
    }

    /// The policies' own warnings, and one for each rule that matches none of `tools`, if any are known.
    pub fn warnings(&self, tools: &[String]) -> Vec<String> {
        let mut warnings = Vec::new();
        for (policy, draft) in self.policies.iter().zip(&self.drafts) {
            let interest = &policy.guest.described.interest;
            let own = interest.warnings.iter().map(|warning| Fault {
                pointer: Some(warning.pointer.clone()),
                ..Fault::new(&warning.message)
            });
            warnings.extend(own.map(|warning| draft.explain(&warning).summary));
            for cover in interest.rules.iter().filter(|cover| {
                !tools.is_empty()
                    && policy.spec.pack.is_none()
                    && !cover.tools.starts_with("agent.")
                    && !cover.tools.contains('/')
            }) {
                if Globs::try_from(vec![cover.tools.clone()])
                    .is_ok_and(|glob| !tools.iter().any(|tool| glob.matches(tool)))
                {
                    let hint =
                        if cover.tools.contains("__") { "; rules use names like server.tool" } else { "" };
                    warnings.push(format!(
                        "policy {}, `{}`: `{}` matches no known tool{hint}",
                        policy.name, cover.rule, cover.tools
                    ));
                }
            }
        }
        warnings
    }
}

/// The gateway's own cache where its key is at hand, so that what was checked starts at once.
pub fn sandbox(config: &Config, first_load: FirstLoad) -> Result<Sandbox> {
    let has_key = crate::state::workspace::existing_key(&config.data_dir)?.is_some();
    let own = etcetera::choose_base_strategy()?.cache_dir().join("callgate/policies");
    let (key_folder, cache) =
        if has_key { (&config.data_dir, config.cache_dir()) } else { (&own, own.clone()) };
    Ok(Sandbox::new(Sandbox::own_program(), cache, &crate::state::workspace::key(key_folder)?, first_load))
}
