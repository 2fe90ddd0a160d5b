//! Brings a store of an earlier format up to this one, in one transaction.

use super::skills::text_blob;
use super::{
    AuditEntry, FORMAT, Quarantine, ServerRecord, SkillRecord, State, Store, StoreError, StoreResult,
    Transaction, Workspace,
};
use crate::state::store::AuditAction;
use callgate_core::approval::{Hold, HoldState};
use callgate_core::baseline::SchemaStatus;
use callgate_core::skill::SkillId;
use callgate_core::verdict::Ground;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

const AUDIT_PAGE: usize = 1000;

pub(super) async fn migrate(store: &Arc<Store>) -> StoreResult<()> {
    loop {
        let state = store.state();
        let Some(workspace) =
            state.workspace.get(Workspace::ID).filter(|workspace| workspace.format < FORMAT)
        else {
            return Ok(());
        };
        let texts = skill_texts_by_name(store, &state).await?;
        let quarantines = quarantines_on_record(store, &state).await?;
        let migrated = store.transact(|change| {
            // Another replica wrote meanwhile, so the texts must be read again.
            if change.sequence == state.sequence {
                type_skill_ids(change, &state, &texts);
                tie_holds_to_grants(change);
                note_quarantines(change, &quarantines);
                change.put(Workspace::ID, Workspace { format: FORMAT, ..Workspace::clone(workspace) });
            }
            Ok::<(), StoreError>(())
        });
        migrated.await?;
    }
}

/// Format 1 kept who quarantined a server, and why, only in the audit trail.
async fn quarantines_on_record(store: &Store, state: &State) -> StoreResult<BTreeMap<String, Quarantine>> {
    let is_quarantined = |name: &str| {
        state.servers.get(name).is_some_and(|record| record.pin.status() == SchemaStatus::Quarantined)
    };
    let mut found = BTreeMap::new();
    if !state.servers.keys().any(|name| is_quarantined(name)) {
        return Ok(found);
    }
    let mut next = 1;
    loop {
        let rows = store.backend.audit(next, true, AUDIT_PAGE).await?;
        let Some((last, _)) = rows.last() else { return Ok(found) };
        next = last + 1;
        let entries = rows.iter().filter_map(|(_, json)| serde_json::from_slice::<AuditEntry>(json).ok());
        for entry in entries.filter(|entry| {
            entry.action == <&str>::from(AuditAction::ServerQuarantine) && is_quarantined(&entry.subject)
        }) {
            found.insert(entry.subject.clone(), quarantine_in(entry));
        }
    }
}

/// A deleted skill has no text.
async fn skill_texts_by_name(store: &Store, state: &State) -> StoreResult<BTreeMap<String, Vec<u8>>> {
    let mut texts = BTreeMap::new();
    for name in state.skills.keys() {
        let blob = text_blob(name);
        let text = store.backend.blob(&blob).await?.and_then(|sealed| store.key.open(&blob, &sealed).ok());
        texts.extend(text.map(|text| (name.clone(), text)));
    }
    Ok(texts)
}

/// Format 1 kept servers, their tools and named skills under bare names.
fn type_skill_ids(change: &mut Transaction, earlier: &State, texts: &BTreeMap<String, Vec<u8>>) {
    let id_of = |name: &String| match earlier.skills.get(name).and_then(|record| record.server.as_ref()) {
        Some(server) if server == name => SkillId::server(name),
        Some(_) => SkillId::Tool(name.clone()),
        None => SkillId::named(name),
    };
    let keys: BTreeSet<String> = earlier.skills.keys().map(|name| id_of(name).key()).collect();
    for (name, record) in earlier.skills.iter() {
        if !keys.contains(name) {
            change.delete::<SkillRecord>(name);
            change.delete_blob(text_blob(name));
        }
        let id = id_of(name);
        change.put(&id.key(), SkillRecord::clone(record));
        if let Some(text) = texts.get(name) {
            change.put_skill_text(&id, text);
        }
    }
    for hold in earlier.holds.values().filter(|hold| !hold.skills.is_empty()) {
        let mut typed = Hold::clone(hold);
        typed.skills = hold.skills.iter().map(|name| id_of(name).key()).collect();
        change.put(&hold.id, typed);
    }
}

/// Format 1 did not say which approval came with a grant, so revoking that left the approval to spend.
fn tie_holds_to_grants(change: &mut Transaction) {
    let state = State::clone(change);
    for hold in state.holds.values().filter(|hold| hold.state(0) == HoldState::Approved) {
        let own = state.grants.iter().find(|(_, grant)| {
            grant.principal == hold.binding.principal
                && grant.tool == hold.binding.tool
                && hold.review.as_ref().is_some_and(|review| review.reviewer == grant.granted_by)
                && Ground::all_covered(&hold.grounds, &grant.grounds)
        });
        if let Some((id, _)) = own {
            let mut tied = Hold::clone(hold);
            tied.grant = Some(id.clone());
            change.put(&hold.id, tied);
        }
    }
}

fn quarantine_in(entry: AuditEntry) -> Quarantine {
    let since_epoch =
        humantime::parse_rfc3339(&entry.time).ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Quarantine {
        by: entry.actor,
        reason: entry.detail["reason"].as_str().map(str::to_owned),
        at: since_epoch.unwrap_or_default().as_millis() as u64,
    }
}

fn note_quarantines(change: &mut Transaction, quarantines: &BTreeMap<String, Quarantine>) {
    for (name, quarantine) in quarantines {
        let record = change.servers.get(name).cloned().unwrap_or_default();
        change
            .put(name, ServerRecord { quarantine: Some(quarantine.clone()), ..ServerRecord::clone(&record) });
    }
}
