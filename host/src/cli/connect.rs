//! `callgate connect`: MCP over standard input and output, relayed to the gateway.

use super::api::problem_detail;
use super::local::Link;
use super::{Global, Outcome};
use crate::base::config::Config;
use crate::base::egress::{EventStream, Outbound, Reply};
use crate::proxy::downstream::{PROJECT_HEADER, RELAYED_HEADER, SESSION_HEADER};
use anyhow::{Result, bail};
use callgate_core::json::{Document, Value, on_one_line};
use callgate_core::mcp::{Message, RpcError, headers, meta};
use hyper::{Method, StatusCode};
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::Mutex;
use tokio::task::{AbortHandle, JoinSet};

const MOST_BYTES: usize = 256 << 20;
/// How long answers are still waited for once the client has closed its end.
const GRACE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Connect {
    /// One server, with its own tool names [default: all servers]
    server: Option<String>,
    /// The project folder for servers with isolation = "project" [default: the current one]
    #[arg(long, value_name = "FOLDER")]
    project: Option<PathBuf>,
}

struct Relay {
    config: Config,
    path: String,
    project: Option<String>,
    name: String,
    state: Mutex<State>,
    output: Mutex<tokio::io::Stdout>,
}

#[derive(Default)]
struct State {
    link: Option<Arc<Link>>,
    session: Option<String>,
    /// What set up the session, to set up another if the gateway restarts.
    greeting: Vec<String>,
}

impl Connect {
    pub async fn run(self, global: &Global) -> Outcome {
        let named = self
            .project
            .filter(|folder| folder.is_dir())
            .or_else(|| std::env::var_os("CLAUDE_PROJECT_DIR").map(PathBuf::from));
        // A desktop client starts its servers in the root folder, which is nobody's project.
        let project = named
            .map_or_else(std::env::current_dir, Ok)?
            .canonicalize()
            .ok()
            .filter(|folder| folder.parent().is_some());
        let relay = Arc::new(Relay {
            config: global.load()?,
            path: self.server.map_or("/mcp".to_owned(), |server| format!("/mcp/{}", server)),
            project: project.and_then(|folder| Some(super::api::segment(folder.to_str()?))),
            name: crate::base::seal::random_id("connect"),
            state: Mutex::default(),
            output: Mutex::new(tokio::io::stdout()),
        });
        relay.link().await?;
        let mut input = BufReader::with_capacity(64 << 10, tokio::io::stdin());
        let mut line = Vec::new();
        let (mut tasks, mut modern, mut listening) =
            (JoinSet::new(), HashMap::<String, AbortHandle>::new(), None);
        while (&mut input).take(MOST_BYTES as u64 + 1).read_until(b'\n', &mut line).await? > 0 {
            if line.len() > MOST_BYTES && !line.ends_with(b"\n") {
                line.clear();
                while (&mut input).take(1 << 20).read_until(b'\n', &mut line).await? > 0
                    && !line.ends_with(b"\n")
                {
                    line.clear();
                }
                line = Vec::new();
                let cause = format!("callgate: the message is larger than {} MiB", MOST_BYTES >> 20);
                relay.print(RpcError::new(RpcError::INVALID_REQUEST, cause).to_response("null")).await;
                continue;
            }
            let text =
                String::from_utf8(std::mem::take(&mut line)).unwrap_or_else(|_| "not UTF-8".to_owned());
            if text.trim().is_empty() {
                continue;
            }
            let message = Outgoing::read(callgate_core::text::without_bom(&text).to_owned());
            while tasks.try_join_next().is_some() {}
            modern.retain(|_, task| !task.is_finished());
            match (message.method.as_deref(), &message.id) {
                // In the modern era, closing a request's stream is its cancellation.
                (Some("notifications/cancelled"), _)
                    if let Some(task) = message.cancels.as_ref().and_then(|id| modern.remove(id)) =>
                {
                    task.abort()
                }
                (Some("initialize"), _) | (Some(_), None) => {
                    relay.forward(&message).await;
                    if message.method.as_deref() == Some("notifications/initialized") && listening.is_none() {
                        listening = Some(tokio_util::task::AbortOnDropHandle::new(tokio::spawn(
                            Arc::clone(&relay).listen(),
                        )));
                    }
                }
                _ => {
                    let relay = Arc::clone(&relay);
                    let key = message.id.clone().filter(|_| message.version.is_some());
                    modern.extend(key.zip(Some(tasks.spawn(async move { relay.forward(&message).await }))));
                }
            }
        }
        let _ = tokio::time::timeout(GRACE, tasks.join_all()).await;
        drop(listening);
        let State { link, session, .. } = std::mem::take(&mut *relay.state.lock().await);
        if let Some(link) = link {
            let goodbye =
                link.channel.send(relay.outbound(&link, Method::DELETE, String::new(), session.as_deref()));
            let _ = tokio::time::timeout(Duration::from_secs(1), goodbye).await;
        }
        Ok(true)
    }
}

/// A client's message, and what its headers must say of it. The gateway does the checking.
#[derive(Default)]
struct Outgoing {
    text: String,
    id: Option<String>,
    method: Option<String>,
    version: Option<String>,
    name: Option<String>,
    cancels: Option<String>,
}

impl Outgoing {
    fn read(text: String) -> Self {
        let Ok(document) = Document::outline(text.clone(), 3) else {
            return Self { text, ..Self::default() };
        };
        let root = document.root();
        let params = document.root().get("params");
        let method = root.string("method").map(String::from);
        Self {
            id: Message::id(root).filter(|_| method.is_some()).map(|id| id.raw().to_owned()),
            version: params.and_then(|params| params.get("_meta")?.string(meta::VERSION)).map(String::from),
            name: params
                .and_then(|params| params.string(headers::named_by(method.as_deref()?)?))
                .map(String::from),
            cancels: params.and_then(|params| params.get("requestId")).map(Value::raw).map(String::from),
            method,
            text,
        }
    }
}

impl Relay {
    async fn link(&self) -> Result<(Arc<Link>, Option<String>)> {
        let mut state = self.state.lock().await;
        if state.link.is_none() {
            state.link = Some(Arc::new(Link::open(&self.config, &self.path, true).await?));
        }
        Ok((state.link.clone().expect("it was just set"), state.session.clone()))
    }

    fn outbound(&self, link: &Link, method: Method, body: String, session: Option<&str>) -> Outbound {
        let outbound =
            link.outbound(method, body).with(SESSION_HEADER, &self.name).with(RELAYED_HEADER, "stdio");
        let project = self.project.as_deref().filter(|_| link.is_local());
        outbound.maybe(PROJECT_HEADER, project).maybe(headers::SESSION, session)
    }

    async fn forward(&self, message: &Outgoing) {
        if let Err(error) = self.exchange(message).await {
            super::output::error(&error);
            if let Some(id) = &message.id {
                self.print(RpcError::new(RpcError::INTERNAL, format!("callgate: {error:#}")).to_response(id))
                    .await;
            }
        }
    }

    async fn exchange(&self, message: &Outgoing) -> Result<()> {
        let mut reply = self.post(message).await?;
        if reply.status.is_success() && message.version.is_none() {
            let mut state = self.state.lock().await;
            match message.method.as_deref() {
                Some("initialize") => {
                    (state.session, state.greeting) =
                        (reply.header(headers::SESSION).map(String::from), vec![message.text.clone()])
                }
                Some(
                    "notifications/initialized"
                    | "logging/setLevel"
                    | "resources/subscribe"
                    | "resources/unsubscribe",
                ) if state.greeting.len() < 2000 => {
                    state.greeting.push(message.text.clone());
                }
                _ => {}
            }
        }
        if reply.is_event_stream() {
            return self
                .print_events(reply)
                .await
                .map_err(|error| error.context("the gateway went away; the call may have run"));
        }
        let text = reply.text(MOST_BYTES).await?;
        if let Some(detail) = (!reply.status.is_success()).then(|| problem_detail(&text)).flatten() {
            bail!(detail);
        }
        // An error that the gateway could give no id, such as for a request past its limit, still needs one.
        let text = message
            .id
            .iter()
            .filter(|_| !reply.status.is_success())
            .fold(text, |text, id| text.replacen("\"id\":null", &format!("\"id\":{id}"), 1));
        // Only a request may get a response.
        if message.id.is_none() && message.method.is_some() && !text.is_empty() {
            bail!("the gateway refused a notification: {text}");
        }
        if !text.is_empty() {
            self.print(text).await;
        }
        Ok(())
    }

    /// Sends a message again only where it provably was not taken: no connection, or no such session.
    async fn post(&self, message: &Outgoing) -> Result<Reply> {
        for attempt in 1.. {
            let (link, session) = self.link().await?;
            let session = session
                .filter(|_| message.version.is_none() && message.method.as_deref() != Some("initialize"));
            let mut outbound = self.outbound(&link, Method::POST, message.text.clone(), session.as_deref());
            if let Some((version, method)) = message.version.as_ref().zip(message.method.as_ref()) {
                outbound = outbound.with(headers::VERSION, version).with(headers::METHOD, method);
                outbound = message
                    .name
                    .iter()
                    .fold(outbound, |outbound, name| outbound.with(headers::NAME, &headers::encode(name)));
            }
            match link.channel.send(outbound).await {
                Ok(reply) if reply.status == StatusCode::NOT_FOUND && session.is_some() && attempt < 3 => {
                    self.renew(&link, session).await?
                }
                Err(error) if !error.sent && attempt < 3 => self.state.lock().await.link = None,
                Err(error) if error.sent => bail!("the gateway went away; the call may have run: {error}"),
                reply => return Ok(reply?),
            }
        }
        bail!("the gateway does not answer")
    }

    async fn renew(&self, link: &Link, lost: Option<String>) -> Result<()> {
        let mut state = self.state.lock().await;
        if state.session == lost {
            let mut session = None;
            for text in &state.greeting {
                let reply = link
                    .channel
                    .send(self.outbound(link, Method::POST, text.clone(), session.as_deref()))
                    .await?;
                session = session.or(reply.header(headers::SESSION).map(String::from));
            }
            state.session = session.or(lost);
            self.print(callgate_core::mcp::notification("notifications/tools/list_changed", |params| params))
                .await;
        }
        Ok(())
    }

    /// Keeps the session's own stream open. It never starts a gateway that somebody has stopped.
    async fn listen(self: Arc<Self>) {
        loop {
            let known = {
                let state = self.state.lock().await;
                state.link.clone().zip(state.session.clone())
            };
            if let Some((link, session)) = known {
                match link
                    .channel
                    .send(self.outbound(&link, Method::GET, String::new(), Some(&session)))
                    .await
                {
                    Ok(reply) if reply.is_event_stream() => _ = self.print_events(reply).await,
                    Ok(reply) if reply.status == StatusCode::NOT_FOUND => {
                        _ = self.renew(&link, Some(session)).await
                    }
                    _ => {}
                }
            }
            // Whoever has a stopped gateway's port next must not be sent the key.
            self.state.lock().await.link =
                Link::open(&self.config, &self.path, false).await.ok().map(Arc::new);
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    async fn print_events(&self, reply: Reply) -> Result<()> {
        let mut events = EventStream::new(reply, MOST_BYTES);
        while let Some(event) = events.next().await? {
            self.print(event.data).await;
        }
        Ok(())
    }

    async fn print(&self, message: String) {
        let mut output = self.output.lock().await;
        if output.write_all(on_one_line(message, "\n").as_bytes()).await.is_err()
            || output.flush().await.is_err()
        {
            std::process::exit(0);
        }
    }
}
