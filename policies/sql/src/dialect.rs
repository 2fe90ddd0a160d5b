//! Each dialect's rules for tokens, and no more. Used whole, a dialect brings 1.5 MB of grammar into a guest.

use sqlparser::dialect::{Dialect, MsSqlDialect, MySqlDialect, PostgreSqlDialect};
use std::any::TypeId;

#[derive(Clone, Copy, Debug)]
pub enum Lexicon {
    PostgreSql,
    MySql,
    SqlServer,
}

macro_rules! as_in_the_dialect {
    ($($method:ident($($argument:ident)?) -> $answer:ty),* $(,)?) => { $(
        fn $method(&self $(, $argument: char)?) -> $answer {
            match self {
                Self::PostgreSql => PostgreSqlDialect {}.$method($($argument)?),
                Self::MySql => MySqlDialect {}.$method($($argument)?),
                Self::SqlServer => MsSqlDialect {}.$method($($argument)?),
            }
        }
    )* };
}

/// What follows `COPY ... FROM STDIN;` is read as statements, which is what a server does with it.
impl Dialect for Lexicon {
    as_in_the_dialect! {
        dialect() -> TypeId,
        ignores_wildcard_escapes() -> bool,
        is_custom_operator_part(character) -> bool,
        is_delimited_identifier_start(character) -> bool,
        is_identifier_part(character) -> bool,
        is_identifier_start(character) -> bool,
        requires_hash_comment_space() -> bool,
        requires_single_line_comment_whitespace() -> bool,
        supports_dollar_as_money_prefix() -> bool,
        supports_dollar_placeholder() -> bool,
        supports_geometric_types() -> bool,
        supports_hash_comment() -> bool,
        supports_multiline_comment_hints() -> bool,
        supports_national_string_literal() -> bool,
        supports_nested_comments() -> bool,
        supports_non_decimal_integer_literals() -> bool,
        supports_numeric_literal_underscores() -> bool,
        supports_numeric_prefix() -> bool,
        supports_string_escape_constant() -> bool,
        supports_string_literal_backslash_escape() -> bool,
        supports_unicode_string_literal() -> bool,
        supports_unterminated_block_comments() -> bool,
    }
}
