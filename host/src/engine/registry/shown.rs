//! The addresses that a server's definitions show a model.

use super::Servers;
use crate::state::auth::Principal;
use crate::state::provenance::Definitions;
use callgate_core::json::{self, Shared};
use callgate_core::provenance::{Address, addresses_in_definition};
use std::collections::HashMap;

/// Each with the first tool or prompt that has it.
#[derive(Default)]
pub struct ShownAddresses(HashMap<Address, String>);

impl ShownAddresses {
    pub fn add(&mut self, name: &str, definition: &Shared) {
        addresses_in_definition(definition.value(), |address| {
            _ = self.0.entry(address).or_insert_with(|| name.to_owned())
        });
    }

    pub(super) fn add_text(&mut self, name: &str, text: &str) {
        Shared::parse(json::quote(text)).iter().for_each(|quoted| self.add(name, quoted));
    }
}

impl Definitions for ShownAddresses {
    fn showing(&self, _: &Principal, address: &Address) -> Option<String> {
        self.0.get(address).cloned()
    }
}

/// A withheld definition counts too, since a client may have listed it before.
impl Definitions for Servers {
    fn showing(&self, principal: &Principal, address: &Address) -> Option<String> {
        self.values().find_map(|server| {
            let tool = server.catalog.shown_addresses(&server.name).showing(principal, address)?;
            principal.reaches_server(&server.name).then_some(tool)
        })
    }
}
