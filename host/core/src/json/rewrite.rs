//! Changes the strings and numbers of a JSON text by what they mean, not by how they are spelt.

use super::parse::index;
use super::quote;

/// `rewrite` gets each key, string and number, decoded. What it gives takes that one's place, as a string.
/// None if it gave nothing. Text that is well formed stays so.
pub fn rewrite_scalars(json: &str, mut rewrite: impl FnMut(&str) -> Option<String>) -> Option<String> {
    let bytes = json.as_bytes();
    let mut rewritten = String::new();
    let mut decoded = String::new();
    let mut copied = 0;
    let mut at = 0;
    while let Some(offset) = bytes[at..].iter().position(|byte| matches!(byte, b'"' | b'-' | b'0'..=b'9')) {
        let start = at + offset;
        let meaning = if bytes[start] == b'"' {
            let Some(end) = closing_quote(bytes, start + 1) else { break };
            at = end + 1;
            decoded.clear();
            unescape_into(&json[start + 1..end], &mut decoded);
            &decoded
        } else {
            at = start + bytes[start..].iter().take_while(|byte| b"+-.eE0123456789".contains(byte)).count();
            &json[start..at]
        };
        if let Some(replacement) = rewrite(meaning) {
            rewritten.extend([&json[copied..start], &quote(&replacement)]);
            copied = at;
        }
    }
    (copied > 0).then(|| rewritten + &json[copied..])
}

pub fn is_well_formed(text: &str) -> bool {
    index(text, Some(0), usize::MAX).is_ok()
}

/// Any text with JSON's escapes decoded. A backslash that starts none stays.
pub fn unescaped(text: &str) -> String {
    let mut decoded = String::with_capacity(text.len());
    unescape_into(text, &mut decoded);
    decoded
}

fn unescape_into(mut text: &str, decoded: &mut String) {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    while let Some(at) = memchr::memchr(b'\\', text.as_bytes()) {
        decoded.push_str(&text[..at]);
        text = &text[at..];
        let units = [unit(text), text.get(6..).and_then(unit)].into_iter().map_while(|unit| unit);
        let simple =
            text.as_bytes().get(1).and_then(|letter| b"\"\\/bfnrt".iter().position(|known| known == letter));
        let (meant, length) = match (simple, char::decode_utf16(units).next()) {
            (Some(index), _) => (char::from(b"\"\\/\x08\x0c\n\r\t"[index]), 2),
            (None, Some(Ok(meant))) => (meant, 6 * meant.len_utf16()),
            (None, Some(Err(_))) => (char::REPLACEMENT_CHARACTER, 6),
            (None, None) => ('\\', 1),
        };
        decoded.push(meant);
        text = &text[length..];
    }
    decoded.push_str(text);
}

fn closing_quote(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += memchr::memchr2(b'"', b'\\', bytes.get(at..)?)?;
        if bytes[at] == b'"' {
            return Some(at);
        }
        at += 2;
    }
}
