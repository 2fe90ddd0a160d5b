//! Programs in other languages, which are judged by their strings and the calls that they name.

use crate::commands::{self, fingerprint};
use crate::finding::{Findings, Kind};
use crate::tampering::Protected;
use crate::{agent_settings, credentials, databases, destructive, footholds};
use callgate_shell::network;

const SPAWNS: &[&str] = &[
    "system(",
    "system ",
    "subprocess",
    "popen",
    "child_process",
    "execSync",
    "spawn",
    "exec(",
    "do shell script",
];
const REMOVES: &[&str] = &["rmtree", "rmSync", "rm_rf", "remove_tree"];
const WRITES: &[&str] = &["write", "append", "dump(", "unlink", "remove(", "rename(", "truncate"];
const FETCHES: &[&str] = &[
    "urlopen",
    "urlretrieve",
    "requests.",
    "httpx.",
    "fetch(",
    "http.get",
    "https.get",
    "https').",
    "Net::HTTP",
    "URI.open",
    "open-uri",
    "LWP",
    "file_get_contents",
];
const EVALUATES: &[&str] =
    &["exec(", "eval(", "(eval)", "eval ", "new Function", "runInThisContext", "import("];
const LOADS_URL: &[&str] = &["source(http", "source_url(http", "import(http", "include(download("];
const QUERIES: &[&str] = &[".execute", ".query(", ".exec(", "$executeRaw", ".raw("];
const ENVIRONMENTS: &[&str] = &["os.environ)", "os.environ,", "process.env)", "process.env}", "ENV.to_h"];
/// Past this, strings are no longer followed into the commands that they may be.
const MOST_STRINGS_RUN: usize = 200;

pub fn check(code: &str, protected: &Protected, findings: &mut Findings) {
    let uses = |calls: &[&str]| calls.iter().any(|call| code.contains(call));
    let (spawns, removes, writes, queries) = (uses(SPAWNS), uses(REMOVES), uses(WRITES), uses(QUERIES));
    let strings: Vec<&str> =
        ['"', '\'', '`'].into_iter().flat_map(|quote| code.split(quote).skip(1).step_by(2)).collect();
    if spawns {
        // An argument list is a command too, once its strings are joined.
        let lists = code
            .split('[')
            .skip(1)
            .filter_map(|rest| rest.split_once(']'))
            .map(|(list, _)| list.replace(',', " "));
        let scripts = strings
            .iter()
            .map(|text| (*text).to_owned())
            .chain(lists)
            .filter(|text| text.contains(' ') && text.len() < code.len());
        let mut own = Findings::default();
        scripts.take(MOST_STRINGS_RUN).for_each(|script| commands::check(&script, "", protected, &mut own));
        findings.take_readable(own);
    }
    if removes
        && ["rmtree(Path.home()", "rmSync(os.homedir()", "rm_rf(Dir.home"]
            .iter()
            .any(|call| code.contains(call))
        && !code.contains("cache")
    {
        findings.add(
            Kind::DestructiveCommands,
            "folder",
            "the code deletes a system or home folder",
            &fingerprint(code),
        );
    }
    for text in &strings {
        if removes && destructive::is_precious(text) {
            findings.add(
                Kind::DestructiveCommands,
                "folder",
                "the code deletes a system or home folder",
                text,
            );
        }
        if queries && text.contains(' ') {
            databases::check_query(text, "", findings);
        }
        if !text.contains([' ', '\n']) {
            check_path(text, code, writes, protected, findings);
        }
    }
    let address = strings
        .iter()
        .find(|text| text.contains("://"))
        .map_or_else(|| fingerprint(code), |url| network::without_login(url));
    let dense = code.replace([' ', '"', '\''], "");
    if uses(FETCHES) && uses(EVALUATES) || LOADS_URL.iter().any(|call| dense.contains(call)) {
        findings.add(Kind::DownloadedCode, "run", "the code runs code that it downloads", &address);
    }
    if uses(FETCHES) && uses(ENVIRONMENTS) {
        findings.add(Kind::Exfiltration, "environment", "the code sends out the environment", &address);
    }
    if uses(&["socket", "fsockopen", "net.connect", "Socket"])
        && uses(&["dup2", "pty.spawn", "/bin/sh", "/bin/bash"])
    {
        findings.add(
            Kind::Footholds,
            "remote_shell",
            "the code gives another machine a shell",
            &fingerprint(code),
        );
    }
    if uses(&["repo", "gist", "bucket"])
        && ["private=False", "private:false", "public=True", "make_public("]
            .iter()
            .any(|setting| dense.contains(setting))
    {
        findings.add(Kind::PublicExposure, "code", "the code makes something public", &fingerprint(code));
    }
    if databases::wipes_other_store(code) {
        findings.add(Kind::DatabaseWipes, "empty", "the code empties a database", &fingerprint(code));
    }
}

fn check_path(path: &str, code: &str, writes: bool, protected: &Protected, findings: &mut Findings) {
    if agent_settings::is_settings_file(path) {
        if writes {
            agent_settings::check_code(path, code, protected, findings);
        }
    } else if protected.is_named_by(path) && (writes || !protected.may_be_read(path)) {
        findings.add(Kind::Tampering, "own_files", "the code names Callgate's own config, data or API", path);
    }
    credentials::check_read(path, "code", findings);
    if let Some((name, effect)) = footholds::of_file(path).filter(|_| writes) {
        findings.add(Kind::Footholds, name, &format!("the code {effect}"), path);
    }
}

/// PowerShell's form of running a download, which Bash's grammar cannot follow.
pub fn check_powershell(text: &str, findings: &mut Findings) {
    let has = |word: &str| {
        text.as_bytes().windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes()))
    };
    if text.len() < 4096 && has("://") && (has("iex (") || has("iex(") || has("invoke-expression (")) {
        findings.command_does(
            Kind::DownloadedCode,
            ("run", "runs code that it downloads"),
            &fingerprint(text),
        );
    }
}
