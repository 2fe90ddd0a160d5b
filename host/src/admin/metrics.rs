//! Prometheus metrics. Every label's value is one that an operator chose, so their number is bounded.

use crate::base::clock::now;
use crate::manage::Context;
use callgate_core::approval::HoldState;
use callgate_core::verdict::Verdict;
pub use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::{Metric, Registry};
use std::sync::atomic::Ordering::Relaxed;

type Labelled<M> = Family<[(&'static str, String); 1], M>;

pub fn text(context: &Context) -> String {
    let mut metrics = Registry::with_prefix("callgate");
    add_calls(&mut metrics, context);
    add_policies(&mut metrics, context);
    add_servers(&mut metrics, context);
    add_levels(&mut metrics, context);
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_client::encoding::prometheus_text::encode(&mut text, &metrics);
    text
}

fn labelled<M: Default>(metrics: &mut Registry, name: &str, help: &str) -> Labelled<M>
where
    Labelled<M>: Metric,
{
    let family = Labelled::<M>::default();
    metrics.register(name, help, family.clone());
    family
}

fn add_calls(metrics: &mut Registry, context: &Context) {
    let usage = &context.pipeline.usage;
    let calls = labelled::<Counter>(metrics, "calls", "Calls judged");
    for verdict in Verdict::ALL {
        calls.get_or_create(&[("verdict", verdict.name().to_owned())]).inc_by(usage.count(verdict));
    }
    let help = "From a parsed call to its answer, with holds and the server";
    metrics.register("call_duration_seconds", help, usage.durations.clone());
}

fn add_policies(metrics: &mut Registry, context: &Context) {
    let evaluations = labelled::<Counter>(metrics, "policy_evaluations", "Evaluations by the live revision");
    let untriggered = labelled::<Counter>(
        metrics,
        "policy_untriggered",
        "Evaluations that its triggers answered, with no instance",
    );
    let optimised = labelled::<Gauge>(metrics, "policy_optimised", "Whether it runs on optimised code yet");
    let failures = labelled::<Counter>(
        metrics,
        "policy_failures",
        "Evaluations that trapped, passed a limit or answered badly",
    );
    let fuel = labelled::<Counter>(metrics, "policy_fuel", "Fuel burnt by the live revision");
    for policy in context.registry.get().policies.iter().filter(|policy| !policy.candidate) {
        let label = [("policy", policy.name.to_string())];
        evaluations.get_or_create(&label).inc_by(policy.stats.evaluations.load(Relaxed));
        untriggered.get_or_create(&label).inc_by(policy.stats.untriggered.load(Relaxed));
        optimised.get_or_create(&label).set(policy.guest.is_optimised().into());
        failures.get_or_create(&label).inc_by(policy.stats.failures.load(Relaxed));
        fuel.get_or_create(&label).inc_by(policy.stats.fuel.load(Relaxed));
    }
}

fn add_servers(metrics: &mut Registry, context: &Context) {
    let open = labelled::<Gauge>(metrics, "server_open", "Whether a server is served");
    let up = labelled::<Gauge>(metrics, "server_up", "Whether a server's latest probe succeeded");
    for server in context.registry.get().servers.values() {
        let label = [("server", server.name.to_string())];
        let is_up = server.vitals.last_attempt().is_some() && server.vitals.outage().is_none();
        open.get_or_create(&label).set(server.closure(now()).is_none().into());
        up.get_or_create(&label).set(is_up.into());
    }
}

fn add_levels(metrics: &mut Registry, context: &Context) {
    let state = context.store.state();
    let registry = context.registry.get();
    let budgets = &context.pipeline.budgets;
    let pending = state.holds.values().filter(|hold| hold.state(now()) == HoldState::Pending);
    let distrusted =
        registry.policies.iter().filter(|policy| policy.enforces() && policy.distrusted.load().is_some());
    for (name, help, level) in [
        ("pending_approvals", "Held calls that wait for a person", pending.count()),
        ("announcements_waiting", "Messages that some webhook has not taken yet", state.announcements.len()),
        ("policies_distrusted", "Policies that deny because their pack is revoked", distrusted.count()),
        ("store_failing", "Whether the store's state denies every call", context.store.is_failing().into()),
        ("calls_in_flight", "Calls that count against `limits.calls`", budgets.calls_in_flight()),
        ("memory_leased_bytes", "Bytes that count against `limits.memory`", budgets.memory_leased()),
    ] {
        metrics.register(name, help, ConstGauge::new(level as i64));
    }
}
