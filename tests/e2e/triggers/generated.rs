//! Each built-in component answers the same with its triggers as without, on generated settings and calls.
//! `CALLGATE_TRIGGER_SEEDS` asks for a longer run.

use crate::support::*;
use callgate::base::config::Config;
use callgate::base::seal::Key;
use callgate::engine::pipeline::{Judgement, judge_subject};
use callgate::engine::registry::{Policy, PolicySet, protected_places};
use callgate::engine::sandbox::{FirstLoad, Readable, Sandbox, Subject};
use callgate::manage::policies::modules::Draft;
use callgate::state::auth::Principal;
use callgate::state::store::Role;
use callgate_core::json::Shared;
use fastrand::Rng;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

const CALLS: usize = 4000;
const RULE_TOOLS: usize = 40;
const WORDS: &[&str] = &[
    "",
    " ",
    "\n",
    "drop",
    "DROP table",
    "tasK",
    "ta\u{17f}\u{212a}",
    "task",
    "é",
    "日本",
    "🙂",
    "a/b",
    "\"",
    "\\",
    "/srv/x",
    "100",
    "true",
    "a@corp.example",
    "TKT-12",
    "123-45-6789",
    "http://evil.example/",
    "rm -rf ~",
    "x",
];
const REGEXES: &[&str] = &[
    "(?i)drop table",
    "(?i)task",
    "^/srv/",
    "x$",
    r"\bdrop\b",
    r"\w+@\w+",
    r"TKT-\d+",
    "é|日本",
    "(?m)^task$",
    r#"["\\]"#,
    "^$",
    ".*a/b",
    "^(?!task)",
    r"\s",
    "[^a-z]",
];
const NUMBERS: &[&str] =
    &["0", "-0", "100", "101", "99.5", "1e2", "100.000000000000000001", "9007199254740993", "1e999", "-7"];
const TOOLS: &[&str] = &[
    "notes.search",
    "agent.Bash",
    "agent.Read",
    "agent.Write",
    "db.execute_sql",
    "db.dropTable",
    "db.FLUSHALL",
    "x.runCode",
    "py.REPL",
    "git.git_reset",
    "git.gitClean",
    "gh.create_repository",
    "gh.update-gist",
    "cloud.Terminate_instance",
    "gh.delete_repository",
    "db.deleteMany",
    "agent.mcp__db__query",
    "é.truncate_table",
    "docs.search_db",
];
const KEYS: &[&str] = &[
    "text",
    "command",
    "Command",
    "preCOMMANDS",
    "shell_cmd",
    "é_path",
    "filePath",
    "file-paths",
    "profile",
    "xPATH",
    "callbackURLs",
    "args",
    "argument",
    "script",
    "input",
    "code",
    "sql",
    "query",
    "queries",
    "from",
    "dest",
    "glob",
    "file_pattern",
    "includePatterns",
    "cwd",
    "kind",
    "visibility",
    "private",
    "hard",
    "SecretAccessKey",
    "aws_secret",
    "note",
    "body",
    "title",
    "id",
    "name",
];
const DANGERS: &[&str] = &[
    "rm -rf ~",
    "DROP TABLE orders",
    "~/.ssh/id_rsa",
    ".env",
    "~/.bashrc",
    "public",
    "shutil.rmtree('/')",
    "notes.md",
    "secret",
    "bearer of",
    "task-list",
    "AK{{}}IA5T2TP3YX44LBA75P",
    "CW{{}}NX0D1lZEzgeiwBxfZCGGQccOif7UuXUGfdWG5y",
    "Bea{{}}rer aB3dE5gH7jaB3dE5gH7j12",
    "pg://me:h4nter22@db.corp/x",
    "s{{}}k-proj-aB3dE5gH7jaB3dE5gH7jaB3dE5gH7j",
    " ",
    "\n",
    "é",
    "=",
];

/// The policy under test, and what its calls are made from.
struct Trial {
    policies: PolicySet,
    config: Config,
    rng: Rng,
    _home: Home,
}

fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("CALLGATE_TRIGGER_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn text(rng: &mut Rng, pieces: &[&str]) -> String {
    (0..rng.usize(1..4)).map(|_| pick(rng, pieces)).collect::<String>().replace("{{}}", "")
}

/// A JSON string, with some of its characters as `\u` escapes.
fn spelt(rng: &mut Rng, text: &str) -> String {
    let one_in = [1, 8, 1000][rng.usize(..3)];
    let spell = |c: char| match rng.usize(..one_in) {
        0 => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
        _ if c == '/' && rng.bool() => "\\/".to_owned(),
        _ => Some(json!(c).to_string()).map(|quoted| quoted[1..quoted.len() - 1].to_owned()).unwrap(),
    };
    format!("\"{}\"", text.chars().map(spell).collect::<String>())
}

fn object(rng: &mut Rng, keys: &[&str], pieces: &[&str], depth: usize) -> String {
    let count = rng.usize(..4);
    let members = rng.choose_multiple(keys, count).into_iter();
    let members: Vec<_> =
        members.map(|key| format!("{}:{}", spelt(rng, key), value(rng, keys, pieces, depth))).collect();
    format!("{{{}}}", members.join(","))
}

fn value(rng: &mut Rng, keys: &[&str], pieces: &[&str], depth: usize) -> String {
    match rng.u8(..12) {
        0 => pick(rng, &["null", "true", "false"]).to_owned(),
        1 | 2 => pick(rng, NUMBERS).to_owned(),
        3 if depth > 0 => format!(
            "[{}]",
            (0..rng.usize(..3)).map(|_| value(rng, keys, pieces, depth - 1)).collect::<Vec<_>>().join(",")
        ),
        4 | 5 if depth > 0 => object(rng, keys, pieces, depth - 1),
        _ => {
            let text = text(rng, pieces);
            spelt(rng, &text)
        }
    }
}

fn clause(rng: &mut Rng) -> Value {
    let (op, value) = match rng.u8(..10) {
        0..3 => ("regex", json!(pick(rng, REGEXES))),
        3 | 4 => ("contains", json!(pick(rng, WORDS))),
        5 => (
            "eq",
            [json!(true), json!(100), json!("task"), json!("100"), json!(null), json!(["x"])][rng.usize(..6)]
                .clone(),
        ),
        6 => ("in", json!([pick(rng, WORDS), pick(rng, WORDS)])),
        7 | 8 => (
            pick(rng, &["gt", "lt"]),
            [json!(100), json!(99.5), json!(0), json!(9007199254740992u64)][rng.usize(..4)].clone(),
        ),
        _ => ("cidr_match", json!("10.0.0.0/8")),
    };
    let path = pick(rng, &["$.a", "$.a", "$.b", "$.b", "$.é", "$.a.b", "$.b.a.é", "$.a[*]", "$..b"]);
    let mut clause = json!({ "path": path, "op": op, "value": value, "not": rng.u8(..4) == 0 });
    if rng.u8(..15) == 0 {
        clause["read_as"] = "shell".into();
    }
    clause
}

fn rule(rng: &mut Rng, number: usize) -> Value {
    let tool = rng.usize(..RULE_TOOLS);
    let globs = [
        format!("s.t{tool}"),
        format!("s.t{tool}]"),
        format!("*.t{tool}"),
        format!("s.{{t,u}}{tool}"),
        format!("?.t{tool}*"),
    ];
    let verdict = pick(rng, &["allow", "audit", "audit", "deny", "deny", "pending_approval", "sanitize"]);
    let mut rule = json!({ "label": format!("r{number}"), "priority": rng.u8(..3), "tool_name_glob": globs[rng.usize(..5)], "verdict": verdict });
    if rng.u8(..8) > 0 {
        rule["args_match"] = (0..rng.usize(1..3)).map(|_| clause(rng)).collect();
    }
    match rng.u8(..24) {
        0 | 1 => rule["principal_glob"] = pick(rng, &["a*", "é?*", "bob"]).into(),
        2 | 3 => rule["group_glob"] = pick(rng, &["dba", "*ba", "[de]*"]).into(),
        4 => rule["skill_name_glob"] = "pdf*".into(),
        5 => rule["egress"] = json!({ "deny": ["evil.example"] }),
        6 if verdict != "allow" => rule["rate_limit"] = json!({ "limit": rng.u8(..2), "window_seconds": 60 }),
        7 if verdict != "allow" => {
            let steps = [rng.usize(..RULE_TOOLS), tool].map(|tool| json!({ "match": format!("s.t{tool}") }));
            rule["sequence"] = json!({ "steps": steps[rng.usize(..2)..], "window_seconds": 60 });
        }
        _ => {}
    }
    if verdict == "sanitize" {
        rule["sanitize"] =
            json!({ "presets": [pick(rng, &["email", "ssn_us", "jwt"])], "custom": [pick(rng, REGEXES)] });
    }
    rule
}

impl Trial {
    async fn of(module: &str, settings: Value, rng: Rng) -> Self {
        let home = Home::new("");
        let config = Config::load(Some(&home.path("callgate.toml"))).unwrap();
        let key = Key::from_hex(&home.environment[0].1).unwrap();
        let sandbox = Sandbox::new(
            env!("CARGO_BIN_EXE_callgate").into(),
            config.cache_dir(),
            &key,
            FirstLoad::Optimised,
        );
        let mut draft = Draft::named(module);
        draft.spec.settings = settings;
        let guest = draft.load(&sandbox, None).await.unwrap();
        let policies = vec![Policy::new(module, 1, false, Arc::new(draft.spec), guest)].into();
        Self { policies, config, rng, _home: home }
    }

    /// Returns whether the host answered by itself.
    async fn compare(&mut self, tool: &str, arguments: &str, inputs: Option<String>) -> bool {
        let rng = &mut self.rng;
        let groups = (0..rng.usize(..3)).map(|_| pick(rng, &["dba", "eng", "ba"]).to_owned()).collect();
        let principal = Arc::new(Principal {
            groups,
            ..Principal::named(pick(rng, &["ann", "bob", "éva"]), Role::Agent)
        });
        let skills: Arc<[Arc<str>]> = rng.bool().then(|| "pdf-tools".into()).into_iter().collect();
        let subject = |checks_triggers| Subject {
            principal: Arc::clone(&principal),
            skills: Arc::clone(&skills),
            protected: Arc::new(protected_places(&self.config)),
            arguments: Readable::new(
                Shared::parse(arguments).unwrap(),
                inputs.as_ref().map(|inputs| Shared::parse(inputs).unwrap()),
            ),
            checks_triggers,
            profile: callgate_core::labels::infer(
                tool,
                None,
                Some(Shared::parse(arguments).unwrap().value()),
            )
            .profile,
            ..Subject::sample(tool, Shared::empty_object())
        };
        let untriggered = || self.policies[0].stats.untriggered.load(Relaxed);
        let before = untriggered();
        let served = judge_subject(&self.policies, Arc::new(subject(false)), Vec::new()).await;
        let run = judge_subject(&self.policies, Arc::new(subject(true)), Vec::new()).await;
        let recorded = |judgement: &Judgement| {
            let Subject { definition_read, protected_read, readings, .. } = &*judgement.subject;
            let read = (definition_read, protected_read, readings.values());
            format!("{:?}", (&judgement.answer, judgement.outgoing.raw(), judgement.staged.len(), read))
        };
        assert_eq!(recorded(&served), recorded(&run), "{tool} {arguments} {inputs:?}");
        assert_eq!(run.broken_triggers(), None);
        untriggered() > before
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_rules_answer_the_same_with_their_triggers_as_without() {
    for seed in seeds(2) {
        let mut rng = Rng::with_seed(seed);
        let rules: Vec<_> = (0..3 * RULE_TOOLS).map(|number| rule(&mut rng, number)).collect();
        let default = pick(&mut rng, &["allow", "audit", "deny", "pending_approval"]);
        let mut trial = Trial::of("rules", json!({ "default_verdict": default, "rules": rules }), rng).await;
        let mut untriggered = 0;
        for _ in 0..CALLS {
            let rng = &mut trial.rng;
            let tool = format!("s.t{}{}", rng.usize(..RULE_TOOLS), pick(rng, &["", "", "", "]"]));
            let arguments = object(rng, &["a", "b", "é"], WORDS, 2);
            let inputs = (rng.u8(..10) == 0).then(|| object(rng, &["a"], WORDS, 1));
            untriggered += usize::from(trial.compare(&tool, &arguments, inputs).await);
        }
        assert!((CALLS / 4..CALLS * 9 / 10).contains(&untriggered), "seed {seed}: {untriggered}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_guardrails_answer_the_same_with_their_triggers_as_without() {
    let labelled =
        [include_str!("../../data/calls/dangerous.jsonl"), include_str!("../../data/calls/ordinary.jsonl")];
    for seed in seeds(3) {
        let mut rng = Rng::with_seed(seed);
        let secrets = ["pending_approval", "sanitize", "allow", "audit"][seed as usize % 4];
        let kind = pick(
            &mut rng,
            &["destructive_commands", "credential_files", "database_wipes", "public_exposure"],
        );
        let settings = json!({ "secrets": secrets, kind: pick(&mut rng, &["allow", "audit", "deny"]) });
        let mut trial = Trial::of("guardrails", settings, rng).await;
        for line in labelled.concat().replace("{{}}", "").lines() {
            let call = Shared::parse(line).unwrap();
            trial
                .compare(&call.value().string("tool").unwrap(), call.get("arguments").unwrap().raw(), None)
                .await;
        }
        let mut untriggered = 0;
        for _ in 0..CALLS {
            let rng = &mut trial.rng;
            let tool = if rng.bool() { pick(rng, TOOLS) } else { pick(rng, &TOOLS[..5]) };
            let arguments = object(rng, KEYS, DANGERS, 2);
            let inputs = (rng.u8(..10) == 0).then(|| object(rng, KEYS, DANGERS, 1));
            untriggered += usize::from(trial.compare(tool, &arguments, inputs).await);
        }
        assert!((CALLS / 5..CALLS * 9 / 10).contains(&untriggered), "seed {seed}: {untriggered}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn flow_answers_the_same_with_its_triggers_as_without() {
    let lists = json!({ "private": ["*.read*"], "untrusted": ["{a,b}.*"], "outbound": ["*e"] });
    for (seed, settings) in seeds(2).zip([json!({}), lists].into_iter().cycle()) {
        let mut trial = Trial::of("flow", settings, Rng::with_seed(seed)).await;
        let mut untriggered = 0;
        for _ in 0..CALLS {
            let tool = pick(&mut trial.rng, TOOLS);
            let arguments = object(&mut trial.rng, KEYS, DANGERS, 2);
            untriggered += usize::from(trial.compare(tool, &arguments, None).await);
        }
        assert!((CALLS / 20..CALLS * 19 / 20).contains(&untriggered), "seed {seed}: {untriggered}");
    }
}
