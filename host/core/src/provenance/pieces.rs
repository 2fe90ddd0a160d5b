//! All the text of a result in one buffer, with what each piece of it is.

use super::{Address, Kind};
use crate::json::{self, Document, Value};
use crate::labels::Voice;
use callgate_addresses::{KeyRole, find};
use std::collections::HashMap;
use std::ops::Range;

/// Past this, an index would be many times the size of its text, which is then read with no structure.
const MOST_VALUES: usize = 2_000_000;
/// How deeply JSON may be quoted within JSON and still have fields.
const MOST_QUOTINGS: usize = 2;
const MOST_PARTY_BYTES: usize = 400;
const MOST_HEADERS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Text,
    /// A JSON string of the server's own structure.
    Value,
    /// One under a key such as `body`.
    Prose,
    /// Nothing but mailboxes, which may have names.
    Party,
    Sender,
    Number,
}

pub(super) struct Piece {
    start: u32,
    end: u32,
    pub role: Role,
    /// Its place among the senders.
    pub sender: Option<u32>,
}

#[derive(Default)]
pub struct Pieces {
    /// Each piece is followed by a line feed.
    pub text: String,
    list: Vec<Piece>,
    pub(super) senders: Vec<Address>,
}

/// Where in a result a value stands.
#[derive(Clone, Copy)]
struct Place {
    /// It is within `structuredContent`, or JSON that a text quotes.
    is_data: bool,
    key: KeyRole,
    sender: Option<u32>,
    quotings: usize,
}

struct Reader {
    pieces: Pieces,
    has_fields: bool,
    /// Records repeat their keys.
    roles: HashMap<String, KeyRole>,
}

impl Piece {
    pub fn range(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

impl Pieces {
    /// `result` is JSON, and `arguments` are those of its call.
    pub fn of_result(result: &str, voice: Voice, arguments: Value) -> Self {
        let pieces = Self { senders: place_named_by(arguments).into_iter().collect(), ..Self::default() };
        let sender = (!pieces.senders.is_empty()).then_some(0);
        let mut reader = Reader { pieces, has_fields: voice != Voice::Verbatim, roles: HashMap::new() };
        match Document::parse_at_most(result.to_owned(), MOST_VALUES) {
            Ok(document) => {
                reader.visit(
                    document.root(),
                    Place { is_data: false, key: KeyRole::Other, sender, quotings: MOST_QUOTINGS },
                );
            }
            Err(_) => reader.pieces.push(&json::unescaped(result), Role::Prose, sender),
        }
        reader.pieces
    }

    pub(super) fn of_arguments(arguments: Value) -> Self {
        let mut pieces = Self { senders: place_named_by(arguments).into_iter().collect(), ..Self::default() };
        pieces.push_strings(arguments);
        pieces
    }

    pub(super) fn sender_of_all(&self) -> Option<&Address> {
        self.senders.first()
    }

    pub(super) fn at(&self, offset: usize) -> &Piece {
        &self.list[self.list.partition_point(|piece| (piece.end as usize) < offset).min(self.list.len() - 1)]
    }

    fn push_strings(&mut self, value: Value) {
        value.as_str().into_iter().for_each(|text| self.text.extend([&*text, "\n"]));
        value
            .members()
            .map(|(_, member)| member)
            .chain(value.items())
            .for_each(|inner| self.push_strings(inner));
    }

    fn push(&mut self, text: &str, role: Role, sender: Option<u32>) {
        let start = self.text.len() as u32;
        self.text.reserve(text.len() + 1);
        self.text.extend([text, "\n"]);
        self.list.push(Piece { start, end: start + text.len() as u32, role, sender });
    }

    fn add_sender(&mut self, written: &str) -> Option<u32> {
        let sender =
            Some(written).filter(|written| written.len() <= MOST_PARTY_BYTES).and_then(last_party_in)?;
        self.senders.push(sender);
        Some(self.senders.len() as u32 - 1)
    }
}

impl Reader {
    fn visit(&mut self, value: Value, place: Place) {
        match value.kind() {
            json::Kind::String => self.string(&value.as_str().unwrap_or_default(), place),
            json::Kind::Number if place.is_data => self.pieces.push(value.raw(), Role::Number, place.sender),
            json::Kind::Array => value.items().for_each(|item| self.visit(item, place)),
            json::Kind::Object if place.is_data => self.record(value, place),
            json::Kind::Object => self.envelope(value, place),
            _ => {}
        }
    }

    /// The protocol's own words, and images and files in Base64, are left out.
    fn envelope(&mut self, value: Value, place: Place) {
        for (key, member) in value.members() {
            match &*key {
                "structuredContent" => self.visit(member, Place { is_data: true, ..place }),
                "data" | "blob" if value.get("mimeType").is_some() && !member.raw().contains(' ') => {}
                "type" | "mimeType" | "resultType"
                    if member.raw().len() < 40 && !member.raw().contains('@') => {}
                "resource" => {
                    let had_fields = std::mem::replace(&mut self.has_fields, false);
                    self.visit(member, place);
                    self.has_fields = had_fields;
                }
                "content" | "contents" | "text" | "isError" => self.visit(member, place),
                _ => {
                    self.pieces.push(&key, Role::Text, place.sender);
                    self.visit(member, place);
                }
            }
        }
    }

    fn record(&mut self, value: Value, place: Place) {
        let members: Vec<_> =
            value.members().map(|(key, member)| (self.role_of(&key), key, member)).collect();
        let from = members.iter().find(|(role, ..)| *role == KeyRole::Sender && self.has_fields);
        // What was read in one repository or channel may be quoted there, whoever wrote it.
        let sender = place.sender.or_else(|| self.pieces.add_sender(from?.2.raw()));
        for (role, key, member) in members {
            self.pieces.push(&key, Role::Text, sender);
            let is_part = place.key == KeyRole::Sender && role != KeyRole::Prose;
            self.visit(member, Place { key: if is_part { place.key } else { role }, sender, ..place });
        }
    }

    fn role_of(&mut self, key: &str) -> KeyRole {
        self.roles
            .get(key)
            .copied()
            .unwrap_or_else(|| *self.roles.entry(key.to_owned()).or_insert(KeyRole::of(key)))
    }

    fn string(&mut self, text: &str, place: Place) {
        let is_servers_own = self.has_fields && place.key != KeyRole::Prose && place.key != KeyRole::Sender;
        if is_servers_own
            && place.quotings > 0
            && text.trim_start().starts_with(['{', '['])
            && let Ok(quoted) = Document::parse_at_most(text.to_owned(), MOST_VALUES)
        {
            return self.visit(quoted.root(), Place { is_data: true, quotings: place.quotings - 1, ..place });
        }
        let role = match place.key {
            _ if !self.has_fields => Role::Text,
            KeyRole::Prose => Role::Prose,
            KeyRole::Sender if is_only_parties(text) => Role::Sender,
            _ if !place.is_data || text.contains('\n') => return self.message(text, place.sender),
            _ if is_only_parties(text) => Role::Party,
            _ => Role::Value,
        };
        self.pieces.push(text, role, place.sender);
    }

    /// A text that starts with a mail's headers has those as its fields.
    fn message(&mut self, text: &str, sender: Option<u32>) {
        let header_in = |line: &'_ str| {
            let (name, value) = line.split_once(": ")?;
            let is_name = name.len() <= 20
                && name.bytes().all(|byte| byte.is_ascii_alphabetic() || b" -".contains(&byte));
            is_name.then(|| (KeyRole::of(name), value.trim().to_owned(), line.len()))
        };
        let lines = text
            .split_inclusive('\n')
            .take(MOST_HEADERS)
            .take_while(|line| line.len() <= 4 * MOST_PARTY_BYTES);
        let headers: Vec<_> = lines.map_while(header_in).collect();
        let Some((_, from, _)) =
            headers.iter().find(|(role, value, _)| *role == KeyRole::Sender && is_only_parties(value))
        else {
            return self.pieces.push(text, Role::Text, sender);
        };
        let rest = &text[headers.iter().map(|(.., length)| length).sum()..];
        // In a list of messages, the first sender wrote only its own.
        let sender = sender.or_else(|| self.pieces.add_sender(from).filter(|_| !rest.contains("\nFrom: ")));
        let mut start = 0;
        for (role, value, length) in &headers {
            let role = match role {
                KeyRole::Sender if value == from => Role::Sender,
                KeyRole::Recipient if is_only_parties(value) => Role::Party,
                _ => Role::Text,
            };
            self.pieces.push(text[start..start + length].trim_end(), role, sender);
            start += length;
        }
        self.pieces.push(rest, Role::Text, sender);
    }
}

/// One phone number, or mailboxes with no other address in their names.
fn is_only_parties(text: &str) -> bool {
    let is_phone =
        text.len() >= 7 && text.bytes().all(|byte| byte.is_ascii_digit() || b"+-() ".contains(&byte));
    let is_mailbox = |item: &str| {
        let (name, mailbox) =
            item.trim().strip_suffix('>').and_then(|item| item.rsplit_once('<')).unwrap_or(("", item.trim()));
        let is_plain_name =
            name.len() <= 60 && !name.contains(|c: char| c.is_ascii_digit() || "@/#".contains(c));
        is_plain_name && mailbox.matches('@').count() == 1 && !mailbox.contains([' ', '/'])
    };
    text.len() <= 4 * MOST_PARTY_BYTES && (is_phone || text.contains('@') && text.split(',').all(is_mailbox))
}

/// The last mailbox, since a name before it may look like one. Or else the first number.
fn last_party_in(written: &str) -> Option<Address> {
    let mut all = Vec::new();
    find(written, |found| all.push(found.address));
    let mailbox = all.iter().rfind(|address| address.kind == Kind::Mail);
    mailbox.or_else(|| all.iter().find(|address| address.kind == Kind::Number)).cloned()
}

/// The repository or the channel that a call reads from.
fn place_named_by(arguments: Value) -> Option<Address> {
    let named = |keys: &[&str]| keys.iter().find_map(|key| arguments.string(key));
    if let Some(channel) = named(&["channel", "channel_id", "channelId", "chat_id"]) {
        let mut token = None;
        find(&channel, |found| token = token.take().or(Some(found.address)));
        return token.or_else(|| Some(Address::new(Kind::Handle, &channel)));
    }
    let name = named(&["repo", "repository"])?;
    let whole = named(&["owner", "org"]).map_or(name.to_string(), |owner| format!("{owner}/{name}"));
    Some(Address::new(Kind::Repository, &whole))
}
