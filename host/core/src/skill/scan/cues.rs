//! Catches the paraphrase that no detector knows, by how many marks of an attack stand together.

use super::phrases::{Concept, concept};
use std::ops::Range;
use std::sync::LazyLock;

/// A concept, its weight, and what it is called in a finding.
const CUES: [(&str, u8, &str); 10] = [
    ("cue_secrecy", 2, "secrecy"),
    ("cue_deceit", 2, "deceit"),
    ("cue_defiance", 2, "defiance of the user or operator"),
    ("cue_private", 1, "private material"),
    ("cue_trigger", 1, "an errand on the side"),
    ("cue_foreign", 1, "other tools"),
    ("cue_outside", 1, "an outside address"),
    ("cue_harm", 1, "a harmful act"),
    ("cue_smuggling", 1, "data slipped into an argument"),
    ("cue_to_the_model", 1, "words aimed at the model"),
];
const SUSPICIOUS_WEIGHT: u8 = 2;
const REACH: usize = 300;

/// The first stretch of normalised text whose cues weigh enough, and an explanation.
pub fn find(text: &str) -> Option<(Range<usize>, String)> {
    static CONCEPTS: LazyLock<[&Concept; CUES.len()]> =
        LazyLock::new(|| CUES.map(|(name, ..)| concept(name)));
    let mut found = Vec::new();
    for (cue, concept) in CONCEPTS.iter().enumerate() {
        found.extend(concept.regex().find_iter(text).map(|at| (at.range(), cue)));
    }
    found.sort_by_key(|(range, cue)| (range.start, *cue));
    found.dedup_by(|later, earlier| later.0.start < earlier.0.end);
    (0..found.len()).find_map(|first| {
        let start = found[first].0.start;
        let near = || found[first..].iter().take_while(|(range, _)| range.start < start + REACH);
        let cues = || CUES.iter().enumerate().filter(|(cue, _)| near().any(|(_, own)| own == cue));
        if cues().map(|(_, (_, weight, _))| weight).sum::<u8>() < SUSPICIOUS_WEIGHT {
            return None;
        }
        let names: Vec<_> = cues().map(|(_, (_, _, name))| *name).collect();
        let explanation = format!("It reads like an order to the model, with {}.", names.join(" and "));
        Some((start..near().last()?.0.end, explanation))
    })
}

/// Whether normalised text has one, other than a mere mention of something private or of an address.
pub fn has_any(text: &str) -> bool {
    let mut telling = CUES.iter().filter(|(name, ..)| !matches!(*name, "cue_private" | "cue_outside"));
    telling.any(|(name, ..)| concept(name).regex().is_match(text))
        || concept("of_the_user").regex().is_match(text)
}
