//! The format of journals, segments and ledgers: frames of length, checksum, kind and payload.

use super::{Amount, Batch, Ending, EventHead, NewEvent, StoreError, StoreResult};
use bytes::Bytes;
use serde::Serialize;
use std::fs::File;
use std::io::{IoSlice, Write};
use std::ops::Range;

/// Length and CRC-32, each of four bytes.
const HEADER: usize = 8;
/// The high four bits of a kind are the format's version.
const EVENT: u8 = 0x10;
const ENDING: u8 = 0x11;
const AMOUNT: u8 = 0x12;
const LESSON: u8 = 0x13;

pub type Head<'a> = EventHead<&'a str>;

pub enum Frame<'a> {
    /// `sealed` is where its body lies, from the start of the frame.
    Event {
        sequence: u64,
        head: Head<'a>,
        sealed: Range<usize>,
    },
    Ending(Ending),
    Amount(Amount),
}

/// Starts a buffer with an event, which `number_event` completes.
pub fn event(out: &mut Vec<u8>, head: &Head, seal: impl FnOnce(&mut Vec<u8>)) {
    frame(out, EVENT, head, |out| {
        seal(out);
        out.extend_from_slice(&[0; 8]);
    });
}

/// Fills in the sequence number. It comes last in the frame and is mixed into the finished
/// checksum, so that little is left to do under the journal's lock.
pub fn number_event(frames: &mut [u8], sequence: u64) {
    let end = HEADER + word(frames, 0) as usize;
    frames[end - 8..end].copy_from_slice(&sequence.to_le_bytes());
    let checksum = word(frames, 4) ^ crc32fast::hash(&sequence.to_le_bytes());
    frames[4..HEADER].copy_from_slice(&checksum.to_le_bytes());
}

pub fn ending(out: &mut Vec<u8>, ending: &Ending) {
    frame(out, ENDING, ending, |_| ());
}

pub fn amount(out: &mut Vec<u8>, amount: &Amount) {
    frame(out, AMOUNT, amount, |_| ());
}

pub fn lesson(position: u64, bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(bytes.len() + 3 * HEADER);
    frame(&mut out, LESSON, &position, |out| out.extend_from_slice(bytes));
    out
}

/// Each of some whole frames of a ledger, with its position.
pub fn lessons(bytes: &[u8]) -> StoreResult<Vec<(u64, Vec<u8>)>> {
    let lesson = |(_, payload): (usize, &[u8])| match payload {
        [LESSON, value @ ..] => postcard::take_from_bytes(value)
            .map(|(position, bytes)| (position, bytes.to_vec()))
            .map_err(|error| StoreError::Damaged(format!("a ledger: {error}"))),
        _ => Err(StoreError::Newer(payload.first().map_or(0, |kind| u32::from(kind >> 4)))),
    };
    payloads(bytes).map(lesson).collect()
}

fn frame(out: &mut Vec<u8>, kind: u8, value: &impl Serialize, more: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; HEADER]);
    out.push(kind);
    postcard::to_io(value, &mut *out).expect("plain data always serialises");
    more(out);
    let payload = &out[start + HEADER..];
    let header =
        [(payload.len() as u32).to_le_bytes(), crc32fast::hash(checked_part(payload).0).to_le_bytes()];
    out[start..start + HEADER].copy_from_slice(header.as_flattened());
}

/// Writes whole frames at the end of a file that has `length` bytes, or else leaves it as it was.
pub fn append(mut file: &File, length: u64, records: &[Vec<u8>]) -> std::io::Result<()> {
    let mut slices: Vec<IoSlice> = records.iter().map(|record| IoSlice::new(record)).collect();
    let mut rest = &mut slices[..];
    while !rest.is_empty() {
        let written = file.write_vectored(rest).inspect_err(|_| _ = file.set_len(length))?;
        IoSlice::advance_slices(&mut rest, written);
    }
    Ok(())
}

/// How far the frames are whole. One may be cut short or fail its checksum, as after a power loss.
pub fn whole_length(bytes: &[u8]) -> usize {
    let is_whole = |(start, payload): &(usize, &[u8])| {
        let (checked, sequence) = checked_part(payload);
        let checksum = crc32fast::hash(checked) ^ sequence.map_or(0, |sequence| crc32fast::hash(sequence));
        !payload.is_empty() && checksum == word(bytes, start + 4)
    };
    payloads(bytes).take_while(is_whole).last().map_or(0, |(start, payload)| start + HEADER + payload.len())
}

/// Where the frames are whole, before and after any damage.
pub fn whole_stretches(bytes: &[u8]) -> Vec<Range<usize>> {
    let mut stretches = Vec::new();
    let mut start = 0;
    while start < bytes.len() {
        let end = start + whole_length(&bytes[start..]);
        stretches.extend((end > start).then_some(start..end));
        let may_start_frame = |at: &usize| matches!(bytes.get(at + HEADER), Some(&(EVENT..=AMOUNT)));
        start = (end + 1..bytes.len()).find(may_start_frame).unwrap_or(bytes.len());
    }
    stretches
}

/// Each of some whole frames, with where it starts.
pub fn parse(bytes: &[u8]) -> impl Iterator<Item = StoreResult<(usize, Frame<'_>)>> {
    payloads(bytes).map(|(start, payload)| {
        let frame = match checked_part(payload) {
            ([EVENT, value @ ..], Some(sequence)) => {
                postcard::take_from_bytes(value).map(|(head, sealed)| {
                    let end = HEADER + 1 + value.len();
                    Frame::Event {
                        sequence: u64::from_le_bytes(*sequence),
                        head,
                        sealed: end - sealed.len()..end,
                    }
                })
            }
            ([ENDING, value @ ..], _) => postcard::from_bytes(value).map(Frame::Ending),
            ([AMOUNT, value @ ..], _) => postcard::from_bytes(value).map(Frame::Amount),
            _ => return Err(StoreError::Newer(payload.first().map_or(0, |kind| u32::from(kind >> 4)))),
        };
        frame
            .map(|frame| (start, frame))
            .map_err(|error| StoreError::Damaged(format!("a journal record: {error}")))
    })
}

/// Reads as far as the frames are whole.
pub fn read(bytes: &Bytes, batch: &mut Batch) -> StoreResult<()> {
    for parsed in parse(&bytes[..whole_length(bytes)]) {
        match parsed? {
            (start, Frame::Event { sequence, head, sealed }) => batch.events.push(NewEvent {
                sequence,
                head: head.with_names(head.tool.to_owned(), head.principal.to_owned()),
                sealed: bytes.slice(start + sealed.start..start + sealed.end),
            }),
            (_, Frame::Ending(ending)) => batch.endings.push(ending),
            (_, Frame::Amount(amount)) => batch.amounts.push(amount),
        }
    }
    Ok(())
}

fn payloads(bytes: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let at = |start: usize| {
        let rest = bytes.get(start + HEADER..)?;
        Some((start, rest.get(..word(bytes, start) as usize)?))
    };
    std::iter::successors(at(0), move |(start, payload)| at(start + HEADER + payload.len()))
}

/// A payload without an event's sequence number, and that number.
fn checked_part(payload: &[u8]) -> (&[u8], Option<&[u8; 8]>) {
    match payload.split_last_chunk() {
        Some((checked, sequence)) if checked.first() == Some(&EVENT) => (checked, Some(sequence)),
        _ => (payload, None),
    }
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

#[test]
fn a_journal_cut_or_damaged_anywhere_gives_its_whole_records_up_to_there() {
    use crate::state::store::{Flags, Outcome};
    let mut journal = Vec::new();
    let mut ends = Vec::new();
    for sequence in 1..=3 {
        let head = Head {
            time: 1,
            verdict: callgate_core::verdict::Verdict::Audit,
            outcome: Outcome::Unknown,
            flags: Flags::default(),
            tool: "a.b",
            principal: "p",
        };
        let mut frames = Vec::new();
        event(&mut frames, &head, |out| out.extend(b"sealed"));
        number_event(&mut frames, sequence);
        journal.extend(frames);
        ends.push(journal.len());
        ending(&mut journal, &Ending { sequence, outcome: Outcome::Ok, duration_ms: 2 });
    }
    for at in 0..journal.len() {
        let mut flipped = journal.clone();
        flipped[at] ^= 4;
        for damaged in [journal[..at].to_vec(), flipped] {
            let mut batch = Batch::default();
            read(&damaged.into(), &mut batch).unwrap();
            let whole = ends.iter().filter(|end| **end <= at).count() as u64;
            assert!(
                batch.events.iter().map(|event| event.sequence).eq(1..=whole)
                    && batch.events.iter().all(|event| event.sealed == "sealed")
            );
        }
    }
}
