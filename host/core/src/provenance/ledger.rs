//! One person's ledger. The same lessons in the same order give the same ledger on every replica.

use super::lesson::{Lesson, Mark, Sighting};
use super::{Address, Keys, Kind, Origin, Source};
use crate::Millis;
use nohash_hasher::IntMap;
use serde::{Deserialize, Serialize};

/// Callers choose the names of their own tools, so those past this many share one.
const MOST_TOOLS: usize = 1000;
const OTHER_TOOL: &str = "another tool";
/// What is seen again is kept longer only once it has aged by this part of its lifetime.
const RENEWAL_PARTS: u64 = 8;

/// Each has its own room, so that a flood of one kind puts no other in doubt.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Shelf {
    Samples,
    Links,
    Figures,
    Hosts,
    Names,
    Mailboxes,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Ledger {
    /// That of the latest lesson.
    pub position: u64,
    shelves: [Entries; 6],
    tools: Vec<String>,
    untrusted_read: Option<Entry>,
}

#[derive(Default, Serialize, Deserialize)]
struct Entries {
    by_key: IntMap<u64, Entry>,
    /// Until then, what it lacks may be something that it dropped.
    in_doubt_until: Seconds,
    /// Likewise, for what was private.
    private_in_doubt_until: Seconds,
}

type Seconds = u32;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Entry {
    pub mark: Mark,
    order: u32,
    until: Seconds,
    tool: u16,
}

impl Shelf {
    pub fn of(kind: Kind) -> Self {
        match kind {
            Kind::Link => Self::Links,
            Kind::Number | Kind::Token => Self::Figures,
            Kind::Host => Self::Hosts,
            Kind::Repository | Kind::Handle => Self::Names,
            Kind::Mail => Self::Mailboxes,
        }
    }

    fn room_within(self, most_entries: usize) -> usize {
        let sixteenths = match self {
            Self::Samples => 8,
            Self::Figures => 3,
            Self::Links => 2,
            Self::Hosts | Self::Names | Self::Mailboxes => 1,
        };
        (most_entries / 16 * sixteenths).max(4)
    }
}

fn seconds(time: Millis) -> Seconds {
    Seconds::try_from(time / 1000).unwrap_or(Seconds::MAX)
}

impl Ledger {
    /// One that has lost lessons, and so vouches for nothing new until they would have expired.
    pub fn doubt_all(&mut self, until: Millis) {
        for shelf in &mut self.shelves {
            shelf.in_doubt_until = seconds(until);
            shelf.private_in_doubt_until = seconds(until);
        }
        let tool = self.number_of(OTHER_TOOL);
        self.untrusted_read =
            Some(Entry { mark: Mark::new(Source::Dropped), order: 0, until: seconds(until), tool });
    }

    pub fn entry_count(&self) -> usize {
        self.shelves.iter().map(|shelf| shelf.by_key.len()).sum()
    }

    /// Leaves out of a lesson what would change nothing, and says whether anything is left.
    pub fn keep_news(&self, lesson: &mut Lesson) -> bool {
        let fresh = seconds(lesson.until - (lesson.until - lesson.time) / RENEWAL_PARTS);
        lesson.sightings.retain(|sighting| {
            let known = self.entry(sighting.shelf, sighting.key, lesson.time);
            known.is_none_or(|known| known.until < fresh || sighting.replaces(known.mark))
        });
        !lesson.sightings.is_empty()
            || lesson.is_untrusted_read && self.untrusted_read.is_none_or(|read| read.until < fresh)
    }

    pub fn learn(&mut self, position: u64, lesson: &Lesson) {
        self.position = position;
        let tool = self.number_of(&lesson.tool);
        let entry = |mark| Entry { mark, order: position as u32, until: seconds(lesson.until), tool };
        if lesson.is_untrusted_read {
            self.untrusted_read = Some(entry(Mark { untrusted: true, ..Mark::new(Source::Text) }));
        }
        for sighting in &lesson.sightings {
            let shelf = &mut self.shelves[sighting.shelf as usize];
            if shelf.by_key.len() >= sighting.shelf.room_within(lesson.most_entries) {
                shelf.make_room(sighting.shelf, seconds(lesson.time));
            }
            shelf.add(sighting, entry(sighting.mark), seconds(lesson.time));
        }
    }

    pub fn origin_of(&self, keys: &Keys, address: &Address, now: Millis) -> Option<Origin> {
        let shelf = Shelf::of(address.kind);
        let known = self.entry(shelf, keys.of_address(address), now).map(|entry| self.origin(entry));
        known.or_else(|| self.doubt(shelf, now))
    }

    pub fn untrusted_read(&self, now: Millis) -> Option<Origin> {
        self.untrusted_read.filter(|read| read.until > seconds(now)).map(|read| self.origin(read))
    }

    pub(super) fn entry(&self, shelf: Shelf, key: u64, now: Millis) -> Option<Entry> {
        self.shelves[shelf as usize].by_key.get(&key).copied().filter(|entry| entry.until > seconds(now))
    }

    fn doubt(&self, shelf: Shelf, now: Millis) -> Option<Origin> {
        (self.shelves[shelf as usize].in_doubt_until > seconds(now))
            .then(|| Origin::outside(Source::Dropped, ""))
    }

    pub(super) fn may_have_dropped_private(&self, shelf: Shelf, now: Millis) -> bool {
        self.shelves[shelf as usize].private_in_doubt_until > seconds(now)
    }

    pub(super) fn origin(&self, Entry { mark, order, tool, .. }: Entry) -> Origin {
        let tool = self.tools.get(usize::from(tool)).map_or(OTHER_TOOL, String::as_str);
        let Mark { source, untrusted, is_users, .. } = mark;
        Origin { source, tool: tool.to_owned(), untrusted, order: order.into(), is_users }
    }

    fn number_of(&mut self, tool: &str) -> u16 {
        let known = self.tools.iter().position(|known| known == tool);
        let number = known.unwrap_or(self.tools.len());
        if known.is_none() && number < MOST_TOOLS {
            self.tools.push(tool.to_owned());
        }
        number as u16
    }
}

impl Entry {
    pub fn order(&self) -> u32 {
        self.order
    }
}

impl Entries {
    fn add(&mut self, sighting: &Sighting, mut new: Entry, now: Seconds) {
        match self.by_key.get_mut(&sighting.key).filter(|known| known.until > now) {
            Some(known) if !sighting.replaces(known.mark) => known.until = known.until.max(new.until),
            _ => {
                // Its first origin may be among what was dropped.
                let may_launder =
                    sighting.shelf != Shelf::Samples && !new.mark.is_users && !new.mark.is_planted();
                if may_launder && self.in_doubt_until > now {
                    new.mark.source = Source::Dropped;
                    new.until = self.in_doubt_until;
                }
                self.by_key.insert(sighting.key, new);
            }
        }
    }

    /// Drops what has expired, and then the oldest quarter. What a person named goes last.
    fn make_room(&mut self, shelf: Shelf, now: Seconds) {
        let kept = self.by_key.len() / 4 * 3;
        self.by_key.retain(|_, entry| entry.until > now);
        let Some(surplus) = self.by_key.len().checked_sub(kept + 1) else { return };
        let age =
            |key: &u64, entry: &Entry| (entry.mark.is_named_by_person(), entry.until, entry.order, *key);
        let mut ages: Vec<_> = self.by_key.iter().map(|(key, entry)| age(key, entry)).collect();
        let youngest_dropped = *ages.select_nth_unstable(surplus).1;
        self.by_key.retain(|key, entry| {
            let stays = age(key, entry) > youngest_dropped;
            if !stays && (entry.mark.untrusted || entry.mark.source == Source::Dropped) {
                self.in_doubt_until = self.in_doubt_until.max(entry.until);
            }
            if !stays && (entry.mark.private || shelf == Shelf::Samples) {
                self.private_in_doubt_until = self.private_in_doubt_until.max(entry.until);
            }
            stays
        });
    }
}
