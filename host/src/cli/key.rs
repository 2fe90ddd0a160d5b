//! `callgate key` and `callgate secret`.

use super::api::{Answer, Api, segment};
use super::output::{self};
use super::{Global, LOCAL, Outcome};
use crate::api::access::{KeyView, NewKey, SecretValue};
use crate::api::paging::Paging;
use crate::api::workspace::NewWorkspaceKey;
use crate::base::config::{Config, NOT_UTF8, Period};
use crate::manage::access::secrets;
use crate::state::store::Role;
use anyhow::{Context, Result};
use callgate_core::globs::Globs;
use serde_json::{Value, json};
use std::io::{IsTerminal, Read};

#[derive(clap::Subcommand)]
pub enum KeyCommand {
    /// List the keys
    #[command(after_help = "Example:\n  callgate key list")]
    List,
    /// Create a key, and show it once
    #[command(after_help = "Example:\n  callgate key create ci-bot --server github --expires-in 30d")]
    Create {
        name: String,
        /// An agent uses tools; the other roles operate the gateway
        #[arg(long, value_enum, default_value = "agent")]
        role: Role,
        /// The person behind it, who cannot approve its calls
        #[arg(long)]
        owner: Option<String>,
        /// A group that policies can match; repeatable
        #[arg(long = "group")]
        groups: Vec<String>,
        /// Limit it to servers that match this glob; repeatable
        #[arg(long = "server")]
        servers: Vec<String>,
        /// Limit it to tools that match this glob; repeatable
        #[arg(long = "tool")]
        tools: Vec<String>,
        /// Such as 30d
        #[arg(long, value_name = "DURATION")]
        expires_in: Option<Period>,
    },
    /// Revoke a key, which also ends its open streams
    #[command(after_help = "Example:\n  callgate key revoke ci-bot")]
    Revoke { name: String },
}

#[derive(clap::Subcommand)]
pub enum SecretCommand {
    /// List the names of the secrets
    #[command(after_help = "Example:\n  callgate secret list")]
    List,
    /// Seal the value on standard input under a name
    #[command(after_help = "Example:\n  callgate secret set github-token < token.txt")]
    Set { name: String },
    /// Delete a secret
    #[command(after_help = "Example:\n  callgate secret remove github-token")]
    Remove { name: String },
    /// Replace the workspace key, under which everything is sealed
    #[command(after_help = "Example:\n  callgate secret rotate-key")]
    RotateKey {
        /// Read the new key's 64 hex digits from standard input, as a key from CALLGATE_SECRET_KEY needs
        #[arg(long)]
        given: bool,
    },
}

impl KeyCommand {
    pub async fn run(self, global: &Global) -> Outcome {
        let api = Api::connect(global)?;
        match self {
            Self::List => {
                api.print_list(
                    "keys",
                    &["name", "role", "owner", "groups", "servers", "tools", "expires_at", "revoked"],
                    "There are no keys.",
                )
                .await
            }
            Self::Revoke { name } => api.print_done(
                &api.delete(&format!("keys/{}", segment(&name))).await?,
                format!("Revoked {name}."),
            ),
            Self::Create { name, role, owner, groups, servers, tools, expires_in } => {
                let [servers, tools] = [servers, tools]
                    .map(|globs| (!globs.is_empty()).then(|| Globs::try_from(globs)).transpose());
                let key = NewKey {
                    name,
                    role: Some(role),
                    owner,
                    groups,
                    servers: servers?,
                    tools: tools?,
                    expires_in,
                };
                api.print(&api.for_a_person()?.post("keys", &key).await?, |key: KeyView| {
                    say!("{}", output::safe(key.token.unwrap_or_default()))
                })
            }
        }
    }
}

impl SecretCommand {
    pub async fn run(self, global: &Global) -> Outcome {
        let config = global.load()?;
        let (name, value) = match self {
            Self::Set { name } => (name, Some(read_secret()?)),
            Self::Remove { name } => (name, None),
            Self::RotateKey { given } => {
                let api = Api::connect(global)?;
                let key = given.then(read_secret).transpose()?;
                let rotated = api.for_a_person()?.post("workspace_key", &NewWorkspaceKey { key }).await?;
                return api.print_done(
                    &rotated,
                    "Rotated. The next start needs the new key, and earlier backups the old one. \
                     If the old key leaked with a copy of the store, change the servers' credentials too.",
                );
            }
            Self::List => {
                let listed = match Api::if_running(global, &config)? {
                    Some(api) => api.list("secrets").await?,
                    None => Answer(
                        json!(secrets::list(
                            &crate::state::workspace::open(&config).await?.1.state(),
                            &Paging::all()
                        )?)
                        .to_string(),
                    ),
                };
                if global.json {
                    output::json(&listed.0)
                } else {
                    output::table(&listed.items::<Value>()?, &["id", "updated_at"], "There are no secrets.")
                }
                return Ok(true);
            }
        };
        set_secrets(global, &config, &[(name.clone(), value.clone())]).await?;
        match value {
            Some(_) => say!("Sealed. Use it in the config as ${{secret:{}}}.", output::safe(name)),
            None => say!("Deleted {}.", output::safe(name)),
        }
        Ok(true)
    }
}

/// Through the gateway if it runs, and otherwise straight in its store.
pub async fn set_secrets(
    global: &Global,
    config: &Config,
    values: &[(String, Option<String>)],
) -> Result<()> {
    let Some(api) = Api::if_running(global, config)? else {
        let (_, store) = crate::state::workspace::open(config).await?;
        return Ok(store
            .transact(|change| {
                values
                    .iter()
                    .try_for_each(|(name, value)| secrets::set(change, LOCAL, name, value.as_deref()))
            })
            .await?);
    };
    for (name, value) in values {
        let path = format!("secrets/{}", segment(name));
        match value {
            Some(value) => api.put(&path, &SecretValue { value: value.clone() }).await?,
            None => api.delete(&path).await?,
        };
    }
    Ok(())
}

pub fn read_secret() -> Result<String> {
    if std::io::stdin().is_terminal() {
        return output::ask_unseen("Value:");
    }
    let mut text = String::new();
    std::io::stdin().take(1 << 20).read_to_string(&mut text).context(NOT_UTF8)?;
    anyhow::ensure!(!text.contains('\0'), NOT_UTF8);
    Ok(callgate_core::text::without_bom(&text).trim_end_matches(['\r', '\n']).to_owned())
}
