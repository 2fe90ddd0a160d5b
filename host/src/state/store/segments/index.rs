//! A segment's index: the heads of its events in pages, and where each sealed body lies. It holds
//! nothing that the segment does not, so one that is lost or damaged is made again.

use crate::state::store::frames::{self, Frame};
use crate::state::store::{Amount, Ending, EventHead, StoreError, StoreResult};
use callgate_core::Millis;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::ops::{Range, RangeInclusive};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

const SEGMENT_EXTENSION: &str = "events";
const INDEX_EXTENSION: &str = "index";
/// An index of any other format is made again.
const FORMAT: u32 = 1;
const PAGE_EVENTS: usize = 512;
/// No entry of a page, and no late ending, takes more than this.
const MOST_ENTRY_BYTES: u64 = 48;
const BLOCK_BYTES: u64 = 4096;

/// The index of a segment that is in memory.
#[derive(Default)]
pub struct Index {
    pages: Vec<(Extent, Arc<Page>)>,
    /// Of events in earlier segments.
    pub late_endings: Vec<Ending>,
    bytes: u64,
    most_index_bytes: u64,
    /// The names of the last page, by their place in it.
    names: HashMap<String, u32>,
}

/// What lets a search pass over a page.
#[derive(Clone, Serialize, Deserialize)]
pub struct Extent {
    pub sequences: RangeInclusive<u64>,
    pub times: RangeInclusive<Millis>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Page {
    pub names: Vec<String>,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub sequence: u64,
    /// Its names are places among the page's.
    pub head: EventHead<u32>,
    pub duration_ms: u32,
    pub frame_start: u64,
    /// From the start of the frame.
    pub sealed: Range<u32>,
}

/// A segment whose index is a file: its pages, its summary, and the summary's length, each with a checksum.
pub struct Closed {
    pub path: PathBuf,
    pub summary: Summary,
    index_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Summary {
    format: u32,
    pub segment_bytes: u64,
    /// With where each lies in the index.
    pub pages: Vec<(Extent, Range<u64>)>,
    pub late_endings: Vec<Ending>,
}

impl Index {
    /// Of those of its frames that are whole.
    pub fn of_file(path: &Path, amounts: &mut Vec<Amount>) -> StoreResult<Self> {
        let bytes = std::fs::read(path)?;
        let mut index = Self::default();
        let mut damaged_bytes = bytes.len();
        for whole in frames::whole_stretches(&bytes) {
            damaged_bytes -= whole.len();
            index.bytes = whole.start as u64;
            index.add(&bytes[whole], amounts)?;
        }
        if damaged_bytes > 0 {
            tracing::warn!("{damaged_bytes} bytes of {} are no whole records", path.display());
        }
        Ok(Self { bytes: bytes.len() as u64, ..index })
    }

    /// Takes in frames that now end the segment.
    pub fn add(&mut self, record: &[u8], amounts: &mut Vec<Amount>) -> StoreResult<()> {
        for parsed in frames::parse(record) {
            match parsed? {
                (start, Frame::Event { sequence, head, sealed }) => self.add_event(
                    sequence,
                    &head,
                    self.bytes + start as u64,
                    sealed.start as u32..sealed.end as u32,
                ),
                (_, Frame::Ending(ending)) => self.add_ending(ending),
                (_, Frame::Amount(amount)) => amounts.push(amount),
            }
        }
        self.bytes += record.len() as u64;
        Ok(())
    }

    /// Of the segment.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// At most, once it is closed.
    pub fn disk_bytes(&self) -> u64 {
        in_blocks(self.bytes) + in_blocks(self.most_index_bytes + MOST_ENTRY_BYTES)
    }

    pub fn pages(&self) -> &[(Extent, Arc<Page>)] {
        &self.pages
    }

    pub fn last_event(&self) -> u64 {
        self.pages.last().map_or(0, |(extent, _)| *extent.sequences.end())
    }

    pub fn times(&self) -> Option<RangeInclusive<Millis>> {
        times_of(self.pages.iter().map(|(extent, _)| extent))
    }

    /// A copy to read from, which shares the pages.
    pub fn snapshot(&self) -> Self {
        Self {
            pages: self.pages.clone(),
            late_endings: self.late_endings.clone(),
            names: HashMap::new(),
            ..*self
        }
    }

    /// Writes the index beside its segment. A segment of which nothing is needed any more is deleted.
    pub fn close(self, segment: &Path) -> StoreResult<Option<Closed>> {
        if self.pages.is_empty() && self.late_endings.is_empty() {
            return delete(segment).map(|()| None);
        }
        let mut bytes = Vec::new();
        let pages = self
            .pages
            .into_iter()
            .map(|(extent, page)| (extent, append_checked(&mut bytes, &*page)))
            .collect();
        let summary =
            Summary { format: FORMAT, segment_bytes: self.bytes, pages, late_endings: self.late_endings };
        let place = append_checked(&mut bytes, &summary);
        bytes.extend(place.start.to_le_bytes());
        let mut options = File::options();
        options
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(index_path(segment))?
            .write_all(&bytes)?;
        Ok(Some(Closed { path: segment.to_owned(), summary, index_bytes: bytes.len() as u64 }))
    }

    fn add_event(&mut self, sequence: u64, head: &EventHead<&str>, frame_start: u64, sealed: Range<u32>) {
        let unfilled = self.pages.pop_if(|(_, page)| page.entries.len() < PAGE_EVENTS);
        let (extent, mut shared) = unfilled.unwrap_or_else(|| {
            self.names.clear();
            (Extent { sequences: sequence..=sequence, times: head.time..=head.time }, Arc::default())
        });
        let Page { names, entries } = Arc::make_mut(&mut shared);
        let mut place_of = |name: &str| {
            self.names.get(name).copied().unwrap_or_else(|| {
                self.most_index_bytes += name.len() as u64 + MOST_ENTRY_BYTES;
                self.names.insert(name.to_owned(), names.len() as u32);
                names.push(name.to_owned());
                names.len() as u32 - 1
            })
        };
        let head = head.with_names(place_of(head.tool), place_of(head.principal));
        let times = head.time.min(*extent.times.start())..=head.time.max(*extent.times.end());
        entries.push(Entry { sequence, head, duration_ms: 0, frame_start, sealed });
        self.most_index_bytes += MOST_ENTRY_BYTES;
        self.pages.push((Extent { sequences: *extent.sequences.start()..=sequence, times }, shared));
    }

    fn add_ending(&mut self, ending: Ending) {
        let own = self.pages.iter_mut().rfind(|(extent, _)| *extent.sequences.start() <= ending.sequence);
        match own {
            Some((_, page)) => Arc::make_mut(page).end(&ending),
            None => {
                self.most_index_bytes += MOST_ENTRY_BYTES;
                self.late_endings.push(ending);
            }
        }
    }
}

impl Page {
    pub fn end(&mut self, ending: &Ending) {
        if let Ok(at) = self.entries.binary_search_by_key(&ending.sequence, |entry| entry.sequence) {
            self.entries[at].head.outcome = ending.outcome;
            self.entries[at].duration_ms = ending.duration_ms;
        }
    }
}

impl Closed {
    /// None unless the index is whole, and is that of the segment as it is now.
    pub fn read(segment: &Path) -> Option<Self> {
        let file = File::open(index_path(segment)).ok()?;
        let index_bytes = file.metadata().ok()?.len();
        let mut start = [0; 8];
        let end = index_bytes.checked_sub(start.len() as u64)?;
        file.read_exact_at(&mut start, end).ok()?;
        let summary: Summary = read_checked(&file, &(u64::from_le_bytes(start)..end))?;
        let is_current = summary.format == FORMAT && summary.segment_bytes == segment.metadata().ok()?.len();
        is_current.then(|| Self { path: segment.to_owned(), summary, index_bytes })
    }

    pub fn disk_bytes(&self) -> u64 {
        in_blocks(self.summary.segment_bytes) + in_blocks(self.index_bytes)
    }

    pub fn last_event(&self) -> u64 {
        self.summary.pages.last().map_or(0, |(extent, _)| *extent.sequences.end())
    }

    pub fn times(&self) -> Option<RangeInclusive<Millis>> {
        times_of(self.summary.pages.iter().map(|(extent, _)| extent))
    }
}

/// None if it is damaged.
pub fn read_checked<T: DeserializeOwned>(file: &File, place: &Range<u64>) -> Option<T> {
    let mut bytes = vec![0; place.end.checked_sub(place.start)? as usize];
    file.read_exact_at(&mut bytes, place.start).ok()?;
    let (value, checksum) = bytes.split_last_chunk()?;
    (crc32fast::hash(value) == u32::from_le_bytes(*checksum)).then(|| postcard::from_bytes(value).ok())?
}

fn append_checked(bytes: &mut Vec<u8>, value: &impl Serialize) -> Range<u64> {
    let start = bytes.len();
    postcard::to_io(value, &mut *bytes).expect("plain data always serialises");
    bytes.extend(crc32fast::hash(&bytes[start..]).to_le_bytes());
    start as u64..bytes.len() as u64
}

/// Each with its number, in order.
pub fn segments_in(folder: &Path) -> StoreResult<Vec<(u64, PathBuf)>> {
    let mut segments = Vec::new();
    for entry in unless_missing(std::fs::read_dir(folder))?.into_iter().flatten() {
        let path = entry?.path();
        let number = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
        segments.extend(
            number.filter(|number| path == segment_path(folder, *number)).map(|number| (number, path)),
        );
    }
    segments.sort();
    Ok(segments)
}

pub fn segment_path(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("{number:010}.{SEGMENT_EXTENSION}"))
}

pub fn index_path(segment: &Path) -> PathBuf {
    segment.with_extension(INDEX_EXTENSION)
}

pub fn delete(segment: &Path) -> StoreResult<()> {
    [&index_path(segment), segment]
        .iter()
        .try_for_each(|path| unless_missing(std::fs::remove_file(path)).map(drop))
}

pub fn unless_missing<T>(done: std::io::Result<T>) -> Result<Option<T>, StoreError> {
    match done {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        done => Ok(Some(done?)),
    }
}

fn times_of<'a>(extents: impl Iterator<Item = &'a Extent>) -> Option<RangeInclusive<Millis>> {
    let both = |a: RangeInclusive<Millis>, b: RangeInclusive<Millis>| {
        *a.start().min(b.start())..=*a.end().max(b.end())
    };
    extents.map(|extent| extent.times.clone()).reduce(both)
}

fn in_blocks(bytes: u64) -> u64 {
    bytes.next_multiple_of(BLOCK_BYTES)
}
