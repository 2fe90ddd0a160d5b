//! Shells, interpreters and wrappers: what they are given to run.

use crate::reader::{Output, Reader, nothing};
use crate::simple::{Streams, assignment_in};
use crate::variables::{ARGUMENTS, FOLDER, Variables, Word};
use crate::wrappers::{Inner, Wrapped};
use crate::{Code, Language, UNKNOWN, is_among, resolve};

/// Where a program takes its code from.
enum Given<'a> {
    Text(Word),
    File(&'a Word),
    Input,
}

/// None if the program runs no code that could be followed. `words` starts with the program.
pub fn run_code(
    reader: &mut Reader,
    program: &str,
    words: &[Word],
    streams: &Streams,
    indices: &[usize],
) -> Option<Output> {
    let arguments = &words[1..];
    let stem = program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let (language, (given, rest)) = match (program, stem) {
        ("eval" | "iex" | "invoke-expression", _) if !arguments.is_empty() => {
            let arguments = arguments.strip_prefix(&[Word::new("--")]).unwrap_or(arguments);
            (Language::Shell, (Given::Text(Word::joined(arguments, " ")), &[][..]))
        }
        ("trap", _) => {
            let action =
                arguments.iter().find(|word| word.text != "--").filter(|word| !word.text.starts_with('-'))?;
            reader.apart(|reader| follow(reader, action, &Word::default()));
            return Some(nothing());
        }
        ("alias", _) => {
            let meanings =
                arguments.iter().filter_map(|word| Some(word.with_text(word.text.split_once('=')?.1)));
            meanings
                .for_each(|meaning| _ = reader.apart(|reader| follow(reader, &meaning, &Word::default())));
            return Some(nothing());
        }
        ("source" | ".", _) => (Language::Shell, file_or_input(arguments)),
        ("at" | "batch" | "iex" | "invoke-expression", _) => (Language::Shell, (Given::Input, &[][..])),
        (
            _,
            "sh" | "bash" | "zsh" | "dash" | "ksh" | "ash" | "fish" | "csh" | "tcsh" | "$shell" | "$bash"
            | "$",
        ) => (Language::Shell, given_to_shell(arguments)),
        ("cmd" | "powershell" | "pwsh", _) => {
            let start =
                arguments.iter().position(|word| is_among(&word.text.to_lowercase(), "/c /k -c -command"));
            let given = start.map(|start| (Given::Text(Word::joined(&arguments[start + 1..], " ")), &[][..]));
            (Language::Shell, given.unwrap_or_else(|| file_or_input(skip_options(arguments))))
        }
        (
            _,
            "python" | "pypy" | "node" | "nodejs" | "deno" | "bun" | "perl" | "ruby" | "php" | "lua"
            | "osascript" | "rscript" | "tsx" | "java",
        ) => (Language::Other, given_to_interpreter(stem, arguments)?),
        _ if words[0].text.contains('/') => (Language::Shell, (Given::File(&words[0]), arguments)),
        // A program's name that came from a download, say, is code too.
        _ if !words[0].sources.is_empty() => {
            let code = Code {
                language: Language::Shell,
                text: String::new(),
                file: None,
                sources: words[0].sources.clone(),
            };
            indices.iter().for_each(|index| reader.commands[*index].code = Some(code.clone()));
            return None;
        }
        _ => return None,
    };
    let (content, file, input) = match given {
        Given::Text(text) => (text, None, streams.input.clone()),
        Given::File(path) => (reader.content_of(path), Some(path.text.clone()), streams.input.clone()),
        Given::Input => (streams.input.clone(), None, Word::default()),
    };
    let interpreter = content.text.strip_prefix("#!").and_then(|line| line.lines().next());
    let is_other =
        interpreter.is_some_and(|line| !line.contains("sh")) && file.as_ref() == Some(&words[0].text);
    let language = if is_other { Language::Other } else { language };
    note_code(reader, language, &content, file, indices);
    if language == Language::Other {
        return None;
    }
    if matches!(program, "eval" | "source" | ".") {
        return follow(reader, &content, &input);
    }
    reader.apart(|reader| {
        reader.assign(ARGUMENTS, vec![rest.to_vec()]);
        follow(reader, &content, &input)
    })
}

pub fn run_wrapped(reader: &mut Reader, wrapped: Wrapped, streams: &Streams, indices: &[usize]) -> Output {
    let before = reader.variables.clone();
    if wrapped.is_remote {
        reader.variables = Variables::default();
        reader.assign(FOLDER, vec![vec![Word::new("~")]]);
    }
    if let Some(target) = &wrapped.folder {
        let folders = reader.variables.texts(FOLDER);
        reader.assign(
            FOLDER,
            folders.iter().map(|folder| vec![Word::new(resolve(&folder.text, target))]).collect(),
        );
    }
    for word in &wrapped.environment {
        if let Some((name, _, value)) = assignment_in(&word.text) {
            reader.assign(name, vec![vec![word.with_text(value)]]);
        }
    }
    reader.record_environment(wrapped.environment);
    let mut output = Vec::new();
    for inner in wrapped.inner {
        output.extend(match inner {
            Inner::Command(words) => reader.start(&words, streams),
            Inner::Script(script) => {
                note_code(reader, Language::Shell, &script, None, indices);
                follow(reader, &script, &streams.input).unwrap_or_else(|| vec![Word::unknown(Vec::new())])
            }
        });
    }
    if !wrapped.is_in_this_shell {
        reader.variables = before;
    }
    if output.is_empty() { nothing() } else { output }
}

fn note_code(
    reader: &mut Reader,
    language: Language,
    content: &Word,
    file: Option<String>,
    indices: &[usize],
) {
    let text = if is_wholly_unknown(content) { String::new() } else { content.text.clone() };
    let code = Code { language, text, file, sources: content.sources.clone() };
    indices.iter().for_each(|index| reader.commands[*index].code = Some(code.clone()));
}

/// Reads shell code that was data. None if none of it is known.
fn follow(reader: &mut Reader, code: &Word, input: &Word) -> Option<Output> {
    if is_wholly_unknown(code) {
        return None;
    }
    let outer = std::mem::replace(&mut reader.sources_of_code, code.sources.clone());
    let output = reader.nested(|reader| reader.script(&code.text, input));
    reader.sources_of_code = outer;
    output
}

fn is_wholly_unknown(code: &Word) -> bool {
    code.text.chars().all(|character| character == UNKNOWN || character.is_whitespace())
}

fn skip_options(arguments: &[Word]) -> &[Word] {
    let count = arguments.iter().take_while(|word| word.text.starts_with('-') && word.text != "-").count();
    &arguments[count..]
}

fn file_or_input(operands: &[Word]) -> (Given<'_>, &[Word]) {
    match operands.split_first() {
        Some((path, rest)) if !is_among(&path.text, "- /dev/stdin /dev/fd/0 /proc/self/fd/0") => {
            (Given::File(path), rest)
        }
        Some((_, rest)) => (Given::Input, rest),
        None => (Given::Input, operands),
    }
}

/// The code, and its positional parameters.
fn given_to_shell(mut arguments: &[Word]) -> (Given<'_>, &[Word]) {
    let mut flags = String::new();
    while let Some((option, rest)) =
        arguments.split_first().filter(|(word, _)| word.text.starts_with(['-', '+']))
    {
        let is_long = option.text.starts_with("--");
        flags.push_str(if is_long { "" } else { &option.text });
        let takes_value =
            is_among(&option.text, "--rcfile --init-file") || !is_long && option.text.ends_with(['o', 'O']);
        arguments = rest.get(usize::from(takes_value)..).unwrap_or_default();
        if matches!(&*option.text, "-" | "--") {
            break;
        }
    }
    match arguments {
        [script, rest @ ..] if flags.contains('c') => {
            (Given::Text(script.clone()), rest.get(1..).unwrap_or_default())
        }
        _ if flags.contains('s') => (Given::Input, arguments),
        _ => file_or_input(arguments),
    }
}

/// None if it only runs a module or prints something about itself.
fn given_to_interpreter<'a>(interpreter: &str, arguments: &'a [Word]) -> Option<(Given<'a>, &'a [Word])> {
    let inline_flags: &[char] = match interpreter {
        "python" | "pypy" => &['c'],
        "php" => &['r'],
        "perl" | "ruby" => &['e', 'E'],
        _ => &['e', 'p'],
    };
    let is_inline = |word: &Word| match word.text.strip_prefix('-') {
        Some(flags) if !flags.starts_with(['-', 'M', 'm']) => flags.ends_with(inline_flags),
        _ => is_among(&word.text, "--eval --print eval"),
    };
    let has_subcommand =
        matches!(interpreter, "deno" | "bun") && arguments.first().is_some_and(|word| word.text == "run");
    let arguments = &arguments[usize::from(has_subcommand)..];
    let operands = skip_options(arguments);
    let options = &arguments[..(arguments.len() - operands.len() + 1).min(arguments.len())];
    if let Some(at) = options.iter().position(is_inline) {
        return Some((Given::Text(Word::joined(&arguments[at + 1..], "\n")), &[]));
    }
    let runs_none = options.iter().any(|word| is_among(&word.text, "-m --version -V -v --help --check"));
    (!runs_none).then(|| file_or_input(operands))
}
