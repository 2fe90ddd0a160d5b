use super::*;
use crate::digest::Digest;
use crate::verdict::{PolicyFinding, Source};

fn ground(rule: &str, findings: &[&str]) -> Ground {
    let findings =
        findings.iter().map(|text| PolicyFinding { id: rule.into(), text: text.to_string() }).collect();
    Ground {
        source: Source::Policy("rules".into()),
        rule: Some(rule.into()),
        reason: String::new(),
        findings,
    }
}

fn call(arguments: &str) -> Binding {
    let digest = Digest::of(arguments);
    Binding {
        principal: "bot".into(),
        tool: "a.b".into(),
        definition: None,
        arguments: digest,
        outgoing: digest,
        project: None,
        without_inputs: None,
    }
}

fn hold(arguments: &str) -> Hold {
    let mut hold = Hold::new(arguments.into(), call(arguments), vec![ground("one", &[".env"])], 0, 100);
    hold.owner = Some("owner".into());
    hold
}

fn review(reviewer: &str, at: Millis) -> Review {
    Review { reviewer: reviewer.into(), note: None, at }
}

fn outcome<'a>(
    binding: &Binding,
    grounds: &[Ground],
    holds: &'a [Hold],
    grant: Option<&'a TimedGrant>,
    now: Millis,
) -> ApprovalOutcome<'a> {
    ApprovalOutcome::of(binding, grounds, holds.iter(), grant.map(|grant| ("g", grant)).into_iter(), now)
}

fn granted(arguments: &str, until: Millis) -> (Hold, TimedGrant) {
    hold(arguments).decide(true, review("ops", 1)).unwrap().with_grant("g", "ops", until)
}

#[test]
fn the_first_decision_stands_and_is_spent_once() {
    let approved = hold("x").decide(true, review("ops", 90)).unwrap();
    for approve in [true, false] {
        assert_eq!(
            approved.decide(approve, review("ops", 91)).unwrap_err(),
            ReviewError::Settled(HoldState::Approved)
        );
    }
    assert!(approved.redeem(190).is_none() && hold("x").redeem(0).is_none());
    assert!(approved.redeem(189).unwrap().redeem(189).is_none());
    assert_eq!(
        hold("x").decide(true, review("ops", 100)).unwrap_err(),
        ReviewError::Settled(HoldState::Expired)
    );
}

#[test]
fn an_approval_covers_only_what_was_shown_and_never_ones_own_call() {
    let holds = [hold("x").decide(true, review("ops", 1)).unwrap()];
    let passes =
        |binding: &Binding, grounds: &[Ground]| outcome(binding, grounds, &holds, None, 2).lets_through();
    assert!(passes(&call("x"), &[ground("one", &[".env"])]));
    assert!(!passes(&call("x"), &[ground("one", &[".env"]), ground("two", &[])]));
    assert!(!passes(&Binding { outgoing: Digest::of("y"), ..call("x") }, &[]));
    for reviewer in ["bot", "owner"] {
        assert_eq!(hold("x").decide(true, review(reviewer, 0)).unwrap_err(), ReviewError::OwnCall);
    }
}

#[test]
fn a_denial_beats_a_grant_whatever_holds_the_call_now() {
    let (_, grant) = granted("x", 1000);
    let holds = [hold("y").decide(false, review("ops", 2)).unwrap()];
    let redefined = Binding { definition: Some(Digest::of("new")), ..call("y") };
    for (binding, grounds) in [(call("y"), &holds[0].grounds[..]), (redefined, &[ground("two", &[])])] {
        assert!(matches!(outcome(&binding, grounds, &holds, Some(&grant), 3), ApprovalOutcome::Denied(_)));
    }
    assert!(outcome(&call("y"), &holds[0].grounds, &holds, Some(&grant), 102).lets_through());
}

#[test]
fn a_grant_covers_only_the_findings_that_were_shown() {
    let (_, grant) = granted("x", 1000);
    let passes = |findings: &[&str], now| {
        outcome(&call("y"), &[ground("one", findings)], &[], Some(&grant), now).lets_through()
    };
    assert!(passes(&[".env"], 999));
    assert!(!passes(&[".env"], 1000) && !passes(&["id_ed25519"], 2) && !passes(&[".env", "id_ed25519"], 2));
    assert!(describe_coverage("bot", "a.b", None, &grant.grounds).ends_with("nothing but this: .env"));
}

#[test]
fn a_grant_spends_the_holds_of_the_calls_that_it_passes() {
    let (own, grant) = granted("x", 50);
    let holds = [own, hold("y")];
    let at = |arguments, now| outcome(&call(arguments), &holds[0].grounds, &holds, Some(&grant), now);
    assert!(matches!(at("x", 2), ApprovalOutcome::Redeemed(_)));
    assert!(matches!(at("x", 50), ApprovalOutcome::Unasked), "the approval ends with its grant");
    let ApprovalOutcome::Granted { settled, .. } = at("y", 2) else { panic!("the grant does not cover it") };
    assert_eq!((settled[0].state(2), settled[0].grant.as_deref()), (HoldState::Redeemed, Some("g")));
}

#[test]
fn added_input_responses_do_not_take_a_call_past_its_denial() {
    let (_, grant) = granted("x", 1000);
    let holds = [hold("y").decide(false, review("ops", 2)).unwrap()];
    let answering = Binding { without_inputs: Some(Digest::of("y")), ..call("y and an answer") };
    let decided = outcome(&answering, &holds[0].grounds, &holds, Some(&grant), 3);
    assert!(matches!(decided, ApprovalOutcome::Denied(_)));
}

#[test]
fn approvals_and_grants_stay_in_their_project_and_denials_do_not() {
    let call_in = |project: &str| Binding { project: Some(project.into()), ..call("x") };
    let mut held = hold("x");
    held.binding = call_in("/a");
    let (approved, grant) = held.decide(true, review("ops", 1)).unwrap().with_grant("g", "ops", 50);
    let holds = [approved];
    assert!(outcome(&call_in("/a"), &held.grounds, &holds, None, 2).lets_through());
    assert!(outcome(&call_in("/a"), &held.grounds, &[], Some(&grant), 2).lets_through());
    for elsewhere in [call_in("/b"), call("x")] {
        assert!(!outcome(&elsewhere, &held.grounds, &holds, Some(&grant), 2).lets_through());
    }
    let denied = [held.decide(false, review("ops", 1)).unwrap()];
    assert!(matches!(outcome(&call_in("/b"), &held.grounds, &denied, None, 2), ApprovalOutcome::Denied(_)));
}
