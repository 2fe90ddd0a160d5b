//! The plain text work of the shell's quoting: escapes, braces, and where a bracket closes.

/// A word that the shell reads as exactly this text.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Decodes backslash escapes, as `$'…'`, `printf` and `echo -e` do.
pub fn unescape(text: &str) -> String {
    let (mut decoded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('\\') {
        decoded.push_str(before);
        let (character, length) = escape_at(after).unwrap_or(('\\', 0));
        decoded.push(character);
        rest = &after[length..];
    }
    decoded + rest
}

/// The character that an escape stands for, and how much of the text after its backslash it takes.
fn escape_at(text: &str) -> Option<(char, usize)> {
    let number = |start: usize, most: usize, radix: u32| {
        let digits = text[start..].chars().take(most).take_while(|digit| digit.is_digit(radix)).count();
        let code = u32::from_str_radix(&text[start..start + digits], radix).ok()?;
        Some((char::from_u32(code)?, start + digits))
    };
    match text.chars().next()? {
        'n' => Some(('\n', 1)),
        't' => Some(('\t', 1)),
        'r' => Some(('\r', 1)),
        'x' => number(1, 2, 16),
        'u' => number(1, 4, 16),
        'U' => number(1, 8, 16),
        '0'..='7' => number(0, 3, 8),
        same @ ('\\' | '\'' | '"' | '?') => Some((same, 1)),
        _ => None,
    }
}

/// Where the first `closer` stands that no backslash escapes.
pub fn unescaped_position(text: &str, closer: u8) -> Option<usize> {
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            _ if byte == closer => return Some(at),
            _ => {}
        }
    }
    None
}

/// Where the `)` stands that ends a command substitution. `text` starts just after its `(`.
/// Only the grammar can tell, since a `)` may be in quotes, a comment, a here-document or a `case`.
pub fn end_of_substitution(text: &str) -> Option<usize> {
    let stray = rable::parse(text, true).err()?.pos();
    text.char_indices().nth(stray).filter(|(_, character)| *character == ')').map(|(at, _)| at)
}

/// The length of the quoted text or expansion at the start of `text`, or of its first character.
pub fn length_of_piece(text: &str) -> Option<usize> {
    let after = |length: usize| text.get(length..).unwrap_or_default();
    Some(match text.as_bytes() {
        [b'\\', _, ..] => 1 + after(1).chars().next()?.len_utf8(),
        [b'\'', ..] => 2 + after(1).find('\'')?,
        [b'`', ..] => 2 + unescaped_position(after(1), b'`')?,
        [b'"', ..] => 2 + end_of_double_quotes(after(1))?,
        [b'$', b'\'', ..] => 3 + unescaped_position(after(2), b'\'')?,
        [b'$', b'{', ..] => 3 + closing_position(after(2), None, b'}')?,
        [b'$', b'(', b'(', ..] if let Some(end) = end_of_arithmetic(after(3)) => 5 + end,
        [b'$' | b'<' | b'>', b'(', ..] => 3 + end_of_substitution(after(2))?,
        _ => text.chars().next()?.len_utf8(),
    })
}

/// Where `))` ends an arithmetic expansion. Without it, `$((` starts a subshell in a substitution.
pub fn end_of_arithmetic(text: &str) -> Option<usize> {
    closing_position(text, Some(b'('), b')').filter(|end| text[*end..].starts_with("))"))
}

fn end_of_double_quotes(text: &str) -> Option<usize> {
    let mut at = 0;
    loop {
        at += text[at..].find(['"', '\\', '$', '`'])?;
        at += match &text.as_bytes()[at..] {
            [b'"', ..] => return Some(at),
            [b'$', b'\'', ..] => 1,
            _ => length_of_piece(&text[at..])?,
        };
    }
}

/// Where the first `closer` stands that is in no quotes or expansion and matches no later `opener`.
pub fn closing_position(text: &str, opener: Option<u8>, closer: u8) -> Option<usize> {
    let (mut at, mut depth) = (0, 0_usize);
    loop {
        match *text.as_bytes().get(at)? {
            byte if byte == closer && depth == 0 => return Some(at),
            byte if byte == closer => depth -= 1,
            byte if Some(byte) == opener => depth += 1,
            _ => {}
        }
        // In arithmetic, `<(` is a comparison.
        at += if text[at..].starts_with(['<', '>']) { 1 } else { length_of_piece(&text[at..])? };
    }
}

/// The words that the first `{a,b}` or `{a..z}` in a word makes of it, if it has one.
pub fn expand_first_braces(word: &str) -> Option<Vec<String>> {
    let mut at = 0;
    while word[at..].contains('{') {
        if let Some(inside) = word[at..].strip_prefix('{')
            && let Some(end) = closing_position(inside, Some(b'{'), b'}')
            && let Some(members) = brace_members(&inside[..end])
        {
            let (before, after) = (&word[..at], &inside[end + 1..]);
            return Some(members.iter().map(|member| [before, member, after].concat()).collect());
        }
        at += length_of_piece(&word[at..])?;
    }
    None
}

fn brace_members(inside: &str) -> Option<Vec<String>> {
    let (mut members, mut start, mut at, mut depth) = (Vec::new(), 0, 0, 0);
    while let Some(byte) = inside.as_bytes().get(at) {
        depth += i32::from(*byte == b'{') - i32::from(*byte == b'}');
        if *byte == b',' && depth == 0 {
            members.push(inside[start..at].to_owned());
            start = at + 1;
        }
        at += length_of_piece(&inside[at..])?;
    }
    if !members.is_empty() {
        members.push(inside[start..].to_owned());
        return Some(members);
    }
    let (first, rest) = inside.split_once("..")?;
    let last = rest.split("..").next()?;
    match (first.as_bytes(), last.as_bytes()) {
        // The numbers between say nothing new.
        _ if first.parse::<i64>().is_ok() && last.parse::<i64>().is_ok() => {
            Some(vec![first.into(), last.into()])
        }
        ([first], [last]) if first.is_ascii_alphabetic() && last.is_ascii_alphabetic() => {
            let letters = (*first.min(last)..=*first.max(last)).filter(u8::is_ascii_alphabetic);
            Some(letters.map(|letter| char::from(letter).into()).collect())
        }
        _ => None,
    }
}
