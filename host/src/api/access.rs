//! Keys, secrets and links to the console.

use crate::base::clock::timestamp;
use crate::base::config::Period;
use crate::state::store::{KeyRecord, Role};
use callgate_core::globs::Globs;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct KeyView {
    pub id: String,
    pub name: String,
    pub role: Role,
    pub owner: Option<String>,
    pub groups: Vec<String>,
    pub servers: Option<Globs>,
    pub tools: Option<Globs>,
    pub created_at: String,
    pub expires_at: Option<String>,
    pub revoked: bool,
    /// Only in the answer that creates the key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewKey {
    pub name: String,
    /// The default is `agent`.
    pub role: Option<Role>,
    /// The person behind it, who cannot approve its calls.
    pub owner: Option<String>,
    #[serde(default)]
    pub groups: Vec<String>,
    pub servers: Option<Globs>,
    pub tools: Option<Globs>,
    pub expires_in: Option<Period>,
}

impl KeyView {
    pub fn of(name: &str, record: &KeyRecord) -> Self {
        let KeyRecord { role, owner, groups, servers, tools, created_at, expires_at, revoked, .. } =
            record.clone();
        let created_at = timestamp(created_at);
        let expires_at = expires_at.map(timestamp);
        Self {
            id: name.to_owned(),
            name: name.to_owned(),
            role,
            owner,
            groups,
            servers,
            tools,
            created_at,
            expires_at,
            revoked,
            token: None,
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct SecretView {
    pub id: String,
    pub updated_at: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretValue {
    pub value: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ConsoleLink {
    /// Signs in once, within ten minutes.
    pub url: String,
}
