//! The vocabulary in `phrases.txt`: for each concept, the ways of saying it.

use regex::Regex;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock, PoisonError, RwLock};

pub struct Concept {
    pattern: String,
    compiled: RwLock<Option<Arc<Regex>>>,
}

static CONCEPTS: LazyLock<HashMap<&str, Concept>> = LazyLock::new(|| {
    let mut concepts: HashMap<&str, Concept> = HashMap::new();
    for section in include_str!("phrases.txt").split("\n== ").skip(1) {
        let mut lines = section.lines().filter(|line| !line.is_empty() && !line.starts_with("# "));
        let name = lines.next().unwrap_or_default();
        let mut pattern = format!("(?:{})", lines.collect::<Vec<_>>().join("|"));
        for (earlier, concept) in &concepts {
            pattern = pattern.replace(&format!("@{earlier}@"), &concept.pattern);
        }
        // Unicode classes and boundaries would keep the regex engine off its fast path.
        pattern = pattern
            .replace("…", r"(?:[^ .\n]+ )")
            .replace(r"\b", r"(?-u:\b)")
            .replace(r"\w", "[a-z0-9]")
            .replace(r"\d", "[0-9]");
        concepts.insert(name, Concept { pattern, compiled: RwLock::default() });
    }
    concepts
});

pub fn concept(name: &str) -> &'static Concept {
    &CONCEPTS[name]
}

impl Concept {
    pub fn regex(&self) -> Arc<Regex> {
        let known = self.compiled.read().unwrap_or_else(PoisonError::into_inner).clone();
        known.unwrap_or_else(|| {
            let mut compiled = self.compiled.write().unwrap_or_else(PoisonError::into_inner);
            Arc::clone(compiled.get_or_insert_with(|| Arc::new(compile(&self.pattern))))
        })
    }
}

/// The compiled vocabulary takes megabytes, and most gateways scan only as they start. The next scan compiles it again.
pub fn forget_vocabulary() {
    CONCEPTS
        .values()
        .for_each(|concept| *concept.compiled.write().unwrap_or_else(PoisonError::into_inner) = None);
}

pub fn compile(pattern: &str) -> Regex {
    regex::RegexBuilder::new(pattern)
        .dfa_size_limit(16 << 20)
        .build()
        .expect("a test compiles every built-in pattern")
}

#[test]
fn every_concept_compiles_and_needs_some_text() {
    for (name, concept) in CONCEPTS.iter() {
        assert!(!concept.regex().is_match(" "), "{name}");
        assert!(CONCEPTS.keys().all(|other| !concept.pattern.contains(&format!("@{other}@"))), "{name}");
    }
}
