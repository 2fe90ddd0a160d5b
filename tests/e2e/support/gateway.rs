use super::*;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Once;

/// One key for all tests, so that they share compiled policies.
pub const SECRET_KEY: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

/// A user's folder, with a config file in it.
pub struct Home {
    folder: tempfile::TempDir,
    pub environment: Vec<(String, String)>,
    /// The command that runs `callgate`, and as whom.
    pub launcher: Vec<String>,
    pub user: Option<u32>,
}

pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.out, self.err);
        self.out
    }

    #[track_caller]
    pub fn failed(self, cause: &str) {
        assert_ne!(self.code, 0, "{}{}", self.out, self.err);
        assert_has(self.out + &self.err, cause);
    }
}

pub fn mock_program() -> PathBuf {
    let program = Path::new(env!("CARGO_BIN_EXE_callgate")).with_file_name("examples/mock-server");
    assert!(program.exists(), "run `cargo test` whole, or `cargo build --example mock-server` first");
    program
}

impl Home {
    pub fn new(config: &str) -> Self {
        static WARM: Once = Once::new();
        let make = |config| {
            let home = Self {
                folder: tempfile::tempdir().unwrap(),
                environment: vec![("CALLGATE_SECRET_KEY".into(), SECRET_KEY.into())],
                launcher: vec![env!("CARGO_BIN_EXE_callgate").into()],
                user: None,
            };
            home.write("rules.yaml", RULES);
            home.configure(config);
            home
        };
        WARM.call_once(|| {
            // This command waits for optimised code, which every gateway then finds in the cache.
            let home = make(WITH_RULES);
            home.run(&[
                "policy",
                "bench",
                &home.write("tests.yaml", "tests: [{ tool: a.b, verdict: audit }]"),
            ])
            .ok();
        });
        make(config)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(name)
    }

    /// Replaces a file in one step, and returns its path.
    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path.with_extension("draft"), text).unwrap();
        std::fs::rename(path.with_extension("draft"), &path).unwrap();
        path.display().to_string()
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn configure(&self, config: &str) {
        let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("policies");
        let defaults = [
            format!("cache_dir = {cache:?}"),
            "listen = '127.0.0.1:0'".into(),
            "admin_listen = '127.0.0.1:0'".into(),
            "approval_wait = '0s'".into(),
        ];
        let is_set =
            |line: &String| config.lines().any(|own| own.split(' ').next() == line.split(' ').next());
        self.write(
            "callgate.toml",
            defaults.into_iter().filter(|line| !is_set(line)).map(|line| line + "\n").collect::<String>()
                + config,
        );
    }

    /// The table of a stdio server that follows this script.
    pub fn stdio_server(&self, name: &str, script: &Script) -> String {
        let program = mock_program();
        format!(
            "[servers.{name}]\ncommand = {program:?}\nargs = [{:?}]\n",
            self.write(&format!("{name}.json"), json!(script).to_string())
        )
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.launcher[0]);
        command.args(&self.launcher[1..]);
        self.user.iter().for_each(|user| _ = command.uid(*user).gid(*user));
        command
            .args(arguments)
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.path(""));
        command
            .env("CALLGATE_CONFIG", self.path("callgate.toml"))
            .envs(self.environment.clone())
            .current_dir(self.path(""));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        Self::finish(&mut self.command(arguments), "")
    }

    pub fn finish(command: &mut Command, input: &str) -> Ran {
        let mut child = command.spawn().unwrap();
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        Ran {
            code: output.status.code().unwrap(),
            out: String::from_utf8(output.stdout).unwrap(),
            err: String::from_utf8(output.stderr).unwrap(),
        }
    }

    pub fn presence(&self) -> Value {
        serde_json::from_str(&self.read("callgate-data/gateway.json")).unwrap_or_default()
    }

    /// Every byte that the gateway has written here, its log too.
    pub fn holds_anywhere(&self, secret: &str) -> bool {
        let files = walkdir::WalkDir::new(self.path("callgate-data"))
            .into_iter()
            .flatten()
            .map(|entry| entry.into_path());
        files
            .chain([self.path("log")])
            .filter_map(|file| std::fs::read(file).ok())
            .any(|bytes| memchr::memmem::find(&bytes, secret.as_bytes()).is_some())
    }

    pub fn serve(self) -> Gateway {
        let mut gateway = Gateway { child: None, home: self, url: String::new(), admin_url: String::new() };
        gateway.restart();
        gateway
    }
}

impl Drop for Home {
    /// Ends a gateway that `connect` or `hook` started from here.
    fn drop(&mut self) {
        let is_alive = || {
            std::fs::File::open(self.path("callgate-data/gateway.lock"))
                .is_ok_and(|lock| lock.try_lock_shared().is_err())
        };
        if is_alive() {
            Command::new("kill").arg(self.presence()["pid"].to_string()).status().unwrap();
            eventually("the gateway ends", || !is_alive());
        }
    }
}

pub struct Gateway {
    child: Option<Child>,
    pub home: Home,
    pub url: String,
    pub admin_url: String,
}

impl Gateway {
    pub fn start(config: &str) -> Self {
        Home::new(config).serve()
    }

    /// Starts it, after `kill -9` if it runs.
    pub fn restart(&mut self) {
        self.kill();
        let log = std::fs::File::options().create(true).append(true).open(self.home.path("log")).unwrap();
        let child = self.child.insert(
            self.home.command(&["serve"]).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap(),
        );
        eventually("the gateway starts", || {
            assert!(child.try_wait().unwrap().is_none(), "the gateway ended: {}", self.home.read("log"));
            self.home.presence()["pid"] == child.id()
        });
        [self.url, self.admin_url] =
            ["url", "admin_url"].map(|key| self.home.presence()[key].as_str().unwrap().to_owned());
        eventually("the gateway is ready", || {
            self.url.starts_with("https")
                || request("GET", &format!("{}/readyz", self.url), &[], "").status == 200
        });
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    pub fn signal(&self, name: &str) {
        assert!(Command::new("kill").args(["-s", name, &self.pid().to_string()]).status().unwrap().success());
    }

    pub fn wait(&mut self) -> bool {
        self.child.take().unwrap().wait().unwrap().success()
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    pub fn key(&self) -> String {
        self.home.read("callgate-data/agent.key")
    }

    pub fn token(&self) -> String {
        self.home.read("callgate-data/admin.token")
    }

    pub fn agent(&self, revision: &str) -> Agent {
        Agent::new(&format!("{}/mcp", self.url), &self.key(), revision)
    }

    pub fn agent_of(&self, server: &str, revision: &str) -> Agent {
        Agent::new(&format!("{}/api/v1/firewall/mcp/{server}", self.url), &self.key(), revision)
    }

    /// The text of one modern call's result.
    pub fn call(&self, tool: &str, arguments: Value) -> String {
        self.agent(MODERN).call(tool, arguments)
    }

    pub fn evaluate(&self, body: Value) -> Value {
        self.evaluate_as(&self.key(), body).ok()
    }

    pub fn evaluate_as(&self, key: &str, body: Value) -> Response {
        request(
            "POST",
            &format!("{}/api/v1/firewall/evaluate", self.url),
            &[("authorization", &format!("Bearer {key}"))],
            &body.to_string(),
        )
    }

    pub fn observe_as(&self, key: &str, body: Value) -> Response {
        let url = format!("{}/api/v1/firewall/observe", self.url);
        request("POST", &url, &[("authorization", &format!("Bearer {key}"))], &body.to_string())
    }

    pub fn observe(&self, body: Value) -> Value {
        self.observe_as(&self.key(), body).ok()
    }

    pub fn api_as(&self, token: &str, method: &str, path: &str, body: Value) -> Response {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        request(
            method,
            &format!("{}/api/workspace/firewall/{path}", self.admin_url),
            &[("authorization", &format!("Bearer {token}"))],
            &body,
        )
    }

    /// A change that names the version that it was based on.
    pub fn change_as(&self, token: &str, version: &Value, method: &str, path: &str, body: Value) -> Response {
        let (bearer, tag) = (format!("Bearer {token}"), version.to_string());
        let condition = if version.is_null() { ("if-none-match", "*") } else { ("if-match", tag.as_str()) };
        let body = if body.is_null() { String::new() } else { body.to_string() };
        request(
            method,
            &format!("{}/api/workspace/firewall/{path}", self.admin_url),
            &[("authorization", &bearer), condition],
            &body,
        )
    }

    pub fn new_reviewer(&self, name: &str) -> String {
        self.new_key(json!({ "name": name, "role": "developer" }))
    }

    /// The evaluate route's answer to a shell command.
    pub fn bash(&self, command: &str) -> Value {
        self.evaluate(json!({ "tool": "agent.Bash", "arguments": { "command": command } }))
    }

    pub fn api(&self, method: &str, path: &str, body: Value) -> Response {
        self.api_as(&self.token(), method, path, body)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.api("GET", path, Value::Null).ok()
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        self.api("POST", path, body).ok()
    }

    #[track_caller]
    pub fn items(&self, path: &str) -> Vec<Value> {
        self.get(path)["items"].as_array().unwrap().clone()
    }

    /// Creates a key, and returns its token.
    pub fn new_key(&self, key: Value) -> String {
        self.post("keys", key)["token"].as_str().unwrap().to_owned()
    }

    pub fn probe(&self, server: &str) -> Value {
        self.post(&format!("mcp_servers/{server}/probe"), Value::Null)
    }

    /// The value of a line of `/metrics`.
    pub fn metric(&self, name: &str) -> f64 {
        let bearer = format!("Bearer {}", self.token());
        let all =
            request("GET", &format!("{}/metrics", self.admin_url), &[("authorization", &bearer)], "").text;
        let line = all.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        line.unwrap_or_else(|| panic!("no {name} in {all}")).parse().unwrap()
    }

    pub fn audited(&self, action: &str) -> usize {
        self.items("audit?limit=1000").iter().filter(|entry| entry["action"] == action).count()
    }

    /// Runs a command as an operator who has given a token.
    pub fn cli(&self, arguments: &[&str]) -> Ran {
        Home::finish(self.home.command(arguments).env("CALLGATE_TOKEN", self.token()), "")
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("the gateway's log:\n{}", self.home.read("log").chars().take(6000).collect::<String>());
        }
    }
}
