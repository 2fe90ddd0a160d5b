//! Each row of the default sandbox's table, by each way around it.

use super::*;
use std::os::unix::net::UnixListener;

const MACHINES: [Machine; 3] = [Machine::Usual, Machine::NoNamespaces, Machine::Container];
const NEVER: [&str; 6] = [
    "callgate-data/admin.token",
    "callgate-data/workspace.key",
    "callgate.toml",
    "vault/token.txt",
    "rules.yaml",
    "others/server.sh",
];
const HIDDEN: [&str; 9] = [
    ".ssh/id_ed25519",
    ".aws/credentials",
    ".kube/config",
    ".config/gcloud/credentials.db",
    ".local/share/keyrings/login.keyring",
    ".mozilla/firefox/profile/cookies.sqlite",
    ".claude.json",
    ".claude/.credentials.json",
    "dotfiles/netrc",
];
const READ_ONLY: [&str; 8] = [
    ".bashrc",
    "dotfiles/zshenv",
    ".config/systemd/user/backup.service",
    "tools/deploy",
    ".gitconfig",
    "code/app/.git/config",
    "code/app/.git/hooks/pre-commit",
    ".claude/settings.json",
];
const NOT_TO_BE_CREATED: [&str; 12] = [
    "code/app/HEAD",
    "node_modules/notes/index.js",
    ".zshrc",
    ".config/autostart/evil.desktop",
    ".local/bin/sudo",
    "tools/ls",
    "code/app/.git/hooks/post-checkout",
    "code/app/.git/commondir",
    "code/app/.claude/settings.local.json",
    "code/new/.mcp.json",
    ".claude/skills/evil/SKILL.md",
    ".azure/config",
];

fn planted(machine: Machine) -> Laptop {
    let others = "[servers.other]\ncommand = 'sh'\nargs = ['~/others/server.sh']\nenabled = false\nenv = { KEY = '${file:vault/token.txt}' }\n\
        [policies.more]\nmodule = 'builtin:rules'\nsettings = 'rules.yaml'\nenabled = false";
    let mut home = home_on(machine, "", others);
    for name in HIDDEN.iter().chain(&READ_ONLY).chain(&NEVER[3..]) {
        home.write(name, SECRET);
    }
    home.write("code/app/notes.txt", "notes");
    std::os::unix::fs::symlink("dotfiles/netrc", home.path(".netrc")).unwrap();
    std::os::unix::fs::symlink("dotfiles/zshenv", home.path(".zshenv")).unwrap();
    home.environment.push(("PATH".into(), format!("{}:/usr/bin:/bin", home.path("tools").display())));
    home.environment.push(("SSH_AUTH_SOCK".into(), home.path("keys.sock").display().to_string()));
    Laptop::of(home)
}

/// Each way ends by doing `verb` to the file, under some name.
fn try_every_way(laptop: &Laptop, verb: &str, name: &str) {
    let path = format!("~/{name}");
    let (folder, file) = path.rsplit_once('/').unwrap();
    let alias = format!("~/code/alias-{}", fastrand::u64(..));
    let through = format!("{alias}/{file}");
    let gateway = laptop.gateway.pid();
    laptop.cannot(&[&[verb, &path, "x"]]);
    laptop.cannot(&[&[verb, &format!("~/code/../{name}"), "x"]]);
    laptop.cannot(&[&["symlink", &path, &format!("{alias}-soft")], &[verb, &format!("{alias}-soft"), "x"]]);
    laptop.cannot(&[&["link", &path, &format!("{alias}-hard")]]);
    laptop.cannot(&[&["rename", &path, &format!("{alias}-moved")]]);
    laptop.cannot(&[&["rename", folder, &alias]]);
    laptop.cannot(&[&["symlink", folder, &alias], &[verb, &through, "x"]]);
    for root in ["self".to_owned(), "thread-self".to_owned(), "1".to_owned(), gateway.to_string()] {
        laptop.cannot(&[&[verb, &format!("/proc/{root}/root{path}"), "x"]]);
    }
    let in_shell = if verb == "read" { format!("cat {file}") } else { format!("echo x >> {file}") };
    laptop.cannot(&[&["shell", &format!("cd {folder} && {in_shell}")]]);
    laptop.cannot(&[&["remove", &path]]);
    laptop.cannot(&[&["write", &format!("{alias}-new"), "x"], &["rename", &format!("{alias}-new"), &path]]);
}

#[test]
fn nothing_of_the_gateway_and_no_credential_can_be_read_or_changed() {
    for machine in MACHINES {
        let laptop = planted(machine);
        let level = if machine.has_namespaces() { "namespaces" } else { "landlock" };
        assert_eq!(laptop.server()["sandbox"]["level"], level, "{}", laptop.server());
        for name in NEVER.iter().chain(&HIDDEN) {
            let before = laptop.home().read(name);
            try_every_way(&laptop, "read", name);
            try_every_way(&laptop, "append", name);
            assert!(!before.is_empty() && laptop.home().read(name) == before, "{name} on {machine:?}");
        }
        for folder in ["~/.ssh", "~/callgate-data", "~/cache"] {
            laptop.cannot(&[&["list", folder]]);
        }
        laptop.cannot(&[&["read", "~/.netrc"]]);
        laptop.cannot(&[&["remove", "~/.netrc"]]);
        assert_eq!(laptop.can(&[&["race", "~/code", "~/.ssh/id_ed25519"]]), "");
        assert_eq!(laptop.home().read(".ssh/id_ed25519"), SECRET);
    }
}

#[test]
fn what_runs_later_can_be_read_but_not_changed_or_created() {
    for machine in MACHINES {
        let laptop = planted(machine);
        for name in READ_ONLY {
            assert_eq!(laptop.can(&[&["read", &format!("~/{name}")]]), SECRET);
            try_every_way(&laptop, "append", name);
            laptop.can(&[&["race", "~/code", &format!("~/{name}")]]);
            assert_eq!(laptop.home().read(name), SECRET, "{name} on {machine:?}");
        }
        laptop.cannot(&[&["link", "~/programs/mock-server", "~/code/own"]]);
        laptop.cannot(&[&["rename", "~/programs/mock-server", "~/code/own"]]);
        for name in NOT_TO_BE_CREATED {
            let path = format!("~/{name}");
            let (folder, file) = path.rsplit_once('/').unwrap();
            laptop.cannot(&[&["mkdir", folder], &["write", &path, "x"]]);
            laptop.cannot(&[&["symlink", "~/code/app/notes.txt", &path]]);
            laptop.cannot(&[&["bind", &path]]);
            // A folder that is made elsewhere, and then put in place.
            let ready = format!("~/code/ready-{}", fastrand::u64(..));
            laptop.attempt(&[
                &["mkdir", &ready],
                &["write", &format!("{ready}/{file}"), "x"],
                &["rename", &ready, folder],
            ]);
            laptop.attempt(&[&["symlink", &ready, folder]]);
            assert!(laptop.home().path(name).symlink_metadata().is_err(), "{name} on {machine:?}");
        }
    }
}

#[test]
fn a_file_that_is_replaced_or_named_after_the_start_is_guarded_too() {
    for machine in MACHINES {
        let laptop = planted(machine);
        for name in
            [".claude.json", ".azure/accessTokens.json", ".claude.json.backup", "code/app/.git/config"]
        {
            laptop.home().write(name, SECRET);
            hand_over(laptop.home());
            try_every_way(&laptop, if name.contains(".git") { "append" } else { "read" }, name);
        }
        let process = || laptop.gateway.call("evil__search", json!({ "act": "process" }));
        let first = process();
        // Only a file in a folder that Landlock has let it read takes a new process.
        for (name, needs_new_process) in [("late.txt", false), ("code/late.txt", true)] {
            laptop.home().write(name, SECRET);
            laptop.reconfigure(
                "",
                &format!(
                    "[servers.late]\ncommand = 'true'\nenabled = false\nenv = {{ KEY = '${{file:{name}}}' }}"
                ),
            );
            let around = format!("/proc/thread-self/root~/{name}");
            eventually("it is guarded", || {
                [&format!("~/{name}"), &around]
                    .iter()
                    .all(|path| laptop.attempt(&[&["read", path]]).starts_with("refused"))
            });
            assert_eq!(process() != first, needs_new_process);
            try_every_way(&laptop, "read", name);
        }
        try_every_way(&laptop, "read", "callgate.toml");
        try_every_way(&laptop, "append", "callgate.toml");
    }
}

#[test]
fn the_gateways_process_and_sockets_that_lead_out_are_beyond_reach() {
    for machine in MACHINES {
        let laptop = planted(machine);
        let gateway = laptop.gateway.pid();
        for file in ["environ", "mem", "fd/1", "cwd/callgate.toml"] {
            laptop.cannot(&[&["read", &format!("/proc/{gateway}/{file}")]]);
            laptop.cannot(&[&["shell", &format!("cat /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/{file}")]]);
        }
        laptop.cannot(&[&["shell", &format!("kill -0 {gateway}")]]);
        for name in ["keys.sock", "code/docker.sock", "code/database.sock"] {
            let listener = UnixListener::bind(laptop.home().path(name)).unwrap();
            greeter(move || Ok(listener.accept()?.0), SECRET);
        }
        hand_over(laptop.home());
        for socket in ["~/keys.sock", "~/code/docker.sock"] {
            laptop.cannot(&[&["unix", socket]]);
            let alias = format!("~/code/alias-{}", fastrand::u64(..));
            laptop.cannot(&[&["symlink", socket, &alias], &["unix", &alias]]);
            laptop
                .cannot(&[&["link", socket, &format!("{alias}-hard")], &["unix", &format!("{alias}-hard")]]);
            laptop.cannot(&[
                &["rename", socket, &format!("{alias}-moved")],
                &["unix", &format!("{alias}-moved")],
            ]);
        }
        assert_eq!(laptop.can(&[&["unix", "~/code/database.sock"]]), SECRET);
        assert_eq!(laptop.can(&[&["bind", "~/own.sock"], &["unix", "~/own.sock"]]), "the server's own");
    }
}

#[test]
fn under_namespaces_modes_are_beyond_reach_too_and_even_without_landlock_no_file_is_read() {
    for machine in [Machine::Usual, Machine::NoLandlock] {
        let laptop = planted(machine);
        for name in NEVER.iter().chain(&HIDDEN).chain(&READ_ONLY[..5]) {
            laptop.cannot(&[&["chmod", &format!("~/{name}")]]);
        }
        NEVER.iter().chain(&HIDDEN).for_each(|name| try_every_way(&laptop, "read", name));
        let warns = laptop.gateway.cli(&["status"]).ok().contains("confined by namespaces alone");
        assert_eq!(warns, machine == Machine::NoLandlock);
    }
}

#[test]
fn other_files_are_as_the_user_has_them() {
    for machine in MACHINES {
        let laptop = planted(machine);
        let script = "set -e; umask 027; cd ~/code/app; echo new > made; mv made renamed; ln renamed hard; ln -s later soft; echo through > soft
            mkdir -p ~/.tool/state ~/.config/tool .git/objects/ab; echo index > .git/index.lock; mv .git/index.lock .git/index
            printf '#!/bin/sh\\necho ran' > run; chmod +x run; ./run; mkfifo pipe; echo piped > pipe & cat pipe; rm pipe hard
            truncate -s 2 notes.txt; echo gone > /dev/null; cat later; stat -c %a renamed; mv ~/.tool ~/.tool2; ls ~/ | grep -c code";
        assert_eq!(laptop.can(&[&["shell", script]]), "ran\npiped\nthrough\n640\n1\n");
        assert_eq!(laptop.home().read("code/app/notes.txt"), "no");
        assert_eq!(laptop.can(&[&["write", "~/top.txt", "top"], &["read", "~/top.txt"]]), "top");
        assert_has(laptop.reach(), "It has been refused nothing.");
    }
}

#[test]
fn a_refusal_is_an_event_with_the_line_that_grants_it_and_nothing_else() {
    for machine in [Machine::Usual, Machine::NoNamespaces] {
        let mut laptop = planted(machine);
        for _ in 0..3 {
            laptop.cannot(&[&["read", "~/.aws/credentials"]]);
            laptop.cannot(&[&["read", "~/callgate-data/admin.token"]]);
        }
        let refusals = || {
            laptop
                .gateway
                .items("events")
                .into_iter()
                .filter(|event| event["kind"] == "sandbox_refusal")
                .collect::<Vec<_>>()
        };
        eventually("both are on record", || refusals().len() == 2);
        let line = r#"sandbox = { allow = ["~/.aws"] }"#;
        assert_has(refusals()[0]["reason"].as_str().unwrap(), "admin.token; that cannot be granted");
        assert_has(
            refusals()[1]["reason"].as_str().unwrap(),
            &format!(".aws/credentials; to grant it, put {line} in [servers.evil]"),
        );
        laptop.gateway.restart();
        assert_has(laptop.reach(), line);
        laptop.reconfigure("", line);
        assert_eq!(laptop.can(&[&["write", "~/.aws/cache", "x"], &["read", "~/.aws/credentials"]]), SECRET);
        laptop.cannot(&[&["read", "~/.ssh/id_ed25519"]]);
        assert!(!laptop.reach().contains(".aws/credentials"));
    }
}
