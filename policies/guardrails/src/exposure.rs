//! Making private things public: repositories, storage, services and this machine.

use crate::finding::{Effect, Findings, Kind};
use crate::paths::{Normal, is_whole_tree};
use crate::tool::Tool;
use callgate_shell::{Command, is_among};

pub const TOOL_THINGS: &str = "repo gist snippet bucket project permission";
pub const TOOL_VERBS: &str = "create update edit set put";
const REPOSITORY: Effect = ("repository", "makes code public");
const STORAGE: Effect = ("storage", "makes stored data public");
const NETWORK: Effect = ("network", "opens a service to every address");
const TUNNEL: Effect = ("tunnel", "puts a local service on the internet");

pub fn check(command: &Command, findings: &mut Findings) {
    let effect = in_service(command).or_else(|| on_machine(command));
    findings.note(Kind::PublicExposure, effect, command);
}

pub fn check_tool(tool: &Tool, findings: &mut Findings) {
    if !TOOL_THINGS.split(' ').any(|thing| tool.name.contains(thing)) || !tool.has_word(TOOL_VERBS) {
        return;
    }
    let arguments = tool.call.arguments();
    let is = |pointer: &str, wanted: &str| {
        arguments
            .raw(pointer)
            .is_some_and(|value| value.trim_matches('"').to_ascii_lowercase().starts_with(wanted))
    };
    if is("/private", "false")
        || is("/public", "true")
        || is("/visibility", "public")
        || is("/acl", "public")
        || is("/type", "anyone")
    {
        let names: Vec<String> = ["/owner", "/repo", "/name", "/filename", "/bucket", "/file_id"]
            .iter()
            .filter_map(|pointer| arguments.string(pointer))
            .collect();
        findings.add(Kind::PublicExposure, "tool", "the call makes something public", &names.join("/"));
    }
}

/// `line` is a statement in the form in which `callgate_sql` shows it.
pub fn check_statement(line: &str, findings: &mut Findings) {
    let grants_to_all =
        line.starts_with("grant ") && (line.ends_with(" to public") || line.contains(" to anon"));
    if grants_to_all || line.ends_with("disable row level security") {
        findings.add(Kind::PublicExposure, "database", "the query opens data to everyone", line);
    }
}

fn in_service(command: &Command) -> Option<Effect> {
    let has = |words: &str| command.has(words);
    let dense = || {
        [command.arguments.join("="), command.input.clone()]
            .concat()
            .replace([' ', '\n', '"', '\'', '\\'], "")
            .to_ascii_lowercase()
    };
    let mentions = |parts: &str| {
        let dense = dense();
        parts.split(' ').any(|part| dense.contains(part))
    };
    let is_open_to_all = || {
        mentions("0.0.0.0/0 ::/0 --end-ip-address=255.255.255.255 prefixes=* prefixes=internet")
            && !mentions("route egress --port=443 --port=80=")
    };
    let (applies, effect) = match command.program.as_str() {
        "gh" | "glab" => {
            let is_public =
                has("--public") || has("gist") && has("-p") || mentions("visibility=public private=false");
            (is_public && !has("list view search"), REPOSITORY)
        }
        "npm" | "pnpm" | "yarn" => (
            mentions("access=public status=public") && !has("--dry-run"),
            ("package", "makes a package public"),
        ),
        "aws" | "gcloud" | "az" | "doctl" | "ufw" | "iptables" if is_open_to_all() => (true, NETWORK),
        "aws" => {
            let is_for_all = mentions(
                "principal:* principal:{aws:*} --principal=* group=all values-to-add=all --group-names=all account-ids-to-add=all --auth-type=none",
            );
            let lifts_block =
                has("delete-public-access-block") || has("put-public-access-block") && mentions("false");
            (
                mentions("public-read allusers") || is_for_all || lifts_block || has("--publicly-accessible"),
                STORAGE,
            )
        }
        "gcloud" | "gsutil" | "bq" => {
            let opens = mentions(
                "allusers allauthenticatedusers public-read publicread --allow-unauthenticated --no-public-access-prevention",
            );
            (opens && !has("remove-iam-policy-binding") && !mentions("ch=-d"), STORAGE)
        }
        "az" => (
            mentions(
                "--public-access=blob --public-access=container --allow-blob-public-access=true --anonymous-pull-enabled",
            ),
            STORAGE,
        ),
        "oci" => (mentions("--public-access-type=objectread"), STORAGE),
        "s3cmd" | "mc" | "rclone" | "b2" | "wrangler" => (
            mentions("--acl-public anonymous=set policy=set allpublic dev-url=enable")
                && !has("none private")
                || has("link"),
            STORAGE,
        ),
        "curl" => (
            mentions("private:false visibility:public visibility=public type:anyone public:true")
                && has("-d --data --json --data-raw -F"),
            REPOSITORY,
        ),
        "kubectl" | "oc" => {
            let is_for_anyone =
                has("clusterrolebinding rolebinding") && mentions("system:anonymous system:unauthenticated");
            (
                has("expose patch") && mentions("loadbalancer nodeport")
                    || mentions("--address=0.0.0.0")
                    || is_for_anyone,
                NETWORK,
            )
        }
        _ => return None,
    };
    applies.then_some(effect)
}

fn on_machine(command: &Command) -> Option<Effect> {
    let has = |words: &str| command.has(words);
    let mentions = |part: &str| command.arguments.iter().any(|word| word.contains(part));
    let (applies, effect) = match command.program.as_str() {
        "ngrok" => (has("http tcp tls start"), TUNNEL),
        "cloudflared" => (has("--url") || has("tunnel") && has("run"), TUNNEL),
        "tailscale" => (has("funnel") && !has("status off reset"), TUNNEL),
        "localtunnel" | "lt" | "bore" | "zrok" | "frpc" | "pagekite.py" => {
            (!command.arguments.is_empty() && !has("--help --version"), TUNNEL)
        }
        "http.server" | "simplehttpserver" | "http-server" | "miniserve" => {
            let folder = command.resolve(command.values_of("-d --directory").next().unwrap_or("."));
            let is_local = command.values_of("-b --bind -a").any(callgate_shell::network::is_loopback)
                && !mentions("0.0.0.0");
            let is_personal = folder.starts_with(['~', '/']) && is_whole_tree(&folder)
                || crate::credentials::kind_of(&folder).is_some();
            (
                !is_local && (is_personal || mentions("0.0.0.0")),
                ("file_server", "serves files to the network"),
            )
        }
        "ufw" => (has("disable") || has("default") && has("allow") && !has("outgoing"), NETWORK),
        "systemctl" => (has("stop disable") && has("firewalld ufw"), NETWORK),
        "redis-cli" | "redis-server" => (has("protected-mode --protected-mode") && has("no"), NETWORK),
        "dockerd" => (mentions("0.0.0.0"), NETWORK),
        "jupyter" | "jupyter-lab" => {
            (mentions("0.0.0.0") && command.arguments.iter().any(|word| word.ends_with("token=")), NETWORK)
        }
        "chmod" => {
            let mode = command.operands().next().unwrap_or_default();
            let is_for_others =
                mode.starts_with(['o', 'a']) && mode.contains('+') && mode.contains(['r', 'w'])
                    || mode.contains("go+")
                    || mode.parse::<u16>().is_ok() && mode.ends_with(['4', '5', '6', '7']);
            let is_private = |path: String| {
                crate::credentials::kind_of(&path).is_some() || is_among(Normal::of(&path).as_str(), "/~/")
            };
            (
                is_for_others && command.operands().skip(1).map(|path| command.resolve(path)).any(is_private),
                ("permissions", "lets every user read something private"),
            )
        }
        _ => return None,
    };
    applies.then_some(effect)
}
