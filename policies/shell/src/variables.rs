//! What the shell's variables may hold at one point of a script.

use crate::UNKNOWN;
use std::collections::BTreeMap;
use std::rc::Rc;

const MOST_VALUES: usize = 32;
pub const FOLDER: &str = "PWD";
pub const EARLIER_FOLDER: &str = "OLDPWD";
pub const ARGUMENTS: &str = "@";

/// Text, and the commands whose output went into it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Word {
    pub text: String,
    pub sources: Vec<usize>,
}

/// An array's elements. Any other variable has one.
pub type Value = Vec<Word>;

/// Cheap to copy, since each branch starts from a copy.
#[derive(Clone, Default)]
pub struct Variables(Rc<BTreeMap<String, Rc<[Value]>>>);

impl Word {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), sources: Vec::new() }
    }

    pub fn unknown(sources: Vec<usize>) -> Self {
        Self { text: UNKNOWN.into(), sources }
    }

    pub fn push(&mut self, text: &str, sources: &[usize]) {
        self.text.push_str(text);
        if !sources.is_empty() {
            self.sources.extend(sources);
            self.sources.sort_unstable();
            self.sources.dedup();
        }
    }

    pub fn joined<'a>(words: impl IntoIterator<Item = &'a Self>, separator: &str) -> Self {
        let mut joined = Self::default();
        for (index, word) in words.into_iter().enumerate() {
            joined.text.push_str(if index == 0 { "" } else { separator });
            joined.push(&word.text, &word.sources);
        }
        joined
    }

    /// Other text from the same sources.
    pub fn with_text(&self, text: impl Into<String>) -> Self {
        Self { text: text.into(), sources: self.sources.clone() }
    }
}

impl Variables {
    /// Each value that a variable may have. None if the script has not set it.
    pub fn get(&self, name: &str) -> Option<Rc<[Value]>> {
        let inherited = || match name {
            "HOME" => Some("~"),
            "IFS" => Some(" \t\n"),
            FOLDER => Some("."),
            _ => None,
        };
        self.0.get(name).cloned().or_else(|| inherited().map(|text| Rc::from([vec![Word::new(text)]])))
    }

    /// The same as text, with `$NAME` for a variable that the script has not set.
    pub fn texts(&self, name: &str) -> Vec<Word> {
        match self.get(name) {
            Some(values) => values.iter().map(|value| value.first().cloned().unwrap_or_default()).collect(),
            None => vec![Word::new(format!("${name}"))],
        }
    }

    /// False if it has too many values to keep.
    #[must_use]
    pub fn set(&mut self, name: &str, mut values: Vec<Value>) -> bool {
        if values.len() > MOST_VALUES {
            values = without_parts_of_others(values);
        }
        let fits = values.len() <= MOST_VALUES;
        values.truncate(MOST_VALUES);
        Rc::make_mut(&mut self.0).insert(name.to_owned(), values.into());
        fits
    }

    /// Gives one variable what it had in an earlier state.
    pub fn restore(&mut self, name: &str, earlier: &Self) {
        match earlier.0.get(name) {
            Some(values) => Rc::make_mut(&mut self.0).insert(name.to_owned(), Rc::clone(values)),
            None => Rc::make_mut(&mut self.0).remove(name),
        };
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }

    /// Adds what another way through the script would have left. False if that is too much.
    #[must_use]
    pub fn merge(&mut self, other: &Self) -> bool {
        if self.is_same(other) {
            return true;
        }
        let own = self.clone();
        let is_shared =
            |name: &&String| own.0.get(*name).zip(other.0.get(*name)).is_some_and(|(a, b)| Rc::ptr_eq(a, b));
        let only_theirs = other.0.keys().filter(|name| !own.0.contains_key(*name));
        let mut fits = true;
        for name in own.0.keys().chain(only_theirs).filter(|name| !is_shared(name)) {
            let values_in =
                |state: &Self| state.get(name).map_or_else(|| vec![state.texts(name)], |all| all.to_vec());
            let mut values = values_in(other);
            for value in values_in(&own) {
                if !values.contains(&value) {
                    values.push(value);
                }
            }
            fits &= self.set(name, values);
        }
        fits
    }
}

/// Options that are appended under several conditions double the values each time. The fullest says it all.
fn without_parts_of_others(values: Vec<Value>) -> Vec<Value> {
    fn words(value: &Value) -> impl Iterator<Item = &str> {
        value.iter().flat_map(|word| word.text.split_whitespace())
    }
    let is_part_of = |part: &Value, whole: &Value| {
        let mut rest = words(whole);
        words(part).count() < words(whole).count() && words(part).all(|word| rest.any(|other| other == word))
    };
    values.iter().filter(|value| !values.iter().any(|other| is_part_of(value, other))).cloned().collect()
}
