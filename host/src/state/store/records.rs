//! The stored records. Their JSON is the store's format.

use super::{
    Announcement, FORMAT, PackHistory, PackUse, PublisherKey, Revocation, Row, Stamp, StoreError,
    StoreResult, Update,
};
use crate::base::config::{Capability, PolicyLimits, PolicyMode, Selector, ServerConfig};
use callgate_core::Millis;
use callgate_core::approval::{Hold, TimedGrant};
use callgate_core::baseline::{Lens, Pin};
use callgate_core::code::CodeRecord;
use callgate_core::digest::Digest;
use callgate_core::globs::Globs;
use callgate_core::skill::Skill;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

pub type Table<R> = Arc<BTreeMap<String, Arc<R>>>;

/// The ids whose records were written or deleted between two states of a table.
pub fn changed_ids<'a, R>(before: &'a Table<R>, after: &'a Table<R>) -> Vec<&'a str> {
    let mut changed = Vec::new();
    if Arc::ptr_eq(before, after) {
        return changed;
    }
    let mut earlier = before.iter().peekable();
    for (id, record) in after.iter() {
        while let Some((deleted, _)) = earlier.next_if(|(known, _)| *known < id) {
            changed.push(deleted.as_str());
        }
        let own = earlier.next_if(|(known, _)| *known == id);
        changed.extend(own.is_none_or(|(_, known)| !Arc::ptr_eq(known, record)).then_some(id.as_str()));
    }
    changed.extend(earlier.map(|(deleted, _)| deleted.as_str()));
    changed
}

pub trait Record: Serialize + DeserializeOwned {
    const TABLE: &str;
    fn table(state: &mut State) -> &mut Table<Self>;
}

macro_rules! tables {
    ($($table:ident: $record:ty),* $(,)?) => {
        /// Every record as of one change sequence number.
        #[derive(Clone, Default)]
        pub struct State {
            pub sequence: u64,
            $(pub $table: Table<$record>,)*
        }

        $(impl Record for $record {
            const TABLE: &str = stringify!($table);

            fn table(state: &mut State) -> &mut Table<Self> {
                &mut state.$table
            }
        })*

        impl State {
            fn take_in(&mut self, row: &Row) -> serde_json::Result<()> {
                match (row.table.as_str(), &row.json) {
                    $((stringify!($table), Some(json)) => _ = Arc::make_mut(&mut self.$table).insert(row.id.clone(), serde_json::from_slice(json)?),
                    (stringify!($table), None) => _ = Arc::make_mut(&mut self.$table).remove(&row.id),)*
                    _ => return Err(serde::de::Error::custom("no such table")),
                }
                Ok(())
            }
        }
    };
}

tables! {
    workspace: Workspace,
    servers: ServerRecord,
    skills: SkillRecord,
    policies: PolicyRecord,
    keys: KeyRecord,
    secrets: SecretRecord,
    holds: Hold,
    grants: TimedGrant,
    publishers: PublisherKey,
    revocations: Revocation,
    packs: PackHistory,
    logins: LoginRecord,
    webhooks: WebhookRecord,
    announcements: Announcement,
    sessions: SessionRecord,
    cursors: Cursor,
    reach: super::reach::ReachRecord,
}

impl State {
    /// This state, with what has changed since.
    pub(super) fn updated(&self, Update { sequence, is_whole, rows }: &Update) -> StoreResult<Self> {
        let workspace = rows.iter().find(|row| row.table == Workspace::TABLE);
        let format = workspace.and_then(|row| {
            serde_json::from_slice::<serde_json::Value>(row.json.as_ref()?).ok()?["format"].as_u64()
        });
        if let Some(newer) = format.filter(|format| *format > FORMAT.into()) {
            return Err(StoreError::Newer(newer as u32));
        }
        let mut state =
            Self { sequence: *sequence, ..if *is_whole { Self::default() } else { self.clone() } };
        for row in rows {
            state
                .take_in(row)
                .map_err(|error| StoreError::Damaged(format!("{} {}: {error}", row.table, row.id)))?;
        }
        Ok(state)
    }

    /// Each live revision and each candidate: its policy's name, itself, and whether it is a candidate.
    pub fn running_revisions(&self) -> Vec<(&str, &PolicyRevision, bool)> {
        let both = self.policies.iter().flat_map(|(name, record)| {
            [(record.live, false), (record.candidate, true)]
                .map(|(number, candidate)| Some((name.as_str(), record.revision(number)?, candidate)))
        });
        both.flatten().collect()
    }

    pub fn workspace_id(&self) -> &str {
        self.workspace.get(Workspace::ID).map_or("", |workspace| &workspace.id)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Workspace {
    pub format: u32,
    pub id: String,
    /// Sealed under the workspace key.
    pub data_key: String,
    /// The number and hash of the last audit entry.
    pub audit_head: Option<(u64, Digest)>,
    /// The digests of the config files that replicas have applied, the latest last.
    #[serde(default)]
    pub configs: Vec<String>,
}

impl Workspace {
    pub const ID: &str = "workspace";
}

/// What has been decided about a server's name. It outlives the server, so that deleting and
/// adding it again reopens nothing.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ServerRecord {
    /// Present for a server that was added through the API.
    pub registration: Option<Registration>,
    pub disabled: bool,
    pub pin: Pin,
    /// Tools that a reviewer left out.
    pub rejected: BTreeSet<String>,
    #[serde(default)]
    pub quarantine: Option<Quarantine>,
    /// The project whose process listed the definitions that wait for review.
    #[serde(default)]
    pub differing_project: Option<PathBuf>,
    #[serde(default)]
    pub code: CodeRecord,
    /// The config has `sandbox = false` for it, and the audit trail says so.
    #[serde(default)]
    pub is_unconfined: bool,
    #[serde(default)]
    pub stamp: Stamp,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Quarantine {
    pub by: String,
    pub reason: Option<String>,
    pub at: Millis,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    pub config: ServerConfig,
    pub auth_mode: AuthMode,
    /// Sealed, and bound to the server's name and origin.
    pub auth: Option<String>,
    /// The endpoint's query, sealed likewise, since it often holds a key.
    #[serde(default)]
    pub query: Option<String>,
}

impl Registration {
    pub fn query_binding(&self, server: &str) -> String {
        format!("query {server} {}", self.origin())
    }

    pub fn origin(&self) -> String {
        self.config
            .url
            .as_deref()
            .and_then(|url| url::Url::parse(url).ok())
            .map(|url| url.origin().ascii_serialization())
            .unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AuthMode {
    #[default]
    None,
    Bearer,
    Basic,
    Headers,
    Oauth,
}

/// Its id is the key of a `SkillId`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SkillRecord {
    pub skill: Skill,
    /// The server whose own record this is, or whose new tool it is.
    pub server: Option<String>,
    /// What a server's record was last made from.
    pub basis: Option<Digest>,
    pub folder: Option<PathBuf>,
    /// The principal whose call brought it to light.
    pub detected_by: Option<String>,
    /// Kept only so that registering the name again cannot loosen its mode.
    pub deleted: bool,
    pub scanned_at: Millis,
    #[serde(default)]
    pub stamp: Stamp,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PolicyRecord {
    /// The config file declares it, and this record only keeps its history.
    pub declared: bool,
    /// Oldest first.
    pub revisions: Vec<PolicyRevision>,
    /// None while the policy is switched off.
    pub live: Option<u32>,
    pub candidate: Option<u32>,
    pub candidate_declared: bool,
    #[serde(default)]
    pub stamp: Stamp,
}

impl PolicyRecord {
    /// Whether another revision has gone live since the candidate was made, which promoting it would undo.
    pub fn has_outdated_candidate(&self) -> bool {
        !self.candidate_declared
            && self
                .revision(self.candidate)
                .is_some_and(|candidate| candidate.replaced != self.live && self.candidate != self.live)
    }

    pub fn revision(&self, number: Option<u32>) -> Option<&PolicyRevision> {
        self.revisions.iter().find(|revision| Some(revision.number) == number)
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PolicyRevision {
    pub number: u32,
    pub spec: Arc<PolicySpec>,
    pub created_at: Millis,
    pub author: String,
    /// The revision that was live before this one, which a rollback returns to.
    pub replaced: Option<u32>,
}

/// All that makes a policy behave as it does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PolicySpec {
    /// `builtin:NAME`, or `sha256:DIGEST` of a stored component.
    pub module: String,
    pub settings: serde_json::Value,
    pub mode: PolicyMode,
    pub applies_to: Selector,
    pub except: Selector,
    pub grants: BTreeSet<Capability>,
    pub limits: PolicyLimits,
    /// The pack that the module and settings came from.
    pub pack: Option<PackUse>,
}

impl PolicySpec {
    pub fn has_same_guest(&self, other: &Self) -> bool {
        (&self.module, &self.settings, &self.grants, &self.limits)
            == (&other.module, &other.settings, &other.grants, &other.limits)
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Agent,
    Member,
    Developer,
    Admin,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct KeyRecord {
    pub hash: Digest,
    pub role: Role,
    pub owner: Option<String>,
    pub groups: Vec<String>,
    pub servers: Option<Globs>,
    pub tools: Option<Globs>,
    pub created_at: Millis,
    pub expires_at: Option<Millis>,
    pub revoked: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SecretRecord {
    pub sealed: String,
    pub updated_at: Millis,
}

/// A server's token. Its id is the server's name, and for a person's own, `/` and theirs.
#[derive(Clone, Serialize, Deserialize)]
pub struct LoginRecord {
    /// Bound to the id and to the server's origin.
    pub sealed: String,
    /// It was refused, and cannot be renewed without a person.
    pub expired: bool,
    /// A renewal keeps it, so it tells one login from the next.
    pub created_at: Millis,
    pub updated_at: Millis,
    /// Until then one replica is renewing it. A refresh token that is sent twice ends the whole login.
    pub claimed_until: Millis,
}

impl LoginRecord {
    pub fn id(server: &str, person: Option<&str>) -> String {
        person.map_or(server.to_owned(), |person| format!("{server}/{person}"))
    }
}

/// A webhook that was added through the API. Its URL can be a secret too, so all of it is sealed.
#[derive(Clone, Serialize, Deserialize)]
pub struct WebhookRecord {
    pub sealed: String,
}

/// A sign-in to the console, or a link that gives one. Its id is the hash of its secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct SessionRecord {
    pub holder: Holder,
    /// The hash of what each request must also send. A link has none.
    pub csrf: Option<Digest>,
    pub expires_at: Millis,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holder {
    /// The session ends with the key.
    Key(Digest),
    /// Somebody from the identity provider, who must sign in there again after `until`.
    Person { name: String, owner: Option<String>, groups: Vec<String>, until: Millis },
}

impl Holder {
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Person { name, .. }, Self::Person { name: other, .. }) => name == other,
            _ => self == other,
        }
    }
}

/// How far the event sink has come.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    pub event: u64,
    pub audit: u64,
}

impl ServerRecord {
    /// What counts of the server's definitions.
    pub fn lens(&self, config: &ServerConfig) -> Lens {
        Lens { tools: config.tools.clone(), rejected: self.rejected.clone(), ignore: config.ignore.clone() }
    }
}
