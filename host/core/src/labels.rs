//! What a tool does with data, told from its name, its schema and its annotations.

mod infer;
#[cfg(test)]
mod tests;
mod vocabulary;

use crate::globs::Globs;
pub use infer::{infer, infer_together};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Label {
    /// It returns the user's data.
    Private,
    /// It returns what outsiders wrote.
    Untrusted,
    /// It sends to a destination that its arguments choose.
    Outbound,
    Writes,
}

/// A bit for each label, in their order. Events store it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Labels(u8);

/// Whose words a tool's results are.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Voice {
    /// An operator says that none is an outsider's.
    Own,
    /// Records of people, whose addresses are meant to be used. Anybody may have written a note in one.
    Directory,
    /// Other records. Anybody may have written a note or a sentence in one.
    #[default]
    Records,
    /// Outsiders' text in the server's own structure.
    Outsiders,
    /// A page, a file or a program's output. Even its structure is an outsider's.
    Verbatim,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Profile {
    pub labels: Labels,
    pub voice: Voice,
}

#[derive(Clone, Debug, Default)]
pub struct Labelled {
    pub profile: Profile,
    pub reasons: BTreeMap<Label, String>,
}

/// An operator's last word: the labels of the tools that match each glob. The longest glob that matches counts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct LabelTable(Vec<(String, Globs, Labels)>);

pub type Written = BTreeMap<String, BTreeSet<Label>>;

impl Label {
    pub const ALL: [Self; 4] = [Self::Private, Self::Untrusted, Self::Outbound, Self::Writes];

    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Labels {
    pub fn has(self, label: Label) -> bool {
        self.0 >> label as u8 & 1 == 1
    }

    pub fn iter(self) -> impl Iterator<Item = Label> {
        Label::ALL.into_iter().filter(move |label| self.has(*label))
    }
}

impl FromIterator<Label> for Labels {
    fn from_iter<T: IntoIterator<Item = Label>>(labels: T) -> Self {
        Self(labels.into_iter().fold(0, |bits, label| bits | 1 << label as u8))
    }
}

impl Labelled {
    /// For a prompt, a resource, or what a server says unasked.
    pub fn of_server_text(is_private: bool) -> Self {
        let mut reasons = BTreeMap::from([(Label::Untrusted, "a server chooses its text".to_owned())]);
        reasons.extend(is_private.then(|| (Label::Private, "it reads a resource".to_owned())));
        Self::new(reasons, Voice::Verbatim)
    }

    fn new(reasons: BTreeMap<Label, String>, voice: Voice) -> Self {
        Self { profile: Profile { labels: reasons.keys().copied().collect(), voice }, reasons }
    }
}

impl LabelTable {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn profile(&self, tool: &str, inferred: Profile) -> Profile {
        let Some(&(_, _, labels)) = self.entry(tool) else { return inferred };
        let voice = match (labels.has(Label::Untrusted), inferred.voice) {
            (false, _) => Voice::Own,
            (true, Voice::Verbatim) => Voice::Verbatim,
            (true, _) => Voice::Outsiders,
        };
        Profile { labels, voice }
    }

    pub fn reasons(&self, tool: &str, inferred: &Labelled) -> BTreeMap<Label, String> {
        match self.entry(tool) {
            Some((glob, _, labels)) => {
                labels.iter().map(|label| (label, format!("the config says so of `{glob}`"))).collect()
            }
            None => inferred.reasons.clone(),
        }
    }

    fn entry(&self, tool: &str) -> Option<&(String, Globs, Labels)> {
        let matching = self.0.iter().filter(|(_, globs, _)| globs.matches(tool));
        matching.max_by_key(|(glob, ..)| (glob == tool, glob.len()))
    }
}

impl TryFrom<Written> for LabelTable {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let entry = |(glob, labels): (String, BTreeSet<Label>)| {
            let globs = Globs::try_from(vec![glob.clone()]).map_err(|error| error.to_string())?;
            Ok((glob, globs, labels.into_iter().collect()))
        };
        written.into_iter().map(entry).collect::<Result<_, _>>().map(Self)
    }
}

impl From<LabelTable> for Written {
    fn from(table: LabelTable) -> Self {
        table.0.into_iter().map(|(glob, _, labels)| (glob, labels.iter().collect())).collect()
    }
}
