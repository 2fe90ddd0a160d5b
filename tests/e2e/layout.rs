//! The planes and rooms of the host, as `docs/architecture.md` gives them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Each may import only those before it.
const PLANES: [&str; 10] =
    ["base", "state", "engine", "proxy", "api", "manage", "runtime", "admin", "app", "cli"];

struct SourceFile {
    /// Its module's path within its crate.
    module: Vec<String>,
    path: PathBuf,
    code: String,
}

fn sources(folder: &str) -> Vec<SourceFile> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    let files = walkdir::WalkDir::new(&root).into_iter().flatten().map(|entry| entry.into_path());
    let read = |path: PathBuf| {
        let module = path.strip_prefix(&root).unwrap().with_extension("");
        let text = std::fs::read_to_string(&path).unwrap();
        let code =
            text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
        SourceFile {
            module: module.iter().map(|part| part.to_str().unwrap().to_owned()).collect(),
            path,
            code,
        }
    };
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).map(read).collect()
}

/// Every path in some code, with each `a::{b, c}` spelt out.
fn paths_in(code: &str) -> Vec<String> {
    let mut prefixes: Vec<String> = Vec::new();
    let mut paths = Vec::new();
    for piece in code.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_' && c != ':') {
        let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric() && c != '_' && c != ':');
        let path = prefixes.last().cloned().unwrap_or_default() + word;
        if piece.ends_with("::{") {
            prefixes.push(path);
            continue;
        }
        paths.extend((!word.is_empty() && path.contains("::")).then_some(path));
        if piece.ends_with('}') {
            prefixes.pop();
        }
    }
    paths
}

/// What a file names in its own crate, from the crate's root.
fn own_paths(file: &SourceFile) -> Vec<Vec<String>> {
    let resolve = |path: String| {
        let parts: Vec<String> = path.split("::").map(String::from).collect();
        match parts.iter().take_while(|part| *part == "super").count() {
            0 => (parts[0] == "crate").then(|| parts[1..].to_vec()),
            up => Some([&file.module[..file.module.len().saturating_sub(up)], &parts[up..]].concat()),
        }
    };
    paths_in(&file.code).into_iter().filter_map(resolve).collect()
}

#[test]
fn grouped_imports_are_spelt_out() {
    assert_eq!(paths_in("use crate::{a::{b, c}, d};"), ["crate::a::b", "crate::a::c", "crate::d"]);
}

#[test]
fn a_plane_imports_only_those_before_it() {
    let rank = |name: &str| PLANES.iter().position(|plane| *plane == name);
    for file in sources("src").iter().filter(|file| !["lib", "main"].contains(&&*file.module[0])) {
        assert!(rank(&file.module[0]).is_some(), "{} is in no plane", file.path.display());
        for path in own_paths(file) {
            assert!(rank(&path[0]) <= rank(&file.module[0]), "{} uses {path:?}", file.path.display());
        }
    }
}

#[test]
fn no_room_has_a_circle_of_imports() {
    let files = sources("src");
    let rooms: BTreeSet<_> = files.iter().filter_map(|file| file.module.get(..2)).collect();
    let mut imports: BTreeSet<(String, String)> = BTreeSet::new();
    for (file, room) in files.iter().filter_map(|file| Some((file, file.module.get(..2)?))) {
        let paths = own_paths(file);
        let others = paths
            .iter()
            .filter_map(|path| path.get(..2))
            .filter(|other| *other != room && rooms.contains(other));
        imports.extend(others.map(|other| (room.join("::"), other.join("::"))));
    }
    // An import of a room that imports nothing is in no circle, nor is one by a room that nothing imports.
    loop {
        let earlier = imports.clone();
        imports.retain(|(from, to)| {
            earlier.iter().any(|(next, _)| next == to) && earlier.iter().any(|(_, last)| last == from)
        });
        if imports == earlier {
            break;
        }
    }
    assert!(imports.is_empty(), "{imports:?}");
}

#[test]
fn no_type_has_methods_in_more_than_three_files() {
    let policies = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../policies")).unwrap();
    let policies = policies.map(|entry| entry.unwrap().path().join("src").display().to_string());
    for folder in policies.chain(["src".to_owned(), "core/src".to_owned()]) {
        let mut homes: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for file in sources(&folder) {
            let heads = file.code.lines().filter(|line| line.starts_with("impl") && !line.contains(" for "));
            for head in heads {
                let name = head
                    .split([' ', '<', '>'])
                    .filter(|word| word.len() > 1)
                    .find(|word| word.starts_with(char::is_uppercase));
                // Types of two planes may share a name.
                let plane = (folder == "src").then(|| file.module[0].clone());
                homes.entry((plane, name.map(String::from))).or_default().insert(file.path.clone());
            }
        }
        homes.retain(|_, files| files.len() > 3);
        assert!(homes.is_empty(), "{homes:#?}");
    }
}

#[test]
fn what_one_room_owns_is_named_in_no_other() {
    for file in sources("src") {
        for (owned, owner) in [
            ("wasmtime::", "engine::sandbox"),
            ("redb::", "state::store"),
            ("tokio_postgres::", "state::store"),
            ("hyper::client", "base::egress"),
            ("is_modern", "proxy::era"),
            ("Revision::June2025", "proxy::era"),
            ("Revision::March2025", "proxy::era"),
        ] {
            assert!(
                file.module.join("::").starts_with(owner) || !file.code.contains(owned),
                "{} uses {owned}",
                file.path.display()
            );
        }
    }
}
