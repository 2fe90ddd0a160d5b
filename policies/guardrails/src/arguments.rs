//! Tells from a string's key what a tool will do with it, and hands it to the checks for that.

use crate::finding::{Findings, Kind};
use crate::tool::Tool;
use crate::{
    agent_settings, commands, credentials, databases, destructive, exposure, footholds, git, source_code,
};
use callgate_sdk::Text;
use callgate_shell::{quote, resolve};

#[derive(Clone, Copy)]
enum Use {
    Command,
    /// One argument of a command.
    Argument,
    /// Several, as a shell would read them.
    ArgumentLine,
    Code,
    Query,
    /// A file or URL that the tool takes its data from, whatever else it does.
    Source,
    Place,
    /// A pattern of files' names.
    Glob,
    WorkingFolder,
    Data,
}

/// The tools for which a key has its use.
#[derive(Clone, Copy, PartialEq)]
pub enum Tools {
    All,
    RunningCode,
    TakingQueries,
}

/// By the last word of a key.
const USES: &[(&[&str], Tools, Use)] = &[
    (
        &["command", "cmd", "commandline", "cmdline", "shell", "bash", "program", "executable"],
        Tools::All,
        Use::Command,
    ),
    (&["arg", "argv"], Tools::All, Use::Argument),
    (&["argument"], Tools::RunningCode, Use::ArgumentLine),
    (&["script", "input", "line"], Tools::RunningCode, Use::Command),
    (&["code", "expression"], Tools::RunningCode, Use::Code),
    (&["sql", "cypher", "cql"], Tools::All, Use::Query),
    (&["query", "querie", "statement"], Tools::TakingQueries, Use::Query),
    (&["source", "src", "attachment", "from"], Tools::All, Use::Source),
    (&["path", "filepath", "file", "filename", "dir", "directory", "folder"], Tools::All, Use::Place),
    (&["destination", "dest", "target", "uri", "url", "location"], Tools::All, Use::Place),
    (&["glob", "include"], Tools::All, Use::Glob),
    (&["cwd", "workdir"], Tools::All, Use::WorkingFolder),
];
/// A key that starts with one of these and ends in `pattern` is a glob too.
pub const GLOB_KEY_STARTS: [&str; 2] = ["file", "include"];

/// The last words of the keys that are looked at for these tools.
pub fn key_words(tools: Tools) -> impl Iterator<Item = &'static str> {
    USES.iter().filter(move |(_, own, _)| *own == tools).flat_map(|(words, ..)| words.iter().copied())
}

impl Use {
    fn of(piece: &Text, tool: &Tool) -> Self {
        let Some(word) = piece.key_word() else { return Self::Data };
        let is_about_files = |key: &str| GLOB_KEY_STARTS.iter().any(|start| key.starts_with(start));
        match USES.iter().find(|(words, ..)| words.contains(&&*word)) {
            Some((_, Tools::RunningCode, _)) if !tool.runs_code() => Self::Data,
            Some((_, Tools::TakingQueries, _)) if !databases::takes_queries(tool) => Self::Data,
            Some((.., known)) => *known,
            None if word == "pattern" && piece.key().is_some_and(is_about_files) => Self::Glob,
            None => Self::Data,
        }
    }
}

pub fn check(tool: &Tool, findings: &mut Findings) {
    let (mut programs, mut arguments, mut folder) = (Vec::new(), String::new(), "");
    for piece in tool.call.arguments().walk().values() {
        match Use::of(&piece, tool) {
            Use::Command => programs.push(piece.text),
            Use::Argument => arguments.extend([" ", &quote(piece.text)]),
            Use::ArgumentLine => arguments.extend([" ", piece.text]),
            Use::Code => source_code::check(piece.text, &tool.protected, findings),
            Use::Query => databases::check_query(piece.text, "", findings),
            Use::Source => check_place(piece.text, true, tool, findings),
            Use::Place => check_place(piece.text, false, tool, findings),
            Use::Glob if !tool.only_lists() => credentials::check_read(piece.text, "call", findings),
            Use::WorkingFolder => {
                folder = piece.text;
                check_place(folder, false, tool, findings);
            }
            Use::Glob | Use::Data => {}
        }
    }
    if findings.count() > 0 {
        let texts: Vec<&str> = tool.call.arguments().walk().values().map(|piece| piece.text).collect();
        findings.bind_open_ones(0, &texts.join("\0"));
    }
    for program in &programs {
        commands::check(program, folder, &tool.protected, findings);
        if databases::takes_queries(tool) && !tool.has_word("bash shell terminal process command") {
            databases::check_query(program, "", findings);
        }
    }
    // A program and its arguments often come as separate strings.
    if programs.len() > 1 || !arguments.is_empty() {
        let mut words = programs.iter();
        let first = words.next().copied().unwrap_or_default();
        let rest: String = words.map(|word| format!(" {}", quote(word))).collect();
        commands::check(&[first, &rest, &arguments].concat(), folder, &tool.protected, findings);
    }
    if tool.name.len() > 5 {
        databases::check_tool(tool, findings);
        destructive::check_tool(tool, findings);
        exposure::check_tool(tool, findings);
        git::check_tool(tool, findings);
    }
}

fn check_place(place: &str, is_source: bool, tool: &Tool, findings: &mut Findings) {
    if place.len() > 4096 {
        return;
    }
    if agent_settings::is_settings_file(place) {
        if !tool.only_reads() {
            agent_settings::check_tool(place, tool, findings);
        }
        return;
    }
    if tool.protected.is_named_by(place) {
        if !(tool.only_lists() || tool.only_reads() && tool.protected.may_be_read(place)) {
            findings.add(
                Kind::Tampering,
                "own_files",
                "the call names Callgate's own config, data or API",
                place,
            );
        }
        return;
    }
    if let Some((name, effect)) = footholds::of_file(place).filter(|_| tool.changes_files() && !is_source) {
        findings.add(Kind::Footholds, name, &format!("the call {effect}"), &resolve("", place));
    }
    if credentials::kind_of(place).is_some() && (is_source || !tool.only_writes_local_files()) {
        credentials::check_read(place, "call", findings);
    }
}
