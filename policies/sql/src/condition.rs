//! Tells a condition that picks rows from one that only looks as if it did.

use crate::token::{Token, outside_parentheses};

const MOST_DEPTH: usize = 32;

/// Whether no row can fail the condition, as far as its text shows.
pub fn picks_every_row(condition: &[Token]) -> bool {
    holds_always(condition, 0)
}

fn holds_always(condition: &[Token], depth: usize) -> bool {
    if depth == MOST_DEPTH {
        return true;
    }
    let (alternatives, requirements) = (split_at(condition, "or"), split_at(condition, "and"));
    let has_range = outside_parentheses(condition).any(|(_, token)| token.is("between"));
    match condition {
        _ if alternatives.len() > 1 => alternatives.iter().any(|part| holds_always(part, depth + 1)),
        _ if requirements.len() > 1 && !has_range => {
            requirements.iter().all(|part| holds_always(part, depth + 1))
        }
        [open, inner @ .., _] if open.is("(") && outside_parentheses(condition).next().is_none() => {
            holds_always(inner, depth + 1)
        }
        _ => is_true_of_all(condition),
    }
}

fn split_at<'a>(tokens: &'a [Token], keyword: &str) -> Vec<&'a [Token]> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for (at, _) in outside_parentheses(tokens).filter(|(_, token)| token.is(keyword)) {
        parts.push(&tokens[start..at]);
        start = at + 1;
    }
    parts.push(&tokens[start..]);
    parts
}

fn is_true_of_all(test: &[Token]) -> bool {
    let is_zero = |token: &Token| matches!(token, Token::Number(digits) if digits == "0");
    let is_key = |token: &Token| token.name() == Some("id");
    let (left, right) = test.split_at(test.len() / 2);
    match test {
        [only] if only.is_any("false null") || is_zero(only) => false,
        [_, ..] if right[0].is_any("= == <=> <= >= like is") && *left == right[1..] => true,
        [_, equals, _] if equals.is("=") && !names_a_column(test) => false,
        [.., like, Token::Text(pattern)]
            if like.is_any("like ilike") && !test.iter().any(|token| token.is("not")) =>
        {
            !pattern.is_empty() && pattern.chars().all(|character| character == '%') || !names_a_column(test)
        }
        [.., key, is, not, null] if is_key(key) && is.is("is") && not.is("not") && null.is("null") => true,
        [.., key, above, bound] if is_key(key) && above.is_any("> >= <> !=") && is_zero(bound) => true,
        _ => !names_a_column(test),
    }
}

fn names_a_column(test: &[Token]) -> bool {
    const KEYWORDS: &str =
        "true false null not is in like between and or exists select case when then else end";
    let is_called = |at: usize| test.get(at + 1).is_some_and(|next| next.is("("));
    test.iter().enumerate().any(|(at, token)| match token {
        Token::Word(_) => !token.is_any(KEYWORDS) && !is_called(at),
        Token::Name(_) => true,

        Token::Text(_) | Token::Number(_) | Token::Symbol(_) => false,
    })
}
