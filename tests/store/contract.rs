//! What every store must do. Each case gets an empty one.

use callgate::base::seal::Key;
use callgate::state::store::*;
use callgate_core::verdict::Verdict;
use futures_util::future::{LocalBoxFuture, join_all};
use serde_json::json;
use std::sync::Arc;

/// Gives the same store each time.
pub type Place<'a> = &'a dyn Fn() -> Location;
type Case = for<'a> fn(Place<'a>) -> LocalBoxFuture<'a, ()>;

macro_rules! cases {
    ($($case:ident),*) => { &[$((stringify!($case), |place| Box::pin($case(place)))),*] };
}

pub const CASES: &[(&str, Case)] = cases![
    a_transaction_lands_whole_or_not_at_all_and_outlives_the_process,
    writers_at_once_lose_no_update_and_keep_the_audit_chain,
    a_batch_that_is_taken_twice_counts_once,
    events_are_filtered_and_paged_in_both_directions,
    what_has_expired_goes_and_the_rest_stays,
    a_bound_on_size_keeps_the_newest_events_that_fit,
    another_workspace_key_is_refused
];

async fn open(place: Place<'_>) -> Arc<Store> {
    Store::open(place(), &Key::new([7; 32]), true).await.unwrap()
}

fn secret(number: u64) -> SecretRecord {
    SecretRecord { sealed: String::new(), updated_at: number }
}

/// Event N is at second N. Even ones are denials of `notes.share`.
fn batch(numbers: std::ops::RangeInclusive<u64>) -> Batch {
    let event = |sequence: u64| {
        let (verdict, tool) = if sequence.is_multiple_of(2) {
            (Verdict::Deny, "notes.share")
        } else {
            (Verdict::Audit, "notes.search")
        };
        let head = EventHead {
            time: 1000 * sequence,
            verdict,
            outcome: Outcome::Unknown,
            flags: Flags::default(),
            tool: tool.into(),
            principal: "agent".into(),
        };
        NewEvent { sequence, head, sealed: vec![sequence as u8; 40].into() }
    };
    Batch { numbered_through: *numbers.end(), events: numbers.map(event).collect(), ..Batch::default() }
}

async fn seconds_of(store: &Store, query: EventQuery) -> Vec<u64> {
    store.events(query).await.unwrap().iter().map(|event| event.head.time / 1000).collect()
}

fn all() -> EventQuery {
    EventQuery { limit: 1000, ..EventQuery::default() }
}

async fn a_transaction_lands_whole_or_not_at_all_and_outlives_the_process(place: Place<'_>) {
    let store = open(place).await;
    let odd_name = "a\0'\u{e9}";
    let write = |name: &'static str, outcome: StoreResult<()>| {
        store.transact(move |change| {
            change.put(name, secret(1));
            change.put_blob(name.into(), vec![0, 255]);
            change.audit("actor", AuditAction::SecretSet, name, json!({}));
            outcome.clone()
        })
    };
    write(odd_name, Ok(())).await.unwrap();
    write("deleted", Ok(())).await.unwrap();
    write("failed", Err(StoreError::Busy)).await.unwrap_err();
    let delete = store.transact(|change| {
        change.delete::<SecretRecord>("deleted");
        change.delete_blob("deleted".into());
        StoreResult::Ok(())
    });
    delete.await.unwrap();
    drop(store);

    let store = open(place).await;
    assert_eq!(store.state().secrets.keys().collect::<Vec<_>>(), [odd_name]);
    assert_eq!(store.blob(odd_name).await.unwrap(), [0, 255]);
    assert!(store.blob("deleted").await.is_err() && store.blob("failed").await.is_err());
    let trail = store.audit(u64::MAX, false, 10).await.unwrap();
    assert_eq!(trail.iter().map(|entry| &entry.subject).collect::<Vec<_>>(), ["deleted", odd_name]);
}

async fn writers_at_once_lose_no_update_and_keep_the_audit_chain(place: Place<'_>) {
    let first = open(place).await;
    let second = if first.shared().is_some() { open(place).await } else { Arc::clone(&first) };
    let add_one = |change: &mut Transaction| {
        let count = change.secrets.get("count").map_or(0, |known| known.updated_at);
        change.put("count", secret(count + 1));
        change.audit("actor", AuditAction::SecretSet, "count", json!({}));
        StoreResult::Ok(())
    };
    let writers = [&first, &second].into_iter().cycle().take(40);
    join_all(writers.map(|store| store.transact(add_one))).await.into_iter().for_each(Result::unwrap);
    first.poll().await.unwrap();
    assert_eq!(first.state().secrets["count"].updated_at, 40);
    let report = first.verify_audit().await.unwrap();
    assert_eq!((report.intact, report.entries), (true, 40));
}

async fn a_batch_that_is_taken_twice_counts_once(place: Place<'_>) {
    let store = open(place).await;
    for total in [5, 5, 3] {
        let amounts = vec![Amount { counter: "calls".into(), expires_at: 9000, total }];
        store.fold(Batch { amounts, ..batch(1..=3) }).await.unwrap();
    }
    let endings = vec![Ending { sequence: 1, outcome: Outcome::Ok, duration_ms: 12 }];
    store.fold(Batch { endings, ..batch(4..=4) }).await.unwrap();
    assert_eq!(seconds_of(&store, all()).await, [4, 3, 2, 1]);
    assert_eq!(store.progress().await.unwrap().own, 4);
    assert_eq!(store.amounts(None).await.unwrap().iter().map(|amount| amount.total).collect::<Vec<_>>(), [5]);
    let ended = store.events(EventQuery { outcome: Some(Outcome::Ok), ..all() }).await.unwrap();
    assert_eq!(
        ended.iter().map(|event| (event.duration_ms, &event.sealed[..])).collect::<Vec<_>>(),
        [(12, &[1; 40][..])]
    );
}

async fn events_are_filtered_and_paged_in_both_directions(place: Place<'_>) {
    let store = open(place).await;
    store.fold(batch(1..=4)).await.unwrap();
    store.fold(batch(5..=8)).await.unwrap();
    let globs = |glob: &str| Some(vec![glob.to_owned()].try_into().unwrap());
    for (query, expected) in [
        (EventQuery { limit: 3, ..all() }, vec![8, 7, 6]),
        (EventQuery { before: Some(6), limit: 3, ..all() }, vec![5, 4, 3]),
        (EventQuery { after: Some(3), limit: 3, ..all() }, vec![4, 5, 6]),
        (EventQuery { since: Some(2500), until: Some(5500), ..all() }, vec![5, 4, 3]),
        (EventQuery { verdict: Some(Verdict::Deny), ..all() }, vec![8, 6, 4, 2]),
        (EventQuery { tool: globs("*.search"), ..all() }, vec![7, 5, 3, 1]),
        (EventQuery { principal: globs("nobody"), ..all() }, vec![]),
        (EventQuery { only_differing: true, ..all() }, vec![]),
    ] {
        assert_eq!(seconds_of(&store, query).await, expected);
    }
}

async fn what_has_expired_goes_and_the_rest_stays(place: Place<'_>) {
    let store = open(place).await;
    let amount = |counter: &str, expires_at| Amount { counter: counter.into(), expires_at, total: 1 };
    store
        .fold(Batch { amounts: vec![amount("old", 1000), amount("new", 200_000)], ..batch(1..=4) })
        .await
        .unwrap();
    store.expire(5000, 50_000, u64::MAX).await.unwrap();
    assert_eq!(seconds_of(&store, all()).await, [4, 3, 2, 1]);
    store.expire(100_000, 50_000, u64::MAX).await.unwrap();
    store.fold(batch(99..=99)).await.unwrap();
    assert_eq!(seconds_of(&store, all()).await, [99]);
    assert_eq!(
        store.amounts(None).await.unwrap().iter().map(|amount| &amount.counter).collect::<Vec<_>>(),
        ["new"]
    );
}

async fn a_bound_on_size_keeps_the_newest_events_that_fit(place: Place<'_>) {
    let store = open(place).await;
    let mut large = batch(1..=2000);
    large.events.iter_mut().for_each(|event| event.sealed = vec![7; 10_000].into());
    store.fold(large).await.unwrap();
    store.expire(0, u64::MAX, 1_000_000).await.unwrap();
    let kept = seconds_of(&store, all()).await;
    assert!((70..100).contains(&kept.len()) && kept[0] == 2000, "{kept:?}");
}

async fn another_workspace_key_is_refused(place: Place<'_>) {
    drop(open(place).await);
    assert!(matches!(Store::open(place(), &Key::new([8; 32]), true).await, Err(StoreError::WrongKey)));
}
