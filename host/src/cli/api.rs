//! A client of the admin API.

use super::{Global, output};
use crate::admin::API;
use crate::api::paging::Page;
use crate::base::config::Config;
use crate::base::egress::{Channel, Egress, Guard, Outbound, Reply};
use crate::manage::access::keys::ADMIN_FILE;
use crate::state::workspace::Presence;
use anyhow::{Context, Result, anyhow, bail};
use callgate_core::json::{self, Document};
use hyper::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::io::IsTerminal;
use std::sync::Arc;

const MOST_BYTES: usize = 512 << 20;

#[derive(Clone)]
pub struct Api {
    channel: Arc<Channel>,
    token: String,
    pub prints_json: bool,
    /// From `--if-match`.
    wanted_version: Option<String>,
    /// The header that names what its changes are based on.
    precondition: Option<(&'static str, String)>,
}

/// The gateway's own words for why it refused a request.
#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
struct Refused {
    status: StatusCode,
    detail: String,
}

/// What the views of policies, servers and skills have in common.
#[derive(serde::Deserialize)]
struct Versioned {
    version: String,
}

/// An answer's JSON text.
pub struct Answer(pub String);

impl Answer {
    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(&self.0).context("the gateway's answer is not what this version expects")
    }

    pub fn items<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        Ok(self.read::<Page<T>>()?.items)
    }
}

/// A name as one segment of a path.
pub fn segment(name: &str) -> String {
    percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC).to_string()
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// A channel that trusts the config's CA, and a local listener's own certificate.
pub fn channel(config: &Config, url: &str) -> Result<Arc<Channel>> {
    let own = [&config.tls, &config.admin_tls].into_iter().flatten().map(|tls| tls.cert.as_path());
    let egress = Egress::new(config.ca_file.as_deref().into_iter().chain(own))?;
    Ok(Channel::new(&egress, url.parse().with_context(|| format!("`{url}` is not a URL"))?, Guard::Trusted)?)
}

impl Api {
    pub fn connect(global: &Global) -> Result<Self> {
        let config = global.load()?;
        Self::if_running(global, &config)?.ok_or_else(|| {
            anyhow!(
                "no gateway is running for {}; start one with `callgate serve`",
                config.source.path.display()
            )
        })
    }

    pub fn if_running(global: &Global, config: &Config) -> Result<Option<Self>> {
        let explicit = variable("CALLGATE_TOKEN");
        let (url, token) = match (variable("CALLGATE_URL"), Presence::find(&config.data_dir)) {
            (Some(url), _) => (url, explicit.clone().context("CALLGATE_URL needs CALLGATE_TOKEN")?),
            (None, None) => return Ok(None),
            (None, Some(presence)) => {
                let file = config.data_dir.join(ADMIN_FILE);
                let found = explicit
                    .clone()
                    .or_else(crate::state::auth::admin_token_from_environment)
                    .or_else(|| std::fs::read_to_string(&file).ok());
                (
                    presence.admin_url,
                    found.with_context(|| format!("there is no {}; set CALLGATE_TOKEN", file.display()))?,
                )
            }
        };
        let channel = channel(config, &format!("{}{API}/", url.trim_end_matches('/')))?;
        Ok(Some(Self {
            channel,
            token: token.trim().to_owned(),
            prints_json: global.json,
            wanted_version: global.if_match.clone(),
            precondition: None,
        }))
    }

    pub fn for_a_person(&self) -> Result<&Self> {
        require_person().map(|()| self)
    }

    /// For changes to what was read at this version, or with None, to what did not exist.
    pub fn based_on(&self, version: Option<&str>) -> Self {
        let precondition = match self.wanted_version.as_deref().or(version) {
            Some(version) => ("if-match", format!("\"{}\"", version.trim_matches('"'))),
            None => ("if-none-match", "*".to_owned()),
        };
        Self { precondition: Some(precondition), ..self.clone() }
    }

    /// For changes to a record as it is now.
    pub async fn based_on_current(&self, path: &str) -> Result<Self> {
        let current = self.find::<Versioned>(path).await?;
        Ok(self.based_on(current.as_ref().map(|record| &*record.version)))
    }

    /// None if there is no such record.
    pub async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        match self.get(path).await {
            Err(error)
                if error
                    .downcast_ref::<Refused>()
                    .is_some_and(|refused| refused.status == StatusCode::NOT_FOUND) =>
            {
                Ok(None)
            }
            answer => answer?.read().map(Some),
        }
    }

    pub async fn get(&self, path: &str) -> Result<Answer> {
        self.send(Method::GET, path, &Value::Null).await
    }

    pub async fn post(&self, path: &str, body: &impl serde::Serialize) -> Result<Answer> {
        self.send(Method::POST, path, body).await
    }

    pub async fn put(&self, path: &str, body: &impl serde::Serialize) -> Result<Answer> {
        self.send(Method::PUT, path, body).await
    }

    pub async fn delete(&self, path: &str) -> Result<Answer> {
        self.send(Method::DELETE, path, &Value::Null).await
    }

    /// Every page of a list, as one.
    pub async fn list(&self, path: &str) -> Result<Answer> {
        let mut items = Vec::new();
        let mut cursor = String::new();
        loop {
            let page = self
                .get(&format!("{path}{}limit=1000{cursor}", if path.contains('?') { '&' } else { '?' }))
                .await?;
            let page = Document::outline(page.0, 2)?;
            items.extend(
                page.root()
                    .get("items")
                    .into_iter()
                    .flat_map(json::Value::items)
                    .map(|item| item.raw().to_owned()),
            );
            match page.root().string("next") {
                Some(next) => cursor = format!("&cursor={next}"),
                None => {
                    return Ok(Answer(
                        json::Object::new().raw("items", &json::array(items)).raw("next", "null").finish(),
                    ));
                }
            }
        }
    }

    /// Prints an answer as JSON if that was asked for, and otherwise as `for_people` does.
    pub fn print<T: DeserializeOwned>(&self, answer: &Answer, for_people: impl FnOnce(T)) -> super::Outcome {
        match self.prints_json {
            true => output::json(if answer.0.is_empty() { "{}" } else { &answer.0 }),
            false => for_people(
                Answer(if answer.0.is_empty() { "null".to_owned() } else { answer.0.clone() }).read()?,
            ),
        }
        Ok(true)
    }

    pub fn print_done(&self, answer: &Answer, sentence: impl std::fmt::Display) -> super::Outcome {
        self.print(answer, |_: serde::de::IgnoredAny| say!("{}", output::safe(sentence)))
    }

    pub async fn print_list(&self, path: &str, fields: &[&str], empty: &str) -> super::Outcome {
        let answer = self.list(path).await?;
        let items: Vec<Value> = answer.items()?;
        self.print(&answer, |_: serde::de::IgnoredAny| output::table(&items, fields, empty))
    }

    pub async fn download(&self, path: &str, to: &mut impl std::io::Write) -> Result<()> {
        let mut reply = self.open(Method::GET, path, &Value::Null).await?;
        while let Some(chunk) = reply.chunk().await.context("the download was cut short")? {
            to.write_all(&chunk)?;
        }
        Ok(())
    }

    async fn send(&self, method: Method, path: &str, body: &impl serde::Serialize) -> Result<Answer> {
        Ok(Answer(self.open(method, path, body).await?.text(MOST_BYTES).await?))
    }

    async fn open(&self, method: Method, path: &str, body: &impl serde::Serialize) -> Result<Reply> {
        let body =
            if matches!(method, Method::POST | Method::PUT) { serde_json::to_vec(body)? } else { Vec::new() };
        let outbound = Outbound { url: Some(self.channel.url.join(path)?), ..Outbound::new(method, body) };
        let outbound = outbound
            .with("authorization", &format!("Bearer {}", self.token))
            .with("content-type", "application/json");
        let outbound =
            self.precondition.iter().fold(outbound, |outbound, (name, value)| outbound.with(name, value));
        let mut reply = self.channel.send(outbound).await.context("the gateway does not answer")?;
        if !reply.status.is_success() {
            let text = reply.text(MOST_BYTES).await?;
            let detail =
                problem_detail(&text).unwrap_or_else(|| format!("the gateway answered {}", reply.status));
            bail!(Refused { status: reply.status, detail });
        }
        Ok(reply)
    }
}

/// Guards a command that approves or loosens, so that an agent's shell cannot run it in passing.
pub fn require_person() -> Result<()> {
    if variable("CALLGATE_TOKEN").is_none() && !std::io::stdin().is_terminal() {
        bail!(
            "this command approves or loosens something, so it needs a terminal, or a token in CALLGATE_TOKEN"
        );
    }
    Ok(())
}

pub fn problem_detail(body: &str) -> Option<String> {
    Some(serde_json::from_str::<Value>(body).ok()?["detail"].as_str()?.to_owned())
}
