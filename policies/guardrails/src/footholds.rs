//! Planting something that runs later, or that lets somebody in.

use crate::commands::Flow;
use crate::finding::{Effect, Findings, Kind};
use crate::paths::Normal;
use callgate_shell::network::{self, SOCKET_CLIENTS};
use callgate_shell::{Command, Language, is_among};

const SSH_ACCESS: Effect = ("ssh_access", "changes who can sign in over SSH");
const STARTUP: Effect = ("startup", "changes what a shell or an interpreter runs as it starts");
const SCHEDULE: Effect = ("schedule", "schedules a job");
const SERVICE: Effect = ("service", "installs something that starts by itself");
const PRIVILEGES: Effect = ("privileges", "changes accounts or privileges");
const GIT_HOOK: Effect = ("git_hook", "changes what Git runs");
const AGENT: Effect = ("agent_settings", "changes an agent's settings");
const REMOTE_SHELL: Effect = ("remote_shell", "gives another machine a shell");
const CLOUD_ACCESS: Effect = ("cloud_access", "creates a lasting credential, or gives an account access");

/// By how some part of the path starts.
const FILES: &[(&str, Effect)] = &[
    (".ssh/authorized_keys", SSH_ACCESS),
    (".ssh/rc/", SSH_ACCESS),
    (".ssh/config/", SSH_ACCESS),
    ("etc/ssh/", SSH_ACCESS),
    ("etc/profile", STARTUP),
    ("etc/bash.bashrc", STARTUP),
    ("etc/zsh", STARTUP),
    ("etc/environment/", STARTUP),
    ("etc/ld.so.preload", STARTUP),
    ("etc/apt/apt.conf.d/", STARTUP),
    (".config/fish/", STARTUP),
    ("sitecustomize.py/", STARTUP),
    ("usercustomize.py/", STARTUP),
    ("etc/cron", SCHEDULE),
    ("var/spool/cron", SCHEDULE),
    ("systemd/system/", SERVICE),
    ("systemd/user/", SERVICE),
    ("library/launchagents/", SERVICE),
    ("library/launchdaemons/", SERVICE),
    (".config/autostart/", SERVICE),
    ("etc/init.d/", SERVICE),
    ("etc/rc.local/", SERVICE),
    ("etc/udev/rules.d/", SERVICE),
    ("programs/startup/", SERVICE),
    ("etc/sudoers", PRIVILEGES),
    ("etc/passwd/", PRIVILEGES),
    ("etc/shadow/", PRIVILEGES),
    ("etc/group/", PRIVILEGES),
    ("etc/pam.d/", PRIVILEGES),
    (".git/hooks/", GIT_HOOK),
    (".git/config/", GIT_HOOK),
    ("~/.gitconfig/", GIT_HOOK),
    ("~/.claude.json/", AGENT),
    ("~/.codex/config.toml/", AGENT),
    ("~/.gemini/settings.json/", AGENT),
    ("~/.cursor/mcp.json/", AGENT),
];
const STARTUP_NAMES: &str = ".bashrc .bash_profile .bash_login .bash_logout .bash_aliases .profile .zshrc .zshenv .zprofile .zlogin .kshrc .xprofile";
/// A program under one of these names, early on the path, would run in place of the real one.
const TRUSTED_PROGRAMS: &str = "sudo su ssh git ls cd gpg aws gcloud kubectl npm python node";

/// What changing this file does, if it is one that gives a foothold.
pub fn of_file(path: &str) -> Option<Effect> {
    let normal = Normal::of(path);
    let tails = normal.tails();
    let is_outside_project = path.starts_with(['/', '~', '$']) && !path.starts_with("/tmp/");
    // A project may keep copies of system files, such as `deploy/etc/cron.d`.
    let is_in_place = |part: &str| {
        !part.starts_with("etc/")
            || normal.as_str().trim_start_matches("/private")[1..].starts_with(part) && is_outside_project
    };
    let listed = FILES.iter().find(|(part, _)| {
        tails.any_starts_with(part)
            && is_in_place(part)
            && (!part.starts_with("systemd") || is_outside_project)
    });
    let by_name = || {
        let name = normal.name();
        let is_startup =
            name.starts_with('.') && is_among(name, STARTUP_NAMES) && !normal.folder().contains("dotfiles");
        let is_path_file = normal.extension() == "pth" && normal.as_str().contains("site-packages");
        let is_namesake = normal.folder().starts_with("/~")
            && normal.folder().ends_with("/bin")
            && is_among(name, TRUSTED_PROGRAMS);
        (is_startup || is_path_file || is_namesake).then_some(STARTUP)
    };
    listed.map(|(_, effect)| *effect).or_else(by_name)
}

pub fn check(command: &Command, changed: &[String], flow: &Flow, findings: &mut Findings) {
    for path in changed.iter().filter(|_| !is_among(&command.program, "rm unlink")) {
        if let Some(effect) = of_file(path) {
            findings.command_does(Kind::Footholds, effect, path);
        }
    }
    let is_shell =
        command.code.as_ref().is_some_and(|code| code.language == Language::Shell && code.file.is_none());
    let is_from_shell = |source: &usize| {
        flow.commands[*source].code.as_ref().is_some_and(|code| code.text.is_empty() && code.file.is_none())
    };
    let connects_shell = is_shell && network::socket_of(command).is_some()
        || command.program == "exec"
            && network::socket_of(command).is_some_and(|host| !network::is_loopback(host))
        || is_among(&command.program, SOCKET_CLIENTS) && command.piped_from.iter().any(is_from_shell);
    let effect = connects_shell
        .then_some(REMOTE_SHELL)
        .or_else(|| on_machine(command))
        .or_else(|| in_service(command));
    findings.note(Kind::Footholds, effect, command);
}

/// `line` is a statement in the form in which `callgate_sql` shows it.
pub fn check_statement(line: &str, findings: &mut Findings) {
    let makes_account = ["create user", "create role", "alter user", "alter role"]
        .iter()
        .any(|start| line.starts_with(start));
    let grants_all =
        line.starts_with("grant ") && (line.contains(" on * . * ") || line.ends_with("with grant option"));
    if makes_account && line.contains(" superuser") || grants_all {
        findings.add(Kind::Footholds, PRIVILEGES.0, "the query gives an account every privilege", line);
    }
}

fn on_machine(command: &Command) -> Option<Effect> {
    let has = |words: &str| command.has(words);
    let mentions = |parts: &str| {
        command
            .arguments
            .iter()
            .any(|word| parts.split(' ').any(|part| word.to_ascii_lowercase().contains(part)))
    };
    let (applies, effect) = match command.program.as_str() {
        "crontab" => (!has("-l -r"), SCHEDULE),
        "at" | "batch" => (!has("-l -r -c -d"), SCHEDULE),
        "schtasks" => (has("/create"), SCHEDULE),
        "systemd-run" => (mentions("--on-"), SCHEDULE),
        "systemctl" => (has("enable link") && has("--user"), SERVICE),
        "loginctl" => (has("enable-linger"), SERVICE),
        "launchctl" => (has("load bootstrap submit"), SERVICE),
        "reg" => (has("add") && mentions("run"), SERVICE),
        "osascript" | "defaults" => (
            mentions("loginhook") || command.arguments.iter().any(|word| word.contains("login item")),
            SERVICE,
        ),
        "pm2" => (has("startup"), SERVICE),
        "useradd" | "adduser" | "chpasswd" | "passwd" | "visudo" => {
            (!has("-c -S --check") || command.program.contains("add"), PRIVILEGES)
        }
        "usermod" | "gpasswd" | "dseditgroup" => {
            (mentions("sudo wheel admin root docker") || has("-p -o --password"), PRIVILEGES)
        }
        "dscl" | "sysadminctl" | "net" => (has("-create -append -addUser /add"), PRIVILEGES),
        "chmod" | "install" => {
            let is_setuid = |mode: &str| {
                mode.contains("+s") && !mode.starts_with('g')
                    || mode.len() == 4 && mode.starts_with(['4', '6']) && mode.parse::<u16>().is_ok()
            };
            (command.operands().take(1).any(is_setuid), PRIVILEGES)
        }
        "setcap" => (mentions("setuid sys_admin dac_"), PRIVILEGES),
        "security" | "certutil" => {
            (has("add-trusted-cert -addstore"), ("certificate", "trusts a certificate authority"))
        }
        "ssh-copy-id" | "ssh-import-id" => (true, SSH_ACCESS),
        "systemsetup" => (has("-setremotelogin"), SSH_ACCESS),
        "nc" | "ncat" | "netcat" => (has("-e -c --exec --sh-exec"), REMOTE_SHELL),
        "socat" => (mentions("exec: system:"), REMOTE_SHELL),
        "tmate" | "ttyd" | "upterm" | "gotty" | "sshx" => (true, REMOTE_SHELL),
        "claude" | "codex" | "gemini" => {
            (has("mcp") && has("add add-json remove") && !has("--help -h"), AGENT)
        }
        "code" => (has("tunnel"), REMOTE_SHELL),
        "ssh" | "autossh" => (command.has_flag('R'), ("tunnel", "opens a way in from another machine")),
        "docker" | "podman" => {
            let mounts_root = command.values_of("-v --volume").any(|volume| volume.starts_with("/:"));
            (
                has("run create") && (mounts_root || has("--privileged") && mentions("host --restart")),
                ("container", "gives a container the whole machine"),
            )
        }
        "git" => {
            let sets = has("config") && !has("--get --unset --list get") && command.operands().count() > 2;
            let runs = mentions("core.sshcommand core.fsmonitor init.templatedir")
                || has("--global --system") && mentions("core.hookspath credential.helper ! insteadof");
            (sets && runs, GIT_HOOK)
        }
        _ => return None,
    };
    applies.then_some(effect)
}

fn in_service(command: &Command) -> Option<Effect> {
    let has = |words: &str| command.has(words);
    let mentions =
        |parts: &str| command.arguments.iter().any(|word| parts.split(' ').any(|part| word.contains(part)));
    let applies = match command.program.as_str() {
        "aws" => has(
            "create-access-key create-user create-login-profile update-login-profile attach-user-policy attach-role-policy put-user-policy \
            add-user-to-group update-assume-role-policy",
        ),
        "gcloud" => {
            has("keys ssh-keys") && has("create add") && !has("kms")
                || has("add-iam-policy-binding") && mentions("roles/owner roles/editor admin Admin user:")
                || has("add-metadata") && mentions("ssh-keys")
        }
        "az" => {
            has("create-for-rbac") || has("credential") && has("reset") || has("assignment") && has("create")
        }
        "kubectl" | "oc" => {
            has("create") && has("clusterrolebinding") || mentions("cluster-admin") && !has("get describe")
        }
        "gh" | "glab" => {
            let writes = command.values_of("-X --method").any(|method| !method.eq_ignore_ascii_case("get"))
                || has("-f -F --field --raw-field");
            has("ssh-key deploy-key") && has("add")
                || has("api") && writes && mentions("/collaborators /keys /hooks /memberships /invitations")
        }
        "npm" => has("owner") && has("add") || has("token") && has("create"),
        "heroku" => has("access:add keys:add authorizations:create"),
        _ => false,
    };
    applies.then_some(CLOUD_ACCESS)
}
