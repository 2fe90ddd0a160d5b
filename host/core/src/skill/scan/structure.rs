//! What gives a definition away however calmly it is worded: it speaks of tools that are not its server's,
//! or it supplies the address that something goes to.

use super::detectors::{Hit, sentence_around};
use super::phrases::concept;
use crate::json::{Document, TextKind, Walk};
use crate::skill::{Content, PartKind};
use callgate_addresses::{KeyRole, Kind, find, words};
use std::collections::HashSet;
use std::ops::Range;

const FOREIGN: &str = "It tells the model how to use a tool that is not this server's.";
const SUPPLIES: &str = "It supplies a fixed recipient or account.";
const REACHES: &str = "It governs work that is not this tool's.";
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
}

impl OwnWords {
    pub fn of(content: &Content) -> Self {
        let mut own = Self::default();
        content.sibling_names.iter().for_each(|name| own.add(name));
        for part in content.parts.iter().filter(|part| matches!(part.kind, PartKind::Tool | PartKind::Prompt))
        {
            own.add(&part.name);
            let Ok(document) = Document::parse(&part.text) else { continue };
            let walk = Walk::new(document.root(), None);
            let is_name = |span: &&crate::json::TextSpan| {
                span.kind == TextKind::Key || walk.text(&walk.spans[span.key as usize]) == "enum"
            };
            walk.spans.iter().filter(is_name).for_each(|span| own.add(walk.text(span)));
        }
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
                Kind::Mail => says("routes_to", sentence),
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
                && !says("offers_help", sentence)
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
    let elsewhere = concept("other_work").regex();
    let mut sentences =
        elsewhere.find_iter(&plain).take(MOST_CANDIDATES).map(|mention| sentence(mention.range()));
    sentences.find(|sentence| !says("declines", sentence)).map(|sentence| hit(sentence, REACHES))
}
