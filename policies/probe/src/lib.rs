//! A policy that does what a call's `do` argument says, so that tests can try the sandbox's limits.

mod outside;

use callgate_sdk::{
    Call, Condition, Decision, Inspection, Inspector, Json, Policy, Redaction, Scope, SettingsError, Setup,
    Verdict,
};
use serde::Deserialize;
use std::hint::black_box;
use std::sync::Mutex;
use std::time::Duration;

callgate_sdk::export_inspecting_policy!(Probe);

static MEMORY: Mutex<String> = Mutex::new(String::new());

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct Probe {
    /// Done on every call that says nothing itself.
    always: String,
    while_configuring: String,
    sample: Option<String>,
    tools: Vec<String>,
    /// A regex. Its triggers claim that it allows every call with no match of it.
    trigger: Option<String>,
}

#[derive(Deserialize)]
struct Cut {
    pointer: String,
    start: u32,
    end: u32,
    label: String,
}

impl Policy for Probe {
    const NAME: &str = "probe";
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    const USES_STATE: bool = true;
    type Settings = Self;

    fn configure(settings: Self, setup: &mut Setup) -> Result<Self, SettingsError> {
        misbehave(&settings.while_configuring);
        setup.label("cut");
        settings.tools.iter().for_each(|tools| setup.judge(tools));
        settings.sample.iter().for_each(|arguments| setup.sample("sample.tool", arguments));
        if let Some(regex) = &settings.trigger {
            setup.trigger([Condition::text(regex)]);
            setup.answer([], Decision::allow());
        }
        Ok(settings)
    }

    fn evaluate(&self, call: &Call) -> Decision {
        let text = |pointer| call.arguments().get::<String>(pointer).and_then(Result::ok);
        let order = text("/do").unwrap_or_else(|| self.always.clone());
        misbehave(&order);
        match order.as_str() {
            "remember" => {
                let mut memory = MEMORY.lock().expect("one thread");
                let earlier = std::mem::replace(&mut *memory, text("/text").unwrap_or_default());
                Decision::deny(format!("remembered [{earlier}]"))
            }
            "look_outside" => Decision::deny(outside::look(call.time_ms)),
            "flood_host" => loop {
                black_box(call.arguments().text());
            },
            "shout" => Decision::deny(format!("\u{1b}[2J\u{202e}{}", "A".repeat(5000))),
            "flood_output" => Decision::deny("A".repeat(20 << 20)),
            "redact" | "redact_and_allow" => {
                let cuts: Vec<Cut> = call.arguments().get("/cuts").and_then(Result::ok).unwrap_or_default();
                let redaction = |cut: Cut| Redaction {
                    pointer: cut.pointer,
                    start: cut.start,
                    end: cut.end,
                    label: cut.label,
                };
                let verdict = if order == "redact" { Verdict::Sanitize } else { Verdict::Allow };
                Decision { verdict, ..Decision::sanitize("cut", cuts.into_iter().map(redaction).collect()) }
            }
            "context" => {
                Decision::deny(format!("{} {:?} {:?}", call.principal, call.groups(), call.definition()))
            }
            "count" if !call.add(Scope::Global, "calls", 1, Some(2), Duration::from_secs(60)) => {
                Decision::deny("counted out")
            }
            "claims" => Decision::deny(call.claims()),
            "hold" => Decision::pending_approval("held").by_rule("hold"),
            "deny" => Decision::deny("denied"),
            _ => Decision::allow(),
        }
    }
}

impl Inspector for Probe {
    fn inspect(&self, call: &Call, result: &Json) -> Inspection {
        let walk = result.walk();
        assert!(!walk.buffer().contains("TRAP"), "asked to trap");
        if walk.buffer().contains("COUNT") {
            call.add(Scope::Global, "results", 1, None, Duration::from_secs(60));
        }
        if walk.buffer().contains("WITHHOLD") {
            return Inspection::withhold("asked to withhold");
        }
        let cuts = walk
            .iter()
            .filter_map(|piece| piece.text.find("SECRET").map(|at| piece.redact(at..at + 6, "cut")));
        match cuts.collect::<Vec<_>>() {
            cuts if cuts.is_empty() => Inspection::pass(),
            cuts => Inspection::redact("cut", cuts),
        }
    }
}

fn misbehave(order: &str) {
    assert!(order != "trap", "asked to trap");
    while black_box(order == "loop") {}
    let mut hoard = Vec::new();
    while black_box(order == "hoard") {
        hoard.push(black_box(Vec::<u8>::with_capacity(8 << 20)));
    }
    if order == "recurse" {
        black_box(recurse(0));
    }
}

fn recurse(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX { 0 } else { black_box(recurse(depth + 1)) + 1 }
}
