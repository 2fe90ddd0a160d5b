//! Runs recorded calls through other policies, and reports on what shadow ones would have done.

use crate::api::activity::EventFilter;
use crate::api::error::{ApiResult, require};
use crate::api::trials::{BrokenTriggers, Difference, ReplayReport, ReplayRequest};
use crate::base::offload;
use crate::engine::pipeline::{Judgement, judge_subject};
use crate::engine::registry::PolicySet;
use crate::engine::sandbox::{Protected, Readable, Subject};
use crate::manage::activity::events;
use crate::manage::policies::trial;
use crate::manage::{Context, policies};
use crate::state::auth::Principal;
use crate::state::counters::Readings;
use crate::state::journal::{Detail, EventKind};
use crate::state::provenance::Recall;
use crate::state::store::{EventQuery, Role, StoredEvent};
use callgate_core::json::Shared;
use callgate_core::labels::Profile;
use callgate_core::verdict::{Source, Verdict};
use std::collections::BTreeMap;
use std::sync::Arc;

const DEFAULT_CALLS: usize = 100_000;
const BATCH: usize = 500;
const MOST_ROWS: usize = 1000;

pub(crate) enum Skip {
    NoCall,
    NotJudged,
    Truncated,
    NeedsState,
    Damaged,
}

impl Skip {
    pub fn cause(&self) -> &'static str {
        match self {
            Self::NoCall => "it is not a call",
            Self::NotJudged => "the host refused it before any policy was asked",
            Self::Truncated => "its arguments were too large to keep",
            Self::NeedsState => {
                "it needs a counter, or an answer of the ledger, that was not read at the time"
            }
            Self::Damaged => "it is damaged on disk",
        }
    }
}

/// The tool, the rule, and the verdict before and after.
type RowKey = (String, Option<String>, Verdict, Verdict);

#[derive(Default)]
struct Rows(BTreeMap<RowKey, (u64, u64)>);

/// No upstream is touched, and no counter.
pub async fn replay(context: &Context, actor: &Principal, request: ReplayRequest) -> ApiResult<ReplayReport> {
    if request
        .with
        .as_ref()
        .is_some_and(|with| with.module.as_ref().is_some_and(|module| !module.starts_with("builtin:")))
    {
        // A module of the caller's own could spell out the arguments in its rule names.
        require(actor, Role::Admin)?;
    }
    let mut policies = trial::policies_with(context, actor, request.policy.as_deref(), request.with).await?;
    policies.retain(|policy| policy.enforces());
    let policies = PolicySet::from(policies);
    let mut report = ReplayReport::default();
    let mut rows = Rows::default();
    report.skipped.never_recorded = context.pipeline.usage.unrecorded();
    let mut batches = Batches::new(&request.events)?;
    while let Some(events) = batches.next(context).await? {
        let judging = async {
            for event in &events {
                match replay_one(context, &policies, event, false).await? {
                    Ok((_, ref judgement)) if let Some((policy, cause)) = judgement.broken_triggers() => {
                        report.replayed += 1;
                        note_broken_triggers(&mut report, policy, cause, || {
                            events::event_id(context, event.sequence)
                        });
                    }
                    Ok((from, Judgement { answer, .. })) => {
                        report.replayed += 1;
                        report.changed += rows.note(event, answer.rule, from, answer.verdict);
                    }
                    Err(Skip::NoCall) => {}
                    Err(Skip::NotJudged) => report.skipped.not_judged += 1,
                    Err(Skip::Truncated) => report.skipped.truncated += 1,
                    Err(Skip::NeedsState) => report.skipped.needs_state += 1,
                    Err(Skip::Damaged) => report.skipped.damaged += 1,
                }
            }
            ApiResult::Ok(())
        };
        // On a thread of its own, so that live calls do not wait behind it.
        offload::blocking(|| tokio::runtime::Handle::current().block_on(judging))?;
    }
    Ok(ReplayReport { differences: rows.finish(context), ..report })
}

/// Where a shadow policy, or a policy's candidate, differed on live traffic.
pub async fn shadow_report(context: &Context, name: &str, filter: EventFilter) -> ApiResult<ReplayReport> {
    let record = policies::find_policy(context, name)?;
    let revision = record.candidate.or(record.live);
    let mut report = ReplayReport::default();
    let mut rows = Rows::default();
    let mut batches = Batches::new(&EventFilter { differs: true, ..filter })?;
    while let Some(events) = batches.next(context).await? {
        for event in &events {
            let Ok((detail, _)) = Detail::open(&context.store.key, &event.sealed) else { continue };
            if let Some(shadow) = detail
                .shadow
                .iter()
                .find(|shadow| *shadow.policy == *name && Some(shadow.revision) == revision)
            {
                report.changed +=
                    rows.note(event, shadow.rule.clone(), recorded_verdict(&detail), shadow.verdict);
            }
        }
    }
    let registry = context.registry.get();
    let running =
        registry.policies.iter().find(|policy| *policy.name == *name && Some(policy.revision) == revision);
    report.replayed = running
        .map_or(0, |policy| policy.stats.evaluations.load(std::sync::atomic::Ordering::Relaxed))
        .max(report.changed);
    Ok(ReplayReport { differences: rows.finish(context), ..report })
}

/// The policies' recorded verdict on a call, and their judgement of it now, with the same time and state.
pub(crate) async fn replay_one(
    context: &Context,
    policies: &PolicySet,
    event: &StoredEvent,
    explaining: bool,
) -> ApiResult<Result<(Verdict, Judgement), Skip>> {
    let Ok((detail, arguments)) = Detail::open(&context.store.key, &event.sealed) else {
        return Ok(Err(Skip::Damaged));
    };
    let was_refused_early = detail.policies.is_empty()
        && event.head.verdict == Verdict::Deny
        && !matches!(detail.source, Some(Source::Policy(_)));
    let arguments = match arguments.and_then(|text| Shared::parse(text).ok()) {
        _ if detail.kind != EventKind::Call => return Ok(Err(Skip::NoCall)),
        _ if was_refused_early => return Ok(Err(Skip::NotJudged)),
        None => return Ok(Err(Skip::Truncated)),
        Some(arguments) => arguments,
    };
    let (recorded, context, registry) = (recorded_verdict(&detail), detail.context, context.registry.get());
    let parse = |text: Option<std::borrow::Cow<str>>| text.and_then(|text| Shared::parse(text).ok());
    let approved_now = || registry.approved_tool(&event.head.tool).map(|(_, item)| item.json.clone());
    let labels = detail
        .labels
        .unwrap_or_else(|| registry.profile_of(&event.head.tool, Some(arguments.value())).labels);
    // What a policy read while it ran in shadow serves for it as an enforcing one.
    let mut counters = context.counters.into_owned();
    for (counter, value) in counters.clone() {
        counters
            .entry(counter.replacen(" (shadow)\"", "\"", 1).replacen(" (candidate)\"", "\"", 1))
            .or_insert(value);
    }
    let groups = context.groups.into_owned();
    let claims = context.claims.map(String::from);
    let subject = Subject {
        principal: Arc::new(Principal {
            groups,
            claims,
            ..Principal::named(&event.head.principal, Role::Agent)
        }),
        session: detail.session.as_deref().map(Arc::from),
        time: event.head.time,
        arguments: Readable::new(arguments, parse(context.inputs)),
        definition: parse(context.definition).or_else(approved_now),
        skills: detail.skills.into(),
        protected: match context.protected {
            Some([places, readable]) => {
                Arc::new(Protected { places: places.into_owned(), readable: readable.into_owned() })
            }
            None => Arc::clone(&registry.protected),
        },
        readings: Arc::new(Readings::new(None, counters)),
        profile: Profile { labels, ..Profile::default() },
        recall: Arc::new(Recall::recorded(context.provenance)),
        explaining,
        checks_triggers: true,
        tool: event.head.tool.as_str().into(),
        definition_read: Default::default(),
        protected_read: Default::default(),
    };
    let judgement = judge_subject(policies, Arc::new(subject), Vec::new()).await;
    let needs_state = judgement.traces.iter().any(|trace| {
        trace.policy.enforces()
            && trace.failure.as_ref().is_some_and(|failure| failure.needs_unrecorded_state)
    });
    Ok(if needs_state { Err(Skip::NeedsState) } else { Ok((recorded, judgement)) })
}

fn note_broken_triggers(
    report: &mut ReplayReport,
    policy: &str,
    cause: &str,
    example: impl FnOnce() -> String,
) {
    match report.broken_triggers.iter_mut().find(|known| known.policy == policy) {
        Some(known) => known.count += 1,
        None => report.broken_triggers.push(BrokenTriggers {
            policy: policy.to_owned(),
            count: 1,
            cause: crate::base::seal::mask_secrets(cause),
            example: example(),
        }),
    }
}

/// What the enforcing policies said, before any quarantine or reviewer.
fn recorded_verdict(detail: &Detail) -> Verdict {
    detail.policies.iter().map(|judged| judged.2).max().unwrap_or(Verdict::Audit)
}

impl Rows {
    /// Returns 1 if the verdicts differ.
    fn note(&mut self, event: &StoredEvent, rule: Option<String>, from: Verdict, to: Verdict) -> u64 {
        let key = (event.head.tool.clone(), rule, from, to);
        if from != to && (self.0.len() < MOST_ROWS || self.0.contains_key(&key)) {
            self.0.entry(key).or_insert((0, event.sequence)).0 += 1;
        }
        u64::from(from != to)
    }

    fn finish(self, context: &Context) -> Vec<Difference> {
        let row = |((tool, rule, from, to), (count, sequence))| Difference {
            tool,
            rule,
            from,
            to,
            count,
            example: events::event_id(context, sequence),
        };
        let mut rows: Vec<_> = self.0.into_iter().map(row).collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.count));
        rows
    }
}

struct Batches {
    query: EventQuery,
    left: usize,
}

impl Batches {
    fn new(filter: &EventFilter) -> ApiResult<Self> {
        Ok(Self {
            query: EventQuery { after: None, ..filter.query()? },
            left: filter.limit.unwrap_or(DEFAULT_CALLS),
        })
    }

    async fn next(&mut self, context: &Context) -> ApiResult<Option<Vec<StoredEvent>>> {
        let query = EventQuery { limit: self.left.min(BATCH), ..self.query.clone() };
        let events = match self.query.before {
            _ if self.left == 0 => return Ok(None),
            None => events::stored_events(context, query).await?,
            Some(_) => context.store.events(query).await?,
        };
        self.query.before = events.last().map(|last| last.sequence);
        self.left -= events.len();
        Ok(Some(events).filter(|events| !events.is_empty()))
    }
}
