//! The workspace as a whole: backups, its key, and dropping what has expired.

use super::{Control, Done, Error, invalid, require};
use crate::base::seal::{self, Key};
use crate::state::auth::Principal;
use crate::state::store::{Role, StoreError, Workspace};
use crate::state::workspace::{KEY_FILE, KEY_VARIABLE, NEXT_KEY_FILE, secret_variable};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewWorkspaceKey {
    /// 64 hex digits. It may be left out where the gateway keeps its key in its own file.
    pub key: Option<String>,
}

impl Control {
    pub async fn backup(&self, actor: &Principal) -> Done<std::fs::File> {
        require(actor, Role::Admin)?;
        let audited = self.store.transact(|change| {
            change.audit(&actor.name, "workspace.backup", self.store.state().workspace_id(), json!({}));
            Done::Ok(())
        });
        audited.await?;
        self.pipeline.journal.flush().await?;
        Ok(self.store.backup(&self.config().data_dir).await?)
    }

    /// The new key is on disk before the store needs it, so a crash at any point leaves a key that opens.
    pub async fn rotate_workspace_key(&self, actor: &Principal, new: NewWorkspaceKey) -> Done<()> {
        require(actor, Role::Admin)?;
        let (_turn, config) = (self.policy_turn.lock().await, self.config());
        let has_own_file = secret_variable(KEY_VARIABLE).is_ok_and(|key| key.is_none());
        if new.key.is_none() && (!has_own_file || config.store.is_some()) {
            return Err(Error::Conflict(format!(
                "the key comes from outside, so give the new one, and then put it in {KEY_VARIABLE}"
            )));
        }
        let hex = new.key.unwrap_or_else(|| hex::encode(seal::random::<32>()));
        let key = Key::from_hex(&hex).ok_or_else(|| invalid("a workspace key is 64 hex digits"))?;
        let next = config.data_dir.join(NEXT_KEY_FILE);
        if has_own_file {
            seal::write_private(&next, hex.trim().as_bytes()).map_err(StoreError::from)?;
        }
        let data_key = self.store.wrapped_key(&key);
        let rotated = self.store.transact(|change| {
            if let Some(workspace) = change.workspace.get(Workspace::ID).cloned() {
                change.put(
                    Workspace::ID,
                    Workspace { data_key: data_key.clone(), ..Workspace::clone(&workspace) },
                );
                change.audit(&actor.name, "workspace.rotate_key", &workspace.id, json!({}));
            }
            Done::Ok(())
        });
        rotated.await?;
        if has_own_file {
            std::fs::rename(next, config.data_dir.join(KEY_FILE)).map_err(StoreError::from)?;
        }
        Ok(())
    }

    pub async fn tidy(&self) -> Done<()> {
        let (now, events) = (crate::base::clock::now(), self.config().events.clone());
        self.pipeline.counters.forget_expired(now);
        if self.leads(|_| true) {
            self.store.expire(now, events.max_age.millis(), events.max_size.0 as u64).await?;
            let forgotten = self.store.transact(|change| {
                change.forget_expired();
                Done::Ok(())
            });
            forgotten.await?;
        }
        self.current_insights().await.map(drop)
    }

    /// Sends the spans that wait, or drops them if the collector does not take them.
    pub async fn export_spans(&self) -> Result<(), String> {
        let Some(otlp) = self.config().otlp.clone() else { return Ok(()) };
        let headers = otlp.headers.into_iter().map(|(name, value)| Ok((name, self.expand(&value)?)));
        self.tracer.export(&self.egress, &otlp.endpoint, headers.collect::<Result<_, String>>()?).await
    }
}
