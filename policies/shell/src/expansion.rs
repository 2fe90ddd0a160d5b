//! From a word as it is written to the fields that a program gets.

use crate::parameters;
use crate::quoting::{end_of_arithmetic, expand_first_braces, length_of_piece, unescape};
use crate::reader::Reader;
use crate::variables::{Value, Word};
use crate::{Gap, UNKNOWN};

/// Past this, each alternative is still tried, but not with each of the others.
const MOST_COMBINATIONS: usize = 64;
const MOST_BRACE_WORDS: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Context {
    /// A command's word, in which an expansion that is not quoted is split at white space.
    Argument,
    /// An assignment's value, or another word that stays one field.
    Single,
    DoubleQuoted,
    HereDocument,
}

/// One way in which a word may turn out, so far.
#[derive(Clone, Default)]
struct Fields {
    finished: Vec<Word>,
    open: Option<Word>,
}

impl Fields {
    fn push(&mut self, text: &str, sources: &[usize]) {
        self.open.get_or_insert_default().push(text, sources);
    }

    fn end_field(&mut self) {
        self.finished.extend(self.open.take());
    }

    fn push_value(&mut self, value: &Value, separators: Option<&str>) {
        for (index, element) in value.iter().enumerate() {
            if index > 0 {
                self.end_field();
            }
            let Some(separators) = separators else {
                self.push(&element.text, &element.sources);
                continue;
            };
            for (index, piece) in element.text.split(|c| separators.contains(c)).enumerate() {
                if index > 0 {
                    self.end_field();
                }
                if !piece.is_empty() {
                    self.push(piece, &element.sources);
                }
            }
        }
    }
}

/// Continues each of `earlier` with each of `next`.
pub fn combine<A: Clone, B>(mut earlier: Vec<A>, next: &[B], add: impl Fn(&mut A, &B)) -> Vec<A> {
    if let [only] = next {
        earlier.iter_mut().for_each(|own| add(own, only));
        return earlier;
    }
    let all = earlier.len() * next.len();
    let pair = |index: usize| match all <= MOST_COMBINATIONS {
        true => (index / next.len(), index % next.len()),
        false => (index % earlier.len(), index % next.len()),
    };
    let count = if all <= MOST_COMBINATIONS { all } else { earlier.len().max(next.len()) };
    let continued = |(first, second): (usize, usize)| {
        let mut own = earlier[first].clone();
        add(&mut own, &next[second]);
        own
    };
    (0..count).map(pair).map(continued).collect()
}

impl Reader {
    /// Each list of fields that these words may give.
    pub fn arguments<'a>(&mut self, words: impl IntoIterator<Item = &'a str>) -> Vec<Vec<Word>> {
        let mut variants = vec![Vec::new()];
        for word in words {
            let (mut waiting, mut made) = (vec![word.to_owned()], 0);
            while let Some(word) = waiting.pop() {
                made += 1;
                match expand_first_braces(&word) {
                    _ if made > MOST_BRACE_WORDS || !self.spend(word.len()) => return self.give_up(variants),
                    Some(words) => waiting.extend(words.into_iter().rev()),
                    None => {
                        let fields = self.fields(&word, Context::Argument);
                        variants = combine(variants, &fields, |all, more| all.extend_from_slice(more));
                    }
                }
            }
        }
        variants
    }

    /// Each text that a word may give where it stays one field.
    pub fn texts(&mut self, word: &str, context: Context) -> Vec<Word> {
        self.fields(word, context).iter().map(|fields| Word::joined(fields, " ")).collect()
    }

    pub fn fields(&mut self, word: &str, context: Context) -> Vec<Value> {
        let mut variants = vec![Fields::default()];
        let is_unquoted = matches!(context, Context::Argument | Context::Single);
        let in_home = word.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let rest = match in_home.filter(|_| is_unquoted) {
            Some(rest) => {
                variants = self.insert(variants, parameters::variable(self, "HOME"), Context::Single);
                rest
            }
            None => word,
        };
        let finish = |mut fields: Fields| {
            fields.end_field();
            fields.finished
        };
        let variants = self.nested(|reader| reader.scan(rest, context, variants));
        match variants {
            Some(variants) => variants.into_iter().map(finish).collect(),
            None => vec![vec![Word::unknown(Vec::new())]],
        }
    }

    fn scan(&mut self, text: &str, context: Context, mut variants: Vec<Fields>) -> Vec<Fields> {
        let is_unquoted = matches!(context, Context::Argument | Context::Single);
        let specials: &[char] =
            if is_unquoted { &['\\', '$', '`', '\'', '"', '<', '>'] } else { &['\\', '$', '`'] };
        let mut rest = text;
        while !rest.is_empty() {
            let plain = rest.find(specials).unwrap_or(rest.len());
            let length = match rest.as_bytes() {
                _ if plain > 0 => Some(plain),
                [b'$', b'\'', ..] if !is_unquoted => Some(1),
                [b'$', next, ..] if next.is_ascii_digit() || b"@*#?$!-".contains(next) => Some(2),
                [b'$', next, ..] if next.is_ascii_alphabetic() || *next == b'_' => Some(
                    1 + rest[1..]
                        .bytes()
                        .take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
                        .count(),
                ),
                // Finding its end reads the rest of the text.
                [b'$' | b'<' | b'>', b'(', ..] if !self.spend(rest.len() / 16) => None,
                _ => length_of_piece(rest),
            };
            let Some(length) = length.filter(|length| self.spend(length * variants.len())) else {
                self.salvage(rest);
                variants.iter_mut().for_each(|fields| fields.push(&UNKNOWN.to_string(), &[]));
                break;
            };
            let (piece, after) = rest.split_at(length);
            let is_translated = is_unquoted && piece == "$" && after.starts_with('"');
            variants = match piece.as_bytes() {
                _ if plain > 0 => self.literal(variants, piece),
                _ if is_translated => variants,
                [b'\\', ..] => {
                    let is_in_windows_path = is_unquoted && looks_like_windows_path(text);
                    self.literal(variants, escaped(piece, context, is_in_windows_path))
                }
                _ => {
                    let before = &text[..text.len() - rest.len()];
                    let is_within_name = before.trim_end_matches(['"', '\'']).ends_with(char::is_alphabetic)
                        || after.trim_start_matches(['"', '\'']).starts_with(char::is_alphabetic);
                    self.piece(piece, context, is_within_name && context != Context::HereDocument, variants)
                }
            };
            rest = after;
        }
        variants
    }

    fn piece(
        &mut self,
        piece: &str,
        context: Context,
        is_within_name: bool,
        variants: Vec<Fields>,
    ) -> Vec<Fields> {
        let inside = |start: usize| &piece[start..piece.len() - 1];
        let mut values = match piece.as_bytes() {
            [b'\'', ..] => return self.literal(variants, inside(1)),
            [b'$', b'\'', ..] => return self.literal(variants, &unescape(inside(2))),
            [b'"', ..] => {
                // An empty list in quotes gives no field at all.
                let is_list = matches!(inside(1), "$@" | "${@}") || inside(1).ends_with("[@]}");
                let variants = if is_list { variants } else { self.literal(variants, "") };
                return self.scan(inside(1), Context::DoubleQuoted, variants);
            }
            [b'`', ..] => self.substitute(&without_backquote_escapes(inside(1), context)),
            [b'$', b'(', b'(', ..] if end_of_arithmetic(&piece[3..]).is_some() => {
                self.fields(inside(2), Context::HereDocument);
                vec![vec![Word::unknown(Vec::new())]]
            }
            [b'$', b'(', ..] => self.substitute(inside(2)),
            [b'<' | b'>', b'(', ..] if inside(2).trim().is_empty() => return variants,
            [b'<', b'(', ..] => {
                let output = Word::joined(&self.subshell(inside(2), &Word::default()), "\n");
                vec![vec![self.file_holding(output)]]
            }
            [b'>', b'(', ..] => vec![vec![self.file_read_by(inside(2))]],
            [b'$', b'{', ..] => parameters::parameter(self, inside(2), context),
            [b'$', _, ..] => parameters::variable(self, &piece[1..]),
            _ => return self.literal(variants, piece),
        };
        // A variable that was not set may be empty, and so hide a name, as in `r${x}m`.
        if is_within_name && values.iter().flatten().any(|word| word.text.starts_with('$')) {
            values.push(Vec::new());
        }
        self.insert(variants, values, context)
    }

    fn literal(&self, mut variants: Vec<Fields>, text: &str) -> Vec<Fields> {
        let sources = if text.contains(UNKNOWN) { &self.sources_of_code[..] } else { &[] };
        variants.iter_mut().for_each(|fields| fields.push(text, sources));
        variants
    }

    fn insert(&mut self, variants: Vec<Fields>, values: Vec<Value>, context: Context) -> Vec<Fields> {
        let size: usize = values.iter().flatten().map(|word| word.text.len() + 1).sum();
        if !self.spend(size * variants.len()) {
            return variants;
        }
        let separators =
            (context == Context::Argument).then(|| Word::joined(&self.variables.texts("IFS"), "").text);
        combine(variants, &values, |fields, value| fields.push_value(value, separators.as_deref()))
    }

    fn substitute(&mut self, script: &str) -> Vec<Value> {
        let trimmed = |output: Word| vec![output.with_text(output.text.trim_end_matches('\n'))];
        let input = self.inherited_input.clone();
        let first = self.commands.len();
        let output = self.subshell(script, &input);
        self.commands[first..].iter_mut().for_each(|command| command.is_captured = true);
        output.into_iter().map(trimmed).collect()
    }

    fn give_up<T>(&mut self, so_far: T) -> T {
        self.note(Gap::Limit);
        so_far
    }
}

/// What a backslash and the character after it stand for.
fn escaped(piece: &str, context: Context, is_in_windows_path: bool) -> &str {
    match (&piece[1..], context) {
        ("\n", _) => "",
        ("", _) => piece,
        (special @ ("$" | "`" | "\\"), _) | (special @ "\"", Context::DoubleQuoted) => special,
        (character, Context::Argument | Context::Single) if !is_in_windows_path => character,
        _ => piece,
    }
}

/// Such text was meant for another shell, in which a backslash separates folders.
fn looks_like_windows_path(word: &str) -> bool {
    word.get(1..3) == Some(":\\") || word.starts_with('%') || word.starts_with("$env:")
}

fn without_backquote_escapes(text: &str, context: Context) -> String {
    let (mut script, mut characters) = (String::new(), text.chars().peekable());
    while let Some(character) = characters.next() {
        let is_escapable =
            |next: &char| "$`\\".contains(*next) || *next == '"' && context == Context::DoubleQuoted;
        script.push(characters.next_if(|next| character == '\\' && is_escapable(next)).unwrap_or(character));
    }
    script
}
