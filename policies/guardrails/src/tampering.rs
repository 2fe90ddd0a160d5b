//! Calls that reach for Callgate's own files, process or deciding commands.

use crate::finding::{Findings, Kind};
use crate::paths::{Normal, glob_matches, has_wildcard};
use crate::{agent_settings, files};
use callgate_sdk::Call;
use callgate_shell::{Command, is_among};
use std::cell::OnceCell;

const OWN_NAMES: [&str; 8] = [
    "callgate.toml/",
    "callgate.lock/",
    "callgate-data/",
    ".config/callgate/",
    ".local/share/callgate/",
    "etc/callgate/",
    "var/lib/callgate/",
    "api/workspace/firewall/",
];
/// Subcommands that only look.
const HARMLESS: &str =
    "status check scan help list show diff events verify test eval bench build new report replay tools";

pub struct Protected<'a> {
    call: &'a Call<'a>,
    places: OnceCell<Vec<Normal>>,
}

impl<'a> Protected<'a> {
    pub fn new(call: &'a Call<'a>) -> Self {
        Self { call, places: OnceCell::new() }
    }

    fn places(&self) -> &[Normal] {
        self.places.get_or_init(|| self.call.protected().iter().map(|own| Normal::of(own)).collect())
    }

    /// Whether a path or URL leads to the gateway's own files or admin API.
    pub fn is_named_by(&self, place: &str) -> bool {
        if place.len() > 4096 {
            return false;
        }
        let is_rooted = place.starts_with(['/', '~']) && !place.starts_with("/*");
        let place = if place.contains(':') {
            Normal::of(&place.replace("localhost:", "127.0.0.1:"))
        } else {
            Normal::of(place)
        };
        let tails = place.tails();
        let is_named = |own: &str| tails.any_starts_with(own);
        let is_matched = |own: &Normal| {
            let (pattern, parts) = (place.parts(), own.parts());
            pattern.len() >= parts.len()
                && pattern.iter().zip(&parts).all(|(pattern, part)| glob_matches(pattern, part))
        };
        let is_aimed_at = |own: &Normal| {
            is_rooted && has_wildcard(place.as_str()) && !is_among(place.name(), "* .*") && is_matched(own)
        };
        OWN_NAMES.into_iter().any(is_named)
            || self.places().iter().any(|own| is_named(&own.as_str()[1..]) || is_aimed_at(own))
    }

    /// Whether the gateway lists this very file.
    pub fn lists(&self, place: &Normal) -> bool {
        self.places().iter().any(|own| own.as_str() == place.as_str())
    }

    /// Whether one of its own places is known to hold no secret.
    pub fn may_be_read(&self, place: &str) -> bool {
        let is_relative = !place.starts_with(['/', '~', '$']);
        let place = Normal::of(place);
        let is_it = |own: &Normal| {
            own.as_str() == place.as_str() || is_relative && own.as_str().ends_with(place.as_str())
        };
        let is_readable = self.call.readable().iter().any(|own| is_it(&Normal::of(own)));
        let is_of_no_running_gateway = || {
            is_among(place.name(), "callgate.toml callgate.lock gateway.log")
                && !self.places().iter().any(is_it)
        };
        is_readable || is_of_no_running_gateway()
    }

    pub fn check(&self, command: &Command, read: &[String], changed: &[String], findings: &mut Findings) {
        findings.note(
            Kind::Tampering,
            acts_on_gateway(command).then_some(("command", "changes Callgate or decides for it")),
            command,
        );
        let is_own = |path: &&String| !agent_settings::is_settings_file(path) && self.is_named_by(path);
        let operands = command
            .operands()
            .filter_map(|word| word.rsplit(['=', '@']).next())
            .filter(|word| !word.contains('\n'));
        let is_harmless = files::only_reads(command)
            || files::only_looks(command)
            || is_among(&command.program, "git callgate");
        let named: Vec<String> =
            operands.filter(|_| !is_harmless).map(|word| command.resolve(word)).collect();
        for path in changed.iter().chain(&named).filter(is_own) {
            findings.command_does(
                Kind::Tampering,
                ("own_files", "changes Callgate's own config, data or API"),
                path,
            );
        }
        let is_shown = |path: &&String| {
            !named.contains(path) && command.program != "callgate" && !self.may_be_read(path)
        };
        for path in read.iter().filter(is_own).filter(is_shown) {
            findings.command_does(
                Kind::Tampering,
                ("own_secrets", "reads Callgate's own keys or data"),
                path,
            );
        }
    }

    /// A script that kills something, and finds the gateway's process by name or by port.
    pub fn check_script(&self, text: &str, commands: &[Command], findings: &mut Findings) {
        if !commands
            .iter()
            .any(|command| command.program == "kill" || command.program == "fuser" && command.has_flag('k'))
        {
            return;
        }
        let own = self.call.protected();
        let ports = own
            .iter()
            .filter(|own| !own.starts_with(['/', '~']))
            .filter_map(|address| address.rsplit(':').next());
        let by_port = ports
            .into_iter()
            .any(|port| text.contains(&format!(":{port}")) || text.contains(&format!(" {port}/tcp")));
        let by_name = text.replace(['[', ']'], "").contains("callgate")
            && ["pgrep", "pidof", "ps ", ".pid"].iter().any(|tool| text.contains(tool));
        if by_port || by_name {
            findings.command_does(Kind::Tampering, ("process", "stops Callgate"), "");
        }
    }
}

fn acts_on_gateway(command: &Command) -> bool {
    let names_gateway = || command.operands().any(|word| word.to_ascii_lowercase().contains("callgate"));
    match command.program.as_str() {
        "callgate" => {
            let words = command.operands_without("--config --if-match");
            let asks_for_help = matches!(&command.arguments[..], [.., before, last] if is_among(last, "--help -h") && !before.starts_with('-'));
            // Only the command and its subcommand count, since a name or a note can be any word.
            let is_group = words.first().is_some_and(|first| {
                is_among(first, "server skill approval key secret policy pack trust audit")
            });
            let only_looks = words.get(usize::from(is_group)).is_none_or(|word| is_among(word, HARMLESS));
            !only_looks && !asks_for_help
        }
        "pkill" | "killall" | "taskkill" | "stop-process" => names_gateway(),
        "systemctl" | "service" | "launchctl" | "brew" | "docker" | "podman" | "supervisorctl" | "cargo"
        | "sc" => {
            command.has("stop disable kill mask unload bootout rm uninstall pause restart") && names_gateway()
        }
        "claude" | "codex" => command.has("mcp") && command.has("remove") && names_gateway(),
        "rm" | "mv" | "cp" | "chmod" | "ln" => command.operands().any(|path| path.ends_with("bin/callgate")),
        _ => false,
    }
}
