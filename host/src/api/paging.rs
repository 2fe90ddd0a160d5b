//! Lists, a page at a time.

use crate::api::error::{ApiResult, invalid};
use base64::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const DEFAULT_LIMIT: usize = 100;
const MOST_ITEMS: usize = 1000;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass it as `cursor` for the next page.
    pub next: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Paging {
    pub cursor: Option<String>,
    /// From 1 to 1000. The default is 100.
    pub limit: Option<usize>,
}

impl Paging {
    pub fn all() -> Self {
        Self { cursor: None, limit: Some(MOST_ITEMS) }
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit.unwrap_or(DEFAULT_LIMIT).clamp(1, MOST_ITEMS)
    }

    /// A cursor that is a record's number.
    pub(crate) fn number(&self) -> ApiResult<Option<u64>> {
        self.cursor
            .as_deref()
            .map(str::parse)
            .transpose()
            .map_err(|_| invalid("the cursor is not one that this list gave"))
    }

    /// One page of entries that are sorted by their keys.
    pub(crate) fn of<K: AsRef<str>, V, T>(
        &self,
        sorted: impl IntoIterator<Item = (K, V)>,
        mut view: impl FnMut(&str, V) -> T,
    ) -> ApiResult<Page<T>> {
        let after = self.cursor.as_ref().map(|cursor| BASE64_URL_SAFE_NO_PAD.decode(cursor)).transpose();
        let after = after.map_err(|_| invalid("the cursor is not one that this list gave"))?;
        let mut rest = sorted
            .into_iter()
            .skip_while(|(key, _)| after.as_deref().is_some_and(|after| key.as_ref().as_bytes() <= after));
        let mut items = Vec::new();
        let mut last = None;
        for (key, value) in rest.by_ref().take(self.limit()) {
            items.push(view(key.as_ref(), value));
            last = Some(key);
        }
        Ok(Page { items, next: rest.next().and(last).map(|key| BASE64_URL_SAFE_NO_PAD.encode(key.as_ref())) })
    }
}
