//! Reading events and the audit trail.

use super::{Control, Done, Page, Paging, invalid, not_found, require};
use crate::base::clock::{now, parse_timestamp, timestamp};
use crate::base::config::Span;
use crate::base::seal::{mask_secrets, summarise};
use crate::state::auth::Principal;
use crate::state::journal::{Detail, EventKind, Judged, Shadowed};
use crate::state::store::{AuditEntry, AuditReport, EventQuery, Outcome, Role, StoredEvent};
use callgate_core::Millis;
use callgate_core::globs::Globs;
use callgate_core::json::{Document, Shared};
use callgate_core::verdict::{PolicyFinding, Source, Verdict};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Serialize, JsonSchema)]
pub struct EventView {
    pub id: String,
    pub kind: EventKind,
    pub time: String,
    pub principal: String,
    pub session: Option<String>,
    pub tool: String,
    pub skills: Vec<Arc<str>>,
    pub verdict: Verdict,
    pub reason: String,
    /// The policy that decided, and its revision.
    pub policy: Option<Arc<str>>,
    pub revision: Option<u32>,
    pub rule: Option<String>,
    /// What the deciding answer rests on.
    pub findings: Vec<PolicyFinding>,
    /// The revision of every enforcing policy that judged the call.
    pub revisions: BTreeMap<Arc<str>, u32>,
    pub shadow: Vec<Shadowed>,
    pub failures: Vec<String>,
    pub approval_id: Option<String>,
    /// A short form, after redaction, with likely secrets masked.
    #[schemars(with = "serde_json::Value")]
    pub arguments: Option<Shared>,
    pub outcome: Outcome,
    pub duration_ms: u32,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct EventFilter {
    /// Only this verdict
    #[arg(long, value_parser = by_name::<Verdict>)]
    pub verdict: Option<Verdict>,
    /// Only tools that match this glob, such as 'github.*'
    #[arg(long)]
    pub tool: Option<String>,
    /// Only callers that match this glob
    #[arg(long)]
    pub principal: Option<String>,
    /// Only this outcome, such as unknown
    #[arg(long, value_parser = by_name::<Outcome>)]
    pub outcome: Option<Outcome>,
    /// From this RFC 3339 time, or this long ago, such as 2h
    #[arg(long)]
    pub since: Option<String>,
    /// Before this RFC 3339 time, or this long ago
    #[arg(long)]
    pub until: Option<String>,
    /// Only calls that a shadow policy or candidate would have decided otherwise
    #[arg(long)]
    pub differs: bool,
    /// Oldest first, starting after the event with this id
    #[arg(skip)]
    pub after: Option<String>,
    #[arg(skip)]
    pub cursor: Option<String>,
    /// How many events, up to 1000
    #[arg(long)]
    pub limit: Option<usize>,
}

/// Reads an enum from its name in the API.
pub fn by_name<T: serde::de::DeserializeOwned>(name: &str) -> Result<T, String> {
    serde_json::from_value(name.into()).map_err(|error| error.to_string())
}

impl EventFilter {
    pub(super) fn query(&self) -> Done<EventQuery> {
        let paging = Paging { cursor: self.cursor.clone(), limit: self.limit };
        let glob = |source: &Option<String>| {
            source.clone().map(|source| Globs::try_from(vec![source]).map_err(invalid)).transpose()
        };
        let (after, cursor) = (self.after.as_deref().map(sequence_of).transpose()?, paging.number()?);
        Ok(EventQuery {
            after: after.map(|after| cursor.unwrap_or(after)),
            before: cursor.filter(|_| after.is_none()),
            since: self.since.as_deref().map(moment).transpose()?,
            until: self.until.as_deref().map(moment).transpose()?,
            verdict: self.verdict,
            outcome: self.outcome,
            tool: glob(&self.tool)?,
            principal: glob(&self.principal)?,
            only_differing: self.differs,
            heads_only: false,
            limit: paging.limit(),
        })
    }
}

fn moment(text: &str) -> Done<Millis> {
    let ago = || text.parse::<Span>().ok().map(|span| now().saturating_sub(span.millis()));
    parse_timestamp(text)
        .or_else(ago)
        .ok_or_else(|| invalid("a time is RFC 3339 in UTC, or a duration such as 2h"))
}

fn sequence_of(id: &str) -> Done<u64> {
    id.rsplit('-').next().and_then(|number| number.parse().ok()).ok_or_else(|| not_found("event", id))
}

impl Control {
    pub async fn events(&self, actor: &Principal, filter: &EventFilter) -> Done<Page<EventView>> {
        require(actor, Role::Developer)?;
        let query = filter.query()?;
        let mut found = self.stored_events(EventQuery { limit: query.limit + 1, ..query.clone() }).await?;
        let has_more = found.len() > query.limit;
        found.truncate(query.limit);
        let next = found.last().filter(|_| has_more).map(|last| last.sequence.to_string());
        Ok(Page { items: found.into_iter().map(|event| self.event_view(event)).collect::<Done<_>>()?, next })
    }

    pub async fn event(&self, actor: &Principal, id: &str) -> Done<EventView> {
        require(actor, Role::Developer)?;
        self.event_view(self.stored_event(id).await?)
    }

    /// Newest first.
    pub async fn audit(&self, actor: &Principal, paging: &Paging) -> Done<Page<AuditEntry>> {
        require(actor, Role::Developer)?;
        let items = self.store.audit(paging.number()?.unwrap_or(u64::MAX), false, paging.limit()).await?;
        Ok(Page { next: items.last().filter(|last| last.id > 1).map(|last| last.id.to_string()), items })
    }

    pub async fn verify_audit(&self, actor: &Principal) -> Done<AuditReport> {
        require(actor, Role::Developer)?;
        Ok(self.store.verify_audit().await?)
    }

    /// Includes what was recorded a moment ago. While the store cannot be written, it is still read.
    pub(super) async fn stored_events(&self, query: EventQuery) -> Done<Vec<StoredEvent>> {
        let _ = self.pipeline.journal.flush().await;
        Ok(self.store.events(query).await?)
    }

    pub(super) async fn stored_event(&self, id: &str) -> Done<StoredEvent> {
        let sequence = sequence_of(id)?;
        let query = EventQuery {
            after: Some(sequence.saturating_sub(1)),
            before: Some(sequence.saturating_add(1)),
            limit: 1,
            ..EventQuery::default()
        };
        self.stored_events(query).await?.pop().ok_or_else(|| not_found("event", id))
    }

    pub(super) fn event_id(&self, sequence: u64) -> String {
        format!("{}-{sequence}", self.store.state().workspace_id())
    }

    pub(super) fn event_view(&self, event: StoredEvent) -> Done<EventView> {
        let (detail, arguments) = Detail::open(&self.store.key, &event.sealed)?;
        let summary = detail.summary.or_else(|| Some(summarise(Document::parse(arguments?).ok()?.root())));
        let policy = if let Some(Source::Policy(name)) = detail.source { Some(name) } else { None };
        let revisions: BTreeMap<_, _> =
            detail.policies.iter().map(|Judged(name, revision, _)| (Arc::clone(name), *revision)).collect();
        let masked = |shadow: &Shadowed| Shadowed { reason: mask_secrets(&shadow.reason), ..shadow.clone() };
        Ok(EventView {
            id: self.event_id(event.sequence),
            kind: detail.kind,
            time: timestamp(event.head.time),
            principal: event.head.principal,
            session: detail.session.map(String::from),
            tool: event.head.tool,
            skills: detail.skills.into_owned(),
            verdict: event.head.verdict,
            reason: mask_secrets(&detail.reason),
            revision: policy.as_ref().and_then(|name| revisions.get(name)).copied(),
            policy,
            rule: detail.rule.map(String::from),
            findings: detail.findings.into_owned(),
            revisions,
            shadow: detail.shadow.iter().map(masked).collect(),
            failures: detail.failures.iter().map(|failure| mask_secrets(failure)).collect(),
            approval_id: detail.approval.map(String::from),
            arguments: summary.and_then(|summary| Shared::parse(summary).ok()),
            outcome: event.head.outcome,
            duration_ms: event.duration_ms,
        })
    }
}
