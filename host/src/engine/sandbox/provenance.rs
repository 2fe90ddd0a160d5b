//! The imports that tell a guest what a tool does, and where an address or a passage came from.

use super::additions::callgate::policy::provenance as wit;
use super::additions::callgate::policy::tool;
use super::imports::{Context, Host, Stopped, charge};
use crate::state::provenance::{Question, Unrecorded};
use callgate_core::labels::Label;
use callgate_core::provenance::{Address, Kind, Origin, Source};
use wasmtime::component::LinkerInstance;
use wasmtime::{Result, ensure};

/// Each answer is kept with the call's event.
const MOST_QUESTIONS: usize = 20_000;
const MOST_ADDRESS_BYTES: usize = 64 << 10;
const FUEL_PER_QUESTION: usize = 10_000;
/// A text is hashed at each letter, and so is what it decodes to.
const FUEL_PER_SEARCHED_BYTE: usize = 400;

pub fn link_tool(mut interface: LinkerInstance<Host>) -> Result<()> {
    interface.func_wrap("labels", |context: Context, (): ()| {
        let own = |label| match label {
            Label::Private => tool::Label::Private,
            Label::Untrusted => tool::Label::Untrusted,
            Label::Outbound => tool::Label::Outbound,
            Label::Writes => tool::Label::Writes,
        };
        Ok((context.data().subject.profile.labels.iter().map(own).collect::<Vec<_>>(),))
    })
}

pub fn label(label: tool::Label) -> Label {
    match label {
        tool::Label::Private => Label::Private,
        tool::Label::Untrusted => Label::Untrusted,
        tool::Label::Outbound => Label::Outbound,
        tool::Label::Writes => Label::Writes,
    }
}

pub fn link(mut interface: LinkerInstance<Host>) -> Result<()> {
    interface.func_wrap("origin-of", |mut context: Context, written: (wit::AddressKind, String)| {
        pay(&mut context, written.1.len())?;
        ask(&context, &Question::OriginOf(&address(written)))
    })?;
    interface.func_wrap(
        "private-passage",
        |mut context: Context, (text, recipient): (String, Option<(wit::AddressKind, String)>)| {
            pay(&mut context, FUEL_PER_SEARCHED_BYTE * text.len())?;
            ask(
                &context,
                &Question::PrivatePassage { text: &text, recipient: recipient.map(address).as_ref() },
            )
        },
    )?;
    interface.func_wrap("untrusted-read", |mut context: Context, (): ()| {
        pay(&mut context, 0)?;
        ask(&context, &Question::UntrustedRead)
    })?;
    interface.func_wrap("name-if-approved", |mut context: Context, written: (wit::AddressKind, String)| {
        pay(&mut context, written.1.len())?;
        let host = context.data();
        if host.may_name && written.1.len() <= MOST_ADDRESS_BYTES {
            host.subject.recall.name_if_approved(address(written));
        }
        Ok(())
    })
}

fn pay(context: &mut Context, fuel: usize) -> Result<()> {
    let host = context.data_mut();
    ensure!(host.may_ask_ledger, Stopped::NoProvenanceGrant);
    host.questions += 1;
    ensure!(host.questions <= MOST_QUESTIONS, "it asked the ledger more than {MOST_QUESTIONS} times");
    charge(context, FUEL_PER_QUESTION + fuel)
}

fn ask(context: &Context, question: &Question) -> Result<(Option<wit::Origin>,)> {
    let subject = &context.data().subject;
    let answer = subject.recall.ask(&subject.principal, question, subject.time);
    Ok((answer.map_err(|Unrecorded| Stopped::UnaskedQuestion)?.map(origin),))
}

fn address((kind, written): (wit::AddressKind, String)) -> Address {
    let kind = match kind {
        wit::AddressKind::Mail => Kind::Mail,
        wit::AddressKind::Host => Kind::Host,
        wit::AddressKind::Link => Kind::Link,
        wit::AddressKind::Number => Kind::Number,
        wit::AddressKind::Token => Kind::Token,
        wit::AddressKind::Repository => Kind::Repository,
        wit::AddressKind::Handle => Kind::Handle,
    };
    Address::new(kind, &written)
}

fn origin(Origin { source, tool, untrusted, order, .. }: Origin) -> wit::Origin {
    let source = match source {
        Source::Prompt => wit::Source::Prompt,
        Source::Approval => wit::Source::Approval,
        Source::Incidental => wit::Source::Incidental,
        Source::Field => wit::Source::Field,
        Source::Text => wit::Source::Text,
        Source::Definition => wit::Source::Definition,
        Source::Dropped => wit::Source::Dropped,
    };
    wit::Origin { source, tool, untrusted, order }
}
