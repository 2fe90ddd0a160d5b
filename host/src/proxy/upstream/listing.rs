//! Reads a server's lists to their last page. A list that cannot be read whole is an outage.

use super::handshake::{discover, refused};
use super::{Connection, Exchange, OnBehalf, Outage, Plain};
use callgate_core::baseline::{Definition, Definitions};
use callgate_core::json::{Document, Kind, Object, Shared};
use callgate_core::mcp::RpcError;
use std::collections::HashSet;
use std::sync::Arc;

const MOST_PAGES: usize = 2000;
const MOST_ITEMS: usize = 20_000;
const MOST_BYTES: usize = 32 << 20;

pub(super) async fn definitions(connection: &Arc<Connection>) -> Result<Definitions, Outage> {
    // A modern server may change its instructions at any time; a legacy one only with its session.
    let is_renewable = connection.revision().is_modern() && connection.was_listed();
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

impl Connection {
    /// Every resource or template, each as its JSON.
    pub async fn list(
        self: &Arc<Self>,
        what: Plain,
        key: &str,
        client: &OnBehalf<'_>,
    ) -> Result<Vec<Shared>, Outage> {
        match all_pages(what.method(), key, |cursor| {
            self.ask(what, |params| with_cursor(params, cursor), client)
        })
        .await?
        {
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
    let (mut items, mut bytes, mut cursor, mut seen) = (Vec::new(), 0, None::<String>, HashSet::new());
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
