//! Stores what sandboxes report, and asks a person about a new host.

use super::line_for;
use crate::api::error::ApiResult;
use crate::base::clock::now;
use crate::base::config::Topic;
use crate::engine::pipeline::Pipeline;
use crate::manage::GATEWAY;
use crate::proxy::confinement::{Reach, Witness};
use crate::state::journal::{Detail, Event, EventKind};
use crate::state::store::reach::{NEW_HOST, ReachRecord, Refusal, Sightings, principal_of};
use crate::state::store::{AuditAction, EventHead, Flags, HoldRequest, HoldStatus, Outcome, Transaction};
use callgate_core::approval::{Binding, HoldState};
use callgate_core::digest::Digest;
use callgate_core::json::{Object, Shared};
use callgate_core::verdict::{Ground, PolicyFinding, Source, Verdict};
use parking_lot::Mutex;
use serde_json::json;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;

/// A start reports many things at once, and one commit serves them all.
const GATHERING: Duration = Duration::from_millis(250);
/// Past these, what was seen longest ago makes room.
const MOST_HOSTS: usize = 500;
const MOST_REFUSALS: usize = 200;
const MOST_PLACES: usize = 200;
const MOST_PENDING: usize = 2000;
/// A server that fetches any page has a new host with each, and only its first few are news.
const MOST_ANNOUNCED: usize = 10;

pub struct Recorder {
    pipeline: Arc<Pipeline>,
    pending: Mutex<BTreeMap<Arc<str>, Vec<Reach>>>,
    has_news: Notify,
    storing: tokio::sync::Mutex<()>,
}

impl Recorder {
    pub fn new(pipeline: &Arc<Pipeline>) -> Arc<Self> {
        Arc::new(Self {
            pipeline: Arc::clone(pipeline),
            pending: Mutex::default(),
            has_news: Notify::new(),
            storing: Default::default(),
        })
    }

    pub async fn run(&self) {
        loop {
            self.has_news.notified().await;
            tokio::time::sleep(GATHERING).await;
            if let Err(error) = self.store_pending().await {
                tracing::error!("what the sandboxes reported cannot be stored: {error}");
            }
        }
    }

    pub async fn store_pending(&self) -> ApiResult<()> {
        let _turn = self.storing.lock().await;
        let pending = std::mem::take(&mut *self.pending.lock());
        if pending.is_empty() {
            return Ok(());
        }
        for (server, all) in &pending {
            for reach in all {
                if let Reach::Refused(refusal) = reach {
                    self.log(server, refusal).await?;
                }
            }
        }
        let storing = self.pipeline.store.transact(|change| {
            pending.iter().for_each(|(server, all)| add_to_record(change, server, all));
            ApiResult::Ok(())
        });
        storing.await
    }

    async fn log(&self, server: &str, Refusal { attempt, target, grant }: &Refusal) -> ApiResult<()> {
        let config =
            self.pipeline.registry.get().servers.get(server).map(|server| Arc::clone(&server.config));
        let remedy = match grant.as_ref().zip(config) {
            Some((grant, config)) => format!(
                "to grant it, put {} in [servers.{server}]",
                line_for(&config, std::slice::from_ref(grant))
            ),
            None => "that cannot be granted".to_owned(),
        };
        let reason = format!("server {server} may not {} {target}; {remedy}", attempt.verb());
        tracing::warn!(server, "{reason}");
        let head = EventHead {
            time: now(),
            verdict: Verdict::Deny,
            outcome: Outcome::NotSent,
            flags: Flags::default(),
            tool: &*tool_name(server),
            principal: GATEWAY,
        };
        let detail = Detail {
            kind: EventKind::SandboxRefusal,
            reason: reason.into(),
            source: Some(Source::Host),
            ..Detail::default()
        };
        self.pipeline.journal.record(Some(&Event { head, detail, arguments: "" }), &[]).await?;
        Ok(())
    }

    /// The request is a hold like a call's, so it reaches the same people by the same ways.
    async fn ask_about(&self, server: &str, host: &str) -> ApiResult<HoldStatus> {
        let config = Arc::clone(&self.pipeline.registry.get().config);
        let arguments = Shared::parse(Object::new().string("host", host).finish())
            .unwrap_or_else(|_| Shared::empty_object());
        let digest = Digest::of(host);
        let binding = Binding {
            principal: principal_of(server),
            tool: tool_name(server),
            definition: None,
            arguments: digest,
            outgoing: digest,
            project: None,
            without_inputs: None,
        };
        let reason = format!(
            "server {server} wants to contact the new host {host}; once approved, it may always do so"
        );
        let request = HoldRequest {
            binding: &binding,
            grounds: &[Ground {
                source: Source::Host,
                rule: None,
                reason,
                findings: vec![PolicyFinding { id: NEW_HOST.into(), text: host.to_owned() }],
            }],
            owner: None,
            key: None,
            skills: &[],
            arguments: arguments.raw(),
            summarised: arguments.value(),
            lifetime: config.approval_lifetime.millis(),
            limits: &config.limits,
        };
        Ok(self.pipeline.store.hold_or_redeem(&request).await?)
    }

    async fn await_approval(&self, server: &str, host: &str) -> ApiResult<bool> {
        let store = &self.pipeline.store;
        let is_approved =
            || store.state().reach.get(server).is_some_and(|record| record.approved_hosts.contains(host));
        let deadline = tokio::time::Instant::now() + self.pipeline.registry.get().config.approval_wait.0;
        let mut changes = store.changes();
        while !is_approved() {
            match self.ask_about(server, host).await? {
                HoldStatus::Waiting(id) => {
                    let is_decided = |_: &_| {
                        store
                            .state()
                            .holds
                            .get(&id)
                            .is_none_or(|hold| hold.state(now()) != HoldState::Pending)
                    };
                    if tokio::time::timeout_at(deadline, changes.wait_for(is_decided)).await.is_err() {
                        return Ok(false);
                    }
                }
                status => return Ok(matches!(status, HoldStatus::Granted(_) | HoldStatus::Redeemed(_))),
            }
        }
        Ok(true)
    }
}

#[async_trait::async_trait]
impl Witness for Recorder {
    fn note(&self, server: &Arc<str>, reach: Reach) {
        let mut pending = self.pending.lock();
        let own = pending.entry(Arc::clone(server)).or_default();
        own.extend((own.len() < MOST_PENDING).then_some(reach));
        self.has_news.notify_one();
    }

    async fn is_host_approved(&self, server: &Arc<str>, host: &str) -> bool {
        self.await_approval(server, host).await.unwrap_or(false)
    }
}

fn tool_name(server: &str) -> String {
    format!("{server}.(sandbox)")
}

fn add_to_record(change: &mut Transaction, server: &str, all: &[Reach]) {
    let mut record = ReachRecord::clone(&change.reach.get(server).cloned().unwrap_or_default());
    let now = Sightings { first_at: change.now, last_at: change.now };
    for reach in all {
        match reach {
            Reach::Contacted(host) => {
                if !record.hosts.contains_key(host) {
                    announce_if_upgraded(change, server, host, &record);
                }
                record.hosts.entry(host.clone()).or_insert(now).last_at = change.now;
            }
            Reach::Refused(refusal) => {
                let earlier = record
                    .refusals
                    .extract_if(.., |(known, _)| {
                        known.target == refusal.target && known.attempt == refusal.attempt
                    })
                    .last();
                record.refusals.push((
                    refusal.clone(),
                    Sightings { last_at: change.now, ..earlier.map_or(now, |(_, seen)| seen) },
                ));
            }
            Reach::Used { place, is_written }
                if record.places.len() < MOST_PLACES || record.places.contains_key(place) =>
            {
                *record.places.entry(place.clone()).or_default() |= is_written;
            }
            Reach::Used { .. } => {}
        }
    }
    record.refusals.drain(..record.refusals.len().saturating_sub(MOST_REFUSALS));
    while let Some((oldest, _)) =
        record.hosts.iter().min_by_key(|(_, seen)| seen.last_at).filter(|_| record.hosts.len() > MOST_HOSTS)
    {
        record.hosts.remove(&oldest.clone());
    }
    if change.reach.get(server).is_none_or(|earlier| **earlier != record) {
        change.put(server, record);
    }
}

fn announce_if_upgraded(change: &mut Transaction, server: &str, host: &str, record: &ReachRecord) {
    let code = change.servers.get(server).map(|record| record.code.clone()).unwrap_or_default();
    let Some((current, previous)) = code.current.zip(code.previous) else { return };
    if record.hosts.values().filter(|seen| seen.first_at >= current.resolved_at).count() >= MOST_ANNOUNCED {
        return;
    }
    let text = format!(
        "Server {server} has contacted {host}, which it had not before its change from {} to {}.",
        previous.code.version, current.version
    );
    tracing::warn!(server, "{text}");
    let detail = json!({ "host": host, "version": current.version });
    change.audit(GATEWAY, AuditAction::ServerNewHost, server, detail.clone());
    change.announce(Topic::NewHost, server, &text, detail);
}
