//! The statements that destroy data in bulk.

use crate::condition::picks_every_row;
use crate::token::{Token, outside_parentheses};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WipeKind {
    /// Of a database, schema or keyspace.
    DropDatabase,
    DropTable,
    /// Of a column or partition.
    DropPart,
    Truncate,
    DeleteAll,
    UpdateAll,
}

#[derive(Debug, PartialEq)]
pub struct Wipe {
    pub kind: WipeKind,
    /// The names that it is aimed at, as in `public.orders, users`.
    pub target: String,
}

/// A verb counts wherever it stands, since T-SQL needs no semicolon and a `WITH` may change rows.
pub fn find(tokens: &[Token]) -> Vec<Wipe> {
    let explains = tokens.first().is_some_and(|first| first.is("explain"));
    if explains && !tokens.iter().any(|token| token.is_any("analyze analyse")) {
        return Vec::new();
    }
    let at_verb = |(at, verb): (usize, &Token)| {
        let before = at.checked_sub(1).map(|before| &tokens[before]);
        let is_named_only =
            before.is_some_and(|word| word.is_any("on for before after of or do key grant revoke . ,"));
        let Token::Word(verb) = verb else { return None };
        (!is_named_only || verb == "drop" || verb == "replace")
            .then(|| wipe(verb, before, &tokens[at + 1..], tokens))
            .flatten()
    };
    tokens.iter().enumerate().filter_map(at_verb).collect()
}

fn wipe(verb: &str, before: Option<&Token>, rest: &[Token], statement: &[Token]) -> Option<Wipe> {
    let next = rest.first()?;
    let is_merge_action = before.is_some_and(|word| word.is("then")) && statement[0].is_any("merge with");
    let altered =
        || statement.iter().position(|token| token.is("table")).filter(|_| statement[0].is("alter"));
    let (kind, names) = match verb {
        "drop" if next.is_any("database schema keyspace owned") => (WipeKind::DropDatabase, &rest[1..]),
        "drop" if next.is("table") => (WipeKind::DropTable, &rest[1..]),
        "drop"
            if !next.is_any(
                "constraint index key primary foreign default not check identity expression trigger",
            ) =>
        {
            (WipeKind::DropPart, &statement[altered()? + 1..])
        }
        "replace" if next.is("table") && before?.is("or") => (WipeKind::DropTable, &rest[1..]),
        "truncate" if next.name().is_some() && !next.is_any("on from as") => (WipeKind::Truncate, rest),
        "delete"
            if next.name().is_some() && !next.is_any("on set") && !is_merge_action && is_unfiltered(rest) =>
        {
            (WipeKind::DeleteAll, rest)
        }
        "update"
            if next.name().is_some()
                && !next.is_any("set on")
                && sets_columns(rest)
                && is_unfiltered(rest) =>
        {
            (WipeKind::UpdateAll, rest)
        }
        _ => return None,
    };
    Some(Wipe { kind, target: names_at(names) })
}

fn sets_columns(rest: &[Token]) -> bool {
    outside_parentheses(rest).take(64).any(|(_, token)| token.is("set"))
}

/// Whether a `DELETE` or `UPDATE` has no `WHERE` of its own, or one that picks every row.
fn is_unfiltered(rest: &[Token]) -> bool {
    let ends_statement = |token: &Token| token.is_any("select insert update delete drop truncate go");
    let mut own = outside_parentheses(rest).take_while(|(_, token)| !ends_statement(token));
    let Some((start, keyword)) = own.find(|(_, token)| token.is_any("where limit top")) else { return true };
    if !keyword.is("where") {
        return false;
    }
    let rest = &rest[start + 1..];
    let ends_condition =
        |token: &Token| ends_statement(token) || token.is_any("returning order limit option");
    let mut depth = 0_isize;
    let length = rest.iter().position(|token| {
        depth += isize::from(token.is("(")) - isize::from(token.is(")"));
        depth < 0 || depth == 0 && ends_condition(token)
    });
    picks_every_row(&rest[..length.unwrap_or(rest.len())])
}

/// The names at the start of some tokens, with the dots and commas between them.
fn names_at(tokens: &[Token]) -> String {
    // A dialect that has no such quotes still sees the name between them.
    let unquoted = tokens.iter().filter(|token| !token.is_any("[ ] `"));
    let mut rest =
        unquoted.skip_while(|token| token.is_any("from table only if exists by ignore")).peekable();
    let mut names = String::new();
    while let Some(name) = rest.next().and_then(Token::name) {
        names.push_str(name);
        match rest.next_if(|token| token.is_any(". ,")) {
            Some(joint) => names.push_str(if joint.is(".") { "." } else { ", " }),
            None => break,
        }
    }
    names
}
