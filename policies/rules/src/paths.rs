//! JSONPath selection. A plain path is fetched from the host, so the rest is never parsed.

use crate::language::{Language, Lines};
use crate::results;
use callgate_sdk::Json;
use serde_json::Value;
use serde_json_path::JsonPath;
use std::cell::OnceCell;

#[derive(Default)]
pub struct Paths(Vec<Entry>);

struct Entry {
    source: String,
    path: Path,
    read_as: Option<Language>,
}

enum Path {
    /// Member names only, as a JSON Pointer.
    Plain(String),
    Query(JsonPath, Vec<Step>),
}

/// Where a query stands before one of its segments.
struct Step {
    parent: JsonPath,
    takes_member: bool,
}

impl Step {
    /// Past `..` or `.*`, values of any type are to be expected.
    fn all_in(source: &str) -> Vec<Self> {
        let starts = source.match_indices(['.', '[']).map(|(at, _)| source.split_at(at));
        let segments = starts.filter_map(|(parent, rest)| Some((JsonPath::parse(parent).ok()?, rest)));
        let typed = segments.take_while(|(_, rest)| !rest.starts_with("..") && !rest.starts_with(".*"));
        let is_name = |rest: &str| rest.starts_with('.') || rest[1..].trim_start().starts_with(['\'', '"']);
        typed.map(|(parent, rest)| Self { parent, takes_member: is_name(rest) }).collect()
    }

    fn is_obscured(&self, whole: &Value) -> bool {
        self.parent.query(whole).iter().any(|parent| match parent {
            Value::String(_) => true,
            Value::Array(_) => self.takes_member,
            Value::Number(_) => !self.takes_member,
            Value::Null | Value::Bool(_) | Value::Object(_) => false,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PathId(usize);

impl Paths {
    /// The JSON Pointer of a path of plain names, and whether its value is tested as it stands.
    pub fn pointer(&self, id: PathId) -> Option<(&str, bool)> {
        let Entry { path: Path::Plain(pointer), read_as, .. } = &self.0[id.0] else { return None };
        Some((pointer, read_as.is_none()))
    }

    pub fn intern(&mut self, source: &str, read_as: Option<Language>) -> Result<PathId, String> {
        if let Some(index) =
            self.0.iter().position(|known| known.source == source && known.read_as == read_as)
        {
            return Ok(PathId(index));
        }
        let query =
            JsonPath::parse(source).map_err(|error| format!("not a JSONPath such as `$.url`: {error}"))?;
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        let path = match source.strip_prefix("$.") {
            Some(names) if names.split('.').all(is_name) => {
                Path::Plain(format!("/{}", names.replace('.', "/")))
            }
            _ => Path::Query(query, Step::all_in(source)),
        };
        self.0.push(Entry { source: source.to_owned(), path, read_as });
        Ok(PathId(self.0.len() - 1))
    }
}

/// What a path selects.
#[derive(Default)]
pub struct Selection {
    pub values: Vec<Value>,
    /// Something stands in the path's way that a server might still read as it, or is unreadable.
    pub obscured: bool,
    /// The values are enough to restrict a call, but not to permit it.
    pub is_guesswork: bool,
}

impl Selection {
    /// The values, with arrays opened up at any depth.
    pub fn leaves(&self, mut visit: impl FnMut(&Value) -> bool) -> bool {
        fn each(values: &[Value], visit: &mut impl FnMut(&Value) -> bool) -> bool {
            values.iter().all(|value| match value {
                Value::Array(items) => each(items, visit),
                _ => visit(value),
            })
        }
        each(&self.values, &mut visit)
    }
}

pub struct Selections<'a> {
    paths: &'a Paths,
    arguments: &'a Json<'a>,
    pub reads_result: bool,
    whole: OnceCell<Option<Value>>,
    /// Of a result, as [`results::roots`] gives them.
    roots: OnceCell<Option<Vec<Value>>>,
    selected: Vec<(PathId, Selection)>,
}

impl<'a> Selections<'a> {
    pub fn new(paths: &'a Paths, arguments: &'a Json<'a>) -> Self {
        Self {
            paths,
            arguments,
            reads_result: false,
            whole: OnceCell::new(),
            roots: OnceCell::new(),
            selected: Vec::new(),
        }
    }

    pub fn of_result(paths: &'a Paths, result: &'a Json<'a>) -> Self {
        Self { reads_result: true, ..Self::new(paths, result) }
    }

    pub fn at(&mut self, id: PathId) -> &Selection {
        let index = self.selected.binary_search_by_key(&id, |known| known.0).unwrap_or_else(|index| {
            self.selected.insert(index, (id, self.select(&self.paths.0[id.0])));
            index
        });
        &self.selected[index].1
    }

    fn select(&self, Entry { source, path, read_as }: &Entry) -> Selection {
        let values = match path {
            _ if self.reads_result => self.select_in_result(source, path),
            Path::Plain(pointer) => {
                let string = self.arguments.string(pointer).map(|text| Ok(Value::String(text)));
                match string.or_else(|| self.arguments.get(pointer)) {
                    Some(value) => value.ok().map(|value| vec![value]),
                    None => (!self.is_obscured(pointer)).then(Vec::new),
                }
            }
            Path::Query(query, steps) => {
                let whole = self.whole.get_or_init(|| serde_json::from_str(&self.arguments.text()).ok());
                whole
                    .as_ref()
                    .filter(|whole| !steps.iter().any(|step| step.is_obscured(whole)))
                    .map(|whole| query.query(whole).into_iter().cloned().collect())
            }
        };
        let obscured = values.is_none();
        let values = values.unwrap_or_default();
        let Some(language) = read_as else { return Selection { values, obscured, is_guesswork: false } };
        let mut read = Lines::default();
        values.iter().for_each(|value| read.add(value, *language));
        Selection { values: read.lines, obscured, is_guesswork: read.is_guesswork }
    }

    fn select_in_result(&self, source: &str, path: &Path) -> Option<Vec<Value>> {
        let roots = self.roots.get_or_init(|| results::roots(&self.arguments.text())).as_ref()?;
        let mut selected: Vec<&Value> = match path {
            Path::Plain(pointer) => roots.iter().filter_map(|root| root.pointer(pointer)).collect(),
            Path::Query(query, _) => roots.iter().flat_map(|root| query.query(root).all()).collect(),
        };
        // A client may show the model either.
        if source.starts_with("$.content") && source.ends_with("text") {
            selected.extend(roots[0].get("structuredContent"));
        }
        Some(results::scalars(selected))
    }

    /// Servers unwrap lists and parse JSON out of strings, so neither hides a member.
    fn is_obscured(&self, pointer: &str) -> bool {
        let parents = pointer.rmatch_indices('/').map(|(end, _)| &pointer[..end]);
        let nearest =
            parents.filter(|parent| !parent.is_empty()).find_map(|parent| self.arguments.raw(parent));
        nearest.is_some_and(|parent| parent.starts_with(['[', '"']))
    }
}
