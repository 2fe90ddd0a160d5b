//! What names a counter. Its stored name is a JSON array: the policy, the key, and then the caller and the
//! session as far as the scope has them.

use serde_json::json;
use std::sync::Arc;

/// The counters of one policy. What has no effect on calls counts apart from what does.
#[derive(Clone)]
pub struct CounterSpace {
    name: Arc<str>,
    is_in_shadow: bool,
}

pub enum CounterScope<'a> {
    Global,
    Principal(&'a str),
    Session(&'a str, Option<&'a str>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct CounterId {
    stored_name: String,
    is_in_shadow: bool,
}

impl CounterSpace {
    pub fn enforcing(policy: &str) -> Self {
        Self { name: policy.into(), is_in_shadow: false }
    }

    pub fn shadow(policy: &str) -> Self {
        Self { name: format!("{policy} (shadow)").into(), is_in_shadow: true }
    }

    pub fn candidate(policy: &str) -> Self {
        Self { name: format!("{policy} (candidate)").into(), is_in_shadow: true }
    }

    pub fn id(&self, key: &str, scope: CounterScope) -> CounterId {
        let name = match scope {
            CounterScope::Global => json!([self.name, key]),
            CounterScope::Principal(principal) => json!([self.name, key, principal]),
            CounterScope::Session(principal, session) => json!([self.name, key, principal, session]),
        };
        CounterId { stored_name: name.to_string(), is_in_shadow: self.is_in_shadow }
    }
}

impl CounterId {
    /// Counts the uses of something that may be used once.
    pub fn of_ticket(ticket: &str) -> Self {
        Self { stored_name: ticket.to_owned(), is_in_shadow: false }
    }

    pub fn stored_name(&self) -> &str {
        &self.stored_name
    }

    pub fn is_in_shadow(&self) -> bool {
        self.is_in_shadow
    }

    /// The caller in a stored name, if its scope has one.
    pub(super) fn principal_in(stored_name: &str) -> Option<String> {
        serde_json::from_str::<Vec<Option<String>>>(stored_name).ok()?.into_iter().nth(2)?
    }
}
