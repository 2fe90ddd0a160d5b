//! How one config differs from another: after a reload, or on another replica.

use super::{Config, ConfigError, PolicyConfig};
use std::collections::BTreeMap;

/// Each replica has its own, and only a start can change them.
const PROCESS_KEYS: [&str; 8] =
    ["listen", "admin_listen", "data_dir", "cache_dir", "workers", "ca_file", "log_format", "store"];

fn needs_restart(key: &str) -> bool {
    PROCESS_KEYS.contains(&key) || key == "max_staleness"
}

fn may_differ_between_replicas(key: &str) -> bool {
    PROCESS_KEYS.contains(&key) || ["tls", "admin_tls", "event_sink"].contains(&key)
}

impl Config {
    /// All that replicas should agree on: the shared keys, and the files of the policies.
    pub fn shared_text(&self) -> Vec<u8> {
        let mut table = self.source.parse_toml::<toml::Table>().unwrap_or_default();
        table.retain(|key, _| !may_differ_between_replicas(key));
        let files =
            self.policies.values().flat_map(PolicyConfig::files).map(|path| self.source.resolve(path));
        let contents = files.chain(self.lock.clone()).map(|path| std::fs::read(path).unwrap_or_default());
        let digest = callgate_core::digest::Digest::of_parts(contents);
        format!("{}{digest}", serde_json::json!(table)).into()
    }

    /// The top-level keys, and the names within tables, whose text differs from an earlier file's.
    pub fn changed_keys(&self, earlier: &Self) -> Vec<String> {
        let [old, new] = [earlier, self].map(|config| {
            let entries = config.source.parse_toml::<toml::Table>().unwrap_or_default().into_iter().flat_map(
                |(key, value)| match value {
                    toml::Value::Table(table) => {
                        table.into_iter().map(|(name, value)| (format!("{key}.{name}"), value)).collect()
                    }
                    value => vec![(key, value)],
                },
            );
            entries.collect::<BTreeMap<_, _>>()
        });
        let keys: std::collections::BTreeSet<_> = old.keys().chain(new.keys()).collect();
        keys.into_iter().filter(|key| old.get(*key) != new.get(*key)).cloned().collect()
    }

    /// Refuses a reload that changes what only a start can, rather than seem to apply it.
    pub fn keeping_fixed_keys_of(self, running: &Self) -> Result<Self, ConfigError> {
        let is_fixed = |key: &String| needs_restart(key.split('.').next().unwrap_or(key));
        let toggled = [("tls", &self.tls, &running.tls), ("admin_tls", &self.admin_tls, &running.admin_tls)];
        let toggled = toggled
            .into_iter()
            .find(|(_, new, old)| new.is_some() != old.is_some())
            .map(|(key, ..)| key.to_owned());
        match self.changed_keys(running).into_iter().find(is_fixed).or(toggled) {
            Some(key) => Err(self.source.fault(
                &format!("/{}", key.replace('.', "/")),
                format!("a change to `{key}` needs a restart"),
            )),
            None => Ok(Self { listen: running.listen, admin_listen: running.admin_listen, ..self }),
        }
    }
}
