//! States that the binary cannot be brought into from outside.

use crate::support::*;
use callgate::base::config::Config;
use callgate::base::egress::Egress;
use callgate::engine::pipeline::{Call, Inspected, Pipeline, SelfDispatching, Target};
use callgate::engine::registry::{Published, Registry};
use callgate::engine::sandbox::Sandbox;
use callgate::manage::Control;
use callgate::state::auth::Principal;
use callgate::state::counters::Counters;
use callgate::state::journal::Journal;
use callgate::state::store::{Amount, Role};
use callgate_core::json::Shared;
use std::sync::Arc;

async fn start(home: &Home, counters: Counters) -> Arc<Control> {
    let config = Arc::new(Config::load(Some(&home.path("callgate.toml"))).unwrap());
    let (_, store) = callgate::state::workspace::open(&config).await.unwrap();
    let journal = Journal::open(&config.data_dir, Arc::clone(&store)).await.unwrap();
    let writer = Arc::clone(&journal);
    tokio::spawn(async move { writer.run().await });
    let registry = Arc::new(Published::new(Registry::bare(Arc::clone(&config))));
    let pipeline = Pipeline {
        registry,
        store,
        journal,
        counters: Arc::new(counters),
        usage: Default::default(),
        draining: Default::default(),
    };
    let cache_key = callgate::base::seal::Key::from_hex(&home.environment[0].1).unwrap();
    let sandbox =
        Sandbox::new(env!("CARGO_BIN_EXE_callgate").into(), config.cache_dir(), &cache_key).unwrap();
    let control = Control::new(Arc::new(pipeline), sandbox, Egress::new(None).unwrap());
    control.start().await.unwrap();
    control
}

#[tokio::test(flavor = "multi_thread")]
async fn a_result_that_cannot_be_counted_is_withheld() {
    let home =
        Home::new(&format!("[policies.probe]\nmodule = {PROBE_POLICY:?}\ngrants = ['state', 'results']\n"));
    let amount = |number: u32| Amount { counter: number.to_string(), expires_at: u64::MAX, total: 1 };
    let control = start(&home, Counters::restore((0..1_000_000).map(amount).collect::<Vec<_>>())).await;
    let caller = Arc::new(Principal::named("agent", Role::Agent));
    let call = Call::new(caller, Target::Unregistered("own.search".into()), Shared::empty_object());
    let admitted =
        control.pipeline.admit(&call, Default::default(), &SelfDispatching { waits: false }).await.unwrap();
    let inspect = |result| control.pipeline.inspect(&admitted.receipt, result);
    assert!(matches!(inspect(r#"{"text":"plain"}"#).await, Inspected::Untouched));
    assert!(
        matches!(inspect(r#"{"text":"COUNT"}"#).await, Inspected::Withheld(cause) if cause.contains("too many counters"))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_background_task_that_dies_makes_the_gateway_not_ready() {
    let home = Home::new("");
    let control = start(&home, Counters::default()).await;
    assert!(control.is_ready());
    control.supervisor.watch("reload", async { panic!("on purpose") }).await;
    let status = control.status(&Principal::named("admin", Role::Admin)).await.unwrap();
    assert_eq!((status.ready, status.failed_tasks), (false, vec!["reload".to_owned()]));
}
