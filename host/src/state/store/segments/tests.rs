use super::*;
use crate::state::store::{Ending, EventHead, Flags, Outcome};
use callgate_core::verdict::Verdict;

const FOREVER: Millis = u64::MAX;
const NOTHING_TO_KEEP: Keep = &|_, _| Ok(());

/// Event N is at millisecond N, and its body is N's low byte, `size` times.
fn event(sequence: u64, size: usize) -> Vec<u8> {
    let tool = if sequence.is_multiple_of(3) { "notes.share" } else { "notes.search" };
    let head = EventHead {
        time: sequence,
        verdict: Verdict::Audit,
        outcome: Outcome::Unknown,
        flags: Flags::default(),
        tool,
        principal: "agent",
    };
    let mut record = Vec::new();
    frames::event(&mut record, &head, |out| out.resize(out.len() + size, sequence as u8));
    frames::number_event(&mut record, sequence);
    record
}

fn ending(sequence: u64) -> Vec<u8> {
    let mut record = Vec::new();
    frames::ending(&mut record, &Ending { sequence, outcome: Outcome::Ok, duration_ms: 1 });
    record
}

fn all(segments: &Segments) -> Vec<StoredEvent> {
    let events =
        segments.search(&EventQuery { after: Some(0), limit: usize::MAX, ..EventQuery::default() }).unwrap();
    assert!(events.iter().all(|event| event.sealed.iter().all(|byte| *byte == event.sequence as u8)));
    events
}

fn sequences(segments: &Segments) -> Vec<u64> {
    all(segments).iter().map(|event| event.sequence).collect()
}

fn on_disk(folder: &Path) -> u64 {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().metadata().unwrap().len()).sum()
}

fn filled(folder: &Path, most_bytes: u64, count: u64) -> Segments {
    let segments = Segments::open(folder).unwrap();
    segments.expire(0, FOREVER, most_bytes, NOTHING_TO_KEEP).unwrap();
    (1..=count).for_each(|sequence| segments.append(&[event(sequence, 1000)]).unwrap());
    segments.settle(NOTHING_TO_KEEP).unwrap();
    segments
}

#[test]
fn whatever_happens_the_newest_events_are_there_with_their_endings_and_within_the_bound() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(5));
    let mut segments = Segments::open(folder.path()).unwrap();
    let (mut last, mut bound, mut unsettled) = (0, u64::MAX, 0);
    let mut ended = std::collections::BTreeSet::new();
    for _ in 0..1500 {
        match rng.u8(..100) {
            0 => segments = Segments::open(folder.path()).unwrap(),
            1..3 => bound = rng.u64(400_000..2_000_000),
            3..30 if last > 0 => {
                let sequence = last - rng.u64(..last.min(200));
                segments.append(&[ending(sequence)]).unwrap();
                ended.insert(sequence);
                continue;
            }
            30..95 if unsettled < 4 * segments.segment_bytes() => {
                let records: Vec<_> =
                    (1..=rng.u64(1..6)).map(|later| event(last + later, rng.usize(1..3000))).collect();
                segments.append(&records).unwrap();
                last += records.len() as u64;
                unsettled += records.concat().len() as u64;
                assert!(on_disk(folder.path()) <= bound);
                continue;
            }
            _ => {}
        }
        segments.expire(0, FOREVER, bound, NOTHING_TO_KEEP).unwrap();
        unsettled = 0;
        let events = all(&segments);
        assert!(
            events.iter().rev().zip((1..=last).rev()).all(|(event, expected)| event.sequence == expected)
        );
        assert!(
            events.iter().all(|event| (event.head.outcome == Outcome::Ok) == ended.contains(&event.sequence))
        );
        assert!(events.len() as u64 >= last.min(100) && on_disk(folder.path()) <= bound);
    }
    assert!(sequences(&segments)[0] > 1000);
}

#[test]
fn a_bound_below_one_earlier_segment_keeps_the_newest_events_that_fit() {
    let folder = tempfile::tempdir().unwrap();
    let segments = filled(folder.path(), u64::MAX, 5000);
    segments.expire(0, FOREVER, 1 << 20, NOTHING_TO_KEEP).unwrap();
    let kept = sequences(&segments);
    assert!(
        kept.len() > 700 && kept.last() == Some(&5000) && on_disk(folder.path()) <= 1 << 20,
        "{}",
        kept.len()
    );
}

#[test]
fn old_events_leave_the_disk_and_newer_ones_of_their_segment_stay() {
    let folder = tempfile::tempdir().unwrap();
    let segments = filled(folder.path(), u64::MAX, 1000);
    segments.expire(1000, 100, u64::MAX, NOTHING_TO_KEEP).unwrap();
    assert!(sequences(&segments).into_iter().eq(900..=1000) && on_disk(folder.path()) < 120_000);
}

#[test]
fn a_segment_that_cannot_be_copied_stays_for_its_age_and_goes_whole_for_the_bound() {
    let folder = tempfile::tempdir().unwrap();
    let segments = filled(folder.path(), u64::MAX, 5000);
    std::fs::create_dir(folder.path().join("shortened.tmp")).unwrap();
    segments.expire(1000, 100, u64::MAX, NOTHING_TO_KEEP).unwrap();
    assert_eq!(sequences(&segments).len(), 5000);
    segments.expire(0, FOREVER, 1 << 20, NOTHING_TO_KEEP).unwrap();
    segments.append(&[event(5001, 10)]).unwrap();
    segments.settle(NOTHING_TO_KEEP).unwrap();
    assert_eq!(sequences(&segments), [5001]);
}

#[test]
fn a_copy_that_was_cut_off_does_not_stay() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("shortened.tmp"), event(1, 1000)).unwrap();
    filled(folder.path(), u64::MAX, 0);
    assert_eq!(on_disk(folder.path()), 0);
}

#[test]
fn an_index_that_is_lost_or_damaged_anywhere_loses_no_event() {
    let mut rng = fastrand::Rng::with_seed(6);
    for round in 0..20 {
        let folder = tempfile::tempdir().unwrap();
        let segments = filled(folder.path(), 1 << 20, 300);
        let path = index::index_path(&index::segment_path(folder.path(), rng.u64(1..4)));
        let mut bytes = std::fs::read(&path).unwrap();
        let at = bytes.len() - 1 - rng.usize(..if round % 2 == 0 { 40 } else { bytes.len() });
        bytes[at] ^= 1 << rng.u8(..8);
        std::fs::write(&path, &bytes[..if round % 5 == 0 { at } else { bytes.len() }]).unwrap();
        assert!(sequences(&Segments::open(folder.path()).unwrap()).into_iter().eq(1..=300));
        assert!(sequences(&segments).into_iter().eq(1..=300));
    }
}

#[test]
fn amounts_are_handed_over_before_their_segment_closes_also_after_a_crash() {
    let folder = tempfile::tempdir().unwrap();
    let mut record = event(1, 10);
    frames::amount(&mut record, &Amount { counter: "calls".into(), expires_at: 9, total: 4 });
    Segments::open(folder.path()).unwrap().append(&[record]).unwrap();
    let full_disk: Keep = &|_, _| Err(crate::state::store::StoreError::Busy);
    Segments::open(folder.path()).unwrap().settle(full_disk).unwrap_err();
    let kept = Mutex::new(Vec::new());
    for _ in 0..2 {
        let keep = |amounts: &[Amount], last_event| {
            kept.lock().extend(amounts.iter().map(|amount| (amount.total, last_event)));
            Ok(())
        };
        Segments::open(folder.path()).unwrap().settle(&keep).unwrap();
    }
    assert_eq!(*kept.lock(), [(4, 1)]);
}
