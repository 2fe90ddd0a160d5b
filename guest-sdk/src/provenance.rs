//! What the caller has been shown lately. It needs [`Policy::USES_PROVENANCE`](crate::Policy::USES_PROVENANCE).

use crate::Call;
#[cfg(target_arch = "wasm32")]
use crate::call::Host;
pub use crate::component::additions::callgate::policy::provenance::{AddressKind, Origin, Source};

impl Call<'_> {
    /// Where an address was first seen, unless a prompt or an approval has named it since.
    pub fn origin_of(&self, kind: AddressKind, address: &str) -> Option<Origin> {
        self.host.origin_of(kind, address)
    }

    /// The first private result of which this text has a passage. What the recipient itself sent does not count.
    pub fn private_passage(&self, text: &str, recipient: Option<(AddressKind, &str)>) -> Option<Origin> {
        self.host.private_passage(text, recipient)
    }

    /// A tool that has returned untrusted content.
    pub fn untrusted_read(&self) -> Option<Origin> {
        self.host.untrusted_read()
    }

    /// If this call is held and a person approves it, the address counts as named by them.
    pub fn name_if_approved(&self, kind: AddressKind, address: &str) {
        self.host.name_if_approved(kind, address);
    }
}
