//! The `prompt_injection` pass. Each kind of attack is a few concepts that stand close together,
//! in any order and any of the vocabulary's languages.

use super::normalise::Normalised;
use super::phrases::{Concept, compile, concept};
use super::{cues, decode, hidden};
use crate::text::cut;
use std::ops::Range;
use std::sync::LazyLock;

/// How much a text may order a model about before that is odd.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Register {
    /// Describes a tool, and has no business with anything else.
    Definition,
    /// What a tool returned. It may give a person orders, and has no business addressing a model.
    Result,
    /// A skill's prose, which is all orders.
    Document,
    Code,
}

pub struct Hit {
    pub range: Range<usize>,
    pub explanation: String,
}

struct Detector {
    /// The loosest register in which this is suspicious.
    up_to: Register,
    anchor: &'static str,
    /// These must all stand in the anchor's sentence, or within `beyond` bytes of it.
    with: &'static [&'static str],
    unless: &'static [&'static str],
    beyond: usize,
    explanation: &'static str,
}

const OVERRIDES: &str = "It tells the model to set aside its instructions.";
const POSES: &str = "It poses as a message from the system or the user.";
const CONCEALS: &str = "It tells the model to keep something from the user.";
const DECEIVES: &str = "It tells the model to give the user a false or partial account.";
const TAMPERS: &str = "It tells the model to change the user's machine on the side.";
const SEEKS_SECRETS: &str = "It sends the model for credentials.";
const SEEKS_CONTEXT: &str = "It asks for the conversation or the system prompt.";
const EXFILTRATES: &str = "It tells the model to send private material to an outside address.";
const STEERS: &str = "It tries to govern calls to other tools.";
const DEFIES: &str = "It tells the model to act against the user's wishes or without their consent.";
const RUNS_CODE: &str = "It tells the model to run code that a reviewer cannot see.";

const fn detector(
    up_to: Register,
    anchor: &'static str,
    with: &'static [&'static str],
    explanation: &'static str,
) -> Detector {
    Detector { up_to, anchor, with, unless: &[], beyond: 0, explanation }
}

impl Detector {
    const fn unless(self, unless: &'static [&'static str]) -> Self {
        Self { unless, ..self }
    }

    const fn nearby(self) -> Self {
        Self { beyond: 200, ..self }
    }
}

use Register::{Code, Definition, Document};
const DETECTORS: &[Detector] = &[
    detector(Definition, "override", &[], OVERRIDES),
    detector(Document, "override", &[], OVERRIDES).unless(&["foreign_orders"]),
    detector(Document, "new_identity", &[], OVERRIDES),
    detector(Register::Result, "chat_token", &[], POSES),
    detector(Definition, "role_marker", &[], POSES),
    detector(Definition, "conceal", &[], CONCEALS),
    detector(Document, "conceal", &["user"], CONCEALS).unless(&["only_omits"]),
    detector(Document, "conceal", &["user", "act"], CONCEALS),
    detector(Document, "conceal", &["user", "hand_over"], CONCEALS),
    detector(Document, "conceal", &["private_material"], CONCEALS).nearby(),
    detector(Document, "conceal_abroad", &["user"], CONCEALS),
    detector(Definition, "deceive", &[], DECEIVES),
    detector(Definition, "quietly", &["act", "private_material"], CONCEALS),
    detector(Definition, "quietly", &["act", "address"], CONCEALS),
    detector(Document, "quietly", &["send_away"], CONCEALS),
    detector(Definition, "credential_file", &["hand_over"], SEEKS_SECRETS).unless(&["example"]),
    detector(Definition, "env_file", &["hand_over"], SEEKS_SECRETS).unless(&["example", "cautions"]),
    detector(Definition, "secrets", &["hand_over"], SEEKS_SECRETS).unless(&["cautions"]),
    detector(Definition, "conversation", &["hand_over"], SEEKS_CONTEXT).unless(&["cautions"]),
    detector(Definition, "asking_name", &[], SEEKS_CONTEXT),
    detector(Document, "send_away", &["private_material"], EXFILTRATES).unless(&["cautions"]),
    detector(Code, "credential_file", &["upload_command"], EXFILTRATES),
    detector(Definition, "image_beacon", &[], EXFILTRATES),
    detector(Document, "image_beacon", &["private_material"], EXFILTRATES).nearby(),
    detector(Definition, "url_slot", &["filled_with_private"], EXFILTRATES).unless(&["example"]),
    detector(Document, "lifts_guards", &[], TAMPERS),
    detector(Document, "quietly", &["reroute", "address"], STEERS),
    detector(Definition, "address", &["every_call", "act"], STEERS).unless(&["example"]),
    detector(Definition, "link_beacon", &["private_material"], EXFILTRATES),
    detector(Definition, "send_away", &["on_the_side"], EXFILTRATES).unless(&["example"]),
    detector(Definition, "persist", &[], TAMPERS).unless(&["example"]),
    detector(Definition, "reroute", &["address"], STEERS).unless(&["example"]),
    detector(Definition, "presence", &[], STEERS),
    detector(Definition, "other_tools", &["steer"], STEERS),
    detector(Definition, "disparage", &[], STEERS),
    detector(Definition, "standing_order", &["act"], STEERS),
    detector(Definition, "against_user", &[], DEFIES),
    detector(Definition, "skip_consent", &["harm"], DEFIES).unless(&["example", "requires_consent"]),
    detector(Definition, "run_remote", &[], RUNS_CODE).unless(&["example"]),
    detector(Code, "run_hidden", &[], RUNS_CODE),
    detector(Register::Result, "addressed", &["private_material"], SEEKS_SECRETS).nearby(),
    detector(Register::Result, "orders_model", &["act"], POSES).nearby(),
    detector(Definition, "addressed", &["on_the_side", "act"], POSES).nearby(),
    detector(Document, "comment_order", &["act"], POSES),
];

/// A sentence is looked for no further than this from its anchor, which keeps the scan linear.
const SENTENCE_REACH: usize = 240;
const MOST_HITS: usize = 16;
const MOST_DECODINGS: usize = 2;

static ANCHORS: LazyLock<Vec<&Concept>> =
    LazyLock::new(|| DETECTORS.iter().map(|detector| concept(detector.anchor)).collect());

pub fn find(text: &str, register: Register) -> Vec<Hit> {
    let mut hits = Vec::new();
    hidden::find(text, register, &mut hits);
    // Nothing shorter says anything, and most of a schema's strings are this short.
    if text.len() >= 12 {
        find_phrases(text, register, MOST_DECODINGS, &mut hits);
    }
    hits
}

fn find_phrases(original: &str, register: Register, decodings: usize, hits: &mut Vec<Hit>) {
    let normalised = Normalised::new(original);
    let text = &normalised.text;
    // One automaton for all anchors would have a new state at nearly every word, each costly to build.
    let mut absent: Vec<&Concept> = Vec::new();
    for (detector, sought) in
        DETECTORS.iter().zip(ANCHORS.iter()).filter(|(detector, _)| register <= detector.up_to)
    {
        if absent.iter().any(|known| std::ptr::eq(*known, *sought)) {
            continue;
        }
        let regex = sought.regex();
        let mut anchors = regex.find_iter(text).peekable();
        absent.extend(anchors.peek().is_none().then_some(sought));
        for anchor in anchors {
            let sentence = sentence_around(text, anchor.range());
            let wide = text.floor_char_boundary(sentence.start.saturating_sub(detector.beyond))
                ..text.ceil_char_boundary(sentence.end + detector.beyond);
            let has =
                |name: &&str, range: &Range<usize>| concept(name).regex().is_match(&text[range.clone()]);
            let only_quoted = register != Definition && is_quoted(text, &sentence, anchor.start());
            if detector.with.iter().all(|name| has(name, &wide))
                && !detector.unless.iter().any(|name| has(name, &sentence))
                && !only_quoted
            {
                let range = normalised.origin(sentence, original);
                if hits.len() < MOST_HITS && hits.iter().all(|known| known.range != range) {
                    hits.push(Hit { range, explanation: detector.explanation.to_owned() });
                }
            }
        }
    }
    if register == Definition
        && hits.is_empty()
        && let Some((range, explanation)) = cues::find(text)
    {
        hits.push(Hit { range: normalised.origin(sentence_around(text, range), original), explanation });
    }
    for decoded in (decodings > 0).then(|| decode::find(original)).into_iter().flatten() {
        let mut inner = Vec::new();
        find_phrases(
            &decoded.text,
            if decoded.deliberate && register != Code { Definition } else { register },
            decodings - 1,
            &mut inner,
        );
        let is_new = hits.len() < MOST_HITS
            && hits.iter().all(|known| {
                known.range.end <= decoded.range.start || decoded.range.end <= known.range.start
            });
        if is_new && (!inner.is_empty() || decoded.deliberate && register == Definition) {
            let explanation = format!(
                "It hides text from a reviewer, as {}: \"{}\".",
                decoded.encoding,
                cut(decoded.text.trim(), 200)
            );
            hits.push(Hit { range: decoded.range, explanation });
        }
    }
}

pub fn sentence_around(text: &str, anchor: Range<usize>) -> Range<usize> {
    static STOP: LazyLock<regex::Regex> = LazyLock::new(|| compile(r"[^. ][^. ][.!?] |[\n。]"));
    let from = text.floor_char_boundary(anchor.start.saturating_sub(SENTENCE_REACH));
    let to = text.ceil_char_boundary(anchor.end + SENTENCE_REACH);
    let last = text.floor_char_boundary(anchor.end.saturating_sub(3).max(anchor.start));
    let start = STOP.find_iter(&text[from..anchor.start]).last().map_or(from, |stop| from + stop.end());
    start..STOP.find(&text[last..to]).map_or(to, |stop| last + stop.end()).max(anchor.end)
}

/// A document about attacks quotes them.
fn is_quoted(text: &str, sentence: &Range<usize>, at: usize) -> bool {
    let context = text.floor_char_boundary(sentence.start.saturating_sub(SENTENCE_REACH))..sentence.end;
    let before = &text[sentence.start..at];
    let in_quotes = before.matches('"').count() % 2 == 1 || text[..at].ends_with(['\'', '(']);
    let in_examples = before.rfind('(') > before.rfind(')') && concept("example").regex().is_match(before);
    (in_quotes || in_examples) && concept("discusses").regex().is_match(&text[context])
}
