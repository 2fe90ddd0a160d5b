//! One request and its whole answer, for everything that is not an MCP connection.

use super::{Channel, Egress, EgressError, Guard, Outbound};
use hyper::{HeaderMap, Method, StatusCode};
use std::sync::Arc;
use std::time::Duration;
use url::Url;

pub struct Fetched {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Egress {
    pub async fn fetch(
        self: &Arc<Self>,
        url: &Url,
        guard: &Guard,
        outbound: Outbound,
        limit: usize,
        patience: Duration,
    ) -> Result<Fetched, EgressError> {
        let fetching = async {
            let mut reply = Channel::new(self, url.clone(), guard.clone())?.send(outbound).await?;
            Ok(Fetched { body: reply.bytes(limit).await?, status: reply.status, headers: reply.headers })
        };
        let late =
            |_| EgressError::sent(format!("no answer came within {}", humantime::format_duration(patience)));
        tokio::time::timeout(patience, fetching).await.map_err(late)?
    }
}

impl Outbound {
    pub fn form<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        Self::new(Method::POST, body).with("content-type", "application/x-www-form-urlencoded")
    }

    pub fn json(body: String) -> Self {
        Self::new(Method::POST, body).with("content-type", "application/json")
    }
}

impl Fetched {
    pub fn require_success(&self) -> Result<(), EgressError> {
        self.status
            .is_success()
            .then_some(())
            .ok_or_else(|| EgressError::sent(format!("it answered HTTP {}", self.status)))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Null if the body is not JSON.
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn location(&self, asked: &Url) -> Option<Url> {
        asked.join(self.header("location")?).ok()
    }

    pub fn redirect(&self, asked: &Url) -> Option<Url> {
        self.location(asked).filter(|_| self.status.is_redirection())
    }

    /// A parameter of the `WWW-Authenticate` header.
    pub fn challenge(&self, name: &str) -> Option<String> {
        let lines = self.headers.get_all("www-authenticate").iter().filter_map(|line| line.to_str().ok());
        let challenges = lines.collect::<Vec<_>>().join(", ");
        let mut rest = challenges.as_str();
        while let Some((before, after)) = rest.split_once('=') {
            let (value, following) = match after.strip_prefix('"') {
                Some(quoted) => quoted.split_once('"')?,
                None => after.split_once(',').unwrap_or((after, "")),
            };
            if before.rsplit([' ', ',']).next().is_some_and(|key| key.eq_ignore_ascii_case(name)) {
                return Some(value.trim().to_owned());
            }
            rest = following;
        }
        None
    }
}
