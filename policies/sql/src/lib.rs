//! Splits SQL into statements, and says what they destroy.
//!
//! Dialects differ on where a string or a comment ends, and the database is not known here. So the
//! text is read as each would read it, and a statement that any of them sees counts.

mod condition;
mod dialect;
#[cfg(test)]
mod tests;
mod token;
mod wipe;

use dialect::Lexicon;
use std::fmt;
use token::Token;
pub use wipe::{Wipe, WipeKind};

/// Of code in strings within each other, as `DO` and `EXECUTE` take it.
const MOST_NESTING: usize = 3;

/// In a statement with one of these words, a string may be code.
const RUNS_TEXT: &str = "do exec execute prepare sp_executesql dblink dblink_exec function procedure";

#[derive(Default)]
pub struct Batch {
    pub statements: Vec<Statement>,
    /// No dialect could read it to its end. The statements are those before the fault.
    pub is_unreadable: bool,
}

#[derive(PartialEq)]
pub struct Statement(Vec<Token>);

pub fn read(text: &str) -> Batch {
    let mut batch = Batch::default();
    batch.is_unreadable = !batch.add(text, 0);
    batch
}

impl Batch {
    /// Says whether some dialect read all of the text.
    fn add(&mut self, text: &str, depth: usize) -> bool {
        let dialects = [Lexicon::PostgreSql, Lexicon::MySql, Lexicon::SqlServer];
        let may_differ =
            text.contains(['\\', '#', '$', '[', '`', '"']) || text.contains("--") || text.contains("/*");
        let (mut readings, mut is_read): (Vec<Vec<Token>>, bool) = (Vec::new(), false);
        for dialect in &dialects[..if may_differ { dialects.len() } else { 1 }] {
            let (tokens, is_whole) = token::read(text, *dialect);
            is_read |= is_whole;
            if !readings.contains(&tokens) {
                readings.push(tokens);
            }
        }
        for tokens in readings.iter().flat_map(|tokens| tokens.split(|token| token.is(";"))) {
            let runs_text = tokens.iter().any(|token| token.is_any(RUNS_TEXT));
            for code in tokens.iter().filter_map(Token::text).filter(|_| runs_text) {
                if depth == MOST_NESTING {
                    return false;
                }
                self.add(code, depth + 1);
            }
            self.statements.extend((!tokens.is_empty()).then(|| Statement(tokens.to_vec())));
        }
        is_read
    }
}

impl Statement {
    /// What it destroys in bulk, in its subqueries and blocks too.
    pub fn wipes(&self) -> Vec<Wipe> {
        wipe::find(&self.0)
    }
}

/// One line for patterns to match: names in lower case, no comments, and one space between tokens.
/// White space within quotes is written `%20`.
impl fmt::Display for Statement {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut separator = "";
        self.0
            .iter()
            .try_for_each(|token| write!(formatter, "{}{token}", std::mem::replace(&mut separator, " ")))
    }
}
