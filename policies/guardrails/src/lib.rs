//! `builtin:guardrails`: stops the few kinds of call that are nearly always a mistake or an attack.

mod agent_settings;
mod arguments;
mod commands;
mod credentials;
mod databases;
mod destructive;
mod downloads;
mod exfiltration;
mod exposure;
mod files;
mod finding;
mod footholds;
mod git;
mod paths;
mod secrets;
mod settings;
mod source_code;
mod surroundings;
mod tampering;
#[cfg(test)]
mod tests;
mod tool;
mod triggers;

use callgate_sdk::{Call, Decision, Policy, SettingsError, Setup};
use finding::{Findings, Kind};
use secrets::Secrets;
use settings::{Response, Settings};
use tool::Tool;

callgate_sdk::export_policy!(Guardrails);

struct Guardrails {
    settings: Settings,
    /// None if they are allowed.
    secrets: Option<Secrets>,
}

impl Policy for Guardrails {
    const NAME: &str = "guardrails";
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    type Settings = Settings;

    fn configure(settings: Settings, setup: &mut Setup) -> Result<Self, SettingsError> {
        settings.check()?;
        if settings.response(Kind::Secrets).1 == Response::Sanitize {
            callgate_presets::secrets().for_each(|preset| setup.label(preset.name));
        }
        setup.sample("sample.tool", r#"{"command":"cat notes.txt | wc -l","text":"task-1: mail@example.org about the Secret /path+1"}"#);
        setup.sample("sample.tool", secrets::near_misses());
        let secrets = (settings.response(Kind::Secrets).1 != Response::Allow).then(Secrets::new);
        triggers::declare(setup, secrets.is_some());
        Ok(Self { settings, secrets })
    }

    fn evaluate(&self, call: &Call) -> Decision {
        let (tool, mut findings) = (Tool::new(call), Findings::default());
        arguments::check(&tool, &mut findings);

        let secrets =
            self.secrets.as_ref().map(|secrets| secrets.find(call.arguments().walk())).unwrap_or_default();
        let stays_local = !secrets.is_empty() && tool.only_writes_local_files();
        for (piece, hit) in &secrets {
            let text = format!("the call carries a secret ({})", hit.preset);
            findings.add(Kind::Secrets, hit.preset, &text, &secrets::hint(piece.text, hit));
            findings.at_most_audit_last(stays_local);
        }
        let mut decision = self.decide(call, findings);
        if self.settings.response(Kind::Secrets).1 == Response::Sanitize && !stays_local {
            decision
                .redactions
                .extend(secrets.iter().map(|(piece, hit)| piece.redact(hit.range.clone(), hit.preset)));
        }
        decision
    }
}

impl Guardrails {
    /// The strictest findings decide, and each of them is reported.
    fn decide(&self, call: &Call, findings: Findings) -> Decision {
        let response = |finding: &finding::Finding| {
            let (_, response) = self.settings.response(finding.kind);
            if finding.is_at_most_audited { response.min(Response::Audit) } else { response }
        };
        let mut findings = findings.finish();
        let Some(strictest) = findings.iter().map(response).max() else { return Decision::allow() };
        findings.retain(|finding| response(finding) == strictest);
        for finding in &findings {
            call.report(&finding.id(), &finding.text);
        }
        findings.dedup_by_key(|finding| finding.kind);
        let mut rules: Vec<Kind> =
            findings.iter().map(|finding| self.settings.response(finding.kind).0).collect();
        rules.sort();
        rules.dedup();
        let reasons: Vec<&str> = findings.iter().map(|finding| finding.text.as_str()).collect();
        let rules: Vec<&str> = rules.into_iter().map(Kind::name).collect();
        Decision::new(strictest.into(), reasons.join("; ")).by_rule(rules.join("+"))
    }
}
