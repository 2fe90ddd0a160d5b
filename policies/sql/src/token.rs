//! The few kinds of token that matter once quotes and comments have been read.

use crate::dialect::Lexicon;
use sqlparser::tokenizer::{Token as Raw, Tokenizer};
use std::fmt;

#[derive(Clone, PartialEq)]
pub enum Token {
    /// A keyword or a bare name, in lower case.
    Word(String),
    /// A name in quotes, which is never a keyword.
    Name(String),
    Text(String),
    Number(String),
    Symbol(String),
}

/// The tokens up to any fault, and whether there was none.
pub fn read(text: &str, dialect: Lexicon) -> (Vec<Token>, bool) {
    let mut raw = Vec::new();
    let is_whole = Tokenizer::new(&dialect, text).tokenize_with_location_into_buf(&mut raw).is_ok();
    let convert = |token: Raw| {
        Some(match token {
            Raw::Whitespace(_) | Raw::EOF => return None,
            Raw::Word(word) if word.quote_style.is_some() => Token::Name(word.value.to_lowercase()),
            Raw::Word(word) => Token::Word(word.value.to_lowercase()),
            // MySQL takes it for a string, or for a name if it is set to.
            Raw::DoubleQuotedString(name) => Token::Name(name.to_lowercase()),
            Raw::Number(digits, _) => Token::Number(digits),
            Raw::DollarQuotedString(quoted) => Token::Text(quoted.value),
            Raw::SingleQuotedString(text)
            | Raw::NationalStringLiteral(text)
            | Raw::EscapedStringLiteral(text)
            | Raw::UnicodeStringLiteral(text)
            | Raw::SingleQuotedByteStringLiteral(text)
            | Raw::HexStringLiteral(text) => Token::Text(text),
            other => Token::Symbol(other.to_string()),
        })
    };
    (raw.into_iter().filter_map(|spanned| convert(spanned.token)).collect(), is_whole)
}

impl Token {
    /// Whether it is this keyword or symbol.
    pub fn is(&self, wanted: &str) -> bool {
        matches!(self, Self::Word(own) | Self::Symbol(own) if own == wanted)
    }

    /// The same for a list that is separated by spaces.
    pub fn is_any(&self, list: &str) -> bool {
        matches!(self, Self::Word(own) | Self::Symbol(own) if list.split(' ').any(|wanted| own == wanted))
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn name(&self) -> Option<&str> {
        if let Self::Word(name) | Self::Name(name) = self { Some(name) } else { None }
    }
}

impl fmt::Display for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let unspaced = |text: &str| text.replace(char::is_whitespace, "%20");
        match self {
            Self::Word(text) | Self::Number(text) | Self::Symbol(text) => formatter.write_str(text),
            Self::Name(name) => write!(formatter, "\"{}\"", unspaced(name)),
            Self::Text(text) => write!(formatter, "'{}'", unspaced(text)),
        }
    }
}

/// The tokens outside parentheses, with their places, up to a `)` that closes none of them.
pub fn outside_parentheses(tokens: &[Token]) -> impl Iterator<Item = (usize, &Token)> {
    let mut depth = 0_isize;
    let with_depth = tokens.iter().enumerate().map(move |(at, token)| {
        let before = depth;
        depth += isize::from(token.is("(")) - isize::from(token.is(")"));
        (before.min(depth), before.max(depth), at, token)
    });
    let inside_own = with_depth.take_while(|(least, ..)| *least >= 0);
    inside_own.filter(|(_, most, ..)| *most == 0).map(|(.., at, token)| (at, token))
}
