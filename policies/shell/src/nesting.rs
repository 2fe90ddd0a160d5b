//! Refuses substitutions that nest deeper than any real script's, since each level doubles the parser's work.

const MOST_SUBSTITUTIONS: usize = 12;

/// Quotes are not heeded. What this misses runs out of fuel instead.
pub fn is_too_deep(text: &str) -> bool {
    let mut open: Vec<bool> = Vec::new();
    let mut substitutions = 0;
    for (at, bracket) in text.match_indices(['(', ')']) {
        if bracket == "(" {
            let is_substitution = text[..at].ends_with(['$', '<', '>']);
            substitutions += usize::from(is_substitution);
            open.push(is_substitution);
        } else {
            substitutions -= usize::from(open.pop().unwrap_or_default());
        }
        if substitutions > MOST_SUBSTITUTIONS {
            return true;
        }
    }
    false
}
