use super::*;
use callgate::base::clock::now;
use callgate::engine::registry::Closure;
use callgate::runtime::{reload::reload, status::status};

fn closure(paused: &Paused) -> Option<Closure> {
    paused.runtime.context.registry.get().servers["notes"].closure(now())
}

#[tokio::test]
async fn a_server_is_closed_when_its_probes_have_long_failed_and_opens_by_itself() {
    let mock = Mock::start(MODERN);
    let paused = Paused::start(&format!("[servers.notes]\nurl = '{}'", mock.url)).await;
    assert!(closure(&paused).is_none());
    mock.edit(|script| script.list_fault = Some("error".into()));
    let started = tokio::time::Instant::now();
    until("it closes", 2 * SECOND, || closure(&paused) == Some(Closure::Unreachable)).await;
    assert!(started.elapsed() > 120 * SECOND, "one failed probe closed it");
    mock.edit(|script| script.list_fault = None);
    until("it opens", SECOND, || closure(&paused).is_none()).await;
    mock.edit(|script| script.tools[0]["description"] = "Something else.".into());
    until("its drift is found", SECOND, || closure(&paused) == Some(Closure::Changed)).await;
}

#[tokio::test]
async fn a_reload_rebuilds_only_what_changed_and_a_failed_one_nothing() {
    let mock = Mock::start(MODERN);
    let server = format!("[servers.notes]\nurl = '{}'\n", mock.url);
    let paused = Paused::start(&server).await;
    let served = || paused.runtime.context.registry.get();
    let before = served();
    paused.home.configure(&format!("approval_wait = '7s'\n{server}"));
    reload(&paused.runtime, false).await.unwrap();
    assert_eq!(served().config.approval_wait.0, 7 * SECOND);
    assert!(Arc::ptr_eq(&before.keys, &served().keys));
    assert!(Arc::ptr_eq(&before.servers["notes"].vitals, &served().servers["notes"].vitals));

    paused.home.configure("approval_wait = '8s'\n[policies.rules]\nsettings = 'absent.yaml'");
    assert!(reload(&paused.runtime, false).await.is_err());
    assert_eq!(served().config.approval_wait.0, 7 * SECOND);
    assert!(closure(&paused).is_none());
    assert_has(status(&paused.runtime).await.unwrap().reload_failure.unwrap(), "absent.yaml");
}

#[tokio::test]
async fn a_background_task_that_dies_makes_the_gateway_not_ready() {
    let paused = Paused::start("").await;
    paused.runtime.spawn("reload", |_| async { panic!("on purpose") });
    until("it is not ready", Duration::ZERO, || !paused.runtime.is_ready()).await;
    assert_eq!(status(&paused.runtime).await.unwrap().failed_tasks, ["reload"]);
}
