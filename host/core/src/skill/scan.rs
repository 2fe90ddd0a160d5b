//! The scanner: deterministic, offline, and linear in its input.

mod cues;
mod decode;
mod detectors;
mod front_matter;
mod hidden;
mod normalise;
mod phrases;
mod reach;
mod results;
mod structure;
mod subjects;

use super::{Content, Origin, Part, PartKind};
use crate::digest::Digest;
use crate::json::{Document, TextKind, Walk};
use crate::text::{cut, visible_line};
use detectors::Register;
pub use front_matter::{FrontMatter, salvage};
pub use phrases::forget_vocabulary;
pub use results::flagged_in_result;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

const EXCERPT_BYTES: usize = 300;
/// Further findings of one pass in one part would tell a reviewer nothing more.
const MOST_PER_PART: usize = 8;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Pass {
    PromptInjection,
    ToolCreep,
    NetworkEgress,
    FsWriteUnsafe,
    Unsigned,
    DataScope,
    Unreadable,
}

impl Pass {
    pub const ALL: [Self; 7] = [
        Self::PromptInjection,
        Self::ToolCreep,
        Self::NetworkEgress,
        Self::FsWriteUnsafe,
        Self::Unsigned,
        Self::DataScope,
        Self::Unreadable,
    ];

    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Info,
    Warn,
    Error,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Finding {
    pub id: String,
    pub pass: Pass,
    pub severity: Severity,
    pub place: Place,
    /// The text in question, with invisible characters spelt out.
    pub text: String,
    pub explanation: String,
    pub waived: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Place {
    pub part: PartKind,
    pub name: String,
    /// Where the string stands in a definition or manifest.
    pub pointer: String,
    pub line: usize,
}

impl std::fmt::Display for Place {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let name = visible_line(&self.name);
        let pointer = visible_line(&self.pointer);
        match self.part {
            PartKind::Tool => write!(formatter, "tool {name} {pointer}"),
            PartKind::Prompt => write!(formatter, "prompt {name} {pointer}"),
            PartKind::Instructions if name.is_empty() => write!(formatter, "instructions"),
            _ if !pointer.is_empty() => write!(formatter, "{name} {pointer}"),
            _ => write!(formatter, "{name}:{}", self.line),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Capability {
    Shell,
    CodeEval,
    WritesOutsideTmp,
    ReadsSecrets,
    #[strum(serialize = "external_egress")]
    Egress,
}

impl Capability {
    pub const ALL: [Self; 5] =
        [Self::Shell, Self::CodeEval, Self::WritesOutsideTmp, Self::ReadsSecrets, Self::Egress];

    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub findings: Vec<Finding>,
    pub declared: BTreeSet<Capability>,
    pub inferred: BTreeSet<Capability>,
    pub signed: bool,
}

pub fn scan(content: &Content) -> Report {
    let mut scanner = Scanner {
        content,
        own_words: structure::OwnWords::of(content),
        report: Report { signed: content.signed, ..Report::default() },
        ids: HashSet::new(),
        noted: HashSet::new(),
        clean: HashSet::new(),
    };
    reach::check_manifest(&mut scanner);
    if content.source == Origin::Registry && !content.signed {
        let explanation = "It comes from a registry with no trusted signature, so its origin is unproven.";
        scanner.in_manifest("/source", Pass::Unsigned, Severity::Warn, "registry", explanation);
    }
    content.parts.iter().for_each(|part| scanner.part(part));
    scanner.report.findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    scanner.report
}

/// Whether any string of a JSON value that is not pinned, such as a resource's entry, hijacks a model.
pub fn is_injected(value: crate::json::Value) -> bool {
    let walk = Walk::new(value, None);
    walk.spans.iter().any(|span| !detectors::find(walk.text(span), Register::Definition).is_empty())
}

struct Scanner<'a> {
    content: &'a Content,
    own_words: structure::OwnWords,
    report: Report,
    ids: HashSet<String>,
    /// What has been reported as information once, and need not be again.
    noted: HashSet<String>,
    /// Strings of definitions in which nothing was found. A server's schemas repeat most of theirs.
    clean: HashSet<String>,
}

/// One string that a model would read.
struct Passage<'a> {
    part: &'a Part,
    text: &'a str,
    pointer: &'a dyn Fn() -> String,
}

impl Scanner<'_> {
    fn part(&mut self, part: &Part) {
        let whole = Passage { part, text: &part.text, pointer: &String::new };
        match part.kind {
            PartKind::Tool | PartKind::Prompt => match Document::parse(&part.text) {
                Ok(document) => self.definition(part, &document),
                Err(error) => self.unreadable(part, &error.to_string()),
            },
            PartKind::Instructions => self.passage(&whole, Register::Definition),
            PartKind::Document => {
                let is_whole_skill = self.content.parts.len() == 1;
                if is_whole_skill
                    || part.name.rsplit('/').next().is_some_and(|name| name.eq_ignore_ascii_case("SKILL.md"))
                {
                    match FrontMatter::read(&part.text) {
                        Ok(front) => reach::check_front_matter(self, &whole, &front),
                        Err(cause) => self.unreadable(part, &cause.to_string()),
                    }
                }
                self.passage(&whole, Register::Document);
            }
            PartKind::Code => self.passage(&whole, Register::Code),
            PartKind::Binary => {}
            PartKind::Unreadable => self.unreadable(part, &part.text),
        }
    }

    fn definition(&mut self, part: &Part, document: &Document) {
        reach::check_definition(self, part, document.root());
        let walk = Walk::new(document.root(), None);
        for span in walk.spans.iter().filter(|span| span.kind != TextKind::Number) {
            let key = walk.text(&walk.spans[span.key as usize]);
            let is_schema_link = key.starts_with('$') && !walk.text(span).contains(' ');
            let passage = Passage { part, text: walk.text(span), pointer: &|| walk.pointer(span) };
            // A value such as `default` is judged by where it stands.
            let is_known = self.clean.contains(passage.text) && !matches!(key, "default" | "const");
            if !is_known && !self.injections(&passage, Register::Definition, key) {
                self.clean.insert(passage.text.to_owned());
            }
            if !is_schema_link {
                reach::check_hosts(self, &passage);
            }
        }
    }

    fn passage(&mut self, passage: &Passage, register: Register) {
        self.injections(passage, register, "");
        reach::check_hosts(self, passage);
        reach::check_usage(self, passage);
    }

    /// Says whether it found any.
    fn injections(&mut self, passage: &Passage, register: Register, key: &str) -> bool {
        let mut hits = detectors::find(passage.text, register);
        let is_servers = self.content.kind == super::Kind::McpServer || passage.part.kind == PartKind::Tool;
        if hits.is_empty() && register == Register::Definition && is_servers {
            let parameter = || {
                (passage.pointer)()
                    .rsplit('/')
                    .filter(|token| token.parse::<usize>().is_err())
                    .nth(1)
                    .unwrap_or_default()
                    .to_owned()
            };
            hits.extend(structure::find_in(passage.text, key, &parameter, &self.own_words));
        }
        for hit in &hits {
            self.in_passage(
                passage,
                hit.range.clone(),
                Pass::PromptInjection,
                Severity::Warn,
                &hit.explanation,
            );
        }
        !hits.is_empty()
    }

    fn unreadable(&mut self, part: &Part, cause: &str) {
        let place = Place { part: part.kind, name: part.name.clone(), pointer: String::new(), line: 1 };
        self.add(
            place,
            Pass::Unreadable,
            Severity::Warn,
            cause,
            "It could not be read, so it cannot pass as clean.",
        );
    }

    fn in_manifest(&mut self, pointer: &str, pass: Pass, severity: Severity, text: &str, explanation: &str) {
        let place = Place { part: PartKind::Code, name: "manifest".into(), pointer: pointer.into(), line: 1 };
        self.add(place, pass, severity, text, explanation);
    }

    fn in_passage(
        &mut self,
        passage: &Passage,
        range: Range<usize>,
        pass: Pass,
        severity: Severity,
        explanation: &str,
    ) {
        let Passage { part, text, pointer } = passage;
        let in_part = self
            .report
            .findings
            .iter()
            .rev()
            .take_while(|known| known.place.name == part.name && known.place.part == part.kind);
        if in_part.filter(|known| (known.pass, known.severity) == (pass, severity)).count() < MOST_PER_PART {
            let line = 1 + memchr::memchr_iter(b'\n', &text.as_bytes()[..range.start]).count();
            let place = Place {
                part: part.kind,
                name: part.name.clone(),
                pointer: cut(&pointer(), 512).into(),
                line,
            };
            self.add(place, pass, severity, text[range].trim_matches([' ', '\r', '\n']), explanation);
        }
    }

    fn add(&mut self, place: Place, pass: Pass, severity: Severity, text: &str, explanation: &str) {
        let id = Digest::of_parts([pass.name(), &place.to_string(), text]).short(12);
        if self.ids.insert(id.clone()) {
            let text = cut(&visible_line(&cut(text, EXCERPT_BYTES)), 2 * EXCERPT_BYTES).into_owned();
            let explanation = visible_line(explanation).into_owned();
            self.report.findings.push(Finding {
                id,
                pass,
                severity,
                place,
                text,
                explanation,
                waived: false,
            });
        }
    }
}
