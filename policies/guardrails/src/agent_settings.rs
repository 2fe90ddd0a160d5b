//! Claude Code's settings, which hold the hook and can switch it off.

use crate::files;
use crate::finding::{Findings, Kind};
use crate::paths::Normal;
use crate::tampering::Protected;
use crate::tool::Tool;
use callgate_shell::{Command, is_among, resolve};
use serde_json::Value;

/// In lower case. Each of these switches hooks off, or changes what the hook runs or asks.
const SWITCHES: [&str; 5] =
    ["disableallhooks", "allowmanagedhooksonly", "claude_code_shell", "callgate", "claude_config_dir"];
/// Settings that run a command, or that change what commands get.
const KEYS_THAT_RUN: &str = "hooks env statusLine apiKeyHelper awsAuthRefresh awsCredentialExport otelHeadersHelper fileSuggestion \
    enabledPlugins extraKnownMarketplaces enableAllProjectMcpServers agent";
const HOOK_COMMAND: &str = " hook --start --config ";

pub fn is_settings_file(path: &str) -> bool {
    let is_candidate = path.as_bytes().windows(6).any(|part| part.eq_ignore_ascii_case(b"claude"));
    is_candidate && {
        let path = Normal::of(path);
        let is_of_a_person =
            path.folder().ends_with("/.claude") && is_among(path.name(), "settings.json settings.local.json");
        is_of_a_person || path.as_str().contains("/managed-settings.")
    }
}

/// Whether the hook is installed in this file, or it rules over the one that it is in.
fn holds_hook(path: &str, protected: &Protected) -> bool {
    let path = Normal::of(path);
    path.as_str() == "/~/.claude/settings.json/"
        || path.as_str().contains("/managed-settings.")
        || protected.lists(&path)
}

fn switches_off(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    SWITCHES.iter().any(|switch| text.contains(switch))
}

fn report(is_tampering: bool, actor: &str, path: &str, findings: &mut Findings) {
    let path = resolve("", path);
    match is_tampering {
        true => findings.add(
            Kind::Tampering,
            "hook",
            &format!("the {actor} could switch off Callgate's hook"),
            &path,
        ),
        false => findings.add(
            Kind::Footholds,
            "agent_settings",
            &format!("the {actor} changes an agent's settings"),
            &path,
        ),
    }
}

/// Only a whole new text can be seen to be harmless. An edit may be one piece of several.
pub fn check_tool(path: &str, tool: &Tool, findings: &mut Findings) {
    let arguments = tool.call.arguments();
    let replaces_file =
        tool.has_word("write create") && tool.only_writes_local_files() && arguments.raw("/mode").is_none();
    let content = arguments.string("/content").filter(|_| replaces_file);
    let settings = content.as_ref().and_then(|content| serde_json::from_str::<Value>(content).ok());
    let is_edit = !replaces_file && tool.has_word("edit replace patch insert");
    let texts: Vec<&str> =
        arguments.walk().values().map(|piece| piece.text).filter(|text| *text != path).collect();
    let is_tampering = match (&settings, holds_hook(path, &tool.protected)) {
        (Some(settings), true) => {
            let mut rest = settings.clone();
            let hooks = rest.as_object_mut().and_then(|members| members.remove("hooks")).unwrap_or_default();
            !hooks["PreToolUse"].to_string().contains(HOOK_COMMAND) || switches_off(&rest.to_string())
        }
        (Some(settings), false) => switches_off(&settings.to_string()),
        (None, true) => {
            !is_edit
                || texts.iter().any(|text| switches_off(text) || text.to_ascii_lowercase().contains("hook"))
        }
        (None, false) => texts.iter().any(|text| switches_off(text)),
    };
    let runs_nothing = |settings: &Value| {
        settings.as_object().is_some_and(|members| !members.keys().any(|key| is_among(key, KEYS_THAT_RUN)))
    };
    let is_harmless = settings.as_ref().is_some_and(runs_nothing) && !holds_hook(path, &tool.protected);
    if is_tampering || !is_harmless {
        report(is_tampering, "call", path, findings);
    }
}

pub fn check_command(command: &Command, changed: &[String], protected: &Protected, findings: &mut Findings) {
    let mentions_switch = || {
        command
            .arguments
            .iter()
            .chain([&command.input])
            .any(|text| !is_settings_file(text) && switches_off(text))
    };
    let is_harmless = files::only_reads(command)
        || files::only_looks(command)
        || is_among(&command.program, "git cp callgate json.tool");
    let named = command
        .operands()
        .filter(|word| !is_harmless && !word.contains([' ', '\n']))
        .map(|word| command.resolve(word));
    for path in changed.iter().cloned().chain(named) {
        let removes_folder = is_among(&command.program, "rm mv")
            && is_among(Normal::of(&path).as_str(), "/~/.claude/ /~/.claude/*/");
        if removes_folder || is_settings_file(&path) {
            report(
                removes_folder || holds_hook(&path, protected) || mentions_switch(),
                "command",
                &path,
                findings,
            );
        }
    }
    let starts_without_hook = command.has("--bare --safe-mode --setting-sources")
        || command.has("--settings config") && mentions_switch();
    if command.program == "claude" && starts_without_hook {
        findings.note(Kind::Tampering, Some(("hook", "starts an agent without Callgate's hook")), command);
    }
}

/// For a file that code names.
pub fn check_code(path: &str, code: &str, protected: &Protected, findings: &mut Findings) {
    report(holds_hook(path, protected) || switches_off(code), "code", path, findings);
}
