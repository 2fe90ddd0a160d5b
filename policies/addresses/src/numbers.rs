//! Phone and account numbers, however they are grouped.

use std::ops::{Range, RangeInclusive};

const DIGITS: RangeInclusive<usize> = 7..=34;
/// A country's code, or a leading zero, may be written or not.
const TAIL_DIGITS: usize = 9;
const IBAN_GROUP: usize = 4;
const GROUPED_IBAN_BYTES: RangeInclusive<usize> = 18..=42;

/// The last digits of a normalised number, by which it is known under another prefix.
pub fn tail_of(digits: &str) -> Option<&str> {
    digits.get(digits.len().checked_sub(TAIL_DIGITS).filter(|start| *start > 0)?..)
}

/// The groups of digits from `start` on, which one separator or a bracket with one may part.
pub fn run_from(bytes: &[u8], start: usize) -> Range<usize> {
    let mut end = start;
    loop {
        end += bytes[end..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let gap = match bytes[end..] {
            [b')', b' ' | b'-', b'0'..=b'9', ..] | [b' ', b'(', b'0'..=b'9', ..] => 2,
            [b' ' | b'-' | b'.' | b'(' | b')', b'0'..=b'9', ..] => 1,
            _ => return start..end,
        };
        end += gap;
    }
}

/// Where in a run there may be numbers. A neighbouring figure may have joined it.
pub fn readings(run: &str) -> impl Iterator<Item = Range<usize>> {
    let last_space = run.rfind(' ');
    let without_last = last_space.filter(|space| run[..*space].contains(' ')).map(|space| 0..space);
    let groups = run.split(' ').filter(move |_| last_space.is_some()).scan(0, |start, group| {
        let range = *start..*start + group.len();
        *start = range.end + 1;
        Some(range)
    });
    let all = std::iter::once(0..run.len()).chain(without_last).chain(groups);
    all.filter(|reading| is_number(&run[reading.clone()]))
}

/// The length of the IBAN that starts these bytes, if it is written in groups of four.
pub fn grouped_iban_length(bytes: &[u8]) -> Option<usize> {
    let [b'A'..=b'Z', b'A'..=b'Z', b'0'..=b'9', b'0'..=b'9', b' ', ..] = bytes else { return None };
    let is_in_group = |byte: &&u8| byte.is_ascii_digit() || byte.is_ascii_uppercase();
    let mut end = IBAN_GROUP;
    while bytes.get(end) == Some(&b' ') && end < *GROUPED_IBAN_BYTES.end() {
        let length = bytes[end + 1..].iter().take(IBAN_GROUP + 1).take_while(is_in_group).count();
        let is_whole = !bytes.get(end + 1 + length).is_some_and(u8::is_ascii_alphanumeric);
        if !(1..=IBAN_GROUP).contains(&length) || !is_whole {
            break;
        }
        end += 1 + length;
        if length < IBAN_GROUP {
            break;
        }
    }
    GROUPED_IBAN_BYTES.contains(&end).then_some(end)
}

fn is_number(written: &str) -> bool {
    let count = |wanted: fn(&u8) -> bool| written.bytes().filter(wanted).count();
    let is_date = matches!(written.as_bytes(), [b'1' | b'2', _, _, _, b'-', b'0' | b'1', _, b'-', _, _, rest @ ..]
        if !rest.first().is_some_and(u8::is_ascii_digit));
    written.len() >= *DIGITS.start()
        && DIGITS.contains(&count(u8::is_ascii_digit))
        && !is_date
        && count(|byte| *byte == b'.') != 1
}
