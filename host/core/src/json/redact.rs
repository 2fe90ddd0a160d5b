//! Applies redactions. Only the strings that they name are rewritten; every other byte stays.

use super::{Resolver, Value, quote};
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Debug, PartialEq)]
pub struct Redaction {
    pub pointer: String,
    /// Bytes of the decoded string.
    pub range: Range<usize>,
    pub label: String,
}

#[derive(Debug, thiserror::Error, PartialEq)]
pub enum RedactionError {
    #[error(
        "text that must be redacted is in a key, a number or an input response, which cannot be rewritten"
    )]
    NotAString,
    #[error("a redaction's range is empty, outside its string or inside a character")]
    BadRange,
}

pub struct Redacted {
    pub text: String,
    /// Where the markers stand in each rewritten string, in order.
    markers: BTreeMap<String, Vec<Range<usize>>>,
}

impl Redacted {
    /// Whether a redaction of the new text would only hit a marker.
    pub fn already_covers(&self, redaction: &Redaction) -> bool {
        self.markers.get(&redaction.pointer).is_some_and(|markers| {
            let next = markers.partition_point(|marker| marker.end <= redaction.range.start);
            markers.get(next).is_some_and(|marker| {
                marker.start <= redaction.range.start && redaction.range.end <= marker.end
            })
        })
    }
}

/// Overlapping ranges merge, under the label of the one that starts first.
pub fn redact<'a>(
    root: Value,
    redactions: impl IntoIterator<Item = &'a Redaction>,
) -> Result<Redacted, RedactionError> {
    let mut resolver = Resolver::default();
    let mut by_string: BTreeMap<u32, Vec<&Redaction>> = BTreeMap::new();
    for redaction in redactions {
        let target = resolver.resolve(root, &redaction.pointer).ok_or(RedactionError::NotAString)?;
        by_string.entry(target.index).or_default().push(redaction);
    }
    let source = root.document.text();
    let mut redacted = Redacted { text: String::with_capacity(root.raw().len()), markers: BTreeMap::new() };
    let mut copied = root.range().start;
    for (index, mut cuts) in by_string {
        let target = Value { index, ..root };
        let original = target.as_str().ok_or(RedactionError::NotAString)?;
        cuts.sort_by_key(|cut| (cut.range.start, &cut.label));
        let mut rewritten = String::new();
        let mut markers = Vec::new();
        let mut kept = 0;
        for cut in &cuts {
            if original.get(cut.range.clone()).is_none_or(str::is_empty) {
                return Err(RedactionError::BadRange);
            }
            if cut.range.start >= kept {
                rewritten.push_str(&original[kept..cut.range.start]);
                let start = rewritten.len();
                rewritten.extend(["[redacted:", &cut.label, "]"]);
                markers.push(start..rewritten.len());
            }
            kept = kept.max(cut.range.end);
        }
        rewritten.push_str(&original[kept..]);
        redacted.text.extend([&source[copied..target.range().start], &quote(&rewritten)]);
        redacted.markers.insert(cuts[0].pointer.clone(), markers);
        copied = target.range().end;
    }
    redacted.text.push_str(&source[copied..root.range().end]);
    Ok(redacted)
}
