//! Finds secrets and personal data in text. Policies redact with it and the host masks its logs.

mod sieve;
mod table;

use regex::bytes::{Regex, RegexBuilder};
pub use sieve::Sieve;
use std::ops::Range;
pub use table::{PRESETS, Preset, Sign};

pub fn preset(name: &str) -> Option<&'static Preset> {
    PRESETS.iter().find(|preset| preset.name == name)
}

/// The presets that are credentials rather than personal data.
pub fn secrets() -> impl Iterator<Item = &'static Preset> {
    PRESETS.iter().filter(|preset| preset.secret)
}

#[derive(Debug, PartialEq)]
pub struct Found {
    pub preset: &'static str,
    pub range: Range<usize>,
}

/// A compiled set of presets. Each pattern runs only around its triggers.
pub struct Finder {
    presets: Vec<(&'static Preset, Regex)>,
    triggers: Sieve,
    trigger_owner: Vec<usize>,
    untriggered: Vec<usize>,
}

impl Finder {
    pub fn new(presets: impl IntoIterator<Item = &'static Preset>) -> Self {
        let mut chosen: Vec<_> = presets.into_iter().collect();
        chosen.sort_by_key(|preset| preset.name);
        chosen.dedup_by_key(|preset| preset.name);
        let (mut words, mut trigger_owner, mut untriggered) = (Vec::new(), Vec::new(), Vec::new());
        for (index, preset) in chosen.iter().enumerate() {
            words.extend_from_slice(preset.triggers);
            trigger_owner.resize(words.len(), index);
            untriggered.extend(preset.triggers.is_empty().then_some(index));
        }
        let compile = |preset: &'static Preset| {
            let pattern = RegexBuilder::new(preset.pattern).unicode(false).build();
            (preset, pattern.expect("a test compiles every preset"))
        };
        Self {
            presets: chosen.into_iter().map(compile).collect(),
            triggers: Sieve::new(words, false),
            trigger_owner,
            untriggered,
        }
    }

    /// Searches once what may be many texts joined together. No match ends before this place.
    pub fn first_sign(&self, text: &str) -> Option<usize> {
        if self.untriggered.is_empty() { self.triggers.first(text.as_bytes()) } else { Some(0) }
    }

    /// Every match in a text. `key` is the name of the member that holds it, if any.
    pub fn find(&self, text: &str, key: Option<&str>) -> Vec<Found> {
        self.find_from(0, text, key)
    }

    /// The same, where no trigger stands before `start`.
    pub fn find_from(&self, start: usize, text: &str, key: Option<&str>) -> Vec<Found> {
        let (text, mut found) = (text.as_bytes(), Vec::new());
        for (index, window) in self.windows(start, text, key) {
            let (preset, pattern) = &self.presets[index];
            for hit in pattern.find_iter(&text[window.clone()]) {
                let start = window.start + hit.start();
                let context = table::Context { before: &text[..start], key, whole: hit.len() == text.len() };
                if let Some(part) = (preset.confirm)(hit.as_bytes(), &context) {
                    found.push(Found { preset: preset.name, range: start + part.start..start + part.end });
                }
            }
        }
        found
    }

    /// Where each preset may match: from a trigger's word to the word that its reach ends in.
    fn windows(&self, start: usize, text: &[u8], key: Option<&str>) -> Vec<(usize, Range<usize>)> {
        let (mut triggers, mut windows) = (Vec::new(), Vec::<(usize, Range<usize>)>::new());
        let mut note = |at: usize, word: usize| {
            triggers.push((self.trigger_owner[word], at));
            None::<()>
        };
        if let Some(key) = key.filter(|key| key.len() < table::NEAR && text.len() == table::UNMARKED_LENGTH) {
            self.triggers.search(key.as_bytes(), |_, word| note(0, word));
        }
        self.triggers.search(&text[start..], |at, word| note(start + at, word));
        triggers.sort_unstable();
        for (index, at) in triggers {
            let reach = at.saturating_add(self.presets[index].0.reach).min(text.len());
            match windows.last_mut().filter(|(last, window)| *last == index && window.end >= at) {
                Some((_, window)) if window.end > reach => {}
                Some((_, window)) => window.end = end_of_word(text, reach),
                None => {
                    let start =
                        text[..at].iter().rposition(u8::is_ascii_whitespace).map_or(0, |space| space + 1);
                    windows.push((index, start..end_of_word(text, reach)));
                }
            }
        }
        windows.extend(self.untriggered.iter().map(|index| (*index, 0..text.len())));
        windows
    }

    /// The text with every match replaced by `[redacted:<preset>]`.
    pub fn mask(&self, text: &str, key: Option<&str>) -> String {
        let mut found = self.find(text, key);
        found.sort_by_key(|found| found.range.start);
        let (mut masked, mut copied) = (String::new(), 0);
        for Found { preset, range } in found {
            if range.start >= copied {
                masked.extend([&text[copied..range.start], "[redacted:", preset, "]"]);
            }
            copied = copied.max(range.end);
        }
        masked + &text[copied..]
    }
}

/// The end of the word that stands at a place, or else next.
fn end_of_word(text: &[u8], at: usize) -> usize {
    let word = text[at..].trim_ascii_start();
    text.len() - word.len() + word.iter().take_while(|byte| !byte.is_ascii_whitespace()).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_preset_masks_its_format() {
        let finder = Finder::new(PRESETS);
        let run = |n: usize| "aB3dE5gH7j".chars().cycle().take(n).collect::<String>();
        let cases = [
            ("aws_access_key", format!("AKIA{}", run(16).to_uppercase())),
            ("aws_secret_key", format!("{}/{}", run(20), run(19))),
            ("openai_key", format!("sk-proj-{}", run(48))),
            ("openai_key", format!("sk-{}", run(48))),
            ("anthropic_key", format!("sk-ant-api03-{}", run(80))),
            ("github_token", format!("ghp_{}", run(36))),
            ("gitlab_token", format!("glpat-{}", run(20))),
            ("slack_token", format!("xoxb-1234567890-{}", run(24))),
            ("stripe_key", format!("sk_live_{}", run(24))),
            ("google_api_key", format!("AIza{}", run(35))),
            ("npm_token", format!("npm_{}", run(36))),
            ("jwt", format!("eyJ{}.eyJ{}.{}", run(20), run(30), run(43))),
            (
                "private_key",
                format!("-----BEGIN {0}-----\n{1}\n-----END {0}-----", "RSA PRIVATE KEY", run(64)),
            ),
            ("email", "ada@mail.example.org".to_owned()),
            ("ssn_us", "123-45-6789".to_owned()),
            ("credit_card", "4242 4242 4242 4242".to_owned()),
        ];
        for (name, secret) in cases {
            let masked = finder.mask(&format!("secret_access_key é {secret}, end"), None);
            assert_eq!(masked, format!("secret_access_key é [redacted:{name}], end"), "{secret}");
            for gap in [0, 30, 300].map(|words| "a word ".repeat(words)) {
                let thrice = |secret: &str| format!("{gap}secret: {secret}, ").repeat(3);
                assert_eq!(finder.mask(&thrice(&secret), None), thrice(&format!("[redacted:{name}]")));
            }
        }
        assert_eq!(finder.mask(&format!("Bearer {}", run(30)), None), "Bearer [redacted:bearer_token]");
        assert_eq!(finder.mask("pg://me:h4nter22@db/x", None), "pg://me:[redacted:url_password]@db/x");
        let bare = format!("{}+{}", run(20), run(19));
        assert_eq!(finder.mask(&bare, Some("SecretAccessKey")), "[redacted:aws_secret_key]");
    }

    #[test]
    fn a_card_is_found_beside_other_digits() {
        let finder = Finder::new(preset("credit_card"));
        assert_eq!(finder.mask("qty 2 4242424242424242 12 29", None), "qty 2 [redacted:credit_card] 12 29");
        assert_eq!(finder.mask("4242 4242 4242 4242 123", None), "[redacted:credit_card] 123");
    }

    #[test]
    fn ordinary_identifiers_pass() {
        let finder = Finder::new(PRESETS);
        for text in [
            "commit 9fceb02d0ae598e95dc970b74767f19372d61af8 is secret",
            "123e4567-e89b-12d3-a456-426614174000",
            "4242 4242 4242 4243",
            "task-management-dashboard-component-library",
            "sk-learn-is-a-library-for-machine-learning",
            "the bearer of responsibilities",
            "https://example.com:8080/a@b",
        ] {
            assert_eq!(finder.mask(text, None), text);
        }
    }
}
