//! What a tool does, told from its name and its approved definition. The caller chooses neither.

use crate::tampering::Protected;
use callgate_sdk::Call;
use callgate_shell::is_among;
use serde_json::Value;
use std::cell::OnceCell;

/// Known to write only the file that they name, for a tool that has no approved definition.
const LOCAL_WRITERS: &str =
    "Write Edit MultiEdit NotebookEdit write_file edit_file edit_block create_file append_file create_diff";
pub const CODE_WORDS: &str = "exec execute run eval evaluate shell bash terminal process repl";
const PATH_KEYS: &str = "path filepath file filename notebookpath relativepath";
const REMOTE_KEYS: &str = "repo repository owner bucket branch url host to channel projectid";

pub struct Tool<'a> {
    pub call: &'a Call<'a>,
    pub protected: Protected<'a>,
    /// Without its server, also where a client has joined the two, as in `mcp__files__read`.
    pub name: &'a str,
    words: OnceCell<Vec<String>>,
    only_writes: OnceCell<bool>,
}

impl<'a> Tool<'a> {
    pub fn new(call: &'a Call<'a>) -> Self {
        let own = call.tool.split_once('.').map_or(call.tool, |(_, own)| own);
        let name = if own.starts_with("mcp__") { own.rsplit("__").next().unwrap_or(own) } else { own };
        Self {
            call,
            protected: Protected::new(call),
            name,
            words: OnceCell::new(),
            only_writes: OnceCell::new(),
        }
    }

    /// Whether its name, in snake, kebab or camel case, has one of these words.
    pub fn has_word(&self, words: &str) -> bool {
        let is_same_word = |a: &u8, b: &u8| {
            a.is_ascii_alphabetic()
                && b.is_ascii_alphabetic()
                && (a.is_ascii_uppercase() || b.is_ascii_lowercase())
        };
        let split = || {
            let own =
                self.name.as_bytes().chunk_by(is_same_word).filter(|word| word[0].is_ascii_alphabetic());
            own.map(|word| String::from_utf8_lossy(word).to_ascii_lowercase()).collect()
        };
        self.words.get_or_init(split).iter().any(|word| is_among(word, words))
    }

    pub fn runs_code(&self) -> bool {
        self.has_word(CODE_WORDS)
    }

    pub fn changes_files(&self) -> bool {
        self.has_word("write edit editor patch append save create update replace insert move rename copy put delete remove")
    }

    pub fn only_reads(&self) -> bool {
        self.has_word("read get view grep search glob find list ls tree info stat head tail")
            && !self.changes_files()
            && !self.runs_code()
    }

    /// Whether it gives files' names and nothing of what is in them.
    pub fn only_lists(&self) -> bool {
        self.only_reads() && self.has_word("glob list ls tree info stat")
    }

    /// Whether it only puts its text into a file on this machine.
    pub fn only_writes_local_files(&self) -> bool {
        *self.only_writes.get_or_init(|| {
            let is_named_so = self.has_word("write edit patch append save")
                || self.has_word("create update replace") && self.has_word("file diff");
            is_named_so
                && self.call.definition().map_or_else(
                    || is_among(self.name, LOCAL_WRITERS),
                    |definition| declares_only_a_path(&definition),
                )
        })
    }
}

/// A schema that requires a path, and has nothing that names a place elsewhere.
fn declares_only_a_path(definition: &str) -> bool {
    let definition: Value = serde_json::from_str(definition).unwrap_or_default();
    let schema = &definition["inputSchema"];
    let plain = |key: &str| key.replace(['_', '-'], "").to_ascii_lowercase();
    let mut required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let mut declared = schema["properties"].as_object().into_iter().flatten().map(|(key, _)| key);
    required.any(|key| is_among(&plain(key), PATH_KEYS))
        && !declared.any(|key| is_among(&plain(key), REMOTE_KEYS))
}
