//! How long a start takes, and a scan.

use crate::rig::{self, Rig, Setup};
use crate::{load, median, process, workload};
use std::process::{Command, Stdio};
use std::time::Instant;

const SERVERS: usize = 2000;
const SKILLS: usize = 750;
const SCANNED_BYTES: usize = 50_000_000;

pub fn run() {
    let (rig, setup) = (Rig::new(10), Setup::with(workload::target_rules()));
    println!("| Case | Target | Measured |\n|---|---|---|");
    let until_first_answer = |setup: &Setup| {
        let started = Instant::now();
        let gateway = rig.ready_gateway(setup);
        let [call] = gateway.call("tool0", &workload::arguments(300));
        assert!(rig.runtime.block_on(load::is_answered(gateway.port, &call)));
        started.elapsed().as_secs_f64()
    };
    let with_empty_cache = |measure: &dyn Fn(&Setup) -> f64| {
        let empty = tempfile::tempdir().unwrap();
        measure(&Setup { cache: Some(empty.path().into()), ..setup.clone() })
    };
    let cold = median((0..3).map(|_| with_empty_cache(&until_first_answer)).collect());
    println!(
        "| First start with an empty cache, until a call that runs the guardrails is answered | 1 s | {cold:.2} s |"
    );
    let optimised = with_empty_cache(&|setup| rig::time(1, |_| drop(rig.gateway(setup))) / 1000.0);
    println!("| The same, until the policies run on optimised code | | {optimised:.1} s |");
    drop(rig.gateway(&setup));
    let warm = median((0..5).map(|_| until_first_answer(&setup)).collect());
    println!("| A start with a warm cache | 200 ms | {:.0} ms |", warm * 1000.0);

    let started = Instant::now();
    let many = rig.ready_gateway(&Setup { more_servers: SERVERS - 1, more_workers: 1, ..setup.clone() });
    let (waited, cpu) = (started.elapsed().as_secs_f64(), many.cpu() / 1e6);
    assert_eq!(many.get("mcp_servers/notes1999")["schema_status"], "verified");
    println!("| First start with 2,000 servers | 3 s of CPU | {cpu:.1} s of CPU, in {waited:.1} s |");
    drop(many);
    println!("| `scan` of 50 MB of skills | 5 s of CPU | {:.1} s of CPU |", scan_seconds());
}

/// The skills are this repository's own manual and sources, cut in other places for each.
fn scan_seconds() -> f64 {
    let folder = tempfile::tempdir().unwrap();
    let prose = workload::files_in("../docs", "md");
    let code = workload::files_in("../tests/interop/replicas", "ts") + &workload::files_in("src", "rs");
    let mut rng = fastrand::Rng::with_seed(17);
    let mut quarter = |text: &str| {
        let bytes = SCANNED_BYTES / SKILLS / 4;
        let start = text.floor_char_boundary(rng.usize(..text.len() - bytes));
        text[start..text.floor_char_boundary(start + bytes)].to_owned()
    };
    for number in 0..SKILLS {
        let skill = folder.path().join(format!("skill-{number}"));
        std::fs::create_dir(&skill).unwrap();
        let front = format!("---\nname: skill-{number}\ndescription: Explains a gateway.\n---\n");
        for (name, text) in [
            ("SKILL.md", front + &quarter(&prose)),
            ("reference.md", quarter(&prose)),
            ("examples.md", quarter(&prose)),
            ("helper.ts", quarter(&code)),
        ] {
            std::fs::write(skill.join(name), text).unwrap();
        }
    }
    let before = process::cpu_of_family(std::process::id());
    let scanned =
        Command::new(rig::PROGRAM).arg("scan").arg(folder.path()).stderr(Stdio::null()).output().unwrap();
    assert!(String::from_utf8_lossy(&scanned.stdout).contains(&format!("{SKILLS} scanned")));
    (process::cpu_of_family(std::process::id()) - before) / 1e6
}
