//! Sends what the store has announced. Each attempt is claimed in a transaction first, so replicas
//! do not send it twice, and one that is cut off is tried again.

use crate::api::error::ApiResult;
use crate::base::clock::{now, timestamp};
use crate::base::config::{ExpandError, Topic, WebhookConfig, web_url};
use crate::base::egress::{EgressError, Guard, Outbound};
use crate::manage::webhooks::Signed;
use crate::manage::{Context, webhooks};
use crate::state::store::{Announcement, Delivery, Transaction};
use callgate_core::Millis;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::json;
use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::AsyncWriteExt;

/// No webhook can have this name.
const COMMAND: &str = "(notify_command)";
const PATIENCE: Duration = Duration::from_secs(10);
const CLAIM: Millis = 15_000;
/// Another replica's config file may have a receiver that this one's lacks.
const KEPT_FOR_OTHERS: Millis = 60_000;
/// The pause after each failed attempt. After the last, the message is given up.
const RETRY_SECONDS: [Millis; 10] = [1, 5, 30, 120, 600, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600];
/// For each receiver, so that a dead one holds up no other.
const MOST_AT_ONCE: usize = 8;

type Receivers = BTreeMap<String, Result<WebhookConfig, ExpandError>>;

#[derive(Debug, thiserror::Error)]
pub enum DeliveryError {
    #[error(transparent)]
    Expand(#[from] ExpandError),
    #[error(transparent)]
    Egress(#[from] EgressError),
    #[error("{0}: {1}")]
    NotRun(String, std::io::Error),
    #[error("{0} ended with {1}")]
    Ended(String, std::process::ExitStatus),
}

struct Attempt {
    id: String,
    receiver: String,
    announcement: Arc<Announcement>,
}

/// Sends for as long as it is polled.
pub async fn deliver_announcements(context: &Arc<Context>) {
    let mut changes = context.store.changes();
    let mut sending = FuturesUnordered::new();
    let mut busy: BTreeMap<String, usize> = BTreeMap::new();
    let kept = if context.store.shared().is_some() { KEPT_FOR_OTHERS } else { 0 };
    loop {
        if !context.store.state().announcements.is_empty() {
            let mut receivers = webhooks::all_webhooks(context);
            let command = WebhookConfig { url: String::new(), secret: None, events: None };
            receivers.extend(
                (!context.config().notify_command.is_empty()).then(|| (COMMAND.to_owned(), Ok(command))),
            );
            let claimed = context
                .store
                .transact(|change| ApiResult::Ok(claim(change, &receivers, busy.clone(), kept)))
                .await;
            for attempt in claimed.unwrap_or_default() {
                *busy.entry(attempt.receiver.clone()).or_default() += 1;
                let shared = Arc::clone(context);
                let webhook = receivers[&attempt.receiver].clone();
                sending.push(tokio::spawn(async move {
                    send(&shared, &attempt, webhook).await;
                    attempt.receiver
                }));
            }
        }
        let is_waiting = !context.store.state().announcements.is_empty();
        tokio::select! {
            Some(Ok(receiver)) = sending.next() => *busy.entry(receiver).or_insert(1) -= 1,
            _ = changes.changed() => {}
            () = tokio::time::sleep(Duration::from_secs(1)), if is_waiting => {}
        }
    }
}

async fn send(
    context: &Context,
    Attempt { id, receiver, announcement }: &Attempt,
    webhook: Result<WebhookConfig, ExpandError>,
) {
    let body = payload(context, announcement);
    let sent = match webhook {
        Ok(_) if receiver == COMMAND => run_notify_command(context, body).await,
        Ok(webhook) => post(context, id, receiver, &webhook, body).await,
        Err(cause) => Err(cause.into()),
    };
    let noted = context.store.transact(|change| {
        let Some(mut next) = change.announcements.get(id).map(|known| Announcement::clone(known)) else {
            return Ok(());
        };
        let delivery = next.deliveries.entry(receiver.clone()).or_default();
        let pause = RETRY_SECONDS.get(delivery.attempts.saturating_sub(1) as usize).filter(|_| sent.is_err());
        delivery.is_over = pause.is_none();
        delivery.due_at = change.now + 1000 * pause.unwrap_or(&0);
        if let Err(cause) = &sent {
            tracing::warn!(receiver, "attempt {} to deliver {id} failed: {cause}", delivery.attempts);
        }
        change.put(id, next);
        ApiResult::Ok(())
    });
    let _ = noted.await;
}

fn payload(context: &Context, announcement: &Announcement) -> String {
    let Announcement { topic, time, subject, text, data, .. } = announcement;
    let page = match topic {
        Topic::Hold => "approvals",
        Topic::Drift | Topic::NewHost => "servers",
        Topic::DegradedSkill => "skills",
    };
    let name =
        url::form_urlencoded::byte_serialize(subject.as_bytes()).collect::<String>().replace('+', "%20");
    let link = format!("{}/#/{page}/{name}", context.config().console_url());
    // Slack reads these three as markup, and makes a link of any URL in an agent's own text.
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace("://", "[:]//");
    let mut data = data.clone();
    (data["id"], data["url"]) = (subject.as_str().into(), link.as_str().into());
    json!({ "type": topic, "timestamp": timestamp(*time), "text": format!("{text} {link}"), "data": data })
        .to_string()
}

async fn post(
    context: &Context,
    id: &str,
    name: &str,
    webhook: &WebhookConfig,
    body: String,
) -> Result<(), DeliveryError> {
    let config = context.config();
    let timestamp = (now() / 1000).to_string();
    let signed = Signed { id, timestamp: &timestamp, body: body.as_bytes() };
    let signature = webhook
        .secret
        .as_deref()
        .map(|secret| signed.signature(secret))
        .transpose()
        .map_err(EgressError::unsent)?;
    let outbound = Outbound::json(body).with("webhook-id", id).with("webhook-timestamp", &timestamp);
    let outbound = outbound.maybe("webhook-signature", signature.as_deref());
    let guard =
        if config.webhooks.contains_key(name) { Guard::Trusted } else { Guard::of_strangers(&config) };
    let url = web_url(&webhook.url).map_err(EgressError::unsent)?;
    Ok(context.egress.fetch(&url, &guard, outbound, 1 << 20, PATIENCE).await?.require_success()?)
}

/// The message goes only to its standard input, so no shell ever reads an agent's text.
async fn run_notify_command(context: &Context, body: String) -> Result<(), DeliveryError> {
    let config = context.config();
    let Some((program, arguments)) = config.notify_command.split_first() else { return Ok(()) };
    let desktop = ["DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"];
    let inherited = crate::base::config::BASE_ENVIRONMENT.into_iter().chain(desktop);
    let mut command = tokio::process::Command::new(program);
    command.args(arguments).current_dir(config.source.folder()).env_clear();
    command.envs(inherited.filter_map(|name| Some((name, std::env::var_os(name)?))));
    let running = async {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).kill_on_drop(true).spawn()?;
        if let Some(mut input) = child.stdin.take() {
            let _ = input.write_all((body + "\n").as_bytes()).await;
        }
        tokio::time::timeout(PATIENCE, child.wait()).await?
    };
    let status = running.await.map_err(|error| DeliveryError::NotRun(program.clone(), error))?;
    status.success().then_some(()).ok_or_else(|| DeliveryError::Ended(program.clone(), status))
}

/// Claims the attempts that are due, and drops each announcement that nobody waits for.
fn claim(
    change: &mut Transaction,
    receivers: &Receivers,
    mut busy: BTreeMap<String, usize>,
    kept: Millis,
) -> Vec<Attempt> {
    let mut attempts = Vec::new();
    let now = change.now;
    let mut oldest_first: Vec<_> =
        change.announcements.iter().map(|(id, own)| (id.clone(), Arc::clone(own))).collect();
    oldest_first.sort_by_key(|(_, announcement)| announcement.time);
    for (id, announcement) in oldest_first {
        let wants = |webhook: &WebhookConfig| {
            webhook.events.as_ref().is_none_or(|topics| topics.contains(&announcement.topic))
        };
        let open: Vec<_> = (receivers.iter())
            .filter(|(_, webhook)| webhook.as_ref().map_or(true, wants))
            .map(|(name, _)| (name, announcement.deliveries.get(name).copied().unwrap_or_default()))
            .filter(|(_, delivery)| !delivery.is_over)
            .collect();
        if open.is_empty() && announcement.time + kept <= now {
            change.delete::<Announcement>(&id);
        }
        let mut next = None;
        for (name, delivery) in open.into_iter().filter(|(_, delivery)| delivery.due_at <= now) {
            let under_way = busy.entry(name.clone()).or_default();
            if *under_way < MOST_AT_ONCE {
                *under_way += 1;
                let claimed =
                    Delivery { attempts: delivery.attempts + 1, due_at: now + CLAIM, is_over: false };
                next.get_or_insert_with(|| Announcement::clone(&announcement))
                    .deliveries
                    .insert(name.clone(), claimed);
                attempts.push(Attempt {
                    id: id.clone(),
                    receiver: name.clone(),
                    announcement: Arc::clone(&announcement),
                });
            }
        }
        next.into_iter().for_each(|next| change.put(&id, next));
    }
    attempts
}
