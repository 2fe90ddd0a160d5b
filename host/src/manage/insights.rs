//! Totals over time and anomalies. They follow the stored events, off the call path.

use super::{Control, Done, Page, Paging, require};
use crate::base::clock::{now, timestamp};
use crate::state::auth::Principal;
use crate::state::store::{EventQuery, Role};
use callgate_core::activity::{Activity, AnomalyKind, HOUR, KEPT, MINUTE, Sighting};
use callgate_core::verdict::Verdict;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// How many of the latest events a start reads.
const LOOK_BACK: u64 = 2_000_000;
const AT_ONCE: usize = 5000;
const MOST_DENIED: usize = 10;

#[derive(Default)]
pub(super) struct Insights {
    activity: Activity,
    /// The last event that it has seen.
    seen: Option<u64>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OverviewRequest {
    pub span: OverviewSpan,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
pub enum OverviewSpan {
    #[serde(rename = "1h")]
    Hour,
    #[default]
    #[serde(rename = "24h")]
    Day,
    #[serde(rename = "7d")]
    Week,
}

#[derive(Serialize, JsonSchema)]
pub struct Overview {
    pub bucket_seconds: u64,
    /// Oldest first. They count events, so not the calls that were plainly allowed.
    pub buckets: Vec<Bucket>,
    pub most_denied: Vec<DeniedTool>,
}

#[derive(Serialize, JsonSchema)]
pub struct Bucket {
    pub time: String,
    pub counts: BTreeMap<Verdict, u64>,
}

#[derive(Serialize, JsonSchema)]
pub struct DeniedTool {
    pub tool: String,
    pub count: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct AnomalyView {
    pub id: String,
    pub kind: AnomalyKind,
    pub time: String,
    pub principal: String,
    pub tool: String,
    pub detail: String,
    /// The event that showed it.
    pub event: String,
}

impl Control {
    pub async fn overview(&self, actor: &Principal, request: OverviewRequest) -> Done<Overview> {
        require(actor, Role::Developer)?;
        let (step, count) = [(2 * MINUTE, 30), (HOUR, 24), (6 * HOUR, 28)][request.span as usize];
        let (insights, start) = (self.current_insights().await?, (now() / step + 1 - count) * step);
        let bucket = |from| Bucket {
            time: timestamp(from),
            counts: Verdict::ALL.into_iter().zip(insights.activity.counts(from, from + step)).collect(),
        };
        let denied = insights.activity.denied_since(start).into_iter().take(MOST_DENIED);
        Ok(Overview {
            bucket_seconds: step / 1000,
            buckets: (0..count).map(|index| bucket(start + index * step)).collect(),
            most_denied: denied.map(|(tool, count)| DeniedTool { tool: tool.to_owned(), count }).collect(),
        })
    }

    /// Newest first.
    pub async fn anomalies(&self, actor: &Principal, paging: &Paging) -> Done<Page<AnomalyView>> {
        require(actor, Role::Member)?;
        let insights = self.current_insights().await?;
        let newest_first = insights.activity.anomalies().rev();
        let keyed = newest_first
            .map(|found| (format!("{:020}{}", u64::MAX - found.sequence, 9 - found.kind as u8), found));
        paging.of(keyed, |_, found| AnomalyView {
            id: format!("{}-{}", self.event_id(found.sequence), found.kind as u8),
            kind: found.kind,
            time: timestamp(found.time),
            principal: found.principal.clone(),
            tool: found.tool.clone(),
            detail: found.detail.clone(),
            event: self.event_id(found.sequence),
        })
    }

    /// Takes in the events that are new since the last call.
    pub(super) async fn current_insights(&self) -> Done<tokio::sync::MutexGuard<'_, Insights>> {
        let mut insights = self.insights.lock().await;
        let _ = self.pipeline.journal.flush().await;
        let last = self.store.progress().await?.all;
        let mut seen = insights.seen.unwrap_or(last.saturating_sub(LOOK_BACK));
        while seen < last {
            let query =
                EventQuery { after: Some(seen), heads_only: true, limit: AT_ONCE, ..EventQuery::default() };
            let events = self.store.events(query).await?;
            for (event, head) in events.iter().map(|event| (event, &event.head)) {
                let (principal, tool) = (head.principal.as_str(), head.tool.as_str());
                insights.activity.see(&Sighting {
                    sequence: event.sequence,
                    time: head.time,
                    verdict: head.verdict,
                    principal,
                    tool,
                });
            }
            seen = events.last().map_or(last, |event| event.sequence);
            insights.seen = Some(seen);
        }
        insights.activity.forget_before(now().saturating_sub(KEPT));
        Ok(insights)
    }
}
