//! A simple command: its assignments and redirections, and the program that its words start.

use crate::builtins;
use crate::code;
use crate::expansion::Context;
use crate::reader::{Output, Reader, nothing, text_of};
use crate::variables::{ARGUMENTS, FOLDER, Word};
use crate::{Command, Gap, UNKNOWN, Written, resolve, wrappers};
use rable::{Node, NodeKind};

const MOST_COMMANDS: usize = 20_000;

/// Where a command's input comes from, and where its output goes.
#[derive(Clone, Default)]
pub struct Streams {
    pub input: Word,
    reads: Vec<String>,
    writes: Vec<Written>,
    /// Its standard output goes to a file.
    is_diverted: bool,
}

impl Reader {
    pub fn simple(
        &mut self,
        assignments: &[Node],
        words: &[Node],
        redirects: &[Node],
        input: &Word,
    ) -> Output {
        if !(input.text.is_empty() && self.inherited_input.text.is_empty()) && self.spend(input.text.len()) {
            self.inherited_input = input.clone();
        }
        let written: Vec<&str> = words.iter().map(text_of).collect();
        if let ["export" | "declare" | "typeset" | "local" | "readonly", operands @ ..] = &written[..]
            && operands.iter().any(|operand| assignment_in(operand).is_some())
        {
            let streams = self.streams(redirects, input);
            let mut shown = vec![Word::new(written[0])];
            shown.extend(
                assignments
                    .iter()
                    .map(text_of)
                    .chain(operands.iter().copied())
                    .map(|operand| self.assignment(operand)),
            );
            self.record(&shown, &streams);
            return nothing();
        }
        let variants = self.arguments(written);
        let streams = self.streams(redirects, input);
        let before = self.variables.clone();
        let assigned: Vec<Word> =
            assignments.iter().map(|assignment| self.assignment(text_of(assignment))).collect();
        if !words.is_empty() {
            self.record_environment(assigned);
        }
        let (start, mut output) = (self.variables.clone(), Vec::new());
        let mut merged = None;
        for variant in &variants {
            self.variables = start.clone();
            output.extend(self.start(variant, &streams));
            merged.iter().for_each(|earlier| self.merge(earlier));
            merged = Some(self.variables.clone());
        }
        // An assignment before a program lasts only as long as it runs.
        if variants.iter().all(|variant| !variant.is_empty()) {
            let names = assignments.iter().filter_map(|assignment| assignment_in(text_of(assignment)));
            names.for_each(|(name, ..)| self.variables.restore(name, &before));
        }
        self.divert(&streams, output)
    }

    /// A compound command's redirections, which are shown as those of a `cat` on either side of it.
    pub fn redirected(
        &mut self,
        redirects: &[Node],
        input: &Word,
        read: impl FnOnce(&mut Self, &Word) -> Output,
    ) -> Output {
        if redirects.is_empty() {
            return read(self, input);
        }
        let mut streams = self.streams(redirects, input);
        if !streams.reads.is_empty() {
            let reading = Streams {
                reads: std::mem::take(&mut streams.reads),
                input: streams.input.clone(),
                ..Streams::default()
            };
            let readers = self.record(&[Word::new("cat")], &reading);
            streams.input.push("", &readers);
        }
        let output = read(self, &streams.input);
        if !streams.writes.is_empty() {
            streams.input = Word::joined(&output, "\n");
            self.record(&[Word::new("cat")], &streams);
        }
        self.divert(&streams, output)
    }

    /// Records a program, and follows it to whatever it runs in turn.
    pub fn start(&mut self, words: &[Word], streams: &Streams) -> Output {
        let Some(first) = words.first() else {
            if !streams.reads.is_empty() || !streams.writes.is_empty() {
                self.record(&[], streams);
            }
            // `$(< file)` is the file's text.
            return if streams.reads.is_empty() { nothing() } else { vec![streams.input.clone()] };
        };
        let program = program_name(&first.text);
        // A function's arguments are seen where it is called.
        let is_parameter = !self.active_functions.is_empty() && matches!(&*program, "$@" | "$*" | "$1");
        let is_told = is_parameter || self.defaulted.contains(&program);
        if is_computed(&program) || !is_told && is_from_outside(&program, &words[1..]) {
            self.note(Gap::ComputedProgram);
        }
        // A variable that was not set may be empty or a wrapper, as in `$SUDO rm`.
        if program.starts_with('$')
            && words
                .get(1)
                .is_some_and(|next| !next.text.starts_with('-') && !is_computed(&program_name(&next.text)))
        {
            self.nested(|reader| reader.apart(|reader| reader.start(&words[1..], streams)));
        }
        let wrapped = wrappers::unwrap(&program, words, &streams.input);
        let own = wrapped.as_ref().map_or(words, |wrapped| &wrapped.own);
        let indices = self.record(own, streams);
        let called = self.call_function(&first.text, &words[1..], &indices, &streams.input);
        let output = match wrapped {
            _ if indices.is_empty() => None,
            Some(wrapped) => self.nested(|reader| code::run_wrapped(reader, wrapped, streams, &indices)),
            None => builtins::builtin(self, &program, &words[1..], streams)
                .or_else(|| code::run_code(self, &program, words, streams, &indices)),
        };
        let mut output = called.or(output).unwrap_or_else(|| vec![Word::unknown(Vec::new())]);
        output.iter_mut().filter(|word| !word.text.is_empty()).for_each(|word| word.push("", &indices));
        output
    }

    /// Adds a command once for each folder that it may run in, and returns the indices.
    fn record(&mut self, words: &[Word], streams: &Streams) -> Vec<usize> {
        let size = words.iter().map(|word| word.text.len()).sum::<usize>() + streams.input.text.len();
        let mut indices = Vec::new();
        for folder in self.variables.texts(FOLDER) {
            if self.commands.len() == MOST_COMMANDS || !self.spend(size) {
                self.note(Gap::Limit);
                break;
            }
            indices.push(self.commands.len());
            self.commands.push(Command {
                program: words.first().map(|first| program_name(&first.text)).unwrap_or_default(),
                arguments: words.iter().skip(1).map(|word| word.text.clone()).collect(),
                folder: if folder.text == "." { String::new() } else { folder.text },
                reads: streams.reads.clone(),
                writes: streams.writes.clone(),
                input: streams.input.text.clone(),
                piped_from: streams.input.sources.clone(),
                substituted: words.iter().flat_map(|word| word.sources.iter().copied()).collect(),
                code: None,
                is_captured: false,
                is_recursive: false,
            });
        }
        indices
    }

    /// Variables that are set for one program are shown as an `export` before it.
    pub fn record_environment(&mut self, mut assigned: Vec<Word>) {
        if !assigned.is_empty() {
            assigned.insert(0, Word::new("export"));
            self.record(&assigned, &Streams::default());
        }
    }

    /// Carries out `NAME=value`, and gives it as text. Any other word is only expanded.
    fn assignment(&mut self, written: &str) -> Word {
        let Some((name, subscript, value)) = assignment_in(written) else {
            let expanded = self.texts(written, Context::Single);
            let assigned = expanded.iter().filter_map(|word| Some((assignment_in(&word.text)?, word)));
            assigned
                .for_each(|((name, _, value), word)| self.assign(name, vec![vec![word.with_text(value)]]));
            return Word::joined(&expanded, " ");
        };
        self.fields(subscript, Context::Single);
        let is_array = value.starts_with('(');
        let mut values = match value.strip_prefix('(').and_then(|list| list.strip_suffix(')')) {
            Some(list) => self.array(list),
            None => self.texts(value, Context::Single).into_iter().map(|text| vec![text]).collect(),
        };
        if !subscript.is_empty() {
            let earlier = self.variables.get(name).map_or(vec![Vec::new()], |earlier| earlier.to_vec());
            let position = subscript.trim_matches(['[', ']']).parse::<usize>().ok();
            values = crate::expansion::combine(earlier, &values, |earlier, added| {
                match (earlier.len(), position) {
                    (count @ 1.., _) if subscript == "+" && !is_array => {
                        earlier[count - 1].push(&added[0].text, &added[0].sources)
                    }
                    (count, Some(position)) if position < count => {
                        _ = earlier.splice(position..=position, added.clone())
                    }
                    _ => earlier.extend_from_slice(added),
                }
            });
        }
        let shown = Word::joined(values.iter().flatten(), " ");
        self.spend(shown.text.len());
        self.assign(name, values);
        shown.with_text(format!("{name}={}", shown.text))
    }

    /// The elements between the parentheses of `NAME=(…)`.
    fn array(&mut self, list: &str) -> Vec<Vec<Word>> {
        let (mut elements, mut start, mut at) = (Vec::new(), 0, 0);
        while at < list.len() {
            let rest = &list[at..];
            let is_comment = at == start && rest.starts_with('#');
            if is_comment || rest.starts_with(char::is_whitespace) {
                elements.extend((start < at).then(|| &list[start..at]));
                at += if is_comment {
                    rest.find('\n').unwrap_or(rest.len())
                } else {
                    rest.ceil_char_boundary(1)
                };
                start = at;
            } else {
                at += crate::quoting::length_of_piece(rest).unwrap_or(rest.len());
            }
        }
        elements.extend((start < at).then(|| &list[start..]));
        self.arguments(elements)
    }

    fn streams(&mut self, redirects: &[Node], input: &Word) -> Streams {
        let mut streams = Streams { input: input.clone(), ..Streams::default() };
        let mut inputs = Vec::new();
        for redirect in redirects {
            let (operator, target, descriptor) = match &redirect.kind {
                NodeKind::Redirect { op, target, fd, .. } => (op.as_str(), text_of(target), *fd),
                NodeKind::HereDoc { content, quoted, delimiter, .. } => {
                    self.here_documents.push((delimiter.clone(), content.is_empty()));
                    inputs.extend(if *quoted {
                        vec![Word::new(content)]
                    } else {
                        self.texts(content, Context::HereDocument)
                    });
                    continue;
                }
                _ => continue,
            };
            if operator == "<<<" {
                inputs.extend(self.texts(target, Context::Single));
                continue;
            }
            for path in self.arguments([target]).concat() {
                let is_descriptor = operator.contains('&')
                    && path.text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
                if operator.contains('<') && !is_descriptor {
                    inputs.push(self.content_of(&path));
                    streams.reads.push(path.text.clone());
                }
                if operator.contains('>') && !is_descriptor {
                    streams.is_diverted |=
                        descriptor < 2 && !matches!(&*path.text, "/dev/stdout" | "/dev/fd/1");
                    streams.writes.push(Written {
                        path: path.text,
                        appends: operator.contains(">>") || operator == "<>",
                    });
                }
            }
        }
        if !inputs.is_empty() {
            // A redirection may be of another descriptor, which leaves the pipe in place.
            streams.input =
                Word::joined(inputs.iter().chain((*input != Word::default()).then_some(input)), "\n");
        }
        streams
    }

    /// Notes what a command's redirections write, and gives what is left of its output.
    fn divert(&mut self, streams: &Streams, output: Output) -> Output {
        for written in streams.writes.iter().filter(|written| written.path != "/dev/null") {
            self.write_file(&written.path, &Word::joined(&output, "\n"));
        }
        if streams.is_diverted { nothing() } else { output }
    }

    /// Earlier text is kept, since this write may be in a branch that is not taken.
    pub fn write_file(&mut self, path: &str, content: &Word) {
        if let Some(script) = self.file_readers.remove(path) {
            self.subshell(&script, content);
        }
        for folder in self.variables.texts(FOLDER) {
            if self.spend(content.text.len()) {
                let file = self.files.entry(resolve(&folder.text, path)).or_default();
                file.push(if file.text.is_empty() || file.text.ends_with('\n') { "" } else { "\n" }, &[]);
                file.push(&content.text, &content.sources);
            }
        }
    }

    /// What the script has put in a file.
    pub fn written_to(&mut self, path: &Word) -> Option<Word> {
        let folders = self.variables.texts(FOLDER);
        let content =
            folders.iter().find_map(|folder| self.files.get(&resolve(&folder.text, &path.text)))?.clone();
        self.spend(content.text.len()).then_some(content)
    }

    pub fn content_of(&mut self, path: &Word) -> Word {
        self.written_to(path).unwrap_or_else(|| Word::unknown(path.sources.clone()))
    }

    /// The path that `<(…)` stands for.
    pub fn file_holding(&mut self, content: Word) -> Word {
        let path = content.with_text(format!("/dev/fd/{}", 100 + self.files.len()));
        self.files.insert(path.text.clone(), content);
        path
    }

    /// The path that `>(…)` stands for.
    pub fn file_read_by(&mut self, script: &str) -> Word {
        let path = self.file_holding(Word::default());
        self.subshell(script, &Word::default());
        self.file_readers.insert(path.text.clone(), script.to_owned());
        path
    }

    /// None if no function has this name.
    fn call_function(
        &mut self,
        name: &str,
        arguments: &[Word],
        indices: &[usize],
        input: &Word,
    ) -> Option<Output> {
        let bodies = self.functions.get(name)?.clone();
        if self.active_functions.iter().any(|active| active == name) {
            indices.iter().for_each(|index| self.commands[*index].is_recursive = true);
            return None;
        }
        let before = self.variables.clone();
        self.active_functions.push(name.to_owned());
        self.assign(ARGUMENTS, vec![arguments.to_vec()]);
        let output = bodies.iter().flat_map(|body| self.node(body, input)).collect();
        self.active_functions.pop();
        self.variables.restore(ARGUMENTS, &before);
        // Its variables may have been local, or it may have returned early.
        self.merge(&before);
        Some(output)
    }
}

/// The name, what stands between it and the `=` (a subscript, or `+`), and the value.
pub fn assignment_in(word: &str) -> Option<(&str, &str, &str)> {
    let letters = word.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count();
    let (name, rest) = word.split_at(letters);
    let subscript_end = match rest.strip_prefix('[') {
        Some(after) => 2 + crate::quoting::closing_position(after, Some(b'['), b']')?,
        None => 0,
    };
    let (between, value) = rest.split_at(subscript_end + usize::from(rest[subscript_end..].starts_with('+')));
    let is_name = name.starts_with(|first: char| !first.is_ascii_digit());
    value.strip_prefix('=').filter(|_| is_name).map(|value| (name, between, value))
}

fn program_name(path: &str) -> String {
    let name = path.rsplit(['/', '\\']).next().unwrap_or_default().to_ascii_lowercase();
    name.strip_suffix(".exe").map_or_else(|| name.clone(), str::to_owned)
}

/// A pattern such as `test_*.sh` runs the project's own files. One such as `r?` hides a name.
fn is_computed(program: &str) -> bool {
    let is_bracketed = program.starts_with('[') && program.find(']') == Some(program.len() - 1);
    let has_wildcard =
        program.contains(['?', '*']) || program.contains('[') && program.contains(']') && !is_bracketed;
    let has_letters = program.contains(|c: char| c.is_ascii_alphabetic());
    let hides_name =
        has_wildcard && (has_letters || program.contains('?')) && !program.contains(['.', '_', '-', ' ']);
    hides_name || program.contains(UNKNOWN) && !program.contains('.')
}

/// A variable that the script did not set could name any program, unless by custom it names a known one.
fn is_from_outside(program: &str, arguments: &[Word]) -> bool {
    const CUSTOMARY: &str = "0 shell bash sudo editor visual pager browser cc cxx make python python3 pip node npm go cargo java \
        git docker kubectl";
    let Some(name) = program.strip_prefix('$') else { return false };
    let is_variable =
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_@*".contains(c));
    // PowerShell assigns with spaces.
    let is_assigned = arguments.first().is_some_and(|next| next.text == "=");
    is_variable && !is_assigned && !crate::is_among(name, CUSTOMARY)
}
