//! The real binary in a folder of its own, and clients for both of its listeners.

mod agent;
mod gateway;
#[path = "../mock/http.rs"]
pub mod http;
mod launched;
mod receiver;
#[path = "../mock/server.rs"]
pub mod server;
mod waiter;

pub use agent::{Agent, Stream, text_of};
pub use gateway::{Gateway, Home, Ran, SECRET_KEY, mock_program};
pub use http::Mock;
pub use launched::Launched;
pub use receiver::Receiver;
pub use serde_json::{Value, json};
pub use server::{MODERN, Script};
use std::time::{Duration, Instant};
pub use waiter::Waiter;

pub const LEGACY: &str = "2025-11-25";
pub const PROBE_POLICY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/probe.wasm");

/// One set of rules for most tests, so that it is compiled once.
pub const RULES: &str = r"
default_verdict: audit
rules:
  - label: notes-callback
    priority: 10
    tool_name_glob: notes.search
    args_match: { path: $.callback_url, op: regex, value: '^https?://(?!notes\.example/)' }
    verdict: deny
    reason: the callback leaves notes.example
  - { tool_name_glob: '*.share', verdict: sanitize, sanitize: { presets: [email], custom: ['TKT-\d+'] } }
  - { tool_name_glob: '*.delete', verdict: pending_approval, label: deletions }
  - { args_match: { path: $.quiet, op: eq, value: true }, verdict: allow }
  - { args_match: { path: $.uri, op: contains, value: private }, verdict: deny }
  - { args_match: { path: $.arguments.name, op: eq, value: nobody }, verdict: deny }
  - { label: quota, tool_name_glob: 'agent.Limited', rate_limit: { limit: 50, window_seconds: 600 }, verdict: deny }
";
pub const WITH_RULES: &str = "[policies.rules]\nsettings = 'rules.yaml'\n";
/// It redacts `SECRET` in whatever a server says.
pub const WITH_INSPECTOR: &str = concat!(
    "[policies.probe]\ngrants = ['state', 'results']\nmodule = '",
    env!("CARGO_MANIFEST_DIR"),
    "/../tests/fixtures/probe.wasm'\n"
);

pub struct Response {
    pub status: u16,
    pub headers: ureq::http::HeaderMap,
    pub text: String,
}

impl Response {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text)
            .unwrap_or_else(|_| panic!("{} is no JSON: {}", self.status, self.text))
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        assert!((200..300).contains(&self.status), "{}: {}", self.status, self.text);
        if self.text.is_empty() { Value::Null } else { self.json() }
    }

    #[track_caller]
    pub fn refused(self, status: u16, cause: &str) {
        assert!(
            self.status == status && self.text.contains(cause),
            "expected {status} with `{cause}`, got {}: {}",
            self.status,
            self.text
        );
    }
}

pub fn http_client() -> ureq::Agent {
    ureq::Agent::config_builder()
        .http_status_as_error(false)
        .proxy(None)
        .timeout_global(Some(Duration::from_secs(120)))
        .build()
        .into()
}

pub fn send(
    client: &ureq::Agent,
    method: &str,
    url: &str,
    headers: &[(String, String)],
    body: &str,
) -> Result<ureq::http::Response<ureq::Body>, ureq::Error> {
    let request = headers
        .iter()
        .fold(ureq::http::Request::builder().method(method).uri(url), |request, (name, value)| {
            request.header(name, value)
        });
    client.run(request.body(body.to_owned()).unwrap())
}

pub fn request(method: &str, url: &str, headers: &[(&str, &str)], body: &str) -> Response {
    let headers: Vec<_> = headers.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    whole(send(&http_client(), method, url, &headers, body).unwrap())
}

pub fn whole(response: ureq::http::Response<ureq::Body>) -> Response {
    let (head, body) = response.into_parts();
    Response {
        status: head.status.as_u16(),
        headers: head.headers,
        text: body.into_with_config().limit(1 << 30).read_to_string().unwrap(),
    }
}

/// Waits for something that happens in the background.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "it never happened: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "`{part}` is not in: {}", text.as_ref());
}

/// The id in a `firewall pending_approval` text.
#[track_caller]
pub fn hold_id(text: &str) -> String {
    text.strip_prefix("firewall pending_approval: ")
        .unwrap_or_else(|| panic!("not held: {text}"))
        .split(' ')
        .next()
        .unwrap()
        .to_owned()
}

/// Whether the process under a key of the mock's `process` answer exists. A confined server knows only its id inside.
pub fn is_running(process: &Value, key: &str) -> bool {
    let id = process[key].to_string();
    let Some(namespace) = process["namespace"].as_str() else {
        return std::process::Command::new("ps").args(["-p", &id]).output().unwrap().status.success();
    };
    std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()).any(|folder| {
        let status = || std::fs::read_to_string(folder.join("status")).unwrap_or_default();
        std::fs::read_link(folder.join("ns/pid")).is_ok_and(|own| own.as_os_str() == namespace)
            && status().lines().any(|line| line.starts_with("NSpid:") && line.ends_with(&format!("\t{id}")))
    })
}

/// A gateway with the usual rules in front of one modern HTTP server, `notes`.
pub fn notes() -> (std::sync::Arc<Mock>, Gateway) {
    notes_with(MODERN, "", "")
}

/// `top` goes before the tables of the config, and `own` into the server's.
pub fn notes_with(revision: &str, top: &str, own: &str) -> (std::sync::Arc<Mock>, Gateway) {
    let mock = Mock::start(revision);
    let gateway =
        Gateway::start(&format!("{top}\n[servers.notes]\nurl = '{}'\n{own}\n{WITH_RULES}", mock.url));
    (mock, gateway)
}

pub fn in_parallel<T: Send>(count: usize, each: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let each = &each;
    std::thread::scope(|scope| {
        (0..count)
            .map(|index| scope.spawn(move || each(index)))
            .collect::<Vec<_>>()
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    })
}
