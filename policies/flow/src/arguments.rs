//! Tells a call's destinations from what it sends them.

use crate::commands;
use crate::destination::{Destination, Load, Sending};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD_INDIFFERENT, URL_SAFE_NO_PAD_INDIFFERENT};
use callgate_addresses::{Address, KeyRole, Kind, find, words};
use callgate_sdk::{Json, Text, TextKind};
use callgate_shell::is_among;

/// The client reads these, and the destination never does.
const LOCAL_KEYS: &str = "prompt method format selector timeout type";
/// A link under such a key is one that a message shows, and the message is not sent to it.
const SHOWN_LINKS: &str = "image attachment media link icon avatar photo video thumbnail source";
const MOST_NAME_BYTES: usize = 100;
/// A token as long as this is a wallet, whatever its key.
const WALLET_BYTES: usize = 26;

#[derive(Default)]
struct Reader<'a> {
    own: Sending,
    has_body: bool,
    has_source: bool,
    shown_links: Vec<&'a str>,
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

/// For a tool that is not known to send. Its schema may have left a recipient unnamed, within an open object.
pub fn plain_recipients(arguments: &Json) -> Sending {
    let short = arguments.walk().values().filter(|text| text.text.len() <= 4 * MOST_NAME_BYTES);
    let recipients =
        short.filter(|text| text.key().is_some_and(|key| KeyRole::of(key) == KeyRole::Recipient));
    Sending {
        names: recipients.flat_map(|text| Destination::of_value(text.text, true)).collect(),
        ..Sending::default()
    }
}

impl<'a> Reader<'a> {
    fn read(&mut self, text: Text<'a>, writes: bool) {
        let key = text.key().unwrap_or_default();
        let value = text.text;
        let role = match KeyRole::of(key) {
            KeyRole::Generic => roles_of_parents(&text).first().copied().unwrap_or(KeyRole::Other),
            KeyRole::Prose
                if value.len() <= MOST_NAME_BYTES
                    && roles_of_parents(&text).first() == Some(&KeyRole::Recipient) =>
            {
                KeyRole::Recipient
            }
            role => role,
        };
        let found = match role {
            KeyRole::Command => return self.command_words.push(value),
            KeyRole::Other if key == "args" => return self.command_words.push(value),
            KeyRole::Code => return self.of_code.extend(commands::of_code(value)),
            KeyRole::Owner if !value.contains('@') => return self.owner = Some(value),
            KeyRole::Repository if !value.contains(['/', ':']) => return self.repository = Some(value),
            KeyRole::Link if words(key).iter().any(|word| is_among(word, SHOWN_LINKS)) => {
                return self.shown_links.push(value.trim());
            }
            KeyRole::Other | KeyRole::Local if key == "location" && value.starts_with("https://") => {
                return self.shown_links.push(value.trim());
            }
            KeyRole::Link => Destination::link(value.trim(), Load::Body),
            KeyRole::Prose | KeyRole::Sender => Vec::new(),
            KeyRole::Other if key == "raw" => return self.read_mail(value),
            KeyRole::Other | KeyRole::Generic | KeyRole::Local => Destination::of_value(value, false),
            KeyRole::Recipient | KeyRole::Party | KeyRole::Repository | KeyRole::Owner => {
                Destination::of_value(value, true)
            }
        };
        let is_in_body = || roles_of_parents(&text).contains(&KeyRole::Prose);
        let is_sent = match (found.is_empty(), writes) {
            (false, _) => !matches!(found[0], Destination::Link { .. }) && is_in_body(),
            (true, true) => !is_among(key, LOCAL_KEYS) && role != KeyRole::Sender,
            (true, false) => role == KeyRole::Prose || is_in_body(),
        };
        self.has_source |= writes && role == KeyRole::Sender && key.starts_with("source");
        self.has_body |= is_sent;
        if is_sent || found.is_empty() && !is_among(key, LOCAL_KEYS) {
            self.own.body.extend([value, "\n"]);
        }
        if found.is_empty() && writes {
            self.read_names(value, role);
        }
        self.own.destinations.extend(found);
    }

    /// What may be an address although its key does not say so.
    fn read_names(&mut self, value: &'a str, role: KeyRole) {
        if matches!(role, KeyRole::Recipient | KeyRole::Party) && value.len() <= MOST_NAME_BYTES {
            self.names.push(value);
        }
        let may_be_whole =
            matches!(role, KeyRole::Other | KeyRole::Generic) && value.len() <= MOST_NAME_BYTES;
        if !may_be_whole && !value.contains("://") {
            return;
        }
        let has_image = value.contains("![");
        find(value, |found| {
            let is_whole = may_be_whole && found.range.len() == value.len();
            let start = found.range.start;
            let written = &value[found.range];
            match found.address.kind {
                // Whoever shows the message may fetch it, query and all.
                Kind::Host if written.contains('?') || value[..start].ends_with("](") && has_image => {
                    self.own.names.extend(Destination::link(written, Load::Nothing))
                }
                Kind::Token
                    if value.len() < WALLET_BYTES
                        || found
                            .address
                            .text
                            .bytes()
                            .all(|byte| byte.is_ascii_hexdigit() || byte == b'-') => {}
                Kind::Host | Kind::Repository | Kind::Handle | Kind::Token if is_whole => {
                    self.own.names.push(Destination::Address(found.address));
                }
                _ => {}
            }
        });
    }

    /// A whole message with its headers, which may be in Base64.
    fn read_mail(&mut self, raw: &str) {
        let decoded =
            URL_SAFE_NO_PAD_INDIFFERENT.decode(raw).or_else(|_| STANDARD_NO_PAD_INDIFFERENT.decode(raw));
        let message =
            decoded.map_or_else(|_| raw.to_owned(), |bytes| String::from_utf8_lossy(&bytes).into_owned());
        self.read_headers(&message);
        self.own.body.push_str(&message);
        self.has_body = true;
    }

    fn read_headers(&mut self, message: &str) {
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
    }

    fn finish(mut self, writes: bool) -> Vec<Sending> {
        if writes && self.own.destinations.is_empty() {
            self.read_headers(&self.own.body.clone());
        }
        // What an upload sends may be named by no key that says so.
        let own_load = if self.has_body || self.has_source { Load::Body } else { Load::Options };
        let Sending { destinations, names, .. } = &mut self.own;
        if let (Some(owner), Some(name)) = (self.owner, self.repository) {
            destinations
                .push(Destination::Address(Address::new(Kind::Repository, &format!("{owner}/{name}"))));
        }
        destinations.retain(|destination| writes || matches!(destination, Destination::Link { .. }));
        for destination in destinations.iter_mut() {
            if let Destination::Link { load, .. } = destination {
                *load = own_load;
            }
        }
        let handles = self.names.iter().map(|name| Destination::Address(Address::new(Kind::Handle, name)));
        if destinations.is_empty() { &mut *destinations } else { names }.extend(handles);
        let shown_load = if destinations.is_empty() { own_load } else { Load::Nothing };
        destinations
            .extend(self.shown_links.iter().flat_map(|written| Destination::link(written, shown_load)));
        let of_script = commands::of_words(&self.command_words);
        [self.own].into_iter().chain(of_script).chain(self.of_code).collect()
    }
}

/// The nearest first.
fn roles_of_parents(text: &Text) -> Vec<KeyRole> {
    let pointer = text.pointer();
    let names = pointer.rsplit('/').filter(|token| !token.is_empty() && token.parse::<usize>().is_err());
    names.skip(1).map(KeyRole::of).collect()
}
