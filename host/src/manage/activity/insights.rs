//! Totals over time and anomalies. They follow the stored events, off the call path.

use crate::api::activity::{AnomalyView, Bucket, DeniedTool, Overview, OverviewRequest, OverviewSpan};
use crate::api::error::ApiResult;
use crate::api::paging::{Page, Paging};
use crate::base::clock::{now, timestamp};
use crate::manage::Context;
use crate::manage::activity::events;
use crate::state::store::EventQuery;
use callgate_core::activity::{Activity, HOUR, KEPT, MINUTE, Sighting};
use callgate_core::verdict::Verdict;

/// How many of the latest events a start reads.
const LOOK_BACK: u64 = 2_000_000;
const AT_ONCE: usize = 5000;
const MOST_DENIED: usize = 10;

#[derive(Default)]
pub(crate) struct Insights {
    activity: Activity,
    /// The last event that it has seen.
    seen: Option<u64>,
}

pub async fn overview(context: &Context, request: OverviewRequest) -> ApiResult<Overview> {
    let (step, count) = match request.span {
        OverviewSpan::Hour => (2 * MINUTE, 30),
        OverviewSpan::Day => (HOUR, 24),
        OverviewSpan::Week => (6 * HOUR, 28),
    };
    let insights = current_insights(context).await?;
    let start = (now() / step + 1 - count) * step;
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
pub async fn anomalies(context: &Context, paging: &Paging) -> ApiResult<Page<AnomalyView>> {
    let insights = current_insights(context).await?;
    let newest_first = insights.activity.anomalies().rev();
    let keyed = newest_first
        .map(|found| (format!("{:020}{}", u64::MAX - found.sequence, 9 - found.kind as u8), found));
    paging.of(keyed, |_, found| AnomalyView {
        id: format!("{}-{}", events::event_id(context, found.sequence), found.kind as u8),
        kind: found.kind,
        time: timestamp(found.time),
        principal: found.principal.clone(),
        tool: found.tool.clone(),
        detail: found.detail.clone(),
        event: events::event_id(context, found.sequence),
    })
}

/// Takes in the events that are new since the last call.
pub(crate) async fn current_insights(context: &Context) -> ApiResult<tokio::sync::MutexGuard<'_, Insights>> {
    let mut insights = context.insights.lock().await;
    let _ = context.pipeline.journal.flush().await;
    let last = context.store.progress().await?.all;
    let mut seen = insights.seen.unwrap_or(last.saturating_sub(LOOK_BACK));
    while seen < last {
        let query =
            EventQuery { after: Some(seen), heads_only: true, limit: AT_ONCE, ..EventQuery::default() };
        let events = context.store.events(query).await?;
        for (event, head) in events.iter().map(|event| (event, &event.head)) {
            let principal = head.principal.as_str();
            let tool = head.tool.as_str();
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
