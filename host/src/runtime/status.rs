//! The state of the whole gateway, its settings, and the tools that it has seen.

use crate::api::error::ApiResult;
use crate::api::paging::{Page, Paging};
use crate::api::servers::ServerView;
use crate::api::workspace::{DiscoveredTool, SettingsView, Status};
use crate::base::clock::now;
use crate::engine::registry::Listing;
use crate::manage::policies::views::pack_warnings;
use crate::manage::servers::reach;
use crate::runtime::{Runtime, replicas};
use crate::state::auth::Principal;
use callgate_core::approval::HoldState;
use callgate_core::globs::Globs;
use callgate_core::skill::Mode;
use callgate_core::verdict::Verdict;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub async fn status(runtime: &Runtime) -> ApiResult<Status> {
    let _ = replicas::meet_replicas(runtime).await;
    let registry = runtime.context.registry.get();
    let state = runtime.context.store.state();
    let reload_failure = runtime.reload_failure.lock().as_ref().map(|failure| failure.cause.clone());
    let is_present = |server: &Option<String>| {
        server.as_ref().is_none_or(|server| registry.servers.contains_key(&**server))
    };
    let held = state.all_skills().filter(|(_, record)| {
        !record.deleted && record.skill.mode() > Mode::Allow && is_present(&record.server)
    });
    let packs =
        registry.policies.iter().filter_map(|policy| Some((&policy.name, policy.spec.pack.as_ref()?)));
    let packs = packs
        .flat_map(|(name, pack)| pack_warnings(pack).map(move |warning| format!("policy {name}: {warning}")));
    let deliveries = state.announcements.values().flat_map(|announcement| &announcement.deliveries);
    let failing: BTreeSet<_> =
        deliveries.filter(|(_, own)| own.attempts > 1 && !own.is_over).map(|(name, _)| name).collect();
    let webhooks = failing
        .into_iter()
        .map(|name| format!("webhook {name} is not taking its messages; the log says why"));
    let replicas = runtime.replicas.load_full();
    let ready = replicas.iter().filter(|replica| replica.ready);
    Ok(Status {
        version: env!("CARGO_PKG_VERSION").into(),
        ready: runtime.is_ready(),
        config: registry.config.source.path.display().to_string(),
        reload_failure,
        store_failing: runtime.context.store.is_failing(),
        failed_tasks: runtime.supervisor.failed_tasks(),
        servers: registry.servers.values().map(|server| ServerView::of(server)).collect(),
        policies: registry.revisions(),
        config_disagrees: ready
            .clone()
            .any(|one| ready.clone().any(|other| one.config_digest != other.config_digest)),
        replicas: replicas.to_vec(),
        distrusted: (registry.policies.iter().filter(|policy| policy.enforces()))
            .filter_map(|policy| {
                Some((Arc::clone(&policy.name), policy.distrusted.load().as_deref()?.clone()))
            })
            .collect(),
        warnings: registry
            .config
            .warnings()
            .into_iter()
            .chain(reach::warnings(&registry.config))
            .chain(packs)
            .chain(webhooks)
            .collect(),
        pending_approvals: state
            .holds
            .values()
            .filter(|hold| hold.state(now()) == HoldState::Pending)
            .count(),
        held_skills: held.map(|(id, _)| state.shown_skill_id(&id)).collect(),
        verdicts: Verdict::ALL
            .into_iter()
            .map(|verdict| (verdict, runtime.context.pipeline.usage.count(verdict)))
            .collect(),
    })
}

pub fn settings(runtime: &Runtime, actor: &Principal) -> ApiResult<SettingsView> {
    let config = runtime.context.config();
    Ok(SettingsView {
        id: runtime.context.store.state().workspace_id().to_owned(),
        config: config.source.path.display().to_string(),
        listen: config.listen.to_string(),
        admin_listen: config.admin_listen.to_string(),
        posture: config.posture,
        allow_anonymous: config.allow_anonymous,
        approval_wait: config.approval_wait,
        approval_lifetime: config.approval_lifetime,
        probe_interval: config.probe_interval,
        private_destinations: config.private_destinations.iter().map(ToString::to_string).collect(),
        principal: actor.name.clone(),
        role: actor.role,
    })
}

/// Every approved tool, and every other that a call has named since the gateway started.
pub fn discovered_tools(runtime: &Runtime, paging: &Paging) -> ApiResult<Page<DiscoveredTool>> {
    let registry = runtime.context.registry.get();
    let mut seen = runtime.context.pipeline.usage.unregistered();
    let approved = registry.servers.values().flat_map(|server| server.catalog.items(Listing::Tools));
    seen.extend(approved.map(|item| (Arc::clone(&item.canonical), item.calls.load(Relaxed))));
    let mut rules = Vec::new();
    for policy in registry.policies.iter().filter(|policy| policy.enforces()) {
        let covers = policy.guest.described.interest.rules.iter();
        rules.extend(covers.filter_map(|cover| {
            Some((policy, &cover.rule, Globs::try_from(vec![cover.tools.clone()]).ok()?))
        }));
    }
    paging.of(seen, |tool, calls| {
        let covering = rules
            .iter()
            .filter(|(policy, _, tools)| policy.may_judge(tool) && tools.matches(&policy.name_for(tool)));
        let rules: Vec<String> =
            covering.map(|(policy, rule, _)| format!("{}/{rule}", policy.name)).take(20).collect();
        DiscoveredTool {
            id: tool.to_owned(),
            tool: tool.to_owned(),
            status: if rules.is_empty() { "gap" } else { "covered" }.into(),
            rules,
            labels: registry.labels_of(tool),
            calls,
        }
    })
}
