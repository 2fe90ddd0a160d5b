//! Runs a policy natively, for unit tests. `callgate policy test` runs the real component.

use crate::call::Host;
use crate::component::RawCall;
use crate::component::policy::callgate::policy::types::{Span, Texts};
use crate::json::Source;
use crate::setup::escape_token;
use crate::{
    AddressKind, Call, Decision, Inspection, Inspector, Json, Label, Origin, Policy, Scope, SettingsError,
    TextKind, Verdict,
};
use serde_json::Value;
use std::cell::RefCell;

/// A configured policy, a caller, a clock and counters. It judges every tool that it is given.
pub struct Harness<P> {
    pub principal: String,
    pub groups: Vec<String>,
    pub skills: Vec<String>,
    pub protected: Vec<String>,
    pub readable: Vec<String>,
    /// The JSON of the approved definition, for every tool.
    pub definition: Option<String>,
    /// Of every tool.
    pub labels: Vec<Label>,
    /// Each address, exactly as the policy asks for it, and where it was seen.
    pub origins: Vec<(String, Origin)>,
    /// Each text that a private result had.
    pub passages: Vec<(String, Origin)>,
    pub untrusted_read: Option<Origin>,
    pub time_ms: u64,
    pub warnings: Vec<SettingsError>,
    policy: P,
    amounts: RefCell<Vec<Amount>>,
    findings: RefCell<Vec<(String, String)>>,
}

struct Amount {
    counter: String,
    amount: u64,
    expires_ms: u64,
}

impl<P: Policy> Harness<P> {
    pub fn new(settings_json: &str) -> Result<Self, SettingsError> {
        let (policy, interest) = crate::setup::configure(settings_json)?;
        Ok(Self {
            principal: "agent".to_owned(),
            groups: Vec::new(),
            skills: Vec::new(),
            protected: Vec::new(),
            readable: Vec::new(),
            definition: None,
            labels: Vec::new(),
            origins: Vec::new(),
            passages: Vec::new(),
            untrusted_read: None,
            time_ms: 0,
            warnings: interest.warnings,
            policy,
            amounts: RefCell::default(),
            findings: RefCell::default(),
        })
    }

    /// Judges a call. What it adds to counters is kept unless it is denied or held.
    pub fn evaluate(&self, tool: &str, arguments_json: &str) -> Decision {
        let kept = self.amounts.borrow().len();
        let decision = self.with_call(tool, arguments_json, |call| self.policy.evaluate(call));
        if matches!(decision.verdict, Verdict::Deny | Verdict::PendingApproval) {
            self.amounts.borrow_mut().truncate(kept);
        }
        decision
    }

    pub fn inspect(&self, tool: &str, arguments_json: &str, result_json: &str) -> Inspection
    where
        P: Inspector,
    {
        let result = Parsed::new(result_json);
        self.with_call(tool, arguments_json, |call| self.policy.inspect(call, &Json::new(&result)))
    }

    /// The id and text of each finding that the latest call reported.
    pub fn findings(&self) -> Vec<(String, String)> {
        self.findings.borrow().clone()
    }

    fn with_call<T>(&self, tool: &str, arguments: &str, run: impl FnOnce(&Call) -> T) -> T {
        self.findings.take();
        let call = RawCall {
            tool: tool.to_owned(),
            server: tool.split('.').next().unwrap_or_default().to_owned(),
            principal: self.principal.clone(),
            time_ms: self.time_ms,
        };
        run(&Call::new(&call, &Native { harness: self, arguments: Parsed::new(arguments) }))
    }

    fn counter(&self, scope: Scope, key: &str) -> String {
        let owner = if scope == Scope::Global { "" } else { &self.principal };
        format!("{scope:?}/{owner}/{key}")
    }
}

struct Native<'a, P> {
    harness: &'a Harness<P>,
    arguments: Parsed,
}

impl<P: Policy> Host for Native<'_, P> {
    fn arguments(&self) -> &dyn Source {
        &self.arguments
    }

    fn definition(&self) -> Option<String> {
        self.harness.definition.clone()
    }

    fn skills(&self) -> Vec<String> {
        self.harness.skills.clone()
    }

    fn groups(&self) -> Vec<String> {
        self.harness.groups.clone()
    }

    fn claims(&self) -> String {
        "{}".to_owned()
    }

    fn protected(&self) -> Vec<String> {
        self.harness.protected.clone()
    }

    fn readable(&self) -> Vec<String> {
        self.harness.readable.clone()
    }

    fn report(&self, id: &str, text: &str) {
        self.harness.findings.borrow_mut().push((id.to_owned(), text.to_owned()));
    }

    fn explaining(&self) -> bool {
        true
    }

    fn log(&self, message: &str) {
        eprintln!("{message}");
    }

    fn count(&self, scope: Scope, key: &str) -> u64 {
        let counter = self.harness.counter(scope, key);
        let live = |kept: &&Amount| kept.counter == counter && kept.expires_ms > self.harness.time_ms;
        self.harness.amounts.borrow().iter().filter(live).map(|kept| kept.amount).sum()
    }

    fn add(&self, scope: Scope, key: &str, amount: u64, limit: Option<u64>, ms: u64) -> bool {
        let fits = limit.is_none_or(|limit| self.count(scope, key).saturating_add(amount) <= limit);
        if fits {
            let counter = self.harness.counter(scope, key);
            let expires_ms = self.harness.time_ms.saturating_add(ms);
            self.harness.amounts.borrow_mut().push(Amount { counter, amount, expires_ms });
        }
        fits
    }

    fn labels(&self) -> Vec<Label> {
        self.harness.labels.clone()
    }

    fn origin_of(&self, _: AddressKind, address: &str) -> Option<Origin> {
        self.harness.origins.iter().find(|(known, _)| known == address).map(|(_, origin)| origin.clone())
    }

    fn private_passage(&self, text: &str, _: Option<(AddressKind, &str)>) -> Option<Origin> {
        self.harness.passages.iter().find(|(known, _)| text.contains(known)).map(|(_, origin)| origin.clone())
    }

    fn untrusted_read(&self) -> Option<Origin> {
        self.harness.untrusted_read.clone()
    }

    fn name_if_approved(&self, _: AddressKind, _: &str) {}
}

struct Parsed {
    value: Value,
    texts: Texts,
    pointers: Vec<String>,
}

impl Parsed {
    fn new(json: &str) -> Self {
        let value: Value = serde_json::from_str(json).expect("the test's JSON is valid");
        let texts = Texts { buffer: String::new(), spans: Vec::new() };
        let mut parsed = Self { value: Value::Null, texts, pointers: Vec::new() };
        parsed.visit(&value, "", None);
        Self { value, ..parsed }
    }

    fn visit(&mut self, value: &Value, pointer: &str, key: Option<u32>) {
        match value {
            Value::String(text) => _ = self.push(text, TextKind::Value, pointer, key),
            Value::Number(n) => _ = self.push(&n.to_string(), TextKind::Number, pointer, key),
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.visit(item, &format!("{pointer}/{index}"), key);
                }
            }
            Value::Object(members) => {
                for (name, member) in members {
                    let pointer = format!("{pointer}/{}", escape_token(name));
                    let key = self.push(name, TextKind::Key, &format!("key:{pointer}"), key);
                    self.visit(member, &pointer, Some(key));
                }
            }
            Value::Null | Value::Bool(_) => {}
        }
    }

    fn push(&mut self, text: &str, kind: TextKind, pointer: &str, key: Option<u32>) -> u32 {
        let (index, start) = (self.pointers.len() as u32, self.texts.buffer.len() as u32);
        let end = start + text.len() as u32;
        self.texts.buffer.extend([text, "\n"]);
        self.texts.spans.push(Span { start, end, key: key.unwrap_or(index), kind });
        self.pointers.push(pointer.to_owned());
        index
    }
}

impl Source for Parsed {
    fn json(&self) -> String {
        self.value.to_string()
    }

    fn get(&self, pointer: &str) -> Option<String> {
        self.value.pointer(pointer).map(Value::to_string)
    }

    fn get_string(&self, pointer: &str) -> Option<String> {
        self.value.pointer(pointer)?.as_str().map(str::to_owned)
    }

    fn walk(&self) -> Texts {
        self.texts.clone()
    }

    fn pointer_at(&self, index: u32) -> String {
        self.pointers[index as usize].clone()
    }
}
