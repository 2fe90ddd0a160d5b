//! What one prompt, call, approval or result teaches a ledger.

use super::ledger::Shelf;
use super::pieces::{Piece, Pieces, Role};
use super::{Address, Keys, Kind, Source, passages};
use crate::Millis;
use crate::json::{TextKind, Value, Walk};
use crate::labels::{Label, Profile, Voice};
use callgate_addresses::{Found, find};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// A line with this many words around an address is somebody's sentence, and no record.
const SENTENCE_WORDS: usize = 8;
const SENTENCE_REACH: usize = 120;
/// What a field may have beside its number, as an IBAN has letters.
const MOST_BESIDE_NUMBER: usize = 14;
/// Of a call that writes nothing, only arguments as short as this are read.
const MOST_READ_ARGUMENT_BYTES: usize = 4096;

#[derive(Clone, Serialize, Deserialize)]
pub struct Lesson {
    pub time: Millis,
    pub until: Millis,
    pub most_entries: usize,
    pub tool: String,
    pub is_untrusted_read: bool,
    pub(super) sightings: Vec<Sighting>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Sighting {
    #[serde(with = "fixed_width")]
    pub key: u64,
    pub shelf: Shelf,
    pub mark: Mark,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Mark {
    pub source: Source,
    pub untrusted: bool,
    pub private: bool,
    /// A prompt or an approval had it, if only as a part of a link.
    pub is_users: bool,
    /// Whoever wrote the text, and may be sent it back.
    pub sender: u32,
}

/// Makes one person's lessons at one time.
#[derive(Clone, Copy)]
pub struct Teacher {
    pub keys: Keys,
    pub time: Millis,
    pub lifetime: Millis,
    pub most_entries: usize,
}

/// A hash would only grow as a varint.
mod fixed_width {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(key: &u64, serializer: S) -> Result<S::Ok, S::Error> {
        key.to_le_bytes().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
        Deserialize::deserialize(deserializer).map(u64::from_le_bytes)
    }
}

impl Mark {
    pub fn new(source: Source) -> Self {
        Self { source, untrusted: false, private: false, is_users: false, sender: 0 }
    }

    fn of_user(source: Source) -> Self {
        Self { is_users: true, ..Self::new(source) }
    }

    pub fn is_named_by_person(self) -> bool {
        matches!(self.source, Source::Prompt | Source::Approval)
    }

    pub fn is_planted(self) -> bool {
        self.source == Source::Text && self.untrusted
    }
}

impl Sighting {
    /// An address keeps its first origin until a person names it.
    pub fn replaces(&self, known: Mark) -> bool {
        let is_against = known.is_planted()
            || matches!(known.source, Source::Dropped | Source::Incidental) && !known.is_users;
        self.mark.is_users && (is_against || self.mark.is_named_by_person() && !known.is_named_by_person())
    }
}

impl Lesson {
    pub fn entry_count(&self) -> usize {
        self.sightings.len()
    }

    pub fn is_empty(&self) -> bool {
        self.sightings.is_empty() && !self.is_untrusted_read
    }
}

impl Teacher {
    /// A link names itself, and not all of its host: the page may be the attacker's own.
    pub fn of_prompt(&self, prompt: &str) -> Lesson {
        let mut sightings = Vec::new();
        find(prompt, |found| {
            let source = if found.is_part_of_link { Source::Incidental } else { Source::Prompt };
            sightings.push(self.sighting(&found.address, Mark::of_user(source)));
        });
        self.lesson("", sightings)
    }

    /// So that a tool which repeats its arguments, now or later, vouches for none of them.
    pub fn of_call(&self, tool: &str, profile: Profile, arguments: Value, approved: &[Address]) -> Lesson {
        let named = |address| self.sighting(address, Mark::of_user(Source::Approval));
        let mut sightings: Vec<_> = approved.iter().map(named).collect();
        let mut note =
            |address: &Address| sightings.push(self.sighting(address, Mark::new(Source::Incidental)));
        let own = Pieces::of_arguments(arguments);
        own.sender_of_all().into_iter().for_each(&mut note);
        if profile.labels.has(Label::Writes) || own.text.len() <= MOST_READ_ARGUMENT_BYTES {
            find(&own.text, |found| note(&found.address));
        }
        self.lesson(tool, sightings)
    }

    /// `secrets` are where the text has some. A flagged result is untrusted, whatever its tool.
    pub fn of_result(
        &self,
        tool: &str,
        profile: Profile,
        pieces: &Pieces,
        secrets: &[Range<usize>],
        is_flagged: bool,
    ) -> Lesson {
        let is_untrusted = is_flagged || matches!(profile.voice, Voice::Outsiders | Voice::Verbatim);
        let is_private = profile.labels.has(Label::Private);
        let senders: Vec<u32> =
            pieces.senders.iter().map(|sender| self.keys.of_sender(Some(sender))).collect();
        let mark_of = |piece: &Piece| Mark {
            source: Source::Text,
            untrusted: is_untrusted,
            private: is_private,
            is_users: false,
            sender: piece.sender.map_or(0, |sender| senders[sender as usize]),
        };
        let mut ranked = Vec::new();
        find(&pieces.text, |found| {
            let piece = pieces.at(found.range.start);
            if piece.role != Role::Number {
                let (rank, mark) = judged(&found, piece, &pieces.text, profile, mark_of(piece));
                ranked.push((rank, self.sighting(&found.address, mark)));
            }
        });
        ranked.sort_by_key(|(rank, _)| *rank);
        let has_outsiders_words = ranked.iter().any(|(_, sighting)| sighting.mark.is_planted());
        let mut sightings: Vec<_> = ranked.into_iter().map(|(_, sighting)| sighting).collect();
        let places = passages::places(if is_private { pieces.text.len() } else { 0 });
        sightings.extend(secrets.iter().flat_map(passages::places_in_secret).chain(places).filter_map(
            |start| {
                let key = self.keys.of_sample(&passages::sample_at(&pieces.text, start)?);
                Some(Sighting { key, shelf: Shelf::Samples, mark: mark_of(pieces.at(start)) })
            },
        ));
        let is_untrusted_read = has_outsiders_words || is_flagged || profile.labels.has(Label::Untrusted);
        Lesson { is_untrusted_read, ..self.lesson(tool, sightings) }
    }

    fn sighting(&self, address: &Address, mark: Mark) -> Sighting {
        Sighting { key: self.keys.of_address(address), shelf: Shelf::of(address.kind), mark }
    }

    fn lesson(&self, tool: &str, sightings: Vec<Sighting>) -> Lesson {
        let Self { time, most_entries, .. } = *self;
        let until = time.saturating_add(self.lifetime);
        Lesson { time, until, most_entries, tool: tool.to_owned(), is_untrusted_read: false, sightings }
    }
}

/// The mark of an address in a result. Where the result has it twice, the lower rank counts.
fn judged(
    found: &Found,
    piece: &Piece,
    text: &str,
    Profile { labels, voice }: Profile,
    mark: Mark,
) -> (u8, Mark) {
    let is_field = match piece.role {
        Role::Party | Role::Sender => true,
        Role::Value => is_whole(found, piece, text),
        Role::Text | Role::Prose | Role::Number => false,
    };
    let is_outsiders = match voice {
        _ if is_field => false,
        Voice::Directory => piece.role == Role::Prose,
        Voice::Records => piece.role == Role::Prose || is_in_sentence(found, piece, text),
        Voice::Own | Voice::Outsiders | Voice::Verbatim => false,
    };
    let untrusted = mark.untrusted || is_outsiders;
    // What a tool says of a change is no record of the user's.
    let only_confirms = labels.has(Label::Writes) && !labels.has(Label::Private) && voice != Voice::Own;
    let source = match is_field {
        _ if (found.is_part_of_link || only_confirms) && !untrusted => Source::Incidental,
        true => Source::Field,
        false => Source::Text,
    };
    let rank = match (is_field, untrusted) {
        _ if piece.role == Role::Sender => 0,
        (true, false) => 1,
        (false, true) => 2,
        _ => 3,
    };
    (rank, Mark { source, untrusted, ..mark })
}

fn is_whole(found: &Found, piece: &Piece, text: &str) -> bool {
    if piece.range().len() > found.range.len() + 2 * MOST_BESIDE_NUMBER {
        return false;
    }
    let whole = text[piece.range()].trim();
    let beside = whole.len().saturating_sub(found.range.len());
    match found.address.kind {
        Kind::Number => beside <= MOST_BESIDE_NUMBER && !whole.contains(|c: char| c.is_lowercase()),
        _ => beside == 0,
    }
}

fn is_in_sentence(found: &Found, piece: &Piece, text: &str) -> bool {
    let start =
        text.floor_char_boundary(found.range.start.saturating_sub(SENTENCE_REACH)).max(piece.range().start);
    let end = text.ceil_char_boundary(found.range.end + SENTENCE_REACH);
    let before = text[start..found.range.start].rsplit('\n').next().unwrap_or_default();
    let after = text[found.range.end..end].split('\n').next().unwrap_or_default();
    let is_word = |word: &&str| word.trim_end_matches([',', '.']).chars().all(char::is_alphabetic);
    before.split_whitespace().chain(after.split_whitespace()).filter(is_word).count() >= SENTENCE_WORDS
}

/// Those that a model is shown with a tool or a prompt. The link to a schema's dialect is not for it.
pub fn addresses_in_definition(definition: Value, mut each: impl FnMut(Address)) {
    let walk = Walk::new(definition, None);
    let is_dialect =
        |key: &str, text: &str| key == "$schema" && text.contains("json-schema.org/") && !text.contains(' ');
    for span in walk.spans.iter().filter(|span| span.kind != TextKind::Number) {
        if !is_dialect(walk.text(&walk.spans[span.key as usize]), walk.text(span)) {
            find(walk.text(span), |found| each(found.address));
        }
    }
}
