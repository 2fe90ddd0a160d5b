//! A server's approved tools and prompts, indexed for calls and lists.

use super::{Listing, ShownAddresses};
use callgate_core::baseline::{Definition, Definitions, Fingerprint, Lens};
use callgate_core::digest::Digest;
use callgate_core::json::{Object, Shared};
use callgate_core::labels::{self, Labelled};
use callgate_core::mcp::headers::Mirror;
use callgate_core::mcp::schema::Declared;
use callgate_core::mcp::{Offers, names};
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

#[derive(Default)]
pub struct Catalog {
    /// None without a baseline.
    pub digest: Option<Digest>,
    pub offers: Offers,
    pub instructions: Option<String>,
    lists: [List; 2],
    /// Of each tool, in their order.
    labels: OnceLock<Vec<Labelled>>,
    shown_addresses: OnceLock<ShownAddresses>,
}

#[derive(Default)]
struct List {
    items: Vec<Arc<Item>>,
    by_name: HashMap<String, usize>,
    by_published: HashMap<String, usize>,
}

pub struct Item {
    pub name: String,
    /// The name that rules see: `notes.search`, or `notes.prompts/get` for any prompt.
    pub canonical: Arc<str>,
    pub published: String,
    /// In its list.
    place: usize,
    pub digest: Digest,
    pub json: Shared,
    /// Since the baseline was last loaded.
    pub calls: AtomicU64,
    /// Without an `outputSchema` that would make a legacy client drop the whole list.
    for_legacy: Option<Shared>,
    schema: OnceLock<(Declared, Vec<Mirror>)>,
}

impl Catalog {
    pub fn new(server: &str, baseline: &Definitions, lens: &Lens) -> Self {
        let print = Fingerprint::of(baseline, lens);
        let tools = List::new(server, &baseline.tools, &print.tools, |name| format!("{server}.{name}"));
        let prompts =
            List::new(server, &baseline.prompts, &print.prompts, |_| format!("{server}.prompts/get"));
        Self {
            digest: Some(print.digest),
            offers: baseline.offers,
            instructions: baseline.instructions.clone(),
            lists: [tools, prompts],
            ..Self::default()
        }
    }

    /// In the order in which the server gave them.
    pub fn items(&self, listing: Listing) -> &[Arc<Item>] {
        &self.lists[listing as usize].items
    }

    pub fn named(&self, listing: Listing, name: &str) -> Option<&Arc<Item>> {
        let list = &self.lists[listing as usize];
        list.by_name.get(name).map(|index| &list.items[*index])
    }

    /// What the definitions say of one of the tools.
    pub fn inferred_labels(&self, tool: &Item) -> &Labelled {
        let infer = || {
            let tools: Vec<_> =
                self.items(Listing::Tools).iter().map(|tool| (&*tool.canonical, tool.json.value())).collect();
            labels::infer_together(&tools)
        };
        &self.labels.get_or_init(infer)[tool.place]
    }

    pub(super) fn shown_addresses(&self, server: &str) -> &ShownAddresses {
        self.shown_addresses.get_or_init(|| {
            let mut shown = ShownAddresses::default();
            self.lists
                .iter()
                .flat_map(|list| &list.items)
                .for_each(|item| shown.add(&item.canonical, &item.json));
            self.instructions.iter().for_each(|instructions| shown.add_text(server, instructions));
            shown
        })
    }

    pub fn published(&self, listing: Listing, name: &str) -> Option<&Arc<Item>> {
        let list = &self.lists[listing as usize];
        list.by_published.get(name).map(|index| &list.items[*index])
    }
}

impl List {
    fn new(
        server: &str,
        definitions: &[Definition],
        pinned: &BTreeMap<String, Digest>,
        canonical: impl Fn(&str) -> String,
    ) -> Self {
        let mut list = Self::default();
        for Definition { name, json } in definitions {
            let published = names::published(server, name);
            let Some(&digest) = pinned.get(name).filter(|_| !list.by_published.contains_key(&published))
            else {
                continue;
            };
            let output = json
                .value()
                .get("outputSchema")
                .filter(|schema| !schema.get("type").is_some_and(|kind| kind.is_str("object")));
            let for_legacy = output.and_then(|_| {
                Shared::parse(Object::new().copy(json.value(), &["outputSchema"]).finish()).ok()
            });
            list.by_name.insert(name.clone(), list.items.len());
            list.by_published.insert(published.clone(), list.items.len());
            list.items.push(Arc::new(Item {
                name: name.clone(),
                canonical: canonical(name).into(),
                published,
                place: list.items.len(),
                digest,
                json: json.clone(),
                calls: AtomicU64::new(0),
                for_legacy,
                schema: OnceLock::new(),
            }));
        }
        list
    }
}

impl Item {
    /// Appends the definition as a client gets it: the approved text, under one of its two names.
    pub fn write(&self, takes_any_schema: bool, published: bool, out: &mut String) {
        let json = self.for_legacy.as_ref().filter(|_| !takes_any_schema).unwrap_or(&self.json).value();
        match json.get("name").filter(|_| published).map(|name| name.range()) {
            Some(name) => {
                let text = json.raw();
                let start = json.range().start;
                out.extend([
                    &text[..name.start - start],
                    "\"",
                    &self.published,
                    "\"",
                    &text[name.end - start..],
                ]);
            }
            None => out.push_str(json.raw()),
        }
    }

    pub fn declared(&self) -> &Declared {
        &self.schema().0
    }

    pub fn mirrors(&self) -> &[Mirror] {
        &self.schema().1
    }

    fn schema(&self) -> &(Declared, Vec<Mirror>) {
        self.schema.get_or_init(|| {
            let schema = self.json.get("inputSchema").unwrap_or_else(Shared::empty_object);
            (Declared::new(schema.value()), Mirror::all_in(schema.value()))
        })
    }
}
