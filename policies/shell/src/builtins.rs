//! The programs whose effect on the shell, or whose output, is plain from their arguments.

use crate::quoting::unescape;
use crate::reader::{Output, Reader, nothing};
use crate::simple::Streams;
use crate::variables::{ARGUMENTS, EARLIER_FOLDER, FOLDER, Word};
use crate::{UNKNOWN, resolve};

/// None for any other program.
pub fn builtin(reader: &mut Reader, program: &str, arguments: &[Word], streams: &Streams) -> Option<Output> {
    let is_option = |word: &&Word| word.text.starts_with('-') && word.text != "-";
    let operands = || arguments.iter().filter(|word| !is_option(word));
    let has = |option: &str| arguments.iter().any(|word| word.text == option);
    let printed = match program {
        "cd" | "pushd" | "popd" => {
            change_folder(reader, program, operands().next());
            Word::default()
        }
        "set" => {
            let start = arguments.iter().position(|word| word.text == "--").map(|at| at + 1);
            let start =
                start.or(arguments.first().filter(|first| !first.text.starts_with(['-', '+'])).map(|_| 0));
            if let Some(start) = start {
                reader.assign(ARGUMENTS, vec![arguments[start..].to_vec()]);
            }
            return (!arguments.is_empty()).then(nothing);
        }
        "shift" => {
            let count = arguments.first().and_then(|count| count.text.parse().ok()).unwrap_or(1);
            if let Some(values) = reader.variables.get(ARGUMENTS) {
                reader.assign(
                    ARGUMENTS,
                    values.iter().map(|value| value.iter().skip(count).cloned().collect()).collect(),
                );
            }
            Word::default()
        }
        "unset" if !has("-f") => {
            operands().for_each(|name| reader.assign(&name.text, vec![Vec::new()]));
            Word::default()
        }
        "read" | "mapfile" | "readarray" => {
            read_into(reader, arguments, &streams.input);
            Word::default()
        }
        "echo" => {
            let is_own =
                |word: &&Word| is_option(word) && word.text[1..].bytes().all(|flag| b"neE".contains(&flag));
            let line = Word::joined(arguments.iter().skip_while(is_own), " ");
            let decodes = arguments.iter().take_while(is_own).any(|option| option.text.contains('e'));
            line.with_text(if decodes { unescape(&line.text) } else { line.text.clone() } + "\n")
        }
        "printf" => match arguments {
            [option, name, rest @ ..] if option.text == "-v" => {
                reader.assign(&name.text, vec![vec![formatted(rest)]]);
                Word::default()
            }
            [option, rest @ ..] if option.text == "--" => formatted(rest),
            _ => formatted(arguments),
        },
        "cat" if operands().next().is_none() => streams.input.clone(),
        "cat" => {
            let content = |path: &Word| {
                if path.text == "-" { streams.input.clone() } else { reader.content_of(path) }
            };
            Word::joined(&operands().map(content).collect::<Vec<_>>(), "\n")
        }
        "tee" => {
            operands().for_each(|path| reader.write_file(&path.text, &streams.input));
            streams.input.clone()
        }
        "cp" | "mv" | "install" | "ln" => {
            if let Some((from, to)) = operands().nth_back(1).zip(operands().next_back())
                && let Some(content) = reader.written_to(from)
            {
                reader.write_file(&to.text, &content);
            }
            Word::default()
        }
        "pwd" => return Some(reader.variables.texts(FOLDER)),
        "git" if has("--show-toplevel") => Word::new("."),
        "mktemp" => Word::new("/tmp/tmp.XXXXXX"),
        "whoami" => Word::new("$USER"),
        "which" | "type" | "command" | "realpath" | "readlink" => operands().next_back()?.clone(),
        "dirname" => {
            let path = operands().next()?;
            let folder = path.text.trim_end_matches('/').rsplit_once('/').map(|(folder, _)| folder);
            path.with_text(
                folder
                    .map_or(UNKNOWN.into(), |folder| if folder.is_empty() { "/" } else { folder }.to_owned()),
            )
        }
        ":" | "true" | "false" | "test" | "[" | "mkdir" | "exit" | "return" | "break" | "continue" => {
            Word::default()
        }
        _ => return None,
    };
    Some(vec![printed])
}

fn change_folder(reader: &mut Reader, program: &str, target: Option<&Word>) {
    let (present, earlier) = (reader.variables.texts(FOLDER), reader.variables.texts(EARLIER_FOLDER));
    let targets = match target {
        _ if program == "popd" => earlier,
        Some(target) if target.text == "-" => earlier,
        Some(target) => present.iter().map(|folder| Word::new(resolve(&folder.text, &target.text))).collect(),
        None => reader.variables.texts("HOME"),
    };
    let mut values: Vec<_> = targets.into_iter().map(|folder| vec![folder]).collect();
    values.dedup();
    reader.assign(EARLIER_FOLDER, present.into_iter().map(|folder| vec![folder]).collect());
    reader.assign(FOLDER, values);
}

/// A variable may get any line of the input or, beside others, any word of it.
fn read_into(reader: &mut Reader, arguments: &[Word], input: &Word) {
    let (mut names, mut words) = (Vec::new(), arguments.iter());
    while let Some(word) = words.next() {
        match word.text.strip_prefix('-') {
            Some(flags) if flags.ends_with(['p', 'd', 'n', 'N', 't', 'u', 'i']) => _ = words.next(),
            Some(_) => {}
            None => names.push(word.text.as_str()),
        }
    }
    let separators: &[char] = if names.len() > 1 { &['\n', ' ', '\t'] } else { &['\n'] };
    let pieces: Vec<&str> =
        input.text.split(separators).map(str::trim).filter(|piece| !piece.is_empty()).collect();
    for name in if names.is_empty() { vec!["REPLY"] } else { names } {
        let as_value = |piece: &&str| vec![input.with_text(piece.replace(UNKNOWN, &format!("${name}")))];
        let is_followed = (1..=16).contains(&pieces.len());
        let unknown = || vec![vec![input.with_text(format!("${name}"))]];
        reader.assign(name, if is_followed { pieces.iter().map(as_value).collect() } else { unknown() });
    }
}

/// What `printf` prints, with widths left out.
fn formatted(arguments: &[Word]) -> Word {
    let Some((format, mut values)) = arguments.split_first() else { return Word::default() };
    let (template, mut printed) = (unescape(&format.text), format.with_text(""));
    // The format is used again for the remaining values, which could multiply its size.
    if template.len().saturating_mul(values.len()) > 1 << 16 {
        return Word::joined(arguments, "\n");
    }
    loop {
        let (mut rest, left) = (template.as_str(), values.len());
        while let Some((before, after)) = rest.split_once('%') {
            printed.push(before, &[]);
            let directive = after.trim_start_matches(|c: char| c.is_ascii_digit() || "-+ #.".contains(c));
            let (kind, after) = directive.split_at(directive.ceil_char_boundary(1));
            match values.split_first() {
                _ if kind == "%" => printed.push("%", &[]),
                Some((value, others)) => {
                    let text = if kind == "b" { unescape(&value.text) } else { value.text.clone() };
                    printed.push(&text, &value.sources);
                    values = others;
                }
                None => {}
            }
            rest = after;
        }
        printed.push(rest, &[]);
        if values.is_empty() || values.len() == left {
            return printed;
        }
    }
}
