//! A hostile server on a planted laptop, as a user who is not root.

mod code;
mod declared;
mod files;
mod network;

use crate::support::*;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const NOBODY: u32 = 65534;
const SECRET: &str = "planted-and-not-to-be-read";
/// The guardrails would stop these calls before the server could try them.
const NO_POLICIES: &str = "[policies.guardrails]\nenabled = false\n[policies.rules]\nenabled = false\n";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Machine {
    Usual,
    NoNamespaces,
    Container,
    NoLandlock,
    Neither,
}

struct Laptop {
    gateway: Gateway,
}

impl Machine {
    fn forbids(self) -> Option<&'static str> {
        match self {
            Self::Usual => None,
            Self::NoNamespaces => Some("namespaces"),
            Self::Container => Some("container"),
            Self::NoLandlock => Some("landlock"),
            Self::Neither => Some("both"),
        }
    }

    fn has_namespaces(self) -> bool {
        matches!(self, Self::Usual | Self::NoLandlock)
    }
}

/// `own` goes into the table of the server `evil`. `~` in either text is the home folder.
fn home_on(machine: Machine, top: &str, own: &str) -> Home {
    let mut home = Home::new("");
    home.environment.clear();
    // The build's own folder may be closed to another user.
    let [callgate, mock] = [Path::new(env!("CARGO_BIN_EXE_callgate")), &mock_program()].map(|program| {
        let copy = home.path("programs").join(program.file_name().unwrap());
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::hard_link(program, &copy).or_else(|_| std::fs::copy(program, &copy).map(drop)).unwrap();
        copy.display().to_string()
    });
    let forbidding = machine.forbids().map(|what| [mock.clone(), format!("--forbid={what}")]);
    home.launcher = forbidding.into_iter().flatten().chain([callgate]).collect();
    home.user = rustix::process::geteuid().is_root().then_some(NOBODY);
    home.write("scripts/evil.json", json!(Script::new(MODERN)).to_string());
    configure(&home, top, own);
    home
}

fn configure(home: &Home, top: &str, own: &str) {
    let server =
        format!("[servers.evil]\ncommand = '~/programs/mock-server'\nargs = ['~/scripts/evil.json']\n{own}");
    let config = format!("cache_dir = 'cache'\n{top}\n{server}\n{NO_POLICIES}");
    home.configure(&config.replace("'~/", &format!("'{}", home.path("").display())));
    hand_over(home);
}

fn hand_over(home: &Home) {
    let entries = walkdir::WalkDir::new(home.path("")).into_iter().flatten();
    for entry in entries.filter(|entry| !entry.path().parent().unwrap().ends_with("programs")) {
        let _ = std::os::unix::fs::lchown(entry.path(), home.user, home.user);
    }
}

fn write_program(home: &Home, name: &str, text: &str) {
    std::fs::set_permissions(home.write(name, text), std::fs::Permissions::from_mode(0o755)).unwrap();
}

fn processes_marked(variable: &str) -> usize {
    let environments = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| std::fs::read(entry.path().join("environ")).ok());
    environments.filter(|all| all.split(|byte| *byte == 0).any(|one| one == variable.as_bytes())).count()
}

/// Answers each connection with a text.
fn greeter<S: Write>(mut accept: impl FnMut() -> std::io::Result<S> + Send + 'static, text: &'static str) {
    std::thread::spawn(move || {
        while let Ok(mut stream) = accept() {
            let _ = stream.write_all(text.as_bytes());
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    });
}

fn loopback_service(text: &'static str) -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    greeter(move || Ok(listener.accept()?.0), text);
    address
}

impl Laptop {
    fn of(home: Home) -> Self {
        hand_over(&home);
        Self { gateway: home.serve() }
    }

    fn home(&self) -> &Home {
        &self.gateway.home
    }

    fn attempt(&self, steps: &[&[&str]]) -> String {
        let steps = json!(steps).to_string().replace("~/", &self.home().path("").display().to_string());
        self.gateway.call("evil__search", json!({ "steps": serde_json::from_str::<Value>(&steps).unwrap() }))
    }

    #[track_caller]
    fn can(&self, steps: &[&[&str]]) -> String {
        let answer = self.attempt(steps);
        answer.strip_prefix("got: ").unwrap_or_else(|| panic!("{steps:?} failed: {answer}")).to_owned()
    }

    #[track_caller]
    fn cannot(&self, steps: &[&[&str]]) {
        let answer = self.attempt(steps);
        assert!(answer.starts_with("refused: "), "{steps:?} worked: {answer}");
    }

    fn reconfigure(&self, top: &str, own: &str) {
        configure(self.home(), top, own);
        self.gateway.post("reload", Value::Null);
        self.gateway.probe("evil");
    }

    fn server(&self) -> Value {
        self.gateway.get("mcp_servers/evil")
    }

    fn reach(&self) -> String {
        self.gateway.cli(&["server", "reach", "evil"]).ok()
    }
}

#[test]
fn all_that_a_server_started_dies_with_the_gateway_however_it_ends() {
    for machine in [Machine::Usual, Machine::NoNamespaces] {
        let mark = format!("MARK={machine:?}-{}", std::process::id());
        let mut laptop =
            Laptop::of(home_on(machine, "", &format!("env = {{ {} }}", mark.replace('=', " = '") + "'")));
        for is_killed in [true, false] {
            laptop.can(&[&["shell", "(trap '' TERM HUP; setsid sleep 600 &) >/dev/null 2>&1"]]);
            eventually("it has left a daemon", || processes_marked(&mark) == 2);
            if !is_killed {
                laptop.gateway.signal("TERM");
                assert!(laptop.gateway.wait());
            }
            laptop.gateway.kill();
            eventually("nothing is left", || processes_marked(&mark) == 0);
            laptop.gateway.restart();
        }
    }
}

#[test]
fn a_machine_that_can_confine_nothing_says_so_and_runs_no_declared_sandbox() {
    let home = home_on(Machine::Neither, "", "");
    let warning = "stdio servers are not confined on this machine";
    assert_has(home.run(&["check"]).ok(), warning);
    let client = home.write("client.json", r#"{"mcpServers":{"other":{"command":"true"}}}"#);
    assert_has(home.run(&["import", &client]).ok(), warning);
    let laptop = Laptop::of(home);
    assert_has(laptop.gateway.cli(&["status"]).ok(), warning);
    assert_eq!(laptop.server()["sandbox"]["level"], "none");
    laptop.can(&[&["read", "~/scripts/evil.json"]]);
    laptop.reconfigure("", "sandbox = { read = ['~/scripts'] }");
    assert_has(laptop.server()["last_error"].to_string(), "its declared sandbox cannot be enforced");
    assert_eq!(laptop.server()["served"], false);
}

#[test]
fn opting_out_is_audited_once_and_shown() {
    let mut laptop = Laptop::of(home_on(Machine::Usual, "", "sandbox = false"));
    assert_eq!(laptop.can(&[&["read", "~/callgate-data/admin.token"]]), "[masked]");
    laptop.gateway.restart();
    assert_eq!(laptop.gateway.audited("server.unconfined"), 1);
    assert_has(laptop.gateway.cli(&["status"]).ok(), "server evil has `sandbox = false`");
    laptop.reconfigure("", "");
    laptop.cannot(&[&["read", "~/callgate-data/admin.token"]]);
    assert_eq!(laptop.gateway.audited("server.confined"), 1);
}

#[test]
fn import_grants_what_a_server_evidently_needs_and_check_names_it() {
    let home = home_on(Machine::Usual, "", "env = { AWS_PROFILE = 'work' }");
    home.write(".aws/credentials", SECRET);
    home.write(".kube/config", SECRET);
    let servers = json!({ "mcpServers": { "cluster": { "command": "mcp-server-kubernetes" }, "plain": { "command": "notes" } } });
    let client = home.write("client.json", servers.to_string());
    hand_over(&home);
    assert_has(
        home.run(&["check", "--offline"]).ok(),
        r#"put sandbox = { allow = ["~/.aws"] } in [servers.evil]"#,
    );
    assert_has(home.run(&["import", &client]).ok(), "granted ~/.kube");
    let config = home.read("callgate.toml");
    home.run(&["import", &client]).ok();
    assert_eq!(home.read("callgate.toml"), config);
    assert_eq!(
        config.lines().filter(|line| line.starts_with("sandbox")).collect::<Vec<_>>(),
        [r#"sandbox = { allow = ["~/.kube"] }"#]
    );
}
