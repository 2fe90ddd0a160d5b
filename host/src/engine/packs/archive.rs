//! The container: a plain tar file of a few known names. It is read in memory and never unpacked.

use super::{COMPONENT, MANIFEST, MOST_BYTES, Packed, README, SCHEMA, SETTINGS, TESTS, refusal};
use crate::base::config::Bytes;
use std::collections::BTreeMap;
use std::io::Read;

const MOST_TEXT_BYTES: usize = 4 << 20;
const NAMES: [&str; 6] = [MANIFEST, README, COMPONENT, SETTINGS, SCHEMA, TESTS];

pub type Files = BTreeMap<String, Vec<u8>>;

/// The same files always give the same bytes.
pub fn write(files: &Files) -> std::io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in NAMES.iter().filter_map(|name| files.get_key_value(*name)) {
        let mut header = tar::Header::new_ustar();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        archive.append_data(&mut header, name, bytes.as_slice())?;
    }
    archive.into_inner()
}

pub fn read(bytes: &[u8]) -> Packed<Files> {
    super::check_size(bytes)?;
    let damaged = |error: std::io::Error| refusal(format!("it is not a whole tar file: {error}"));
    let mut archive = tar::Archive::new(bytes);
    let mut files = Files::new();
    // Raw, so that no extension header can rename or resize the entry after it.
    for entry in archive.entries().map_err(damaged)?.raw(true) {
        let mut entry = entry.map_err(damaged)?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        if !NAMES.contains(&name.as_str()) || !entry.header().entry_type().is_file() {
            return Err(refusal(format!(
                "it holds `{name}`; a pack has only the files {}",
                NAMES.join(", ")
            )));
        }
        let limit = if name == COMPONENT { MOST_BYTES } else { MOST_TEXT_BYTES };
        if entry.size() > limit as u64 {
            return Err(refusal(format!("{name} is larger than {}", Bytes(limit))));
        }
        let mut content = Vec::new();
        if entry.read_to_end(&mut content).map_err(damaged)? as u64 != entry.size() {
            return Err(refusal(format!("it is cut short in {name}")));
        }
        if files.insert(name.clone(), content).is_some() {
            return Err(refusal(format!("it holds {name} twice")));
        }
    }
    Ok(files)
}

#[test]
fn only_known_plain_files_of_a_bounded_size_are_read() {
    let cause = |name: &str, kind: tar::EntryType, size: u64, copies: usize| {
        let mut header = tar::Header::new_ustar();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_cksum();
        read(&header.as_bytes().repeat(copies)).unwrap_err().0
    };
    let file = tar::EntryType::Regular;
    assert!(cause("../../etc/cron.d/job", file, 0, 1).contains("it holds `../../etc/cron.d/job`"));
    assert!(cause("/README.md", file, 0, 1).contains("it holds `/README.md`"));
    assert!(cause(README, tar::EntryType::Symlink, 0, 1).contains("it holds `README.md`"));
    assert!(cause(SETTINGS, file, 1 << 32, 1).contains("larger than 4MiB"));
    assert!(cause(SETTINGS, file, 9, 1).contains("cut short"));
    assert!(cause(SETTINGS, file, 0, 2).contains("twice"));
}
