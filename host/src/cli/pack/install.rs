//! `callgate pack install`, `update` and `list`. The pack is fetched here, with the operator's own
//! registry login, and verified by the gateway.

use crate::api::packs::{PackEdit, PackReport};
use crate::api::paging::Page;
use crate::api::policies::PolicyView;
use crate::base::config::{Capability, PolicyMode, Risk, Source};
use crate::cli::api::{Api, segment};
use crate::cli::output::{self, BOLD, DIM, YELLOW, paint, safe};
use crate::cli::{Global, Outcome};
use crate::engine::packs::{self, Pack};
use crate::state::store::{PackUse, PolicySpec};
use anyhow::{Context, Result, bail};
use base64::prelude::*;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(clap::Args)]
pub struct Install {
    /// A file, an https:// URL or an oci:// reference
    source: String,
    /// The policy's name [default: the pack's]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    choices: Choices,
}

#[derive(clap::Args)]
pub struct Update {
    /// The policy's name
    name: String,
    /// [default: where it came from, unless only its overrides change]
    source: Option<String>,
    /// Bring back a rule that was disabled; repeatable
    #[arg(long, value_name = "LABEL")]
    enable: Vec<String>,
    #[command(flatten)]
    choices: Choices,
}

#[derive(clap::Args)]
struct Choices {
    /// Which of your servers an expected one stands for; repeatable [default: as suggested]
    #[arg(long, value_name = "EXPECTED=SERVER,...", value_parser = binding)]
    bind: Vec<(String, Vec<String>)>,
    /// Something that the pack may do; repeatable
    #[arg(long = "grant", value_enum)]
    grants: Vec<Capability>,
    /// A file of overrides of the pack's settings
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// Leave out the rule with this label; repeatable
    #[arg(long, value_name = "LABEL")]
    disable: Vec<String>,
    /// Record what it would do, with no effect on calls. An enforcing version goes on meanwhile
    #[arg(long)]
    shadow: bool,
    /// Go on despite this; repeatable
    #[arg(long, value_enum)]
    accept: Vec<Risk>,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

fn binding(text: &str) -> Result<(String, Vec<String>), &'static str> {
    let (expected, servers) = text.split_once('=').ok_or("write it as github=gh-prod")?;
    Ok((expected.to_owned(), servers.split(',').filter(|name| !name.is_empty()).map(String::from).collect()))
}

impl Install {
    pub async fn run(self, global: &Global) -> Outcome {
        let api = Api::connect(global)?;
        let (mut edit, signed) = upload(global, &self.source).await?;
        // The gateway checks the signature first, so its word on a damaged file is the better one.
        let own_name = Pack::read(signed.bytes).map_or("pack".to_owned(), |pack| pack.manifest.name);
        let name = self.name.unwrap_or(own_name);
        let current = api.find::<PolicyView>(&format!("policies/{}", segment(&name))).await?;
        if current.as_ref().and_then(|policy| policy.spec.as_ref()).is_some_and(|spec| spec.pack.is_some()) {
            bail!("{name} is installed already; run `callgate pack update {name} {}`", self.source);
        }
        self.choices.add_to(&mut edit, None)?;
        let version = current.as_ref().map(|policy| &*policy.version);
        decide(api.based_on(version).for_a_person()?, &name, edit, self.choices.yes).await
    }
}

impl Update {
    pub async fn run(self, global: &Global) -> Outcome {
        let api = Api::connect(global)?;
        let (current, grants, version) = installed(&api, &self.name).await?;
        let Choices { bind, settings, disable, .. } = &self.choices;
        let adjusts =
            !(bind.is_empty() && disable.is_empty() && self.enable.is_empty()) || settings.is_some();
        let mut edit = match self.source.as_ref().or(current.source.as_ref().filter(|_| !adjusts)) {
            Some(source) => upload(global, source).await?.0,
            None => PackEdit::default(),
        };
        edit.grants = Some(grants.into_iter().collect());
        self.choices.add_to(&mut edit, Some(current))?;
        for label in &self.enable {
            if !edit.disable.get_or_insert_default().remove(label) {
                bail!("the rule `{label}` is not disabled");
            }
        }
        decide(api.based_on(Some(&version)).for_a_person()?, &self.name, edit, self.choices.yes).await
    }
}

impl Choices {
    fn add_to(&self, edit: &mut PackEdit, current: Option<PackUse>) -> Result<()> {
        let (mut bind, mut disable) =
            current.map(|current| (current.bind, current.disable)).unwrap_or_default();
        bind.extend(self.bind.iter().cloned());
        disable.extend(self.disable.iter().cloned());
        edit.bind = Some(bind);
        edit.disable = Some(disable);
        edit.grants.get_or_insert_default().extend(&self.grants);
        edit.settings = self.settings.as_deref().map(|file| Source::read(file)?.parse()).transpose()?;
        edit.mode = self.shadow.then_some(PolicyMode::Shadow);
        edit.accept.extend(&self.accept);
        Ok(())
    }
}

#[derive(serde::Serialize)]
struct InstalledPack {
    #[serde(flatten)]
    pack: PackUse,
    policy: String,
    mode: PolicyMode,
    grants: std::collections::BTreeSet<Capability>,
    distrusted: Option<String>,
}

pub async fn list(global: &Global) -> Outcome {
    let api = Api::connect(global)?;
    let row = |policy: PolicyView| {
        let spec = Arc::unwrap_or_clone(policy.spec?);
        Some(InstalledPack {
            pack: spec.pack?,
            policy: policy.name,
            mode: spec.mode,
            grants: spec.grants,
            distrusted: policy.distrusted,
        })
    };
    let rows: Vec<_> = api.list("policies").await?.items()?.into_iter().filter_map(row).collect();
    let fields = ["policy", "publisher", "name", "version", "mode", "signer", "grants", "distrusted"];
    match global.json {
        true => output::json_of(&Page { items: rows, next: None })?,
        false => output::table(&rows, &fields, "No pack is installed."),
    }
    Ok(true)
}

async fn installed(api: &Api, name: &str) -> Result<(PackUse, Vec<Capability>, String)> {
    let policy: PolicyView = api.get(&format!("policies/{}", segment(name))).await?.read()?;
    let of_pack = |spec: Arc<PolicySpec>| {
        Some((spec.pack.clone()?, spec.grants.iter().copied().collect(), policy.version))
    };
    policy.spec.and_then(of_pack).context(format!("policy {name} is not a pack"))
}

async fn upload(global: &Global, source: &str) -> Result<(PackEdit, packs::Signed)> {
    let signed = super::fetch(global, source).await?;
    let source = match packs::is_remote(source) {
        true => source.to_owned(),
        false => std::path::absolute(source)?.display().to_string(),
    };
    let pack = Some(BASE64_STANDARD.encode(&signed.bytes));
    let signature = signed.signature.clone();
    Ok((PackEdit { pack, signature, source: Some(source), ..PackEdit::default() }, signed))
}

/// Shows what would happen and, on a yes, does exactly that.
async fn decide(api: &Api, name: &str, mut edit: PackEdit, yes: bool) -> Outcome {
    let path = format!("packs/{}", segment(name));
    let preview =
        async |edit: &PackEdit| api.post(&format!("{path}/preview"), edit).await?.read::<PackReport>();
    let mut report = preview(&edit).await?;
    let bind = edit.bind.get_or_insert_default();
    let suggested: Vec<_> = (report.fit.servers.iter())
        .filter(|(expected, fit)| {
            report.replaces.is_none() && !fit.suggested.is_empty() && !bind.contains_key(*expected)
        })
        .map(|(expected, fit)| (expected.clone(), fit.suggested.clone()))
        .collect();
    if !suggested.is_empty() {
        bind.extend(suggested);
        report = preview(&edit).await?;
    }
    if !api.prints_json {
        print_report(&report);
    }
    if !report.obstacles.is_empty() {
        bail!("nothing was changed: {}", report.obstacles.join("; "));
    }
    if report.changes.is_empty() && report.tests_passed == 0 && report.orphans.is_empty() && !api.prints_json
    {
        say!("It is up to date.");
        return Ok(true);
    }
    if !yes && !output::confirm("Go ahead?").context("pass --yes to go ahead without a question")? {
        say!("Nothing was changed.");
        return Ok(false);
    }
    let next = format!("See `callgate policy report {name}`, then `callgate policy enforce {name}`.");
    api.print(&api.put(&path, &edit).await?, |policy: PolicyView| {
        let done = match policy.spec.map(|spec| spec.mode) {
            _ if report.as_candidate => {
                format!("The update runs in shadow, and {name} goes on enforcing. {next}")
            }
            Some(PolicyMode::Shadow) => format!("{name} runs in shadow. {next}"),
            _ => format!("{name} is enforcing."),
        };
        say!("{}", safe(done));
    })
}

fn print_report(report: &PackReport) {
    let PackReport { manifest, fit, .. } = report;
    let replaces = report
        .replaces
        .as_ref()
        .filter(|_| report.tests_passed > 0)
        .map_or(String::new(), |version| format!(", in place of {version}"));
    say!("{}{}", paint(BOLD, format!("{} {}", manifest.id(), manifest.version)), safe(replaces));
    say!("{}", paint(DIM, format!("  signed by {}, digest sha256:{}", report.signer, report.digest)));
    if report.tests_passed > 0 {
        say!("  its {} tests pass", report.tests_passed);
    }
    let grants: Vec<_> = manifest.grants.iter().map(|grant| grant.name()).collect();
    say!("  grants wanted: {}", if grants.is_empty() { "none".to_owned() } else { grants.join(", ") });
    report.changes.iter().for_each(|change| say!("  {}", safe(change)));
    say!("  its rules cover {} of {} live tools", fit.covered_tools, fit.live_tools);
    for (expected, server) in &fit.servers {
        let bound = match server.bound.is_empty() {
            true => "is not bound".to_owned(),
            false => format!("= {} ({} tools)", server.bound.join(", "), server.covered_tools),
        };
        let hint = server.suggested.first().map_or(String::new(), |_| {
            format!(
                "; perhaps --bind {expected}={}",
                [&server.bound[..], &server.suggested].concat().join(",")
            )
        });
        say!("    {}", safe(format!("{expected} {bound}{hint}")));
    }
    report
        .orphans
        .iter()
        .for_each(|orphan| say!("  {} {}", paint(YELLOW, "orphaned override:"), safe(orphan)));
}
