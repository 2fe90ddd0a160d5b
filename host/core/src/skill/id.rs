//! Which record a name means. A server, one of its tools and a named skill never share one.

use crate::text::is_invisible;
use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SkillId {
    Server(String),
    /// A tool that a server added after its first approval, by its canonical name.
    Tool(String),
    /// One that was registered, found in a folder, or named by a call.
    Named(String),
}

impl SkillId {
    pub fn server(name: &str) -> Self {
        Self::Server(name.to_owned())
    }

    pub fn named(name: &str) -> Self {
        Self::Named(name.to_owned())
    }

    /// Reads what [`key`](Self::key) writes.
    pub fn from_key(key: &str) -> Option<Self> {
        let (kind, name) = key.split_once(':')?;
        match kind {
            "server" => Some(Self::Server(name.to_owned())),
            "tool" => Some(Self::Tool(name.to_owned())),
            "skill" => Some(Self::Named(name.to_owned())),
            _ => None,
        }
    }

    /// What a person may mean by this text, the likeliest first.
    pub fn meanings(text: &str) -> impl Iterator<Item = Self> {
        let bare = [Self::Server, Self::Tool, Self::Named].map(|kind| kind(text.to_owned()));
        Self::from_key(text).into_iter().chain(bare)
    }

    /// Tells it from every other, as in `server:notes`.
    pub fn key(&self) -> String {
        match self {
            Self::Server(name) => format!("server:{name}"),
            Self::Tool(name) => format!("tool:{name}"),
            Self::Named(name) => format!("skill:{name}"),
        }
    }

    /// The name that policies see.
    pub fn name(&self) -> &str {
        let (Self::Server(name) | Self::Tool(name) | Self::Named(name)) = self;
        name
    }
}

/// In words, as in `server notes`.
impl fmt::Display for SkillId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.key().replacen(':', " ", 1))
    }
}

pub const NAME_BYTES: usize = 128;

#[derive(Debug, thiserror::Error)]
#[error("a skill's name is 1 to {NAME_BYTES} bytes of visible text that starts with no `-` or `.`")]
pub struct BadSkillName;

pub fn check_skill_name(name: &str) -> Result<(), BadSkillName> {
    let is_valid = (1..=NAME_BYTES).contains(&name.len())
        && !name.contains(|c: char| c.is_control() || is_invisible(c))
        && !name.starts_with(['-', '.']);
    is_valid.then_some(()).ok_or(BadSkillName)
}
