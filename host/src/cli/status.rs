//! `callgate status`: what is not served, why, and what mends it.

use super::api::Api;
use super::output::{self, RED, YELLOW, paint, safe};
use super::{Global, Outcome};
use crate::api::servers::ServerView;
use crate::api::workspace::Status;
use crate::proxy::confinement::engine_of;

const VERSION_CHARS: usize = 24;

#[derive(serde::Serialize)]
struct Report {
    #[serde(flatten)]
    status: Status,
    hook_faults: Vec<String>,
}

pub async fn run(global: &Global) -> Outcome {
    let status = Api::connect(global)?.get("status").await?.read()?;
    let report = Report { status, hook_faults: super::hook::health::faults(&global.load()?) };
    if global.json {
        return output::json_of(&report).map(|()| true);
    }
    print_tables(&report.status);
    for server in &report.status.servers {
        print_attention(&server.name, server.attention.as_deref(), server.last_error.as_deref());
    }
    notes(report).iter().for_each(|note| say!("{} {}", paint(YELLOW, "!"), safe(note)));
    Ok(true)
}

fn print_tables(status: &Status) {
    say!("Callgate {} with {}\n", safe(&status.version), safe(&status.config));
    let empty = "There are no servers. Add one to the config, or run `callgate import`.";
    let row = |server: &ServerView| {
        let mut row = serde_json::json!(server);
        let engine = server.sandbox.as_ref().and_then(|_| engine_of(&server.endpoint));
        row["sandbox"] =
            engine.map_or(row["sandbox"]["level"].take(), |engine| format!("only {engine}").into());
        // The rest of an image's digest would fill the line.
        let version = server.code.as_ref().and_then(|code| code.version.rsplit('@').next());
        row["version"] =
            version.map(|version| version.chars().take(VERSION_CHARS).collect::<String>()).into();
        row
    };
    output::table(
        &status.servers.iter().map(row).collect::<Vec<_>>(),
        &["name", "served", "status", "schema_status", "mode", "tool_count", "sandbox", "version"],
        empty,
    );
    let policies: Vec<_> =
        status.policies.iter().map(|(name, revision)| format!("{name} revision {revision}")).collect();
    let calls: Vec<_> =
        status.verdicts.iter().map(|(verdict, count)| format!("{} {count}", verdict.name())).collect();
    say!("\npolicies: {}\ncalls:    {}", safe(policies.join(", ")), calls.join(", "));
    if !status.replicas.is_empty() {
        say!("");
        let fields = ["id", "host", "ready", "version", "config_digest", "policies", "seen_at"];
        output::table(&status.replicas, &fields, "");
    }
}

fn notes(Report { status, hook_faults }: Report) -> Vec<String> {
    let mut notes = Vec::new();
    if status.config_disagrees {
        notes.push("the replicas' config files disagree; compare their config digests above".to_owned());
    }
    if status.pending_approvals > 0 {
        notes.push(format!("{} held call(s) wait; run `callgate approval watch`", status.pending_approvals));
    }
    if !status.held_skills.is_empty() {
        notes.push(format!(
            "skills that are held: {}; run `callgate skill review`",
            status.held_skills.join(", ")
        ));
    }
    for (policy, cause) in status.distrusted {
        notes.push(format!("policy {policy} denies all that it covered: {cause}"));
    }
    notes.extend(status.warnings);
    notes.extend(hook_faults);
    if !status.failed_tasks.is_empty() {
        notes.push(format!(
            "background tasks have ended: {}; restart the gateway",
            status.failed_tasks.join(", ")
        ));
    }
    if let Some(cause) = status.reload_failure {
        notes.push(format!("the files on disk are not what is served: {cause}"));
    }
    if status.store_failing {
        notes
            .push("the store cannot be used, so every call is denied; the gateway's log says why".to_owned());
    }
    notes
}

pub fn print_attention(server: &str, attention: Option<&str>, last_error: Option<&str>) {
    let degraded = last_error.map(|_| format!("server {server} is degraded"));
    if let Some(attention) = attention.or(degraded.as_deref()) {
        say!("{} {}", paint(RED, "!"), safe(attention));
    }
    if let Some(cause) = last_error {
        say!("    {}\n    once that is mended, run `callgate server probe {}`", safe(cause), safe(server));
    }
}
