//! A server's `sandbox` key.

use callgate_core::skill::Manifest;
use schemars::JsonSchema;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const MANIFEST: &str = "manifest";

#[derive(Clone, Debug, PartialEq)]
pub enum SandboxConfig {
    Off,
    /// The manifest's `scopes` declare it.
    Manifest,
    On(Grants),
}

/// With `read`, `write` or `network`, the server gets only what is named. `allow` alone adds to the default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Grants {
    /// Files and folders that it may read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read: Option<Vec<String>>,
    /// Files and folders that it may read and write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub write: Option<Vec<String>>,
    /// The hosts that it may contact, or `"any"`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<String>>")]
    pub network: Option<Network>,
    /// Paths and hosts that are hidden, read-only or held unless granted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Network {
    Any,
    Hosts(Vec<String>),
}

impl Default for SandboxConfig {
    fn default() -> Self {
        Self::On(Grants::default())
    }
}

impl Network {
    pub const ANY: &str = "any";
}

impl Grants {
    pub fn is_declared(&self) -> bool {
        self.read.is_some() || self.write.is_some() || self.network.is_some()
    }

    /// A manifest that leaves its hosts out has not limited them.
    pub fn of_manifest(manifest: &Manifest) -> Self {
        let scopes = &manifest.scopes;
        let folders = |globs: &[String]| {
            let folder = |glob: &String| glob.trim_end_matches("/**").trim_end_matches("/*").to_owned();
            Some(globs.iter().map(folder).collect())
        };
        let hosts = scopes.network.as_ref().map(|hosts| hosts.sources().to_vec());
        let hosts = hosts.filter(|hosts| hosts.iter().all(|host| host != "*"));
        Self {
            read: folders(&scopes.filesystem.read),
            write: folders(&scopes.filesystem.write),
            network: Some(hosts.map_or(Network::Any, Network::Hosts)),
            allow: Vec::new(),
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.read.iter().chain(&self.write).flatten().chain(&self.allow)
    }

    /// As the value of `sandbox`.
    pub fn to_toml(&self) -> String {
        let list = |entries: &[String]| entries.iter().collect::<toml_edit::Value>();
        let network = self.network.as_ref().map(|network| match network {
            Network::Any => Network::ANY.into(),
            Network::Hosts(hosts) => list(hosts),
        });
        let keys = [
            ("read", self.read.as_deref().map(list)),
            ("write", self.write.as_deref().map(list)),
            ("network", network),
            ("allow", (!self.allow.is_empty()).then(|| list(&self.allow))),
        ];
        let table: toml_edit::InlineTable =
            keys.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        table.to_string()
    }
}

impl Serialize for SandboxConfig {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Off => false.serialize(serializer),
            Self::Manifest => MANIFEST.serialize(serializer),
            Self::On(grants) => grants.serialize(serializer),
        }
    }
}

impl Serialize for Network {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Any => Network::ANY.serialize(serializer),
            Self::Hosts(hosts) => hosts.serialize(serializer),
        }
    }
}

// Written out, since a derived choice of forms would not name the key that is wrong.
impl<'de> Deserialize<'de> for SandboxConfig {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Forms;
        impl<'de> Visitor<'de> for Forms {
            type Value = SandboxConfig;

            fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                formatter.write_str("a table of grants, \"manifest\" or false")
            }

            fn visit_bool<E>(self, is_on: bool) -> Result<Self::Value, E> {
                Ok(if is_on { SandboxConfig::default() } else { SandboxConfig::Off })
            }

            fn visit_str<E: Error>(self, word: &str) -> Result<Self::Value, E> {
                (word == MANIFEST)
                    .then_some(SandboxConfig::Manifest)
                    .ok_or_else(|| E::invalid_value(Unexpected::Str(word), &self))
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
                Grants::deserialize(MapAccessDeserializer::new(table)).map(SandboxConfig::On)
            }
        }
        deserializer.deserialize_any(Forms)
    }
}

impl<'de> Deserialize<'de> for Network {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Forms;
        impl<'de> Visitor<'de> for Forms {
            type Value = Network;

            fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                formatter.write_str("a list of hosts, or \"any\"")
            }

            fn visit_str<E: Error>(self, word: &str) -> Result<Network, E> {
                (word == Network::ANY)
                    .then_some(Network::Any)
                    .ok_or_else(|| E::invalid_value(Unexpected::Str(word), &self))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, hosts: A) -> Result<Network, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(hosts)).map(Network::Hosts)
            }
        }
        deserializer.deserialize_any(Forms)
    }
}
