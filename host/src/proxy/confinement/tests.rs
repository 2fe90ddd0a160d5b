use super::hosts::{Destination, HostPattern, is_link_local};
use super::places::spellings;
use super::registries::registries_in;
use super::rules::{Barrier, FileRules, Need, Protected};
use super::{Access, NetworkRules, Others, Program};
use std::path::{Path, PathBuf};

fn paths(list: &str) -> Vec<PathBuf> {
    list.split_whitespace().map(PathBuf::from).collect()
}

fn laptop() -> FileRules {
    FileRules {
        elsewhere: Access::Write,
        protected: Protected { never: paths("/h/data /h/conf/callgate.toml"), sealed: paths("/opt/other") },
        hidden: paths("/h/.ssh /h/.config/gh"),
        read_only: paths("/h/.bashrc /h/.local/bin"),
        package: Some("/h/data/code/own".into()),
        code: paths("/h/server/node_modules"),
        sources: paths("/h/server"),
        ..FileRules::default()
    }
}

#[test]
fn each_path_meets_the_barrier_that_names_its_grant() {
    let hidden = |place: &str| Err(Barrier::Hidden(place.into()));
    let read_only = |place: &str| Err(Barrier::ReadOnly(place.into()));
    for (path, need, expected) in [
        ("/h/.ssh/id", Need::Read, hidden("/h/.ssh")),
        ("/h/.ssh.bak/id", Need::Read, hidden("/h/.ssh")),
        ("/p/HEAD", Need::Write, read_only("/p/HEAD")),
        ("/p/.git/HEAD", Need::Write, Ok(())),
        ("/srv/notes.git/hooks/update", Need::Write, read_only("/srv/notes.git/hooks")),
        ("/h/server/package.json", Need::Write, read_only("/h/server/package.json")),
        ("/h/.sshfs/notes", Need::Write, Ok(())),
        ("/h/.bashrc", Need::Read, Ok(())),
        ("/h/.bashrc~", Need::Write, read_only("/h/.bashrc")),
        ("/h/conf/.callgate.toml.swp", Need::Read, Err(Barrier::Never)),
        ("/h/conf/callgate.toml.tmpX1", Need::Read, Err(Barrier::Never)),
        ("/h/conf", Need::MoveTree, Err(Barrier::Never)),
        ("/h/.config", Need::Write, Ok(())),
        ("/h/.config", Need::MoveTree, read_only("/h/.config")),
        ("/p/.GIT/Hooks/pre-push", Need::Write, read_only("/p/.GIT/Hooks")),
        ("/p/.git/modules/lib/config", Need::Write, read_only("/p/.git/modules/lib/config")),
        ("/p/.git/refs/heads/config", Need::Write, Ok(())),
        ("/p/.git", Need::Write, read_only("/p/.git")),
        ("/p/.vscode", Need::MoveTree, read_only("/p/.vscode")),
        ("/p/.claude/worktrees/a/main.rs", Need::Write, Ok(())),
        ("/tmp/tmux-1000", Need::MoveTree, read_only("/tmp/tmux-1000")),
        ("/h/data/code/own/index.js", Need::Read, Ok(())),
        ("/h/data/code/own/index.js", Need::Write, Err(Barrier::Never)),
        ("/h/data/code/own/memory.jsonl.1f.tmp", Need::Move, Ok(())),
        ("/h/data/code/own/link.log", Need::MoveTree, Err(Barrier::Never)),
        ("/h/data/code/other/memory.jsonl", Need::Read, Err(Barrier::Never)),
        ("/h/server/lib.js", Need::Write, read_only("/h/server/lib.js")),
        ("/h/server/token.json", Need::Write, Ok(())),
        ("/opt/other/state.db", Need::Write, Err(Barrier::Never)),
    ] {
        assert_eq!(laptop().judge(Path::new(path), need), expected, "{need:?} {path}");
    }
}

#[test]
fn no_grant_reaches_the_gateways_files_and_what_may_be_written_may_be_read() {
    let mut random = fastrand::Rng::with_seed(7);
    let names =
        ["h", "data", "conf", "callgate.toml", ".ssh", ".config", "gh", ".git", "config", "server", "a.db"];
    let mut path = move || {
        (0..random.usize(0..5))
            .fold(PathBuf::from("/h"), |path, _| path.join(names[random.usize(..names.len())]))
    };
    for round in 0..5000 {
        let elsewhere = [Access::None, Access::Read, Access::Write][round % 3];
        let rules =
            FileRules { elsewhere, read: vec![path()], write: vec![path()], allow: vec![path()], ..laptop() };
        let asked = path();
        let [may_read, may_write, may_move] =
            [Need::Read, Need::Write, Need::MoveTree].map(|need| rules.judge(&asked, need).is_ok());
        assert!(may_read >= may_write && may_write >= may_move, "{asked:?} in {rules:?}");
        assert!(
            !may_read || rules.protected.never.iter().all(|place| !asked.starts_with(place)),
            "{asked:?} in {rules:?}"
        );
        assert!(
            !may_move || rules.protected.never.iter().all(|place| !place.starts_with(&asked)),
            "{asked:?} in {rules:?}"
        );
    }
}

#[test]
fn a_path_is_spelt_at_each_link_on_its_way() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    std::fs::create_dir(root.join("real")).unwrap();
    for (link, target) in [("config", "real"), ("real/gh", "../vault"), ("loop", "loop")] {
        std::os::unix::fs::symlink(target, root.join(link)).unwrap();
    }
    assert_eq!(
        spellings(&root.join("config/gh/hosts")),
        ["config/gh/hosts", "real/gh/hosts", "vault/hosts"].map(|path| root.join(path))
    );
    assert_eq!(spellings(&root.join("loop")).last(), Some(&root.join("loop")));
}

#[test]
fn a_host_is_granted_by_its_name_and_port() {
    let granted = ["API.Example", "db.example:5432", "*.cdn.example", "[::1]:6379", "10.0.0.5:*"];
    let rules = NetworkRules {
        others: Others::Refused,
        granted: granted.iter().map(|host| HostPattern::parse(host).unwrap()).collect(),
    };
    let grants =
        |host: &str, port| rules.grants(&Destination { host: url::Host::parse(host).unwrap(), port });
    for (host, port) in [
        ("api.example", 80),
        ("api.example", 443),
        ("db.example", 5432),
        ("a.b.cdn.example", 443),
        ("127.0.0.1", 6379),
        ("10.0.0.5", 22),
    ] {
        assert!(grants(host, port), "{host}:{port}");
    }
    for (host, port) in [
        ("api.example", 22),
        ("x.api.example", 443),
        ("db.example", 443),
        ("cdn.example", 443),
        ("evilcdn.example", 443),
        ("127.0.0.2", 6379),
    ] {
        assert!(!grants(host, port), "{host}:{port}");
    }
    assert!(rules.may_look_up("db.example") && !rules.may_look_up("stolen-bytes.example"));
    for bad in [
        "",
        "*",
        "a b",
        "https://a.example",
        "a.example/path",
        "a.example:0",
        "a.example:http",
        "*.10.0.0.1",
        "a..example",
    ] {
        assert!(HostPattern::parse(bad).is_err(), "{bad}");
    }
}

#[test]
fn link_local_addresses_are_known_in_each_form() {
    let is_one = |address: &str| is_link_local(address.parse().unwrap());
    assert!(["169.254.7.7", "::ffff:169.254.7.7", "64:ff9b::a9fe:707", "fe80::7"].into_iter().all(is_one));
    assert!(!["127.0.0.1", "10.0.0.1", "203.0.113.5", "2001:db8::1"].into_iter().any(is_one));
}

#[test]
fn a_command_is_seen_through_its_launchers() {
    let seen = |line: &str| {
        let words = shlex::split(line).unwrap();
        let program = Program {
            path: (&words[0]).into(),
            args: words[1..].to_vec(),
            folder: Some("/start".into()),
            ..Program::default()
        };
        let shown = |one: Program| {
            format!("{}: {} {}", one.folder.unwrap().display(), one.path.display(), one.args.join(" "))
        };
        program.commands().into_iter().map(shown).collect::<Vec<_>>().join("; ")
    };
    for (line, expected) in [
        ("node -c a.js", "/start: node -c a.js"),
        ("env A=1 npx -y notes", "/start: npx -y notes"),
        ("bash -lc 'cd /srv&& A=1 exec env ./run \"a b\"; cat'", "/srv: /srv/./run a b; /srv: cat "),
        ("uv --directory app run main.py", "/start/app: uv run main.py"),
        ("sh -c 'uv run --project=/srv notes'", "/srv: uv run notes"),
        ("sh -c '\"'", ""),
    ] {
        assert_eq!(seen(line), expected);
    }
}

#[test]
fn only_registries_with_no_login_stand_in_for_npms_settings() {
    let settings = "\u{feff}registry = https://me:word@npm.example/a/?key=1\r\n//npm.example/:_authToken=word\n@team:registry=${TEAM}\n";
    assert_eq!(
        registries_in(settings),
        "registry=https://npm.example/a/\n@team:registry=https://withheld.invalid/\n"
    );
}
