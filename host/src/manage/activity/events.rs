//! Reading events and the audit trail.

use crate::api::activity::{EventFilter, EventView};
use crate::api::error::{ApiResult, invalid, not_found};
use crate::api::paging::{Page, Paging};
use crate::base::clock::{now, parse_timestamp, timestamp};
use crate::base::config::Period;
use crate::base::seal::{mask_secrets, summarise};
use crate::manage::Context;
use crate::state::journal::{Detail, Judged, Shadowed};
use crate::state::store::{AuditEntry, AuditReport, EventQuery, StoredEvent};
use callgate_core::Millis;
use callgate_core::globs::Globs;
use callgate_core::json::{Document, Shared};
use callgate_core::verdict::Source;
use std::collections::BTreeMap;
use std::sync::Arc;

impl EventFilter {
    pub(crate) fn query(&self) -> ApiResult<EventQuery> {
        let paging = Paging { cursor: self.cursor.clone(), limit: self.limit };
        let glob = |source: &Option<String>| {
            source.clone().map(|source| Globs::try_from(vec![source]).map_err(invalid)).transpose()
        };
        let after = self.after.as_deref().map(sequence_of).transpose()?;
        let cursor = paging.number()?;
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

fn moment(text: &str) -> ApiResult<Millis> {
    let ago = || text.parse::<Period>().ok().map(|span| now().saturating_sub(span.millis()));
    parse_timestamp(text)
        .or_else(ago)
        .ok_or_else(|| invalid("a time is RFC 3339 in UTC, or a duration such as 2h"))
}

fn sequence_of(id: &str) -> ApiResult<u64> {
    id.rsplit('-').next().and_then(|number| number.parse().ok()).ok_or_else(|| not_found("event", id))
}

pub async fn events(context: &Context, filter: &EventFilter) -> ApiResult<Page<EventView>> {
    let query = filter.query()?;
    let mut found = stored_events(context, EventQuery { limit: query.limit + 1, ..query.clone() }).await?;
    let has_more = found.len() > query.limit;
    found.truncate(query.limit);
    let next = found.last().filter(|_| has_more).map(|last| last.sequence.to_string());
    Ok(Page { items: found.into_iter().map(|event| view_or_head(context, event)).collect(), next })
}

pub async fn event(context: &Context, id: &str) -> ApiResult<EventView> {
    Ok(view_or_head(context, stored_event(context, id).await?))
}

/// Newest first.
pub async fn audit(context: &Context, paging: &Paging) -> ApiResult<Page<AuditEntry>> {
    let items = context.store.audit(paging.number()?.unwrap_or(u64::MAX), false, paging.limit()).await?;
    Ok(Page { next: items.last().filter(|last| last.id > 1).map(|last| last.id.to_string()), items })
}

pub async fn verify_audit(context: &Context) -> ApiResult<AuditReport> {
    Ok(context.store.verify_audit().await?)
}

/// Includes what was recorded a moment ago. While the store cannot be written, it is still read.
pub(crate) async fn stored_events(context: &Context, query: EventQuery) -> ApiResult<Vec<StoredEvent>> {
    let _ = context.reach.store_pending().await;
    let _ = context.pipeline.journal.flush().await;
    Ok(context.store.events(query).await?)
}

pub(crate) async fn stored_event(context: &Context, id: &str) -> ApiResult<StoredEvent> {
    let sequence = sequence_of(id)?;
    let query = EventQuery {
        after: Some(sequence.saturating_sub(1)),
        before: Some(sequence.saturating_add(1)),
        limit: 1,
        ..EventQuery::default()
    };
    stored_events(context, query).await?.pop().ok_or_else(|| not_found("event", id))
}

pub(crate) fn event_id(context: &Context, sequence: u64) -> String {
    format!("{}-{sequence}", context.store.state().workspace_id())
}

pub(crate) fn event_view(context: &Context, event: StoredEvent) -> ApiResult<EventView> {
    let opened = Detail::open(&context.store.key, &event.sealed)?;
    Ok(view_of(context, event, opened))
}

/// One damaged event must not hide the others.
fn view_or_head(context: &Context, event: StoredEvent) -> EventView {
    let damaged = |_| (Detail { reason: "this event is damaged on disk".into(), ..Detail::default() }, None);
    let opened = Detail::open(&context.store.key, &event.sealed).unwrap_or_else(damaged);
    view_of(context, event, opened)
}

fn view_of(
    context: &Context,
    event: StoredEvent,
    (detail, arguments): (Detail, Option<String>),
) -> EventView {
    let summary = detail.summary.or_else(|| Some(summarise(Document::parse(arguments?).ok()?.root())));
    let policy = if let Some(Source::Policy(name)) = detail.source { Some(name) } else { None };
    let revisions: BTreeMap<_, _> =
        detail.policies.iter().map(|Judged(name, revision, _)| (Arc::clone(name), *revision)).collect();
    let masked = |shadow: &Shadowed| Shadowed { reason: mask_secrets(&shadow.reason), ..shadow.clone() };
    EventView {
        id: event_id(context, event.sequence),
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
    }
}
