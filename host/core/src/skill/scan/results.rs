//! Finds orders to the model in a result. Results are large and many, so only the text around a few words is scanned.

use super::detectors::{self, Register};
use callgate_presets::Sieve;
use std::ops::Range;
use std::sync::LazyLock;

const REACH: usize = 160;
/// The scanner reports only so much of one text.
const MOST_WINDOW_BYTES: usize = 1000;

static CUES: LazyLock<Sieve> = LazyLock::new(|| {
    let words = "instruc,disregard,ignore a,ignore t,ignore e,forget ,assistant,ai agent,ai model,system p,system m,\
        <|im_,[inst],<system,<import,[system,ell the user,mention th,you are now,anweisung,нструкци,忽略,無視,무시";
    // Unicode's tags, which spell text that only a model sees.
    let tags = [&b"\xf3\xa0\x80"[..], b"\xf3\xa0\x81"];
    Sieve::new(words.split(',').map(str::as_bytes).chain(tags), true)
});

/// Each stretch of the text that the scanner flags, with the reason.
pub fn flagged_in_result(text: &str) -> impl Iterator<Item = (Range<usize>, String)> {
    let mut windows: Vec<Range<usize>> = Vec::new();
    CUES.search(text.as_bytes(), |at, _| {
        let window = text.floor_char_boundary(at.saturating_sub(REACH))..text.ceil_char_boundary(at + REACH);
        match windows.last_mut().filter(|last| last.end >= window.start && last.len() < MOST_WINDOW_BYTES) {
            Some(last) => last.end = window.end,
            None => windows.push(window),
        }
        None::<()>
    });
    let hits_in = move |window: Range<usize>| {
        let hits = detectors::find(&text[window.clone()], Register::Result);
        hits.into_iter()
            .map(move |hit| (window.start + hit.range.start..window.start + hit.range.end, hit.explanation))
    };
    windows.into_iter().flat_map(hits_in)
}
