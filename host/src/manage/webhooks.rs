//! Webhooks: who is told, the signature of the Standard Webhooks specification, and the callback.

use crate::api::approvals::{Decision, HoldView};
use crate::api::error::{ApiError, ApiResult, invalid, not_found};
use crate::api::paging::{Page, Paging};
use crate::api::workspace::WebhookView;
use crate::base::clock::now;
use crate::base::config::{ExpandError, SECRET_PREFIX, WebhookConfig, signing_key, web_url};
use crate::base::egress::Guard;
use crate::base::seal;
use crate::manage::access::secrets;
use crate::manage::{Context, approvals};
use crate::state::auth::Principal;
use crate::state::store::{AuditAction, Role, WebhookRecord};
use base64::prelude::*;
use ring::hmac;
use serde::Deserialize;
use serde_json::json;
use std::collections::BTreeMap;

const MOST_WEBHOOKS: usize = 32;
const CALLBACK_TOLERANCE_SECONDS: u64 = 300;

/// All that a signature covers.
pub struct Signed<'a> {
    pub id: &'a str,
    /// Seconds since the Unix epoch.
    pub timestamp: &'a str,
    pub body: &'a [u8],
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Callback {
    decision: Choice,
    reviewer: String,
    note: Option<String>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Choice {
    Approve,
    Deny,
}

impl Signed<'_> {
    /// The value of the `webhook-signature` header.
    pub fn signature(&self, secret: &str) -> Result<String, &'static str> {
        let key = signing_key(secret)?;
        let covered = [self.id.as_bytes(), self.timestamp.as_bytes(), self.body].join(&b'.');
        Ok(format!(
            "v1,{}",
            BASE64_STANDARD.encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), &covered))
        ))
    }
}

pub fn webhooks(context: &Context, paging: &Paging) -> ApiResult<Page<WebhookView>> {
    paging.of(all_webhooks(context), |name, webhook| webhook_view(context, name, webhook.ok()))
}

pub async fn put_webhook(
    context: &Context,
    actor: &Principal,
    name: &str,
    mut webhook: WebhookConfig,
) -> ApiResult<WebhookView> {
    crate::base::config::check_name(name).map_err(invalid)?;
    let config = context.config();
    if config.webhooks.contains_key(name) {
        return Err(context.declared_in_file("webhook", name));
    }
    let url = web_url(&webhook.url).map_err(invalid)?;
    Guard::of_strangers(&config).check_url(&url).map_err(invalid)?;
    let made_up = (webhook.secret.is_none())
        .then(|| format!("{SECRET_PREFIX}{}", BASE64_STANDARD.encode(seal::random::<32>())));
    let secret = webhook.secret.get_or_insert_with(|| made_up.clone().unwrap_or_default());
    signing_key(secret).map_err(invalid)?;
    context
        .change(|change| {
            if change.webhooks.len() >= MOST_WEBHOOKS && !change.webhooks.contains_key(name) {
                return Err(ApiError::Conflict(format!(
                    "a workspace holds at most {MOST_WEBHOOKS} webhooks"
                )));
            }
            let sealed = change.key.seal_text(&format!("webhook {name}"), &json!(webhook).to_string());
            change.put(name, WebhookRecord { sealed });
            change.audit(
                &actor.name,
                AuditAction::WebhookSet,
                name,
                json!({ "origin": url.origin().ascii_serialization() }),
            );
            Ok(())
        })
        .await?;
    Ok(WebhookView { secret: made_up, ..webhook_view(context, name, Some(webhook)) })
}

pub async fn delete_webhook(context: &Context, actor: &Principal, name: &str) -> ApiResult<()> {
    if context.config().webhooks.contains_key(name) {
        return Err(context.declared_in_file("webhook", name));
    }
    context
        .change(|change| {
            change.delete::<WebhookRecord>(name).ok_or_else(|| not_found("webhook", name))?;
            change.audit(&actor.name, AuditAction::WebhookDelete, name, json!({}));
            Ok(())
        })
        .await
}

/// A hold takes one decision, so a replayed callback finds it settled and is refused.
pub async fn decide_by_callback(
    context: &Context,
    signed: Signed<'_>,
    signatures: &str,
) -> ApiResult<HoldView> {
    let secret = context.config().callback_secret.as_deref().map(|secret| secrets::expand(context, secret));
    let expected = secret
        .map(|secret| signed.signature(&secret?).map_err(anyhow::Error::msg))
        .transpose()
        .unwrap_or_else(|cause| {
            tracing::error!("callbacks are refused, because of `callback_secret`: {cause}");
            None
        });
    let is_fresh = signed
        .timestamp
        .parse()
        .is_ok_and(|sent: u64| sent.abs_diff(now() / 1000) <= CALLBACK_TOLERANCE_SECONDS);
    let is_signed = expected
        .is_some_and(|expected| signatures.split(' ').any(|given| seal::same_secret(given, &expected)));
    if !(is_fresh && is_signed) {
        return Err(ApiError::Unauthenticated);
    }
    let callback: Callback = serde_json::from_slice(signed.body)
        .map_err(|error| invalid(format!("the body is not valid: {error}")))?;
    let reviewer = callgate_core::text::plain(callback.reviewer, 200);
    if reviewer.is_empty() {
        return Err(invalid("a callback names its `reviewer`"));
    }
    let actor = Principal {
        owner: Some(reviewer.clone()),
        ..Principal::named(&format!("callback:{reviewer}"), Role::Developer)
    };
    let decision = Decision { note: callback.note, grant: None };
    match approvals::decide_hold(context, &actor, signed.id, callback.decision == Choice::Approve, decision)
        .await?
    {
        hold if !hold.already_decided => Ok(hold),
        hold => Err(ApiError::Conflict(format!("the hold is already {}", hold.state.name()))),
    }
}

/// Each with its variables filled in and its seal opened, or why that failed.
pub fn all_webhooks(context: &Context) -> BTreeMap<String, Result<WebhookConfig, ExpandError>> {
    let config = context.config();
    let state = context.store.state();
    let stored = state.webhooks.iter().map(|(name, record)| {
        let opened = context.store.key.open_text(&format!("webhook {name}"), &record.sealed).ok();
        (
            name.clone(),
            opened
                .and_then(|json| serde_json::from_str(&json).ok())
                .ok_or_else(|| ExpandError::DamagedSecret(format!("of webhook {name}"))),
        )
    });
    let expanded = |WebhookConfig { url, secret, events }: &WebhookConfig| {
        let secret = secret.as_deref().map(|secret| secrets::expand(context, secret)).transpose()?;
        Ok(WebhookConfig { url: secrets::expand(context, url)?, secret, events: events.clone() })
    };
    stored.chain(config.webhooks.iter().map(|(name, webhook)| (name.clone(), expanded(webhook)))).collect()
}

fn webhook_view(context: &Context, name: &str, webhook: Option<WebhookConfig>) -> WebhookView {
    let state = context.store.state();
    let deliveries =
        state.announcements.values().filter_map(|announcement| announcement.deliveries.get(name));
    WebhookView {
        id: name.to_owned(),
        origin: webhook
            .as_ref()
            .and_then(|webhook| Some(web_url(&webhook.url).ok()?.origin().ascii_serialization())),
        events: webhook.and_then(|webhook| webhook.events),
        declared: context.config().webhooks.contains_key(name),
        waiting: deliveries.filter(|delivery| !delivery.is_over).count(),
        secret: None,
    }
}

#[test]
fn the_signature_is_that_of_the_standard_webhooks_example() {
    let signed = Signed {
        id: "msg_p5jXN8AQM9LWM0D4loKWxJek",
        timestamp: "1614265330",
        body: br#"{"test": 2432232314}"#,
    };
    let signature = signed.signature("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw").unwrap();
    assert_eq!(signature, "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
}
