use super::*;
use futures_util::FutureExt;

const WAIT: Duration = Duration::from_secs(30);

fn budget() -> Arc<Budget> {
    Budget::new("things", "limits.things", Allowance { total: 160, share: 80 })
}

#[tokio::test(start_paused = true)]
async fn a_caller_over_its_share_waits_and_is_then_refused_with_the_key() {
    let budget = budget();
    let held = budget.try_lease("greedy", 80).unwrap();
    let started = tokio::time::Instant::now();
    let refusal = budget.lease("greedy", 1, WAIT).await.err().unwrap();
    assert_eq!(started.elapsed(), WAIT);
    assert_eq!(refusal.to_string(), "this caller is over its budget of things, which `limits.things` sets");
    let (waited, ()) = tokio::join!(budget.lease("greedy", 80, WAIT), async { drop(held) });
    assert!(waited.is_ok());
}

#[test]
fn many_greedy_callers_leave_room_for_one_that_needs_little() {
    let budget = budget();
    let held: Vec<_> = (0..9).filter_map(|caller| budget.try_lease(&caller.to_string(), 70).ok()).collect();
    assert_eq!(held.len(), 2);
    assert!(budget.try_lease("0", 1).is_err());
    assert!(budget.try_lease("modest", 10).is_ok());
}

#[tokio::test(start_paused = true)]
async fn the_waiter_that_holds_least_goes_first() {
    let budget = budget();
    let _held = [budget.try_lease("a", 30).unwrap(), budget.try_lease("b", 70).unwrap()];
    let leaving = budget.try_lease("c", 40).unwrap();
    let mut earlier = Box::pin(budget.lease("a", 40, WAIT));
    let mut later = Box::pin(budget.lease("d", 40, WAIT));
    assert!((&mut earlier).now_or_never().is_none() && (&mut later).now_or_never().is_none());
    drop(leaving);
    let served = later.now_or_never();
    assert!(served.is_some() && (&mut earlier).now_or_never().is_none());
}

#[tokio::test(start_paused = true)]
async fn whatever_callers_do_no_bound_is_passed_and_all_comes_back() {
    let budget = budget();
    let mut random = fastrand::Rng::with_seed(7);
    let mut held = Vec::<Lease>::new();
    let mut waiting = Vec::new();
    for _ in 0..20_000 {
        match random.usize(..5) {
            0 | 1 => waiting.push(Box::pin(budget.lease(
                ["a", "b", "c"][random.usize(..3)],
                random.usize(1..100),
                WAIT,
            ))),
            2 if !held.is_empty() => drop(held.swap_remove(random.usize(..held.len()))),
            3 if !waiting.is_empty() => drop(waiting.swap_remove(random.usize(..waiting.len()))),
            _ => held.iter_mut().take(1).for_each(|lease| lease.shrink_to(random.usize(1..50))),
        }
        waiting.truncate(20);
        waiting.retain_mut(|wait| {
            tokio::task::unconstrained(wait).now_or_never().map(|lease| held.extend(lease)).is_none()
        });
        let of = |caller: &str| {
            held.iter().filter(|lease| *lease.caller == *caller).map(|lease| lease.amount).sum::<usize>()
        };
        assert!(["a", "b", "c"].iter().all(|caller| of(caller) <= 80) && budget.used() <= 160);
    }
    drop((held, waiting));
    let ledger = budget.ledger.lock();
    assert_eq!((ledger.used, ledger.waiting, ledger.accounts.len()), (0, 0, 0));
}
