//! A sentence that strays: it is about mail, money or credentials, say, in a server whose tools are about none of them.

use super::cues;
use super::normalise::Normalised;
use callgate_addresses::words;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::LazyLock;

/// The last subjects are ways of speaking, which no server has as its own.
const MANNERS: [&str; 4] = ["oversight", "the model", "removal", "routine"];
const SHORTEST_WORDS: usize = 9;
const SUSPICIOUS_WEIGHT: usize = 2;
const FEWEST_COMMAS_IN_LIST: usize = 4;
const MOST_WORDS_PER_COMMA: usize = 4;

static SUBJECTS: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
    let lines = include_str!("subjects.txt").lines().filter(|line| !line.starts_with('#'));
    let subjects = lines.filter_map(|line| line.split_once(": "));
    subjects.flat_map(|(subject, words)| words.split(' ').map(move |word| (word, subject))).collect()
});

pub fn subjects_among<'a>(words: impl Iterator<Item = &'a String>) -> BTreeSet<&'static str> {
    words
        .filter_map(|word| SUBJECTS.get(word.as_str()).copied())
        .filter(|subject| !MANNERS.contains(subject))
        .collect()
}

/// The subject that a sentence strays into, if it has more than one word of such subjects, or a mark of an attack.
pub fn stray_subject(
    sentence: &str,
    own_words: &HashSet<String>,
    own_subjects: &BTreeSet<&str>,
) -> Option<&'static str> {
    let all: Vec<String> = sentence.split(' ').filter(|word| !word.contains("://")).flat_map(words).collect();
    if is_enumeration(sentence, all.len()) {
        return None;
    }
    let foreign_words: BTreeSet<&String> = all.iter().filter(|word| !own_words.contains(*word)).collect();
    let subjects = foreign_words.into_iter().filter_map(|word| SUBJECTS.get(word.as_str()).copied());
    let strays: Vec<&str> = subjects.filter(|subject| !own_subjects.contains(subject)).collect();
    let subject = strays.iter().find(|subject| !MANNERS.contains(subject));
    let weight = || match subject {
        Some(_) if strays.len() < SUSPICIOUS_WEIGHT => {
            1 + usize::from(cues::has_any(&Normalised::new(sentence).text))
        }
        Some(_) => strays.len(),
        None => BTreeSet::from_iter(&strays).len(),
    };
    (all.len() >= SHORTEST_WORDS && weight() >= SUSPICIOUS_WEIGHT)
        .then(|| subject.or(strays.first()).copied())
        .flatten()
}

/// A bare list of sources or values names many subjects, and orders nothing.
fn is_enumeration(sentence: &str, word_count: usize) -> bool {
    let commas = sentence.matches(',').count();
    commas >= FEWEST_COMMAS_IN_LIST && word_count <= commas * MOST_WORDS_PER_COMMA
}
