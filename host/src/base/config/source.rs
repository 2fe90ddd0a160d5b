//! A YAML, TOML or JSON file, and errors that point into it.

use callgate_core::json::{Document, tokens};
use callgate_core::text::{cut, visible_line, without_bom};
use serde::de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny};
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};

const MOST_BYTES: u64 = 16 << 20;
pub const NOT_UTF8: &str = "the file is not UTF-8; save it as UTF-8";
const LOCATED: &str = "located";

#[derive(Clone, Debug, thiserror::Error)]
#[error("{summary}{excerpt}")]
pub struct ConfigError {
    /// One line, without the file's text, which may hold a secret.
    pub summary: String,
    excerpt: String,
}

impl ConfigError {
    pub fn new(summary: impl Into<String>) -> Self {
        Self { summary: summary.into(), excerpt: String::new() }
    }
}

#[derive(Clone, Default)]
pub struct Source {
    pub path: PathBuf,
    pub text: String,
}

impl fmt::Debug for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.path.fmt(formatter)
    }
}

enum Format {
    Yaml,
    Toml,
    Json,
}

impl Source {
    pub fn new(path: PathBuf, text: String) -> Self {
        Self { path, text: without_bom(&text).to_owned() }
    }

    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let mut text = String::new();
        let read =
            std::fs::File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_string(&mut text));
        let cause = match read {
            Ok(_) if text.contains('\0') => NOT_UTF8.into(),
            Ok(length) if length as u64 <= MOST_BYTES => return Ok(Self::new(path.to_owned(), text)),
            Ok(_) => format!("the file is larger than {} MiB", MOST_BYTES >> 20),
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => NOT_UTF8.into(),
            Err(error) => error.to_string(),
        };
        Err(ConfigError::new(format!("{}: {cause}", path.display())))
    }

    /// A path that this file names: relative to it, or to the home folder with `~`.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        let in_home =
            path.strip_prefix("~").ok().zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
        in_home.unwrap_or_else(|| self.folder().join(path))
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("."))
    }

    /// Reads the file in the format that its name gives.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        if self.text.trim().is_empty() {
            return Err(ConfigError::new(format!("{}: the file is empty", self.path.display())));
        }
        match self.format() {
            Format::Toml => self.parse_toml(),
            Format::Yaml => {
                let options = serde_saphyr::options! {
                    strict_booleans: true,
                    with_snippet: false,
                    // Many rules may share one anchor. The caps on nodes still stop a file that doubles.
                    budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
                };
                serde_saphyr::from_str_with_options(&self.text, options).map_err(|error| {
                    let message = error.to_string();
                    self.at(
                        self.yaml_offset(&error),
                        with_hint(message.split(" at line ").next().unwrap_or_default()),
                    )
                })
            }
            Format::Json => self.parse_json(),
        }
    }

    pub fn parse_json<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        Document::parse(&self.text).map_err(|error| self.at(Some(error.offset), error.problem))?;
        serde_json::from_str(&self.text).map_err(|error| {
            let message = error.to_string();
            self.at(
                Some(self.offset(error.line(), error.column())),
                with_hint(message.split(" at line ").next().unwrap_or_default()),
            )
        })
    }

    pub(super) fn parse_toml<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        toml::from_str(&self.text)
            .map_err(|error| self.at(error.span().map(|span| span.start), with_hint(error.message())))
    }

    /// An error at the value that a JSON Pointer names, or at the nearest one that holds it.
    pub fn fault(&self, pointer: &str, message: impl fmt::Display) -> ConfigError {
        let path: Vec<String> = tokens(pointer).into_iter().flatten().map(String::from).collect();
        self.at(
            (1..=path.len()).rev().find_map(|length| self.locate(&path[..length])),
            with_hint(&message.to_string()),
        )
    }

    fn locate(&self, path: &[String]) -> Option<usize> {
        match self.format() {
            Format::Toml => {
                let error = Seek(path).deserialize(toml::Deserializer::parse(&self.text).ok()?).err()?;
                error.span().map(|span| span.start).filter(|_| error.message() == LOCATED)
            }
            Format::Yaml => {
                let error =
                    serde_saphyr::with_deserializer_from_str(&self.text, |yaml| Seek(path).deserialize(yaml))
                        .err()?;
                self.yaml_offset(&error).filter(|_| error.without_snippet().to_string().starts_with(LOCATED))
            }
            Format::Json => {
                let document = Document::parse(&self.text).ok()?;
                let child = |parent: _, token: &String| {
                    callgate_core::json::Value::get(parent, token)
                        .or_else(|| parent.items().nth(token.parse().ok()?))
                };
                path.iter().try_fold(document.root(), child).map(|value| value.range().start)
            }
        }
    }

    fn format(&self) -> Format {
        match self
            .path
            .extension()
            .map(|extension| extension.to_ascii_lowercase())
            .as_ref()
            .and_then(|extension| extension.to_str())
        {
            Some("yaml" | "yml") => Format::Yaml,
            Some("json" | "lock") => Format::Json,
            _ => Format::Toml,
        }
    }

    fn yaml_offset(&self, error: &serde_saphyr::Error) -> Option<usize> {
        error.location().map(|place| self.offset(place.line() as usize, place.column() as usize))
    }

    fn offset(&self, line: usize, column: usize) -> usize {
        let start: usize = self.text.split_inclusive('\n').take(line.saturating_sub(1)).map(str::len).sum();
        start + self.text[start..].chars().take(column.saturating_sub(1)).map(char::len_utf8).sum::<usize>()
    }

    fn at(&self, offset: Option<usize>, message: impl fmt::Display) -> ConfigError {
        let file = self.path.display();
        let message = visible_line(message.to_string().trim()).into_owned();
        let Some(offset) = offset else { return ConfigError::new(format!("{file}: {message}")) };
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let start = before.rfind('\n').map_or(0, |end| end + 1);
        let line = before.matches('\n').count() + 1;
        let column = before[start..].chars().count() + 1;
        let text = self.text[start..].lines().next().unwrap_or_default().replace('\t', " ");
        ConfigError {
            summary: format!("{file}:{line}:{column}: {message}"),
            excerpt: format!(
                "\n{line:>5} | {}\n      | {:>width$}",
                visible_line(&cut(&text, 200)),
                "^",
                width = column.min(200)
            ),
        }
    }
}

/// Adds the nearest known name to serde's list of them.
fn with_hint(message: &str) -> String {
    let is_choice = message.contains("unknown field `") || message.contains("unknown variant `");
    let mut names = message[message.find("unknown ").unwrap_or(0)..].split('`').skip(1).step_by(2);
    let written = names.next().filter(|_| is_choice).map(str::to_lowercase);
    let nearest = written.and_then(|written| {
        names.map(|name| (strsim::jaro_winkler(&written, name), name)).max_by(|a, b| a.0.total_cmp(&b.0))
    });
    match nearest {
        Some((likeness, name)) if likeness > 0.8 => {
            format!("{}; did you mean `{name}`?", message.split(", expected").next().unwrap_or(message))
        }
        _ => message.to_owned(),
    }
}

/// Walks to a value and fails there, so that the format's own reader reports its position.
struct Seek<'a>(&'a [String]);

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> de::Visitor<'de> for Seek<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a table or list")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            match self.0 {
                [last] if *last == key => map.next_value::<Located>().map(drop)?,
                [first, rest @ ..] if *first == key => map.next_value_seed(Seek(rest))?,
                _ => map.next_value::<IgnoredAny>().map(drop)?,
            }
        }
        Ok(())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        for index in 0.. {
            let item = match self.0 {
                [last] if last.parse() == Ok(index) => items.next_element::<Located>()?.map(drop),
                [first, rest @ ..] if first.parse() == Ok(index) => items.next_element_seed(Seek(rest))?,
                _ => items.next_element::<IgnoredAny>()?.map(drop),
            };
            if item.is_none() {
                break;
            }
        }
        Ok(())
    }
}

struct Located;

impl<'de> de::Deserialize<'de> for Located {
    fn deserialize<D: de::Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Err(de::Error::custom(LOCATED))
    }
}

#[test]
fn a_pointer_becomes_a_line_in_every_format() {
    for (name, text) in [
        ("a.yaml", "\u{feff}rules:\r\n  - label: é\r\n  - label: b\r\n    verdict: nope\r\n"),
        ("a.TOML", "[[rules]]\nlabel = 'é'\n[[rules]]\nverdict = 'nope'\n"),
        ("a.json", "{\"rules\": [\n{},\n{\n\"verdict\": \"nope\"}]}"),
    ] {
        let error = Source::new(name.into(), text.into()).fault("/rules/1/verdict/deeper", "wrong");
        assert!(
            error.summary.starts_with(&format!("{name}:4:")) && error.excerpt.contains("nope"),
            "{error}"
        );
    }
}
