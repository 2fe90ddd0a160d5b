use super::*;
use callgate::api::approvals::Decision;
use callgate::engine::pipeline::{Admitted, Call, Refusal, SelfDispatching, ServerText, Target};
use callgate::manage::approvals::decide_hold;
use callgate::state::auth::Principal;
use callgate::state::store::Role;
use callgate_core::json::Shared;
use tokio::time::{Instant, advance};

fn admit(paused: &Paused, caller: &str, arguments: Value) -> JoinHandle<Result<Admitted, Refusal>> {
    let pipeline = Arc::clone(&paused.runtime.context.pipeline);
    let caller = Arc::new(Principal::named(caller, Role::Agent));
    let call = Call::new(
        caller,
        Target::Unregistered("own.search".into()),
        Shared::parse(arguments.to_string()).unwrap(),
    );
    tokio::spawn(
        async move { pipeline.admit(&call, Default::default(), &SelfDispatching { waits: true }).await },
    )
}

async fn judged(paused: &Paused, caller: &str, arguments: Value) -> Result<Admitted, Refusal> {
    finish(admit(paused, caller, arguments), Duration::from_millis(1)).await
}

async fn held(paused: &Paused, caller: &str, arguments: Value) -> String {
    match judged(paused, caller, arguments).await.err() {
        Some(Refusal::Held { id, .. }) => id,
        other => panic!("not held: {other:?}"),
    }
}

async fn denial(paused: &Paused, caller: &str, arguments: Value) -> String {
    match judged(paused, caller, arguments).await.err() {
        Some(Refusal::Denied(reason)) => reason,
        other => panic!("not denied: {other:?}"),
    }
}

async fn decide(paused: &Paused, id: &str, approve: bool, grant: Option<&str>) {
    let reviewer = Principal::named("reviewer", Role::Developer);
    let decision = Decision { note: None, grant: grant.map(|period| period.parse().unwrap()) };
    decide_hold(&paused.runtime.context, &reviewer, id, approve, decision).await.unwrap();
}

#[tokio::test]
async fn a_held_call_goes_on_when_it_is_approved_and_otherwise_waits_out_its_time() {
    let paused = Paused::start(&format!("approval_wait = '45s'\n{WITH_INSPECTOR}")).await;
    let store = &paused.runtime.context.store;
    let waiting = admit(&paused, "one", json!({ "do": "hold" }));
    until("it is held", Duration::ZERO, || !store.state().holds.is_empty()).await;
    advance(44 * SECOND).await;
    let id = store.state().holds.keys().next().unwrap().clone();
    decide(&paused, &id, true, None).await;
    assert!(finish(waiting, Duration::ZERO).await.is_ok());

    let started = Instant::now();
    let unanswered = finish(admit(&paused, "one", json!({ "do": "hold" })), SECOND).await;
    assert!(matches!(unanswered, Err(Refusal::Held { .. })));
    assert!(started.elapsed() >= 45 * SECOND);
}

#[tokio::test]
async fn a_grant_lasts_its_time_and_no_longer() {
    let paused = Paused::start(WITH_INSPECTOR).await;
    let call = |number: u8| json!({ "do": "hold", "number": number });
    decide(&paused, &held(&paused, "one", call(1)).await, true, Some("1h")).await;
    advance(HOUR - 10 * SECOND).await;
    assert!(judged(&paused, "one", call(2)).await.is_ok());
    held(&paused, "another", call(2)).await;
    advance(10 * SECOND).await;
    held(&paused, "one", call(3)).await;
}

#[tokio::test]
async fn a_count_ends_with_its_window() {
    let paused = Paused::start(WITH_INSPECTOR).await;
    let count = || json!({ "do": "count" });
    for _ in 0..2 {
        assert!(judged(&paused, "one", count()).await.is_ok());
        assert!(judged(&paused, "one", count()).await.is_ok());
        advance(50 * SECOND).await;
        assert_has(denial(&paused, "one", count()).await, "counted out");
        advance(20 * SECOND).await;
    }
}

#[tokio::test]
async fn a_caller_with_no_counter_left_has_its_result_withheld_and_another_does_not() {
    let paused = Paused::start(&format!("limits = {{ counters = 4 }}\n{WITH_INSPECTOR}")).await;
    let release = async |admitted: &Admitted, result: &str| {
        let text = ServerText::new(Shared::parse(result).unwrap());
        paused.runtime.context.pipeline.release(&admitted.receipt, text).await
    };
    let spent = judged(&paused, "one", json!({ "do": "count" })).await.unwrap();
    assert!(release(&spent, r#"{"text":"plain"}"#).await.is_ok());
    assert_has(release(&spent, r#"{"text":"COUNT"}"#).await.err().unwrap().to_string(), "limits.counters");
    let fresh = judged(&paused, "another", json!({})).await.unwrap();
    assert!(release(&fresh, r#"{"text":"COUNT"}"#).await.is_ok());
}

#[tokio::test]
async fn a_callers_holds_have_a_share_of_the_store_which_a_denial_gives_back() {
    let limits = "limits = { request = '256KiB', held = '1MiB' }";
    let paused = Paused::start(&format!("{limits}\n{WITH_INSPECTOR}")).await;
    let large = |letter: &str| json!({ "do": "hold", "text": letter.repeat(200_000) });
    let first = held(&paused, "one", large("a")).await;
    assert_has(denial(&paused, "one", large("b")).await, "limits.held");
    held(&paused, "another", large("b")).await;
    decide(&paused, &first, false, None).await;
    held(&paused, "one", large("b")).await;
    let store = &paused.runtime.context.store;
    assert!(store.held_arguments(&store.state().holds[&first]).await.map_or(0, |kept| kept.len()) < 20_000);
}
