//! One program with its arguments, as the shell would start it.

use crate::is_among;
use std::fmt;

#[derive(Clone, Debug, Default)]
pub struct Command {
    /// In lower case, without its folder or `.exe`. Empty for a bare redirection.
    pub program: String,
    /// With quotes removed. The home folder is `~`, and a variable that was not set stays `$NAME`.
    /// A wrapper such as `sudo` has only its own, and what it runs is the next command.
    pub arguments: Vec<String>,
    /// Where `cd` has led. Empty, or relative, for the folder in which the script started.
    pub folder: String,
    /// The files that are redirected to its input, and from its output.
    pub reads: Vec<String>,
    pub writes: Vec<Written>,
    /// Its standard input, as far as the script spells it out.
    pub input: String,
    /// The commands, by index, whose output reaches its input.
    pub piped_from: Vec<usize>,
    /// Those whose output is part of its arguments.
    pub substituted: Vec<usize>,
    /// What it interprets or executes, if it is a shell, an interpreter or a script.
    pub code: Option<Code>,
    /// It stands in a `$(…)`, so its output is not shown.
    pub is_captured: bool,
    /// It is a call of the function in whose body it stands.
    pub is_recursive: bool,
}

#[derive(Clone, Debug)]
pub struct Written {
    pub path: String,
    pub appends: bool,
}

#[derive(Clone, Debug)]
pub struct Code {
    pub language: Language,
    /// Empty for a file that the script did not write.
    pub text: String,
    pub file: Option<String>,
    /// The commands whose output it is.
    pub sources: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Language {
    /// Its commands are in the same script.
    Shell,
    Other,
}

impl Command {
    /// Whether one of these words, separated by spaces, is an argument, alone or as `--word=value`.
    pub fn has(&self, words: &str) -> bool {
        self.arguments.iter().any(|argument| {
            let is_long_option = argument.starts_with("--");
            let name =
                argument.split_once('=').filter(|_| is_long_option).map_or(&**argument, |(name, _)| name);
            words.split_ascii_whitespace().any(|word| word.eq_ignore_ascii_case(name))
        })
    }

    /// Whether a short option is given, alone or in a cluster such as `-rf`.
    pub fn has_flag(&self, letter: char) -> bool {
        let options = self.arguments.iter().take_while(|word| *word != "--");
        options.filter_map(|word| word.strip_prefix('-')).any(|cluster| {
            !cluster.starts_with('-')
                && cluster.chars().take_while(char::is_ascii_alphanumeric).any(|c| c == letter)
        })
    }

    /// The values of these options, as in `-o value`, `-ovalue` and `--option=value`.
    pub fn values_of<'a>(&'a self, options: &'a str) -> impl Iterator<Item = &'a str> {
        self.arguments.iter().enumerate().filter_map(move |(index, word)| {
            let next = || self.arguments.get(index + 1).map(String::as_str);
            let is_short = word.starts_with('-') && !word.starts_with("--") && word.is_ascii();
            match word.split_once('=') {
                _ if is_among(word, options) => next(),
                Some((name, value)) if is_among(name, options) => Some(value),
                _ if is_short && word.len() > 2 && is_among(&word[..2], options) => Some(&word[2..]),
                _ if is_short
                    && word.len() > 2
                    && is_among(&format!("-{}", &word[word.len() - 1..]), options) =>
                {
                    next()
                }
                _ => None,
            }
        })
    }

    /// The arguments that are not options. An option's separate value is among them.
    pub fn operands(&self) -> impl DoubleEndedIterator<Item = &str> + Clone {
        self.arguments.iter().map(String::as_str).filter(|word| !word.starts_with('-'))
    }

    /// The operands, without the values of the options that are named.
    pub fn operands_without(&self, valued: &str) -> Vec<&str> {
        let (mut operands, mut words) = (Vec::new(), self.arguments.iter());
        while let Some(word) = words.next() {
            if is_among(word, valued) {
                words.next();
            } else if !word.starts_with('-') {
                operands.push(word.as_str());
            }
        }
        operands
    }

    /// A path as seen from where the script started.
    pub fn resolve(&self, path: &str) -> String {
        resolve(&self.folder, path)
    }
}

/// Joins a folder and a path, and takes out each `.` and each `..` that has a folder before it.
pub fn resolve(folder: &str, path: &str) -> String {
    let is_rooted =
        path.starts_with(['/', '~', '$', '%']) || path.get(1..2) == Some(":") || path.contains("://");
    let base = if is_rooted { "" } else { folder };
    let is_absolute = if base.is_empty() { path } else { base }.starts_with('/');
    if path.contains("://") {
        return path.to_owned();
    }
    let mut parts: Vec<&str> = Vec::new();
    for part in base.split('/').chain(path.split('/')) {
        match (part, parts.last()) {
            ("" | ".", _) => {}
            ("..", None) if is_absolute => {}
            ("..", Some(last)) if !matches!(*last, ".." | "~") => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    let joined = parts.join("/");
    match is_absolute {
        true => format!("/{joined}"),
        false if joined.is_empty() => ".".to_owned(),
        false => joined,
    }
}

/// One line for patterns to match. White space within a word is written `%20`, so each space ends a word.
impl fmt::Display for Command {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let unspaced = |word: &str| word.replace(char::is_whitespace, "%20");
        formatter.write_str(&unspaced(&self.program))?;
        for argument in &self.arguments {
            write!(formatter, " {}", unspaced(argument))?;
        }
        for path in &self.reads {
            write!(formatter, " < {}", unspaced(&self.resolve(path)))?;
        }
        self.writes
            .iter()
            .try_for_each(|written| write!(formatter, " > {}", unspaced(&self.resolve(&written.path))))
    }
}
