//! `callgate scan`: the scanner, offline.

use super::output::{self, BOLD, name_of, paint, state};
use super::{Global, Outcome};
use crate::base::config::Source;
use crate::manage::skills::folders;
use anyhow::bail;
use callgate_core::baseline::Definitions;
use callgate_core::json::{Document, Kind, Value};
use callgate_core::skill::scan::{Finding, Pass, Severity, scan};
use callgate_core::skill::{Assessment, Content, Manifest, Mode, Part, PartKind};
use rayon::prelude::*;
use serde::Serialize;
use serde_json::json;
use std::path::{Path, PathBuf};

/// Any of these makes a file a manifest.
const MANIFEST_KEYS: [&str; 5] = ["allowed_tools", "scopes", "skill_md", "kind", "source"];

#[derive(clap::Args)]
pub struct Scan {
    /// tools/list results, manifests, lock files, SKILL.md files, or folders of them
    #[arg(required = true)]
    paths: Vec<PathBuf>,
    /// Print SARIF 2.1.0, for code scanning
    #[arg(long, conflicts_with = "json")]
    sarif: bool,
    /// Also show what is only information
    #[arg(long, short)]
    verbose: bool,
}

#[derive(Serialize)]
struct Scanned {
    path: String,
    mode: Mode,
    #[serde(flatten)]
    assessment: Assessment,
    /// The folder that its findings' file names are relative to.
    #[serde(skip)]
    folder: Option<PathBuf>,
}

impl Scan {
    pub fn run(self, global: &Global) -> Outcome {
        let mut inputs = Vec::new();
        for path in &self.paths {
            if path.is_dir() {
                let installed = folders::installed(path);
                let others = folders::discover(path).1.into_iter().filter(|file| !installed.contains(file));
                inputs.extend(installed.iter().map(|found| (found.clone(), true)));
                inputs.extend(others.map(|found| (found, false)));
            } else if path.exists() {
                inputs.push((path.clone(), true));
            } else {
                bail!("{} does not exist", path.display());
            }
        }
        let results: Vec<Scanned> =
            inputs.par_iter().filter_map(|(path, is_named)| scan_path(path, *is_named)).collect();
        if results.is_empty() {
            bail!("there is no tool list, manifest or SKILL.md there");
        }
        let held = results.iter().filter(|result| result.mode > Mode::Allow).count();
        if self.sarif {
            output::json_of(&sarif(&results))?;
        } else if global.json {
            results.iter().try_for_each(output::json_of)?;
        } else {
            for result in results
                .iter()
                .filter(|result| self.verbose || result.mode > Mode::Allow || results.len() == 1)
            {
                say!("{}  {}", paint(BOLD, &result.path), state(&name_of(result.mode)));
                super::skill::print_assessment(
                    &result.assessment,
                    if self.verbose { Severity::Info } else { Severity::Warn },
                );
            }
            say!("{} scanned, {held} would be held.", results.len());
        }
        Ok(held == 0)
    }
}

/// `None` for a file that was only come across, and is plainly something else.
fn scan_path(path: &Path, is_named: bool) -> Option<Scanned> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let extension = path.extension().map(|extension| extension.to_string_lossy().to_ascii_lowercase());
    let mut shown = path.to_owned();
    let mut folder = None;
    let content = match extension.as_deref() {
        _ if path.is_dir() => {
            shown = Some(path.join("SKILL.md")).filter(|file| file.exists()).unwrap_or(shown);
            folders::read(folder.insert(path.to_owned()))
        }
        Some("md") if is_named => {
            let part = crate::base::config::Source::read(path)
                .map(|file| Part::of_file("SKILL.md", file.text.into()));
            part.map_or_else(
                |error| Content::unreadable(&name, error),
                |part| Content { parts: vec![part], ..Content::default() },
            )
        }
        Some("json" | "yaml" | "yml" | "toml") => read_data(path, is_named)?,
        _ if is_named || name == "callgate.lock" => read_data(path, true)?,
        _ => return None,
    };
    let assessment = Assessment::of(scan(&content), |_| false);
    Some(Scanned { path: shown.display().to_string(), mode: assessment.mode(), assessment, folder })
}

fn read_data(path: &Path, is_named: bool) -> Option<Content> {
    let unreadable = |cause: String| {
        Some(Content::unreadable(&path.file_name().unwrap_or_default().to_string_lossy(), cause))
    };
    let source = match Source::read(path) {
        Ok(source) => source,
        Err(error) => return unreadable(error.summary),
    };
    let as_json = Document::parse(&source.text).or_else(|_| match source.parse::<serde_json::Value>() {
        Ok(value) => Document::parse(value.to_string()).map_err(|error| error.to_string()),
        Err(error) => Err(error.summary),
    });
    let document = match as_json {
        Ok(document) => document,
        Err(cause) if is_named || ["tools", "scopes"].iter().any(|word| source.text.contains(word)) => {
            return unreadable(cause);
        }
        Err(_) => return None,
    };
    let root = document.root().get("result").unwrap_or(document.root());
    let has_lists = |object: Value| {
        ["tools", "prompts"].iter().any(|key| object.get(key).is_some_and(|list| list.kind() == Kind::Array))
    };
    let declares = |keys: &[&str]| keys.iter().any(|key| root.get(key).is_some());
    let lists: Vec<Value> = match root.get("servers") {
        _ if declares(&MANIFEST_KEYS[..3]) || is_named && declares(&MANIFEST_KEYS) => Vec::new(),
        Some(servers) => {
            servers.members().map(|(_, server)| server).filter(|server| has_lists(*server)).collect()
        }
        None => Vec::from_iter(has_lists(root).then_some(root)),
    };
    let mut content =
        Content::of_server(&Definitions::empty(callgate_core::mcp::Revision::LEGACY), Manifest::default());
    if is_named && root.kind() == Kind::Array {
        let wrapped =
            Document::parse(format!("{{\"tools\":{}}}", root.raw())).map_err(|error| error.to_string());
        let read =
            wrapped.and_then(|wrapped| Definitions::read(wrapped.root()).map_err(|error| error.to_string()));
        return read.map_or_else(unreadable, |definitions| {
            Some(Content::of_server(&definitions, Manifest::default()))
        });
    }
    if lists.is_empty() {
        return (is_named || declares(&MANIFEST_KEYS[..3])).then(|| folders::read_manifest(path).1);
    }
    for list in lists {
        match Definitions::read(list) {
            Ok(definitions) => {
                content.parts.extend(Content::of_server(&definitions, Manifest::default()).parts)
            }
            Err(error) => return unreadable(error.to_string()),
        }
    }
    Some(content)
}

fn sarif(results: &[Scanned]) -> serde_json::Value {
    let text = |text: String| json!({ "text": text });
    let rule = |pass: Pass| {
        let about = || text(format!("Callgate's {} pass", pass.name()));
        json!({ "id": pass.name(), "shortDescription": about(), "fullDescription": about(), "help": about() })
    };
    let result = |scanned: &Scanned, finding: &Finding| {
        let in_folder = scanned
            .folder
            .as_ref()
            .map(|folder| folder.join(&finding.place.name))
            .filter(|file| file.is_file());
        let file = in_folder.unwrap_or_else(|| scanned.path.clone().into());
        let line = match finding.place.part {
            PartKind::Tool | PartKind::Prompt => {
                line_of(&file, &callgate_core::json::quote(&finding.place.name))
            }
            PartKind::Instructions => line_of(&file, "instructions"),
            _ => finding.place.line,
        };
        let relative = std::env::current_dir()
            .ok()
            .and_then(|here| Some(file.strip_prefix(here).ok()?.to_owned()))
            .unwrap_or(file);
        let uri = relative
            .to_string_lossy()
            .trim_start_matches("./")
            .split('/')
            .map(encode)
            .collect::<Vec<_>>()
            .join("/");
        // SARIF readers turn `[text](target)` into a link.
        let message = format!("{} In {}: {}", finding.explanation, finding.place, finding.text)
            .replace('\\', "\\\\")
            .replace('[', "\\[")
            .replace(']', "\\]");
        let level = match finding.severity {
            Severity::Info => "note",
            Severity::Warn => "warning",
            Severity::Error => "error",
        };
        json!({
            "ruleId": finding.pass.name(),
            "level": level,
            "message": text(message),
            "locations": [{ "physicalLocation": { "artifactLocation": { "uri": uri }, "region": { "startLine": line } } }],
            "partialFingerprints": { "callgateFinding/v1": finding.id },
        })
    };
    let all: Vec<_> = results
        .iter()
        .flat_map(|scanned| scanned.assessment.findings.iter().map(move |finding| result(scanned, finding)))
        .collect();
    let driver =
        json!({ "name": "callgate", "version": env!("CARGO_PKG_VERSION"), "rules": Pass::ALL.map(rule) });
    json!({ "$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [{ "tool": { "driver": driver }, "results": all }] })
}

fn encode(part: &str) -> String {
    const KEPT: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
    percent_encoding::utf8_percent_encode(part, KEPT).to_string()
}

fn line_of(file: &Path, needle: &str) -> usize {
    std::fs::read_to_string(file)
        .ok()
        .and_then(|text| text.lines().position(|line| line.contains(needle)))
        .map_or(1, |index| index + 1)
}
