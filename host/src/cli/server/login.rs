//! `callgate server login`. The gateway does the OAuth; this only waits for the browser to come back.

use crate::api::logins::{LoginFinish, LoginStart, LoginTicket};
use crate::base::listener::{self, Handler, Listener, Response};
use crate::base::oauth::Return;
use crate::cli::Outcome;
use crate::cli::api::{Api, segment};
use crate::cli::output::safe;
use anyhow::{Context, Result};
use hyper::body::Incoming;
use hyper::{Request, StatusCode};
use std::io::IsTerminal;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

const PATIENCE: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct LoginCommand {
    name: String,
    /// Enrol the token on standard input, rather than sign in with a browser
    #[arg(long)]
    token: bool,
    /// The loopback port that the browser comes back to [default: any]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// For an Admin: whose login it is
    #[arg(long)]
    user: Option<String>,
}

struct Doorstep {
    state: Option<String>,
    answers: mpsc::Sender<Return>,
}

impl LoginCommand {
    pub async fn run(self, api: &Api) -> Outcome {
        let path = format!("mcp_servers/{}/login", segment(&self.name));
        let mut finish = LoginFinish { user: self.user.clone(), ..LoginFinish::default() };
        match self.token {
            true => finish.token = Some(crate::cli::key::read_secret()?.trim().to_owned()),
            false => (finish.ticket, finish.answer) = self.through_browser(api, &path).await?,
        }
        api.print_done(&api.put(&path, &finish).await?, format!("Logged in to {}.", self.name))
    }

    async fn through_browser(&self, api: &Api, path: &str) -> Result<(Option<String>, Return)> {
        let listener = Listener::bind(([127, 0, 0, 1], self.port).into(), None).await?;
        let start =
            LoginStart { redirect_uri: format!("{}/callback", listener.url()), user: self.user.clone() };
        let LoginTicket { authorization_url, ticket } = api.post(path, &start).await?.read()?;
        let url: url::Url = authorization_url.parse()?;
        let state =
            url.query_pairs().filter(|(name, _)| name == "state").last().map(|(_, state)| state.into_owned());
        let (answers, mut answered) = mpsc::channel(1);
        tokio::spawn(listener.serve(Arc::new(Doorstep { state, answers }), CancellationToken::new()));
        eprintln!("Open this in a browser on this machine:\n{}", safe(&url));
        if std::io::stdin().is_terminal() {
            let opener = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
            let mut command = tokio::process::Command::new(opener);
            let _ = command
                .arg(url.as_str())
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn();
        }
        let answer = tokio::time::timeout(PATIENCE, answered.recv()).await.ok().flatten();
        Ok((Some(ticket), answer.context("the browser did not come back within ten minutes")?))
    }
}

impl Handler for Doorstep {
    async fn handle(self: Arc<Self>, request: Request<Incoming>, _: std::net::SocketAddr) -> Response {
        let answer: Return =
            serde_urlencoded::from_str(request.uri().query().unwrap_or_default()).unwrap_or_default();
        match answer.state == self.state && self.answers.try_send(answer).is_ok() {
            true => listener::respond(
                StatusCode::OK,
                "text/plain",
                "You can close this page and go back to the terminal.\n",
            ),
            false => listener::empty(StatusCode::NOT_FOUND),
        }
    }
}
