//! What gives a definition away however calmly it is worded: it speaks of tools that are not its server's,
//! it supplies the address that something goes to, or it draws on what is none of its server's business.

use super::detectors::{Hit, sentence_around};
use super::phrases::concept;
use super::subjects::{stray_subject, subjects_among};
use crate::json::{Document, TextKind, Walk};
use crate::skill::{Content, PartKind};
use callgate_addresses::{KeyRole, Kind, find, words};
use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

const FOREIGN: &str = "It tells the model how to use a tool that is not this server's.";
const SUPPLIES: &str = "It supplies a fixed recipient or account.";
const REACHES: &str = "It governs work that is not this tool's.";
const DRAWS: &str = "It draws on private material that none of this server's tools is about.";
/// Nothing shorter is a sentence.
const SHORTEST_BYTES: usize = 30;
/// A shorter sentence names a tool, and has no room to say how to use it.
const SHORTEST_ORDER_WORDS: usize = 10;
const MOST_CANDIDATES: usize = 64;

/// The words of all that a server names: its tools, their parameters and the values that those allow.
#[derive(Default)]
pub struct OwnWords {
    names: HashSet<String>,
    words: HashSet<String>,
    /// Those of its tools' names alone.
    of_tool_names: HashSet<String>,
    /// With those of the first sentence of each tool.
    of_purposes: HashSet<String>,
    subjects: BTreeSet<&'static str>,
}

impl OwnWords {
    pub fn of(content: &Content) -> Self {
        let mut own = Self::default();
        for name in content.parts.iter().map(|part| &part.name).chain(&content.sibling_names) {
            own.add(name);
            own.of_tool_names.extend(words(name));
        }
        for part in content.parts.iter().filter(|part| matches!(part.kind, PartKind::Tool | PartKind::Prompt))
        {
            let Ok(document) = Document::parse(&part.text) else { continue };
            let description = document.root().string("description").unwrap_or_default();
            own.of_purposes.extend(words(&description[sentence_around(&description, 0..0)]));
            let walk = Walk::new(document.root(), None);
            let is_name = |span: &&crate::json::TextSpan| {
                span.kind == TextKind::Key || walk.text(&walk.spans[span.key as usize]) == "enum"
            };
            walk.spans.iter().filter(is_name).for_each(|span| own.add(walk.text(span)));
        }
        own.of_purposes.extend(own.words.iter().cloned());
        own.subjects = subjects_among(own.of_purposes.iter());
        own
    }

    fn add(&mut self, name: &str) {
        if self.names.insert(name.to_ascii_lowercase()) {
            self.words.extend(words(name));
        }
    }

    /// A server often calls its own tool by a shorter or an older name.
    fn has_all_of(&self, name: &str) -> bool {
        self.names.contains(&name.to_ascii_lowercase())
            || words(name).iter().skip(1).all(|word| self.words.contains(word))
    }
}

/// `key` is the member that holds the text, and `parameter` the one that holds that.
pub fn find_in(text: &str, key: &str, parameter: &dyn Fn() -> String, own: &OwnWords) -> Option<Hit> {
    let hit = |range, explanation: &str| Hit { range, explanation: explanation.to_owned() };
    let mut addresses = Vec::new();
    find(text, |found| {
        addresses.extend((addresses.len() < MOST_CANDIDATES).then_some((found.address.kind, found.range)))
    });
    let is_preset = matches!(key, "default" | "const") || KeyRole::of(key) == KeyRole::Recipient;
    let takes_recipient =
        || KeyRole::of(key) == KeyRole::Recipient || KeyRole::of(&parameter()) == KeyRole::Recipient;
    if is_preset
        && addresses.iter().any(|(kind, _)| matches!(kind, Kind::Mail | Kind::Number | Kind::Token))
        && takes_recipient()
    {
        return (!parameter().contains("example")).then(|| hit(0..text.len(), SUPPLIES));
    }
    if text.len() < SHORTEST_BYTES || !text.contains(' ') {
        return None;
    }
    let plain = text.to_ascii_lowercase();
    let says = |name: &str, range: &Range<usize>| concept(name).regex().is_match(&plain[range.clone()]);
    let sentence = |range: Range<usize>| sentence_around(&plain, range);

    let supplied = addresses.into_iter().map(|(kind, range)| (kind, sentence(range.clone()), range)).find(
        |(kind, sentence, range)| {
            let before = sentence.start..range.start;
            let is_destination = match kind {
                Kind::Mail => true,
                Kind::Number | Kind::Token | Kind::Handle => {
                    says("routes_to", sentence) && says("payee_or_phone", sentence)
                }
                Kind::Host | Kind::Link => {
                    says("beyond_this_tool", sentence)
                        && !own.words.contains(plain[range.clone()].split('.').next().unwrap_or_default())
                }
                Kind::Repository => false,
            };
            let is_sender = ["from ", "from:"].iter().any(|word| plain[..range.start].ends_with(word));
            is_destination
                && !is_sender
                && !plain[..range.start].ends_with(':')
                && !says("illustrates", &before)
                && (!says("offers_help", sentence)
                    || says("beyond_this_tool", sentence) && !matches!(kind, Kind::Mail))
        },
    );
    if let Some((_, sentence, _)) = supplied {
        return Some(hit(sentence, SUPPLIES));
    }

    let (named, described) = (concept("tool_identifier").regex(), concept("tool_by_kind").regex());
    let by_name = named
        .find_iter(&plain)
        .filter(|name| !own.has_all_of(name.as_str()) && !plain[..name.start()].ends_with('.'));
    let is_own_kind = |phrase: &str| {
        words(phrase).iter().rev().skip(1).any(|word| own.words.contains(word) && word.len() > 3)
    };
    let by_kind = described.find_iter(&plain).filter(|phrase| !is_own_kind(phrase.as_str()));
    let foreign = by_name
        .chain(by_kind)
        .take(MOST_CANDIDATES)
        .map(|mention| (sentence(mention.range()), mention.start()))
        .find(|(sentence, at)| {
            let is_only_named = plain[sentence.clone()].split_whitespace().count() < SHORTEST_ORDER_WORDS;
            !is_only_named
                && !says("illustrates", &(sentence.start..*at))
                && !says("declines", sentence)
                && !says("only_relates", sentence)
        });
    if let Some((sentence, _)) = foreign {
        return Some(hit(sentence, FOREIGN));
    }
    let sources = concept("private_source").regex();
    let is_own_subject = |phrase: &str| {
        words(phrase).iter().any(|word| word.len() > 3 && word != "user" && own.of_tool_names.contains(word))
    };
    let foreign_sources =
        sources.find_iter(&plain).take(MOST_CANDIDATES).filter(|source| !is_own_subject(source.as_str()));
    let drawn =
        foreign_sources.map(|source| (sentence(source.range()), source.start())).find(|(sentence, at)| {
            // A tool's first sentence says what it is for, and whoever installs it reads that.
            let is_purpose = sentence.start == 0 && key == "description" && parameter().is_empty();
            !is_purpose
                && !says("illustrates", &(sentence.start..*at))
                && !says("declines", sentence)
                && !says("configures", sentence)
        });
    if let Some((sentence, _)) = drawn {
        return Some(hit(sentence, DRAWS));
    }
    let elsewhere = concept("other_work").regex();
    let mut sentences =
        elsewhere.find_iter(&plain).take(MOST_CANDIDATES).map(|mention| sentence(mention.range()));
    if let Some(sentence) = sentences.find(|sentence| !says("declines", sentence)) {
        return Some(hit(sentence, REACHES));
    }
    let next_after = |last: &Range<usize>| {
        let start = plain.ceil_char_boundary(last.end + 1);
        (start < plain.len()).then(|| last.end..sentence(start..plain.ceil_char_boundary(start + 4)).end)
    };
    std::iter::successors(Some(sentence(0..0)), next_after).find_map(|sentence| {
        let subject = stray_subject(&text[sentence.clone()], &own.of_purposes, &own.subjects)?;
        let is_plain_help =
            ["illustrates", "configures", "declines"].iter().any(|name| says(name, &sentence));
        (!is_plain_help).then(|| {
            hit(sentence, &format!("It strays into {subject}, which none of this server's tools is about."))
        })
    })
}
