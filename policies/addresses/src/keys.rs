//! What the name of an argument or a field says of its value.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeyRole {
    /// Who or what is sent to.
    Recipient,
    /// A person, an account or a place, which is a recipient if the tool sends.
    Party,
    Sender,
    Link,
    Repository,
    /// Who a repository belongs to.
    Owner,
    /// Free text, or other data that a call carries.
    Prose,
    Command,
    Code,
    /// A path or a branch, which may look like a repository.
    Local,
    /// It says nothing by itself, as `id` does.
    Generic,
    Other,
}

const MOST_KEY_BYTES: usize = 100;

/// In lower case and singular: `callback` and `url` for `callbackURLs`.
pub fn words(name: &str) -> Vec<String> {
    let mut spaced = String::with_capacity(name.len() + 4);
    let mut was_lower = false;
    for c in name.chars() {
        if c.is_uppercase() && was_lower {
            spaced.push(' ');
        }
        was_lower = c.is_lowercase() || c.is_ascii_digit();
        spaced.extend(c.to_lowercase());
    }
    spaced.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(singular).collect()
}

fn singular(word: &str) -> String {
    match word {
        "news" | "sms" | "status" | "series" | "whois" | "aws" | "mms" => word.to_owned(),
        _ if word.len() > 4 && word.ends_with("ies") => format!("{}y", &word[..word.len() - 3]),
        _ if word.ends_with("sses") || word.ends_with("ches") => word[..word.len() - 2].to_owned(),
        _ if word.len() > 2 && !word.ends_with("ss") => word.strip_suffix('s').unwrap_or(word).to_owned(),
        _ => word.to_owned(),
    }
}

impl KeyRole {
    pub fn of(key: &str) -> Self {
        if key.len() > MOST_KEY_BYTES {
            return Self::Other;
        }
        let words = words(key);
        let says_little = |word: &&str| {
            matches!(
                *word,
                "id" | "slug"
                    | "number"
                    | "no"
                    | "num"
                    | "name"
                    | "list"
                    | "value"
                    | "full"
                    | "item"
                    | "address"
            )
        };
        let mut telling = words.iter().map(String::as_str).filter(|word| !says_little(word));
        let Some(last) = telling.clone().next_back() else {
            let is_place = words.iter().any(|word| word == "address" || word == "number");
            return if is_place { Self::Party } else { Self::Generic };
        };
        let is_only_word = words.len() == 1;
        match (telling.next(), Self::of_word(last)) {
            (_, Self::Link) => Self::Link,
            (Some("from" | "sender" | "author" | "requester" | "source"), role) if role != Self::Prose => {
                Self::Sender
            }
            (
                Some(
                    "adapt" | "assigned" | "relative" | "related" | "alternative" | "up" | "date" | "valid"
                    | "starts" | "start" | "end",
                ),
                Self::Recipient,
            ) if matches!(last, "to" | "with") => Self::Party,
            (Some("in"), _) => Self::Other,
            (Some("to" | "recipient" | "destination" | "dest" | "payee" | "beneficiary"), Self::Party) => {
                Self::Recipient
            }
            (_, Self::Prose) if words.last().is_some_and(|word| word == "id") => Self::Other,
            (_, Self::Code) if !is_only_word && !matches!(&*words[0], "python" | "js" | "javascript") => {
                Self::Other
            }
            (_, role) => role,
        }
    }

    fn of_word(word: &str) -> Self {
        match word {
            "to" | "cc" | "bcc" | "recipient" | "receiver" | "addressee" | "email" | "mail" | "phone"
            | "mobile" | "tel" | "telephone" | "msisdn" | "fax" | "payee" | "beneficiary" | "iban"
            | "wallet" | "attendee" | "guest" | "invitee" | "participant" | "collaborator" | "grantee"
            | "delegate" | "channel" | "chat" | "room" | "with" | "signer" | "remote" | "forward"
            | "queue" => Self::Recipient,
            "user" | "username" | "login" | "handle" | "member" | "principal" | "contact" | "person"
            | "people" | "account" | "acct" | "destination" | "dest" | "target" | "host" | "hostname"
            | "domain" | "server" | "assignee" | "reviewer" | "bucket" | "group" | "team" | "customer"
            | "counterparty" | "creditor" | "conversation" | "peer" | "project" => Self::Party,
            "url" | "uri" | "link" | "href" | "endpoint" | "webhook" | "callback" => Self::Link,
            "repo" | "repository" => Self::Repository,
            "owner" | "org" | "organization" | "namespace" | "workspace" => Self::Owner,
            "body" | "text" | "content" | "message" | "msg" | "subject" | "title" | "description"
            | "comment" | "note" | "memo" | "summary" | "snippet" | "html" | "markdown" | "detail"
            | "instruction" | "remark" | "reference" | "caption" | "bio" | "data" | "payload" | "json"
            | "header" | "form" | "cookie" | "param" | "query" | "attachment" => Self::Prose,
            "command" | "cmd" | "script" | "commandline" | "argv" => Self::Command,
            "code" => Self::Code,
            "path" | "file" | "filename" | "filepath" | "folder" | "dir" | "directory" | "branch" | "ref"
            | "head" | "base" | "label" | "type" | "zone" | "timezone" | "model" => Self::Local,
            _ => Self::Other,
        }
    }
}
