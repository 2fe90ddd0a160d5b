//! The processes under measurement. Each is pinned to the last core, and the load to the first.

use crate::{load, median, mocks, process};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use tokio::runtime::Runtime;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_callgate");
pub const SECRET_KEY: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
pub const RUN: Duration = Duration::from_millis(1500);
const ADMIN_TOKEN: &str = "a-token-for-the-benchmark-alone";
/// Long enough for the journal to be folded, so that deferred work is counted.
const SETTLE: Duration = Duration::from_millis(200);

/// The load generator and the upstream, which share one thread.
pub struct Rig {
    pub runtime: Runtime,
    pub upstream: u16,
}

pub struct Process {
    child: Child,
    /// Another gateway may work in processes that it starts. The servers that Callgate starts are not its cost.
    counts_family: bool,
    pub port: u16,
    pub folder: tempfile::TempDir,
}

/// How a gateway differs from the default one.
#[derive(Clone, Default)]
pub struct Setup {
    pub rules: Value,
    /// Text for the start and for the end of the config file.
    pub top: String,
    pub tables: String,
    /// Beside `notes`, each with the same upstream.
    pub more_servers: usize,
    pub more_workers: usize,
    pub cache: Option<PathBuf>,
    /// A command that runs the gateway's command line.
    pub wrapper: Vec<String>,
}

pub fn cache() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("bench-policies")
}

pub fn pin(pid: u32, cores: &str) {
    let mut taskset = Command::new("taskset");
    taskset.args(["-a", "-p", "-c", cores, &pid.to_string()]);
    // It fails when a thread ends meanwhile.
    assert!((0..5).any(|_| taskset.output().unwrap().status.success()));
}

pub fn last_core() -> String {
    let online = std::fs::read_to_string("/sys/devices/system/cpu/online").unwrap();
    online.trim().rsplit(['-', ',']).next().unwrap().to_owned()
}

pub fn all_cores() -> String {
    format!("0-{}", last_core())
}

pub fn wait_for(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(300), "it never happened");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// The median time of some rounds, in milliseconds.
pub fn time(rounds: usize, mut operation: impl FnMut(usize)) -> f64 {
    let timed = |round| {
        let started = Instant::now();
        operation(round);
        started.elapsed().as_secs_f64() * 1000.0
    };
    median((0..rounds).map(timed).collect())
}

impl Setup {
    pub fn with(rules: Value) -> Self {
        Self { rules, ..Self::default() }
    }
}

impl Rig {
    pub fn new(tools: usize) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        Self { upstream: runtime.block_on(mocks::upstream(tools)), runtime }
    }

    /// Microseconds of the process's CPU for each call, under full load.
    pub fn cpu_per_call(&self, process: &Process, requests: &[String]) -> f64 {
        process.pin(&last_core());
        let before = process.cpu();
        let calls = self.drive(process, requests, RUN, Duration::ZERO).len();
        std::thread::sleep(SETTLE);
        let spent = process.cpu() - before;
        process.pin(&all_cores());
        spent / calls as f64
    }

    /// The medians of three runs of each, taken in turn.
    pub fn compare(&self, first: (&Process, &[String]), second: (&Process, &[String])) -> (f64, f64) {
        let turn = |_| (self.cpu_per_call(first.0, first.1), self.cpu_per_call(second.0, second.1));
        let (first, second) = (0..3).map(turn).unzip();
        (median(first), median(second))
    }

    pub fn drive(
        &self,
        process: &Process,
        requests: &[String],
        time: Duration,
        gap: Duration,
    ) -> Vec<Duration> {
        pin(std::process::id(), "0");
        let (port, requests) = (process.port, requests.to_vec());
        let driving = self.runtime.spawn(async move { load::drive(port, &requests, time, gap).await });
        let latencies = self.runtime.block_on(driving).unwrap();
        pin(std::process::id(), &all_cores());
        latencies
    }

    /// A plain proxy: no policy and no log.
    pub fn nginx(&self) -> Process {
        let (folder, upstream) = (tempfile::tempdir().unwrap(), self.upstream);
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path temp;"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid pid; events {{}} http {{ {temporary} access_log off; keepalive_requests 100000000;
             client_body_buffer_size 1m; proxy_buffering off; proxy_buffer_size 128k; proxy_buffers 4 128k;
             upstream mcp {{ server 127.0.0.1:{upstream}; keepalive 64; keepalive_requests 100000000; }}
             server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass http://mcp; proxy_http_version 1.1; proxy_set_header Connection ''; }} }} }}"
        );
        std::fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let mut nginx = Command::new("nginx");
        let child = nginx
            .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
            .arg(folder.path())
            .spawn()
            .expect("nginx is on PATH");
        wait_for(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        Process { child, counts_family: false, port, folder }
    }

    /// The gateway that `CALLGATE_OTHER` starts, if it is set.
    pub fn other_gateway(&self) -> Option<Process> {
        let line = std::env::var("CALLGATE_OTHER").ok()?;
        let folder = tempfile::tempdir().unwrap();
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut shell = Command::new("sh");
        shell.args(["-c", &line]).current_dir(folder.path()).stdout(Stdio::null());
        shell.env("PORT", port.to_string()).env("UPSTREAM", format!("http://127.0.0.1:{}/", self.upstream));
        let mut other = Process { child: shell.spawn().unwrap(), counts_family: true, port, folder };
        let call = load::request("", "notes", "tools/call", "tool0", "{}");
        wait_for(|| {
            assert!(other.child.try_wait().unwrap().is_none(), "the other gateway ended");
            self.runtime.block_on(load::is_answered(port, &call))
        });
        Some(other)
    }

    /// Returns once it is ready, and has nothing left to compile.
    pub fn gateway(&self, setup: &Setup) -> Process {
        let gateway = self.ready_gateway(setup);
        wait_for(|| {
            let metrics = ureq::get(gateway.url("admin_url") + "/metrics")
                .header("authorization", format!("Bearer {ADMIN_TOKEN}"));
            let metrics = metrics.call().unwrap().into_body().read_to_string().unwrap();
            !metrics.lines().any(|line| line.starts_with("callgate_policy_optimised") && line.ends_with(" 0"))
        });
        gateway
    }

    pub fn ready_gateway(&self, setup: &Setup) -> Process {
        let (folder, Setup { top, tables, .. }) = (tempfile::tempdir().unwrap(), setup);
        let (workers, cache) = (1 + setup.more_workers, setup.cache.clone().unwrap_or_else(cache));
        let names = (1..=setup.more_servers).map(|index| format!("notes{index}")).chain(["notes".to_owned()]);
        let servers: String = names
            .map(|name| format!("[servers.{name}]\nurl = 'http://127.0.0.1:{}/'\n", self.upstream))
            .collect();
        let config = format!(
            "listen = '127.0.0.1:0'\nadmin_listen = '127.0.0.1:0'\nworkers = {workers}\ncache_dir = {cache:?}\n{top}\n\
             {servers}[policies.rules]\nsettings = 'rules.json'\n{tables}"
        );
        std::fs::write(folder.path().join("callgate.toml"), config).unwrap();
        std::fs::write(folder.path().join("rules.json"), setup.rules.to_string()).unwrap();
        let line: Vec<_> = setup.wrapper.iter().map(String::as_str).chain([PROGRAM, "serve"]).collect();
        let child =
            command(folder.path(), &line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let mut gateway = Process { child, counts_family: false, port: 0, folder };
        wait_for(|| {
            assert!(gateway.child.try_wait().unwrap().is_none(), "the gateway ended");
            !gateway.read("gateway.json").is_empty()
                && ureq::get(gateway.url("url") + "/readyz").call().is_ok()
        });
        gateway.port = gateway.url("url").rsplit(':').next().unwrap().parse().unwrap();
        gateway
    }
}

fn command(folder: &Path, line: &[&str]) -> Command {
    let mut command = Command::new(line[0]);
    command.args(&line[1..]).current_dir(folder).env("CALLGATE_CONFIG", "callgate.toml");
    command
        .env("CALLGATE_SECRET_KEY", SECRET_KEY)
        .env("CALLGATE_ADMIN_TOKEN", ADMIN_TOKEN)
        .env("CALLGATE_TOKEN", ADMIN_TOKEN);
    command
}

impl Process {
    pub fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.folder.path().join("callgate-data").join(file)).unwrap_or_default()
    }

    pub fn key(&self) -> String {
        self.read("agent.key")
    }

    /// A modern `tools/call` to `notes`.
    pub fn call(&self, tool: &str, arguments: &str) -> [String; 1] {
        [load::request(&self.key(), "notes", "tools/call", tool, arguments)]
    }

    pub fn calls(&self, tool: &str, arguments: &[String]) -> Vec<String> {
        let key = self.key();
        arguments
            .iter()
            .map(|arguments| load::request(&key, "notes", "tools/call", tool, arguments))
            .collect()
    }

    /// A `callgate` command for this gateway.
    pub fn command(&self, arguments: &[&str]) -> Command {
        command(self.folder.path(), &[&[PROGRAM], arguments].concat())
    }

    pub fn get(&self, path: &str) -> Value {
        self.api("GET", path, &Value::Null)
    }

    pub fn api(&self, method: &str, path: &str, body: &Value) -> Value {
        let url = format!("{}/api/workspace/firewall/{path}", self.url("admin_url"));
        let request = ureq::http::Request::builder()
            .method(method)
            .uri(url)
            .header("authorization", format!("Bearer {ADMIN_TOKEN}"));
        let response =
            ureq::run(request.body(if body.is_null() { String::new() } else { body.to_string() }).unwrap());
        serde_json::from_slice(&response.unwrap().into_body().read_to_vec().unwrap()).unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// In microseconds, by all its threads.
    pub fn cpu(&self) -> f64 {
        match self.counts_family {
            true => process::cpu_of_family(self.pid()),
            false => process::cpu(self.pid()),
        }
    }

    pub fn pin(&self, cores: &str) {
        let pids = self.counted();
        pids.into_iter().for_each(|pid| pin(pid, cores));
    }

    fn counted(&self) -> Vec<u32> {
        if self.counts_family { process::family(self.pid()) } else { vec![self.pid()] }
    }

    pub fn resident_mib(&self) -> f64 {
        self.counted().into_iter().map(|member| process::status_number(member, "VmRSS:")).sum::<f64>()
            / 1024.0
    }

    /// The most that was resident since this was last asked.
    pub fn take_peak_mib(&self) -> f64 {
        let peak = self.status_mib("VmHWM:");
        std::fs::write(format!("/proc/{}/clear_refs", self.pid()), "5").unwrap();
        peak
    }

    fn status_mib(&self, field: &str) -> f64 {
        process::status_number(self.pid(), field) / 1024.0
    }

    pub fn url(&self, key: &str) -> String {
        serde_json::from_str::<Value>(&self.read("gateway.json")).unwrap()[key].as_str().unwrap().to_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        for pid in process::family(self.pid()).into_iter().filter(|_| self.counts_family) {
            let _ = rustix::process::kill_process(
                rustix::process::Pid::from_raw(pid as i32).unwrap(),
                rustix::process::Signal::KILL,
            );
        }
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
