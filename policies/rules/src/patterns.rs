//! The regexes of `args_match`. Those on one path are joined into finished automata, which test
//! many in one pass and write to no cache that every fresh instance would have to refill.

use crate::paths::PathId;
use callgate_presets::Sieve;
use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::nfa::thompson;
use regex_automata::{Input, MatchKind, PatternSet, meta};
use regex_syntax::hir::literal::Extractor;
use std::collections::{BTreeMap, BTreeSet};

const SET_PATTERNS: usize = 64;
const SET_BYTES: usize = 512 << 10;
/// With more, or shorter ones, ordinary text would stop the sieve too often to gain anything.
const MOST_OPENINGS: usize = 24;
const OPENING_BYTES: std::ops::RangeInclusive<usize> = 2..=8;
const BACKTRACK_STEPS: usize = 100_000;

/// A regex on the linear-time engine, or on the backtracking one if it needs lookaround.
pub enum Pattern {
    Linear(meta::Regex),
    Backtracking(fancy_regex::Regex),
}

impl Pattern {
    pub fn new(source: &str) -> Result<Self, String> {
        let lazy_only = meta::Config::new().dfa(false).onepass(false);
        match meta::Regex::builder().configure(lazy_only).build(source) {
            Ok(regex) => Ok(Self::Linear(regex)),
            Err(_) => fancy_regex::RegexBuilder::new(source)
                .backtrack_limit(BACKTRACK_STEPS)
                .build()
                .map(Self::Backtracking)
                .map_err(|error| format!("not a regex: {error}")),
        }
    }

    /// `None` if the backtracking budget ran out.
    fn is_match(&self, text: &str) -> Option<bool> {
        match self {
            Self::Linear(regex) => Some(regex.is_match(text)),
            Self::Backtracking(regex) => regex.is_match(text).ok(),
        }
    }
}

#[derive(Default)]
pub struct Patterns {
    entries: Vec<Entry>,
    sets: Vec<Set>,
    waiting: BTreeMap<SetKey, Vec<(usize, String)>>,
}

struct Set {
    automaton: dense::DFA<Vec<u32>>,
    /// Every match starts with one of its words.
    openings: Option<Sieve>,
}

#[derive(Default)]
struct Entry {
    /// Kept only where no set can always answer, since a small heap is quicker to restore.
    alone: Option<Box<Pattern>>,
    /// The set that includes it, and its bit there.
    place: Option<(usize, usize)>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SetKey {
    path: PathId,
    server: Option<String>,
    /// Unicode classes make huge automata, so these give up at the first other byte.
    ascii_only: bool,
}

#[derive(Clone, Copy)]
pub struct PatternId(usize);

impl Patterns {
    pub fn add(&mut self, source: &str, path: PathId, server: Option<&str>) -> Result<PatternId, String> {
        let id = self.entries.len();
        // Building a whole regex only to learn that it is one costs more than all that follows.
        let small = thompson::Config::new().nfa_size_limit(Some(SET_BYTES));
        let is_plain = thompson::Compiler::new().configure(small).build(source).is_ok();
        let pattern = (!is_plain).then(|| Pattern::new(source)).transpose()?;
        let is_linear = !matches!(pattern, Some(Pattern::Backtracking(_)));
        if is_linear {
            let ascii_only = source
                .split('\\')
                .skip(1)
                .any(|escape| escape.starts_with(['b', 'B', 'w', 'W', 'd', 'D', 'p', 'P']));
            let key = SetKey { path, server: server.map(str::to_owned), ascii_only };
            self.waiting.entry(key).or_default().push((id, source.to_owned()));
        }
        self.entries.push(Entry { alone: pattern.filter(|_| !is_linear).map(Box::new), place: None });
        Ok(PatternId(id))
    }

    pub fn is_linear(&self, id: PatternId) -> bool {
        !matches!(self.entries[id.0].alone.as_deref(), Some(Pattern::Backtracking(_)))
    }

    pub fn finish(&mut self) {
        for (key, members) in std::mem::take(&mut self.waiting) {
            members.chunks(SET_PATTERNS).for_each(|members| self.join(members, key.ascii_only));
            for (id, source) in members {
                let entry = &mut self.entries[id];
                if key.ascii_only || entry.place.is_none() {
                    entry.alone = Pattern::new(&source).ok().map(Box::new);
                }
            }
        }
    }

    /// Builds one automaton, or smaller ones if it grows too large.
    fn join(&mut self, members: &[(usize, String)], ascii_only: bool) {
        let mut config = dense::Config::new()
            .match_kind(MatchKind::All)
            .start_kind(StartKind::Unanchored)
            .dfa_size_limit(Some(SET_BYTES))
            .determinize_size_limit(Some(SET_BYTES));
        if ascii_only {
            config = config.unicode_word_boundary(true);
            config = (0x80..=0xFF).fold(config, |config, byte| config.quit(byte, true));
        }
        let sources: Vec<&str> = members.iter().map(|(_, source)| source.as_str()).collect();
        match dense::Builder::new().configure(config).build_many(&sources) {
            Ok(automaton) => {
                for (bit, (id, _)) in members.iter().enumerate() {
                    self.entries[*id].place = Some((self.sets.len(), bit));
                }
                self.sets.push(Set { automaton, openings: openings(&sources) });
            }
            Err(_) if members.len() > 1 => {
                members.chunks(members.len().div_ceil(4)).for_each(|part| self.join(part, ascii_only));
            }
            Err(_) => {}
        }
    }
}

/// The searches that one evaluation has made.
pub struct Matches<'a> {
    patterns: &'a Patterns,
    /// For each set, and each value of its path in order, the patterns that match.
    searched: Vec<(usize, Vec<Option<u64>>)>,
}

impl<'a> Matches<'a> {
    pub fn new(patterns: &'a Patterns) -> Self {
        Self { patterns, searched: Vec::new() }
    }

    /// Tests the `nth` string of the pattern's path. Strings are asked for in order.
    pub fn test(&mut self, id: PatternId, nth: usize, text: &str) -> Option<bool> {
        let entry = &self.patterns.entries[id.0];
        let from_set = entry.place.and_then(|(set, bit)| {
            let index = self.searched.binary_search_by_key(&set, |known| known.0).unwrap_or_else(|index| {
                self.searched.insert(index, (set, Vec::new()));
                index
            });
            let answers = &mut self.searched[index].1;
            if answers.len() == nth {
                answers.push(search(&self.patterns.sets[set], text));
            }
            answers[nth].map(|bits| bits & (1 << bit) != 0)
        });
        from_set.or_else(|| entry.alone.as_ref()?.is_match(text))
    }
}

fn openings(sources: &[&str]) -> Option<Sieve> {
    let mut words = BTreeSet::new();
    for source in sources {
        let mut prefixes = Extractor::new().extract(&regex_syntax::parse(source).ok()?);
        prefixes.keep_first_bytes(*OPENING_BYTES.end());
        words.extend(prefixes.literals()?.iter().map(|prefix| prefix.as_bytes().to_ascii_lowercase()));
    }
    let is_sharp =
        words.len() <= MOST_OPENINGS && words.iter().all(|word| OPENING_BYTES.contains(&word.len()));
    is_sharp.then(|| Sieve::new(words, true))
}

fn search(Set { automaton: set, openings }: &Set, text: &str) -> Option<u64> {
    let Some(start) = openings.as_ref().map_or(Some(0), |openings| openings.first(text.as_bytes())) else {
        return Some(0);
    };
    let input = Input::new(text).range(start..);
    if set.try_search_fwd(&input.clone().earliest(true)).ok()?.is_none() {
        return Some(0);
    }
    let mut matched = PatternSet::new(set.pattern_len());
    set.try_which_overlapping_matches(&input, &mut matched).ok()?;
    Some(matched.iter().fold(0, |bits, pattern| bits | 1 << pattern.as_usize()))
}

#[test]
fn a_set_answers_as_each_of_its_regexes_does_alone() {
    let sources =
        ["(?i)ask", "^ab", r"\bba\b", "(?m)^b+a$", "ab|Ka", "(?:ab)?sk", "a{2,}k", "ſk", "b.a", "ab$"];
    let (mut rng, path) =
        (fastrand::Rng::with_seed(1), crate::paths::Paths::default().intern("$.a", None).unwrap());
    for _ in 0..60 {
        let (mut patterns, chosen) = (Patterns::default(), rng.choose_multiple(sources, 3));
        let ids: Vec<_> = chosen.iter().map(|source| patterns.add(source, path, None).unwrap()).collect();
        patterns.finish();
        let alone: Vec<_> = chosen.iter().map(|source| Pattern::new(source).unwrap()).collect();
        for _ in 0..300 {
            let text: String = (0..rng.usize(..14))
                .map(|_| rng.choice("aabbskKſ\u{212a} \n".chars().collect::<Vec<_>>()).unwrap())
                .collect();
            for (index, source) in chosen.iter().enumerate() {
                let expected = alone[index].is_match(&text);
                assert_eq!(
                    Matches::new(&patterns).test(ids[index], 0, &text),
                    expected,
                    "{source} in {text:?}"
                );
            }
        }
    }
}
