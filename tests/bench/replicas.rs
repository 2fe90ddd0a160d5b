//! Three replicas on PostgreSQL. `CALLGATE_POSTGRES` is the URL of an empty database on loopback.

use crate::rig::{self, Process, Rig, Setup};
use crate::workload::Text;
use crate::{process, workload};
use serde_json::json;

pub fn run() {
    let Ok(url) = std::env::var("CALLGATE_POSTGRES") else {
        return println!("Not measured: set CALLGATE_POSTGRES.");
    };
    let (rig, setup) = (Rig::new(10), Setup::with(workload::target_rules()));
    let shared = Setup { top: format!("store = {url:?}"), more_servers: 5, ..setup.clone() };
    let (alone, replicas) = (rig.gateway(&setup), [(); 3].map(|()| rig.gateway(&shared)));
    let first = &replicas[0];
    let database = postmaster(&rig, &url);
    println!("| Case | Target | Measured |\n|---|---|---|");
    for (size, bytes) in [("300 B", 300), ("16 KiB", 16 << 10)] {
        let arguments = workload::varied(Text::Code, bytes);
        let database_before = process::cpu_of_family(database);
        let replica_before = first.cpu();
        let (local, replica) = rig
            .compare((&alone, &alone.calls("tool0", &arguments)), (first, &first.calls("tool0", &arguments)));
        let in_database =
            replica * (process::cpu_of_family(database) - database_before) / (first.cpu() - replica_before);
        println!(
            "| CPU per call, {size} | | {replica:.1} µs in the replica and {in_database:.1} µs in the database, beside {local:.1} µs alone |"
        );
    }

    let key = first.key();
    // Asked on the agents' listener, since a request to the admin API would itself fetch the change.
    let denies = |replica: &Process, tool: &str, reason: &str| {
        let asking = ureq::post(replica.url("url") + "/api/v1/firewall/evaluate")
            .header("authorization", format!("Bearer {key}"));
        asking
            .send(json!({ "tool": tool }).to_string())
            .unwrap()
            .body_mut()
            .read_to_string()
            .unwrap()
            .contains(reason)
    };
    let closing = rig::time(5, |round| {
        let server = format!("notes{}", round + 1);
        first.api("POST", &format!("mcp_servers/{server}/quarantine"), &json!({}));
        replicas
            .iter()
            .for_each(|replica| rig::wait_for(|| denies(replica, &format!("{server}.tool0"), "quarantined")));
    });
    println!("| A quarantine, until every replica is closed | 1 s | {closing:.0} ms |");
    let caches = [(); 3].map(|()| tempfile::tempdir().unwrap());
    drop(replicas);
    let apart = caches
        .each_ref()
        .map(|cache| rig.gateway(&Setup { cache: Some(cache.path().into()), ..shared.clone() }));
    let swapping = rig::time(5, |round| {
        let mut rules = workload::rules(100, 5, "audit");
        rules["rules"][0] =
            json!({ "tool_name_glob": "a.b", "verdict": "deny", "reason": format!("round {round}") });
        apart[0].api("PUT", "policies/own", &json!({ "module": "builtin:rules", "settings": rules }));
        apart.iter().for_each(|replica| rig::wait_for(|| denies(replica, "a.b", &format!("round {round}"))));
    });
    println!(
        "| A swap of 100 rules, until every replica has compiled and serves it | 3 s | {swapping:.0} ms |"
    );
}

/// The process whose children do the database's work.
fn postmaster(rig: &Rig, url: &str) -> u32 {
    rig.runtime.block_on(async {
        let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        let backend: i32 = client.query_one("select pg_backend_pid()", &[]).await.unwrap().get(0);
        process::parent(backend as u32)
    })
}
