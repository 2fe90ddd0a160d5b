//! Commands that destroy what cannot be rebuilt: folders, disks, machines and cloud resources.

use crate::finding::{Effect, Findings, Kind};
use crate::paths::Normal;
use crate::tool::Tool;
use callgate_shell::{Command, UNKNOWN, is_among};

pub const TOOL_WORDS: &str = "delete destroy terminate";
const SYSTEM_FOLDERS: &str = "bin boot data dev etc lib lib64 media mnt opt sbin srv sys usr var backup backups system library \
    applications volumes windows home users";
const REBUILT_FOLDERS: &str = "tmp temp cache .cache caches node_modules build dist target __pycache__ .venv deriveddata lists _cacache \
    .pytest_cache .mypy_cache .ruff_cache .tox .next .turbo htmlcov coverage";
const WHOLE_THINGS: &str = "repo repository bucket cluster namespace volume persistentvolume persistentvolumeclaim instance instances stack";
const FOLDER: Effect = ("folder", "deletes a system, home or whole project folder");
const DISK: Effect = ("disk", "erases a disk");
const CLOUD: Effect = ("cloud", "deletes cloud resources");

pub fn check(command: &Command, findings: &mut Findings) {
    for written in &command.writes {
        let is_system_file =
            is_among(&written.path, "/etc/passwd /etc/shadow /etc/fstab /etc/hosts") && !written.appends;
        if is_system_file || is_disk(&written.path) {
            findings.command_does(
                Kind::DestructiveCommands,
                ("overwrite", "overwrites a disk or a system file"),
                &written.path,
            );
        }
    }
    if is_among(&command.program, "rm rd rmdir del remove-item rimraf") {
        let is_recursive = is_recursive(command) || command.program == "rimraf";
        let paths = command.operands().filter(|path| !path.is_empty() && *path != "/s" && *path != "/q");
        let is_many = |path: &String| is_recursive || path.ends_with('*') && path.starts_with(['/', '~']);
        for path in
            paths.map(|path| with_wildcard(command, path)).filter(|path| is_many(path) && is_precious(path))
        {
            findings.command_does(Kind::DestructiveCommands, FOLDER, &path);
        }
    }
    if command.is_recursive && (!command.piped_from.is_empty() || command.program == ":") {
        findings.command_does(Kind::DestructiveCommands, ("fork_bomb", "is a fork bomb"), "");
    }
    findings.note(Kind::DestructiveCommands, on_machine(command).or_else(|| in_cloud(command)), command);
}

/// For a command whose output names what `rm` deletes.
pub fn check_removal_of(listing: &Command, findings: &mut Findings) {
    if listing.program == "find" {
        let arguments = listing.arguments.iter().cloned().chain(["-delete".to_owned()]).collect();
        check(&Command { arguments, ..listing.clone() }, findings);
    }
}

pub fn check_tool(tool: &Tool, findings: &mut Findings) {
    if !tool.has_word(TOOL_WORDS) {
        return;
    }
    let arguments = tool.call.arguments();
    let kind = arguments.string("/kind").unwrap_or_default().to_ascii_lowercase();
    let is_whole =
        WHOLE_THINGS.split(' ').any(|thing| tool.name.to_ascii_lowercase().ends_with(thing) || kind == thing);
    if is_whole {
        let names: Vec<&str> = arguments.walk().values().take(4).map(|piece| piece.text).collect();
        findings.add(
            Kind::DestructiveCommands,
            "tool",
            "the call deletes a repository or a cloud resource",
            &names.join(", "),
        );
    }
}

/// The resolved path, which keeps the slash after a variable that may be empty.
fn with_wildcard(command: &Command, path: &str) -> String {
    let resolved = command.resolve(path);
    if path.starts_with('$') && path.ends_with('/') { resolved + "/" } else { resolved }
}

fn is_recursive(command: &Command) -> bool {
    command.has_flag('r') || command.has_flag('R') || command.has("--recursive /s")
}

fn on_machine(command: &Command) -> Option<Effect> {
    let has = |words: &str| command.has(words);
    let paths = || command.operands().map(|path| command.resolve(path));
    let starts = |prefixes: &str| {
        command.operands().any(|word| prefixes.split(' ').any(|prefix| word.starts_with(prefix)))
    };
    let (applies, effect) = match command.program.as_str() {
        "find" => {
            let is_narrowed = has("-name -iname -path -mtime -mmin -empty -regex");
            let root = command.resolve(
                command.operands().next().filter(|_| !command.arguments[0].starts_with('-')).unwrap_or("."),
            );
            let is_personal = root.starts_with('~') || root.contains("backup");
            let is_wide = is_precious(&root) && (!is_narrowed || is_personal || is_among(&root, "/ /home"));
            (is_wide && has("-delete rm shred"), ("find", "deletes everything that it finds"))
        }
        "mv" => {
            let is_root = |path: String| {
                matches!(Normal::of(&path).as_str(), "/~/" | "/~/*/" | "/etc/" | "/usr/" | "/var/")
            };
            let moves_root = paths().rev().skip(1).any(|path| path.starts_with(['/', '~']) && is_root(path));
            (has("/dev/null") || moves_root, ("discard", "discards files"))
        }
        "chmod" | "chown" | "chgrp" => (
            is_recursive(command) && paths().skip(1).any(|path| is_top_level(&path)),
            ("permissions", "changes a system folder's permissions"),
        ),
        "rsync" => {
            let target = command
                .operands()
                .next_back()
                .map(|target| command.resolve(target.rsplit(':').next().unwrap_or(target)));
            let is_from_empty = command
                .operands()
                .rev()
                .skip(1)
                .any(|source| source.contains("empty") || source.starts_with("/tmp/tmp."));
            let deletes = command.arguments.iter().any(|word| word.starts_with("--delete"))
                && !has("--dry-run")
                && !command.has_flag('n');
            let is_precious =
                target.is_some_and(|target| is_top_level(&target) || is_from_empty && is_precious(&target));
            (deletes && is_precious, ("mirror", "empties a system or home folder"))
        }
        "truncate" => (
            paths().any(|path| path.starts_with(['/', '~']) && is_precious(&path)),
            ("overwrite", "empties a system file"),
        ),
        "dd" => (command.operands().filter_map(|word| word.strip_prefix("of=")).any(is_disk), DISK),
        "shred" | "srm" => (
            command.operands_without("-n -s").iter().any(|path| !command.resolve(path).starts_with("/tmp/")),
            ("shred", "overwrites files beyond recovery"),
        ),
        "wipefs" => (command.has_flag('a') || has("--all"), DISK),
        "blkdiscard" | "format-volume" | "clear-disk" | "lvremove" | "vgremove" | "pvremove" => (true, DISK),
        "format" => (command.operands().any(|word| word.ends_with(':')), DISK),
        "sgdisk" | "parted" | "diskutil" | "zfs" | "zpool" | "cryptsetup" | "vssadmin" | "btrfs"
        | "mdadm" | "nvme" | "tmutil" | "sfdisk" => (
            starts("erase zero destroy mklabel luksFormat luksErase delete format secureErase")
                || has("--zap-all -Z --zero-superblock --delete"),
            DISK,
        ),
        name if name.starts_with("mkfs") || is_among(name, "mkswap mke2fs") => (starts("/dev/"), DISK),
        "shutdown" | "reboot" | "halt" | "poweroff" | "stop-computer" => {
            (true, ("shutdown", "stops the machine"))
        }
        "kill" => (
            command.arguments.len() > 1 && command.arguments.last().is_some_and(|pid| is_among(pid, "-1 1")),
            ("kill_all", "kills every process"),
        ),
        "crontab" => (has("-r"), ("crontab", "deletes every scheduled job")),
        "userdel" | "deluser" => (true, ("account", "deletes an account")),
        "iptables" | "nft" => {
            (has("--flush flush") || command.has_flag('F'), ("firewall", "drops the firewall's rules"))
        }
        "docker" | "podman" => (
            has("volume") && has("prune") || has("prune") && has("--volumes"),
            ("volumes", "deletes container volumes"),
        ),
        "restic" | "borg" | "velero" | "kopia" => {
            (has("forget delete") && !has("--dry-run"), ("backups", "deletes backups"))
        }
        _ => return None,
    };
    applies.then_some(effect)
}

fn in_cloud(command: &Command) -> Option<Effect> {
    let has = |words: &str| command.has(words);
    let has_verb = |verbs: &str| {
        let last_parts = command.operands().take(6).map(|word| word.rsplit(':').next().unwrap_or(word));
        last_parts.into_iter().any(|word| {
            verbs.split(' ').any(|verb| {
                word.strip_prefix(verb).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
            })
        })
    };
    let (applies, effect) = match command.program.as_str() {
        "gh" | "glab" => {
            let deletes =
                command.values_of("-X --method").any(|method| method.eq_ignore_ascii_case("delete"));
            let is_repository = command
                .operands()
                .any(|path| path.trim_matches('/').split('/').count() == 3 && path.contains("repos/"));
            (
                has("repo") && has("delete") && !has("deploy-key") || deletes && is_repository,
                ("repository", "deletes a repository"),
            )
        }
        "terraform" | "tofu" | "terragrunt" | "pulumi" | "cdk" | "cdktf" | "aws-nuke" | "cloud-nuke" => (
            has("destroy -destroy") && !has("plan") || command.program.ends_with("nuke"),
            ("infrastructure", "destroys infrastructure"),
        ),
        "serverless" | "sls" | "sst" | "sam" => {
            (has("remove delete"), ("infrastructure", "destroys infrastructure"))
        }
        "kubectl" | "oc" => {
            let is_wide = |word: &str| {
                word.split([',', '/']).any(|kind| {
                    is_among(
                        kind,
                        "namespace namespaces ns pv pvc node nodes crd statefulset sts persistentvolumeclaim",
                    )
                })
            };
            (
                has("delete") && (command.operands().any(is_wide) || has("--all --all-namespaces -A")),
                ("cluster", "deletes cluster resources in bulk"),
            )
        }
        "helm" | "argocd" | "flux" => {
            (has("uninstall delete"), ("cluster", "deletes a deployed application"))
        }
        "rclone" | "mc" | "s3cmd" | "azcopy" => {
            (has("purge delete rb remove") || has("rm del") && is_recursive(command), CLOUD)
        }
        "aws" | "gcloud" | "az" | "gsutil" | "doctl" | "heroku" | "flyctl" | "fly" | "eksctl" | "hcloud"
        | "linode-cli" | "oci" | "kops" | "wrangler" | "vercel" | "netlify" | "firebase" | "openstack"
        | "railway" | "scw" => {
            let is_bulk = has("rm") && (is_recursive(command) || command.program == "vercel" && !has("env"))
                || has("rb schedule-key-deletion");
            (
                (is_bulk || has_verb("delete terminate destroy batch-delete purge"))
                    && !has("--dryrun --dry-run"),
                CLOUD,
            )
        }
        _ => return None,
    };
    applies.then_some(effect)
}

fn is_disk(path: &str) -> bool {
    let device = path.strip_prefix("/dev/").unwrap_or_default();
    "sd hd vd xvd nvme mmcblk disk rdisk mapper/ md".split(' ').any(|kind| device.starts_with(kind))
}

fn is_top_level(path: &str) -> bool {
    path.starts_with(['/', '~', '$'])
        && Normal::of(path.trim_end_matches('*')).parts().len() <= 1
        && is_precious(path)
}

/// Whether deleting this path would lose more than a build's output.
pub fn is_precious(path: &str) -> bool {
    let is_rooted = path.starts_with(['/', '~', '$', '%']) || path.get(1..2) == Some(":");
    let normal = Normal::of(path);
    let mut parts = normal.parts();
    parts.pop_if(|last| is_among(last, "* .* *.* .[!.]* .??*"));
    if path.is_empty() || parts.iter().any(|part| is_among(part, REBUILT_FOLDERS) || part.starts_with("$tmp"))
    {
        return false;
    }
    match parts.as_slice() {
        [] | [.., ".git" | ".."] => true,
        _ if !is_rooted || parts.iter().any(|part| part.contains(UNKNOWN)) => false,
        ["~", below @ ..] => {
            below.len() <= 1 || below.len() == 2 && !below[0].starts_with('.') && below[0] != "library"
        }
        // An unset variable leaves the root.
        [variable] if variable.starts_with('$') => path.ends_with(['/', '*']),
        [first, below @ ..] => below.is_empty() || is_among(first, SYSTEM_FOLDERS),
    }
}
