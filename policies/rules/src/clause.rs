//! One clause of `args_match`. A test answers yes, no, or `None` where it cannot tell.

use crate::egress::{Destination, Place};
use crate::paths::PathId;
use crate::patterns::PatternId;
use crate::rule::{Facts, Stance, Tables};
use crate::settings::{ClauseSettings, Operator};
use callgate_sdk::{Check, Condition, SettingsError, ValueTest};
use ipnet::IpNet;
use serde_json::{Number, Value};
use std::cmp::Ordering;

pub struct Clause {
    /// As `--explain` shows it.
    pub source: String,
    path: PathId,
    test: Test,
    negated: bool,
}

enum Test {
    OneOf(Vec<Value>),
    /// `eq` with a list, which is compared whole.
    SameList(Value),
    Contains(String),
    Regex(PatternId, String),
    InRanges(Vec<IpNet>),
    Compares(Ordering, Number),
}

impl Clause {
    /// Reads one clause, a list, or `{clauses: [...]}`.
    pub fn compile_all(
        written: Option<Value>,
        server: Option<&str>,
        tables: &mut Tables,
    ) -> Result<Vec<Self>, SettingsError> {
        let (list, at) = match written {
            None => return Ok(Vec::new()),
            Some(Value::Array(list)) => (list, "/args_match"),
            Some(mut wrapper) if wrapper.as_object().is_some_and(|only| only.keys().eq(["clauses"])) => (
                SettingsError::read(wrapper["clauses"].take(), "/args_match/clauses")?,
                "/args_match/clauses",
            ),
            Some(single) => return Ok(vec![Self::compile(single, "/args_match", server, tables)?]),
        };
        if list.is_empty() {
            return Err(SettingsError::at(at, "an empty list would match every call; leave it out"));
        }
        let compile = |(index, clause)| Self::compile(clause, &format!("{at}/{index}"), server, tables);
        list.into_iter().enumerate().map(compile).collect()
    }

    fn compile(
        written: Value,
        at: &str,
        server: Option<&str>,
        tables: &mut Tables,
    ) -> Result<Self, SettingsError> {
        let op_name = written["op"].as_str().unwrap_or_default().to_owned();
        let ClauseSettings { path, read_as, op, value, not } = SettingsError::read(written, at)?;
        let source = format!("{}{path} {op_name} {value}", if not { "not " } else { "" });
        let path = tables
            .paths
            .intern(&path, read_as)
            .map_err(|cause| SettingsError::at(format!("{at}/path"), cause))?;
        let needs = |kind: &str| format!("`{op_name}` needs {kind}");
        let test = match (op, value) {
            (Operator::Eq, list @ Value::Array(_)) => Ok(Test::SameList(list)),
            (Operator::Eq, value) => Ok(Test::OneOf(vec![value])),
            (Operator::In, Value::Array(values)) if !values.is_empty() => Ok(Test::OneOf(values)),
            (Operator::In, _) => Err(needs("a list of values")),
            (Operator::Contains, Value::String(text)) => Ok(Test::Contains(text)),
            (Operator::Regex, Value::String(regex)) => {
                tables.patterns.add(&regex, path, server).map(|id| Test::Regex(id, regex))
            }
            (Operator::Contains | Operator::Regex, _) => Err(needs("a string; put it in quotes")),
            (Operator::CidrMatch, value) => {
                ranges(&value).map(Test::InRanges).ok_or_else(|| needs("ranges such as 10.0.0.0/8"))
            }
            (Operator::Gt, value) => {
                number(&value).map(|n| Test::Compares(Ordering::Greater, n)).ok_or_else(|| needs("a number"))
            }
            (Operator::Lt, value) => {
                number(&value).map(|n| Test::Compares(Ordering::Less, n)).ok_or_else(|| needs("a number"))
            }
        };
        let test = test.map_err(|cause| SettingsError::at(format!("{at}/value"), cause))?;
        Ok(Self { source, path, test, negated: not })
    }

    /// What the host can tell of it, and whether that is all of it.
    pub fn condition(&self, tables: &Tables, stance: Stance) -> (Option<Condition>, bool) {
        let Some((pointer, is_as_it_stands)) = tables.paths.pointer(self.path) else { return (None, false) };
        let check = self.check(tables).filter(|_| is_as_it_stands);
        let is_whole = check.is_some();
        let test = ValueTest {
            pointer: pointer.to_owned(),
            check: check.unwrap_or(Check::Present),
            negated: self.negated && is_whole,
            if_absent: self.negated && stance == Stance::Restricting,
        };
        (Some(Condition::Value(test)), is_whole)
    }

    fn check(&self, tables: &Tables) -> Option<Check> {
        match &self.test {
            Test::Regex(id, source) => tables.patterns.is_linear(*id).then(|| Check::Matches(source.clone())),
            Test::Contains(part) => Some(Check::Matches(regex_syntax::escape(part))),
            Test::OneOf(values) if let [Value::Bool(expected)] = values[..] => Some(Check::Is(expected)),
            Test::OneOf(values) => {
                let strings = values.iter().map(|value| value.as_str().map(str::to_owned));
                strings.collect::<Option<_>>().map(Check::OneOf)
            }
            Test::Compares(Ordering::Greater, bound) => bound.as_f64().map(Check::Above),
            Test::Compares(_, bound) => bound.as_f64().map(Check::Below),
            Test::SameList(_) | Test::InRanges(_) => None,
        }
    }

    /// A restricting rule needs any value that may match; a permitting one needs all to match.
    pub fn holds(&self, facts: &mut Facts, stance: Stance) -> bool {
        let restricting = stance == Stance::Restricting;
        let is_result = facts.selections.reads_result;
        let selection = facts.selections.at(self.path);
        if selection.obscured || selection.is_guesswork && !restricting {
            return restricting;
        }
        let (mut values, mut strings) = (0, 0);
        let mut undecided = |value: &Value| {
            // A model reads a result's numbers as text, and a value of another type hides nothing from a rule.
            let spelt = (is_result && !value.is_string()).then(|| value.to_string());
            let text = value.as_str().or(spelt.as_deref());
            let answer = match &self.test {
                Test::Regex(pattern, _) => text.and_then(|text| {
                    strings += 1;
                    facts.matches.test(*pattern, strings - 1, text)
                }),
                Test::OneOf(expected) => one_of(value, expected),
                Test::SameList(expected) => equals(value, expected),
                Test::Contains(part) => text.map(|text| text.contains(part)),
                Test::InRanges(ranges) => in_ranges(value, ranges),
                Test::Compares(wanted, bound) => compare(value, bound).map(|order| order == *wanted),
            };
            let answer = answer.or((is_result && !matches!(self.test, Test::Regex(..))).then_some(false));
            values += 1;
            answer.map_or(restricting, |yes| yes != self.negated) != restricting
        };
        let ran_through = match self.test {
            Test::SameList(_) => selection.values.iter().all(&mut undecided),
            _ => selection.leaves(&mut undecided),
        };
        match values {
            0 => self.negated && restricting,
            _ => ran_through != restricting,
        }
    }
}

fn ranges(value: &Value) -> Option<Vec<IpNet>> {
    let list = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let ranges: Option<Vec<_>> =
        list.iter().map(|range| crate::egress::parse_range(range.as_str()?)).collect();
    ranges.filter(|ranges| !ranges.is_empty())
}

fn in_ranges(value: &Value, ranges: &[IpNet]) -> Option<bool> {
    match Destination::locate(value.as_str()?) {
        Place::Address(address) => Some(ranges.iter().any(|range| range.contains(&address))),
        Place::Name(_) | Place::Unreadable => None,
    }
}

fn one_of(value: &Value, expected: &[Value]) -> Option<bool> {
    let mut answer = None;
    for candidate in expected {
        match equals(value, candidate) {
            Some(true) => return Some(true),
            Some(false) => answer = Some(false),
            None => {}
        }
    }
    answer
}

fn equals(value: &Value, expected: &Value) -> Option<bool> {
    match (value, expected) {
        (_, Value::Null) => Some(value.is_null()),
        (_, Value::Number(expected)) => compare(value, expected).map(Ordering::is_eq),
        (Value::Number(value), Value::String(_)) => compare(expected, value).map(Ordering::is_eq),
        (Value::String(text), Value::Bool(expected)) => {
            text.to_ascii_lowercase().parse().ok().map(|value: bool| value == *expected)
        }
        (Value::Array(items), Value::Array(expected)) if items.len() == expected.len() => items
            .iter()
            .zip(expected)
            .try_fold(true, |same, (item, expected)| Some(same && equals(item, expected)?)),
        _ if std::mem::discriminant(value) == std::mem::discriminant(expected) => Some(value == expected),
        _ => None,
    }
}

/// A number, or a string that spells one.
pub fn number(value: &Value) -> Option<Number> {
    match value {
        Value::Number(number) => Some(number.clone()),
        Value::String(text) => {
            let text = text.trim();
            text.parse().ok().or_else(|| Number::from_f64(text.parse().ok()?))
        }
        _ => None,
    }
}

fn compare(value: &Value, bound: &Number) -> Option<Ordering> {
    let value = number(value)?;
    match (value.as_i128(), bound.as_i128()) {
        (Some(value), Some(bound)) => Some(value.cmp(&bound)),
        _ => value.as_f64()?.partial_cmp(&bound.as_f64()?),
    }
}
