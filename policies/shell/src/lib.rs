//! Follows shell text to the commands that it would run, without running any.
//!
//! It errs towards seeing too much: every branch is taken, and a variable has each value that any
//! branch gives it. What it cannot follow is named in [`Script::gap`], never dropped.

mod builtins;
mod code;
mod command;
mod expansion;
mod nesting;
pub mod network;
mod parameters;
mod quoting;
mod reader;
mod simple;
#[cfg(test)]
mod tests;
mod variables;
mod wrappers;

pub use command::{Code, Command, Language, Written, resolve};
pub use quoting::quote;

/// Stands for text that is known only when the script runs, such as a program's output.
pub const UNKNOWN: char = '⁇';

#[derive(Default)]
pub struct Script {
    /// In the order in which they would start. A command's sources come before it.
    pub commands: Vec<Command>,
    /// The most serious reason why the list may be incomplete.
    pub gap: Option<Gap>,
}

/// From the least serious to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    /// Some of the text is not Bash. Each piece of it between separators was read as a command.
    Syntax,
    /// The name of a program is worked out only when the script runs.
    ComputedProgram,
    /// The script nests too deeply, or expands to too much.
    Limit,
}

/// Reads a script that starts in `folder`, which is empty if that is not known.
pub fn read(text: &str, folder: &str) -> Script {
    let mut reader = reader::Reader::new(text.len(), folder);
    reader.script(text, &variables::Word::default());
    reader.finish()
}

/// Whether a word is in a list of words that are separated by spaces.
pub fn is_among(word: &str, list: &str) -> bool {
    list.split_ascii_whitespace().any(|known| known == word)
}
