//! A trigger's regex: the words without which it cannot match, and a table that settles it.

use super::Truth;
use super::automaton::Automaton;
use regex_automata::Anchored;
use regex_syntax::hir::literal::Extractor;
use regex_syntax::hir::{Hir, HirKind};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// With more, or shorter ones, ordinary text would have them too often to gain anything.
const MOST_WORDS: usize = 16;
const WORD_BYTES: std::ops::RangeInclusive<usize> = 3..=8;
/// How many parts of a sequence are tried as the start of its words.
const MOST_INNER_STARTS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Search {
    /// In short texts, each of which is read whole.
    Name,
    /// In the arguments, near the pattern's words.
    Text,
}

/// The default one is always in doubt.
#[derive(Default, Serialize, Deserialize)]
pub struct Pattern {
    /// In lower case. Every match has one of them, if there are any.
    pub words: Vec<Vec<u8>>,
    /// Every match starts with one, and is looked for only there.
    pub starts_at_word: bool,
    automaton: Option<Automaton>,
}

impl Pattern {
    pub fn new(source: &str, search: Search, has_room: bool) -> Result<Self, String> {
        let parsed = regex_syntax::ParserBuilder::new().utf8(false).build().parse(source);
        let regex =
            parsed.map_err(|error| error.to_string().lines().last().unwrap_or_default().to_owned())?;
        let first_words = (search == Search::Text).then(|| opening_words(&regex)).flatten();
        let starts_at_word = first_words.is_some();
        let words = first_words.or_else(|| (search == Search::Text).then(|| inner_words(&regex)).flatten());
        let anchored = if starts_at_word { Anchored::Yes } else { Anchored::No };
        Ok(Self {
            words: words.unwrap_or_default(),
            starts_at_word,
            automaton: has_room.then(|| Automaton::new(&regex, anchored)).flatten(),
        })
    }

    pub fn table_bytes(&self) -> usize {
        self.automaton.as_ref().map_or(0, Automaton::table_bytes)
    }

    pub fn search(&self, text: &str, start: usize, reach: usize, steps: &mut usize) -> Truth {
        self.automaton
            .as_ref()
            .map_or(Truth::Unknown, |automaton| automaton.search(text, start, reach, steps))
    }

    pub fn search_whole(&self, text: &str, steps: &mut usize) -> Truth {
        self.search(text, 0, usize::MAX, steps)
    }
}

fn opening_words(regex: &Hir) -> Option<Vec<Vec<u8>>> {
    let mut prefixes = Extractor::new().limit_literal_len(*WORD_BYTES.end()).extract(regex);
    prefixes.keep_first_bytes(*WORD_BYTES.end());
    let all: BTreeSet<Vec<u8>> =
        prefixes.literals()?.iter().map(|word| word.as_bytes().to_ascii_lowercase()).collect();
    // A class after a literal makes many words, for which the literal alone is as good.
    let cut_to = |length: usize| {
        let mut words: Vec<Vec<u8>> =
            all.iter().map(|word| word[..length.min(word.len())].to_vec()).collect();
        words.dedup_by(|later, earlier| later.starts_with(earlier));
        words
    };
    let words = WORD_BYTES.rev().map(cut_to).find(|words| words.len() <= MOST_WORDS)?;
    (!words.is_empty() && words.iter().all(|word| WORD_BYTES.contains(&word.len()))).then_some(words)
}

fn inner_words(regex: &Hir) -> Option<Vec<Vec<u8>>> {
    match regex.kind() {
        HirKind::Capture(group) => inner_words(&group.sub),
        HirKind::Concat(parts) => (1..parts.len().min(MOST_INNER_STARTS))
            .find_map(|start| opening_words(&Hir::concat(parts[start..].to_vec()))),
        _ => None,
    }
}
