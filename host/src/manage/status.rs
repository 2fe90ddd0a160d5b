//! The state of the whole gateway, its settings, and the tools that it has seen.

use super::policy_views::pack_warnings;
use super::{Control, Done, Page, Paging, ServerView, require};
use crate::base::clock::now;
use crate::base::config::Span;
use crate::engine::registry::Listing;
use crate::state::auth::Principal;
use crate::state::store::Role;
use callgate_core::approval::HoldState;
use callgate_core::baseline::Posture;
use callgate_core::globs::Globs;
use callgate_core::skill::Mode;
use callgate_core::verdict::Verdict;
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Serialize, JsonSchema)]
pub struct Status {
    pub version: &'static str,
    pub ready: bool,
    pub config: String,
    /// Why the files on disk are not what is being served.
    pub reload_failure: Option<String>,
    pub store_failing: bool,
    /// Background tasks that have ended. Only a restart brings one back.
    pub failed_tasks: Vec<String>,
    pub servers: Vec<ServerView>,
    /// Each running policy's revision.
    pub policies: BTreeMap<Arc<str>, u32>,
    /// Empty for a gateway with a store of its own.
    pub replicas: Vec<super::replicas::ReplicaView>,
    /// The replicas' config files differ.
    pub config_disagrees: bool,
    /// The policies that deny all that they would judge, and why.
    pub distrusted: BTreeMap<Arc<str>, String>,
    /// Risky settings, expired packs, orphaned overrides, and webhooks that have messages waiting.
    pub warnings: Vec<String>,
    pub pending_approvals: usize,
    /// The skills in quarantine or blocked.
    pub held_skills: Vec<String>,
    /// Since the gateway started.
    pub verdicts: BTreeMap<Verdict, u64>,
}

#[derive(Serialize, JsonSchema)]
pub struct SettingsView {
    pub id: String,
    pub config: String,
    pub listen: String,
    pub admin_listen: String,
    pub posture: Posture,
    pub allow_anonymous: bool,
    pub approval_wait: Span,
    pub approval_lifetime: Span,
    pub probe_interval: Span,
    pub private_destinations: Vec<String>,
    /// The caller's own name and role.
    pub principal: String,
    pub role: Role,
}

#[derive(Serialize, JsonSchema)]
pub struct DiscoveredTool {
    pub id: String,
    pub tool: String,
    /// `covered` if a rule of an enforcing policy can match it, or else `gap`.
    pub status: &'static str,
    /// Those rules, as `policy/rule`.
    pub rules: Vec<String>,
    /// Calls let through since the gateway started.
    pub calls: u64,
}

impl Control {
    pub async fn status(&self, actor: &Principal) -> Done<Status> {
        require(actor, Role::Member)?;
        let _ = self.meet_replicas().await;
        let (registry, state) = (self.registry.get(), self.store.state());
        let reload_failure = self.running.lock().reload_failure.as_ref().map(|failure| failure.cause.clone());
        let is_present = |server: &Option<String>| {
            server.as_ref().is_none_or(|server| registry.servers.contains_key(&**server))
        };
        let held = state.all_skills().filter(|(_, record)| {
            !record.deleted && record.skill.mode() > Mode::Allow && is_present(&record.server)
        });
        let packs =
            registry.policies.iter().filter_map(|policy| Some((&policy.name, policy.spec.pack.as_ref()?)));
        let packs = packs.flat_map(|(name, pack)| {
            pack_warnings(pack).map(move |warning| format!("policy {name}: {warning}"))
        });
        let deliveries = state.announcements.values().flat_map(|announcement| &announcement.deliveries);
        let failing: BTreeSet<_> =
            deliveries.filter(|(_, own)| own.attempts > 1 && !own.is_over).map(|(name, _)| name).collect();
        let webhooks = failing
            .into_iter()
            .map(|name| format!("webhook {name} is not taking its messages; the log says why"));
        let replicas = self.replicas.load_full();
        let ready = replicas.iter().filter(|replica| replica.ready);
        Ok(Status {
            version: env!("CARGO_PKG_VERSION"),
            ready: self.is_ready(),
            config: registry.config.source.path.display().to_string(),
            reload_failure,
            store_failing: self.store.is_failing(),
            failed_tasks: self.supervisor.failed_tasks(),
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
            warnings: registry.config.warnings().into_iter().chain(packs).chain(webhooks).collect(),
            pending_approvals: state
                .holds
                .values()
                .filter(|hold| hold.state(now()) == HoldState::Pending)
                .count(),
            held_skills: held.map(|(id, _)| state.shown_skill_id(&id)).collect(),
            verdicts: Verdict::ALL
                .into_iter()
                .map(|verdict| (verdict, self.pipeline.usage.count(verdict)))
                .collect(),
        })
    }

    pub fn settings(&self, actor: &Principal) -> Done<SettingsView> {
        require(actor, Role::Member)?;
        let config = self.config();
        Ok(SettingsView {
            id: self.store.state().workspace_id().to_owned(),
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
    pub fn discovered_tools(&self, actor: &Principal, paging: &Paging) -> Done<Page<DiscoveredTool>> {
        require(actor, Role::Member)?;
        let registry = self.registry.get();
        let mut seen = self.pipeline.usage.unregistered();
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
                status: if rules.is_empty() { "gap" } else { "covered" },
                rules,
                calls,
            }
        })
    }
}
