//! Globs over names. The common shapes are matched without a regex.

use regex_automata::{meta::Regex, util::syntax};

pub struct Glob {
    source: String,
    /// The length of the text before the first special character.
    literal: usize,
    shape: Shape,
}

enum Shape {
    Exact,
    Prefix,
    /// One `*`, and nothing else special.
    Around,
    General(Regex),
}

const SPECIAL: [char; 5] = ['*', '?', '[', '{', '\\'];

impl Default for Glob {
    fn default() -> Self {
        Self { source: "*".to_owned(), literal: 0, shape: Shape::Prefix }
    }
}

impl Glob {
    pub fn new(source: &str) -> Result<Self, String> {
        if source.is_empty() {
            return Err("an empty glob matches nothing; `*` matches everything".to_owned());
        }
        let literal = source.find(SPECIAL).unwrap_or(source.len());
        let shape = match &source[literal..] {
            "" => Shape::Exact,
            "*" => Shape::Prefix,
            rest if rest.starts_with('*') && !rest[1..].contains(SPECIAL) => Shape::Around,
            _ => {
                let glob = globset::GlobBuilder::new(source).backslash_escape(true).build();
                let glob = glob.map_err(|error| error.to_string())?;
                let regex = Regex::builder()
                    .syntax(syntax::Config::new().utf8(false).dot_matches_new_line(true))
                    .build(glob.regex());
                Shape::General(regex.map_err(|error| error.to_string())?)
            }
        };
        Ok(Self { source: source.to_owned(), literal, shape })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// As the host reads globs, which is stricter about a stray bracket.
    pub fn escaped(&self) -> String {
        match self.shape {
            Shape::General(_) => self.source.clone(),
            _ => self.source.replace(']', "\\]").replace('}', "\\}"),
        }
    }

    pub fn matches(&self, name: &str) -> bool {
        let Some(rest) = name.strip_prefix(self.prefix()) else { return false };
        match &self.shape {
            Shape::Exact => rest.is_empty(),
            Shape::Prefix => true,
            Shape::Around => rest.ends_with(&self.source[self.literal + 1..]),
            Shape::General(regex) => regex.is_match(name),
        }
    }

    /// The one name that it matches, if it has no special character.
    pub fn exact(&self) -> Option<&str> {
        matches!(self.shape, Shape::Exact).then_some(&self.source)
    }

    /// The server that every matching tool name starts with.
    pub fn server(&self) -> Option<&str> {
        self.prefix().split_once('.').map(|(server, _)| server)
    }

    /// Whether this glob plainly matches all that another does.
    pub fn includes(&self, other: &Self) -> bool {
        match (&self.shape, &other.shape) {
            (_, Shape::Exact) => self.matches(&other.source),
            (Shape::Prefix, _) => other.prefix().starts_with(self.prefix()),
            _ => self.source == other.source,
        }
    }

    fn prefix(&self) -> &str {
        &self.source[..self.literal]
    }
}
