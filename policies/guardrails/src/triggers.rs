//! The calls in which a check could find something. The host allows all others by itself.

use crate::arguments::{GLOB_KEY_STARTS, Tools, key_words};
use crate::{databases, destructive, exposure, git, tool};
use callgate_sdk::{Condition, Decision, Setup, TextTest};

pub fn declare(setup: &mut Setup, looks_for_secrets: bool) {
    for words in [databases::TOOL_STARTS, destructive::TOOL_WORDS, git::TOOL_WORDS] {
        setup.trigger([tool_with(words)]);
    }
    setup.trigger([tool_with(exposure::TOOL_THINGS), tool_with(exposure::TOOL_VERBS)]);
    let glob_key = format!("(?s)^(?:{}).*(?i:patterns?)$", GLOB_KEY_STARTS.join("|"));
    setup.trigger([Condition::Key(format!("{}|{glob_key}", last_word_of(Tools::All)))]);
    setup.trigger([tool_with(tool::CODE_WORDS), Condition::Key(last_word_of(Tools::RunningCode))]);
    setup.trigger([tool_with(databases::QUERY_WORDS), Condition::Key(last_word_of(Tools::TakingQueries))]);
    for sign in callgate_presets::secrets().filter(|_| looks_for_secrets).map(|preset| preset.sign()) {
        setup.trigger([Condition::Text(TextTest { regex: sign.regex, within: sign.within })]);
    }
    setup.answer([], Decision::allow());
}

/// Its name has one of these words somewhere, in any letter case.
fn tool_with(words: &str) -> Condition {
    let either_case = |letter: char| format!("[{letter}{}]", letter.to_ascii_uppercase());
    let in_any_case: Vec<String> =
        words.split(' ').map(|word| word.chars().map(either_case).collect()).collect();
    Condition::tool(format!("*{{{}}}*", in_any_case.join(",")))
}

/// A regex of the keys that end in one of the words, or its plural, in snake, kebab or camel case.
fn last_word_of(tools: Tools) -> String {
    let ending = |word: &str| {
        let (first, rest) = word.split_at(1);
        format!("(?:{}|(?:^|[_-]){first})(?i-u:{rest})", first.to_ascii_uppercase())
    };
    format!("(?:{})[sS]?$", key_words(tools).map(ending).collect::<Vec<_>>().join("|"))
}
