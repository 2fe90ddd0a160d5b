//! Copies events and audit entries to `event_sink`. A line is written before the store notes it,
//! so after a crash one may come twice, under the same id, and none is missed.

use crate::api::error::{ApiResult, invalid};
use crate::base::clock::now;
use crate::base::offload;
use crate::manage::activity::events;
use crate::runtime::{Runtime, replicas};
use crate::state::store::{Cursor, EventQuery, Outcome};
use callgate_core::Millis;
use callgate_core::json::{Object, escape_invisible};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

const CURSOR: &str = "event_sink";
const FORMAT: &str = "1";
const AT_ONCE: usize = 2000;
/// How long an event waits for its call's outcome.
const OUTCOME_WAIT: Millis = 5000;

/// Writes what is new, and says whether there may be more.
pub async fn feed_sink(runtime: &Runtime) -> ApiResult<bool> {
    let config = runtime.context.config();
    let Some(path) =
        config.event_sink.as_ref().filter(|_| replicas::leads(runtime, |replica| replica.has_event_sink))
    else {
        return Ok(false);
    };
    let state = runtime.context.store.state();
    let from = state.cursors.get(CURSOR).map_or_else(Cursor::default, |cursor| **cursor);
    let mut to = from;
    let mut text = String::new();
    let mut line = |kind: &str, id: &str, record: String| {
        let line =
            Object::new().raw("version", FORMAT).string("type", kind).string("id", id).raw(kind, &record);
        text.extend([&*escape_invisible(&callgate_core::json::on_one_line(line.finish(), "")), "\n"]);
    };
    for entry in runtime.context.store.audit(from.audit + 1, true, AT_ONCE).await? {
        line(
            "audit",
            &format!("{}-audit-{}", state.workspace_id(), entry.id),
            serde_json::json!(entry).to_string(),
        );
        to.audit = entry.id;
    }
    let events = runtime
        .context
        .store
        .events(EventQuery { after: Some(from.event), limit: AT_ONCE, ..EventQuery::default() })
        .await?;
    let is_settled = |head: &crate::state::store::EventHead| {
        head.outcome != Outcome::Unknown || head.time + OUTCOME_WAIT < now()
    };
    for event in events.into_iter().take_while(|event| is_settled(&event.head)) {
        to.event = event.sequence;
        let id = events::event_id(&runtime.context, event.sequence);
        match events::event_view(&runtime.context, event) {
            Ok(view) => line("event", &id, serde_json::to_string(&view).map_err(invalid)?),
            Err(error) => line("damaged", &id, callgate_core::json::quote(&error.to_string())),
        }
    }
    if to == from {
        return Ok(false);
    }
    offload::blocking(|| append(path, &text))
        .map_err(|error| invalid(format!("{}: {error}", path.display())))?;
    let noted = runtime.context.store.transact(|change| {
        change.put(CURSOR, to);
        ApiResult::Ok(to.event - from.event >= AT_ONCE as u64 || to.audit - from.audit >= AT_ONCE as u64)
    });
    noted.await
}

/// Opens the file each time, so that it can be rotated.
fn append(path: &Path, text: &str) -> std::io::Result<()> {
    if path.as_os_str() == "-" {
        return std::io::stdout().lock().write_all(text.as_bytes());
    }
    let mut file = std::fs::File::options().create(true).append(true).mode(0o600).open(path)?;
    let before = file.metadata()?;
    // Half a line would spoil the next one too.
    file.write_all(text.as_bytes()).inspect_err(|_| _ = file.set_len(before.len()))?;
    if before.is_file() { file.sync_data() } else { Ok(()) }
}
