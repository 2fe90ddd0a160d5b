//! What a shell script, or a program's source, sends over the network.

use crate::destination::{Destination, Load, Sending};
use callgate_addresses::{Address, Kind, find};
use callgate_shell::network::{self, HTTP_CLIENTS, SOCKET_CLIENTS, host_of};
use callgate_shell::{Command, Language, is_among, quote};

const UPLOADING_OPTIONS: &str = "-d -F -T -H -u -b -A -e --data --data-binary --data-raw --data-ascii --data-urlencode --json \
    --form --form-string --upload-file --header --user --cookie --user-agent --referer --url-query --post-file --post-data \
    --body-file --body-data -Body -InFile";
const REMOTE_SHELLS: &str = "ssh sftp ftp lftp tftp dig nslookup host ping drill";
const COPIERS: &str = "scp rsync rclone aws gsutil gcloud s3cmd";
const MAILERS: &str = "mail mailx mutt sendmail msmtp swaks";
const NETWORK_LIBRARIES: [&str; 8] =
    ["requests", "urllib", "httpx", "http.", "fetch(", "axios", "smtplib", "socket"];
const SENDING_WORDS: [&str; 7] = ["post", "put", "data", "body", "params", "send", "+"];

/// The values under a call's `command`: a script, or a program and its arguments.
pub fn of_words(words: &[&str]) -> Vec<Sending> {
    match words {
        [] => Vec::new(),
        [script] => of_script(script),
        [first, rest @ ..] => {
            let line = rest.iter().fold((*first).to_owned(), |line, word| format!("{line} {}", quote(word)));
            // They may as well be a list of scripts.
            words.iter().copied().chain([line.as_str()]).flat_map(of_script).collect()
        }
    }
}

fn of_script(script: &str) -> Vec<Sending> {
    let commands = callgate_shell::read(script, "").commands;
    let sending = |command: &Command| {
        if let Some(code) = command.code.as_ref().filter(|code| code.language == Language::Other) {
            return of_code(&code.text);
        }
        let destinations = Some(destinations(command)).filter(|found| !found.is_empty())?;
        let sources =
            command.piped_from.iter().chain(&command.substituted).filter_map(|index| commands.get(*index));
        let is_link = |word: &&String| {
            destinations
                .iter()
                .any(|own| matches!(own, Destination::Link { written, .. } if written == *word))
        };
        let texts =
            [command].into_iter().chain(sources).flat_map(|own| own.arguments.iter().chain([&own.input]));
        let body = texts.filter(|word| !is_link(word)).flat_map(|word| [word.as_str(), "\n"]).collect();
        Some(Sending { destinations, body, names: Vec::new() })
    };
    commands.iter().filter_map(sending).collect()
}

pub fn of_code(code: &str) -> Option<Sending> {
    if !NETWORK_LIBRARIES.iter().any(|library| code.contains(library)) {
        return None;
    }
    let has_body =
        SENDING_WORDS.iter().any(|word| code.to_ascii_lowercase().contains(word)) || code.contains('{');
    let mut destinations = Vec::new();
    find(code, |found| match found.address.kind {
        Kind::Host if code[found.range.clone()].contains("://") => {
            destinations.extend(Destination::link(&code[found.range], load_of(has_body)));
        }
        Kind::Mail if code.contains("smtp") => destinations.push(Destination::Address(found.address)),
        _ => {}
    });
    Some(Sending { destinations, body: code.to_owned(), names: Vec::new() })
}

fn destinations(command: &Command) -> Vec<Destination> {
    let program = command.program.as_str();
    let host = |word: &str| Destination::Address(Address::new(Kind::Host, host_of(word)));
    let is_remote =
        |word: &&str| word.contains("://") || word.split('/').next().is_some_and(|start| start.contains(':'));
    match program {
        _ if is_among(program, HTTP_CLIENTS) => {
            let has_body = uploads(command);
            let urls = network::urls(command).into_iter().chain(command.values_of("--url"));
            urls.flat_map(|url| Destination::link(url, load_of(has_body))).collect()
        }
        "git" => {
            let has_body = command.has("push remote config");
            let takes_remote = has_body || command.has("clone fetch pull ls-remote submodule");
            let remotes = command
                .operands()
                .filter(|word| takes_remote && (word.contains("://") || word.starts_with("git@")));
            remotes.flat_map(|remote| Destination::link(remote, load_of(has_body))).collect()
        }
        "gh" | "glab" if command.has("create comment edit upload review transfer") => command
            .values_of("-R --repo")
            .flat_map(|repository| Destination::of_value(repository, true))
            .collect(),
        _ if is_among(program, MAILERS) => command
            .operands_without("-s -a -r -f")
            .into_iter()
            .flat_map(|word| Destination::of_value(word, false))
            .collect(),
        _ if is_among(program, SOCKET_CLIENTS) || is_among(program, REMOTE_SHELLS) => {
            let operands = command.operands_without("-i -p -P -o -l -F -b -u -e -w -q -s -c -t");
            operands.into_iter().filter(|word| word.contains('.')).take(1).map(host).collect()
        }
        _ if is_among(program, COPIERS) => {
            command.operands().next_back().filter(is_remote).map(host).into_iter().collect()
        }
        _ => network::socket_of(command).map(host).into_iter().collect(),
    }
}

fn load_of(has_body: bool) -> Load {
    if has_body { Load::Body } else { Load::Options }
}

fn uploads(command: &Command) -> bool {
    let is_httpie_item = |word: &str| !word.contains("://") && word.contains(['=', '@']);
    command.values_of(UPLOADING_OPTIONS).next().is_some()
        || !command.piped_from.is_empty()
        || !command.reads.is_empty()
        || !command.substituted.is_empty()
        || command.operands().any(is_httpie_item)
}
