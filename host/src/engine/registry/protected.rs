//! The places that policies are told are the gateway's own.

use crate::base::config::{Config, secrecy};
use crate::engine::sandbox::Protected;
use crate::state::workspace::{LOG_FILE, hook_settings_files};
use std::path::{Path, PathBuf};

pub fn protected_places(config: &Config) -> Protected {
    let text = |path: PathBuf| path.display().to_string();
    let own = [config.data_dir.clone(), config.cache_dir()];
    let files = config.files().into_iter().chain(hook_settings_files(&config.data_dir));
    let mut places: Vec<String> = own.into_iter().chain(files).map(text).collect();
    places.push(config.admin_listen.to_string());
    places.sort();
    places.dedup_by(|inner, outer| Path::new(inner).starts_with(outer));

    let readable =
        secrecy::files_without_secrets(config, |text| crate::base::seal::mask_secrets(text) != text)
            .into_iter()
            .chain([config.data_dir.join(LOG_FILE)]);
    Protected { places, readable: readable.map(text).collect() }
}
