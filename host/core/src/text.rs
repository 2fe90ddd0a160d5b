//! Keeps foreign text harmless wherever it is shown.

use std::borrow::Cow;

/// A character that shows nothing, or that changes how its neighbours are shown.
pub fn is_invisible(c: char) -> bool {
    c.is_control() && !matches!(c, '\n' | '\t')
        || matches!(c,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}'
            | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}'
            | '\u{ffa0}' | '\u{fff0}'..='\u{fffb}' | '\u{1bca0}'..='\u{1bca3}' | '\u{1d173}'..='\u{1d17a}'
            | '\u{e0000}'..='\u{e0fff}')
}

/// The text with each invisible character spelt out, as `<U+200B>`. Line feeds and tabs stay.
pub fn visible(text: &str) -> Cow<'_, str> {
    spell_out(text, is_invisible)
}

/// Like [`visible`], but on one line.
pub fn visible_line(text: &str) -> Cow<'_, str> {
    spell_out(text, |c| is_invisible(c) || c.is_control())
}

fn spell_out(text: &str, hides: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(&hides) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            _ if !hides(c) => shown.push(c),
            '\n' => shown.push_str("\\n"),
            _ => shown.push_str(&format!("<U+{:04X}>", u32::from(c))),
        }
    }
    shown.into()
}

/// At most `bytes` of the text, with an ellipsis if it was cut.
pub fn cut(text: &str, bytes: usize) -> Cow<'_, str> {
    match text.len() <= bytes {
        true => text.into(),
        false => format!("{}…", &text[..text.floor_char_boundary(bytes)]).into(),
    }
}

/// One line of at most `bytes`, with nothing invisible, for a model to read.
pub fn plain(text: String, bytes: usize) -> String {
    if text.len() <= bytes && text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return text;
    }
    let spaced = cut(&text, bytes).replace(['\n', '\t'], " ");
    spaced.chars().filter(|c| !is_invisible(*c)).collect()
}

/// A file's text without its byte order mark.
pub fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// `String::from_utf8`, several times as fast.
#[expect(unsafe_code, reason = "the standard library would check the text again")]
pub fn from_utf8(bytes: Vec<u8>) -> Option<String> {
    simdutf8::basic::from_utf8(&bytes).ok()?;
    // SAFETY: it has just been found to be UTF-8.
    Some(unsafe { String::from_utf8_unchecked(bytes) })
}

#[test]
fn hostile_text_cannot_move_the_cursor_or_hide() {
    assert_eq!(visible("a\u{1b}[2K\r\u{202e}b\n"), "a<U+001B>[2K<U+000D><U+202E>b\n");
    assert_eq!(visible_line("a\nb\u{9b}"), "a\\nb<U+009B>");
    assert_eq!(plain("é\u{e0041}\n\u{7}éé".into(), 10), "é é…");
}
