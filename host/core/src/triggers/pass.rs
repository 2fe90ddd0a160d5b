//! One call before a [`Screen`]. It learns each thing when a condition first needs it, and its work is
//! bounded by the size of the call and the number of conditions.

use super::pattern::Pattern;
use super::screen::{Link, Screen, WORDS_PER_SIEVE};
use super::{Check, Condition, Triggers, Truth};
use crate::json::{Kind, Resolver, TextKind, TextSpan, Value, Walk, tokens};
use crate::labels::Labels;
use std::sync::Arc;

/// What one policy's patterns may read, beside half of the arguments' size.
const STEPS: usize = 4096;
/// Text with more of the triggers' words than this is left to the policies.
const MOST_HITS: usize = 4096;
const REMEMBERED_KEYS: usize = 64;
/// Parsers of numbers may differ in the last digits.
const TOLERANCE: f64 = 1e-9;
const MOST_NUMBER_BYTES: usize = 32;

/// What conditions can be about, beside the tool.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub principal: &'a str,
    pub groups: &'a [String],
    pub skills: &'a [Arc<str>],
    pub labels: Labels,
    pub arguments: Value<'a>,
    /// Of those arguments. It is asked for only if a condition needs it.
    pub text: &'a dyn HasWalk,
}

pub trait HasWalk {
    fn walk(&self) -> &Walk;
}

pub(super) struct Pass<'a> {
    screen: &'a Screen,
    facts: Facts<'a>,
    steps: usize,
    resolver: Resolver,
    values: Vec<Option<Found<'a>>>,
    hits: Option<Hits>,
    keys: Option<Vec<&'a str>>,
}

#[derive(Clone, Copy)]
enum Found<'a> {
    Nothing,
    /// A list or a string is in the pointer's way, in which a server might still find it.
    Obscured,
    Value(Value<'a>),
}

/// Each word of the sieves that the walk has, and where.
struct Hits {
    list: Vec<(usize, u32)>,
    /// A bit for each word, by sieve.
    seen: Vec<u64>,
    is_whole: bool,
}

impl<'a> Pass<'a> {
    pub fn new(screen: &'a Screen, facts: Facts<'a>) -> Self {
        let values = vec![None; screen.pointers.len()];
        Self { screen, facts, steps: 0, resolver: Resolver::default(), values, hits: None, keys: None }
    }

    pub fn renew_steps(&mut self) {
        self.steps = STEPS + self.facts.arguments.raw().len() / 2;
    }

    pub fn holds(&mut self, triggers: &Triggers, condition: &Condition, link: &Link) -> Truth {
        let Facts { principal, groups, skills, labels, text, .. } = self.facts;
        let steps = &mut self.steps;
        let mut matches = |id, name: &str| triggers.pattern(id).search_whole(name, steps);
        match condition {
            Condition::Tool(_) => Truth::Yes,
            Condition::Principal(id) => matches(*id, principal),
            Condition::Group(id) => Truth::of_any(groups.iter().map(|group| matches(*id, group))),
            Condition::Skill(id) => Truth::of_any(skills.iter().map(|skill| matches(*id, skill))),
            Condition::Label(label) => labels.has(*label).into(),
            Condition::Key(id) => {
                let keys = self.keys.get_or_insert_with(|| keys_of_strings(text.walk()));
                Truth::of_any(keys.iter().map(|key| matches(*id, key)))
            }
            Condition::Text { pattern, within } => {
                self.search(triggers.pattern(*pattern), link, None, *within)
            }
            Condition::Value { check, negated, if_absent, .. } => match self.value_at(link.pointer) {
                Found::Nothing => (*if_absent).into(),
                Found::Obscured => Truth::Unknown,
                Found::Value(value) if *negated => self.passes(triggers, check, link, value).negated(),
                Found::Value(value) => self.passes(triggers, check, link, value),
            },
        }
    }

    fn value_at(&mut self, pointer: usize) -> Found<'a> {
        *self.values[pointer].get_or_insert_with(|| {
            let Some(tokens) = tokens(&self.screen.pointers[pointer]) else { return Found::Obscured };
            tokens.fold(Found::Value(self.facts.arguments), |found, token| match found {
                Found::Value(parent) if matches!(parent.kind(), Kind::Array | Kind::String) => {
                    Found::Obscured
                }
                Found::Value(parent) => {
                    self.resolver.child(parent, &token).map_or(Found::Nothing, Found::Value)
                }
                other => other,
            })
        })
    }

    fn passes(&mut self, triggers: &Triggers, check: &Check, link: &Link, value: Value<'a>) -> Truth {
        match (check, value.kind()) {
            (Check::Present, _) => Truth::Yes,
            (Check::Matches(id), Kind::String) => self.search(triggers.pattern(*id), link, Some(value), None),
            (Check::OneOf(strings), Kind::String) => match self.text_of(value) {
                Some(text) => strings.contains(text).into(),
                None => Truth::Unknown,
            },
            (Check::Is(expected), Kind::Bool) => (value.is_true() == *expected).into(),
            (Check::Above(bound), Kind::Number) => exceeds(value.raw(), 1.0, *bound),
            (Check::Below(bound), Kind::Number) => exceeds(value.raw(), -1.0, *bound),
            _ => Truth::Unknown,
        }
    }

    fn text_of(&mut self, value: Value<'a>) -> Option<&'a str> {
        Some(self.facts.text.walk().text(self.span_of(value)?))
    }

    /// None if the steps have run out.
    fn span_of(&mut self, value: Value<'a>) -> Option<&'a TextSpan> {
        self.steps = self.steps.checked_sub(self.facts.arguments.size() / 8)?;
        Some(self.facts.text.walk().span_of(self.facts.arguments, value))
    }

    /// In one string, or else in every piece of the walk.
    fn search(
        &mut self,
        pattern: &Pattern,
        link: &Link,
        only: Option<Value<'a>>,
        within: Option<u32>,
    ) -> Truth {
        let Some(words) = link.words.as_deref() else { return Truth::Unknown };
        let Self { screen, facts, .. } = *self;
        if !words.is_empty() {
            let hits = self.hits.get_or_insert_with(|| Hits::new(screen, facts.text.walk()));
            if !hits.is_whole {
                return Truth::Unknown;
            }
            if !words.iter().any(|word| hits.has(*word)) {
                return Truth::No;
            }
        }
        let walk = facts.text.walk();
        let spans = match only.map(|value| self.span_of(value)) {
            Some(Some(span)) => std::slice::from_ref(span),
            Some(None) => return Truth::Unknown,
            None => &walk.spans,
        };
        // Unless it starts at a word, a match's length is not known.
        let at_most = if within.is_some() && !pattern.starts_at_word { Truth::Unknown } else { Truth::Yes };
        let Some(hits) = self.hits.as_ref().filter(|_| !words.is_empty()) else {
            let whole = |span| pattern.search_whole(walk.text(span), &mut self.steps);
            return Truth::of_any(spans.iter().map(whole)).min(at_most);
        };
        let Some(steps) = self.steps.checked_sub(hits.list.len()) else { return Truth::Unknown };
        self.steps = steps;
        let (Some(first), Some(last)) = (spans.first(), spans.last()) else { return Truth::No };
        let is_own =
            |(word, at): &&(usize, u32)| words.contains(word) && (first.start..last.end).contains(at);
        let mut searched = None;
        let near = |(_, at): &(usize, u32)| match walk.span_at(*at) {
            span if pattern.starts_at_word => {
                let reach = within.map_or(usize::MAX, |within| within as usize);
                pattern.search(walk.text(span), (at - span.start) as usize, reach, &mut self.steps)
            }
            span if searched.replace(span.start) == Some(span.start) => Truth::No,
            span => pattern.search_whole(walk.text(span), &mut self.steps),
        };
        Truth::of_any(hits.list.iter().filter(is_own).map(near)).min(at_most)
    }
}

impl Hits {
    fn new(screen: &Screen, walk: &Walk) -> Self {
        let mut hits = Self { list: Vec::new(), seen: vec![0; screen.sieves.len()], is_whole: true };
        for (index, sieve) in screen.sieves.iter().enumerate() {
            let overflow = sieve.search(walk.buffer.as_bytes(), |at, word| {
                hits.seen[index] |= 1 << word;
                hits.list.push((index * WORDS_PER_SIEVE + word, at as u32));
                (hits.list.len() > MOST_HITS).then_some(())
            });
            hits.is_whole &= overflow.is_none();
        }
        hits
    }

    fn has(&self, word: usize) -> bool {
        self.seen[word / WORDS_PER_SIEVE] >> (word % WORDS_PER_SIEVE) & 1 == 1
    }
}

/// Records repeat their keys, so most that were seen already are left out.
fn keys_of_strings(walk: &Walk) -> Vec<&str> {
    let mut keys = Vec::new();
    let mut remembered = [None; REMEMBERED_KEYS];
    let strings =
        walk.spans.iter().zip(0..).filter(|(span, index)| span.kind == TextKind::Value && span.key != *index);
    for key in strings.map(|(span, _)| walk.text(&walk.spans[span.key as usize])) {
        let ends = key.bytes().next().zip(key.bytes().next_back()).unwrap_or_default();
        let slot = (7 * key.len() + usize::from(ends.0) + 3 * usize::from(ends.1)) % REMEMBERED_KEYS;
        let is_same = |known: &str| std::ptr::eq(known, key) || known == key;
        if !remembered[slot].replace(key).is_some_and(is_same) {
            keys.push(key);
        }
    }
    keys
}

/// Whether a JSON number is above a bound, or with a `sign` of -1, below it.
fn exceeds(written: &str, sign: f64, bound: f64) -> Truth {
    let is_ordinary = |number: &f64| *number == 0.0 || (1e-100..1e100).contains(&number.abs());
    let short = Some(written).filter(|written| written.len() <= MOST_NUMBER_BYTES);
    let number = short.and_then(|short| short.parse().ok()).filter(is_ordinary);
    let Some(number) = number else { return Truth::Unknown };
    let is_small_integer = written.len() <= f64::DIGITS as usize && !written.contains(['.', 'e', 'E']);
    match is_small_integer || (number - bound).abs() > TOLERANCE * number.abs().max(bound.abs()) {
        true => (sign * number > sign * bound).into(),
        false => Truth::Unknown,
    }
}
