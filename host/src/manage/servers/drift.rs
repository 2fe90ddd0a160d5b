//! Reviewing what a server changed, approving it, and quarantining a server.

use crate::api::error::{ApiError, ApiResult, invalid};
use crate::api::precondition::Precondition;
use crate::api::servers::{
    ApprovalEffect, ApprovedServer, DiffView, QuarantineView, Reason, SchemaApproval, ServerView,
};
use crate::base::offload;
use crate::engine::registry::Server;
use crate::manage::servers::{check_version, observation};
use crate::manage::skills::scanning::{note_new_tools, release, sync_server_skill};
use crate::manage::{Context, servers};
use crate::state::auth::Principal;
use crate::state::store::{AuditAction, Quarantine, ServerRecord, Transaction};
use callgate_core::baseline::diff::{Edit, diff};
use callgate_core::baseline::{Definitions, Fingerprint, Lens, SchemaStatus};
use callgate_core::mcp::Revision;
use callgate_core::skill::scan::{Severity, scan};
use callgate_core::skill::{Content, Mode, PartKind, SkillId};
use serde_json::json;
use std::collections::BTreeSet;
use std::sync::Arc;

pub(crate) const QUARANTINED: &str = "quarantined it";
const REASON_BYTES: usize = 1000;

pub fn diff_server(context: &Context, name: &str) -> ApiResult<DiffView> {
    let server = servers::find_server(context, name)?;
    let pin = &server.record.pin;
    Ok(DiffView {
        live_digest: server.live_digest,
        reverted: pin.has_reverted(),
        project: server.record.differing_project.as_ref().map(|folder| folder.display().to_string()),
        ..diff_with(&server, pin.unapproved())
    })
}

/// How other definitions differ from a server's baseline.
pub(super) fn diff_with(server: &Server, other: Option<&Arc<Definitions>>) -> DiffView {
    let pin = &server.record.pin;
    let nothing = Arc::new(Definitions::empty(Revision::LEGACY));
    let approved = pin.baseline().unwrap_or(&nothing);
    let unapproved = other.unwrap_or(approved);
    let (changes, mut findings) = offload::blocking(|| {
        (
            diff(approved, unapproved, &server.lens),
            scan(&Content::of_server(unapproved, server.config.manifest.clone())).findings,
        )
    });
    let touched: BTreeSet<&str> = changes.iter().map(|change| change.name.as_str()).collect();
    findings.retain(|finding| {
        finding.severity > Severity::Info
            || finding.place.part != PartKind::Code && touched.contains(&*finding.place.name)
    });
    let tools = |edit| {
        changes
            .iter()
            .filter(|change| change.subject == "tool" && change.change == edit)
            .map(|change| change.name.clone())
            .collect()
    };
    DiffView {
        id: server.name.to_string(),
        version: server.record.stamp.version(),
        schema_status: pin.status(),
        quarantine: QuarantineView::of(&server.record),
        baseline_digest: server.catalog.digest,
        live_digest: other.map(|other| Fingerprint::of(other, &server.lens).digest),
        reverted: false,
        project: None,
        added: tools(Edit::Added),
        removed: tools(Edit::Removed),
        changed: tools(Edit::Changed),
        findings,
        changes,
    }
}

/// The definitions that the server offers now, as a lock file holds them.
pub async fn live_definitions(context: &Context, name: &str) -> ApiResult<Definitions> {
    let server = servers::find_server(context, name)?;
    Ok(server.lens.narrow(Definitions::clone(&*observation::probe_now(context, &server, false).await?)))
}

pub async fn approve_schema(
    context: &Context,
    actor: &Principal,
    name: &str,
    approval: SchemaApproval,
    based_on: &Precondition,
) -> ApiResult<ApprovedServer> {
    let server = servers::find_server(context, name)?;
    // Checked before the probe too, which would start a quarantined server with its credentials.
    check_version(based_on, name, &server.record)?;
    // Without a digest, only what was on record before this probe can have been reviewed.
    let on_record = server
        .live_digest
        .filter(|_| server.record.pin.status() != SchemaStatus::Verified)
        .or(server.catalog.digest);
    let fresh = Arc::new(
        server.lens.narrow(Definitions::clone(&*observation::probe_now(context, &server, true).await?)),
    );
    let digest = Fingerprint::of(&fresh, &server.lens).digest;
    if approval.digest.is_none() && on_record != Some(digest) {
        return Err(ApiError::Conflict(
            callgate_core::baseline::ApproveError::NeedsDigest(digest).to_string(),
        ));
    }
    if let Some(lock) = context.registry.get().lock.clone()
        && lock.servers.get(name).is_none_or(|locked| Fingerprint::of(locked, &server.lens).digest != digest)
    {
        let file = context.config().lock.clone().unwrap_or_default();
        return Err(ApiError::Conflict(format!(
            "{} is the approval of every server; update it with `callgate server lock`",
            file.display()
        )));
    }
    let approved = context.change(|change| {
        let record = change.servers.get(name).cloned().unwrap_or_default();
        check_version(based_on, name, &record)?;
        let quarantined_at =
            |record: &ServerRecord| record.quarantine.as_ref().map(|quarantine| quarantine.at);
        if let Some(quarantine) =
            QuarantineView::of(&record).filter(|_| quarantined_at(&record) != quarantined_at(&server.record))
        {
            return Err(ApiError::Conflict(format!(
                "server {name} was quarantined during the approval: {quarantine}"
            )));
        }
        store_approval(change, &actor.name, &server, &fresh, &approval)
    });
    let effect = approved.await?;
    Ok(ApprovedServer { server: servers::settled_server(context, name).await?, effect })
}

pub async fn quarantine_server(
    context: &Context,
    actor: &Principal,
    name: &str,
    why: Reason,
    based_on: &Precondition,
) -> ApiResult<ServerView> {
    let server = servers::find_server(context, name)?;
    check_version(based_on, name, &server.record)?;
    // It closes at once, and stays closed even if the store fails.
    server.vitals.set_closing(true);
    let reason = why
        .reason
        .map(|reason| callgate_core::text::plain(reason, REASON_BYTES))
        .filter(|reason| !reason.is_empty());
    let quarantined = context.change(|change| {
        let record = change.servers.get(name).cloned().unwrap_or_default();
        check_version(based_on, name, &record)?;
        let quarantined = ServerRecord {
            pin: record.pin.quarantine(),
            quarantine: Some(Quarantine { by: actor.name.clone(), reason: reason.clone(), at: change.now }),
            stamp: change.stamp(&actor.name, QUARANTINED),
            ..ServerRecord::clone(&record)
        };
        change.put(name, quarantined);
        change.void_approvals_of_server(name);
        change.audit(&actor.name, AuditAction::ServerQuarantine, name, json!({ "reason": reason }));
        Ok(())
    });
    quarantined.await.inspect_err(|error| server.vitals.set_closing(matches!(error, ApiError::Store(_))))?;
    Ok(ServerView::of(&*servers::find_server(context, name)?))
}

fn store_approval(
    change: &mut Transaction,
    actor: &str,
    server: &Server,
    fresh: &Arc<Definitions>,
    approval: &SchemaApproval,
) -> ApiResult<ApprovalEffect> {
    let name = &*server.name;
    let mut record = ServerRecord::clone(&change.servers.get(name).cloned().unwrap_or_default());
    let earlier = record.pin.baseline().cloned();
    let was_open = record.pin.status() == SchemaStatus::Verified;
    let seen_through = record.lens(&server.config);
    record.pin = record
        .pin
        .approve(fresh, approval.digest, &seen_through)
        .map_err(|error| ApiError::Conflict(error.to_string()))?;
    record.quarantine = None;
    record.differing_project = None;

    let excluded = tools_to_exclude(name, &approval.exclude, fresh, &seen_through, &record)?;
    record.rejected.extend(excluded.iter().cloned());
    let approved =
        record.lens(&server.config).narrow(Definitions::clone(record.pin.baseline().unwrap_or(fresh)));
    let digest = Fingerprint::of(fresh, &seen_through).digest;
    let already_approved = was_open
        && earlier.as_ref().is_some_and(|earlier| Fingerprint::of(earlier, &seen_through).digest == digest);
    let changes_record = !already_approved || !excluded.is_empty();
    if changes_record {
        record.stamp = change.stamp(actor, "approved its definitions");
        change.put(name, record);
    }
    sync_server_skill(change, name, &server.config);

    let mut held = note_new_tools(change, name, earlier.as_ref(), &approved);
    let own = SkillId::server(name);
    held.extend(
        change.skill(&own).is_some_and(|own| own.skill.assessment.mode() > Mode::Allow).then_some(own),
    );
    held.retain(|skill| approval.release && release(change, actor, skill));
    let released: Vec<String> = held.iter().map(|skill| change.shown_skill_id(skill)).collect();
    if changes_record || !released.is_empty() {
        let detail = json!({ "digest": digest, "released": !released.is_empty(), "excluded": excluded });
        change.audit(actor, AuditAction::ServerApproveSchema, name, detail);
    }
    Ok(ApprovalEffect { already_approved, released, excluded })
}

/// The served tools that a reviewer means. A name that means nothing is refused, or its tool would be served.
fn tools_to_exclude(
    server: &str,
    names: &BTreeSet<String>,
    offered: &Definitions,
    lens: &Lens,
    record: &ServerRecord,
) -> ApiResult<Vec<String>> {
    let mut excluded = BTreeSet::new();
    for name in names {
        let after_server = name.strip_prefix(server);
        let own_name = after_server.and_then(|rest| rest.strip_prefix('.').or(rest.strip_prefix("__")));
        let meanings = [Some(name.as_str()), own_name].into_iter().flatten();
        let is_served =
            |tool: &&str| lens.admits(tool) && offered.tools.iter().any(|known| known.name == *tool);
        match meanings.clone().find(is_served) {
            Some(tool) => _ = excluded.insert(tool.to_owned()),
            None if meanings.clone().any(|tool| record.rejected.contains(tool)) => {}
            None => {
                let name = callgate_core::text::plain(name.clone(), 200);
                return Err(invalid(format!(
                    "nothing was approved: server {server} offers no tool `{name}` to leave out"
                )));
            }
        }
    }
    Ok(excluded.into_iter().collect())
}
