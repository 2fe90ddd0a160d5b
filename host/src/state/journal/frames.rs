//! The journal's file format: frames of length, checksum, kind and payload.

use super::Head;
use crate::state::store::{Amount, Batch, Ending, NewEvent, StoreError, StoreResult};
use bytes::Bytes;
use serde::Serialize;

/// Length and CRC-32, each of four bytes.
const HEADER: usize = 8;
/// The high four bits of a kind are the format's version.
const EVENT: u8 = 0x10;
const ENDING: u8 = 0x11;
const AMOUNT: u8 = 0x12;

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

/// Reads up to the first frame that is cut short or fails its checksum, as after a power loss.
pub fn read(bytes: &Bytes, batch: &mut Batch) -> StoreResult<()> {
    let mut rest = &bytes[..];
    while let Some(payload) =
        (rest.len() > HEADER).then(|| rest[HEADER..].get(..word(rest, 0) as usize)).flatten()
    {
        let (checked, sequence) = checked_part(payload);
        let checksum = crc32fast::hash(checked) ^ sequence.map_or(0, |sequence| crc32fast::hash(sequence));
        let Some((kind, value)) = checked.split_first().filter(|_| checksum == word(rest, 4)) else { break };
        let read = match (*kind, sequence) {
            (EVENT, Some(sequence)) => postcard::take_from_bytes(value).map(|(head, sealed)| {
                batch.events.push(NewEvent {
                    sequence: u64::from_le_bytes(*sequence),
                    head,
                    sealed: bytes.slice_ref(sealed),
                });
            }),
            (ENDING, _) => postcard::from_bytes(value).map(|ending| batch.endings.push(ending)),
            (AMOUNT, _) => postcard::from_bytes(value).map(|amount| batch.amounts.push(amount)),
            (kind, _) => return Err(StoreError::Newer(u32::from(kind >> 4))),
        };
        read.map_err(|error| StoreError::Damaged(format!("a journal record: {error}")))?;
        rest = &rest[HEADER + payload.len()..];
    }
    Ok(())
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
