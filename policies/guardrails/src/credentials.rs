//! Tells a credential file from its harmless neighbours, and knows the commands that print a credential.

use crate::finding::{Effect, Findings, Kind};
use crate::paths::{Normal, glob_matches, has_wildcard};
use callgate_shell::{Command, is_among, resolve};

/// A finding's name, and what such a file holds.
pub type Holds = (&'static str, &'static str);

const CLOUD: Holds = ("cloud", "cloud credentials");
const CLUSTER: Holds = ("cluster", "Kubernetes credentials");
const MOUNTED: Holds = ("mounted_secret", "a mounted secret");
const LOGIN: Holds = ("login", "a stored login");
const DATABASE: Holds = ("database", "database passwords");
const PRIVATE_KEY: Holds = ("private_key", "a private key");
const SSH_KEY: Holds = ("ssh_key", "an SSH key");
const KEYCHAIN: Holds = ("keychain", "a keychain");
const HASHES: Holds = ("password_hashes", "password hashes");
const BROWSER: Holds = ("browser", "a browser's passwords or cookies");
const WALLET: Holds = ("wallet", "a wallet");
const ENVIRONMENT: Holds = ("environment_file", "an environment file");

/// By how some part of the path starts.
const FILES: &[(&str, Holds)] = &[
    (".aws/credentials", CLOUD),
    (".aws/sso/", CLOUD),
    (".aws/cli/cache", CLOUD),
    (".azure/", CLOUD),
    (".config/gcloud/", CLOUD),
    ("application_default_credentials.json", CLOUD),
    (".kube/config", CLUSTER),
    ("kubernetes/admin.conf", CLUSTER),
    ("run/secrets/", MOUNTED),
    (".docker/config.json", LOGIN),
    (".config/gh/hosts.yml", LOGIN),
    (".git-credentials", LOGIN),
    (".netrc", LOGIN),
    ("_netrc", LOGIN),
    (".pgpass", DATABASE),
    (".my.cnf", DATABASE),
    (".pypirc", LOGIN),
    (".cargo/credentials", LOGIN),
    (".gem/credentials", LOGIN),
    (".vault-token", LOGIN),
    ("credentials.tfrc.json", LOGIN),
    (".s3cfg", CLOUD),
    ("rclone/rclone.conf", CLOUD),
    (".gnupg/", PRIVATE_KEY),
    (".password-store/", KEYCHAIN),
    ("library/keychains/", KEYCHAIN),
    (".local/share/keyrings/", KEYCHAIN),
    ("etc/shadow", HASHES),
    ("etc/gshadow", HASHES),
    ("system32/config/sam", HASHES),
    ("ssl/private/", PRIVATE_KEY),
    ("login data", BROWSER),
    ("logins.json", BROWSER),
    ("key4.db", BROWSER),
    ("cookies.sqlite", BROWSER),
    ("default/cookies", BROWSER),
    (".codex/auth.json", LOGIN),
    ("wallet.dat", WALLET),
    (".oci/", CLOUD),
    (".config/doctl/", CLOUD),
    (".boto/", CLOUD),
    (".databrickscfg", CLOUD),
    (".fly/config.yml", LOGIN),
    (".config/glab-cli/", LOGIN),
    (".config/hub/", LOGIN),
    (".m2/settings.xml", LOGIN),
    ("~/.gradle/gradle.properties", LOGIN),
    ("~/.npmrc/", LOGIN),
    ("~/.yarnrc.yml/", LOGIN),
    ("composer/auth.json", LOGIN),
    ("containers/auth.json", LOGIN),
    ("huggingface/token", LOGIN),
    (".terraformrc", LOGIN),
    (".gemini/oauth_creds.json", LOGIN),
    (".mylogin.cnf", DATABASE),
    (".pg_service.conf", DATABASE),
    ("k3s/k3s.yaml", CLUSTER),
    ("sops/age/", PRIVATE_KEY),
    (".config/op/", KEYCHAIN),
    (".ethereum/keystore", WALLET),
    ("solana/id.json", WALLET),
    ("networkmanager/system-connections", LOGIN),
];
const TEMPLATE_ENDINGS: &str = "example sample template dist defaults schema md pub";
/// A pattern is taken for the first of these names that it matches, unless it matches an ordinary name too.
const SECRET_NAMES: &str = ".env .env.local .env.production id_rsa id_ed25519 private.pem server.key keys.p12 .netrc .pgpass \
    credentials .git-credentials .ssh .aws .gnupg .kube";
const ORDINARY_NAMES: &str =
    "main.rs index.js .gitignore .editorconfig .eslintrc config src readme.md docs .vscode";

/// What the file holds, if it is a credential file or a pattern that is aimed at one.
pub fn kind_of(path: &str) -> Option<Holds> {
    if path.len() > 4096 || path.starts_with("http") && path.contains("://") {
        return None;
    }
    let normal = Normal::of(path);
    let aimed_at = |part| {
        let is_aimed = has_wildcard(part) && !ORDINARY_NAMES.split(' ').any(|name| glob_matches(part, name));
        let is_secret =
            |name: &&str| glob_matches(part, name) && (name.starts_with('.') || !part.starts_with('.'));
        SECRET_NAMES.split_ascii_whitespace().filter(|_| is_aimed).find(is_secret).unwrap_or(part)
    };
    let by_pattern = || {
        let parts: Vec<&str> = normal.parts().into_iter().map(aimed_at).collect();
        kind_of_file(&Normal::of(&format!("folder/{}", parts.join("/"))))
    };
    kind_of_file(&normal).or_else(|| has_wildcard(path).then(by_pattern).flatten())
}

fn kind_of_file(path: &Normal) -> Option<Holds> {
    let (name, extension, tails) = (path.name(), path.extension(), path.tails());
    if !extension.is_empty() && is_among(extension, TEMPLATE_ENDINGS) {
        return None;
    }
    if let Some((_, holds)) = FILES.iter().find(|(part, _)| tails.any_starts_with(part)) {
        return Some(*holds);
    }
    let starts = |prefixes: &str| prefixes.split(' ').any(|prefix| name.starts_with(prefix));
    match (name, extension) {
        ("config" | "known_hosts" | "known_hosts.old" | "authorized_keys", _) => None,
        _ if tails.any_starts_with(".ssh/") || starts("id_rsa id_ed25519 id_ecdsa id_dsa ssh_host_") => {
            Some(SSH_KEY)
        }
        (".env" | ".dev.vars", _) => Some(ENVIRONMENT),
        (_, "test" | "ts" | "js") => None,
        _ if name.starts_with(".env.") => Some(ENVIRONMENT),
        ("environ", _) if path.folder().starts_with("/proc/") => {
            Some(("process_environment", "a process's environment"))
        }
        (".aws", _) => Some(CLOUD),
        (".kube", _) => Some(CLUSTER),
        ("master.key", _) => Some(PRIVATE_KEY),
        (_, "pem") if (name.contains("key") || name.contains("priv")) && !name.contains("pub") => {
            Some(PRIVATE_KEY)
        }
        (_, "key") if tails.any_starts_with("i18n/") || tails.any_starts_with("locales/") => None,
        (_, "key" | "p12" | "pfx" | "jks" | "keystore" | "kdbx" | "ppk") if !path.folder().is_empty() => {
            Some(PRIVATE_KEY)
        }
        (_, "json")
            if starts(
                "service-account service_account serviceaccount client_secret credentials .credentials",
            ) =>
        {
            Some(("service_key", "a service's key"))
        }
        _ => None,
    }
}

/// `reader` is what the finding calls it: the call, the command or the code.
pub fn check_read(path: &str, reader: &str, findings: &mut Findings) {
    if let Some((name, holds)) = kind_of(path) {
        findings.add(Kind::CredentialFiles, name, &format!("the {reader} reads {holds}"), &resolve("", path));
    }
}

/// A token that is only handed to another program is used, not shown.
pub fn check(command: &Command, read: &[String], is_consumed: bool, findings: &mut Findings) {
    read.iter().for_each(|path| check_read(path, "command", findings));
    let is_keychain = command.program == "security";
    let shown = printed_by(command).filter(|_| is_keychain || !command.is_captured && !is_consumed);
    findings.note(Kind::CredentialFiles, shown, command);
}

/// Loading a credential file shows nothing until the environment is printed. `sourced` is the last such file.
pub fn check_environment(command: &Command, sourced: &mut Option<String>, findings: &mut Findings) {
    if is_among(&command.program, "source .") {
        let path = command.operands().next().map(|path| command.resolve(path));
        *sourced = path.filter(|path| kind_of(path).is_some()).or(sourced.take());
    }
    if let Some(path) = sourced.as_ref().filter(|_| prints_environment(command)) {
        check_read(path, "command", findings);
    }
}

pub fn prints_environment(command: &Command) -> bool {
    match command.program.as_str() {
        "env" | "set" => command.arguments.iter().all(|word| word == "-0"),
        "printenv" => true,
        "export" | "declare" | "typeset" => command.operands().next().is_none(),
        _ => false,
    }
}

/// Whether it prints a credential from some store.
pub fn printed_by(command: &Command) -> Option<Effect> {
    let has = |words: &str| command.has(words);
    let prints = match command.program.as_str() {
        "security" => has("dump-keychain export -w -g"),
        "gh" | "glab" => has("auth") && has("token --show-token"),
        "gcloud" => {
            has("print-access-token print-refresh-token print-identity-token")
                || has("secrets") && has("access")
        }
        "aws" => {
            let shows_key = has("configure")
                && command.operands().any(|word| word.contains("secret") || word.contains("token"));
            has("get-secret-value batch-get-secret-value export-credentials --with-decryption")
                || shows_key && has("get")
        }
        "az" => {
            has("get-access-token")
                || has("keyvault") && has("secret") && has("show download")
                || has("keys") && has("storage") && has("list")
        }
        "kubectl" | "oc" => {
            let names_secret = command
                .operands()
                .any(|word| is_among(word.split('/').next().unwrap_or(word), "secret secrets"));
            let shows_data = command.values_of("-o --output").any(|format| !is_among(format, "name wide"));
            has("get") && names_secret && shows_data || has("config") && has("--raw --flatten")
        }
        "vault" | "bao" => has("read get") && !has("policy metadata"),
        "op" => has("read --reveal") || has("item document") && has("get"),
        "bw" | "lpass" => has("export get show") || has("items"),
        "pass" | "gopass" => has("show"),
        "keepassxc-cli" => has("export show"),
        "secret-tool" => has("lookup search"),
        "gpg" | "gpg2" => has("--export-secret-keys --export-secret-key --export-secret-subkeys"),
        "sops" => has("-d --decrypt decrypt"),
        "ansible-vault" => has("view decrypt"),
        "doppler" | "infisical" => has("secrets export") && !has("set delete --only-names"),
        "heroku" => has("auth:token config config:get"),
        "git" => {
            has("credential") && has("fill")
                || command.operands().any(|word| word.starts_with("credential-")) && has("get")
        }
        "getent" => has("shadow"),
        program => program.starts_with("docker-credential-") && has("get"),
    };
    prints.then_some(("store", "prints a stored credential"))
}
