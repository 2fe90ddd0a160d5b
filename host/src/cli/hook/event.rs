//! What Claude Code sends a hook, and the answer that makes it stop.

use anyhow::{Context, Result};
use callgate_core::json::{Object, Shared};
use serde_json::json;
use std::path::PathBuf;

const TOOL_USE: &str = "PreToolUse";
const TYPED_COMMAND: &str = "UserPromptExpansion";
pub const PROMPT: &str = "UserPromptSubmit";
const SETTINGS_CHANGE: &str = "ConfigChange";
pub const TOOL_RESULT: &str = "PostToolUse";
pub const TOOL_FAILURE: &str = "PostToolUseFailure";
pub const EVENTS: [&str; 6] = [TOOL_USE, TYPED_COMMAND, PROMPT, SETTINGS_CHANGE, TOOL_RESULT, TOOL_FAILURE];

pub enum Event {
    ToolUse {
        tool: String,
        arguments: Shared,
    },
    /// A typed command, or a prompt to a subagent that runs as the main one, as the tool call that would load it.
    Load {
        tool: String,
        arguments: Shared,
    },
    SettingsChange(PathBuf),
    /// There is nothing to judge.
    Other,
}

impl Event {
    pub fn read(input: &Shared) -> Result<Self> {
        let fields = input.value();
        let load = |tool: &str, key: &str, name: &str| {
            Ok(Self::Load {
                tool: tool.to_owned(),
                arguments: Shared::parse(Object::new().string(key, name).finish())?,
            })
        };
        match fields.string("hook_event_name").as_deref() {
            Some(TYPED_COMMAND) => load(
                "Skill",
                "skill",
                &fields.string("command_name").context("the hook's input has no command_name")?,
            ),
            Some(PROMPT) => fields
                .string("agent_type")
                .map_or(Ok(Self::Other), |name| load("Agent", "subagent_type", &name)),
            Some(SETTINGS_CHANGE) => Ok(fields
                .string("file_path")
                .map_or(Self::Other, |file| Self::SettingsChange(PathBuf::from(&*file)))),
            _ => Ok(Self::ToolUse {
                tool: fields.string("tool_name").context("the hook's input has no tool_name")?.into_owned(),
                arguments: input.get("tool_input").unwrap_or_else(Shared::empty_object),
            }),
        }
    }
}

/// What to print beside exit code 2. An answer that names another event makes the client ignore the exit code.
pub fn blocking_answer(input: &str, reason: &str) -> Option<String> {
    let is_tool_use = match Shared::parse(input) {
        Ok(input) => input.value().string("hook_event_name").is_none_or(|event| event == TOOL_USE),
        Err(_) => !EVENTS[1..].iter().any(|event| input.contains(event)),
    };
    let decision = json!({ "hookEventName": TOOL_USE, "permissionDecision": "deny", "permissionDecisionReason": reason });
    is_tool_use.then(|| json!({ "hookSpecificOutput": decision }).to_string())
}
