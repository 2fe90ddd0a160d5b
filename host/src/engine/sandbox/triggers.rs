//! The triggers that a policy declares while it is configured, and the check that it keeps to them.

use super::additions::callgate::policy::triggers as wit;
use super::guest::{Failure, REASON_BYTES, RULE_BYTES, Run};
use super::imports::{Context, Host, Subject, charge};
use callgate_core::text::plain;
use callgate_core::triggers::{
    Check, Compiler, Condition, Facts, Screen, Search, StandingAnswer, Trigger, Triggers,
};
use callgate_core::verdict::{Answer, Verdict};
use wasmtime::Result;
use wasmtime::component::LinkerInstance;

/// Triggers run outside the sandbox, so this bounds their work. Later ones are left out, and the policy runs instead.
const MOST_PARTS: usize = 50_000;
/// This much of a pointer, or of the strings of a `one-of`, counts as one more part.
const POINTER_BYTES_PER_PART: usize = 16;
const STRING_BYTES_PER_PART: usize = 256;
const FUEL_PER_CONDITION: usize = 2000;
/// A larger call always goes to the policies, where it takes its turn with other callers' calls.
const MOST_SCREENED_BYTES: usize = 1 << 20;

/// What `configure` has declared so far.
#[derive(Default)]
pub struct Declared {
    list: Vec<(Vec<wit::Condition>, Option<wit::Answer>)>,
    parts: usize,
    /// None if it has not said which results it inspects.
    pub inspected_tools: Option<Vec<String>>,
}

pub fn link(mut interface: LinkerInstance<Host>) -> Result<()> {
    interface.func_wrap(
        "declare",
        |mut context: Context, trigger: (Vec<wit::Condition>, Option<wit::Answer>)| {
            charge(&mut context, FUEL_PER_CONDITION * trigger.0.len())?;
            let declared = context.data_mut().declared.as_mut();
            declared
                .ok_or_else(|| wasmtime::format_err!("only `configure` may declare triggers"))?
                .add(trigger);
            Ok(())
        },
    )
}

pub fn link_results(mut interface: LinkerInstance<Host>) -> Result<()> {
    interface.func_wrap("inspect-only", |mut context: Context, (tools,): (Vec<String>,)| {
        charge(&mut context, FUEL_PER_CONDITION * tools.len())?;
        let declared = context.data_mut().declared.as_mut();
        let declared = declared
            .ok_or_else(|| wasmtime::format_err!("only `configure` may say which results it inspects"))?;
        declared.inspected_tools.get_or_insert_default().extend(tools);
        Ok(())
    })
}

impl Declared {
    fn add(&mut self, trigger: (Vec<wit::Condition>, Option<wit::Answer>)) {
        self.parts += 1 + trigger.0.iter().map(parts_of).sum::<usize>();
        if self.parts <= MOST_PARTS {
            self.list.push(trigger);
        }
    }

    /// With a warning for each pattern that cannot be read.
    pub fn compile(self) -> (Triggers, Vec<String>) {
        let mut compiler = Compiler::default();
        for (conditions, answer) in self.list {
            let conditions = conditions.into_iter().map(|own| condition(own, &mut compiler)).collect();
            compiler.push(Trigger { conditions, answer: answer.map(standing_answer) });
        }
        compiler.finish()
    }
}

fn parts_of(condition: &wit::Condition) -> usize {
    match condition {
        wit::Condition::Tool(globs) => globs.len().max(1),
        wit::Condition::Value(wit::ValueTest { pointer, check, .. }) => {
            let strings = if let wit::Check::OneOf(strings) = check { &strings[..] } else { &[] };
            let string_bytes: usize = strings.iter().map(|string| size_of_val(string) + string.len()).sum();
            1 + pointer.len() / POINTER_BYTES_PER_PART + string_bytes / STRING_BYTES_PER_PART
        }
        _ => 1,
    }
}

fn condition(declared: wit::Condition, compiler: &mut Compiler) -> Condition {
    match declared {
        wit::Condition::Tool(globs) => {
            Condition::Tool(globs.iter().map(|glob| compiler.glob(glob)).collect())
        }
        wit::Condition::Principal(glob) => Condition::Principal(compiler.glob(&glob)),
        wit::Condition::Group(glob) => Condition::Group(compiler.glob(&glob)),
        wit::Condition::Skill(glob) => Condition::Skill(compiler.glob(&glob)),
        wit::Condition::Label(label) => Condition::Label(super::provenance::label(label)),
        wit::Condition::Key(regex) => Condition::Key(compiler.regex(&regex, Search::Name)),
        wit::Condition::Text(wit::TextTest { regex, within }) => {
            Condition::Text { pattern: compiler.regex(&regex, Search::Text), within }
        }
        wit::Condition::Value(wit::ValueTest { pointer, check, negated, if_absent }) => {
            let check = match check {
                wit::Check::Present => Check::Present,
                wit::Check::Matches(regex) => Check::Matches(compiler.regex(&regex, Search::Text)),
                wit::Check::OneOf(strings) => Check::OneOf(strings.into_iter().collect()),
                wit::Check::Is(expected) => Check::Is(expected),
                wit::Check::Above(bound) => Check::Above(bound),
                wit::Check::Below(bound) => Check::Below(bound),
            };
            Condition::Value { pointer, check, negated, if_absent }
        }
    }
}

fn standing_answer(wit::Answer { verdict, reason, rule }: wit::Answer) -> StandingAnswer {
    let verdict = match verdict {
        wit::Verdict::Allow => Verdict::Allow,
        wit::Verdict::Audit => Verdict::Audit,
        wit::Verdict::Deny => Verdict::Deny,
        wit::Verdict::PendingApproval => Verdict::PendingApproval,
    };
    StandingAnswer {
        verdict,
        reason: plain(reason, REASON_BYTES),
        rule: rule.map(|rule| plain(rule, RULE_BYTES)),
    }
}

/// For each policy of the screen, its answer if it need not run.
pub fn standing_answers<'a>(screen: &'a Screen, subject: &Subject) -> Vec<Option<&'a StandingAnswer>> {
    if subject.arguments.size() > MOST_SCREENED_BYTES {
        return vec![None; screen.policy_count()];
    }
    let facts = Facts {
        principal: &subject.principal.name,
        groups: &subject.principal.groups,
        skills: &subject.skills,
        labels: subject.profile.labels,
        arguments: subject.arguments.value.value(),
        text: &subject.arguments,
    };
    crate::base::offload::if_large(subject.arguments.size(), || screen.answers(facts))
}

/// Fails a run that did anything but what its policy's triggers say.
pub fn held_to(promised: &StandingAnswer, mut run: Run<Answer>) -> Run<Answer> {
    let Ok(given) = &run.answer else { return run };
    let difference = if (given.verdict, &given.reason, &given.rule)
        != (promised.verdict, &promised.reason, &promised.rule)
    {
        format!("answers {}", describe(given.verdict, &given.reason, given.rule.as_deref()))
    } else if !given.findings.is_empty() || !given.redactions.is_empty() || !run.staged.is_empty() {
        "also reports, redacts or counts".to_owned()
    } else {
        return run;
    };
    let promised = describe(promised.verdict, &promised.reason, promised.rule.as_deref());
    let failure = Failure::new(format!("its triggers answer {promised}, but `evaluate` {difference}"));
    run.answer = Err(Failure { contradicts_triggers: true, ..failure });
    run
}

fn describe(verdict: Verdict, reason: &str, rule: Option<&str>) -> String {
    let rule = rule.map_or(String::new(), |rule| format!(" by rule `{rule}`"));
    format!("{} ({:?}){rule}", verdict.name(), callgate_core::text::cut(reason, 120))
}

#[test]
fn a_trigger_past_the_limit_is_left_out_with_all_after_it() {
    let globs = |count: usize| (vec![wit::Condition::Tool(vec!["a.*".into(); count])], None);
    let mut declared = Declared::default();
    [30_000, 30_000, 1].into_iter().for_each(|count| declared.add(globs(count)));
    assert_eq!(declared.list.len(), 1);
}
