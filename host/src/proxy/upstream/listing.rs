//! Reads a server's lists to their last page. A list that cannot be read whole is an outage.

use super::handshake::{discover, refused};
use super::{Connection, Exchange, OnBehalf, Outage};
use crate::engine::pipeline::ServerText;
use callgate_core::baseline::{Definition, Definitions};
use callgate_core::json::{self, Document, Kind, Object, Shared};
use callgate_core::mcp::RpcError;
use std::collections::HashSet;
use std::sync::Arc;

const MOST_PAGES: usize = 2000;
const MOST_ITEMS: usize = 20_000;
const MOST_BYTES: usize = 32 << 20;

pub(super) async fn definitions(connection: &Arc<Connection>) -> Result<Definitions, Outage> {
    // A modern server may change its instructions at any time; a legacy one only with its session.
    let is_renewable = !connection.era().has_sessions() && connection.was_listed();
    let renewed = if is_renewable {
        Some(discover(connection).await?.ok_or_else(|| Outage::unknown("it no longer speaks its revision"))?)
    } else {
        None
    };
    let hello = renewed
        .as_ref()
        .or(connection.hello.get())
        .ok_or_else(|| Outage::not_sent("it has not been greeted"))?;
    let list = async |method: &'static str, key: &str, is_offered: bool| {
        let items = match all_pages(method, key, |cursor| {
            connection.request(method, |params| with_cursor(params, cursor))
        })
        .await?
        {
            Ok(items) => items,
            Err(error) if !is_offered || key == "prompts" && error.code == RpcError::METHOD_NOT_FOUND => {
                Vec::new()
            }
            Err(error) => return Err(refused(method, &error)),
        };
        let read = |item: &Shared| {
            Definition::read(item.value())
                .map_err(|error| Outage::unknown(format!("its {key} are malformed: {error}")))
        };
        items.iter().map(read).collect::<Result<Vec<_>, Outage>>()
    };
    let tools = list("tools/list", "tools", hello.offers.tools).await?;
    let prompts =
        if hello.offers.prompts { list("prompts/list", "prompts", true).await? } else { Vec::new() };
    Ok(Definitions {
        offers: hello.offers,
        instructions: hello.instructions.clone(),
        tools,
        prompts,
        ..Definitions::empty(hello.revision)
    })
}

#[derive(Clone, Copy, PartialEq)]
pub enum ResourceList {
    Resources,
    Templates,
}

impl ResourceList {
    pub fn method(self) -> &'static str {
        if self == Self::Templates { "resources/templates/list" } else { "resources/list" }
    }

    /// The member of the result that holds the entries.
    pub fn key(self) -> &'static str {
        if self == Self::Templates { "resourceTemplates" } else { "resources" }
    }
}

/// Which URIs a server has. It tells only how well one fits.
#[derive(Default)]
pub struct Holdings {
    uris: HashSet<String>,
    /// The text of each template up to its first variable.
    prefixes: Vec<String>,
}

impl Holdings {
    /// How strong its claim to a URI is: listed, then by the longest template, then by scheme.
    pub fn claim(&self, uri: &str) -> usize {
        let by_template = self
            .prefixes
            .iter()
            .filter(|prefix| uri.starts_with(*prefix))
            .map(|prefix| prefix.len() + 2)
            .max();
        let scheme = &uri[..uri.find(':').map_or(uri.len(), |colon| colon + 1)];
        let by_scheme =
            || usize::from(self.uris.iter().chain(&self.prefixes).any(|known| known.starts_with(scheme)));
        if self.uris.contains(uri) { usize::MAX } else { by_template.unwrap_or_else(by_scheme) }
    }
}

impl Connection {
    /// All the pages as one result.
    pub async fn list(self: &Arc<Self>, what: ResourceList, client: &OnBehalf) -> Result<ServerText, Outage> {
        let entries = self.entries(what, client).await?;
        let whole = Object::new().raw(what.key(), &json::array(entries.iter().map(Shared::raw))).finish();
        let whole = Document::outline(whole, 2).map_err(|_| Outage::unknown("its list nests too deeply"))?;
        Ok(ServerText::new(whole.into()))
    }

    pub async fn holdings(self: &Arc<Self>, client: &OnBehalf) -> Holdings {
        let field = async |what: ResourceList, key: &'static str| {
            let entries = self.entries(what, client).await.unwrap_or_default();
            let read = |entry: &Shared| {
                Some(Document::outline(entry.raw().to_owned(), 1).ok()?.root().string(key)?.into_owned())
            };
            entries.iter().filter_map(read).collect::<Vec<_>>()
        };
        let uris = field(ResourceList::Resources, "uri").await.into_iter().collect();
        let templates = field(ResourceList::Templates, "uriTemplate").await;
        let prefixes =
            templates.iter().map(|template| template.split('{').next().unwrap_or_default().to_owned());
        Holdings { uris, prefixes: prefixes.collect() }
    }

    async fn entries(self: &Arc<Self>, what: ResourceList, client: &OnBehalf) -> Result<Vec<Shared>, Outage> {
        let page = |cursor: Option<&str>| {
            self.request_for(Some(client), what.method(), |params| with_cursor(params, cursor))
        };
        match all_pages(what.method(), what.key(), page).await? {
            Err(error) if error.code == RpcError::METHOD_NOT_FOUND => Ok(Vec::new()),
            listed => listed.map_err(|error| refused(what.method(), &error)),
        }
    }
}

fn with_cursor(params: Object, cursor: Option<&str>) -> Object {
    params.maybe("cursor", cursor)
}

/// The inner error is the server's answer to the first page.
async fn all_pages(
    method: &str,
    key: &str,
    page: impl Fn(Option<&str>) -> Exchange,
) -> Result<Result<Vec<Shared>, RpcError>, Outage> {
    let mut items = Vec::new();
    let mut bytes = 0;
    let mut cursor = None::<String>;
    let mut seen = HashSet::new();
    loop {
        let result = match page(cursor.as_deref()).result().await? {
            Ok(result) => result,
            Err(error) if cursor.is_none() => return Ok(Err(error)),
            Err(error) => return Err(refused(method, &error)),
        };
        let malformed = || Outage::unknown(format!("its answer to {method} has no list of {key}"));
        let result = Shared::from(Document::outline(result.raw().to_owned(), 2).map_err(|_| malformed())?);
        let list = result.value().get(key).filter(|list| list.kind() == Kind::Array).ok_or_else(malformed)?;
        items.extend(list.items().map(|item| result.share(item)));
        bytes += result.raw().len();
        cursor = result.value().present("nextCursor").map(|cursor| cursor.raw().to_owned());
        if items.len() > MOST_ITEMS || bytes > MOST_BYTES {
            return Err(Outage::unknown(format!(
                "it lists more than {MOST_ITEMS} {key}, or more than {} MiB of them",
                MOST_BYTES >> 20
            )));
        }
        match &cursor {
            None => return Ok(Ok(items)),
            Some(cursor) if seen.len() + 1 < MOST_PAGES && seen.insert(cursor.clone()) => {}
            Some(_) => {
                return Err(Outage::unknown(format!(
                    "its {key} page in a circle, or past {MOST_PAGES} pages"
                )));
            }
        }
    }
}
