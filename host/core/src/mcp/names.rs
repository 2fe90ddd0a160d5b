//! The names of servers, and the names under which their tools are published.

use crate::digest::Digest;

/// Leaves room for a client's own prefix within the 64 characters that model APIs allow.
pub const MAX_PUBLISHED: usize = 48;
pub const MAX_SERVER: usize = 32;
pub const STATUS_TOOL: &str = "callgate__status";
const HASH_DIGITS: usize = 8;
const RESERVED: [&str; 2] = ["agent", "callgate"];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadServerName {
    #[error(
        "a server's name is up to {MAX_SERVER} letters, digits, `-` and single `_`, and starts with a letter or digit"
    )]
    Malformed,
    #[error("the server name `{0}` is reserved")]
    Reserved(String),
}

/// Says what is wrong with a server's name, if anything.
pub fn check_server(name: &str) -> Result<(), BadServerName> {
    let well_formed = name.len() <= MAX_SERVER
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(is_safe)
        && !name.contains("__")
        && !name.ends_with('_');
    match well_formed {
        false => Err(BadServerName::Malformed),
        true if RESERVED.contains(&name) => Err(BadServerName::Reserved(name.to_owned())),
        true => Ok(()),
    }
}

/// `server__tool` where that is valid everywhere, or else a shortened form that ends in a hash.
/// It depends on these two names alone, so no other tool can change it.
pub fn published(server: &str, tool: &str) -> String {
    let plain = format!("{server}__{tool}");
    let starts_well = server.starts_with(|c: char| c.is_ascii_alphabetic());
    let looks_hashed = tool
        .rsplit_once('_')
        .is_some_and(|(_, end)| end.len() == HASH_DIGITS && end.bytes().all(|byte| byte.is_ascii_hexdigit()));
    if starts_well && plain.len() <= MAX_PUBLISHED && plain.chars().all(is_safe) && !looks_hashed {
        return plain;
    }
    let letters = (!starts_well).then_some('s').into_iter().chain(plain.chars());
    let stem: String =
        letters.map(|c| if is_safe(c) { c } else { '_' }).take(MAX_PUBLISHED - HASH_DIGITS - 1).collect();
    format!("{stem}_{}", Digest::of_parts([server, tool]).short(HASH_DIGITS))
}

fn is_safe(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

#[test]
fn published_names_are_valid_unique_and_stable() {
    let mut rng = fastrand::Rng::with_seed(5);
    let mut seen = std::collections::HashMap::new();
    for _ in 0..20_000 {
        let server = ["a", "a_b", "21st", &"s".repeat(MAX_SERVER)][rng.usize(..4)].to_owned();
        let tool = crate::json::tests::random_text(&mut rng);
        for tool in [published(&server, &tool).split_once("__").unwrap().1.to_owned(), tool] {
            let name = published(&server, &tool);
            assert!(
                name.len() <= MAX_PUBLISHED
                    && name.chars().all(is_safe)
                    && name.starts_with(char::is_alphabetic)
            );
            assert_eq!(*seen.entry(name).or_insert((server.clone(), tool.clone())), (server.clone(), tool));
        }
    }
    assert_eq!(published("notes", "search"), "notes__search");
    assert!(published("notes", "a.b").starts_with("notes__a_b_"));
}
