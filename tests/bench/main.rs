//! `cargo bench`: the gateway's CPU per call beside nginx, and the other figures of `docs/performance.md`.
//! Name parts to run only those: `cargo bench -- targets starts sandbox confinement paths budgets operations replicas`. It needs Linux and nginx.
#![allow(clippy::unwrap_used, clippy::panic)]

mod budgets;
mod confinement;
mod load;
mod mocks;
mod operations;
mod paths;
mod process;
mod replicas;
mod rig;
mod sandbox;
mod soak;
mod starts;
mod targets;
mod wire;
mod workload;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if arguments == [mocks::STDIO] {
        return mocks::serve_stdio();
    }
    if arguments == [confinement::STDIO] {
        return confinement::serve_stdio();
    }
    // `cargo test --all-targets` runs this too, unoptimised, where no figure would mean anything.
    if !arguments.iter().any(|argument| argument == "--bench") {
        return;
    }
    let named: Vec<&String> = arguments.iter().filter(|argument| !argument.starts_with('-')).collect();
    let parts: [(&str, fn()); 9] = [
        ("targets", targets::run),
        ("starts", starts::run),
        ("sandbox", sandbox::run),
        ("confinement", confinement::run),
        ("paths", paths::run),
        ("budgets", budgets::run),
        ("operations", operations::run),
        ("replicas", replicas::run),
        ("soak", soak::run),
    ];
    let is_wanted =
        |name: &str| named.iter().any(|wanted| *wanted == name) || named.is_empty() && name != "soak";
    for (name, run) in parts.into_iter().filter(|(name, _)| is_wanted(name)) {
        println!("\n## {name}\n");
        run();
    }
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
