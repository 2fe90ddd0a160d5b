//! Logins to servers.

use crate::base::clock::timestamp;
use crate::base::oauth::Return;
use crate::engine::registry::LoginState;
use crate::state::store::LoginRecord;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LoginStart {
    /// A loopback URL at which the caller waits for the browser.
    pub redirect_uri: String,
    /// For an Admin: whose login it is. The default is the caller's own.
    pub user: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct LoginTicket {
    pub authorization_url: String,
    /// Goes back with what the browser brings.
    pub ticket: String,
}

/// Either a `token`, or a `ticket` and an `answer`.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LoginFinish {
    pub token: Option<String>,
    pub ticket: Option<String>,
    pub answer: Return,
    pub user: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Whose {
    pub user: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct LoginView {
    pub id: String,
    pub server: String,
    /// Null for a shared login.
    pub user: Option<String>,
    pub state: LoginState,
    pub updated_at: String,
}

impl LoginView {
    pub fn of(id: &str, record: &LoginRecord) -> Self {
        let (server, user) =
            id.split_once('/').map_or((id, None), |(server, user)| (server, Some(user.to_owned())));
        let state = if record.expired { LoginState::Expired } else { LoginState::Valid };
        Self {
            id: id.to_owned(),
            server: server.to_owned(),
            user,
            state,
            updated_at: timestamp(record.updated_at),
        }
    }
}
