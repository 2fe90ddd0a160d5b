//! The speed and memory targets, beside nginx in the same run.

use crate::rig::{self, Process, RUN, Rig, Setup};
use crate::workload::Text;
use crate::{load, median, mocks, workload};
use std::time::Duration;

const IDLE_SESSIONS: usize = 2000;

pub fn run() {
    let (rig, setup) = (Rig::new(10), Setup::with(workload::target_rules()));
    let (nginx, full, other) = (rig.nginx(), rig.gateway(&setup), rig.other_gateway());
    let small = workload::varied(Text::Code, 300);
    println!("| Case | Target | Callgate | Beside | Ratio | The other gateway |\n|---|---|---|---|---|---|");
    let beside_nginx = |case: &str, target: &str, tool: &str, arguments: &[String]| {
        let requests = full.calls(tool, arguments);
        let (floor, ours) = rig.compare((&nginx, &requests), (&full, &requests));
        let theirs = other.as_ref().map_or(String::new(), |other| {
            let (ours, theirs) = rig.compare((&full, &requests), (other, &other.calls(tool, arguments)));
            format!("{theirs:.1} µs, {:.2}× Callgate's {ours:.1}", theirs / ours)
        });
        println!(
            "| {case} | {target} | {ours:.1} µs | nginx {floor:.1} µs | {:.2}× | {theirs} |",
            ours / floor
        );
    };
    beside_nginx("300 B", "2.5×", "tool0", &small);
    let resident = full.resident_mib();
    latency(&rig, &nginx, &full, &full.calls("tool0", &small));
    beside_nginx("16 KiB of prose", "2.9×", "tool0", &workload::varied(Text::Prose, 16 << 10));
    beside_nginx("16 KiB of code", "2.9×", "tool0", &workload::varied(Text::Code, 16 << 10));
    beside_nginx("16 KiB of JSON records", "4×", "tool0", &workload::varied(Text::Records, 16 << 10));
    let resident_later = full.resident_mib();
    println!(
        "| Resident under load, at 300 B and then 16 KiB | 40 MiB | {resident:.0} and {resident_later:.0} MiB | nginx {:.0} MiB | | {} |",
        nginx.resident_mib(),
        other.as_ref().map_or(String::new(), |other| format!("{:.0} MiB", other.resident_mib()))
    );
    beside_nginx("A 1 MiB result, private and untrusted", "3 ms", mocks::LARGE, &small);

    let beside_full = |case: &str, target: &str, setup: Setup| {
        let gateway = rig.gateway(&setup);
        let (plain, ours) =
            rig.compare((&full, &full.calls("tool0", &small)), (&gateway, &gateway.calls("tool0", &small)));
        println!(
            "| {case} | {target}× | {ours:.1} µs | the first case: {plain:.1} µs | {:.2}× | |",
            ours / plain
        );
    };
    beside_full(
        "Ten policies, of which eight never fire",
        "1.15",
        Setup { tables: more_policies(8), ..setup.clone() },
    );
    let mut wide = Setup { more_servers: 199, ..setup.clone() };
    let of_others = workload::rules_of_servers(20, 50)["rules"].as_array().unwrap()[20..].to_vec();
    wide.rules["rules"].as_array_mut().unwrap().extend(of_others);
    beside_full("1,000 rules and 200 servers", "1.2", wide);

    let large = Rig::new(2000);
    let lister = large.gateway(&setup);
    let list = load::request(&lister.key(), "notes", "tools/list", "", "{}");
    let lists = large.runtime.block_on(load::repeat(lister.port, &[&list], RUN, Duration::ZERO));
    println!("| `tools/list` of 2,000 tools | 2 ms | {:.2} ms | | | |", percentile(lists, 50) / 1000.0);
    println!("| An idle session | 20 KiB | {:.1} KiB | | | |", idle_session_kib(&rig, &rig.gateway(&setup)));
}

fn more_policies(count: usize) -> String {
    let table = |number| {
        let settings = toml::Value::try_from(workload::other_rules(number)).unwrap();
        format!("[policies.team{number}]\nmodule = 'builtin:rules'\nsettings = {settings}\n")
    };
    (0..count).map(table).collect()
}

fn latency(rig: &Rig, nginx: &Process, gateway: &Process, requests: &[String]) {
    [nginx, gateway].iter().for_each(|process| process.pin(&rig::last_core()));
    let rate = rig.drive(gateway, requests, RUN, Duration::ZERO).len() as f64 / RUN.as_secs_f64() / 2.0;
    let gap = Duration::from_secs_f64(load::CONNECTIONS as f64 / rate);
    let turn =
        |_| [nginx, gateway].map(|process| percentile(rig.drive(process, requests, RUN, gap), 99)).into();
    let (floor, ours) = (0..3).map(turn).unzip::<f64, f64, _, _>();
    let [floor, ours] = [floor, ours].map(median);
    println!(
        "| p99 latency at {rate:.0} calls/s, half our top rate | 2× | {ours:.0} µs | nginx {floor:.0} µs | {:.1}× | |",
        ours / floor
    );
}

/// In microseconds.
fn percentile(mut latencies: Vec<Duration>, rank: usize) -> f64 {
    latencies.sort();
    latencies[latencies.len() * rank / 100].as_secs_f64() * 1e6
}

fn idle_session_kib(rig: &Rig, gateway: &Process) -> f64 {
    rig.runtime.block_on(async {
        let (mut stream, key) = (load::connect(gateway.port).await, gateway.key());
        load::open_session(&mut stream, &key, "notes").await;
        let before = gateway.resident_mib();
        for _ in 0..IDLE_SESSIONS {
            load::open_session(&mut stream, &key, "notes").await;
        }
        (gateway.resident_mib() - before) * 1024.0 / IDLE_SESSIONS as f64
    })
}
