use super::*;
use callgate::base::clock::now;
use callgate::engine::registry::Closure;
use callgate::runtime::{reload::reload, status::status};
use callgate::state::store::{ServerRecord, StoreResult, Transaction};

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
async fn many_servers_start_in_few_commits_and_a_change_to_one_rebuilds_no_other() {
    const SERVERS: u64 = 200;
    let mock = Mock::start(MODERN);
    let config: String =
        (0..SERVERS).map(|number| format!("[servers.s{number}]\nurl = '{}'\n", mock.url)).collect();
    let paused = Paused::start(&config).await;
    let context = &paused.runtime.context;
    let before = context.registry.get();
    assert!(before.servers.values().all(|server| server.closure(now()).is_none()));
    assert!(before.state.sequence < SERVERS / 2, "{} commits", before.state.sequence);

    let disabled = ServerRecord { disabled: true, ..ServerRecord::clone(&before.state.servers["s7"]) };
    let disable = |change: &mut Transaction| {
        change.put("s7", disabled.clone());
        StoreResult::Ok(())
    };
    context.store.transact(disable).await.unwrap();
    context.registry.refresh().await;
    let after = context.registry.get();
    let rebuilt = after.servers.values().filter(|server| !Arc::ptr_eq(server, &before.servers[&server.name]));
    assert_eq!(
        rebuilt.map(|server| (&*server.name, server.closure(now()))).collect::<Vec<_>>(),
        [("s7", Some(Closure::Disabled))]
    );
    assert!(Arc::ptr_eq(&before.policies, &after.policies) && Arc::ptr_eq(&before.skills, &after.skills));
    assert!(context.upstreams.get("s7").is_none() && context.upstreams.get("s8").is_some());
}

#[tokio::test]
async fn a_background_task_that_dies_makes_the_gateway_not_ready() {
    let paused = Paused::start("").await;
    paused.runtime.spawn("reload", |_| async { panic!("on purpose") });
    until("it is not ready", Duration::ZERO, || !paused.runtime.is_ready()).await;
    assert_eq!(status(&paused.runtime).await.unwrap().failed_tasks, ["reload"]);
}
