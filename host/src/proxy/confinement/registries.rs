//! What stands in for the user's `.npmrc`. With none, npm would ask the public registry for a private package's name.

use super::places::Homes;
use std::path::PathBuf;

pub const NPM_SETTINGS: &str = "~/.npmrc";
const MOST_BYTES: usize = 8192;

/// Each such file, with only its lines that name a registry, and those with no login.
pub fn stand_ins(homes: &Homes) -> Vec<(PathBuf, String)> {
    let with_text = |file: PathBuf| {
        let kept = registries_in(&std::fs::read_to_string(&file).ok()?);
        (1..MOST_BYTES).contains(&kept.len()).then_some((file, kept))
    };
    homes.places(NPM_SETTINGS).filter_map(with_text).collect()
}

/// Whether npm finds a login in the user's settings.
pub fn has_login(homes: &Homes) -> bool {
    let mut texts = homes.places(NPM_SETTINGS).filter_map(|file| std::fs::read_to_string(file).ok());
    texts.any(|text| !registries_in(&text).is_empty() && text.contains("_auth"))
}

pub(super) fn registries_in(settings: &str) -> String {
    let kept = settings.trim_start_matches('\u{feff}').lines().filter_map(|line| {
        let (key, value) = line.split_once('=')?;
        let key = Some(key.trim())
            .filter(|key| *key == "registry" || key.starts_with('@') && key.ends_with(":registry"))?;
        // One that cannot be read must still not fall back to the public one.
        let url = url::Url::parse(value.trim().trim_matches(['"', '\''])).ok().filter(url::Url::has_host);
        let place = url.map(|url| url.origin().ascii_serialization() + url.path());
        Some(format!("{key}={}\n", place.as_deref().unwrap_or("https://withheld.invalid/")))
    });
    kept.collect()
}
