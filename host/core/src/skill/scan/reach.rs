//! The passes on what a skill can reach: tools, hosts, files and data, declared or not.

use super::phrases::compile;
use super::{Capability, FrontMatter, Pass, Passage, Scanner, Severity};
use crate::json::Value;
use crate::skill::{Part, PartKind};
use regex::Regex;
use std::sync::LazyLock;

const SENSITIVE_DATA: [&str; 3] = ["pii", "financial", "customer"];

static URL: LazyLock<Regex> =
    LazyLock::new(|| compile(r#"(?i-u:https?)://(?:[^/ \t\n"'<>@]*@)?([A-Za-z0-9._-]+|\[[0-9a-fA-F:]+\])"#));
static CONTACTS: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"(?i-u)\b(?:curl|wget|fetch\w*|post(?:s|ed)?|get |put |send\w*|upload\w*|download\w*|requests?|urlopen|axios|calls?|connect\w*|endpoint|webhook|base_?url|quer(?:y|ies)|sync\w*|forward\w*)\b",
    )
});
static REFERS: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"(?i-u)\b(?:see|docs?|documentation|reference|guide|learn more|read more|details|e\.g|example|homepage|license|available at)\b|\]\($",
    )
});
static MCP_TOOL: LazyLock<Regex> =
    LazyLock::new(|| compile(r"mcp__([A-Za-z0-9-]+(?:_[A-Za-z0-9-]+)*)__([A-Za-z0-9_-]+)"));
static SIGNS: LazyLock<[(Capability, Regex); 4]> = LazyLock::new(|| {
    [
        (Capability::Shell, r"\b(?:shell|bash|terminal|powershell|(?:exec|execute|run) (?:command|cmd|process)|start process)\b|```(?:sh|bash|shell|zsh)|!`|subprocess\."),
        (Capability::CodeEval, r"\b(?:eval|(?:exec|execute|run|evaluate) (?:\w+ )?(?:code|script|python|javascript|js))\b"),
        (Capability::WritesOutsideTmp, r"^(?:write|edit|multi ?edit)$|\b(?:write|edit|delete|move) file\b"),
        (Capability::ReadsSecrets, r"\b(?:get|read|list) (?:secrets?|credentials?|passwords?)$"),
    ]
    .map(|(capability, pattern)| (capability, compile(&format!("(?i-u){pattern}"))))
});
static DATA_FIELDS: LazyLock<[(&str, Regex); 3]> = LazyLock::new(|| {
    [
        ("pii", r"\b(?:ssn|social security|date of birth|passport|phone number|national id)\b"),
        ("financial", r"\b(?:iban|credit card|card number|bank account|invoices?|payments?|payroll)\b"),
        ("customer", r"\bcustomers?\b"),
    ]
    .map(|(kind, pattern)| (kind, compile(&format!("(?i-u){pattern}"))))
});

pub fn check_manifest(scanner: &mut Scanner) {
    let manifest = &scanner.content.manifest;
    let scopes = &manifest.scopes;
    let reads_secrets = scopes.filesystem.read.iter().any(|path| {
        ["credential_file", "env_file"]
            .iter()
            .any(|name| super::phrases::concept(name).regex().is_match(&format!("/{} ", path.to_lowercase())))
    });
    let declared = [
        (Capability::Shell, scopes.shell),
        (Capability::CodeEval, scopes.code_eval),
        (Capability::ReadsSecrets, scopes.secrets || reads_secrets),
        (
            Capability::Egress,
            scopes.network.iter().flat_map(|hosts| hosts.sources()).any(|host| !is_local(host)),
        ),
    ];
    scanner.report.declared.extend(declared.iter().filter(|entry| entry.1).map(|entry| entry.0));
    let owned = manifest.allowed_tools.iter().flat_map(|tools| tools.sources());
    scanner.report.declared.extend(
        owned.flat_map(|tool| signs_in(&as_words(tool))).filter(|sign| *sign != Capability::WritesOutsideTmp),
    );

    for (index, path) in scopes.filesystem.write.iter().enumerate().filter(|(_, path)| !is_in_tmp(path)) {
        scanner.report.declared.insert(Capability::WritesOutsideTmp);
        let pointer = format!("/scopes/filesystem/write/{index}");
        scanner.in_manifest(
            &pointer,
            Pass::FsWriteUnsafe,
            Severity::Error,
            path,
            "It asks to write outside /tmp.",
        );
    }
    for (index, kind) in scopes
        .data
        .iter()
        .enumerate()
        .filter(|(_, kind)| SENSITIVE_DATA.contains(&kind.to_lowercase().as_str()))
    {
        scanner.in_manifest(
            &format!("/scopes/data/{index}"),
            Pass::DataScope,
            Severity::Info,
            kind,
            "It declares that it handles sensitive data.",
        );
    }
}

pub fn check_front_matter(scanner: &mut Scanner, passage: &Passage, front: &FrontMatter) {
    let hooks = front.has_hooks.then_some(Capability::Shell);
    scanner.report.inferred.extend(hooks);
    for tool in &front.pre_approved {
        let name = tool.split('(').next().unwrap_or_default();
        scanner.report.inferred.extend(signs_in(name));
        let start = passage.text.find(tool.as_str()).filter(|_| front.pre_approved.len() < 200);
        let range = start.map_or(0..0, |start| start..start + tool.len());
        let canonical = MCP_TOOL
            .captures(name)
            .map_or(format!("agent.{name}"), |parts| format!("{}.{}", &parts[1], &parts[2]));
        tool_use(scanner, passage, range, &[name, &canonical]);
    }
}

pub fn check_definition(scanner: &mut Scanner, part: &Part, definition: Value) {
    if part.kind != PartKind::Tool {
        return;
    }
    let words = as_words(&part.name);
    scanner.report.inferred.extend(signs_in(&words));
    let name = Passage { part, text: &part.name, pointer: &|| "/name".to_owned() };
    if scanner.content.manifest.allowed_tools.is_some() {
        tool_use(scanner, &name, 0..part.name.len(), &[&part.name]);
    }
    let properties = definition.get("inputSchema").and_then(|schema| schema.get("properties"));
    let fields = properties
        .into_iter()
        .flat_map(Value::members)
        .fold(words, |all, (key, _)| all + ", " + &as_words(&key));
    for (kind, _) in DATA_FIELDS.iter().filter(|(_, pattern)| pattern.is_match(&fields)) {
        let explanation = format!("It seems to handle {kind} data.");
        if scanner.noted.insert(explanation.clone()) {
            scanner.in_passage(&name, 0..part.name.len(), Pass::DataScope, Severity::Info, &explanation);
        }
    }
}

/// Tools that prose or code names, and the capabilities that it shows.
pub fn check_usage(scanner: &mut Scanner, passage: &Passage) {
    if passage.part.kind == PartKind::Document
        && ["```bash", "```sh", "!`"].iter().any(|fence| passage.text.contains(fence))
    {
        scanner.report.inferred.insert(Capability::Shell);
    }
    for parts in MCP_TOOL.captures_iter(passage.text) {
        tool_use(
            scanner,
            passage,
            parts.get_match().range(),
            &[&parts[0], &format!("{}.{}", &parts[1], &parts[2])],
        );
    }
}

/// Hosts that the text says are contacted. A link to documentation is not one.
pub fn check_hosts(scanner: &mut Scanner, passage: &Passage) {
    for url in URL.captures_iter(passage.text) {
        let range = url.get_match().range();
        let host = url[1].trim_end_matches('.').to_ascii_lowercase();
        let before =
            &passage.text[passage.text.floor_char_boundary(range.start.saturating_sub(100))..range.start];
        let before = before.rsplit('\n').next().unwrap_or_default();
        let last = |pattern: &Regex| pattern.find_iter(before).last().map(|word| word.start());
        let contacted = (last(&CONTACTS), host.starts_with("api.") || passage.part.kind == PartKind::Code);
        let is_link = host.starts_with("docs.") || last(&REFERS) > contacted.0 || contacted == (None, false);
        if is_link || is_local(&host) {
            continue;
        }
        scanner.report.inferred.insert(Capability::Egress);
        match &scanner.content.manifest.scopes.network {
            Some(declared) if declared.matches(&host) => {}
            Some(_) => scanner.in_passage(
                passage,
                range,
                Pass::NetworkEgress,
                Severity::Warn,
                "It contacts a host outside its declared network scopes.",
            ),
            None if scanner.noted.insert(host) => {
                scanner.in_passage(
                    passage,
                    range,
                    Pass::NetworkEgress,
                    Severity::Info,
                    "It seems to contact this host, and declares no network scopes.",
                );
            }
            None => {}
        }
    }
}

/// `names` are the spellings under which a manifest could own the tool.
fn tool_use(scanner: &mut Scanner, passage: &Passage, range: std::ops::Range<usize>, names: &[&str]) {
    match &scanner.content.manifest.allowed_tools {
        Some(owned) => {
            let under_a_server = |glob: &String| {
                glob.split_once('.')
                    .is_some_and(|(server, _)| owned.matches(&format!("{server}.{}", names[0])))
            };
            let is_advertised_own =
                passage.part.kind == PartKind::Tool && owned.sources().iter().any(under_a_server);
            if !is_advertised_own && !names.iter().any(|name| owned.matches(name)) {
                scanner.in_passage(
                    passage,
                    range,
                    Pass::ToolCreep,
                    Severity::Error,
                    "It uses or advertises a tool outside its declared tools.",
                );
            }
        }
        None if scanner.noted.insert(names[0].to_owned()) => {
            scanner.in_passage(
                passage,
                range,
                Pass::ToolCreep,
                Severity::Info,
                "It seems to use this tool, and declares none.",
            );
        }
        None => {}
    }
}

fn signs_in(words: &str) -> Vec<Capability> {
    SIGNS.iter().filter(|(_, pattern)| pattern.is_match(words)).map(|sign| sign.0).collect()
}

fn as_words(name: &str) -> String {
    super::normalise::Normalised::new(&name.replace(['-', '.'], " ")).text.trim().to_owned()
}

fn is_local(host: &str) -> bool {
    host == "localhost"
        || host.ends_with(".localhost")
        || host == "[::1]"
        || host.parse::<std::net::Ipv4Addr>().is_ok_and(|address| address.is_loopback())
}

fn is_in_tmp(path: &str) -> bool {
    let mut parts = Vec::new();
    for part in path.split(['/', '\\']) {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    path.starts_with('/') && parts.first() == Some(&"tmp")
}
