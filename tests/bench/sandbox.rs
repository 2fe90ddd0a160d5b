//! The sandbox alone: instantiate, evaluate and drop, from the caller's side.

use crate::{median, rig, workload};
use callgate::base::seal::Key;
use callgate::engine::registry::Policy;
use callgate::engine::sandbox::{FirstLoad, Sandbox, Subject};
use callgate::manage::policies::modules::Draft;
use callgate_core::json::Shared;
use serde_json::json;
use std::sync::Arc;
use std::time::Instant;

pub fn run() {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let sandbox = Sandbox::new(
            rig::PROGRAM.into(),
            rig::cache(),
            &Key::from_hex(rig::SECRET_KEY).unwrap(),
            FirstLoad::Optimised,
        );
        println!("| Policy | 300 B | 16 KiB | 300 B again |\n|---|---|---|---|");
        for (case, module, settings) in [
            ("`rules`, none", "rules", json!({})),
            ("`rules`, 100 over 5 tools", "rules", workload::rules(100, 5, "audit")),
            ("`rules`, 100 all on the called tool", "rules", workload::rules(100, 1, "audit")),
            ("`guardrails`", "guardrails", json!({})),
        ] {
            let mut draft = Draft::named(module);
            draft.spec.settings = settings;
            let policy = Policy::new(
                module,
                1,
                false,
                Arc::new(draft.spec.clone()),
                draft.load(&sandbox, None).await.unwrap(),
            );
            print!("| {case} |");
            for bytes in [300, 16 << 10, 300] {
                print!(" {:.1} µs |", time(&policy, bytes).await);
            }
            println!();
        }
    });
}

async fn time(policy: &Policy, bytes: usize) -> f64 {
    let (subject, mut times) =
        (Subject::sample("notes.tool0", Shared::parse(workload::arguments(bytes)).unwrap()), Vec::new());
    for _ in 0..5000 {
        let (fresh, started) =
            (Arc::new(subject.with_arguments(subject.arguments.value.clone())), Instant::now());
        let answer = policy.evaluate(&fresh, None).await.answer;
        times.push(started.elapsed().as_secs_f64() * 1e6);
        assert!(answer.unwrap().verdict.permits());
    }
    median(times)
}
