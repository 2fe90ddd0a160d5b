//! One call's view of its caller's ledger. Each question is answered once, and those answers are all that a replay needs.

use super::{Ledgers, PersonsLedger};
use crate::state::auth::Principal;
use callgate_core::Millis;
use callgate_core::digest::Digest;
use callgate_core::provenance::{Address, Origin, Source};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

/// By a digest of the question.
pub type Answers = BTreeMap<String, Option<Origin>>;

pub trait Definitions: Send + Sync {
    /// A tool that the caller may have been shown, and whose definition has the address.
    fn showing(&self, principal: &Principal, address: &Address) -> Option<String>;
}

pub enum Question<'a> {
    OriginOf(&'a Address),
    PrivatePassage { text: &'a str, recipient: Option<&'a Address> },
    UntrustedRead,
}

#[derive(Debug)]
pub struct Unrecorded;

/// The default one knows of nothing.
#[derive(Default)]
pub struct Recall {
    live: Option<(Arc<Ledgers>, Arc<dyn Definitions>)>,
    is_replay: bool,
    /// The ledger that was asked, and its position then.
    asked: OnceLock<(Arc<PersonsLedger>, u64)>,
    answers: Mutex<Answers>,
    to_name: Mutex<Vec<Address>>,
}

impl Recall {
    pub fn new(ledgers: Arc<Ledgers>, definitions: Arc<dyn Definitions>) -> Self {
        Self { live: Some((ledgers, definitions)), ..Self::default() }
    }

    pub fn recorded(answers: Answers) -> Self {
        Self { is_replay: true, answers: Mutex::new(answers), ..Self::default() }
    }

    pub fn ask(
        &self,
        principal: &Principal,
        question: &Question,
        now: Millis,
    ) -> Result<Option<Origin>, Unrecorded> {
        let name = question.digest().short(20);
        if let Some(known) = self.answers.lock().get(&name) {
            return Ok(known.clone());
        }
        let Some((ledgers, definitions)) = &self.live else {
            return if self.is_replay { Err(Unrecorded) } else { Ok(None) };
        };
        let (own, _) = self.asked.get_or_init(|| {
            let own = ledgers.of(principal.person());
            let position = own.position();
            (own, position)
        });
        let ledger = own.ledger.read();
        let answer = match question {
            Question::OriginOf(address) => {
                let seen = ledger.origin_of(&own.keys, address, now);
                // A model is shown the definitions before anything else.
                let is_named = seen.as_ref().is_some_and(|seen| seen.is_users);
                let showing = (!is_named).then(|| definitions.showing(principal, address)).flatten();
                showing.map(|tool| Origin::outside(Source::Definition, &tool)).or(seen)
            }
            Question::PrivatePassage { text, recipient } => {
                ledger.private_passage(&own.keys, text, *recipient, now)
            }
            Question::UntrustedRead => ledger.untrusted_read(now),
        };
        self.answers.lock().insert(name, answer.clone());
        Ok(answer)
    }

    /// The ledger that was asked, if any was, and its position at the first question.
    pub fn asked(&self) -> Option<&(Arc<PersonsLedger>, u64)> {
        self.asked.get()
    }

    pub fn answers(&self) -> Answers {
        self.answers.lock().clone()
    }

    pub fn name_if_approved(&self, address: Address) {
        self.to_name.lock().push(address);
    }

    pub fn to_name(&self) -> Vec<Address> {
        self.to_name.lock().clone()
    }
}

impl Question<'_> {
    fn digest(&self) -> Digest {
        let (number, text, address) = match *self {
            Self::OriginOf(address) => (0, "", Some(address)),
            Self::PrivatePassage { text, recipient } => (1, text, recipient),
            Self::UntrustedRead => (2, "", None),
        };
        let kinds = [number, address.map_or(u8::MAX, |address| address.kind as u8)];
        Digest::of_parts([
            &kinds[..],
            text.as_bytes(),
            address.map_or(&[][..], |address| address.text.as_bytes()),
        ])
    }
}
