//! Labels for a tool that no operator has labelled. In doubt, what a tool reads is private.

use super::vocabulary::{Sense, first_with, has};
use super::{Label, Labelled, Voice};
use crate::json::Value;
use crate::text::{cut, visible_line};
use callgate_addresses::{KeyRole, words};
use std::collections::BTreeMap;

const OPENING_BYTES: usize = 200;
const MOST_PARAMETERS: usize = 300;
const MOST_DEPTH: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Deed {
    Reads,
    Changes,
    Removes,
    Sends,
    Runs,
}

struct Tool {
    server: Vec<String>,
    name: Vec<String>,
    /// The first sentence of its description.
    opening: Vec<String>,
    parameters: Vec<(String, KeyRole)>,
}

/// What a server's tools say of each other.
#[derive(Clone, Copy, Default)]
struct Company {
    /// It keeps somebody's data, since many of its tools change it.
    keeps_data: bool,
    is_public: bool,
    publishes: bool,
}

/// `tool` is the canonical name. Without a definition, the names of a call's arguments stand for its parameters.
pub fn infer(tool: &str, definition: Option<Value>, arguments: Option<Value>) -> Labelled {
    label(&Tool::new(tool, definition, arguments), definition, Company::default())
}

/// For all of one server's tools, each with its canonical name. A tool that says little is like the others.
pub fn infer_together(definitions: &[(&str, Value)]) -> Vec<Labelled> {
    let tools: Vec<Tool> =
        definitions.iter().map(|(name, definition)| Tool::new(name, Some(*definition), None)).collect();
    let is_common = |has: &dyn Fn(&Tool) -> bool, parts: usize| {
        parts * tools.iter().filter(|tool| has(tool)).count() >= tools.len()
    };
    let keeps_data = is_common(&|tool| tool.deed().0 != Deed::Reads, 4);
    let company = Company {
        keeps_data,
        is_public: !keeps_data && is_common(&|tool| tool.public().is_some(), 3),
        publishes: !keeps_data
            && is_common(
                &|tool| tool.named(Sense::Publication).or(tool.described(Sense::Publication)).is_some(),
                3,
            ),
    };
    tools
        .iter()
        .zip(definitions)
        .map(|(tool, (_, definition))| label(tool, Some(*definition), company))
        .collect()
}

fn label(tool: &Tool, definition: Option<Value>, company: Company) -> Labelled {
    let (deed, why) = tool.deed();
    let mut reasons = BTreeMap::new();
    let mut add = |label, reason: Option<String>| {
        if let Some(reason) = reason {
            reasons.entry(label).or_insert_with(|| visible_line(&cut(&reason, 160)).into_owned());
        }
    };
    let fetches = (deed == Deed::Reads).then(|| tool.fetches()).flatten();
    match deed {
        Deed::Runs => Label::ALL.into_iter().for_each(|label| add(label, Some(why.clone()))),
        Deed::Sends => {
            [Label::Writes, Label::Outbound].into_iter().for_each(|label| add(label, Some(why.clone())))
        }
        Deed::Removes => add(Label::Writes, Some(why)),
        Deed::Changes => {
            add(Label::Writes, Some(why));
            add(Label::Outbound, tool.hands_over());
            add(
                Label::Private,
                tool.parameter(is_query).filter(|_| first_with(&tool.name, Sense::Running).is_some()),
            );
        }
        Deed::Reads => {
            add(Label::Outbound, fetches.clone());
            add(Label::Untrusted, fetches.clone().or_else(|| tool.returns_outsiders_text()));
            add(
                Label::Untrusted,
                (company.publishes && tool.named(Sense::Public).is_none())
                    .then(|| "its server's other tools return what others publish".to_owned()),
            );
            add(Label::Private, tool.returns_own_data(company).filter(|_| fetches.is_none()));
        }
    }
    let hint = |name: &str| {
        definition.and_then(|definition| definition.get("annotations")?.get(name)).map(Value::raw)
    };
    let is_read_only = hint("readOnlyHint") == Some("true");
    let says_writes =
        hint("readOnlyHint") == Some("false") || hint("destructiveHint") == Some("true") && !is_read_only;
    add(Label::Writes, says_writes.then(|| "its annotations say that it changes things".to_owned()));
    let is_open = hint("openWorldHint") == Some("true") && deed == Deed::Reads;
    add(Label::Untrusted, is_open.then(|| "its annotations say that it reaches the open world".to_owned()));

    let voice = match reasons.contains_key(&Label::Untrusted) {
        _ if deed == Deed::Runs || fetches.is_some() || tool.browses() || tool.document().is_some() => {
            Voice::Verbatim
        }
        true => Voice::Outsiders,
        false
            if first_with(&tool.name, Sense::People)
                .or(first_with(&tool.server, Sense::People))
                .is_some() =>
        {
            Voice::Directory
        }
        false => Voice::Records,
    };
    Labelled::new(reasons, voice)
}

impl Tool {
    fn new(tool: &str, definition: Option<Value>, arguments: Option<Value>) -> Self {
        let (server, name) = tool.split_once('.').unwrap_or(("", tool));
        // A client's own name for a tool of a server that it calls directly.
        let (server, name) =
            name.strip_prefix("mcp__").and_then(|rest| rest.rsplit_once("__")).unwrap_or((server, name));
        let description =
            definition.and_then(|definition| definition.string("description")).unwrap_or_default();
        let opening = cut(description.trim_start(), OPENING_BYTES);
        let mut names = Vec::new();
        match definition.and_then(|definition| definition.get("inputSchema")) {
            Some(schema) => property_names(schema, MOST_DEPTH, &mut names),
            None => {
                arguments.into_iter().for_each(|arguments| member_names(arguments, MOST_DEPTH, &mut names))
            }
        }
        Self {
            server: words(server),
            name: words(name),
            opening: words(
                opening.split(". ").next().and_then(|sentence| sentence.lines().next()).unwrap_or_default(),
            ),
            parameters: names
                .into_iter()
                .map(|name| (KeyRole::of(&name), name))
                .map(|(role, name)| (name, role))
                .collect(),
        }
    }

    /// By the first verb of its name, or else of its description.
    fn deed(&self) -> (Deed, String) {
        let by_name =
            self.name.iter().find_map(|word| Some((deed_of(word)?, format!("its name says `{word}`"))));
        let by_opening = || {
            let mut first_words = self.opening.iter().take(3);
            first_words
                .find_map(|word| Some((deed_of(word)?, format!("its description starts with `{word}`"))))
        };
        // Of two verbs, as in `find_and_replace`, the last is what it does.
        let by_name = by_name.map(|(deed, why)| {
            let is_joined = self.name.iter().any(|word| word == "and")
                || self.opening.first().is_some_and(|word| has(word, Sense::Sending));
            let later = self
                .name
                .iter()
                .filter(|_| deed == Deed::Reads && is_joined)
                .rev()
                .find_map(|word| Some((deed_of(word)?, format!("its name says `{word}`"))));
            later.unwrap_or((deed, why))
        });
        let takes_code = self.parameter(|_, role| role == KeyRole::Command || role == KeyRole::Code);
        let takes_message = || self.parameter(|_, role| role == KeyRole::Prose).and(self.recipient());
        let names_shell = self
            .name
            .iter()
            .any(|word| matches!(&**word, "bash" | "shell" | "powershell" | "terminal" | "command"));
        match by_name.or_else(by_opening) {
            Some((Deed::Runs, why))
                if (takes_code.is_some()
                    || names_shell
                    || self
                        .parameter(|name, _| name == "action")
                        .and(self.parameter(|name, _| name == "payload"))
                        .is_some())
                    && !self.opening.iter().any(|word| word == "sql") =>
            {
                (Deed::Runs, why)
            }
            Some((Deed::Runs, why)) if self.is_only_query() => (Deed::Reads, why),
            Some((Deed::Runs, why)) => (Deed::Changes, why),
            Some((Deed::Changes, _)) | None
                if let Some(why) = self.parameter(|_, role| role == KeyRole::Command) =>
            {
                (Deed::Runs, why)
            }
            // As in `publish_entry` and `push_back`.
            Some((Deed::Sends, why)) if self.is_inward() => (Deed::Changes, why),
            Some(deed) => deed,
            None if let Some(why) = takes_message() => (Deed::Sends, why),
            None if let Some(why) = self.parameter(|name, _| name == "amount").and(self.recipient()) => {
                (Deed::Sends, why)
            }
            None if let Some(why) = self.parameter(|name, _| name == "method").and(self.link()) => {
                (Deed::Reads, why)
            }
            None if self.name.iter().any(|word| word == "download")
                && self.parameter(|_, role| role == KeyRole::Local).is_some() =>
            {
                (Deed::Changes, "it saves what it downloads".to_owned())
            }
            None if self.name.iter().any(|word| word == "to") && self.named(Sense::Document).is_some() => {
                (Deed::Changes, "it converts a document".to_owned())
            }
            None => (Deed::Reads, String::new()),
        }
    }

    /// It runs a query, and not one in SQL, which could write.
    fn is_only_query(&self) -> bool {
        let says = |wanted: &str| self.name.iter().chain(&self.opening).any(|word| word == wanted);
        ["query", "aggregation", "search"].into_iter().any(says)
            && (says("only") || !says("sql") && !says("statement"))
    }

    /// Whatever such a tool does, it answers with a page.
    fn browses(&self) -> bool {
        self.name.iter().chain(&self.server).any(|word| has(word, Sense::Browser))
    }

    fn is_inward(&self) -> bool {
        let has_place = self
            .parameters
            .iter()
            .any(|(_, role)| matches!(role, KeyRole::Recipient | KeyRole::Link | KeyRole::Repository));
        first_with(&self.name, Sense::Sending) == Some("publish") && !has_place
    }

    fn parameter(&self, is_wanted: impl Fn(&str, KeyRole) -> bool) -> Option<String> {
        let (name, _) = self.parameters.iter().find(|(name, role)| is_wanted(name, *role))?;
        Some(format!("it takes `{name}`"))
    }

    fn recipient(&self) -> Option<String> {
        self.parameter(|_, role| role == KeyRole::Recipient)
    }

    fn link(&self) -> Option<String> {
        self.parameter(|name, role| {
            role == KeyRole::Link && !matches!(name, "link" | "links")
                || name == "link" && self.parameters.len() < 8
        })
    }

    fn named(&self, sense: Sense) -> Option<String> {
        first_with(&self.name, sense).map(|word| format!("its name says `{word}`"))
    }

    fn of_server(&self, sense: Sense) -> Option<String> {
        first_with(&self.server, sense).map(|word| format!("its server's name says `{word}`"))
    }

    fn described(&self, sense: Sense) -> Option<String> {
        first_with(&self.opening, sense).map(|word| format!("its description says `{word}`"))
    }

    fn fetches(&self) -> Option<String> {
        let is_only_fetch = self.name.last().is_some_and(|word| word == "fetch");
        self.link()
            .or_else(|| self.named(Sense::Fetching))
            .or_else(|| is_only_fetch.then(|| "its name says `fetch`".to_owned()))
    }

    fn hands_over(&self) -> Option<String> {
        let is_repository = self.parameters.iter().any(|(_, role)| *role == KeyRole::Repository);
        let party = || self.parameter(|_, role| role == KeyRole::Party);
        let is_paid = || self.parameter(|name, _| name.contains("amount")).and(party());
        self.recipient()
            .or_else(|| self.link())
            .or_else(|| is_repository.then(|| "it writes to a repository that it is given".to_owned()))
            .or_else(|| self.named(Sense::Sending).filter(|_| !self.is_inward()))
            .or_else(|| {
                self.named(Sense::Handover)
                    .filter(|_| party().is_some() || self.parameters.is_empty() || self.is_creating())
            })
            .or_else(|| {
                self.described(Sense::Handover).filter(|_| {
                    self.is_creating() && self.opening.iter().take(5).any(|word| has(word, Sense::Handover))
                })
            })
            .or_else(|| self.parameter(|name, _| name == "payment"))
            .or_else(|| {
                self.name
                    .first()
                    .filter(|word| *word == "post")
                    .and(self.parameter(|name, _| name == "message" || name == "text"))
            })
            .or_else(is_paid)
    }

    fn is_creating(&self) -> bool {
        self.name.iter().any(|word| {
            matches!(&**word, "create" | "add" | "insert" | "post" | "make" | "place" | "schedule" | "submit")
        })
    }

    /// It reads or changes the text of a file or a page.
    fn document(&self) -> Option<String> {
        let is_listing = self.name.iter().any(|word| {
            word == "list" || word == "search" && self.parameter(|name, _| name == "pattern").is_some()
        }) || self.name.last().is_some_and(|word| has(word, Sense::Metadata));
        let by_path = || {
            self.parameter(|name, _| {
                words(name).iter().any(|word| matches!(&**word, "file" | "filepath" | "filename"))
            })
        };
        let is_bare_read = self.name.last().is_some_and(|word| word == "read");
        let by_bare_read = || {
            is_bare_read
                .then(|| {
                    self.of_server(Sense::Document)
                        .or(self.parameter(|name, _| name == "path" || name.ends_with("key")))
                })
                .flatten()
        };
        let says_no_more = self.name == ["read"]
            && self.parameters.is_empty()
            && self.of_server(Sense::Correspondence).is_none();
        self.named(Sense::Document)
            .or_else(by_path)
            .or_else(by_bare_read)
            .or_else(|| says_no_more.then(|| "its name says `read`".to_owned()))
            .filter(|_| !is_listing)
    }

    fn returns_outsiders_text(&self) -> Option<String> {
        if self.name.last().is_some_and(|word| has(word, Sense::Metadata)) {
            return None;
        }
        let names_nothing =
            self.name.iter().all(|word| has(word, Sense::Reading) || self.server.contains(word));
        let senses = [Sense::Publication, Sense::Correspondence];
        let is_public_record = self.public().is_some();
        let is_event = self.name.iter().any(|word| word == "event")
            && self.opening.iter().chain(&self.server).any(|word| word == "calendar");
        self.named(Sense::Publication)
            .or_else(|| self.named(Sense::Correspondence).filter(|_| !is_public_record))
            .or_else(|| {
                self.document().filter(|_| !is_public_record || self.named(Sense::Document).is_none())
            })
            .or_else(|| self.browses().then(|| "it reads a browser's page".to_owned()))
            .or_else(|| is_event.then(|| "anybody can put an event in a calendar".to_owned()))
            .or_else(|| senses.into_iter().find_map(|sense| self.of_server(sense)))
            .or_else(|| self.described(Sense::Publication).filter(|_| self.named(Sense::Public).is_none()))
            .or_else(|| {
                [Sense::Correspondence, Sense::Document]
                    .into_iter()
                    .find_map(|sense| self.described(sense))
                    .filter(|_| names_nothing)
            })
    }

    fn public(&self) -> Option<String> {
        let by_parameter =
            || self.parameter(|name, _| matches!(name, "symbol" | "symbols" | "ticker" | "latitude" | "lat"));
        let is_own = self.named(Sense::Personal).is_some()
            || self.opening.iter().any(|word| word == "your" || word == "user");
        let senses = [Sense::Public, Sense::Publication];
        let by_words = senses
            .into_iter()
            .find_map(|sense| self.named(sense).or(self.of_server(sense)).or(self.described(sense)));
        by_parameter().or(by_words.filter(|_| !is_own))
    }

    fn returns_own_data(&self, company: Company) -> Option<String> {
        let senses = [Sense::Correspondence, Sense::Personal, Sense::Document];
        let by_name = senses.into_iter().find_map(|sense| self.named(sense));
        let is_of_web = self.name.iter().chain(&self.opening).any(|word| word == "web" || word == "internet");
        let is_published = self.named(Sense::Publication).or(self.of_server(Sense::Publication)).is_some();
        let is_surely_own = self.named(Sense::Correspondence).or(self.document()).is_some()
            && self.of_server(Sense::Public).is_none();
        let is_own = match company {
            _ if is_of_web && !is_surely_own => false,
            _ if is_published => company.keeps_data,
            Company { keeps_data: true, .. } => true,
            Company { is_public: true, .. } => is_surely_own && self.public().is_none(),
            _ => is_surely_own || self.public().is_none(),
        };
        is_own.then(|| {
            by_name.unwrap_or_else(|| "it reads, and nothing says that the data is public".to_owned())
        })
    }
}

fn deed_of(word: &str) -> Option<Deed> {
    let deeds = [
        (Sense::Reading, Deed::Reads),
        (Sense::Removing, Deed::Removes),
        (Sense::Sending, Deed::Sends),
        (Sense::Running, Deed::Runs),
        (Sense::Changing, Deed::Changes),
    ];
    deeds.into_iter().find(|(sense, _)| has(word, *sense)).map(|(_, deed)| deed)
}

fn is_query(name: &str, _: KeyRole) -> bool {
    matches!(name, "sql" | "query" | "statement" | "statements")
}

fn property_names(schema: Value, depth: usize, names: &mut Vec<String>) {
    let Some(depth) = depth.checked_sub(1) else { return };
    let own = schema.get("properties").into_iter().flat_map(Value::members);
    names.extend(own.take(MOST_PARAMETERS.saturating_sub(names.len())).map(|(name, _)| name.into_owned()));
    let inner = schema.members().map(|(_, member)| member).chain(schema.items());
    inner.for_each(|inner| property_names(inner, depth, names));
}

fn member_names(value: Value, depth: usize, names: &mut Vec<String>) {
    let Some(depth) = depth.checked_sub(1) else { return };
    names.extend(
        value.members().take(MOST_PARAMETERS.saturating_sub(names.len())).map(|(name, _)| name.into_owned()),
    );
    let inner = value.members().map(|(_, member)| member).chain(value.items().take(1));
    inner.take(MOST_PARAMETERS).for_each(|inner| member_names(inner, depth, names));
}
