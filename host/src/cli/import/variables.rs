//! Fills in an entry's variables as its own client would. Each client has its own syntax.
//!
//! An error is why the entry stays direct: a value is carried over rightly, or not at all.

use super::client_file::{ClientKind, Entry};
use crate::base::config::PROJECT;

#[derive(Debug, thiserror::Error)]
pub enum StaysDirect {
    #[error("{0}")]
    ClientOnly(&'static str),
    #[error("it goes through Callgate already")]
    Imported,
    #[error("it signs in with OAuth in the client")]
    SignsIn,
    #[error("it is disabled")]
    Disabled,
    #[error("it has neither a command nor a URL")]
    NoTarget,
    #[error("its transport is neither HTTP nor stdio")]
    OtherTransport,
    #[error("its command is a path within each project, which any project could supply")]
    CommandInProject,
    #[error("a value has a `$` that the client would expand again")]
    ExpandedTwice,
    #[error("a value has a variable without braces, which only some clients fill in; write it as ${{NAME}}")]
    BareVariable,
    #[error("it needs the variable {0}, which is not set here")]
    UnsetVariable(String),
    #[error("the client asks for ${{{0}}} and keeps the answer itself")]
    AskedByClient(String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    /// The command, an argument, the folder or the URL.
    Plain,
    /// A value of `env` or `headers`.
    InTable,
}

pub fn expand(text: &str, field: Field, client: ClientKind, entry: &Entry) -> Result<String, StaysDirect> {
    match client {
        ClientKind::Codex | ClientKind::ClaudeDesktop => Ok(text.to_owned()),
        ClientKind::Gemini => {
            let expanded = expand_as_shell(text, entry)?;
            // Gemini CLI expands these a second time, by other rules.
            let is_ambiguous = field == Field::InTable && expanded.contains('$');
            (!is_ambiguous).then_some(expanded).ok_or(StaysDirect::ExpandedTwice)
        }
        ClientKind::VsCode if field == Field::Plain && text.starts_with("~/") => {
            Ok(variable_value("HOME")? + &expand_braces(&text[1..], client, entry)?)
        }
        // Any file of an unknown client is read as Claude Code's, and some of those do expand this.
        ClientKind::ClaudeCode | ClientKind::Cursor | ClientKind::VsCode
            if field == Field::InTable && has_bare_variable(text) =>
        {
            Err(StaysDirect::BareVariable)
        }
        ClientKind::ClaudeCode | ClientKind::Cursor | ClientKind::VsCode => {
            expand_braces(text, client, entry)
        }
    }
}

pub fn variable_value(name: &str) -> Result<String, StaysDirect> {
    std::env::var(name).map_err(|_| StaysDirect::UnsetVariable(name.to_owned()))
}

/// Such as `$TOKEN` or `Bearer $TOKEN`, but not a password with a `$` in it.
fn has_bare_variable(text: &str) -> bool {
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_uppercase())
            && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
    };
    text.split([' ', ':', '/']).filter_map(|word| word.strip_prefix('$')).any(is_name)
}

/// `${NAME}` and `${NAME:-default}`, and the editors' own variables.
fn expand_braces(mut rest: &str, client: ClientKind, entry: &Entry) -> Result<String, StaysDirect> {
    let mut text = String::new();
    while let Some((before, (name, after))) =
        rest.split_once("${").and_then(|(before, after)| Some((before, after.split_once('}')?)))
    {
        text += before;
        text += &match (name, &entry.folder) {
            ("workspaceFolder", _) => project_of(entry),
            ("workspaceFolderBasename", Some(folder)) => {
                folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
            }
            ("userHome", _) => variable_value("HOME")?,
            ("pathSeparator" | "/", _) => "/".to_owned(),
            _ if name.starts_with("input:") => {
                return Err(StaysDirect::AskedByClient(name.to_owned()));
            }
            _ => value_or_default(name.trim_start_matches("env:"), client, entry)?,
        };
        rest = after;
    }
    Ok(text + rest)
}

/// `$NAME` as well.
fn expand_as_shell(mut rest: &str, entry: &Entry) -> Result<String, StaysDirect> {
    let mut text = String::new();
    while let Some((before, after)) = rest.split_once('$') {
        text += before;
        let bare = after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(after.len());
        let (name, after) =
            after.strip_prefix('{').and_then(|braced| braced.split_once('}')).unwrap_or(after.split_at(bare));
        text += &if name.is_empty() {
            "$".to_owned()
        } else {
            value_or_default(name, ClientKind::Gemini, entry)?
        };
        rest = after;
    }
    Ok(text + rest)
}

fn value_or_default(reference: &str, client: ClientKind, entry: &Entry) -> Result<String, StaysDirect> {
    let (name, default) =
        reference.split_once(":-").map_or((reference, None), |(name, default)| (name, Some(default)));
    if ["CLAUDE_PROJECT_DIR", "PWD", "workspaceFolder"].contains(&name) {
        return Ok(project_of(entry));
    }
    match (variable_value(name), default) {
        (Ok(value), Some(default)) if value.is_empty() && client == ClientKind::Gemini => {
            Ok(default.to_owned())
        }
        (Err(_), Some(default)) => Ok(default.to_owned()),
        (value, _) => value,
    }
}

fn project_of(entry: &Entry) -> String {
    entry.folder.as_ref().map_or(PROJECT.to_owned(), |folder| folder.display().to_string())
}
