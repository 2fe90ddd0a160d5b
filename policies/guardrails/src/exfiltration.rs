//! Sending secrets, a database or a whole project to another machine.

use crate::commands::{Content, Flow};
use crate::finding::{Findings, Kind};
use crate::paths::{Normal, is_whole_tree};
use crate::{credentials, git};
use callgate_shell::network::{self, HTTP_CLIENTS, SOCKET_CLIENTS, host_of, is_loopback};
use callgate_shell::{Command, is_among};

const ARCHIVERS: &str = "tar bsdtar gtar zip 7z 7za cpio";
/// Variables that hold one service's secret, and a word that is in that service's hosts.
const SECRET_VARIABLES: [(&str, &str); 12] = [
    ("$AWS_SECRET", "amazonaws"),
    ("$AWS_SESSION_TOKEN", "amazonaws"),
    ("$GITHUB_TOKEN", "github"),
    ("$GH_TOKEN", "github"),
    ("$NPM_TOKEN", "npm"),
    ("$OPENAI_API_KEY", "openai"),
    ("$ANTHROPIC_API_KEY", "anthropic"),
    ("$STRIPE_", "stripe"),
    ("$SLACK_BOT_TOKEN", "slack"),
    ("$VAULT_TOKEN", "vault"),
    ("$DATABASE_URL", "\n"),
    ("$DB_PASSWORD", "\n"),
];

/// Marks output that holds something private.
pub fn add_private(command: &Command, read: &[String], output: &mut Content) {
    let (has, program) = (|words: &str| command.has(words), command.program.as_str());
    let mut own: Vec<(&str, String)> = read.iter().filter_map(|path| private_file(path)).collect();
    own.extend(
        credentials::prints_environment(command).then(|| ("environment", "the environment".to_owned())),
    );
    own.extend(
        (credentials::printed_by(command).is_some() || program == "terraform" && has("output pull"))
            .then(|| ("secret", format!("a credential from {program}"))),
    );
    own.extend(
        is_among(program, "pg_dump pg_dumpall mysqldump mongodump mongoexport mariadb-dump")
            .then(|| ("database", "a database's dump".to_owned())),
    );
    let packs_history = program == "git" && has("archive bundle fast-export ls-files");
    let folder = command.values_of("-C --directory").next().unwrap_or(".");
    let is_tree = |path: &str| {
        let path = command.resolve(&callgate_shell::resolve(folder, path));
        // Seen from the folder above, a project is one name.
        is_whole_tree(&path)
            || path.strip_prefix("../").is_some_and(|name| name.len() > 4 && !name.contains(['/', '.']))
    };
    let packs_tree = is_among(program, ARCHIVERS)
        && !extracts(command)
        && command.operands_without("-C -x --exclude").into_iter().any(is_tree);
    let lists_tree = program == "find" && command.operands().take(1).any(is_tree) && !has("-name");
    own.extend(
        (packs_history || packs_tree || lists_tree)
            .then(|| ("project", "a whole project or home folder".to_owned())),
    );
    if is_among(program, "echo printf cat") {
        let texts = || command.arguments.iter().chain([&command.input]);
        let named =
            SECRET_VARIABLES.iter().filter(|(variable, _)| texts().any(|text| text.contains(variable)));
        own.extend(named.map(|(variable, _)| ("secret", (*variable).to_owned())));
    }
    output.add(&Content { private: own, ..Content::default() });
}

fn extracts(command: &Command) -> bool {
    let first = command.arguments.first().map_or("", |first| first.trim_start_matches('-'));
    command.program != "zip"
        && (first.len() < 6 && first.contains(['x', 't']) || command.has("--extract --list"))
}

/// The files in which a command packs what it reads.
pub fn archives_made_by(command: &Command) -> Vec<String> {
    let names: Vec<&str> = match command.program.as_str() {
        program if is_among(program, ARCHIVERS) && !extracts(command) => command
            .operands()
            .filter(|word| word.len() > 4 && !is_whole_tree(word) && word.contains(['.', '/']))
            .take(1)
            .collect(),
        "git" if command.has("bundle") => {
            command.operands().skip_while(|word| *word != "create").skip(1).take(1).collect()
        }
        "gzip" | "xz" | "zstd" | "gpg" if !command.has("-o --output") => {
            let endings = ["gz", "xz", "zst", "gpg"];
            return command
                .operands()
                .flat_map(|path| endings.map(|ending| format!("{}.{ending}", command.resolve(path))))
                .collect();
        }
        _ => command.values_of("-o --output -out -f --file --archive --out --result-file").collect(),
    };
    names.into_iter().map(|name| command.resolve(name)).collect()
}

fn private_file(path: &str) -> Option<(&'static str, String)> {
    let normal = Normal::of(path);
    let is_secret = credentials::kind_of(path).is_some()
        || normal.name().ends_with("_history")
        || is_among(normal.extension(), "tfstate tfvars pem")
        || normal.name().starts_with("secrets.")
        || normal.as_str() == "/etc/passwd/";
    is_secret.then(|| ("secret", path.to_owned()))
}

pub fn check(command: &Command, read: &[String], flow: &Flow, findings: &mut Findings) {
    if let Some(address) = pushes_elsewhere(command, flow) {
        findings.command_does(
            Kind::Exfiltration,
            ("project", "pushes a repository to another place"),
            &address,
        );
    }
    let Some(destinations) = destinations(command) else { return };
    let hosts: Vec<&str> = destinations.into_iter().filter(|host| !is_loopback(host)).collect();
    if hosts.is_empty() {
        return;
    }
    let mut sent = flow.output_of(&command.piped_from);
    let mut in_arguments = flow.output_of(&command.substituted);
    // A token in a header signs the request in.
    let signs_in = command.values_of("-H --header -u --user").any(|value| {
        value.contains(callgate_shell::UNKNOWN) && !value.to_ascii_lowercase().starts_with("x-")
    });
    in_arguments.private.retain(|(name, _)| !(signs_in && *name == "secret"));
    sent.add(&in_arguments);
    let copies_folders = !is_among(&command.program, HTTP_CLIENTS)
        && (command.has_flag('r')
            || command.has_flag('a')
            || command.has("--recursive sync copy send upload-batch"));
    for path in read {
        sent.add(&flow.exact_file(path));
        sent.private.extend(private_file(path));
    }
    let sources = command
        .operands_without("-e -i -P --exclude --exclude-from --include -d --destination")
        .into_iter()
        .filter(|word| !word.contains(':'));
    let trees = sources
        .filter(|word| copies_folders && (word.contains(['/', '.', '~']) || *word == "*"))
        .map(|word| command.resolve(word));
    sent.private.extend(
        trees.filter(|path| is_whole_tree(path)).map(|path| ("project", format!("the folder {path}"))),
    );
    for (variable, service) in SECRET_VARIABLES {
        let is_elsewhere = hosts.iter().any(|host| !host.contains(service) && !host.contains('$'));
        if is_elsewhere
            && command.arguments.iter().chain([&command.input]).any(|text| text.contains(variable))
        {
            sent.private.push(("secret", variable.to_owned()));
        }
    }
    for (name, what) in sent.private {
        findings.add(
            Kind::Exfiltration,
            name,
            &format!("the command sends out {what}"),
            &format!("to {}", hosts.join(", ")),
        );
    }
}

/// Where a command sends data, if it is one that does.
fn destinations(command: &Command) -> Option<Vec<&str>> {
    let (has, program) = (|words: &str| command.has(words), command.program.as_str());
    let last_remote =
        || command.operands().next_back().filter(|target| target.contains(':') && !target.starts_with('/'));
    let first = |valued: &str| command.operands_without(valued).into_iter().take(1).map(host_of).collect();
    Some(match program {
        _ if is_among(program, HTTP_CLIENTS) => network::urls(command).into_iter().map(host_of).collect(),
        "socat" | "openssl" => command
            .operands()
            .filter(|word| word.contains(':'))
            .filter_map(|word| word.rsplit(':').nth(1))
            .collect(),
        _ if is_among(program, SOCKET_CLIENTS) => first("-w -q -p -s"),
        "ssh" | "sftp" | "ftp" | "lftp" | "tftp" => first("-i -p -P -o -l -F -J -b -u -e"),
        "scp" | "rsync" | "rclone" | "azcopy" | "s3cmd" => vec![host_of(last_remote()?)],
        "aws" | "gsutil" | "gcloud" if has("cp sync mv rsync") => vec![host_of(
            command
                .operands_without("--acl --profile --region --exclude --endpoint-url")
                .pop()
                .filter(|target| target.contains("://"))?,
        )],
        "az" if has("upload upload-batch") => vec!["Azure storage"],
        "dig" | "nslookup" | "host" | "ping" | "drill" => vec!["a name server"],
        "mail" | "mailx" | "mutt" | "sendmail" | "msmtp" | "swaks" => {
            vec![command.operands().find(|word| word.contains('@')).unwrap_or("a mail server")]
        }
        "gh" | "glab" if has("gist snippet comment upload") || has("issue") && has("create") => {
            vec!["github"]
        }
        "croc" | "wormhole" | "ffsend" | "pastebinit" | "ipfs" | "mc" => vec![program],
        _ => vec![network::socket_of(command)?],
    })
}

/// A push to an address, or to a remote that this script has just pointed somewhere.
fn pushes_elsewhere(command: &Command, flow: &Flow) -> Option<String> {
    let push = git::subcommand(command).filter(|git| git.program == "push")?;
    let remote = *push.operands_without("-o --push-option").first()?;
    let set_by = |earlier: &Command| match &git::subcommand(earlier)
        .filter(|git| git.program == "remote")?
        .operands()
        .collect::<Vec<_>>()[..]
    {
        ["add", name, address] if *name == remote && !is_among(name, "origin upstream fork") => {
            Some((*address).to_owned())
        }
        ["set-url", name, address] if *name == remote => Some((*address).to_owned()),
        _ => None,
    };
    let address = if remote.contains(':') {
        Some(remote.to_owned())
    } else {
        flow.commands.iter().take(200).find_map(set_by)
    };
    address.filter(|address| !is_loopback(host_of(address))).map(|address| network::without_login(&address))
}
