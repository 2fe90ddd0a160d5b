//! Walks a script's syntax tree, down every branch.

use crate::expansion::Context;
use crate::variables::{FOLDER, Value, Variables, Word};
use crate::{Command, Gap, Script, UNKNOWN};
use rable::{ListItem, ListOperator, Node, NodeKind};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

/// Of compound commands, substitutions and shells within each other.
const MOST_DEPTH: usize = 64;
/// The bytes that reading may parse or expand to: this many, and so many for each byte of the script.
const BASE_BUDGET: usize = 1 << 20;
const BUDGET_PER_BYTE: usize = 24;

/// Each text that a command may print.
pub type Output = Vec<Word>;
/// A command of a list, and the operator after it.
type Link<'a> = (&'a Node, Option<ListOperator>);

pub struct Reader {
    pub commands: Vec<Command>,
    pub variables: Variables,
    /// Every body that a name has been given.
    pub functions: BTreeMap<String, Vec<Rc<Node>>>,
    pub active_functions: Vec<String>,
    /// The variables that were given a default, as `$name` in lower case.
    pub defaulted: BTreeSet<String>,
    /// What the script has written, by path.
    pub files: BTreeMap<String, Word>,
    /// The scripts in `>(…)` that wait for their input, by path.
    pub file_readers: BTreeMap<String, String>,
    /// Where the unknown parts of the code that is being read came from.
    pub sources_of_code: Vec<usize>,
    /// What a substitution in the present command would read.
    pub inherited_input: Word,
    gap: Option<Gap>,
    depth: usize,
    budget: usize,
    /// The length of the text that is being salvaged.
    salvaging: usize,
    /// The delimiter of each here-document in the present script, and whether it came with no text.
    pub here_documents: Vec<(String, bool)>,
}

impl Reader {
    pub fn new(size: usize, folder: &str) -> Self {
        let mut reader = Self {
            commands: Vec::new(),
            variables: Variables::default(),
            functions: BTreeMap::new(),
            active_functions: Vec::new(),
            defaulted: BTreeSet::new(),
            files: BTreeMap::new(),
            file_readers: BTreeMap::new(),
            sources_of_code: Vec::new(),
            inherited_input: Word::default(),
            gap: None,
            depth: 0,
            budget: size.saturating_mul(BUDGET_PER_BYTE).saturating_add(BASE_BUDGET),
            salvaging: usize::MAX,
            here_documents: Vec::new(),
        };
        if !folder.is_empty() {
            reader.assign(FOLDER, vec![vec![Word::new(folder)]]);
        }
        reader
    }

    pub fn finish(mut self) -> Script {
        while let Some((_, script)) = self.file_readers.pop_first() {
            self.subshell(&script, &Word::unknown(Vec::new()));
        }
        Script { commands: self.commands, gap: self.gap }
    }

    pub fn note(&mut self, gap: Gap) {
        self.gap = self.gap.max(Some(gap));
    }

    /// Pays for some work, and says whether there was enough left.
    pub fn spend(&mut self, bytes: usize) -> bool {
        self.budget = self.budget.saturating_sub(bytes + 1);
        if self.budget == 0 {
            self.note(Gap::Limit);
        }
        self.budget > 0
    }

    /// None past a limit.
    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if self.depth == MOST_DEPTH || !self.spend(0) {
            self.note(Gap::Limit);
            return None;
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        Some(result)
    }

    pub fn assign(&mut self, name: &str, values: Vec<Value>) {
        if !self.variables.set(name, values) {
            self.note(Gap::Limit);
        }
    }

    /// From here on, variables may also be as they are in `other`.
    pub fn merge(&mut self, other: &Variables) {
        if !self.variables.is_same(other) && self.spend(self.variables.len()) && !self.variables.merge(other)
        {
            self.note(Gap::Limit);
        }
    }

    pub fn script(&mut self, text: &str, input: &Word) -> Output {
        if !self.spend(text.len()) {
            return nothing();
        }
        // Bash knows patterns such as `!(a)` only when asked to. Otherwise that is a subshell.
        let Some(nodes) = self.parse(text, false).or_else(|| self.parse(text, true)) else {
            self.salvage(text);
            return vec![Word::unknown(Vec::new())];
        };
        let outer = std::mem::take(&mut self.here_documents);
        let output = in_turn(nodes.iter().map(|node| self.node(node, input)).collect());
        let mut own = std::mem::replace(&mut self.here_documents, outer);
        own.sort();
        own.dedup();
        let is_doubtful =
            |(delimiter, is_empty): &(String, bool)| *is_empty || !has_plain_end(text, delimiter);
        if self.spend(own.len() * text.len() / 16) && own.iter().any(is_doubtful) {
            self.salvage(text);
        }
        output
    }

    fn parse(&mut self, text: &str, has_extended_patterns: bool) -> Option<Vec<Node>> {
        if crate::nesting::is_too_deep(text) {
            self.note(Gap::Limit);
            return None;
        }
        rable::parse(text, has_extended_patterns).ok()
    }

    pub fn subshell(&mut self, text: &str, input: &Word) -> Output {
        self.apart(|reader| reader.script(text, input))
    }

    /// Reads what another process runs, and so leaves the variables as they are.
    pub fn apart<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.variables.clone();
        let result = read(self);
        self.variables = before;
        result
    }

    /// Reads text that does not parse, since a shell runs each line until it meets the fault, and
    /// another shell may find none. A line that does not parse either is read piece by piece.
    pub fn salvage(&mut self, text: &str) {
        self.note(Gap::Syntax);
        if text.len() >= self.salvaging {
            return;
        }
        let outer = std::mem::replace(&mut self.salvaging, text.len());
        for line in text.replace("\\\n", " ").lines() {
            if !self.salvage_piece(line) {
                let bare = line.replace(['"', '\''], "").replace("$(", " (").replace("${", "$");
                for piece in bare.split([';', '&', '(', ')', '`', '{', '}']) {
                    let is_keyword =
                        |word: &&str| crate::is_among(word, "if then elif else while until do ! [[");
                    let words: Vec<&str> = piece.split_whitespace().skip_while(is_keyword).collect();
                    let piece = words.join(" ");
                    if !self.salvage_piece(&piece) {
                        piece
                            .split('|')
                            .for_each(|part| _ = self.salvage_piece(&part.replace(['<', '>'], " ")));
                    }
                }
            }
        }
        self.salvaging = outer;
    }

    fn salvage_piece(&mut self, text: &str) -> bool {
        let nodes = self.spend(text.len()).then(|| self.parse(text, false)).flatten();
        // The piece may have been in a branch.
        let before = self.variables.clone();
        nodes.iter().flatten().for_each(|node| _ = self.node(node, &Word::default()));
        self.merge(&before);
        nodes.is_some()
    }

    pub fn node(&mut self, node: &Node, input: &Word) -> Output {
        self.nested(|reader| reader.kind(&node.kind, input)).unwrap_or_else(nothing)
    }

    fn kind(&mut self, kind: &NodeKind, input: &Word) -> Output {
        match kind {
            NodeKind::Command { assignments, words, redirects } => {
                self.simple(assignments, words, redirects, input)
            }
            NodeKind::List { items } => self.list(items, input),
            NodeKind::Pipeline { commands, .. } => {
                commands.iter().fold(vec![input.clone()], |piped, command| {
                    self.apart(|reader| reader.node(command, &Word::joined(&piped, "\n")))
                })
            }
            NodeKind::Negation { pipeline } | NodeKind::Time { pipeline, .. } => self.node(pipeline, input),
            NodeKind::Coproc { command, .. } => self.apart(|reader| reader.node(command, &Word::default())),
            NodeKind::Function { name, body } => self.define(name, body),
            NodeKind::If { redirects, .. }
            | NodeKind::While { redirects, .. }
            | NodeKind::Until { redirects, .. }
            | NodeKind::For { redirects, .. }
            | NodeKind::ForArith { redirects, .. }
            | NodeKind::Select { redirects, .. }
            | NodeKind::Case { redirects, .. }
            | NodeKind::Subshell { redirects, .. }
            | NodeKind::BraceGroup { redirects, .. }
            | NodeKind::ArithmeticCommand { redirects, .. }
            | NodeKind::ConditionalExpr { redirects, .. } => {
                self.redirected(redirects, input, |reader, input| reader.compound(kind, input))
            }
            NodeKind::UnaryTest { operand: inner, .. }
            | NodeKind::CondNot { operand: inner }
            | NodeKind::CondParen { inner } => self.node(inner, input),
            NodeKind::BinaryTest { left, right, .. }
            | NodeKind::CondAnd { left, right }
            | NodeKind::CondOr { left, right } => {
                self.node(left, input);
                self.node(right, input)
            }
            NodeKind::Word { value, .. } | NodeKind::CondTerm { value, .. } => {
                self.fields(value, Context::Single);
                nothing()
            }
            NodeKind::Empty | NodeKind::Comment { .. } => nothing(),
            _ => {
                self.note(Gap::Limit);
                nothing()
            }
        }
    }

    fn compound(&mut self, kind: &NodeKind, input: &Word) -> Output {
        match kind {
            NodeKind::If { condition, then_body, else_body, .. } => {
                let tested = self.node(condition, input);
                let branches = [Some(&**then_body), else_body.as_deref()];
                in_turn(vec![tested, self.one_of(&branches, input)])
            }
            NodeKind::While { condition, body, .. } | NodeKind::Until { condition, body, .. } => {
                self.repeat(&[condition, body], input)
            }
            NodeKind::ForArith { init, cond, incr, body, .. } => {
                [init, cond, incr]
                    .iter()
                    .for_each(|expression| _ = self.fields(expression, Context::HereDocument));
                self.repeat(&[body], input)
            }
            NodeKind::For { var, words, body, .. } | NodeKind::Select { var, words, body, .. } => {
                let written =
                    words.as_ref().map_or(vec!["\"$@\""], |words| words.iter().map(text_of).collect());
                let mut outputs = Vec::new();
                for item in self.arguments(written).concat() {
                    // `break` may end the loop at any item.
                    let before = self.variables.clone();
                    let passes = if item.text.contains(['*', '$', UNKNOWN]) { 2 } else { 1 };
                    self.assign(var, vec![vec![item]]);
                    let bound = self.variables.clone();
                    outputs.push(if passes > 1 {
                        self.repeat(&[body], input)
                    } else {
                        self.node(body, input)
                    });
                    self.merge(&before);
                    self.variables.restore(var, &bound);
                }
                in_turn(outputs)
            }
            NodeKind::Case { word, patterns, .. } => {
                self.node(word, input);
                let (mut outputs, falls_through) =
                    (nothing(), patterns.iter().any(|arm| arm.terminator != ";;"));
                let (before, mut merged) = (self.variables.clone(), self.variables.clone());
                for arm in patterns {
                    self.variables = if falls_through { merged.clone() } else { before.clone() };
                    arm.patterns.iter().for_each(|pattern| _ = self.node(pattern, input));
                    outputs.extend(arm.body.iter().flat_map(|body| self.node(body, input)));
                    self.merge(&merged);
                    merged = self.variables.clone();
                }
                outputs
            }
            NodeKind::Subshell { body, .. } => self.apart(|reader| reader.node(body, input)),
            NodeKind::BraceGroup { body, .. } | NodeKind::ConditionalExpr { body, .. } => {
                self.node(body, input)
            }
            NodeKind::ArithmeticCommand { raw_content, .. } => {
                self.fields(raw_content, Context::HereDocument);
                nothing()
            }
            _ => nothing(),
        }
    }

    /// `a && b || c; d & e`
    fn list(&mut self, items: &[ListItem], input: &Word) -> Output {
        let is_last_of_chain = |(_, next): &Link| !matches!(next, Some(ListOperator::And | ListOperator::Or));
        let chain = |chain: &[Link]| {
            let before = self.variables.clone();
            let output = self.chain(chain, input);
            if chain.last().is_some_and(|(_, next)| *next == Some(ListOperator::Background)) {
                self.merge(&before);
            }
            output
        };
        in_turn(flatten(items).split_inclusive(is_last_of_chain).map(chain).collect())
    }

    fn chain(&mut self, links: &[Link], input: &Word) -> Output {
        let (mut alternatives, mut outputs) = (Vec::new(), Vec::new());
        let mut after_any: Option<Variables> = None;
        for (command, next) in links {
            outputs.push(self.node(command, input));
            // What follows `&&` has seen all of the chain succeed. What follows anything else may not have.
            let after_this = self.variables.clone();
            after_any.iter().for_each(|earlier| self.merge(earlier));
            after_any = Some(self.variables.clone());
            match next {
                Some(ListOperator::And) if alternatives.is_empty() => self.variables = after_this,
                Some(ListOperator::And) => {}
                _ => alternatives.extend(in_turn(std::mem::take(&mut outputs))),
            }
        }
        alternatives
    }

    fn one_of(&mut self, branches: &[Option<&Node>], input: &Word) -> Output {
        let (before, mut outputs) = (self.variables.clone(), Vec::new());
        let mut merged: Option<Variables> = None;
        for branch in branches {
            self.variables = before.clone();
            outputs.extend(branch.map_or_else(nothing, |branch| self.node(branch, input)));
            merged.iter().for_each(|earlier| self.merge(earlier));
            merged = Some(self.variables.clone());
        }
        outputs
    }

    /// A second pass sees what the first one set.
    fn repeat(&mut self, parts: &[&Node], input: &Word) -> Output {
        let mut outputs = Vec::new();
        for _ in 0..2 {
            let before = self.variables.clone();
            for part in parts {
                let earlier = self.variables.clone();
                outputs.push(self.node(part, input));
                self.merge(&earlier);
            }
            if self.variables.is_same(&before) {
                break;
            }
        }
        in_turn(outputs)
    }

    /// The body is read here too, since a trap or a later script may call it.
    fn define(&mut self, name: &str, body: &Node) -> Output {
        self.functions.entry(name.to_owned()).or_default().push(Rc::new(body.clone()));
        self.active_functions.push(name.to_owned());
        self.apart(|reader| reader.node(body, &Word::default()));
        self.active_functions.pop();
        nothing()
    }
}

/// The parser nests a list to the left, as `(a && b); c`.
fn flatten(items: &[ListItem]) -> Vec<Link<'_>> {
    let mut waiting: Vec<Link> = items.iter().rev().map(|item| (&item.command, item.operator)).collect();
    let mut flat = Vec::new();
    while let Some((command, next)) = waiting.pop() {
        match &command.kind {
            NodeKind::List { items } => {
                waiting.extend(items.iter().rev().map(|item| (&item.command, item.operator.or(next))))
            }
            _ => flat.push((command, next)),
        }
    }
    flat
}

/// Whether Bash and the parser must agree on where a here-document ends. The parser also takes a
/// delimiter with spaces after it.
fn has_plain_end(script: &str, delimiter: &str) -> bool {
    let lines = script.split('\n').map(|line| line.trim_start_matches('\t'));
    let mut ends = lines.filter(|line| line.trim_end() == delimiter.trim_end()).peekable();
    ends.peek().is_some() && ends.all(|line| line == delimiter)
}

pub fn nothing() -> Output {
    vec![Word::default()]
}

/// What commands print one after another. Where several print, some may not have run, so the
/// text starts as unknown and cannot pass for a program's name.
fn in_turn(mut outputs: Vec<Output>) -> Output {
    outputs.retain(|output| output.iter().any(|word| *word != Word::default()));
    if outputs.len() < 2 {
        return outputs.pop().unwrap_or_else(nothing);
    }
    vec![Word::joined([&Word::unknown(Vec::new())].into_iter().chain(outputs.iter().flatten()), "\n")]
}

pub fn text_of(word: &Node) -> &str {
    match &word.kind {
        NodeKind::Word { value, .. } => value,
        _ => "",
    }
}
