//! Scans that are part of a larger transaction, so that no text is served before its scan is stored.

use crate::base::config::{ServerConfig, Topic};
use crate::manage::GATEWAY;
use crate::state::store::{AuditAction, SkillRecord, Transaction};
use callgate_core::baseline::{Definitions, Fingerprint};
use callgate_core::digest::Digest;
use callgate_core::mcp::Revision;
use callgate_core::skill::scan::scan;
use callgate_core::skill::{Content, Kind, Mode, Origin, Part, Skill, SkillId};
use serde_json::json;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Scans content and stores it under a name, through the ratchet.
pub fn put_scanned(
    change: &mut Transaction,
    id: &SkillId,
    by: &str,
    content: &Content,
    finish: impl FnOnce(SkillRecord) -> SkillRecord,
) {
    let earlier = change.skill(id).cloned();
    let skill = Skill::scanned(earlier.as_ref().map(|earlier| &earlier.skill), content, scan(content));
    let before = earlier.as_ref().filter(|earlier| !earlier.deleted).map(|earlier| earlier.skill.mode());
    if before.is_some_and(|before| skill.mode() > before) {
        let name = &change.shown_skill_id(id);
        change.audit(
            GATEWAY,
            AuditAction::SkillDegraded,
            name,
            json!({ "digest": skill.digest, "from": before, "to": skill.mode() }),
        );
        let text = format!("Skill {name} is held: its risk score is now {}.", skill.assessment.risk_score);
        change.announce(Topic::DegradedSkill, name, &text, json!({ "mode": skill.mode() }));
    }
    change.put_skill_text(id, json!(content).to_string().as_bytes());
    let record = match earlier {
        Some(earlier) => {
            SkillRecord { skill, scanned_at: change.now, deleted: false, ..SkillRecord::clone(&earlier) }
        }
        None => SkillRecord {
            skill,
            scanned_at: change.now,
            deleted: false,
            server: None,
            basis: None,
            folder: None,
            detected_by: None,
            stamp: Default::default(),
        },
    };
    change.put_skill(id, finish(record), by, "stored a new scan of it");
}

/// Brings a server's own record up to date with its baseline and manifest.
pub fn sync_server_skill(change: &mut Transaction, name: &str, config: &ServerConfig) {
    let record = change.servers.get(name).cloned().unwrap_or_default();
    let lens = record.lens(config);
    let served = record.pin.baseline().map_or_else(
        || Definitions::empty(Revision::LEGACY),
        |baseline| lens.narrow(Definitions::clone(baseline)),
    );
    // Ignored fields are served too, so they are part of what was scanned.
    let unignored = callgate_core::baseline::Lens { ignore: Default::default(), ..lens };
    let basis = Some(Digest::of_parts([
        Fingerprint::of(&served, &unignored).digest.as_ref(),
        json!(config.manifest).to_string().as_bytes(),
    ]));
    let id = SkillId::server(name);
    if change.live_skill(&id).is_none_or(|known| known.basis != basis) {
        let sibling_names = record.pin.baseline().map(|baseline| tool_names(baseline)).unwrap_or_default();
        let content = Content { sibling_names, ..Content::of_server(&served, config.manifest.clone()) };
        put_scanned(change, &id, GATEWAY, &content, |record| SkillRecord {
            server: Some(name.to_owned()),
            basis,
            ..record
        });
    }
}

fn tool_names(definitions: &Definitions) -> Vec<String> {
    definitions.tools.iter().map(|tool| tool.name.clone()).collect()
}

/// Quarantines each tool that the earlier baseline lacked, and returns their records.
pub fn note_new_tools(
    change: &mut Transaction,
    server: &str,
    earlier: Option<&Arc<Definitions>>,
    now: &Definitions,
) -> Vec<SkillId> {
    let Some(known) =
        earlier.map(|earlier| earlier.tools.iter().map(|tool| &tool.name).collect::<BTreeSet<_>>())
    else {
        return Vec::new();
    };
    let mut added = Vec::new();
    for tool in &now.tools {
        let id = SkillId::Tool(format!("{server}.{}", tool.name));
        let record = change.live_skill(&id).map(|record| &record.skill);
        let is_new = !known.contains(&tool.name);
        if is_new || record.is_some_and(|skill| skill.mode() > Mode::Allow) {
            let content = Content {
                kind: Kind::McpServer,
                source: Origin::AutoDetected,
                parts: vec![Part::of_tool(tool)],
                sibling_names: tool_names(now),
                ..Content::default()
            };
            if record.is_none_or(|skill| skill.digest != content.digest()) {
                put_scanned(change, &id, GATEWAY, &content, |record| SkillRecord {
                    server: Some(server.to_owned()),
                    ..record
                });
            }
            added.extend(is_new.then_some(id));
        }
    }
    added
}

/// Approves a quarantined record as it stands, and says whether that lifted its quarantine.
pub fn release(change: &mut Transaction, actor: &str, id: &SkillId) -> bool {
    let Some(digest) = change
        .live_skill(id)
        .filter(|record| record.skill.mode() == Mode::Quarantine)
        .map(|record| record.skill.digest)
    else {
        return false;
    };
    let is_lifted =
        super::update(change, id, actor, "approved it", |skill| Ok(skill.approve(digest)?)).is_ok();
    if is_lifted {
        change.audit(
            actor,
            AuditAction::SkillApprove,
            &change.shown_skill_id(id),
            json!({ "digest": digest }),
        );
    }
    is_lifted
}
