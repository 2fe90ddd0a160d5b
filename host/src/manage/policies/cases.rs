//! A file of calls and the verdicts that they should get, run through the pipeline's own judging.

use crate::base::config::{Config, Period, Settings};
use crate::engine::pipeline::{Inspected, Judgement, inspect, judge_subject};
use crate::engine::registry::{PolicySet, ShownAddresses};
use crate::engine::sandbox::Subject;
use crate::state::auth::Principal;
use crate::state::counters::{Counters, Readings};
use crate::state::provenance::{Ledgers, Recall};
use crate::state::store::Role;
use callgate_core::Millis;
use callgate_core::json::Shared;
use callgate_core::labels;
use callgate_core::mcp::given;
use callgate_core::provenance::{Pieces, SECRETS};
use callgate_core::verdict::Verdict;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::sync::Arc;

/// Noon UTC on Monday 1 January 2024, so that a test never depends on when it runs.
const DEFAULT_TIME: Millis = 1_704_110_400_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TestFile {
    /// Both are relative to this file, and yield to the command line.
    pub module: Option<String>,
    pub settings: Option<Settings>,
    pub tests: Vec<Case>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub name: Option<String>,
    pub tool: String,
    #[serde(default)]
    pub arguments: Map<String, Value>,
    pub principal: Option<String>,
    #[serde(default)]
    pub groups: Vec<String>,
    pub claims: Option<Map<String, Value>>,
    pub skill: Option<String>,
    pub session: Option<String>,
    pub time: Option<Moment>,
    /// The tool's own, from which its labels are told.
    pub definition: Option<Map<String, Value>>,
    /// What the user typed, before the earlier calls.
    pub prompt: Option<String>,
    #[serde(default)]
    pub earlier: Vec<Earlier>,
    #[serde(deserialize_with = "required")]
    pub verdict: Option<Verdict>,
    pub rule: Option<String>,
    /// Text that the reason must hold.
    pub reason: Option<String>,
    /// The arguments as they must be sent.
    pub sent: Option<Value>,
    /// A result to inspect, and what the client must get of it: that JSON, or `withheld`.
    pub result: Option<Value>,
    pub returned: Option<Value>,
}

/// A call by the same caller, before the one under test.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Earlier {
    tool: String,
    #[serde(default)]
    arguments: Map<String, Value>,
    definition: Option<Map<String, Value>>,
    /// A tool's result, or only its text.
    result: Option<Value>,
    times: Option<u16>,
    ago: Option<Period>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Moment(pub Millis);

impl TryFrom<String> for Moment {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        crate::base::clock::parse_timestamp(&text)
            .map(Self)
            .ok_or("expected a UTC time such as 2030-01-31T09:00:00Z")
    }
}

fn required<'de, D: serde::Deserializer<'de>>(verdict: D) -> Result<Option<Verdict>, D::Error> {
    Verdict::deserialize(verdict).map(Some)
}

#[derive(Serialize)]
pub struct CaseResult {
    pub name: String,
    pub verdict: Verdict,
    /// Empty if it passed.
    pub faults: Vec<String>,
}

impl Case {
    /// The call under test, with counters and a ledger that its earlier calls have filled.
    pub async fn subject(&self, policies: &PolicySet, explaining: bool) -> Subject {
        let counters = Arc::new(Counters::default());
        let now = self.time.map_or(DEFAULT_TIME, |time| time.0);
        let name = self.principal.as_deref().unwrap_or("agent");
        let claims = self.claims.clone().map(|claims| Value::Object(claims).to_string());
        let principal = Arc::new(Principal {
            groups: self.groups.clone(),
            claims,
            ..Principal::named(name, Role::Agent)
        });
        let as_json =
            |members: &Map<String, Value>| Shared::parse(Value::Object(members.clone()).to_string()).ok();
        let definitions = self.earlier.iter().map(|earlier| (&earlier.tool, &earlier.definition));
        let mut shown = ShownAddresses::default();
        for (tool, definition) in definitions.chain([(&self.tool, &self.definition)]) {
            definition.iter().filter_map(as_json).for_each(|definition| shown.add(tool, &definition));
        }
        let shown = Arc::new(shown);
        let ledgers = Ledgers::unstored();
        let subject = |tool: &str,
                       arguments: &Map<String, Value>,
                       definition: Option<&Map<String, Value>>,
                       time| {
            let arguments = as_json(arguments).unwrap_or_else(Shared::empty_object);
            let definition = definition.and_then(as_json);
            Subject {
                principal: Arc::clone(&principal),
                session: self.session.as_deref().map(Arc::from),
                skills: self.skill.as_deref().map(Arc::from).into_iter().collect(),
                readings: Arc::new(Readings::new(Some(Arc::clone(&counters)), Default::default())),
                recall: Arc::new(Recall::new(Arc::clone(&ledgers), Arc::clone(&shown) as _)),
                profile: labels::infer(tool, definition.as_ref().map(Shared::value), Some(arguments.value()))
                    .profile,
                definition,
                time,
                ..Subject::sample(tool, arguments)
            }
        };
        let config = Config::default();
        let ledger = ledgers.of(principal.person());
        // A ledger with no store cannot fail.
        let teach = async |lesson| _ = ledgers.teach(&ledger, lesson, &config).await;
        teach(ledger.teacher(now, &config).of_prompt(self.prompt.as_deref().unwrap_or_default())).await;
        for earlier in self
            .earlier
            .iter()
            .flat_map(|earlier| std::iter::repeat_n(earlier, earlier.times.unwrap_or(1).into()))
        {
            let time = now.saturating_sub(earlier.ago.map_or(0, Period::millis));
            let call =
                Arc::new(subject(&earlier.tool, &earlier.arguments, earlier.definition.as_ref(), time));
            let judgement = judge_subject(policies, Arc::clone(&call), Vec::new()).await;
            if !judgement.answer.verdict.permits() {
                continue;
            }
            let _ = counters.apply(&judgement.staged, "", usize::MAX, time);
            let teacher = ledger.teacher(time, &config);
            let arguments = call.arguments.value.value();
            teach(teacher.of_call(&call.tool, call.profile, arguments, &[])).await;
            let Some(result) =
                earlier.result.as_ref().and_then(|result| Shared::parse(result.to_string()).ok())
            else {
                continue;
            };
            let result = given::as_result(result.value());
            let _ = counters.apply(&inspect(policies, &call, &result).await.staged, "", usize::MAX, time);
            let pieces = Pieces::of_result(&result, call.profile.voice, arguments);
            let secrets: Vec<_> =
                SECRETS.find(&pieces.text, None).into_iter().map(|secret| secret.range).collect();
            teach(teacher.of_result(&call.tool, call.profile, &pieces, &secrets, false)).await;
        }
        Subject { explaining, ..subject(&self.tool, &self.arguments, self.definition.as_ref(), now) }
    }

    pub async fn run(&self, policies: &PolicySet) -> (CaseResult, Judgement) {
        let judgement =
            judge_subject(policies, Arc::new(self.subject(policies, true).await), Vec::new()).await;
        let answer = &judgement.answer;
        let mut faults = Vec::new();
        let mut expect = |what: &str, wanted: Option<Value>, got: Value| {
            faults.extend(
                wanted
                    .filter(|wanted| *wanted != got)
                    .map(|wanted| format!("expected {what} {wanted}, got {got}")),
            );
        };
        let as_value = |json: &Shared| serde_json::from_str(json.raw()).unwrap_or_default();
        expect("verdict", self.verdict.map(|verdict| verdict.name().into()), answer.verdict.name().into());
        expect("rule", self.rule.clone().map(Value::from), answer.rule.clone().into());
        expect(
            "a reason with",
            self.reason.clone().filter(|part| !answer.reason.contains(part)).map(Value::from),
            answer.reason.as_str().into(),
        );
        expect("to send", self.sent.clone(), as_value(&judgement.outgoing));
        if let Some(result) = &self.result {
            let returned = match inspect(policies, &judgement.subject, &result.to_string()).await.inspected {
                Inspected::Untouched => result.clone(),
                Inspected::Redacted(redacted) => as_value(&redacted),
                Inspected::Withheld(_) => "withheld".into(),
            };
            expect("to return", self.returned.clone().or(Some(result.clone())), returned);
        } else {
            expect("to return", self.returned.clone(), "nothing, since the test has no `result`".into());
        }
        // A policy that crashes also denies, and that must not pass for the denial under test.
        if let Some((_, cause)) = judgement.broken_triggers() {
            faults.push(cause.to_owned());
        } else if judgement.policy_failed && self.reason.is_none() {
            faults.push(answer.reason.clone());
        }
        (
            CaseResult {
                name: self.name.clone().unwrap_or_else(|| self.tool.clone()),
                verdict: answer.verdict,
                faults,
            },
            judgement,
        )
    }
}
