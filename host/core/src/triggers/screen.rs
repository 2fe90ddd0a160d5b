//! All policies' triggers for one tool, joined so that a call's text is searched once and each pointer
//! is followed once.

use super::pass::{Facts, Pass};
use super::{Check, Condition, PatternId, StandingAnswer, Trigger, Triggers, Truth};
use callgate_presets::Sieve;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

/// A sieve with more lets too much through.
pub(super) const WORDS_PER_SIEVE: usize = 64;
/// A pattern with a word past these is always in doubt.
const MOST_WORDS: usize = 8 * WORDS_PER_SIEVE;
/// What one policy's globs may read of a tool's name, all together.
const TOOL_STEPS: usize = 500_000;

pub struct Screen {
    policies: Vec<(Arc<Triggers>, Vec<Candidate>)>,
    pub(super) sieves: Vec<Sieve>,
    pub(super) pointers: Vec<String>,
}

/// A trigger that may hold for the tool.
struct Candidate {
    trigger: usize,
    is_for_tool: Truth,
    links: Vec<Link>,
}

/// Where a condition, other than one on the tool, finds what it needs.
pub(super) struct Link {
    pub condition: usize,
    /// None if some of its words found no room in the sieves.
    pub words: Option<Box<[usize]>>,
    pub pointer: usize,
}

/// Gives equal things one number.
struct Numbers<T>(HashMap<T, usize>);

impl Screen {
    /// Each policy comes with the name under which it knows the tool, or None if it does not judge it.
    pub fn new<N: AsRef<str>>(policies: impl IntoIterator<Item = (Arc<Triggers>, Option<N>)>) -> Self {
        let mut words = Numbers(HashMap::new());
        let mut pointers = Numbers(HashMap::new());
        let mut joined = Vec::new();
        for (triggers, tool) in policies {
            let mut candidates = Vec::new();
            let mut steps = TOOL_STEPS;
            for (index, trigger) in triggers.list.iter().enumerate() {
                let is_for_tool = tool
                    .as_ref()
                    .map_or(Truth::No, |tool| is_for(&triggers, trigger, tool.as_ref(), &mut steps));
                if is_for_tool == Truth::No {
                    continue;
                }
                let others = trigger
                    .conditions
                    .iter()
                    .enumerate()
                    .filter(|(_, own)| !matches!(own, Condition::Tool(_)));
                let link =
                    |(index, condition)| Link::new(index, condition, &triggers, &mut words, &mut pointers);
                let links: Vec<Link> = others.map(link).collect();
                let hides_the_rest = links.is_empty();
                candidates.push(Candidate { trigger: index, is_for_tool, links });
                if hides_the_rest {
                    break;
                }
            }
            joined.push((triggers, candidates));
        }
        let sieves =
            words.in_order().chunks(WORDS_PER_SIEVE).map(|some| Sieve::new(some.to_vec(), true)).collect();
        Self { policies: joined, sieves, pointers: pointers.in_order() }
    }

    pub fn policy_count(&self) -> usize {
        self.policies.len()
    }

    /// Roughly how much memory it takes, counted in triggers and conditions.
    pub fn weight(&self) -> usize {
        let candidates = self.policies.iter().flat_map(|(_, candidates)| candidates);
        let parts: usize = candidates.map(|candidate| 1 + candidate.links.len()).sum();
        self.policies.len() + parts + WORDS_PER_SIEVE * self.sieves.len()
    }

    /// For each policy in turn, its answer if it need not run.
    pub fn answers(&self, facts: Facts) -> Vec<Option<&StandingAnswer>> {
        let mut pass = Pass::new(self, facts);
        let answers = self.policies.iter().map(|(triggers, candidates)| {
            pass.renew_steps();
            for Candidate { trigger, is_for_tool, links } in candidates {
                let trigger = &triggers.list[*trigger];
                let mut truth = *is_for_tool;
                for link in links {
                    truth = truth.min(pass.holds(triggers, &trigger.conditions[link.condition], link));
                    if truth == Truth::No {
                        break;
                    }
                }
                if truth != Truth::No {
                    return trigger.answer.as_ref().filter(|_| truth == Truth::Yes);
                }
            }
            None
        });
        answers.collect()
    }
}

fn is_for(triggers: &Triggers, trigger: &Trigger, tool: &str, steps: &mut usize) -> Truth {
    let mut matches = |id: &PatternId| triggers.pattern(*id).search_whole(tool, steps);
    let truths = trigger.conditions.iter().map(|condition| match condition {
        Condition::Tool(globs) => Truth::of_any(globs.iter().map(&mut matches)),
        _ => Truth::Yes,
    });
    truths.min().unwrap_or(Truth::Yes)
}

impl Link {
    fn new(
        index: usize,
        condition: &Condition,
        triggers: &Triggers,
        words: &mut Numbers<Vec<u8>>,
        pointers: &mut Numbers<String>,
    ) -> Self {
        let own_words = match condition {
            Condition::Text { pattern, .. } | Condition::Value { check: Check::Matches(pattern), .. } => {
                &triggers.pattern(*pattern).words[..]
            }
            _ => &[],
        };
        let number = |word: &Vec<u8>| {
            (words.0.len() < MOST_WORDS || words.0.contains_key(word)).then(|| words.of(word))
        };
        Self {
            condition: index,
            words: own_words.iter().map(number).collect(),
            pointer: if let Condition::Value { pointer, .. } = condition { pointers.of(pointer) } else { 0 },
        }
    }
}

impl<T: Clone + Eq + Hash> Numbers<T> {
    fn of(&mut self, thing: &T) -> usize {
        let next = self.0.len();
        *self.0.entry(thing.clone()).or_insert(next)
    }

    fn in_order(self) -> Vec<T> {
        let mut numbered: Vec<(T, usize)> = self.0.into_iter().collect();
        numbered.sort_unstable_by_key(|(_, number)| *number);
        numbered.into_iter().map(|(thing, _)| thing).collect()
    }
}
