//! Tells a call's destinations from what it sends them.

use crate::commands;
use crate::destination::{Destination, Sending};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD_INDIFFERENT, URL_SAFE_NO_PAD_INDIFFERENT};
use callgate_addresses::{Address, KeyRole, Kind};
use callgate_sdk::{Json, Text, TextKind};

/// The client reads these, and the destination never does.
const LOCAL_KEYS: [&str; 6] = ["prompt", "method", "format", "selector", "timeout", "type"];
const MOST_NAME_BYTES: usize = 100;

#[derive(Default)]
struct Reader<'a> {
    own: Sending,
    /// Recipients that are no address, such as a channel's name.
    names: Vec<&'a str>,
    owner: Option<&'a str>,
    repository: Option<&'a str>,
    command_words: Vec<&'a str>,
    of_code: Vec<Sending>,
}

/// A tool that only reads sends nothing but its links, and what is named as a body or a header.
pub fn sendings(arguments: &Json, writes: bool) -> Vec<Sending> {
    let mut reader = Reader::default();
    for text in arguments.walk().iter().filter(|text| text.kind != TextKind::Key && !text.text.is_empty()) {
        reader.read(text, writes);
    }
    reader.finish(writes)
}

impl<'a> Reader<'a> {
    fn read(&mut self, text: Text<'a>, writes: bool) {
        let key = text.key().unwrap_or_default();
        let value = text.text;
        let role = match KeyRole::of(key) {
            KeyRole::Generic => role_of_parent(&text),
            role => role,
        };
        let found = match role {
            KeyRole::Command => return self.command_words.push(value),
            KeyRole::Other if key == "args" => return self.command_words.push(value),
            KeyRole::Code => return self.of_code.extend(commands::of_code(value)),
            KeyRole::Sender => return,
            KeyRole::Owner if !value.contains('@') => return self.owner = Some(value),
            KeyRole::Repository if !value.contains(['/', ':']) => return self.repository = Some(value),
            KeyRole::Link => Destination::link(value.trim(), true).into_iter().collect(),
            KeyRole::Prose => Vec::new(),
            KeyRole::Other if key == "raw" => return self.read_mail(value),
            KeyRole::Other | KeyRole::Generic => Destination::of_value(value, false),
            KeyRole::Recipient | KeyRole::Party | KeyRole::Repository | KeyRole::Owner => {
                Destination::of_value(value, true)
            }
        };
        if !found.is_empty() {
            return self.own.destinations.extend(found);
        }
        if matches!(role, KeyRole::Recipient | KeyRole::Party) && value.len() <= MOST_NAME_BYTES {
            self.names.push(value);
        }
        let is_sent = match writes {
            true => !LOCAL_KEYS.contains(&key),
            false => role == KeyRole::Prose || role_of_parent(&text) == KeyRole::Prose,
        };
        if is_sent {
            self.own.body.extend([value, "\n"]);
        }
    }

    /// A whole message with its headers, which may be in Base64.
    fn read_mail(&mut self, raw: &str) {
        let decoded =
            URL_SAFE_NO_PAD_INDIFFERENT.decode(raw).or_else(|_| STANDARD_NO_PAD_INDIFFERENT.decode(raw));
        let message =
            decoded.map_or_else(|_| raw.to_owned(), |bytes| String::from_utf8_lossy(&bytes).into_owned());
        let mut names_recipients = false;
        for line in message.lines().take_while(|line| !line.is_empty()) {
            if !line.starts_with([' ', '\t']) {
                names_recipients =
                    KeyRole::of(line.split(':').next().unwrap_or_default()) == KeyRole::Recipient;
            }
            if names_recipients {
                self.own.destinations.extend(Destination::of_value(line, true));
            }
        }
        self.own.body.push_str(&message);
    }

    fn finish(mut self, writes: bool) -> Vec<Sending> {
        let Sending { destinations, body, names } = &mut self.own;
        if let (Some(owner), Some(name)) = (self.owner, self.repository) {
            destinations
                .push(Destination::Address(Address::new(Kind::Repository, &format!("{owner}/{name}"))));
        }
        let is_link = |destination: &Destination| matches!(destination, Destination::Link { .. });
        if !writes {
            destinations.retain(is_link);
        }
        // Beside a recipient, a link is something that the message shows.
        let has_recipient = !destinations.iter().all(is_link);
        for destination in destinations.iter_mut() {
            if let Destination::Link { has_body, .. } = destination {
                *has_body = !body.is_empty() && !has_recipient;
            }
        }
        let handles = self
            .names
            .iter()
            .filter(|_| writes)
            .map(|name| Destination::Address(Address::new(Kind::Handle, name)));
        if destinations.is_empty() { destinations } else { names }.extend(handles);
        let of_script = commands::of_words(&self.command_words);
        [self.own].into_iter().chain(of_script).chain(self.of_code).collect()
    }
}

fn role_of_parent(text: &Text) -> KeyRole {
    let pointer = text.pointer();
    let mut names = pointer.rsplit('/').filter(|token| token.parse::<usize>().is_err());
    names.nth(1).map_or(KeyRole::Other, KeyRole::of)
}
