//! Prometheus metrics. Every label's value is one that an operator chose, so their number is bounded.

use crate::base::clock::now;
use crate::engine::pipeline::Usage;
use crate::engine::registry::PolicyStats;
use crate::manage::Context;
use callgate_core::approval::HoldState;
use callgate_core::verdict::Verdict;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub fn text(context: &Context) -> String {
    let (registry, mut out) = (context.registry.get(), String::new());
    let mut family = |name: &str, help: &str, samples: Vec<(String, u64)>| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        out += &format!("# HELP callgate_{name} {help}\n# TYPE callgate_{name} {kind}\n");
        out.extend(samples.iter().map(|(labels, value)| format!("callgate_{name}{labels} {value}\n")));
    };
    let label = |name: &str, value: &str| format!("{{{name}=\"{value}\"}}");
    let alone = |value: usize| vec![(String::new(), value as u64)];
    let of_policies = |pick: fn(&PolicyStats) -> &AtomicU64| {
        let live = registry.policies.iter().filter(|policy| !policy.candidate);
        live.map(|policy| (label("policy", &policy.name), pick(&policy.stats).load(Relaxed))).collect()
    };
    let servers = || registry.servers.values();
    let verdicts =
        Verdict::ALL.map(|verdict| (label("verdict", verdict.name()), context.pipeline.usage.count(verdict)));
    family("calls_total", "Calls judged.", verdicts.to_vec());
    family(
        "policy_evaluations_total",
        "Evaluations by the live revision.",
        of_policies(|stats| &stats.evaluations),
    );
    family(
        "policy_failures_total",
        "Evaluations that trapped, passed a limit or answered badly.",
        of_policies(|stats| &stats.failures),
    );
    family("policy_fuel_total", "Fuel burnt by the live revision.", of_policies(|stats| &stats.fuel));
    family(
        "server_open",
        "Whether a server is served.",
        servers()
            .map(|server| (label("server", &server.name), server.closure(now()).is_none().into()))
            .collect(),
    );
    family(
        "server_up",
        "Whether a server's latest probe succeeded.",
        servers()
            .map(|server| {
                (
                    label("server", &server.name),
                    (server.vitals.last_attempt().is_some() && server.vitals.outage().is_none()).into(),
                )
            })
            .collect(),
    );
    let state = context.store.state();
    family(
        "pending_approvals",
        "Held calls that wait for a person.",
        alone(state.holds.values().filter(|hold| hold.state(now()) == HoldState::Pending).count()),
    );
    family(
        "announcements_waiting",
        "Messages that some webhook has not taken yet.",
        alone(state.announcements.len()),
    );
    let distrusted =
        registry.policies.iter().filter(|policy| policy.enforces() && policy.distrusted.load().is_some());
    family(
        "policies_distrusted",
        "Policies that deny because their pack is revoked.",
        alone(distrusted.count()),
    );
    family(
        "store_failing",
        "Whether calls are denied because the store cannot be written or confirmed.",
        alone(context.store.is_failing().into()),
    );
    out + &durations(&context.pipeline.usage)
}

fn durations(usage: &Usage) -> String {
    const NAME: &str = "callgate_call_duration_seconds";
    let mut out = format!(
        "# HELP {NAME} From a parsed call to its answer, with holds and the server.\n# TYPE {NAME} histogram\n"
    );
    let bounds =
        Usage::DURATIONS_MS.iter().map(|bound| (*bound as f64 / 1e3).to_string()).chain(["+Inf".to_owned()]);
    let mut count = 0;
    for (bound, calls) in bounds.zip(&usage.durations) {
        count += calls.load(Relaxed);
        out += &format!("{NAME}_bucket{{le=\"{bound}\"}} {count}\n");
    }
    out + &format!("{NAME}_sum {}\n{NAME}_count {count}\n", usage.total_micros.load(Relaxed) as f64 / 1e6)
}
