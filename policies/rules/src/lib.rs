//! `builtin:rules`: an ordered list of rules, of which the first that matches decides.

mod clause;
mod counting;
mod egress;
mod glob;
mod language;
mod paths;
mod patterns;
mod results;
mod rule;
mod sanitize;
mod settings;
#[cfg(test)]
mod tests;

use callgate_sdk::{
    Call, Condition, Decision, Inspection, Inspector, Json, Policy, SettingsError, Setup, Verdict,
};
use rule::{Facts, Miss, Rule, Tables};
use settings::{Occasion, Settings, VerdictName};
use std::collections::BTreeMap;

callgate_sdk::export_inspecting_policy!(Rules);

struct Rules {
    default_verdict: Verdict,
    /// In the order of evaluation.
    rules: Vec<Rule>,
    on_results: Vec<Rule>,
    /// The rules that can match each tool and server that a rule names, so that a call meets only its own.
    by_tool: BTreeMap<String, Vec<usize>>,
    by_server: BTreeMap<String, Vec<usize>>,
    for_any_server: Vec<usize>,
    with_sequence: Vec<usize>,
    tables: Tables,
}

impl Policy for Rules {
    const NAME: &str = "rules";
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    const USES_STATE: bool = true;
    type Settings = Settings;

    fn configure(settings: Settings, setup: &mut Setup) -> Result<Self, SettingsError> {
        if settings.default_verdict == VerdictName::Sanitize {
            let message = "the default verdict is allow, audit, deny or pending_approval";
            return Err(SettingsError::at("/default_verdict", message));
        }
        let mut tables = Tables::default();
        let mut rules: Vec<Rule> = Vec::new();
        for (index, written) in settings.rules.unwrap_or_default().into_iter().enumerate() {
            let rule = Rule::compile(index, written, &mut tables, setup)?;
            if rules.iter().any(|earlier| earlier.label == rule.label) {
                return Err(rule.fault("/label", "an earlier rule has this label"));
            }
            rules.push(rule);
        }
        rules.sort_by_key(|rule| rule.priority);
        tables.patterns.finish();
        let (on_results, rules): (Vec<_>, Vec<_>) =
            rules.into_iter().partition(|rule| rule.on == Occasion::Result);
        setup.inspect_only(&on_results.iter().map(|rule| rule.tool.escaped()).collect::<Vec<_>>());
        warn_of_unreachable(&rules, setup);
        warn_of_unreachable(&on_results, setup);
        declare_triggers(&rules, &tables, settings.default_verdict.into(), setup);
        setup.sample("sample.tool", r#"{"text":"a sample"}"#);

        let those = |keep: &dyn Fn(&Rule) -> bool| -> Vec<usize> {
            (0..rules.len()).filter(|&index| keep(&rules[index])).collect()
        };
        let (mut by_tool, mut by_server) = (BTreeMap::new(), BTreeMap::new());
        for tool in rules.iter().filter_map(|rule| rule.tool.exact()) {
            by_tool.entry(tool.to_owned()).or_insert_with(|| those(&|rule| rule.tool.matches(tool)));
        }
        for server in rules.iter().filter_map(Rule::server) {
            let applies =
                |rule: &Rule| rule.tool.exact().is_none() && rule.server().is_none_or(|own| own == server);
            by_server.entry(server.to_owned()).or_insert_with(|| those(&applies));
        }
        Ok(Self {
            default_verdict: settings.default_verdict.into(),
            by_tool,
            by_server,
            for_any_server: those(&|rule| rule.server().is_none()),
            with_sequence: those(&|rule| rule.sequence.is_some()),
            rules,
            on_results,
            tables,
        })
    }

    fn evaluate(&self, call: &Call) -> Decision {
        let explaining = call.explaining();
        let mut facts = Facts::new(call, &self.tables);
        let everything: Vec<usize>;
        let (candidates, tool_matches) = match self.by_tool.get(call.tool) {
            _ if explaining => {
                everything = (0..self.rules.len()).collect();
                (&everything, false)
            }
            Some(own) => (own, true),
            None => (self.by_server.get(call.server).unwrap_or(&self.for_any_server), false),
        };

        let (mut redactions, mut first_redactor, mut decider) = (Vec::new(), None, None);
        let mut untried = candidates.iter().map(|&index| &self.rules[index]);
        for rule in untried.by_ref() {
            let miss = match tool_matches || rule.tool.matches(call.tool) {
                true => rule.first_miss(&mut facts),
                false => Some(Miss::Condition("tool_name_glob")),
            };
            if explaining {
                let outcome = miss.map_or("matches".into(), |miss| format!("no match: {miss}"));
                call.log(&format!("{}: {outcome}", rule.label));
            }
            match (miss, &rule.sanitizer) {
                (Some(_), _) => {}
                (None, Some(sanitizer)) => {
                    if let Err(reason) = sanitizer.redact(call.arguments(), |_| true, &mut redactions) {
                        return Decision::deny(reason).by_rule(&rule.label);
                    }
                    first_redactor = first_redactor.or((!redactions.is_empty()).then_some(rule));
                }
                (None, None) => {
                    decider = Some(rule);
                    break;
                }
            }
        }
        // A grant for this rule must not carry what a later rule would have stopped.
        if let Some(holder) = decider.filter(|rule| rule.verdict == Verdict::PendingApproval) {
            holder.report(call);
            let later = untried.filter(|rule| rule.restricts_by_arguments() && rule.tool.matches(call.tool));
            later.filter(|rule| rule.first_miss(&mut facts).is_none()).for_each(|rule| rule.report(call));
        }
        // A step counts whichever rule decides its call.
        for rule in self.with_sequence.iter().map(|&index| &self.rules[index]) {
            rule.sequence.iter().for_each(|sequence| sequence.observe(call));
        }

        let decision = match decider {
            Some(rule) => rule.decision(),
            None => unmatched(self.default_verdict),
        };
        match (decision.verdict, first_redactor) {
            (Verdict::Deny, _) | (_, None) => decision,
            (Verdict::PendingApproval, _) => Decision { redactions, ..decision },
            (_, Some(redactor)) => Decision { redactions, ..redactor.decision() },
        }
    }
}

impl Inspector for Rules {
    fn inspect(&self, call: &Call, result: &Json) -> Inspection {
        results::inspect(&self.on_results, &self.tables, call, result)
    }
}

fn unmatched(verdict: Verdict) -> Decision {
    Decision::new(verdict, "no rule matched")
}

fn declare_triggers(rules: &[Rule], tables: &Tables, default_verdict: Verdict, setup: &mut Setup) {
    // A step counts whichever rule decides its call.
    for step in rules.iter().filter_map(|rule| rule.sequence.as_ref()).flat_map(|own| own.earlier_steps()) {
        setup.trigger([Condition::tool(step.escaped())]);
    }
    rules.iter().for_each(|rule| rule.declare_triggers(tables, setup));
    setup.answer([], unmatched(default_verdict));
}

fn warn_of_unreachable(rules: &[Rule], setup: &mut Setup) {
    for (index, rule) in rules.iter().enumerate() {
        if let Some(earlier) = rules[..index].iter().find(|earlier| earlier.hides(rule)) {
            let message = format!("never reached, because `{}` decides first", earlier.label);
            setup.warn(rule.fault("", message));
        }
    }
}
